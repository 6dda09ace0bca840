"""Telling that what a site was built from has changed, without reading it. doit loads this, so it stays light."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trysquare.archive import layout
from trysquare.archive.files import encode

_RECORD = "needs.json"


class Needs(NamedTuple):
    """What only a build finds out that the site depends on."""

    files: list[str]
    """What the user's pages include, show or offer, which may lie outside the site's folder."""
    exporter: bool
    """Sessions wait for a program that was not installed."""

    @classmethod
    def of_last_build(cls, cache: Path) -> "Needs":
        with suppress(OSError, ValueError, TypeError):
            return cls(*json.loads((cache / _RECORD).read_bytes()))
        return cls([], exporter=False)

    def remember(self, cache: Path) -> None:
        (cache / _RECORD).write_text(json.dumps(self))


def cache_of(out: Path) -> Path:
    return out.resolve().with_name(f".{out.resolve().name}-cache")


def stamp_of(paths: Iterable[Path], without: Collection[str] = ()) -> str:
    """Changes when one of these files, or a file at any depth of these folders, is written, added or removed."""
    lines: list[str] = []
    for path in paths:
        lines += _files(str(path), {"__pycache__", *without}) if path.is_dir() else _status(str(path))
    return hashlib.sha256(encode("\n".join(sorted(lines)))).hexdigest()


def _files(folder: str, without: Collection[str], top: bool = True, pending: bool = False) -> Iterator[str]:
    """`runs` may be a link to another disk. A deeper link may be an agent's, and lead anywhere."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in (entry for entry in entries if entry.name not in without):
            if entry.is_dir(follow_symlinks=top):
                yield from _files(entry.path, without, False, pending or entry.name == layout.PENDING)
            elif not pending or entry.name in (layout.DONE, layout.HELD):
                yield from _status(entry.path)


def _status(path: str) -> Iterator[str]:
    """The change time tells an edit that kept the size and date. A launch may have just removed the file."""
    with suppress(OSError):
        found = os.stat(path)
        yield f"{path} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
