"""One session to archive, out of the several files that an agent writes."""

import heapq
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from trysquare import limits
from trysquare.agents.protocol import Call
from trysquare.agents.transcript import lines
from trysquare.errors import Refusal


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
