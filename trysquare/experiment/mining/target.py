"""What is to be mined: a scenario's repository from one commit back, and the suite that the tasks go to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from trysquare import __version__
from trysquare.errors import Refusal, suggest
from trysquare.experiment.mining.candidates import Candidate
from trysquare.scenario.arm import SETUP, digest_of
from trysquare.scenario.config import Source
from trysquare.scenario.load import Scenario, load_scenario
from trysquare.scenario.schema import ScenarioFile, TaskTable, TextTable
from trysquare.scenario.suite import suite_path
from trysquare.scenario.tables import at, read_table
from trysquare.workspace.commits import changes_on
from trysquare.workspace.repository import Repository
from trysquare.workspace.sources import Sources

_NO_COMMIT = "0" * 40
_SHAPE_THE_CHECK = {
    "test_command",
    "prepare",
    "report",
    "hidden",
    "protected",
    "setup_once",
    "history",
    "path",
}


@dataclass(frozen=True)
class MiningRequest:
    scenario: Path
    config: Path | None = None
    ref: str = "HEAD"
    since: datetime | None = None
    limit: int = 20
    describe: bool = False
    progress: bool = True
    issues: bool = False


@dataclass(frozen=True)
class MiningTarget:
    request: MiningRequest
    file: ScenarioFile
    suite: Path
    source: Source
    repository: Repository
    tip: str
    drops: Path
    """Named after all that shapes the check, so that a commit is checked again once any of it changes."""

    @classmethod
    def of(cls, request: MiningRequest) -> "MiningTarget":
        """Refuses a scenario that could not take the tasks, before any test is run."""
        file = read_table(request.scenario, ScenarioFile)
        with at(request.scenario):
            if (suite := suite_path(request.scenario, file)) is None:
                raise Refusal(
                    'task.suite: is missing. Name the file for the tasks: suite = "tasks/suite.toml".'
                )
            for key in ("repo", "test_command"):
                if getattr(file.task, key) is None:
                    raise Refusal(f"task.{key}: is missing. Add it: every mined task takes it from [task].")
        scenario = load_scenario(request.scenario, request.config, {"mined": _table(_NO_COMMIT, _NO_COMMIT)})
        source, sources = scenario.config.source("repos", scenario.repo), Sources(scenario.config.workdir)
        tip = _resolve(sources, source, request.ref)
        drops = scenario.config.workdir / "mining" / f"{_settings_digest(file, scenario, source)}.jsonl"
        return cls(request, file, suite, source, Repository(sources.holding(source, tip)), tip, drops)

    def history(self) -> Iterator[Candidate]:
        for change in changes_on(self.repository, self.tip, self.request.since):
            yield Candidate(self.repository, change, hidden=self.file.task.hidden)

    def scenario_of(self, candidates: Mapping[str, Candidate]) -> Scenario:
        tasks = {name: _table(each.etalon, each.solution) for name, each in candidates.items()}
        return load_scenario(self.request.scenario, self.request.config, tasks)


def _table(etalon: str, solution: str) -> TaskTable:
    return TaskTable(etalon=etalon, solution=solution, prompt=TextTable(text="The check reads no prompt."))


def _resolve(sources: Sources, source: Source, ref: str) -> str:
    if source.kind == "folder":
        raise Refusal(f"{source.entry} is a plain folder, which has no history. Name a git repository.")
    if source.kind == "url" or not Path(source.location).is_dir():
        return sources.any_ref(source, ref)
    repository = Repository(Path(source.location))
    with at(source.entry):
        if commit := repository.commit(ref):
            return commit
        raise Refusal(f'there is no commit "{ref}". {suggest(ref, repository.ref_names()[:30])}')


def _settings_digest(file: ScenarioFile, scenario: Scenario, source: Source) -> str:
    setups = sorted({arm.files[SETUP].digest for arm in scenario.arms if arm.has_setup})
    timeouts = [scenario.timeout, *(each.timeout for each in scenario.of_mode("tests"))]
    task = file.task.model_dump(include=_SHAPE_THE_CHECK)
    return digest_of([__version__, source.location, task, setups, timeouts, scenario.config.isolation])
