"""The largest differences of behaviour between each cell and the reference. Values in, values out."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trysquare.analysis.behaviour import Act, ActKind, Behaviour
from trysquare.analysis.report import Report, Score
from trysquare.archive.records import Row

# MERGED Which of many differences between two groups of runs are larger than any that chance would give.


SHUFFLES = 1000
_LEVEL = 0.95


class Excesses(NamedTuple):
    runs: NDArray[np.float64]
    """For each act, how many more runs of the group did it than their tasks' rates would have it."""
    stand_out: NDArray[np.bool_]


def can_stand_out(one: int, other: int) -> bool:
    """Whether groups of these sizes split cleanly, by chance, rarely enough. Three against three do not."""
    clean_splits = 2 if one == other else 1
    return math.comb(one + other, one) > round(clean_splits / (1 - _LEVEL))


def excesses(
    did: NDArray[np.float64], in_group: NDArray[np.bool_], tasks: NDArray[np.intp], seed: int
) -> Excesses:
    """`did` has a row for each run and a column for each act: 1, 0, or NaN where that is unknown.

    The runs of each task are shuffled between the groups. An act stands out if its standardised excess
    passes the largest of all the acts' in 95% of the shuffles (Westfall and Young's max-T).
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
    by_chance = np.quantile(np.abs(shuffled @ standardised).max(axis=1, initial=0), _LEVEL, method="higher")
    # Equal splits must tie, whatever the order in which they were summed.
    return Excesses((in_group @ centred).round(6), np.abs(in_group @ standardised) > by_chance + 1e-9)


_MOST_ACTS = 2000
_MOST_OF_A_KIND = 4
"""One broken import fails hundreds of tests, which must not hide what the runs did."""
_MOST_WITHIN_CHANCE = 3
_WORTH_A_LOOK = 0.3
"""The least gap between two shares of runs that is listed though chance could give it."""

Behaviours = Mapping[str, Behaviour]


@dataclass(frozen=True)
class Difference:
    """With a `task`, the act was seen on that task alone, and only its runs are counted."""

    act: Act
    in_cell: Score
    in_reference: Score
    task: str | None


@dataclass(frozen=True)
class Explanation:
    """Both lists start with the largest. `more` stand out than are listed."""

    cell: str
    reference: str
    runs: tuple[int, int]
    """How many runs were compared: the cell's, then the reference's."""
    standing_out: list[Difference]
    more: int
    within_chance: list[Difference]
    without_calls: int
    """How many of those runs have no list of tool calls."""

    @property
    def too_few_runs(self) -> bool:
        return not can_stand_out(*self.runs)

    @property
    def differences(self) -> list[Difference]:
        return [*self.standing_out, *self.within_chance]


def explain(report: Report, behaviours: Behaviours) -> list[Explanation]:
    """For each cell but the reference, over the runs that its gaps rest on."""
    return [_explain(report, cell.name, behaviours) for cell in report.cells if cell.name != report.reference]


def _explain(report: Report, cell: str, behaviours: Behaviours) -> Explanation:
    counted = {each.name: each.counted for each in report.cells}
    own, others = _on_shared_tasks(counted[cell], counted[report.reference])
    rows = [*own, *others]
    acts = _candidates(rows, behaviours, least=min(3, len(own), len(others)))
    if _mixes_agents(report, cell):  # Each agent has its own names for its tools.
        acts = [act for act in acts if act.kind is not ActKind.TOOL]
    tasks = np.array([report.matrix.tasks.index(row.task) for row in rows], dtype=np.intp)
    found = excesses(
        _table(rows, acts, behaviours), np.arange(len(rows)) < len(own), tasks, report.design.seed
    )
    ranked = np.argsort(-np.abs(found.runs), kind="stable")
    standing_out = [acts[index] for index in ranked if found.stand_out[index]]
    listed = list(_first_of_each_kind(standing_out))
    next_largest = [acts[index] for index in ranked if found.runs[index] and not found.stand_out[index]]
    within_chance = [
        act for act in next_largest[:_MOST_WITHIN_CHANCE] if _is_wide(act, own, others, behaviours)
    ]
    return Explanation(
        cell=cell,
        reference=report.reference,
        runs=(len(own), len(others)),
        standing_out=[_difference(act, own, others, behaviours) for act in listed],
        more=len(standing_out) - len(listed),
        within_chance=[_difference(act, own, others, behaviours) for act in within_chance],
        without_calls=sum(not behaviours[row.id].tells(ActKind.PROGRAM) for row in rows),
    )


def _on_shared_tasks(own: Sequence[Row], others: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """A task that one side lacks would pass for a difference between the two."""
    shared = {row.task for row in own} & {row.task for row in others}
    return [row for row in own if row.task in shared], [row for row in others if row.task in shared]


def _candidates(rows: Sequence[Row], behaviours: Behaviours, least: int) -> list[Act]:
    """Chosen without a look at which run is whose, so that the shuffles stay a fair comparison."""
    seen = Counter(act for row in rows for act in behaviours[row.id].acts)
    varying = [act for act, runs in seen.items() if least <= runs < len(rows)]
    varying.sort(key=lambda act: (abs(2 * seen[act] - len(rows)), act.order))
    return sorted(varying[:_MOST_ACTS], key=lambda act: act.order)


def _first_of_each_kind(acts: Sequence[Act]) -> Iterator[Act]:
    seen: Counter[ActKind] = Counter()
    for act in acts:
        seen[act.kind] += 1
        if seen[act.kind] <= _MOST_OF_A_KIND:
            yield act


def _mixes_agents(report: Report, cell: str) -> bool:
    arms = (arm for arm in report.matrix.arms.values() if arm.cell in (cell, report.reference))
    return len({arm.settings.agent for arm in arms}) > 1


def _table(rows: Sequence[Row], acts: Sequence[Act], behaviours: Behaviours) -> np.ndarray:
    """A row for each run and a column for each act: 1, 0, or NaN where the run does not tell."""
    columns = {act: index for index, act in enumerate(acts)}
    table = np.zeros((len(rows), len(acts)))
    for kind in ActKind:
        untold = np.array([not behaviours[row.id].tells(kind) for row in rows], dtype=bool)
        table[np.ix_(untold, np.array([act.kind is kind for act in acts], dtype=bool))] = np.nan
    for line, row in zip(table, rows, strict=True):
        line[[columns[act] for act in behaviours[row.id].acts if act in columns]] = 1
    return table


def _difference(act: Act, own: Sequence[Row], others: Sequence[Row], behaviours: Behaviours) -> Difference:
    rows = [*own, *others]
    seen_on = {row.task for row in rows if behaviours[row.id].did(act)}
    task = seen_on.pop() if len(seen_on) == 1 and len({row.task for row in rows}) > 1 else None
    sides = ([row for row in side if task in (None, row.task)] for side in (own, others))
    in_cell, in_reference = (_score(act, side, behaviours) for side in sides)
    return Difference(act, in_cell, in_reference, task)


def _is_wide(act: Act, own: Sequence[Row], others: Sequence[Row], behaviours: Behaviours) -> bool:
    scores = (_score(act, side, behaviours) for side in (own, others))
    one, other = (len(score.true) / len(score.judged) for score in scores)
    return round(abs(one - other), 6) >= _WORTH_A_LOOK


def _score(act: Act, rows: Sequence[Row], behaviours: Behaviours) -> Score:
    telling = tuple(row.id for row in rows if behaviours[row.id].tells(act.kind))
    return Score(tuple(run for run in telling if behaviours[run].did(act)), telling)


# MERGED For each task, the runs that are worth reading side by side.


@dataclass(frozen=True)
class Pair:
    """Two runs of a task that differ on the criterion. One at least is `cell`'s, and any other the reference's."""

    cell: str
    worse: Row
    better: Row


@dataclass(frozen=True)
class TaskOutcome:
    """`pairs` start with that of the cell that is furthest from the reference on this task."""

    task: str | None
    runs: int
    true: int
    """How many of the runs have a criterion that is true, or not zero."""
    shared_value: float | None
    """The criterion's value, if every run has the same. The task then tells nothing about the cells."""
    pairs: list[Pair]

    @property
    def tells_nothing(self) -> bool:
        return self.shared_value is not None


