"""A cell's skills in the tree. What is written in their folders is kept, and is not the agent's work."""

import re
import shutil
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from trysquare.process.scratch import remove
from trysquare.scenario.arm import SKILLS, Blob
from trysquare.workspace.trees import scan


@dataclass(frozen=True)
class Skills:
    home: str
    """Where the agent has them, such as `.pi/skills/`."""
    files: Mapping[str, Blob]
    """By their paths under `home`."""

    @classmethod
    def among(cls, injected: Mapping[str, Blob | None], files: Mapping[str, Blob]) -> "Skills":
        homes = (
            path.removesuffix(name)
            for name, blob in files.items()
            for path, placed in injected.items()
            if placed is blob and path.endswith(SKILLS + name)
        )
        return cls(next(homes, ""), files)

    @property
    def folders(self) -> tuple[str, ...]:
        return tuple(sorted({f"{self.home}{name.partition('/')[0]}/" for name in self.files}))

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
            if _has_real_parents(tree, self.home + name) and (source.is_symlink() or source.is_file()):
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
        if not (blob := self.files.get(name)):
            return True
        found = (path := copy / name).stat()
        readable = found.st_mode & stat.S_IRUSR
        return not readable or found.st_size != len(blob.data) or path.read_bytes() != blob.data


def without_folders(patch: bytes, folders: Iterable[str]) -> bytes:
    """A patch less the files that are in these folders."""
    starts = tuple(f"diff --git {quote}a/{folder}".encode() for folder in folders for quote in ("", '"'))
    parts = re.split(rb"(?m)^(?=diff --git )", patch)
    return b"".join(part for part in parts if not part.startswith(starts))


def _has_real_parents(tree: Path, name: str) -> bool:
    """A link that the agent left among them would lead out of the tree."""
    parents = (tree / folder for folder in Path(name).parents)
    return not any(parent.is_symlink() or parent.is_file() for parent in parents)
