"""The report's tables as a page lays them out: the criterion first, and each cost with its unit."""

from dataclasses import replace

from trysquare.analysis.report import Report
from trysquare.render.tables import Table, tables

_WITH_UNIT = {"in": "tokens in", "cached": "cached tokens", "out": "tokens out", "duration": "duration (s)"}
_OF_COSTS = ("costs", "gaps", "intervals")


def page_tables(report: Report) -> dict[str, Table]:
    """By name."""
    found = {table.name: table for table in tables(report)}
    for name in found.keys() & _OF_COSTS:
        found[name] = replace(found[name], columns=tuple(_WITH_UNIT.get(c, c) for c in found[name].columns))
    for name in found.keys() & ("gaps", "intervals"):
        found[name] = _first(found[name], len(report.measures))
    if report.criterion.metric in report.rates:
        found["scores"] = _first(found["scores"], 1 + report.rates.index(report.criterion.metric))
    return found


def _first(table: Table, column: int) -> Table:
    """Moves a column to just after the rows' names."""
    order = [0, column, *(other for other in range(1, len(table.columns)) if other != column)]
    rows = tuple(tuple(row[index] for index in order) for row in table.rows)
    return replace(table, columns=tuple(table.columns[index] for index in order), rows=rows)
