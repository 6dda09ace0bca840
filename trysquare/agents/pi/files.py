"""The files of a repository that configure pi."""

import posixpath
from collections.abc import Iterator

from trysquare.agents.config_files import ConfigFiles, all_but_the_first, settings_in, texts_at
from trysquare.agents.mcp import servers_in
from trysquare.scenario.file_tree import FileTree

CONTEXT_NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")


def _resources(tree: FileTree) -> Iterator[str]:
    """Its settings may name resources elsewhere, such as `../.claude/skills`."""
    settings = settings_in(tree, ".pi/settings.json")
    for entry in texts_at(settings, "extensions", "skills", "prompts", "packages", "source"):
        if entry.startswith("../"):
            path = posixpath.join(".pi", entry).partition("/*")[0].rstrip("/")
            yield from (path, f"{path}/")


FILES = ConfigFiles(
    patterns=(*CONTEXT_NAMES, "/.pi", "/.agents/skills"),
    context=tuple(f"/{name}" for name in CONTEXT_NAMES),
    dormant=("/.pi/skills", "/.pi/prompts", "/.pi/extensions", "/.pi/mcp.json", "/.agents/skills"),
    referred_to=_resources,
    passed_over=lambda tree: all_but_the_first(tree, CONTEXT_NAMES),
    servers_file=".pi/mcp.json",
    servers=lambda tree: servers_in(settings_in(tree, ".pi/mcp.json").get("mcpServers")),
)
