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
    return _only(json_object(_operator_home() / "settings.json").get("env"), *_VARIABLES)


def key_helper() -> dict[str, str]:
    return _only(json_object(_operator_home() / "settings.json"), "apiKeyHelper")


def console_login() -> dict[str, str]:
    return _only(_state(), "primaryApiKey")


def credentials() -> Iterator[str]:
    """In the order that Claude Code prefers them when nobody is there to ask."""
    settings = json_object(_operator_home() / "settings.json")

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


def _network_secrets() -> Iterator[str]:
    """A proxy's password and a client certificate's key, both of which a run can read."""
    env = own_variables()
    yield from logins.passwords(env.values())
    for path in logins.files_named([_CLIENT_KEY], env):
        with suppress(OSError):
            yield Path(path).read_text("utf-8", "replace")


def secrets() -> Iterator[str]:
    yield from _network_secrets()
    settings, state = json_object(_operator_home() / "settings.json"), _state()
    yield from secrets_in([json_object(_credentials()), settings.get("env")])
    yield from secrets_in({key: state.get(key) for key in ("primaryApiKey", "mcpServers")})
    for variables in (dict(os.environ), settings.get("env")):
        for headers in _only(variables, "ANTHROPIC_CUSTOM_HEADERS").values():
            for name, _, value in (line.partition(":") for line in headers.splitlines()):
                yield from secrets_in(value.strip(), name)


def account() -> Iterable[str]:
    return _only(_state().get("oauthAccount"), "emailAddress", "accountUuid", "organizationUuid").values()


def _operator_home() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser().absolute()


def _store() -> str:
    """Empty for the default place, whose entry in the macOS keychain has another name than any folder's."""
    return os.environ.get(_STORE, os.environ.get("CLAUDE_CONFIG_DIR", ""))


def _credentials() -> Path:
    return Path(_store() or "~/.claude").expanduser().absolute() / ".credentials.json"


def _state() -> dict[str, Any]:
    return json_object(Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~").expanduser() / ".claude.json")


def _only(table: object, *keys: str) -> dict[str, str]:
    return {key: str(table[key]) for key in keys if isinstance(table, dict) and table.get(key)}


# MERGED Claude Code in a closed sandbox: it gets the proxy's address, and a stand-in for each of its keys.


_ANTHROPIC = "https://api.anthropic.com"
_KEYS = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")


def routed(call: Call, home: Path, invocation: Invocation) -> Invocation:
    """Each stand-in goes where its key was, so Claude Code chooses among them as it would have."""
    if next(credentials(), None) == SUBSCRIPTION:
        instead = (
            "Run `claude setup-token` and set CLAUDE_CODE_OAUTH_TOKEN, which is paid by the same subscription"
        )
        raise logins.unusable_login(SUBSCRIPTION, instead)
    theirs = os.environ | own_variables()
    uplink = Uplink.of(own_variables(), certificate=_certificate(theirs))
    route = Route(theirs.get("ANTHROPIC_BASE_URL") or _ANTHROPIC, uplink)
    env = {name: route.stand_in(theirs[name]) for name in _KEYS if theirs.get(name)}
    env["ANTHROPIC_BASE_URL"] = route.address
    if headers := theirs.get("ANTHROPIC_CUSTOM_HEADERS"):
        env["ANTHROPIC_CUSTOM_HEADERS"] = _with_stand_ins(headers, route)
    if helper := key_helper().get("apiKeyHelper"):
        key = logins.printed_by(call, ["/bin/sh", "-c", helper], "your apiKeyHelper", theirs)
        (home / "settings.json").write_text(json.dumps({"apiKeyHelper": f"echo {route.stand_in(key)}"}))
    console = {name: route.stand_in(key) for name, key in console_login().items()}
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
