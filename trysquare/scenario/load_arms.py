"""Builds an arm from a cell and a task, with what each of its `[harness.<name>]` tables adds."""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from trysquare.errors import Refusal, suggest
from trysquare.globs import is_glob
from trysquare.scenario.arm import (
    COMMAND,
    CONTEXT,
    EXTENSIONS,
    GIVEN,
    PROMPT,
    SCRIPT,
    SCRIPTED,
    SERVICES,
    SETUP,
    SKILLS,
    SUBAGENTS,
    SYSTEM,
    AgentFiles,
    Arm,
    Blob,
    Extension,
    Image,
    Settings,
    Subagent,
    follow_up_file,
)
from trysquare.scenario.cells import Cell
from trysquare.scenario.materials import Materials
from trysquare.scenario.schema import (
    COMMAND_AGENT,
    IMAGE_NAME,
    LATEST,
    AgentFilesTable,
    BrickTable,
    ScenarioFile,
    TaskTable,
)
from trysquare.scenario.tables import at
from trysquare.text import slug_without_marks

# For each kind: the key it needs, then the others that it takes.
_KEYS = {
    "extension": ("load", "repo", "tag", "session"),
    "skills": ("paths", "exclude"),
    "agents": ("paths", "model"),
    "files": ("files",),
}
_FRONT_MATTER = re.compile(r"---\n(.*?)\n---\n?(.*)", re.DOTALL)
_SOURCE_SUFFIXES = (".ts", ".js", ".mjs", ".cjs")
_RELATIVE_PATH = re.compile(r"""["'`](\.\.?/[\w./@-]+)["'`]""")
_TASK_MARK = b"{{task}}"


@dataclass(frozen=True)
class Brick:
    """What one `[harness.<name>]` table adds to an arm."""

    files: dict[str, Blob]
    extensions: tuple[Extension, ...] = ()
    subagents: dict[str, Subagent] = field(default_factory=dict)


def load_brick(name: str, table: BrickTable, materials: Materials) -> Brick:
    kind = table.kind or _implied_kind(name, table)
    needed = _KEYS[kind][0]
    extra = table.model_fields_set - {"kind", *_KEYS[kind]}
    if extra:
        raise Refusal(
            f"a [harness] table of the kind `{kind}` takes no `{min(extra)}`. Remove it, or set `kind`."
        )
    if not (getattr(table, needed) or table.repo or table.tag):
        raise Refusal(f"a [harness] table of the kind `{kind}` needs `{needed}`.")
    if kind == "extension":
        # The name is in the digest of measured cells, so its spelling cannot change.
        return _extension(slug_without_marks(name), table, materials)
    if kind == "skills":
        return _skills(table, materials)
    if kind == "agents":
        return _subagents(table, materials)
    return Brick(_given(table.files, materials))


def _implied_kind(name: str, table: BrickTable) -> str:
    if table.files:
        return "files"
    if table.paths:
        return "skills" if name == "skills" else "agents"
    return "extension"


def _add_files(files: dict[str, Blob], more: dict[str, Blob], prefix: str = "") -> None:
    for path, blob in more.items():
        name = prefix + path
        if files.setdefault(name, blob) != blob:
            raise Refusal(f"{files[name].origin} and {blob.origin} would both become {name}. Rename one.")


def _extension(name: str, table: BrickTable, materials: Materials) -> Brick:
    load = table.load or "."
    nested = table.session == "nested"
    if table.repo or table.tag:
        if not (table.repo and table.tag):
            raise Refusal("a fetched extension needs both `repo` and `tag`.")
        fetched = Extension(name=name, load=_inside(load), nested=nested, repo=table.repo, tag=table.tag)
        return Brick({}, (fetched,))

    entry = materials.path(load)
    if entry.is_dir():
        root = entry
        sources = materials.folder(entry)
    else:
        reached: dict[Path, Blob] = {}
        _read_with_imports(entry, materials, reached)
        root = Path(os.path.commonpath([path.parent for path in reached]))
        sources = {path.relative_to(root).as_posix(): blob for path, blob in reached.items()}
    files: dict[str, Blob] = {}
    _add_files(files, sources, prefix=f"{EXTENSIONS}{name}/")
    return Brick(files, (Extension(name=name, load=entry.relative_to(root).as_posix(), nested=nested),))


