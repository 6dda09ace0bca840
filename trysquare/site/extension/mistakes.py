"""Mistakes in the user's pages. Sphinx only warns of them, and would publish each page with a hole."""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path

from docutils import nodes
from docutils.utils import get_source_line
from sphinx.util.logging import NAMESPACE, WarningStreamHandler

from trysquare.text import one_line, printable

_HARMLESS = {
    "misc.highlighting_failure",
    "myst.header",
    "myst.strikethrough",
    "toc.duplicate_entry",
    "toc.empty_glob",
    "toc.not_included",
}
"""Warnings after which a page still shows all that its author wrote."""
_LOCATION = re.compile(r"(?P<file>.+?)(?::(?P<line>\d*))?")
_WARNING_TYPE = re.compile(r" \[[\w.]+\]$")
_UNKNOWN_ROLE = re.compile(r'Unknown interpreted text role "(.+?)"')
_MISSING_TARGET = re.compile(r"(?:not readable|target not found): '?([^'\s]+)")
_ALMOST_A_ROLE = re.compile(r"[{:](gap|inconclusive)[}:]\s*$")


class Mistakes(logging.Filter):
    """Takes over Sphinx's warnings about pages, after `suppress_warnings` has dropped its own."""

    def __init__(self, project: Path) -> None:
        super().__init__()
        self._project = project
        self._found: set[tuple[str, int, str]] = set()
        self._sources: dict[tuple[str, int, str], list[str]] = {}

    def listen(self) -> None:
        for handler in logging.getLogger(NAMESPACE).handlers:
            if isinstance(handler, WarningStreamHandler):
                handler.addFilter(self)

    def messages(self) -> list[str]:
        return [
            printable(f"{file}:{line}: {message}" if line else f"{file}: {message}")
            for file, line, message in sorted(self._found)
        ]

    def add(self, file: str, line: int, message: str, markup: str = "") -> None:
        """Parsers give a paragraph's first line for all that it holds, so `markup` is looked for from there."""
        line = _line_of(markup, Path(file), line) if markup else line
        self._found.add((os.path.relpath(file, self._project), line, one_line(message, 1000)))

    def inspect(self, page: nodes.document) -> None:
        """Comes once a page is parsed, and before Sphinx gives out the warnings that it held back meanwhile."""
        for warning in page.findall(nodes.system_message):
            # MyST logs a mistake of an included file under the including page's name. The node has it right.
            key = (page["source"], warning.get("line") or 0, _WARNING_TYPE.sub("", warning[0].astext()))
            self._sources.setdefault(key, []).append(warning["source"])
        for code in page.findall(nodes.literal):
            before = code.previous_sibling()
            if isinstance(before, nodes.Text) and (role := _ALMOST_A_ROLE.search(before)):
                fix = f"This would show as text. Write {{{role[1]}}}`{code.astext()}`."
                self._add_at(code, fix, f"{role[0]}`{code.astext()}`")
        for block in page.findall(nodes.literal_block):
            if (name := block.get("language")) in ("matrix", "results"):
                self._add_at(block, f"This would show as code. Write {{{name}}}, with its braces.")

    def filter(self, record: logging.LogRecord) -> bool:
        """Lets through what is no mistake in a page."""
        kind = f"{getattr(record, 'type', '')}.{getattr(record, 'subtype', '')}"
        location = _LOCATION.fullmatch(getattr(record, "location", None) or "")
        if location is None or kind in _HARMLESS:
            return True
        message = logging.LogRecord.getMessage(record)  # Sphinx's own would add the location.
        file, line = location["file"], int(location["line"] or 0)
        if sources := self._sources.get((file, line, _WARNING_TYPE.sub("", message))):
            file = sources.pop()
        self.add(file, line, message, _markup_in(message))
        return False

    def _add_at(self, node: nodes.Element, message: str, markup: str = "") -> None:
        file, line = get_source_line(node)
        self.add(str(file), line or 0, message, markup)


def _markup_in(message: str) -> str:
    """The words of the page that a warning is about, where it quotes them."""
    if role := _UNKNOWN_ROLE.match(message):
        return f"{{{role[1]}}}`"
    target = _MISSING_TARGET.search(message)
    return Path(target[1]).name if target else ""


def _line_of(markup: str, file: Path, first: int) -> int:
    """The first line, from `first` on, where the markup starts. It may be wrapped."""
    with suppress(OSError):
        skipped = max(first - 1, 0)
        rest = "\n".join(file.read_text("utf-8", errors="replace").split("\n")[skipped:])
        if found := re.search(r"[\s>]+".join(map(re.escape, markup.split())), rest):
            return skipped + rest.count("\n", 0, found.start()) + 1
    return first
