"""A commit or a folder of the user's as a `FileTree`. A file is read only when it is asked for."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from trysquare import limits
from trysquare.errors import Refusal
from trysquare.scenario.arm import Blob
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.materials import Materials
from trysquare.workspace.git import GitError, git, init_byte_store, nul_split
from trysquare.workspace.repository import Repository

_PROGRAM, _LINK, _SUBMODULE = "100755", "120000", "160000"
_WOULD_ADD = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")


def tree_of_commit(place: Path, commit: str) -> FileTree:
    repository = Repository(place)
    entries = repository.tree(commit)

    def with_mode(mode: str) -> frozenset[str]:
        return frozenset(name for name, entry in entries.items() if entry.mode == mode)

    @cache
    def load(name: str) -> Blob:
        mode, object_id = entries[name]
        if len(data := repository.blob(object_id)) > limits.INPUT:
            raise Refusal(limits.exceeded(name, limits.INPUT))
        return Blob(data, mode == _PROGRAM, is_link=mode == _LINK)

    submodules = with_mode(_SUBMODULE)
    return FileTree(frozenset(entries) - submodules, with_mode(_LINK), load, submodules)


def tree_of_folder(folder: Path, even_if_ignored: Iterable[str] = ()) -> FileTree:
    """The files that git tracks or would add, as they are now."""
    root = folder.resolve()
    listed = {name: root / name for name in (*_would_be_added(root), *even_if_ignored)}
    # The index may still list a file that is gone, or whose folder has become a link to somewhere else.
    paths = {name: path for name, path in listed.items() if path.parent.resolve() == path.parent}
    links = frozenset(name for name, path in paths.items() if path.is_symlink())
    files = frozenset(name for name, path in paths.items() if path.is_file())

    @cache
    def load(name: str) -> Blob:
        if name in links:
            return read_link(paths[name])
        read = Materials(root).file(paths[name])
        return Blob(read.data, read.executable)

    return FileTree(files | links, links, load)


def read_link(path: Path) -> Blob:
    return Blob(os.fsencode(os.readlink(path)), is_link=True)


def _would_be_added(folder: Path) -> list[str]:
    names = _listed_by_its_repository(folder) or _listed_alone(folder)
    submodules = [name for name in names if not name.endswith("/") and (folder / name / ".git").exists()]
    real = (name for name in submodules if not (folder / name).is_symlink())
    return [*names, *(f"{name}/{inner}" for name in real for inner in _would_be_added(folder / name))]


def _listed_by_its_repository(folder: Path) -> list[str]:
    with suppress(GitError):
        return nul_split(Repository(folder).ask(*_WOULD_ADD))
    return []


def _listed_alone(folder: Path) -> list[str]:
    """For a folder that is in no repository, or that its repository ignores whole."""
    with tempfile.TemporaryDirectory() as store:
        init_byte_store(Path(store))
        (Path(store) / "info/exclude").write_text("__pycache__/\n.DS_Store\n")
        return nul_split(git(folder, *_WOULD_ADD, env={"GIT_DIR": store, "GIT_WORK_TREE": str(folder)}))
