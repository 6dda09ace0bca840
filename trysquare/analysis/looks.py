"""The rule that stops a cell early: looks that are declared in advance, and what each of them finds.

All of it is arithmetic on the scores, so any machine finds the same stop. At a look, one interval decides both the
margin and the gap, so neither a pass nor a harm has a second chance to be found by luck.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, lru_cache, partial
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import NDArray

from trysquare.analysis.bounds import Bounds, Margin, NoBounds, Rate, ScoreTest, bounds_of_gap
from trysquare.analysis.verdict import (
    CONFIDENCE,
    FEWEST_RUNS,
    FEWEST_RUNS_A_TASK,
    ByTask,
    Confidence,
    Estimate,
    Floats,
    Over,
    Paired,
    Statistic,
    runs_by_task,
    too_few,
)

MOST_LOOKS = 100
"""A longer matrix has this many, evenly spaced."""
HARDLY = 0.05
"""A cell is given up when its chance of passing at the last look falls below this."""
_CORRECTION = 0.25
"""In runs. Chosen by simulation: with half as much, four runs a side showed a false gap 7% of the time."""
_CORRECTION_WITH_A_BASELINE = 0.5
"""With less, one failed run would be an established harm against a baseline of 20 that never failed."""
_NORMAL = NormalDist()
_STEPS_A_DEVIATION = 20
_FARTHEST_DEVIATIONS = 8
_ROUNDING = 1e-9
_LEAST_P = 1e-15
_LEAST_ERROR = 1e-150

Scores = Sequence[Sequence[float | None]]
"""For each task, the score of each repetition in order. It is None where the run does not count."""
Flags = NDArray[np.bool_]


# The declared rule.


@dataclass(frozen=True)
class StoppingRule:
    """When the looks are taken, and at which levels. It is recorded before the first run."""

    repetitions: tuple[int, ...]
    """How many whole repetitions each look takes."""
    levels: tuple[float, ...]
    """The two-sided confidence level of each look."""

    @classmethod
    def declare(cls, repetitions: int, tasks: int, confidence: Confidence = CONFIDENCE) -> Self:
        """A look after each repetition, from the first that gives a side enough runs for an interval."""
        first = min(repetitions, math.ceil(FEWEST_RUNS / tasks))
        count = min(MOST_LOOKS, repetitions - first + 1)
        sizes = tuple(round(size) for size in np.linspace(first, repetitions, count).tolist())
        if count == 1:
            return cls(sizes, (confidence.level,))
        return cls(sizes, tuple(_level_of(z) for z in critical_values(sizes, confidence.tail)))

    def confidence(self, index: int) -> Confidence:
        return Confidence(self.levels[index])


@lru_cache(maxsize=256)
def critical_values(sizes: tuple[int, ...], tail: float) -> tuple[float, ...]:
    """The z of each look, such that each is the first to be crossed by chance with an equal part of `tail`.

    This is Lan and DeMets's error spending. The sum of the runs is a random walk, and the paths that have not yet
    crossed are carried from look to look as masses on a grid.
    """
    deviations = np.sqrt(np.diff(sizes, prepend=0))
    step = float(deviations.min()) / _STEPS_A_DEVIATION
    half = math.ceil(_FARTHEST_DEVIATIONS * math.sqrt(sizes[-1]) / step)
    grid = np.arange(-half, half + 1) * step
    masses = (grid == 0).astype(float)
    values = []
    for size, deviation in zip(sizes, deviations, strict=True):
        reach = math.floor(_FARTHEST_DEVIATIONS * deviation / step)
        kernel = np.exp(-((np.arange(-reach, reach + 1) * step / deviation) ** 2) / 2)
        masses = np.convolve(masses, kernel / kernel.sum(), mode="same")
        at_or_above = masses[::-1].cumsum()
        boundary = float(np.interp(tail / len(sizes), at_or_above, grid[::-1] - step / 2))
        masses *= np.clip((boundary - grid) / step + 0.5, 0, 1)
        values.append(boundary / math.sqrt(size))
    return tuple(values)


def _level_of(z: float) -> float:
    """The level of a critical value. Its error is rounded down to three figures, so that it can be printed."""
    alpha = 2 * _NORMAL.cdf(-z)
    decimals = 2 - math.floor(math.log10(alpha))
    unit = 10.0**-decimals
    return round(1 - math.floor(alpha / unit) * unit, decimals)


# How a claim stands at a look, and the stop that follows. Each array holds one matrix, or many simulated ones.


class Stop(IntEnum):
    """What a look does with a cell."""

    GO_ON = 0
    PASSED = 1
    """The margin and every mark are met. With neither declared, the gap is established, in either direction."""
    WORSE = 2
    """A harm is established and the margin is not met, or a rate is established below its mark."""
    FUTILE = 3
    """Undecided before the last look, since it can hardly pass any more."""
    EXHAUSTED = 4
    """Undecided at the last look."""


@dataclass(frozen=True, eq=False)
class Standing:
    """How one claim stands: the margin, a mark, or the gap."""

    is_met: Flags
    is_worse: Flags
    may_give_up: Flags
    """False with no interval, or while the figure seen is on the wrong side: `--allow undecided` would pass it."""
    z: Floats
    """By how many standard errors the figure seen favours the claim."""

    @classmethod
    def without_interval(cls) -> Self:
        return cls(np.asarray(False), np.asarray(False), np.asarray(False), np.asarray(0.0))

    @classmethod
    def of_gap(cls, z_from: Callable[[float], Floats], margin: Margin | None, confidence: Confidence) -> Self:
        """The standing of the margin, or else of the gap. `z_from` tests the gap seen against a true one."""
        critical = confidence.z * (1 + _ROUNDING)  # An interval that touches a value does not exclude it.
        if margin is None:
            z = np.abs(z_from(0.0))
            return cls(z > critical, np.asarray(False), np.asarray(True), z)
        sign = 1 if margin.better == "higher" else -1
        z = sign * z_from(margin.worst_gap)
        is_met = z > critical
        return cls(is_met, ~is_met & (sign * z_from(0.0) < -critical), z > 0, z)

    @classmethod
    def of_mark(cls, rate: Rate, mark: float, marks: int, confidence: Confidence) -> Self:
        """Any one of a cell's `marks` can fail it, so that p is multiplied by their number, as Holm's first is."""
        if rate.too_few:
            return cls.without_interval()
        p = rate.chance_of_as_high(mark)
        is_below = 2 * rate.chance_of_as_low(mark) * marks < confidence.alpha
        z = -_NORMAL.inv_cdf(min(max(p, _LEAST_P), 1 - _LEAST_P))
        is_seen_above = rate.value > mark + _ROUNDING
        return cls(
            np.asarray(p <= confidence.tail), np.asarray(is_below), np.asarray(is_seen_above), np.asarray(z)
        )


def z_of_score(test: ScoreTest, true_gap: float) -> Floats:
    """How many standard errors the gap in a rate lies above `true_gap`.

    A rate moves in steps of one run, and both tails count against zero, where no error is left to spare for that.
    So that test has its own continuity correction, without which equal cells showed a gap up to 8% of the time.
    """
    against_zero = _CORRECTION_WITH_A_BASELINE if test.against_baseline else _CORRECTION
    distance = test.distance(true_gap, 0.0 if true_gap else against_zero)
    side = np.sign(_offset(test.gap, true_gap))
    return np.asarray(side * distance / np.maximum(np.sqrt(test.variance(true_gap)), _LEAST_ERROR))


def z_of_interval(gap: Floats, low: Floats, high: Floats, confidence: Confidence, true_gap: float) -> Floats:
    """The same for any other interval, whose ends are taken to lie at the critical value."""
    reach = np.where(true_gap < gap, gap - low, high - gap)
    return np.asarray(_offset(gap, true_gap) / np.maximum(reach / confidence.z, _LEAST_ERROR))


def _offset(gap: Floats, true_gap: float) -> Floats:
    """A gap that differs from the true one by rounding alone is not away from it, even if it has no error."""
    return np.where(np.abs(gap - true_gap) > _ROUNDING * abs(true_gap), gap - true_gap, 0.0)


def stops_at(
    rule: StoppingRule, index: int, standings: Sequence[Standing], baseline: int = 0
) -> NDArray[np.int_]:
    """The `Stop` of each matrix at a look. `baseline` is the repetitions of a reference that does not grow."""
    all_met, any_worse, may_give_up = np.asarray(True), np.asarray(False), np.asarray(True)
    weakest = np.asarray(math.inf)
    for standing in standings:
        all_met = all_met & standing.is_met
        any_worse = any_worse | standing.is_worse
        may_give_up = may_give_up & standing.may_give_up
        weakest = np.minimum(weakest, standing.z)
    if index == len(rule.repetitions) - 1:
        return np.select([all_met, any_worse], [Stop.PASSED, Stop.WORSE], Stop.EXHAUSTED)
    is_futile = may_give_up & (weakest < _futility_bound(rule, index, baseline))
    return np.select([all_met, any_worse, is_futile], [Stop.PASSED, Stop.WORSE, Stop.FUTILE], Stop.GO_ON)


def _futility_bound(rule: StoppingRule, index: int, baseline: int) -> float:
    """The z below which the last look is hardly passed, allowing for all that the true gap may still be.

    The critical values do not count on this bound, so it only lowers the rate of error.
    """
    so_far, most = rule.repetitions[index], rule.repetitions[-1]
    information = so_far / most
    if baseline:
        information *= (baseline + most) / (baseline + so_far)
    return rule.confidence(-1).z * math.sqrt(information) + _NORMAL.inv_cdf(HARDLY) * math.sqrt(
        1 - information
    )


# The looks at one cell.


@dataclass(frozen=True)
class Question:
    """What is asked of a cell. With no margin and no mark, it is whether the criterion has a gap."""

    statistic: Statistic = "mean"
    over: Over = "runs"
    margin: Margin | None = None
    marks: Mapping[str, float] = field(default_factory=dict)
    against_baseline: bool = False
    """Whether every look takes all the runs of the reference, and not just as many repetitions as the cell's."""

    @property
    def is_about_the_gap(self) -> bool:
        return self.margin is not None or not self.marks

    @property
    def fewest_a_task(self) -> int:
        """The score test needs no spread within a task, so a rate can be looked at after one run of each."""
        return 1 if self.statistic == "mean" else FEWEST_RUNS_A_TASK


