"""Checks tasks before anything is spent, and finds the earlier checks that still stand."""

import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import indent

from trysquare.archive import layout
from trysquare.archive.files import write
from trysquare.archive.inputs import check_of, read_check, spell_check
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal
from trysquare.events import StepDone, emit, note, progress
from trysquare.execution.dispatch import Dispatcher
from trysquare.execution.etalons import SetupFailed
from trysquare.experiment.pins import with_image_ids
from trysquare.experiment.solutions import Solutions, UnusableSolution
from trysquare.experiment.workload import as_measured, dispatcher_for, make_workload
from trysquare.scenario.arm import GIVEN, SERVICES, SETUP, Arm, digest_of
from trysquare.scenario.load import ResolvedScenario, Scenario
from trysquare.scenario.schema import COMMAND_AGENT
from trysquare.scenario.tables import at
from trysquare.scenario.task import (
    TESTS_REVISION,
    Check,
    CheckedTasks,
    Rejection,
    RejectionCause,
    Task,
    TaskName,
)
from trysquare.scoring.tests.check import CheckJob
from trysquare.text import count
from trysquare.usage import Usage
from trysquare.workspace.sources import Sources, is_commit_id
from trysquare.workspace.trees import SpareSetUps

_OUTPUTS_SHOWN = 3


def recall_checks(scenario: Scenario, arms: Iterable[Arm], matrices: Sequence[Path]) -> CheckedTasks:
    """Returns the tasks with their solutions' commits and the checks that still stand. It writes and runs nothing."""
    return _TasksToCheck(scenario, arms, matrices).recall(scenario.tasks, fetch=False)


def complete_checks(
    scenario: Scenario,
    known: Mapping[TaskName, Task],
    arms: Iterable[Arm],
    matrices: Sequence[Path],
    output: Path,
    spares: SpareSetUps | None,
    bar: bool = True,
) -> CheckedTasks:
    """Returns the tasks with the patches and the checks that scoring these arms needs. It runs the checks it lacks.

    `known` are the scenario's tasks, as declared or as recalled. A solution keeps the commit that it has there.
    """
    to_check = _TasksToCheck(scenario, arms, matrices)
    tasks = to_check.recall(known, fetch=True)
    for name in to_check.arms:
        with at(scenario.place_of(name, "solution")):
            tasks[name] = to_check.with_patch(tasks[name])
    unchecked = [tasks[name] for name in to_check.arms if not tasks[name].check]
    if unchecked and scenario.tests_validator:
        for name, check in _run_checks(to_check, unchecked, output, bar, spares).items():
            tasks[name] = replace(tasks[name], check=check)
    return tasks


def as_scored(scenario: ResolvedScenario, matrix: Matrix) -> CheckedTasks:
    """Recalls the checks of one matrix, which is enough to tell which of its scores are out of date."""
    return recall_checks(scenario, _measured_arms(scenario, matrix, scenario.tasks), [matrix.path])


def ready_to_score(
    scenario: ResolvedScenario,
    known: Mapping[TaskName, Task],
    matrix: Matrix,
    runs: Iterable[str],
    spares: SpareSetUps | None = None,
) -> CheckedTasks:
    """Completes the checks of the tasks of some of a matrix's runs."""
    tasks = {matrix.rows[run].task for run in runs}
    arms = _measured_arms(scenario, matrix, tasks)
    return complete_checks(scenario, known, arms, [matrix.path], matrix.path.parent, spares)


def _measured_arms(scenario: ResolvedScenario, matrix: Matrix, tasks: Container[TaskName]) -> list[Arm]:
    """Returns the arms that a matrix's checks were made on.

    A cell that is no longer declared counts only for a task that no declared cell has run.
    """
    run_of_each_arm = {}
    tasks_of_declared_cells = set()
    for run in matrix.ledger.runs.values():
        if run.task in tasks and _needs_checking(scenario, run.task):
            run_of_each_arm[run.arm] = run
            if run.cell in scenario.cells:
                tasks_of_declared_cells.add(run.task)
    arms = []
    for run in run_of_each_arm.values():
        if run.cell in scenario.cells or run.task not in tasks_of_declared_cells:
            arms.append(as_measured(scenario, matrix, run))
    return arms


