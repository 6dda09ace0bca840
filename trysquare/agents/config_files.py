"""Which of a repository's files configure an agent."""

import json
import posixpath
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trysquare.scenario.file_tree import FileTree

_USUAL_TIMEOUT = 30


@dataclass(frozen=True)
class McpServer:
    """An MCP server that a repository's files declare, in terms common to all agents.

    It is started by `command`, or else reached at `url`. Its texts may hold `${VARIABLE}`.
    """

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


Finder = Callable[[FileTree], Iterable[str]]


def _none(tree: FileTree) -> Iterable[str]:
    return ()


@dataclass(frozen=True)
class ConfigFiles:
    """The files that configure one agent. Patterns are written as in `.gitignore`."""

    patterns: tuple[str, ...]
    """All that `agent_files` takes from its source, and clears from the etalon."""
    context: tuple[str, ...]
    """Those that it loads as context."""
    dormant: tuple[str, ...] = ()
    """Those that are switched off in a cell with no `agent_files`."""
    personal: tuple[str, ...] = ()
    """The names of files and folders among them that are one person's, and not the team's."""
    referred_to: Finder = _none
    """The other paths that those files make it load. One that ends in a slash is a folder."""
    passed_over: Finder = _none
    """The files that match `patterns` and that it does not load, as when another takes their place."""
    hook_files: tuple[str, ...] = ()
    """The settings whose `hooks` table holds command lines."""
    servers_file: str = ""
    servers: Callable[[FileTree], list[McpServer]] = lambda tree: []
    """The MCP servers that `servers_file` declares."""

    def hook_commands(self, tree: FileTree) -> Iterator[tuple[str, str]]:
        """Yields the command line of each hook, after the file that declares it."""
        for name in self.hook_files:
            for line in texts_at(settings_in(tree, name).get("hooks"), "command"):
                yield name, line


def all_but_the_first(tree: FileTree, names: Sequence[str]) -> set[str]:
    """The context files left unloaded by an agent that takes the first of these names, at the root alone."""
    at_the_root = [name for name in names if name in tree.names]
    everywhere = {name for name in tree.names if posixpath.basename(name) in names}
    return everywhere - tree.reached_from(at_the_root[:1])


def settings_in(tree: FileTree, name: str) -> dict[str, Any]:
    """Reads a JSON or TOML file. One that cannot be read is empty here, and the agent's to complain of."""
    parse = tomllib.loads if name.endswith(".toml") else json.loads
    try:
        return _table(parse(tree.text(name)))
    except (ValueError, RecursionError):
        return {}


def texts_at(settings: object, *keys: str) -> Iterator[str]:
    """Yields the texts that have one of these keys, alone or in a list, at any depth."""
    if isinstance(settings, list):
        for each in settings:
            yield from texts_at(each, *keys)
    elif isinstance(settings, dict):
        for key, value in settings.items():
            if key in keys:
                for each in value if isinstance(value, list) else [value]:
                    if isinstance(each, str):
                        yield each
            yield from texts_at(value, *keys)
