"""The operator's Claude Code login, apart from everything else in their configuration."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from trysquare.agents import logins
from trysquare.agents.logins import json_object, lend_login, secrets_in
from trysquare.agents.protocol import Call, Invocation
from trysquare.providers.proxy.policy import ClientCertificate, Route, Uplink
from trysquare.sandbox.protocol import AUTHORITIES

_CLIENT_KEY = "CLAUDE_CODE_CLIENT_KEY"
_FILES = (*AUTHORITIES, "CLAUDE_CODE_CLIENT_CERT", _CLIENT_KEY)
_VARIABLES = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_CUSTOM_HEADERS",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE",
    "CLAUDE_CODE_CERT_STORE",
    "CLAUDE_CODE_PROXY_RESOLVES_HOSTS",
    *logins.PROXIES,
    *_FILES,
)
_STORE = "CLAUDE_SECURESTORAGE_CONFIG_DIR"
SUBSCRIPTION = "your Claude subscription"

_ANTHROPIC = "https://api.anthropic.com"
_KEYS = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")


def lend(call: Call, home: Path, invocation: Invocation) -> Invocation:
    """Gives a call, whose private folder is `home`, the way to the operator's provider."""
    (home / "settings.json").write_text(json.dumps(key_helper()))
    (home / ".claude.json").write_text(json.dumps(console_login()))
    # Claude Code renews a login in its store, under the lock that the operator's own sessions use.
    if sys.platform == "darwin":
        store = _store()
    elif _credentials().exists():
        # The file also holds the operator's logins to MCP servers.
        folder, invocation = lend_login(call, _credentials(), invocation, entries=["claudeAiOauth"])
        store = str(folder)
    else:
        store = str(_credentials().parent)
    env = {**invocation.env, **own_variables(), _STORE: store}
    return replace(invocation, env=env, variables=_VARIABLES, readable=logins.files_named(_FILES, env))


def own_variables() -> dict[str, str]:
    """Those of the operator's settings that lead to the provider. They outrank the environment."""
    return _only(_settings().get("env"), *_VARIABLES)


def key_helper() -> dict[str, str]:
    return _only(_settings(), "apiKeyHelper")


def console_login() -> dict[str, str]:
    return _only(_state(), "primaryApiKey")


def credentials() -> Iterator[str]:
    """Describes the operator's keys and logins, in the order that Claude Code prefers when nobody is there to ask."""
    settings = _settings()

    def variable(name: str) -> Iterator[str]:
        if _only(settings.get("env"), name):
            yield f"{name} of your settings.json"
        elif os.environ.get(name):
            yield name

    yield from variable("ANTHROPIC_AUTH_TOKEN")
    yield from variable("ANTHROPIC_API_KEY")
    if settings.get("apiKeyHelper"):
        yield "your apiKeyHelper"
    yield from variable("CLAUDE_CODE_OAUTH_TOKEN")
    if json_object(_credentials()).get("claudeAiOauth"):
        yield SUBSCRIPTION
    elif sys.platform == "darwin" and _state().get("oauthAccount"):
        yield "your login in the keychain"
    if _state().get("primaryApiKey"):
        yield "your Console login"


def secrets() -> Iterator[str]:
    # A run can read a proxy's password and a client certificate's key.
    env = own_variables()
    yield from logins.passwords(env.values())
    for path in logins.files_named([_CLIENT_KEY], env):
        with suppress(OSError):
            yield Path(path).read_text("utf-8", "replace")

    settings, state = _settings(), _state()
    yield from secrets_in([json_object(_credentials()), settings.get("env")])
    for key in ("primaryApiKey", "mcpServers"):
        yield from secrets_in(state.get(key), key)
    for variables in (dict(os.environ), settings.get("env")):
        for headers in _only(variables, "ANTHROPIC_CUSTOM_HEADERS").values():
            for line in headers.splitlines():
                name, _, value = line.partition(":")
                yield from secrets_in(value.strip(), name)


def account() -> Iterable[str]:
    return _only(_state().get("oauthAccount"), "emailAddress", "accountUuid", "organizationUuid").values()


def _settings() -> dict[str, Any]:
    home = Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser().absolute()
    return json_object(home / "settings.json")


def _store() -> str:
    """Empty for the default place, whose entry in the macOS keychain has another name than any folder's."""
    return os.environ.get(_STORE, os.environ.get("CLAUDE_CONFIG_DIR", ""))


def _credentials() -> Path:
    return Path(_store() or "~/.claude").expanduser().absolute() / ".credentials.json"


def _state() -> dict[str, Any]:
    return json_object(Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~").expanduser() / ".claude.json")


def _only(table: object, *keys: str) -> dict[str, str]:
    """Those of the keys that have a value in the table."""
    if not isinstance(table, dict):
        return {}
    return {key: str(table[key]) for key in keys if table.get(key)}


def routed(call: Call, home: Path, invocation: Invocation) -> Invocation:
    """Gives a call in a closed sandbox the proxy's address, and a stand-in for each of its keys.

    Each stand-in goes where its key was, so Claude Code chooses among them as it would have.
    """
    if next(credentials(), None) == SUBSCRIPTION:
        instead = (
            "Run `claude setup-token` and set CLAUDE_CODE_OAUTH_TOKEN, which is paid by the same subscription"
        )
        raise logins.unusable_login(SUBSCRIPTION, instead)
    theirs = os.environ | own_variables()
    uplink = Uplink.of(own_variables(), certificate=_certificate(theirs))
    route = Route(theirs.get("ANTHROPIC_BASE_URL") or _ANTHROPIC, uplink)
    env = dict(invocation.env)
    for name in _KEYS:
        if theirs.get(name):
            env[name] = route.stand_in(theirs[name])
    env["ANTHROPIC_BASE_URL"] = route.address
    if headers := theirs.get("ANTHROPIC_CUSTOM_HEADERS"):
        env["ANTHROPIC_CUSTOM_HEADERS"] = _with_stand_ins(headers, route)
    if helper := key_helper().get("apiKeyHelper"):
        key = logins.printed_by(call, ["/bin/sh", "-c", helper], "your apiKeyHelper", theirs)
        (home / "settings.json").write_text(json.dumps({"apiKeyHelper": f"echo {route.stand_in(key)}"}))
    console = {name: route.stand_in(key) for name, key in console_login().items()}
    (home / ".claude.json").write_text(json.dumps(console))
    return replace(invocation, env=env, routes=[route])


def _with_stand_ins(headers: str, route: Route) -> str:
    lines = []
    for line in headers.splitlines():
        name, colon, value = line.partition(":")
        if colon:
            lines.append(f"{name}: {route.stand_in(value, name.strip())}")
    return "\n".join(lines)


def _certificate(env: Mapping[str, str]) -> ClientCertificate | None:
    file = env.get("CLAUDE_CODE_CLIENT_CERT")
    if not file:
        return None
    return ClientCertificate(file, env.get(_CLIENT_KEY), env.get("CLAUDE_CODE_CLIENT_KEY_PASSPHRASE"))
