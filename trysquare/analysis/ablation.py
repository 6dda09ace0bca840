"""What removing each section of a file did."""

from collections.abc import Sequence
from dataclasses import dataclass

from trysquare.analysis.gaps import Gap, Measure, Sample, with_adjusted_p
from trysquare.scenario.arm import Cut

_TOKENS = ("in", "cached", "out")


@dataclass(frozen=True)
class Removal:
    cell: str
    cut: Cut
    gaps: tuple[Gap, ...]
    """To the cell that has the whole file: on the criterion, then on the tokens."""


def removals_of(sample: Sample, measures: Sequence[Measure], known: Sequence[Gap]) -> tuple[Removal, ...]:
    """`known` are the gaps to the reference. Where they are the ones wanted, both tables show the same p."""
    matrix, wanted = sample.matrix, [measures[-1], *(each for each in measures[:-1] if each.name in _TOKENS)]
    # A cell that is no longer declared may have been cut from another version of the file.
    declared = (arm for key, arm in matrix.arms.items() if key not in matrix.ledger.stale)
    cuts = {arm.cell: cut for arm in declared if (cut := arm.settings.without) and cut.cell in matrix.cells}
    if any(cut.cell != sample.design.reference for cut in cuts.values()):
        known = with_adjusted_p(
            [sample.gap(cut.cell, cell, each) for cell, cut in cuts.items() for each in wanted]
        )
    gaps = {(gap.cell, gap.measure): gap for gap in known}
    return tuple(Removal(cell, cut, tuple(gaps[cell, each] for each in wanted)) for cell, cut in cuts.items())
