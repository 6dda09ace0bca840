"""Whether the workdir grows with the number of tasks."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.repository import grow
from benchmarks.timing import Figure
from tests.lab import Lab


def figures(folder: Path) -> Iterator[Figure]:
    few, many = (_peak(Lab(folder / str(tasks)), tasks) for tasks in (4, 40))
    measured = f"{many / few:.2f}x ({many:.0f} MB against {few:.0f} MB)"
    yield "the workdir's peak for 40 tasks, each on its own commit", "for 4 tasks", "at most 2x", measured


def _peak(lab: Lab, tasks: int) -> float:
    """In megabytes, sampled while the launch runs."""
    grow(lab, files=500)
    commits = [lab.commit({"task.txt": str(number)}, tag=None) for number in range(tasks)]
    lab.scenario["tasks"] = {f"t{number}": {"etalon": commit} for number, commit in enumerate(commits)}
    lab.scenario["protocol"] |= {"repetitions": 3, "concurrency": 5}
    lab.workdir.mkdir()
    peak = 0
    with lab.start(stdout=subprocess.DEVNULL) as launch:
        while launch.poll() is None:
            usage = subprocess.run(["du", "-sk", lab.workdir], capture_output=True, text=True)
            peak = max(peak, int(usage.stdout.split()[0]))
            time.sleep(0.05)
    assert launch.returncode == 0
    return peak / 1000
