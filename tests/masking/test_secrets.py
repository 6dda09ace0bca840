"""What is secret is the same for every cell and every reader, so masking cannot move a comparison."""

import base64
import html
import json
import os
import shlex
import tempfile
from pathlib import Path
from unittest import mock
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.lab import Lab, snapshot, trysquare, write
from trysquare.agents.registry import AGENTS, known_secrets
from trysquare.masking import Secrets

URL = "https://auth.example.com/oauth/token"
KEY = "mk-7Hq2/Zr9+Lw4Xc8Vb1Nm5Tg3Yd6Fs0Ja/Ke2+Pu7Ro4Wi9Qx=="


def scores_whether_the_file_holds(lab, text, name="client.py"):
    """The validator spells the text backwards, so that it is not masked in the archived validator."""
    lab.validator(
        f"held = (run.repo / {name!r}).read_text()\n"
        f"return {{'ruled': {text[::-1]!r}[::-1] in held, 'delivered': True, 'touched': run.touched, 'size': len(held)}}"
    )


def everything(lab):
    return b"".join(snapshot(lab.matrix).values())


def test_a_plain_url_that_one_rule_quotes_makes_no_gap(lab, monkeypatch):
    monkeypatch.setenv("TOKEN_URL", URL)
    lab.write({"rule.md": f"Tokens come from {URL}\n"})
    lab.agent(f"echo {URL} > client.py")
    scores_whether_the_file_holds(lab, URL)
    lab.run()
    assert [row["metrics"]["ruled"] for row in lab.rows] == [True, True]
    assert b"MASKED" not in everything(lab)


@pytest.mark.parametrize("brick", ["context", "setup"])
def test_a_key_that_one_cell_is_given_is_masked_in_both_and_the_finding_says_so(lab, monkeypatch, brick):
    monkeypatch.setenv("SERVICE_KEY", KEY)
    lab.write({"rule.md": f"Use {KEY}\n", "setup.sh": '#!/bin/sh\necho "$SERVICE_KEY" > settings.env\n'})
    lab.scenario["variants"]["rule"] = {brick: "rule.md" if brick == "context" else "setup.sh"}
    lab.agent('echo "$SERVICE_KEY" | tee client.py')
    scores_whether_the_file_holds(lab, KEY)
    done = lab.run()
    assert lab.row("rule")["metrics"] == lab.row("base")["metrics"]
    assert lab.row("rule")["metrics"]["touched"] == ["client.py"]
    assert KEY.encode() not in everything(lab)
    assert "Masking changed the patch that was scored in 2 runs (1 in base, 1 in rule)." in done
    assert "Masking changed the patch" in lab.json("verdicts.json")["finding"]


@pytest.mark.parametrize("edit", ["echo more >> AGENTS.md", "rm AGENTS.md", "mv AGENTS.md NOTES.md"])
def test_an_edit_to_a_given_file_that_holds_a_key_applies_and_shows_no_key(lab, monkeypatch, edit):
    monkeypatch.setenv("SERVICE_KEY", KEY)
    lab.write({"rule.md": f"Use {KEY}\n"})
    lab.one_cell(context="rule.md")
    lab.agent(edit)
    lab.run()
    assert "AGENTS.md" in lab.row()["metrics"]["touched"]
    assert KEY.encode() not in everything(lab)
    lab.cli("parity", lab.matrix, "--scenario", lab.path)


