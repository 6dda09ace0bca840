"""How often each verdict rule establishes a gap that does not exist: `python -m benchmarks.calibration`."""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import Literal

import numpy as np

from trysquare.analysis.verdict import CONFIDENCE, Estimate, Floats, Resampling, Statistic, gap, holm
from trysquare.limits import FEWEST_TASKS

REPETITIONS = (2, 3, 4, 5, 10, 20, 40)
TASKS = (1, 3, 10, 30)
SEED = 20260729
DRAWS = 1000

Over = Literal["runs", "tasks"]
World = Callable[[], Floats]


def world(random: np.random.Generator, statistic: Statistic, tasks: int, runs: int, over: Over) -> World:
    """Draws cells that differ by chance alone. Over tasks, a cell helps on some and harms on others."""
    difficulty = random.normal(size=(tasks, 1)) if tasks > 1 else np.zeros((1, 1))

    def cell() -> Floats:
        level = difficulty + (random.normal(scale=0.5, size=(tasks, 1)) if over == "tasks" else 0)
        if statistic == "mean":
            return (random.random((tasks, runs)) < 1 / (1 + np.exp(-level))).astype(float)
        return np.exp(level / 2 + random.normal(scale=0.8, size=(tasks, runs)))

    return cell


def verdict(before: Floats, after: Floats, statistic: Statistic, over: Over) -> Estimate:
    estimate = gap(list(before), list(after), statistic, Resampling(DRAWS, SEED, CONFIDENCE), over)
    assert estimate is not None
    return estimate


def false_rate(statistic: Statistic, over: Over, tasks: int, runs: int, trials: int) -> float:
    random = np.random.default_rng([SEED, tasks, runs])
    cells = (world(random, statistic, tasks, runs, over) for _ in range(trials))
    return sum(verdict(cell(), cell(), statistic, over).established for cell in cells) / trials


def false_tables(over: Over, tasks: int, runs: int, trials: int) -> float:
    """The share of tables of 5 cells by 5 columns, one a rate, with any adjusted p at or under 0.05."""
    random, found = np.random.default_rng([SEED, tasks, runs]), 0
    columns: list[Statistic] = ["mean", "median", "median", "median", "median"]
    for _ in range(trials):
        raw = []
        for statistic in columns:
            cell = world(random, statistic, tasks, runs, over)
            reference = cell()
            raw += [verdict(reference, cell(), statistic, over).p for _ in range(5)]
        found += any(p <= 0.05 for p in holm([p for p in raw if p is not None]))
    return found / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--tables", type=int, default=200)
    asked = parser.parse_args()
    overs: list[Over] = ["runs", "tasks"]
    rules = [
        (over, tasks) for over, tasks in product(overs, TASKS) if over == "runs" or tasks >= FEWEST_TASKS
    ]
    with ProcessPoolExecutor() as pool:
        lines = {
            f"{name} | {over} | {tasks}": [
                pool.submit(false_rate, statistic, over, tasks, runs, asked.trials)
                if statistic
                else pool.submit(false_tables, over, tasks, runs, asked.tables)
                for runs in REPETITIONS
            ]
            for name, statistic in (("rate", "mean"), ("skewed median", "median"), ("table", None))
            for over, tasks in rules
            if statistic or asked.tables
        }
        print(f"| false verdicts on a | over | tasks | {' | '.join(f'N={runs}' for runs in REPETITIONS)} |")
        print("| --- " * (3 + len(REPETITIONS)) + "|")
        for name, shares in lines.items():
            print(f"| {name} | {' | '.join(f'{share.result():.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
