"""The `Scenario` that a file declares, and its loading, which makes every refusal that needs no process."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

from trysquare import limits
from trysquare.command_lines import command_line
from trysquare.errors import Refusal, suggest
from trysquare.scenario.arm import COMMAND, SCRIPTED, Arm
from trysquare.scenario.cells import Cell, expand, reference_name, refuse_shared_folders
from trysquare.scenario.checks import Check
from trysquare.scenario.config import Config, load_config
from trysquare.scenario.load_arms import check_arms, load_arm, load_brick, task_key, with_its_image
from trysquare.scenario.materials import Materials
from trysquare.scenario.schema import (
    COSTS,
    LATEST,
    AblationTable,
    AgentFilesTable,
    AgentTable,
    ImageTable,
    ProtocolTable,
    ScenarioFile,
    SuiteFile,
    TaskTable,
    TextTable,
    VerdictTable,
)
from trysquare.scenario.scorers import SCORERS, load_validators, refuse_bad_overrides
from trysquare.scenario.tables import at, parse_table, read_table
from trysquare.scenario.task import Task, TaskName, load_task
from trysquare.scenario.validators import Cost, Validator
from trysquare.text import read_text


@dataclass(frozen=True)
class Scenario:
    """What a scenario file says, with the files beside it. Nothing in it comes from git."""

    path: Path
    text: str
    """The file as it was read. An edit during a launch must not be archived as what ran."""
    config: Config
    name: str
    title: str
    hypothesis: str
    repo: str
    etalon: str
    agent: AgentTable
    agent_names: dict[str, str]
    """Each agent that it names, by the key that does. This machine may lack some."""
    protocol: ProtocolTable
    verdict: VerdictTable
    reference: str
    cells: dict[str, str]
    """Each cell's description, in the order declared."""
    grid: dict[str, dict[str, str]]
    """Where there are several axes, the value of each in each cell of the grid."""
    tasks: dict[TaskName, Task]
    """As declared. Scoring needs `CheckedTasks`."""
    arms: tuple[Arm, ...]
    validators: tuple[Validator, ...]
    materials: frozenset[Path]
    """Every file that was read to build it."""
    suite: Path | None = None
    ablation: AblationTable | None = None
    """Its cells join the others when the scenario is resolved, since they depend on files that are in git."""

    @property
    def concurrency(self) -> int:
        return self.protocol.concurrency or self.config.defaults.concurrency

    @property
    def timeout(self) -> int:
        return self.protocol.timeout or self.config.defaults.timeout

    @property
    def attempts(self) -> int:
        return self.protocol.attempts or self.config.defaults.attempts

    @property
    def is_free(self) -> bool:
        """Whether the scripted provider answers for every cell and every judge."""
        providers = {arm.settings.provider for arm in self.arms}
        providers.update(judge.provider for judge in self.judges)
        return providers == {SCRIPTED}

    @property
    def tests_validator(self) -> Validator | None:
        """A scenario has one at most."""
        for validator in self.validators:
            if validator.scorer.checks_tasks:
                return validator
        return None

    @property
    def forms(self) -> list[Validator]:
        """The validators that a person answers."""
        return self._costing(Cost.PERSON)

    @property
    def judges(self) -> list[Validator]:
        """The validators that cost tokens."""
        return self._costing(Cost.TOKENS)

    @property
    def automatic_validators(self) -> list[Validator]:
        """Those that a job asks: all but the forms."""
        return self._costing(Cost.FREE, Cost.TOKENS)

    @property
    def free_validators(self) -> list[Validator]:
        """Those that cost no token and no person's time, and so are run again whenever they change."""
        return self._costing(Cost.FREE)

    def _costing(self, *costs: Cost) -> list[Validator]:
        return [validator for validator in self.validators if validator.cost in costs]

    def checks_on(self, task: TaskName = None) -> dict[str, Check]:
        """Every validator's checks as they stand on a task. Without one, they are as the validators have them."""
        checks: dict[str, Check] = {}
        for validator in self.validators:
            checks |= validator.checks_on(Task(None) if task is None else self.tasks[task])
        return checks

    def path_of(self, name: str) -> Path:
        """Returns the place of a file or a folder that the scenario names."""
        return self.path.resolve().parent / Path(name).expanduser()

    def place_of(self, task: TaskName, key: str = "") -> str:
        """Names a task's table, or one of its keys, at the start of a message."""
        table = "task" if task is None else f"tasks.{task}"
        return f"{self.path}: {table}.{key}" if key else f"{self.path}: {table}"


