"""What is measured of a run, and the gap in it between two cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from trysquare.analysis.stats import verdict
from trysquare.analysis.stats.resample import Resampling, Statistic
from trysquare.analysis.stats.verdict import ByTask, Estimate
from trysquare.archive.contents import Contents
from trysquare.archive.records import Design, Row
from trysquare.usage import ESTIMATED

Unit = Literal["rate", "count", "seconds", "price", "number"]


@dataclass(frozen=True)
class Measure:
    """A column of the gap table: a cost, or a validator's `metric`."""

    name: str
    unit: Unit
    metric: str | None = None
    estimated: bool = False
    """Whether some of its prices were worked out from tokens."""

    @property
    def label(self) -> str:
        return self.name + ESTIMATED * self.estimated

    @property
    def has_a_level(self) -> bool:
        """Whether the cost table has it. Turns are no price, and are read against the reference only."""
        return self.metric is None and self.name != "turns"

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

    @property
    def is_weak(self) -> bool:
        """Established, though among this many gaps it may have come by chance."""
        return self.established and (self.adjusted_p or 0) > 0.05


@dataclass(frozen=True)
class Sample:
    """The runs that verdicts rest on, by cell."""

    matrix: Contents
    design: Design
    counted: Mapping[str, Sequence[Row]]

    def sides(self, baseline: str, cell: str, measure: Measure) -> tuple[ByTask, ByTask]:
        """A task that the scenario dropped counts only where both cells were measured on it."""
        before, after = (samples(self.matrix, self.counted[each], measure) for each in (baseline, cell))
        kept = [
            index
            for index, task in enumerate(self.matrix.tasks)
            if task in self._declared_tasks or (before[index] and after[index])
        ]
        return [before[index] for index in kept], [after[index] for index in kept]

    def gap(self, baseline: str, cell: str, measure: Measure) -> Gap:
        """Its p is not adjusted yet."""
        before, after = self.sides(baseline, cell, measure)
        resampling = Resampling(self.design.draws, self.design.seed)
        estimate = verdict.gap(before, after, measure.statistic, resampling, self.design.over)
        return Gap(cell, measure, estimate, None, (sum(map(len, before)), sum(map(len, after))))

    @cached_property
    def _declared_tasks(self) -> set[str | None]:
        ledger = self.matrix.ledger
        return {entry.task for entry in ledger.runs.values() if entry.arm not in ledger.stale}


def samples(matrix: Contents, rows: Sequence[Row], measure: Measure) -> list[list[float]]:
    """For each task, the values of its runs."""
    by_task: dict[str | None, list[float]] = {task: [] for task in matrix.tasks}
    for row in rows:
        if (value := measure.of(row)) is not None:
            by_task[row.task].append(value)
    return list(by_task.values())


def with_adjusted_p(gaps: Sequence[Gap]) -> tuple[Gap, ...]:
    """Holm's adjustment, over those that have a p."""
    raw = {
        index: gap.estimate.p for index, gap in enumerate(gaps) if gap.estimate and gap.estimate.p is not None
    }
    adjusted = dict(zip(raw, verdict.holm([*raw.values()]), strict=True))
    return tuple(replace(gap, adjusted_p=adjusted.get(index)) for index, gap in enumerate(gaps))
