"""What each task is checked on, and which earlier checks still stand for that."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from trysquare.archive.solutions import check_of, read_check
from trysquare.experiment.solutions import Solutions
from trysquare.scenario.arm import GIVEN, SETUP, Arm, digest_of
from trysquare.scenario.load import Scenario
from trysquare.scenario.solution import TESTS_REVISION, Check
from trysquare.scenario.tables import at
from trysquare.scenario.task import Task

TaskName = str | None


class Subjects:
    """The tasks to check, each with the arm that it is checked on."""

    def __init__(self, scenario: Scenario, arms: Iterable[Arm], matrices: Sequence[Path]) -> None:
        self.scenario, self._matrices = scenario, matrices
        self._solutions = Solutions(scenario.config, matrices)
        by_task: dict[TaskName, list[Arm]] = {}
        for arm in (arm for arm in arms if is_concerned(scenario, arm.task)):
            by_task.setdefault(arm.task, []).append(arm)
        self.arms = {task: _common_ground(own, scenario.reference) for task, own in by_task.items()}

    def recalled(self, fetch: bool) -> Scenario:
        tasks = dict(self.scenario.tasks)
        for name in self.arms:
            with at(place_of(self.scenario, name, "solution")):
                task = self.pinned(tasks[name], fetch)
            tasks[name] = replace(task, check=self.standing_check(task))
        return replace(self.scenario, tasks=tasks)

    def pinned(self, task: Task, fetch: bool) -> Task:
        solution = task.solution and self._solutions.pinned(task.solution, self.arms[task.name], fetch)
        return replace(task, solution=solution)

    def with_patch(self, task: Task) -> Task:
        solution = task.solution and self._solutions.with_patch(task.solution, self.arms[task.name])
        return replace(task, solution=solution)

    def inputs(self, task: Task) -> str:
        """By content, and without the task's name, so that mining and every scenario share a check."""
        arm = self.arms[task.name]
        files = {name: blob.digest for name, blob in arm.files.items()}
        start = [arm.settings.commit, files, arm.has_setup and arm.settings.setup_once, arm.settings.history]
        tests = [task.prepare, task.test_command, task.report, task.hidden, task.protected]
        solution = task.solution and task.solution.digest
        isolation = self.scenario.config.isolation
        sandbox = [isolation.backend, isolation.network, sorted(set(isolation.allow))]
        tools = [task.path, isolation.toolchain]
        return digest_of([TESTS_REVISION, start, tests, solution, sandbox, tools])

    def standing_check(self, task: Task) -> Check | None:
        """A matrix's own comes first: its runs were scored by that one."""
        inputs = self.inputs(task)
        for matrix in self._matrices:
            if (check := check_of(matrix, task.name)) and check.inputs == inputs:
                return check
        return read_check(self.cache(inputs))

    def cache(self, inputs: str) -> Path:
        return self.scenario.config.workdir / "checks" / f"{inputs}.json"


def is_concerned(scenario: Scenario, task: TaskName) -> bool:
    return task in scenario.tasks and bool(scenario.tasks[task].solution or scenario.tests_validator)


def _common_ground(arms: Sequence[Arm], reference: str) -> Arm:
    """All cells are held to the same tests: those found with the reference's `setup`, and the files that all get."""
    arm = next((each for each in arms if each.cell == reference), arms[0])

    def is_kept(name: str) -> bool:
        is_common = name.startswith(GIVEN) and all(each.files.get(name) == arm.files[name] for each in arms)
        return name == SETUP or is_common

    bare = replace(arm, files={name: blob for name, blob in arm.files.items() if is_kept(name)})
    history = any(each.settings.history for each in arms)
    return bare.with_settings(
        agent="command", extensions=(), subagents={}, own_context=False, agent_files=None, history=history
    )


def place_of(scenario: Scenario, task: TaskName, key: str = "") -> str:
    table = "task" if task is None else f"tasks.{task}"
    return f"{scenario.path}: {table}.{key}" if key else f"{scenario.path}: {table}"
