"""The claim that a cell is no worse than the reference by a margin, and the size that it takes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from trysquare.analysis.stats.bounds import Bounds, NoBounds, bounds_of_gap, reach_over_tasks, score_variance
from trysquare.analysis.stats.power import Size, binomial
from trysquare.analysis.stats.resample import Floats, Statistic
from trysquare.analysis.stats.verdict import ByTask, Z

Better = Literal["higher", "lower"]
_ENUMERATED_UP_TO = 200
_SIMULATED_TASKS = 20_000
_FEWEST_TRIALS = 200


@dataclass(frozen=True)
class Margin:
    """How much worse a cell may be, in the criterion's unit."""

    amount: float
    better: Better = "higher"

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
    trials = max(_FEWEST_TRIALS, _SIMULATED_TASKS // size.tasks)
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
