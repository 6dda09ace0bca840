"""A scenario with its tasks' checks: those that are on record, or all that scoring needs."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from trysquare.archive.matrix import Matrix
from trysquare.experiment.checks.checker import run_checks
from trysquare.experiment.checks.subjects import Subjects, TaskName, is_concerned, place_of
from trysquare.experiment.workload import as_measured
from trysquare.scenario.arm import Arm
from trysquare.scenario.load import Scenario
from trysquare.scenario.tables import at
from trysquare.workspace.spares import SpareSetUps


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
