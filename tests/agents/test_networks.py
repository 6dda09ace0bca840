"""Proxies and private authorities, set where each agent takes them."""

import json
import os
import ssl
from pathlib import Path

import pytest

from tests.agents.bench import among
from tests.agents.gateway import Authority, Gateway
from tests.lab import snapshot, write
from tests.provider import KEY, in_turn

BACKENDS = pytest.mark.parametrize("backend", ["none", "bwrap"])


@pytest.fixture
def authority(home):
    return Authority(home / "certificates")


@pytest.fixture
def provider(authority):
    with Gateway() as server:
        server.tls = authority.context()
        yield server


def behind_the_proxy(file, provider):
    file.write_text(file.read_text().replace(provider.url, provider.secure_url))


def archived(lab):
    return b"".join(snapshot(lab.matrix).values()).decode(errors="replace")


@pytest.mark.slow
@among(["claude-code"])
@BACKENDS
def test_claude_code_takes_the_proxy_and_authority_of_its_settings(
    agent, lab, provider, home, authority, backend
):
    os.environ["ANTHROPIC_BASE_URL"] = provider.secure_url
    proxy = provider.url.replace("//", "//me:made-up-password@")
    env = {"HTTPS_PROXY": proxy, "NODE_EXTRA_CA_CERTS": authority.ca}
    write(home, {".claude/settings.json": json.dumps({"env": env})})
    provider.reply = in_turn({"bash": "echo $HTTPS_PROXY"})
    lab.config["isolation"] = {"backend": backend}
    lab.run()
    assert {asked.key for asked in provider.requests} == {KEY}
    assert "made-up-password" not in archived(lab)


@pytest.mark.slow
@among(["claude-code"])
def test_a_client_certificate_reaches_a_sandbox_and_its_key_is_masked(agent, lab, provider, authority):
    provider.tls = authority.context(clients=ssl.CERT_REQUIRED)
    os.environ.update(
        ANTHROPIC_BASE_URL=provider.secure_url,
        HTTPS_PROXY=provider.url,
        NODE_EXTRA_CA_CERTS=authority.ca,
        CLAUDE_CODE_CLIENT_CERT=authority.certificate,
        CLAUDE_CODE_CLIENT_KEY=authority.key,
    )
    provider.reply = in_turn({"bash": f"cat {authority.key}; ls {Path(authority.key).parent}"})
    lab.config["isolation"] = {"backend": "bwrap"}
    lab.run()
    line = Path(authority.key).read_text().splitlines()[1]
    assert line in provider.requests[-1].text
    assert line not in archived(lab)
    assert "ca.key" not in provider.requests[-1].text


@among(["pi"])
@BACKENDS
def test_pi_takes_the_proxy_of_its_settings(agent, lab, provider, home, authority, backend):
    behind_the_proxy(home / ".pi/agent/models.json", provider)
    proxy = provider.url.replace("//", "//me:made-up-password@")
    write(home, {".pi/agent/settings.json": "\ufeff" + json.dumps({"httpProxy": proxy})})
    os.environ["NODE_EXTRA_CA_CERTS"] = authority.ca
    provider.reply = in_turn({"bash": "echo $HTTPS_PROXY"})
    lab.config["isolation"] = {"backend": backend}
    lab.run()
    assert {asked.key for asked in provider.requests} == {KEY}
    assert "made-up-password" not in archived(lab)


@pytest.mark.slow
@among(["codex"])
@BACKENDS
def test_codex_takes_its_authority_for_any_provider(agent, lab, provider, home, authority, backend):
    behind_the_proxy(home / ".codex/config.toml", provider)
    os.environ.update(HTTPS_PROXY=provider.url, CODEX_CA_CERTIFICATE=authority.ca)
    lab.config["isolation"] = {"backend": backend}
    lab.run()
    assert {asked.key for asked in provider.requests} == {KEY}


@pytest.mark.slow
@among(["codex"])
def test_codex_takes_the_proxy_and_authority_of_its_env_file(agent, lab, provider, home, authority):
    behind_the_proxy(home / ".codex/config.toml", provider)
    lines = f'export HTTPS_PROXY="{provider.url}"\r\nSSL_CERT_FILE={authority.ca} # ours\r\nMINE=mark-personal\r\n'
    write(home, {".codex/.env": lines})
    provider.reply = in_turn({"bash": "env"})
    lab.config["isolation"] = {"backend": "bwrap"}
    lab.run()
    assert {asked.key for asked in provider.requests} == {KEY}
    assert "mark-personal" not in provider.requests[-1].text


def test_the_authorities_of_python_curl_and_aws_reach_a_sandbox(lab, authority):
    names = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")
    os.environ.update(dict.fromkeys(names, authority.ca))
    lab.config["isolation"] = {"backend": "bwrap"}
    lab.one_cell()
    lab.agent("\n".join(f'test -s "${name}" && touch {name}' for name in names))
    lab.run()
    assert lab.row()["metrics"]["touched"] == sorted(names)
