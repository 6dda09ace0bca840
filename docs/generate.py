"""Writes the reference tables from the code into the manual's pages: `doit docs`.

Each stands between `<!-- generated: KIND NAME -->` and `<!-- end -->`, so that it reads on GitHub too.
"""

import inspect
import json
import pkgutil
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from trysquare import limits
from trysquare.agents.registry import AGENTS
from trysquare.cli import main
from trysquare.scenario.schema import json_schema
from trysquare.tasks import tasks

_BLOCK = re.compile(r"^(<!-- generated: ([^\n]+) -->)$.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)
_TYPES = {"string": "text", "object": "table", "array": "list"}
_LIMITS = {
    "CELLS": "Cells in a scenario",
    "GRID": "Cells in a grid, before `exclude`",
    "FEWEST_TASKS": 'Tasks for `over = "tasks"`, at least',
    "TASKS": "Tasks in a scenario",
    "AGENT_FILES": "Files that `agent_files` takes for a cell",
    "REPETITIONS": "Repetitions",
    "RUNS": "Runs in a matrix",
    "CONCURRENCY": "Runs at once",
    "ATTEMPTS": "Attempts at a run in one pass, and passes of `--until-complete`",
    "TIMEOUT": "A timeout, in seconds",
    "FEWEST_DRAWS": "Resampling draws, at least",
    "DRAWS": "Resampling draws, at most",
    "PATH_BYTES": "Bytes in a captured path",
    "PATH_DEPTH": "Nested folders in a captured path",
    "INPUT": "A scenario, a config, or a file that one names",
    "STREAM": "What an agent prints in one attempt",
    "LINE": "One line of a session",
    "SESSION": "The session of one attempt",
    "PATCH": "The patch of one run",
    "VALIDATOR_OUTPUT": "What a validator prints for one run",
    "TEST_OUTPUT": "What a task's tests print, past which they count as hanging",
    "SPARE_SET_UPS": "Results of `setup_once` that a launch keeps from its checks. It sets other tasks up again.",
}


def keys(model: str) -> str:
    """The keys of one TOML table, from its pydantic model."""
    table = pkgutil.resolve_name(model)
    schema = json_schema(table, AGENTS)
    fields = {field.alias or name: field for name, field in table.model_fields.items()}
    rows = []
    for key, described in schema["properties"].items():
        field = fields[key]
        default = "" if field.default in (None, "", [], {}) else f"`{json.dumps(field.default, default=str)}`"
        rows.append([f"`{key}`", _type(described), "required" if field.is_required() else default])
        rows[-1].append(described["description"])
    return _table(["Key", "Type", "Default", "Meaning"], rows)


def commands() -> str:
    """Each command's summary and the names of its options. Their meanings are left to `--help`."""
    root = click.Context(main, info_name="trysquare")
    rows = []
    for name, command in main.commands.items():
        _, *arguments = command.collect_usage_pieces(click.Context(command, root, name))
        options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
        flags = ", ".join(f"`{max(option.opts, key=len)}`" for option in options)
        summary = inspect.cleandoc(command.help or "").partition("\n\n")[0]
        rows.append([f"`{' '.join([name, *arguments])}`", " ".join(summary.split()), flags])
    return _table(["Command", "Does", "Options"], rows)


def doit_tasks() -> str:
    made = {name.removeprefix("task_"): each for name, each in tasks().items() if name.startswith("task_")}
    rows = (
        [f"`{name}:<scenario>`" if inspect.isgeneratorfunction(each) else f"`{name}`", _summary(each)]
        for name, each in made.items()
    )
    return _table(["Task", "Does"], rows)


def ceilings() -> str:
    no_limits = ("MIB", "CONFIDENCE_LEVEL")
    values = {name: value for name, value in vars(limits).items() if name.isupper() and name not in no_limits}
    rows = (
        [_LIMITS[name], f"{value:,}" if value % limits.MIB else f"{value // limits.MIB} MiB"]
        for name, value in values.items()
    )
    return _table(["What", "Limit"], rows)


def members(name: str) -> str:
    """The public properties and methods of a class."""
    owner = pkgutil.resolve_name(name)
    found = {key: getattr(owner, key) for key in vars(owner) if not key.startswith("_")}
    rows = (
        [f"`{key}{_parameters(each) if callable(each) else ''}`", _summary(each)]
        for key, each in found.items()
    )
    return _table(["Member", "Gives"], rows)


def _type(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return ", ".join(f"`{each}`" for each in schema["enum"])
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(_type(each) for each in choices if each.get("type") != "null")
    kind: str = schema.get("type", "object")
    return _TYPES.get(kind, kind)


def _parameters(function: Callable[..., object]) -> str:
    given = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in given if p.name != "self"]))


def _summary(documented: object) -> str:
    return " ".join((inspect.getdoc(documented) or "").split())


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (head, ["---"] * len(head), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


_KINDS: dict[str, Callable[..., str]] = {
    "keys": keys,
    "commands": commands,
    "tasks": doit_tasks,
    "limits": ceilings,
    "members": members,
}


def up_to_date(page: str) -> str:
    def block(found: re.Match[str]) -> str:
        kind, *names = found[2].split()
        return f"{found[1]}\n\n{_KINDS[kind](*names)}\n\n<!-- end -->"

    return _BLOCK.sub(block, page)


if __name__ == "__main__":
    for path in Path(__file__).parent.glob("reference/*.md"):
        path.write_text(up_to_date(path.read_text("utf-8")), "utf-8")
