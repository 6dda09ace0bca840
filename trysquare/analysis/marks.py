"""A cell's rate against its pass mark: what is still possible, and the decision that follows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from trysquare import limits
from trysquare.analysis.bounds import Bounds, NoBounds, Rate
from trysquare.analysis.comparison import Decision, ExactFigure
from trysquare.analysis.power import runs_to_settle_a_mark
from trysquare.analysis.verdict import Confidence, Over, holm


@dataclass(frozen=True)
class MarkClaim:
    """The claim that a metric is true in at least the share `mark` of a cell's runs."""

    cell: str
    metric: str
    mark: float
    by_task: dict[str | None, list[float]]
    """The values of each task's judged runs. A declared task with none has an empty list."""
    over: Over
    confidence: Confidence
    adjusted_p: float | None = None
    """The p that the rate is below the mark, adjusted over the cell's marks. `with_holm` sets it."""
    is_of_a_look: bool = False
    """Whether a look ended the cell. More runs would then void its rule, and settle nothing."""

    @cached_property
    def rate(self) -> Rate:
        return Rate.of(list(self.by_task.values()), self.over)

    @cached_property
    def level(self) -> ExactFigure | None:
        """The rate that was seen, or None if no run was judged."""
        return ExactFigure.of(list(self.by_task.values()), "mean")

    @cached_property
    def bounds(self) -> Bounds | NoBounds:
        return self.rate.bounds(self.confidence)

    @cached_property
    def p(self) -> float | None:
        """The p that the rate is below the mark. It is two-sided, as the interval is, and None without one."""
        if self.rate.too_few:
            return None
        return min(1.0, 2 * self.rate.chance_of_as_low(self.mark))

    @cached_property
    def decision(self) -> Decision:
        """Passing needs every mark, so it takes no adjustment. Failing needs any one, so it does."""
        if self.rate.is_at_least(self.mark, self.confidence):
            return Decision.MEETS_THE_MARK
        if self.adjusted_p is not None and self.adjusted_p < self.confidence.alpha:
            return Decision.BELOW_THE_MARK
        return Decision.UNDECIDED

    @property
    def is_seen_below(self) -> bool:
        """Whether the rate that was seen, whatever its uncertainty, is below the mark."""
        return self.level is not None and float(self.level.value) < self.mark

    @property
    def is_seen_at_the_mark(self) -> bool:
        return self.level is not None and float(self.level.value) == self.mark

    @property
    def missed_tasks(self) -> dict[str, tuple[int, int]]:
        """The tasks whose own rate is below the mark, with their true and judged runs, the worst first."""
        missed = {}
        for task, values in self.by_task.items():
            if task is not None and values and sum(values) / len(values) < self.mark:
                missed[task] = (round(sum(values)), len(values))
        return dict(sorted(missed.items(), key=lambda item: item[1][0] / item[1][1]))

    @property
    def unjudged_tasks(self) -> list[str]:
        """The declared tasks that the rate leaves out, since they have no judged run."""
        return [task for task, values in self.by_task.items() if task is not None and not values]

    @cached_property
    def more_to_settle(self) -> int | None:
        """About how many more judged runs, or tasks, would settle it if the rate seen were the true one.

        It is None where there is no interval, and where no matrix may be that large.
        """
        if self.level is None or self.p is None or self.is_seen_at_the_mark or self.is_of_a_look:
            return None
        confidence = self.confidence
        if self.is_seen_below and self.adjusted_p and self.p < self.adjusted_p:
            confidence = Confidence(1 - confidence.alpha * max(self.p / self.adjusted_p, 1e-6))
        worth = self.rate.effective_runs(self.mark)
        needed = runs_to_settle_a_mark(self.rate.value, self.mark, round(worth), confidence)
        if needed is None:
            return None
        so_far = len(self.rate.rates) if self.over == "tasks" else self.level.runs
        most = limits.TASKS if self.over == "tasks" else limits.RUNS
        in_all = math.ceil(round(so_far * needed / worth, 6))
        return in_all - so_far if in_all <= most else None


def with_holm(claims: Sequence[MarkClaim]) -> list[MarkClaim]:
    """One cell's claims, with Holm's adjustment over those that have a p."""
    raw = {}
    for index, claim in enumerate(claims):
        if claim.p is not None:
            raw[index] = claim.p
    adjusted = list(claims)
    for index, p in zip(raw, holm(list(raw.values())), strict=True):
        adjusted[index] = replace(claims[index], adjusted_p=p)
    return adjusted