@dataclass(frozen=True, kw_only=True)
class ResolvedScenario(Scenario):
    """A scenario once git has been read: its arms hold their agent files, and its ablation's cells are there.

    `experiment/resolve.py` makes it, and nothing changes it. Code that compares or stores arms and cells takes this.
    """

    declared: Scenario
    without_agent_files: frozenset[str]
    """The keys of the arms whose agent files are not at hand, as in a dry run on a URL. They are as declared."""
    missing_sources: dict[str, Refusal]
    """Why an arm's source could not be reached, by its key. Where a matrix had its files, the arm holds those."""

    @classmethod
    def of(
        cls,
        declared: Scenario,
        arms: Sequence[Arm],
        without_agent_files: Iterable[str],
        missing_sources: dict[str, Refusal],
    ) -> "ResolvedScenario":
        cells = dict(declared.cells)
        for arm in arms:
            cells.setdefault(arm.cell, "")
        values = {field.name: getattr(declared, field.name) for field in fields(Scenario)}
        values.update(cells=cells, arms=tuple(arms))
        return cls(
            **values,
            declared=declared,
            without_agent_files=frozenset(without_agent_files),
            missing_sources=missing_sources,
        )

    @property
    def cells_from_archive(self) -> list[str]:
        """The cells whose source could not be reached, and whose agent files a matrix gave."""
        archived = self.missing_sources.keys() - self.without_agent_files
        return list(dict.fromkeys(arm.cell for arm in self.arms if arm.key in archived))


def load_scenario(
    path: Path, config: Path | None = None, tasks: Mapping[str, TaskTable] | None = None
) -> Scenario:
    """Loads a scenario file and its config.

    `tasks` are candidates, to be checked and never run. They take the place of the scenario's own.
    """
    text = read_text(path)
    file = parse_table(text, path, ScenarioFile)
    machine = load_config(path, config)
    materials = Materials(path.resolve().parent)
    with at(path):
        if tasks is None:
            file = _with_suite_tasks(path, file, materials)
        else:
            file = file.model_copy(update={"tasks": dict(tasks)})
        cells = expand(file)
        tables = _task_tables(file)
        validators = []
        for validator in load_validators(file.validation, materials):
            validators.append(replace(validator, alias=file.agent.aliases.get(validator.model)))
        _check_metrics(file.verdict, validators)
        _check_looks(file, cells, validators)
        _check_baseline(file, validators)
        if tasks is None:
            _check_size(file, len(cells) * len(tables))
        arms = _load_arms(file, cells, tables, materials)
        if machine.isolation.engine:
            arms = [with_its_image(file, arm, tables[arm.task], materials) for arm in arms]
        descriptions = {cell.name: cell.delta.description for cell in cells}
        if file.ablation and file.ablation.cell not in descriptions:
            fix = suggest(file.ablation.cell, descriptions)
            raise Refusal(f'ablation.cell: "{file.ablation.cell}" is not a cell. {fix}')
        if file.agent.command and not any(COMMAND in arm.files for arm in arms):
            raise Refusal('agent.command: only the agent "command" runs it. Set agent.name = "command".')
        hypothesis = ""
        if file.scenario.hypothesis:
            with at("scenario.hypothesis"):
                hypothesis = materials.text_file(materials.path(file.scenario.hypothesis)).data.decode()
        return Scenario(
            path=path,
            text=text,
            config=machine,
            name=file.scenario.name or path.stem,
            title=file.scenario.title,
            hypothesis=hypothesis,
            # With no shared value the name says so: it must not change when a task is added.
            repo=file.task.repo or "tasks",
            etalon=file.task.etalon or "tasks",
            agent=_shared_agent(file),
            agent_names=_agent_names(file, cells),
            protocol=file.protocol,
            verdict=file.verdict,
            reference=reference_name(file, descriptions),
            cells=descriptions,
            grid={cell.name: cell.choice for cell in cells if len(cell.choice) > 1},
            tasks=_load_tasks(file, tables, validators, materials),
            arms=tuple(arms),
            validators=tuple(validators),
            materials=frozenset(read for read, _ in materials.read),
            suite=suite_path(path, file),
            ablation=file.ablation,
        )


