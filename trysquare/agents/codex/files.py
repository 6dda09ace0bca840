"""The files of a repository that configure Codex."""

import posixpath
from collections.abc import Iterator

from trysquare.agents.config_files import ConfigFiles, all_but_the_first, settings_in, texts_at
from trysquare.agents.mcp import servers_in
from trysquare.scenario.file_tree import FileTree

CONTEXT_NAMES = ("AGENTS.override.md", "AGENTS.md")
_SETTINGS = ".codex/config.toml"


def _named_in_settings(tree: FileTree) -> Iterator[str]:
    settings = settings_in(tree, _SETTINGS)
    yield from texts_at(settings, "project_doc_fallback_filenames")
    for path in texts_at(
        settings, "model_instructions_file", "experimental_compact_prompt_file", "config_file"
    ):
        yield posixpath.join(".codex", path)


def _overridden(tree: FileTree) -> set[str]:
    """Codex loads only the root's context, but its instructions send the model to read those below."""
    return {name for name in all_but_the_first(tree, CONTEXT_NAMES) if "/" not in name}


FILES = ConfigFiles(
    patterns=(*CONTEXT_NAMES, ".codex", "**/.agents/skills"),
    context=tuple(f"/{name}" for name in CONTEXT_NAMES),
    dormant=("**/.agents/skills", "**/.codex/skills"),
    referred_to=_named_in_settings,
    passed_over=_overridden,
    hook_files=(_SETTINGS, ".codex/hooks.json"),
    servers_file=_SETTINGS,
    servers=lambda tree: servers_in(settings_in(tree, _SETTINGS).get("mcp_servers")),
)
