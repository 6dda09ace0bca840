"""A cell against the reference on the criterion: what is still possible, and the decision that follows."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from functools import cached_property
from statistics import NormalDist

import numpy as np

from trysquare import limits
from trysquare.analysis.bounds import (
    Bounds,
    Margin,
    NoBounds,
    Paired,
    bounds_of_gap,
    bounds_over_tasks,
    score_variance,
)
from trysquare.analysis.gaps import Gap
from trysquare.analysis.power import LIKELY
from trysquare.analysis.verdict import ByTask, Over, Statistic, Z

# MERGED About how many more runs or tasks would tell a gap from another value, if it stays as it was observed.


_Z_LIKELY = NormalDist().inv_cdf(LIKELY)


def more_to_exclude(value: float, paired: Paired, bounds: Bounds, over: Over) -> int | None:
    """How many more make it likely that the interval excludes `value`. None if no matrix may be that large.

    Over tasks they are tasks. Otherwise they are runs of each of the two cells.
    """
    if over == "tasks":
        tasks = _fewest(lambda size: _tasks_suffice(size, value, paired), len(paired.gaps), limits.RUNS // 2)
        return tasks and tasks - len(paired.gaps)
    tasks, runs = len(paired.gaps), min(sum(map(len, paired.before)), sum(map(len, paired.after)))

    def suffices(repetitions: int) -> bool:
        if paired.statistic == "mean":
            return _reach_of_a_rate(repetitions, value, paired) < abs(paired.gap - value)
        # The reach of a median's interval shrinks as the square root of the runs.
        reach = _reach(bounds, paired.gap, value) * math.sqrt(runs / (repetitions * tasks))
        return reach * (1 + _Z_LIKELY / Z) < abs(paired.gap - value)

    repetitions = _fewest(suffices, runs // tasks, limits.REPETITIONS)
    return repetitions and (repetitions - runs // tasks) * tasks


def _fewest(suffices: Callable[[int], bool], now: int, most: int) -> int | None:
    sizes = range(now + 1, most + 1)
    first = bisect_left(sizes, True, key=suffices)
    return sizes[first] if first < len(sizes) else None


def _reach(bounds: Bounds, gap: float, toward: float) -> float:
    return gap - bounds.low if toward < gap else bounds.high - gap


def _reach_of_a_rate(repetitions: int, value: float, paired: Paired) -> float:
    """Farrington and Manning's formula: the reach of the score interval, plus what chance may take from the gap."""
    before, after = paired.figures
    runs = np.asarray(float(repetitions))
    if_value_were_true = float(score_variance(before, after, runs, runs, value))
    as_observed = float((before * (1 - before) + after * (1 - after)).sum()) / repetitions / len(before) ** 2
    return Z * math.sqrt(if_value_were_true) + _Z_LIKELY * math.sqrt(as_observed)


def _tasks_suffice(tasks: int, value: float, paired: Paired) -> bool:
    """Supposing that further tasks repeat the gaps that were seen."""
    gaps = np.resize(paired.gaps, tasks)
    reach = _reach(bounds_over_tasks(gaps, paired.statistic), float(gaps.mean()), value)
    return reach + _Z_LIKELY * float(gaps.std(ddof=1)) / math.sqrt(tasks) < abs(paired.gap - value)


_SMALL_GAP_IN_A_RATE = 0.1


class Decision(StrEnum):
    """From the best to the worst."""

    NO_WORSE = "no worse"
    UNDECIDED = "undecided"
    WORSE = "worse"
    REFUSED = "refused"
    """Only the gate gives it, where the runs cannot answer the question that was asked."""


@dataclass(frozen=True)
class ExactFigure:
    """One side's figure on the criterion. It is exact, so that rounding never decides against a margin."""

    value: Fraction
    runs: int
    total: Fraction
    """The sum over its runs, which for a rate counts those where it is true."""

    @classmethod
    def of(cls, side: ByTask, statistic: Statistic) -> "ExactFigure | None":
        """Every task that has runs weighs the same. It is None if none has."""
        tasks = [[Fraction(str(value)) for value in task] for task in side if task]
        if not tasks:
            return None
        summarise = statistics.mean if statistic == "mean" else statistics.median
        runs = [value for task in tasks for value in task]
        return cls(statistics.mean(summarise(task) for task in tasks), len(runs), sum(runs, Fraction()))


