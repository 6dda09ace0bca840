"""What the front page, the histories and the search need of a matrix, cached so that it need not be opened."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from pydantic import BaseModel

from trysquare.analysis.comparison import Decision
from trysquare.analysis.gaps import Gap, Measure, Unit
from trysquare.analysis.gate import decide
from trysquare.analysis.report import Report
from trysquare.analysis.setups import CellFigure, MatrixSetup, levels, setup_of
from trysquare.archive import layout
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.errors import Refusal
from trysquare.render import figures, headline
from trysquare.render.tables import Table, claim_table, criterion_first, tables
from trysquare.site.views.matrix import View
from trysquare.site.views.run import is_archived
from trysquare.usage import ESTIMATED
from trysquare.workspace.repository import Commit

# MERGED When a matrix was measured. Its files' own dates do not survive a clone, so they are not used.


_IN_A_NAME = re.compile(r"^(\d{4}-\d\d-\d\d)T(\d\d)-(\d\d)-(\d\d)")
_IN_A_SESSION = re.compile(rb'"timestamp": ?"(\d{4}-\d\d-\d\dT[\d:]{8})')
_HEAD = 8192


def measured_at(matrix: Matrix, history: Sequence[Commit]) -> str:
    """In ISO form: when its last attempt started, or else the day its measures were first committed, or empty."""
    started = max(_recorded(matrix), default="") or max(_in_sessions(matrix), default="")
    return started or (history[-1].date if history else "")


def _recorded(matrix: Matrix) -> Iterator[str]:
    """A launch names each attempt by its start, and that record stays if the sessions are kept out of git."""
    for run in matrix.rows:
        with suppress(Refusal):  # The run's own page tells of the damage.
            for attempt in matrix.configuration(run).tries:
                if found := _IN_A_NAME.match(attempt.session):
                    yield found.expand(r"\1T\2:\3:\4")


def _in_sessions(matrix: Matrix) -> Iterator[str]:
    for run in matrix.rows:
        for session in filter(is_archived, layout.sessions_in(matrix.run_path(run))):
            with session.open("rb") as file:
                if found := _IN_A_SESSION.search(file.read(_HEAD)):
                    yield found[1].decode()


# MERGED What the front page and a matrix's page both say of its gaps.


def has_no_width(gap: Gap) -> bool:
    """Resampling runs that all agree gives such an interval, which reads as a certainty."""
    return bool(gap.estimate and gap.estimate.low is not None and gap.estimate.low == gap.estimate.high)


class GapSummary(BaseModel):
    """A gap on the criterion, as it is printed."""

    cell: str
    value: float | None
    unit: str
    gap: str
    interval: str
    no_width: bool
    p: str
    established: bool


class MatrixSummary(BaseModel):
    title: str
    state: str
    finding: str
    effects: list[str] = []
    cautions: list[str] = []
    """With `effects`, the finding in parts, for one too long to read as a sentence."""
    model: str = ""
    size: str = ""
    measured_at: str = ""
    simulated: bool = False
    reference: str = ""
    warnings: int = 0
    verdicts: list[GapSummary] = []
    runs: dict[str, str] = {}
    """Each run's cell and task, unless the matrix is blind."""
    names: list[str] = []
    """Those of the cells and tasks."""
    words: str = ""
    decisions: dict[Decision, list[str]] = {}
    """The cells that the gate gave each, from the worst."""
    late_margin: bool = False
    measure: Measure | None = None
    levels: dict[str, CellFigure] = {}
    setup: MatrixSetup | None = None

    @property
    def established(self) -> bool:
        return any(verdict.established for verdict in self.verdicts)


