"""Taking a person's answers from a filled form."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from trysquare.analysis.blindness import runs_given_away
from trysquare.analysis.kinds import COMPARABLE, MetricKind, kind_of_value
from trysquare.archive import layout
from trysquare.archive.files import to_json
from trysquare.archive.inputs import changed_forms
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.archive.sizes import both_hold, read_sizes_with_a_form
from trysquare.archive.store import Store
from trysquare.errors import Refusal, suggest
from trysquare.scenario.load import Scenario
from trysquare.scenario.task import Task
from trysquare.scenario.validators import Validator
from trysquare.scoring.answer import Answer
from trysquare.scoring.form_file import FormEntry, read_form
from trysquare.scoring.rows import scored

_LIKE_A_BOOLEAN = re.compile(r"\s*(true|false|yes|no)?\s*", re.IGNORECASE)
_LIKE_A_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*(e[-+]?\d+|\s*%|\s*/\s*\d+)?\s*", re.IGNORECASE)


class Labels:
    """A matrix's results by the names that a scorer sees, in the order of those names, which is a shuffle."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        results = (row for row in matrix.rows.values() if row.is_result)
        self.rows = dict(sorted((matrix.label(row.id), row) for row in results))

    def find(self, name: str, entry: FormEntry) -> str | None:
        """The label of the result that a form's entry is about, if it still stands."""
        if name in self.rows:
            return name
        row = self._matrix.rows.get(name)
        if row and row.is_result and entry.seal in (None, _seal(self._matrix, row)):
            return self._matrix.label(name)
        return None


def metrics_of(scenario: Scenario) -> list[str]:
    return [metric for form in scenario.forms for metric in form.metrics]


def ingest(store: Store, scenario: Scenario, path: Path) -> tuple[int, list[str]]:
    """Fills the form's metrics. Gives how many it filled, and why it left each answer that it left."""
    matrix, metrics = store.matrix, metrics_of(scenario)
    labels, filled, left = Labels(matrix), dict[str, dict[str, Any]](), []
    kinds = {
        name: kind_of_value(value)
        for row in matrix.rows.values()
        for name, value in _settled(row, metrics).items()
        if name in metrics and value is not None
    }
    for run, entry in read_form(path, metrics).entries.items():
        if not (label := labels.find(run, entry)):
            if entry.answers or entry.unclear:
                left.append(
                    f"{path}: run.{run}: {matrix.name} has no such result. "
                    "It was measured again since this form was made, or is another matrix's."
                )
            continue
        row = labels.rows[label]
        settled = _settled(row, metrics)
        if unclear := [name for name in entry.unclear if name not in settled]:
            raise Refusal(
                f"{path}: run.{run}.{unclear[0]}: expected one value (true, false, a number, or text in "
                f"quotes), got {entry.unclear[unclear[0]]}. Nothing was ingested."
            )
        for name, value in entry.answers.items():
            place = f"{path}: run.{run}.{name}"
            if name in settled:
                if (stays := json.dumps(settled[name])) != json.dumps(value, default=str):
                    left.append(f"{place}: already has the value {stays}, and a form never overwrites one.")
            elif name not in metrics:
                raise Refusal(
                    f"{place}: not a metric of the form. {suggest(name, metrics)} "
                    "Start a note with #. Nothing was ingested."
                )
            else:
                _check_kind(place, name, value, kinds, scenario)
                filled.setdefault(row.id, {})[name] = value
    if filled and (problem := rubric_problem(matrix, scenario)):
        raise Refusal(f"{problem} Nothing was ingested.")
    given_away = runs_given_away(matrix.rows.values(), metrics)
    for run, values in filled.items():
        row = matrix.rows[run]
        _record(store, scenario, row.but(answered_late=row in given_away), values)
    store.flush()
    return sum(map(len, filled.values())), left


