"""The confidence level, and the bootstrap interval that makes a gap established or inconclusive."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import NormalDist
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from trysquare.limits import CONFIDENCE_LEVEL, FEWEST_TASKS

FEWEST_RUNS = 4
FEWEST_RUNS_A_TASK = 2
_NUMBERS_AT_ONCE = 3_000_000
_FARTHEST_T = 50
_ROUNDING_ERROR = 1e-13
"""Sums of floats that should cancel leave up to this share of their size, which must not read as a gap."""

Floats = NDArray[np.float64]
Statistic = Literal["mean", "median"]
Over = Literal["runs", "tasks"]
ByTask = Sequence[Sequence[float]]
"""A cell's values: for each task, those of its runs in repetition order."""
_Shape = tuple[tuple[int, int], ...]
"""For each sample, how many values it has and how many a draw takes."""


@dataclass(frozen=True)
class Confidence:
    """The two-sided confidence level of every interval, test and bound."""

    level: float

    def __post_init__(self) -> None:
        if not 0 < self.alpha < 1:
            raise ValueError(f"A confidence level lies between 0 and 1, and {self.level} does not.")

    @property
    def alpha(self) -> float:
        """The chance of a false alarm. It is rounded, since the subtraction's error could move a percentile."""
        return round(1 - self.level, 12)

    @property
    def tail(self) -> float:
        """The chance that is left on each side of an interval."""
        return self.alpha / 2

    @property
    def percent(self) -> str:
        """The level in words, such as `99%`."""
        return f"{self.level * 100:.10g}%"

    @cached_property
    def z(self) -> float:
        """How many standard errors a normal interval reaches on each side."""
        return NormalDist().inv_cdf(1 - self.tail)

    def t(self, freedom: float) -> float:
        """How many standard errors Student's interval reaches on each side."""
        values, within = _student(freedom, _FARTHEST_T)
        if self.level > within[-2]:  # A strict level with little freedom lies beyond the usual table.
            values, within = _student(freedom, math.inf)
        return float(np.interp(self.level, within, values))


CONFIDENCE = Confidence(CONFIDENCE_LEVEL)


@dataclass(frozen=True)
class Estimate:
    """A figure with its interval. Without an interval, `reason` says why there is none."""

    value: float
    low: float | None = None
    high: float | None = None
    p: float | None = None
    reason: str = ""

    @property
    def established(self) -> bool:
        """Whether the interval excludes zero. One that touches zero does not."""
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high

    @property
    def opposite(self) -> "Estimate":
        """The same gap, seen from its other side. Taking it from zero never gives a negative zero."""
        if self.low is None or self.high is None:
            return Estimate(0 - self.value, p=self.p, reason=self.reason)
        return Estimate(0 - self.value, 0 - self.high, 0 - self.low, self.p)


@dataclass(frozen=True, eq=False)
class Paired:
    """The runs of two cells, on each task that both have runs of."""

    before: list[Floats]
    after: list[Floats]
    statistic: Statistic

    @classmethod
    def of(cls, reference: ByTask, cell: ByTask, statistic: Statistic) -> Self:
        before, after = [], []
        for in_reference, in_cell in zip(reference, cell, strict=True):
            if len(in_reference) and len(in_cell):
                before.append(np.asarray(in_reference, dtype=float))
                after.append(np.asarray(in_cell, dtype=float))
        return cls(before, after, statistic)

    @property
    def tasks(self) -> int:
        return len(self.before)

    @property
    def runs(self) -> int:
        """The number of runs on the side that has fewer."""
        return min(run_count(self.before), run_count(self.after))

    @cached_property
    def figures(self) -> tuple[Floats, Floats]:
        """Each task's statistic, in the reference and in the cell."""
        return _task_figures(self.before, self.statistic), _task_figures(self.after, self.statistic)

    @property
    def gaps(self) -> Floats:
        before, after = self.figures
        return after - before

    @property
    def gap(self) -> float:
        """The mean of the tasks' gaps, which is zero if they cancel."""
        mean = float(self.gaps.mean())
        return mean if abs(mean) > _ROUNDING_ERROR * float(np.abs(self.gaps).max()) else 0.0


