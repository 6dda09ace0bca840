"""The logs that pi, Claude Code and Codex write in everyday use: finding them, and joining them into sessions.

One session may lie in several files: its own, its subagents', and its forks', which start with a copy of it.
"""

import heapq
import json
import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from pydantic_core import from_json

from trysquare import limits
from trysquare.agents.claude.session import ClaudeReader
from trysquare.agents.codex.session import CodexReader
from trysquare.agents.pi.session import PiReader
from trysquare.agents.transcript import ToolUse, Transcript
from trysquare.errors import Refusal

Record = dict[str, Any]

_SUFFIXES = (".jsonl", ".jsonl.gz", ".jsonl.zst")
_NO_LOG = "it is no log of pi, Claude Code or Codex"
_STARTS_A_SUBAGENT = ("Agent", "Task", "spawn_agent")
_CLAUDE_PREAMBLE = ("claude-code", "summary", "file-history-snapshot")
_LONGEST_PREAMBLE = 1000
# Most of the bytes in a log of Claude Code's are copies of its requests, which tell nothing of what it did.
_REQUEST_COPY = b'{"type":"api-request'
_BUFFER = 256 * 1024
_UUID = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")
_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError, OverflowError)


class _Reader(Protocol):
    transcript: Transcript

    def take(self, record: Record, side: bool) -> None: ...


class _Format(NamedTuple):
    agent: str
    reader: Callable[..., _Reader]
    identity: Callable[[Record], Hashable]
    """What a record has in common with its copy in another file. None if it has nothing."""


def _pi_identity(record: Record) -> Hashable:
    """The entries of pi's first format have no id."""
    if "id" in record:
        return record.get("timestamp"), record["id"]
    message = record.get("message", {})
    return record.get("timestamp"), message.get("role"), message.get("toolCallId")


def _codex_identity(record: Record) -> Hashable:
    payload = record.get("payload", record)
    name = payload.get("id") or payload.get("call_id")
    return (payload.get("type"), name) if name else None


_PI = _Format("pi", PiReader, _pi_identity)
_CLAUDE = _Format("claude-code", ClaudeReader, lambda record: record.get("uuid"))
_CODEX = _Format("codex", CodexReader, _codex_identity)


@dataclass(frozen=True, eq=False, slots=True)
class _Log:
    """What the first records of a file tell of it."""

    path: Path
    format: _Format
    id: str
    started: str
    """The time of its first record, which for a copy may be that of the original."""
    relatives: tuple[str, ...] = ()
    """The ids of the sessions that it was forked from, or that started it."""
    copy_of: Hashable = None
    """The identity of its first record, if that may be a copy of another log's."""
    continues: str | None = None
    """The id of a log that holds its first part, of which it has no copy."""
    is_subagent: bool = False
    marks: tuple[str, ...] = ()
    """For a subagent, what the call that started it would hold: its id, its name or its prompt."""
    written: int = 0
    """When the file last changed."""


class Skipped(NamedTuple):
    path: Path
    reason: str


_Line = tuple[str, int, _Log, Record]
"""The latest time so far in a log, the number of a line, the log and that line's record."""


@dataclass
class Session:
    """One conversation, with all its branches and subagents. What was copied between its files is in it once."""

    agent: str
    path: Path
    transcript: Transcript
    losses: list[Skipped] = field(default_factory=list)
    """The parts of it that could not be read."""
    _sources: list[tuple[int, Path, int]] = field(default_factory=list)

    def source_of(self, event: int) -> tuple[Path, int]:
        """The file and the line that an event of the transcript was read from."""
        _, path, line = self._sources[bisect_right(self._sources, event, key=lambda source: source[0])]
        return path, line


def sessions_in(paths: Iterable[Path]) -> Iterator[Session | Skipped]:
    """Yields the sessions in these files and folders, oldest first. Only one is in memory at a time."""
    logs = []
    for found in _files_in(paths):
        log = found if isinstance(found, Skipped) else _identified(found)
        if isinstance(log, Skipped):
            yield log
        else:
            logs.append(log)
    # An original comes before its copies, and every session before the subagents that are left over.
    logs.sort(key=lambda log: (log.is_subagent, log.started, log.copy_of is not None, log.written))
    links: dict[Hashable, list[_Log]] = defaultdict(list)
    for log in logs:
        for link in (log.id, *log.relatives, log.copy_of):
            if link:
                links[link].append(log)

    taken: set[_Log] = set()
    for log in logs:
        if log in taken:
            continue
        if log.is_subagent:
            yield Skipped(log.path, "it is a subagent's, and the log of its session was not given")
            continue
        try:
            yield _session_from(log, links, taken)
        except OSError as error:
            yield Skipped(Path(error.filename or log.path), str(error.strerror))
        except _SHAPE_ERRORS:
            yield Skipped(log.path, "its records have an unexpected shape")


