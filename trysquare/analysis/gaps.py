"""What is measured of a run, and the gap in it between two cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Literal

from trysquare.analysis import verdict
from trysquare.analysis.bounds import NoBounds
from trysquare.analysis.looks import Look, gap_to_a_baseline
from trysquare.analysis.verdict import ByTask, Confidence, Estimate, Resampling, Statistic, run_count
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design, Row
from trysquare.text import one_line
from trysquare.usage import ESTIMATED

Unit = Literal["rate", "count", "seconds", "price", "number"]


class MetricKind(StrEnum):
    """What a metric holds, which decides what can be computed from it. Each value completes "The metric is"."""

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
    """The kind of a metric's values. One that no run was judged on counts as a boolean, and scores 0/0."""
    kinds = list(_first_of_each_kind(metric, rows))
    if len(kinds) > 1:
        return MetricKind.MIXED
    return kinds[0] if kinds else MetricKind.BOOLEAN


def examples_of(metric: str, rows: Sequence[Row]) -> str:
    """Names a value of each kind that the metric takes, with its run."""
    examples = []
    for row in _first_of_each_kind(metric, rows).values():
        value = one_line(repr(row.metrics[metric]), 40)
        examples.append(f"{value} in the run {row.id}")
    return ", ".join(examples)


def _first_of_each_kind(metric: str, rows: Sequence[Row]) -> dict[MetricKind, Row]:
    first: dict[MetricKind, Row] = {}
    for row in rows:
        if row.metrics.get(metric) is not None:
            first.setdefault(kind_of_value(row.metrics[metric]), row)
    return first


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
        return self.name + ESTIMATED if self.estimated else self.name

    @property
    def in_cost_table(self) -> bool:
        """Whether the cost table has it. Turns are no price, and are read against the reference only."""
        return self.metric is None and self.name != "turns"

    @property
    def statistic(self) -> Statistic:
        return "mean" if self.unit == "rate" else "median"

    def of(self, row: Row) -> float | None:
        """A run's value. It is None if the run was not judged on it, or has no price: zero would mean free."""
        if self.metric is not None:
            value = row.metrics.get(self.metric)
            return None if value is None else float(value)
        costs = {
            "in": row.usage.input,
            "cached": row.usage.cached,
            "out": row.usage.output,
            "turns": row.usage.turns,
            "duration": row.duration,
            "price": row.usage.cost or None,
        }
        return costs[self.name]


@dataclass(frozen=True)
class Gap:
    """One cell less another, on one measure."""

    cell: str
    measure: Measure
    estimate: Estimate | None
    """None when a side has no run to compare."""
    adjusted_p: float | None
    runs: tuple[int, int]
    """How many runs it rests on: the reference's, then the cell's."""
    confidence: Confidence
    is_of_a_rule: bool = False
    """Whether the report on rules judges it. It then has that report's p and verdict, and no interval."""
    look: Look | None = None
    """For the criterion, the look that ended the cell. The gap then has that look's bounds and verdict, and no p."""

    @property
    def established(self) -> bool:
        if self.look:
            return self.look.is_gap_established
        if self.is_of_a_rule:
            return self.adjusted_p is not None and self.adjusted_p <= self.confidence.alpha
        return self.estimate is not None and self.estimate.established

    @property
    def is_weak(self) -> bool:
        """Whether it is established, though among this many gaps it may have come by chance."""
        return self.established and (self.adjusted_p or 0) > self.confidence.alpha


