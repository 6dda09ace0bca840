"""What the front page and a matrix's page both say of its gaps."""

from trysquare.analysis.comparison import Comparison, Decision
from trysquare.analysis.gaps import Gap
from trysquare.analysis.report import Report


def by_decision(report: Report) -> dict[Decision, list[Comparison]]:
    """From the worst. It is empty without a margin."""
    return {
        decision: group
        for decision in reversed(Decision)
        if (group := [each for each in report.comparisons if each.decision is decision])
    }


def has_no_width(gap: Gap) -> bool:
    """Resampling runs that all agree gives such an interval, which reads as a certainty."""
    return bool(gap.estimate and gap.estimate.low is not None and gap.estimate.low == gap.estimate.high)
