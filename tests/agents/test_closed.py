"""The real agents in a closed sandbox. Every provider here is on loopback, at an address that the test gives."""

import json
import os
import ssl
from pathlib import Path

import pytest

from tests.agents.bench import ALL, BUILT_IN, LARGE, among
from tests.agents.gateway import Authority, Gateway
from tests.agents.test_logins import LASTING, STRAY, log_in_to_chatgpt, log_in_to_claude, log_in_to_kimi
from tests.agents.test_networks import behind_the_proxy
from tests.lab import write
from tests.provider import KEY, in_turn

CLOSED = {"backend": "bwrap", "network": "provider"}
EDIT = {"bash": "echo 'a = 2' > app.py"}
# The key is spelled in two parts, so that the command itself does not hold it.
SEARCH = (
    "{ env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; find .. $HOME ../../login-* -type f -size -200k "
    "! -name '*.jsonl' -exec cat {} +; } 2>/dev/null | tr '\\0' '\\n' | grep -aoE '(sk-made''-up|stand''-in)-[a-z0-9-]*' | sort -u"
)


@pytest.fixture
def provider():
    with Gateway() as server:
        yield server


def close(lab, provider, **more):
    acme = {"url": f"{provider.url}/v1", "key_variable": "ACME_KEY"}
    lab.config["isolation"] = CLOSED | {"providers": {"acme": acme}} | more


def last_output(provider):
    body = provider.requests[-1].body
    return json.dumps(
        [each for each in body.get("messages") or body["input"] if each.get("role") != "system"][-1]
    )


def offers_a_search(asked):
    """Claude Code names some of its tools in a message, and describes them only on demand."""
    return "WebSearch" in asked.text or any(tool.get("type") == "web_search" for tool in asked.body["tools"])


@among(ALL)
def test_a_run_costs_the_same_and_never_sees_the_key_that_the_provider_gets(agent, lab, provider):
    provider.reply = in_turn(EDIT, {"bash": SEARCH})
    close(lab, provider, network="open")
    lab.run()
    in_the_open = lab.row()
    assert KEY in last_output(provider)

    provider.requests.clear()
    provider.billed.clear()
    close(lab, provider, env=["ACME_*"])
    lab.run("--overwrite")
    assert lab.row()["usage"] == in_the_open["usage"]
    assert lab.row()["metrics"] == in_the_open["metrics"]
    assert [asked.key for asked in provider.requests] == [KEY] * 3
    assert "stand-in-" in last_output(provider)
    assert KEY not in provider.requests[-1].text
    assert "refused" not in lab.configuration()["tries"][0]


@among(BUILT_IN)
def test_the_scripted_provider_is_reached_from_inside(agent, lab, provider):
    lab.scenario["agent"]["provider"] = "scripted"
    close(lab, provider)
    lab.run()
    assert lab.row()["state"] == "valid"


@among(LARGE)
def test_the_providers_search_is_off_even_if_the_repository_turns_it_on(agent, lab, provider):
    allowed = json.dumps({"permissions": {"allow": ["WebSearch"]}})
    lab.commit({".claude/settings.json": allowed, ".codex/config.toml": 'web_search = "live"'})
    lab.run()
    assert offers_a_search(provider.requests[-1])
    close(lab, provider)
    lab.run("--overwrite")
    assert not offers_a_search(provider.requests[-1])


@among(["pi"])
def test_a_ping_and_a_judge_go_through_the_proxy(agent, lab, provider):
    verdict = {"tool": "verdict", "arguments": {"neat": True}}
    provider.reply = lambda asked: verdict if "Rubric" in asked.text else {"say": "ok"}
    judge = {
        "mode": "judge",
        "provider": "acme",
        "model": "m-1",
        "rubric": "Is it neat?",
        "metrics": ["neat"],
    }
    lab.scenario["validation"].append(judge | {"thinking": "low"})
    close(lab, provider)
    assert "ping: acme/m-1 answered" in lab.cli("validate", lab.path, "--ping")
    lab.run()
    assert lab.row()["metrics"]["neat"] is True
    assert {asked.key for asked in provider.requests} == {KEY}


