"""The directives and roles with which a user's own pages show live results, and the mistakes in those pages."""

import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ClassVar
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from docutils import nodes
from docutils.parsers.rst import directives
from docutils.utils import get_source_line
from markupsafe import Markup
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.errors import SphinxError
from sphinx.transforms import SphinxTransform
from sphinx.util.docutils import SphinxDirective, SphinxRole
from sphinx.util.logging import NAMESPACE, WarningStreamHandler

from trysquare.analysis.gaps import Gap
from trysquare.analysis.report import Report
from trysquare.errors import Refusal, suggest
from trysquare.render import figures
from trysquare.site.catalogue import MATRICES, CatalogueEntry, by_scenario
from trysquare.site.matrix_pages import page_tables
from trysquare.site.overview import HISTORIES
from trysquare.site.templating import render
from trysquare.site.view import MatrixView
from trysquare.text import one_line, printable
from trysquare.usage import ESTIMATED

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
_MARKUP_IN_HTML = re.compile(r"\{[a-z][\w:-]*\}`[^`]+`|(?:```|:::)\{[a-z][\w:-]*\}")
_LITERAL_HTML = re.compile(r"<!--.*?-->|<(code|pre|script|style)\b.*?</\1>", re.DOTALL)
_RESULTS_LINK = re.compile(rf"[./]*{MATRICES}/(?P<matrix>[^/?#]+)/?(?P<page>[^/?#]*)(?P<rest>[?#].*)?")


class Mistakes(logging.Filter):
    """Collects the mistakes in the user's pages. Sphinx only warns of them, and would publish a page with a hole.

    It takes over Sphinx's warnings about pages, after `suppress_warnings` has dropped its own.
    """

    def __init__(self, project: Path) -> None:
        super().__init__()
        self._project = project
        self._found: set[tuple[str, int, str]] = set()
        self._sources: dict[tuple[str, int, str], list[str]] = {}
        self._links: list[tuple[nodes.Element, str, Path, str]] = []

    def listen(self) -> None:
        for handler in logging.getLogger(NAMESPACE).handlers:
            if isinstance(handler, WarningStreamHandler):
                handler.addFilter(self)

    def messages(self) -> list[str]:
        messages = []
        for file, line, message in sorted(self._found):
            place = f"{file}:{line}" if line else file
            messages.append(printable(f"{place}: {message}"))
        return messages

    def add(self, file: str, line: int, message: str, markup: str = "") -> None:
        """Parsers give a paragraph's first line for all that it holds, so `markup` is looked for from there."""
        if markup:
            line = _line_of(markup, Path(file), line)
        self._found.add((os.path.relpath(file, self._project), line, one_line(message, 1000)))

    def inspect(self, page: nodes.document) -> None:
        """Comes once a page is parsed, and before Sphinx gives out the warnings that it held back meanwhile."""
        for warning in page.findall(nodes.system_message):
            # MyST logs a mistake of an included file under the including page's name. The node has it right.
            key = (page["source"], warning.get("line") or 0, _WARNING_TYPE.sub("", warning[0].astext()))
            self._sources.setdefault(key, []).append(warning["source"])
        for code in page.findall(nodes.literal):
            before = code.previous_sibling()
            if not isinstance(before, nodes.Text):
                continue
            role = _ALMOST_A_ROLE.search(before)
            if role:
                fix = f"This would show as text. Write {{{role[1]}}}`{code.astext()}`."
                self.add_at(code, fix, f"{role[0]}`{code.astext()}`")
        for name in ("matrix", "results"):
            for block in page.findall(nodes.literal_block):
                if block.get("language") == name:
                    self.add_at(block, f"This would show as code. Write {{{name}}}, with its braces.")
            for fence in page.findall(nodes.container):
                if fence.get("is_div") and name in fence["classes"]:
                    self.add_at(fence, f"This would show nothing. Write {{{name}}}, with its braces.")
        for html in page.findall(nodes.raw):
            if not html.get("is_generated"):
                self._inspect_html(html)

    def _inspect_html(self, html: nodes.raw) -> None:
        for markup in _MARKUP_IN_HTML.findall(_LITERAL_HTML.sub("", html.astext())):
            fix = f"Inside HTML, {markup} would show as text. Leave a blank line after the tag before it."
            self.add_at(html, fix, markup)

    def expect(self, link: nodes.Element, written: str, page: Path, anchor: str) -> None:
        """Notes a link to a page of the results, which are written after the user's own."""
        self._links.append((link, written, page, anchor))

    def check_links(self, matrices: Path) -> None:
        for link, written, page, anchor in self._links:
            path = matrices / page
            if not path.is_file():
                self.add_at(link, f'{page.parent} has no page "{page.name}".', written)
            elif anchor and f'id="{anchor}"' not in path.read_text("utf-8", errors="replace"):
                self.add_at(link, f'{page} has no section "#{anchor}".', written)

    def filter(self, record: logging.LogRecord) -> bool:
        """Lets through what is no mistake in a page."""
        kind = f"{getattr(record, 'type', '')}.{getattr(record, 'subtype', '')}"
        location = _LOCATION.fullmatch(getattr(record, "location", None) or "")
        if location is None or kind in _HARMLESS:
            return True
        message = logging.LogRecord.getMessage(record)  # Sphinx's own would add the location.
        file, line = location["file"], int(location["line"] or 0)
        sources = self._sources.get((file, line, _WARNING_TYPE.sub("", message)))
        if sources:
            file = sources.pop()
        self.add(file, line, message, _markup_in(message))
        return False

    def add_at(self, node: nodes.Element, message: str, markup: str = "") -> None:
        file, line = get_source_line(node)
        self.add(str(file), line or 0, message, markup)


