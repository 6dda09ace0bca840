"""What is to be mined: a scenario's repository from one commit back, and the suite that the tasks go to."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import tomli_w

from trysquare import __version__
from trysquare.agents.registry import refuse_unknown_agents
from trysquare.archive.files import write
from trysquare.errors import Refusal, suggest
from trysquare.experiment.pins import with_image_ids
from trysquare.mining.candidates import Candidate
from trysquare.mining.prompts import Prompt
from trysquare.scenario.arm import SERVICES, SETUP, digest_of
from trysquare.scenario.config import Source
from trysquare.scenario.load import Scenario, load_scenario, read_suite, suite_path
from trysquare.scenario.schema import ScenarioFile, SuiteFile, TaskTable, TextTable
from trysquare.scenario.tables import at, parse_table, read_table
from trysquare.text import read_text
from trysquare.workspace.repository import Repository, changes_on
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

_HEADER = b"""\
# Tasks from the repository's history. `trysquare mine` only adds to this file, so edit it freely.
# A task that you delete is found again. One that you comment out stays out.
"""
_COMMENTED_SOLUTION = re.compile(r"""^[ \t]*#+ *solution *= *["']([0-9a-f]+)""", re.M)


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
            suite = suite_path(request.scenario, file)
            if suite is None:
                raise Refusal(
                    'task.suite: is missing. Name the file for the tasks: suite = "tasks/suite.toml".'
                )
            for key in ("repo", "test_command"):
                if getattr(file.task, key) is None:
                    raise Refusal(f"task.{key}: is missing. Add it: every mined task takes it from [task].")
        scenario = load_scenario(request.scenario, request.config, {"mined": _table(_NO_COMMIT, _NO_COMMIT)})
        refuse_unknown_agents(scenario)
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
    setups = {arm.files[SETUP].digest for arm in scenario.arms if arm.has_setup}
    setups |= {arm.files[SERVICES].digest for arm in scenario.arms if SERVICES in arm.files}
    for arm in with_image_ids(scenario, scenario.arms):
        if arm.settings.image:
            setups.add(arm.settings.image.id)
    timeouts: list[int | None] = [scenario.timeout]
    if scenario.tests_validator:
        timeouts.append(scenario.tests_validator.timeout)
    task = file.task.model_dump(include=_SHAPE_THE_CHECK)
    return digest_of(
        [__version__, source.location, task, sorted(setups), timeouts, scenario.config.isolation]
    )


class SuiteWriter:
    """Adds tasks to a suite's file. What it already holds stays, byte for byte."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tasks = read_suite(path)

    def commented_out(self) -> set[str]:
        """The solutions of the tasks that the user has set aside."""
        return set(_COMMENTED_SOLUTION.findall(read_text(self.path))) if self.path.exists() else set()

    def add(
        self, name: str, candidate: Candidate, prompt: Prompt, flags: Sequence[str], offered: Sequence[str]
    ) -> None:
        """The lines that are `offered` for the prompt go above it, as comments."""
        table: dict[str, object] = {
            "etalon": candidate.etalon,
            "solution": candidate.solution,
            "prompt_from": prompt.origin,
        }
        if flags:
            table["flags"] = flags
        about = tomli_w.dumps({"tasks": {name: table}})
        if offered:
            about += "# Lines to add to the prompt:\n"
        for line in offered:
            # Escaped, so that it can be pasted between the prompt's quotes.
            escaped = line.replace("\\", "\\\\").replace('"""', '""\\"')
            about += f"#   {escaped}\n"
        # As `text`, since a bare prompt such as "setup.py" would be read as the name of a file.
        asked = tomli_w.dumps({"text": f"{prompt.text}\n"}, multiline_strings=True)
        # Read again, since the user may be editing prompts while more tasks are found.
        before = self.path.read_bytes() if self.path.exists() else _HEADER
        after = before + f"\n{about}prompt.{asked}".encode()
        try:
            self.tasks = parse_table(after.decode("utf-8-sig"), self.path, SuiteFile).tasks
        except Refusal as refusal:
            raise Refusal(
                f"{refusal}\nThe task {name} was not added. Write each task as a [tasks.<name>] table."
            ) from None
        write(self.path.resolve(), after)
