"""What looks and a baseline save, against a fixed design of the same power: `python -m benchmarks.savings`."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.suites import EVENLY, FITTED, PROPORTIONAL, Law, harmed_suites
from benchmarks.timing import Figure
from trysquare.analysis.bounds import Margin
from trysquare.analysis.forecast import Forecast, forecast
from trysquare.analysis.looks import Question, Stop, StoppingRule
from trysquare.analysis.power import LIKELY
from trysquare.analysis.verdict import CONFIDENCE, FEWEST_RUNS_A_TASK

SEED = 20261231
TRIALS = 10_000
TASKS = 20
BASELINE = 20
MARGINS = (0.1, 0.15)
HARM = 0.3
PRICE = 0.6
COMPARISONS = (1, 4, 10)
HARMLESS = "harmless"
FIXED, LOOKS, REUSED = "fixed", "looks alone", "looks and a baseline"
GOALS = {
    (HARMLESS, LOOKS): 0.85,
    (HARMLESS, REUSED): 0.3,
    (EVENLY, LOOKS): 0.35,
    (EVENLY, REUSED): 0.2,
    (PROPORTIONAL, LOOKS): 0.35,
    (PROPORTIONAL, REUSED): 0.2,
}


@dataclass(frozen=True)
class Design:
    """The smallest design of one kind that a harmless change is likely to pass, and how each change fares in it."""

    kind: str
    repetitions: int
    changes: dict[str, Forecast]

    def runs(self, change: str) -> float:
        """The expected runs of one comparison, apart from a baseline."""
        sides = 1 if self.kind == REUSED else 2
        return sides * TASKS * self.changes[change].expected_repetitions


Case = dict[str, Design]
"""The three kinds of design, for one law and one margin."""


def smallest_design(kind: str, law: Law, margin: float, trials: int, fewest: int) -> Design:
    random = np.random.default_rng(SEED + 1)
    rates = law.draw(random, trials, TASKS)
    baseline = BASELINE if kind == REUSED else 0
    question = Question(margin=Margin(margin), against_baseline=bool(baseline))
    for repetitions in count(fewest):
        rule = StoppingRule.declare(repetitions, TASKS)
        if kind == FIXED:
            rule = StoppingRule((repetitions,), (CONFIDENCE.level,))
        changes = {HARMLESS: forecast(rule, question, rates, rates, baseline, SEED)}
        if changes[HARMLESS].power >= LIKELY:
            break
    for harm in (EVENLY, PROPORTIONAL):
        before, after = harmed_suites(law, random, trials, TASKS, harm, HARM)
        changes[harm] = forecast(rule, question, before, after, baseline, SEED)
    return Design(kind, repetitions, changes)


def measure(trials: int) -> dict[str, Case]:
    cases = {}
    for law in FITTED:
        for margin in MARGINS:
            fixed = smallest_design(FIXED, law, margin, trials, FEWEST_RUNS_A_TASK)
            cases[f"{law.name} | {margin}"] = {
                FIXED: fixed,
                LOOKS: smallest_design(LOOKS, law, margin, trials, fixed.repetitions),
                REUSED: smallest_design(REUSED, law, margin, trials, 1),
            }
    return cases


def mean_runs(cases: list[Case], change: str, kind: str) -> float:
    return fmean(case[kind].runs(change) for case in cases)


def mean_share(cases: list[Case], change: str, kind: str) -> float:
    return fmean(case[kind].runs(change) / case[FIXED].runs(change) for case in cases)


def figures(_folder: Path) -> Iterator[Figure]:
    """For `doit bench`: each share against its goal."""
    cases = list(measure(TRIALS).values())
    for (change, kind), goal in GOALS.items():
        share = f"{mean_share(cases, change, kind):.2f}x"
        yield f"the runs of {kind}: {change}", "a fixed design of the same power", f"at most {goal}x", share


def _print_savings(cases: list[Case]) -> None:
    print("| change | design | goal | share | runs | price | exit 3 |\n" + "| --- " * 7 + "|")
    for change in (HARMLESS, EVENLY, PROPORTIONAL):
        for kind in (LOOKS, REUSED):
            runs, share = mean_runs(cases, change, kind), mean_share(cases, change, kind)
            worse = fmean(case[kind].changes[change].chance_of(Stop.WORSE) for case in cases)
            goal = GOALS[change, kind]
            print(
                f"| {change} | {kind} | {goal} | {share:.3f} | {runs:.0f} | ${runs * PRICE:.0f} | {worse:.1%} |"
            )


def _print_designs(cases: dict[str, Case]) -> None:
    print(f"\n| law | margin | {FIXED} | {LOOKS} | {REUSED} |\n" + "| --- " * 5 + "|")
    for name, case in cases.items():
        cells = []
        for design in case.values():
            power = design.changes[HARMLESS].power
            cells.append(f"N={design.repetitions}, {power:.0%}, {design.runs(HARMLESS):.0f} runs")
        print(f"| {name} | {' | '.join(cells)} |")


def _print_whole_prices(cases: list[Case]) -> None:
    print(f"\n| harmless comparisons | {FIXED} | {LOOKS} | {REUSED} |\n" + "| --- " * 4 + "|")
    for comparisons in COMPARISONS:
        cells = []
        for kind in (FIXED, LOOKS, REUSED):
            runs = comparisons * mean_runs(cases, HARMLESS, kind) + (kind == REUSED) * BASELINE * TASKS
            cells.append(f"{runs:,.0f} runs, ${runs * PRICE:,.0f}")
        print(f"| {comparisons} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=TRIALS)
    cases = measure(parser.parse_args().trials)
    _print_savings(list(cases.values()))
    _print_designs(cases)
    _print_whole_prices(list(cases.values()))


if __name__ == "__main__":
    main()
