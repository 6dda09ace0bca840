"""Codex behind the proxy. In a closed sandbox it also gets a stand-in for each of its keys."""

import os
from dataclasses import replace
from typing import Any

from trysquare.agents import keys
from trysquare.agents.codex import login
from trysquare.agents.logins import json_object
from trysquare.agents.protocol import Call
from trysquare.errors import Refusal
from trysquare.providers.proxy.gateway import Gateway
from trysquare.providers.proxy.policy import Route
from trysquare.providers.proxy.uplink import Uplink

_OPENAI = "https://api.openai.com/v1"
_INSTEAD = "Set CODEX_API_KEY"


def routed(call: Call, access: login.CodexAccess) -> login.CodexAccess:
    """Each stand-in goes where its key was, so Codex chooses among them as it would have."""
    provider = call.arm.settings.provider
    table = access.config.get("model_providers", {}).get(provider, {})
    route = _route(provider, access)
    env = {
        name: os.environ[name] for name in login.ACCOUNT if name in access.variables and name in os.environ
    }
    if variable := table.get("env_key"):
        env[variable] = route.stand_in(os.environ[variable])
    elif key := _login_key(access):
        env["CODEX_API_KEY"] = route.stand_in(key)
    if provider == login.BUILT_IN:
        return login.CodexAccess({"openai_base_url": route.address}, env, routes=[route])
    return login.CodexAccess({"model_providers": {provider: _table(call, table, route)}}, env, routes=[route])


def through_a_gateway(call: Call, access: login.CodexAccess) -> tuple[login.CodexAccess, Gateway | None]:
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
    if provider == login.BUILT_IN:
        config: dict[str, Any] = {"openai_base_url": gateway.route.address}
    else:
        rerouted = _with_short_silences(call, table) | {
            "base_url": gateway.route.address,
            "supports_websockets": False,
        }
        config = {"model_providers": {provider: rerouted}}
    return replace(access, config=access.config | config, env=access.env | _bypass(access)), gateway


def _route(provider: str, access: login.CodexAccess) -> Route:
    table = access.config.get("model_providers", {}).get(provider, {})
    url = access.config.get("openai_base_url") if provider == login.BUILT_IN else table.get("base_url")
    return Route(url or _OPENAI, Uplink.of(access.env, login.AUTHORITIES))


def _pays_by_subscription(access: login.CodexAccess) -> bool:
    if access.login:
        return login.is_subscription(json_object(access.login))
    return "CODEX_ACCESS_TOKEN" in access.variables and bool(os.environ.get("CODEX_ACCESS_TOKEN"))


def _bypass(access: login.CodexAccess) -> dict[str, str]:
    """The operator's own proxy could not reach this machine's loopback."""
    proxies = Uplink.of(access.env).proxies
    if "http" not in proxies:
        return {}
    return dict.fromkeys(("NO_PROXY", "no_proxy"), f"127.0.0.1,{proxies['no']}".rstrip(","))


def _with_short_silences(call: Call, table: dict[str, Any]) -> dict[str, Any]:
    """Codex sends a stalled request again, by default after five minutes."""
    return {"stream_idle_timeout_ms": round(1000 * min(call.longest_silence, 300))} | table


def _login_key(access: login.CodexAccess) -> str | None:
    if "CODEX_API_KEY" not in access.variables:
        return None
    if key := access.env.get("CODEX_API_KEY") or os.environ.get("CODEX_API_KEY"):
        return key
    if not access.login:
        raise keys.unusable_login("CODEX_ACCESS_TOKEN", _INSTEAD)
    if login.is_subscription(stored := json_object(access.login)):
        raise keys.unusable_login(login.SUBSCRIPTION, _INSTEAD)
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
