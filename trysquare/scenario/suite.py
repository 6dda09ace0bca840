"""A suite: more `[tasks.*]` tables, in a file that several scenarios can share."""

import os
from pathlib import Path

from trysquare.command_lines import command_line
from trysquare.errors import Refusal
from trysquare.scenario.materials import Materials
from trysquare.scenario.schema import AgentFilesTable, ScenarioFile, SuiteFile, TaskTable, TextTable
from trysquare.scenario.tables import at, parse_table, read_table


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
