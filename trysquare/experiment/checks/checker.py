"""Running the checks."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import indent

from trysquare.archive import layout
from trysquare.archive.files import write
from trysquare.archive.solutions import spell_check
from trysquare.errors import Refusal
from trysquare.events import StepDone, emit, note, progress
from trysquare.execution.context import SetupFailed
from trysquare.execution.dispatch import Dispatcher
from trysquare.experiment.checks.subjects import Subjects, TaskName, place_of
from trysquare.experiment.solutions import UnusableSolution
from trysquare.experiment.workload import dispatcher_for, make_workload
from trysquare.scenario.arm import Arm
from trysquare.scenario.load import Scenario
from trysquare.scenario.solution import Check, Rejection, RejectionCause
from trysquare.scoring.tests.check import CheckJob
from trysquare.text import count
from trysquare.usage import Usage
from trysquare.workspace.sources import Sources, is_commit_id
from trysquare.workspace.spares import SpareSetUps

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
        timeout = next((each.timeout for each in scenario.of_mode("tests")), None) or scenario.timeout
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