@dataclass(frozen=True)
class Sample:
    """The runs that verdicts rest on, by cell, and the level at which they are judged."""

    matrix: Matrix
    design: Design
    counted: Mapping[str, Sequence[Row]]
    confidence: Confidence
    rule_tests: Mapping[tuple[frozenset[str], str | None], float | None] = field(default_factory=dict)
    """By two cells and a metric, the adjusted p of each gap that the report on rules judges."""
    looks: Mapping[str, Look] = field(default_factory=dict)
    """The look that ended each cell, in a matrix that stops early."""
    criterion: Measure | None = None
    """What those looks compared."""

    def confidence_of(self, *cells: str) -> Confidence:
        """The level of a figure on these cells: that of their strictest look, or the last look for the reference."""
        own = [self.looks[cell].confidence for cell in cells if cell in self.looks]
        if own:
            return max(own, key=lambda confidence: confidence.level)
        if self.looks and cells == (self.design.reference,):
            return max(self.looks.values(), key=lambda look: look.index).confidence
        return self.confidence

    def resampling(self, *cells: str) -> Resampling:
        return Resampling(self.design.draws, self.design.seed, self.confidence_of(*cells))

    def values(self, cell: str, measure: Measure, beside: str | None = None) -> list[list[float]]:
        """A cell's values. `beside` another cell, the reference's are those that the other's look took."""
        rows = self.counted[cell]
        if cell == self.design.reference and beside is not None and beside in self.looks:
            rows = as_of(self.looks[beside], rows)
        return samples(self.matrix, rows, measure)

    def is_baseline(self, cell: str) -> bool:
        return self.matrix.ledger.is_baseline(cell)

    def sides(self, baseline: str, cell: str, measure: Measure) -> tuple[ByTask, ByTask]:
        """The values of two cells. A task that the scenario dropped counts only if both were measured on it."""
        before, after = [], []
        values = self.values(baseline, measure, beside=cell), self.values(cell, measure, beside=baseline)
        for task, in_baseline, in_cell in zip(self.matrix.tasks, *values, strict=True):
            if task in self._declared_tasks or (in_baseline and in_cell):
                before.append(in_baseline)
                after.append(in_cell)
        return before, after

    def gap(self, baseline: str, cell: str, measure: Measure) -> Gap:
        """The gap of `cell` to `baseline`. Its p is not adjusted yet, unless it is a rule's."""
        before, after = self.sides(baseline, cell, measure)
        runs = (run_count(before), run_count(after))
        confidence = self.confidence_of(baseline, cell)
        look = self._look_between(baseline, cell) if measure == self.criterion else None
        if look:
            estimate = _estimate_at(look)
            if estimate and cell == self.design.reference:
                estimate = estimate.opposite
            return Gap(cell, measure, estimate, None, runs, confidence, look=look)
        resampling = self.resampling(baseline, cell)
        estimate = verdict.gap(before, after, measure.statistic, resampling, self.design.over)
        if estimate and (self.is_baseline(baseline) or self.is_baseline(cell)):
            if measure.unit == "seconds":
                estimate = Estimate(
                    estimate.value, reason="the baseline ran at another time, under another load"
                )
            elif measure.unit == "rate" and self.design.over == "runs" and not estimate.reason:
                if self.is_baseline(baseline):
                    estimate = gap_to_a_baseline(before, after, confidence)
                else:
                    estimate = gap_to_a_baseline(after, before, confidence).opposite
        key = (frozenset((baseline, cell)), measure.metric)
        if key not in self.rule_tests:
            return Gap(cell, measure, estimate, None, runs, confidence)
        if estimate:
            estimate = Estimate(
                estimate.value, reason="it is a rule, and takes its verdict from the table of rules"
            )
        return Gap(cell, measure, estimate, self.rule_tests[key], runs, confidence, is_of_a_rule=True)

    def _look_between(self, one: str, other: str) -> Look | None:
        if one == self.design.reference:
            return self.looks.get(other)
        return self.looks.get(one) if other == self.design.reference else None

    @cached_property
    def _declared_tasks(self) -> set[str | None]:
        return declared_tasks(self.matrix)


def as_of(look: Look, reference: Sequence[Row]) -> Sequence[Row]:
    """Those of the reference's runs that a look took."""
    if look.question.against_baseline:
        return reference
    return [row for row in reference if row.repetition < look.repetitions]


def _estimate_at(look: Look) -> Estimate | None:
    """The gap with the look's own bounds. A resampled interval beside them would be a second chance for luck."""
    if look.gap is None:
        return None
    if isinstance(look.bounds, NoBounds):
        return Estimate(look.gap, reason=look.bounds.reason)
    return Estimate(look.gap, look.bounds.low, look.bounds.high)


def declared_tasks(matrix: Matrix) -> set[str | None]:
    """The tasks that the scenario still declares."""
    return {entry.task for entry in matrix.ledger.declared_runs.values()}


def samples(matrix: Matrix, rows: Sequence[Row], measure: Measure) -> list[list[float]]:
    """For each task, the values of its runs."""
    by_task: dict[str | None, list[float]] = {task: [] for task in matrix.tasks}
    for row in rows:
        value = measure.of(row)
        if value is not None:
            by_task[row.task].append(value)
    return list(by_task.values())


def with_adjusted_p(gaps: Sequence[Gap]) -> tuple[Gap, ...]:
    """The same gaps, with Holm's adjustment over those that have a p."""
    raw = {}
    for index, gap in enumerate(gaps):
        if gap.estimate and gap.estimate.p is not None:
            raw[index] = gap.estimate.p
    adjusted = list(gaps)
    for index, p in zip(raw, verdict.holm(list(raw.values())), strict=True):
        adjusted[index] = replace(gaps[index], adjusted_p=p)
    return tuple(adjusted)


def success_of(design: Design) -> bool:
    """The value of a boolean criterion that is wanted."""
    return design.better != "lower"
