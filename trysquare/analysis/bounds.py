"""How large a gap may truly be: 95% intervals that hold where the resampled one does not.

Resampling runs that all agree gives an interval of no width. These intervals instead ask of each possible gap
whether the runs could have come from it. Any claim that an effect is ruled out rests on them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import NormalDist
from typing import Literal, Self

import numpy as np

from trysquare.analysis import verdict
from trysquare.analysis.verdict import ByTask, Floats, Over, Statistic, Z, summarise, too_few

FEWEST_RUNS_FOR_A_MEDIAN = 5
"""With four, all the runs lie on one side of the true median more often than 5% of the time."""
_TAIL = 0.025
_HALVINGS = 40
_DEVIATIONS_BEYOND = 2
"""Chosen by simulation: with one, ten tasks of very unequal sizes passed at the margin 9% of the time."""


@dataclass(frozen=True)
class Bounds:
    low: float
    high: float


@dataclass(frozen=True)
class NoBounds:
    reason: str


@dataclass(frozen=True)
class Margin:
    """How much worse a cell may be, in the criterion's unit."""

    amount: float
    better: Literal["higher", "lower"] = "higher"

    @property
    def worst_gap(self) -> float:
        return -self.amount if self.better == "higher" else self.amount

    def is_met_by(self, bounds: Bounds | NoBounds) -> bool:
        """An interval that touches the margin does not exclude it."""
        if isinstance(bounds, NoBounds):
            return False
        return bounds.low > self.worst_gap if self.better == "higher" else bounds.high < self.worst_gap

    def worst_of(self, bounds: Bounds) -> float:
        return bounds.low if self.better == "higher" else bounds.high

    def is_harm(self, gap: float) -> bool:
        return gap * self.worst_gap > 0


@dataclass(frozen=True, eq=False)
class Paired:
    """The runs of two cells, on each task that both have runs of."""

    before: list[Floats]
    after: list[Floats]
    statistic: Statistic

    @classmethod
    def of(cls, reference: ByTask, cell: ByTask, statistic: Statistic) -> Self:
        pairs = [pair for pair in zip(reference, cell, strict=True) if len(pair[0]) and len(pair[1])]
        before, after = ([np.asarray(pair[side], dtype=float) for pair in pairs] for side in (0, 1))
        return cls(before, after, statistic)

    @cached_property
    def figures(self) -> tuple[Floats, Floats]:
        """Each task's statistic, in the reference and in the cell."""
        before, after = (
            np.array([summarise(runs, self.statistic) for runs in side]) for side in (self.before, self.after)
        )
        return before, after

    @property
    def gaps(self) -> Floats:
        return self.figures[1] - self.figures[0]

    @property
    def gap(self) -> float:
        """Gaps that cancel leave floating-point dust, which must not read as a direction."""
        mean = float(self.gaps.mean())
        return mean if abs(mean) > 1e-13 * float(np.abs(self.gaps).max()) else 0.0


def bounds_of_gap(reference: ByTask, cell: ByTask, statistic: Statistic, over: Over) -> Bounds | NoBounds:
    """For the mean over tasks of the cell's statistic less the reference's. A mean is that of a rate."""
    if reason := too_few([*map(len, reference)], [*map(len, cell)], over):
        return NoBounds(reason)
    paired = Paired.of(reference, cell, statistic)
    before, after = paired.before, paired.after
    if over == "tasks":
        return bounds_over_tasks(paired.gaps, statistic)
    if statistic == "mean":
        return _score_interval(before, after)
    if min(sum(map(len, before)), sum(map(len, after))) < FEWEST_RUNS_FOR_A_MEDIAN:
        return NoBounds(f"fewer than {FEWEST_RUNS_FOR_A_MEDIAN} runs on a side")
    return _between_medians(before, after)


