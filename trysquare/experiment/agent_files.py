"""Taking each cell's agent files from its ref or its folder, as they are now."""

import re
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from uuid import uuid4

from trysquare.agents.registry import AGENTS
from trysquare.archive import layout
from trysquare.archive.agent_files import read_agent_files
from trysquare.archive.files import read_record
from trysquare.archive.records import ArmRecord
from trysquare.errors import Refusal, suggest
from trysquare.events import note
from trysquare.experiment.ablation import with_its_ablation
from trysquare.experiment.selection import SetUp, no_set_up, select, without_spoilers
from trysquare.experiment.solutions import Solutions
from trysquare.scenario.arm import AGENT_FILES, AgentFiles, Arm, Blob
from trysquare.scenario.config import Source
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.load import Scenario
from trysquare.scenario.tables import at
from trysquare.scenario.task import Solution
from trysquare.workspace.overlay import lines_changed
from trysquare.workspace.repository import Repository, tree_of_commit, tree_of_folder
from trysquare.workspace.sources import Sources, Unreachable

# MERGED Agent files as a matrix keeps them, for all the work that must not need the branch.


def archived_arm(arm: Arm, matrix: Path) -> Arm | None:
    """None unless the arm awaits its agent files, and the matrix took them from the source that it still names."""
    path = matrix / layout.arm_folder(arm.cell, arm.task) / "arm.json"
    if not (arm.awaits_agent_files and arm.settings.agent_files and path.exists()):
        return None
    record = read_record(path, ArmRecord)
    recorded = record.settings.agent_files
    if recorded is None or recorded.as_declared != arm.settings.agent_files:
        return None
    files = {**arm.files, **read_agent_files(matrix, record)}
    return replace(arm.with_settings(agent_files=recorded), files=files)


class NotFetched(Unreachable):
    """Only the network could tell, and it is not to be used."""


def with_its_set_ups(
    scenario: Scenario, online: bool, matrices: Sequence[Path] = (), reset: Collection[str] = ()
) -> Scenario:
    """The scenario with its agent files, and the cells of its ablation.

    Where a source is gone, `matrices` give the files that they were measured with, except to the arms being `reset`.
    """
    scenario, missing = take_set_ups(scenario, online, matrices, reset)
    archived = [arm.cell for arm in scenario.arms if arm.key in missing and not arm.awaits_agent_files]
    if archived:
        cells = ", ".join(dict.fromkeys(archived))
        note(f"note: the source of {cells} is not at hand, so the archived agent files are used")
    return scenario


def take_set_ups(
    scenario: Scenario, online: bool, matrices: Sequence[Path] = (), reset: Collection[str] = ()
) -> tuple[Scenario, dict[str, Unreachable]]:
    """The same scenario, with the error of each arm whose source is not at hand."""
    reader, arms, missing = _Reader(scenario, online, matrices), [], {}
    for arm in scenario.arms:
        with at(f'{scenario.path}: agent_files, in the cell "{arm.cell}"'):
            try:
                arms.append(reader.furnished(arm))
            except Unreachable as error:
                archived = (archived_arm(arm, matrix) for matrix in matrices if arm.key not in reset)
                found = next(filter(None, archived), None)
                if not found and not isinstance(error, NotFetched):
                    raise
                arms.append(found or arm)
                missing[arm.key] = error
    return with_its_ablation(replace(scenario, arms=tuple(arms))), missing


def as_archived(scenario: Scenario, matrix: Path) -> Scenario:
    """The scenario with the agent files that a matrix was measured with. It never needs their source."""
    reader = _Reader(scenario, online=False, matrices=[matrix])
    scenario = replace(scenario, arms=tuple(_as_archived(arm, matrix, reader) for arm in scenario.arms))
    with suppress(Refusal):  # The ablation has been edited since, which is the next launch's to refuse.
        return with_its_ablation(scenario)
    return scenario


def _as_archived(arm: Arm, matrix: Path, reader: "_Reader") -> Arm:
    """The source, if it is still there, makes up for files that the archive has lost or masked."""
    archived = None
    with suppress(Refusal):
        archived = archived_arm(arm, matrix)
    if archived is None or any(blob.masked_from for blob in archived.files.values()):
        with suppress(Refusal):
            current = reader.furnished(arm)
            if archived is None or current.identity == archived.identity:
                return current
    return archived or arm


def stamp(scenario: Scenario) -> object:
    """Changes when a cell's agent files may have. It uses no network."""
    reader = _Reader(scenario, online=False)
    try:
        arms = [reader.furnished(arm) for arm in scenario.arms]
    except NotFetched:
        return uuid4()
    except Refusal as refusal:
        return str(refusal)
    sources = filter(None, (arm.settings.agent_files for arm in arms))
    return [arm.identity for arm in arms], [(each.unread, each.withheld) for each in sources]


