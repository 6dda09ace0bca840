"""What the front page, the histories and the search need of a matrix, cached so that it need not be opened."""

from pydantic import BaseModel

from trysquare.analysis.comparison import Decision
from trysquare.analysis.gaps import Gap, Measure
from trysquare.analysis.gate import decide
from trysquare.analysis.history import Level, MatrixSetup, levels, setup_of
from trysquare.analysis.report import Report
from trysquare.render import figures, headline, prose
from trysquare.site.views.dates import measured_at
from trysquare.site.views.gaps import has_no_width
from trysquare.site.views.matrix import View
from trysquare.workspace.history import Commit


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
    levels: dict[str, Level] = {}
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
    model = prose.models(matrix.contents)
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
