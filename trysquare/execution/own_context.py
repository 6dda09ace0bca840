"""Whether `context = true` has anything to load in a tree."""

from pathlib import Path

from trysquare.agents.registry import AGENTS
from trysquare.scenario.arm import Settings


def wants_own_context(settings: Settings) -> bool:
    """A set-up from `agent_files` may well have no context, and mean it."""
    return settings.own_context and not settings.agent_files


def lacks_own_context(settings: Settings, tree: Path) -> bool:
    if not wants_own_context(settings):
        return False
    patterns = AGENTS[settings.agent].config_files.context
    globs = (pattern[1:] if pattern.startswith("/") else f"**/{pattern}" for pattern in patterns)
    return not any(_holds_text(path) for glob in globs for path in tree.glob(glob))


def _holds_text(path: Path) -> bool:
    files = path.rglob("*.md") if path.is_dir() else [path]
    return any(file.is_file() and file.read_bytes().strip() for file in files)