def score_variance(
    before: Floats, after: Floats, runs_before: Floats, runs_after: Floats, gap: float
) -> Floats:
    """The variance of the mean of the tasks' gaps in a rate, if `gap` were the true one on every task.

    This is Miettinen and Nurminen's (1985), with equal weights. Tasks lie along the last axis.
    """
    # The likeliest pair of rates that differ by `gap` is a root of a cubic.
    ratio = runs_before / runs_after
    a = 1 + ratio
    b = -(1 + ratio + after + ratio * before + gap * (ratio + 2))
    c = gap**2 + gap * (2 * after + ratio + 1) + after + ratio * before
    d = -after * gap * (1 + gap)
    v = b**3 / (3 * a) ** 3 - b * c / (6 * a**2) + d / (2 * a)
    u = np.copysign(np.sqrt(np.maximum(b**2 / (3 * a) ** 2 - c / (3 * a), 1e-30)), v)
    angle = (math.pi + np.arccos(np.clip(v / u**3, -1, 1))) / 3
    likely_after = np.clip(2 * u * np.cos(angle) - b / (3 * a), max(0, gap), min(1, 1 + gap))
    likely_before = likely_after - gap
    runs = runs_before + runs_after
    spread = (
        likely_after * (1 - likely_after) / runs_after + likely_before * (1 - likely_before) / runs_before
    )
    return np.asarray((spread * runs / (runs - 1)).sum(axis=-1) / before.shape[-1] ** 2)


def reach_over_tasks(gaps: Floats, extreme: Floats | float) -> Floats:
    """How far toward `extreme` the true mean of the gaps may lie from the observed one.

    A few tasks can easily miss the rare one that changes a great deal. So each possible mean is tested with
    the variance that the gaps would have, if unseen tasks at `extreme` had moved their mean there.
    """
    tasks = gaps.shape[-1]
    variance, distance = gaps.var(axis=-1, ddof=1), np.abs(extreme - gaps.mean(axis=-1))
    # At a reach r that variance is (1 - r / distance) * (variance + r * distance), which makes a quadratic in r.
    scale = verdict.critical_value(tasks - 1) ** 2 / tasks
    linear = scale * (distance - variance / np.maximum(distance, np.finfo(float).tiny))
    return np.asarray((linear + np.sqrt(linear**2 + 4 * (1 + scale) * scale * variance)) / (2 * (1 + scale)))


def _score_interval(before: list[Floats], after: list[Floats]) -> Bounds:
    rates_before, rates_after = (np.array([runs.mean() for runs in side]) for side in (before, after))
    runs_before, runs_after = (np.array([float(len(runs)) for runs in side]) for side in (before, after))
    observed = float((rates_after - rates_before).mean())

    def is_possible(gap: float) -> bool:
        variance = score_variance(rates_before, rates_after, runs_before, runs_after, gap)
        return bool((observed - gap) ** 2 <= Z**2 * variance)

    return Bounds(_farthest(is_possible, observed, -1), _farthest(is_possible, observed, 1))


def _farthest(is_possible: Callable[[float], bool], inside: float, outside: float) -> float:
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if is_possible(middle) else (inside, middle)
    return outside


def bounds_over_tasks(gaps: Floats, statistic: Statistic) -> Bounds:
    if statistic == "mean":
        least, most = -1.0, 1.0
    else:
        # A number has no extreme of its own, so one is supposed beyond those that were seen.
        beyond = _DEVIATIONS_BEYOND * float(gaps.std(ddof=1))
        least, most = float(gaps.min()) - beyond, float(gaps.max()) + beyond
    mean = float(gaps.mean())
    return Bounds(mean - float(reach_over_tasks(gaps, least)), mean + float(reach_over_tasks(gaps, most)))


def _between_medians(before: list[Floats], after: list[Floats]) -> Bounds:
    """Each median has its own distribution-free interval. Their reaches add in squares, as Newcombe's do."""
    (early, early_down, early_up), (late, late_down, late_up) = (
        np.array([_median_and_reaches(runs) for runs in side]).T for side in (before, after)
    )
    gap, tasks = float((late - early).mean()), len(before)
    down, up = math.hypot(*late_down, *early_up), math.hypot(*late_up, *early_down)
    return Bounds(gap - down / tasks, gap + up / tasks)


def _median_and_reaches(runs: Floats) -> tuple[float, float, float]:
    """A median, and how far below and above it the true one may lie."""
    ordered, median = np.sort(runs), float(summarise(runs, "median"))
    rank, stretch = _bounding_rank(len(runs))
    return median, (median - ordered[rank]) * stretch, (ordered[-1 - rank] - median) * stretch


@cache
def _bounding_rank(runs: int) -> tuple[int, float]:
    """Which run from each end bounds the median. With under six, the range is too short, and is stretched."""
    rank, ways, ways_to_miss = 0, 1, 1
    while True:
        ways = ways * (runs - rank) // (rank + 1)
        if (ways_to_miss + ways) / 2**runs > _TAIL:
            break
        rank, ways_to_miss = rank + 1, ways_to_miss + ways
    return rank, max(1.0, Z / NormalDist().inv_cdf(1 - ways_to_miss / 2**runs))