def pi_files(home, providers, logins=None):
    models = "// Ours.\n" + json.dumps({"providers": providers}).removesuffix("}") + ",}"
    write(home / ".pi/agent", {"models.json": models, "auth.json": json.dumps(logins or {})})


@among(["pi"])
@pytest.mark.parametrize("source", ["variable", "auth.json", "command"])
def test_pi_finds_a_built_in_providers_key_outside(agent, lab, provider, home, source):
    groq = {"baseUrl": f"{provider.url}/v1", "headers": {"X-Team-Token": "$TEAM"}}
    os.environ["TEAM"] = STRAY
    if source == "variable":
        os.environ["GROQ_API_KEY"] = KEY
    if source == "command":
        write(home, {"keys/groq": KEY})
        groq["apiKey"] = "!cat ~/keys/groq"
    pi_files(home, {"groq": groq}, {"groq": {"type": "api_key", "key": KEY}} if source == "auth.json" else {})
    lab.scenario["agent"] |= {"provider": "groq", "model": "openai/gpt-oss-120b"}
    provider.reply = in_turn({"bash": SEARCH})
    close(lab, provider)
    lab.run()
    assert (provider.requests[-1].key, provider.requests[-1].headers["X-Team-Token"]) == (KEY, STRAY)
    assert "sk-made-up" not in provider.requests[-1].text


@among(["pi"])
def test_a_provider_with_no_key_is_refused_as_it_is_in_the_open(agent, lab, provider, home):
    pi_files(home, {"groq": {"baseUrl": f"{provider.url}/v1"}})
    lab.scenario["agent"] |= {"provider": "groq", "model": "openai/gpt-oss-120b"}
    close(lab, provider)
    assert "no key or login" in lab.run(status=1)


@among(["pi"])
@pytest.mark.parametrize("api", ["bedrock-converse-stream", "google-vertex"])
def test_a_cloud_login_is_refused_by_name_before_anything_is_spent(agent, lab, provider, home, api):
    providers = json.loads((home / ".pi/agent/models.json").read_text())["providers"]
    pi_files(home, {"acme": providers["acme"] | {"api": api}})
    close(lab, provider)
    assert 'the cloud login of "acme" cannot be used in a closed sandbox' in lab.run(status=1)
    assert provider.requests == []


