"""The other sizes of a matrix's experiment. An extension copies runs, so two sizes can hold the very same ones."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.commands import scenario_if_found
from trysquare.archive.files import read_record
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design
from trysquare.errors import Refusal
from trysquare.text import read_text


def sizes_with_a_form(matrix: Path) -> list[Path]:
    """The folders of the other sizes that a person scores."""
    return [size for size in _other_sizes(matrix) if _declares_a_form(size) or _has_an_unrecorded_form(size)]


def has_a_form_at_any_size(matrix: Path) -> bool:
    sizes = [matrix, *_other_sizes(matrix)]
    return any(_declares_a_form(size) or (size / layout.FORM).exists() for size in sizes)


def size_with_an_unrecorded_form(matrix: Path) -> Path | None:
    """The first size, this one included, whose form asks for a metric that its design does not list."""
    for size in (matrix, *_other_sizes(matrix)):
        if _has_an_unrecorded_form(size):
            return size
    return None


def read_sizes_with_a_form(matrix: Matrix) -> Iterator[Matrix]:
    """Reads those other sizes. A damaged one is left out: its own commands and pages tell of the damage."""
    for path in sizes_with_a_form(matrix.path):
        try:
            yield Matrix.read(path)
        except Refusal:
            continue


def both_hold(one: Matrix, other: Matrix, run: str) -> bool:
    """Whether two matrices hold the same result. Its id does not tell, since every size has the same ids."""
    mine, theirs = one.rows.get(run), other.rows.get(run)
    if not (mine and theirs and mine.is_result and theirs.is_result):
        return False
    return (mine.usage, mine.duration, one.label(run)) == (theirs.usage, theirs.duration, other.label(run))


def size_awaiting_its_runs(matrix: Matrix) -> Matrix | None:
    """Another size whose form still asks about a run that this matrix holds too."""
    for other in read_sizes_with_a_form(matrix):
        assert other.design
        asked = set(other.design.form_metrics)
        is_smaller = other.ledger.repetitions < matrix.ledger.repetitions
        for run in other.awaiting_form:
            if not both_hold(matrix, other, run):
                continue
            # Nobody goes back to the smaller form for what the extension's own form has answered.
            if not (is_smaller and asked <= matrix.rows[run].metrics.keys()):
                return other
    return None


def _other_sizes(matrix: Path) -> Iterator[Path]:
    matrix = matrix.resolve()
    experiment = matrix.name.rpartition("_n")[0]
    for other in sorted(matrix.parent.iterdir()):
        if other != matrix and layout.size_of(other) and other.name.rpartition("_n")[0] == experiment:
            yield other


def _declares_a_form(matrix: Path) -> bool:
    with suppress(Refusal):
        return bool(read_record(matrix / layout.DESIGN, Design).form_metrics)
    return False


def _has_an_unrecorded_form(matrix: Path) -> bool:
    """Whether its form asks for a metric that its design does not list.

    An earlier release recorded a form that was added to a finished matrix only at its first answer. A form that
    was withdrawn leaves the same files, so only the scenario tells the two apart.
    """
    if not (matrix / layout.FORM).is_file():
        return False
    with suppress(Refusal):
        recorded = read_record(matrix / layout.DESIGN, Design).form_metrics
        scenario = scenario_if_found(matrix, None, None)
        if scenario is None:
            return False
        text = read_text(matrix / layout.FORM)
        for form in scenario.forms:
            for metric in form.metrics:
                if metric not in recorded and re.search(rf'\b{re.escape(metric)}"? *=', text):
                    return True
    return False
