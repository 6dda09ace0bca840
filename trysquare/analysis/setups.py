"""How set-ups differ: between two matrices of a scenario, and between the cells of one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from trysquare.agents.registry import AGENTS
from trysquare.analysis.gaps import samples
from trysquare.analysis.report import Report
from trysquare.analysis.verdict import mean_over_tasks
from trysquare.archive.matrix import Matrix
from trysquare.scenario.arm import AGENT_FILES, CONTEXT, GIVEN, PROMPT, SYSTEM, Settings
from trysquare.scenario.test_paths import matches_any
from trysquare.text import first_few

_OF_THE_LEDGER = (
    *("scenario", "etalon", "provider", "model", "thinking"),
    *("repetitions", "concurrency", "timeout", "isolation", "toolchain", "network"),
)
_IN_WORDS = {PROMPT: "prompt", CONTEXT: "context file", SYSTEM: "system prompt"}


@dataclass(frozen=True)
class CellFigure:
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


def levels(report: Report) -> dict[str, CellFigure]:
    """By cell, weighing tasks as the gaps do."""
    found = {}
    for cell in report.cells:
        by_task = samples(report.matrix, cell.counted, report.criterion)
        if (value := mean_over_tasks(by_task, report.criterion.statistic)) is not None:
            found[cell.name] = CellFigure(value, sum(map(len, by_task)))
    return found


def setup_of(matrix: Matrix) -> MatrixSetup:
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


class ArmParts(Protocol):
    """An arm, as a scenario has it or as a matrix recorded it."""

    @property
    def cell(self) -> str: ...
    @property
    def task(self) -> str | None: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def parts(self) -> Mapping[str, str]: ...


def set_up_warnings(arms: Iterable[ArmParts], reference: str) -> list[str]:
    """Each is said once, with all the cells that it is about."""
    arms = list(arms)
    unseen = unseen_changes(arms, reference)
    cells: dict[str, dict[str, None]] = {}
    for arm in arms:
        source = arm.settings.agent_files
        cautions = source.cautions if source and not arm.settings.without else ()
        for warning in (*unseen.get(arm.cell, ()), *cautions):
            cells.setdefault(warning, {})[arm.cell] = None
    return [f"In {', '.join(names)}: {warning}." for warning, names in cells.items()]


def unseen_changes(arms: Iterable[ArmParts], reference: str) -> dict[str, list[str]]:
    """For each cell that has some, a clause on each change that its agent does not load or is not given."""
    by_name = {(arm.cell, arm.task): arm for arm in arms}
    tasks = Counter(cell for cell, _ in by_name)
    clauses: dict[str, dict[str, None]] = {}
    tasks_without: dict[str, Counter[str]] = {}
    for arm in by_name.values():
        cut = arm.settings.without
        other = by_name.get((cut.cell if cut else reference, arm.task))
        if other:
            clauses.setdefault(arm.cell, {}).update(dict.fromkeys(_not_loaded(arm, other)))
            tasks_without.setdefault(arm.cell, Counter()).update(_changed_and_withheld(arm, other))
    for cell, counts in tasks_without.items():
        for number in sorted(set(counts.values()), reverse=True):
            names = first_few([name for name in sorted(counts) if counts[name] == number], 10)
            when = "never" if number == tasks[cell] else f"on {number} of {tasks[cell]} tasks not"
            clauses[cell][f"the change to {names} is {when} given to the agent"] = None
    return {cell: list(found) for cell, found in clauses.items() if found}


def _changed_and_withheld(arm: ArmParts, other: ArmParts) -> set[str]:
    """The files that differ between two sources, and that one of them keeps from its agent."""
    own, others = _withheld(arm), _withheld(other)
    own_source, other_source = _digests(arm) | own, _digests(other) | others
    return {name for name in own | others if own_source.get(name) != other_source.get(name)}


def _withheld(arm: ArmParts) -> dict[str, str]:
    source = arm.settings.agent_files
    return source.withheld if source else {}


def _not_loaded(arm: ArmParts, other: ArmParts) -> Iterator[str]:
    agent = arm.settings.agent
    if agent != other.settings.agent:
        return
    own, others = _digests(arm), _digests(other)
    changed = {name for name in own | others if own.get(name) != others.get(name)}
    loaded = (own.keys() - _unread(arm)) | (others.keys() - _unread(other))
    if unseen := sorted(changed - loaded):
        nothing_else = not changed & loaded and _apart_from_files(arm) == _apart_from_files(other)
        outcome = (
            f"nothing else differs from {other.cell}" if nothing_else else "that change may have no effect"
        )
        yield f"{agent} does not load {first_few(unseen)}, {'and' if nothing_else else 'so'} {outcome}"


def _under(arm: ArmParts, prefix: str) -> dict[str, str]:
    return {
        name.removeprefix(prefix): digest for name, digest in arm.parts.items() if name.startswith(prefix)
    }


def _digests(arm: ArmParts) -> dict[str, str]:
    """Of its agent files, taken or left at their source, and of the files that its bricks give."""
    source = arm.settings.agent_files
    return (source.unread if source else {}) | _under(arm, AGENT_FILES) | _under(arm, GIVEN)


def _apart_from_files(arm: ArmParts) -> dict[str, str]:
    return {name: part for name, part in arm.parts.items() if not name.startswith((AGENT_FILES, GIVEN))}


def _unread(arm: ArmParts) -> set[str]:
    source = arm.settings.agent_files
    return {
        *(source.unread if source else ()),
        *(name for name in _under(arm, GIVEN) if _is_ignored(name, arm)),
    }


def _is_ignored(given: str, arm: ArmParts) -> bool:
    """Whether a file is meant to configure an agent, and does not configure this one as the cell starts it."""
    settings = arm.settings
    own = AGENTS[settings.agent].config_files
    if matches_any(given, own.context):
        return not (settings.own_context or CONTEXT in arm.parts)
    if matches_any(given, own.patterns):
        return matches_any(given, own.dormant) and not settings.agent_files
    return any(matches_any(given, agent.config_files.patterns) for agent in AGENTS.values())
