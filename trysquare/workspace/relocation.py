"""Makes a copy of a set-up tree refer to itself, and not to the folder in which `setup` ran.

Installers record where they ran: in an editable install, a script's first line, a link. Left as it is,
a copy would test the code of the original, whatever the agent did.
"""

import glob
import os
import shutil
import stat
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

_SNIFFED_BYTES = 8000
"""As for git, a file is binary if a NUL is among its first bytes."""


@dataclass(frozen=True)
class Relocation:
    """A set-up tree, and its text files and links that hold its path. Binary files may have checksums, and stay."""

    origin: Path
    """Where `setup` ran."""
    template: Path
    """Where its result is now."""
    names: tuple[str, ...]
    size: int

    @classmethod
    def find(cls, origin: Path, listing: Mapping[str, tuple[int, ...]]) -> "Relocation":
        """`listing` starts with each path's mode and size. The name of the folder above `origin` must be unique."""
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
        for source in (self.template / name for name in self.names if name.endswith(".py")):
            for compiled in source.parent.glob(f"__pycache__/{glob.escape(source.stem)}.*.pyc"):
                compiled.unlink()

    def apply_to(self, copy: Path) -> None:
        """Writes each of the files again, from the original, with the path of `copy`."""
        copy = copy.resolve()
        # What the two paths share is left alone, since a file may spell it as a URL or with escapes.
        shared = os.path.commonpath([self.origin, copy])
        old, new = (os.fsencode(f"/{path.relative_to(shared)}") for path in (self.origin, copy))
        for name in self.names:
            original, target = self.template / name, copy / name
            target.unlink()
            if original.is_symlink():
                os.symlink(os.readlink(bytes(original)).replace(old, new), target)
            else:
                target.write_bytes(original.read_bytes().replace(old, new))
                shutil.copystat(original, target)


def _text_of(path: str, mode: int) -> bytes:
    """A link's target or a text file's content, and nothing for any other path."""
    if stat.S_ISLNK(mode):
        return os.readlink(os.fsencode(path))
    if not stat.S_ISREG(mode):
        return b""
    with open(path, "rb", buffering=0) as file:
        start = file.read(_SNIFFED_BYTES)
        return b"" if b"\0" in start else start + file.read()
