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

from trysquare.agents import install, logins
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

# Codex renews a token five minutes before its end, or after eight days if it cannot tell the end.
_RENEWAL_MARGIN = 6 * 60
_DEFAULT_LIFETIME = timedelta(days=8)
_RENEWAL_TIMEOUT = 60
_QUIET = ("--disable", "apps", "--disable", "plugins", "-c", "analytics.enabled=false")
_OPENAI = "https://api.openai.com/v1"
_INSTEAD = "Set CODEX_API_KEY"


@dataclass(frozen=True)
class CodexAccess:
    """What a call needs to reach its provider."""

    config: dict[str, Any]
    env: dict[str, str] = field(default_factory=dict)
    variables: tuple[str, ...] = ()
    login: Path | None = None
    routes: Sequence[Route] = ()

    def table(self, provider: str) -> dict[str, Any]:
        """The provider's table in config.toml. It is empty for a provider that is not declared."""
        return dict(self.config.get("model_providers", {}).get(provider, {}))


def access_to(provider: str) -> CodexAccess:
    """The operator's way to a provider. It refuses a provider that is not declared, or has no key."""
    theirs = _config()
    declared = theirs.get("model_providers", {})
    if provider != BUILT_IN and provider not in declared:
        raise Refusal(
            f'codex has no provider "{provider}". {suggest(provider, [BUILT_IN, *declared])} '
            f"(Providers of your own are declared in {_operator_home() / 'config.toml'}.)"
        )
    config = {key: theirs[key] for key in _ADDRESSES if key in theirs}
    table = declared.get(provider, {})
    if table:
        config["model_providers"] = {provider: table}
    key_variable = table.get("env_key")
    if key_variable and not os.environ.get(key_variable):
        raise Refusal(f'codex has no key for the provider "{provider}". Set {key_variable}.')

    env = _network_settings()
    variables: tuple[str, ...] = AUTHORITIES
    for name in (key_variable, *table.get("env_http_headers", {}).values()):
        if name:
            variables += (name,)
    if not _takes_login(provider, table):
        return CodexAccess(config, env, variables)

    variables += _VARIABLES
    if key_variable or _keys_in_environment():
        return CodexAccess(config, env, variables)
    login = (_operator_home() / "auth.json").resolve()
    if login.exists():
        return CodexAccess(config, env, variables, login)
    if key := os.environ.get("OPENAI_API_KEY"):
        return CodexAccess(config, env | {"CODEX_API_KEY": key}, variables)
    raise Refusal(
        "codex has no key or login. Set CODEX_API_KEY, or run `codex login` "
        'with cli_auth_credentials_store = "file".'
    )


def credentials(provider: str) -> Iterator[str]:
    """Describes the operator's keys and logins, in the order that Codex prefers them."""
    table = _config().get("model_providers", {}).get(provider, {})
    key_variable = table.get("env_key")
    if key_variable and os.environ.get(key_variable):
        yield key_variable
    if table.get("experimental_bearer_token") or table.get("auth"):
        yield "the provider's token in your config.toml"
    if _takes_login(provider, table):
        yield from _keys_in_environment()
        if stored := json_object(_operator_home() / "auth.json"):
            yield SUBSCRIPTION if is_subscription(stored) else "the key in your auth.json"
        if key_variable != "OPENAI_API_KEY" and os.environ.get("OPENAI_API_KEY"):
            yield "OPENAI_API_KEY"


def is_subscription(stored: dict[str, Any]) -> bool:
    mode = stored.get("auth_mode") or ("apikey" if stored.get("OPENAI_API_KEY") else "chatgpt")
    return mode == "chatgpt"


def secrets() -> Iterator[str]:
    yield from logins.passwords(_network_settings().values())
    yield from secrets_in(json_object(_operator_home() / "auth.json"))
    with suppress(Refusal):
        config = _config()
        yield from secrets_in([config.get("model_providers"), config.get("mcp_servers")])
        for table in config.get("model_providers", {}).values():
            if key_variable := table.get("env_key"):
                yield os.environ.get(key_variable, "")
            for header, variable in table.get("env_http_headers", {}).items():
                yield from secrets_in(os.environ.get(variable), header)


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
    try:
        text = (_operator_home() / ".env").read_text("utf-8-sig", "replace")
    except OSError:
        return {}
    settings = {}
    for name, double_quoted, single_quoted, bare in _ASSIGNMENT.findall(text):
        if name in logins.PROXIES or name in isolation.AUTHORITIES:
            settings[name] = double_quoted or single_quoted or bare
    return settings


def _keys_in_environment() -> list[str]:
    return [name for name in _KEYS if os.environ.get(name)]


