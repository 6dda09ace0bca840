"""The report's tables as a page lays them out: the criterion first, and each cost with its unit."""

from dataclasses import replace

from trysquare.analysis.report import Report
from trysquare.render.tables import Table, criterion_first, tables

_WITH_UNIT = {"in": "tokens in", "cached": "cached tokens", "out": "tokens out", "duration": "duration (s)"}
_OF_COSTS = ("costs", "gaps", "intervals")


def page_tables(report: Report) -> dict[str, Table]:
    """By name."""
    found = {table.name: table for table in tables(report)}
    for name in found.keys() & ("scores", "gaps", "intervals"):
        found[name] = criterion_first(report, found[name])
    for name in found.keys() & _OF_COSTS:
        found[name] = replace(found[name], columns=tuple(_WITH_UNIT.get(c, c) for c in found[name].columns))
    return found
