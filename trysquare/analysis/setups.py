"""How set-ups differ: between two matrices of a scenario, and between the cells of one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from trysquare.agents.registry import AGENTS
from trysquare.analysis.gaps import samples
from trysquare.analysis.report import Report
from trysquare.analysis.verdict import mean_over_tasks
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design
from trysquare.globs import matches_any
from trysquare.scenario.arm import AGENT_FILES, CONTEXT, GIVEN, PROMPT, SYSTEM, Settings
from trysquare.text import first_few

_OF_THE_LEDGER = (
    "scenario",
    "etalon",
    "provider",
    "model",
    "thinking",
    "repetitions",
    "concurrency",
    "timeout",
    "isolation",
    "toolchain",
    "network",
)
_IN_WORDS = {PROMPT: "prompt", CONTEXT: "context file", SYSTEM: "system prompt"}


@dataclass(frozen=True)
class CellFigure:
    """A cell's figure on the criterion, and the ids of the runs that it rests on."""

    value: float
    runs: tuple[str, ...]


@dataclass(frozen=True)
class ArmSetup:
    cell: str
    task: str | None
    settings: dict[str, str]
    files: dict[str, str]
    """The digest of each file, by name."""


@dataclass(frozen=True)
class MatrixSetup:
    """All that a matrix recorded of how it was measured and scored."""

    conditions: dict[str, str]
    scoring: dict[str, str]
    """The digests of each validator."""
    cells: list[str]
    tasks: list[str]
    arms: dict[str, ArmSetup]
    decided_by: dict[str, str] = field(default_factory=dict)
    """The settings that turn its figures into a decision. One that is not set is empty."""


@dataclass(frozen=True)
class SetupChange:
    """`before` and `after` are None for content, which only a digest stands for. `where` names cells or tasks."""

    what: str
    before: str | None = None
    after: str | None = None
    where: tuple[str, ...] = ()


def levels(report: Report) -> dict[str, CellFigure]:
    """Each cell's figure, weighing tasks as the gaps do. Two matrices were not interleaved, so it has no verdict."""
    found = {}
    for cell in report.cells:
        by_task = samples(report.matrix, cell.counted, report.criterion)
        value = mean_over_tasks(by_task, report.criterion.statistic)
        if value is not None:
            judged = tuple(row.id for row in cell.counted if report.criterion.of(row) is not None)
            found[cell.name] = CellFigure(value, judged)
    return found


def setup_of(matrix: Matrix) -> MatrixSetup:
    arms = {}
    for key, arm in matrix.arms.items():
        settings, files = {}, {}
        for part, value in arm.parts.items():
            if part in arm.files:
                files[part] = value
            else:
                settings[part] = value
        arms[key] = ArmSetup(arm.cell, arm.task, settings, files)
    tasks = [task for task in matrix.tasks if task]
    return MatrixSetup(
        _conditions(matrix), _scoring(matrix), matrix.cells, tasks, arms, _decided_by(matrix.design)
    )


def _decided_by(design: Design | None) -> dict[str, str]:
    if design is None:
        return {}
    marks = [f"{metric} {mark}" for metric, mark in sorted(design.at_least.items())]
    return {
        "margin": str(design.margin or ""),
        "better": design.better or "",
        "pass marks": ", ".join(marks),
        "verdict over": design.over,
        "stop early": "true" if design.stop_early else "",
    }


def _conditions(matrix: Matrix) -> dict[str, str]:
    ledger, design = matrix.ledger, matrix.design
    conditions = {}
    for key in _OF_THE_LEDGER:
        value = getattr(ledger, key)
        if value:
            conditions[key] = str(value)
    conditions["allow"] = ", ".join(ledger.allow)
    for agent, version in ledger.agents.items():
        conditions[f"version of {agent}"] = version
    answered = {row.model_id for row in matrix.rows.values() if row.model_id}
    if answered:
        conditions["model that answered"] = ", ".join(sorted(answered))
    if design:
        conditions["criterion"] = design.criterion
        conditions["reference"] = design.reference
        conditions["validity"] = ", ".join(design.validity)
    return conditions