def _read_with_imports(path: Path, materials: Materials, found: dict[Path, Blob]) -> None:
    """Reads a source file and those it names by a relative path, which must travel and be digested with it."""
    found[path] = materials.file(path)
    if path.suffix not in _SOURCE_SUFFIXES:
        return
    for named in _RELATIVE_PATH.findall(found[path].data.decode(errors="replace")):
        stem = named.removesuffix(".js")
        candidates = [named]
        for module in (stem, f"{stem}/index"):
            candidates += [module + suffix for suffix in _SOURCE_SUFFIXES]
        for candidate in candidates:
            other = Path(os.path.normpath(path.parent / candidate))
            if other.is_file() and other not in found:
                _read_with_imports(other, materials, found)


def _skills(table: BrickTable, materials: Materials) -> Brick:
    files: dict[str, Blob] = {}
    for path in map(materials.path, table.paths):
        folder = path.parent if path.name == "SKILL.md" else path
        found = materials.folder(folder, table.exclude)
        manifests = [name for name in found if PurePosixPath(name).name == "SKILL.md"]
        if not manifests:
            raise Refusal(f"{path} holds no SKILL.md. Name the folder of a skill.")
        for name in manifests:
            found[name] = materials.text_file(folder / name)
            front_matter(found[name], "description")
        _add_files(files, found, prefix=f"{SKILLS}{folder.name}/")
    return Brick(files)


def _subagents(table: BrickTable, materials: Materials) -> Brick:
    files: dict[str, Blob] = {}
    subagents = {}
    for named in map(materials.path, table.paths):
        paths = sorted(named.glob("*.md")) if named.is_dir() else [named]
        if not paths:
            raise Refusal(f"{named} holds no .md file that defines a subagent.")
        for path in paths:
            blob = materials.text_file(path)
            head, body = front_matter(blob, "name", "description")
            if table.model:
                head["model"] = table.model
                written = yaml.safe_dump(head, sort_keys=False, allow_unicode=True, width=10_000)
                blob = replace(blob, data=f"---\n{written}---\n{body}".encode())
            if not isinstance(head.get("model"), str):
                raise Refusal(f"{path} names no model, so it would inherit one. Set `model` there or here.")
            source = "scenario override" if table.model else "file"
            subagents[head["name"]] = Subagent(model=head["model"], source=source)
            _add_files(files, {f"{SUBAGENTS}{path.stem}.md": blob})
    return Brick(files, subagents=subagents)


def front_matter(blob: Blob, *needed: str) -> tuple[dict[str, Any], str]:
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


def _given(sources: dict[str, str], materials: Materials) -> dict[str, Blob]:
    files: dict[str, Blob] = {}
    for destination, name in sources.items():
        source, target = materials.path(name), GIVEN + _inside(destination)
        if source.is_dir():
            _add_files(files, materials.folder(source), prefix=f"{target}/")
        else:
            _add_files(files, {target: materials.file(source)})
    return files


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or {"..", ".git"} & {part.lower() for part in path.parts}:
        raise Refusal(f'"{name}" leaves the tree. Give a relative path with no ".." and no ".git".')
    return path.as_posix()


