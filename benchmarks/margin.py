"""How often a cell exactly at the margin passes, and how often a harmless one does: `python -m benchmarks.margin`."""

import argparse
import math
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from trysquare.analysis.stats.bounds import bounds_of_gap
from trysquare.analysis.stats.margin import Margin
from trysquare.analysis.stats.power import Size
from trysquare.analysis.stats.resample import Floats, Statistic

SEED = 20260729
SIZES = (
    *(Size(runs) for runs in (10, 40, 160)),
    *(Size(runs, tasks) for tasks in (10, 30) for runs in (2, 10)),
    *(Size(10, tasks, "tasks") for tasks in (10, 30, 100)),
)
RATE_MARGIN = 0.1
NUMBER_MARGIN = 0.3
"""As a share of the reference's figure."""

Trial = tuple[Floats, Floats, Margin]
World = Callable[[np.random.Generator, Size, bool], Trial]


def rates(rate: float, random: np.random.Generator, size: Size, at_margin: bool) -> Trial:
    """The harm falls evenly on every task."""
    shape = (size.tasks, size.repetitions)
    harmed = rate - RATE_MARGIN * at_margin
    return 1.0 * (random.random(shape) < rate), 1.0 * (random.random(shape) < harmed), Margin(RATE_MARGIN)


def broken_tasks(random: np.random.Generator, size: Size, at_margin: bool) -> Trial:
    """The reference always passes. The harm is that one task in ten always fails."""
    before = np.ones((size.tasks, size.repetitions))
    order = random.random(size.tasks) if size.over == "tasks" else np.arange(size.tasks) / size.tasks
    broken = order < RATE_MARGIN * at_margin
    return before, before * ~broken[:, None], Margin(RATE_MARGIN)


def skewed(random: np.random.Generator, size: Size, at_margin: bool) -> Trial:
    """Log-normal runs on tasks of log-normal sizes, as prices are. The harm multiplies them."""
    task_spread, shape = 0.7, (size.tasks, size.repetitions)
    medians = random.lognormal(sigma=task_spread, size=(size.tasks, 1))
    figure = math.exp(task_spread**2 / 2) if size.over == "tasks" else float(medians.mean())
    before, after = (medians * random.lognormal(sigma=0.5, size=shape) for _ in range(2))
    return before, after * (1 + NUMBER_MARGIN * at_margin), Margin(NUMBER_MARGIN * figure, "lower")


def turns(random: np.random.Generator, size: Size, at_margin: bool) -> Trial:
    """Small whole numbers, with many ties. The harm is one more turn."""
    before, after = 2.0 + random.poisson(1.7, (2, size.tasks, size.repetitions))
    return before, after + at_margin, Margin(1, "lower")


WORLDS: dict[str, tuple[World, Statistic]] = {
    "rate of 12%": (partial(rates, 0.12), "mean"),
    "rate of 50%": (partial(rates, 0.5), "mean"),
    "rate of 100%": (partial(rates, 1.0), "mean"),
    "one task in ten broken": (broken_tasks, "mean"),
    "skewed number": (skewed, "median"),
    "turns": (turns, "median"),
}


def share_passed(name: str, size: Size, at_margin: bool, trials: int) -> float:
    world, statistic = WORLDS[name]
    random, passed = np.random.default_rng([SEED, size.tasks, size.repetitions]), 0
    for _ in range(trials):
        before, after, margin = world(random, size, at_margin)
        passed += margin.is_met_by(bounds_of_gap(list(before), list(after), statistic, size.over))
    return passed / trials


def figure(name: str, size: Size, trials: int) -> str:
    if WORLDS[name][0] is broken_tasks and size.tasks == 1:
        return "-"
    return f"{share_passed(name, size, True, trials):.1%} ({share_passed(name, size, False, trials):.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print(f"| over | tasks | N | {' | '.join(WORLDS)} |")
    print("| --- " * (3 + len(WORLDS)) + "|")
    with ProcessPoolExecutor() as pool:
        lines = {size: [pool.submit(figure, name, size, trials) for name in WORLDS] for size in SIZES}
        for size, figures in lines.items():
            shares = " | ".join(each.result() for each in figures)
            print(f"| {size.over} | {size.tasks} | {size.repetitions} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
