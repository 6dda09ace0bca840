"""The operator's Claude Code login, apart from everything else in their configuration."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from trysquare.agents.logins import json_object, secrets_in
from trysquare.agents.protocol import Call, Invocation
from trysquare.agents.relay import lending, login_folder

_VARIABLES = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_CUSTOM_HEADERS",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_CLIENT_CERT",
    "CLAUDE_CODE_CLIENT_KEY",
    "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE",
)
_STORE = "CLAUDE_SECURESTORAGE_CONFIG_DIR"


def lend(call: Call, home: Path, invocation: Invocation) -> Invocation:
    """Gives a call, whose private folder is `home`, the way to the operator's provider."""
    settings = json_object(_operator_home() / "settings.json")
    (home / "settings.json").write_text(json.dumps(_only(settings, "apiKeyHelper")))
    (home / ".claude.json").write_text(json.dumps(_only(_state(), "primaryApiKey")))
    # Claude Code renews a login in its store, under the lock that the operator's own sessions use.
    if sys.platform == "darwin":
        store = _store()
    elif _credentials().exists():
        store, invocation = str(login_folder(call)), lending(call, _credentials(), invocation)
    else:
        store = str(_credentials().parent)
    env = {**invocation.env, **_only(settings.get("env"), *_VARIABLES), _STORE: store}
    return replace(invocation, env=env, variables=_VARIABLES)


def secrets() -> Iterator[str]:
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