def refuse_too_many_runs(arms: int, repetitions: int) -> None:
    if arms * repetitions > limits.RUNS:
        raise Refusal(f"{arms * repetitions} runs are over the limit of {limits.RUNS} for one matrix.")


def suite_path(scenario: Path, file: ScenarioFile) -> Path | None:
    """Returns the place of the suite: more `[tasks.*]` tables, in a file that several scenarios can share."""
    if file.task.suite is None:
        return None
    return Path(os.path.normpath(scenario.resolve().parent / os.path.expanduser(file.task.suite)))


def read_suite(path: Path) -> dict[str, TaskTable]:
    """Returns a suite's tasks as they are written. One that does not exist yet has none."""
    return read_table(path, SuiteFile).tasks if path.exists() else {}


def _with_suite_tasks(scenario: Path, file: ScenarioFile, materials: Materials) -> ScenarioFile:
    """Adds the suite's tasks after the file's own."""
    path = suite_path(scenario, file)
    if path is None:
        return file
    mine = f"To fill it from the repository's history: {command_line('trysquare', 'mine', scenario)}"
    if not path.exists():
        raise Refusal(f"task.suite: {path} does not exist. {mine}")
    suite = parse_table(materials.text_file(path).data.decode(), path, SuiteFile)
    if not (suite.tasks or file.tasks):
        raise Refusal(f"task.suite: {path} holds no task. {mine}")
    for name in suite.tasks:
        if name in file.tasks:
            raise Refusal(f"tasks.{name}: {path} has a task of that name too. Rename one.")
    beside_suite = Materials(path.parent, materials.read)
    tasks = dict(file.tasks)
    for name, table in suite.tasks.items():
        tasks[name] = _with_full_paths(f"{path}: tasks.{name}", table, beside_suite, materials.root)
    return file.model_copy(update={"tasks": tasks})


def _with_full_paths(place: str, table: TaskTable, materials: Materials, scenarios: Path) -> TaskTable:
    """A suite's files are relative to the suite, and would otherwise be looked for in the folder `scenarios`."""
    changes: dict[str, object] = {}
    if table.prompt is not None:
        with at(f"{place}.prompt"):
            changes["prompt"] = TextTable(text=materials.text(table.prompt).data.decode())
    if table.follow_up:
        follow_ups = []
        for number, text in enumerate(table.follow_up, 1):
            with at(f"{place}.follow_up[{number}]"):
                follow_ups.append(TextTable(text=materials.text(text).data.decode()))
        changes["follow_up"] = follow_ups
    if isinstance(table.image, ImageTable):
        paths = {}
        for key, name in table.image.model_dump(exclude_none=True).items():
            with at(f"{place}.image.{key}"):  # These are archived, so they stay relative.
                paths[key] = os.path.relpath(materials.path(name), scenarios)
        changes["image"] = ImageTable(**paths)
    for key, program in (("setup", table.setup), ("services", table.services)):
        if program:
            with at(f"{place}.{key}"):
                changes[key] = str(materials.path(program))
    if table.solution and materials.names_a_patch(table.solution):
        with at(f"{place}.solution"):
            changes["solution"] = str(materials.path(table.solution))
    if table.files:
        with at(f"{place}.files"):
            changes["files"] = {path: str(materials.path(name)) for path, name in table.files.items()}
    source = table.agent_files
    if isinstance(source, AgentFilesTable) and source.folder:
        changes["agent_files"] = source.model_copy(update={"folder": str(materials.root / source.folder)})
    return table.model_copy(update=changes)


def _task_tables(file: ScenarioFile) -> dict[TaskName, TaskTable]:
    """Returns each task's keys over those of `[task]`, which is itself the task where there is no other."""
    if file.task.checks:
        raise Refusal("task.checks: the checks of every task go in [validation.checks]. Move them there.")
    if not file.tasks:
        return {None: file.task}
    refuse_shared_folders("tasks", file.tasks)
    tables: dict[TaskName, TaskTable] = {}
    for name, table in file.tasks.items():
        own = {key: getattr(table, key) for key in table.model_fields_set}
        tables[name] = file.task.model_copy(update=own)
    return tables


def _shared_agent(file: ScenarioFile) -> AgentTable:
    """Leaves out a version of "latest", which the arms hold."""
    return file.agent.model_copy(update={"version": None}) if file.agent.version == LATEST else file.agent


def _agent_names(file: ScenarioFile, cells: Sequence[Cell]) -> dict[str, str]:
    names = {"agent.name": file.agent.name}
    for cell in cells:
        if cell.delta.agent is not None:
            names[cell.origins["agent"]] = cell.delta.agent
    return names