def test_a_key_masked_outside_the_patch_is_not_said_beside_the_finding(lab, monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", KEY)
    lab.agent('echo "$SERVICE_KEY"; echo y > ruled.txt')
    lab.run()
    assert "Secrets were masked in 2 runs" in lab.synthesis
    assert "Masking changed" not in lab.synthesis


VALUES = st.sampled_from(
    [URL, KEY, f"https://ci:{KEY[:7]}0123456789@example.com/x", "keycloak-internal", "short"]
)
NAMES = st.sampled_from(["API_TOKEN", "TOKEN_URL", "SERVICE_URL", "AUTH_PROVIDER", "AUTH_HEADER", "SORT_KEY"])
TEXTS = st.lists(VALUES, max_size=3).map("\n".join)


@pytest.mark.slow
@settings(max_examples=8)
@given(environment=st.dictionaries(NAMES, VALUES, min_size=2), rule=TEXTS, written=TEXTS, repository=TEXTS)
@example(environment={"API_TOKEN": KEY}, rule=KEY, written=KEY, repository="")
def test_two_cells_whose_agents_write_the_same_bytes_get_the_same_scores(
    environment, rule, written, repository
):
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, environment):
        lab = Lab(Path(folder))
        lab.commit({"app.py": f"{repository}\n"})
        lab.write({"rule.md": f"RULE\n{rule}\n"})
        lab.agent(f"echo {shlex.quote(written)} | tee client.py >> app.py")
        lab.validator(
            "import zlib\n"
            "sums = {name: zlib.crc32((run.repo / name).read_bytes()) for name in run.touched}\n"
            "return {'ruled': True, 'delivered': True, 'sums': sorted(sums.items())}"
        )
        lab.run()
        assert lab.row("rule")["metrics"] == lab.row("base")["metrics"] != {}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKEN_URL", URL),
        (
            "OAUTH_TOKEN_ENDPOINT",
            "https://login.example.com/0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0/token?p=signin",
        ),
        ("AUTH_DOMAIN", "dev-x7k2m9q4.example.com"),
        ("AUTH_PROVIDER", "keycloak-internal"),
        ("AUTH_USER_MODEL", "accounts.CustomUser"),
        ("AUTH_CLIENT_ID", "0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0"),
        ("PARTITION_KEY", "customer_identifier"),
        ("CACHE_KEY", "build-cache-linux-v2"),
        ("TOKEN_FILE", "/run/not/on/this/machine"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/not/on/this/machine.json"),
        ("SERVICE_CREDENTIALS", "config/service-account.json"),
        ("AUTH_EMAIL", "ada99x@example.com"),
        ("AUTH_USERNAME", "svc_ci_r2d2_bot"),
        ("AUTH_SERVICE", "localhost:50051"),
        ("KEY_VAULT_NAME", "kv-prod-weu-x7k2"),
        ("SONAR_PROJECT_KEY", "acme_k8s-operator"),
        ("CONDA_DEFAULT_ENV", "sk-learn-experiments-january"),
        ("JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.keyStore=/etc/team/store.jks -Xmx1g"),
        ("SECRET_NAME", "production/database"),
        ("AUTH_REPOSITORY", "ssh://git@example.com/team/auth.git"),
    ],
)
def test_a_setting_with_a_name_like_a_secrets_is_no_secret(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert known_secrets().values == set()


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("TOKEN_URL", "https://ci:hunter2@example.com/token", "hunter2"),
        ("TOKEN_URL", f"{URL}?client_secret=Zr9Lw4Xc8Vb1Nm5", "Zr9Lw4Xc8Vb1Nm5"),
        ("DATABASE_URL", "postgres://app:Zr9Lw4%2FXc8Vb1Nm5@db/app", "Zr9Lw4%2FXc8Vb1Nm5"),
        ("REMOTE", "https://Zr9Lw4Xc8Vb1Nm5@example.com/app.git", "Zr9Lw4Xc8Vb1Nm5"),
        ("CHAT_WEBHOOK_URL", "https://hooks.example.com/T1/Zr9Lw4Xc8Vb1Nm5Tg3", "Zr9Lw4Xc8Vb1Nm5Tg3"),
        ("DB_PASSWORD", "correct-horse-battery", "horse"),
        ("AUTH_HEADER", "Bearer Zr9Lw4Xc8Vb1Nm5", "Zr9Lw4Xc8Vb1Nm5"),
        ("ACME_KEY", "sk-made-up-words", "made-up"),
        ("ACME_KEY", "qzkwmvhrtplxbncdjfgs", "qzkwm"),
        ("API_KEY_STAGING", "Zr9Lw4Xc8Vb1Nm5", "Zr9Lw4Xc8Vb1Nm5"),
        ("SERVICE_KEY", "/Zr9Lw4Xc8Vb1/Nm5", "Zr9Lw4Xc8Vb1"),
    ],
)
def test_a_credential_is_a_secret_wherever_a_variable_holds_it(monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value)
    assert secret not in known_secrets().mask_text(f"{name}={value}")


