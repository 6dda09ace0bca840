"""`verdicts.json` and `runs.csv`: the report for programs and spreadsheets."""

import csv
import io
import json
from collections.abc import Collection, Iterable
from dataclasses import asdict
from typing import Any

from trysquare.analysis.baseline import BaselineReport
from trysquare.analysis.bounds import Bounds, NoBounds
from trysquare.analysis.comparison import Decision
from trysquare.analysis.gaps import Gap
from trysquare.analysis.gate import Gate, Ruling, decide, rule_on
from trysquare.analysis.looks import Look
from trysquare.analysis.report import CellReport, Contrast, Removal, Report
from trysquare.analysis.rules import RuleReport, RuleSide
from trysquare.archive.matrix import Matrix
from trysquare.render import figures, headline, marks, rules, stops
from trysquare.render.notices import notices
from trysquare.text import printable
from trysquare.usage import Usage


def verdicts(report: Report) -> dict[str, Any]:
    """The content of `verdicts.json`."""
    settings = {"criterion", "reference", "validity", "draws", "seed", "over", "better", "margin", "at_least"}
    scores, costs = {}, {}
    for cell in report.cells:
        scores[cell.name] = _scores_record(cell)
        costs[cell.name] = _costs_record(cell)
    record = {
        "format": 1,
        "matrix": report.matrix.name,
        "simulated": report.matrix.is_simulated,
        **report.design.model_dump(include=settings),
        "finding": headline.finding(report),
        "scores": scores,
        "costs": costs,
        "prices": prices(report),
        "gaps": _gaps_by_cell(report.gaps),
        "claims": claims(report),
    }
    if report.rules:
        record["rules"] = _rules_record(report, report.rules)
    if report.marks:
        record["marks"] = marks_by_cell(report)
    if report.design.has_a_gate:
        record["gate"] = _gate_record(report)
    record |= design_records(report)
    record["contrasts"] = [_contrast_record(contrast) for contrast in report.contrasts]
    if report.ablation:
        record["ablation"] = [_removal_record(removal) for removal in report.ablation]
    record["tasks"] = _figures_by_task(report)
    record["warnings"] = [asdict(notice) for notice in notices(report)]
    return record


def design_records(report: Report, gate: Gate | None = None) -> dict[str, Any]:
    """The keys `stop_early` and `baseline`, where they apply: on the cells that a gate was asked about, or on all."""
    cells = [ruling.cell for ruling in gate.rulings] if gate else report.matrix.cells
    records = {}
    if report.stops or report.uncontrolled:
        records["stop_early"] = _stops_record(report, cells)
    if report.baseline:
        records["baseline"] = _baseline_record(report, report.baseline, cells)
    return records


def _stops_record(report: Report, cells: Collection[str]) -> dict[str, Any]:
    by_cell = {}
    for cell, stop in report.stops.items():
        if cell in cells:
            by_cell[cell] = {
                "look": stop.look.number,
                "planned_looks": stop.planned,
                "repetitions": stop.look.repetitions,
                "level": stop.look.confidence.level,
                "reason": stop.reason.name.lower(),
                "looks": [_look_record(look) for look in stop.looks],
            }
    return {
        "uncontrolled": report.uncontrolled,
        "planned_runs": stops.planned_runs(report),
        "saved_runs": stops.saved_runs(report),
        "beyond": report.beyond,
        "cells": by_cell,
    }


def _look_record(look: Look) -> dict[str, Any]:
    record: dict[str, Any] = {
        "look": look.number,
        "repetitions": look.repetitions,
        "level": look.confidence.level,
    }
    if look.question.is_about_the_gap:
        record |= {"gap": look.gap, **_bounds_record(look.bounds)}
    for metric in look.question.marks:
        rate, bounds = stops.rate_at(look, metric)
        record.setdefault("marks", {})[metric] = {"value": rate, **_bounds_record(bounds)}
    return record


def _baseline_record(report: Report, baseline: BaselineReport, cells: Collection[str]) -> dict[str, Any]:
    compared = {cell: list(period.days) for cell, period in baseline.compared.items() if cell in cells}
    spent = Usage()
    for row in report.matrix.baseline_rows:
        spent += row.spent
    return {
        "cell": baseline.cell,
        "repetitions": baseline.repetitions,
        "commit": baseline.commit,
        "measured": list(baseline.measured.days),
        "compared": compared,
        "runs": len(baseline.runs),
        "spent": asdict(spent),
    }


