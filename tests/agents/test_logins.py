"""Subscription logins: renewed once however many runs start, and named in the plan when they pay."""

import json
import os
import time

import pytest

from tests.agents.bench import among
from tests.agents.gateway import Authority, Gateway
from tests.agents.test_codex import token
from tests.lab import write
from tests.provider import KEY

BACKENDS = pytest.mark.parametrize("backend", ["none", "bwrap"])
LASTING = token(4_000_000_000)
STRAY = "sk-made-up-stray-0123456789"


@pytest.fixture
def provider():
    """It is the proxy too, so that whatever else a logged-in agent asks for ends on loopback."""
    with Gateway() as server:
        os.environ.update(HTTPS_PROXY=server.url, NO_PROXY="127.0.0.1")
        yield server


def log_in_to_chatgpt(home, provider, access):
    tokens = {"id_token": access, "access_token": access, "refresh_token": "first", "account_id": "made-up"}
    login = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}
    table = f'name = "Acme"\nbase_url = "{provider.url}/v1"\nrequires_openai_auth = true'
    config = f'chatgpt_base_url = "{provider.url}"\n[model_providers.acme]\n{table}\n'
    write(home, {".codex/auth.json": json.dumps(login), ".codex/config.toml": config})
    os.environ["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"{provider.url}/token"
    provider.keys = {LASTING}
    provider.renewal = {"id_token": LASTING, "access_token": LASTING, "refresh_token": "second"}


def log_in_to_claude(home, expires=4e12):
    login = {"accessToken": KEY, "refreshToken": "first", "expiresAt": expires, "scopes": ["user:inference"]}
    write(home, {".claude/.credentials.json": json.dumps({"claudeAiOauth": login}), ".claude.json": "{}"})


def log_in_to_kimi(home, lab, provider, expires=4e12):
    """The one subscription of pi's whose token endpoint can be moved."""
    login = {"type": "oauth", "access": KEY, "refresh": "first", "expires": expires}
    models = {"providers": {"kimi-coding": {"baseUrl": f"{provider.url}/v1"}}}
    write(
        home / ".pi/agent",
        {"auth.json": json.dumps({"kimi-coding": login}), "models.json": json.dumps(models)},
    )
    os.environ["KIMI_CODE_OAUTH_HOST"] = provider.url
    lab.scenario["agent"] |= {"provider": "kimi-coding", "model": "k3"}


def run_three_at_once(lab, backend):
    lab.scenario["protocol"] |= {"repetitions": 3, "concurrency": 3}
    lab.config["isolation"] = {"backend": backend}
    return lab.run(status=None)


@pytest.mark.slow
@among(["codex"])
@pytest.mark.parametrize(("backend", "left"), [("none", -1000), ("bwrap", -1000), ("none", 1800)])
def test_a_chatgpt_login_that_would_not_outlast_a_run_is_renewed_once(
    agent, lab, provider, home, backend, left
):
    log_in_to_chatgpt(home, provider, token(int(time.time()) + left))
    lab.scenario["protocol"]["timeout"] = 3600
    done = run_three_at_once(lab, backend)
    assert provider.refreshed == ["first"]
    assert done.status == 0, done.output
    assert {asked.key for asked in provider.requests} == {LASTING}
    assert "second" in (home / ".codex/auth.json").read_text()


@pytest.mark.slow
@among(["codex"])
def test_a_chatgpt_login_that_cannot_be_renewed_is_refused_before_any_run(agent, lab, provider, home):
    log_in_to_chatgpt(home, provider, token(1))
    provider.refreshed.append("first")
    assert "run `codex login`" in lab.run(status=1)
    assert provider.requests == []


@among(["pi"])
@BACKENDS
def test_a_login_of_pis_is_renewed_once(agent, lab, provider, home, backend):
    log_in_to_kimi(home, lab, provider, expires=1)
    provider.renewal = {"access_token": KEY, "refresh_token": "second", "expires_in": 3600}
    done = run_three_at_once(lab, backend)
    assert provider.refreshed == ["first"]
    assert done.status == 0, done.output
    assert "second" in (home / ".pi/agent/auth.json").read_text()


@pytest.mark.slow
@among(["claude-code"])
@BACKENDS
def test_a_claude_login_is_renewed_once(agent, lab, provider, home, backend):
    log_in_to_claude(home, expires=1)
    authority = Authority(home / "certificates", "platform.claude.com")
    os.environ["NODE_EXTRA_CA_CERTS"], provider.tls = authority.ca, authority.context()
    provider.keys = {STRAY}
    provider.renewal = {
        "access_token": STRAY,
        "refresh_token": "second",
        "expires_in": 28800,
        "scope": "user:inference",
    }
    done = run_three_at_once(lab, backend)
    assert provider.refreshed == ["first"]
    assert done.status == 0, done.output
    assert "second" in (home / ".claude/.credentials.json").read_text()


@pytest.mark.slow
@among(["claude-code"])
@pytest.mark.parametrize(
    ("variable", "files", "said", "sent"),
    [
        (None, {}, "your Claude subscription", KEY),
        ("ANTHROPIC_API_KEY", {}, "ANTHROPIC_API_KEY, not your Claude subscription", STRAY),
        ("CLAUDE_CODE_OAUTH_TOKEN", {}, "CLAUDE_CODE_OAUTH_TOKEN, not your Claude subscription", STRAY),
        (
            None,
            {".claude/settings.json": {"env": {"ANTHROPIC_AUTH_TOKEN": STRAY}}},
            "ANTHROPIC_AUTH_TOKEN of your settings.json, not your Claude subscription",
            STRAY,
        ),
        (
            None,
            {".claude/settings.json": {"apiKeyHelper": f"echo {STRAY}"}},
            "your apiKeyHelper, not your Claude subscription",
            STRAY,
        ),
        (
            None,
            {".claude.json": {"primaryApiKey": STRAY}},
            "your Claude subscription, not your Console login",
            KEY,
        ),
    ],
)
def test_the_plan_names_what_claude_code_then_sends(agent, lab, provider, home, variable, files, said, sent):
    log_in_to_claude(home)
    write(home, {name: json.dumps(content) for name, content in files.items()})
    os.environ.update({variable: STRAY} if variable else {})
    provider.keys = {KEY, STRAY}
    done = lab.run()
    assert {asked.key for asked in provider.requests} == {sent}
    assert f"paid by: {said} (claude-code, anthropic)" in done


@pytest.mark.slow
@among(["codex"])
@pytest.mark.parametrize(
    ("variable", "said", "sent"),
    [
        ("CODEX_API_KEY", "CODEX_API_KEY, not your ChatGPT subscription", STRAY),
        ("OPENAI_API_KEY", "your ChatGPT subscription, not OPENAI_API_KEY", LASTING),
    ],
    ids=["CODEX_API_KEY", "OPENAI_API_KEY"],
)
def test_the_plan_names_what_codex_then_sends(agent, lab, provider, home, variable, said, sent):
    log_in_to_chatgpt(home, provider, LASTING)
    os.environ[variable] = STRAY
    provider.keys.add(STRAY)
    done = lab.run()
    assert {asked.key for asked in provider.requests} == {sent}
    assert f"paid by: {said} (codex, acme)" in done
    assert provider.refreshed == []


@among(["pi"])
def test_the_plan_names_what_pi_then_sends(agent, lab, provider, home):
    log_in_to_kimi(home, lab, provider)
    os.environ["KIMI_API_KEY"] = STRAY
    done = lab.run()
    assert {asked.key for asked in provider.requests} == {KEY}
    assert "paid by: your login in auth.json, not KIMI_API_KEY (pi, kimi-coding)" in done
    assert "paid by" not in lab.run("--resume", "--dry-run")
