"""From a matrix's rows to its `Report`."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from trysquare.analysis import verdict
from trysquare.analysis.bounds import Margin
from trysquare.analysis.comparison import Comparison
from trysquare.analysis.gaps import (
    COMPARABLE,
    Gap,
    Measure,
    MetricKind,
    Sample,
    Unit,
    examples_of,
    kind_of,
    price_of_success,
    samples,
    with_adjusted_p,
)
from trysquare.analysis.report import CellReport, Report, Score, TaskFigure, contrasts_of, removals_of
from trysquare.analysis.verdict import Resampling, summarise
from trysquare.analysis.withheld import withheld
from trysquare.archive.commands import matrix_command
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design, Row
from trysquare.errors import Refusal, suggest
from trysquare.scenario.schema import COSTS
from trysquare.text import count


class Withheld(Refusal):
    """The matrix can be read, and it may not be published as it stands."""


def build_report(matrix: Matrix, reference: str | None = None) -> Report:
    """Refuses a matrix that may not be published. No file is opened once its contents are read."""
    if (reason := withheld(matrix)) or matrix.design is None:
        raise Withheld(reason)
    try:
        return _report(
            matrix.loaded_for_report(), matrix.design.but(reference=reference or matrix.design.reference)
        )
    except Withheld as unsuited:
        render = matrix_command("render", matrix.path)
        raise Withheld(f"{unsuited} Once the scenario is mended, run `{render}`.") from None


def _report(matrix: Matrix, design: Design) -> Report:
    if design.reference not in matrix.cells:
        raise Refusal(
            f'the reference "{design.reference}" is not a cell. {suggest(design.reference, matrix.cells)}'
        )
    valid = matrix.valid
    kinds = {metric: kind_of(metric, valid) for metric in design.metrics}
    measures = _measures(design, valid, kinds)
    criterion = measures[-1]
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
            valid=len(rows),
            counted=tuple(counted[cell]),
            removed=_removed(rows, design),
            unjudged=sum(criterion.of(row) is None for row in counted[cell]),
            discarded=sum(row.discarded_after_work for row in rows),
            scores={metric: score_of(metric, rows) for metric in rates},
            costs={
                each.name: verdict.level(samples(matrix, counted[cell], each), "median", resampling)
                for each in measures
                if each.has_a_level
            },
            price_of_success=price_of_success(rows, counted[cell], design),
            by_task=_by_task(matrix, counted[design.reference], counted[cell], criterion),
        )
        for cell, rows in by_cell.items()
    )
    others = {metric: _describe(metric, kinds[metric], valid) for metric in kinds if metric not in rates}
    sample = Sample(matrix, design, counted)
    treated = [cell for cell in matrix.cells if cell != design.reference]
    gaps = with_adjusted_p(
        [sample.gap(design.reference, cell, each) for cell in treated for each in measures]
    )
    margin = _margin(design, criterion)
    return Report(
        matrix=matrix,
        design=design,
        cells=cells,
        rates=rates,
        others=others,
        measures=measures,
        gaps=gaps,
        margin=margin,
        comparisons=tuple(_comparison(sample, gap, margin) for gap in gaps if gap.measure == criterion),
        contrasts=contrasts_of(sample, criterion),
        ablation=removals_of(sample, measures, gaps),
    )


def counted_runs(rows: Sequence[Row], validity: Sequence[str]) -> list[Row]:
    """The runs that gaps and costs rest on."""
    return [row for row in rows if not _failed(row, validity)]


def score_of(metric: str, rows: Sequence[Row]) -> Score:
    judged = [row for row in rows if isinstance(row.metrics.get(metric), bool)]
    return Score(tuple(row.id for row in judged if row.metrics[metric]), tuple(row.id for row in judged))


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
    """The costs, then the criterion."""
    costs = _costs(valid)
    criterion = _criterion(design.criterion, valid, kinds, costs)
    for metric in design.validity:
        _require_kind("validity metric", metric, [MetricKind.BOOLEAN], kinds, valid)
    return (*(cost for cost in costs if cost != criterion), criterion)


def _costs(valid: Sequence[Row]) -> list[Measure]:
    price = Measure("price", "price", estimated=any(row.usage.estimated for row in valid))
    return [
        Measure("in", "count"),
        *([Measure("cached", "count")] if any(row.usage.cached for row in valid) else []),
        Measure("out", "count"),
        Measure("turns", "count"),
        Measure("duration", "seconds"),
        *([price] if any(row.usage.cost for row in valid) else []),
    ]


def _criterion(
    name: str, valid: Sequence[Row], kinds: dict[str, MetricKind], costs: Sequence[Measure]
) -> Measure:
    """A declared metric comes before a cost of the same name."""
    if name in COSTS and name not in kinds:
        if cost := next((each for each in costs if each.name == name), None):
            return cost
        raise Withheld(f'the criterion is "{name}", and no run has any. Choose another.')
    _require_kind("criterion", name, COMPARABLE, kinds, valid)
    unit: Unit = "rate" if kinds[name] is MetricKind.BOOLEAN else "number"
    return Measure(f"{name} (metric)" if name in COSTS else name, unit, metric=name)


def _failed(row: Row, validity: Sequence[str]) -> list[str]:
    return [metric for metric in validity if row.metrics.get(metric) is not True]


def _removed(rows: Sequence[Row], design: Design) -> dict[str, int]:
    return dict(Counter(metric for row in rows for metric in _failed(row, design.validity)))


def _setup(matrix: Matrix, rows: Sequence[Row]) -> str:
    if not rows:
        return ""
    ran = matrix.cell_configurations[rows[0].cell]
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


def _margin(design: Design, criterion: Measure) -> Margin | None:
    if (declared := design.declared_margin) is None:
        return None
    if criterion.unit == "rate" and declared.amount >= 1:
        raise Withheld(
            f'verdict.margin is {declared.amount:g}, and "{design.criterion}" is a rate, whose margin is a '
            f"fraction below 1. For {declared.amount:g} points write {declared.amount / 100:g}."
        )
    return Margin(declared.amount, declared.better)


def _comparison(sample: Sample, gap: Gap, margin: Margin | None) -> Comparison:
    design = sample.design
    return Comparison(gap, margin, sample.sides(design.reference, gap.cell, gap.measure), design.over)
