"""In a grid, the effect of one axis at each setting of the others."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from trysquare.analysis.gaps import Gap, Measure, Sample, with_adjusted_p

Choice = Mapping[str, str]
"""A value for each axis."""


@dataclass(frozen=True)
class Contrast:
    """Two cells that differ on one axis alone. Its gap is that of `gap.cell` to `baseline`."""

    axis: str
    before: str
    after: str
    others: dict[str, str]
    baseline: str
    gap: Gap


def contrasts_of(sample: Sample, criterion: Measure) -> tuple[Contrast, ...]:
    """Each value of an axis is compared with the reference's, or with the first if it is outside the grid."""
    grid = {cell: choice for cell, choice in sample.design.grid.items() if cell in sample.counted}
    origin = grid.get(sample.design.reference) or next(iter(grid.values()), {})
    pairs = [(axis, *pair) for axis in origin for pair in _pairs_along(axis, origin[axis], grid)]
    gaps = with_adjusted_p([sample.gap(baseline, cell, criterion) for _, baseline, cell in pairs])
    return tuple(
        Contrast(axis, origin[axis], grid[cell][axis], _without(axis, grid[cell]), baseline, gap)
        for (axis, baseline, cell), gap in zip(pairs, gaps, strict=True)
    )


def _pairs_along(axis: str, start: str, grid: Mapping[str, Choice]) -> Iterator[tuple[str, str]]:
    """Each cell with another value than `start`, after the cell that has `start` and is otherwise the same."""
    cell_at = {tuple(choice.values()): cell for cell, choice in grid.items()}
    for cell, choice in grid.items():
        baseline = cell_at.get(tuple({**choice, axis: start}.values()))
        if baseline is not None and baseline != cell:
            yield baseline, cell


def _without(axis: str, choice: Choice) -> dict[str, str]:
    return {other: value for other, value in choice.items() if other != axis}
