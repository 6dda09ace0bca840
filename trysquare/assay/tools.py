"""Tool calls, and which files they wrote."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from trysquare.agents.transcript import Message, ToolUse, Transcript
from trysquare.assay.metric import CannotJudge
from trysquare.assay.shell import read_by

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from trysquare.agents.transcript import ToolUse


class ToolCall:
    """One call of a tool, as the agent made it."""

    def __init__(self, name: str, arguments: dict[str, Any], failed: bool = False) -> None:
        self.name, self.arguments, self.failed = name, arguments, failed
        self._use: ToolUse | None = None
        self._cwd = ""

    def wrote(self, path: str | os.PathLike[str]) -> bool:
        """Whether it wrote that file of the tree. A shell command is read, not run: see the manual."""
        from trysquare.agents.sessions import tool_use
        from trysquare.assay.shell import written_by

        use = self._use or tool_use(self.name, self.arguments)
        if use.shell is not None:
            written = written_by(use.shell)
        elif self.failed:
            return False
        elif use.writes is None:
            raise CannotJudge(f'the tool "{self.name}" is unknown, so nothing tells what it wrote')
        else:
            written = list(use.writes)
        root = self._cwd or "/"
        return os.path.normpath(os.path.join(root, path)) in {
            os.path.normpath(os.path.join(root, each)) for each in written
        }

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ToolCall):
            return NotImplemented
        return (self.name, self.arguments, self.failed) == (other.name, other.arguments, other.failed)

    def __repr__(self) -> str:
        return f"ToolCall({self.name!r}, {self.arguments!r}, failed={self.failed})"


def tool_call(use: ToolUse, cwd: str) -> ToolCall:
    call = ToolCall(use.name, use.arguments, use.failed)
    call._use, call._cwd = use, cwd
    return call


# MERGED The files and skills that a run read, whichever agent made it.


_EXPANDED = re.compile(r'<skill name="([^"]+)"')
_NOT_FOUND = ": No such file"
_MISSING = re.compile(rf"(?<=[\s'])/?([^\s']+)'?(?: for reading)?{_NOT_FOUND}")
_SKILL_FILE = re.compile(r"(?:^|/)skills/(?:.+/)?([^/*$]+)/SKILL\.md$")


def files_read(use: ToolUse) -> list[str]:
    """As the call spelled them. A shell line may fail after it has read, so its output decides."""
    if use.shell is None:
        return [] if use.failed else list(use.reads)
    missing = tuple(f"/{name}" for name in _MISSING.findall(use.result)) if _NOT_FOUND in use.result else ()
    return [path for path in read_by(use.shell) if not f"/{path}".endswith(missing)]


def skills_expanded(transcript: Transcript) -> list[str]:
    return [name for event in transcript.events if isinstance(event, Message) for name in _expanded(event)]


def skills_used(transcript: Transcript) -> list[str] | None:
    """Those whose instructions reached the model, in order of first use. None if the session cannot tell."""
    if not transcript.lists_tools:
        return transcript.reported_skills
    uses = (_expanded(event) if isinstance(event, Message) else _loaded(event) for event in transcript.events)
    return list(dict.fromkeys(name for names in uses for name in names))


def _expanded(message: Message) -> list[str]:
    return _EXPANDED.findall(message.text) if message.role == "user" else []


def _loaded(use: ToolUse) -> Iterator[str]:
    if use.skill and not use.failed:
        yield use.skill
    for path in files_read(use):
        yield from _SKILL_FILE.findall(path)
