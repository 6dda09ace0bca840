"""The operator's Codex login and providers, apart from everything else in their configuration."""

import base64
import json
import math
import os
import re
import subprocess
import tempfile
import threading
import time
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock

from trysquare.agents import install
from trysquare.agents import logins as keys
from trysquare.agents import logins as network
from trysquare.agents.logins import account_in, hand_back, json_object, secrets_in
from trysquare.agents.protocol import Call
from trysquare.errors import Refusal, suggest
from trysquare.providers.proxy.policy import Gateway, Route, Uplink
from trysquare.sandbox import protocol as isolation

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


# MERGED Renewing a ChatGPT login before runs share it.
# MERGED
# MERGED Its refresh token serves once, and Codex takes no lock on it: runs that start together would each send it.


# Codex renews a token five minutes before its end, or after eight days if it cannot tell the end.
_EARLY = 6 * 60
_UNTOLD_LIFE = timedelta(days=8)
_PATIENCE = 60
_QUIET = ("--disable", "apps", "--disable", "plugins", "-c", "analytics.enabled=false")


def renew_if_due(call: Call, access: CodexAccess, login: Path) -> None:
    """Leaves a login that no run will want to renew before this call's deadline."""

    def is_due() -> bool:
        return _expiry(login) < time.time() + call.timeout + _EARLY

    hand_back()
    if not is_due():
        return
    with FileLock(install.cache() / "codex-login.lock"):
        # Another run, of this launch or not, may have renewed it while this one waited.
        if is_due():
            before = _expiry(login)
            with _app_server(call, access, login) as server:
                _ask(server, "initialize", {"clientInfo": {"name": "trysquare", "version": "1"}})
                # A login that has already run out is renewed as the server starts.
                if _expiry(login) == before:
                    _ask(server, "account/read", {"refreshToken": True})
    if _expiry(login) < time.time():
        raise Refusal(
            f"codex could not renew the login in {login}, which has expired. "
            "Check that this machine is online, then run `codex login`."
        )


def _expiry(login: Path) -> float:
    """Infinite for a key, which is never renewed."""
    stored = json_object(login)
    if stored.get("auth_mode") not in (None, "chatgpt") or not stored.get("tokens"):
        return math.inf
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        claims = stored["tokens"]["access_token"].split(".")[1]
        return float(json.loads(base64.urlsafe_b64decode(f"{claims}=="))["exp"])
    with suppress(LookupError, TypeError, ValueError):
        return (datetime.fromisoformat(stored["last_refresh"]) + _UNTOLD_LIFE).timestamp()
    return math.inf