def load_arm(
    file: ScenarioFile,
    cell: Cell,
    task: str | None,
    table: TaskTable,
    bricks: dict[str, Brick],
    materials: Materials,
) -> Arm:
    if not (table.repo and table.etalon):
        key = task_key(file, task, "etalon" if table.repo else "repo")
        raise Refusal(f"{key}: is missing. Add it: nothing supplies it by default.")
    delta = cell.delta
    agent = delta.agent or file.agent.name
    provider = delta.provider or file.agent.provider
    model = delta.model or file.agent.model

    files = _texts(file, cell, task, table, materials)
    files |= _programs(file, cell, task, table, agent, materials)
    if file.agent.script and provider == SCRIPTED:
        with at("agent.script"):
            files[SCRIPT] = materials.text_file(materials.path(file.agent.script))

    with at(task_key(file, task, "files")):
        _add_files(files, _given(table.files, materials))

    extensions: list[Extension] = []
    subagents: dict[str, Subagent] = {}
    with at(f'harness, in the cell "{cell.name}"'):
        for name in delta.harness:
            if name not in bricks:
                raise Refusal(f"there is no [harness.{name}] table. {suggest(name, bricks)}")
            _add_files(files, bricks[name].files)
            extensions += bricks[name].extensions
            subagents |= bricks[name].subagents

    with at(cell.origins.get("agent_files") or task_key(file, task, "agent_files")):
        source = table.agent_files if delta.agent_files is None else delta.agent_files
        agent_files = None if source is None else _declared_source(source)

    settings = Settings(
        repo=table.repo,
        etalon=table.etalon,
        agent=agent,
        version=_own_version(file, cell, agent),
        provider=provider,
        model=model,
        alias=file.agent.aliases.get(model),
        thinking=delta.thinking or file.agent.thinking,
        own_context=delta.context is True or (delta.context is None and agent_files is not None),
        agent_files=agent_files,
        history=table.history if delta.history is None else delta.history,
        setup_once=table.setup_once if delta.setup_once is None else delta.setup_once,
        path=tuple(table.path),
        max_turns=file.protocol.max_turns,
        extensions=tuple(extensions),
        subagents=subagents,
    )
    return Arm(cell.name, task, settings, files)


def _texts(
    file: ScenarioFile, cell: Cell, task: str | None, table: TaskTable, materials: Materials
) -> dict[str, Blob]:
    """Reads what an arm's agent is told: its prompts, its context file and its system prompt."""
    delta = cell.delta
    files = {PROMPT: _prompt(file, cell, task, table, materials)}
    files |= _follow_ups(file, cell, task, table, materials)
    if delta.context is not None and not isinstance(delta.context, bool):
        with at(cell.origins["context"]):
            files[CONTEXT] = materials.text(delta.context)
    if delta.system is not None:
        with at(cell.origins["system"]):
            files[SYSTEM] = materials.text(delta.system)
    return files


def _programs(
    file: ScenarioFile, cell: Cell, task: str | None, table: TaskTable, agent: str, materials: Materials
) -> dict[str, Blob]:
    """Reads the executables of an arm: its `setup`, its `services` and its agent's `command`."""
    delta = cell.delta
    files = {}
    setup = delta.setup or table.setup
    if setup:
        with at(cell.origins.get("setup") or task_key(file, task, "setup")):
            files[SETUP] = materials.program(setup)
    if table.services:
        with at(task_key(file, task, "services")):
            files[SERVICES] = materials.program(table.services)
    with at(cell.origins.get("command", "agent.command")):
        if agent == COMMAND_AGENT:
            command = delta.command or file.agent.command
            if not command:
                raise Refusal(f'is missing, and the cell "{cell.name}" runs the agent "command".')
            files[COMMAND] = materials.program(command)
        elif delta.command:
            raise Refusal('only the agent "command" runs it. Set agent = "command" in the cell.')
    return files


def _own_version(file: ScenarioFile, cell: Cell, agent: str) -> str | None:
    """An exact `[agent] version` is the matrix's, and is in no digest. "latest" is handed to each cell."""
    version = cell.delta.version
    if not version and agent == file.agent.name and file.agent.version == LATEST:
        version = LATEST
    if version and agent == COMMAND_AGENT:
        key = cell.origins.get("version", "agent.version")
        raise Refusal(f"{key}: a command has no version to install. Give the cell another `command` instead.")
    return version


