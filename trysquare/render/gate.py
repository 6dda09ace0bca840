"""The gate's decision: for a terminal, a pull request, or a program."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path

from trysquare.analysis.comparison import Decision
from trysquare.analysis.gate import Gate
from trysquare.analysis.report import Notice
from trysquare.errors import Refusal
from trysquare.render import data, decision, figures, headline, synthesis, tables
from trysquare.render.notices import notices
from trysquare.render.tables import Table
from trysquare.render.terminal import say
from trysquare.text import count
from trysquare.usage import Usage, spend

_TASKS_NAMED = 10
_ICONS = {Decision.NO_WORSE: "✅", Decision.UNDECIDED: "❔", Decision.WORSE: "❌", Decision.REFUSED: "⛔"}


def as_text(gate: Gate, folder: Path) -> str:
    blocks = [decision.all_levels(gate)]
    for table in _tables(gate):
        blocks.append([synthesis.layout(table, str), *table.notes])
    warnings = [f"! {each.text}" for each in _other_notices(gate)]
    blocks.append([*_worse_tasks(gate), _whereabouts(gate, folder), *warnings])
    blocks.append([*decision.not_measured(gate), *_conclusions(gate), f"gate: {_outcome(gate)}"])
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def as_markdown(gate: Gate, folder: Path) -> str:
    spell = synthesis.escape_for_github
    lines = [*decision.all_levels(gate), *decision.not_measured(gate), *_conclusions(gate)]
    blocks = [
        f"### {_ICONS[gate.decision]} {_outcome(gate).capitalize()}: {spell(gate.report.title)}",
        synthesis.bullets(lines, spell),
    ]
    for table in _tables(gate):
        blocks += [synthesis.layout(table, spell), *map(spell, table.notes)]
    blocks += map(spell, _worse_tasks(gate))
    blocks += [f"> :warning: {spell(each.text)}" for each in _other_notices(gate)]
    return "\n\n".join([*blocks, spell(_whereabouts(gate, folder))])


def as_json(gate: Gate, folder: Path) -> str:
    report = gate.report
    cells = {}
    for ruling in gate.rulings:
        comparison = ruling.comparison
        cells[ruling.cell] = data.claim_record(report, ruling) | {
            "worse_tasks": report.worse_tasks(ruling.cell) if comparison else {},
            "never_succeeds": bool(comparison and comparison.never_succeeds),
        }
    record = {
        "decision": gate.decision,
        "status": gate.status,
        "cells": cells,
        "not_measured": [*decision.not_measured(gate)],
        "refusals": [{"kind": each.kind, "text": decision.reasons([each])} for each in gate.objections],
        "matrix": report.matrix.name,
        "folder": str(folder),
        "simulated": report.matrix.is_simulated,
        **report.design.model_dump(include={"criterion", "reference", "better", "margin", "over"}),
        "prices": data.prices(report),
        "spent": asdict(_spent(gate)),
        "unpriced_runs": _unpriced_runs(gate),
        "cautions": [*headline.cautions(report)],
        "warnings": [asdict(each) for each in _notices(gate)],
    }
    return json.dumps(record, indent=2)


FORMATS: dict[str, Callable[[Gate, Path], str]] = {"text": as_text, "markdown": as_markdown, "json": as_json}


def show(gate: Gate, folder: Path, output_format: str) -> None:
    """Prints the decision. A refusal is also raised, so that it ends on standard error as any other does."""
    is_refused = gate.decision is Decision.REFUSED
    if output_format != "text" or not is_refused:
        say(FORMATS[output_format](gate, folder))
    if is_refused:
        details = dict.fromkeys(each.detail for each in gate.objections if each.detail)
        lines = [*decision.all_levels(gate), *decision.not_measured(gate), *_conclusions(gate), *details]
        raise Refusal("\n".join([*lines, f"gate: {_outcome(gate)}"]))


def _outcome(gate: Gate) -> str:
    outcome = str(gate.decision)
    if gate.is_excused:
        outcome += ", which is allowed"
    never_succeeds = any(each.comparison and each.comparison.never_succeeds for each in gate.rulings)
    if gate.decision is Decision.NO_WORSE and never_succeeds:
        outcome += ", which tells nothing"
    if gate.report.matrix.is_simulated:
        outcome += " (simulated)"
    return outcome


def _conclusions(gate: Gate) -> list[str]:
    return [*decision.sentences(gate), *headline.late_margin(gate.report), *headline.cautions(gate.report)]


def _tables(gate: Gate) -> list[Table]:
    report = gate.report
    claims = tables.claim_table(report, gate.rulings)
    costs, shown = tables.cost_table(report), {report.reference, *(each.cell for each in gate.rulings)}
    return [
        replace(
            claims, notes=(f"{claims.notes[0]} {figures.reach(report)}",)
        ),  # A late margin is said above.
        replace(costs, rows=tuple(row for row in costs.rows if row[0].text in shown)),
    ]


def _worse_tasks(gate: Gate) -> Iterator[str]:
    for ruling in gate.rulings:
        if gate.report.tasks and ruling.comparison:
            yield f"Tasks that got worse in the cell {ruling.cell}: {_name_worse_tasks(gate, ruling.cell)}"


def _name_worse_tasks(gate: Gate, cell: str) -> str:
    worse, unit = [*gate.report.worse_tasks(cell).items()], gate.report.criterion.unit
    named = [f"{task} ({figures.number(gap, unit, signed=True)})" for task, gap in worse[:_TASKS_NAMED]]
    if unnamed := len(worse) - len(named):
        named.append(f"and {unnamed} more")
    return f"{', '.join(named)}. One task carries no verdict." if named else "none."


def _spent(gate: Gate) -> Usage:
    return sum((row.spent for row in gate.report.matrix.rows.values()), Usage())


def _unpriced_runs(gate: Gate) -> int:
    return sum(not row.usage.cost for row in gate.report.matrix.rows.values())


def _whereabouts(gate: Gate, folder: Path) -> str:
    runs, unpriced = len(gate.report.matrix.rows), _unpriced_runs(gate)
    took = spend(_spent(gate))
    if unpriced:
        took += ", with no price" if unpriced == runs else f", with no price for {unpriced} of them"
    return f"The {count(runs, 'run')} took {took}. They are in {folder}"


def _notices(gate: Gate) -> list[Notice]:
    unchecked = Notice(
        "unchecked", "No scenario was found for this matrix, so its results may be stale. Give --scenario."
    )
    return [*notices(gate.report), *([] if gate.report.scenario_check else [unchecked])]


def _other_notices(gate: Gate) -> list[Notice]:
    """The warnings that do not repeat a line on what was not measured."""
    said = [change for ruling in gate.rulings for change in ruling.unseen_changes]
    return [notice for notice in _notices(gate) if not any(change in notice.text for change in said)]