def renew_if_due(call: Call, access: CodexAccess, login: Path) -> None:
    """Renews a ChatGPT login before runs share it, if one of them would before this call's deadline.

    Its refresh token serves once, and Codex takes no lock on it: runs that start together would each send it.
    """

    def is_due() -> bool:
        return _expiry(login) < time.time() + call.timeout + _RENEWAL_MARGIN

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
    """When a login expires. That is never for a key."""
    stored = json_object(login)
    if stored.get("auth_mode") not in (None, "chatgpt") or not stored.get("tokens"):
        return math.inf
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        claims = stored["tokens"]["access_token"].split(".")[1]
        return float(json.loads(base64.urlsafe_b64decode(f"{claims}=="))["exp"])
    with suppress(LookupError, TypeError, ValueError):
        return (datetime.fromisoformat(stored["last_refresh"]) + _DEFAULT_LIFETIME).timestamp()
    return math.inf


@contextmanager
def _app_server(call: Call, access: CodexAccess, login: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """Codex's own server, on the operator's login. It calls no model."""
    with tempfile.TemporaryDirectory(dir=call.scratch, ignore_cleanup_errors=True) as home:
        Path(home, "auth.json").symlink_to(login)
        Path(home, "config.toml").write_text(tomli_w.dumps(access.config), "utf-8")
        server = subprocess.Popen(
            [*call.program.here.argv, "app-server", *_QUIET],
            cwd=home,
            env=os.environ | access.env | {"CODEX_HOME": home},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            # A Ctrl-C between the provider's answer and its saving would lose the login.
            start_new_session=True,
        )
        deadline = threading.Timer(_RENEWAL_TIMEOUT, server.kill)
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


def routed(call: Call, access: CodexAccess) -> CodexAccess:
    """Gives a call in a closed sandbox the proxy's address, and a stand-in for each of its keys.

    Each stand-in goes where its key was, so Codex chooses among them as it would have.
    """
    provider = call.arm.settings.provider
    table = access.table(provider)
    route = _route(provider, access)
    env = {}
    for name in ACCOUNT:
        if name in access.variables and name in os.environ:
            env[name] = os.environ[name]
    if variable := table.get("env_key"):
        env[variable] = route.stand_in(os.environ[variable])
    elif key := _login_key(access):
        env["CODEX_API_KEY"] = route.stand_in(key)
    if provider == BUILT_IN:
        return CodexAccess({"openai_base_url": route.address}, env, routes=[route])
    table = _through_the_proxy(call, _with_stand_ins(call, table, route), route)
    return CodexAccess({"model_providers": {provider: table}}, env, routes=[route])


def through_a_gateway(call: Call, access: CodexAccess) -> tuple[CodexAccess, Gateway | None]:
    """Puts the proxy before the provider on an open network. Codex keeps its keys, and only the address changes."""
    provider = call.arm.settings.provider
    table = access.table(provider)
    # A subscription has an address that Codex alone knows, and the other logins are tied to their host.
    if _pays_by_subscription(access) or "aws" in table or "gateway_oauth" in table:
        return access, None
    try:
        gateway = Gateway(_route(provider, access))
    except Refusal:  # Codex can take ways that the proxy cannot, such as SOCKS.
        return access, None
    config = dict(access.config)
    if provider == BUILT_IN:
        config["openai_base_url"] = gateway.route.address
    else:
        config["model_providers"] = {provider: _through_the_proxy(call, table, gateway.route)}
    return replace(access, config=config, env=access.env | _bypass(access)), gateway


def _route(provider: str, access: CodexAccess) -> Route:
    url = (
        access.config.get("openai_base_url")
        if provider == BUILT_IN
        else access.table(provider).get("base_url")
    )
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


def _through_the_proxy(call: Call, table: dict[str, Any], route: Route) -> dict[str, Any]:
    # Codex sends a stalled request again, by default after five minutes.
    defaults = {"stream_idle_timeout_ms": round(1000 * min(call.longest_silence, 300))}
    return defaults | table | {"base_url": route.address, "supports_websockets": False}


def _login_key(access: CodexAccess) -> str | None:
    if "CODEX_API_KEY" not in access.variables:
        return None
    if key := access.env.get("CODEX_API_KEY") or os.environ.get("CODEX_API_KEY"):
        return key
    if not access.login:
        raise logins.unusable_login("CODEX_ACCESS_TOKEN", _INSTEAD)
    stored = json_object(access.login)
    if is_subscription(stored):
        raise logins.unusable_login(SUBSCRIPTION, _INSTEAD)
    return stored.get("OPENAI_API_KEY")


def _with_stand_ins(call: Call, theirs: dict[str, Any], route: Route) -> dict[str, Any]:
    """A provider's table, with a stand-in for its token and for each of its headers and query parameters."""
    table = dict(theirs)
    token = table.get("experimental_bearer_token")
    if auth := table.pop("auth", None):
        token = logins.printed_by(
            call, [auth["command"], *auth.get("args", ())], "the provider's auth.command"
        )
    if token:
        table["experimental_bearer_token"] = route.stand_in(token)
    headers = dict(table.get("http_headers", {}))
    for name, variable in table.pop("env_http_headers", {}).items():
        if os.environ.get(variable):
            headers[name] = os.environ[variable]
    table["http_headers"] = {name: route.stand_in(value, name) for name, value in headers.items()}
    if query := table.get("query_params"):
        table["query_params"] = {name: route.stand_in(value, name) for name, value in query.items()}
    return table