@dataclass(frozen=True)
class Resampling:
    """The bootstrap, in NumPy, on the very stream that Python's `random.Random(seed).choices` would use."""

    draws: int
    seed: int
    confidence: Confidence

    def of(self, samples: Sequence[Floats], statistic: Statistic, fewer: int = 0) -> list[Floats]:
        """Each sample's statistic in every draw. A draw takes from each sample in turn, `fewer` than it has."""
        shape = tuple((len(sample), len(sample) - fewer) for sample in samples)
        if self.draws * run_count(samples) <= _NUMBERS_AT_ONCE:
            drawn = []
            for place, sample in enumerate(samples):
                drawn.append(_remembered_draws(self, shape, place, tuple(sample), statistic).copy())
            return drawn
        chunks: list[list[Floats]] = [[] for _ in samples]
        for picks in _picks(self, shape):
            for place, sample in enumerate(samples):
                chunks[place].append(summarise(sample[picks[place]], statistic))
        return [np.concatenate(parts) for parts in chunks]

    def interval(self, draws: Floats) -> tuple[float, float]:
        """The percentiles of the draws that leave out a tail on each side."""
        ordered, count, tail = np.sort(draws), len(draws), self.confidence.tail
        low = ordered[int(tail * count)]
        high = ordered[min(count - 1, int((1 - tail) * count))]
        return float(low), float(high)


def summarise(rows: Floats, statistic: Statistic) -> Floats:
    """The statistic along the last axis. Sorting is several times faster than `np.median` on short rows."""
    size = rows.shape[-1]
    if statistic == "mean":
        return np.asarray(rows.sum(axis=-1) / size)
    ordered = np.sort(rows, axis=-1)
    return np.asarray((ordered[..., (size - 1) // 2] + ordered[..., size // 2]) / 2)


def runs_by_task(cell: ByTask | Sequence[Floats]) -> list[int]:
    return [len(values) for values in cell]


def run_count(cell: ByTask | Sequence[Floats]) -> int:
    return sum(runs_by_task(cell))


def tasks_with_runs(cell: ByTask) -> list[Floats]:
    return [np.asarray(values, dtype=float) for values in cell if len(values)]


def mean_over_tasks(cell: ByTask, statistic: Statistic) -> float | None:
    """A cell's figure. Every task that has runs weighs the same, however many it has."""
    samples = tasks_with_runs(cell)
    return float(_task_figures(samples, statistic).mean()) if samples else None


def estimate(cell: ByTask, statistic: Statistic, resampling: Resampling) -> Estimate | None:
    """A cell's figure, with its interval. It is None when the cell has no run."""
    value = mean_over_tasks(cell, statistic)
    if value is None:
        return None
    samples = tasks_with_runs(cell)
    if run_count(samples) < FEWEST_RUNS or min(runs_by_task(samples)) < FEWEST_RUNS_A_TASK:
        return Estimate(value)
    draws = resampling.of(samples, statistic, fewer=1 if len(samples) > 1 else 0)
    low, high = resampling.interval(np.mean(draws, axis=0))
    return Estimate(value, low, high)


def gap(
    reference: ByTask, cell: ByTask, statistic: Statistic, resampling: Resampling, over: Over = "runs"
) -> Estimate | None:
    """The mean over tasks of the cell's statistic less the reference's. It is None when no task has both."""
    paired = Paired.of(reference, cell, statistic)
    if not paired.tasks:
        return None
    values = np.concatenate(paired.before + paired.after)
    negligible = _ROUNDING_ERROR * float(np.abs(values).max())
    value = float(paired.gaps.mean())
    if abs(value) <= negligible:
        value = 0.0
    reason = too_few(runs_by_task(reference), runs_by_task(cell), over)
    if reason:
        return Estimate(value, reason=reason)

    if over == "tasks":
        [means] = resampling.of([paired.gaps], "mean", fewer=1)
        draws, least_p = _as_student(means - value, value, paired.tasks - 1, resampling.confidence)
        orderings = 2**paired.tasks
    else:
        draws, least_p = _within_tasks(paired, resampling, value)
        orderings = 1
        for before, after in zip(paired.before, paired.after, strict=True):
            orderings *= math.comb(len(before) + len(after), len(after))
    draws = np.where(np.abs(draws) > negligible, draws, 0.0)
    if statistic == "mean" and ((values == 0) | (values == 1)).all():
        draws = draws.clip(-1, 1)

    smaller_side = min(np.count_nonzero(draws <= 0), np.count_nonzero(draws >= 0)) / len(draws)
    p = min(1.0, max(2 * smaller_side, least_p, 2 / orderings, 2 / (len(draws) + 1)))
    low, high = resampling.interval(draws)
    return Estimate(value, low, high, float(p))


def holm(raw: Sequence[float]) -> list[float]:
    """Holm's adjustment of p values for their number, in the order given."""
    adjusted = [0.0] * len(raw)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(raw)), key=raw.__getitem__)):
        highest = min(1.0, max(highest, (len(raw) - rank) * raw[index]))
        adjusted[index] = highest
    return adjusted


