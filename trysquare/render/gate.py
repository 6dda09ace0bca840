"""The gate's decision: for a terminal, a pull request, or a program."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from trysquare.analysis.comparison import Decision
from trysquare.analysis.gate import Gate, Ruling
from trysquare.analysis.report import Notice, Report
from trysquare.errors import Refusal
from trysquare.render import answer, data, figures, headline, synthesis, tables
from trysquare.render.notices import notices
from trysquare.render.sentences import Name, plain
from trysquare.render.tables import Table
from trysquare.render.terminal import say
from trysquare.text import printable

_TASKS_NAMED = 10
_ICONS = {
    Decision.MEETS_THE_MARK: "✅",
    Decision.NO_WORSE: "✅",
    Decision.UNDECIDED: "❔",
    Decision.BELOW_THE_MARK: "❌",
    Decision.WORSE: "❌",
    Decision.REFUSED: "⛔",
}


def as_text(gate: Gate, folder: Path) -> str:
    """A terminal is read from its end, so the details come first."""
    paragraphs = []
    for table in _tables(gate):
        paragraphs.append("\n".join([synthesis.layout(table, str), *table.notes]))
    details = [*_conclusions(gate), *_worse_tasks(gate), f"The runs are in {folder}"]
    for text in _warnings(gate):
        details.append(f"! {text}")
    paragraphs += ["\n".join(details), _last_lines(gate)]
    return "\n\n".join(paragraphs)


def _last_lines(gate: Gate) -> str:
    return f"{answer.as_text(answer.of_gate(gate))}\ngate: {_outcome(gate)}"


def as_markdown(gate: Gate, folder: Path, in_a_workflow: bool = False) -> str:
    """`in_a_workflow` is for a pull request's own job, where nobody types a command."""
    spell = synthesis.escape_for_github
    said = answer.of_gate(gate, in_a_workflow)
    lines = []
    for line in said.lines:
        text = plain(line.sentence)
        is_a_step = line.label == "Next" and not any(isinstance(each, Name) for each in line.sentence)
        lines.append(f"- {line.label}: {_with_code(text) if is_a_step else spell(text)}")
    blocks = [
        f"### {_ICONS[gate.decision]} {_outcome(gate).capitalize()}: {spell(said.question)}",
        f"#### {spell(said.headline)}",
        "\n".join(lines),
    ]
    for text in _warnings(gate):
        blocks.append(f"> :warning: {spell(text)}")
    blocks += map(spell, _worse_tasks(gate))
    blocks += ["<details><summary>The statistics</summary>", synthesis.bullets(_conclusions(gate), spell)]
    for table in _tables(gate):
        blocks += [synthesis.layout(table, spell), *map(spell, table.notes)]
    looks = tables.look_table(gate.report, [ruling.cell for ruling in gate.rulings])
    if looks.rows:
        blocks += ["How the interval narrowed, look by look:", synthesis.layout(looks, spell)]
        blocks += map(spell, looks.notes)
    return "\n\n".join(filter(None, [*blocks, "</details>", spell(f"The runs are in {folder}")]))


def _with_code(text: str) -> str:
    """Escapes a sentence for GitHub, and leaves its commands and settings as code that can be copied."""
    spelled: list[str] = []
    for piece in re.split(r"(?:^| )(`[^`]+`[.,;:]?)(?= |$)", " ".join(text.split())):
        is_code = len(spelled) % 2
        spelled.append(printable(piece) if is_code else synthesis.escape_for_github(piece))
    return " ".join(filter(None, spelled))


def as_json(gate: Gate, folder: Path) -> str:
    report = gate.report
    cells = {ruling.cell: _cell_record(report, ruling) for ruling in gate.rulings}
    refusals = []
    for objection in gate.objections:
        refusals.append({"kind": objection.kind, "text": headline.reasons([objection])})
    spent, unpriced_runs = answer.spending(report.matrix.rows.values())
    record = {
        "decision": gate.decision,
        "status": gate.status,
        "cells": cells,
        "not_measured": list(headline.not_measured(gate)),
        "refusals": refusals,
        "matrix": report.matrix.name,
        "folder": str(folder),
        "simulated": report.matrix.is_simulated,
        **report.design.model_dump(
            include={"criterion", "reference", "better", "margin", "at_least", "over"}
        ),
        **data.design_records(report, gate),
        "prices": data.prices(report),
        "spent": asdict(spent),
        "unpriced_runs": unpriced_runs,
        "cautions": list(headline.cautions(report)),
        "warnings": [asdict(each) for each in _notices(gate)],
    }
    return json.dumps(record, indent=2)