def _files_in(paths: Iterable[Path]) -> Iterator[Path | Skipped]:
    """Each file once, however many of the paths lead to it. A link inside a folder may not lead out of them."""
    paths = list(paths)
    roots = [Path(os.path.realpath(path)) for path in paths]
    seen = set()
    for given in paths:
        for path in _walk(given) if given.is_dir() else [given]:
            if isinstance(path, Skipped):
                yield path
                continue
            real = os.path.realpath(path)
            if real in seen:
                continue
            seen.add(real)
            if path.is_symlink() and not any(Path(real).is_relative_to(root) for root in roots):
                yield Skipped(path, "it is a link that leads out of the paths that were given")
            elif not os.path.isdir(real):
                yield path if os.path.isfile(real) else Skipped(path, "it is not a file")


def _walk(folder: Path) -> Iterator[Path | Skipped]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        yield Skipped(folder, str(error.strerror))
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(folder / entry.name)
        elif entry.name.endswith(_SUFFIXES) or os.path.isdir(entry):
            yield folder / entry.name


def _records(path: Path, unread: list[int]) -> Iterator[tuple[int, Record]]:
    """Yields each record after the number of its line. The numbers of the lines that are none go to `unread`."""
    with path.open("rb", buffering=_BUFFER) as file:
        longest = limits.LINE
        for number, line in enumerate(iter(partial(file.readline, longest), b""), 1):
            if len(line) == longest:
                while line and not line.endswith(b"\n"):
                    line = file.readline(longest)
                unread.append(number)
                continue
            if line.startswith(_REQUEST_COPY) and line.endswith((b"}\n", b"}\r\n")):
                continue
            try:
                record = from_json(line)
            except ValueError:
                record = _leniently(line)
            if isinstance(record, dict):
                yield number, record
            elif line.strip():
                unread.append(number)


