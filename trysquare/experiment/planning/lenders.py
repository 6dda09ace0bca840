"""The other matrices that hold a baseline, for a launch whose own matrix has none."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal
from trysquare.experiment.request import LaunchRequest, Mode
from trysquare.scenario.load import Scenario


def best_lender(matrices: Iterable[Matrix], size: int, cell: str | None = None) -> Matrix | None:
    """The newest matrix with a whole baseline of this size, or else the one that has the most of one.

    With `cell`, only a baseline of that name counts. A rehearsal's few runs would only age a larger one, or void it.
    """
    whole, begun = [], []
    for matrix in matrices:
        ledger, measured = matrix.ledger, {row.id for row in matrix.baseline_rows}
        if not (ledger.baseline and measured) or cell not in (None, ledger.baseline.cell):
            continue
        if ledger.baseline.repetitions >= size and ledger.baseline_runs <= measured:
            whole.append(matrix)
        elif not ledger.has_a_capped_baseline:
            begun.append(matrix)
    if whole:
        return max(whole, key=last_baseline_launch)
    return max(reversed(begun), key=lambda matrix: len(matrix.baseline_rows), default=None)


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
