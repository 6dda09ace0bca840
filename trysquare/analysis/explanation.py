"""The largest differences of behaviour between each cell and the reference, and the runs that show them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trysquare.analysis.behaviour import EARLY_ENDS, Act, ActKind, Behaviour
from trysquare.analysis.gaps import as_of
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
    """The cell that it is compared with, from which it differs in one thing if any cell does."""
    runs: tuple[int, int]
    """How many runs were compared: the cell's, then the reference's."""
    endings: list[Difference]
    """Each way in which some run ended early, however few did, and even if validity removed them."""
    standing_out: list[Difference]
    more: int
    """How many more stand out than are listed."""
    within_chance: list[Difference]
    without_calls: Score
    """The compared runs that have no list of tool calls."""
    confidence: Confidence

    @property
    def too_few_runs(self) -> bool:
        return not can_stand_out(*self.runs, self.confidence)

    @property
    def differences(self) -> list[Difference]:
        return [*self.endings, *self.standing_out, *self.within_chance]


@dataclass(frozen=True)
class Pair:
    """Two runs of a task that differ on the criterion. One at least is `cell`'s, and any other its counterpart's."""

    cell: str
    worse: Row
    better: Row


@dataclass(frozen=True)
class TaskOutcome:
    """How the runs of one task ended, and which of them are worth reading side by side."""

    task: str | None
    score: Score
    """The runs that have a criterion, and those where it is true or not zero."""
    shared_value: float | None
    """The criterion's value, if every run has the same."""
    tells_nothing: bool
    """Whether no cell can differ from another here. A report on rules rests on more than the criterion."""
    pairs: list[Pair]
    """The first is that of the cell that is furthest from its counterpart on this task."""
    extremes: dict[str, tuple[Row, Row]]
    """The worst run of each cell, and its best."""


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
    against = report.pairings[cell].against
    theirs = report.reference_runs(cell) if against == report.reference else report.cell(against).counted
    own = _on_tasks_of(theirs, report.cell(cell).counted)
    others = _on_tasks_of(own, theirs)
    rows = own + others
    acts = _candidates(rows, behaviours, least=min(3, len(own), len(others)))
    agents = set()
    for arm in report.matrix.arms.values():
        if arm.cell in (cell, against):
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
    without_calls = tuple(row.id for row in rows if not behaviours[row.id].tells(ActKind.PROGRAM))
    return Explanation(
        cell=cell,
        reference=against,
        runs=(len(own), len(others)),
        endings=_endings(report, cell, against, behaviours),
        standing_out=standing_out,
        more=of_each_kind.total() - len(standing_out),
        within_chance=within_chance,
        without_calls=Score(without_calls, tuple(row.id for row in rows)),
        confidence=report.confidence,
    )


def _endings(report: Report, cell: str, against: str, behaviours: Behaviours) -> list[Difference]:
    scored: dict[str, list[Row]] = {cell: [], against: []}
    for row in report.matrix.valid:
        if row.cell in scored:
            scored[row.cell].append(row)
    if against == report.reference and cell in report.stops:
        scored[against] = list(as_of(report.stops[cell].look, scored[against]))
    endings = []
    for words in EARLY_ENDS.values():
        act = Act(ActKind.ENDING, words)
        own, theirs = _score(act, scored[cell], behaviours), _score(act, scored[against], behaviours)
        if own.true or theirs.true:
            endings.append(Difference(act, own, theirs, task=None))
    return endings


def _on_tasks_of(other_side: Sequence[Row], rows: Sequence[Row]) -> list[Row]:
    """Keeps the rows on tasks that the other side has. One that it lacks would pass for a difference."""
    tasks = {row.task for row in other_side}
    return [row for row in rows if row.task in tasks]


def _candidates(rows: Sequence[Row], behaviours: Behaviours, least: int) -> list[Act]:
    """The acts to test. They are chosen without a look at which run is whose, so that the shuffles stay fair."""
    seen: Counter[Act] = Counter()
    for row in rows:
        seen.update(behaviours[row.id].acts)
    varying = [
        act for act, runs in seen.items() if least <= runs < len(rows) and act.kind is not ActKind.ENDING
    ]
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
    values = {}
    merits = {}
    judged: dict[str, list[Row]] = {}
    for cell in report.cells:
        for row in cell.counted:
            value = report.criterion.of(row) if row.task == task else None
            if value is not None:
                values[row.id] = value
                merits[row.id] = direction * value
                judged.setdefault(cell.name, []).append(row)
    distinct = set(values.values())
    is_uniform = len(values) > 1 and len(distinct) == 1
    extremes = {}
    for name, own in judged.items():
        extremes[name] = min(own, key=lambda row: merits[row.id]), max(own, key=lambda row: merits[row.id])
    return TaskOutcome(
        task=task,
        score=Score(tuple(run for run, value in values.items() if value), tuple(values)),
        shared_value=min(distinct) if is_uniform else None,
        tells_nothing=is_uniform and not report.rules,
        pairs=_pairs(report, judged, merits, extremes),
        extremes=extremes,
    )


def _pairs(
    report: Report,
    judged: dict[str, list[Row]],
    merits: dict[str, float],
    extremes: dict[str, tuple[Row, Row]],
) -> list[Pair]:
    """For each cell, its two most different runs with its counterpart. A higher merit is a better run."""
    means = {cell: sum(merits[row.id] for row in own) / len(own) for cell, own in judged.items()}
    against, gaps = {}, {}
    for cell in judged:
        pairing = report.pairings.get(cell)
        against[cell] = pairing.against if pairing and pairing.against in judged else cell
        gaps[cell] = means[cell] - means[against[cell]]
    pairs = []
    for cell in sorted(judged, key=lambda cell: (-abs(gaps[cell]), cell == report.reference)):
        # The pair points the way that the cell's gap does.
        behind, ahead = (against[cell], cell) if gaps[cell] >= 0 else (cell, against[cell])
        worse, better = extremes[behind][0], extremes[ahead][1]
        if merits[worse.id] < merits[better.id]:
            pairs.append(Pair(cell, worse, better))
    return pairs


def opposite_of(report: Report, outcome: TaskOutcome, row: Row) -> Row | None:
    """A run of the same task that went the other way on the criterion, if there is one.

    It is of a cell that differs from the run's in one thing, or else of its own cell, or else of any.
    """
    value = report.criterion.of(row) if row.state == "valid" else None
    if value is None or row.id in report.matrix.beyond:
        return None

    def distance(other: Row) -> float:
        return abs((report.criterion.of(other) or 0) - value)

    cells = [cell for cell, pairing in report.pairings.items() if pairing.against == row.cell]
    if row.cell in report.pairings:
        cells.insert(0, report.pairings[row.cell].against)
    for cell in (*cells, row.cell, *outcome.extremes):
        furthest = max(outcome.extremes.get(cell, ()), key=distance, default=None)
        if furthest is not None and distance(furthest):
            return furthest
    return None
