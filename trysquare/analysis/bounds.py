"""How large a gap or a rate may truly be: intervals that hold where the resampled one does not.

Resampling runs that all agree gives an interval of no width. These intervals instead ask of each possible gap
whether the runs could have come from it. Any claim that an effect is ruled out rests on them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import NormalDist
from typing import Literal, Self

import numpy as np

from trysquare.analysis.verdict import (
    FEWEST_RUNS_A_TASK,
    ByTask,
    Confidence,
    Floats,
    Over,
    Paired,
    Statistic,
    runs_by_task,
    summarise,
    tasks_with_runs,
    too_few,
)
from trysquare.limits import FEWEST_TASKS

FEWEST_RUNS_FOR_A_MEDIAN = 5
"""With four, all the runs lie on one side of the true median one time in eight."""
_HALVINGS = 40
_MOST_TERMS = 10_000
_DEVIATIONS_BEYOND = 2
"""Chosen by simulation: with one, ten tasks of very unequal sizes passed at the margin 9% of the time."""
_CORRECTION_WITH_A_BASELINE = 0.25
"""In runs. Unequal sides skew a gap: with none, a few runs at a low rate passed at the margin 7% of the time."""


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
        """Whether the bounds exclude the worst gap allowed. An interval that touches it does not."""
        if isinstance(bounds, NoBounds):
            return False
        if self.better == "higher":
            return bounds.low > self.worst_gap
        return bounds.high < self.worst_gap

    def worst_of(self, bounds: Bounds) -> float:
        return bounds.low if self.better == "higher" else bounds.high

    def is_harm(self, gap: float) -> bool:
        return gap * self.worst_gap > 0


def bounds_of_gap(
    reference: ByTask,
    cell: ByTask,
    statistic: Statistic,
    over: Over,
    confidence: Confidence,
    *,
    against_baseline: bool = False,
    fewest_a_task: int = FEWEST_RUNS_A_TASK,
) -> Bounds | NoBounds:
    """Bounds the mean over tasks of the cell's statistic less the reference's. A mean is that of a rate."""
    reason = too_few(runs_by_task(reference), runs_by_task(cell), over, fewest_a_task)
    if reason:
        return NoBounds(reason)
    paired = Paired.of(reference, cell, statistic)
    if over == "tasks":
        return bounds_over_tasks(paired.gaps, statistic, confidence)
    if statistic == "mean":
        return ScoreTest.of(paired, against_baseline).bounds(confidence)
    if paired.runs < FEWEST_RUNS_FOR_A_MEDIAN:
        return NoBounds(f"fewer than {FEWEST_RUNS_FOR_A_MEDIAN} runs on a side")
    return _between_medians(paired, confidence)


def bounds_over_tasks(gaps: Floats, statistic: Statistic, confidence: Confidence) -> Bounds:
    """Bounds the mean gap on tasks like those that gave these gaps."""
    if statistic == "mean":
        least, most = -1.0, 1.0
    else:
        # A number has no extreme of its own, so one is supposed beyond those that were seen.
        beyond = _DEVIATIONS_BEYOND * float(gaps.std(ddof=1))
        least, most = float(gaps.min()) - beyond, float(gaps.max()) + beyond
    mean = float(gaps.mean())
    down = float(reach_over_tasks(gaps, least, confidence))
    up = float(reach_over_tasks(gaps, most, confidence))
    return Bounds(mean - down, mean + up)


def reach_over_tasks(gaps: Floats, extreme: Floats | float, confidence: Confidence) -> Floats:
    """How far toward `extreme` the true mean of the gaps may lie from the observed one.

    A few tasks can easily miss the rare one that changes a great deal. So each possible mean is tested with
    the variance that the gaps would have, if unseen tasks at `extreme` had moved their mean there.
    """
    tasks = gaps.shape[-1]
    variance = gaps.var(axis=-1, ddof=1)
    distance = np.abs(extreme - gaps.mean(axis=-1))
    # At a reach r that variance is (1 - r / distance) * (variance + r * distance), which makes a quadratic in r.
    scale = confidence.t(tasks - 1) ** 2 / tasks
    linear = scale * (distance - variance / np.maximum(distance, np.finfo(float).tiny))
    return np.asarray((linear + np.sqrt(linear**2 + 4 * (1 + scale) * scale * variance)) / (2 * (1 + scale)))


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
    return _variance_at(likely_after - gap, likely_after, runs_before, runs_after)


def share_variance(
    before: Floats, after: Floats, runs_before: Floats, runs_after: Floats, gap: float
) -> Floats:
    """The same variance, if `gap` came from the cell keeping one share of each task's rate.

    A task that is never solved cannot lose, so the others must lose more. A rise is a loss of the opposite rate.
    """
    if gap > 0:
        before, after, gap = 1 - before, 1 - after, -gap
    runs = runs_before + runs_after
    true_before, true_after = before * runs_before, after * runs_after
    level = ((true_before + true_after - gap * runs_after) / runs).mean(axis=-1, keepdims=True)
    share = np.maximum(1 + gap / np.maximum(level, np.finfo(float).tiny), 0)
    # The likeliest pair of rates in that ratio is the smaller root of a quadratic.
    a = share * runs
    b = runs_before + true_after + share * (runs_after + true_before)
    c = true_before + true_after
    likely_before = np.minimum(2 * c / (b + np.sqrt(np.maximum(b**2 - 4 * a * c, 0))), 1)
    return _variance_at(likely_before, share * likely_before, runs_before, runs_after)


def _variance_at(before: Floats, after: Floats, runs_before: Floats, runs_after: Floats) -> Floats:
    """The variance of the mean gap at these rates, made up for their having been fitted to the runs."""
    runs = runs_before + runs_after
    spread = after * (1 - after) / runs_after + before * (1 - before) / runs_before
    return np.asarray((spread * runs / (runs - 1)).sum(axis=-1) / before.shape[-1] ** 2)


@dataclass(frozen=True, eq=False)
class ScoreTest:
    """The score test of a gap in a rate. Tasks lie along the last axis, and simulated matrices before it."""

    before: Floats
    after: Floats
    runs_before: Floats
    runs_after: Floats
    against_baseline: bool = False

    @classmethod
    def of(cls, paired: Paired, against_baseline: bool) -> Self:
        runs_before = np.array(runs_by_task(paired.before), dtype=float)
        runs_after = np.array(runs_by_task(paired.after), dtype=float)
        return cls(*paired.figures, runs_before, runs_after, against_baseline)

    @cached_property
    def gap(self) -> Floats:
        return np.asarray((self.after - self.before).mean(axis=-1))

    @cached_property
    def one_run(self) -> float:
        """How far one run of the smaller side moves the gap."""
        return float(np.mean(1 / np.minimum(self.runs_before, self.runs_after))) / int(self.before.shape[-1])

    def distance(self, true_gap: float, correction: float = 0.0) -> Floats:
        """How far the gap lies from `true_gap`, less a continuity correction of at least that many runs."""
        runs = max(correction, _CORRECTION_WITH_A_BASELINE if self.against_baseline else 0.0)
        return np.asarray(np.maximum(np.abs(self.gap - true_gap) - runs * self.one_run, 0))

    def variance(self, true_gap: float) -> Floats:
        """With a baseline nearly all the noise is the cell's, so it matters which tasks bear the gap.

        The larger variance is then taken, since one share of rates that were all seen at zero has none.
        """
        if not true_gap:  # Both then come to the variance at the pooled rates, which is far quicker to find.
            true = self.before * self.runs_before + self.after * self.runs_after
            pooled = true / (self.runs_before + self.runs_after)
            return _variance_at(pooled, pooled, self.runs_before, self.runs_after)
        sides = (self.before, self.after, self.runs_before, self.runs_after)
        variance = score_variance(*sides, true_gap)
        if self.against_baseline:
            return np.maximum(variance, share_variance(*sides, true_gap))
        return variance

    def bounds(self, confidence: Confidence) -> Bounds:
        """The gaps that the test does not reject, for one matrix."""
        observed = float(self.gap)

        def is_possible(gap: float) -> bool:
            return bool(self.distance(gap) ** 2 <= confidence.z**2 * self.variance(gap))

        return Bounds(_farthest(is_possible, observed, -1), _farthest(is_possible, observed, 1))


def _farthest(is_possible: Callable[[float], bool], inside: float, outside: float) -> float:
    """Finds by bisection where the possible values end."""
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        if is_possible(middle):
            inside = middle
        else:
            outside = middle
    return outside


def _between_medians(paired: Paired, confidence: Confidence) -> Bounds:
    """Each median has its own distribution-free interval. Their reaches add in squares, as Newcombe's do."""
    before_down, before_up = _reaches_of_medians(paired.before, confidence)
    after_down, after_up = _reaches_of_medians(paired.after, confidence)
    down = math.hypot(*after_down, *before_up)
    up = math.hypot(*after_up, *before_down)
    gap = float(paired.gaps.mean())
    return Bounds(gap - down / paired.tasks, gap + up / paired.tasks)


