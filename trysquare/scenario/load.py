"""A scenario, whole and checked: every refusal that needs no process happens here."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from trysquare import limits
from trysquare.command_lines import command_line
from trysquare.errors import Refusal, suggest
from trysquare.scenario import arm as files
from trysquare.scenario.arm import Arm
from trysquare.scenario.cells import expand, reference_name, refuse_shared_folders
from trysquare.scenario.config import Config, load_config
from trysquare.scenario.load_arms import check_arms, load_arm, load_brick, task_key
from trysquare.scenario.materials import Materials
from trysquare.scenario.schema import (
    COSTS,
    AblationTable,
    AgentFilesTable,
    AgentTable,
    ProtocolTable,
    ScenarioFile,
    SuiteFile,
    TaskTable,
    TextTable,
    VerdictTable,
)
from trysquare.scenario.scorers import SCORERS, load_validators
from trysquare.scenario.tables import at, parse_table, read_table
from trysquare.scenario.task import Task, load_task
from trysquare.scenario.validators import Cost, Validator
from trysquare.text import read_text

# MERGED A suite: more `[tasks.*]` tables, in a file that several scenarios can share.


def suite_path(scenario: Path, file: ScenarioFile) -> Path | None:
    if file.task.suite is None:
        return None
    return Path(os.path.normpath(scenario.resolve().parent / os.path.expanduser(file.task.suite)))


def read_suite(path: Path) -> dict[str, TaskTable]:
    """The tasks as they are written. A suite that does not exist yet has none."""
    return read_table(path, SuiteFile).tasks if path.exists() else {}


def with_its_suite(scenario: Path, file: ScenarioFile, materials: Materials) -> ScenarioFile:
    """The file with the suite's tasks after its own."""
    if (path := suite_path(scenario, file)) is None:
        return file
    mine = f"To fill it from the repository's history: {command_line('trysquare', 'mine', scenario)}"
    if not path.exists():
        raise Refusal(f"task.suite: {path} does not exist. {mine}")
    tasks = parse_table(materials.text_file(path).data.decode(), path, SuiteFile).tasks
    if not (tasks or file.tasks):
        raise Refusal(f"task.suite: {path} holds no task. {mine}")
    if twins := [name for name in tasks if name in file.tasks]:
        raise Refusal(f"tasks.{twins[0]}: {path} has a task of that name too. Rename one.")
    beside_it = Materials(path.parent, materials.read)
    anchored = {name: _anchored(f"{path}: tasks.{name}", table, beside_it) for name, table in tasks.items()}
    return file.model_copy(update={"tasks": file.tasks | anchored})


def _anchored(place: str, table: TaskTable, materials: Materials) -> TaskTable:
    """The table with its files named in full, since they are relative to the suite and not to the scenario."""
    files: dict[str, object] = {}
    if table.prompt is not None:
        with at(f"{place}.prompt"):
            files["prompt"] = TextTable(text=materials.text(table.prompt).data.decode())
    if table.setup:
        with at(f"{place}.setup"):
            files["setup"] = str(materials.path(table.setup))
    if table.solution and materials.names_a_patch(table.solution):
        with at(f"{place}.solution"):
            files["solution"] = str(materials.path(table.solution))
    if isinstance(source := table.agent_files, AgentFilesTable) and source.folder:
        files["agent_files"] = source.model_copy(update={"folder": str(materials.root / source.folder)})
    return table.model_copy(update=files)


@dataclass(frozen=True)
class Scenario:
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
    protocol: ProtocolTable
    verdict: VerdictTable
    reference: str
    cells: dict[str, str]
    """Each cell's description, in the order declared."""
    grid: dict[str, dict[str, str]]
    """Where there are several axes, the value of each in each cell of the grid."""
    tasks: dict[str | None, Task]
    arms: tuple[Arm, ...]
    validators: tuple[Validator, ...]
    materials: frozenset[Path]
    """Every file that was read to build it."""
    suite: Path | None = None
    ablation: AblationTable | None = None
    """Its cells join the others when a launch is planned, since they depend on files that are in git."""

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

    def of_mode(self, *modes: str) -> list[Validator]:
        return [validator for validator in self.validators if validator.mode in modes]