def _rules_record(report: Report, found: RuleReport) -> dict[str, Any]:
    checks = {}
    for rule in found.rules:
        checks[rule.check] = {
            "rule": rule.text,
            "findings": [finding.name.lower() for finding in rule.findings],
            "with": _rule_side_record(rule.with_file),
            "without": _rule_side_record(rule.without_file),
            "mark": rule.mark,
            "p": rule.change and rule.change.p,
            "adjusted_p": rule.change and rule.change.adjusted_p,
        }
    sections = {}
    for section in found.sections:
        sections[section.cell] = rules.changed_by(report, section)
    return {
        "with": found.with_cell,
        "without": found.without_cell,
        "checks": checks,
        "unchecked": rules.unchecked_rules(report),
        "sections": sections,
    }


def _rule_side_record(side: RuleSide) -> dict[str, Any]:
    counts = {"true": side.followed, "n": side.judged, "unjudged": side.unjudged}
    level = side.claim.level
    return {**counts, "value": float(level.value) if level else None, **_bounds_record(side.claim.bounds)}


def _scores_record(cell: CellReport) -> dict[str, Any]:
    return {name: {"true": len(score.true), "n": len(score.judged)} for name, score in cell.scores.items()}


def _costs_record(cell: CellReport) -> dict[str, Any]:
    record: dict[str, Any] = {"n": len(cell.counted), "removed": cell.removed}
    for name, estimate in cell.costs.items():
        record[name] = estimate and {"median": estimate.value, "low": estimate.low, "high": estimate.high}
    return record


def _gaps_by_cell(gaps: Iterable[Gap]) -> dict[str, dict[str, Any]]:
    by_cell: dict[str, dict[str, Any]] = {}
    for gap in gaps:
        by_cell.setdefault(gap.cell, {})[gap.measure.name] = gap_record(gap)
    return by_cell


def _figures_by_task(report: Report) -> dict[str, dict[str, Any]]:
    by_task: dict[str, dict[str, Any]] = {}
    for task in report.tasks:
        by_task[task] = {}
        for cell in report.cells:
            figure = cell.by_task[task]
            by_task[task][cell.name] = {"n": len(figure.runs), "value": figure.value, "gap": figure.gap}
    return by_task


def prices(report: Report) -> dict[str, Any] | None:
    if report.price is None:
        return None
    one_success = {cell.name: cell.price_of_success for cell in report.cells}
    return {"estimated": report.price.estimated, "one_success": one_success}


def gap_record(gap: Gap) -> dict[str, Any]:
    estimate = gap.estimate
    return {
        "gap": estimate and estimate.value,
        "low": estimate and estimate.low,
        "high": estimate and estimate.high,
        "state": figures.state(gap),
        "p": estimate and estimate.p,
        "adjusted_p": gap.adjusted_p,
        "n_reference": gap.runs[0],
        "n": gap.runs[1],
        "reason": figures.why_no_interval(gap),
    }


def claims(report: Report) -> dict[str, dict[str, Any]]:
    """The claim of each cell that was measured, whether or not it is still declared. There is none without a margin."""
    by_cell = {}
    if report.margin:
        for comparison in report.comparisons:
            ruling = rule_on(report, comparison.cell)
            by_cell[ruling.cell] = claim_record(report, ruling)
    return by_cell


def claim_record(report: Report, ruling: Ruling) -> dict[str, Any]:
    """The claim that a cell is no worse than the reference by the margin."""
    before = after = estimate = None
    bounds: Bounds | NoBounds = NoBounds("not measured")
    if ruling.comparison:
        before, after = ruling.comparison.levels
        bounds = ruling.comparison.bounds
        estimate = ruling.comparison.gap.estimate
    return {
        "reference_value": float(before.value) if before else None,
        "value": float(after.value) if after else None,
        "state": "established" if ruling.on_the_margin is Decision.NO_WORSE else "inconclusive",
        "decision": str(ruling.on_the_margin),
        "gap": estimate and estimate.value,
        **_bounds_record(bounds),
        "late_margin": bool(headline.late_margin(report)),
        "sentence": " ".join([headline.margin_sentence(report, ruling), *headline.late_settings(report)]),
    }


