"""Every figure of a synthesis. Each page and table is rendered from this, never from another rendering."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from trysquare.analysis.baseline import BaselineReport
from trysquare.analysis.bounds import Margin
from trysquare.analysis.comparison import Comparison
from trysquare.analysis.gaps import Gap, Measure, as_of, declared_tasks
from trysquare.analysis.marks import MarkClaim
from trysquare.analysis.rules import RuleReport
from trysquare.analysis.stops import CellStop
from trysquare.analysis.triggers import Trigger
from trysquare.analysis.verdict import Confidence, Estimate
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design, Row
from trysquare.scenario.arm import Cut


@dataclass(frozen=True)
class Score:
    """The ids of the runs where a boolean metric was true, and of those that could be judged on it."""

    true: tuple[str, ...]
    judged: tuple[str, ...]

    @classmethod
    def of(cls, metric: str, rows: Iterable[Row]) -> Self:
        true, judged = [], []
        for row in rows:
            value = row.metrics.get(metric)
            if isinstance(value, bool):
                judged.append(row.id)
                if value:
                    true.append(row.id)
        return cls(tuple(true), tuple(judged))

    @property
    def rate(self) -> float | None:
        return len(self.true) / len(self.judged) if self.judged else None

    @property
    def fraction(self) -> str:
        """The score in words, such as `3/4`."""
        return f"{len(self.true)}/{len(self.judged)}"


Scores = dict[str, dict[str, Score]]
"""The score table: for each cell, the score on each boolean metric."""


def scores_by_cell(rows: Iterable[Row], cells: Iterable[str], metrics: Sequence[str]) -> Scores:
    """Scores every valid run, even those that validity leaves out of the gaps. It needs no verdict settings."""
    scores = {}
    for cell, valid in valid_by_cell(rows, cells).items():
        scores[cell] = {metric: Score.of(metric, valid) for metric in metrics}
    return scores


def valid_by_cell(rows: Iterable[Row], cells: Iterable[str]) -> dict[str, list[Row]]:
    by_cell: dict[str, list[Row]] = {cell: [] for cell in cells}
    for row in rows:
        if row.state == "valid":
            by_cell[row.cell].append(row)
    return by_cell


@dataclass(frozen=True)
class TaskFigure:
    """The criterion for one cell on one task. It carries no verdict."""

    runs: tuple[str, ...]
    value: float | None
    gap: float | None


@dataclass(frozen=True)
class CellReport:
    name: str
    description: str
    setup: str
    """The agent, the model that answered and the thinking level."""
    valid: int
    counted: tuple[Row, ...]
    """The runs that the verdict rests on: valid, and passing `validity`."""
    removed: dict[str, int]
    """How many runs each validity condition removed."""
    unjudged: int
    """How many of the counted runs have no value for the criterion."""
    discarded: int
    """How many attempts were discarded after real work."""
    scores: dict[str, Score]
    costs: dict[str, Estimate | None]
    price_of_success: float | None
    by_task: dict[str, TaskFigure]
    confidence: Confidence
    """The level of its own intervals, which is that of its look in a matrix that stops early."""


@dataclass(frozen=True)
class Contrast:
    """Two cells that differ on one axis alone. Its gap is that of `gap.cell` to `baseline`."""

    axis: str
    before: str
    after: str
    others: dict[str, str]
    baseline: str
    gap: Gap


@dataclass(frozen=True)
class Pairing:
    """A cell beside the one that it is drawn against, from which it differs in one thing if any cell does."""

    against: str
    comparison: Comparison
    gaps: dict[Measure, Gap]
    by_task: dict[str, TaskFigure]


@dataclass(frozen=True)
class Removal:
    """What removing one section of a file did."""

    cell: str
    cut: Cut
    gaps: tuple[Gap, ...]
    """The gaps to the cell that has the whole file: on the criterion, then on the tokens."""


@dataclass(frozen=True)
class Notice:
    """Something a reader must know before quoting the figures."""

    kind: str
    text: str


@dataclass(frozen=True)
class Objection:
    """A reason why the gate gives no decision."""

    kind: str
    text: str
    fix: str = ""
    cell: str | None = None
    """The cell whose runs it is about, or None if it is about the whole matrix."""
    detail: str = ""
    """An error as it was raised. It may name this machine's paths, so only the terminal shows it."""


@dataclass(frozen=True)
class ScenarioCheck:
    """How a matrix stands to its scenario today, which the archive alone cannot tell."""

    cells: tuple[str, ...]
    """The cells that the scenario declares."""
    objections: tuple[Objection, ...]
    unseen_changes: dict[str, list[str]] = field(default_factory=dict)
    """For each cell, the changes in its source that never reach its agent."""
    without_source: tuple[str, ...] = ()
    """The cells whose agent files could not be compared with their source, since it is gone."""


