"""What is measured of a run, and the gap in it between two cells."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Literal

from trysquare.analysis import verdict
from trysquare.analysis.verdict import ByTask, Estimate, Resampling, Statistic
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design, Row
from trysquare.text import one_line
from trysquare.usage import ESTIMATED

Unit = Literal["rate", "count", "seconds", "price", "number"]


@dataclass(frozen=True)
class Measure:
    """A column of the gap table: a cost, or a validator's `metric`."""

    name: str
    unit: Unit
    metric: str | None = None
    estimated: bool = False
    """Whether some of its prices were worked out from tokens."""

    @property
    def label(self) -> str:
        return self.name + ESTIMATED * self.estimated

    @property
    def has_a_level(self) -> bool:
        """Whether the cost table has it. Turns are no price, and are read against the reference only."""
        return self.metric is None and self.name != "turns"

    @property
    def statistic(self) -> Statistic:
        return "mean" if self.unit == "rate" else "median"

    def of(self, row: Row) -> float | None:
        """None where the run was not judged on it, or has no price: zero there would not mean free."""
        if self.metric is not None:
            return None if row.metrics.get(self.metric) is None else float(row.metrics[self.metric])
        usage = row.usage
        costs = {"in": usage.input, "cached": usage.cached, "out": usage.output, "turns": usage.turns}
        return (costs | {"duration": row.duration, "price": usage.cost or None})[self.name]


@dataclass(frozen=True)
class Gap:
    """`estimate` is None when a side has no run to compare."""

    cell: str
    measure: Measure
    estimate: Estimate | None
    adjusted_p: float | None
    runs: tuple[int, int]
    """How many runs it rests on: the reference's, then the cell's."""

    @property
    def established(self) -> bool:
        return self.estimate is not None and self.estimate.established

    @property
    def is_weak(self) -> bool:
        """Established, though among this many gaps it may have come by chance."""
        return self.established and (self.adjusted_p or 0) > 0.05


@dataclass(frozen=True)
class Sample:
    """The runs that verdicts rest on, by cell."""

    matrix: Matrix
    design: Design
    counted: Mapping[str, Sequence[Row]]

    def sides(self, baseline: str, cell: str, measure: Measure) -> tuple[ByTask, ByTask]:
        """A task that the scenario dropped counts only where both cells were measured on it."""
        before, after = (samples(self.matrix, self.counted[each], measure) for each in (baseline, cell))
        kept = [
            index
            for index, task in enumerate(self.matrix.tasks)
            if task in self._declared_tasks or (before[index] and after[index])
        ]
        return [before[index] for index in kept], [after[index] for index in kept]

    def gap(self, baseline: str, cell: str, measure: Measure) -> Gap:
        """Its p is not adjusted yet."""
        before, after = self.sides(baseline, cell, measure)
        resampling = Resampling(self.design.draws, self.design.seed)
        estimate = verdict.gap(before, after, measure.statistic, resampling, self.design.over)
        return Gap(cell, measure, estimate, None, (sum(map(len, before)), sum(map(len, after))))

    @cached_property
    def _declared_tasks(self) -> set[str | None]:
        ledger = self.matrix.ledger
        return {entry.task for entry in ledger.runs.values() if entry.arm not in ledger.stale}


def samples(matrix: Matrix, rows: Sequence[Row], measure: Measure) -> list[list[float]]:
    """For each task, the values of its runs."""
    by_task: dict[str | None, list[float]] = {task: [] for task in matrix.tasks}
    for row in rows:
        if (value := measure.of(row)) is not None:
            by_task[row.task].append(value)
    return list(by_task.values())


def with_adjusted_p(gaps: Sequence[Gap]) -> tuple[Gap, ...]:
    """Holm's adjustment, over those that have a p."""
    raw = {
        index: gap.estimate.p for index, gap in enumerate(gaps) if gap.estimate and gap.estimate.p is not None
    }
    adjusted = dict(zip(raw, verdict.holm([*raw.values()]), strict=True))
    return tuple(replace(gap, adjusted_p=adjusted.get(index)) for index, gap in enumerate(gaps))


# MERGED What kind of value a metric holds, which decides what can be computed from it.


class MetricKind(StrEnum):
    """Each value completes the sentence "The metric is ..."."""

    BOOLEAN = "a boolean"
    NUMBER = "a number"
    DIAGNOSTIC = "a diagnostic"
    MIXED = "of mixed type"


COMPARABLE = (MetricKind.BOOLEAN, MetricKind.NUMBER)


def kind_of_value(value: object) -> MetricKind:
    if isinstance(value, bool):
        return MetricKind.BOOLEAN
    # NaN fails the comparison, and a larger number would overflow a variance.
    if isinstance(value, int | float) and abs(value) < 1e150:
        return MetricKind.NUMBER
    return MetricKind.DIAGNOSTIC


def kind_of(metric: str, rows: Sequence[Row]) -> MetricKind:
    """A metric that no run was judged on counts as a boolean, and scores 0/0."""
    kinds = _first_of_each_kind(metric, rows)
    return MetricKind.MIXED if len(kinds) > 1 else next(iter(kinds), MetricKind.BOOLEAN)


def examples_of(metric: str, rows: Sequence[Row]) -> str:
    """A value of each kind that the metric takes, with its run."""
    firsts = _first_of_each_kind(metric, rows).values()
    return ", ".join(f"{one_line(repr(row.metrics[metric]), 40)} in the run {row.id}" for row in firsts)


def _first_of_each_kind(metric: str, rows: Sequence[Row]) -> dict[MetricKind, Row]:
    first: dict[MetricKind, Row] = {}
    for row in rows:
        if row.metrics.get(metric) is not None:
            first.setdefault(kind_of_value(row.metrics[metric]), row)
    return first


# MERGED What a cell pays for one success, its failures included.


def success_of(design: Design) -> bool:
    """The value of a boolean criterion that is wanted."""
    return design.better != "lower"


def price_of_success(rows: Sequence[Row], counted: Sequence[Row], design: Design) -> float | None:
    """The price of a cell's valid runs, over those that count and have the better value of a boolean criterion.

    A run that validity removed was paid for, and is no success. There is no figure if a run has no price.
    """
    successes = sum(row.metrics.get(design.criterion) is success_of(design) for row in counted)
    prices = [row.usage.cost for row in rows if design.criterion not in row.unjudged]
    return math.fsum(prices) / successes if successes and all(prices) else None
