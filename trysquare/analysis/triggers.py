"""Whether a skill was loaded on the tasks that call for it, and left alone on the others."""

from dataclasses import dataclass

from trysquare.analysis.gaps import Sample
from trysquare.archive.records import ArmRecord, Row
from trysquare.scenario.arm import PROMPT, arm_key

_SHOULD_TRIGGER: dict[tuple[str, ...], bool] = {("used_skill",): True, ("never_used_skill",): False}
"""By a check's conditions. One with any other may fail for another reason, and is not about a trigger."""


@dataclass(frozen=True)
class Trigger:
    """One check of a skill's use, in one cell on one task. The tuples hold the ids of runs."""

    cell: str
    task: str | None
    check: str
    should_trigger: bool
    wrong: tuple[str, ...]
    """Those that missed the skill, or that loaded it where they should not."""
    judged: tuple[str, ...]
    unjudged: tuple[str, ...]
    query: str
    """The task's prompt, as archived. It is read only where a run was wrong."""


def triggers_of(sample: Sample) -> tuple[Trigger, ...]:
    """Lists the checks on triggers, in the cells that have a skill. The others could only miss."""
    matrix = sample.matrix
    runs: dict[str, list[Row]] = {}
    for rows in sample.counted.values():
        for row in rows:
            runs.setdefault(row.arm, []).append(row)
    triggers = []
    for task in matrix.tasks:
        for name, check in sample.design.checks_on(task).items():
            should_trigger = _SHOULD_TRIGGER.get(tuple(check.stated))
            if should_trigger is None:
                continue
            for cell in matrix.cells:
                key = arm_key(cell, task)
                if key not in runs or key not in matrix.arms or not _has_a_skill(matrix.arms[key]):
                    continue
                wrong, judged, unjudged = _sorted_out(runs[key], name)
                query = matrix.arm(key).files[PROMPT].data.decode(errors="replace") if wrong else ""
                triggers.append(Trigger(cell, task, name, should_trigger, wrong, judged, unjudged, query))
    return tuple(triggers)


def _has_a_skill(arm: ArmRecord) -> bool:
    return any(part.endswith("/SKILL.md") or ".claude/commands/" in part for part in arm.parts)


def _sorted_out(rows: list[Row], check: str) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """Gives the runs that failed a check, those that were judged on it, and those that were not."""
    wrong, judged, unjudged = [], [], []
    for row in rows:
        value = row.metrics.get(check)
        if not isinstance(value, bool):
            unjudged.append(row.id)
            continue
        judged.append(row.id)
        if not value:
            wrong.append(row.id)
    return tuple(wrong), tuple(judged), tuple(unjudged)
