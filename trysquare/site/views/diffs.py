"""A run's patch, file by file, so that a long file hides none of the others."""

import mmap
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from trysquare.archive.patches import HEADER, path_in
from trysquare.site.output import Output
from trysquare.site.views.excerpts import BYTES, LINES, Excerpt, ends_of, excerpt, is_archived

FILES = 300


@dataclass(frozen=True)
class FileExcerpt:
    name: str
    text: str
    cut: bool


@dataclass(frozen=True)
class Patch:
    """`more` counts the files past those that a page lists."""

    files: list[FileExcerpt]
    more: int

    @property
    def cut(self) -> bool:
        return bool(self.more) or any(file.cut for file in self.files)


@dataclass(frozen=True)
class ShownDiff:
    """With no `patch`, the file names no changed file, and is shown as text."""

    patch: Patch | None
    whole: Excerpt


def shown_diff(path: Path, output: Output, copy: str) -> ShownDiff | None:
    """None if the archive lacks it. `copy` names it on the site, where it is offered whole."""
    whole = excerpt(path, output, copy, always=True)
    return ShownDiff(read_patch(path), whole) if whole else None


def read_patch(path: Path) -> Patch | None:
    """None if there is no patch, or it names no file."""
    if not is_archived(path) or not path.stat().st_size:
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        headers = ((found.start(), found[1]) for found in HEADER.finditer(data))
        listed = list(islice(headers, FILES + 1))
        more = len(listed[FILES:]) + sum(1 for _ in headers)
        stops = [start for start, _ in listed[1:]] + [len(data)]
        spans = [range(start, stop) for (start, _), stop in zip(listed[:FILES], stops, strict=False)]
        texts = _share_the_page(data, spans)
    names = [path_in(header) for _, header in listed]
    files = [FileExcerpt(name, *texts[span]) for name, span in zip(names, spans, strict=False)]
    return Patch(files, more) if files else None


def _share_the_page(data: mmap.mmap, spans: list[range]) -> dict[range, tuple[str, bool]]:
    """Each file's text, and whether it is cut. What the short ones leave of their share goes to the long ones."""
    texts, size, lines = {}, BYTES, LINES
    for done, span in enumerate(sorted(spans, key=len)):
        waiting = len(spans) - done
        text, _ = texts[span] = ends_of(data, span, size // waiting, lines // waiting)
        size -= min(len(span), size // waiting)
        lines -= min(text.count("\n"), lines // waiting)
    return texts
