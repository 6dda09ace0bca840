"""A scenario, whole and checked: every refusal that needs no process happens here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from trysquare import limits
from trysquare.errors import Refusal, suggest
from trysquare.scenario import arm as files
from trysquare.scenario.agent_files import declared_source
from trysquare.scenario.arm import Arm, Blob, Settings
from trysquare.scenario.bricks import Brick, add_files, load_brick
from trysquare.scenario.cells import Cell, expand, reference_name, refuse_shared_folders
from trysquare.scenario.config import Config, load_config
from trysquare.scenario.materials import Materials
from trysquare.scenario.schema import (
    COSTS,
    AblationTable,
    AgentTable,
    ProtocolTable,
    ScenarioFile,
    TaskTable,
    VerdictTable,
)
from trysquare.scenario.suite import suite_path, with_its_suite
from trysquare.scenario.tables import at, parse_table
from trysquare.scenario.task import Task, load_task
from trysquare.scenario.validators import FREE_MODES, Validator, load_validators
from trysquare.text import read_text

_TASK_MARK = b"{{task}}"
_T = TypeVar("_T")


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
        return next(iter(self.of_mode("tests")), None)

    @property
    def forms(self) -> list[Validator]:
        """The validators that a person answers."""
        return self.of_mode("form")

    @property
    def free_validators(self) -> list[Validator]:
        """Those that cost no token and no person's time, and so are run again whenever they change."""
        return self.of_mode(*FREE_MODES)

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
        arms = [_arm(file, cell, task, tables[task], bricks, materials) for cell in cells for task in tables]
        _check_arms(cells, arms, tables)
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


def _task_key(file: ScenarioFile, task: str | None, key: str) -> str:
    """Where a task's key was written, or where it belongs if it was not."""
    own = task and (key in file.tasks[task].model_fields_set or key not in file.task.model_fields_set)
    return f"tasks.{task}.{key}" if own else f"task.{key}"


def _tasks(
    file: ScenarioFile, tables: Mapping[str | None, TaskTable], materials: Materials
) -> dict[str | None, Task]:
    tests_metrics = [metric for each in file.validation if each.mode == "tests" for metric in each.metrics]
    needs_tests = any("tests" in each.metrics for each in file.validation)
    load = partial(load_task, tests_metrics=tests_metrics, needs_tests=needs_tests)
    return {name: load(name, tables[name], materials, partial(_task_key, file, name)) for name in tables}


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


def _arm(
    file: ScenarioFile,
    cell: Cell,
    task: str | None,
    table: TaskTable,
    bricks: dict[str, Brick],
    materials: Materials,
) -> Arm:
    delta, agent = cell.delta, cell.delta.agent or file.agent.name
    provider = delta.provider or file.agent.provider
    if not (table.repo and table.etalon):
        key = _task_key(file, task, "etalon" if table.repo else "repo")
        raise Refusal(f"{key}: is missing. Add it: nothing supplies it by default.")
    found = {files.PROMPT: _prompt(file, cell, task, table, materials)}
    for name, key, value in (
        (files.CONTEXT, "context", delta.context),
        (files.SYSTEM, "system", delta.system),
    ):
        if value is not None and not isinstance(value, bool):
            with at(cell.origins[key]):
                found[name] = materials.text(value)
    if setup := delta.setup or table.setup:
        with at(cell.origins.get("setup") or _task_key(file, task, "setup")):
            found[files.SETUP] = materials.program(setup)
    with at(cell.origins.get("command", "agent.command")):
        if agent == "command":
            if not (command := delta.command or file.agent.command):
                raise Refusal(f'is missing, and the cell "{cell.name}" runs the agent "command".')
            found[files.COMMAND] = materials.program(command)
        elif delta.command:
            raise Refusal('only the agent "command" runs it. Set agent = "command" in the cell.')
    if file.agent.script and provider == files.SCRIPTED:
        with at("agent.script"):
            found[files.SCRIPT] = materials.text_file(materials.path(file.agent.script))
    with at(f'harness, in the cell "{cell.name}"'):
        for name in delta.harness:
            if name not in bricks:
                raise Refusal(f"there is no [harness.{name}] table. {suggest(name, bricks)}")
            add_files(found, bricks[name].files)
    with at(cell.origins.get("agent_files") or _task_key(file, task, "agent_files")):
        source = _first(delta.agent_files, table.agent_files)
        agent_files = None if source is None else declared_source(source)
    settings = Settings(
        repo=table.repo,
        etalon=table.etalon,
        agent=agent,
        provider=provider,
        model=delta.model or file.agent.model,
        alias=file.agent.aliases.get(delta.model or file.agent.model),
        thinking=delta.thinking or file.agent.thinking,
        own_context=_first(delta.context, agent_files is not None) is True,
        agent_files=agent_files,
        history=_first(delta.history, table.history),
        setup_once=_first(delta.setup_once, table.setup_once),
        extensions=tuple(each for name in delta.harness for each in bricks[name].extensions),
        subagents={key: each for name in delta.harness for key, each in bricks[name].subagents.items()},
    )
    return Arm(cell.name, task, settings, found)


def _first(own: _T | None, inherited: _T) -> _T:
    return inherited if own is None else own


def _prompt(file: ScenarioFile, cell: Cell, task: str | None, table: TaskTable, materials: Materials) -> Blob:
    key = _task_key(file, task, "prompt")
    with at(key):
        prompt = None if table.prompt is None else materials.text(table.prompt)
    if cell.delta.prompt is not None:
        with at(key := cell.origins["prompt"]):
            own = materials.text(cell.delta.prompt)
            if _TASK_MARK in own.data:
                if prompt is None:
                    raise Refusal("it holds {{task}}, and the task has no prompt to put there.")
                wrapped = own.data.replace(_TASK_MARK, prompt.data.strip())
                own = Blob(wrapped, origin=own.origin or prompt.origin)
            prompt = own
    if prompt is None or not prompt.data.strip():
        raise Refusal(
            f'{key}: is {"empty" if prompt else "missing"}, so the cell "{cell.name}" has no prompt.'
        )
    return prompt


def _check_arms(cells: Sequence[Cell], arms: Sequence[Arm], tasks: dict[str | None, TaskTable]) -> None:
    seen: dict[object, str] = {}
    prompts_differ = len({str(table.prompt) for table in tasks.values()}) > 1
    for index, cell in enumerate(cells):
        own = arms[index * len(tasks) : (index + 1) * len(tasks)]
        if prompts_differ and "prompt" in cell.origins and len({arm.files[files.PROMPT] for arm in own}) == 1:
            raise Refusal(
                f"{cell.origins['prompt']}: it would give every task the same prompt. "
                "Put {{task}} where the task's own prompt goes."
            )
        twin = seen.setdefault(
            tuple((arm.identity, repr(arm.settings.agent_files)) for arm in own), cell.name
        )
        if twin != cell.name and not cell.delta.description:
            raise Refusal(
                f'the cells "{twin}" and "{cell.name}" give the agent the same thing. Change one, or give '
                f'"{cell.name}" a description if it is a deliberate A/A control.'
            )
