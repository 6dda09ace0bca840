"""The files of a repository that configure Claude Code."""

import posixpath
import re

from trysquare.agents.config_files import ConfigFiles, settings_in
from trysquare.agents.mcp import McpServer, servers_in
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.test_paths import matches_any

CONTEXT_NAMES = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md")
_CONTEXT = (*CONTEXT_NAMES, "**/.claude/rules")
_SETTINGS, _SERVERS = ".claude/settings.json", ".mcp.json"
_CODE = re.compile(r"(`+).*?\1", re.DOTALL)
_IMPORT = re.compile(r"(?:^|(?<=\s))[*_]*@((?:\\ |[^\s\\#*])+)")


def imports_in(text: str) -> list[str]:
    """The paths that a context file brings in with `@path`, as written."""
    return [name.replace("\\ ", " ").replace("\0", "") for name in _IMPORT.findall(_CODE.sub("", text))]


def _imported(tree: FileTree) -> set[str]:
    """By any context file, at any depth."""
    contexts = tree.reached_from(name for name in tree.names if matches_any(name, _CONTEXT))
    found, unread, seen = set[str](), list(contexts - tree.links), set(contexts)
    while unread:
        file = unread.pop()
        for name in imports_in(tree.text(file)):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(file), name))
            found.add(path)
            if (end := tree.follow(path).end) and end not in seen:
                seen.add(end)
                unread.append(end)
    return found


def _unloaded_agents_md(tree: FileTree) -> set[str]:
    """It falls back on AGENTS.md only in a project that has no CLAUDE.md."""
    if tree.names.isdisjoint(("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")):
        return set()
    others = {name for name in tree.names if posixpath.basename(name) == "AGENTS.md"}
    own = (name for name in tree.names - others if matches_any(name, _CONTEXT))
    imported = (path for path in _imported(tree) if tree.follow(path).end in tree.names)
    return others - tree.reached_from([*own, *imported])


def _servers(tree: FileTree) -> list[McpServer]:
    return servers_in(settings_in(tree, _SERVERS).get("mcpServers"), settings_in(tree, _SETTINGS).get("env"))


FILES = ConfigFiles(
    patterns=(*CONTEXT_NAMES, ".claude", "/.mcp.json"),
    context=_CONTEXT,
    dormant=("**/.claude/skills", "**/.claude/commands"),
    personal=(
        "CLAUDE.local.md",
        "settings.local.json",
        "**/.claude/agent-memory-local",
        "**/.claude/worktrees",
    ),
    referred_to=_imported,
    passed_over=_unloaded_agents_md,
    hook_files=(_SETTINGS,),
    servers_file=_SERVERS,
    servers=_servers,
)
