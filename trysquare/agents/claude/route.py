"""Claude Code in a closed sandbox: it gets the proxy's address, and a stand-in for each of its keys."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from trysquare.agents import keys
from trysquare.agents.claude import login
from trysquare.agents.protocol import Call, Invocation
from trysquare.providers.proxy.policy import Route
from trysquare.providers.proxy.uplink import ClientCertificate, Uplink

_ANTHROPIC = "https://api.anthropic.com"
_KEYS = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")


def routed(call: Call, home: Path, invocation: Invocation) -> Invocation:
    """Each stand-in goes where its key was, so Claude Code chooses among them as it would have."""
    if next(login.credentials(), None) == login.SUBSCRIPTION:
        instead = (
            "Run `claude setup-token` and set CLAUDE_CODE_OAUTH_TOKEN, which is paid by the same subscription"
        )
        raise keys.unusable_login(login.SUBSCRIPTION, instead)
    theirs = os.environ | login.own_variables()
    uplink = Uplink.of(login.own_variables(), certificate=_certificate(theirs))
    route = Route(theirs.get("ANTHROPIC_BASE_URL") or _ANTHROPIC, uplink)
    env = {name: route.stand_in(theirs[name]) for name in _KEYS if theirs.get(name)}
    env["ANTHROPIC_BASE_URL"] = route.address
    if headers := theirs.get("ANTHROPIC_CUSTOM_HEADERS"):
        env["ANTHROPIC_CUSTOM_HEADERS"] = _with_stand_ins(headers, route)
    if helper := login.key_helper().get("apiKeyHelper"):
        key = keys.printed_by(call, ["/bin/sh", "-c", helper], "your apiKeyHelper", theirs)
        (home / "settings.json").write_text(json.dumps({"apiKeyHelper": f"echo {route.stand_in(key)}"}))
    console = {name: route.stand_in(key) for name, key in login.console_login().items()}
    (home / ".claude.json").write_text(json.dumps(console))
    return replace(invocation, env={**invocation.env, **env}, routes=[route])


def _with_stand_ins(headers: str, route: Route) -> str:
    named = (line.partition(":") for line in headers.splitlines())
    return "\n".join(
        f"{name}: {route.stand_in(value, name.strip())}" for name, colon, value in named if colon
    )


def _certificate(env: Mapping[str, str]) -> ClientCertificate | None:
    if not (file := env.get("CLAUDE_CODE_CLIENT_CERT")):
        return None
    return ClientCertificate(
        file, env.get("CLAUDE_CODE_CLIENT_KEY"), env.get("CLAUDE_CODE_CLIENT_KEY_PASSPHRASE")
    )
