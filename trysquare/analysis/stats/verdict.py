"""Gaps, their intervals, and the two states of a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from trysquare.analysis.stats import student
from trysquare.analysis.stats.resample import Floats, Resampling, Statistic, bounds, summarise
from trysquare.limits import FEWEST_TASKS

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
    p = student.p_value(value / spread, freedom) if spread else 0
    return value + errors * student.critical_value(freedom) / Z, p
