"""The form: taking a person's answers from it, and writing it.

It is written shuffled, with no cell or run id, and over nothing that they typed.
"""

import hashlib
import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from trysquare.analysis.gaps import COMPARABLE, MetricKind, kind_of_value
from trysquare.analysis.status import runs_given_away
from trysquare.archive import layout
from trysquare.archive.commands import matrix_command, project_folder
from trysquare.archive.files import to_json, write
from trysquare.archive.inputs import changed_forms
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.archive.sizes import both_hold, read_sizes_with_a_form
from trysquare.archive.store import Store
from trysquare.command_lines import typed_in
from trysquare.errors import Refusal, suggest
from trysquare.scenario.load import Scenario
from trysquare.scenario.task import Task
from trysquare.scenario.validators import Validator
from trysquare.scoring.answer import Answer, evidence_of, scored
from trysquare.scoring.form_file import (
    INSTRUCTION,
    FormEntry,
    FormFile,
    read_form,
    spell_entry,
    spell_instruction,
)
from trysquare.text import printable

_LIKE_A_BOOLEAN = re.compile(r"\s*(true|false|yes|no)?\s*", re.IGNORECASE)
_LIKE_A_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*(e[-+]?\d+|\s*%|\s*/\s*\d+)?\s*", re.IGNORECASE)


class Labels:
    """A matrix's results by the names that a person sees, in the order of those names, which is a shuffle."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        by_label = {matrix.label(row.id): row for row in matrix.results}
        self.rows = dict(sorted(by_label.items()))

    def find(self, name: str, entry: FormEntry) -> str | None:
        """The label of the result that a form's entry is about, if it still stands."""
        if name in self.rows:
            return name
        row = self._matrix.rows.get(name)
        if row and row.is_result and entry.seal in (None, _seal(self._matrix, row)):
            return self._matrix.label(name)
        return None


def metrics_of(scenario: Scenario) -> list[str]:
    metrics: list[str] = []
    for form in scenario.forms:
        metrics += form.metrics
    return metrics


def ingest(store: Store, scenario: Scenario, path: Path) -> tuple[int, list[str]]:
    """Fills the form's metrics. Gives how many it filled, and why it left each answer that it left."""
    matrix = store.matrix
    metrics = metrics_of(scenario)
    labels = Labels(matrix)
    kinds = _kinds_so_far(matrix, metrics)
    filled: dict[str, dict[str, Any]] = {}
    left = []
    for run, entry in read_form(path, metrics).entries.items():
        label = labels.find(run, entry)
        if not label:
            if entry.answers or entry.unclear:
                left.append(
                    f"{path}: run.{run}: {matrix.name} has no such result. "
                    "It was measured again since this form was made, or is another matrix's."
                )
            continue
        row = labels.rows[label]
        settled = _settled(row, metrics)
        for name, typed in entry.unclear.items():
            if name not in settled:
                raise Refusal(
                    f"{path}: run.{run}.{name}: expected one value (true, false, a number, or text in "
                    f"quotes), got {typed}. Nothing was ingested."
                )
        for name, value in entry.answers.items():
            place = f"{path}: run.{run}.{name}"
            if name in settled:
                stays = json.dumps(settled[name])
                if stays != json.dumps(value, default=str):
                    left.append(f"{place}: already has the value {stays}, and a form never overwrites one.")
            elif name not in metrics:
                raise Refusal(
                    f"{place}: not a metric of the form. {suggest(name, metrics)} "
                    "Start a note with #. Nothing was ingested."
                )
            else:
                _check_kind(place, name, value, kinds, scenario)
                filled.setdefault(row.id, {})[name] = value
    problem = rubric_problem(matrix, scenario) if filled else None
    if problem:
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
    others = read_sizes_with_a_form(matrix) if forms else ()
    for other in others:
        for run, source in other.rows.items():
            row = store.rows.get(run)
            if row is None or row.task not in scenario.tasks:
                continue
            settled = _settled(row, metrics_of(scenario))
            given = _answers_to(forms, source)
            values = {name: value for name, value in given.items() if name not in settled}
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
    changed = changed_forms(matrix, scenario)
    for form in scenario.forms:
        if form.name in changed and any(set(form.metrics) - row.metrics.keys() for row in matrix.results):
            return (
                f"The rubric or pieces of the {form.name} changed after some runs were scored with it. "
                "Undo the change, or rename its metrics to score every run afresh."
            )
    return None