@pytest.mark.parametrize(
    ("name", "value", "key"),
    [
        ("MYSQL_PWD", "{}", "Zr9Lw4Xc8Vb1Nm5"),
        ("CI_JOB_JWT", "{}", "e30.e30.Zr9Lw4Xc8Vb1Nm5"),
        ("ACMEKEY", "{}", "Zr9Lw4Xc8Vb1Nm5"),
        ("ANY_NAME", "{}", "sk-Zr9Lw4Xc8Vb1Nm5Tg3Yd6"),
        ("API_KEY", '"{}"', "Zr9Lw4Xc8Vb1Nm5"),
        ("API_KEYS", "Tg3Yd6Fs0Ja5Ke2, {}", "Zr9Lw4Xc8Vb1Nm5"),
        ("STORAGE_CONNECTION_STRING", "AccountName=team;AccountKey={};Port=1", "Zr9Lw4Xc8Vb1Nm5=="),
        ("OTEL_EXPORTER_OTLP_HEADERS", "team=a,Authorization=Bearer {}", "Zr9Lw4Xc8Vb1Nm5"),
        ("JAVA_TOOL_OPTIONS", "-Xmx1g -Dhttp.proxyPassword={}", "Zr9Lw4Xc8Vb1Nm5"),
        ("https_proxy", "me:{}@proxy:3128", "Zr9Lw4Xc8Vb1Nm5"),
    ],
)
def test_a_key_is_masked_apart_from_the_variable_that_holds_it(monkeypatch, name, value, key):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # It holds the key too.
    monkeypatch.setenv(name, value.format(key))
    assert known_secrets().mask_text(key) == "MASKED-SECRET"


def test_only_the_credentials_in_login_files_are_secrets(home):
    copilot = {
        "type": "oauth",
        "refresh": "made-up-refresh",
        "access": "made-up-access",
        "availableModelIds": ["claude-sonnet-4.5", "gemini-2.5-pro"],
    }
    azure = {
        "type": "api_key",
        "key": "made-up-azure-key",
        "env": {"AZURE_RESOURCE_NAME": "contoso-research"},
    }
    server = {
        "accessToken": "made-up-server-token",
        "token_endpoint": URL,
        "token_endpoint_auth_methods_supported": ["client_secret_basic"],
    }
    docs = {"headers": {"Authorization": "Bearer made-up-docs-key"}}
    codex = '[mcp_servers.docs]\nbearer_token_env_var = "DOCUMENTATION_TOKEN"\n'
    codex += '[model_providers.acme.env_http_headers]\nX-Api-Key = "ACME_GATEWAY_KEY"\n'
    files = {
        ".pi/agent/auth.json": json.dumps({"github-copilot": copilot, "azure": azure}),
        ".claude/.credentials.json": json.dumps({"mcpOAuth": {"docs": server}}),
        ".claude.json": json.dumps({"mcpServers": {"docs": docs}}),
        ".codex/auth.json": json.dumps(
            {"auth_mode": "chatgptAuthTokens", "OPENAI_API_KEY": "made-up-codex-key"}
        ),
        ".codex/config.toml": codex,
    }
    write(home, files)
    assert {secret.removeprefix("Bearer ") for secret in known_secrets().values} == {
        f"made-up-{each}"
        for each in ("refresh", "access", "azure-key", "server-token", "docs-key", "codex-key")
    }


def test_a_teammates_settings_change_nothing_in_an_archive(lab, monkeypatch):
    lab.scenario["variants"]["rule"]["description"] = f"Names {URL} and keycloak-internal"
    lab.agent(f"echo {URL} keycloak-internal > client.py")
    lab.run()
    before = snapshot(lab.matrix)
    monkeypatch.setenv("TOKEN_URL", URL)
    monkeypatch.setenv("AUTH_PROVIDER", "keycloak-internal")
    lab.cli("parity", lab.matrix, "--scenario", lab.path)
    lab.render()
    assert snapshot(lab.matrix) == before


