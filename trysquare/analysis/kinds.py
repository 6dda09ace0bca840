"""What kind of value a metric holds, which decides what can be computed from it."""

from collections.abc import Sequence
from enum import StrEnum

from trysquare.archive.records import Row
from trysquare.text import one_line


class MetricKind(StrEnum):
    """Each value completes the sentence "The metric is ..."."""

    BOOLEAN = "a boolean"
    NUMBER = "a number"
    DIAGNOSTIC = "a diagnostic"
    MIXED = "of mixed type"


COMPARABLE = (MetricKind.BOOLEAN, MetricKind.NUMBER)


def kind_of_value(value: object) -> MetricKind:
    if isinstance(value, bool):
        return MetricKind.BOOLEAN
    # NaN fails the comparison, and a larger number would overflow a variance.
    if isinstance(value, int | float) and abs(value) < 1e150:
        return MetricKind.NUMBER
    return MetricKind.DIAGNOSTIC


def kind_of(metric: str, rows: Sequence[Row]) -> MetricKind:
    """A metric that no run was judged on counts as a boolean, and scores 0/0."""
    kinds = _first_of_each_kind(metric, rows)
    return MetricKind.MIXED if len(kinds) > 1 else next(iter(kinds), MetricKind.BOOLEAN)


def examples_of(metric: str, rows: Sequence[Row]) -> str:
    """A value of each kind that the metric takes, with its run."""
    firsts = _first_of_each_kind(metric, rows).values()
    return ", ".join(f"{one_line(repr(row.metrics[metric]), 40)} in the run {row.id}" for row in firsts)


def _first_of_each_kind(metric: str, rows: Sequence[Row]) -> dict[MetricKind, Row]:
    first: dict[MetricKind, Row] = {}
    for row in rows:
        if row.metrics.get(metric) is not None:
            first.setdefault(kind_of_value(row.metrics[metric]), row)
    return first
