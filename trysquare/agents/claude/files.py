"""The files of a repository that configure Claude Code."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from trysquare.agents.config_files import ConfigFiles, McpServer, servers_in, settings_in
from trysquare.agents.protocol import Call
from trysquare.scenario.arm import CONTEXT, SKILLS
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


# MERGED What Claude Code would find around a run by itself, and must be told to leave out.


def other_contexts(call: Call) -> Iterator[str]:
    """Patterns for what it would read above the tree, such as ~/.claude, and beside an injected context."""
    tree = call.tree.resolve()
    for folder in tree.parents:
        yield from (
            f"{_literal(folder)}/{name}" for name in ("*.md", ".claude/CLAUDE.md", ".claude/rules/**")
        )
    stands_alone = CONTEXT in call.arm.files and not call.arm.settings.agent_files
    if stands_alone and (context := tree / "CLAUDE.md").is_file():
        # An exclusion also stops an import, so each file is named, and those that are imported are spared.
        wanted = _with_imports(context, tree)
        yield from (_literal(path) for path in _contexts(tree) if _real(path) not in wanted)


def other_skills(call: Call) -> list[str]:
    """The repository's own skills and commands, which a cell gets only as a brick or as `agent_files`.

    Those of a subfolder load when the agent works there, as `subfolder:name` if the name is taken.
    """
    if call.arm.settings.agent_files:
        return []
    names = set()
    for folder, below, _ in _walk(call.tree):
        if ".claude" in below:
            own = set(_skills(folder / ".claude"))
            names |= own
            if folder != call.tree:
                names |= {f"{folder.relative_to(call.tree)}:{name}" for name in own}
    return sorted(names - {name.partition("/")[0] for name in call.arm.under(SKILLS)})


def _skills(folder: Path) -> Iterator[str]:
    yield from (path.name for path in folder.glob("skills/*"))
    for path in folder.glob("commands/**/*.md"):
        yield ":".join(path.relative_to(folder / "commands").with_suffix("").parts)


def _contexts(tree: Path) -> Iterator[Path]:
    for folder, below, files in _walk(tree):
        yield from (folder / name for name in CONTEXT_NAMES if name in files)
        if ".claude" in below:
            yield from _rules(folder / ".claude")


def _rules(folder: Path) -> Iterator[Path]:
    """Rules are often links to shared ones, which Claude Code knows by their real paths."""
    seen = set()
    for parent, below, files in os.walk(folder / "rules", followlinks=True):
        if (real := _real(Path(parent))) in seen:
            below.clear()
        seen.add(real)
        for path in (Path(parent, name) for name in files if name.endswith(".md")):
            yield from {path, _real(path)}


def _with_imports(context: Path, tree: Path) -> set[Path]:
    """The file, and those of the tree that it brings in with `@path`, at any depth."""
    found, unread = {context}, [context]
    while unread:
        text = (file := unread.pop()).read_text("utf-8", "replace")
        for name in imports_in(text):
            path = _real(file.parent / name)
            if path not in found and path.is_relative_to(tree) and os.path.isfile(path):
                found.add(path)
                unread.append(path)
    return found


def _walk(tree: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    for folder, below, files in os.walk(tree):
        if ".git" in below:
            below.remove(".git")
        yield Path(folder), below, files


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _literal(path: Path) -> str:
    return re.sub(r"([][*?(){}!+@|])", r"[\1]", str(path).rstrip("/"))