def too_few(
    reference: Sequence[int], cell: Sequence[int], over: Over, fewest_a_task: int = FEWEST_RUNS_A_TASK
) -> str:
    """Why these numbers of runs, one for each task, give no interval. It is empty when they give one."""
    if min(sum(reference), sum(cell)) < FEWEST_RUNS:
        return f"fewer than {FEWEST_RUNS} runs on a side"
    if over == "tasks":
        if np.count_nonzero(np.minimum(reference, cell)) < FEWEST_TASKS:
            return f"fewer than {FEWEST_TASKS} tasks have runs on both sides"
    elif min(*reference, *cell) < fewest_a_task:
        too_few_runs = "no run" if fewest_a_task == 1 else f"fewer than {fewest_a_task} runs"
        return f"{too_few_runs} of a task on a side"
    return ""


def _task_figures(samples: Sequence[Floats], statistic: Statistic) -> Floats:
    return np.array([summarise(sample, statistic) for sample in samples])


def _within_tasks(paired: Paired, resampling: Resampling, value: float) -> tuple[Floats, float]:
    """Resamples the runs of each task. Returns the draws of the gap, and the least p that they support."""
    samples: list[Floats] = []
    for before, after in zip(paired.before, paired.after, strict=True):
        samples += [before, after]
    if paired.tasks == 1:
        before, after = resampling.of(samples, paired.statistic)
        return after - before, 0
    # Drawing n of n runs understates a small sample's spread by (n-1)/n. Drawing n-1 does not.
    drawn = np.array(resampling.of(samples, paired.statistic, fewer=1))
    draws: Floats = (drawn[1::2] - drawn[::2]).mean(axis=0)
    variances = drawn.var(axis=1)
    if not variances.any():
        return draws, 0
    # The degrees of freedom are Welch and Satterthwaite's.
    shares = variances / variances.sum()
    freedom = 1 / float((shares**2 / (np.array(runs_by_task(samples)) - 1)).sum())
    return _as_student(draws - draws.mean(), value, freedom, resampling.confidence)


def _as_student(errors: Floats, value: float, freedom: float, confidence: Confidence) -> tuple[Floats, float]:
    """Draws around the value, stretched as Student's t stretches a normal interval, and the p of that t.

    The spread is itself an estimate. With few runs, resampling also gives p values that are too small.
    """
    draws = value + errors * confidence.t(freedom) / confidence.z
    spread = float(errors.std())
    if not spread:
        return draws, 0
    values, within = _student(freedom, _FARTHEST_T)
    return draws, 1 - float(np.interp(abs(value / spread), values, within))


@lru_cache(maxsize=64)
def _student(freedom: float, farthest: float) -> tuple[Floats, Floats]:
    """Rising values of t, and the chance of lying within each of zero. NumPy has no such table."""
    # With t = sqrt(freedom) tan(angle), the density is a power of the angle's cosine.
    widest = math.atan(farthest / math.sqrt(freedom))
    angles = np.append(np.linspace(0, widest, 2000), math.pi / 2)
    masses = np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1) * np.diff(angles)
    return math.sqrt(freedom) * np.tan(angles[1:]), masses.cumsum() / masses.sum()


def _picks(resampling: Resampling, shape: _Shape) -> Iterator[list[NDArray[np.intp]]]:
    """Yields a chunk of draws at a time: for each sample, the indices that each draw takes from it."""
    *key, position = random.Random(resampling.seed).getstate()[1]
    generator = np.random.RandomState(0)
    generator.set_state(("MT19937", np.array(key, dtype=np.uint32), position, 0, 0.0))
    width = sum(taken for _, taken in shape)
    step = max(1, _NUMBERS_AT_ONCE // width)
    for done in range(0, resampling.draws, step):
        uniform = generator.random_sample((min(step, resampling.draws - done), width))
        picks = []
        start = 0
        for size, taken in shape:
            picks.append((uniform[:, start : start + taken] * size).astype(np.intp))
            start += taken
        yield picks


@lru_cache(maxsize=4)
def _remembered_picks(resampling: Resampling, shape: _Shape) -> list[NDArray[np.intp]]:
    """Every interval starts the same stream afresh, so samples of the same sizes share their picks."""
    (all_at_once,) = _picks(resampling, shape)
    return all_at_once


@lru_cache(maxsize=16)
def _remembered_draws(
    resampling: Resampling, shape: _Shape, place: int, sample: tuple[float, ...], statistic: Statistic
) -> Floats:
    """The reference is drawn in the same way for each cell that is compared with it."""
    return summarise(np.array(sample)[_remembered_picks(resampling, shape)[place]], statistic)
