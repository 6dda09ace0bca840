"""How often each verdict rule establishes what is not so: `python -m benchmarks.calibration [--only gaps|marks]`."""

import argparse
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import Literal

import numpy as np

from trysquare.analysis.bounds import Rate, binomial_tail
from trysquare.analysis.comparison import Decision
from trysquare.analysis.marks import MarkClaim, with_holm
from trysquare.analysis.verdict import CONFIDENCE, Estimate, Floats, Resampling, Statistic, gap, holm
from trysquare.limits import FEWEST_TASKS

REPETITIONS = (2, 3, 4, 5, 10, 20, 40)
TASKS = (1, 3, 10, 30)
SEED = 20260729
DRAWS = 1000
MARKS = (0.05, 0.5, 0.8, 0.9, 0.95)
MARK_REPETITIONS = (2, 5, 10, 20, 40, 100)

Over = Literal["runs", "tasks"]
World = Callable[[], Floats]
Kind = Literal["alike", "unlike", "all or nothing", "unevenly judged"]
MARK_DESIGNS: tuple[tuple[Over, int, Kind], ...] = (
    ("runs", 1, "alike"),
    ("runs", 10, "alike"),
    ("runs", 10, "unlike"),
    ("runs", 10, "all or nothing"),
    ("runs", 10, "unevenly judged"),
    ("tasks", 10, "alike"),
    ("tasks", 10, "unlike"),
    ("tasks", 10, "all or nothing"),
    ("tasks", 10, "unevenly judged"),
    ("tasks", 100, "unlike"),
    ("tasks", 100, "all or nothing"),
)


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


def rates_at_a_mark(random: np.random.Generator, over: Over, tasks: int, kind: Kind, mark: float) -> Floats:
    """The tasks' true rates. Over runs their mean is the mark, and over tasks that of their population is."""
    if kind == "alike":
        return np.full(tasks, mark)
    if over == "tasks" and kind == "all or nothing":
        return (random.random(tasks) < mark).astype(float)
    if over == "tasks":
        return random.beta(mark, 1 - mark, tasks)
    if kind == "all or nothing":
        return np.clip(mark * tasks - np.arange(tasks), 0, 1)
    # Half of the tasks are as far above the mark as the others are below, and one half is at 0% or 100%.
    return mark + np.resize([-1, 1], tasks) * min(mark, 1 - mark)


def decisions_at_a_mark(
    over: Over, tasks: int, kind: Kind, mark: float, runs: int, trials: int
) -> Counter[Decision]:
    """What the gate decides of cells whose true rate is exactly their mark."""
    random = np.random.default_rng([SEED, tasks, runs, round(mark * 1000)])
    decisions: Counter[Decision] = Counter()
    for _ in range(trials):
        rates = rates_at_a_mark(random, over, tasks, kind, mark)
        judged = np.full(tasks, runs)
        if kind == "unevenly judged":  # The rates nearest to 50% vary most, so they get one run.
            judged[np.argsort(np.abs(rates - 0.5))[:3]] = 1
        by_task: dict[str | None, list[float]] = {}
        for task, true in enumerate(random.binomial(judged, rates)):
            by_task[str(task)] = [1.0] * true + [0.0] * (judged[task] - true)
        [claim] = with_holm([MarkClaim("cell", "metric", mark, by_task, over, CONFIDENCE)])
        decisions[claim.decision] += 1
    return decisions


def worst_false_pass(few: int, few_runs: int, others: int, other_runs: int, mark: float) -> float:
    """The exact chance of a pass where a few tasks have fewer runs, at the worst two rates that average the mark."""
    sizes = [few_runs] * few + [other_runs] * others
    in_few, in_others = few * few_runs, others * other_runs

    def fewest_that_pass(true_in_few: int) -> int:
        def passes(true: int) -> bool:
            counts = [true_in_few / few] * few + [true / others] * others
            return Rate.of_counts(counts, sizes, "runs").is_at_least(mark, CONFIDENCE)

        return bisect_left(range(in_others + 1), True, key=passes)

    thresholds = [fewest_that_pass(true) for true in range(in_few + 1)]
    total = mark * len(sizes)
    worst = 0.0
    for rate in np.linspace(max(0, (total - others) / few), min(1, total / few), 25).tolist():
        other_rate = (total - few * rate) / others
        chance = 0.0
        for true, threshold in enumerate(thresholds):
            if threshold <= in_others:
                enough = binomial_tail(threshold, in_others, other_rate) if threshold else 1
                chance += math.comb(in_few, true) * rate**true * (1 - rate) ** (in_few - true) * enough
        worst = max(worst, chance)
    return worst


def print_marks(trials: int) -> None:
    """For each design and mark, the worst share over the sizes of false passes, and of false failures."""
    print(f"| over | tasks | tasks are | {' | '.join(f'mark of {mark:g}' for mark in MARKS)} |")
    print("| --- " * (3 + len(MARKS)) + "|")
    for over, tasks, kind in MARK_DESIGNS:
        entries = []
        for mark in MARKS:
            passes = failures = 0
            for runs in MARK_REPETITIONS:
                decisions = decisions_at_a_mark(over, tasks, kind, mark, runs, trials)
                passes = max(passes, decisions[Decision.MEETS_THE_MARK])
                failures = max(failures, decisions[Decision.BELOW_THE_MARK])
            entries.append(f"{passes / trials:.1%} ({failures / trials:.1%})")
        print(f"| {over} | {tasks} | {kind} | {' | '.join(entries)} |", flush=True)
    designs = list(product((1, 2, 3, 5), (1, 2, 5), (1, 3, 9, 30), (10, 40), (*MARKS, 0.85, 0.93)))
    worst = max(worst_false_pass(*design) for design in designs)
    print(
        f"\nWith unequal runs, the worst exact chance of a false pass in {len(designs)} designs is {worst:.1%}."
    )


def print_gaps(trials: int, tables: int) -> None:
    overs: list[Over] = ["runs", "tasks"]
    rules = [
        (over, tasks) for over, tasks in product(overs, TASKS) if over == "runs" or tasks >= FEWEST_TASKS
    ]
    with ProcessPoolExecutor() as pool:
        lines = {
            f"{name} | {over} | {tasks}": [
                pool.submit(false_rate, statistic, over, tasks, runs, trials)
                if statistic
                else pool.submit(false_tables, over, tasks, runs, tables)
                for runs in REPETITIONS
            ]
            for name, statistic in (("rate", "mean"), ("skewed median", "median"), ("table", None))
            for over, tasks in rules
            if statistic or tables
        }
        print(f"| false verdicts on a | over | tasks | {' | '.join(f'N={runs}' for runs in REPETITIONS)} |")
        print("| --- " * (3 + len(REPETITIONS)) + "|")
        for name, shares in lines.items():
            print(f"| {name} | {' | '.join(f'{share.result():.1%}' for share in shares)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--only", choices=["gaps", "marks"])
    asked = parser.parse_args()
    if asked.only != "marks":
        print_gaps(asked.trials, asked.tables)
    if asked.only != "gaps":
        print_marks(asked.trials)


if __name__ == "__main__":
    main()