def _leniently(line: bytes) -> object:
    """The quick parser refuses a byte-order mark, and the half of an emoji that a cut output can end on."""
    try:
        return json.loads(line.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return None


def _identified(path: Path) -> _Log | Skipped:
    try:
        return replace(_log_at(path), written=path.stat().st_mtime_ns)
    except Refusal as refusal:
        return Skipped(path, str(refusal))
    except OSError as error:
        return Skipped(path, str(error.strerror))
    except _SHAPE_ERRORS:
        return Skipped(path, _NO_LOG)


def _log_at(path: Path) -> _Log:
    if path.suffix in (".gz", ".zst"):
        raise Refusal("it is compressed. Unpack it first")
    records = (record for _, record in _records(path, []))
    first = next(records, None)
    if first is None:
        raise Refusal(_NO_LOG if path.stat().st_size else "it is empty")
    if first.get("type") == "session":
        return _pi_log(path, first, next(records, first))
    if first.get("type") == "session_meta":
        return _codex_log(path, first["payload"], str(first.get("timestamp", "")))
    if "type" not in first and first.keys() >= {"id", "timestamp", "instructions"}:  # Codex's first format.
        return _codex_log(path, first, str(first["timestamp"]))

    # Claude Code writes no header, and any number of notes before the first message.
    is_claudes = first.get("type") in _CLAUDE_PREAMBLE or first.keys() >= {"type", "sessionId"}
    record = first
    for _ in range(_LONGEST_PREAMBLE):
        if ("uuid" in record and "sessionId" in record) or (is_claudes and "message" in record):
            return _claude_log(path, record)
        record = next(records, {})
    if is_claudes:
        return _Log(path, _CLAUDE, "", "")
    raise Refusal(_NO_LOG)


def _pi_log(path: Path, header: Record, first: Record) -> _Log:
    """A session that only hands over to a new one is named as its parent too, so the entries must tell a fork."""
    may_be_fork = header.get("parentSession") or header.get("branchedFrom")
    copy_of = _pi_identity(first) if may_be_fork else None
    return _Log(path, _PI, str(header.get("id", "")), str(first.get("timestamp", "")), copy_of=copy_of)


def _claude_log(path: Path, first: Record) -> _Log:
    """A subagent's records carry the id of its session. A fork has an id of its own, and keeps the records' ids."""
    session, started = str(first.get("sessionId", "")), str(first.get("timestamp", ""))
    if not first.get("isSidechain"):
        # A resumed log may be named by a newer id than its first record's. Another name, such as `session`, is no id.
        newer = (path.stem,) if _UUID.fullmatch(path.stem) else ()
        return _Log(path, _CLAUDE, session, started, newer, copy_of=str(first.get("uuid", "")))
    prompt = first.get("message", {}).get("content")
    marks = (str(first.get("agentId", "")), _mark_of(prompt))
    return _Log(path, _CLAUDE, "", started, (session,), is_subagent=True, marks=marks)


def _codex_log(path: Path, header: Record, started: str) -> _Log:
    source = header.get("source")
    subagent = source.get("subagent") if isinstance(source, dict) else None
    spawn = subagent.get("thread_spawn", {}) if isinstance(subagent, dict) else {}
    relatives = []
    for key in ("session_id", "forked_from_id", "parent_thread_id"):
        relatives.append(str(header.get(key) or spawn.get(key) or ""))
    name = str(header.get("id", ""))
    return _Log(
        path,
        _CODEX,
        name,
        started,
        tuple(relatives),
        continues=(header.get("history_base") or {}).get("thread_id"),
        is_subagent=subagent is not None,
        marks=(name, str(spawn.get("agent_path") or "")),
    )


def _mark_of(prompt: object) -> str:
    """A prompt is kept by its hash, since one is kept for every subagent's log."""
    return f"prompt {hash(prompt)}" if isinstance(prompt, str) else ""


def _session_from(first: _Log, links: dict[Hashable, list[_Log]], taken: set[_Log]) -> Session:
    """Reads a log and all that are linked to it, and adds them to `taken`."""
    reader = first.format.reader(events_only=True)
    session = Session(first.format.agent, first.path, reader.transcript)
    family = [first]
    taken.add(first)
    threads = []
    unread: dict[_Log, list[int]] = {}
    seen: set[Hashable] = set()
    for log in family:  # It grows meanwhile.
        lines, identities = _new_lines(log, seen, unread.setdefault(log, []))
        threads.append(lines)
        seen |= identities
        linked: list[_Log] = []
        for link in (log.id, *log.relatives, *(identities & links.keys())):
            linked += links.get(link, ())
        for other in sorted(linked, key=lambda other: other.path):
            if other not in taken and other.format is first.format:
                taken.add(other)
                family.append(other)

    events, count = reader.transcript.events, 0
    has_inline_subagents = False
    in_order = heapq.merge(*threads, key=lambda line: line[0]) if threads[1:] else threads[0]
    for _, number, log, record in in_order:
        # A session that trysquare archived holds its subagents' records, and so does an old one of Claude Code's.
        is_wrapped = record.get("type") == "side"
        is_side = log.is_subagent
        if not is_side and (is_wrapped or record.get("isSidechain")):
            is_side = has_inline_subagents = True
        try:
            reader.take(record["record"] if is_wrapped else record, is_side)
        except _SHAPE_ERRORS:
            unread[log].append(number)
        if len(events) > count:
            count = len(events)
            session._sources.append((count, log.path, number))

    session.losses = list(_losses(unread))
    if not has_inline_subagents:
        _mark_missing_subagents(reader.transcript.tool_uses, family)
    if _DRIVE.match(reader.transcript.cwd):
        _respell_paths(reader.transcript)
    return session


def _new_lines(log: _Log, seen: set[Hashable], unread: list[int]) -> tuple[list[_Line], set[Hashable]]:
    """The lines of a log that are no copy of one in `seen`, and the identities of all its records."""
    lines = []
    identities = set()
    time, identity_of = "", log.format.identity
    for number, record in _records(log.path, unread):
        try:
            identity = identity_of(record)
            identities.add(identity)
            stamp = record.get("timestamp", "")
            time = stamp if stamp > time else time  # So that a merge keeps the file's order.
        except _SHAPE_ERRORS:
            unread.append(number)
            continue
        if identity not in seen:
            lines.append((time, number, log, record))
    identities.discard(None)
    return lines, identities


def _losses(unread: dict[_Log, list[int]]) -> Iterator[Skipped]:
    ids = {log.id for log in unread}
    for log, numbers in unread.items():
        if numbers:
            others = f", and {len(numbers) - 1} more" if numbers[1:] else ""
            yield Skipped(log.path, f"line {min(numbers)} is cut or damaged{others}")
        if log.continues and log.continues not in ids:
            yield Skipped(log.path, "it goes on from a log that was not given")


def _mark_missing_subagents(uses: Sequence[ToolUse], family: Sequence[_Log]) -> None:
    marks: list[str] = []
    for log in family:
        if log.is_subagent:
            marks += filter(None, log.marks)
    for use in uses:
        if use.name in _STARTS_A_SUBAGENT and use.started is not False:
            told = f"{use.result} {_mark_of(use.arguments.get('prompt'))}"
            use.hides_calls = not any(mark in told for mark in marks)


def _respell_paths(transcript: Transcript) -> None:
    """Spells the paths of a log from Windows with slashes, as globs expect."""

    def respelled(path: str) -> str:
        slashed = path.replace("\\", "/")
        return f"/{slashed[0].lower()}{slashed[2:]}" if _DRIVE.match(path) else slashed

    transcript.cwd = respelled(transcript.cwd)
    for use in transcript.tool_uses:
        use.folder, use.reads = respelled(use.folder), tuple(map(respelled, use.reads))
        if use.writes:
            use.writes = tuple(map(respelled, use.writes))
