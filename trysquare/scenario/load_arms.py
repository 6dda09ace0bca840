"""From a cell and a task, as the file declares them, to all that reaches the agent."""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import yaml

from trysquare.errors import Refusal, suggest
from trysquare.scenario import arm as files
from trysquare.scenario.arm import (
    EXTENSIONS,
    GIVEN,
    SKILLS,
    SUBAGENTS,
    AgentFiles,
    Arm,
    Blob,
    Extension,
    Settings,
    Subagent,
)
from trysquare.scenario.cells import Cell
from trysquare.scenario.materials import Materials
from trysquare.scenario.schema import (
    AgentFilesTable,
    BrickTable,
    ScenarioFile,
    TaskTable,
)
from trysquare.scenario.tables import at
from trysquare.scenario.test_paths import is_glob
from trysquare.text import slug_without_marks

# MERGED `agent_files` as a scenario declares it. The files themselves are taken when a launch is planned.


def declared_source(value: str | AgentFilesTable | bool) -> AgentFiles:
    if value is True:
        raise Refusal('true names no source. Give a ref, such as "main", or { folder = "..." }, or false.')
    if value is False:
        return AgentFiles()
    if isinstance(value, str):
        return AgentFiles(ref=value)
    if (value.ref is None) == (value.folder is None):
        raise Refusal("give exactly one of `ref` and `folder`.")
    for glob in value.also:
        if {"..", ".git"} & set(glob.split("/")) or glob.startswith("~") or not is_glob(glob):
            raise Refusal(
                f'also: "{glob}" is not a pattern inside the source. Write it from the source\'s root.'
            )
    folder = value.folder and posixpath.normpath(value.folder)
    return AgentFiles(
        ref=value.ref, folder=folder, also=tuple(sorted(set(value.also))), optional=value.optional
    )


# MERGED `[harness.<name>]` tables: what each kind of brick adds to an arm.


# For each kind: the key it needs, then the others that it takes.
_KEYS = {
    "extension": ("load", "repo", "tag", "session"),
    "skills": ("paths",),
    "agents": ("paths", "model"),
    "files": ("files",),
}
_FRONT_MATTER = re.compile(r"---\n(.*?)\n---\n?(.*)", re.DOTALL)
_SOURCE_SUFFIXES = (".ts", ".js", ".mjs", ".cjs")


@dataclass(frozen=True)
class Brick:
    files: dict[str, Blob]
    extensions: tuple[Extension, ...] = ()
    subagents: dict[str, Subagent] = field(default_factory=dict)


def load_brick(name: str, table: BrickTable, materials: Materials) -> Brick:
    with_paths = "skills" if name == "skills" else "agents"
    kind = table.kind or ("files" if table.files else with_paths if table.paths else "extension")
    if extra := sorted(table.model_fields_set - {"kind", *_KEYS[kind]}):
        raise Refusal(
            f"a [harness] table of the kind `{kind}` takes no `{extra[0]}`. Remove it, or set `kind`."
        )
    if not (getattr(table, _KEYS[kind][0]) or table.repo or table.tag):
        raise Refusal(f"a [harness] table of the kind `{kind}` needs `{_KEYS[kind][0]}`.")
    if kind == "extension":
        # The name is in the digest of measured cells, so its spelling cannot change.
        return _extension(slug_without_marks(name), table, materials)
    return {"skills": _skills, "agents": _subagents, "files": _given}[kind](table, materials)


def add_files(files: dict[str, Blob], more: dict[str, Blob]) -> None:
    for name, blob in more.items():
        if files.setdefault(name, blob) != blob:
            raise Refusal(f"{files[name].origin} and {blob.origin} would both become {name}. Rename one.")


def _extension(name: str, table: BrickTable, materials: Materials) -> Brick:
    extension = Extension(name=name, load=table.load or ".", nested=table.session == "nested")
    if table.repo or table.tag:
        if not (table.repo and table.tag):
            raise Refusal("a fetched extension needs both `repo` and `tag`.")
        pin = {"repo": table.repo, "tag": table.tag, "load": _inside(extension.load)}
        return Brick({}, (extension.model_copy(update=pin),))
    entry = materials.path(extension.load)
    if entry.is_dir():
        root, files = entry, materials.folder(entry)
    else:
        reached = _reach(entry, materials, {})
        root = Path(os.path.commonpath([path.parent for path in reached]))
        files = {path.relative_to(root).as_posix(): blob for path, blob in reached.items()}
    return Brick(
        {f"{EXTENSIONS}{name}/{path}": blob for path, blob in files.items()},
        (extension.model_copy(update={"load": entry.relative_to(root).as_posix()}),),
    )


