"""The sections of a Markdown file, for an ablation to remove one at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

_FRONT_MATTER = re.compile(r"---[ \t]*\r?\n.*?\n---[ \t]*\r?\n", re.DOTALL)
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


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
