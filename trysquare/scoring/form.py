"""The form that a person fills, shuffled and with no cell named."""

import hashlib
import json
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ConfigDict

from trysquare.archive import layout
from trysquare.archive.files import to_json
from trysquare.archive.inputs import changed_forms
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.archive.store import Store
from trysquare.errors import Refusal, suggest
from trysquare.report.build import kind_of_value
from trysquare.scenario.load import Scenario
from trysquare.scenario.tables import Table, read_table
from trysquare.scoring.answer import Answer
from trysquare.scoring.evidence import evidence_of
from trysquare.scoring.rows import scored
from trysquare.text import printable

_PIECES = {"prompt": layout.PROMPT, "response": layout.RESPONSE, "diff": layout.PATCH}
_POINTERS = (*_PIECES, "seal")


class _FormFile(Table):
    model_config = ConfigDict(extra="ignore")
    run: dict[str, dict[str, Any]]


def write_form(store: Store, scenario: Scenario) -> None:
    """Writes `form.toml` and the copies it points at. Answers already given, ingested or not, are kept."""
    matrix, forms = store.matrix, scenario.of_mode("form")
    metrics = [metric for form in forms for metric in form.metrics]
    path = matrix.path / layout.FORM
    earlier = read_table(path, _FormFile).run if path.exists() else {}
    rubric = [line for form in forms for line in form.rubric.strip().splitlines()]
    lines = [
        f"# {printable(line)}".rstrip() for line in ["Score each run, then: trysquare form --ingest", *rubric]
    ]
    copies: dict[str, bytes] = {}
    results = [row for row in matrix.rows.values() if row.is_result]
    for row in sorted(results, key=lambda row: hashlib.sha256(f"form/{row.id}".encode()).digest()):
        evidence = evidence_of(matrix, row.id)
        shown = {piece: f"{row.id}/{_PIECES[piece]}" for form in forms for piece in form.pieces}
        copies |= {name: getattr(evidence, piece) for piece, name in shown.items()}
        table: dict[str, Any] = {piece: f"{layout.FORM_COPIES}/{name}" for piece, name in shown.items()}
        table["seal"] = _seal(matrix, row)
        typed = earlier.get(row.id, {})
        if typed.get("seal", table["seal"]) == table["seal"]:
            table |= {key: value for key, value in typed.items() if key not in _POINTERS}
        table |= {name: row.metrics[name] for name in metrics if name in row.metrics}
        lines += ["", f"[run.{row.id}]", tomli_w.dumps(table).strip()]
        lines += [_blank(name) for name in metrics if name not in table]
    store.replace_folder(layout.FORM_COPIES, copies)
    store.write({layout.FORM: ("\n".join(lines) + "\n").encode() if results else None})


def ingest(store: Store, scenario: Scenario, path: Path) -> tuple[int, list[str]]:
    """Fills the form's metrics. Gives how many it filled, and the values that it would not overwrite."""
    matrix, forms = store.matrix, scenario.of_mode("form")
    metrics = [metric for form in forms for metric in form.metrics]
    kinds = {
        m: kind_of_value(row.metrics[m]) for row in matrix.rows.values() for m in metrics if m in row.metrics
    }
    filled: dict[str, dict[str, Any]] = {}
    left = []
    for run, table in read_table(path, _FormFile).run.items():
        row = matrix.rows.get(run)
        if row is None or not row.is_result:
            raise Refusal(f"{path}: run.{run}: {matrix.name} has no such result. Nothing was ingested.")
        if table.get("seal", _seal(matrix, row)) != _seal(matrix, row):
            raise Refusal(
                f"{path}: run.{run}: it was measured again since this form was made. Score the new form."
            )
        typed = {name: value for name, value in table.items() if name in metrics or name not in _POINTERS}
        for name, value in typed.items():
            place = f"{path}: run.{run}.{name}"
            if name in row.metrics or name in row.unjudged:
                if json.dumps(row.metrics.get(name)) != json.dumps(value, default=str):
                    left.append(
                        f"{place}: already has the value {json.dumps(row.metrics.get(name))}, which stays."
                    )
            elif name not in metrics:
                raise Refusal(
                    f"{place}: not a metric of the form. {suggest(name, metrics)} Nothing was ingested."
                )
            else:
                _check_kind(place, name, value, kinds, scenario)
                filled.setdefault(run, {})[name] = value
    if filled and (problem := rubric_problem(matrix, scenario)):
        raise Refusal(f"{problem} Nothing was ingested.")
    for run, values in filled.items():
        known = matrix.rows[run].metrics | values
        answers = {
            form.name: Answer({m: known[m] for m in form.metrics if m in known})
            for form in forms
            if values.keys() & form.metrics
        }
        files = {
            f"{layout.VALIDATION}/{name}.json": to_json(answer.as_json()) for name, answer in answers.items()
        }
        store.record(scored(matrix.rows[run], scenario, answers), files)
    store.flush()
    return sum(map(len, filled.values())), left


def rubric_problem(matrix: Matrix, scenario: Scenario) -> str | None:
    """Why a form that is partly answered cannot be finished: one metric would mix two rubrics."""
    results = [row for row in matrix.rows.values() if row.is_result]
    changed = changed_forms(matrix, scenario)
    for form in scenario.of_mode("form"):
        if form.name in changed and any(set(form.metrics) - row.metrics.keys() for row in results):
            return (
                f"The rubric or pieces of the {form.name} changed after some runs were scored with it. "
                "Undo the change, or rename its metrics to score every run afresh."
            )
    return None


def _blank(metric: str) -> str:
    """A line to uncomment and complete, with the key quoted as TOML needs it."""
    return "# " + tomli_w.dumps({metric: True}).removesuffix(" true\n")


def _check_kind(place: str, name: str, value: object, kinds: dict[str, str], scenario: Scenario) -> None:
    """An ingested answer is final, so one that no verdict could use is refused now."""
    kind = kind_of_value(value)
    allowed = ["a boolean", "a number", *(["a diagnostic"] if isinstance(value, str) else [])]
    if isinstance(value, str) and value.strip().lower() in ("", "true", "false", "yes", "no"):
        allowed = ["a boolean"]
    if name == scenario.verdict.criterion:
        allowed = ["a boolean", "a number"]
    if name in scenario.verdict.validity:
        allowed = ["a boolean"]
    if kind not in allowed or kinds.setdefault(name, kind) != kind:
        wanted = " or ".join(allowed) if kind not in allowed else f"{kinds[name]}, like the other answers"
        raise Refusal(f"{place}: expected {wanted}, with no quotes, got {value!r}. Nothing was ingested.")


def _seal(matrix: Matrix, row: Row) -> str:
    """Tells a result from a later one under the same id."""
    sessions = [path.name for path in matrix.sessions(row.id)]
    return hashlib.sha256(f"{row.id}/{sessions}".encode()).hexdigest()[:8]