def _load_arms(
    file: ScenarioFile, cells: Sequence[Cell], tables: dict[TaskName, TaskTable], materials: Materials
) -> list[Arm]:
    bricks = {}
    for name, brick in file.harness.items():
        with at(f"harness.{name}"):
            bricks[name] = load_brick(name, brick, materials)
    arms = []
    for cell in cells:
        for task, table in tables.items():
            arms.append(load_arm(file, cell, task, table, bricks, materials))
    check_arms(cells, arms, tables)
    return arms


def _load_tasks(
    file: ScenarioFile,
    tables: Mapping[TaskName, TaskTable],
    validators: Sequence[Validator],
    materials: Materials,
) -> dict[TaskName, Task]:
    tests_metrics = []
    for validation in file.validation:
        if SCORERS[validation.mode].checks_tasks:
            tests_metrics += validation.metrics
    needs_tests = any("tests" in each.metrics and not each.checks for each in file.validation)
    tasks = {}
    for name, table in tables.items():
        key = partial(task_key, file, name)
        tasks[name] = load_task(
            name, table, materials, key, tests_metrics=tests_metrics, needs_tests=needs_tests
        )
        refuse_bad_overrides(tasks[name], validators)
    return tasks


def _check_metrics(verdict: VerdictTable, validators: Iterable[Validator]) -> None:
    metrics: list[str] = []
    numbers: list[str] = []
    for validator in validators:
        metrics += validator.metrics
        numbers += [name for name in validator.metrics if name in validator.scorer.numbers]
    if verdict.criterion not in metrics and verdict.criterion not in COSTS:
        fix = suggest(verdict.criterion, metrics)
        raise Refusal(f'verdict.criterion: no validator declares "{verdict.criterion}". {fix}')
    for name in verdict.validity:
        if name not in metrics:
            raise Refusal(f'verdict.validity: no validator declares "{name}". {suggest(name, metrics)}')
    for name in verdict.marks:
        if name in numbers or (name in COSTS and name not in metrics):
            raise Refusal(
                f'verdict.at_least: "{name}" is a number, and a pass mark needs a metric that is true or false. '
                "Name one, as in at_least = { METRIC = 0.8 }."
            )
        if name not in metrics:
            raise Refusal(f'verdict.at_least: no validator declares "{name}". {suggest(name, metrics)}')


def _check_looks(file: ScenarioFile, cells: Sequence[Cell], validators: Iterable[Validator]) -> None:
    if not file.protocol.stop_early:
        return
    if len(cells) == 1 and not (file.ablation or file.verdict.marks):
        raise Refusal(
            "protocol.stop_early: with one cell and no pass mark, a look has nothing to decide. Add a cell or "
            "verdict.at_least, or remove stop_early."
        )
    if any(validator.cost is Cost.PERSON for validator in validators):
        raise Refusal(
            "protocol.stop_early: a look needs every score of a repetition, and a form is answered after the "
            "runs. Remove stop_early, or the form."
        )


def _check_baseline(file: ScenarioFile, validators: Iterable[Validator]) -> None:
    is_a_metric = any("duration" in validator.metrics for validator in validators)
    if file.protocol.reference_repetitions and file.verdict.criterion == "duration" and not is_a_metric:
        raise Refusal(
            'verdict.criterion: "duration" cannot be compared with a baseline, which ran at another time, under '
            "another load. Choose another criterion, or remove protocol.reference_repetitions."
        )


def _check_size(file: ScenarioFile, arms: int) -> None:
    refuse_too_many_runs(arms, file.protocol.repetitions)
    if len(file.tasks) > limits.TASKS:
        raise Refusal(f"{len(file.tasks)} tasks, with the suite's, are over the limit of {limits.TASKS}.")
    if file.verdict.margin and not file.verdict.better:
        raise Refusal(
            f'verdict.better: is missing. A margin needs to know which way "{file.verdict.criterion}" is better: '
            'add better = "higher" or better = "lower".'
        )
    if file.verdict.over == "tasks" and len(file.tasks) < limits.FEWEST_TASKS:
        raise Refusal(
            f'verdict.over: "tasks" needs at least {limits.FEWEST_TASKS} tasks, and there are '
            f"{len(file.tasks) or 1}. Add tasks, or remove the key."
        )