def _reaches_of_medians(tasks: list[Floats], confidence: Confidence) -> tuple[list[float], list[float]]:
    """For each task, how far below its median the true one may lie, and how far above."""
    down, up = [], []
    for runs in tasks:
        ordered = np.sort(runs)
        median = float(summarise(runs, "median"))
        rank, stretch = _bounding_rank(len(runs), confidence)
        down.append((median - ordered[rank]) * stretch)
        up.append((ordered[-1 - rank] - median) * stretch)
    return down, up


@cache
def _bounding_rank(runs: int, confidence: Confidence) -> tuple[int, float]:
    """Which run from each end bounds the median, and the stretch that few runs need if their range is too short."""
    rank, ways, ways_to_miss = 0, 1, 1
    while True:
        ways = ways * (runs - rank) // (rank + 1)
        if (ways_to_miss + ways) / 2**runs > confidence.tail:
            break
        rank += 1
        ways_to_miss += ways
    return rank, max(1.0, confidence.z / NormalDist().inv_cdf(1 - ways_to_miss / 2**runs))


# One cell's rate.


@dataclass(frozen=True, eq=False)
class Rate:
    """The mean over tasks of how often a metric is true, and the exact binomial test of what it may truly be.

    With as many runs on every task, this is Clopper and Pearson's test on all the runs. Tasks that differ only
    make it stricter (Hoeffding, 1956). Unequal runs, or a claim over tasks, count as fewer runs.
    """

    rates: Floats
    runs: Floats
    """How many runs each task's rate rests on."""
    over: Over

    @classmethod
    def of(cls, cell: ByTask, over: Over) -> Self:
        tasks = tasks_with_runs(cell)
        return cls.of_counts([float(runs.sum()) for runs in tasks], runs_by_task(tasks), over)

    @classmethod
    def of_counts(cls, true: Sequence[float], runs: Sequence[int], over: Over) -> Self:
        return cls(np.divide(true, runs), np.array(runs, dtype=float), over)

    @cached_property
    def value(self) -> float:
        return float(self.rates.mean())

    @property
    def too_few(self) -> str:
        """Why there is no interval. It is empty when there is one."""
        if not len(self.rates):
            return "no judged run"
        if self.over == "tasks" and len(self.rates) < FEWEST_TASKS:
            return f"judged runs on fewer than {FEWEST_TASKS} tasks"
        return ""

    def bounds(self, confidence: Confidence) -> Bounds | NoBounds:
        """The true rates that the test does not reject."""
        if self.too_few:
            return NoBounds(self.too_few)
        low = _farthest(lambda rate: self.chance_of_as_high(rate) > confidence.tail, self.value, 0.0)
        high = _farthest(lambda rate: self.chance_of_as_low(rate) > confidence.tail, self.value, 1.0)
        return Bounds(low, high)

    def is_at_least(self, mark: float, confidence: Confidence) -> bool:
        """Whether the interval lies at or above the mark."""
        return not self.too_few and self.chance_of_as_high(mark) <= confidence.tail

    def chance_of_as_high(self, true_rate: float) -> float:
        """The one-sided p that the rate is above `true_rate`. It is 1 unless the rate seen is above it."""
        if self.value <= true_rate:
            return 1.0
        runs = self.effective_runs(true_rate)
        # One run of the task that has the fewest moves the mean by a larger step than one effective run does.
        # Half of the excess is taken off, as a continuity correction. With equal runs there is none.
        step = runs / (len(self.runs) * float(self.runs.min()))
        true = self.value * runs - max(0, step - 1) / 2
        return binomial_tail(true, runs, true_rate) if true > 0 else 1.0

    def chance_of_as_low(self, true_rate: float) -> float:
        """The one-sided p that the rate is below `true_rate`."""
        return self._opposite.chance_of_as_high(1 - true_rate)

    @cached_property
    def _opposite(self) -> "Rate":
        return Rate(1 - self.rates, self.runs, self.over)

    def effective_runs(self, true_rate: float) -> float:
        """How many runs of one task would vary as much as this mean may, at a true rate other than the one seen."""
        tasks, one_run = len(self.rates), true_rate * (1 - true_rate)
        if not one_run:
            return float(self.runs.sum())
        variance = _largest_variance(self.runs, true_rate)
        if self.over == "tasks":
            # As in `reach_over_tasks`, unseen tasks at 0% or at 100% are supposed to make up the difference.
            distance = self.value if true_rate <= self.value else 1 - self.value
            reach = abs(self.value - true_rate)
            between_tasks = (1 - reach / distance) * (float(self.rates.var(ddof=1)) + reach * distance)
            variance = max(variance, min(between_tasks, one_run) / tasks)
        return one_run / variance


