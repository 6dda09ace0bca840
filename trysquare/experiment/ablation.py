"""An `[ablation]` adds a cell for each section of a Markdown file, which has the file without that section."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from trysquare import limits
from trysquare.agents.registry import AGENTS
from trysquare.errors import Refusal, suggest
from trysquare.scenario.arm import AGENT_FILES, CONTEXT, Arm, Cut
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.schema import AblationTable
from trysquare.text import one_line, slug

_FRONT_MATTER = re.compile(r"---[ \t]*\r?\n.*?\n---[ \t]*\r?\n", re.DOTALL)
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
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


def ablation_arms(table: AblationTable, whole: Sequence[Arm], cells: Collection[str]) -> list[Arm]:
    """Returns the arms of the ablation's cells. `whole` have the whole file, and `cells` are the declared ones."""
    name = _file_to_cut(whole, table)
    sections = _by_cell_name(_sections_to_cut(whole[0].files[name].data, table), cells)
    if len(cells) + len(sections) > limits.CELLS:
        raise Refusal(f"its {len(sections)} sections make more than {limits.CELLS} cells. Lower `level`.")
    arms = []
    for cell, section in sections.items():
        for arm in whole:
            blob = arm.files[name]
            shorter = replace(blob, data=section.removed_from(blob.data), masked_from=None)
            words = len(blob.data[section.start : section.end].split())
            cut = Cut(cell=arm.cell, file=table.file, heading=section.heading, words=words)
            arms.append(
                replace(arm.with_settings(without=cut), cell=cell, files={**arm.files, name: shorter})
            )
    return arms


def sections_of(data: bytes) -> list[Section]:
    line_starts = [line.start() for line in _LINE.finditer(data)]
    if data.startswith(_BYTE_ORDER_MARK):
        line_starts[0] = len(_BYTE_ORDER_MARK)
    headings = _headings(data)
    sections = []
    for position, (heading, level, line) in enumerate(headings):
        end = len(data)
        for _, later_level, later_line in headings[position + 1 :]:
            if later_level <= level:
                end = line_starts[later_line]
                break
        sections.append(Section(heading, level, line_starts[line], end))
    return sections


def _headings(data: bytes) -> list[tuple[str, int, int]]:
    """Returns each heading, its level and its line. One inside a code block, a quote or a list heads no section."""
    from markdown_it import MarkdownIt

    text = data.decode("utf-8-sig", "replace")
    header = _FRONT_MATTER.match(text)
    if header:  # Its closing line would turn the one above into a heading.
        text = "\n" * header[0].count("\n") + text[header.end() :]
    headings = []
    for token, content in pairwise(MarkdownIt("commonmark").parse(text)):
        if token.type != "heading_open" or token.level > 0 or not token.map:
            continue
        heading = ""
        for piece in content.children or ():
            heading += " " if piece.type.endswith("break") else piece.content
        headings.append((" ".join(heading.split()), int(token.tag[1]), token.map[0]))
    return headings


def _sections_to_cut(data: bytes, table: AblationTable) -> list[Section]:
    sections = sections_of(data)
    wanted = [section for section in sections if section.level == table.level]
    if wanted:
        return wanted
    levels = {str(section.level) for section in sections}
    fix = f"Set `level` to {' or '.join(sorted(levels))}." if levels else "Divide it with headings."
    raise Refusal(
        f"{table.file} has no heading of level {table.level} ({'#' * table.level} Like this). {fix}"
    )


def _by_cell_name(sections: list[Section], other_cells: Iterable[str]) -> dict[str, Section]:
    """A heading that is repeated, or that would share a folder with another cell, gets a number."""
    folders = {slug(cell).casefold() for cell in other_cells}
    named = {}
    for section in sections:
        printable = one_line("".join(filter(str.isprintable, section.heading)), 10 * _LONGEST_HEADING)
        short = printable.encode()[:_LONGEST_HEADING].decode(errors="ignore").strip()
        name = f"without {short or 'untitled'}"
        cell, number = name, 1
        while slug(cell).casefold() in folders:
            number += 1
            cell = f"{name} ({number})"
        folders.add(slug(cell).casefold())
        named[cell] = section
    return named


def _file_to_cut(arms: Sequence[Arm], table: AblationTable) -> str:
    """Returns the name that the ablation's file has in `Arm.files`. Every task must have the same file."""
    versions = set()
    for arm in arms:
        name = _name_in(arm, table.file)
        versions.add((name, arm.files[name].data))
    if len(versions) > 1:
        raise Refusal(f'{table.file} differs between tasks. Set `agent_files` in the cell "{table.cell}".')
    return name


def _name_in(arm: Arm, file: str) -> str:
    context_paths = []
    for path, blob in AGENTS[arm.settings.agent].injects(arm).items():
        if blob and blob is arm.files.get(CONTEXT):
            context_paths.append(path)
    if file in context_paths:
        return CONTEXT
    tree = FileTree.of(arm.under(AGENT_FILES))
    target = tree.follow(file).end
    if target in tree.names:
        return f"{AGENT_FILES}{target}"

    if arm.settings.agent_files and file in arm.settings.agent_files.kept:
        raise Refusal(f"{file} cannot be cut in {arm.key}: the task's solution changes it. Drop that task.")
    known = context_paths + sorted(name for name in tree.names if name.endswith(".md"))
    if known:
        raise Refusal(f'the cell "{arm.cell}" has no file "{file}". {suggest(file, known[:20])}')
    raise Refusal(f'the cell "{arm.cell}" has no file to cut. Give it `agent_files`, or a file as `context`.')
