"""How often the rule that stops early is wrong: `python -m benchmarks.looks`. Name parts to run only those."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from benchmarks.margin import skewed, turns
from benchmarks.suites import EVENLY, LAWS, ONE_IN_TEN, PROPORTIONAL, harmed_suites, why_impossible, with_mean
from trysquare.analysis.bounds import Margin
from trysquare.analysis.forecast import Forecast, forecast
from trysquare.analysis.looks import Question, Stop, StoppingRule, take_looks
from trysquare.analysis.power import Size
from trysquare.analysis.verdict import Floats

SEED = 20261231
SIZES = (Size(4), Size(12), Size(60), Size(4, 10), Size(16, 10), Size(3, 30), Size(12, 30))
SIZES_OVER_TASKS = (Size(6, 10, "tasks"), Size(6, 30, "tasks"), Size(6, 100, "tasks"))
SIZES_OF_NUMBERS = (Size(20), Size(8, 10), Size(6, 30), Size(6, 30, "tasks"))
BASELINES = (0, 20)
MARGINS = (0.05, 0.1, 0.15)
MARK = 0.8


@dataclass(frozen=True)
class Result:
    """How often one design was wrong. Designs of the same row and column are summed up by the worst."""

    row: str
    size: Size
    baseline: int
    detail: str
    share: float

    @property
    def column(self) -> str:
        over = ", over tasks" if self.size.over == "tasks" else ""
        return f"{self.size.tasks}{over}"


def simulate(size: Size, question: Question, before: Floats, after: Floats, baseline: int) -> Forecast:
    rule = StoppingRule.declare(size.repetitions, size.tasks)
    question = replace(question, over=size.over, against_baseline=bool(baseline))
    return forecast(rule, question, before, after, baseline, SEED)


def at_the_margin(harm: str, trials: int) -> Iterator[Result]:
    """The mean loss on the very tasks of each matrix is the margin."""
    random = np.random.default_rng(SEED + 1)
    impossible = defaultdict(list)
    for law, size, margin in product(LAWS, SIZES, MARGINS):
        if reason := why_impossible(law, size.tasks, harm, margin):
            impossible[f"Harm {harm}, {size.tasks} tasks, margin {margin}: {reason}"].append(law.name)
            continue
        before, after = harmed_suites(law, random, trials, size.tasks, harm, margin)
        for baseline in BASELINES:
            passed = simulate(size, Question(margin=Margin(margin)), before, after, baseline).power
            yield Result(f"passes, harm {harm}", size, baseline, f"{law.name}, margin {margin}", passed)
    for design, laws in impossible.items():
        print(f"Cannot exist. {design} ({', '.join(dict.fromkeys(laws))}).")


def over_tasks(trials: int) -> Iterator[Result]:
    """The mean loss on all the tasks of the law is the margin, and the law's mean is the mark."""
    random, margin = np.random.default_rng(SEED + 2), 0.1
    for law, size in product(LAWS, SIZES_OVER_TASKS):
        before = law.draw(random, trials, size.tasks)
        harmed = {
            "proportional": before * (1 - margin / law.mean),
            "breaks some tasks": before * (random.random(before.shape) >= margin / law.mean),
        }
        for (harm, after), baseline in product(harmed.items(), BASELINES):
            passed = simulate(size, Question(margin=Margin(margin)), before, after, baseline).power
            yield Result(f"passes, harm {harm}", size, baseline, law.name, passed)
        if law.mean < 1:
            met = simulate(size, Question(marks={"ok": law.mean}), before, before, 0).power
            yield Result("meets its mark", size, 0, law.name, met)


