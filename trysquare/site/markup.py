"""The directives and roles with which a user's own pages show live results."""

import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ClassVar
from weakref import WeakKeyDictionary

from docutils import nodes
from docutils.parsers.rst import directives
from docutils.utils import get_source_line
from markupsafe import Markup
from sphinx.environment import BuildEnvironment
from sphinx.transforms import SphinxTransform
from sphinx.util.docutils import SphinxDirective, SphinxRole
from sphinx.util.logging import NAMESPACE, WarningStreamHandler

from trysquare.analysis.gaps import Gap
from trysquare.analysis.report import Report
from trysquare.errors import Refusal, suggest
from trysquare.render import figures
from trysquare.site.catalogue import MATRICES, Listing, by_scenario
from trysquare.site.pages.templating import render
from trysquare.site.views.matrix import View
from trysquare.site.views.summary import page_tables
from trysquare.text import one_line, printable
from trysquare.usage import ESTIMATED

# MERGED Mistakes in the user's pages. Sphinx only warns of them, and would publish each page with a hole.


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


LISTINGS: WeakKeyDictionary[BuildEnvironment, list[Listing]] = WeakKeyDictionary()
"""The matrices of the build under way. Sphinx pickles its environment, so they are kept beside it."""
MISTAKES: WeakKeyDictionary[BuildEnvironment, Mistakes] = WeakKeyDictionary()


def root_from(docname: str) -> str:
    return "../" * docname.count("/")


class ResultsDirective(SphinxDirective):
    """Every matrix, and the table of all verdicts."""

    def run(self) -> list[nodes.Node]:
        scenarios = by_scenario(LISTINGS[self.env])
        html = render("front.html", scenarios=scenarios, base=f"{root_from(self.env.docname)}{MATRICES}/")
        return [nodes.raw("", html, format="html")]


class Embed(SphinxDirective):
    """One table or plot of a matrix."""

    required_arguments = 1
    final_argument_whitespace = True
    option_spec: ClassVar[dict[str, Callable[[str], str]]] = {
        "show": directives.unchanged_required,
        "measure": directives.unchanged_required,
    }

    def run(self) -> list[nodes.Node]:
        try:
            return [nodes.raw("", self._html(), format="html")]
        except Refusal as error:
            return [nodes.paragraph("", "", _failed(self, error))]
        except Exception as error:  # noqa: BLE001 (one matrix's fault costs only its own figures)
            fault = Refusal(f"{self.arguments[0]} could not be shown ({type(error).__name__}).")
            return [nodes.paragraph("", "", _failed(self, fault))]

    def _html(self) -> Markup:
        view, report, base = _open(self.env, self.arguments[0])
        by_name = page_tables(report)
        plots = {"finding": True, "forest": report.gaps, "dots": True, "heatmap": report.tasks}
        choices = [*(name for name, possible in plots.items() if possible), *by_name]
        if (show := self.options.get("show", "forest")) not in choices:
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
    """`matrix: cell` or `matrix: cell: measure`, which must be in the state that the sentence assumes."""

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
        gaps |= {gap.cell: gap for gap in report.gaps_on(report.criterion)}
        if (gap := gaps.get(wanted)) is None:
            raise Refusal(f'{view.matrix.name} has no gap "{wanted}". {suggest(wanted, gaps)}')
        about = f'The gap of "{gap.cell}" on {gap.measure.name} in {view.matrix.name}'
        if gap.established != self._established:
            fix = (
                "Quote it with {gap}."
                if gap.established
                else "No sentence may rest on it; {inconclusive} says so."
            )
            raise Refusal(f"{about} is {figures.state(gap)}. {fix}")
        text = _quoted(gap) + (" (simulated)" if view.simulated else "")
        title = printable(f"{about}, against {report.reference}")
        return nodes.reference("", text, refuri=f"{base}index.html#gaps", reftitle=title, internal=True)


class Proofread(SphinxTransform):
    """Looks at each page as it was parsed, before quotes are curled in it and in its warnings."""

    default_priority = 100

    def apply(self, **_: object) -> None:
        MISTAKES[self.env].inspect(self.document)


def _quoted(gap: Gap) -> str:
    estimate, unit = gap.estimate, gap.measure.unit
    value = (
        figures.number(estimate.value, unit, signed=True) if estimate and gap.established else "inconclusive"
    )
    interval = figures.interval(estimate, unit, signed=True) if estimate else ""
    return f"{value} {interval}".strip() + ESTIMATED * gap.measure.estimated


def _open(env: BuildEnvironment, name: str) -> tuple[View, Report, str]:
    """A matrix by its folder's name, or by its scenario's if that has only one; and the URL of its folder."""
    listings = LISTINGS[env]
    found = [each for each in listings if each.name == name] or [e for e in listings if e.scenario == name]
    if not found:
        raise Refusal(f'There is no matrix "{name}". {suggest(name, (each.name for each in listings))}')
    if len(found) > 1:
        raise Refusal(
            f'"{name}" has several matrices. Name one of: {", ".join(each.name for each in found)}.'
        )
    listing = found[0]
    if (view := listing.open()) is None or view.report is None:
        raise Refusal(f"{listing.name} has no verdict to quote. {listing.summary.finding}")
    return view, view.report, f"{root_from(env.docname)}{MATRICES}/{listing.folder}/"


def _failed(source: SphinxDirective | SphinxRole, error: Refusal, markup: str = "") -> nodes.Node:
    """The page shows the problem in place of the figure."""
    file, line = source.get_source_info()
    MISTAKES[source.env].add(str(file), line or 0, str(error), markup)
    return nodes.strong("", printable(f"[{error}]"), classes=["ts-misquoted"])
