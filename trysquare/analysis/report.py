"""Every figure of a synthesis. Each page and table is rendered from this, never from another rendering."""

from dataclasses import dataclass
from typing import Literal

from trysquare.analysis.stats.resample import Statistic
from trysquare.analysis.stats.verdict import Estimate
from trysquare.archive.contents import Contents
from trysquare.archive.records import Design, Row
from trysquare.usage import ESTIMATED

Unit = Literal["rate", "count", "seconds", "price", "number"]


@dataclass(frozen=True)
class Measure:
    """A column of the gap table: a cost, or the criterion, which is the one that has a `metric`."""

    name: str
    unit: Unit
    metric: str | None = None
    estimated: bool = False
    """Whether some of its prices were worked out from tokens."""

    @property
    def label(self) -> str:
        return self.name + ESTIMATED * self.estimated

    @property
    def statistic(self) -> Statistic:
        return "mean" if self.unit == "rate" else "median"

    def of(self, row: Row) -> float | None:
        """None where the run was not judged on it, or has no price: zero there would not mean free."""
        if self.metric is not None:
            return None if row.metrics.get(self.metric) is None else float(row.metrics[self.metric])
        usage = row.usage
        costs = {"in": usage.input, "cached": usage.cached, "out": usage.output, "turns": usage.turns}
        return (costs | {"duration": row.duration, "price": usage.cost or None})[self.name]


@dataclass(frozen=True)
class Score:
    """The ids of the runs where a boolean metric was true, and of those that could be judged on it."""

    true: tuple[str, ...]
    judged: tuple[str, ...]


@dataclass(frozen=True)
class Gap:
    """`estimate` is None when a side has no run to compare."""

    cell: str
    measure: Measure
    estimate: Estimate | None
    adjusted_p: float | None
    runs: tuple[int, int]
    """How many runs it rests on: the reference's, then the cell's."""

    @property
    def established(self) -> bool:
        return self.estimate is not None and self.estimate.established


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
    counted: tuple[Row, ...]
    """The runs that the verdict rests on: valid, and passing `validity`."""
    removed: dict[str, int]
    """How many runs each validity condition removed."""
    scores: dict[str, Score]
    costs: dict[str, Estimate | None]
    price_of_success: float | None
    by_task: dict[str, TaskFigure]


@dataclass(frozen=True)
class Notice:
    """Something a reader must know before quoting the figures."""

    kind: str
    text: str


@dataclass(frozen=True)
class Report:
    matrix: Contents
    design: Design
    cells: tuple[CellReport, ...]
    rates: tuple[str, ...]
    """The declared metrics that are booleans: the columns of the score table."""
    others: dict[str, str]
    """The other declared metrics, each with what it is instead."""
    measures: tuple[Measure, ...]
    """The columns of the gap table. The criterion is the last."""
    gaps: tuple[Gap, ...]

    @property
    def title(self) -> str:
        return self.design.title or self.matrix.ledger.scenario

    @property
    def reference(self) -> str:
        return self.design.reference

    @property
    def criterion(self) -> Measure:
        return self.measures[-1]

    @property
    def costs(self) -> list[Measure]:
        """Turns are a shape of the conversation, not a price: they are read against the reference only."""
        return [measure for measure in self.measures[:-1] if measure.name != "turns"]

    @property
    def price(self) -> Measure | None:
        return next((measure for measure in self.costs if measure.unit == "price"), None)

    @property
    def tasks(self) -> list[str]:
        return [task for task in self.matrix.tasks if task is not None]

    def gaps_on(self, measure: Measure) -> list[Gap]:
        return [gap for gap in self.gaps if gap.measure == measure]
