"""The gate's decision: for a terminal, a pull request, or a program."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from trysquare.analysis.comparison import Decision
from trysquare.analysis.gate import Gate, Ruling
from trysquare.analysis.report import Notice, Report
from trysquare.archive.records import Row
from trysquare.errors import Refusal
from trysquare.render import data, figures, headline, synthesis, tables
from trysquare.render.notices import notices
from trysquare.render.tables import Table
from trysquare.render.terminal import say
from trysquare.text import count
from trysquare.usage import Usage, expected, priced_runs, spend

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
    paragraphs = ["\n".join(headline.all_levels(gate))]
    for table in _tables(gate):
        paragraphs.append("\n".join([synthesis.layout(table, str), *table.notes]))
    details = [*_worse_tasks(gate), *_cost_of_settling(gate), _cost_and_folder(gate, folder)]
    for text in _warnings(gate):
        details.append(f"! {text}")
    conclusion = [*headline.not_measured(gate), *_conclusions(gate), f"gate: {_outcome(gate)}"]
    paragraphs += ["\n".join(details), "\n".join(conclusion)]
    return "\n\n".join(filter(None, paragraphs))


def as_markdown(gate: Gate, folder: Path) -> str:
    spell = synthesis.escape_for_github
    lines = [*headline.all_levels(gate), *headline.not_measured(gate), *_conclusions(gate)]
    blocks = [
        f"### {_ICONS[gate.decision]} {_outcome(gate).capitalize()}: {spell(gate.report.title)}",
        synthesis.bullets(lines, spell),
    ]
    for table in _tables(gate):
        blocks += [synthesis.layout(table, spell), *map(spell, table.notes)]
    looks = tables.look_table(gate.report, [ruling.cell for ruling in gate.rulings])
    if looks.rows:
        blocks += ["<details><summary>How the interval narrowed, look by look</summary>"]
        blocks += [synthesis.layout(looks, spell), *map(spell, looks.notes), "</details>"]
    blocks += map(spell, [*_worse_tasks(gate), *_cost_of_settling(gate)])
    for text in _warnings(gate):
        blocks.append(f"> :warning: {spell(text)}")
    return "\n\n".join([*blocks, spell(_cost_and_folder(gate, folder))])


def as_json(gate: Gate, folder: Path) -> str:
    report = gate.report
    cells = {ruling.cell: _cell_record(report, ruling) for ruling in gate.rulings}
    refusals = []
    for objection in gate.objections:
        refusals.append({"kind": objection.kind, "text": headline.reasons([objection])})
    spent, unpriced_runs = _spending(report.matrix.rows.values())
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
        lines = [*headline.all_levels(gate), *headline.not_measured(gate), *_conclusions(gate), *details]
        raise Refusal("\n".join([*lines, f"gate: {_outcome(gate)}"]))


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
    return [
        *headline.ruling_sentences(gate),
        *headline.stop_lines(gate.report, gate),
        *headline.late_settings(gate.report),
        *headline.cautions(gate.report),
    ]


def _tables(gate: Gate) -> list[Table]:
    """The claims and the costs, of the cells that the gate was asked about."""
    report = gate.report
    found = []
    # Each table's other note, on a setting that came late, is a conclusion.
    if report.margin:
        claims = tables.claim_table(report, gate.rulings)
        found.append(replace(claims, notes=[f"{claims.notes[0]} {figures.reach(report)}"]))
    if report.marks:
        marks = tables.mark_table(report, gate.rulings)
        found.append(replace(marks, notes=marks.notes[:1]))
    costs = tables.cost_table(report)
    shown = {ruling.cell for ruling in gate.rulings} | {report.reference}
    rows = [row for row in costs.rows if row[0].text in shown]
    return [*found, replace(costs, rows=rows)]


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


def _cost_of_settling(gate: Gate) -> Iterator[str]:
    """Turns the runs or tasks that would settle every undecided claim into a setting and a price."""
    report, matrix = gate.report, gate.report.matrix
    growth = _growth_to_settle(gate)
    if not growth:
        return
    repetitions, tasks = matrix.ledger.repetitions, len(matrix.tasks)
    rows = [row for row in matrix.valid if not row.baseline]
    if report.design.over == "tasks":
        rows, more = matrix.valid, math.ceil(round(growth * tasks, 6))
        setting, runs = f"{tasks + more} tasks", more * len(rows) // tasks
    else:
        more = math.ceil(round(growth * repetitions, 6))
        setting, runs = f"repetitions = {repetitions + more}, with --extend", more * len(rows) // repetitions
    cost = priced_runs(runs, expected([row.spent for row in rows], runs))
    yield f"Settling it takes about {setting}: another {cost}."


def _growth_to_settle(gate: Gate) -> float:
    """By what share the matrix must grow. It is 0 where there is no telling, and after looks, which more runs void."""
    report = gate.report
    if gate.decision is not Decision.UNDECIDED or report.stops:
        return 0
    tasks = len(report.matrix.tasks) if report.design.over == "tasks" else 0
    needs: list[tuple[int | None, int]] = []
    """For each undecided claim, how many more it takes, and how many it has."""
    for ruling in gate.rulings:
        comparison = ruling.comparison
        if comparison and comparison.decision is Decision.UNDECIDED:
            settlement = comparison.settlement
            needs.append((settlement.more if settlement else None, tasks or min(comparison.gap.runs)))
        for claim in ruling.marks:
            if claim.decision is Decision.UNDECIDED:
                needs.append((claim.more_to_settle, tasks or (claim.level.runs if claim.level else 0)))
    growth = 0.0
    for more, so_far in needs:
        if not (more and so_far):
            return 0
        growth = max(growth, more / so_far)
    return growth


def _spending(rows: Iterable[Row]) -> tuple[Usage, int]:
    """What these runs took, and how many of them have no price."""
    spent, unpriced = Usage(), 0
    for row in rows:
        spent += row.spent
        if not row.usage.cost:
            unpriced += 1
    return spent, unpriced


def _cost_and_folder(gate: Gate, folder: Path) -> str:
    """A baseline is paid for once, so its runs are counted apart from the comparison's."""
    matrix = gate.report.matrix
    own = [row for row in matrix.rows.values() if not row.baseline]
    runs = count(len(own), "run")
    beyond = [row for row in own if row.id in matrix.beyond]
    if beyond:
        runs += f", with the {len(beyond)} beyond the stop,"
    cost = f"The {runs} took {_took(own)}."
    if matrix.baseline_rows:
        cost += (
            f" The baseline's {len(matrix.baseline_rows)}, measured once, took {_took(matrix.baseline_rows)}."
        )
    return f"{cost} They are in {folder}"


def _took(rows: Sequence[Row]) -> str:
    spent, unpriced = _spending(rows)
    took = spend(spent)
    if unpriced:
        took += ", with no price" if unpriced == len(rows) else f", with no price for {unpriced} of them"
    return took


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