def load_scenario(
    path: Path, config: Path | None = None, tasks: Mapping[str, TaskTable] | None = None
) -> Scenario:
    """`tasks` are candidates, to be checked and never run. They take the place of the scenario's own."""
    text = read_text(path)
    file = parse_table(text, path, ScenarioFile)
    machine = load_config(path, config)
    materials = Materials(path.resolve().parent)
    with at(path):
        if tasks is None:
            file = with_its_suite(path, file, materials)
        else:
            file = file.model_copy(update={"tasks": dict(tasks)})
        cells = expand(file)
        tables = _task_tables(file)
        validators = tuple(
            replace(each, alias=file.agent.aliases.get(each.model))
            for each in load_validators(file.validation, materials)
        )
        metrics = [metric for validator in validators for metric in validator.metrics]
        _check_verdict(file, metrics)
        if tasks is None:
            _check_size(file, len(cells) * len(tables))
        bricks = {}
        for name, table in file.harness.items():
            with at(f"harness.{name}"):
                bricks[name] = load_brick(name, table, materials)
        arms = [
            load_arm(file, cell, task, tables[task], bricks, materials) for cell in cells for task in tables
        ]
        check_arms(cells, arms, tables)
        if file.ablation and file.ablation.cell not in (names := [cell.name for cell in cells]):
            raise Refusal(
                f'ablation.cell: "{file.ablation.cell}" is not a cell. {suggest(file.ablation.cell, names)}'
            )
        if file.agent.command and not any(files.COMMAND in arm.files for arm in arms):
            raise Refusal('agent.command: only the agent "command" runs it. Set agent.name = "command".')
        with at("scenario.hypothesis"):
            hypothesis = file.scenario.hypothesis and materials.text_file(
                materials.path(file.scenario.hypothesis)
            )
        return Scenario(
            path=path,
            text=text,
            config=machine,
            name=file.scenario.name or path.stem,
            title=file.scenario.title,
            hypothesis=hypothesis.data.decode() if hypothesis else "",
            # With no shared value the name says so: it must not change when a task is added.
            repo=file.task.repo or "tasks",
            etalon=file.task.etalon or "tasks",
            agent=file.agent,
            protocol=file.protocol,
            verdict=file.verdict,
            reference=reference_name(file, [cell.name for cell in cells]),
            cells={cell.name: cell.delta.description for cell in cells},
            grid={cell.name: cell.choice for cell in cells if len(cell.choice) > 1},
            tasks=_tasks(file, tables, materials),
            arms=tuple(arms),
            validators=validators,
            materials=frozenset(read for read, _ in materials.read),
            suite=suite_path(path, file),
            ablation=file.ablation,
        )


def refuse_too_many_runs(arms: int, repetitions: int) -> None:
    if arms * repetitions > limits.RUNS:
        raise Refusal(f"{arms * repetitions} runs are over the limit of {limits.RUNS} for one matrix.")


def _task_tables(file: ScenarioFile) -> dict[str | None, TaskTable]:
    refuse_shared_folders("tasks", list(file.tasks))
    overridden: dict[str | None, TaskTable] = {
        name: file.task.model_copy(update={key: getattr(table, key) for key in table.model_fields_set})
        for name, table in file.tasks.items()
    }
    return overridden or {None: file.task}


def _tasks(
    file: ScenarioFile, tables: Mapping[str | None, TaskTable], materials: Materials
) -> dict[str | None, Task]:
    tests_metrics = [
        metric for each in file.validation if SCORERS[each.mode].checks_tasks for metric in each.metrics
    ]
    needs_tests = any("tests" in each.metrics for each in file.validation)
    load = partial(load_task, tests_metrics=tests_metrics, needs_tests=needs_tests)
    return {name: load(name, tables[name], materials, partial(task_key, file, name)) for name in tables}


def _check_verdict(file: ScenarioFile, metrics: Sequence[str]) -> None:
    for key, names in (("criterion", [file.verdict.criterion]), ("validity", file.verdict.validity)):
        for name in names:
            if name not in metrics and not (key == "criterion" and name in COSTS):
                raise Refusal(f'verdict.{key}: no validator declares "{name}". {suggest(name, metrics)}')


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
