"""The files of a repository that configure Claude Code, and those that a call must be told to leave out."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from trysquare.agents.config_files import ConfigFiles, McpServer, servers_in, settings_in
from trysquare.agents.protocol import Call
from trysquare.globs import matches_any
from trysquare.scenario.arm import CONTEXT, SKILLS
from trysquare.scenario.file_tree import FileTree

CONTEXT_NAMES = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md")
_CONTEXT = (*CONTEXT_NAMES, "**/.claude/rules")
_SETTINGS, _SERVERS = ".claude/settings.json", ".mcp.json"
_CODE = re.compile(r"(`+).*?\1", re.DOTALL)
_IMPORT = re.compile(r"(?:^|(?<=\s))[*_]*@((?:\\ |[^\s\\#*])+)")


def imports_in(text: str) -> list[str]:
    """The paths that a context file brings in with `@path`, as written."""
    prose = _CODE.sub("", text)
    return [name.replace("\\ ", " ").replace("\0", "") for name in _IMPORT.findall(prose)]


def _context_files(tree: FileTree) -> set[str]:
    return {name for name in tree.names if matches_any(name, _CONTEXT)}


def _imported(tree: FileTree) -> set[str]:
    """The paths that any context file imports, at any depth."""
    seen = set(tree.reached_from(_context_files(tree)))
    unread = list(seen - tree.links)
    imported = set()
    while unread:
        file = unread.pop()
        for name in imports_in(tree.text(file)):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(file), name))
            imported.add(path)
            target = tree.follow(path).end
            if target and target not in seen:
                seen.add(target)
                unread.append(target)
    return imported


def _unloaded_agents_md(tree: FileTree) -> set[str]:
    """Claude Code falls back on AGENTS.md only in a project that has no CLAUDE.md."""
    if tree.names.isdisjoint(("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")):
        return set()
    agents_md = {name for name in tree.names if posixpath.basename(name) == "AGENTS.md"}
    loaded = _context_files(tree) - agents_md
    for path in _imported(tree):
        if tree.follow(path).end in tree.names:
            loaded.add(path)
    return agents_md - tree.reached_from(loaded)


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


def other_contexts(call: Call) -> Iterator[str]:
    """Yields patterns for the context files that Claude Code must be told to leave out.

    They are those above the tree, such as ~/.claude, and those beside an injected context.
    """
    tree = call.tree.resolve()
    for folder in tree.parents:
        for name in ("*.md", ".claude/CLAUDE.md", ".claude/rules/**"):
            yield f"{_literal(folder)}/{name}"
    stands_alone = CONTEXT in call.arm.files and not call.arm.settings.agent_files
    context = tree / "CLAUDE.md"
    if stands_alone and context.is_file():
        # An exclusion also stops an import, so each file is named, and those that are imported are spared.
        wanted = _with_imports(context, tree)
        for path in _contexts(tree):
            if _real(path) not in wanted:
                yield _literal(path)


def other_skills(call: Call) -> list[str]:
    """The repository's own skills and commands, which a cell gets only as a brick or as `agent_files`.

    Those of a subfolder load when the agent works there, as `subfolder:name` if the name is taken.
    """
    if call.arm.settings.agent_files:
        return []
    names = set()
    for folder, below, _ in _walk(call.tree):
        if ".claude" not in below:
            continue
        for name in _skills(folder / ".claude"):
            names.add(name)
            if folder != call.tree:
                names.add(f"{folder.relative_to(call.tree)}:{name}")
    given = {name.partition("/")[0] for name in call.arm.under(SKILLS)}
    return sorted(names - given)


def _skills(folder: Path) -> Iterator[str]:
    for path in folder.glob("skills/*"):
        yield path.name
    for path in folder.glob("commands/**/*.md"):
        yield ":".join(path.relative_to(folder / "commands").with_suffix("").parts)


def _contexts(tree: Path) -> Iterator[Path]:
    for folder, below, files in _walk(tree):
        for name in CONTEXT_NAMES:
            if name in files:
                yield folder / name
        if ".claude" in below:
            yield from _rules(folder / ".claude")


def _rules(folder: Path) -> Iterator[Path]:
    """Rules are often links to shared ones, which Claude Code knows by their real paths."""
    seen = set()
    for parent, below, files in os.walk(folder / "rules", followlinks=True):
        real = _real(Path(parent))
        if real in seen:
            below.clear()
        seen.add(real)
        for name in files:
            if name.endswith(".md"):
                path = Path(parent, name)
                yield from {path, _real(path)}


def _with_imports(context: Path, tree: Path) -> set[Path]:
    """The file, and those of the tree that it brings in with `@path`, at any depth."""
    found, unread = {context}, [context]
    while unread:
        file = unread.pop()
        for name in imports_in(file.read_text("utf-8", "replace")):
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
