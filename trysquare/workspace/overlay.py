"""Files laid over a tree: a patch's paths, a cell's agent files and its skills.

They are held by content, and are written whatever an agent has put in their way.
"""

import glob
import os
import posixpath
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from trysquare.globs import matches_any
from trysquare.process.scratch import remove
from trysquare.scenario.arm import AGENT_FILES, GIVEN, SKILLS, AgentFiles, Arm, Blob
from trysquare.scenario.file_tree import FileTree
from trysquare.workspace.git import git, nul_joined, nul_split
from trysquare.workspace.repository import read_link, tree_of_commit
from trysquare.workspace.trees import scan


@dataclass(frozen=True)
class Link:
    target: str


Entry = Blob | Link | None
"""What is at a path. None is nothing, or a folder."""

Overlay = Mapping[str, Entry]


def read_entries(tree: Path, names: Iterable[str]) -> dict[str, Entry]:
    """Reads what is at these paths. No link is followed, so nothing outside the tree is read."""
    entries = {}
    for name in names:
        entries[name] = None if _obstacle(tree, name) else _entry(tree / name)
    return entries


def lay_over(tree: Path, overlay: Overlay) -> None:
    """Writes and removes these paths. No link is followed, so nothing outside the tree is written."""
    for name, entry in overlay.items():
        if entry is None and not _obstacle(tree, name) and _is_entry(tree / name):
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
    """Removes the compiled forms of these sources.

    Python takes a file to be unchanged if it has the same size, and was written in the same second.
    """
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
    sizes = {}
    for line in nul_split(git(tree, "apply", "--numstat", "-z", *options, stdin=patch)):
        added, removed, name = line.split("\t", 2)
        sizes[name] = 0 if added == "-" else int(added) + int(removed)
    return sizes


def _obstacle(tree: Path, name: str) -> Path | None:
    """The file or link that stands where the path needs a folder."""
    for folder in reversed(Path(name).parents[:-1]):
        if _is_entry(tree / folder):
            return tree / folder
    return None


def _is_entry(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _entry(path: Path) -> Entry:
    if path.is_symlink():
        return Link(os.readlink(path))
    if path.is_file():
        return Blob(path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR))
    return None


def through_links(checkout: Path, files: Mapping[str, Blob | None]) -> dict[str, Blob | None]:
    """The same files, under the names that git knows them by.

    A repository may share a folder between agents by a link, such as `.claude/skills`.
    """
    root = checkout.resolve()
    return {_real_name(root, name): blob for name, blob in files.items()}


def _real_name(root: Path, name: str) -> str:
    """A link that leaves the tree or enters `.git` is not followed, and writing there is then refused."""
    real = Path(os.path.realpath((root / name).parent), Path(name).name)
    if real.is_relative_to(root) and ".git" not in real.relative_to(root).parts:
        return str(real.relative_to(root))
    return name


def with_agent_files(
    checkout: Path, arm: Arm, source: AgentFiles, bricks: Mapping[str, Blob | None]
) -> dict[str, Blob | None]:
    """What to write or remove, in order, to put a cell's agent files in the place of the etalon's own.

    The cell's bricks come last, and prevail.
    """
    own = tree_of_commit(checkout, "HEAD")
    changes: dict[str, Blob | None] = {}
    for name in sorted(own.names | own.submodules):
        if source.clears(name):
            changes[name] = None
    if not (source.ref or source.folder) and _ignores_case(checkout):
        # There an agent that looks for CLAUDE.md finds Claude.md.
        patterns = [pattern.lower() for pattern in source.replaces]
        for name in sorted(own.names):
            if matches_any(name.lower(), patterns):
                changes[name] = None
    links = {name: read_link(checkout / name) for name in own.links if name not in changes}
    given = arm.under(GIVEN)
    taken = {name: blob for name, blob in arm.under(AGENT_FILES).items() if name not in given}
    tree = FileTree.of(links | taken)
    for name, blob in (taken | dict(bricks)).items():
        changes[_replacing_real_name(tree, name)] = blob
    return changes


