"""The operator's Codex login and providers, apart from everything else in their configuration."""

import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trysquare.agents import network
from trysquare.agents.logins import account_in, json_object, secrets_in
from trysquare.errors import Refusal, suggest
from trysquare.isolation import protocol as isolation
from trysquare.providers.proxy.policy import Route

BUILT_IN = "openai"
SUBSCRIPTION = "your ChatGPT subscription"
_KEYS = ("CODEX_API_KEY", "CODEX_ACCESS_TOKEN")
AUTHORITIES = ("CODEX_CA_CERTIFICATE", *isolation.AUTHORITIES)
ACCOUNT = ("OPENAI_ORGANIZATION", "OPENAI_PROJECT")
_VARIABLES = (*_KEYS, "CODEX_REFRESH_TOKEN_URL_OVERRIDE", *ACCOUNT)
_ASSIGNMENT = re.compile(r"""^\s*(?:export\s+)?(\w+)\s*=[ \t]*(?:"(.*?)"|'(.*?)'|(\S*))""", re.MULTILINE)
_ADDRESSES = ("openai_base_url", "chatgpt_base_url")


@dataclass(frozen=True)
class CodexAccess:
    """What a call needs to reach its provider."""

    config: dict[str, Any]
    env: dict[str, str] = field(default_factory=dict)
    variables: tuple[str, ...] = ()
    login: Path | None = None
    routes: Sequence[Route] = ()


def access_to(provider: str) -> CodexAccess:
    """Refuses a provider that is not declared, or has no key."""
    theirs = _config()
    declared = theirs.get("model_providers", {})
    config = {key: theirs[key] for key in _ADDRESSES if key in theirs}
    if provider != BUILT_IN and provider not in declared:
        raise Refusal(
            f'codex has no provider "{provider}". {suggest(provider, [BUILT_IN, *declared])} '
            f"(Providers of your own are declared in {_operator_home() / 'config.toml'}.)"
        )
    table = declared.get(provider, {})
    config |= {"model_providers": {provider: table}} if table else {}
    if (key := table.get("env_key")) and not os.environ.get(key):
        raise Refusal(f'codex has no key for the provider "{provider}". Set {key}.')
    env, variables = _network_settings(), (*AUTHORITIES, *_named(table))
    if not _takes_login(provider, table):
        return CodexAccess(config, env, variables)
    variables += _VARIABLES
    if key or any(map(os.environ.get, _KEYS)):
        return CodexAccess(config, env, variables)
    if (logins := (_operator_home() / "auth.json").resolve()).exists():
        return CodexAccess(config, env, variables, logins)
    if key := os.environ.get("OPENAI_API_KEY"):
        return CodexAccess(config, env | {"CODEX_API_KEY": key}, variables)
    raise Refusal(
        "codex has no key or login. Set CODEX_API_KEY, or run `codex login` "
        'with cli_auth_credentials_store = "file".'
    )


def credentials(provider: str) -> Iterator[str]:
    """In the order that Codex prefers them."""
    table = _config().get("model_providers", {}).get(provider, {})
    if (key := table.get("env_key")) and os.environ.get(key):
        yield key
    if table.get("experimental_bearer_token") or table.get("auth"):
        yield "the provider's token in your config.toml"
    if _takes_login(provider, table):
        yield from filter(os.environ.get, _KEYS)
        if stored := json_object(_operator_home() / "auth.json"):
            yield SUBSCRIPTION if is_subscription(stored) else "the key in your auth.json"
        if key != "OPENAI_API_KEY" and os.environ.get("OPENAI_API_KEY"):
            yield "OPENAI_API_KEY"


def is_subscription(stored: dict[str, Any]) -> bool:
    mode = stored.get("auth_mode") or ("apikey" if stored.get("OPENAI_API_KEY") else "chatgpt")
    return mode == "chatgpt"


def secrets() -> Iterator[str]:
    yield from network.passwords(_network_settings().values())
    yield from secrets_in(json_object(_operator_home() / "auth.json"))
    with suppress(Refusal):
        config = _config()
        yield from secrets_in([config.get("model_providers"), config.get("mcp_servers")])
        for table in config.get("model_providers", {}).values():
            if key := table.get("env_key"):
                yield os.environ.get(key, "")
            yield from secrets_in(
                {h: os.environ.get(v) for h, v in table.get("env_http_headers", {}).items()}
            )


def account() -> Iterator[str]:
    return account_in(json_object(_operator_home() / "auth.json"))


def _operator_home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser().absolute()


def _config() -> dict[str, Any]:
    path = _operator_home() / "config.toml"
    try:
        config = tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise Refusal(f"{path} cannot be read: {error}") from None
    providers = config.get("model_providers", {})
    if not isinstance(providers, dict) or not all(isinstance(table, dict) for table in providers.values()):
        raise Refusal(f"{path} cannot be read: each of model_providers must be a table")
    return config


def _takes_login(provider: str, table: dict[str, Any]) -> bool:
    return provider == BUILT_IN or bool(table.get("requires_openai_auth"))


def _network_settings() -> dict[str, str]:
    """The proxies and authorities of the .env file that Codex reads in its home."""
    with suppress(OSError):
        found = _ASSIGNMENT.findall((_operator_home() / ".env").read_text("utf-8-sig", "replace"))
        wanted = (*network.PROXIES, *isolation.AUTHORITIES)
        return {name: "".join(value) for name, *value in found if name in wanted}
    return {}


def _named(provider: dict[str, Any]) -> Iterator[str]:
    """The variables that a provider's table names."""
    yield from filter(None, [provider.get("env_key"), *provider.get("env_http_headers", {}).values()])
