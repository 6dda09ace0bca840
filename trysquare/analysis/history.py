"""What differs between two matrices of a scenario. They were not interleaved, so there is no verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trysquare.analysis.gaps import samples
from trysquare.analysis.report import Report
from trysquare.analysis.stats.verdict import mean_over_tasks
from trysquare.archive.matrix import Contents
from trysquare.scenario.arm import AGENT_FILES, CONTEXT, PROMPT, SYSTEM

_OF_THE_LEDGER = (
    *("scenario", "etalon", "provider", "model", "thinking"),
    *("repetitions", "concurrency", "timeout", "isolation", "toolchain", "network"),
)
_IN_WORDS = {PROMPT: "prompt", CONTEXT: "context file", SYSTEM: "system prompt"}


@dataclass(frozen=True)
class Level:
    """A cell's figure on the criterion, and how many runs it rests on."""

    value: float
    runs: int


@dataclass(frozen=True)
class ArmSetup:
    cell: str
    task: str | None
    settings: dict[str, str]
    files: dict[str, str]
    """Each one's digest."""


@dataclass(frozen=True)
class MatrixSetup:
    conditions: dict[str, str]
    scoring: dict[str, str]
    """The digests of each validator."""
    cells: list[str]
    tasks: list[str]
    arms: dict[str, ArmSetup]


@dataclass(frozen=True)
class SetupChange:
    """`before` and `after` are None for content, which only a digest stands for. `where` names cells or tasks."""

    what: str
    before: str | None = None
    after: str | None = None
    where: tuple[str, ...] = ()


def levels(report: Report) -> dict[str, Level]:
    """By cell, weighing tasks as the gaps do."""
    found = {}
    for cell in report.cells:
        by_task = samples(report.matrix, cell.counted, report.criterion)
        if (value := mean_over_tasks(by_task, report.criterion.statistic)) is not None:
            found[cell.name] = Level(value, sum(map(len, by_task)))
    return found


def setup_of(matrix: Contents) -> MatrixSetup:
    rows, ledger, design = matrix.rows.values(), matrix.ledger, matrix.design
    conditions = {key: str(getattr(ledger, key)) for key in _OF_THE_LEDGER if getattr(ledger, key)}
    conditions["allow"] = ", ".join(ledger.allow)
    conditions |= {f"version of {name}": version for name, version in ledger.agents.items()}
    if answered := sorted({row.model_id for row in rows if row.model_id}):
        conditions["model that answered"] = ", ".join(answered)
    if design:
        conditions |= {"criterion": design.criterion, "reference": design.reference}
        conditions["validity"] = ", ".join(design.validity)
    scoring = {
        f"validator {name}": ", ".join(sorted({row.scored_by.get(name, "") for row in rows if row.is_result}))
        for name in sorted({name for row in rows for name in row.scored_by})
    }
    arms = {
        key: ArmSetup(
            arm.cell,
            arm.task,
            settings={part: value for part, value in arm.parts.items() if part not in arm.files},
            files={part: value for part, value in arm.parts.items() if part in arm.files},
        )
        for key, arm in matrix.arms.items()
    }
    return MatrixSetup(conditions, scoring, matrix.cells, [task for task in matrix.tasks if task], arms)


def changes_between(before: MatrixSetup, after: MatrixSetup) -> list[SetupChange]:
    """What only one of the two recorded is not known to have changed."""
    stated = [
        SetupChange(name, old, after.conditions[name])
        for name, old in before.conditions.items()
        if after.conditions.get(name, old) != old
    ]
    rescored = [
        SetupChange(name) for name, old in before.scoring.items() if after.scoring.get(name, old) != old
    ]
    told = {(change.what, change.before, change.after) for change in stated}
    of_arms = [
        each for each in _arm_changes(before, after) if (each.what, each.before, each.after) not in told
    ]
    return [
        *stated,
        *_added_and_removed("cells", before.cells, after.cells),
        *_added_and_removed("tasks", before.tasks, after.tasks),
        *of_arms,
        *rescored,
    ]


def _added_and_removed(what: str, before: Sequence[str], after: Sequence[str]) -> Iterator[SetupChange]:
    if added := tuple(name for name in after if name not in before):
        yield SetupChange(what, "", ", ".join(added))
    if removed := tuple(name for name in before if name not in after):
        yield SetupChange(what, ", ".join(removed), "")


def _arm_changes(before: MatrixSetup, after: MatrixSetup) -> Iterator[SetupChange]:
    """A change that several arms share is given once."""
    shared = [(before.arms[key], arm) for key, arm in after.arms.items() if key in before.arms]
    changed: dict[SetupChange, list[ArmSetup]] = {}
    for old, new in shared:
        for name in old.settings | new.settings:
            if (was := old.settings.get(name, "")) != (now := new.settings.get(name, "")):
                changed.setdefault(SetupChange(name, was, now), []).append(new)
        for name in old.files | new.files:
            if old.files.get(name) != new.files.get(name):
                shown = _IN_WORDS.get(name, name.removeprefix(AGENT_FILES))
                changed.setdefault(SetupChange(shown), []).append(new)
    every_arm = [new for _, new in shared]
    for change, arms in changed.items():
        yield SetupChange(change.what, change.before, change.after, _where(arms, every_arm))


def _where(arms: Sequence[ArmSetup], every_arm: Sequence[ArmSetup]) -> tuple[str, ...]:
    """The cells and the tasks of these arms. Either is left out if they cover them all."""
    cells, tasks = dict.fromkeys(arm.cell for arm in arms), dict.fromkeys(arm.task for arm in arms)
    some_cells = cells if len(cells) < len({arm.cell for arm in every_arm}) else {}
    some_tasks = tasks if len(tasks) < len({arm.task for arm in every_arm}) else {}
    return (*some_cells, *(f"task {task}" for task in some_tasks))
