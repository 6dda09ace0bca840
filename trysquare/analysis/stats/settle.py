"""About how many more runs or tasks would tell a gap from another value, if it stays as it was observed."""

import math
from bisect import bisect_left
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from trysquare import limits
from trysquare.analysis.stats.bounds import Bounds, Paired, bounds_over_tasks, score_variance
from trysquare.analysis.stats.power import LIKELY
from trysquare.analysis.stats.verdict import Over, Z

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