def _scoring(matrix: Matrix) -> dict[str, str]:
    validators: set[str] = set()
    for row in matrix.rows.values():
        validators.update(row.scored_by)
    scoring = {}
    for name in sorted(validators):
        digests = {row.scored_by.get(name, "") for row in matrix.results}
        scoring[f"validator {name}"] = ", ".join(sorted(digests))
    return scoring


def changes_between(before: MatrixSetup, after: MatrixSetup) -> list[SetupChange]:
    """What changed from one matrix to the next. What only one of them recorded is not known to have changed."""
    of_conditions = []
    now = after.conditions | after.decided_by
    for name, old in (before.conditions | before.decided_by).items():
        new = now.get(name, old)
        if new != old:
            of_conditions.append(SetupChange(name, old, new))
    changes = list(of_conditions)
    changes += _added_and_removed("cells", before.cells, after.cells)
    changes += _added_and_removed("tasks", before.tasks, after.tasks)

    shared_arms = [arm for key, arm in after.arms.items() if key in before.arms]
    for change, arms in _arm_changes(before, after).items():
        if change not in of_conditions:
            changes.append(replace(change, where=_where(arms, shared_arms)))
    for name, old in before.scoring.items():
        if after.scoring.get(name, old) != old:
            changes.append(SetupChange(name))
    return changes


def _added_and_removed(what: str, before: Sequence[str], after: Sequence[str]) -> Iterator[SetupChange]:
    added = [name for name in after if name not in before]
    if added:
        yield SetupChange(what, "", ", ".join(added))
    removed = [name for name in before if name not in after]
    if removed:
        yield SetupChange(what, ", ".join(removed), "")


def _arm_changes(before: MatrixSetup, after: MatrixSetup) -> dict[SetupChange, list[ArmSetup]]:
    """Each change to an arm that both matrices have, with all the arms that share it."""
    changed: dict[SetupChange, list[ArmSetup]] = {}
    for key, new in after.arms.items():
        old = before.arms.get(key)
        if old is None:
            continue
        for name in old.settings | new.settings:
            was, now = old.settings.get(name, ""), new.settings.get(name, "")
            if was != now:
                changed.setdefault(SetupChange(name, was, now), []).append(new)
        for name in _differing(old.files, new.files):
            shown = _IN_WORDS.get(name, name.removeprefix(AGENT_FILES))
            changed.setdefault(SetupChange(shown), []).append(new)
    return changed


def _where(arms: Sequence[ArmSetup], every_arm: Sequence[ArmSetup]) -> tuple[str, ...]:
    """Names the cells and the tasks of these arms. Either is left out if they cover them all."""
    cells, tasks = _cells_and_tasks(arms)
    every_cell, every_task = _cells_and_tasks(every_arm)
    where = []
    if len(cells) < len(every_cell):
        where += cells
    if len(tasks) < len(every_task):
        where += tasks
    return tuple(where)


def _cells_and_tasks(arms: Sequence[ArmSetup]) -> tuple[list[str], list[str]]:
    cells, tasks = [], []
    for arm in arms:
        cells.append(arm.cell)
        tasks.append(f"task {arm.task}")
    return list(dict.fromkeys(cells)), list(dict.fromkeys(tasks))


def _differing(one: dict[str, str], other: dict[str, str]) -> list[str]:
    """The files that have another digest, or that only one side has."""
    return [name for name in one | other if one.get(name) != other.get(name)]


# Changes that a cell declares and that its agent cannot see. The plan, the finding and the gate name them.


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
    """Gives each warning about the cells' set-ups once, with all the cells that it is about."""
    arms = list(arms)
    unseen = unseen_changes(arms, reference)
    cells: dict[str, list[str]] = {}
    for arm in arms:
        warnings = list(unseen.get(arm.cell, ()))
        if arm.settings.agent_files and not arm.settings.without:
            warnings += arm.settings.agent_files.cautions
        for warning in warnings:
            cells.setdefault(warning, []).append(arm.cell)
    lines = []
    for warning, names in cells.items():
        lines.append(f"In {', '.join(dict.fromkeys(names))}: {warning}.")
    return lines


