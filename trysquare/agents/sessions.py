"""Reads any agent's archived session. Validators load this, so it needs the standard library only."""

from itertools import chain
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


class UnknownFormat(Refusal):
    """The session was written by an agent that is not registered here. That is no damage."""


def add_format(agent: str, session_format: SessionFormat) -> None:
    """Lets an agent's sessions be read. Two agents may share a format, but two formats may not share a header."""
    for other, known in _FORMATS.items():
        if known.header == session_format.header and known != session_format:
            raise ValueError(f'the sessions of "{other}" already start with the type "{known.header}"')
    _FORMATS[agent] = session_format


def read_session(path: Path) -> Transcript:
    found = records(path)
    try:
        first = next(found, None)
        if first is None:
            return Transcript()
        return _format_of(path, first).read(chain([first], found))
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise Refusal(f"{path.name} is damaged: a record has an unexpected shape ({error!r})") from None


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
