"""Reads any agent's archived session. Validators load this, so it needs the standard library only."""

from contextlib import suppress
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

from trysquare.agent_folders import AGENT_FOLDERS
from trysquare.agents.transcript import SessionFormat, ToolUse, Transcript, records
from trysquare.errors import Refusal

_FORMATS: dict[str, SessionFormat] = {
    name: import_module(f"trysquare.agents.{folder}.session").FORMAT for name, folder in AGENT_FOLDERS.items()
}
_OLDEST = "pi"
"""The first archives hold only its sessions, and not always with a header."""


def read_session(path: Path) -> Transcript:
    found = records(path)
    try:
        if (first := next(found, None)) is None:
            return Transcript()
        return _FORMATS[_author(first) or _OLDEST].read(chain([first], found))
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise Refusal(f"{path.name} is damaged: a record has an unexpected shape ({error!r})") from None


def author_of(session: Path) -> str | None:
    """The name of the agent that wrote it, if its header tells."""
    with suppress(Refusal):
        return _author(next(records(session), {}))
    return None


def _author(first: dict[str, Any]) -> str | None:
    return next((name for name, each in _FORMATS.items() if each.header == first.get("type")), None)


def tool_use(name: str, arguments: dict[str, Any]) -> ToolUse:
    """What a call made up by a validator's own test would have written."""
    uses = (each.tool_use(name, arguments) for each in _FORMATS.values())
    understood = (use for use in uses if use.shell is not None or use.writes is not None)
    return next(understood, ToolUse(name, arguments))
