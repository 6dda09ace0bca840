"""The report's tables as a page lays them out: the criterion first, and each cost with its unit."""

from dataclasses import replace

from trysquare.analysis.gate import decide
from trysquare.analysis.report import Report
from trysquare.render.tables import Table, claim_table, criterion_first, tables

_WITH_UNIT = {"in": "tokens in", "cached": "cached tokens", "out": "tokens out", "duration": "duration (s)"}
_OF_COSTS = ("costs", "gaps", "intervals")
_IN_THEIR_OWN_SECTION = ("scores", "costs", "gaps", "intervals", "tasks")


def page_tables(report: Report) -> dict[str, Table]:
    """By name."""
    found = {table.name: table for table in tables(report)}
    for name in found.keys() & ("scores", "gaps", "intervals"):
        found[name] = criterion_first(report, found[name])
    for name in found.keys() & _OF_COSTS:
        found[name] = replace(found[name], columns=tuple(_WITH_UNIT.get(c, c) for c in found[name].columns))
    if "claims" in found:
        found["claims"] = replace(claim_table(report, decide(report).rulings), title="Gate")
    return found


def leading_tables(by_name: dict[str, Table]) -> list[Table]:
    """Those that only some designs have, such as an ablation's. They answer the question asked, so they lead."""
    return [table for name, table in by_name.items() if name not in _IN_THEIR_OWN_SECTION]
