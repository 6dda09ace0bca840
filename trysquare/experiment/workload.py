"""From a scenario to what its jobs share."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from trysquare.agents.registry import known_secrets
from trysquare.archive import inputs
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Run
from trysquare.archive.store import Store
from trysquare.errors import Refusal
from trysquare.execution.dispatch import Dispatcher, open_dispatcher
from trysquare.execution.workload import Workload
from trysquare.experiment.out_of_sight import out_of_sight, work_trees
from trysquare.isolation.registry import home_for, isolation_for
from trysquare.scenario.arm import PROMPT, Arm, Settings
from trysquare.scenario.load import Scenario
from trysquare.scenario.tables import at
from trysquare.scenario.validators import Validator
from trysquare.scoring.judge import judge_arm
from trysquare.workspace.spares import SpareSetUps


def make_workload(
    scenario: Scenario,
    matrix: Path,
    arms: Collection[Arm],
    validators: Collection[Validator],
    *,
    measured: Iterable[str] = (),
    timeout: int | None = None,
    versions: Mapping[str, str] = {},
) -> Workload:
    config, agent = scenario.config, scenario.agent
    hidden = out_of_sight(scenario, matrix.parent) if config.isolation.backend != "none" else []
    return Workload(
        arms={arm.key: arm for arm in arms},
        measured=frozenset(measured),
        validators={each.name: each for each in validators},
        tasks=scenario.tasks,
        verdict=scenario.verdict,
        timeout=timeout or scenario.timeout,
        isolation=isolation_for(config.isolation, hidden),
        home=home_for(config.isolation),
        judges={each.name: judge_arm(each, arms) for each in validators if each.mode == "judge"},
        prices=config.prices,
        toolchain=config.isolation.toolchain,
        projects=work_trees(scenario) if config.isolation.toolchain else (),
        versions=dict(versions) | ({agent.name: agent.version} if agent.version else {}),
    )


@contextmanager
def dispatcher_for(
    scenario: Scenario, workload: Workload, spares: SpareSetUps | None = None
) -> Iterator[Dispatcher]:
    with ExitStack() as stack:
        with at(scenario.path):
            dispatcher = stack.enter_context(open_dispatcher(workload, scenario.config, spares))
        yield dispatcher


def keep_file_lists(store: Store, dispatcher: Dispatcher) -> None:
    """Archives the paths of the etalons that were checked out since the last call."""
    if file_lists := dispatcher.checkouts.new_file_lists():
        inputs.keep_etalons(store, file_lists, known_secrets())


def as_measured(scenario: Scenario, matrix: Matrix, run: Run) -> Arm:
    """The arm that a run was measured with, whatever the scenario has become since."""
    declared = next((arm for arm in scenario.arms if arm.key == run.arm), None)
    if run.arm not in matrix.arms:
        return _on_its_commit(declared or _bare(scenario, run), matrix)
    recorded = matrix.arms[run.arm].settings
    # The scenario's own files are preferred while they are the same: the archive's may be masked.
    if declared and not declared.awaits_agent_files and not inputs.has_changed(matrix, declared):
        return declared.pinned_like(recorded).with_settings(etalon=recorded.etalon)
    archived = matrix.arm(run.arm)
    with suppress(Refusal):
        scenario.config.source("repos", recorded.repo)
        return archived
    return archived.with_settings(repo=declared.settings.repo) if declared else archived


def _bare(scenario: Scenario, run: Run) -> Arm:
    first = scenario.arms[0]
    settings = first.settings.model_dump(include={"repo", "etalon", "provider", "model", "thinking"})
    return Arm(run.cell, run.task, Settings(**settings), {PROMPT: first.files[PROMPT]})


def _on_its_commit(arm: Arm, matrix: Matrix) -> Arm:
    if commit := matrix.commit(arm.cell, arm.task):
        return arm.with_settings(commit=commit)
    raise Refusal(f'{matrix.path} does not record the commit that the cell "{arm.cell}" was measured on.')