def folder_named(scenario: Scenario, name: str) -> Path:
    return scenario.path.resolve().parent / Path(name).expanduser()


class _Reader:
    """Reads each source once, whatever the number of cells and tasks."""

    def __init__(self, scenario: Scenario, online: bool, matrices: Sequence[Path] = ()) -> None:
        self._scenario, self._online = scenario, online
        self._sources = Sources(scenario.config.workdir)
        self._solutions = Solutions(scenario.config, matrices)
        self._changed: dict[str | None, set[str]] = {}
        self._set_up = cache(self._read)

    def furnished(self, arm: Arm) -> Arm:
        settings = arm.settings
        if not (arm.awaits_agent_files and (source := settings.agent_files)):
            return arm
        set_up = self._set_up(
            settings.repo, source.ref, source.folder, source.also, source.optional, settings.agent
        )
        task, config = self._scenario.tasks[arm.task], AGENTS[settings.agent].config_files
        if task.solution and set_up.files:
            set_up = without_spoilers(set_up, config, task, self._changed_by(task.solution, arm))
        files = {f"{AGENT_FILES}{name}": blob for name, blob in set_up.files.items()}
        return replace(arm.with_settings(agent_files=set_up.source), files={**arm.files, **files})

    def _read(
        self,
        repo: str,
        ref: str | None,
        folder: str | None,
        also: tuple[str, ...],
        optional: bool,
        agent: str,
    ) -> SetUp:
        source = AgentFiles(ref=ref, folder=folder, also=also, optional=optional)
        if ref:
            place, commit = self._commit(self._scenario.config.source("repos", repo), ref)
            tree, source = tree_of_commit(place, commit), source.but(commit=commit)
        elif folder:
            tree = self._folder(folder, also)
        else:
            return no_set_up(agent)
        return select(tree, source, agent, self._scenario.path.resolve())

    def _folder(self, name: str, also: Sequence[str]) -> FileTree:
        folder = folder_named(self._scenario, name)
        if not folder.is_dir():
            raise Unreachable(f"{folder} is not a folder. Its path is relative to the scenario.")
        spelt_out = (glob.removeprefix("./").lstrip("/") for glob in also if not re.search(r"[*?\[]", glob))
        return tree_of_folder(folder, even_if_ignored=spelt_out)

    def _commit(self, source: Source, ref: str) -> tuple[Path, str]:
        """The commit that a ref names, and a repository on this machine that has it."""
        if source.kind == "folder":
            raise Refusal(f'{source.entry} is a plain folder, which has no refs. Write {{ folder = "..." }}.')
        if source.kind == "url" or Path(source.location).is_file():
            if source.kind == "url" and not self._online:
                raise NotFetched
            commit = self._sources.any_ref(source, ref.removeprefix("origin/"))
            return self._sources.holding(source, commit), commit
        if not (place := Path(source.location)).exists():
            raise Unreachable(f"{source.entry}: {place} does not exist. Correct the path.")
        repository = Repository(place)
        if found := repository.commit(ref):
            return place, found
        raise Unreachable(_no_such_ref(source, ref, repository.ref_names(), place))

    def _changed_by(self, solution: Solution, arm: Arm) -> set[str]:
        if arm.task not in self._changed:
            with tempfile.TemporaryDirectory() as nowhere:
                patch = solution.patch or self._as_a_patch(solution, arm)
                self._changed[arm.task] = set(lines_changed(patch.data if patch else b"", Path(nowhere)))
        return self._changed[arm.task]

    def _as_a_patch(self, solution: Solution, arm: Arm) -> Blob | None:
        source = self._scenario.config.source("repos", arm.settings.repo)
        commit = self._sources.etalon(source, arm.settings.etalon, fetch=self._online)
        if not commit or (source.kind == "url" and not self._online):
            raise NotFetched
        return self._solutions.with_patch(solution, arm.with_settings(commit=commit)).patch


def _no_such_ref(source: Source, ref: str, known: list[str], place: Path) -> str:
    on_a_remote = [name for name in known if name.endswith(f"/{ref}")]
    nearest = f'Did you mean "{on_a_remote[0]}"?' if on_a_remote else suggest(ref, known[:200])
    is_a_path = ref.startswith((".", "/", "~")) or (place / ref).is_dir()
    fix = (
        f'For a folder, write {{ folder = "{ref}" }}.'
        if is_a_path
        else f"{nearest} If it is on a remote, fetch it."
    )
    return f'{source.entry} has no ref "{ref}". {fix}'
