"""Splits an agent's instructions into rules: each list item or paragraph, with what stands above and below it."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from trysquare.scenario.file_tree import FileTree
from trysquare.text import printable

_MARKDOWN = MarkdownIt("commonmark").enable("table").disable("html_block")
_LISTS = ("bullet_list", "ordered_list")
_CODE_BLOCKS = ("fence", "code_block")
_SHELLS = ("", "sh", "bash", "zsh", "shell", "console")
_FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n", re.S)
_TAG = re.compile(r"</?[A-Za-z][\w-]*(?: [^<>\n]*)?>")
_FENCE_OR_HTML = re.compile(
    r"^ *(?P<fence>`{3,}|~{3,})[^`\n]*$.*?^ *(?P=fence)|^ *<!--.*?-->"
    rf"|^<details[^<>\n]*>\s*<summary>(?P<summary>[^\n]*?)</summary> *$|^(?P<tag>{_TAG.pattern}) *$",
    re.S | re.M,
)
_IMPORT = re.compile(r"(?<!\S)[*_]*@([^\s#*]+)")
_SENTENCE_END = re.compile(r"(?:(?<=[.!?])|(?<=[.!?]\*\*)) (?=[A-Z*])")
_BOLD_ALONE = re.compile(r"\*\*[^*.!`]{1,40}\*\*")
_PART_OF_ITS_RULES = re.compile(
    r"\W*(don.?ts?|do not|never|avoid|forbidden|always|before|after|when|if)\b", re.I
)
_BELOW_ALL_HEADINGS = 7


@dataclass(frozen=True)
class Rule:
    """Its texts are Markdown on one line."""

    file: str
    line: int
    words: str
    """The item or the paragraph itself."""
    above: tuple[str, ...] = ()
    """The headings, lead-ins and parent items that it stands under, the outermost first."""
    lead_in: str = ""
    """What its words continue, such as "Never run:"."""
    block: str = ""
    """The code block or the table that belongs to it, with its lines."""
    is_shell: bool = False
    """Whether that block may hold commands."""
    below: str = ""
    """The items nested in it, which may hold its exceptions."""

    @property
    def text(self) -> str:
        """The rule as a report shows it."""
        return printable(" ".join(filter(None, [self.lead_in, self.words, self.block])))

    @property
    def place(self) -> str:
        return printable(f"{self.file}:{self.line}")


def read_rules(tree: FileTree, file: str, loaded: Collection[str]) -> list[Rule]:
    """Returns the rules of a file, and then of what it imports among the files that the agent loads."""
    rules: dict[str, Rule] = {}
    files = [tree.follow(file).end or file]
    for name in files:
        for rule in split_rules(tree.text(name), name):
            prose = re.sub(r"`[^`]*`", "", rule.words)
            for path in _IMPORT.findall(prose):
                target = tree.follow(posixpath.join(posixpath.dirname(name), path)).end
                if target and target in loaded and target.endswith(".md") and target not in files:
                    files.append(target)
            if rule.block or _IMPORT.sub("", rule.words).strip():
                rules.setdefault(rule.text, rule)
    return list(rules.values())


def split_rules(text: str, file: str) -> list[Rule]:
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    text = _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), text)
    splitter = _Splitter(file, _FENCE_OR_HTML.sub(_as_markdown, text))
    return list(splitter.document())


def _as_markdown(found: re.Match[str]) -> str:
    """Blanks a comment, and makes a heading of a tag such as <rules>. Code stays, and so do the numbers of lines."""
    if found["fence"]:
        return found[0]
    tag = f"<details {_TAG.sub('', found['summary'])}>" if found["summary"] else found["tag"]
    return (f"###### {tag}" if tag else "") + "\n" * found[0].count("\n")


class _Splitter:
    def __init__(self, file: str, text: str) -> None:
        self._file = file
        self._lines = text.split("\n")
        self._blocks = SyntaxTreeNode(_MARKDOWN.parse(text)).children

    def document(self) -> Iterator[Rule]:
        headings: dict[int, str] = {}
        section: list[SyntaxTreeNode] = []
        for block in self._without_title():
            level = _heading_level(block)
            if level is None:
                section.append(block)
                continue
            yield from self._section(section, list(headings.values()))
            section = []
            words = _words(block)
            if words.startswith("</"):
                opening = words.replace("/", "").rstrip(">")
                headings = {each: text for each, text in headings.items() if not text.startswith(opening)}
            elif _TAG.fullmatch(words):
                if not re.match(r"<(img|br|hr)\b|.*/>", words):
                    headings[-_first_line(block)] = words  # No heading ends it.
            else:
                headings = {each: text for each, text in headings.items() if each < level} | {level: words}
        yield from self._section(section, list(headings.values()))

    def _without_title(self) -> list[SyntaxTreeNode]:
        """The one top heading of an AGENTS.md names the project. That of an imported file may name an occasion."""
        tops = [block for block in self._blocks if _heading_level(block) == 1]
        is_main = posixpath.basename(self._file).startswith(("AGENTS.", "CLAUDE."))
        if is_main and tops == self._blocks[:1] and tops and not _PART_OF_ITS_RULES.match(_words(tops[0])):
            return self._blocks[1:]
        return self._blocks

    def _section(self, blocks: Sequence[SyntaxTreeNode], headings: list[str]) -> Iterator[Rule]:
        around = Rule(self._file, 0, "", above=tuple(headings))
        if headings and _PART_OF_ITS_RULES.match(headings[-1]):
            around = replace(around, lead_in=f"{headings[-1].rstrip(':')}:")
        yield from self._rules(blocks, around)

    def _rules(self, blocks: Sequence[SyntaxTreeNode], around: Rule, in_item: bool = False) -> Iterator[Rule]:
        """`around` holds what all the rules of these blocks stand under."""
        left = list(blocks)
        while left:
            block = left.pop(0)
            here = replace(around, line=_first_line(block))
            if block.type in _LISTS:
                for item in block.children:
                    yield from self._rules(item.children, around, in_item=True)
            elif block.type == "blockquote":
                yield from self._rules(block.children, around)
            elif block.type in (*_CODE_BLOCKS, "table"):
                yield self._with_block(here, block)
            elif block.type == "paragraph":
                rule = replace(here, words=_words(block))
                leads_in = rule.words.rstrip("*_").endswith(":")
                if left and left[0].type in _LISTS and (leads_in or in_item):
                    yield from self._with_list(rule, left.pop(0), leads_in)
                elif left and (left[0].type in _CODE_BLOCKS or (leads_in and left[0].type == "table")):
                    yield self._with_block(rule, left.pop(0))
                elif re.search(r"\w", _TAG.sub("", rule.words)):
                    yield rule
                if in_item:
                    around = replace(around, above=(*around.above, rule.words))

    def _with_block(self, rule: Rule, block: SyntaxTreeNode) -> Rule:
        if block.type == "table":
            return replace(rule, block=self._source(block))
        is_shell = block.info.strip().lower() in _SHELLS
        return replace(rule, block=block.content.strip(), is_shell=is_shell)

    def _with_list(self, parent: Rule, items: SyntaxTreeNode, leads_in: bool) -> Iterator[Rule]:
        """A lead-in of one sentence is no rule by itself, but the start of each of its items."""
        *earlier, last = _SENTENCE_END.split(parent.words)
        if earlier or not leads_in:
            yield replace(parent, below=" ".join(self._source(items).split()))
        lead_in = f"{parent.lead_in} {last}".strip() if leads_in else parent.lead_in
        around = replace(parent, words="", above=(*parent.above, parent.words), lead_in=lead_in)
        yield from self._rules([items], around)

    def _source(self, block: SyntaxTreeNode) -> str:
        start, end = block.map or (0, 0)
        return "\n".join(self._lines[start:end]).strip()


def _heading_level(block: SyntaxTreeNode) -> int | None:
    if block.type == "heading":
        return int(block.tag[1])
    if block.type == "paragraph" and _BOLD_ALONE.fullmatch(_words(block)):
        introduces_a_list = block.next_sibling and block.next_sibling.type in _LISTS
        if introduces_a_list and ":" not in _words(block):
            return _BELOW_ALL_HEADINGS
        introduces_prose = block.next_sibling and block.next_sibling.type == "paragraph"
        if introduces_prose and (_words(block).endswith(":**") or " " not in _words(block)):
            return _BELOW_ALL_HEADINGS
    return None


def _words(block: SyntaxTreeNode) -> str:
    words = " ".join(block.children[0].content.split())
    return re.sub(r"^\[[ xX]\] ", "", words)


def _first_line(block: SyntaxTreeNode) -> int:
    return block.map[0] + 1 if block.map else 0
