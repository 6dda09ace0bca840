"""The directives and roles with which a user's own pages show live results."""

from collections.abc import Callable
from typing import ClassVar
from weakref import WeakKeyDictionary

from docutils import nodes
from docutils.parsers.rst import directives
from markupsafe import Markup
from sphinx.environment import BuildEnvironment
from sphinx.transforms import SphinxTransform
from sphinx.util.docutils import SphinxDirective, SphinxRole

from trysquare.analysis.gaps import Gap
from trysquare.analysis.report import Report
from trysquare.errors import Refusal, suggest
from trysquare.render import figures
from trysquare.site.extension.mistakes import Mistakes
from trysquare.site.incremental.catalogue import MATRICES, Listing, by_scenario
from trysquare.site.pages.templating import render
from trysquare.site.views.matrix import View
from trysquare.site.views.tables import page_tables
from trysquare.text import printable
from trysquare.usage import ESTIMATED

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
