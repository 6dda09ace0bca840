"""One session to archive, out of the several files that an agent writes."""

import heapq
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from trysquare import limits
from trysquare.agents.protocol import Call
from trysquare.agents.transcript import Message, ToolUse, Transcript, lines
from trysquare.errors import Refusal
from trysquare.process.supervisor import tail


def own_files(call: Call, pattern: str) -> list[Path]:
    """A sandboxed agent could otherwise have the harness copy, through a link, a file that it cannot read."""
    found = sorted(call.scratch.glob(pattern))
    if not all(path.resolve().is_relative_to(call.scratch.resolve()) and path.is_file() for path in found):
        raise Refusal("the session is not a file of the agent's own")
    if sum(path.stat().st_size for path in found) > limits.SESSION:
        raise Refusal(limits.exceeded("the session", limits.SESSION))
    return found


def assemble(
    call: Call, main: Path, others: Iterable[Path], first: Iterable[object] = (), last: Iterable[object] = ()
) -> Path:
    """The lines of `main` as they are, and among them by time those of the `others`, as `side` records."""
    threads = [_timed(main, b"%b\n"), *(_timed(path, b'{"type":"side","record":%b}\n') for path in others)]
    merged = (line for _, line in heapq.merge(*threads, key=lambda pair: pair[0]))
    path = call.scratch / "session.jsonl"
    path.unlink(missing_ok=True)
    with path.open("wb") as file:
        file.writelines(chain(map(_line, first), merged, map(_line, last)))
    return path


def _timed(path: Path, form: bytes) -> Iterator[tuple[str, bytes]]:
    time = ""
    for line, record in lines(path):
        time = max(time, str(record.get("timestamp", "")))
        yield time, form % line.rstrip()


def _line(record: object) -> bytes:
    return f"{json.dumps(record)}\n".encode()


# MERGED The end of a session that is still being written.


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
