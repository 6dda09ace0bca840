"""How often the report on rules finds a change, falsely and truly: `python -m benchmarks.rules`."""

import argparse
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.timing import Figure
from trysquare.analysis.power import Size
from trysquare.analysis.rules import Change, changes
from trysquare.analysis.verdict import ByTask, Floats

SEED = 20260729
RULES = 20
BENCH_TRIALS = 500
SIZES = (Size(20), Size(100), Size(4, 5), Size(1, 20), Size(5, 20), Size(5, 20, "tasks"))
FORTY_RUNS = (Size(20), Size(4, 5), Size(1, 20))
MOVES = ((0.0, 0.5), (0.25, 0.75), (0.5, 1.0), (0.1, 0.9))
"""A rule's rate without the file, and with it."""


@dataclass(frozen=True)
class World:
    """Rules that the file does nothing to."""

    rates: tuple[float, ...]
    """The rules take these in turn."""
    are_tasks_unlike: bool = False
    """Whether each task has a rate of its own, most often near 0% or 100%."""
    has_unjudged: bool = False
    """Whether runs go unjudged: more with the file on every other task, and more without it on the rest."""


MIXED = (0.0, 0.05, 0.5, 0.95, 1.0)
WORLDS = {
    "5%": World((0.05,)),
    "50%": World((0.5,)),
    "95%": World((0.95,)),
    "mixed": World(MIXED),
    "50%, tasks unlike": World((0.5,), are_tasks_unlike=True),
    "50%, tasks unlike, unjudged": World((0.5,), are_tasks_unlike=True, has_unjudged=True),
    "mixed, unjudged": World(MIXED, has_unjudged=True),
}


def _runs(random: np.random.Generator, rates: Floats, size: Size, unjudged: Floats) -> ByTask:
    """One cell's judged runs, from each task's rate and its share of unjudged runs."""
    shape = (size.tasks, size.repetitions)
    followed = 1.0 * (random.random(shape) < rates[:, None])
    judged = random.random(shape) >= unjudged[:, None]
    return [runs[kept].tolist() for runs, kept in zip(followed, judged, strict=True)]


def _idle_rules(
    random: np.random.Generator, world: World, size: Size, rules: int
) -> list[tuple[ByTask, ByTask]]:
    values = []
    unjudged = np.resize([0.1, 0.5], size.tasks) * world.has_unjudged
    for rate in np.resize(world.rates, rules):
        rates = np.full(size.tasks, rate)
        if world.are_tasks_unlike:
            rates = random.beta(rate, 1 - rate, size.tasks)
        without_file = _runs(random, rates, size, unjudged)
        with_file = _runs(random, rates, size, 0.6 * world.has_unjudged - unjudged)
        values.append((without_file, with_file))
    return values


def _is_found(change: Change | None, size: Size) -> bool:
    return change is not None and change.is_established(size.confidence)


def share_of_false_reports(world: World, size: Size, trials: int) -> float:
    """How often a report on 20 rules that do nothing says that the file changes one."""
    random, false = np.random.default_rng([SEED, size.tasks, size.repetitions]), 0
    for _ in range(trials):
        found = changes(_idle_rules(random, world, size, RULES), size.over)
        false += any(_is_found(change, size) for change in found)
    return false / trials


def share_found(move: tuple[float, float], others: World, rules: int, size: Size, trials: int) -> float:
    """How often one rule that the file moves is found, in its direction, in a report on this many rules."""
    random, found = np.random.default_rng([SEED, size.tasks, size.repetitions]), 0
    all_judged = np.zeros(size.tasks)
    for _ in range(trials):
        without_file, with_file = (
            _runs(random, np.full(size.tasks, rate), size, all_judged) for rate in move
        )
        values = [(without_file, with_file), *_idle_rules(random, others, size, rules - 1)]
        change = changes(values, size.over)[0]
        found += _is_found(change, size) and change.is_rise
    return found / trials


def figures(_folder: Path) -> Iterator[Figure]:
    """For `doit bench`: the designs of 40 runs."""
    error = math.sqrt(0.05 * 0.95 / BENCH_TRIALS)
    goal = f"at most 5% of reports, give or take {2 * error:.1%}"
    for size in FORTY_RUNS:
        for name, world in WORLDS.items():
            share = share_of_false_reports(world, size, BENCH_TRIALS)
            yield (
                f"{RULES} rules that do nothing: {name}, {size.tasks} x {size.repetitions}",
                "-",
                goal,
                f"{share:.1%}",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    print(f"| over | tasks | N | {' | '.join(WORLDS)} |\n{'| --- ' * (3 + len(WORLDS))}|")
    for size in SIZES:
        shares = [f"{share_of_false_reports(world, size, trials):.1%}" for world in WORLDS.values()]
        print(f"| {size.over} | {size.tasks} | {size.repetitions} | {' | '.join(shares)} |", flush=True)

    moves = [f"{before:.0%} to {after:.0%}" for before, after in MOVES]
    print(f"\n| tasks | N | rules | {' | '.join(moves)} |\n{'| --- ' * (3 + len(MOVES))}|")
    for size in FORTY_RUNS:
        for rules, others in ((1, "mixed"), (RULES, "mixed"), (RULES, "50%")):
            shares = [f"{share_found(move, WORLDS[others], rules, size, trials // 4):.0%}" for move in MOVES]
            label = f"{rules}, the others {others}" if rules > 1 else "1"
            print(f"| {size.tasks} | {size.repetitions} | {label} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
