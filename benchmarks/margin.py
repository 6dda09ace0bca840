"""How often a cell exactly at the margin passes, and how often a harmless one does: `python -m benchmarks.margin`."""

import argparse
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import Figure
from trysquare.analysis.bounds import Margin, bounds_of_gap
from trysquare.analysis.power import Size
from trysquare.analysis.verdict import Floats, Statistic

SEED = 20260729
SIZES = (
    *(Size(runs) for runs in (10, 40, 160)),
    *(Size(runs, tasks) for tasks in (10, 30) for runs in (2, 10)),
    *(Size(10, tasks, "tasks") for tasks in (10, 30, 100)),
)
BENCH_SIZES = (Size(40), Size(10, 10), Size(10, 30), Size(10, 30, "tasks"))
BENCH_TRIALS = 1000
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


def rare_failures(random: np.random.Generator, size: Size, at_margin: bool) -> Trial:
    """What the criterion counts never happens in the reference."""
    before, after, margin = rates(1.0, random, size, at_margin)
    return 1 - before, 1 - after, Margin(margin.amount, "lower")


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
    "rate of 0%, lower is better": (rare_failures, "mean"),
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
        passed += margin.is_met_by(
            bounds_of_gap(list(before), list(after), statistic, size.over, size.confidence)
        )
    return passed / trials


def _applies(name: str, size: Size) -> bool:
    return WORLDS[name][0] is not broken_tasks or size.tasks > 1


def figure(name: str, size: Size, trials: int) -> str:
    if not _applies(name, size):
        return "-"
    return f"{share_passed(name, size, True, trials):.1%} ({share_passed(name, size, False, trials):.0%})"


def figures(_folder: Path) -> Iterator[Figure]:
    """For `doit bench`: each kind of criterion at 1, 10 and 30 tasks."""
    error = math.sqrt(0.05 * 0.95 / BENCH_TRIALS)
    goal = f"at most 5% pass, give or take {2 * error:.1%}"
    with ProcessPoolExecutor() as pool:
        designs = [(name, size) for name in WORLDS for size in BENCH_SIZES if _applies(name, size)]
        measured = [pool.submit(figure, name, size, BENCH_TRIALS) for name, size in designs]
        for (name, size), shares in zip(designs, measured, strict=True):
            work = f"a cell at the margin: {name}, {size.tasks} x {size.repetitions}, over {size.over}"
            yield work, "a harmless cell, in brackets", goal, shares.result()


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