def marks_by_cell(report: Report) -> dict[str, dict[str, dict[str, Any]]]:
    """The claims on the pass marks, of each cell that the gate judges."""
    return {ruling.cell: mark_records(report, ruling) for ruling in decide(report).rulings}


def mark_records(report: Report, ruling: Ruling) -> dict[str, dict[str, Any]]:
    """For each metric with a pass mark, the claim that the cell's rate is at least that."""
    is_late, late_settings = bool(marks.late_marks(report)), headline.late_settings(report)
    records = {}
    for claim in ruling.marks:
        decision, seen = ruling.on_the_mark(claim), claim.level
        said = [marks.sentence(report, claim)]
        if decision is Decision.REFUSED:
            said = headline.sentences_on(report, ruling)
        missed = {task: {"true": true, "n": judged} for task, (true, judged) in claim.missed_tasks.items()}
        records[claim.metric] = {
            "at_least": claim.mark,
            "value": float(seen.value) if seen else None,
            "true": int(seen.total) if seen else 0,
            "n": seen.runs if seen else 0,
            "state": "established" if decision is Decision.MEETS_THE_MARK else "inconclusive",
            "decision": str(decision),
            **_bounds_record(claim.bounds),
            # Its last digits depend on the platform, and `parity` compares them.
            "adjusted_p": claim.adjusted_p and float(f"{claim.adjusted_p:.6g}"),
            "missed_tasks": missed,
            "unjudged_tasks": claim.unjudged_tasks,
            "late_mark": is_late,
            "sentence": " ".join([*said, *late_settings]),
        }
    return records


def _bounds_record(bounds: Bounds | NoBounds) -> dict[str, Any]:
    if isinstance(bounds, Bounds):
        return {"low": bounds.low, "high": bounds.high, "reason": ""}
    return {"low": None, "high": None, "reason": bounds.reason}


def _gate_record(report: Report) -> dict[str, Any]:
    gate = decide(report)
    return {
        "decision": str(gate.decision),
        "cells": [ruling.cell for ruling in gate.rulings],
        "not_measured": list(headline.not_measured(gate)),
    }


def _contrast_record(contrast: Contrast) -> dict[str, Any]:
    change = {"axis": contrast.axis, "from": contrast.before, "to": contrast.after, "with": contrast.others}
    return change | {"reference": contrast.baseline, "cell": contrast.gap.cell} | gap_record(contrast.gap)


def _removal_record(removal: Removal) -> dict[str, Any]:
    section = removal.cut.model_dump(include={"file", "heading", "words"})
    gaps = {gap.measure.name: gap_record(gap) for gap in removal.gaps}
    return section | {"reference": removal.cut.cell, "cell": removal.cell, "gaps": gaps}


def run_records(matrix: Matrix) -> list[dict[str, Any]]:
    """A flat record for each run. A metric named like another column is prefixed with `metric.`."""
    metrics = dict.fromkeys(matrix.design.metrics if matrix.design else ())
    for row in matrix.rows.values():
        metrics |= dict.fromkeys(row.metrics)
    is_simulated = matrix.is_simulated
    has_estimates = any(row.usage.estimated for row in matrix.rows.values())
    records = []
    for row in matrix.rows.values():
        columns = {
            "id": row.id,
            "cell": row.cell,
            "task": row.task,
            "repetition": row.repetition,
            "state": row.state,
            "ended": row.ended,
            "attempts": row.attempts,
            "model_id": row.model_id,
            "simulated": is_simulated,
            **asdict(row.usage),
            "cost": row.usage.cost or None,
            "duration": row.duration,
        }
        if not has_estimates:
            del columns["estimated"]
        if matrix.ledger.stop_rule:
            columns["beyond_stop"] = row.id in matrix.beyond
        record = dict(columns)
        for metric in metrics:
            name = f"metric.{metric}" if metric in columns else metric
            record[name] = row.metrics.get(metric)
        records.append(record)
    return records


def runs_csv(matrix: Matrix) -> str:
    records = run_records(matrix)
    if not records:
        return ""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_csv_field, records[0]))
    for record in records:
        writer.writerow(map(_csv_field, record.values()))
    return text.getvalue()


def _csv_field(value: object) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return printable(json.dumps(value, ensure_ascii=False))
    # A leading apostrophe keeps a spreadsheet from running text as a formula.
    if value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith("\t"):
        value = f"'{value}"
    return printable(value)
