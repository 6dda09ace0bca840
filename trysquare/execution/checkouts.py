"""Etalons checked out from the operator's repositories, which only the launcher can reach."""

from pathlib import Path

from trysquare.execution.workload import Workload
from trysquare.scenario.config import Config
from trysquare.workspace.checkout import check_out, files_of
from trysquare.workspace.sources import Sources


class Checkouts:
    def __init__(self, workload: Workload, config: Config) -> None:
        self._workload, self._config = workload, config
        self._file_lists: dict[str, list[str]] = {}

    def check_out(self, etalon: str, path: Path) -> None:
        settings = self._workload.etalons[etalon][0].settings
        source = self._config.source("repos", settings.repo)
        check_out(Sources(self._config.workdir), source, settings.commit, settings.etalon, path)
        self._file_lists[settings.commit] = files_of(path)

    def new_file_lists(self) -> dict[str, list[str]]:
        """The paths at each commit that was checked out since the last call, from any thread."""
        popped = {commit: self._file_lists.pop(commit, None) for commit in list(self._file_lists)}
        return {commit: paths for commit, paths in popped.items() if paths is not None}
