"""The gate's decision: for a terminal, a pull request, or a program."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace

from trysquare.analysis.comparison import Comparison, Decision
from trysquare.analysis.gate import Gate
from trysquare.analysis.report import Notice
from trysquare.render import data, figures, headline, markdown, prose, tables
from trysquare.render.notices import is_simulated, notices
from trysquare.render.tables import Table
from trysquare.text import count
from trysquare.usage import Usage, spend

_TASKS_NAMED = 10
_ICONS = {Decision.NO_WORSE: "✅", Decision.UNDECIDED: "❔", Decision.WORSE: "❌"}


def as_text(gate: Gate) -> str:
    blocks = [
        *(
            markdown.layout(table, str) + "".join(f"\n{note}" for note in table.notes)
            for table in _tables(gate)
        ),
        "\n".join([*_worse_tasks(gate), _whereabouts(gate), *(f"! {each.text}" for each in _notices(gate))]),
        "\n".join([*_decisions(gate), *headline.cautions(gate.report), f"gate: {_outcome(gate)}"]),
    ]
    return "\n\n".join(blocks)


def as_markdown(gate: Gate) -> str:
    spell = markdown.escape_for_github
    blocks = [
        f"### {_ICONS[gate.decision]} {_outcome(gate).capitalize()}: {spell(gate.report.title)}",
        markdown.bullets([*_decisions(gate), *headline.cautions(gate.report)], spell),
    ]
    for table in _tables(gate):
        blocks += [markdown.layout(table, spell), *map(spell, table.notes)]
    blocks += map(spell, _worse_tasks(gate))
    blocks += [f"> :warning: {spell(each.text)}" for each in _notices(gate)]
    return "\n\n".join([*blocks, spell(_whereabouts(gate))])


def as_json(gate: Gate) -> str:
    report = gate.report
    cells = {
        each.cell: data.claim_record(report, each)
        | {"worse_tasks": report.worse_tasks(each.cell), "never_succeeds": each.never_succeeds}
        for each in gate.comparisons
    }
    record = {
        "decision": gate.decision,
        "status": gate.status,
        "matrix": report.matrix.name,
        "folder": gate.folder,
        "simulated": is_simulated(report.matrix),
        **report.design.model_dump(include={"criterion", "reference", "better", "margin", "over"}),
        "cells": cells,
        "prices": data.prices(report),
        "spent": asdict(_spent(gate)),
        "unpriced_runs": _unpriced_runs(gate),
        "cautions": [*headline.cautions(report)],
        "warnings": [asdict(each) for each in _notices(gate)],
    }
    return json.dumps(record, indent=2)


FORMATS: dict[str, Callable[[Gate], str]] = {"text": as_text, "markdown": as_markdown, "json": as_json}


def _outcome(gate: Gate) -> str:
    allowed = ", which is allowed" if gate.is_excused else ""
    is_empty = gate.decision is Decision.NO_WORSE and any(each.never_succeeds for each in gate.comparisons)
    empty = ", which tells nothing" if is_empty else ""
    return f"{gate.decision}{allowed}{empty}{' (simulated)' if is_simulated(gate.report.matrix) else ''}"


def _decisions(gate: Gate) -> list[str]:
    sentences = [headline.decision(gate.report, each) for each in gate.comparisons]
    if gate.allows_undecided and gate.uncompared:
        cells = ", ".join(gate.uncompared)
        sentences.append(f"Allowing undecided does not pass {cells}: one side has no run that counts.")
    return [*sentences, *headline.late_margin(gate.report)]


def _tables(gate: Gate) -> list[Table]:
    report = gate.report
    claims = tables.claim_table(report, gate.comparisons)
    costs, shown = tables.cost_table(report), {report.reference, *(each.cell for each in gate.comparisons)}
    return [
        replace(claims, notes=(f"{claims.notes[0]} {prose.reach(report)}",)),  # A late margin is said above.
        replace(costs, rows=tuple(row for row in costs.rows if row[0].text in shown)),
    ]


def _worse_tasks(gate: Gate) -> Iterator[str]:
    for comparison in gate.comparisons if gate.report.tasks else ():
        yield f"Tasks that got worse in the cell {comparison.cell}: {_name_worse_tasks(gate, comparison)}"


def _name_worse_tasks(gate: Gate, comparison: Comparison) -> str:
    worse, unit = [*gate.report.worse_tasks(comparison.cell).items()], gate.report.criterion.unit
    named = [f"{task} ({figures.number(gap, unit, signed=True)})" for task, gap in worse[:_TASKS_NAMED]]
    if unnamed := len(worse) - len(named):
        named.append(f"and {unnamed} more")
    return f"{', '.join(named)}. One task carries no verdict." if named else "none."


def _spent(gate: Gate) -> Usage:
    return sum((row.spent for row in gate.report.matrix.rows.values()), Usage())


def _unpriced_runs(gate: Gate) -> int:
    return sum(not row.usage.cost for row in gate.report.matrix.rows.values())


def _whereabouts(gate: Gate) -> str:
    runs, unpriced = len(gate.report.matrix.rows), _unpriced_runs(gate)
    took = spend(_spent(gate))
    if unpriced:
        took += ", with no price" if unpriced == runs else f", with no price for {unpriced} of them"
    return f"The {count(runs, 'run')} took {took}. They are in {gate.folder}"


def _notices(gate: Gate) -> list[Notice]:
    unchecked = Notice(
        "unchecked", "No scenario was found for this matrix, so its results may be stale. Give --scenario."
    )
    return [*notices(gate.report), *([] if gate.checked_against_scenario else [unchecked])]