@dataclass(frozen=True)
class Settlement:
    """About how many more runs of each cell, or more tasks, would settle a gap of this size."""

    gap: float
    more: int | None
    """None if no matrix may be that large."""


@dataclass(frozen=True)
class Comparison:
    gap: Gap
    margin: Margin | None
    sides: tuple[ByTask, ByTask]
    """The reference's values, then the cell's."""
    over: Over

    @cached_property
    def bounds(self) -> Bounds | NoBounds:
        """The gaps that are still possible. Unlike the resampled interval, these hold near 0% and 100%."""
        return bounds_of_gap(*self.sides, self.gap.measure.statistic, self.over)

    @cached_property
    def _paired(self) -> Paired:
        return Paired.of(*self.sides, self.gap.measure.statistic)

    @property
    def cell(self) -> str:
        return self.gap.cell

    @property
    def decision(self) -> Decision | None:
        """None without a margin. A harm that is surely within the margin is no worse, though it is established."""
        if self.margin is None:
            return None
        if self.margin.is_met_by(self.bounds):
            return Decision.NO_WORSE
        if self.gap.established and self.margin.is_harm(self._paired.gap):
            return Decision.WORSE
        return Decision.UNDECIDED

    @cached_property
    def levels(self) -> tuple[ExactFigure | None, ExactFigure | None]:
        """The reference's and the cell's, on the tasks that the gap rests on, or on their own if there is none."""
        before, after = self.sides
        shared = [index for index in range(len(before)) if before[index] and after[index]]
        if shared:
            before, after = [before[index] for index in shared], [after[index] for index in shared]
        statistic = self.gap.measure.statistic
        return ExactFigure.of(before, statistic), ExactFigure.of(after, statistic)

    @property
    def is_past_the_margin(self) -> bool:
        """Whether the gap that was seen, whatever its uncertainty, is a larger harm than the margin."""
        before, after = self.levels
        if not (self.margin and before and after):
            return False
        harm = before.value - after.value if self.margin.better == "higher" else after.value - before.value
        return harm > Fraction(str(self.margin.amount))

    @property
    def is_established_better(self) -> bool:
        return bool(self.margin and self.gap.established and not self.margin.is_harm(self._paired.gap))

    @property
    def never_succeeds(self) -> bool:
        """Whether all runs of both cells have the worst value, where no cell can be worse than another."""
        values = {value for side in self.sides for task in side for value in task}
        if self.margin and self.margin.better == "lower":
            return self.gap.measure.unit == "rate" and values == {1}
        return bool(self.margin) and values == {0}

    @cached_property
    def settlement(self) -> Settlement | None:
        """What would settle the decision, or else the gap. None when it is settled, or there is no telling."""
        if isinstance(self.bounds, NoBounds):
            return None
        if self.margin:
            undecided = self.decision is Decision.UNDECIDED
            return self._of_the_decision(self.margin, self.bounds) if undecided else None
        return None if self.gap.established else self._of_the_gap(self.bounds)

    def _of_the_decision(self, margin: Margin, bounds: Bounds) -> Settlement:
        """A harm inside the margin can be settled either way, and the sooner counts."""
        gap = self._paired.gap
        to_exclude = [0.0] if margin.is_harm(gap) else []
        if margin.is_met_by(Bounds(gap, gap)):
            to_exclude.append(margin.worst_gap)
        sizes = (more_to_exclude(value, self._paired, bounds, self.over) for value in to_exclude)
        return Settlement(gap, min(filter(None, sizes), default=None))

    def _of_the_gap(self, bounds: Bounds) -> Settlement | None:
        """No number of runs establishes a gap of zero, so a gap near it is sized as a small one."""
        gap, widest = self._paired.gap, max(-bounds.low, bounds.high)
        small = _SMALL_GAP_IN_A_RATE if self.gap.measure.unit == "rate" else widest / 4
        if widest <= small:
            return None
        size = max(abs(gap), small)
        value = gap - math.copysign(size, gap)
        return Settlement(size, more_to_exclude(value, self._paired, bounds, self.over))
