"""Turning the names in an arm into commits."""

from collections.abc import Sequence

from trysquare.archive.matrix import Matrix
from trysquare.scenario.arm import Arm, Extension
from trysquare.scenario.load import Scenario
from trysquare.scenario.tables import at
from trysquare.workspace.sources import Sources, Unreachable


def pin(scenario: Scenario, earlier: Sequence[Matrix], online: bool) -> dict[str, Arm]:
    """The etalon is resolved afresh, so that a moved tag shows. A brick keeps the commit its matrix recorded.

    Offline, nothing is fetched or written, and what is not at hand is taken as it was recorded.
    """
    pins = _Pins(scenario, earlier, online)
    return {arm.key: pins.pinned(arm) for arm in scenario.arms}


class _Pins:
    def __init__(self, scenario: Scenario, earlier: Sequence[Matrix], online: bool) -> None:
        self._scenario, self._earlier, self._online = scenario, earlier, online
        self._sources = Sources(scenario.config.workdir)
        recorded = [arm.settings for matrix in earlier for arm in matrix.arms.values()]
        self._recorded_commits = {settings.commit for settings in recorded}
        self._bricks = {
            (each.repo, each.tag): each.commit for settings in recorded for each in settings.extensions
        }

    def pinned(self, arm: Arm) -> Arm:
        commit = self._etalon(arm) or self._recorded_etalon(arm)
        extensions = [
            each.model_copy(update={"commit": self._brick(each)}) for each in arm.settings.extensions
        ]
        return arm.with_settings(commit=commit, extensions=tuple(extensions))

    def _etalon(self, arm: Arm) -> str | None:
        table = f"{self._scenario.path}: {'task' if arm.task is None else f'tasks.{arm.task}'}"
        with at(f"{table}.repo"):
            source = self._scenario.config.source("repos", arm.settings.repo)
        with at(f"{table}.etalon"):
            try:
                commit = self._sources.etalon(source, arm.settings.etalon, fetch=self._online)
                return commit and self._sources.as_recorded(source, commit, self._recorded_commits)
            except Unreachable:
                if self._online or not any(matrix.rows for matrix in self._earlier):
                    raise
                return None

    def _recorded_etalon(self, arm: Arm) -> str:
        commits = (
            matrix.measured_arms[arm.key].commit
            for matrix in self._earlier
            if arm.key in matrix.measured_arms
        )
        return next(filter(None, commits), "")

    def _brick(self, extension: Extension) -> str | None:
        key = (extension.repo, extension.tag)
        if extension.repo and extension.tag:
            with at(f"{self._scenario.path}: harness.{extension.name}"):
                source = self._scenario.config.source("harness", extension.repo)
                if not self._bricks.get(key) and (self._online or source.kind == "local"):
                    self._bricks[key] = self._sources.any_ref(source, extension.tag)
        return self._bricks.get(key)
