"""Writing the form that a person fills: shuffled, with no cell or run id, and over nothing that they typed."""

import hashlib
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.commands import matrix_command, project_folder
from trysquare.archive.files import write
from trysquare.archive.store import Store
from trysquare.command_lines import typed_in
from trysquare.errors import Refusal
from trysquare.scenario.load import Scenario
from trysquare.scoring.evidence import evidence_of
from trysquare.scoring.form import Labels, metrics_of
from trysquare.scoring.form_file import (
    INSTRUCTION,
    PIECES,
    FormEntry,
    FormFile,
    read_form,
    spell_entry,
    spell_instruction,
)
from trysquare.text import printable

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
        pieces = (piece for form in scenario.forms for piece in form.pieces)
        pointers = {piece: f"{layout.FORM_COPIES}/{label}/{PIECES[piece]}" for piece in pieces}
        copies |= {name: getattr(evidence, piece) for piece, name in pointers.items()}
        entry = entries.get(label, FormEntry())
        ingested = {name: row.metrics[name] for name in metrics if name in row.metrics}
        lines += [
            "",
            *spell_entry(label, pointers, replace(entry, answers=entry.answers | ingested), metrics),
        ]

    warnings = list(_set_aside_copies(store, copies, scenario.config.workdir / "replaced"))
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
    return [line for form in scenario.forms for line in form.rubric.strip().splitlines()]


def _notes(earlier: FormFile, scenario: Scenario) -> list[str]:
    """What a person typed above the runs. Format 1 did not mark its own lines there."""
    ours = {_FORMAT_1_INSTRUCTION, *(f"# {printable(line)}".rstrip() for line in _rubric(scenario))}
    return [line for line in earlier.preamble if not _is_instruction(line) and line not in ours]


def _is_instruction(line: str) -> bool:
    return line.startswith(INSTRUCTION.rstrip())


def _carried(earlier: FormFile, labels: Labels) -> dict[str, FormEntry]:
    """The earlier entries whose results still stand, by label."""
    carried = {}
    for name, entry in earlier.entries.items():
        if label := labels.find(name, entry):
            carried[label] = entry if _stands_alone(entry) else replace(entry, typed=[])
    return carried


def _stands_alone(entry: FormEntry) -> bool:
    """Whether the typed lines mean the same under any heading: they open no table of their own."""
    try:
        return not any(isinstance(value, dict) for value in tomllib.loads("\n".join(entry.typed)).values())
    except ValueError:
        return False


def _carries_whole(earlier: FormFile, carried: Mapping[str, FormEntry], instructions: list[str]) -> bool:
    """Whether the new form holds, in its place, all that a person may have typed in the earlier one."""
    typed = {name: entry for name, entry in earlier.entries.items() if entry.typed}
    return (
        earlier.by_line
        and all(line in instructions for line in earlier.preamble if _is_instruction(line))
        and all(carried.get(name) == entry for name, entry in typed.items())
    )


def _set_aside_copies(store: Store, copies: Mapping[str, bytes], aside: Path) -> Iterator[str]:
    """Clears away the copies that are out of date. Files of a person's own stay.

    A copy that is like no new one may hold their notes, or a secret since removed from its run, so it
    is kept outside the archive.
    """
    paths = (path for name in PIECES.values() for path in store.path.glob(f"{layout.FORM_COPIES}/*/{name}"))
    found = {path.relative_to(store.path).as_posix(): path.read_bytes() for path in paths}
    outdated, current = [name for name in found if found[name] != copies.get(name)], set(copies.values())
    if unlike := {name: found[name] for name in outdated if found[name] not in current}:
        folder = aside / f"{store.path.name[:150]}-form-{_digest(repr(unlike).encode())}"
        for name, data in unlike.items():
            write(folder / name, data)
        yield f"Copies that differ from their runs, edited or out of date, are set aside in {folder}"
    for path in (store.path / name for name in outdated):
        path.unlink()
        if not any(path.parent.iterdir()):
            path.parent.rmdir()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]
