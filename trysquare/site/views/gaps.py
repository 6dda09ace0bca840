"""What the front page and a matrix's page both say of its gaps."""

from trysquare.analysis.gaps import Gap


def has_no_width(gap: Gap) -> bool:
    """Resampling runs that all agree gives such an interval, which reads as a certainty."""
    return bool(gap.estimate and gap.estimate.low is not None and gap.estimate.low == gap.estimate.high)
