"""From a matrix's rows to its `Report`."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from trysquare.analysis.kinds import COMPARABLE, MetricKind, examples_of, kind_of
from trysquare.analysis.report import CellReport, Gap, Measure, Report, Score, TaskFigure
from trysquare.analysis.stats import verdict
from trysquare.analysis.stats.resample import Resampling, summarise
from trysquare.analysis.success import price_of_success
from trysquare.analysis.withheld import withheld
from trysquare.archive.contents import Contents
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design, Row
from trysquare.errors import Refusal, suggest
from trysquare.text import count

_COST_NAMES = ("in", "cached", "out", "turns", "duration", "price")


class Withheld(Refusal):
    """The matrix can be read, and it may not be published as it stands."""


def build_report(matrix: Matrix, reference: str | None = None) -> Report:
    """Refuses a matrix that may not be published. No file is opened once its contents are read."""
    if (reason := withheld(matrix)) or matrix.design is None:
        raise Withheld(reason)
    return _report(matrix.contents, matrix.design.but(reference=reference or matrix.design.reference))


def _report(matrix: Contents, design: Design) -> Report:
    if design.reference not in matrix.cells:
        raise Refusal(
            f'the reference "{design.reference}" is not a cell. {suggest(design.reference, matrix.cells)}'
        )
    valid = matrix.valid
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
    rates = tuple(metric for metric, kind in kinds.items() if kind is MetricKind.BOOLEAN)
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
            price_of_success=price_of_success(rows, counted[cell], design),
            by_task=_by_task(matrix, counted[design.reference], counted[cell], measures[-1]),
        )
        for cell, rows in by_cell.items()
    )
    others = {metric: _describe(metric, kinds[metric], valid) for metric in kinds if metric not in rates}
    return Report(matrix, design, cells, rates, others, measures, _gaps(matrix, design, counted, measures))


def counted_runs(rows: Sequence[Row], validity: Sequence[str]) -> list[Row]:
    """The runs that gaps and costs rest on."""
    return [row for row in rows if not _failed(row, validity)]


def score_of(metric: str, rows: Sequence[Row]) -> Score:
    judged = [row for row in rows if isinstance(row.metrics.get(metric), bool)]
    return Score(tuple(row.id for row in judged if row.metrics[metric]), tuple(row.id for row in judged))


def samples(matrix: Contents, rows: Sequence[Row], measure: Measure) -> list[list[float]]:
    by_task: dict[str | None, list[float]] = {task: [] for task in matrix.tasks}
    for row in rows:
        if (value := measure.of(row)) is not None:
            by_task[row.task].append(value)
    return list(by_task.values())


def removals(removed: dict[str, int]) -> str:
    return ", ".join(f'"{metric}" removed {number}' for metric, number in removed.items())


def _describe(metric: str, kind: MetricKind, valid: Sequence[Row]) -> str:
    return f"{kind} ({examples_of(metric, valid)})" if kind is MetricKind.MIXED else str(kind)


def _require_kind(
    role: str, metric: str, allowed: Sequence[MetricKind], kinds: dict[str, MetricKind], valid: Sequence[Row]
) -> None:
    if kinds.get(metric) not in allowed:
        found = f"{kinds[metric]} ({examples_of(metric, valid)})" if metric in kinds else "not declared"
        raise Withheld(
            f'the {role} "{metric}" must be {" or ".join(allowed)} in every run, and it is {found}. '
            "Mend the validator, then re-score."
        )


def _measures(design: Design, valid: Sequence[Row], kinds: dict[str, MetricKind]) -> tuple[Measure, ...]:
    _require_kind("criterion", design.criterion, COMPARABLE, kinds, valid)
    for metric in design.validity:
        _require_kind("validity metric", metric, [MetricKind.BOOLEAN], kinds, valid)
    name = f"{design.criterion} (metric)" if design.criterion in _COST_NAMES else design.criterion
    price = Measure("price", "price", estimated=any(row.usage.estimated for row in valid))
    return (
        Measure("in", "count"),
        *([Measure("cached", "count")] if any(row.usage.cached for row in valid) else []),
        Measure("out", "count"),
        Measure("turns", "count"),
        Measure("duration", "seconds"),
        *([price] if any(row.usage.cost for row in valid) else []),
        Measure(
            name, "rate" if kinds[design.criterion] is MetricKind.BOOLEAN else "number", design.criterion
        ),
    )


def _failed(row: Row, validity: Sequence[str]) -> list[str]:
    return [metric for metric in validity if row.metrics.get(metric) is not True]


def _removed(rows: Sequence[Row], design: Design) -> dict[str, int]:
    return dict(Counter(metric for row in rows for metric in _failed(row, design.validity)))


def _setup(matrix: Contents, rows: Sequence[Row]) -> str:
    if not rows:
        return ""
    ran = matrix.configurations[rows[0].cell]
    models = sorted({row.model_id for row in rows if row.model_id}) or [
        ran.model_id or ran.model or matrix.ledger.model
    ]
    agent = " ".join(filter(None, [ran.agent, ran.agent_version]))
    thinking = f", thinking {ran.thinking}" if ran.thinking else ""
    return f"{agent}, {ran.provider or matrix.ledger.provider}/{' and '.join(models)}{thinking}"


def _by_task(
    matrix: Contents, reference: Sequence[Row], rows: Sequence[Row], measure: Measure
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
    matrix: Contents, design: Design, counted: dict[str, list[Row]], measures: Sequence[Measure]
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
