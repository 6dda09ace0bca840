"""Resolves a scenario: takes each arm's agent files from their source, and adds the cells of its ablation."""

import re
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from trysquare.agents.registry import AGENTS
from trysquare.archive import layout
from trysquare.archive.files import read_record
from trysquare.archive.matrix import read_agent_files
from trysquare.archive.records import ArmRecord
from trysquare.errors import Refusal, suggest
from trysquare.experiment.ablation import ablation_arms
from trysquare.experiment.agent_files import SetUp, no_set_up, select, without_spoilers
from trysquare.experiment.solutions import Solutions
from trysquare.scenario.arm import AGENT_FILES, AgentFiles, Arm
from trysquare.scenario.config import Source
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.load import ResolvedScenario, Scenario
from trysquare.scenario.tables import at
from trysquare.scenario.task import Solution
from trysquare.workspace.overlay import lines_changed
from trysquare.workspace.repository import Repository, tree_of_commit, tree_of_folder
from trysquare.workspace.sources import Sources, Unreachable


class NotFetched(Unreachable):
    """Only the network could tell, and it is not to be used."""


def resolve(
    scenario: Scenario,
    *,
    online: bool,
    matrices: Sequence[Path] = (),
    reset: Collection[str] = (),
    baseline: Sequence[ArmRecord] = (),
) -> ResolvedScenario:
    """Resolves a scenario against its sources as they are now.

    Where a source is gone, `matrices` give the files that they were measured with, except to the arms being `reset`.
    A reference that names a branch stays at the commit where the arms of its `baseline` were measured.
    """
    scenario = _as_declared(scenario)
    reader = _SourceReader(scenario, online, matrices, baseline)
    arms = []
    missing_sources: dict[str, Refusal] = {}
    without_files = set()
    for arm in scenario.arms:
        with at(f'{scenario.path}: agent_files, in the cell "{arm.cell}"'):
            try:
                arms.append(reader.with_agent_files(arm))
            except Unreachable as error:
                missing_sources[arm.key] = error
                archived = None if arm.key in reset else _with_archived_files(arm, matrices)
                if archived:
                    arms.append(archived)
                elif isinstance(error, NotFetched):
                    arms.append(arm)
                    without_files.add(arm.key)
                else:
                    raise
    arms += _ablation(scenario, arms, without_files)
    return ResolvedScenario.of(scenario, arms, without_files, missing_sources)


def resolve_archived(scenario: Scenario, matrix: Path) -> ResolvedScenario:
    """Resolves a scenario with the agent files that a matrix was measured with. It never needs their source."""
    scenario = _as_declared(scenario)
    reader = _SourceReader(scenario, online=False, matrices=[matrix])
    arms = []
    without_files = set()
    for arm in scenario.arms:
        found = _archived_or_current(arm, matrix, reader)
        if found is None:
            without_files.add(arm.key)
        arms.append(found or arm)
    with suppress(Refusal):  # The ablation has been edited since, which is the next launch's to refuse.
        arms += _ablation(scenario, arms, without_files)
    return ResolvedScenario.of(scenario, arms, without_files, missing_sources={})


def agent_files_stamp(scenario: Scenario) -> object:
    """Returns a value that changes when a cell's agent files may have. It uses no network."""
    reader = _SourceReader(scenario, online=False)
    identities, left_out = [], []
    for declared in scenario.arms:
        try:
            arm = reader.with_agent_files(declared)
        except NotFetched:
            return uuid4()
        except Refusal as refusal:
            return str(refusal)
        identities.append(arm.identity)
        source = arm.settings.agent_files
        if source:
            left_out.append((source.unread, source.withheld))
    return identities, left_out


def _as_declared(scenario: Scenario) -> Scenario:
    """What was resolved for one matrix does not hold for another."""
    return scenario.declared if isinstance(scenario, ResolvedScenario) else scenario


def _ablation(scenario: Scenario, arms: Sequence[Arm], without_files: Collection[str]) -> list[Arm]:
    """Returns the arms that the ablation adds. There are none while the file to cut is not at hand."""
    table = scenario.ablation
    if table is None:
        return []
    whole = [arm for arm in arms if arm.cell == table.cell]
    for arm in whole:
        if arm.key in without_files:
            return []
    with at(f"{scenario.path}: ablation"):
        return ablation_arms(table, whole, scenario.cells)


def _with_archived_files(arm: Arm, matrices: Sequence[Path]) -> Arm | None:
    """Takes an arm's agent files from the first matrix that took them from the source that it still names."""
    for matrix in matrices:
        path = matrix / layout.arm_folder(arm.cell, arm.task) / "arm.json"
        if not path.exists():
            continue
        record = read_record(path, ArmRecord)
        recorded = record.settings.agent_files
        if recorded and recorded.as_declared == arm.settings.agent_files:
            files = {**arm.files, **read_agent_files(matrix, record)}
            return replace(arm.with_settings(agent_files=recorded), files=files)
    return None


def _archived_or_current(arm: Arm, matrix: Path, reader: "_SourceReader") -> Arm | None:
    """The source, if it is still there, makes up for files that the archive has lost or masked."""
    if arm.settings.agent_files is None:
        return arm
    try:
        archived = _with_archived_files(arm, [matrix])
    except Refusal:
        archived = None
    if archived and not any(blob.masked_from for blob in archived.files.values()):
        return archived
    try:
        current = reader.with_agent_files(arm)
    except Refusal:
        return archived
    if archived and archived.identity != current.identity:
        return archived
    return current