def _largest_variance(runs: Floats, mean: float) -> float:
    """The most that the mean of the tasks' rates can vary, among all the true rates that have this mean.

    The worst case puts the tasks with the fewest runs nearest to 50%. Supposing the tasks alike instead would let
    one lucky run of a task that is seldom judged pass a mark.
    """
    sizes = np.unique(runs)
    if len(sizes) == 1:
        return mean * (1 - mean) / float(runs.sum())
    # At the maximum, each rate lies from 50% by one slope times the task's runs, until it reaches the end.
    slopes = np.append(0.5 / sizes, 0)
    means = np.maximum(0.5 - np.outer(slopes, runs), 0).mean(axis=1)
    slope = np.interp(min(mean, 1 - mean), means, slopes)
    rates = np.maximum(0.5 - slope * runs, 0)
    return float((rates * (1 - rates) / runs).sum()) / len(runs) ** 2


def binomial_tail(true: float, runs: float, rate: float) -> float:
    """The chance that at least `true` of `runs` are true. Neither need be a whole number."""
    return _incomplete_beta(true, runs - true + 1, rate)


def _incomplete_beta(a: float, b: float, x: float) -> float:
    """The regularised incomplete beta function, from its continued fraction. NumPy has none."""
    if not 0 < x < 1:
        return float(x >= 1)
    is_mirrored = x > (a + 1) / (a + b + 2)  # The fraction converges quickly only below this point.
    if is_mirrored:
        a, b, x = b, a, 1 - x
    # Lentz's method multiplies up the ratios of successive numerators and denominators.
    fraction, numerators, denominators = 1.0, 1.0, 0.0
    for step in range(1, _MOST_TERMS):
        half = step // 2
        top = -(a + half) * (a + b + half) if step % 2 else half * (b - half)
        term = top * x / ((a + step - 1) * (a + step))
        numerators = 1 + term / numerators
        denominators = 1 / (1 + term * denominators)
        fraction *= numerators * denominators
        if abs(numerators * denominators - 1) < 1e-14:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    area = math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)
    return 1 - area if is_mirrored else area
