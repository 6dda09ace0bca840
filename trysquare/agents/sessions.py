"""Reads any agent's archived session. Validators load this, so it needs the standard library only."""

from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from trysquare.agents.claude import session as claude
from trysquare.agents.codex import session as codex
from trysquare.agents.codex import tools as codex_tools
from trysquare.agents.command import session as command
from trysquare.agents.pi import session as pi
from trysquare.agents.transcript import ToolUse, Transcript, records
from trysquare.errors import Refusal

Reader = Callable[[Iterable[dict[str, Any]]], Transcript]


def read_session(path: Path) -> Transcript:
    found = records(path)
    try:
        first = next(found, None)
        return Transcript() if first is None else _reader(first)(chain([first], found))
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise Refusal(f"{path.name} is damaged: a record has an unexpected shape ({error!r})") from None


def _reader(first: dict[str, Any]) -> Reader:
    """A session's first record tells whose it is."""
    readers = {"command": command.read, claude.HEADER: claude.read, codex.HEADER: codex.read}
    return readers.get(str(first.get("type")), pi.read)


def tool_use(name: str, arguments: dict[str, Any]) -> ToolUse:
    """What a call made up by a validator's own test would have written."""
    uses = [agent(name, arguments) for agent in (pi.tool_use, claude.tool_use, codex_tools.tool_use)]
    return next((use for use in uses if use.shell is not None or use.writes is not None), uses[0])