def _markup_in(message: str) -> str:
    """The words of the page that a warning is about, where it quotes them."""
    role = _UNKNOWN_ROLE.match(message)
    if role:
        return f"{{{role[1]}}}`"
    target = _MISSING_TARGET.search(message)
    return Path(target[1]).name if target else ""


def _line_of(markup: str, file: Path, first: int) -> int:
    """The first line, from `first` on, where the markup starts. It may be wrapped."""
    with suppress(OSError):
        skipped = max(first - 1, 0)
        rest = "\n".join(file.read_text("utf-8", errors="replace").split("\n")[skipped:])
        found = re.search(r"[\s>]+".join(map(re.escape, markup.split())), rest)
        if found:
            return skipped + rest.count("\n", 0, found.start()) + 1
    return first


CATALOGUES: WeakKeyDictionary[BuildEnvironment, list[CatalogueEntry]] = WeakKeyDictionary()
"""The matrices of the build under way. Sphinx pickles its environment, so they are kept beside it."""
MISTAKES: WeakKeyDictionary[BuildEnvironment, Mistakes] = WeakKeyDictionary()


def root_from(docname: str) -> str:
    return "../" * docname.count("/")


class ResultsDirective(SphinxDirective):
    """Shows every matrix, and the table of all verdicts."""

    def run(self) -> list[nodes.Node]:
        scenarios = by_scenario(CATALOGUES[self.env])
        html = render("front.html", scenarios=scenarios, base=f"{root_from(self.env.docname)}{MATRICES}/")
        return [nodes.raw("", html, format="html", is_generated=True)]


class MatrixDirective(SphinxDirective):
    """Shows one table or plot of a matrix."""

    required_arguments = 1
    final_argument_whitespace = True
    option_spec: ClassVar[dict[str, Callable[[str], str]]] = {
        "show": directives.unchanged_required,
        "measure": directives.unchanged_required,
    }

    def run(self) -> list[nodes.Node]:
        try:
            return [nodes.raw("", self._html(), format="html", is_generated=True)]
        except Refusal as error:
            return [nodes.paragraph("", "", _failed(self, error))]
        except Exception as error:  # noqa: BLE001 (one matrix's fault costs only its own figures)
            fault = Refusal(f"{self.arguments[0]} could not be shown ({type(error).__name__}).")
            return [nodes.paragraph("", "", _failed(self, fault))]

    def _html(self) -> Markup:
        view, report, base = _open(self.env, self.arguments[0])
        by_name = page_tables(report)
        choices = ["finding", "forest", "dots", "heatmap", *by_name]
        if not report.gaps:
            choices.remove("forest")
        if not report.tasks:
            choices.remove("heatmap")
        show = self.options.get("show", "forest")
        if show not in choices:
            raise Refusal(f'{view.matrix.name} has no "{show}" to show. {suggest(show, choices)}')
        measures = {measure.name: measure for measure in report.measures}
        name = self.options.get("measure", "in" if show == "dots" else report.criterion.name)
        if name not in measures:
            raise Refusal(f'{view.matrix.name} has no measure "{name}". {suggest(name, measures)}')
        return render(
            "embed.html",
            view=view,
            report=report,
            show=show,
            tables=by_name,
            measure=measures[name],
            base=base,
        )