def task_outcomes(report: Report) -> list[TaskOutcome]:
    return [_outcome(report, task) for task in report.matrix.tasks]


def _outcome(report: Report, task: str | None) -> TaskOutcome:
    values = {
        row.id: value
        for cell in report.cells
        for row in cell.counted
        if row.task == task and (value := report.criterion.of(row)) is not None
    }
    direction = -1 if report.design.better == "lower" else 1
    judged = {cell.name: [row for row in cell.counted if row.id in values] for cell in report.cells}
    is_uniform = len(values) > 1 and len(set(values.values())) == 1
    pairs = _pairs(judged, report.reference, lambda row: direction * values[row.id])
    return TaskOutcome(
        task=task,
        runs=len(values),
        true=sum(map(bool, values.values())),
        shared_value=min(values.values()) if is_uniform else None,
        pairs=list(pairs),
    )


def _pairs(judged: dict[str, list[Row]], reference: str, merit: Callable[[Row], float]) -> Iterator[Pair]:
    def mean(rows: Sequence[Row]) -> float:
        return sum(map(merit, rows)) / len(rows)

    cells = {cell: rows for cell, rows in judged.items() if rows}
    gaps = {cell: mean(rows) - mean(cells.get(reference, rows)) for cell, rows in cells.items()}
    for cell in sorted(cells, key=lambda cell: (-abs(gaps[cell]), cell == reference)):
        own, others = cells[cell], cells.get(reference, cells[cell])
        # The pair points the way that the cell's gap does.
        behind, ahead = (others, own) if gaps[cell] >= 0 else (own, others)
        pair = Pair(cell, min(behind, key=merit), max(ahead, key=merit))
        if merit(pair.worse) < merit(pair.better):
            yield pair
