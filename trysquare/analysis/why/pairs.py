"""For each task, the runs that are worth reading side by side."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from trysquare.analysis.report import Report
from trysquare.archive.records import Row


@dataclass(frozen=True)
class Pair:
    """Two runs of a task that differ on the criterion. One at least is `cell`'s, and any other the reference's."""

    cell: str
    worse: Row
    better: Row


@dataclass(frozen=True)
class TaskOutcome:
    """`pairs` start with that of the cell that is furthest from the reference on this task."""

    task: str | None
    runs: int
    true: int
    """How many of the runs have a criterion that is true, or not zero."""
    shared_value: float | None
    """The criterion's value, if every run has the same. The task then tells nothing about the cells."""
    pairs: list[Pair]

    @property
    def tells_nothing(self) -> bool:
        return self.shared_value is not None


def task_outcomes(report: Report) -> list[TaskOutcome]:
    return [_outcome(report, task) for task in report.matrix.tasks]


def _outcome(report: Report, task: str | None) -> TaskOutcome:
    values = {
        row.id: value
        for cell in report.cells
        for row in cell.counted
        if row.task == task and (value := report.criterion.of(row)) is not None
    }
    direction = -1 if report.design.better == "lower" else 1
    judged = {cell.name: [row for row in cell.counted if row.id in values] for cell in report.cells}
    is_uniform = len(values) > 1 and len(set(values.values())) == 1
    pairs = _pairs(judged, report.reference, lambda row: direction * values[row.id])
    return TaskOutcome(
        task=task,
        runs=len(values),
        true=sum(map(bool, values.values())),
        shared_value=min(values.values()) if is_uniform else None,
        pairs=list(pairs),
    )


def _pairs(judged: dict[str, list[Row]], reference: str, merit: Callable[[Row], float]) -> Iterator[Pair]:
    def mean(rows: Sequence[Row]) -> float:
        return sum(map(merit, rows)) / len(rows)

    cells = {cell: rows for cell, rows in judged.items() if rows}
    gaps = {cell: mean(rows) - mean(cells.get(reference, rows)) for cell, rows in cells.items()}
    for cell in sorted(cells, key=lambda cell: (-abs(gaps[cell]), cell == reference)):
        own, others = cells[cell], cells.get(reference, cells[cell])
        # The pair points the way that the cell's gap does.
        behind, ahead = (others, own) if gaps[cell] >= 0 else (own, others)
        pair = Pair(cell, min(behind, key=merit), max(ahead, key=merit))
        if merit(pair.worse) < merit(pair.better):
            yield pair
