"""How one cell's first request differs from another's, in a few lines."""

import difflib
from collections.abc import Iterator, Mapping

from trysquare.execution.first_request import FirstRequest
from trysquare.providers.scripted.server import BYTES_PER_TOKEN
from trysquare.render.figures import number
from trysquare.scenario.arm import AGENT_FILES, CONTEXT, GIVEN, PROMPT, SKILLS, SUBAGENTS, SYSTEM, Arm
from trysquare.text import count, first_few, one_line

_LINES_SHOWN = 12
_WIDTH = 100
_SETTINGS = ("agent", "provider", "model", "thinking")


def describe(arm: Arm, other: Arm, requests: Mapping[str, FirstRequest], whole: bool) -> Iterator[str]:
    """`other` is the arm itself for the reference. `requests` are by cell, for those that were started."""
    before, after = requests.get(other.cell), requests.get(arm.cell)
    yield f"{arm.cell} (the reference)" if arm is other else f"{arm.cell}, against {other.cell}"
    if settings := _settings(other, arm):
        yield _row("settings", settings)
    if files := _changes(_files(other), _files(arm), whole):
        yield _row("files", files)
    if after is None:
        yield _row(
            "not started", 'a command might call its real provider. Set provider = "scripted" to start it.'
        )
    elif arm is other or before is None:
        yield _row("size", _size(after))
        yield _row("instructions", count(len(_lines(after)), "line"))
        yield _row("skills", _few(list(after.skills), whole) or "none")
        yield _row("tools", _few(list(after.tools), whole) or "none")
    elif after == before:
        yield _row(
            "request", "the same. What loads later, such as a skill's body or a hook, does not show here."
        )
    else:
        yield _row(
            "size", f"{_size(after)} ({number(_tokens(after) - _tokens(before), 'count', signed=True)})"
        )
        yield _row("skills", _changes(before.skills, after.skills, whole) or "the same")
        yield _row("tools", _changes(before.tools, after.tools, whole) or "the same")
        yield from _instructions(before, after, whole)


def _row(label: str, text: str) -> str:
    return f"  {label:<14}{text}"


def _few(names: list[str], whole: bool) -> str:
    return first_few(names, len(names) if whole else 6)


def _tokens(request: FirstRequest) -> int:
    return request.size // BYTES_PER_TOKEN


def _size(request: FirstRequest) -> str:
    return f"about {number(_tokens(request), 'count')} tokens"


def _settings(before: Arm, after: Arm) -> str:
    changed = (name for name in _SETTINGS if before.parts[name] != after.parts[name])
    return ", ".join(f"{name} {after.parts[name]}, not {before.parts[name]}" for name in changed)


def _files(arm: Arm) -> dict[str, str]:
    shown = (AGENT_FILES, GIVEN, SKILLS, SUBAGENTS, CONTEXT, SYSTEM, PROMPT)
    names = (name for name in arm.files if name.startswith(shown))
    return {name.removeprefix(AGENT_FILES).removeprefix(GIVEN): arm.files[name].digest for name in names}


def _changes(before: Mapping[str, str], after: Mapping[str, str], whole: bool) -> str:
    kinds = {
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
        "changed": [name for name in after if before.get(name, after[name]) != after[name]],
    }
    return "; ".join(f"{kind} {_few(names, whole)}" for kind, names in kinds.items() if names)


def _lines(request: FirstRequest) -> list[str]:
    return [line.rstrip() for line in request.instructions.splitlines() if line.strip()]


def _instructions(before: FirstRequest, after: FirstRequest, whole: bool) -> Iterator[str]:
    _header, _also_header, *diff = [*difflib.unified_diff(_lines(before), _lines(after), n=0)] or ["", ""]
    changed = [(line[0], line[1:]) for line in diff if not line.startswith("@@")]
    added = sum(sign == "+" for sign, _ in changed)
    summary = f"{count(added, 'line')} added, {len(changed) - added} removed"
    yield _row("instructions", summary if changed else "the same")
    shown = changed if whole else changed[:_LINES_SHOWN]
    yield from (f"    {sign} {line if whole else one_line(line, _WIDTH)}" for sign, line in shown)
    if len(shown) < len(changed):
        yield f"    and {count(len(changed) - len(shown), 'more line')}, which --full shows"
