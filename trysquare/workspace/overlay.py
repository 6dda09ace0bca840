"""Files held by content, and laid over a tree whatever an agent has put in their way."""

import glob
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from trysquare.process.scratch import remove
from trysquare.scenario.arm import Blob
from trysquare.workspace.git import git, nul_joined, nul_split


@dataclass(frozen=True)
class Link:
    target: str


Entry = Blob | Link | None
"""What is at a path. None is nothing, or a folder."""

Overlay = Mapping[str, Entry]


def read_entries(tree: Path, names: Iterable[str]) -> dict[str, Entry]:
    """No link is followed, so nothing outside the tree is read."""
    return {name: None if _obstacle(tree, name) else _entry(tree / name) for name in names}


def lay_over(tree: Path, overlay: Overlay) -> None:
    """No link is followed, so nothing outside the tree is written."""
    for name in (name for name, entry in overlay.items() if entry is None):
        if not _obstacle(tree, name) and _is_entry(tree / name):
            (tree / name).unlink()
    for name, entry in overlay.items():
        if entry is None:
            continue
        remove(_obstacle(tree, name) or tree / name)
        if isinstance(entry, Link):
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).symlink_to(entry.target)
        else:
            entry.write(tree / name)


def forget_bytecode(tree: Path, names: Iterable[str]) -> None:
    """Python takes a file to be unchanged if it has the same size, and was written in the same second."""
    for source in map(Path, names):
        cache = source.parent / "__pycache__"
        if source.suffix == ".py" and not _obstacle(tree, str(cache / source.name)):
            for compiled in (tree / cache).glob(f"{glob.escape(source.stem)}.*.pyc"):
                remove(compiled)


def overlay_of(patch: bytes, checkout: Path, scratch: Path) -> dict[str, Entry]:
    """The paths that a patch changes, as a checkout of its result would have them. `checkout` is only read."""
    if not patch.strip():
        return {}
    with tempfile.TemporaryDirectory(dir=scratch) as own:
        env = {
            "GIT_INDEX_FILE": shutil.copyfile(checkout / ".git/index", f"{own}/index"),
            "GIT_OBJECT_DIRECTORY": own,
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{checkout}/.git/objects"',
        }
        git(checkout, "apply", "--cached", "--whitespace=nowarn", stdin=patch, env=env)
        words = ("diff-index", "--cached", "--name-status", "--no-renames", "-z", "HEAD", "--")
        listed = nul_split(git(checkout, *words, env=env))
        statuses = dict(zip(listed[1::2], listed[::2], strict=True))
        kept = nul_joined(name for name, status in statuses.items() if status != "D")
        git(checkout, "checkout-index", f"--prefix={own}/files/", "-z", "--stdin", stdin=kept, env=env)
        return read_entries(Path(own, "files"), statuses)


def lines_changed(patch: bytes, tree: Path) -> dict[str, int]:
    """For each path of a patch, the lines added and removed. A binary file has none."""
    if not patch.strip():
        return {}
    sizes = _numstat(tree, patch)
    if b"\nrename from " in patch:  # Reversed, the patch lists the old names.
        return dict.fromkeys(_numstat(tree, patch, "--reverse"), 0) | sizes
    return sizes


def _numstat(tree: Path, patch: bytes, *options: str) -> dict[str, int]:
    lines = nul_split(git(tree, "apply", "--numstat", "-z", *options, stdin=patch))
    listed = (line.split("\t", 2) for line in lines)
    return {name: 0 if added == "-" else int(added) + int(removed) for added, removed, name in listed}


def _obstacle(tree: Path, name: str) -> Path | None:
    """The file or link that stands where the path needs a folder."""
    folders = (tree / folder for folder in reversed(Path(name).parents[:-1]))
    return next(filter(_is_entry, folders), None)


def _is_entry(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _entry(path: Path) -> Entry:
    if path.is_symlink():
        return Link(os.readlink(path))
    return Blob(path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR)) if path.is_file() else None
