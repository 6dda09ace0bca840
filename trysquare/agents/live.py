"""The end of a session that is still being written."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from trysquare.agents.assemble import own_files
from trysquare.agents.protocol import Call
from trysquare.agents.transcript import Message, ToolUse, Transcript
from trysquare.process.supervisor import tail

_END = 256 * 1024


def last_lines(call: Call, pattern: str) -> list[bytes]:
    """Of the file that was written last. The first and the last line may be cut."""
    written = [path for path in own_files(call, pattern) if path.stat().st_size]
    newest = max(written, key=lambda path: path.stat().st_mtime_ns, default=None)
    return tail(newest, _END).strip().splitlines() if newest else []


def end_of_session(
    call: Call, pattern: str, read: Callable[[Iterable[dict[str, Any]]], Transcript]
) -> Transcript:
    return read(_whole_records(last_lines(call, pattern)))


def last_in_session(
    call: Call, pattern: str, read: Callable[[Iterable[dict[str, Any]]], Transcript]
) -> Message | ToolUse | None:
    """The latest thing that the model said or called."""
    events = end_of_session(call, pattern, read).events
    own = (each for each in reversed(events) if isinstance(each, ToolUse) or each.role == "assistant")
    return next(own, None)


def in_words(event: Message | ToolUse) -> str:
    """Whole, so that it can be masked before it is cut. A tool's result is left out: it may be a test's verdict."""
    if isinstance(event, Message):
        return f"{'said' if event.role == 'assistant' else 'printed'}: {event.text}"
    if event.shell is not None:
        return f"ran: {event.shell}"
    if event.writes:
        return f"wrote: {', '.join(event.writes)}"
    subject = next((value for value in event.arguments.values() if isinstance(value, str)), "")
    return f"called {event.name}: {subject}".removesuffix(": ")


def _whole_records(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        with suppress(ValueError, RecursionError):
            if isinstance(record := json.loads(line), dict):
                yield record