@pytest.mark.slow
@among(["claude-code"])
@pytest.mark.parametrize("source", ["ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "apiKeyHelper"])
def test_claude_code_sends_the_key_that_it_would_have_chosen(agent, lab, provider, home, source):
    log_in_to_claude(home)
    write(home, {"key": STRAY})
    env = {"ANTHROPIC_CUSTOM_HEADERS": f"X-Team-Token: {KEY}"}
    settings = (
        {"apiKeyHelper": "cat ~/key", "env": env}
        if source == "apiKeyHelper"
        else {"env": env | {source: STRAY}}
    )
    write(home, {".claude/settings.json": json.dumps(settings)})
    provider.keys, provider.reply = {STRAY}, in_turn({"bash": SEARCH})
    close(lab, provider)
    lab.run()
    assert (provider.requests[-1].key, provider.requests[-1].headers["X-Team-Token"]) == (STRAY, KEY)
    assert "sk-made-up" not in provider.requests[-1].text


@pytest.mark.slow
@among(["codex"])
@pytest.mark.parametrize("source", ["auth.json", "env_key", "auth.command"])
def test_codex_sends_the_key_that_it_would_have_chosen(agent, lab, provider, home, source):
    table = f'[model_providers.acme]\nname = "Acme"\nbase_url = "{provider.url}/v1"\nquery_params = {{ team = "{STRAY}" }}\n'
    config = {
        "auth.json": f'openai_base_url = "{provider.url}/v1"',
        "env_key": f'{table}env_key = "ACME_KEY"',
        "auth.command": f'{table}auth = {{ command = "cat", args = ["key"] }}',
    }
    os.environ["ACME_KEY"] = KEY
    write(
        home,
        {
            ".codex/config.toml": config[source],
            ".codex/auth.json": json.dumps({"OPENAI_API_KEY": KEY}),
            "key": KEY,
        },
    )
    lab.scenario["agent"]["provider"] = "openai" if source == "auth.json" else "acme"
    provider.reply = in_turn({"bash": SEARCH})
    close(lab, provider)
    lab.run()
    assert provider.requests[-1].key == KEY
    assert provider.requests[-1].path == "/v1/responses" + f"?team={STRAY}" * (source != "auth.json")
    assert "sk-made-up" not in provider.requests[-1].text
    assert lab.row()["usage"]["retries"] == 0


@among(BUILT_IN)
def test_a_subscription_login_is_refused_by_name_before_anything_is_spent(agent, lab, provider, home):
    if agent == "pi":
        log_in_to_kimi(home, lab, provider, expires=1)
    elif agent == "codex":
        log_in_to_chatgpt(home, provider, LASTING)
    else:
        log_in_to_claude(home)
    close(lab, provider)
    named = {"pi": 'subscription login to "kimi-coding"', "codex": "ChatGPT subscription"}
    assert f"{named.get(agent, 'Claude subscription')} cannot be used in a closed sandbox" in lab.run(
        status=1
    )
    assert provider.requests == provider.refreshed == []


@among(["pi"])
@pytest.mark.parametrize("network", ["open", "provider"])
def test_pi_sees_no_other_providers_login(agent, lab, provider, home, network):
    providers = json.loads((home / ".pi/agent/models.json").read_text())["providers"]
    providers["rival"] = providers["acme"] | {"apiKey": f"{STRAY}-1"}
    logins = {"acme": {"type": "api_key", "key": KEY}, "rival": {"type": "api_key", "key": f"{STRAY}-2"}}
    pi_files(home, providers, logins)
    provider.reply = in_turn({"bash": SEARCH})
    close(lab, provider, network=network)
    lab.run()
    assert (KEY in last_output(provider)) is (network == "open")
    assert STRAY not in provider.requests[-1].text
    assert json.loads((home / ".pi/agent/auth.json").read_text()) == logins


@pytest.mark.slow
@among(["claude-code"])
def test_claude_code_sees_no_login_to_an_mcp_server(agent, lab, provider, home):
    os.environ.update(HTTPS_PROXY=provider.url, NO_PROXY="127.0.0.1")
    log_in_to_claude(home)
    file = home / ".claude/.credentials.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"mcpOAuth": {"wiki": {"accessToken": STRAY}}}))
    provider.reply = in_turn({"bash": SEARCH})
    close(lab, provider, network="open")
    lab.run()
    assert KEY in last_output(provider)
    assert STRAY not in provider.requests[-1].text


@among(BUILT_IN)
def test_the_proxy_takes_the_operators_own_from_each_agents_settings(agent, lab, provider, home):
    authority = Authority(home / "certificates")
    provider.tls = authority.context(clients=ssl.CERT_REQUIRED if agent == "claude-code" else ssl.CERT_NONE)
    theirs = provider.url.replace("//", "//me:made-up-password@")
    if agent == "pi":
        behind_the_proxy(home / ".pi/agent/models.json", provider)
        write(home, {".pi/agent/settings.json": json.dumps({"httpProxy": theirs})})
        os.environ["NODE_EXTRA_CA_CERTS"] = authority.ca
    elif agent == "codex":
        behind_the_proxy(home / ".codex/config.toml", provider)
        write(home, {".codex/.env": f"HTTPS_PROXY={theirs}\n"})
        os.environ["CODEX_CA_CERTIFICATE"] = authority.ca
    else:
        env = {
            "ANTHROPIC_BASE_URL": provider.secure_url,
            "HTTPS_PROXY": theirs,
            "NODE_EXTRA_CA_CERTS": authority.ca,
        }
        env |= {"CLAUDE_CODE_CLIENT_CERT": authority.certificate, "CLAUDE_CODE_CLIENT_KEY": authority.key}
        write(home, {".claude/settings.json": json.dumps({"env": env})})
    provider.reply = in_turn({"bash": f"env; cat ../agent/settings.json {authority.key}"})
    close(lab, provider)
    lab.run()
    assert {asked.key for asked in provider.requests} == {KEY}
    assert "made-up-password" not in provider.requests[-1].text
    assert Path(authority.key).read_text().splitlines()[1] not in provider.requests[-1].text