@dataclass(frozen=True, eq=False)
class Look:
    """One look at one cell. Everything here is at the look's own level."""

    rule: StoppingRule
    index: int
    question: Question
    sides: tuple[ByTask, ByTask]
    """The criterion's values that it takes: the reference's, then the cell's."""
    rates: Mapping[str, Rate]
    """The cell's rate on each metric that has a mark."""
    baseline: int = 0
    """The repetitions of the reference, if it is a baseline."""

    @property
    def number(self) -> int:
        return self.index + 1

    @property
    def repetitions(self) -> int:
        return self.rule.repetitions[self.index]

    @cached_property
    def confidence(self) -> Confidence:
        return self.rule.confidence(self.index)

    @property
    def gap(self) -> float | None:
        """The gap that was seen. It is None when no task has runs on both sides."""
        return self._paired.gap if self._paired.tasks else None

    @cached_property
    def bounds(self) -> Bounds | NoBounds:
        """The gaps that are still possible. They reach zero unless the corrected test excludes it."""
        bounds = self._uncorrected_bounds
        if isinstance(bounds, NoBounds) or self.is_gap_established:
            return bounds
        return Bounds(min(bounds.low, 0.0), max(bounds.high, 0.0))

    @property
    def is_gap_established(self) -> bool:
        """Whether the bounds exclude zero."""
        return bool(self._standing_of_gap(None).is_met)

    @property
    def is_margin_met(self) -> bool:
        return self.question.margin is not None and bool(self._standing_of_gap(self.question.margin).is_met)

    @cached_property
    def stop(self) -> Stop:
        standings = []
        if self.question.is_about_the_gap:
            standings.append(self._standing_of_gap(self.question.margin))
        judged = sum(not rate.too_few for rate in self.rates.values())
        for metric, mark in self.question.marks.items():
            standings.append(Standing.of_mark(self.rates[metric], mark, judged, self.confidence))
        # A mark rests on the cell's runs alone, so a baseline brings it no nearer to its end.
        baseline = 0 if self.question.marks else self.baseline
        return Stop(int(stops_at(self.rule, self.index, standings, baseline)))

    @cached_property
    def _paired(self) -> Paired:
        return Paired.of(*self.sides, self.question.statistic)

    @cached_property
    def _uncorrected_bounds(self) -> Bounds | NoBounds:
        question = self.question
        return bounds_of_gap(
            *self.sides,
            question.statistic,
            question.over,
            self.confidence,
            against_baseline=question.against_baseline,
            fewest_a_task=question.fewest_a_task,
        )

    def _standing_of_gap(self, margin: Margin | None) -> Standing:
        """The score test is asked directly, since its bounds are found by asking it eighty times."""
        question, (reference, cell) = self.question, self.sides
        if too_few(runs_by_task(reference), runs_by_task(cell), question.over, question.fewest_a_task):
            return Standing.without_interval()
        if question.statistic == "mean" and question.over == "runs":
            z_from = partial(z_of_score, ScoreTest.of(self._paired, question.against_baseline))
        elif isinstance(bounds := self._uncorrected_bounds, Bounds):
            gap, low, high = np.array([self._paired.gap, bounds.low, bounds.high])
            z_from = partial(z_of_interval, gap, low, high, self.confidence)
        else:
            return Standing.without_interval()
        return Standing.of_gap(z_from, margin, self.confidence)


