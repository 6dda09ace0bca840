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
from trysquare.sandbox import sandbox_for
from trysquare.sandbox.none import NoSandbox
from trysquare.scenario.arm import PROMPT, Arm, Settings
from trysquare.scenario.load import Scenario
from trysquare.scenario.tables import at
from trysquare.scenario.validators import Cost, Validator
from trysquare.scoring.judge import judge_arm
from trysquare.workspace.git import GitError
from trysquare.workspace.repository import Repository
from trysquare.workspace.trees import SpareSetUps

# MERGED What a sandbox must not show an agent, even where it lies inside a folder that is shown.


def out_of_sight(scenario: Scenario, output: Path) -> list[Path]:
    """The scenario, its validators, the other runs, the repositories, and all that holds a solution."""
    repos = [Path(each.location) for each in scenario.config.repos.values() if each.kind != "url"]
    paths = [scenario.path.parent, output, *(each.root for each in scenario.validators if each.files), *repos]
    if scenario.suite:
        paths.append(scenario.suite)
    if any(task.solution for task in scenario.tasks.values()):
        paths += _holders_of_solutions(scenario, output)
    return list(dict.fromkeys(paths))


def work_trees(scenario: Scenario) -> tuple[Path, ...]:
    """The folders of this machine that hold the repositories that are measured."""
    names = {arm.settings.repo for arm in scenario.arms}
    sources = [source for name, source in scenario.config.repos.items() if name in names]
    return tuple(Path(source.location) for source in sources if source.kind != "url")


def _holders_of_solutions(scenario: Scenario, output: Path) -> Iterator[Path]:
    for task in scenario.tasks.values():
        if task.solution and task.solution.patch and task.solution.patch.origin:
            yield task.solution.patch.origin
    # The site shows each solution, and the project's own history holds the archive and the patches.
    yield output.absolute().parent / "site/_build"
    with suppress(GitError):
        yield _git_folder(scenario.path.parent)
    for repo in (Path(each.location) for each in scenario.config.repos.values() if each.kind == "local"):
        with suppress(GitError):
            yield _git_folder(repo)
            listed = Repository(repo).text("worktree", "list", "--porcelain").splitlines()
            yield from (Path(line.partition(" ")[2]) for line in listed if line.startswith("worktree "))


def _git_folder(inside: Path) -> Path:
    """That of a linked work tree, or of a submodule, is elsewhere."""
    return Path(Repository(inside).text("rev-parse", "--path-format=absolute", "--git-common-dir"))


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
        sandbox=sandbox_for(config.isolation, hidden),
        validator_sandbox=NoSandbox.configured(config.isolation),
        judges={each.name: judge_arm(each, arms) for each in validators if each.cost is Cost.TOKENS},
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
