"""The largest differences of behaviour between each cell and the reference, and the runs that show them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trysquare.analysis.behaviour import Act, ActKind, Behaviour
from trysquare.analysis.report import Report, Score
from trysquare.analysis.verdict import Confidence, Floats
from trysquare.archive.records import Row

SHUFFLES = 1000
_MOST_ACTS = 2000
_MOST_OF_A_KIND = 4
"""One broken import fails hundreds of tests, which must not hide what the runs did."""
_MOST_WITHIN_CHANCE = 3
_WORTH_A_LOOK = 0.3
"""The least gap between two shares of runs that is listed though chance could give it."""

Behaviours = Mapping[str, Behaviour]


@dataclass(frozen=True)
class Difference:
    """How often each side did an act."""

    act: Act
    in_cell: Score
    in_reference: Score
    task: str | None
    """The one task on which the act was seen, if it was seen on no other. Only its runs are then counted."""


@dataclass(frozen=True)
class Explanation:
    """What a cell did differently from the reference. Both lists start with the largest difference."""

    cell: str
    reference: str
    runs: tuple[int, int]
    """How many runs were compared: the cell's, then the reference's."""
    standing_out: list[Difference]
    more: int
    """How many more stand out than are listed."""
    within_chance: list[Difference]
    without_calls: int
    """How many of the compared runs have no list of tool calls."""
    confidence: Confidence

    @property
    def too_few_runs(self) -> bool:
        return not can_stand_out(*self.runs, self.confidence)

    @property
    def differences(self) -> list[Difference]:
        return [*self.standing_out, *self.within_chance]


@dataclass(frozen=True)
class Pair:
    """Two runs of a task that differ on the criterion. One at least is `cell`'s, and any other the reference's."""

    cell: str
    worse: Row
    better: Row


@dataclass(frozen=True)
class TaskOutcome:
    """How the runs of one task ended, and which of them are worth reading side by side."""

    task: str | None
    runs: int
    true: int
    """How many of the runs have a criterion that is true, or not zero."""
    shared_value: float | None
    """The criterion's value, if every run has the same."""
    tells_nothing: bool
    """Whether no cell can differ from another here. A report on rules rests on more than the criterion."""
    pairs: list[Pair]
    """The first is that of the cell that is furthest from the reference on this task."""


class Excesses(NamedTuple):
    runs: Floats
    """For each act, how many more runs of the group did it than their tasks' rates would have it."""
    stand_out: NDArray[np.bool_]


def can_stand_out(one: int, other: int, confidence: Confidence) -> bool:
    """Whether groups of these sizes split cleanly by chance so rarely that a clean split is evidence."""
    clean_splits = 2 if one == other else 1
    return math.comb(one + other, one) > round(clean_splits / confidence.alpha)


def excesses(
    did: Floats, in_group: NDArray[np.bool_], tasks: NDArray[np.intp], seed: int, confidence: Confidence
) -> Excesses:
    """Finds which of many differences between two groups of runs are larger than any that chance would give.

    `did` has a row for each run and a column for each act: 1, 0, or NaN where that is unknown. The runs of each
    task are shuffled between the groups. An act stands out if its standardised excess passes the largest of all
    the acts' in as large a share of the shuffles as the confidence level (Westfall and Young's max-T).
    """
    random = np.random.default_rng(seed)
    centred = np.zeros_like(did)
    shuffled = np.tile(in_group, (SHUFFLES, 1))
    for task in np.unique(tasks):
        own = tasks == task
        rates = np.nansum(did[own], axis=0) / np.maximum((~np.isnan(did[own])).sum(axis=0), 1)
        centred[own] = np.nan_to_num(did[own] - rates)
        shuffled[:, own] = random.permuted(shuffled[:, own], axis=1)
    spreads = np.linalg.norm(centred, axis=0)
    standardised = centred / np.where(spreads > 0, spreads, 1)
    largest = np.abs(shuffled @ standardised).max(axis=1, initial=0)
    by_chance = np.quantile(largest, confidence.level, method="higher")
    # Equal splits must tie, whatever the order in which they were summed.
    return Excesses((in_group @ centred).round(6), np.abs(in_group @ standardised) > by_chance + 1e-9)


def explain(report: Report, behaviours: Behaviours) -> list[Explanation]:
    """Explains each cell but the reference, from the runs that its gaps rest on."""
    return [_explain(report, comparison.cell, behaviours) for comparison in report.comparisons]


def _explain(report: Report, cell: str, behaviours: Behaviours) -> Explanation:
    own = _on_tasks_of(report.reference_runs(cell), report.cell(cell).counted)
    others = _on_tasks_of(own, report.reference_runs(cell))
    rows = own + others
    acts = _candidates(rows, behaviours, least=min(3, len(own), len(others)))
    agents = set()
    for arm in report.matrix.arms.values():
        if arm.cell in (cell, report.reference):
            agents.add(arm.settings.agent)
    if len(agents) > 1:  # Each agent has its own names for its tools.
        acts = [act for act in acts if act.kind is not ActKind.TOOL]
    tasks = np.array([report.matrix.tasks.index(row.task) for row in rows], dtype=np.intp)
    in_cell = np.arange(len(rows)) < len(own)
    found = excesses(_table(rows, acts, behaviours), in_cell, tasks, report.design.seed, report.confidence)

    standing_out = []
    of_each_kind: Counter[ActKind] = Counter()
    next_largest = []
    for index in np.argsort(-np.abs(found.runs), kind="stable"):
        act = acts[index]
        if found.stand_out[index]:
            of_each_kind[act.kind] += 1
            if of_each_kind[act.kind] <= _MOST_OF_A_KIND:
                standing_out.append(_difference(act, own, others, behaviours))
        elif found.runs[index]:
            next_largest.append(act)
    within_chance = []
    for act in next_largest[:_MOST_WITHIN_CHANCE]:
        if _is_worth_a_look(_score(act, own, behaviours), _score(act, others, behaviours)):
            within_chance.append(_difference(act, own, others, behaviours))
    return Explanation(
        cell=cell,
        reference=report.reference,
        runs=(len(own), len(others)),
        standing_out=standing_out,
        more=of_each_kind.total() - len(standing_out),
        within_chance=within_chance,
        without_calls=sum(not behaviours[row.id].tells(ActKind.PROGRAM) for row in rows),
        confidence=report.confidence,
    )


