"""What scoring again costs above its floor, which is the validators' own time."""

import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.repository import grow
from benchmarks.timing import Figure, command, seconds, slower
from tests.lab import Lab

RUNS = 500
AT_ONCE = 2 * (os.cpu_count() or 1)
_TEST = "import unittest, app\nclass T(unittest.TestCase):\n    def test_a(self): assert app.a == 2\n"
_VALIDATORS = {
    "a validator that runs one unit test": 'return {"ruled": run.tests(), "delivered": bool(run.touched)}',
    "a validator that does nothing": 'return {"ruled": True, "delivered": bool(run.touched)}',
}


def figures(folder: Path) -> Iterator[Figure]:
    lab = Lab(folder)
    lab.commit({"test_app.py": _TEST})
    grow(lab, files=2_000)
    lab.scenario["task"]["test_command"] = [sys.executable, "-B", "-m", "unittest", "test_app"]
    lab.scenario["protocol"] |= {"repetitions": RUNS // 2, "concurrency": AT_ONCE}
    lab.config["defaults"]["draws"] = 10_000
    lab.run()
    rescore = (sys.executable, "-m", "trysquare", "replay", lab.matrix, "--scenario", lab.path, "--rescore")
    for name, body in _VALIDATORS.items():
        lab.validator(body)
        ours, alone = command(folder, *rescore), _validators_alone(lab)
        work = f"re-scoring {RUNS} runs of 2,000 files, with {name}"
        yield (
            work,
            "the validators alone, on ready trees, as many at once",
            "at most 1.25x",
            slower(ours, alone),
        )


def _validators_alone(lab: Lab) -> float:
    """One ready tree serves for all the runs, which favours this side."""
    lab.cli("replay", lab.run_folder(), "--scenario", lab.path)
    context = next(lab.workdir.glob("replay/*/*/context.json"))

    def score(_: int) -> None:
        argv = [sys.executable, "-B", lab.folder / "score.py", context]
        subprocess.run(argv, check=True, capture_output=True)

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return seconds(lambda: list(pool.map(score, range(RUNS))))