class _SourceReader:
    """Reads each source of agent files once, whatever the number of cells and tasks."""

    def __init__(
        self,
        scenario: Scenario,
        online: bool,
        matrices: Sequence[Path] = (),
        baseline: Sequence[ArmRecord] = (),
    ) -> None:
        self._scenario = scenario
        self._online = online
        self._baseline = baseline if scenario.protocol.reference_repetitions else ()
        self._sources = Sources(scenario.config.workdir)
        self._solutions = Solutions(scenario.config, matrices)
        self._set_ups: dict[object, SetUp] = {}
        self._changed_by_task: dict[str | None, set[str]] = {}

    def with_agent_files(self, arm: Arm) -> Arm:
        settings = arm.settings
        source = settings.agent_files
        if source is None:
            return arm
        pinned = self._commit_of_the_baseline(arm, source.ref)
        key = (settings.repo, settings.agent, source.ref, source.folder, source.also, source.optional, pinned)
        if key not in self._set_ups:
            self._set_ups[key] = self._read(source, settings.repo, settings.agent, pinned)
        set_up = self._set_ups[key]

        task = self._scenario.tasks[arm.task]
        if task.solution and set_up.files:
            config_files = AGENTS[settings.agent].config_files
            set_up = without_spoilers(set_up, config_files, task, self._changed_by(task.solution, arm))

        files = dict(arm.files)
        for name, blob in set_up.files.items():
            files[AGENT_FILES + name] = blob
        return replace(arm.with_settings(agent_files=set_up.source), files=files)

    def _commit_of_the_baseline(self, arm: Arm, ref: str | None) -> str | None:
        """Returns the commit that this ref was at when the baseline was measured, if the arm is the baseline's."""
        if ref is None or arm.cell != self._scenario.reference:
            return None
        for record in self._baseline:
            measured = record.settings.agent_files
            if measured and measured.ref == ref and record.settings.repo == arm.settings.repo:
                return measured.commit
        return None

    def _is_a_tag(self, source: Source, ref: str) -> bool:
        try:
            self._sources.etalon(source, ref.removeprefix("refs/tags/"), fetch=self._online)
        except Refusal:
            return False
        return True

    def _read(self, source: AgentFiles, repo: str, agent: str, pinned: str | None) -> SetUp:
        if source.ref:
            repository = self._scenario.config.source("repos", repo)
            # A tag is moved on purpose, so that voids a baseline. A branch moves with every merge.
            ref = pinned if pinned and not self._is_a_tag(repository, source.ref) else source.ref
            place, commit = self._commit(repository, ref)
            tree = tree_of_commit(place, commit)
            source = source.but(commit=commit)
        elif source.folder:
            tree = self._folder(source.folder, source.also)
        else:
            return no_set_up(agent)
        return select(tree, source, agent, self._scenario.path.resolve())

    def _folder(self, name: str, also: Sequence[str]) -> FileTree:
        folder = self._scenario.path_of(name)
        if not folder.is_dir():
            raise Unreachable(f"{folder} is not a folder. Its path is relative to the scenario.")
        spelt_out = []
        for glob in also:
            if not re.search(r"[*?\[]", glob):
                spelt_out.append(glob.removeprefix("./").lstrip("/"))
        return tree_of_folder(folder, even_if_ignored=spelt_out)

    def _commit(self, source: Source, ref: str) -> tuple[Path, str]:
        """Returns a repository on this machine that has the commit that a ref names, and that commit."""
        if source.kind == "folder":
            raise Refusal(f'{source.entry} is a plain folder, which has no refs. Write {{ folder = "..." }}.')
        if source.kind == "url" and not self._online:
            raise NotFetched
        place = Path(source.location)
        if source.kind == "url" or place.is_file():
            fetched = self._sources.any_ref(source, ref.removeprefix("origin/"))
            return self._sources.holding(source, fetched), fetched
        if not place.exists():
            raise Unreachable(f"{source.entry}: {place} does not exist. Correct the path.")
        repository = Repository(place)
        commit = repository.commit(ref)
        if not commit:
            fix = _fix_for_missing_ref(ref, repository.ref_names(), place)
            raise Unreachable(f'{source.entry} has no ref "{ref}". {fix}')
        return place, commit

    def _changed_by(self, solution: Solution, arm: Arm) -> set[str]:
        """Returns the paths that the solution of an arm's task changes."""
        if arm.task in self._changed_by_task:
            return self._changed_by_task[arm.task]
        if not solution.patch:
            source = self._scenario.config.source("repos", arm.settings.repo)
            commit = self._sources.etalon(source, arm.settings.etalon, fetch=self._online)
            if not commit or (source.kind == "url" and not self._online):
                raise NotFetched
            solution = self._solutions.with_patch(solution, arm.with_settings(commit=commit))
        patch = solution.patch.data if solution.patch else b""
        with tempfile.TemporaryDirectory() as nowhere:
            self._changed_by_task[arm.task] = set(lines_changed(patch, Path(nowhere)))
        return self._changed_by_task[arm.task]


def _fix_for_missing_ref(ref: str, known: list[str], repository: Path) -> str:
    if ref.startswith((".", "/", "~")) or (repository / ref).is_dir():
        return f'For a folder, write {{ folder = "{ref}" }}.'
    on_a_remote = [name for name in known if name.endswith(f"/{ref}")]
    nearest = f'Did you mean "{on_a_remote[0]}"?' if on_a_remote else suggest(ref, known[:200])
    return f"{nearest} If it is on a remote, fetch it."
