"""Every figure of a synthesis. Each page and table is rendered from this, never from another rendering."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from trysquare.analysis.bounds import Margin
from trysquare.analysis.comparison import Comparison
from trysquare.analysis.gaps import Gap, Measure, Sample, with_adjusted_p
from trysquare.analysis.verdict import Estimate
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design, Row
from trysquare.scenario.arm import Cut

# MERGED What removing each section of a file did.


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


# MERGED In a grid, the effect of one axis at each setting of the others.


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


@dataclass(frozen=True)
class Score:
    """The ids of the runs where a boolean metric was true, and of those that could be judged on it."""

    true: tuple[str, ...]
    judged: tuple[str, ...]


@dataclass(frozen=True)
class TaskFigure:
    """The criterion for one cell on one task. It carries no verdict."""

    runs: tuple[str, ...]
    value: float | None
    gap: float | None


@dataclass(frozen=True)
class CellReport:
    name: str
    description: str
    setup: str
    """The agent, the model that answered and the thinking level."""
    valid: int
    counted: tuple[Row, ...]
    """The runs that the verdict rests on: valid, and passing `validity`."""
    removed: dict[str, int]
    """How many runs each validity condition removed."""
    unjudged: int
    """How many of the counted runs have no value for the criterion."""
    discarded: int
    """How many attempts were discarded after real work."""
    scores: dict[str, Score]
    costs: dict[str, Estimate | None]
    price_of_success: float | None
    by_task: dict[str, TaskFigure]


@dataclass(frozen=True)
class Notice:
    """Something a reader must know before quoting the figures."""

    kind: str
    text: str


@dataclass(frozen=True)
class Objection:
    """A reason why the gate gives no decision."""

    kind: str
    text: str
    fix: str = ""
    cell: str | None = None
    """The cell whose runs it is about, or None if it is about the whole matrix."""
    detail: str = ""
    """An error as it was raised. It may name this machine's paths, so only the terminal shows it."""


@dataclass(frozen=True)
class ScenarioCheck:
    """How a matrix stands to its scenario today, which the archive alone cannot tell."""

    cells: tuple[str, ...]
    """Those that the scenario declares."""
    objections: tuple[Objection, ...]
    unseen_changes: dict[str, list[str]] = field(default_factory=dict)
    """For each cell, the changes in its source that never reach its agent."""
    without_source: tuple[str, ...] = ()
    """The cells whose agent files could not be compared with their source, since it is gone."""


@dataclass(frozen=True)
class Report:
    matrix: Matrix
    design: Design
    cells: tuple[CellReport, ...]
    rates: tuple[str, ...]
    """The declared metrics that are booleans: the columns of the score table."""
    others: dict[str, str]
    """The other declared metrics, each with what it is instead."""
    measures: tuple[Measure, ...]
    """The columns of the gap table. The criterion is the last."""
    gaps: tuple[Gap, ...]
    margin: Margin | None
    comparisons: tuple[Comparison, ...]
    """One for each cell but the reference."""
    contrasts: tuple[Contrast, ...]
    ablation: tuple[Removal, ...]
    scenario_check: ScenarioCheck | None = None
    """None in a report that rests on the archive alone, as the archived synthesis does."""

    @property
    def title(self) -> str:
        return self.design.title or self.matrix.ledger.scenario

    @property
    def reference(self) -> str:
        return self.design.reference

    @property
    def criterion(self) -> Measure:
        return self.measures[-1]

    @property
    def costs(self) -> list[Measure]:
        return [measure for measure in self.measures if measure.has_a_level]

    @property
    def price(self) -> Measure | None:
        return next((measure for measure in self.costs if measure.unit == "price"), None)

    @property
    def tasks(self) -> list[str]:
        return [task for task in self.matrix.tasks if task is not None]

    def worse_tasks(self, cell: str) -> dict[str, float]:
        """The tasks whose gap lies on the margin's side, with that gap, the worst first."""
        by_task = next(each.by_task for each in self.cells if each.name == cell)
        gaps = {task: figure.gap or 0 for task, figure in by_task.items()}
        worse = [task for task, gap in gaps.items() if self.margin and self.margin.is_harm(gap)]
        return {task: gaps[task] for task in sorted(worse, key=lambda task: -abs(gaps[task]))}

    def uncompared_tasks(self, cell: str) -> list[str]:
        """The declared tasks that a cell's gap leaves out, since it or the reference has no run that counts."""
        ledger = self.matrix.ledger
        declared = {entry.task for entry in ledger.runs.values() if entry.arm not in ledger.stale}
        by_task = next((each.by_task for each in self.cells if each.name == cell), {})
        return [task for task, figure in by_task.items() if task in declared and figure.gap is None]

    def gaps_on(self, measure: Measure) -> list[Gap]:
        return [gap for gap in self.gaps if gap.measure == measure]