def with_its_image(file: ScenarioFile, arm: Arm, table: TaskTable, materials: Materials) -> Arm:
    """Notes an arm's image. Its id is looked up when the arm is pinned."""
    source = table.image or file.agent.image
    if not source:
        return arm
    with at(task_key(file, arm.task, "image") if table.image else "agent.image"):
        if isinstance(source, str):
            if not re.fullmatch(IMAGE_NAME, source) or source.endswith("Dockerfile"):
                raise Refusal(
                    'expected a name such as "node:24". To build one, write { dockerfile = "path" }.'
                )
            return arm.with_settings(image=Image(name=source))
        dockerfile = materials.text_file(materials.path(source.dockerfile))
        if source.context and not materials.path(source.context).is_dir():
            raise Refusal(f'context: "{source.context}" is not a folder.')
        image = Image(name=source.dockerfile, dockerfile=dockerfile.digest, context=source.context)
        return arm.with_settings(image=image)


def _declared_source(value: str | AgentFilesTable | bool) -> AgentFiles:
    """Notes where the agent files are. They are taken when the scenario is resolved."""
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


def _prompt(file: ScenarioFile, cell: Cell, task: str | None, table: TaskTable, materials: Materials) -> Blob:
    key = task_key(file, task, "prompt")
    with at(key):
        prompt = None if table.prompt is None else materials.text(table.prompt)
    if cell.delta.prompt is not None:
        key = cell.origins["prompt"]
        with at(key):
            own = materials.text(cell.delta.prompt)
            if _TASK_MARK in own.data:
                if prompt is None:
                    raise Refusal("it holds {{task}}, and the task has no prompt to put there.")
                wrapped = own.data.replace(_TASK_MARK, prompt.data.strip())
                own = Blob(wrapped, origin=own.origin or prompt.origin)
            prompt = own
    if prompt is None or not prompt.data.strip():
        problem = "empty" if prompt else "missing"
        raise Refusal(f'{key}: is {problem}, so the cell "{cell.name}" has no prompt.')
    return prompt


def _follow_ups(
    file: ScenarioFile, cell: Cell, task: str | None, table: TaskTable, materials: Materials
) -> dict[str, Blob]:
    key = cell.origins.get("follow_up") or task_key(file, task, "follow_up")
    texts = table.follow_up if cell.delta.follow_up is None else cell.delta.follow_up
    files = {}
    for number, text in enumerate(texts, 1):
        with at(f"{key}[{number}]"):
            follow_up = materials.text(text)
            if not follow_up.data.strip():
                raise Refusal("is empty. Write what the user says next, or remove it.")
            if _TASK_MARK in follow_up.data:
                raise Refusal("only a cell's `prompt` takes {{task}}. Write the text itself.")
        files[follow_up_file(number)] = follow_up
    return files


def check_arms(cells: Sequence[Cell], arms: Sequence[Arm], tasks: dict[str | None, TaskTable]) -> None:
    """Refuses a cell that erases the difference between tasks, or that repeats another cell by mistake."""
    prompts_differ = len({str(table.prompt) for table in tasks.values()}) > 1
    seen: dict[object, str] = {}
    for index, cell in enumerate(cells):
        prompts, contents = set(), []
        for arm in arms[index * len(tasks) : (index + 1) * len(tasks)]:
            prompts.add(arm.files[PROMPT])
            contents.append((arm.identity, repr(arm.settings.agent_files)))
        if prompts_differ and "prompt" in cell.origins and len(prompts) == 1:
            raise Refusal(
                f"{cell.origins['prompt']}: it would give every task the same prompt. "
                "Put {{task}} where the task's own prompt goes."
            )
        twin = seen.setdefault(tuple(contents), cell.name)
        if twin != cell.name and not cell.delta.description:
            raise Refusal(
                f'the cells "{twin}" and "{cell.name}" give the agent the same thing. Change one, or give '
                f'"{cell.name}" a description if it is a deliberate A/A control.'
            )


def task_key(file: ScenarioFile, task: str | None, key: str) -> str:
    """Returns where a task's key was written, or where it belongs if it was not."""
    own = task and (key in file.tasks[task].model_fields_set or key not in file.task.model_fields_set)
    return f"tasks.{task}.{key}" if own else f"task.{key}"
