"""Mining and a rehearsal on a Python library, with the unedited output of `init --from-history`.

Each baseline does the same work by hand, with one set-up for each task, no sandbox and no copy of a tree.
Every rehearsed run fails with the same patch, so only the first of each cell and task pays for a second try and a
control. Runs that fail with patches of their own cost up to two more test runs each, one at a time.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import tomli

from benchmarks.timing import Figure, command, seconds, slower
from tests.histories import History
from tests.lab import git
from trysquare.agents.pi.agent import Pi
from trysquare.agents.protocol import Call, Invocation
from trysquare.providers.scripted.server import ScriptedServer
from trysquare.scenario.arm import SCRIPT
from trysquare.scenario.load import load_scenario

Item = TypeVar("Item")

TASKS = 4
REPETITIONS = 5
SCENARIO = "experiments/scenarios/history.toml"
LIBRARY = {
    "pyproject.toml": """\
[build-system]
requires = ["setuptools"]
[project]
name = "shelf"
version = "1"
dependencies = ["click", "httpx", "pydantic", "pyyaml"]
[project.optional-dependencies]
test = ["pytest"]
""",
    "src/shelf/__init__.py": "import click, httpx, pydantic, yaml\n",
    "tests/test_many.py": """\
import pytest, shelf

@pytest.mark.parametrize("n", range(500))
def test_it(n):
    assert shelf.yaml.safe_load(str(n)) == n
""",
}


def figures(folder: Path) -> Iterator[Figure]:
    project = _Project.make(folder)
    trysquare = (sys.executable, "-m", "trysquare")
    command(project.root, *trysquare, "init", "--from-history")
    project.set_up(project.clone(project.fixes[0]))  # It warms the package cache, for both sides.

    ours = command(project.root, *trysquare, "mine", SCENARIO)
    assert len(load_scenario(project.root / SCENARIO).tasks) == TASKS
    work = f"`mine` as `init` wrote it, {TASKS} tasks of a Python library"
    baseline = "one set-up and three test runs a candidate, same concurrency"
    yield work, baseline, "at most 2x", slower(ours, _checks_alone(project))

    run = (*trysquare, "run", SCENARIO, "-o", "experiments", "--repetitions", REPETITIONS)
    _launch_alone(project, repetitions=1)  # It warms pi's compile cache, for both sides.
    ours = command(project.root, *run)
    work = f"its rehearsal in the closed sandbox, {TASKS} tasks, 2 cells, {REPETITIONS} repetitions"
    baseline = "one set-up a task, then pi and one test run for each run, same concurrency"
    yield work, baseline, "at most 2x", slower(ours, _launch_alone(project, REPETITIONS))


@dataclass(frozen=True)
class _Project:
    root: Path
    fixes: list[str]

    @classmethod
    def make(cls, folder: Path) -> "_Project":
        _install_uv(folder / "uv")
        history, fixes = History(folder / "shelf", LIBRARY), []
        for number in range(TASKS):
            files = {
                f"src/shelf/part{number}.py": f"NUMBER = {number}\n",
                f"tests/test_part{number}.py": f"def test_it():\n    import shelf.part{number}\n",
            }
            fixes.append(history.commit(f"Add the module shelf.part{number}", files))
        return cls(history.folder, fixes)

    def clone(self, commit: str) -> Path:
        tree = Path(tempfile.mkdtemp(dir=self.root.parent))
        git(tree, "clone", "-q", self.root, ".")
        git(tree, "checkout", "-q", commit)
        return tree

    def set_up(self, tree: Path) -> None:
        script = self.root / "experiments/scenarios/history/setup.sh"
        subprocess.run(["sh", script], cwd=tree, check=True, capture_output=True)

    def test(self, tree: Path) -> None:
        test_command = tomli.loads((self.root / SCENARIO).read_text())["task"]["test_command"]
        words = shlex.split(test_command.replace("{junit}", "report.xml"))
        subprocess.run(words, cwd=tree, check=True, capture_output=True)


def _install_uv(folder: Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", folder / "pip"], check=True)
    subprocess.run(
        [folder / "pip/bin/pip", "install", "--target", folder, "uv"], check=True, capture_output=True
    )
    os.environ["PATH"] += f"{os.pathsep}{folder / 'bin'}"


def _checks_alone(project: _Project) -> float:
    def check(tree: Path) -> None:
        project.set_up(tree)
        for _ in range(3):
            project.test(tree)

    trees = [project.clone(fix) for fix in project.fixes]
    concurrency = load_scenario(project.root / SCENARIO).concurrency
    return _seconds_for_all(check, trees, min(concurrency, os.cpu_count() or 1))


def _launch_alone(project: _Project, repetitions: int) -> float:
    """The runs of a task share one tree, and pi's calls are made ready beforehand."""
    scenario = load_scenario(project.root / SCENARIO)
    etalons = {arm.settings.etalon for arm in scenario.arms}
    trees = {etalon: project.clone(etalon) for etalon in etalons}
    program = Pi().locate(Pi.default_version)
    runs = []
    with closing(ScriptedServer()) as server:
        for arm in list(scenario.arms) * repetitions:
            scratch = Path(tempfile.mkdtemp(dir=project.root.parent))
            endpoint = server.endpoint(arm.files[SCRIPT], scratch.name)
            invocation = Pi().invoke(Call(arm, program, scratch, endpoint=endpoint))
            runs.append((invocation, scratch, trees[arm.settings.etalon]))

        def run(each: tuple[Invocation, Path, Path]) -> None:
            invocation, scratch, tree = each
            env = {**os.environ, **invocation.env, "TMPDIR": str(scratch)}
            subprocess.run(
                invocation.argv, input=invocation.stdin, env=env, cwd=tree, check=True, capture_output=True
            )
            project.test(tree)

        setting_up = _seconds_for_all(project.set_up, list(trees.values()), scenario.concurrency)
        return setting_up + _seconds_for_all(run, runs, scenario.concurrency)


def _seconds_for_all(work: Callable[[Item], None], items: Sequence[Item], at_once: int) -> float:
    with ThreadPoolExecutor(at_once) as pool:
        return seconds(lambda: list(pool.map(work, items)))
