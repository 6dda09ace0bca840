"""What doit compares to tell whether a task has anything to do."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from trysquare import __version__
from trysquare.archive import layout
from trysquare.scenario.arm import digest_of
from trysquare.scenario.load import Scenario
from trysquare.workspace.sources import Sources, is_commit_id


class Unchanged:
    """An `uptodate` check on what is no file of a fixed list. It is read again once the task has run."""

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
    """For what the task only reads, and others may write while it runs: such a change is seen next time."""

    def __call__(self, task: Any, values: dict[str, Any]) -> bool:
        stamp = self._stamp()
        task.value_savers.append(lambda: {self._what: stamp})
        return bool(values.get(self._what) == stamp)


def cells_as_read(scenario: Scenario) -> object:
    """doit takes its files' checksums after a task, so it would miss an edit made meanwhile, and any `chmod`."""
    return [(arm.key, arm.identity) for arm in scenario.arms]


def agent_files_now(scenario: Scenario) -> object:
    if not any(arm.awaits_agent_files for arm in scenario.arms):
        return None
    from trysquare.experiment.agent_files import stamp

    return stamp(scenario)


def scoring_as_read(scenario: Scenario) -> object:
    digests = [each.digest(task) for each in scenario.validators for task in scenario.tasks.values()]
    return [scenario.text, digests]


def solution_tags(scenario: Scenario) -> object:
    """Where they point now. A full id cannot move, and a patch file is among the scenario's materials."""
    sources, repos = Sources(scenario.config.workdir), scenario.config.repos
    solutions = ((arm.settings.repo, scenario.tasks[arm.task].solution) for arm in scenario.arms)
    tags = {
        (repo, each.name) for repo, each in solutions if each and not (each.patch or is_commit_id(each.name))
    }
    return [sources.stamp(repos[repo], tag) for repo, tag in sorted(tags) if repo in repos]


def own_files(scenario: Scenario) -> list[Path | None]:
    return [scenario.path, scenario.config.path]


def scoring_files(scenario: Scenario) -> Iterator[Path | None]:
    return (blob.origin for validator in scenario.validators for blob in validator.files.values())


def file_names(*groups: Iterable[Path | None]) -> list[str]:
    here = Path.cwd()
    paths = (path.absolute() for group in groups for path in group if path)
    return sorted({str(path.relative_to(here) if path.is_relative_to(here) else path) for path in paths})


def site_files(site: Path) -> Iterator[Path]:
    """The user's own, without what a build leaves among them."""
    for folder, subfolders, names in os.walk(site):
        subfolders[:] = set(subfolders) - {"_build", "__pycache__"}
        paths = (Path(folder, name) for name in names)
        yield from filter(Path.is_file, paths)


def files_state(matrices: Iterable[Path]) -> object:
    paths = (
        path
        for matrix in matrices
        for path in (*matrix.iterdir(), *matrix.glob("inputs/*"))
        if path.is_file()
    )
    return sorted((str(path), found.st_size, found.st_mtime_ns) for path in paths for found in [path.stat()])


def is_complete(matrix: Path) -> object:
    """Changes when the matrix stops being complete, and not when its scores do."""
    # A matrix that has lost its measures needs a resume, which writes them again.
    has_summaries = (matrix / layout.LEDGER).exists() and (matrix / layout.MEASURES).exists()
    ledger = (matrix / layout.LEDGER).read_bytes() if has_summaries else b""
    return [b'"complete": true' in ledger, ledger.count(b'"state": "valid"')]