def _settled(row: Row, metrics: list[str]) -> dict[str, Any]:
    """The values that no form may replace. Format 1 took "7" as text, and such an answer can be given again."""
    settled: dict[str, Any] = dict.fromkeys(row.unjudged)
    for name, value in row.metrics.items():
        if not (name in metrics and _meant_as(value)):
            settled[name] = value
    return settled


def _kinds_so_far(matrix: Matrix, metrics: list[str]) -> dict[str, MetricKind]:
    """The kind of value that each of the form's metrics has been answered with."""
    kinds = {}
    for row in matrix.rows.values():
        settled = _settled(row, metrics)
        for name in metrics:
            if settled.get(name) is not None:
                kinds[name] = kind_of_value(settled[name])
    return kinds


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
    if name in scenario.verdict.booleans:
        allowed = [MetricKind.BOOLEAN]
    elif meant := _meant_as(value):
        allowed = [meant]
    elif isinstance(value, str) and name != scenario.verdict.criterion:
        allowed = [MetricKind.DIAGNOSTIC]
    else:
        allowed = [*COMPARABLE]
    if kind not in allowed:
        wanted = " or ".join(allowed)
    elif kinds.setdefault(name, kind) != kind:
        wanted = f"{kinds[name]}, like the other answers"
    else:
        return
    raise Refusal(f"{place}: expected {wanted}, with no quotes, got {value!r}. Nothing was ingested.")


def _record(store: Store, scenario: Scenario, row: Row, values: dict[str, Any]) -> None:
    known = row.metrics | values
    answers, files = {}, {}
    for form in scenario.forms:
        if values.keys() & form.metrics:
            answer = Answer({name: known[name] for name in form.metrics if name in known})
            answers[form.name] = answer
            files[f"{layout.VALIDATION}/{form.name}.json"] = to_json(answer.as_json())
    store.record(scored(row, scenario.validators, scenario.tasks[row.task], answers), files)


def _seal(matrix: Matrix, row: Row) -> str:
    """How a format-1 form told a result from a later one under the same id."""
    sessions = [path.name for path in matrix.sessions(row.id)]
    return hashlib.sha256(f"{row.id}/{sessions}".encode()).hexdigest()[:8]


_FORMAT_1_INSTRUCTION = "# Score each run, then: trysquare form --ingest"


class UnreadableForm(Refusal):
    """The form in the matrix does not parse, so it is not written over."""


def write_form(store: Store, scenario: Scenario) -> list[str]:
    """Writes `form.toml` and the copies it points at. Gives what the operator must be told."""
    matrix, metrics, path = store.matrix, metrics_of(scenario), store.path / layout.FORM
    try:
        earlier = read_form(path, metrics) if path.exists() else FormFile()
    except Refusal as refusal:
        advice = "The form is left as it is. Mend it, or move it away to get a new one."
        raise UnreadableForm(f"{refusal}\n{advice}") from None
    labels, instructions = Labels(matrix), _instructions(store, scenario)
    entries = _carried(earlier, labels)
    notes = _notes(earlier, scenario)
    lines = [*instructions, *notes]
    copies: dict[str, bytes] = {}
    for label, row in labels.rows.items():
        evidence = evidence_of(matrix, row.id)
        pointers = {}
        for form in scenario.forms:
            for piece in form.pieces:
                pointers[piece] = f"{layout.FORM_COPIES}/{label}/{layout.PIECES[piece]}"
                copies[pointers[piece]] = getattr(evidence, piece)
        entry = entries.get(label, FormEntry())
        ingested = {name: row.metrics[name] for name in metrics if name in row.metrics}
        entry = replace(entry, answers=entry.answers | ingested)
        lines += ["", *spell_entry(label, pointers, entry, metrics)]

    warnings = _set_aside_copies(store, copies, scenario.config.workdir / "replaced")
    if not _carries_whole(earlier, entries, instructions) or (notes and not labels.rows):
        kept = f"form-earlier-{_digest(path.read_bytes())}.toml"
        store.write({kept: path.read_bytes()})
        warnings.append(f"The form as it was, with all that was typed in it, is kept as {store.path / kept}")
    store.write({**copies, layout.FORM: ("\n".join(lines) + "\n").encode() if labels.rows else None})
    return warnings