def _needs_checking(scenario: Scenario, name: TaskName) -> bool:
    return name in scenario.tasks and bool(scenario.tasks[name].solution or scenario.tests_validator)


class _TasksToCheck:
    """The tasks that have a solution or are scored by their tests. `arms` has the arm that each is checked on."""

    def __init__(self, scenario: Scenario, arms: Iterable[Arm], matrices: Sequence[Path]) -> None:
        self.scenario = scenario
        self._matrices = matrices
        self._solutions = Solutions(scenario.config, matrices)
        by_task: dict[TaskName, list[Arm]] = {}
        for arm in arms:
            if _needs_checking(scenario, arm.task):
                by_task.setdefault(arm.task, []).append(arm)
        self.arms = {task: _arm_to_check_on(own, scenario.reference) for task, own in by_task.items()}

    def recall(self, known: Mapping[TaskName, Task], fetch: bool) -> CheckedTasks:
        tasks = dict(known)
        for name in self.arms:
            with at(self.scenario.place_of(name, "solution")):
                task = self.pinned(tasks[name], fetch)
            tasks[name] = replace(task, check=self.standing_check(task))
        return CheckedTasks(tasks)

    def pinned(self, task: Task, fetch: bool) -> Task:
        solution = task.solution and self._solutions.pinned(task.solution, self.arms[task.name], fetch)
        return replace(task, solution=solution)

    def with_patch(self, task: Task) -> Task:
        solution = task.solution and self._solutions.with_patch(task.solution, self.arms[task.name])
        return replace(task, solution=solution)

    def inputs(self, task: Task) -> str:
        """Digests all that a check depends on. The task's name is left out, so that mining and scenarios share it."""
        arm = self.arms[task.name]
        files = {name: blob.digest for name, blob in arm.files.items()}
        start = [arm.settings.commit, files, arm.has_setup and arm.settings.setup_once, arm.settings.history]
        tests = [task.prepare, task.test_command, task.report, task.hidden, task.protected]
        solution = task.solution and task.solution.digest
        isolation = self.scenario.config.isolation
        sandbox = [isolation.backend, isolation.network, sorted(set(isolation.allow))]
        if arm.settings.image:
            sandbox.append(arm.settings.image.id)
        tools = [task.path, isolation.toolchain]
        return digest_of([TESTS_REVISION, start, tests, solution, sandbox, tools])

    def standing_check(self, task: Task) -> Check | None:
        """A matrix's own comes first: its runs were scored by that one."""
        inputs = self.inputs(task)
        for matrix in self._matrices:
            check = check_of(matrix, task.name)
            if check and check.inputs == inputs:
                return check
        return read_check(self._cache(inputs))

    def check(self, task: Task, dispatcher: Dispatcher) -> Check | Rejection:
        """Only a check that passed is kept: what rejects a task is often mended outside its inputs."""
        task = self.pinned(task, fetch=True)
        standing = self.standing_check(task)
        if standing:
            return standing
        validator = self.scenario.tests_validator
        timeout = (validator and validator.timeout) or self.scenario.timeout
        try:
            job = CheckJob(self.arms[task.name].key, self.with_patch(task), self.inputs(task), timeout)
            outcome = dispatcher.executor.run(job)
        except UnusableSolution as refusal:
            return Rejection(RejectionCause.BAD_SOLUTION, str(refusal))
        except SetupFailed as refusal:
            return Rejection(RejectionCause.SETUP_FAILED, str(refusal))
        if isinstance(outcome, Check):
            write(self._cache(outcome.inputs), spell_check(outcome))
        return outcome

    @contextmanager
    def dispatcher(
        self, names: Iterable[TaskName], output: Path, spares: SpareSetUps | None = None
    ) -> Iterator[Dispatcher]:
        arms = [self.arms[name] for name in names]
        matrix = layout.matrix_path(output, self.scenario)
        workload = make_workload(self.scenario, matrix, arms, validators=[], tasks=CheckedTasks({}))
        with dispatcher_for(self.scenario, replace(workload, only_checks=True), spares) as dispatcher:
            yield dispatcher

    def _cache(self, inputs: str) -> Path:
        return self.scenario.config.workdir / "checks" / f"{inputs}.json"


