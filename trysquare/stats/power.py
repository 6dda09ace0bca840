"""The chance that the verdict rule establishes a true effect, and the size that it takes."""

import math
from collections.abc import Callable
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from trysquare.stats.resample import Floats, Resampling, Statistic
from trysquare.stats.verdict import FEWEST_RUNS, ByTask, Z, gap

LIKELY = 0.8
_ENUMERATED_UP_TO = 200
_TRIALS = 400


def of_rates(baseline: float, effect: float, runs: int) -> float:
    """Exact over every pair of counts, with the bootstrap at its limit of endless draws."""
    target = min(1.0, max(0.0, baseline + effect))
    if runs < FEWEST_RUNS:
        return 0.0
    if runs > _ENUMERATED_UP_TO:
        spread = math.sqrt((baseline * (1 - baseline) + target * (1 - target)) / runs)
        return NormalDist().cdf(abs(effect) / spread - Z) if spread else float(effect != 0)
    before, after = _binomial(runs, np.array([baseline, target]))
    rises = _rises(runs)
    return float(before @ (rises if effect >= 0 else rises.T) @ after)


def of_pilot(reference: ByTask, cell: ByTask, statistic: Statistic, runs: int, over_tasks: bool) -> float:
    """Simulated: new matrices drawn from a pilot's runs, each put through the verdict rule."""
    generator, resampling = np.random.default_rng(runs), Resampling(500, runs)
    truth = gap(reference, cell, statistic, resampling)
    pairs = [pair for pair in zip(reference, cell, strict=True) if len(pair[0]) and len(pair[1])]
    found = 0
    for _ in range(_TRIALS if truth else 0):
        tasks = [pairs[i] for i in generator.integers(len(pairs), size=len(pairs))] if over_tasks else pairs
        before, after = ([generator.choice(pair[side], runs).tolist() for pair in tasks] for side in (0, 1))
        trial = gap(before, after, statistic, resampling, "tasks" if over_tasks else "runs")
        found += bool(trial and truth and trial.established and trial.value * truth.value > 0)
    return found / _TRIALS


def runs_needed(power: Callable[[int], float], most: int, exact_up_to: int = 0) -> int | None:
    """The fewest runs that make an effect likely to be established. Power is not monotonic in small N."""
    low = 1
    for runs in range(2, min(exact_up_to, most) + 1):
        if power(low := runs) >= LIKELY:
            return runs
    high = low
    while power(high := min(most, 2 * high)) < LIKELY:
        if (low := high) == most:
            return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if power(middle) >= LIKELY else (middle, high)
    return high


def smallest_likely_gap(runs: int) -> float | None:
    """For a rate, between two that lie either side of 50%, where a gap is hardest to establish."""
    gaps = (points / 100 for points in range(1, 101))
    return next((each for each in gaps if of_rates((1 - each) / 2, each, runs) >= LIKELY), None)


@lru_cache(maxsize=4)
def _rises(runs: int) -> Floats:
    """Whether a rise is established, for each count of the reference (rows) and of the cell (columns)."""
    drawn = _binomial(runs, np.arange(runs + 1) / runs)
    not_above: Floats = drawn @ drawn.cumsum(axis=1).T
    return (not_above <= 0.025).astype(float)


def _binomial(runs: int, rates: Floats) -> Floats:
    counts = np.arange(runs + 1)
    ways = np.array([float(math.comb(runs, count)) for count in range(runs + 1)])
    return np.asarray(ways * rates[:, None] ** counts * (1 - rates[:, None]) ** (runs - counts))
