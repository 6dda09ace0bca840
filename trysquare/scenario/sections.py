"""The sections of a Markdown file, for an ablation to remove one at a time."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, pairwise

from trysquare.errors import Refusal
from trysquare.scenario.schema import AblationTable
from trysquare.text import one_line, slug

_FRONT_MATTER = re.compile(r"---[ \t]*\r?\n.*?\n---[ \t]*\r?\n", re.DOTALL)
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")

_LONGEST_HEADING = 60


@dataclass(frozen=True)
class Section:
    """A heading and all that follows it, up to the next one of its level or above."""

    heading: str
    level: int
    start: int
    end: int
    """Offsets in the file's bytes."""

    def removed_from(self, data: bytes) -> bytes:
        return data[: self.start] + data[self.end :]


def sections_of(data: bytes) -> list[Section]:
    offsets = [line.start() for line in _LINE.finditer(data)]
    offsets[:1] = [len(data) - len(data.removeprefix(b"\xef\xbb\xbf"))]
    headings = [(heading, level, offsets[line]) for heading, level, line in _headings(data)]
    sections = []
    for position, (heading, level, start) in enumerate(headings, 1):
        ends = (later_start for _, later_level, later_start in headings[position:] if later_level <= level)
        sections.append(Section(heading, level, start, next(ends, len(data))))
    return sections


def _headings(data: bytes) -> Iterator[tuple[str, int, int]]:
    """Each with its level and its line. One inside a code block, a quote or a list heads no section."""
    from markdown_it import MarkdownIt

    text = data.decode("utf-8-sig", "replace")
    if header := _FRONT_MATTER.match(text):  # Its closing line would turn the one above into a heading.
        text = "\n" * header[0].count("\n") + text[header.end() :]
    tokens = MarkdownIt("commonmark").parse(text)
    for token, following in pairwise(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            words = (each.content or " " * each.type.endswith("break") for each in following.children or ())
            yield " ".join("".join(words).split()), int(token.tag[1]), token.map[0]


def cells_without_sections(data: bytes, table: AblationTable, taken: Iterable[str]) -> dict[str, Section]:
    """The name of each cell of an ablation, with the section that it lacks. `taken` are the other cells' names."""
    sections = _at_its_level(data, table)
    return dict(_named(sections, taken))


def _at_its_level(data: bytes, table: AblationTable) -> list[Section]:
    sections = sections_of(data)
    if wanted := [section for section in sections if section.level == table.level]:
        return wanted
    levels = " or ".join(map(str, sorted({section.level for section in sections})))
    fix = f"Set `level` to {levels}." if levels else "Divide it with headings."
    raise Refusal(
        f"{table.file} has no heading of level {table.level} ({'#' * table.level} Like this). {fix}"
    )


def _named(sections: list[Section], taken: Iterable[str]) -> Iterator[tuple[str, Section]]:
    """A heading that is repeated, or that would share a folder with another cell, gets a number."""
    folders = {slug(cell).casefold() for cell in taken}
    for section in sections:
        heading = one_line("".join(filter(str.isprintable, section.heading)), 10 * _LONGEST_HEADING)
        name = f"without {heading.encode()[:_LONGEST_HEADING].decode(errors='ignore').strip() or 'untitled'}"
        candidates = (name if number == 1 else f"{name} ({number})" for number in count(1))
        cell = next(each for each in candidates if slug(each).casefold() not in folders)
        folders.add(slug(cell).casefold())
        yield cell, section
