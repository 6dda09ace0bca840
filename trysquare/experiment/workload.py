"""Builds what a scenario's jobs share: their arms, their tasks, and a sandbox that hides what they must not see."""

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
from trysquare.sandbox import sandbox_for
from trysquare.sandbox.none import NoSandbox
from trysquare.scenario.arm import PROMPT, Arm, Settings
from trysquare.scenario.load import ResolvedScenario, Scenario
from trysquare.scenario.tables import at
from trysquare.scenario.task import CheckedTasks
from trysquare.scenario.validators import Cost, Validator
from trysquare.scoring.judge import judge_arm
from trysquare.workspace.git import GitError
from trysquare.workspace.repository import Repository
from trysquare.workspace.trees import SpareSetUps


def out_of_sight(scenario: Scenario, output: Path) -> list[Path]:
    """Returns what a sandbox must not show an agent, even where it lies inside a folder that is shown.

    That is the scenario, its validators, the other runs, the repositories, and all that holds a solution.
    """
    paths = [scenario.path.parent, output]
    for validator in scenario.validators:
        if validator.files:
            paths.append(validator.root)
    for source in scenario.config.repos.values():
        if source.kind != "url":
            paths.append(Path(source.location))
    if scenario.suite:
        paths.append(scenario.suite)
    if any(task.solution for task in scenario.tasks.values()):
        paths += _holders_of_solutions(scenario, output)
    return list(dict.fromkeys(paths))


def work_trees(scenario: Scenario) -> tuple[Path, ...]:
    """Returns the folders of this machine that hold the repositories that are measured."""
    measured = {arm.settings.repo for arm in scenario.arms}
    folders = []
    for name, source in scenario.config.repos.items():
        if name in measured and source.kind != "url":
            folders.append(Path(source.location))
    return tuple(folders)


def _holders_of_solutions(scenario: Scenario, output: Path) -> Iterator[Path]:
    for task in scenario.tasks.values():
        if task.solution and task.solution.patch and task.solution.patch.origin:
            yield task.solution.patch.origin
    # The site shows each solution, and the project's own history holds the archive and the patches.
    yield output.absolute().parent / "site/_build"
    with suppress(GitError):
        yield _git_folder(scenario.path.parent)
    for source in scenario.config.repos.values():
        if source.kind != "local":
            continue
        repo = Path(source.location)
        with suppress(GitError):
            yield _git_folder(repo)
            for line in Repository(repo).text("worktree", "list", "--porcelain").splitlines():
                if line.startswith("worktree "):
                    yield Path(line.removeprefix("worktree "))


def _git_folder(inside: Path) -> Path:
    """That of a linked work tree, or of a submodule, is elsewhere."""
    return Path(Repository(inside).text("rev-parse", "--path-format=absolute", "--git-common-dir"))


def make_workload(
    scenario: Scenario,
    matrix: Path,
    arms: Collection[Arm],
    validators: Collection[Validator],
    *,
    tasks: CheckedTasks | None = None,
    measured: Iterable[str] = (),
    timeout: int | None = None,
    versions: Mapping[str, str] = {},
) -> Workload:
    """Jobs that score need `tasks`. The others can do with the tasks as they are declared."""
    config = scenario.config
    versions = dict(versions)
    if scenario.agent.version:
        versions[scenario.agent.name] = scenario.agent.version
    judges = {}
    for validator in validators:
        if validator.cost is Cost.TOKENS:
            judges[validator.name] = judge_arm(validator, arms)
    hidden = out_of_sight(scenario, matrix.parent) if config.isolation.backend != "none" else []
    return Workload(
        arms={arm.key: arm for arm in arms},
        measured=frozenset(measured),
        validators={each.name: each for each in validators},
        tasks=scenario.tasks if tasks is None else tasks,
        verdict=scenario.verdict,
        timeout=timeout or scenario.timeout,
        sandbox=sandbox_for(config.isolation, hidden),
        validator_sandbox=NoSandbox.configured(config.isolation),
        judges=judges,
        prices=config.prices,
        toolchain=config.isolation.toolchain,
        projects=work_trees(scenario) if config.isolation.toolchain else (),
        versions=versions,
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
    file_lists = dispatcher.checkouts.new_file_lists()
    if file_lists:
        inputs.keep_etalons(store, file_lists, known_secrets())


def as_measured(scenario: ResolvedScenario, matrix: Matrix, run: Run) -> Arm:
    """Returns the arm that a run was measured with, whatever the scenario has become since."""
    declared = {arm.key: arm for arm in scenario.arms}.get(run.arm)
    if run.arm not in matrix.arms:
        commit = matrix.commit(run.cell, run.task)
        if not commit:
            raise Refusal(
                f'{matrix.path} does not record the commit that the cell "{run.cell}" was measured on.'
            )
        return (declared or _stand_in(scenario, run)).with_settings(commit=commit)

    recorded = matrix.arms[run.arm].settings
    # The scenario's own files are preferred while they are the same: the archive's may be masked.
    if (
        declared
        and declared.key not in scenario.without_agent_files
        and not inputs.has_changed(matrix, declared)
    ):
        return declared.pinned_like(recorded).with_settings(etalon=recorded.etalon)
    archived = matrix.arm(run.arm)
    with suppress(Refusal):
        scenario.config.source("repos", recorded.repo)
        return archived
    return archived.with_settings(repo=declared.settings.repo) if declared else archived


def _stand_in(scenario: Scenario, run: Run) -> Arm:
    """Makes a bare arm for a run whose own is neither declared nor archived."""
    first = scenario.arms[0]
    settings = first.settings.model_dump(include={"repo", "etalon", "provider", "model", "thinking"})
    return Arm(run.cell, run.task, Settings(**settings), {PROMPT: first.files[PROMPT]})
