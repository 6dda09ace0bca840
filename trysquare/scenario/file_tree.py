"""The files of a commit or a folder, with links that are followed inside it and nowhere else."""

import posixpath
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from trysquare.scenario.arm import Blob

_MOST_LINKS = 40


class Trail(NamedTuple):
    end: str | None
    """The path with no link in it, whether or not a file is there. None if it is outside the tree."""
    links: list[str]
    """Those that were followed on the way."""


@dataclass(frozen=True)
class FileTree:
    names: frozenset[str]
    links: frozenset[str]
    """Those of the names that are links."""
    load: Callable[[str], Blob]
    """A link's data is its target."""
    submodules: frozenset[str] = frozenset()
    """Those whose files are not among the names."""

    @classmethod
    def of(cls, files: dict[str, Blob]) -> "FileTree":
        links = (name for name, blob in files.items() if blob.is_link)
        return cls(frozenset(files), frozenset(links), files.__getitem__)

    def without(self, names: Collection[str]) -> "FileTree":
        return replace(self, names=self.names.difference(names), links=self.links.difference(names))

    def under(self, folder: str) -> list[str]:
        return sorted(name for name in self.names if name.startswith(f"{folder}/"))

    def follow(self, path: str) -> Trail:
        """As the system would, a part at a time."""
        reached, left, links = "", path.split("/"), list[str]()
        while left:
            reached = posixpath.normpath(posixpath.join(reached, left.pop(0) or "."))
            if path.startswith("/") or reached.partition("/")[0] == ".." or len(links) > _MOST_LINKS:
                return Trail(None, links)
            if reached in self.links:
                links.append(reached)
                path = self.load(reached).data.decode(errors="surrogateescape")
                reached, left = posixpath.dirname(reached), path.split("/") + left
        return Trail(reached, links)

    def text(self, path: str) -> str:
        """Empty where the path leads to no file."""
        end = self.follow(path).end
        return self.load(end).data.decode("utf-8-sig", "replace") if end in self.names and end else ""

    def reached_from(self, paths: Iterable[str]) -> set[str]:
        """The files at these paths or under them, and the links that lead there."""
        found, left = set[str](), list(paths)
        while left:
            end, links = self.follow(path := left.pop())
            if end is None or self.leads_astray(path):
                continue
            there = [end] if end in self.names else self.under(end)
            left += [name for name in there if name in self.links and name not in found]
            found.update(links, there)
        return {name for name in found if name not in self.links or not self.leads_astray(name)}

    def leads_astray(self, path: str) -> bool:
        """Out of the tree, to nothing, or to a folder that holds the path itself."""
        end = self.follow(path).end
        if end is None or end == "." or path.startswith(f"{end}/"):
            return True
        return end not in self.names and not self.under(end)
