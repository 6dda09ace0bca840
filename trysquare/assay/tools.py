"""The files and skills that a run's tool calls read, whichever agent made them."""

import re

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
    paths = read_by(use.shell)
    if _NOT_FOUND not in use.result:
        return paths
    missing = tuple(f"/{name}" for name in _MISSING.findall(use.result))
    return [path for path in paths if not f"/{path}".endswith(missing)]


def skills_expanded(transcript: Transcript) -> list[str]:
    names = []
    for event in transcript.events:
        if isinstance(event, Message):
            names += _expanded(event)
    return names


def skills_used(transcript: Transcript) -> list[str] | None:
    """Those whose instructions reached the model, in order of first use. None if the session cannot tell."""
    if not transcript.lists_tools:
        return transcript.reported_skills
    names = []
    for event in transcript.events:
        if isinstance(event, Message):
            names += _expanded(event)
            continue
        if event.skill and not event.failed:
            names.append(event.skill)
        for path in files_read(event):
            names += _SKILL_FILE.findall(path)
    return list(dict.fromkeys(names))


def _expanded(message: Message) -> list[str]:
    return _EXPANDED.findall(message.text) if message.role == "user" else []
