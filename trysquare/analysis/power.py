"""The chance that the verdict rule establishes a true effect, and the size that it takes."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from trysquare.analysis import verdict
from trysquare.analysis.bounds import Margin, bounds_of_gap, reach_over_tasks, score_variance
from trysquare.analysis.verdict import ByTask, Floats, Over, Resampling, Statistic, Z, gap, too_few

LIKELY = 0.8
_ENUMERATED_UP_TO = 200
_TRIALS = 400
_SIMULATED_TASKS = 40_000


@dataclass(frozen=True)
class Size:
    """How large a matrix is for each cell, and what its verdict resamples."""

    repetitions: int
    tasks: int = 1
    over: Over = "runs"

    @property
    def why_no_interval(self) -> str:
        runs = [self.repetitions] * self.tasks
        return too_few(runs, runs, self.over)


def of_rates(baseline: float, effect: float, size: Size) -> float:
    """The chance of establishing an effect on a rate, where every task has that baseline and that effect."""
    target = min(1.0, max(0.0, baseline + effect))
    if size.why_no_interval:
        return 0.0
    if size.tasks > 1:
        return _on_several_tasks(baseline, target, size)
    return _on_one_task(baseline, target, size.repetitions)


def _on_several_tasks(baseline: float, target: float, size: Size) -> float:
    """Simulated, with the t test that the stretched draws of the verdict come to."""
    generator, runs = np.random.default_rng(size.repetitions), size.repetitions
    shape = (max(_TRIALS, _SIMULATED_TASKS // size.tasks), size.tasks)
    before, after = (generator.binomial(runs, rate, shape) / runs for rate in (baseline, target))
    gaps = after - before
    if size.over == "tasks":
        variance = gaps.var(axis=1, ddof=1) / size.tasks
        critical = np.asarray(verdict.critical_value(size.tasks - 1))
    else:
        rates = np.hstack([before, after])
        parts = rates * (1 - rates) / (runs - 1) / size.tasks**2
        variance = parts.sum(axis=1)
        freedom = (runs - 1) * variance**2 / np.maximum((parts**2).sum(axis=1), np.finfo(float).tiny)
        known = np.geomspace(1, 2 * size.tasks * runs, 20)
        critical = np.interp(freedom, known, [verdict.critical_value(each) for each in known])
    in_the_right_direction = gaps.mean(axis=1) * (1 if target >= baseline else -1)
    return float(np.mean(in_the_right_direction > critical * np.sqrt(variance)))


def _on_one_task(baseline: float, target: float, runs: int) -> float:
    """Exact over every pair of counts, with the bootstrap at its limit of endless draws."""
    effect = target - baseline
    if runs > _ENUMERATED_UP_TO:
        spread = math.sqrt((baseline * (1 - baseline) + target * (1 - target)) / runs)
        return NormalDist().cdf(abs(effect) / spread - Z) if spread else float(effect != 0)
    before, after = binomial(runs, np.array([baseline, target]))
    rises = _rises(runs)
    return float(before @ (rises if effect >= 0 else rises.T) @ after)


def of_pilot(reference: ByTask, cell: ByTask, statistic: Statistic, runs: int, over: Over) -> float:
    """Simulated: new matrices drawn from a pilot's runs, each put through the verdict rule."""
    generator, resampling = np.random.default_rng(runs), Resampling(500, runs)
    truth = gap(reference, cell, statistic, resampling)
    pairs = [pair for pair in zip(reference, cell, strict=True) if len(pair[0]) and len(pair[1])]
    found = 0
    for _ in range(_TRIALS if truth else 0):
        tasks = (
            [pairs[i] for i in generator.integers(len(pairs), size=len(pairs))] if over == "tasks" else pairs
        )
        before, after = ([generator.choice(pair[side], runs).tolist() for pair in tasks] for side in (0, 1))
        trial = gap(before, after, statistic, resampling, over)
        found += bool(trial and truth and trial.established and trial.value * truth.value > 0)
    return found / _TRIALS


