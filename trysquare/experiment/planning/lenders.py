"""The other matrices that hold a baseline, for a launch whose own matrix has none. Only `read_past` asks."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal
from trysquare.experiment.request import LaunchRequest, Mode
from trysquare.scenario.load import Scenario


def possible_lenders(matrices: Sequence[Matrix], size: int) -> list[Matrix]:
    """The matrices that have a whole baseline of this size, or else the one that has the most of one."""
    whole = [matrix for matrix in matrices if _has_a_whole_baseline(matrix, size)]
    return whole or _with_most_of_a_baseline(matrices)


def _has_a_whole_baseline(matrix: Matrix, size: int) -> bool:
    record = matrix.ledger.baseline
    if record is None or record.repetitions < size:
        return False
    return matrix.ledger.baseline_runs <= {row.id for row in matrix.baseline_rows}


def _with_most_of_a_baseline(matrices: Iterable[Matrix]) -> list[Matrix]:
    """The matrix that saves the most runs, if any does. A rehearsal's few would only age the baseline, or void it."""
    begun = []
    for matrix in matrices:
        if matrix.ledger.baseline and matrix.baseline_rows and not matrix.ledger.has_a_capped_baseline:
            begun.append(matrix)
    return sorted(begun, key=lambda matrix: len(matrix.baseline_rows))[-1:]


def renews_the_baseline(scenario: Scenario, request: LaunchRequest, matrix: Matrix | None) -> bool:
    """Whether this launch or an earlier one overwrote the baseline, which must then not come back."""
    keys = {arm.key for arm in scenario.arms if arm.cell == scenario.reference}
    if matrix and keys & matrix.ledger.reset.keys():
        return True
    return request.mode is Mode.OVERWRITE and request.names_the_reference(scenario)


def last_baseline_launch(matrix: Matrix) -> str:
    return max((row.launched or "" for row in matrix.baseline_rows), default="")


def abandoned_baseline(scenario: Scenario, output: Path) -> Matrix | None:
    """The scenario's newest matrix that has a baseline, under another model or etalon.

    A simulated one is left out: it cost nothing, and a real model is meant to follow it.
    """
    own_sizes = layout.matrices_of(output, scenario).values()
    found = []
    for path in layout.matrices_in(output):
        if path in own_sizes:
            continue
        with suppress(Refusal):
            matrix = Matrix.read(path)
            if matrix.ledger.scenario == scenario.name and matrix.baseline_rows and not matrix.is_simulated:
                found.append(matrix)
    return max(found, key=last_baseline_launch, default=None)
