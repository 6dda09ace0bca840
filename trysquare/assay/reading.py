"""The files and skills that a run read, whichever agent made it."""

import re
from collections.abc import Iterator

from trysquare.agents.transcript import Message, ToolUse, Transcript
from trysquare.assay.shell import read_by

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
