"""`[ablation]`: one more cell for each section of a Markdown file, which has the file without it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count, pairwise

from trysquare import limits
from trysquare.agents.registry import AGENTS
from trysquare.errors import Refusal, suggest
from trysquare.scenario.arm import AGENT_FILES, CONTEXT, Arm, Cut
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.load import Scenario
from trysquare.scenario.schema import AblationTable
from trysquare.scenario.tables import at
from trysquare.text import one_line, slug

# MERGED The sections of a Markdown file, for an ablation to remove one at a time.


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


def with_its_ablation(scenario: Scenario) -> Scenario:
    """The scenario as it is, until the files of the ablation's cell have been taken."""
    table = scenario.ablation
    whole = [arm for arm in scenario.arms if table and arm.cell == table.cell]
    is_done = any(arm.settings.without for arm in scenario.arms)
    if table is None or is_done or any(arm.awaits_agent_files for arm in whole):
        return scenario
    with at(f"{scenario.path}: ablation"):
        part = _part_to_cut(whole, table)
        cells = cells_without_sections(whole[0].files[part].data, table, scenario.cells)
        if len(scenario.cells) + len(cells) > limits.CELLS:
            raise Refusal(f"its {len(cells)} sections make more than {limits.CELLS} cells. Lower `level`.")
    arms = [_without(section, cell, arm, part, table) for cell, section in cells.items() for arm in whole]
    return replace(scenario, cells=scenario.cells | dict.fromkeys(cells, ""), arms=(*scenario.arms, *arms))


def _part_to_cut(arms: list[Arm], table: AblationTable) -> str:
    """The file's name among an arm's own."""
    parts = {(part := _part_in(arm, table), arm.files[part].data) for arm in arms}
    if len(parts) > 1:
        raise Refusal(f'{table.file} differs between tasks. Set `agent_files` in the cell "{table.cell}".')
    return parts.pop()[0]


def _part_in(arm: Arm, table: AblationTable) -> str:
    tree = FileTree.of(arm.under(AGENT_FILES))
    injected = AGENTS[arm.settings.agent].injects(arm)
    context = [name for name, blob in injected.items() if blob and blob is arm.files.get(CONTEXT)]
    if table.file in context:
        return CONTEXT
    if (name := tree.follow(table.file).end) in tree.names:
        return f"{AGENT_FILES}{name}"
    if arm.settings.agent_files and table.file in arm.settings.agent_files.kept:
        raise Refusal(
            f"{table.file} cannot be cut in {arm.key}: the task's solution changes it. Drop that task."
        )
    if known := [*context, *sorted(name for name in tree.names if name.endswith(".md"))]:
        raise Refusal(f'the cell "{arm.cell}" has no file "{table.file}". {suggest(table.file, known[:20])}')
    raise Refusal(f'the cell "{arm.cell}" has no file to cut. Give it `agent_files`, or a file as `context`.')


def _without(section: Section, cell: str, whole: Arm, part: str, table: AblationTable) -> Arm:
    blob = whole.files[part]
    files = {**whole.files, part: replace(blob, data=section.removed_from(blob.data), masked_from=None)}
    words = len(blob.data[section.start : section.end].split())
    cut = Cut(cell=whole.cell, file=table.file, heading=section.heading, words=words)
    return replace(whole.with_settings(without=cut), cell=cell, files=files)
