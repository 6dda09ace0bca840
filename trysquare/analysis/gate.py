"""Whether a change may be merged: the decisions of some cells, taken together."""

from dataclasses import dataclass

from trysquare.analysis.comparison import Comparison, Decision, worst_decision
from trysquare.analysis.report import Report

_STATUS = {Decision.NO_WORSE: 0, Decision.WORSE: 3, Decision.UNDECIDED: 4}


@dataclass(frozen=True, kw_only=True)
class Gate:
    report: Report
    comparisons: tuple[Comparison, ...]
    """Those of the cells that were asked about."""
    allows_undecided: bool
    folder: str
    """Where the runs are, as the user named it."""
    checked_against_scenario: bool

    @property
    def decision(self) -> Decision:
        """That of the worst cell."""
        return worst_decision(self.comparisons) or Decision.UNDECIDED

    @property
    def uncompared(self) -> list[str]:
        """The cells that have no gap at all, because they or the reference have no run that counts."""
        return [each.cell for each in self.comparisons if not all(each.gap.runs)]

    @property
    def is_excused(self) -> bool:
        """Doubt can be allowed. A change after which no run counts has not even been compared."""
        return self.decision is Decision.UNDECIDED and self.allows_undecided and not self.uncompared

    @property
    def status(self) -> int:
        return 0 if self.is_excused else _STATUS[self.decision]