def summarise(view: View, history: list[Commit]) -> MatrixSummary:
    matrix, report = view.matrix, view.report
    finding = headline.finding(report) if report else view.reason
    if not matrix.complete:
        finding = f"No verdict yet: {matrix.states['valid']} of {matrix.states.total()} runs are valid."
    design = [*matrix.design.metrics, *matrix.design.cells.values()] if matrix.design else []
    tasks = [task for task in matrix.tasks if task]
    model = figures.models(matrix.contents)
    return MatrixSummary(
        title=view.title,
        state=view.state,
        finding=finding,
        effects=headline.effects(report) if report else [],
        cautions=list(headline.cautions(report)) if report else [],
        model=model,
        size=view.facts["size"].replace(" x ", " \N{MULTIPLICATION SIGN} "),
        measured_at=measured_at(matrix, history),
        simulated=view.simulated,
        reference=report.reference if report else "",
        warnings=sum(notice.kind != "simulated" for notice in view.notices),
        verdicts=[_verdict(gap) for gap in report.gaps_on(report.criterion)] if report else [],
        runs={row.id: "" if view.blind else row.arm for row in view.rows},
        late_margin=bool(report and any(headline.late_margin(report))),
        decisions=_decisions(report) if report and report.margin else {},
        measure=report.criterion if report else None,
        levels=levels(report) if report else {},
        setup=setup_of(matrix.contents),
        names=[*matrix.cells, *tasks],
        words=" ".join(
            [matrix.ledger.scenario, model, finding, matrix.hypothesis, *matrix.cells, *tasks, *design]
        ),
    )


def _decisions(report: Report) -> dict[Decision, list[str]]:
    gate = decide(report)
    cells = {decision: [each.cell for each in group] for decision, group in gate.by_decision.items()}
    return cells or {gate.decision: []}


def _verdict(gap: Gap) -> GapSummary:
    estimate, unit = gap.estimate, gap.measure.unit
    return GapSummary(
        cell=gap.cell,
        value=estimate.value if estimate else None,
        unit=unit if unit == "rate" else gap.measure.name,
        gap=figures.number(estimate.value, unit, signed=True) if estimate else "-",
        interval=(estimate and figures.interval(estimate, unit, signed=True)) or figures.why_no_interval(gap),
        no_width=has_no_width(gap),
        p="-" if gap.adjusted_p is None else figures.p_value(gap.adjusted_p),
        established=gap.established,
    )


# MERGED The report's tables as a page lays them out: the criterion first, and each cost with its unit.


_WITH_UNIT = {"in": "tokens in", "cached": "cached tokens", "out": "tokens out", "duration": "duration (s)"}
_OF_COSTS = ("costs", "gaps", "intervals")
_IN_THEIR_OWN_SECTION = ("scores", "costs", "gaps", "intervals", "tasks")


def page_tables(report: Report) -> dict[str, Table]:
    """By name."""
    found = {table.name: table for table in tables(report)}
    for name in found.keys() & ("scores", "gaps", "intervals"):
        found[name] = criterion_first(report, found[name])
    for name in found.keys() & _OF_COSTS:
        found[name] = replace(found[name], columns=tuple(_WITH_UNIT.get(c, c) for c in found[name].columns))
    if "claims" in found:
        found["claims"] = replace(claim_table(report, decide(report).rulings), title="Gate")
    return found


def leading_tables(by_name: dict[str, Table]) -> list[Table]:
    """Those that only some designs have, such as an ablation's. They answer the question asked, so they lead."""
    return [table for name, table in by_name.items() if name not in _IN_THEIR_OWN_SECTION]


# MERGED The columns of figures in a matrix's list of runs.


class Column(NamedTuple):
    """With a `usual` value, the column is listed only if some run has another."""

    label: str
    unit: Unit
    read: Callable[[Row], float]
    usual: int | None = None
    estimated: Callable[[Row], float] = lambda _: 0


_COLUMNS = (
    Column("tokens in", "count", lambda row: row.usage.input),
    Column("tokens out", "count", lambda row: row.usage.output),
    Column("turns", "count", lambda row: row.usage.turns),
    Column("duration (s)", "seconds", lambda row: row.duration),
    Column("price", "price", lambda row: row.usage.cost, usual=0, estimated=lambda row: row.usage.estimated),
    Column("retries", "count", lambda row: row.usage.retries, usual=0),
    Column("attempts", "count", lambda row: row.attempts, usual=1),
    Column(
        "discarded price",
        "price",
        lambda row: row.discarded_usage.cost,
        usual=0,
        estimated=lambda row: row.discarded_usage.estimated,
    ),
)


def columns_for(rows: Sequence[Row]) -> list[Column]:
    shown = (column for column in _COLUMNS if any(column.read(row) != column.usual for row in rows))
    return [
        column._replace(label=column.label + ESTIMATED * any(map(column.estimated, rows))) for column in shown
    ]