@contextmanager
def _app_server(call: Call, access: CodexAccess, login: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """Codex's own server, on the operator's login. It calls no model."""
    with tempfile.TemporaryDirectory(dir=call.scratch, ignore_cleanup_errors=True) as home:
        Path(home, "auth.json").symlink_to(login)
        Path(home, "config.toml").write_text(tomli_w.dumps(access.config), "utf-8")
        server = subprocess.Popen(
            [*call.program.argv, "app-server", *_QUIET],
            cwd=home,
            env=os.environ | access.env | {"CODEX_HOME": home},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            # A Ctrl-C between the provider's answer and its saving would lose the login.
            start_new_session=True,
        )
        deadline = threading.Timer(_PATIENCE, server.kill)
        deadline.start()
        try:
            with server, suppress(BrokenPipeError):
                yield server
        finally:
            deadline.cancel()


def _ask(server: "subprocess.Popen[bytes]", method: str, params: object) -> None:
    """Waits for the answer. Whether it worked is read from the login itself."""
    assert server.stdin and server.stdout
    server.stdin.write(f"{json.dumps({'id': method, 'method': method, 'params': params})}\n".encode())
    for line in server.stdout:
        with suppress(ValueError):
            if json.loads(line).get("id") == method:
                return


# MERGED Codex behind the proxy. In a closed sandbox it also gets a stand-in for each of its keys.


_OPENAI = "https://api.openai.com/v1"
_INSTEAD = "Set CODEX_API_KEY"


def routed(call: Call, access: CodexAccess) -> CodexAccess:
    """Each stand-in goes where its key was, so Codex chooses among them as it would have."""
    provider = call.arm.settings.provider
    table = access.config.get("model_providers", {}).get(provider, {})
    route = _route(provider, access)
    env = {name: os.environ[name] for name in ACCOUNT if name in access.variables and name in os.environ}
    if variable := table.get("env_key"):
        env[variable] = route.stand_in(os.environ[variable])
    elif key := _login_key(access):
        env["CODEX_API_KEY"] = route.stand_in(key)
    if provider == BUILT_IN:
        return CodexAccess({"openai_base_url": route.address}, env, routes=[route])
    return CodexAccess({"model_providers": {provider: _table(call, table, route)}}, env, routes=[route])


def through_a_gateway(call: Call, access: CodexAccess) -> tuple[CodexAccess, Gateway | None]:
    """On an open network Codex keeps its keys, and only its provider's address changes."""
    provider = call.arm.settings.provider
    table = access.config.get("model_providers", {}).get(provider, {})
    # A subscription has an address that Codex alone knows, and the other logins are tied to their host.
    if _pays_by_subscription(access) or "aws" in table or "gateway_oauth" in table:
        return access, None
    try:
        gateway = Gateway(_route(provider, access))
    except Refusal:  # Codex can take ways that the proxy cannot, such as SOCKS.
        return access, None
    if provider == BUILT_IN:
        config: dict[str, Any] = {"openai_base_url": gateway.route.address}
    else:
        rerouted = _with_short_silences(call, table) | {
            "base_url": gateway.route.address,
            "supports_websockets": False,
        }
        config = {"model_providers": {provider: rerouted}}
    return replace(access, config=access.config | config, env=access.env | _bypass(access)), gateway


def _route(provider: str, access: CodexAccess) -> Route:
    table = access.config.get("model_providers", {}).get(provider, {})
    url = access.config.get("openai_base_url") if provider == BUILT_IN else table.get("base_url")
    return Route(url or _OPENAI, Uplink.of(access.env, AUTHORITIES))


def _pays_by_subscription(access: CodexAccess) -> bool:
    if access.login:
        return is_subscription(json_object(access.login))
    return "CODEX_ACCESS_TOKEN" in access.variables and bool(os.environ.get("CODEX_ACCESS_TOKEN"))


def _bypass(access: CodexAccess) -> dict[str, str]:
    """The operator's own proxy could not reach this machine's loopback."""
    proxies = Uplink.of(access.env).proxies
    if "http" not in proxies:
        return {}
    return dict.fromkeys(("NO_PROXY", "no_proxy"), f"127.0.0.1,{proxies['no']}".rstrip(","))


def _with_short_silences(call: Call, table: dict[str, Any]) -> dict[str, Any]:
    """Codex sends a stalled request again, by default after five minutes."""
    return {"stream_idle_timeout_ms": round(1000 * min(call.longest_silence, 300))} | table


def _login_key(access: CodexAccess) -> str | None:
    if "CODEX_API_KEY" not in access.variables:
        return None
    if key := access.env.get("CODEX_API_KEY") or os.environ.get("CODEX_API_KEY"):
        return key
    if not access.login:
        raise keys.unusable_login("CODEX_ACCESS_TOKEN", _INSTEAD)
    if is_subscription(stored := json_object(access.login)):
        raise keys.unusable_login(SUBSCRIPTION, _INSTEAD)
    return stored.get("OPENAI_API_KEY")


def _table(call: Call, theirs: dict[str, Any], route: Route) -> dict[str, Any]:
    table = {name: value for name, value in theirs.items() if name not in ("auth", "env_http_headers")}
    token = theirs.get("experimental_bearer_token")
    if auth := theirs.get("auth"):
        token = keys.printed_by(call, [auth["command"], *auth.get("args", ())], "the provider's auth.command")
    if token:
        table["experimental_bearer_token"] = route.stand_in(token)
    from_variables = {
        name: os.environ.get(variable) for name, variable in theirs.get("env_http_headers", {}).items()
    }
    headers = theirs.get("http_headers", {}) | {
        name: value for name, value in from_variables.items() if value
    }
    table["http_headers"] = {name: route.stand_in(value, name) for name, value in headers.items()}
    if query := theirs.get("query_params"):
        table["query_params"] = {name: route.stand_in(value, name) for name, value in query.items()}
    return _with_short_silences(call, table) | {"base_url": route.address, "supports_websockets": False}
