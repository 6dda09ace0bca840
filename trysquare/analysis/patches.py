"""The files that a run's patch changes, and the lines that it adds to each."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from trysquare.archive.runs import HEADER, path_in


class ChangedFile(NamedTuple):
    path: str
    added: dict[int, str]
    """The lines that were added, by number."""
    is_binary: bool


def changed_files(patch: bytes) -> Iterator[ChangedFile]:
    parts = re.split(rb"(?m)^(?=diff --git )", patch)
    deleted = [_deleted_lines(part) for part in parts if b"\ndeleted file " in part]
    for part in parts:
        header = HEADER.match(part)
        if not header:
            continue
        is_binary = bool(re.search(rb"(?m)^(?:GIT binary patch|Binary files )", part))
        path = path_in(header[1])
        if b"\nrename from " in part:
            *old_paths, path = path.split(" → ")
            for old_path in old_paths:
                yield ChangedFile(old_path, {}, is_binary=False)
        added = _added_lines(part.decode(errors="replace"))
        if b"\nnew file " in part:
            added = _without_moved(added, deleted)
        yield ChangedFile(path, added, is_binary)


def _deleted_lines(part: bytes) -> Counter[str]:
    hunk = part.decode(errors="replace").partition("\n@@")[2]
    return Counter(_text_of(line) for line in hunk.split("\n") if line.startswith("-"))


def _without_moved(added: dict[int, str], deleted: list[Counter[str]]) -> dict[int, str]:
    """A patch shows a moved file as deleted and new. As for git, a file was moved if half of it is the same."""
    lines = Counter(added.values())
    for place, old in enumerate(deleted):
        if 2 * (lines & old).total() >= max(lines.total(), old.total(), 1):
            del deleted[place]
            kept = {}
            for number, line in added.items():
                old[line] -= 1
                if old[line] < 0:
                    kept[number] = line
            return kept
    return added


def _text_of(line: str) -> str:
    return line[1:].removesuffix("\r").removeprefix("\ufeff")


def _added_lines(diff: str) -> dict[int, str]:
    added = {}
    number = None
    previous, unended = "", None
    for line in diff.split("\n"):
        text = _text_of(line)
        if hunk := re.match(r"@@ -\S+ \+(\d+)", line):
            number = int(hunk[1])
        elif line.startswith("\\") and previous.startswith("-"):
            unended = previous[1:]  # A last line that only gains its line end is shown as added, and is not.
        elif number is not None and line.startswith(("+", " ")):
            if text == unended:
                unended = None
            elif line.startswith("+"):
                added[number] = text
            number += 1
        previous = line
    return added
