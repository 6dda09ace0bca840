"""Reads any agent's archived session. Validators load this, so it needs the standard library only."""

from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any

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
    return command.read if first.get("type") == "command" else pi.read


def tool_use(name: str, arguments: dict[str, Any]) -> ToolUse:
    """What a call made up by a validator's own test would have written."""
    return pi.tool_use(name, arguments)
