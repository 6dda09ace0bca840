"""The files of a commit or a folder, with links that are followed inside it and nowhere else."""

import posixpath
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from trysquare.scenario.arm import Blob

_MOST_LINKS = 40


class Destination(NamedTuple):
    """Where a path leads once its links are followed."""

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

    def follow(self, path: str) -> Destination:
        """Follows a path's links as the system would, a part at a time."""
        if path.startswith("/"):
            return Destination(None, [])
        reached = ""
        parts = path.split("/")
        links: list[str] = []
        while parts:
            reached = posixpath.normpath(posixpath.join(reached, parts.pop(0) or "."))
            if reached.partition("/")[0] == ".." or len(links) > _MOST_LINKS:
                return Destination(None, links)
            if reached in self.links:
                links.append(reached)
                target = self.load(reached).data.decode(errors="surrogateescape")
                if target.startswith("/"):
                    return Destination(None, links)
                reached = posixpath.dirname(reached)
                parts = target.split("/") + parts
        return Destination(reached, links)

    def text(self, path: str) -> str:
        """Returns the text of the file that a path leads to, which is empty if there is none."""
        end = self.follow(path).end
        if end is None or end not in self.names:
            return ""
        return self.load(end).data.decode("utf-8-sig", "replace")

    def reached_from(self, paths: Iterable[str]) -> set[str]:
        """Returns the files at these paths or under them, and the links that lead there."""
        found: set[str] = set()
        to_visit = list(paths)
        while to_visit:
            path = to_visit.pop()
            end, links = self.follow(path)
            if end is None or self.leads_astray(path):
                continue
            there = [end] if end in self.names else self.under(end)
            for name in there:
                if name in self.links and name not in found:
                    to_visit.append(name)
            found.update(links, there)
        broken = {link for link in found & self.links if self.leads_astray(link)}
        return found - broken

    def leads_astray(self, path: str) -> bool:
        """True if a path leads out of the tree, to nothing, or to a folder that holds the path itself."""
        end = self.follow(path).end
        if end is None or end == "." or path.startswith(f"{end}/"):
            return True
        return end not in self.names and not self.under(end)
