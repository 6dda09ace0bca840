"""The session files in a call's scratch folder: read while the agent writes them, and joined when it has ended."""

import heapq
import json
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from trysquare import limits
from trysquare.agents.protocol import Call
from trysquare.agents.transcript import Message, SessionFormat, ToolUse, Transcript, lines
from trysquare.errors import Refusal
from trysquare.process.supervisor import tail

END_OF_TURN = "trysquare-end-of-turn"
_TAIL_BYTES = 256 * 1024
_NOT_ITS_OWN = "the session is not a file of the agent's own"


def own_files(call: Call, pattern: str) -> list[Path]:
    """The files of a call's scratch folder that match a glob. It refuses a link that leads out of that folder.

    A sandboxed agent could otherwise have the harness copy a file that the agent itself cannot read.
    """
    found = sorted(call.scratch.glob(pattern))
    size = 0
    for path in found:
        if not (path.resolve().is_relative_to(call.scratch.resolve()) and path.is_file()):
            raise Refusal(_NOT_ITS_OWN)
        size += path.stat().st_size
    if size > limits.SESSION:
        raise Refusal(limits.exceeded("the session", limits.SESSION))
    return found


def open_inside(folder: Path, path: Path) -> BinaryIO:
    """Opens a plain file of a folder in which the agent's processes may still be putting links.

    Links are resolved once. Each folder on the way is then opened by itself, so that none is followed later.
    """
    folder, path = folder.resolve(), path.resolve()
    if not path.is_relative_to(folder):
        raise Refusal(_NOT_ITS_OWN)
    descriptor = os.open(folder, os.O_RDONLY)
    for name in path.relative_to(folder).parts:
        parent = descriptor
        try:
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        except (FileNotFoundError, NotADirectoryError):
            raise Refusal(_NOT_ITS_OWN) from None
        finally:
            os.close(parent)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise Refusal(_NOT_ITS_OWN)
    return open(descriptor, "rb")


def assemble(
    call: Call, main: Path, files: Iterable[Path], first: Iterable[object] = (), last: Iterable[object] = ()
) -> Path:
    """Writes one session: the lines of `main`, and among them by time those of the other `files`, as `side` records.

    The records `first` and `last` go before and after them.
    """
    threads = [_timed_lines(call, main, b"%b\n")]
    for other in files:
        if other != main:
            threads.append(_timed_lines(call, other, b'{"type":"side","record":%b}\n'))
    path = call.scratch / "session.jsonl"
    path.unlink(missing_ok=True)
    with path.open("xb") as file:
        for record in first:
            file.write(json_line(record))
        for _, line in heapq.merge(*threads, key=lambda timed: timed[0]):
            file.write(line)
        for record in last:
            file.write(json_line(record))
    return path


def _timed_lines(call: Call, path: Path, template: bytes) -> Iterator[tuple[str, bytes]]:
    """Yields each line in the template, after the latest time so far, so that a merge keeps the file's order."""
    time = ""
    with open_inside(call.scratch, path) as file:
        for line, record in lines(file, path.name):
            time = max(time, str(record.get("timestamp", "")))
            yield time, template % line.rstrip()


def write_anew(path: Path, data: bytes) -> None:
    """Writes a file of a call's scratch folder, and follows no link that the agent has put in its place."""
    path.unlink(missing_ok=True)
    with path.open("xb") as file:
        file.write(data)


def end_of_turn(turn: int) -> dict[str, object]:
    """The line that is added to what an agent printed for a prompt, if the arm has a later one."""
    return {"type": END_OF_TURN, "turn": turn}


def json_line(record: object) -> bytes:
    return f"{json.dumps(record)}\n".encode()


def last_lines(call: Call, pattern: str) -> list[bytes]:
    """The end of the file that was written last. The first and the last line may be cut."""
    written = [path for path in own_files(call, pattern) if path.stat().st_size]
    if not written:
        return []
    newest = max(written, key=lambda path: path.stat().st_mtime_ns)
    return tail(newest, _TAIL_BYTES).strip().splitlines()


def end_of_session(call: Call, pattern: str, session_format: SessionFormat) -> Transcript:
    """Reads the end of a session that is still being written."""
    return session_format.read(json_objects(last_lines(call, pattern)))


def last_in_session(call: Call, pattern: str, session_format: SessionFormat) -> Message | ToolUse | None:
    """The latest thing that the model said or called."""
    for event in reversed(end_of_session(call, pattern, session_format).events):
        if isinstance(event, ToolUse) or event.role == "assistant":
            return event
    return None


def in_words(event: Message | ToolUse) -> str:
    """Describes an event in full, so that it can be masked before it is cut.

    A tool's result is left out: it may be a test's verdict.
    """
    if isinstance(event, Message):
        verb = "said" if event.role == "assistant" else "printed"
        return f"{verb}: {event.text}"
    if event.shell is not None:
        return f"ran: {event.shell}"
    if event.writes:
        return f"wrote: {', '.join(event.writes)}"
    for value in event.arguments.values():
        if isinstance(value, str):
            return f"called {event.name}: {value}".removesuffix(": ")
    return f"called {event.name}"


def json_objects(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """Yields the lines that are whole JSON objects, and passes over the others."""
    for line in lines:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(record, dict):
            yield record