def _reach(path: Path, materials: Materials, found: dict[Path, Blob]) -> dict[Path, Blob]:
    """A source file and those it names by a relative path, which must travel and be digested with it."""
    found[path] = materials.file(path)
    if path.suffix in _SOURCE_SUFFIXES:
        for named in re.findall(
            r"""["'`](\.\.?/[\w./@-]+)["'`]""", found[path].data.decode(errors="replace")
        ):
            stem = named.removesuffix(".js")
            for name in (
                named,
                *(stem + start + end for start in ("", "/index") for end in _SOURCE_SUFFIXES),
            ):
                if (other := Path(os.path.normpath(path.parent / name))).is_file() and other not in found:
                    _reach(other, materials, found)
    return found


def _skills(table: BrickTable, materials: Materials) -> Brick:
    files: dict[str, Blob] = {}
    for path in map(materials.path, table.paths):
        folder = path.parent if path.name == "SKILL.md" else path
        found = materials.folder(folder)
        if not (manifests := [name for name in found if PurePosixPath(name).name == "SKILL.md"]):
            raise Refusal(f"{path} holds no SKILL.md. Name the folder of a skill.")
        for name in manifests:
            found[name] = materials.text_file(folder / name)
            _front_matter(found[name], "description")
        add_files(files, {f"{SKILLS}{folder.name}/{name}": blob for name, blob in found.items()})
    return Brick(files)


def _subagents(table: BrickTable, materials: Materials) -> Brick:
    files: dict[str, Blob] = {}
    subagents = {}
    for named in map(materials.path, table.paths):
        if not (paths := sorted(named.glob("*.md")) if named.is_dir() else [named]):
            raise Refusal(f"{named} holds no .md file that defines a subagent.")
        for path in paths:
            blob = materials.text_file(path)
            head, body = _front_matter(blob, "name", "description")
            if table.model:
                head["model"] = table.model
                written = yaml.safe_dump(head, sort_keys=False, allow_unicode=True, width=10_000)
                blob = replace(blob, data=f"---\n{written}---\n{body}".encode())
            if not isinstance(head.get("model"), str):
                raise Refusal(f"{path} names no model, so it would inherit one. Set `model` there or here.")
            source = "scenario override" if table.model else "file"
            subagents[head["name"]] = Subagent(model=head["model"], source=source)
            add_files(files, {f"{SUBAGENTS}{path.stem}.md": blob})
    return Brick(files, subagents=subagents)


def _front_matter(blob: Blob, *needed: str) -> tuple[dict[str, Any], str]:
    """Agents skip a definition with a bad header in silence, which would make a cell its own baseline."""
    found = _FRONT_MATTER.match(blob.data.decode())
    try:
        head = yaml.safe_load(found[1]) if found else None
    except yaml.YAMLError as error:
        raise Refusal(f"the header of {blob.origin} is not valid YAML: {error}") from None
    if not (found and isinstance(head, dict) and all(isinstance(head.get(key), str) for key in needed)):
        raise Refusal(
            f"{blob.origin} must start with a header between --- lines giving: {', '.join(needed)}."
        )
    return head, found[2]


def _given(table: BrickTable, materials: Materials) -> Brick:
    files: dict[str, Blob] = {}
    for destination, name in table.files.items():
        source, target = materials.path(name), GIVEN + _inside(destination)
        if source.is_dir():
            add_files(files, {f"{target}/{path}": blob for path, blob in materials.folder(source).items()})
        else:
            add_files(files, {target: materials.file(source)})
    return Brick(files)


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or {"..", ".git"} & {part.lower() for part in path.parts}:
        raise Refusal(f'"{name}" leaves the tree. Give a relative path with no ".." and no ".git".')
    return path.as_posix()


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
