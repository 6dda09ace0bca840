"""A cell against the reference on the criterion: what is still possible, and the decision that follows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from trysquare.analysis.gaps import Gap
from trysquare.analysis.stats.bounds import Bounds, NoBounds, Paired, bounds_of_gap
from trysquare.analysis.stats.margin import Margin
from trysquare.analysis.stats.settle import more_to_exclude
from trysquare.analysis.stats.verdict import ByTask, Over

_SMALL_GAP_IN_A_RATE = 0.1


class Decision(StrEnum):
    """From the best to the worst."""

    NO_WORSE = "no worse"
    UNDECIDED = "undecided"
    WORSE = "worse"


@dataclass(frozen=True)
class Settlement:
    """About how many more runs of each cell, or more tasks, would settle a gap of this size."""

    gap: float
    more: int | None
    """None if no matrix may be that large."""


@dataclass(frozen=True)
class Comparison:
    gap: Gap
    margin: Margin | None
    sides: tuple[ByTask, ByTask]
    """The reference's values, then the cell's."""
    over: Over

    @cached_property
    def bounds(self) -> Bounds | NoBounds:
        """The gaps that are still possible. Unlike the resampled interval, these hold near 0% and 100%."""
        return bounds_of_gap(*self.sides, self.gap.measure.statistic, self.over)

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
        if self.margin.is_met_by(self.bounds):
            return Decision.NO_WORSE
        if self.gap.established and self.margin.is_harm(self._paired.gap):
            return Decision.WORSE
        return Decision.UNDECIDED

    @property
    def never_succeeds(self) -> bool:
        """Whether all runs of both cells have the worst value, where no cell can be worse than another."""
        values = {value for side in self.sides for task in side for value in task}
        if self.margin and self.margin.better == "lower":
            return self.gap.measure.unit == "rate" and values == {1}
        return bool(self.margin) and values == {0}

    @cached_property
    def settlement(self) -> Settlement | None:
        """What would settle the decision, or else the gap. None when it is settled, or there is no telling."""
        if isinstance(self.bounds, NoBounds):
            return None
        if self.margin:
            undecided = self.decision is Decision.UNDECIDED
            return self._of_the_decision(self.margin, self.bounds) if undecided else None
        return None if self.gap.established else self._of_the_gap(self.bounds)

    def _of_the_decision(self, margin: Margin, bounds: Bounds) -> Settlement:
        """A harm inside the margin can be settled either way, and the sooner counts."""
        gap = self._paired.gap
        to_exclude = [0.0] if margin.is_harm(gap) else []
        if margin.is_met_by(Bounds(gap, gap)):
            to_exclude.append(margin.worst_gap)
        sizes = (more_to_exclude(value, self._paired, bounds, self.over) for value in to_exclude)
        return Settlement(gap, min(filter(None, sizes), default=None))

    def _of_the_gap(self, bounds: Bounds) -> Settlement | None:
        """No number of runs establishes a gap of zero, so a gap near it is sized as a small one."""
        gap, widest = self._paired.gap, max(-bounds.low, bounds.high)
        small = _SMALL_GAP_IN_A_RATE if self.gap.measure.unit == "rate" else widest / 4
        if widest <= small:
            return None
        size = max(abs(gap), small)
        value = gap - math.copysign(size, gap)
        return Settlement(size, more_to_exclude(value, self._paired, bounds, self.over))


def worst_decision(comparisons: Iterable[Comparison]) -> Decision | None:
    """None without a margin."""
    decisions = {each.decision for each in comparisons}
    return next((decision for decision in reversed(Decision) if decision in decisions), None)