def runs_needed(power: Callable[[int], float], most: int, exact_up_to: int = 0) -> int | None:
    """The fewest runs that make an effect likely to be established. Power is not monotonic in small N."""
    low = 1
    for runs in range(1, min(max(exact_up_to, 1), most) + 1):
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


def smallest_likely_gap(size: Size) -> float | None:
    """For a rate, between two that lie either side of 50%, where a gap is hardest to establish."""
    gaps = [points / 100 for points in range(1, 101)]
    first = bisect_left(gaps, True, key=lambda each: of_rates((1 - each) / 2, each, size) >= LIKELY)
    return gaps[first] if first < len(gaps) else None


@lru_cache(maxsize=4)
def _rises(runs: int) -> Floats:
    """Whether a rise is established, for each count of the reference (rows) and of the cell (columns)."""
    drawn = binomial(runs, np.arange(runs + 1) / runs)
    not_above: Floats = drawn @ drawn.cumsum(axis=1).T
    return (not_above <= 0.025).astype(float)


def binomial(runs: int, rates: Floats) -> Floats:
    """For each rate, the chance of each count from none to `runs`."""
    counts = np.arange(runs + 1)
    ways = np.array([float(math.comb(runs, count)) for count in range(runs + 1)])
    return np.asarray(ways * rates[:, None] ** counts * (1 - rates[:, None]) ** (runs - counts))


# MERGED The claim that a cell is no worse than the reference by a margin, and the size that it takes.


_MARGIN_SIMULATED_TASKS = 20_000
_FEWEST_TRIALS = 200


def chance_for_a_rate(rate: float, margin: Margin, size: Size) -> float:
    """The chance that a change with no effect is established no worse, where every task has this rate.

    Such a change is as likely to look better as worse, so the margin's direction does not matter.
    """
    if size.why_no_interval:
        return 0.0
    runs = size.repetitions
    if size.tasks == 1 and runs <= _ENUMERATED_UP_TO:
        before, after = (counts.reshape(-1, 1) / runs for counts in np.indices((runs + 1, runs + 1)))
        [chances] = binomial(runs, np.array([rate]))
        return float(np.outer(chances, chances).ravel() @ _passes(before, after, margin.amount, size))
    trials = max(_FEWEST_TRIALS, _MARGIN_SIMULATED_TASKS // size.tasks)
    before, after = np.random.default_rng(runs).binomial(runs, rate, (2, trials, size.tasks)) / runs
    return float(_passes(before, after, margin.amount, size).mean())


def chance_from_a_pilot(reference: ByTask, statistic: Statistic, margin: Margin, size: Size) -> float:
    """The same chance, simulated by drawing both cells from a pilot's reference runs."""
    generator = np.random.default_rng(size.repetitions)
    pilot = [np.asarray(values, dtype=float) for values in reference if len(values)]
    passed = 0
    for _ in range(_FEWEST_TRIALS):
        same_tasks = size.over == "runs" and size.tasks == len(pilot)
        tasks = pilot if same_tasks else [pilot[i] for i in generator.integers(len(pilot), size=size.tasks)]
        before, after = (
            [generator.choice(task, size.repetitions).tolist() for task in tasks] for _ in range(2)
        )
        passed += margin.is_met_by(bounds_of_gap(before, after, statistic, size.over))
    return passed / _FEWEST_TRIALS


def _passes(before: Floats, after: Floats, amount: float, size: Size) -> Floats:
    """For each row of per-task rates, 1 if its interval lies above `-amount`, and 0 if not."""
    gaps = after - before
    if size.over == "tasks":
        reach = reach_over_tasks(gaps, -1)
    else:
        runs = np.asarray(float(size.repetitions))
        reach = Z * np.sqrt(score_variance(before, after, runs, runs, -amount))
    return np.asarray(gaps.mean(axis=-1) - reach > -amount, dtype=float)