def unseen_changes(arms: Iterable[ArmParts], reference: str) -> dict[str, list[str]]:
    """For each cell that has some, a clause on each change that its agent does not load or is not given."""
    by_name = {(arm.cell, arm.task): arm for arm in arms}
    tasks: Counter[str] = Counter()
    compared: dict[str, list[tuple[ArmParts, ArmParts]]] = {}
    for arm in by_name.values():
        tasks[arm.cell] += 1
        cut = arm.settings.without
        other = by_name.get((cut.cell if cut else reference, arm.task))
        if other:
            compared.setdefault(arm.cell, []).append((arm, other))

    unseen = {}
    for cell, pairs in compared.items():
        clauses = []
        tasks_without: Counter[str] = Counter()
        for arm, other in pairs:
            clause = _not_loaded(arm, other)
            if clause and clause not in clauses:
                clauses.append(clause)
            tasks_without.update(_changed_and_withheld(arm, other))
        clauses += _not_given(tasks_without, tasks[cell])
        if clauses:
            unseen[cell] = clauses
    return unseen


def _not_loaded(arm: ArmParts, other: ArmParts) -> str | None:
    """A clause on the files that differ between two arms, and that their agent loads in neither."""
    agent = arm.settings.agent
    if agent != other.settings.agent:
        return None
    own, others = _digests(arm), _digests(other)
    changed = set(_differing(own, others))
    loaded = (own.keys() - _unread(arm)) | (others.keys() - _unread(other))
    if changed <= loaded:
        return None
    start = f"{agent} does not load {first_few(sorted(changed - loaded))}"
    if changed & loaded or _apart_from_files(arm) != _apart_from_files(other):
        return f"{start}, so that change may have no effect"
    return f"{start}, and nothing else differs from {other.cell}"


def _not_given(tasks_without: Counter[str], tasks: int) -> Iterator[str]:
    """Clauses on the changed files that are kept from an agent, grouped by the number of tasks where they are."""
    by_number: dict[int, list[str]] = {}
    for name in sorted(tasks_without):
        by_number.setdefault(tasks_without[name], []).append(name)
    for number in sorted(by_number, reverse=True):
        when = "never" if number == tasks else f"on {number} of {tasks} tasks not"
        yield f"the change to {first_few(by_number[number], 10)} is {when} given to the agent"


def _changed_and_withheld(arm: ArmParts, other: ArmParts) -> set[str]:
    """The files that differ between two sources, and that one of them keeps from its agent."""
    own, others = _withheld(arm), _withheld(other)
    changed = _differing(_digests(arm) | own, _digests(other) | others)
    return set(changed) & set(own | others)


def _withheld(arm: ArmParts) -> dict[str, str]:
    source = arm.settings.agent_files
    return source.withheld if source else {}


def _under(arm: ArmParts, prefix: str) -> dict[str, str]:
    digests = {}
    for name, digest in arm.parts.items():
        if name.startswith(prefix):
            digests[name.removeprefix(prefix)] = digest
    return digests


def _digests(arm: ArmParts) -> dict[str, str]:
    """The digests of an arm's agent files, taken or left at their source, and of the files that its bricks give."""
    source = arm.settings.agent_files
    left_at_source = source.unread if source else {}
    return left_at_source | _under(arm, AGENT_FILES) | _under(arm, GIVEN)


def _apart_from_files(arm: ArmParts) -> dict[str, str]:
    return {name: part for name, part in arm.parts.items() if not name.startswith((AGENT_FILES, GIVEN))}


def _unread(arm: ArmParts) -> set[str]:
    """The files of an arm that its agent does not read."""
    source = arm.settings.agent_files
    unread = set(source.unread if source else ())
    for name in _under(arm, GIVEN):
        if _is_ignored(name, arm):
            unread.add(name)
    return unread


def _is_ignored(given: str, arm: ArmParts) -> bool:
    """Whether a file is meant to configure an agent, and does not configure this one as the cell starts it."""
    settings = arm.settings
    if settings.agent not in AGENTS:  # Only the agent can tell what it loads.
        return False
    own = AGENTS[settings.agent].config_files
    if matches_any(given, own.context):
        return not (settings.own_context or CONTEXT in arm.parts)
    if matches_any(given, own.patterns):
        return matches_any(given, own.dormant) and not settings.agent_files
    return any(matches_any(given, agent.config_files.patterns) for agent in AGENTS.values())