def equal_cells(trials: int) -> Iterator[Result]:
    """These shares may come near the limit, so they take more trials."""
    random = np.random.default_rng(SEED + 3)
    for law, size, baseline in product(LAWS, (*SIZES, *SIZES_OVER_TASKS), BASELINES):
        rates = law.draw(random, 5 * trials, size.tasks)
        yield Result(
            "a gap", size, baseline, law.name, simulate(size, Question(), rates, rates, baseline).power
        )
        with_margin = simulate(size, Question(margin=Margin(0.1)), rates[:trials], rates[:trials], baseline)
        yield Result("worse, with a margin", size, baseline, law.name, with_margin.chance_of(Stop.WORSE))


def at_the_mark(trials: int) -> Iterator[Result]:
    """Equal cells whose rate is the mark. With a margin too, there are two ways to be found worse."""
    random = np.random.default_rng(SEED + 4)
    alone, both = Question(marks={"ok": MARK}), Question(margin=Margin(0.1), marks={"ok": MARK})
    for law, size in product(LAWS[:4], SIZES):
        rates = with_mean(law.draw(random, trials, size.tasks), MARK)
        name = law.name if law.beta else "All alike"
        found = simulate(size, alone, rates, rates, 0)
        yield Result("meets it", size, 0, name, found.power)
        yield Result("below it", size, 0, name, found.chance_of(Stop.WORSE))
        for baseline in BASELINES:
            worse = simulate(size, both, rates, rates, baseline).chance_of(Stop.WORSE)
            yield Result("below it or worse, with a margin", size, baseline, name, worse)


def numbers(trials: int) -> Iterator[Result]:
    """These are judged one matrix at a time, so they take fewer trials."""
    random, trials = np.random.default_rng(SEED + 5), trials // 8
    for world, size, baseline, at_margin in product(
        (skewed, turns), SIZES_OF_NUMBERS, BASELINES, (True, False)
    ):
        rule, passed = StoppingRule.declare(size.repetitions, size.tasks), 0
        for _ in range(trials):
            before, after, margin = world(random, replace(size, repetitions=max(BASELINES)), at_margin)
            question = Question("median", size.over, margin if at_margin else None, {}, bool(baseline))
            passed += take_looks(rule, question, before.tolist(), after.tolist())[-1].stop is Stop.PASSED
        row = "passes at the margin" if at_margin else "a gap between equal cells"
        yield Result(row, size, baseline, world.__name__, passed / trials)


PARTS: dict[str, Callable[[int], Iterator[Result]]] = {
    "evenly": partial(at_the_margin, EVENLY),
    "proportional": partial(at_the_margin, PROPORTIONAL),
    "one_in_ten": partial(at_the_margin, ONE_IN_TEN),
    "over_tasks": over_tasks,
    "equal_cells": equal_cells,
    "at_the_mark": at_the_mark,
    "numbers": numbers,
}


def _print_worst(name: str, results: list[Result]) -> None:
    """Prints the worst share for each number of tasks, with that against a baseline in brackets."""
    worst: dict[tuple[str, str, int], float] = defaultdict(float)
    for result in results:
        key = (result.row, result.column, result.baseline)
        worst[key] = max(worst[key], result.share)
    columns = list(dict.fromkeys(result.column for result in results))
    print(
        f"\n| {name}, {len(results)} designs | {' | '.join(columns)} |\n"
        + "| --- " * (1 + len(columns))
        + "|"
    )
    for row in dict.fromkeys(result.row for result in results):
        cells = []
        for column in columns:
            alone, reused = (worst.get((row, column, baseline)) for baseline in BASELINES)
            cell = "-" if alone is None else f"{alone:.1%}"
            cells.append(cell if reused is None else f"{cell} ({reused:.1%})")
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--each", action="store_true", help="print every design, and not only the worst")
    options = parser.parse_args()
    for name in options.parts or PARTS:
        results = list(PARTS[name](options.trials))
        for each in results if options.each else ():
            design = f"{each.column} x {each.size.repetitions}, baseline {each.baseline}, {each.detail}"
            print(f"{each.share:6.2%} {name}: {each.row}: {design}")
        _print_worst(name, results)


if __name__ == "__main__":
    main()
