"""Gaps, their intervals, and the two states of a verdict."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from trysquare.limits import FEWEST_TASKS

# MERGED The bootstrap, in NumPy, on the very stream that Python's `random.Random(seed).choices` would use.


Floats = NDArray[np.float64]
Statistic = Literal["mean", "median"]
_Shape = tuple[tuple[int, int], ...]
_NUMBERS_AT_ONCE = 3_000_000


@dataclass(frozen=True)
class Resampling:
    draws: int
    seed: int

    def of(self, samples: Sequence[Floats], statistic: Statistic, fewer: int = 0) -> list[Floats]:
        """Each sample's statistic in every draw. A draw takes from each sample in turn, `fewer` than it has."""
        shape = tuple((len(sample), len(sample) - fewer) for sample in samples)
        if self.draws * sum(map(len, samples)) <= _NUMBERS_AT_ONCE:
            return [
                _remembered_draws(self, shape, place, tuple(sample), statistic).copy()
                for place, sample in enumerate(samples)
            ]
        chunks = [
            [summarise(sample[picks], statistic) for sample, picks in zip(samples, chunk, strict=True)]
            for chunk in _picks(self, shape)
        ]
        return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]


def summarise(rows: Floats, statistic: Statistic) -> Floats:
    """The statistic along the last axis. Sorting is several times faster than `np.median` on short rows."""
    size = rows.shape[-1]
    if statistic == "mean":
        return np.asarray(rows.sum(axis=-1) / size)
    ordered = np.sort(rows, axis=-1)
    return np.asarray((ordered[..., (size - 1) // 2] + ordered[..., size // 2]) / 2)


def bounds(draws: Floats) -> tuple[float, float]:
    ordered, count = np.sort(draws), len(draws)
    return float(ordered[int(0.025 * count)]), float(ordered[min(count - 1, int(0.975 * count))])


def _picks(resampling: Resampling, shape: _Shape) -> Iterator[list[NDArray[np.intp]]]:
    *key, position = random.Random(resampling.seed).getstate()[1]
    generator = np.random.RandomState(0)
    generator.set_state(("MT19937", np.array(key, dtype=np.uint32), position, 0, 0.0))
    edges = np.cumsum([0, *(taken for _, taken in shape)])
    step = max(1, _NUMBERS_AT_ONCE // int(edges[-1]))
    for done in range(0, resampling.draws, step):
        uniform = generator.random_sample((min(step, resampling.draws - done), int(edges[-1])))
        yield [
            (uniform[:, start : start + taken] * size).astype(np.intp)
            for start, (size, taken) in zip(edges, shape, strict=False)
        ]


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


# MERGED Student's t law, integrated numerically, since NumPy has none.


_FARTHEST_T = 50


def critical_value(freedom: float) -> float:
    """The t that a 95% interval reaches on each side."""
    t, within = _law(freedom)
    return float(np.interp(0.95, within, t))


def p_value(observed: float, freedom: float) -> float:
    """The chance of a t at least this far from zero, on either side."""
    t, within = _law(freedom)
    return 1 - float(np.interp(abs(observed), t, within))


@lru_cache(maxsize=64)
def _law(freedom: float) -> tuple[Floats, Floats]:
    """Rising values of t, and the chance of lying within each of zero."""
    # With t = sqrt(freedom) tan(angle), the density is a power of the angle's cosine.
    widest = math.atan(_FARTHEST_T / math.sqrt(freedom))
    angles = np.append(np.linspace(0, widest, 2000), math.pi / 2)
    masses = np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1) * np.diff(angles)
    return math.sqrt(freedom) * np.tan(angles[1:]), masses.cumsum() / masses.sum()


FEWEST_RUNS = 4
FEWEST_RUNS_A_TASK = 2
Z = NormalDist().inv_cdf(0.975)

Over = Literal["runs", "tasks"]
ByTask = Sequence[Sequence[float]]
"""A cell's values: for each task, those of its runs in repetition order."""


@dataclass(frozen=True)
class Estimate:
    """Without an interval, `reason` says why there is none."""

    value: float
    low: float | None = None
    high: float | None = None
    p: float | None = None
    reason: str = ""

    @property
    def established(self) -> bool:
        """An interval that touches zero does not exclude it."""
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high


def mean_over_tasks(cell: ByTask, statistic: Statistic) -> float | None:
    """A cell's figure. Every task that has runs weighs the same, however many it has."""
    figures = [summarise(np.asarray(values, dtype=float), statistic) for values in cell if len(values)]
    return float(np.mean(figures)) if figures else None


def level(cell: ByTask, statistic: Statistic, resampling: Resampling) -> Estimate | None:
    """A cell's figure, with its interval."""
    if (value := mean_over_tasks(cell, statistic)) is None:
        return None
    samples = [np.asarray(values, dtype=float) for values in cell if len(values)]
    if sum(map(len, samples)) < FEWEST_RUNS or min(map(len, samples)) < FEWEST_RUNS_A_TASK:
        return Estimate(value)
    draws = resampling.of(samples, statistic, fewer=int(len(samples) > 1))
    return Estimate(value, *bounds(np.mean(draws, axis=0)))


def gap(
    reference: ByTask,
    cell: ByTask,
    statistic: Statistic,
    resampling: Resampling,
    over: Over = "runs",
) -> Estimate | None:
    """The mean over tasks of the cell's statistic less the reference's. None when no task has both."""
    pairs = [
        (np.asarray(before, dtype=float), np.asarray(after, dtype=float))
        for before, after in zip(reference, cell, strict=True)
        if len(before) and len(after)
    ]
    if not pairs:
        return None
    samples = [sample for pair in pairs for sample in pair]
    # Sums of floats that should cancel leave dust, and dust must not count as excluding zero.
    dust = 1e-13 * max(float(np.abs(sample).max()) for sample in samples)
    gaps = np.array([summarise(after, statistic) - summarise(before, statistic) for before, after in pairs])
    value = float(gaps.mean()) if abs(gaps.mean()) > dust else 0.0
    if reason := too_few([*map(len, reference)], [*map(len, cell)], over):
        return Estimate(value, reason=reason)
    if over == "tasks":
        draws, least = _as_student(resampling.of([gaps], "mean", fewer=1)[0] - value, value, len(gaps) - 1)
        orderings = 2 ** len(gaps)
    else:
        draws, least = _within_tasks(samples, statistic, resampling, value)
        orderings = math.prod(math.comb(len(before) + len(after), len(after)) for before, after in pairs)
    draws = np.where(np.abs(draws) > dust, draws, 0.0)
    if statistic == "mean" and all(((sample == 0) | (sample == 1)).all() for sample in samples):
        draws = draws.clip(-1, 1)
    smaller_side = min(np.count_nonzero(draws <= 0), np.count_nonzero(draws >= 0)) / len(draws)
    p = min(1.0, max(2 * smaller_side, least, 2 / orderings, 2 / (len(draws) + 1)))
    return Estimate(value, *bounds(draws), float(p))


def holm(raw: Sequence[float]) -> list[float]:
    adjusted, highest = [0.0] * len(raw), 0.0
    for rank, index in enumerate(sorted(range(len(raw)), key=raw.__getitem__)):
        adjusted[index] = highest = min(1.0, max(highest, (len(raw) - rank) * raw[index]))
    return adjusted


def too_few(reference: Sequence[int], cell: Sequence[int], over: Over) -> str:
    """Why these numbers of runs, one for each task, give no interval. Empty when they give one."""
    if min(sum(reference), sum(cell)) < FEWEST_RUNS:
        return f"fewer than {FEWEST_RUNS} runs on a side"
    if over == "tasks":
        paired = sum(bool(before and after) for before, after in zip(reference, cell, strict=True))
        return f"fewer than {FEWEST_TASKS} tasks have runs on both sides" if paired < FEWEST_TASKS else ""
    if min(*reference, *cell) < FEWEST_RUNS_A_TASK:
        return f"fewer than {FEWEST_RUNS_A_TASK} runs of a task on a side"
    return ""


def _within_tasks(
    samples: Sequence[Floats], statistic: Statistic, resampling: Resampling, value: float
) -> tuple[Floats, float]:
    """The draws, and the least p that they support. `samples` alternate between the reference and the cell."""
    if len(samples) == 2:
        before, after = resampling.of(samples, statistic)
        return after - before, 0
    # Drawing n of n runs understates a small sample's spread by (n-1)/n. Drawing n-1 does not.
    drawn = np.array(resampling.of(samples, statistic, fewer=1))
    draws: Floats = (drawn[1::2] - drawn[::2]).mean(axis=0)
    variances = drawn.var(axis=1)
    if not variances.any():
        return draws, 0
    shares = variances / variances.sum()
    freedom = 1 / float((shares**2 / [len(sample) - 1 for sample in samples]).sum())
    return _as_student(draws - draws.mean(), value, freedom)


def _as_student(errors: Floats, value: float, freedom: float) -> tuple[Floats, float]:
    """Draws around the value, stretched as Student's t stretches a normal interval, and the p of that t.

    The spread is itself an estimate. With few runs, resampling also gives p values that are too small.
    """
    spread = float(errors.std())
    p = p_value(value / spread, freedom) if spread else 0
    return value + errors * critical_value(freedom) / Z, p
