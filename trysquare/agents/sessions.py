"""Reads any agent's archived session. Validators load this, so it needs the standard library only."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from trysquare.agents.claude import session as claude
from trysquare.agents.codex import session as codex
from trysquare.agents.command import session as command
from trysquare.agents.entry_points import plugins
from trysquare.agents.pi import session as pi
from trysquare.agents.transcript import SessionFormat, ToolUse, Transcript, records
from trysquare.errors import Refusal

# A validator does not load the registry, and must find the built-in formats here all the same.
_FORMATS = {"pi": pi.FORMAT, "claude-code": claude.FORMAT, "codex": codex.FORMAT, "command": command.FORMAT}
_MARK = "trysquare-prompt"
"""The type of the records that the harness puts where each prompt starts. No agent's reader is shown them."""


class UnknownFormat(Refusal):
    """The session was written by an agent that is not registered here. That is no damage."""


def add_format(agent: str, session_format: SessionFormat) -> None:
    """Lets an agent's sessions be read. Two agents may share a format, but two formats may not share a header."""
    for other, known in _FORMATS.items():
        if known.header == session_format.header and known != session_format:
            raise ValueError(f'the sessions of "{other}" already start with the type "{known.header}"')
    _FORMATS[agent] = session_format


def read_session(path: Path) -> Transcript:
    marks: list[tuple[int, dict[str, Any]]] = []
    try:
        transcript = _read(path, _own_records(path, marks))
        for position, mark in marks:
            # A reader only ever adds events, so those before a prompt are what it makes of the records before it.
            before = islice(_own_records(path, []), position if transcript.prompt_starts else 0)
            transcript.prompt_starts.append(len(_read(path, before).events))
            transcript.unsent = mark["of"] - mark["number"]
        return transcript
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise Refusal(f"{path.name} is damaged: a record has an unexpected shape ({error!r})") from None


def _read(path: Path, found: Iterator[dict[str, Any]]) -> Transcript:
    first = next(found, None)
    return Transcript() if first is None else _format_of(path, first).read(chain([first], found))


def _own_records(path: Path, marks: list[tuple[int, dict[str, Any]]]) -> Iterator[dict[str, Any]]:
    """Yields the agent's records. Each mark goes to `marks`, with the number of those that came before it."""
    position = 0
    for record in records(path):
        if record.get("type") == _MARK:
            marks.append((position, record))
        else:
            position += 1
            yield record


def with_prompts_marked(session: bytes, earlier: Sequence[bytes], prompts: int) -> bytes:
    """Marks where each prompt starts: after the header, and then where the session departs from an `earlier` state."""
    *lines, last = session.split(b"\n")  # The last is empty, unless it was cut.
    starts = [1]
    for state in earlier:
        shared = 0
        for line, then in zip(lines, state.split(b"\n"), strict=False):
            if line != then:
                break
            shared += 1
        starts.append(max(shared, starts[-1]))
    for number in range(len(starts), 0, -1):
        mark = {"type": _MARK, "number": number, "of": prompts}
        lines.insert(starts[number - 1], json.dumps(mark).encode())
    return b"\n".join([*lines, last])


def without_prompt_marks(session: bytes) -> bytes:
    """The session as its agent wrote it."""
    return re.sub(rb'(?m)^\{"type": "%b".*\n' % _MARK.encode(), b"", session)


def author_of(session: Path) -> str | None:
    """The name of the agent that wrote a session, if its header tells."""
    try:
        return _author(next(records(session), {}))
    except Refusal:
        return None


def _author(first: dict[str, Any]) -> str | None:
    for name, session_format in _FORMATS.items():
        if session_format.header == first.get("type"):
            return name
    return None


def _format_of(path: Path, first: dict[str, Any]) -> SessionFormat:
    if author := _author(first):
        return _FORMATS[author]
    # The first archives hold only pi's sessions, and not always with a header.
    kind = first.get("type")
    if not isinstance(kind, str) or kind in pi.RECORD_TYPES:
        return pi.FORMAT
    for plugin in plugins().values():
        session_format = getattr(plugin, "session_format", None)
        if isinstance(session_format, SessionFormat) and session_format.header == kind:
            return session_format
    raise UnknownFormat(
        f'{path.name} cannot be read here: no agent on this machine writes sessions that start with "{kind}"'
    )


def tool_use(name: str, arguments: dict[str, Any]) -> ToolUse:
    """A call that a validator's own test made up, as the first agent that has such a tool understands it."""
    for session_format in _FORMATS.values():
        use = session_format.tool_use(name, arguments)
        if use.shell is not None or use.writes is not None:
            return use
    return ToolUse(name, arguments)