def _instructions(store: Store, scenario: Scenario) -> list[str]:
    with typed_in(project_folder(store.path)):
        ingest = matrix_command("form", store.path, "--ingest", store.path / layout.FORM, scenario=scenario)
    lines = [
        "Under each run, complete each line that ends in =, with true, false or a number, and no quotes.",
        "Its # may stay or go. Any other line that starts with # is a note of your own.",
        "Then, in the project's folder:",
        f"  {ingest}",
    ]
    return [spell_instruction(line) for line in (*lines, *_rubric(scenario))]


def _rubric(scenario: Scenario) -> list[str]:
    lines = []
    for form in scenario.forms:
        lines += form.rubric.strip().splitlines()
    return lines


def _notes(earlier: FormFile, scenario: Scenario) -> list[str]:
    """What a person typed above the runs. Format 1 did not mark its own lines there."""
    ours = {_FORMAT_1_INSTRUCTION}
    for line in _rubric(scenario):
        ours.add(f"# {printable(line)}".rstrip())
    return [line for line in earlier.preamble if not _is_instruction(line) and line not in ours]


def _is_instruction(line: str) -> bool:
    return line.startswith(INSTRUCTION.rstrip())


def _carried(earlier: FormFile, labels: Labels) -> dict[str, FormEntry]:
    """The earlier entries whose results still stand, by label."""
    carried = {}
    for name, entry in earlier.entries.items():
        label = labels.find(name, entry)
        if label:
            carried[label] = entry if _stands_alone(entry) else replace(entry, typed=[])
    return carried


def _stands_alone(entry: FormEntry) -> bool:
    """Whether the typed lines mean the same under any heading: they open no table of their own."""
    try:
        values = tomllib.loads("\n".join(entry.typed)).values()
    except ValueError:
        return False
    return not any(isinstance(value, dict) for value in values)


def _carries_whole(earlier: FormFile, carried: Mapping[str, FormEntry], instructions: list[str]) -> bool:
    """Whether the new form holds, in its place, all that a person may have typed in the earlier one."""
    for line in earlier.preamble:
        if _is_instruction(line) and line not in instructions:
            return False
    for name, entry in earlier.entries.items():
        if entry.typed and carried.get(name) != entry:
            return False
    return earlier.by_line


def _set_aside_copies(store: Store, copies: Mapping[str, bytes], aside: Path) -> list[str]:
    """Clears away the copies that are out of date. Files of a person's own stay.

    A copy that is like no new one may hold their notes, or a secret since removed from its run, so it
    is kept outside the archive.
    """
    outdated = {}
    for file_name in layout.PIECES.values():
        for path in store.path.glob(f"{layout.FORM_COPIES}/*/{file_name}"):
            name, data = path.relative_to(store.path).as_posix(), path.read_bytes()
            if data != copies.get(name):
                outdated[name] = data
    current = set(copies.values())
    unlike = {name: data for name, data in outdated.items() if data not in current}
    warnings = []
    if unlike:
        folder = aside / f"{store.path.name[:150]}-form-{_digest(repr(unlike).encode())}"
        for name, data in unlike.items():
            write(folder / name, data)
        warnings.append(
            f"Copies that differ from their runs, edited or out of date, are set aside in {folder}"
        )
    for name in outdated:
        path = store.path / name
        path.unlink()
        if not any(path.parent.iterdir()):
            path.parent.rmdir()
    return warnings


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]
