"""What doit compares to tell whether a task has anything to do."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from trysquare import __version__
from trysquare.archive import layout
from trysquare.archive.files import as_record, read_json
from trysquare.archive.formats import converted_ledger
from trysquare.archive.records import Ledger
from trysquare.errors import Refusal
from trysquare.scenario.arm import digest_of
from trysquare.scenario.config import Config
from trysquare.scenario.load import Scenario
from trysquare.workspace.sources import Sources, is_commit_id


class Unchanged:
    """A doit `uptodate` check on a computed value, which is read again once the task has run."""

    def __init__(self, what: str, read: Callable[[], object]) -> None:
        self._what, self._read = what, read

    def __call__(self, task: Any, values: dict[str, Any]) -> bool:
        task.value_savers.append(lambda: {self._what: self._stamp()})
        return bool(values.get(self._what) == self._stamp())

    def __repr__(self) -> str:
        return self._what

    def _stamp(self) -> str:
        return digest_of([__version__, self._read()])


class UnchangedSinceStart(Unchanged):
    """The same check for what the task only reads. An edit made while it runs is seen the next time."""

    def __call__(self, task: Any, values: dict[str, Any]) -> bool:
        stamp = self._stamp()
        task.value_savers.append(lambda: {self._what: stamp})
        return bool(values.get(self._what) == stamp)


def cells_as_read(scenario: Scenario) -> object:
    """doit takes its files' checksums after a task, so it would miss an edit made meanwhile, and any `chmod`."""
    return [(arm.key, arm.identity) for arm in scenario.arms]


def agent_files_now(scenario: Scenario) -> object:
    if not any(arm.settings.agent_files for arm in scenario.arms):
        return None
    from trysquare.experiment.resolve import agent_files_stamp

    return agent_files_stamp(scenario)


def scoring_as_read(scenario: Scenario) -> object:
    digests = []
    for validator in scenario.validators:
        for task in scenario.tasks.values():
            digests.append(validator.digest(task))
    return [scenario.text, digests]


def etalons_now(scenario: Scenario) -> object:
    """Where the etalons point now."""
    return _stamps(scenario.config, {(arm.settings.repo, arm.settings.etalon) for arm in scenario.arms})


def solution_tags(scenario: Scenario) -> object:
    """Where the solutions' tags point now. A full id cannot move, and a patch file is one of the materials."""
    tags = set()
    for arm in scenario.arms:
        solution = scenario.tasks[arm.task].solution
        if solution and not solution.patch and not is_commit_id(solution.name):
            tags.add((arm.settings.repo, solution.name))
    return _stamps(scenario.config, tags)


def _stamps(config: Config, refs: set[tuple[str, str]]) -> list[object]:
    """Each ref comes after the name of its repository. One whose repository the config lacks is left out."""
    sources = Sources(config.workdir)
    stamps = []
    for repo, ref in sorted(refs):
        if repo in config.repos:
            stamps.append(sources.stamp(config.repos[repo], ref))
    return stamps


def own_files(scenario: Scenario) -> list[Path]:
    """The scenario's file, and the config's if there is one."""
    return [path for path in (scenario.path, scenario.config.path) if path]


def measuring_files(scenario: Scenario) -> set[Path]:
    """The scenario's materials, without those that only the validators use."""
    files = set(scenario.materials)
    for validator in scenario.validators:
        for blob in validator.files.values():
            if blob.origin:
                files.discard(blob.origin)
    for arm in scenario.arms:
        for blob in arm.files.values():
            if blob.origin:
                files.add(blob.origin)
    return files


def file_names(paths: Iterable[Path]) -> list[str]:
    """Spells paths for doit, from the project's folder where they are inside it."""
    here = Path.cwd()
    names = set()
    for path in paths:
        path = path.absolute()
        if path.is_relative_to(here):
            path = path.relative_to(here)
        names.add(str(path))
    return sorted(names)


def site_files(site: Path) -> Iterator[Path]:
    """The user's own files of the site, without what a build leaves among them."""
    for folder, subfolders, names in os.walk(site):
        subfolders[:] = set(subfolders) - {"_build", "__pycache__"}
        for name in names:
            path = Path(folder, name)
            if path.is_file():
                yield path


def files_state(matrices: Iterable[Path]) -> object:
    """The size and the time of each file at the top of the matrices and of their `inputs/`."""
    state = []
    for matrix in matrices:
        for path in (*matrix.iterdir(), *matrix.glob("inputs/*")):
            if path.is_file():
                status = path.stat()
                state.append((str(path), status.st_size, status.st_mtime_ns))
    return sorted(state)


def runs_state(matrix: Path) -> object:
    """Changes when the matrix stops being complete, and not when its scores do."""
    path = matrix / layout.LEDGER
    # A matrix that has lost its measures needs a resume, which writes them again.
    if not (path.exists() and (matrix / layout.MEASURES).exists()):
        return [False, 0]
    try:
        ledger = as_record(converted_ledger(read_json(path)), Ledger, path)
    except Refusal:  # The launch says what is wrong with it.
        return None
    valid = sum(entry.state == "valid" for entry in ledger.runs.values())
    return [ledger.complete, valid]
