"""Running the checks."""

import os
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import indent

from trysquare.archive import layout
from trysquare.archive.files import write
from trysquare.archive.matrix import Matrix
from trysquare.archive.solutions import check_of, read_check, spell_check
from trysquare.errors import Refusal
from trysquare.events import StepDone, emit, note, progress
from trysquare.execution.dispatch import Dispatcher
from trysquare.execution.etalons import SetupFailed
from trysquare.experiment.solutions import Solutions, UnusableSolution
from trysquare.experiment.workload import as_measured, dispatcher_for, make_workload
from trysquare.scenario.arm import GIVEN, SETUP, Arm, digest_of
from trysquare.scenario.load import Scenario
from trysquare.scenario.schema import COMMAND_AGENT
from trysquare.scenario.tables import at
from trysquare.scenario.task import TESTS_REVISION, Check, Rejection, RejectionCause, Task
from trysquare.scoring.tests.check import CheckJob
from trysquare.text import count
from trysquare.usage import Usage
from trysquare.workspace.sources import Sources, is_commit_id
from trysquare.workspace.trees import SpareSetUps

# MERGED What each task is checked on, and which earlier checks still stand for that.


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
        agent=COMMAND_AGENT, extensions=(), subagents={}, own_context=False, agent_files=None, history=history
    )


def place_of(scenario: Scenario, task: TaskName, key: str = "") -> str:
    table = "task" if task is None else f"tasks.{task}"
    return f"{scenario.path}: {table}.{key}" if key else f"{scenario.path}: {table}"


_OUTPUTS_SHOWN = 3


@dataclass(frozen=True)
class Checker:
    """Checks a scenario's tasks, one to a call, from any number of threads."""

    _subjects: Subjects
    _dispatcher: Dispatcher

    def digest(self, name: TaskName) -> str:
        """Of all that a task's check depends on."""
        return self._subjects.inputs(self._subjects.pinned(self._subjects.scenario.tasks[name], fetch=True))

    def check(self, name: TaskName) -> Check | Rejection:
        """Only a check that passed is kept: what rejects a task is often mended outside its inputs."""
        subjects, scenario = self._subjects, self._subjects.scenario
        task = subjects.pinned(scenario.tasks[name], fetch=True)
        if standing := subjects.standing_check(task):
            return standing
        validator = scenario.tests_validator
        timeout = (validator.timeout if validator else None) or scenario.timeout
        try:
            job = CheckJob(subjects.arms[name].key, subjects.with_patch(task), subjects.inputs(task), timeout)
            outcome = self._dispatcher.executor.run(job)
        except UnusableSolution as refusal:
            return Rejection(RejectionCause.BAD_SOLUTION, str(refusal))
        except SetupFailed as refusal:
            return Rejection(RejectionCause.SETUP_FAILED, str(refusal))
        if isinstance(outcome, Check):
            write(subjects.cache(outcome.inputs), spell_check(outcome))
        return outcome

    def work(self, names: Sequence[str], handle: Callable[[str], None], at_once: int) -> None:
        """Calls `handle` on each task, in this order, and drops each etalon's checkout once it is done with."""
        self._dispatcher.work({name: self._subjects.arms[name].key for name in names}, handle, at_once)


@contextmanager
def open_checker(scenario: Scenario, output: Path) -> Iterator[Checker]:
    """For any of the scenario's tasks that has a solution. `output` is the folder of the matrices."""
    sources = Sources(scenario.config.workdir)

    def pinned(arm: Arm) -> Arm:
        source, name = scenario.config.source("repos", arm.settings.repo), arm.settings.etalon
        return arm.with_settings(
            commit=name if is_commit_id(name) else sources.etalon(source, name, fetch=True)
        )

    subjects = Subjects(scenario, map(pinned, scenario.arms), [])
    with _dispatcher(subjects, subjects.arms, output) as dispatcher:
        yield Checker(subjects, dispatcher)


@contextmanager
def _dispatcher(
    subjects: Subjects, names: Iterable[TaskName], output: Path, spares: SpareSetUps | None = None
) -> Iterator[Dispatcher]:
    scenario, arms = subjects.scenario, [subjects.arms[name] for name in names]
    workload = make_workload(scenario, layout.matrix_path(output, scenario), arms, [])
    with dispatcher_for(scenario, replace(workload, tasks={}, only_checks=True), spares) as dispatcher:
        yield dispatcher


