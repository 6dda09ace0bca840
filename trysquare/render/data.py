"""`verdicts.json` and `runs.csv`: the report for programs and spreadsheets."""

import csv
import io
import json
from dataclasses import asdict
from typing import Any

from trysquare.analysis.bounds import Bounds, NoBounds
from trysquare.analysis.comparison import Decision, ExactFigure
from trysquare.analysis.gaps import Gap
from trysquare.analysis.gate import Ruling, decide, rule_on
from trysquare.analysis.report import Contrast, Removal, Report
from trysquare.archive.matrix import Matrix
from trysquare.render import decision, figures, headline
from trysquare.render.notices import is_simulated, notices
from trysquare.text import printable


def verdicts(report: Report) -> dict[str, Any]:
    design = report.design
    return {
        "format": 1,
        "matrix": report.matrix.name,
        "simulated": is_simulated(report.matrix),
        **design.model_dump(
            include={"criterion", "reference", "validity", "draws", "seed", "over", "better", "margin"}
        ),
        "finding": headline.finding(report),
        "scores": {
            cell.name: {name: {"true": len(s.true), "n": len(s.judged)} for name, s in cell.scores.items()}
            for cell in report.cells
        },
        "costs": {
            cell.name: {"n": len(cell.counted), "removed": cell.removed}
            | {
                name: e and {"median": e.value, "low": e.low, "high": e.high}
                for name, e in cell.costs.items()
            }
            for cell in report.cells
        },
        "prices": prices(report),
        "gaps": {
            cell: {gap.measure.name: gap_record(gap) for gap in report.gaps if gap.cell == cell}
            for cell in dict.fromkeys(gap.cell for gap in report.gaps)
        },
        "claims": claims(report),
        **({"gate": _gate_record(report)} if report.margin else {}),
        "contrasts": [*map(_contrast_record, report.contrasts)],
        **({"ablation": [*map(_removal_record, report.ablation)]} if report.ablation else {}),
        "tasks": {
            task: {
                cell.name: {"n": len(found.runs), "value": found.value, "gap": found.gap}
                for cell in report.cells
                for found in [cell.by_task[task]]
            }
            for task in report.tasks
        },
        "warnings": [asdict(notice) for notice in notices(report)],
    }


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
    cells = [each.cell for each in report.comparisons] if report.margin else []
    return {cell: claim_record(report, rule_on(report, cell)) for cell in cells}


def claim_record(report: Report, ruling: Ruling) -> dict[str, Any]:
    """The claim that a cell is no worse than the reference by the margin."""
    comparison = ruling.comparison
    before, after = comparison.levels if comparison else (None, None)
    bounds = comparison.bounds if comparison else NoBounds("not measured")
    estimate = comparison.gap.estimate if comparison else None
    return {
        "reference_value": _value_of(before),
        "value": _value_of(after),
        "state": "established" if ruling.decision is Decision.NO_WORSE else "inconclusive",
        "decision": str(ruling.decision),
        "gap": estimate and estimate.value,
        "low": bounds.low if isinstance(bounds, Bounds) else None,
        "high": bounds.high if isinstance(bounds, Bounds) else None,
        "reason": "" if isinstance(bounds, Bounds) else bounds.reason,
        "late_margin": any(headline.late_margin(report)),
        "sentence": " ".join([decision.sentence(report, ruling), *headline.late_margin(report)]),
    }


def _value_of(level: ExactFigure | None) -> float | None:
    return float(level.value) if level else None


def _gate_record(report: Report) -> dict[str, Any]:
    gate = decide(report)
    return {
        "decision": str(gate.decision),
        "cells": [ruling.cell for ruling in gate.rulings],
        "not_measured": [*decision.not_measured(gate)],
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
    declared = matrix.design.metrics if matrix.design else []
    metrics = dict.fromkeys([*declared, *(name for row in matrix.rows.values() for name in row.metrics)])
    records, simulated = [], is_simulated(matrix)
    has_estimates = any(row.usage.estimated for row in matrix.rows.values())
    for row in matrix.rows.values():
        record = {name: getattr(row, name) for name in ("id", "cell", "task", "repetition", "state", "ended")}
        record |= {"attempts": row.attempts, "model_id": row.model_id, "simulated": simulated}
        record |= {**asdict(row.usage), "cost": row.usage.cost or None, "duration": row.duration}
        if not has_estimates:
            del record["estimated"]
        records.append(record | {f"metric.{m}" if m in record else m: row.metrics.get(m) for m in metrics})
    return records


def runs_csv(matrix: Matrix) -> str:
    records, text = run_records(matrix), io.StringIO()
    lines = [[*records[0]], *(record.values() for record in records)] if records else []
    csv.writer(text, lineterminator="\n").writerows([*map(_inert, line)] for line in lines)
    return text.getvalue()


def _inert(value: object) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return "" if value is None else printable(json.dumps(value, ensure_ascii=False))
    return printable(
        f"'{value}" if value.lstrip()[:1] in ("=", "+", "-", "@") or value[:1] == "\t" else value
    )