def test_a_render_masks_nothing_more_and_parity_still_names_a_real_key(lab, monkeypatch):
    lab.scenario["variants"]["rule"]["description"] = f"Names {KEY}"
    lab.run()
    before = snapshot(lab.matrix)
    monkeypatch.setenv("SERVICE_KEY", KEY)
    lab.render()
    assert snapshot(lab.matrix) == before
    assert "scenario.toml holds a secret" in trysquare("parity", lab.matrix, status=1)


def test_a_teammate_who_lacks_a_key_does_not_unmask_it(lab, monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", KEY)
    lab.scenario["variants"]["rule"]["description"] = f"Names {KEY}"
    lab.validator(f"key = {KEY!r}\nreturn {{'ruled': True, 'delivered': True}}")
    lab.run()
    monkeypatch.delenv("SERVICE_KEY")
    lab.scenario["verdict"]["seed"] = 7
    lab.replay()
    lab.render()
    lab.run("--extend", "--repetitions", 2)
    assert KEY.encode() not in everything(lab)


def test_parity_finds_a_key_inside_a_binary_patch(lab, monkeypatch):
    lab.agent(f"printf '\\0%s' '{KEY}' > cache.bin")
    lab.run()
    monkeypatch.setenv("SERVICE_KEY", KEY)
    assert "diff.patch holds a secret" in trysquare("parity", lab.matrix, status=1)


SPELLINGS = {
    "quote": quote(KEY),
    "quote_plus": quote_plus(KEY),
    "lower-case escapes": KEY.replace("/", "%2f").replace("+", "%2b"),
    "quoted twice": quote(quote(KEY, safe="")),
    "JSON's solidus": KEY.replace("/", r"\/"),
    "JSON's escapes": KEY.replace("+", r"\u002B").replace("=", r"\u003d"),
    "JSON in JSON": json.dumps(KEY.replace("/", r"\/").replace("+", r"\u002B"))[1:-1],
    "HTML": html.escape(KEY).replace("/", "&#x2F;").replace("+", "&#43;"),
    "hex": KEY.encode().hex(),
    "upper-case hex": KEY.encode().hex().upper(),
    "base64": base64.b64encode(KEY.encode()).decode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_key_is_masked_however_it_is_spelled(spelling):
    assert Secrets.of([KEY]).mask_text(f'"{SPELLINGS[spelling]}"') == '"MASKED-SECRET"'


@pytest.mark.parametrize("user", ["a:", "ab:", "a-longer-user-name-that-wraps:"])
@pytest.mark.parametrize("encode", [base64.encodebytes, base64.urlsafe_b64encode])
def test_a_key_is_masked_inside_a_longer_text_in_base64(user, encode):
    masked = Secrets.of([KEY]).mask(encode(f"{user}{KEY}\n".encode()))
    before, mask, after = masked.partition(b"MASKED-SECRET")
    assert mask
    assert len(before + after) <= len(user) * 4 / 3 + 8


@given(secret=st.text('ab1/+"\\ é&\n', min_size=12), around=st.text('"\\/n'))
def test_masked_json_is_still_json(secret, around):
    secrets = Secrets.of([f"k{secret}z"])
    masked = secrets.mask_text(json.dumps(json.dumps([around + f"k{secret}z" + around])))
    assert json.loads(json.loads(masked)) == [f"{around}MASKED-SECRET{around}"]


@pytest.mark.smoke
def test_a_login_that_is_renewed_during_a_run_is_masked_before_and_after(lab, home, monkeypatch):
    old, new = "made-up-0ld-7f3a9c1e5b2d", "made-up-n3w-4e8b6a0d9c7f"
    login, agent = home / ".codex/auth.json", type(AGENTS["command"])
    write(home, {login: json.dumps({"tokens": {"refresh_token": old}})})
    find_session = agent.session

    def hand_back_then_find_session(self, call, finished):
        """A real agent renews a copy, which may reach the operator's file only now."""
        login.write_text(json.dumps({"tokens": {"refresh_token": new}}))
        return find_session(self, call, finished)

    monkeypatch.setattr(agent, "session", hand_back_then_find_session)
    lab.one_cell()
    lab.agent(f"echo {old} {new} | tee printed.txt")
    lab.run()

    archived = b"".join(snapshot(lab.run_folder()).values())
    assert b"+MASKED-SECRET MASKED-SECRET" in archived
    assert old.encode() not in archived
    assert new.encode() not in archived