@dataclass(frozen=True)
class Report:
    matrix: Matrix
    design: Design
    confidence: Confidence
    """The level of every interval, test and bound here. With `stops`, it is that of all a cell's looks together."""
    cells: tuple[CellReport, ...]
    rates: tuple[str, ...]
    """The declared metrics that are booleans: the columns of the score table."""
    others: dict[str, str]
    """The other declared metrics, each with what it is instead."""
    measures: tuple[Measure, ...]
    """The columns of the gap table. The criterion is the last."""
    gaps: tuple[Gap, ...]
    margin: Margin | None
    comparisons: tuple[Comparison, ...]
    """One for each cell but the reference."""
    marks: tuple[MarkClaim, ...]
    """One for each pass mark in each cell. The gate judges the reference's only where it is the only cell."""
    pairings: dict[str, Pairing]
    """One for each cell but the reference. Plots and headlines use these, and the gate uses `comparisons`."""
    contrasts: tuple[Contrast, ...]
    ablation: tuple[Removal, ...]
    rules: RuleReport | None = None
    """None unless checks carry rules, and two cells differ only in having the agent's files."""
    triggers: tuple[Trigger, ...] = ()
    baseline: BaselineReport | None = None
    """None unless the matrix has one."""
    stops: dict[str, CellStop] = field(default_factory=dict)
    """The looks at each cell that is judged, even one that ran to the last. It is empty for a fixed design."""
    uncontrolled: str = ""
    """What voided the rule of `stop_early`, such as `it was extended`. It is empty if nothing did."""
    scenario_check: ScenarioCheck | None = None
    """None in a report that rests on the archive alone, as the archived synthesis does."""

    @property
    def title(self) -> str:
        return self.design.title or self.matrix.ledger.scenario

    @property
    def reference(self) -> str:
        return self.design.reference

    @property
    def is_gated(self) -> bool:
        """Whether the gate decides on this report. Read against another reference, it is a plain comparison."""
        declared = self.matrix.design or self.design
        return self.design.has_a_gate and self.reference == declared.reference

    @property
    def criterion(self) -> Measure:
        return self.measures[-1]

    @property
    def costs(self) -> list[Measure]:
        return [measure for measure in self.measures if measure.in_cost_table]

    @property
    def price(self) -> Measure | None:
        for measure in self.costs:
            if measure.unit == "price":
                return measure
        return None

    @property
    def tasks(self) -> list[str]:
        return [task for task in self.matrix.tasks if task is not None]

    @property
    def scores(self) -> Scores:
        return {cell.name: cell.scores for cell in self.cells}

    @property
    def beyond(self) -> list[str]:
        """The ids of the results that came after their cell's stop. They are kept, and no figure rests on them."""
        return [row.id for row in self.matrix.results if row.id in self.matrix.beyond]

    def removed_runs(self, cell: str) -> list[str]:
        """The ids of a cell's valid runs that a validity condition removed."""
        counted = {row.id for row in self.cell(cell).counted}
        return [row.id for row in self.matrix.valid if row.cell == cell and row.id not in counted]

    def reference_runs(self, cell: str) -> Sequence[Row]:
        """The reference's runs that a cell is compared with: those that count, as of the cell's look."""
        counted = self.cell(self.reference).counted
        return as_of(self.stops[cell].look, counted) if cell in self.stops else counted

    def compared_runs(self, against: str, cell: str) -> tuple[list[Row], list[Row]]:
        """The runs behind the two `levels` of a comparison."""
        others = self.reference_runs(cell) if against == self.reference else self.cell(against).counted
        others, own = self.judged(others), self.judged(self.cell(cell).counted)
        tasks = {row.task for row in own} & {row.task for row in others} or declared_tasks(self.matrix)
        return [row for row in others if row.task in tasks], [row for row in own if row.task in tasks]

    def judged(self, rows: Iterable[Row]) -> list[Row]:
        """Those of these runs that have a value of the criterion."""
        return [row for row in rows if self.criterion.of(row) is not None]

    def cell(self, name: str) -> CellReport:
        for cell in self.cells:
            if cell.name == name:
                return cell
        raise KeyError(name)

    def comparison(self, cell: str) -> Comparison | None:
        """A cell's comparison with the reference, or None if it was never measured."""
        for comparison in self.comparisons:
            if comparison.cell == cell:
                return comparison
        return None

    @property
    def beside_the_rules(self) -> list[Comparison]:
        """The comparisons on the criterion, less those that the report on rules stands for."""
        if not (self.rules and self.rules.has_check(self.criterion.metric)):
            return list(self.comparisons)
        return [each for each in self.comparisons if not {self.reference, each.cell} <= self.rules.cells]

    def marks_of(self, cell: str) -> tuple[MarkClaim, ...]:
        return tuple(claim for claim in self.marks if claim.cell == cell)

    def gaps_on(self, measure: Measure) -> list[Gap]:
        return [gap for gap in self.gaps if gap.measure == measure]

    def worse_tasks(self, cell: str) -> dict[str, float]:
        """The tasks whose gap lies on the margin's side, with that gap, the worst first."""
        worse = {}
        for task, figure in self.cell(cell).by_task.items():
            if self.margin and figure.gap and self.margin.is_harm(figure.gap):
                worse[task] = figure.gap
        return dict(sorted(worse.items(), key=lambda item: -abs(item[1])))

    def uncompared_tasks(self, cell: str) -> list[str]:
        """The declared tasks that a cell's gap leaves out, since it or the reference has no run that counts."""
        if cell not in self.matrix.cells:
            return []
        declared = declared_tasks(self.matrix)
        by_task = self.cell(cell).by_task
        return [task for task in by_task if task in declared and by_task[task].gap is None]