def take_looks(
    rule: StoppingRule,
    question: Question,
    reference: Scores | None,
    cell: Scores,
    marked: Mapping[str, Scores] | None = None,
) -> tuple[Look, ...]:
    """Every look that these scores allow, up to the one that stops the cell. Later scores change none of them.

    Each task's scores end before its first run that is not scored yet, and a baseline is given whole. `reference` is
    None for a cell that is judged alone. `marked` holds the cell's scores on each metric that has a mark.
    """
    marked = marked or {}
    growing = [cell, *marked.values()]
    if reference is not None and not question.against_baseline:
        growing.append(reference)
    whole = min(_whole_repetitions(scores) for scores in growing)
    baseline = _whole_repetitions(reference) if reference and question.against_baseline else 0
    looks = []
    for index, repetitions in enumerate(rule.repetitions):
        if repetitions > whole:
            break
        before = _counted(reference or [()] * len(cell), None if question.against_baseline else repetitions)
        rates = {}
        for metric in question.marks:
            rates[metric] = Rate.of(_counted(marked[metric], repetitions), question.over)
        look = Look(rule, index, question, (before, _counted(cell, repetitions)), rates, baseline)
        looks.append(look)
        if look.stop is not Stop.GO_ON:
            break
    return tuple(looks)


def gap_to_a_baseline(baseline: ByTask, cell: ByTask, confidence: Confidence) -> Estimate:
    """A gap in a rate on these very tasks, judged once as a look would judge it.

    Resampling finds no noise in a few runs that agree, and takes a few failures of the baseline for a gap.
    """
    rule = StoppingRule((max(runs_by_task(cell)),), (confidence.level,))
    look = Look(rule, 0, Question(against_baseline=True), (baseline, cell), {})
    paired = Paired.of(baseline, cell, "mean")
    if isinstance(look.bounds, NoBounds):
        return Estimate(paired.gap, reason=look.bounds.reason)
    z = float(z_of_score(ScoreTest.of(paired, against_baseline=True), 0.0))
    return Estimate(paired.gap, look.bounds.low, look.bounds.high, max(2 * _NORMAL.cdf(-abs(z)), _LEAST_P))


def _whole_repetitions(scores: Scores) -> int:
    return min((len(task) for task in scores), default=0)


def _counted(scores: Scores, repetitions: int | None) -> ByTask:
    """For each task, the values that count among its first repetitions."""
    counted = []
    for task in scores:
        counted.append([float(score) for score in task[:repetitions] if score is not None])
    return counted
