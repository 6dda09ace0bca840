"""Which of a repository's files configure an agent."""

import json
import posixpath
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from trysquare.agents.mcp import McpServer
from trysquare.scenario.file_tree import FileTree

Finder = Callable[[FileTree], Iterable[str]]


def _none(tree: FileTree) -> Iterable[str]:
    return ()


@dataclass(frozen=True)
class ConfigFiles:
    """Patterns are written as in `.gitignore`."""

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


def all_but_the_first(tree: FileTree, names: Sequence[str]) -> set[str]:
    """The context files left unloaded by an agent that takes the first of these names, at the root alone."""
    loaded = tree.reached_from([name for name in names if name in tree.names][:1])
    return {name for name in tree.names if posixpath.basename(name) in names} - loaded


def settings_in(tree: FileTree, name: str) -> dict[str, Any]:
    """A JSON or TOML file. One that cannot be read is the agent's to complain of."""
    with suppress(ValueError, RecursionError):
        found = (tomllib.loads if name.endswith(".toml") else json.loads)(tree.text(name))
        return found if isinstance(found, dict) else {}
    return {}


def texts_at(settings: object, *keys: str) -> Iterator[str]:
    """The texts that have one of these keys, alone or in a list, at any depth."""
    if isinstance(settings, list):
        for each in settings:
            yield from texts_at(each, *keys)
    elif isinstance(settings, dict):
        for key, value in settings.items():
            if key in keys:
                yield from (
                    each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)
                )
            yield from texts_at(value, *keys)
