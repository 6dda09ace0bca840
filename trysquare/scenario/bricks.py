"""`[harness.<name>]` tables: what each kind of brick adds to an arm."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from trysquare.errors import Refusal
from trysquare.scenario.arm import EXTENSIONS, GIVEN, SKILLS, SUBAGENTS, Blob, Extension, Subagent
from trysquare.scenario.materials import Materials
from trysquare.scenario.schema import BrickTable
from trysquare.text import slug_without_marks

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