class QuoteRole(SphinxRole):
    """Quotes the gap `matrix: cell` or `matrix: cell: measure`, if it is in the state that the sentence assumes."""

    def __init__(self, established: bool) -> None:
        super().__init__()
        self._established = established

    def run(self) -> tuple[list[nodes.Node], list[nodes.system_message]]:
        try:
            return [self._link()], []
        except Refusal as error:
            return [_failed(self, error, f"{{{self.name}}}`{self.text}`")], []

    def _link(self) -> nodes.Node:
        name, _, wanted = " ".join(self.text.split()).partition(": ")
        view, report, base = _open(self.env, name)
        gaps = {f"{gap.cell}: {gap.measure.name}": gap for gap in report.gaps}
        for gap in report.gaps_on(report.criterion):
            gaps[gap.cell] = gap
        if wanted not in gaps:
            raise Refusal(f'{view.matrix.name} has no gap "{wanted}". {suggest(wanted, gaps)}')
        gap = gaps[wanted]
        about = f'The gap of "{gap.cell}" on {gap.measure.name} in {view.matrix.name}'
        if gap.established and not self._established:
            raise Refusal(f"{about} is established. Quote it with {{gap}}.")
        if self._established and not gap.established:
            raise Refusal(f"{about} is inconclusive. No sentence may rest on it; {{inconclusive}} says so.")
        text = _quoted(gap)
        if view.matrix.is_simulated:
            text += " (simulated)"
        title = printable(f"{about}, against {report.reference}")
        return nodes.reference("", text, refuri=f"{base}index.html#gaps", reftitle=title, internal=True)


class Proofread(SphinxTransform):
    """Looks at each page as it was parsed, before quotes are curled in it and in its warnings."""

    default_priority = 100

    def apply(self, **_: object) -> None:
        MISTAKES[self.env].inspect(self.document)


class ResultsLinks(SphinxTransform):
    """Lets a page link `matrices/MATRIX/PAGE`, which Sphinx does not know of, and has the build check it."""

    default_priority = 101

    def apply(self, **_: object) -> None:
        for link in [*self.document.findall(addnodes.pending_xref), *self.document.findall(nodes.reference)]:
            written = link.get("reftarget") or link.get("refuri", "")
            target = _RESULTS_LINK.fullmatch(written)
            if not target or link.get("internal") or written.lstrip("./") in self.env.found_docs:
                continue
            try:
                link.replace_self(self._reference(link, target))
            except Refusal as error:
                MISTAKES[self.env].add_at(link, str(error), written)
                link.replace_self(_in_its_place(error))

    def _reference(self, link: nodes.Element, target: re.Match[str]) -> nodes.reference:
        name, page, rest = target["matrix"], target["page"] or "index.html", target["rest"] or ""
        folder = name if name == HISTORIES else _entry_named(self.env, name).folder
        MISTAKES[self.env].expect(link, target[0], Path(folder, unquote(page)), rest.partition("#")[2])
        url = f"{root_from(self.env.docname)}{MATRICES}/{folder}/{page}{rest}"
        words = link.children if link.astext() else [nodes.Text(target[0])]
        reference = nodes.reference("", "", *words, refuri=url, internal=True)
        reference.source, reference.line = link.source, link.line
        return reference


def refuse_other_encodings(app: Sphinx, env: BuildEnvironment, docnames: list[str]) -> None:
    """Sphinx would stop at such a page with a traceback that names no file."""
    for docname in docnames:
        path = env.doc2path(docname)
        try:
            path.read_bytes().decode(app.config.source_encoding)
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            place = f"{os.path.relpath(path, app.srcdir)}:{line}"
            raise SphinxError(f"{place}: This line is not in UTF-8. Save the page as UTF-8.") from None


def _quoted(gap: Gap) -> str:
    estimate, unit = gap.estimate, gap.measure.unit
    value, interval = "inconclusive", ""
    if estimate:
        interval = figures.interval_of(gap)
        if gap.established:
            value = figures.number(estimate.value, unit, signed=True)
    return f"{value} {interval}".strip() + ESTIMATED * gap.measure.estimated


def _entry_named(env: BuildEnvironment, name: str) -> CatalogueEntry:
    """A matrix by its folder's name, in the archive or on the site, or by its scenario's if that has only one."""
    entries = CATALOGUES[env]
    found = [entry for entry in entries if name in (entry.name, entry.folder)]
    found = found or [entry for entry in entries if entry.scenario == name]
    if not found:
        raise Refusal(f'There is no matrix "{name}". {suggest(name, [entry.name for entry in entries])}')
    if len(found) > 1:
        raise Refusal(
            f'"{name}" has several matrices. Name one of: {", ".join(each.name for each in found)}.'
        )
    return found[0]


def _open(env: BuildEnvironment, name: str) -> tuple[MatrixView, Report, str]:
    """A matrix that has a verdict, and the URL of its folder."""
    entry = _entry_named(env, name)
    view = entry.open()
    if view is None or view.report is None:
        raise Refusal(f"{entry.name} has no verdict to quote. {entry.summary.finding}")
    return view, view.report, f"{root_from(env.docname)}{MATRICES}/{entry.folder}/"


def _failed(source: SphinxDirective | SphinxRole, error: Refusal, markup: str = "") -> nodes.Node:
    """The page shows the problem in place of the figure."""
    file, line = source.get_source_info()
    MISTAKES[source.env].add(str(file), line or 0, str(error), markup)
    return _in_its_place(error)


def _in_its_place(error: Refusal) -> nodes.Node:
    return nodes.strong("", printable(f"[{error}]"), classes=["ts-misquoted"])
