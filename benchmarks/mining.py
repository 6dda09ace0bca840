"""What mining adds to the set-ups and test runs that it needs, and what a second call costs."""

import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count
from pathlib import Path

from benchmarks.repository import grow
from benchmarks.timing import Figure, command, seconds, slower
from tests.histories import PYTEST, fix, make_minable
from tests.lab import Lab, git, write

FIXES = 18
OTHER_COMMITS = 8
"""Between two fixes."""
TESTS = "import pytest\n\n@pytest.mark.parametrize('n', range(1000))\ndef test_it(n):\n    assert n >= 0\n"


def figures(folder: Path) -> Iterator[Figure]:
    lab, at_once = Lab(folder), min(4, cpu_count() or 1)
    grow(lab, files=200)
    history, fixes = make_minable(lab), []
    history.commit("Add tests", {"tests/test_many.py": TESTS})
    for number in range(FIXES):
        for other in range(OTHER_COMMITS):
            history.commit("Edit", {"app.py": f"a = {number}.{other}\n"})
        fixes.append(history.commit(f"Add f{number}", fix(f"f{number}")))
    lab.write(
        {
            "setup.sh": f"#!/bin/sh\n{sys.executable} -m venv --without-pip .venv\necho '*' > .venv/.gitignore\n"
        }
    )
    lab.scenario["task"] |= {"setup": "setup.sh", "prepare": []}
    lab.scenario["protocol"]["concurrency"] = at_once
    lab.save()
    mine = (sys.executable, "-m", "trysquare", "mine", lab.path)

    first, second = command(folder, *mine), command(folder, *mine, times=5)
    assert (lab.folder / "mined/suite.toml").read_text().count("solution = ") == FIXES
    work = f"`mine`, {FIXES} tasks from {FIXES * (OTHER_COMMITS + 1)} commits, 1,000 tests"
    baseline = "one set-up and three test runs a task, on ready trees, same concurrency"
    yield work, baseline, "at most 1.3x", slower(first, _tests_alone(lab, fixes, at_once))
    yield "a second `mine`, with nothing new", "the first", "under 0.05x", slower(second, first)


def _tests_alone(lab: Lab, fixes: list[str], at_once: int) -> float:
    for number, commit in enumerate(fixes):
        git(lab.repo, "worktree", "add", "-q", "--detach", lab.root / f"after/{commit}", commit)
        git(lab.repo, "worktree", "add", "-q", "--detach", lab.root / f"before/{commit}", commit)
        write(lab.root / f"before/{commit}", {f"f{number}.py": ""})

    def check(commit: str) -> None:
        before, after = lab.root / "before" / commit, lab.root / "after" / commit
        tests = shlex.split(PYTEST.replace("{junit}", str(lab.root / f"{commit}.xml")))
        subprocess.run([lab.folder / "setup.sh"], cwd=after, check=True)
        for tree in (after, before, after):
            subprocess.run([*tests, "--continue-on-collection-errors"], cwd=tree, capture_output=True)

    with ThreadPoolExecutor(at_once) as pool:
        return seconds(lambda: list(pool.map(check, fixes)))
