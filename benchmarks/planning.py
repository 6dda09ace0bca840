"""Checks the typical case of `power` against real agents: `python -m benchmarks.planning FOLDER`.

Each CSV file in the folder has the columns `system`, `task` and `solved`, with a row for each run.
"""

import csv
import sys
from functools import partial
from pathlib import Path

import numpy as np

from trysquare.analysis import power
from trysquare.analysis.bounds import Margin
from trysquare.analysis.forecast import forecast
from trysquare.analysis.looks import Question
from trysquare.analysis.power import Size
from trysquare.experiment.sizing import TYPICAL

TASKS = 20
TRIALS = 4000
MARGINS = (0.1, 0.15)
DESIGNS = {
    "fixed": Size(1, TASKS),
    "looks": Size(1, TASKS, stop_early=True),
    "looks and a baseline of 20": Size(1, TASKS, stop_early=True, baseline=20),
}
LAWS = {"terminal-bench": (0.21, 0.47), "agents-md": (0.17, 0.14), "baseten-skill": (1.19, 0.35)}
"""The Beta law that was fitted to the tasks' rates of each file."""


def variance_in(path: Path) -> float:
    """The mean, over each system's tasks, of the variance of their runs."""
    by_task: dict[tuple[str, str], list[float]] = {}
    for run in csv.DictReader(path.read_text("utf-8").splitlines()):
        by_task.setdefault((run["system"], run["task"]), []).append(float(run["solved"]))
    return float(np.mean([np.var(runs, ddof=1) for runs in by_task.values() if len(runs) > 1]))


def power_on(law: tuple[float, float], margin: Margin, size: Size) -> float:
    rates = np.random.default_rng(1).beta(*law, (TRIALS, TASKS))
    question = Question(margin=margin, against_baseline=bool(size.baseline))
    return forecast(size.rule, question, rates, rates, size.baseline).power


def main(folder: Path) -> None:
    for name in LAWS:
        print(f"{name}: the variance within a task is {variance_in(folder / f'{name}.csv'):.3f}")
    print(f"\n| Design | Margin | Repetitions | Stated | {' | '.join(LAWS)} |")
    for name, design in DESIGNS.items():
        for margin in map(Margin, MARGINS):
            chance = partial(TYPICAL.chance, margin)
            size = design.at(power.repetitions_needed(chance, design, 100) or 100)
            found = " | ".join(f"{power_on(law, margin, size):.0%}" for law in LAWS.values())
            print(f"| {name} | {margin.amount} | {size.repetitions} | {chance(size):.0%} | {found} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
