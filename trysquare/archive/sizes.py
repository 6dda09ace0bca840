"""The other sizes of a matrix's experiment. An extension copies runs, so two sizes can hold the very same ones."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.files import read_record
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design
from trysquare.errors import Refusal


def sizes_with_a_form(matrix: Path) -> list[Path]:
    """The folders of the other sizes that a person scores."""
    matrix = matrix.resolve()
    experiment = matrix.name.rpartition("_n")[0]
    found = []
    for other in sorted(matrix.parent.iterdir()):
        if other != matrix and layout.size_of(other) and other.name.rpartition("_n")[0] == experiment:
            with suppress(Refusal):
                if read_record(other / layout.DESIGN, Design).form_metrics:
                    found.append(other)
    return found


def read_sizes_with_a_form(matrix: Matrix) -> Iterator[Matrix]:
    """A damaged one is left out. Its own commands and pages tell of the damage."""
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
        awaited = [run for run in other.awaiting_form if both_hold(matrix, other, run)]
        if other.ledger.repetitions < matrix.ledger.repetitions:
            # Nobody goes back to the smaller form for what the extension's own form has answered.
            asked = set(other.design.form_metrics)
            awaited = [run for run in awaited if not asked <= matrix.rows[run].metrics.keys()]
        if awaited:
            return other
    return None