def carry_answers(store: Store, scenario: Scenario) -> int:
    """Takes the answers that were given in another size of the experiment about the same runs. Gives how many."""
    matrix = store.matrix
    changed = changed_forms(matrix, scenario)
    forms = [form for form in scenario.forms if form.name not in changed]
    carried = 0
    for other in read_sizes_with_a_form(matrix) if forms else ():
        for run, source in other.rows.items():
            row = store.rows.get(run)
            if row is None or row.task not in scenario.tasks:
                continue
            settled = _settled(row, metrics_of(scenario))
            values = {
                name: value for name, value in _answers_to(forms, source).items() if name not in settled
            }
            if values and both_hold(matrix, other, run):
                _record(store, scenario, row.but(answered_late=source.answered_late), values)
                carried += len(values)
    store.flush()
    return carried


def _answers_to(forms: list[Validator], row: Row) -> dict[str, Any]:
    """A row's answers to these forms, less those that were given under another rubric."""
    answers = {}
    for form in forms:
        if row.scored_by.get(form.name) == form.digest(Task(None)):
            for name in form.metrics:
                if name in row.metrics and not _meant_as(row.metrics[name]):
                    answers[name] = row.metrics[name]
    return answers


def rubric_problem(matrix: Matrix, scenario: Scenario) -> str | None:
    """Why a form that is partly answered cannot be finished: one metric would mix two rubrics."""
    results = [row for row in matrix.rows.values() if row.is_result]
    changed = changed_forms(matrix, scenario)
    for form in scenario.forms:
        if form.name in changed and any(set(form.metrics) - row.metrics.keys() for row in results):
            return (
                f"The rubric or pieces of the {form.name} changed after some runs were scored with it. "
                "Undo the change, or rename its metrics to score every run afresh."
            )
    return None


def _settled(row: Row, metrics: list[str]) -> dict[str, Any]:
    """The values that no form may replace. Format 1 took "7" as text, and such an answer can be given again."""
    return dict.fromkeys(row.unjudged) | {
        name: value for name, value in row.metrics.items() if not (name in metrics and _meant_as(value))
    }


def _meant_as(value: object) -> MetricKind | None:
    """The kind of value that a text spells, if its quotes are a slip."""
    if not isinstance(value, str):
        return None
    if _LIKE_A_BOOLEAN.fullmatch(value):
        return MetricKind.BOOLEAN
    return MetricKind.NUMBER if _LIKE_A_NUMBER.fullmatch(value) else None


def _check_kind(
    place: str, name: str, value: object, kinds: dict[str, MetricKind], scenario: Scenario
) -> None:
    """An ingested answer is final, so one that no verdict could use is refused now."""
    kind = kind_of_value(value)
    if name in scenario.verdict.validity:
        allowed = [MetricKind.BOOLEAN]
    elif meant := _meant_as(value):
        allowed = [meant]
    elif isinstance(value, str) and name != scenario.verdict.criterion:
        allowed = [MetricKind.DIAGNOSTIC]
    else:
        allowed = [*COMPARABLE]
    if kind not in allowed or kinds.setdefault(name, kind) != kind:
        wanted = " or ".join(allowed) if kind not in allowed else f"{kinds[name]}, like the other answers"
        raise Refusal(f"{place}: expected {wanted}, with no quotes, got {value!r}. Nothing was ingested.")


def _record(store: Store, scenario: Scenario, row: Row, values: dict[str, Any]) -> None:
    known = row.metrics | values
    answers = {
        form.name: Answer({m: known[m] for m in form.metrics if m in known})
        for form in scenario.forms
        if values.keys() & form.metrics
    }
    files = {f"{layout.VALIDATION}/{name}.json": to_json(each.as_json()) for name, each in answers.items()}
    store.record(scored(row, scenario, answers), files)


def _seal(matrix: Matrix, row: Row) -> str:
    """How a format-1 form told a result from a later one under the same id."""
    sessions = [path.name for path in matrix.sessions(row.id)]
    return hashlib.sha256(f"{row.id}/{sessions}".encode()).hexdigest()[:8]
