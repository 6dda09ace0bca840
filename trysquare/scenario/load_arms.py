"""From a cell and a task, as the file declares them, to all that reaches the agent."""

from collections.abc import Sequence
from typing import TypeVar

from trysquare.errors import Refusal, suggest
from trysquare.scenario import arm as files
from trysquare.scenario.agent_files import declared_source
from trysquare.scenario.arm import Arm, Blob, Settings
from trysquare.scenario.bricks import Brick, add_files
from trysquare.scenario.cells import Cell
from trysquare.scenario.materials import Materials
from trysquare.scenario.schema import (
    ScenarioFile,
    TaskTable,
)
from trysquare.scenario.tables import at

_TASK_MARK = b"{{task}}"
_T = TypeVar("_T")


def load_arm(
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
        key = task_key(file, task, "etalon" if table.repo else "repo")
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
        with at(cell.origins.get("setup") or task_key(file, task, "setup")):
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
    with at(cell.origins.get("agent_files") or task_key(file, task, "agent_files")):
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
        path=tuple(table.path),
        extensions=tuple(each for name in delta.harness for each in bricks[name].extensions),
        subagents={key: each for name in delta.harness for key, each in bricks[name].subagents.items()},
    )
    return Arm(cell.name, task, settings, found)


def _first(own: _T | None, inherited: _T) -> _T:
    return inherited if own is None else own


def _prompt(file: ScenarioFile, cell: Cell, task: str | None, table: TaskTable, materials: Materials) -> Blob:
    key = task_key(file, task, "prompt")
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


def check_arms(cells: Sequence[Cell], arms: Sequence[Arm], tasks: dict[str | None, TaskTable]) -> None:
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


def task_key(file: ScenarioFile, task: str | None, key: str) -> str:
    """Where a task's key was written, or where it belongs if it was not."""
    own = task and (key in file.tasks[task].model_fields_set or key not in file.task.model_fields_set)
    return f"tasks.{task}.{key}" if own else f"task.{key}"
