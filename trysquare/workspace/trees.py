"""Copies of one folder, lent out and put back as they were: far cheaper than copying for each run."""

import os
import shutil
import stat
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from trysquare import limits
from trysquare.process.scratch import remove
from trysquare.text import one_line
from trysquare.workspace.relocation import Relocation

Stamp = tuple[int, int, int, int, int]
"""A path's mode, size, change time, inode and modification time. No write can keep the change time."""

Listing = dict[str, Stamp]

OUT_OF_REACH: Stamp = (0, 0, 0, 0, 0)
"""Stands for a path that is too long or too deep, and for all that is under it."""

_LONGEST_NAME = 255
# Threads that scan together hand the interpreter's lock to each other at every file, which is slower.
_ONE_SCAN_AT_A_TIME = threading.Lock()


def scan(root: Path) -> Listing:
    """Parents come before their children. Links are not followed, and locked folders are unlocked."""
    if (mode := root.stat().st_mode) & 0o700 != 0o700:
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
                if stat.S_ISDIR(mode := found.st_mode):
                    listing[prefix + name] = (mode, 0, 0, 0, 0)
                    folders.append(f"{prefix}{name}/")
                    if mode & 0o700 != 0o700:
                        os.chmod(name, mode | 0o700, dir_fd=folder)
                else:
                    listing[prefix + name] = _stamp(found)
        finally:
            os.close(folder)
    return listing


@dataclass
class Tree:
    """A copy, and its listing when it was last equal to the template."""

    path: Path
    pristine: Listing
    ready: Listing = field(default_factory=dict)
    """Its listing after `setup`, when it was last handed over."""

    def move(self, path: Path) -> None:
        self.path = self.path.rename(path)


class TreePool:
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
        _let_the_clock_tick(path, max((found[2] for found in tree.pristine.values()), default=0))
        return tree

    def _restore(self, tree: Tree) -> Tree:
        tree.path.chmod(0o755)
        with _ONE_SCAN_AT_A_TIME:
            now = scan(tree.path)
        if OUT_OF_REACH in now.values():
            raise OSError("only a fresh copy can be trusted")
        changed = [name for name, stamp in now.items() if tree.pristine.get(name) != stamp]
        kept = now.keys() - changed
        removed_last = "\0"
        for name in sorted(changed, key=_by_parts):
            if name.startswith(removed_last):
                continue
            remove(tree.path / name)
            removed_last = f"{name}/"
            if stat.S_ISDIR(now[name][0]) and name in tree.pristine:
                kept = {other for other in kept if not other.startswith(removed_last)}
        newest = 0
        for name in self._listing:
            if name not in kept:
                tree.pristine[name] = self._copy(name, f"{tree.path}/{name}")
                newest = max(newest, tree.pristine[name][2])
        _let_the_clock_tick(tree.path, newest)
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
    _let_the_clock_tick(tree.path, max((found[2] for found in stamps.values()), default=0))


def _stamp(found: os.stat_result) -> Stamp:
    return (found.st_mode, found.st_size, found.st_ctime_ns, found.st_ino, found.st_mtime_ns)


def _let_the_clock_tick(tree: Path, newest: int) -> None:
    """A write in the same tick of the file system's clock as the copy would not show."""
    while tree.stat().st_ctime_ns <= newest:
        time.sleep(0.001)
        os.utime(tree)


def _by_parts(name: str) -> list[str]:
    return name.split("/")
