"""What a build leaves on disk for the next: the list of the files it wrote, and a stamp of those it read.

Only listed files are ever deleted. A stamp tells that a file has changed without reading it.
doit loads this module at start-up, so it stays light.
"""

import filecmp
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TextIO

from trysquare.archive import layout
from trysquare.archive.files import encode

LISTING = ".trysquare-files"
_NEEDS = "needs.json"


class Output:
    """Writes and lists the files of a folder, by their names in it. A file that is already right is left alone."""

    def __init__(self, folder: Path, journal: TextIO) -> None:
        self._folder, self._journal = folder, journal
        self.names: set[str] = set()
        self.mask: Callable[[bytes], bytes] | None = None
        """What every file goes through on its way out."""

    def claim(self, name: str) -> Path:
        """Lists a file before it exists, so that a killed build leaves none that the next would not know."""
        self.names.add(name)
        self._journal.write(f"{name}\n")
        if "/" in name:
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self._folder / name

    def write(self, name: str, content: str | bytes) -> None:
        path = self.claim(name)
        data = encode(content) if isinstance(content, str) else content
        if self.mask:
            data = self.mask(data)
        with suppress(FileNotFoundError):
            if path.stat().st_size == len(data) and path.read_bytes() == data:
                return
        path.write_bytes(data)

    def copy(self, name: str, source: Path) -> None:
        if self.mask:
            self.write(name, source.read_bytes())
            return
        path = self.claim(name)
        if not (path.exists() and filecmp.cmp(source, path, shallow=False)):
            shutil.copyfile(source, path)


@contextmanager
def rewriting(folder: Path) -> Iterator[Output]:
    """What an earlier build wrote in the folder, and this one does not, is deleted."""
    folder.mkdir(parents=True, exist_ok=True)
    before = listed(folder)
    with (folder / LISTING).open("a", encoding="utf-8", buffering=1) as journal:
        output = Output(folder, journal)
        yield output
    _delete(folder, before - output.names)
    _write_listing(folder, output.names)
    if not output.names:
        (folder / LISTING).unlink()
        with suppress(OSError):
            folder.rmdir()


def mirror(source: Path, folder: Path) -> None:
    """Makes a folder hold the source's files in place of those written before."""
    files = {}
    for path in source.rglob("*"):
        if path.is_file():
            files[path.relative_to(source).as_posix()] = path
    # First, since a new name may be an old one in another case, or a folder where a file was.
    _delete(folder, listed(folder) - files.keys())
    _write_listing(folder, listed(folder) & files.keys())
    with rewriting(folder) as output:
        for name, path in files.items():
            output.copy(name, path)


def empty(folder: Path) -> None:
    """Deletes what builds wrote in a folder."""
    if (folder / LISTING).is_file():
        with rewriting(folder):
            pass


def listed(folder: Path) -> set[str]:
    with suppress(FileNotFoundError):
        return names_in((folder / LISTING).read_bytes())
    return set()


def names_in(listing: bytes) -> set[str]:
    """The names in a listing, less any that lead out of its folder."""
    names = set()
    for name in listing.decode(errors="replace").replace("\r\n", "\n").split("\n"):
        if name and not os.path.isabs(name) and ".." not in name.split("/"):
            names.add(name)
    return names


def is_whole(folder: Path) -> bool:
    """Whether a flat folder still holds all that was written in it."""
    names = listed(folder)
    return bool(names) and names <= set(os.listdir(folder))


def _write_listing(folder: Path, names: set[str]) -> None:
    text = "".join(f"{name}\n" for name in sorted(names))
    (folder / LISTING).write_bytes(encode(text))


def _delete(folder: Path, names: set[str]) -> None:
    for name in names:
        (folder / name).unlink(missing_ok=True)
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):
                (folder / parent).rmdir()


class Needs(NamedTuple):
    """What only a build finds out that the site depends on."""

    files: list[str]
    """What the user's pages include, show or offer, which may lie outside the site's folder."""
    exporter: bool
    """Sessions wait for a program that was not installed."""

    @classmethod
    def of_last_build(cls, cache: Path) -> "Needs":
        with suppress(OSError, ValueError, TypeError):
            return cls(*json.loads((cache / _NEEDS).read_bytes()))
        return cls([], exporter=False)

    def remember(self, cache: Path) -> None:
        (cache / _NEEDS).write_text(json.dumps(self))


def cache_of(out: Path) -> Path:
    return out.resolve().with_name(f".{out.resolve().name}-cache")


def stamp_of(paths: Iterable[Path], without: Collection[str] = ()) -> str:
    """Changes when one of these files, or a file at any depth of these folders, is written, added or removed."""
    lines: list[str] = []
    for path in paths:
        if path.is_dir():
            lines += _statuses_under(str(path), {"__pycache__", *without})
        else:
            lines += _status(str(path))
    return hashlib.sha256(encode("\n".join(sorted(lines)))).hexdigest()


def _statuses_under(
    folder: str, without: Collection[str], top: bool = True, pending: bool = False
) -> Iterator[str]:
    """`runs` may be a link to another disk. A deeper link may be an agent's, and lead anywhere."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name in without:
                continue
            if entry.is_dir(follow_symlinks=top):
                yield from _statuses_under(
                    entry.path, without, False, pending or entry.name == layout.PENDING
                )
            elif not pending or entry.name in (layout.DONE, layout.HELD):
                yield from _status(entry.path)


def _status(path: str) -> Iterator[str]:
    """The change time tells an edit that kept the size and date. A launch may have just removed the file."""
    with suppress(OSError):
        found = os.stat(path)
        yield f"{path} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
