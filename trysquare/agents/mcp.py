"""An MCP server that a repository's files declare, in terms common to all agents."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_USUAL_TIMEOUT = 30


@dataclass(frozen=True)
class McpServer:
    """It is started by `command`, or else reached at `url`. Its texts may hold `${VARIABLE}`."""

    name: str
    command: tuple[str, ...] = ()
    cwd: str = "."
    env: Mapping[str, str] = field(default_factory=dict)
    agent_env: Mapping[str, str] = field(default_factory=dict, compare=False)
    """What the agent's settings give to all that it starts. It makes no difference between two servers."""
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    uses_sse: bool = False
    timeout: float = _USUAL_TIMEOUT
    """The seconds that it may take to start."""


def servers_in(table: object, env: object = None) -> list[McpServer]:
    """Reads a table such as `mcpServers`, as any of the agents spells it. `env` is for every server."""
    servers = []
    for name, entry in _table(table).items():
        is_usable = isinstance(entry, dict) and (entry.get("command") or entry.get("url"))
        if is_usable and entry.get("enabled") is not False:
            servers.append(_server(name, entry, _texts(env)))
    return servers


def _server(name: str, entry: dict[str, Any], env: dict[str, str]) -> McpServer:
    arguments = entry["args"] if isinstance(entry.get("args"), list) else []
    command = [entry["command"], *arguments] if entry.get("command") else []
    headers = _texts(entry.get("headers") or entry.get("http_headers"))
    for header, variable in _texts(entry.get("env_http_headers")).items():
        headers[header] = f"${{{variable}}}"
    if variable := entry.get("bearer_token_env_var", ""):
        headers["Authorization"] = f"Bearer ${{{variable}}}"
    timeout = entry.get("startup_timeout_sec")
    return McpServer(
        name,
        command=tuple(map(str, command)),
        cwd=str(entry.get("cwd") or "."),
        env=_texts(entry.get("env")),
        agent_env=env,
        url=str(entry.get("url") or ""),
        headers=headers,
        uses_sse=entry.get("type") == "sse",
        timeout=timeout if isinstance(timeout, int | float) else _USUAL_TIMEOUT,
    )


def _table(value: object) -> dict[str, Any]:
    """A file of the wrong shape is the agent's to complain of."""
    return value if isinstance(value, dict) else {}


def _texts(table: object) -> dict[str, str]:
    return {name: str(value) for name, value in _table(table).items()}
