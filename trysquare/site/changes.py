"""What each cell changed: its inputs against the reference's."""

import difflib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from trysquare.agents.registry import AGENTS
from trysquare.archive.matrix import Matrix
from trysquare.scenario.arm import AGENT_FILES, CONTEXT, PROMPT, Arm, Blob, arm_key
from trysquare.site.excerpts import MAX_BYTES, cut

_LISTED_PAST = 3


@dataclass(frozen=True)
class CellChange:
    """A diff, and the tasks on which it is the same. It lists none if it is the same on all."""

    tasks: list[str]
    diff: str
    names: list[str]
    """The names of the settings and files that differ."""


def changes(matrix: Matrix, cell: str, reference: str) -> list[CellChange]:
    """A cell's diffs, if the archive kept its inputs. A cell of an ablation is compared with its origin."""
    by_diff: dict[str, CellChange] = {}
    for task in matrix.tasks:
        after = arm_key(cell, task)
        if after not in matrix.arms:
            continue
        section = matrix.arms[after].settings.without
        before = arm_key(section.cell if section else reference, task)
        if before not in matrix.arms:
            continue
        change = _change(*_with_versions(matrix, matrix.arm(before), matrix.arm(after)))
        change = by_diff.setdefault(change.diff, change)
        if task:
            change.tasks.append(task)
    every_task = [task for task in matrix.tasks if task]
    for change in by_diff.values():
        if change.tasks == every_task:
            change.tasks.clear()
    return list(by_diff.values())


def reference_prompts(matrix: Matrix, reference: str) -> dict[str, list[str]]:
    """Each prompt that the reference was given, with its tasks. Another cell's is among its changes."""
    prompts: dict[str, list[str]] = {}
    for task in matrix.tasks:
        key = arm_key(reference, task)
        if key not in matrix.arms:
            continue
        prompt = matrix.arm(key).files.get(PROMPT)
        if prompt:
            tasks = prompts.setdefault(prompt.data.decode(errors="replace"), [])
            if task:
                tasks.append(task)
    return prompts


def _with_versions(matrix: Matrix, before: Arm, after: Arm) -> tuple[Arm, Arm]:
    """Where one side names a version, the other is given the one that it ran."""
    if not (before.settings.version or after.settings.version):
        return before, after
    old, new = matrix.version_of(before.settings), matrix.version_of(after.settings)
    return before.with_settings(version=old), after.with_settings(version=new)


def _change(before: Arm, after: Arm) -> CellChange:
    old_settings, new_settings = _settings(before), _settings(after)
    keys = [key for key in old_settings | new_settings if old_settings.get(key) != new_settings.get(key)]
    old_files, new_files = _files(before), _files(after)
    names, file_lines = [], []
    for name in sorted(old_files | new_files, key=lambda name: ("/" in name, name)):
        diff = list(_file_diff(name, old_files.get(name), new_files.get(name)))
        if diff:
            names.append(name)
            file_lines += diff
    lines = list(_settings_diff(keys, old_settings, new_settings))
    if len(names) > _LISTED_PAST:  # A long diff is cut, and must still name every file.
        lines += _file_list(names, old_files, new_files)
    return CellChange([], cut("\n".join(lines + file_lines)), keys + names)


def _settings(arm: Arm) -> dict[str, object]:
    shown = arm.settings.model_dump(exclude={"agent_files", "without", "was_latest"})
    source, section = arm.settings.agent_files, arm.settings.without
    if source:
        declared = source.model_dump(
            include={"ref", "folder", "also", "commit", "kept"}, exclude_defaults=True
        )
        shown["agent_files"] = declared or False
        # Agent files imply it, so a context in its place is one change, which the files show.
        shown["own_context"] = arm.loads_context
    if section:
        shown["without"] = f"{section.heading}, cut from {section.file} of the cell {section.cell}"
    return shown


def _settings_diff(keys: list[str], old: dict[str, object], new: dict[str, object]) -> Iterator[str]:
    if keys:
        yield "diff --git a/settings b/settings"
        yield "@@ how the agent is started @@"
    for key in keys:
        for sign, side in (("-", old), ("+", new)):
            if key in side:
                yield f"{sign}{key} = {json.dumps(side[key], ensure_ascii=False)}"


def _files(arm: Arm) -> dict[str, Blob]:
    """An arm's files. Agent files go by their paths in the tree, where a context takes the place of one."""
    own = {}
    for name, blob in arm.files.items():
        if name != CONTEXT and not name.startswith(AGENT_FILES):
            own[name] = blob
    files = dict(own)
    for name, blob in arm.under(AGENT_FILES).items():
        files[f"./{name}" if name in own else name] = blob
    if CONTEXT in arm.files:
        files[_context_name(arm)] = arm.files[CONTEXT]
    return files


def _context_name(arm: Arm) -> str:
    """What the archive keeps as `context.md` reaches the agent under the name that it reads."""
    if arm.settings.agent not in AGENTS:
        return CONTEXT
    for name, blob in AGENTS[arm.settings.agent].injects(arm).items():
        if blob is arm.files[CONTEXT]:
            return name
    return CONTEXT


def _file_list(names: Collection[str], old: Collection[str], new: Collection[str]) -> Iterator[str]:
    yield "diff --git a/files b/files"
    yield "@@ the files that differ @@"
    for name in names:
        if name not in old:
            yield f"+{name}"
        elif name not in new:
            yield f"-{name}"
        else:
            yield f" {name}"


def _file_diff(name: str, old: Blob | None, new: Blob | None) -> Iterator[str]:
    if old and new and (old.digest, old.executable) == (new.digest, new.executable):
        return
    yield f"diff --git a/{name} b/{name}"
    if not new:
        yield "deleted file"
    elif not old:
        yield "new file"
    elif old.executable != new.executable:
        yield "now executable" if new.executable else "no longer executable"
    if new and new.is_link:
        yield "a link to:"
    before = old.data if old else b""
    after = new.data if new else b""
    if b"\0" in before or b"\0" in after or max(len(before), len(after)) > MAX_BYTES:
        yield f"binary or too large to compare: {len(before)} bytes, then {len(after)}"
        return
    yield from difflib.unified_diff(
        before.decode(errors="replace").splitlines(), after.decode(errors="replace").splitlines(), lineterm=""
    )