def _cell_record(report: Report, ruling: Ruling) -> dict[str, Any]:
    """The claim on the margin, and those on the marks. Its `decision` is the worst of them all."""
    record: dict[str, Any] = {}
    if report.margin:
        comparison = ruling.comparison
        record = data.claim_record(report, ruling)
        record["worse_tasks"] = report.worse_tasks(ruling.cell) if comparison else {}
        record["never_succeeds"] = bool(comparison and comparison.never_succeeds)
    if report.marks:
        if report.margin:
            record["margin_decision"] = record["decision"]
        record["decision"] = str(ruling.decision)
        record["marks"] = data.mark_records(report, ruling)
    return record


FORMATS: dict[str, Callable[[Gate, Path], str]] = {"text": as_text, "markdown": as_markdown, "json": as_json}


def show(gate: Gate, folder: Path, output_format: str) -> None:
    """Prints the decision. A refusal is also raised, so that it ends on standard error as any other does."""
    is_refused = gate.decision is Decision.REFUSED
    if output_format != "text" or not is_refused:
        say(FORMATS[output_format](gate, folder))
    if is_refused:
        details = []
        for objection in gate.objections:
            if objection.detail and objection.detail not in details:
                details.append(objection.detail)
        raise Refusal("\n".join([*headline.stop_lines(gate.report, gate), *details, _last_lines(gate)]))


def _outcome(gate: Gate) -> str:
    """The decision in a word or two, with what a reader must not miss about it."""
    outcome = str(gate.decision)
    if gate.is_excused:
        outcome += ", which is allowed"
    never_succeeds = any(each.comparison and each.comparison.never_succeeds for each in gate.rulings)
    if gate.decision is Decision.NO_WORSE and never_succeeds:
        outcome += ", which tells nothing"
    if gate.decision is Decision.NO_WORSE and gate.report.marks:
        outcome += f", and {Decision.MEETS_THE_MARK}"
    if gate.report.uncontrolled:
        outcome += ", with the error rate not controlled"
    if gate.report.matrix.is_simulated:
        outcome += " (simulated)"
    return outcome


def _conclusions(gate: Gate) -> list[str]:
    """The decision on each cell, in the terms of statistics. The answer has all there is to say of a refusal."""
    sentences = []
    for ruling in gate.rulings:
        if ruling.decision is not Decision.REFUSED:
            sentences += headline.sentences_on(gate.report, ruling)
    return [*sentences, *headline.stop_lines(gate.report, gate)]


def _tables(gate: Gate) -> list[Table]:
    """The claims and the costs, of the cells that the gate was asked about."""
    report = gate.report
    found = []
    # Each table's other note, on a setting that came late, is a conclusion.
    if report.margin:
        claims = tables.gate_table(report, gate.rulings)
        found.append(replace(claims, notes=[f"{claims.notes[0]} {figures.reach(report)}"]))
    if report.marks:
        marks = tables.mark_table(report, gate.rulings)
        found.append(replace(marks, notes=marks.notes[:1]))
    costs = tables.cost_table(report)
    shown = {ruling.cell for ruling in gate.rulings} | {report.reference}
    rows = [row for row in costs.rows if row[0].text in shown]
    return [*found, synthesis.with_units(replace(costs, rows=rows))]


def _worse_tasks(gate: Gate) -> Iterator[str]:
    report = gate.report
    for ruling in gate.rulings:
        if not (report.tasks and ruling.comparison):
            continue
        named = []
        for task, gap in report.worse_tasks(ruling.cell).items():
            named.append(f"{task} ({figures.number(gap, report.criterion.unit, signed=True)})")
        if len(named) > _TASKS_NAMED:
            named[_TASKS_NAMED:] = [f"and {len(named) - _TASKS_NAMED} more"]
        tasks = f"{', '.join(named)}. One task carries no verdict." if named else "none."
        yield f"Tasks that got worse in the cell {ruling.cell}: {tasks}"


def _notices(gate: Gate) -> list[Notice]:
    found = notices(gate.report)
    if not gate.report.scenario_check:
        text = "No scenario was found for this matrix, so its results may be stale. Give --scenario."
        found.append(Notice("unchecked", text))
    return found


def _warnings(gate: Gate) -> Iterator[str]:
    """The notices that do not repeat a line on what was not measured."""
    already_said: list[str] = []
    for ruling in gate.rulings:
        already_said += ruling.unseen_changes
    for notice in _notices(gate):
        if not any(change in notice.text for change in already_said):
            yield notice.text