def _ignores_case(checkout: Path) -> bool:
    """Whether its file system does, as macOS's does by default."""
    return (checkout / ".GIT").exists()


def _replacing_real_name(tree: FileTree, name: str) -> str:
    """A link that leaves the tree or enters `.git` is not followed, and writing there is then refused."""
    folder = tree.follow(posixpath.dirname(name)).end
    if folder is None or ".git" in folder.split("/"):
        return name
    return posixpath.normpath(posixpath.join(folder, posixpath.basename(name)))


@dataclass(frozen=True)
class Skills:
    """A cell's skills in the tree. What is written in their folders is kept, and is not the agent's work."""

    home: str
    """Where the agent has them, such as `.pi/skills/`."""
    files: Mapping[str, Blob]
    """By their paths under `home`."""

    @classmethod
    def among(cls, injected: Mapping[str, Blob | None], files: Mapping[str, Blob]) -> "Skills":
        """Finds where the skills' `files` were placed, among all that was put in the tree."""
        for name, blob in files.items():
            for path, placed in injected.items():
                if placed is blob and path.endswith(SKILLS + name):
                    return cls(path.removesuffix(name), files)
        return cls("", files)

    @property
    def folders(self) -> tuple[str, ...]:
        folders = set()
        for name in self.files:
            skill = name.partition("/")[0]
            folders.add(f"{self.home}{skill}/")
        return tuple(sorted(folders))

    def work_among(self, changed: Iterable[str]) -> list[str]:
        folders = self.folders
        return [name for name in changed if not name.startswith(folders)]

    def copy_out(self, tree: Path, changed: Iterable[str], copy: Path) -> None:
        """Fills `copy` with the skills as a run left them, given its rebuilt tree and the paths it changed."""
        for name, blob in self.files.items():
            blob.write(copy / name)
        folders = self.folders
        written = [name.removeprefix(self.home) for name in changed if name.startswith(folders)]
        for name in written:
            if _has_real_parents(copy, name):
                remove(copy / name)
        for name in written:
            source = tree / self.home / name
            if _has_real_parents(tree, self.home + name) and _is_entry(source):
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, copy / name, follow_symlinks=False)

    def take_back(self, copy: Path, tree: Path) -> None:
        """Moves into the tree what was changed in a copy of the skills that the agent was pointed at."""
        if not self.files or copy.is_symlink() or not copy.is_dir():
            return
        left = {name: found for name, found in scan(copy).items() if stat.S_ISREG(found[0])}
        for name in self.files.keys() - left.keys():
            if _has_real_parents(tree, self.home + name):
                remove(tree / self.home / name)
        folders = self.folders
        for name in left:
            target = self.home + name
            if target.startswith(folders) and _has_real_parents(tree, target) and self._differs(copy, name):
                remove(tree / target)
                (tree / target).parent.mkdir(parents=True, exist_ok=True)
                (copy / name).rename(tree / target)

    def _differs(self, copy: Path, name: str) -> bool:
        blob, path = self.files.get(name), copy / name
        if not blob:
            return True
        found = path.stat()
        readable = found.st_mode & stat.S_IRUSR
        return not readable or found.st_size != len(blob.data) or path.read_bytes() != blob.data


def without_folders(patch: bytes, folders: Iterable[str]) -> bytes:
    """A patch less the files that are in these folders."""
    starts: tuple[bytes, ...] = ()
    for folder in folders:
        starts += (f"diff --git a/{folder}".encode(), f'diff --git "a/{folder}'.encode())
    return b"".join(part for part in files_in(patch) if not part.startswith(starts))


def files_in(patch: bytes) -> list[bytes]:
    """Cuts a patch into the parts that each change one file."""
    return re.split(rb"(?m)^(?=diff --git )", patch)


def _has_real_parents(tree: Path, name: str) -> bool:
    """True if no folder above a path, the tree included, is a file, or a link that could lead out of the tree."""
    return not _is_entry(tree) and _obstacle(tree, name) is None
