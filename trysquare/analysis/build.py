"""From a matrix's rows to its `Report`."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from trysquare.analysis.report import CellReport, Gap, Measure, Report, Score, TaskFigure
from trysquare.analysis.stats import verdict
from trysquare.analysis.stats.resample import Resampling, summarise
from trysquare.analysis.withheld import withheld
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design, Row
from trysquare.errors import Refusal, suggest
from trysquare.text import count, one_line

_COST_NAMES = ("in", "cached", "out", "turns", "duration", "price")


class Withheld(Refusal):
    """The matrix can be read, and it may not be published as it stands."""


def build_report(matrix: Matrix, reference: str | None = None) -> Report:
    """Refuses a matrix that may not be published."""
    if (reason := withheld(matrix)) or matrix.design is None:
        raise Withheld(reason)
    design = matrix.design.but(reference=reference or matrix.design.reference)
    if design.reference not in matrix.cells:
        raise Refusal(
            f'the reference "{design.reference}" is not a cell. {suggest(design.reference, matrix.cells)}'
        )
    valid = sorted(
        (row for row in matrix.rows.values() if row.state == "valid"), key=lambda row: row.repetition
    )
    kinds = {metric: kind_of(metric, valid) for metric in design.metrics}
    measures = _measures(design, valid, kinds)
    by_cell: dict[str, list[Row]] = {cell: [] for cell in matrix.cells}
    for row in valid:
        by_cell[row.cell].append(row)
    counted = {cell: counted_runs(rows, design.validity) for cell, rows in by_cell.items()}
    if not any(counted.values()):
        raise Withheld(
            f"no run is left for a verdict: of {count(len(valid), 'valid run')}, "
            f"{removals(_removed(valid, design))}. Check that verdict.validity suits this task."
        )
    resampling = Resampling(design.draws, design.seed)
    rates = tuple(metric for metric, kind in kinds.items() if kind == "a boolean")
    cells = tuple(
        CellReport(
            name=cell,
            description=design.cells.get(cell, ""),
            setup=_setup(matrix, rows),
            counted=tuple(counted[cell]),
            removed=_removed(rows, design),
            scores={metric: score_of(metric, rows) for metric in rates},
            costs={
                each.name: verdict.level(samples(matrix, counted[cell], each), "median", resampling)
                for each in measures[:-1]
                if each.name != "turns"
            },
            by_task=_by_task(matrix, counted[design.reference], counted[cell], measures[-1]),
        )
        for cell, rows in by_cell.items()
    )
    others = {metric: kind for metric, kind in kinds.items() if metric not in rates}
    return Report(matrix, design, cells, rates, others, measures, _gaps(matrix, design, counted, measures))


def kind_of(metric: str, rows: Sequence[Row]) -> str:
    """A boolean, a number, a diagnostic, or a phrase that says how the runs disagree."""
    first: dict[str, Row] = {}
    for row in rows:
        if row.metrics.get(metric) is not None:
            first.setdefault(kind_of_value(row.metrics[metric]), row)
    if len(first) > 1:
        examples = (
            f"{one_line(repr(row.metrics[metric]), 40)} in the run {row.id}" for row in first.values()
        )
        return f"of mixed type ({', '.join(examples)})"
    return next(iter(first), "a boolean")


def kind_of_value(value: object) -> str:
    if isinstance(value, bool):
        return "a boolean"
    # NaN fails the comparison, and a larger number would overflow a variance.
    return "a number" if isinstance(value, int | float) and abs(value) < 1e150 else "a diagnostic"


def counted_runs(rows: Sequence[Row], validity: Sequence[str]) -> list[Row]:
    """The runs that gaps and costs rest on."""
    return [row for row in rows if not _failed(row, validity)]


def score_of(metric: str, rows: Sequence[Row]) -> Score:
    judged = [row for row in rows if isinstance(row.metrics.get(metric), bool)]
    return Score(tuple(row.id for row in judged if row.metrics[metric]), tuple(row.id for row in judged))


def samples(matrix: Matrix, rows: Sequence[Row], measure: Measure) -> list[list[float]]:
    by_task: dict[str | None, list[float]] = {task: [] for task in matrix.tasks}
    for row in rows:
        if (value := measure.of(row)) is not None:
            by_task[row.task].append(value)
    return list(by_task.values())


def removals(removed: dict[str, int]) -> str:
    return ", ".join(f'"{metric}" removed {number}' for metric, number in removed.items())


def _measures(design: Design, valid: Sequence[Row], kinds: dict[str, str]) -> tuple[Measure, ...]:
    roles = [("criterion", design.criterion, ["a boolean", "a number"])]
    roles += [("validity metric", each, ["a boolean"]) for each in design.validity]
    for role, metric, allowed in roles:
        if (kind := kinds.get(metric, "not declared")) not in allowed:
            row = next((row for row in valid if metric in row.metrics), None)
            example = f" ({one_line(repr(row.metrics[metric]), 40)} in the run {row.id})" if row else ""
            raise Withheld(
                f'the {role} "{metric}" must be {" or ".join(allowed)} in every run, and it is {kind}'
                f"{'' if '(' in kind else example}. Mend the validator, then re-score."
            )
    name = f"{design.criterion} (metric)" if design.criterion in _COST_NAMES else design.criterion
    return (
        Measure("in", "count"),
        *([Measure("cached", "count")] if any(row.usage.cached for row in valid) else []),
        Measure("out", "count"),
        Measure("turns", "count"),
        Measure("duration", "seconds"),
        *([Measure("price", "price")] if any(row.usage.cost for row in valid) else []),
        Measure(name, "rate" if kinds[design.criterion] == "a boolean" else "number", design.criterion),
    )


def _failed(row: Row, validity: Sequence[str]) -> list[str]:
    return [metric for metric in validity if row.metrics.get(metric) is not True]


def _removed(rows: Sequence[Row], design: Design) -> dict[str, int]:
    return dict(Counter(metric for row in rows for metric in _failed(row, design.validity)))


def _setup(matrix: Matrix, rows: Sequence[Row]) -> str:
    if not rows:
        return ""
    ran = matrix.configuration(rows[0].id)
    models = sorted({row.model_id for row in rows if row.model_id}) or [
        ran.model_id or ran.model or matrix.ledger.model
    ]
    agent = " ".join(filter(None, [ran.agent, ran.agent_version]))
    thinking = f", thinking {ran.thinking}" if ran.thinking else ""
    return f"{agent}, {ran.provider or matrix.ledger.provider}/{' and '.join(models)}{thinking}"


def _by_task(
    matrix: Matrix, reference: Sequence[Row], rows: Sequence[Row], measure: Measure
) -> dict[str, TaskFigure]:
    figures = {}
    sides = (samples(matrix, side, measure) for side in (reference, rows))
    for task, *both in zip(matrix.tasks, *sides, strict=True):
        if task is not None:
            before, after = (float(summarise(np.array(v), measure.statistic)) if v else None for v in both)
            runs = tuple(row.id for row in rows if row.task == task and measure.of(row) is not None)
            figures[task] = TaskFigure(
                runs, after, None if before is None or after is None else after - before
            )
    return figures


def _gaps(
    matrix: Matrix, design: Design, counted: dict[str, list[Row]], measures: Sequence[Measure]
) -> tuple[Gap, ...]:
    resampling = Resampling(design.draws, design.seed)
    declared = {entry.task for entry in matrix.ledger.runs.values() if entry.arm not in matrix.ledger.stale}
    found = []
    for cell in (cell for cell in counted if cell != design.reference):
        for measure in measures:
            sides = zip(
                matrix.tasks,
                *(samples(matrix, counted[c], measure) for c in (design.reference, cell)),
                strict=True,
            )
            # A task that the scenario dropped counts only where both sides were measured on it.
            pairs = [
                (before, after) for task, before, after in sides if task in declared or (before and after)
            ]
            before, after = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
            estimate = verdict.gap(before, after, measure.statistic, resampling, design.over)
            found.append((cell, measure, estimate, (sum(map(len, before)), sum(map(len, after)))))
    adjusted = iter(verdict.holm([e.p for _, _, e, _ in found if e and e.p is not None]))
    return tuple(
        Gap(cell, measure, estimate, next(adjusted) if estimate and estimate.p is not None else None, runs)
        for cell, measure, estimate, runs in found
    )
