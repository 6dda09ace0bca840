"""What each cell changed: its inputs against the reference's."""

import difflib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from trysquare.agents.registry import AGENTS
from trysquare.archive.matrix import Matrix
from trysquare.scenario.arm import AGENT_FILES, CONTEXT, PROMPT, Arm, Blob, arm_key
from trysquare.site.views.run import BYTES, cut

_LISTED_PAST = 3


@dataclass(frozen=True)
class CellChange:
    """A diff, and the tasks on which it is the same."""

    tasks: list[str]
    diff: str
    names: list[str]
    """Those of the settings and files that differ."""


def changes(matrix: Matrix, cell: str, reference: str) -> list[CellChange]:
    """Empty where the archive kept no inputs. A cell of an ablation is compared with the one that it was cut from."""
    found: dict[str, CellChange] = {}
    for task in matrix.tasks:
        after = arm_key(cell, task)
        section = matrix.arms[after].settings.without if after in matrix.arms else None
        before = arm_key(section.cell if section else reference, task)
        if before in matrix.arms and after in matrix.arms:
            change = _change(matrix.arm(before), matrix.arm(after))
            found.setdefault(change.diff, change).tasks.extend([task] if task else [])
    everywhere = [task for task in matrix.tasks if task]
    return [replace(each, tasks=[]) if each.tasks == everywhere else each for each in found.values()]


def prompts(matrix: Matrix, reference: str) -> dict[str, list[str]]:
    """Each prompt that the reference was given, with its tasks. Another cell's is among its changes."""
    found: dict[str, list[str]] = {}
    for task in matrix.tasks:
        if (key := arm_key(reference, task)) in matrix.arms and (blob := matrix.arm(key).files.get(PROMPT)):
            found.setdefault(blob.data.decode(errors="replace"), []).extend([task] if task else [])
    return found


def _change(before: Arm, after: Arm) -> CellChange:
    old, new = _settings(before), _settings(after)
    keys = [key for key in old | new if old.get(key) != new.get(key)]
    old_files, new_files = _files(before), _files(after)
    diffs = {
        name: lines
        for name in sorted(old_files | new_files, key=lambda name: ("/" in name, name))
        if (lines := list(_file(name, old_files.get(name), new_files.get(name))))
    }
    every_line = chain(_settings_diff(keys, old, new), _listing(diffs, old_files, new_files), *diffs.values())
    return CellChange([], cut("\n".join(every_line)), [*keys, *diffs])


def _settings_diff(keys: list[str], old: dict[str, object], new: dict[str, object]) -> Iterator[str]:
    if keys:
        yield from ("diff --git a/settings b/settings", "@@ how the agent is started @@")
    for key in keys:
        for sign, side in (("-", old), ("+", new)):
            if key in side:
                yield f"{sign}{key} = {json.dumps(side[key], ensure_ascii=False)}"


def _listing(names: Collection[str], old: Collection[str], new: Collection[str]) -> Iterator[str]:
    """A long diff is cut, and must still name every file."""
    if len(names) > _LISTED_PAST:
        yield from ("diff --git a/files b/files", "@@ the files that differ @@")
        yield from (f"{'+' if name not in old else ' ' if name in new else '-'}{name}" for name in names)


def _settings(arm: Arm) -> dict[str, object]:
    shown = arm.settings.model_dump(exclude={"agent_files", "without"})
    if source := arm.settings.agent_files:
        declared = source.model_dump(
            include={"ref", "folder", "also", "commit", "kept"}, exclude_defaults=True
        )
        shown["agent_files"] = declared or False
        # Agent files imply it, so a context in its place is one change, which the files show.
        shown["own_context"] = arm.loads_context
    if section := arm.settings.without:
        shown["without"] = f"{section.heading}, cut from {section.file} of the cell {section.cell}"
    return shown


def _files(arm: Arm) -> dict[str, Blob]:
    """Agent files go by their paths in the tree, where a context takes the place of one."""
    files = {
        name: blob for name, blob in arm.files.items() if name != CONTEXT and not name.startswith(AGENT_FILES)
    }
    taken = {f"./{name}" if name in files else name: blob for name, blob in arm.under(AGENT_FILES).items()}
    return files | taken | ({_context_name(arm): arm.files[CONTEXT]} if CONTEXT in arm.files else {})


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
    if new and new.is_link:
        yield "a link to:"
    sides = [blob.data if blob else b"" for blob in (old, new)]
    if any(b"\0" in side or len(side) > BYTES for side in sides):
        yield f"binary or too large to compare: {len(sides[0])} bytes, then {len(sides[1])}"
        return
    before, after = (side.decode(errors="replace").splitlines() for side in sides)
    yield from difflib.unified_diff(before, after, lineterm="")