def _on_tasks_of(other_side: Sequence[Row], rows: Sequence[Row]) -> list[Row]:
    """Keeps the rows on tasks that the other side has. One that it lacks would pass for a difference."""
    tasks = {row.task for row in other_side}
    return [row for row in rows if row.task in tasks]


def _candidates(rows: Sequence[Row], behaviours: Behaviours, least: int) -> list[Act]:
    """The acts to test. They are chosen without a look at which run is whose, so that the shuffles stay fair."""
    seen: Counter[Act] = Counter()
    for row in rows:
        seen.update(behaviours[row.id].acts)
    varying = [act for act, runs in seen.items() if least <= runs < len(rows)]
    # If there are too many, those that split the runs most evenly stay.
    varying.sort(key=lambda act: (abs(2 * seen[act] - len(rows)), act.order))
    return sorted(varying[:_MOST_ACTS], key=lambda act: act.order)


def _table(rows: Sequence[Row], acts: Sequence[Act], behaviours: Behaviours) -> Floats:
    """A row for each run and a column for each act: 1, 0, or NaN where the run does not tell."""
    column_of = {}
    columns_of_kind: dict[ActKind, list[int]] = {}
    for column, act in enumerate(acts):
        column_of[act] = column
        columns_of_kind.setdefault(act.kind, []).append(column)
    table = np.zeros((len(rows), len(acts)))
    for line, row in zip(table, rows, strict=True):
        behaviour = behaviours[row.id]
        for kind, columns in columns_of_kind.items():
            if not behaviour.tells(kind):
                line[columns] = np.nan
        for act in behaviour.acts:
            if act in column_of:
                line[column_of[act]] = 1
    return table


def _difference(act: Act, own: list[Row], others: list[Row], behaviours: Behaviours) -> Difference:
    tasks, seen_on = set(), set()
    for row in own + others:
        tasks.add(row.task)
        if behaviours[row.id].did(act):
            seen_on.add(row.task)
    task = seen_on.pop() if len(seen_on) == 1 and len(tasks) > 1 else None
    return Difference(act, _score(act, own, behaviours, task), _score(act, others, behaviours, task), task)


def _is_worth_a_look(one: Score, other: Score) -> bool:
    if one.rate is None or other.rate is None:
        return False
    return round(abs(one.rate - other.rate), 6) >= _WORTH_A_LOOK


def _score(act: Act, rows: Sequence[Row], behaviours: Behaviours, task: str | None = None) -> Score:
    """The runs that did an act, of those that tell whether they did. A `task` keeps only its own runs."""
    did, telling = [], []
    for row in rows:
        behaviour = behaviours[row.id]
        if task in (None, row.task) and behaviour.tells(act.kind):
            telling.append(row.id)
            if behaviour.did(act):
                did.append(row.id)
    return Score(tuple(did), tuple(telling))


def task_outcomes(report: Report) -> list[TaskOutcome]:
    return [_outcome(report, task) for task in report.matrix.tasks]


def _outcome(report: Report, task: str | None) -> TaskOutcome:
    direction = -1 if report.design.better == "lower" else 1
    values = []
    merits = {}
    judged: dict[str, list[Row]] = {}
    for cell in report.cells:
        for row in cell.counted:
            value = report.criterion.of(row) if row.task == task else None
            if value is not None:
                values.append(value)
                merits[row.id] = direction * value
                judged.setdefault(cell.name, []).append(row)
    is_uniform = len(values) > 1 and len(set(values)) == 1
    return TaskOutcome(
        task=task,
        runs=len(values),
        true=len(values) - values.count(0),
        shared_value=values[0] if is_uniform else None,
        tells_nothing=is_uniform and not report.rules,
        pairs=_pairs(judged, report.reference, merits),
    )


def _pairs(judged: dict[str, list[Row]], reference: str, merits: dict[str, float]) -> list[Pair]:
    """For each cell, its two most different runs with the reference. A higher merit is a better run."""

    def merit(row: Row) -> float:
        return merits[row.id]

    def mean(rows: Sequence[Row]) -> float:
        return sum(merit(row) for row in rows) / len(rows)

    gaps = {}
    for cell, own in judged.items():
        gaps[cell] = mean(own) - mean(judged.get(reference, own))
    pairs = []
    for cell in sorted(judged, key=lambda cell: (-abs(gaps[cell]), cell == reference)):
        own = judged[cell]
        others = judged.get(reference, own)
        # The pair points the way that the cell's gap does.
        behind, ahead = (others, own) if gaps[cell] >= 0 else (own, others)
        worse, better = min(behind, key=merit), max(ahead, key=merit)
        if merit(worse) < merit(better):
            pairs.append(Pair(cell, worse, better))
    return pairs
