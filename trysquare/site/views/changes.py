"""What each cell changed: its inputs against the reference's."""

import difflib
import json
from collections.abc import Iterator
from dataclasses import dataclass

from trysquare.agents.registry import AGENTS
from trysquare.archive.matrix import Matrix
from trysquare.scenario.arm import CONTEXT, PROMPT, Arm, Blob, arm_key
from trysquare.site.views.excerpts import BYTES, cut


@dataclass(frozen=True)
class Change:
    """A diff, and the tasks on which it is the same."""

    tasks: list[str]
    diff: str


def changes(matrix: Matrix, cell: str, reference: str) -> list[Change]:
    """Empty where the archive kept no inputs."""
    found: dict[str, list[str]] = {}
    for task in matrix.tasks:
        before, after = arm_key(reference, task), arm_key(cell, task)
        if before in matrix.arms and after in matrix.arms:
            diff = "\n".join(_lines(matrix.arm(before), matrix.arm(after)))
            found.setdefault(cut(diff), []).extend([task] if task else [])
    everywhere = [task for task in matrix.tasks if task]
    return [Change([] if tasks == everywhere else tasks, diff) for diff, tasks in found.items()]


def prompts(matrix: Matrix, reference: str) -> dict[str, list[str]]:
    """Each prompt that the reference was given, with its tasks. Another cell's is among its changes."""
    found: dict[str, list[str]] = {}
    for task in matrix.tasks:
        if (key := arm_key(reference, task)) in matrix.arms and (blob := matrix.arm(key).files.get(PROMPT)):
            found.setdefault(blob.data.decode(errors="replace"), []).extend([task] if task else [])
    return found


def _lines(before: Arm, after: Arm) -> Iterator[str]:
    old, new = before.settings.model_dump(), after.settings.model_dump()
    if keys := [key for key in old if old[key] != new[key]]:
        yield from ("diff --git a/settings b/settings", "@@ how the agent is started @@")
        for key in keys:
            yield f"-{key} = {json.dumps(old[key], ensure_ascii=False)}"
            yield f"+{key} = {json.dumps(new[key], ensure_ascii=False)}"
    for name in sorted({*before.files, *after.files}):
        shown = _context_name(after if name in after.files else before) if name == CONTEXT else name
        yield from _file(shown, before.files.get(name), after.files.get(name))


def _context_name(arm: Arm) -> str:
    """What the archive keeps as `context.md` reaches the agent under the name that it reads."""
    injected = AGENTS[arm.settings.agent].injects(arm)
    return next((name for name, blob in injected.items() if blob is arm.files[CONTEXT]), CONTEXT)


def _file(name: str, old: Blob | None, new: Blob | None) -> Iterator[str]:
    if old and new and (old.digest, old.executable) == (new.digest, new.executable):
        return
    yield f"diff --git a/{name} b/{name}"
    if not (old and new):
        yield "new file" if new else "deleted file"
    elif old.executable != new.executable:
        yield "now executable" if new.executable else "no longer executable"
    sides = [blob.data if blob else b"" for blob in (old, new)]
    if any(b"\0" in side or len(side) > BYTES for side in sides):
        yield f"binary or too large to compare: {len(sides[0])} bytes, then {len(sides[1])}"
        return
    before, after = (side.decode(errors="replace").splitlines() for side in sides)
    yield from difflib.unified_diff(before, after, lineterm="")
