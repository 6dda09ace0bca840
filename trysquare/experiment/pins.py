"""Turns the names in a scenario into what they stand for: commits, images, and the "latest" version of an agent."""

from collections.abc import Iterable, Sequence

from trysquare.agents.protocol import HasReleases
from trysquare.agents.registry import AGENTS
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import ArmRecord
from trysquare.errors import Refusal
from trysquare.sandbox.container import Engine
from trysquare.scenario.arm import Arm, Extension, Image
from trysquare.scenario.load import ResolvedScenario, Scenario
from trysquare.scenario.schema import LATEST
from trysquare.scenario.tables import at
from trysquare.workspace.sources import Sources, Unreachable


def pin(
    scenario: ResolvedScenario, earlier: Sequence[Matrix], online: bool, kept: Iterable[ArmRecord] = ()
) -> dict[str, Arm]:
    """Returns the scenario's arms by key, with their commits.

    The etalon is looked up afresh, so that a moved tag shows. An extension keeps the commit that its matrix recorded.
    Offline, nothing is fetched or written, and what is not at hand is taken as it was recorded.
    "latest" stays what it was for the arms that are `kept`, and is looked up only if none of them asked for it.
    """
    pins = _Pins(scenario, earlier, online, kept)
    return {arm.key: pins.pinned(arm) for arm in with_image_ids(scenario, scenario.arms, earlier, online)}


def with_image_ids(
    scenario: Scenario, arms: Iterable[Arm], earlier: Sequence[Matrix] = (), online: bool = True
) -> list[Arm]:
    """Returns the arms with the ids of their images. Under a backend that runs no image they have none."""
    engine = scenario.config.isolation.engine
    if not engine:
        return list(arms)
    recorded = {}
    for matrix in earlier:
        for record in matrix.arms.values():
            if record.settings.image:
                recorded[record.settings.image.with_id("")] = record.settings.image.id
    ids: dict[Image, str] = {}
    pinned = []
    for arm in arms:
        image = arm.settings.image
        with at(scenario.path):
            if image and image not in ids:
                ids[image] = _image_id(scenario, Engine(engine), image, recorded.get(image, ""), online)
            if online and not image:
                raise Refusal(
                    f'agent.image: is missing, and isolation.backend is "{engine}". Name an image that has your '
                    'tools, as in image = "node:24", or write image = { dockerfile = "path" }.'
                )
        pinned.append(arm.with_settings(image=image.with_id(ids[image])) if image else arm)
    return pinned


def _image_id(scenario: Scenario, engine: Engine, image: Image, recorded: str, online: bool) -> str:
    """A name is looked up afresh, so that a moved one shows. A matrix keeps what its Dockerfile once built.

    Two builds of one Dockerfile seldom give one id, and its context may hold the very results.
    """
    if not image.dockerfile:
        return engine.pull(image.name) if online else engine.id_of(image.name) or recorded
    if not online or (recorded and engine.id_of(recorded)):
        return recorded
    dockerfile = scenario.path_of(image.name).resolve()
    return engine.build(dockerfile, scenario.path_of(image.context) if image.context else dockerfile.parent)


class _Pins:
    def __init__(
        self, scenario: ResolvedScenario, earlier: Sequence[Matrix], online: bool, kept: Iterable[ArmRecord]
    ) -> None:
        self._scenario = scenario
        self._earlier = earlier
        self._online = online
        self._sources = Sources(scenario.config.workdir)
        self._recorded_etalons: set[str] = set()
        self._extension_commits: dict[tuple[str | None, str | None], str | None] = {}
        for matrix in earlier:
            for arm in matrix.arms.values():
                self._recorded_etalons.add(arm.settings.commit)
                for extension in arm.settings.extensions:
                    self._extension_commits[extension.repo, extension.tag] = extension.commit
        self._latest_of_agent: dict[str, str | None] = {}
        self._latest_of_cell: dict[tuple[str, str], str | None] = {}
        on_latest = {arm.cell for arm in scenario.arms if arm.settings.version == LATEST}
        for record in kept:
            settings = record.settings
            if settings.was_latest and record.cell in on_latest:
                self._latest_of_agent.setdefault(settings.agent, settings.version)
                self._latest_of_cell.setdefault((record.cell, settings.agent), settings.version)

    def pinned(self, arm: Arm) -> Arm:
        commit = self._etalon(arm) or self._recorded_etalon(arm)
        extensions = tuple(self._pinned_extension(each) for each in arm.settings.extensions)
        arm = arm.with_settings(commit=commit, extensions=extensions)
        return arm.with_latest(self._latest(arm)) if arm.settings.version == LATEST else arm

    def _latest(self, arm: Arm) -> str | None:
        """The cells of one agent share it, lest two that differ in a rule differ in their version too."""
        name = arm.settings.agent
        if name not in self._latest_of_agent and self._online:
            with at(f'{self._scenario.path}: version = "{LATEST}", in the cell "{arm.cell}"'):
                agent = AGENTS[name]
                if not isinstance(agent, HasReleases):
                    raise Refusal(f"{name} cannot tell which version that is. Name an exact one.")
                self._latest_of_agent[name] = agent.latest_version()
        return self._latest_of_cell.get((arm.cell, name)) or self._latest_of_agent.get(name)

    def _etalon(self, arm: Arm) -> str | None:
        with at(self._scenario.place_of(arm.task, "repo")):
            source = self._scenario.config.source("repos", arm.settings.repo)
        with at(self._scenario.place_of(arm.task, "etalon")):
            try:
                commit = self._sources.etalon(source, arm.settings.etalon, fetch=self._online)
                return commit and self._sources.as_recorded(source, commit, self._recorded_etalons)
            except Unreachable:
                if self._online or not any(matrix.rows for matrix in self._earlier):
                    raise
                return None

    def _recorded_etalon(self, arm: Arm) -> str:
        for matrix in self._earlier:
            measured = matrix.measured_arms.get(arm.key)
            if measured and measured.commit:
                return measured.commit
        return ""

    def _pinned_extension(self, extension: Extension) -> Extension:
        key = (extension.repo, extension.tag)
        if extension.repo and extension.tag:
            with at(f"{self._scenario.path}: harness.{extension.name}"):
                source = self._scenario.config.source("harness", extension.repo)
                if not self._extension_commits.get(key) and (self._online or source.kind == "local"):
                    self._extension_commits[key] = self._sources.any_ref(source, extension.tag)
        return extension.model_copy(update={"commit": self._extension_commits.get(key)})