def _arm_to_check_on(arms: Sequence[Arm], reference: str) -> Arm:
    """All cells are held to the same tests: those found with the reference's `setup`, and the files that all get."""
    by_cell = {arm.cell: arm for arm in arms}
    arm = by_cell.get(reference, arms[0])
    files = {}
    for name, blob in arm.files.items():
        is_given_to_all = name.startswith(GIVEN) and all(each.files.get(name) == blob for each in arms)
        if name in (SETUP, SERVICES) or is_given_to_all:
            files[name] = blob
    history = any(each.settings.history for each in arms)
    return replace(arm, files=files).with_settings(
        agent=COMMAND_AGENT, extensions=(), subagents={}, own_context=False, agent_files=None, history=history
    )


def _run_checks(
    to_check: _TasksToCheck, tasks: Sequence[Task], output: Path, bar: bool, spares: SpareSetUps | None
) -> dict[TaskName, Check]:
    """Checks all of these tasks, and then refuses if any was rejected."""
    scenario = to_check.scenario
    names = [task.name for task in tasks]
    task_of_arm = {to_check.arms[task.name].key: task for task in tasks}
    outcomes: dict[TaskName, Check | Rejection] = {}
    at_once = scenario.concurrency
    if not scenario.config.scheduler:
        at_once = min(at_once, os.cpu_count() or 1)

    note(f"Checking the tests of {count(len(tasks), 'task')}. It costs no token.")
    with to_check.dispatcher(names, output, spares) as dispatcher, progress(len(tasks), bar):

        def handle(arm: str) -> None:
            task = task_of_arm[arm]
            outcomes[task.name] = to_check.check(task, dispatcher)
            emit(StepDone(Usage()))

        dispatcher.work({arm: arm for arm in task_of_arm}, handle, at_once)

    checks, rejections = {}, {}
    for name in names:
        outcome = outcomes[name]
        if isinstance(outcome, Check):
            checks[name] = outcome
        else:
            rejections[scenario.place_of(name)] = outcome
    if rejections:
        raise Refusal(_describe(rejections))
    return checks


def _describe(rejections: Mapping[str, Rejection]) -> str:
    """Words the rejections, each by the place of its task. Only the first few are given in full."""
    lines = []
    for number, (place, rejection) in enumerate(rejections.items()):
        if number >= _OUTPUTS_SHOWN:
            lines.append(f"{place}: {rejection.cause.value}.")
            continue
        lines.append(f"{place}: {rejection.detail}")
        if rejection.output:
            lines += ["  The runner printed:", indent(rejection.output, "    ")]
    lines.append(f"{count(len(rejections), 'task')} failed the check, so nothing was spent.")
    return "\n".join(lines)


@dataclass(frozen=True)
class Checker:
    """Checks a scenario's tasks for mining, one to a call, from any number of threads."""

    _tasks: _TasksToCheck
    _dispatcher: Dispatcher

    def digest(self, name: TaskName) -> str:
        """Digests all that a task's check depends on."""
        return self._tasks.inputs(self._tasks.pinned(self._tasks.scenario.tasks[name], fetch=True))

    def check(self, name: TaskName) -> Check | Rejection:
        return self._tasks.check(self._tasks.scenario.tasks[name], self._dispatcher)

    def work(self, names: Sequence[str], handle: Callable[[str], None], at_once: int) -> None:
        """Calls `handle` on each task, in this order, and drops each etalon's checkout once it is done with."""
        arm_of_task = {name: self._tasks.arms[name].key for name in names}
        self._dispatcher.work(arm_of_task, handle, at_once)


@contextmanager
def open_checker(scenario: Scenario, output: Path) -> Iterator[Checker]:
    """Opens a checker for the scenario's tasks that have a solution. `output` is the folder of the matrices."""
    sources = Sources(scenario.config.workdir)
    arms = []
    for arm in with_image_ids(scenario, scenario.arms):
        source = scenario.config.source("repos", arm.settings.repo)
        name = arm.settings.etalon
        commit = name if is_commit_id(name) else sources.etalon(source, name, fetch=True)
        arms.append(arm.with_settings(commit=commit))
    to_check = _TasksToCheck(scenario, arms, matrices=[])
    with to_check.dispatcher(to_check.arms, output) as dispatcher:
        yield Checker(to_check, dispatcher)
