"""What the site says across matrices: a summary of each, and the history of each scenario.

The front page, the histories and the search need only the summaries, which are cached between builds.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from markupsafe import Markup
from pydantic import BaseModel

from trysquare.analysis.comparison import Decision
from trysquare.analysis.gaps import Measure
from trysquare.analysis.gate import decide
from trysquare.analysis.report import Pairing, Report
from trysquare.analysis.setups import CellFigure, MatrixSetup, SetupChange, changes_between, levels, setup_of
from trysquare.archive import layout
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal
from trysquare.render import figures, headline, marks, plots
from trysquare.render.answer import Answer
from trysquare.render.sentences import Sentence, in_pieces, plain
from trysquare.site.counts import counted
from trysquare.site.excerpts import is_archived
from trysquare.site.templating import Page, has_no_width, render
from trysquare.site.view import MatrixView
from trysquare.text import count
from trysquare.workspace.repository import Commit

HISTORIES = "_history"
_TIME_IN_A_NAME = re.compile(r"^(\d{4}-\d\d-\d\d)T(\d\d)-(\d\d)-(\d\d)")
_TIME_IN_A_SESSION = re.compile(rb'"timestamp": ?"(\d{4}-\d\d-\d\dT[\d:]{8})')
_SESSION_HEAD = 8192


class GapSummary(BaseModel):
    """A gap on the criterion, as it is printed."""

    cell: str
    against: str
    value: float | None
    unit: str
    gap: str
    interval: str
    level: str
    """The interval's level if it is that of a look, and otherwise empty."""
    no_width: bool
    p: str
    established: bool


class MatrixSummary(BaseModel):
    """What other pages say of a matrix without opening it."""

    title: str
    state: str
    answer: Answer | None = None
    no_answer: Sentence = []
    """Why there is no answer, if there is none."""
    runs_page: str = ""
    """Where the answer's counts lead. It is empty if the matrix is blind."""
    model: str = ""
    size: str = ""
    measured_at: str = ""
    """What matrices are put in order by. A cell that is added later does not move it."""
    days: str = ""
    """The day or the span of days of all its runs, as it is printed."""
    cell_days: dict[str, str] = {}
    """The same for each cell, if they differ."""
    simulated: bool = False
    reference: str = ""
    warnings: int = 0
    verdicts: list[GapSummary] = []
    confidence: str = ""
    """The level of the verdicts' intervals, as it is printed, unless they have one of their own."""
    words: str = ""
    """What the search finds the matrix by."""
    decisions: dict[Decision, list[str]] = {}
    """The cells that the gate gave each decision, from the worst."""
    has_looks: bool = False
    """Whether each interval is at the level of the look that stopped its cell."""
    uncontrolled: bool = False
    late_margin: bool = False
    late_mark: bool = False
    measure: Measure | None = None
    levels: dict[str, CellFigure] = {}
    setup: MatrixSetup | None = None
    has_rules: bool = False

    @property
    def finding(self) -> str:
        """The answer's headline, or why there is none."""
        return self.answer.headline if self.answer else plain(self.no_answer)

    @property
    def dated_cells(self) -> str:
        """Each date with its cells: `2026-09-01: base, rule; 2026-11-05: skill`."""
        cells: dict[str, list[str]] = {}
        for cell, days in self.cell_days.items():
            cells.setdefault(days, []).append(cell)
        return "; ".join(f"{days}: {', '.join(cells[days])}" for days in sorted(cells))


def summarise(view: MatrixView, commits: list[Commit]) -> MatrixSummary:
    """`commits` are those that changed the matrix's measures, the newest first."""
    matrix, report = view.matrix, view.report
    starts = _starts(matrix)
    first_commit = commits[-1].date if commits else ""
    summary = MatrixSummary(
        title=view.title,
        state=view.state,
        answer=view.answer,
        no_answer=[] if view.answer else in_pieces(view.reason),
        runs_page="" if view.blind else view.runs_page,
        model=figures.models(matrix),
        size=" \N{MULTIPLICATION SIGN} ".join(figures.dimensions(matrix)),
        measured_at=_measured_at(matrix, starts) or first_commit,
        days=_days(starts.values()) or first_commit,
        cell_days=_cell_days(matrix, starts),
        simulated=matrix.is_simulated,
        warnings=len(view.warnings),
        setup=setup_of(matrix),
    )
    tasks = [task for task in matrix.tasks if task]
    words = [matrix.ledger.scenario, summary.model, summary.finding, matrix.hypothesis, *matrix.cells, *tasks]
    if matrix.design:
        words += [*matrix.design.metrics, *matrix.design.cells.values()]
    summary.words = " ".join(words)
    if report:
        summary.reference = report.reference
        for comparison in report.beside_the_rules:
            summary.verdicts.append(_summarise_gap(report.pairings[comparison.cell]))
        summary.has_rules = report.rules is not None
        summary.confidence = report.confidence.percent
        summary.has_looks = bool(report.stops)
        summary.uncontrolled = bool(report.uncontrolled)
        summary.late_margin = bool(headline.late_margin(report))
        summary.late_mark = bool(marks.late_marks(report))
        summary.decisions = _decisions(report)
        summary.measure = report.criterion
        summary.levels = levels(report)
    return summary


def _decisions(report: Report) -> dict[Decision, list[str]]:
    if not report.design.has_a_gate:
        return {}
    gate = decide(report)
    cells = {}
    for decision, rulings in gate.by_decision.items():
        cells[decision] = [ruling.cell for ruling in rulings]
    return cells or {gate.decision: []}