def run_checks(
    subjects: Subjects, names: Collection[TaskName], output: Path, bar: bool, spares: SpareSetUps | None
) -> dict[TaskName, Check]:
    scenario, outcomes = subjects.scenario, dict[TaskName, Check | Rejection]()
    task_of = {subjects.arms[name].key: name for name in names}
    note(f"Checking the tests of {count(len(names), 'task')}. It costs no token.")
    with _dispatcher(subjects, names, output, spares) as dispatcher, progress(len(names), bar):
        checker = Checker(subjects, dispatcher)

        def handle(arm: str) -> None:
            outcomes[task_of[arm]] = checker.check(task_of[arm])
            emit(StepDone(Usage()))

        here = min(scenario.concurrency, os.cpu_count() or 1)
        at_once = scenario.concurrency if scenario.config.scheduler else here
        dispatcher.work({arm: arm for arm in task_of}, handle, at_once)
    in_order = [(name, outcomes[name]) for name in names]
    if rejected := {name: outcome for name, outcome in in_order if isinstance(outcome, Rejection)}:
        raise Refusal(_refusal(scenario, rejected))
    return {name: outcome for name, outcome in in_order if isinstance(outcome, Check)}


def _refusal(scenario: Scenario, rejected: Mapping[TaskName, Rejection]) -> str:
    lines = []
    for number, (name, rejection) in enumerate(rejected.items()):
        if number >= _OUTPUTS_SHOWN:
            lines.append(f"{place_of(scenario, name)}: {rejection.cause.value}.")
            continue
        lines.append(f"{place_of(scenario, name)}: {rejection.detail}")
        if rejection.output:
            lines += ["  The runner printed:", indent(rejection.output, "    ")]
    return "\n".join([*lines, f"{count(len(rejected), 'task')} failed the check, so nothing was spent."])


# MERGED A scenario with its tasks' checks: those that are on record, or all that scoring needs.


def recall_checks(scenario: Scenario, arms: Iterable[Arm], matrices: Sequence[Path]) -> Scenario:
    """The scenario with its solutions' commits, and the checks that still stand. It writes and runs nothing."""
    return Subjects(scenario, arms, matrices).recalled(fetch=False)


def complete_checks(
    scenario: Scenario,
    arms: Iterable[Arm],
    matrices: Sequence[Path],
    output: Path,
    spares: SpareSetUps | None,
    bar: bool = True,
) -> Scenario:
    """The scenario with all that scoring these arms needs: solutions' patches, and checks. It runs those it lacks."""
    subjects = Subjects(scenario, arms, matrices)
    tasks = dict(subjects.recalled(fetch=True).tasks)
    for name in subjects.arms:
        with at(place_of(scenario, name, "solution")):
            tasks[name] = subjects.with_patch(tasks[name])
    subjects.scenario = replace(scenario, tasks=tasks)
    if scenario.tests_validator and (unchecked := [name for name in subjects.arms if not tasks[name].check]):
        for name, check in run_checks(subjects, unchecked, output, bar, spares).items():
            tasks[name] = replace(tasks[name], check=check)
    return replace(scenario, tasks=tasks)


def _measured_arms(scenario: Scenario, matrix: Matrix, tasks: Container[TaskName] | None = None) -> list[Arm]:
    """Those that a matrix's checks were made on. A cell that is no longer declared counts only if it is alone."""
    runs = {run.arm: run for run in matrix.ledger.runs.values() if is_concerned(scenario, run.task)}
    declared = {run.task for run in runs.values() if run.cell in scenario.cells}
    counted = (run for run in runs.values() if run.cell in scenario.cells or run.task not in declared)
    return [as_measured(scenario, matrix, run) for run in counted if tasks is None or run.task in tasks]


def as_scored(scenario: Scenario, matrix: Matrix) -> Scenario:
    """`recall_checks` for one matrix: enough to tell which of its scores are out of date."""
    return recall_checks(scenario, _measured_arms(scenario, matrix), [matrix.path])


def ready_to_score(
    scenario: Scenario, matrix: Matrix, runs: Iterable[str], spares: SpareSetUps | None = None
) -> Scenario:
    """`complete_checks` for the tasks of some of a matrix's runs."""
    arms = _measured_arms(scenario, matrix, {matrix.rows[run].task for run in runs})
    return complete_checks(scenario, arms, [matrix.path], matrix.path.parent, spares)
