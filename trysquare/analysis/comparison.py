"""A cell against the reference on the criterion: what is still possible, and the decision that follows."""

import math
import statistics
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from functools import cached_property
from typing import Self

from trysquare.analysis.bounds import Bounds, Margin, NoBounds, bounds_of_gap
from trysquare.analysis.gaps import Gap
from trysquare.analysis.power import more_to_exclude
from trysquare.analysis.verdict import ByTask, Over, Paired, Statistic

_SMALL_GAP_IN_A_RATE = 0.1


class Decision(StrEnum):
    """The decisions, from the best to the worst."""

    MEETS_THE_MARK = "meets the mark"
    NO_WORSE = "no worse"
    UNDECIDED = "undecided"
    BELOW_THE_MARK = "below the mark"
    WORSE = "worse"
    REFUSED = "refused"
    """Only the gate gives it, where the runs cannot answer the question that was asked."""


@dataclass(frozen=True)
class ExactFigure:
    """One side's figure on the criterion. It is exact, so that rounding never decides against a margin."""

    value: Fraction
    runs: int
    total: Fraction
    """The sum over its runs, which for a rate counts those where it is true."""

    @classmethod
    def of(cls, side: ByTask, statistic: Statistic) -> Self | None:
        """Every task that has runs weighs the same. It is None if none has."""
        summarise = statistics.mean if statistic == "mean" else statistics.median
        task_figures: list[Fraction] = []
        runs: list[Fraction] = []
        for task in side:
            if task:
                values = [Fraction(str(value)) for value in task]
                task_figures.append(summarise(values))
                runs += values
        if not runs:
            return None
        return cls(statistics.mean(task_figures), len(runs), sum(runs, Fraction()))


@dataclass(frozen=True)
class Settlement:
    """About how many more runs of each cell, or more tasks, would settle a gap of this size."""

    gap: float
    more: int | None
    """None if no matrix may be that large."""


@dataclass(frozen=True)
class Comparison:
    """A gap on the criterion, with the values behind it. Everything here is at the gap's confidence level."""

    gap: Gap
    margin: Margin | None
    sides: tuple[ByTask, ByTask]
    """The reference's values, then the cell's."""
    over: Over
    against_baseline: bool = False
    """Whether the reference is a baseline, whose runs were measured apart and may be many more."""

    @cached_property
    def bounds(self) -> Bounds | NoBounds:
        """The gaps that are still possible. Unlike the resampled interval, these hold near 0% and 100%."""
        if self.gap.look:
            return self.gap.look.bounds
        statistic, confidence = self.gap.measure.statistic, self.gap.confidence
        return bounds_of_gap(
            *self.sides, statistic, self.over, confidence, against_baseline=self.against_baseline
        )

    @cached_property
    def _paired(self) -> Paired:
        return Paired.of(*self.sides, self.gap.measure.statistic)

    @property
    def cell(self) -> str:
        return self.gap.cell

    @property
    def decision(self) -> Decision | None:
        """None without a margin. A harm that is surely within the margin is no worse, though it is established."""
        if self.margin is None:
            return None
        look = self.gap.look
        if look.is_margin_met if look else self.margin.is_met_by(self.bounds):
            return Decision.NO_WORSE
        if self.gap.established and self.margin.is_harm(self._paired.gap):
            return Decision.WORSE
        return Decision.UNDECIDED

    @cached_property
    def levels(self) -> tuple[ExactFigure | None, ExactFigure | None]:
        """The reference's figure and the cell's, on the tasks that they share, or on their own if there is none."""
        statistic = self.gap.measure.statistic
        reference, cell = self.sides
        before, after = [], []
        for in_reference, in_cell in zip(reference, cell, strict=True):
            if in_reference and in_cell:
                before.append(in_reference)
                after.append(in_cell)
        return ExactFigure.of(before or reference, statistic), ExactFigure.of(after or cell, statistic)

    @property
    def is_past_the_margin(self) -> bool:
        """Whether the gap that was seen, whatever its uncertainty, is a larger harm than the margin."""
        before, after = self.levels
        if not (self.margin and before and after):
            return False
        harm = before.value - after.value if self.margin.better == "higher" else after.value - before.value
        return harm > Fraction(str(self.margin.amount))

    @property
    def is_established_better(self) -> bool:
        return bool(self.margin and self.gap.established and not self.margin.is_harm(self._paired.gap))

    @property
    def never_succeeds(self) -> bool:
        """Whether all runs of both cells have the worst value, where no cell can be worse than another."""
        if self.margin is None:
            return False
        reference, cell = self.sides
        values: set[float] = set()
        for task in (*reference, *cell):
            values.update(task)
        if self.margin.better == "lower":
            return self.gap.measure.unit == "rate" and values == {1}
        return values == {0}

    @cached_property
    def settlement(self) -> Settlement | None:
        """What would settle the decision, or else the gap. None when it is settled, or there is no telling."""
        if isinstance(self.bounds, NoBounds):
            return None
        if self.gap.look:  # More runs would void the rule that ended the cell.
            return None
        if self.against_baseline and self.over == "runs":  # The estimate supposes that both sides grow.
            return None
        if self.margin and self.decision is Decision.UNDECIDED:
            return self._settle_the_decision(self.margin, self.bounds)
        if not self.margin and not self.gap.established:
            return self._settle_the_gap(self.bounds)
        return None

    def _settle_the_decision(self, margin: Margin, bounds: Bounds) -> Settlement:
        """A harm inside the margin can be settled either way, and the sooner counts."""
        gap = self._paired.gap
        to_exclude = []
        if margin.is_harm(gap):
            to_exclude.append(0.0)
        if margin.is_met_by(Bounds(gap, gap)):
            to_exclude.append(margin.worst_gap)
        sizes = []
        for value in to_exclude:
            more = more_to_exclude(value, self._paired, bounds, self.over, self.gap.confidence)
            if more:
                sizes.append(more)
        return Settlement(gap, min(sizes, default=None))

    def _settle_the_gap(self, bounds: Bounds) -> Settlement | None:
        """No number of runs establishes a gap of zero, so a gap near it is sized as a small one."""
        gap = self._paired.gap
        widest = max(-bounds.low, bounds.high)
        small = _SMALL_GAP_IN_A_RATE if self.gap.measure.unit == "rate" else widest / 4
        if widest <= small:
            return None
        size = max(abs(gap), small)
        value = gap - math.copysign(size, gap)
        return Settlement(size, more_to_exclude(value, self._paired, bounds, self.over, self.gap.confidence))