def _summarise_gap(pairing: Pairing) -> GapSummary:
    gap = pairing.comparison.gap
    unit = gap.measure.unit
    value, shown, interval = None, "-", ""
    if gap.estimate:
        value = gap.estimate.value
        shown = figures.number(value, unit, signed=True)
        interval = figures.interval_of(gap)
    return GapSummary(
        cell=gap.cell,
        against=pairing.against,
        value=value,
        unit=unit if unit == "rate" else gap.measure.name,
        gap=shown,
        interval=interval or figures.why_no_interval(gap),
        level=gap.confidence.percent if gap.look and interval else "",
        no_width=has_no_width(gap),
        p="-" if gap.adjusted_p is None else figures.p_value(gap.adjusted_p),
        established=gap.established,
    )


def _measured_at(matrix: Matrix, starts: Mapping[str, str]) -> str:
    """When the first cell to be measured began its last run. Runs that are reused from earlier do not date it."""
    own = {}
    for run, start in starts.items():
        if not (matrix.ledger.runs[run].carried or matrix.rows[run].baseline):
            own[run] = start
    return min(map(max, _by_cell(matrix, own or starts).values()), default="")


def _cell_days(matrix: Matrix, starts: Mapping[str, str]) -> dict[str, str]:
    days = {}
    for cell, own in _by_cell(matrix, starts).items():
        days[cell] = _days(own)
    return days if len(set(days.values())) > 1 else {}


def _by_cell(matrix: Matrix, starts: Mapping[str, str]) -> dict[str, list[str]]:
    by_cell: dict[str, list[str]] = {}
    for run, start in starts.items():
        by_cell.setdefault(matrix.rows[run].cell, []).append(start)
    return by_cell


def _days(starts: Collection[str]) -> str:
    first, last = min(starts, default="")[:10], max(starts, default="")[:10]
    return first if first == last else f"{first} to {last}"


def _starts(matrix: Matrix) -> dict[str, str]:
    """When each run's last attempt started, in ISO form. The files' own dates do not survive a clone."""
    starts = {}
    for run in matrix.rows:
        start = _recorded_start(matrix, run) or _start_in_sessions(matrix, run)
        if start:
            starts[run] = start
    return starts


def _recorded_start(matrix: Matrix, run: str) -> str:
    """A launch names each attempt by its start, and that record stays if the sessions are kept out of git."""
    with suppress(Refusal):  # The run's own page tells of the damage.
        for attempt in reversed(matrix.loaded_configuration(run).tries):
            start = _TIME_IN_A_NAME.match(attempt.session)
            if start:
                return "{}T{}:{}:{}".format(*start.groups())
    return ""


def _start_in_sessions(matrix: Matrix, run: str) -> str:
    latest = ""
    for session in filter(is_archived, layout.sessions_in(matrix.run_path(run))):
        with session.open("rb") as file:
            start = _TIME_IN_A_SESSION.search(file.read(_SESSION_HEAD))
        if start:
            latest = max(latest, start[1].decode())
    return latest


class SummarisedMatrix(NamedTuple):
    """A matrix in a scenario's history. `folder` is its own on the site."""

    name: str
    folder: str
    summary: MatrixSummary


@dataclass(frozen=True)
class HistoryEntry:
    """A matrix, and its `changes` since the one numbered `since`, the last before it that can be read."""

    number: int
    matrix: SummarisedMatrix
    since: int | None
    changes: list[SetupChange]

    def label(self, cell: str = "") -> str:
        """With the dates of that cell, or else of the whole matrix."""
        summary = self.matrix.summary
        days = summary.cell_days.get(cell, summary.days)
        simulated = " (simulated)" if summary.simulated else ""
        return f"{self.number}. {days or 'no date'}, {summary.model}{simulated}"


def history_page(scenario: str, name: str, oldest_first: Sequence[SummarisedMatrix]) -> Page:
    """A scenario's matrices by date, and what differed between them."""
    entries = []
    since, earlier_setup = None, None
    for number, matrix in enumerate(oldest_first, 1):
        setup = matrix.summary.setup
        changes: list[SetupChange] = []
        if earlier_setup and setup:
            changes = changes_between(earlier_setup, setup)
        entries.append(HistoryEntry(number, matrix, since, changes))
        if setup:
            since, earlier_setup = number, setup
    menu = {"History": name}
    for entry in reversed(entries):
        menu[entry.label()] = f"../{entry.matrix.folder}/index.html"
    body = render("history.html", scenario=scenario, entries=entries, plotted=_history_plots(entries))
    return Page(name, f"History of {scenario}", body, menu, menu_caption="This scenario")


def _history_plots(entries: Sequence[HistoryEntry]) -> list[Markup]:
    """Plots each criterion apart, since a scenario may have changed it."""
    by_criterion: dict[Measure, dict[str, list[plots.DatedLevel]]] = {}
    for entry in entries:
        summary = entry.matrix.summary
        if summary.measure is None:
            continue
        plotted = dict(summary.levels)
        reference = plotted.pop(summary.reference, None)
        if not plotted:  # A reference that stands alone is plotted as any cell is.
            plotted, reference = summary.levels, None
        for cell, level in plotted.items():
            about = f"{cell}, judged on {summary.measure.name}"
            page = f"../{entry.matrix.folder}/{summary.runs_page}"
            runs = counted(count(len(level.runs), "run"), level.runs, about, page=page)
            line = plots.DatedLevel(entry.label(cell), level, summary.reference, reference, runs)
            by_criterion.setdefault(summary.measure, {}).setdefault(cell, []).append(line)
    drawn: list[Markup] = []
    for measure, cells in by_criterion.items():
        drawn += plots.over_time(measure, cells)
    return drawn
