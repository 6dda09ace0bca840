"""Copies of one folder, lent out and put back as they were: far cheaper than copying for each run."""

import glob
import os
import shutil
import stat
import subprocess
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from trysquare import limits
from trysquare.process.scratch import launch_scratch, remove
from trysquare.text import one_line

Stamp = tuple[int, int, int, int, int]
"""A path's mode, size, change time, inode and modification time. No write can keep the change time."""

Listing = dict[str, Stamp]

OUT_OF_REACH: Stamp = (0, 0, 0, 0, 0)
"""Stands for a path that is too long or too deep, and for all that is under it."""

_LONGEST_NAME = 255
# Threads that scan together hand the interpreter's lock to each other at every file, which is slower.
_ONE_SCAN_AT_A_TIME = threading.Lock()


def scan(root: Path) -> Listing:
    """Lists a tree, parents before their children. Links are not followed, and locked folders are unlocked."""
    mode = root.stat().st_mode
    if mode & 0o700 != 0o700:
        root.chmod(mode | 0o700)
    listing: Listing = {}
    folders = [""]
    while folders:
        prefix = folders.pop()
        room = limits.PATH_BYTES - len(os.fsencode(prefix)) if prefix.count("/") <= limits.PATH_DEPTH else 0
        # Through the open folder, so that the system does not walk the whole path again for each file.
        folder = os.open(f"{root}/{prefix}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(folder):
                if room < _LONGEST_NAME and len(os.fsencode(name)) > room:
                    listing[prefix + name] = OUT_OF_REACH
                    continue
                found = os.lstat(name, dir_fd=folder)
                mode = found.st_mode
                if stat.S_ISDIR(mode):
                    listing[prefix + name] = (mode, 0, 0, 0, 0)
                    folders.append(f"{prefix}{name}/")
                    if mode & 0o700 != 0o700:
                        os.chmod(name, mode | 0o700, dir_fd=folder)
                else:
                    listing[prefix + name] = _stamp(found)
        finally:
            os.close(folder)
    return listing


_SNIFFED_BYTES = 8000
"""As for git, a file is binary if a NUL is among its first bytes."""


@dataclass(frozen=True)
class Relocation:
    """Makes a copy of a set-up tree refer to itself, and not to the folder in which `setup` ran.

    Installers record where they ran: in an editable install, a script's first line, a link. Left as it is, a
    copy would test the code of the original, whatever the agent did. Binary files may have checksums, and stay.
    """

    origin: Path
    """Where `setup` ran."""
    template: Path
    """Where its result is now."""
    names: tuple[str, ...]
    """The text files and links that hold the path of `origin`."""
    size: int

    @classmethod
    def find(cls, origin: Path, listing: Listing) -> "Relocation":
        """The name of the folder above `origin` must be unique."""
        mark = os.fsencode(f"/{origin.parent.name}/{origin.name}")
        names, total = [], 0
        for name, (mode, size, *_) in listing.items():
            total += size
            if mark in _text_of(f"{origin}/{name}", mode):
                names.append(name)
        return cls(origin, origin, tuple(names), total)

    def moved_to(self, path: Path) -> "Relocation":
        return replace(self, template=self.template.rename(path))

    def remove_bytecode(self) -> None:
        """Python would trust what it compiled from these files, since a copy keeps their times."""
        for name in self.names:
            if name.endswith(".py"):
                source = self.template / name
                for compiled in source.parent.glob(f"__pycache__/{glob.escape(source.stem)}.*.pyc"):
                    compiled.unlink()

    def apply_to(self, copy: Path) -> None:
        """Writes each of the files again, from the original, with the path of `copy`."""
        copy = copy.resolve()
        # What the two paths share is left alone, since a file may spell it as a URL or with escapes.
        shared = os.path.commonpath([self.origin, copy])
        old = os.fsencode(f"/{self.origin.relative_to(shared)}")
        new = os.fsencode(f"/{copy.relative_to(shared)}")
        for name in self.names:
            original, target = self.template / name, copy / name
            target.unlink()
            if original.is_symlink():
                os.symlink(os.readlink(bytes(original)).replace(old, new), target)
            else:
                target.write_bytes(original.read_bytes().replace(old, new))
                shutil.copystat(original, target)


def _text_of(path: str, mode: int) -> bytes:
    """Returns a link's target or a text file's content, and nothing for any other path."""
    if stat.S_ISLNK(mode):
        return os.readlink(os.fsencode(path))
    if not stat.S_ISREG(mode):
        return b""
    with open(path, "rb", buffering=0) as file:
        start = file.read(_SNIFFED_BYTES)
        return b"" if b"\0" in start else start + file.read()


@dataclass
class Tree:
    """A copy, and its listing when it was last equal to the template."""

    path: Path
    pristine: Listing
    ready: Listing = field(default_factory=dict)
    """Its listing after `setup`, when it was last handed over."""
    final: Listing | None = None
    """Its listing now, from a borrower that will write no more. This spares the pool a scan of its own."""

    def move(self, path: Path) -> None:
        self.path = self.path.rename(path)


class TreePool:
    """Lends copies of `template`, and keeps those that are not in use in `shelf`."""

    def __init__(self, template: Path, shelf: Path, relocation: Relocation | None = None) -> None:
        self.template = template
        self._shelf = shelf
        self._relocation = relocation
        self._listing = scan(template)
        self._idle: list[Tree] = []
        shelf.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def lend(self, path: Path, keep: bool = False) -> Iterator[Tree]:
        """Lends a copy of the template at `path`. It is taken back afterwards, unless it is to be kept."""
        tree = self._take()
        tree.move(path)
        if self._relocation:
            _relocate(tree, self._relocation)
        try:
            yield tree
        finally:
            if not keep and path.is_dir() and not path.is_symlink():
                with suppress(OSError):
                    tree.move(self._shelf / uuid.uuid4().hex)
                    self._idle.append(tree)

    def _take(self) -> Tree:
        with suppress(IndexError):
            used = self._idle.pop()
            try:
                return self._restore(used)
            except OSError:
                remove(used.path)
        return self._fresh(self._shelf / uuid.uuid4().hex)

    def _fresh(self, path: Path) -> Tree:
        """`cp` takes a third of the time of `shutil`, and leaves the interpreter to the other runs."""
        argv = ["cp", "-pPR", str(self.template), str(path)]
        done = subprocess.run(
            argv, capture_output=True, env=os.environ | {"LC_ALL": "C"}, start_new_session=True
        )
        if done.returncode:
            raise OSError(one_line(done.stderr.decode(errors="replace")))
        tree = Tree(path, scan(path))
        _let_the_clock_tick(path, tree.pristine.values())
        return tree

    def _restore(self, tree: Tree) -> Tree:
        """Removes what differs from the template, then copies what is missing."""
        tree.path.chmod(0o755)
        now, tree.final = tree.final, None
        if now is None:
            with _ONE_SCAN_AT_A_TIME:
                now = scan(tree.path)
        if OUT_OF_REACH in now.values():
            raise OSError("only a fresh copy can be trusted")

        changed = [name for name, stamp in now.items() if tree.pristine.get(name) != stamp]
        kept = now.keys() - changed
        removed_last = "\0"
        for name in sorted(changed, key=lambda name: name.split("/")):
            if name.startswith(removed_last):
                continue
            remove(tree.path / name)
            removed_last = f"{name}/"
            if stat.S_ISDIR(now[name][0]) and name in tree.pristine:
                kept = {other for other in kept if not other.startswith(removed_last)}

        copied = {}
        for name in self._listing:
            if name not in kept:
                copied[name] = self._copy(name, f"{tree.path}/{name}")
        tree.pristine.update(copied)
        _let_the_clock_tick(tree.path, copied.values())
        return tree

    def _copy(self, name: str, target: str) -> Stamp:
        mode = self._listing[name][0]
        if stat.S_ISDIR(mode):
            os.mkdir(target, stat.S_IMODE(mode) | 0o700)
            return (os.lstat(target).st_mode, 0, 0, 0, 0)
        if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            shutil.copy2(f"{self.template}/{name}", target, follow_symlinks=False)
            return _stamp(os.lstat(target))
        return OUT_OF_REACH


def _relocate(tree: Tree, relocation: Relocation) -> None:
    """The rewritten files count as pristine, since they are no change of the borrower's."""
    relocation.apply_to(tree.path)
    stamps = {name: _stamp(os.lstat(tree.path / name)) for name in relocation.names}
    tree.pristine.update(stamps)
    _let_the_clock_tick(tree.path, stamps.values())


def _stamp(found: os.stat_result) -> Stamp:
    return (found.st_mode, found.st_size, found.st_ctime_ns, found.st_ino, found.st_mtime_ns)


def _let_the_clock_tick(tree: Path, written: Iterable[Stamp]) -> None:
    """Waits for the file system's clock to move, since a write in the same tick as the copy would not show."""
    newest = max((changed_at for _, _, changed_at, _, _ in written), default=0)
    while tree.stat().st_ctime_ns <= newest:
        time.sleep(0.001)
        os.utime(tree)


class SpareSetUps(ExitStack):
    """Keeps the set-ups that checking the tasks paid for, for the runs that follow in the same command.

    It holds each tree by its recipe's key, until the tree is taken or it is closed.
    """

    def __init__(self, workdir: Path) -> None:
        super().__init__()
        self._workdir = workdir
        self._kept: dict[str, Relocation] = {}
        self._room = limits.SPARE_SET_UPS
        self._lock = threading.Lock()

    def keep(self, key: str, set_up: Relocation) -> Relocation:
        """Moves the tree here if there is room, and tells where it is now."""
        with self._lock:
            if set_up.size > self._room:
                return set_up
            self._room -= set_up.size
            self._kept[key] = set_up.moved_to(self._folder / key)
            return self._kept[key]

    def take(self, key: str) -> Relocation | None:
        """The caller must move the tree to a folder of its own."""
        return self._kept.pop(key, None)

    @cached_property
    def _folder(self) -> Path:
        return self.enter_context(launch_scratch(self._workdir))
