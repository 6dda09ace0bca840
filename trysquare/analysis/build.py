"""From a matrix's rows to its `Report`."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from trysquare.analysis import verdict
from trysquare.analysis.baseline import BaselineReport
from trysquare.analysis.bounds import Margin
from trysquare.analysis.comparison import Comparison
from trysquare.analysis.counterparts import counterparts
from trysquare.analysis.gaps import (
    COMPARABLE,
    Gap,
    Measure,
    MetricKind,
    Sample,
    Unit,
    declared_tasks,
    examples_of,
    kind_of,
    success_of,
    with_adjusted_p,
)
from trysquare.analysis.marks import MarkClaim, with_holm
from trysquare.analysis.report import (
    CellReport,
    Contrast,
    Pairing,
    Removal,
    Report,
    Score,
    TaskFigure,
    scores_by_cell,
    valid_by_cell,
)
from trysquare.analysis.rules import RuleReport, rule_report
from trysquare.analysis.status import withheld
from trysquare.analysis.stops import CellStop, find_stops, with_stops
from trysquare.analysis.triggers import triggers_of
from trysquare.analysis.verdict import CONFIDENCE, Confidence, mean_over_tasks
from trysquare.archive.commands import matrix_command
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design, Row
from trysquare.archive.stops import what_voids_the_rule
from trysquare.errors import Refusal, suggest
from trysquare.scenario.schema import COSTS
from trysquare.text import Counting, count, reworded

_TOKENS = ("in", "cached", "out")


class Withheld(Refusal):
    """The matrix can be read, and it may not be published as it stands."""


def build_report(matrix: Matrix, reference: str | None = None, confidence: Confidence = CONFIDENCE) -> Report:
    """Builds the report of a matrix, and refuses one that may not be published."""
    stops = find_stops(matrix.ledger, matrix.rows)
    matrix = with_stops(matrix, stops)
    reason = withheld(matrix)
    if reason or matrix.design is None:
        raise Withheld(reason)
    design = matrix.design.but(reference=reference or matrix.design.reference)
    try:
        return report_of(matrix.loaded_for_report(), design, confidence, stops)
    except Withheld as unsuited:
        render = matrix_command("render", matrix.path)
        raise Withheld(
            reworded(f"{{}} Once the scenario is mended, run `{render}`.", *unsuited.args)
        ) from None


def report_of(
    matrix: Matrix, design: Design, confidence: Confidence, stops: Mapping[str, CellStop] | None = None
) -> Report:
    """Computes the report of a loaded matrix. It opens no file, and does not ask whether the matrix is complete.

    A caller that has already found the matrix's `stops` gives them, so that the looks are taken once.
    """
    if design.reference not in matrix.cells:
        raise Refusal(
            f'the reference "{design.reference}" is not a cell. {suggest(design.reference, matrix.cells)}'
        )
    valid = matrix.valid
    kinds = {metric: kind_of(metric, valid) for metric in design.metrics}
    measures = _measures(design, valid, kinds)
    criterion = measures[-1]
    rates, others = _split_metrics(kinds, valid)

    by_cell = valid_by_cell(valid, matrix.cells)
    counted = {cell: counted_runs(rows, design.validity) for cell, rows in by_cell.items()}
    if not any(counted.values()):
        amount, removed = count(len(valid), "valid run"), removals(valid, design)
        text = (
            f"no run is left for a verdict: of {amount}, {', '.join(removed)}. "
            "Check that verdict.validity suits this task."
        )
        raise Withheld(Counting(text, removed | {amount: [row.id for row in valid]}, "Removed by validity"))
    margin = _margin(design, criterion)
    uncontrolled = what_voids_the_rule(matrix.ledger, design, matrix.rows.values())
    if uncontrolled:
        stops = {}
    elif stops is None:
        stops = find_stops(matrix.ledger, matrix.rows)
    looks = {cell: stop.look for cell, stop in stops.items()}
    sample = Sample(matrix, design, counted, confidence, looks=looks, criterion=criterion)
    marks = _marks(sample)
    rules = rule_report(sample, marks)
    # A margin or a look singles the criterion out, and its verdict needs its own interval.
    if rules and not (margin or looks):
        sample = _deferring_to(rules, sample)

    scores = scores_by_cell(valid, matrix.cells, rates)
    cells = []
    unadjusted = []
    for cell, rows in by_cell.items():
        cells.append(_cell_report(sample, cell, rows, measures, scores[cell]))
        if cell != design.reference:
            for measure in measures:
                unadjusted.append(sample.gap(design.reference, cell, measure))
    gaps = with_adjusted_p(unadjusted)

    comparisons = []
    for gap in gaps:
        if gap.measure == criterion:
            comparisons.append(_comparison(sample, design.reference, gap, margin))
    contrasts, ablation = _contrasts(sample, criterion), _ablation(sample, measures, gaps)
    tabled = _tabled_gaps(design.reference, gaps, ablation, contrasts)
    return Report(
        matrix=matrix,
        design=design,
        confidence=confidence,
        cells=tuple(cells),
        rates=rates,
        others=others,
        measures=measures,
        gaps=gaps,
        margin=margin,
        comparisons=tuple(comparisons),
        marks=marks,
        pairings=_pairings(sample, measures, comparisons, tabled),
        contrasts=contrasts,
        ablation=ablation,
        rules=rules,
        triggers=triggers_of(sample),
        baseline=BaselineReport.of(matrix),
        stops={cell: stops[cell] for cell in matrix.cells if cell in stops},
        uncontrolled=uncontrolled,
    )


def counted_runs(rows: Sequence[Row], validity: Sequence[str]) -> list[Row]:
    """The runs that gaps and costs rest on."""
    return [row for row in rows if not _failed_conditions(row, validity)]


def removals(rows: Sequence[Row], design: Design) -> dict[str, list[str]]:
    """The runs that each validity condition removed, by the words that say how many."""
    by_words = {}
    for metric, number in _removed(rows, design).items():
        by_words[f'"{metric}" removed {number}'] = [
            row.id for row in rows if _failed_conditions(row, [metric])
        ]
    return by_words


def _failed_conditions(row: Row, validity: Sequence[str]) -> list[str]:
    return [metric for metric in validity if row.metrics.get(metric) is not True]


def _removed(rows: Sequence[Row], design: Design) -> dict[str, int]:
    removed: Counter[str] = Counter()
    for row in rows:
        removed.update(_failed_conditions(row, design.validity))
    return dict(removed)


def _split_metrics(
    kinds: dict[str, MetricKind], valid: Sequence[Row]
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The boolean metrics, and the others with what each is instead."""
    rates = []
    others = {}
    for metric, kind in kinds.items():
        if kind is MetricKind.BOOLEAN:
            rates.append(metric)
        elif kind is MetricKind.MIXED:
            others[metric] = f"{kind} ({examples_of(metric, valid)})"
        else:
            others[metric] = str(kind)
    return tuple(rates), others


def _measures(design: Design, valid: Sequence[Row], kinds: dict[str, MetricKind]) -> tuple[Measure, ...]:
    """The costs, then the criterion. A declared metric comes before a cost of the same name."""
    costs = _costs(valid)
    name = design.criterion
    if name in COSTS and name not in kinds:
        if name not in costs:
            raise Withheld(f'the criterion is "{name}", and no run has any. Choose another.')
        criterion = costs.pop(name)
    else:
        _require_kind("criterion", name, COMPARABLE, kinds, valid)
        unit: Unit = "rate" if kinds[name] is MetricKind.BOOLEAN else "number"
        criterion = Measure(f"{name} (metric)" if name in COSTS else name, unit, metric=name)
    for metric in design.validity:
        _require_kind("validity metric", metric, [MetricKind.BOOLEAN], kinds, valid)
    for metric in design.at_least:
        _require_kind("pass mark's metric", metric, [MetricKind.BOOLEAN], kinds, valid)
    return (*costs.values(), criterion)


def _costs(valid: Sequence[Row]) -> dict[str, Measure]:
    """The costs that some run has, by name."""
    costs = {"in": Measure("in", "count")}
    if any(row.usage.cached for row in valid):
        costs["cached"] = Measure("cached", "count")
    costs["out"] = Measure("out", "count")
    costs["turns"] = Measure("turns", "count")
    costs["duration"] = Measure("duration", "seconds")
    if any(row.usage.cost for row in valid):
        estimated = any(row.usage.estimated for row in valid)
        costs["price"] = Measure("price", "price", estimated=estimated)
    return costs


def _require_kind(
    role: str, metric: str, allowed: Sequence[MetricKind], kinds: dict[str, MetricKind], valid: Sequence[Row]
) -> None:
    if kinds.get(metric) not in allowed:
        found = f"{kinds[metric]} ({examples_of(metric, valid)})" if metric in kinds else "not declared"
        raise Withheld(
            f'the {role} "{metric}" must be {" or ".join(allowed)} in every run, and it is {found}. '
            "Mend the validator, then re-score."
        )


def _margin(design: Design, criterion: Measure) -> Margin | None:
    declared = design.declared_margin
    if declared is None:
        return None
    if criterion.unit == "rate" and declared.amount >= 1:
        raise Withheld(
            f'verdict.margin is {declared.amount:g}, and "{design.criterion}" is a rate, whose margin is a '
            f"fraction below 1. For {declared.amount:g} points write {declared.amount / 100:g}."
        )
    return Margin(declared.amount, declared.better)


def _marks(sample: Sample) -> tuple[MarkClaim, ...]:
    """A task that the scenario dropped still counts where it has judged runs, as it does in a gap."""
    design, declared = sample.design, declared_tasks(sample.matrix)
    claims: list[MarkClaim] = []
    for cell in sample.counted:
        of_the_cell = []
        for metric, mark in design.at_least.items():
            values = sample.values(cell, Measure(metric, "rate", metric=metric))
            by_task = {}
            for task, judged in zip(sample.matrix.tasks, values, strict=True):
                if judged or task in declared:
                    by_task[task] = judged
            claim = MarkClaim(cell, metric, mark, by_task, design.over, sample.confidence_of(cell))
            of_the_cell.append(replace(claim, is_of_a_look=bool(sample.looks)))
        claims += with_holm(of_the_cell)
    return tuple(claims)


def _deferring_to(rules: RuleReport, sample: Sample) -> Sample:
    """The sample in which a gap on a rule has the verdict of its row, so that no table can give another."""
    cells = frozenset((rules.with_cell, rules.without_cell))
    tests: dict[tuple[frozenset[str], str | None], float | None] = {}
    for rule in rules.rules:
        tests[cells, rule.check] = rule.change.adjusted_p if rule.change else None
    for section in rules.sections:
        cells = frozenset((rules.with_cell, section.cell))
        for check, change in section.changes.items():
            tests[cells, check] = change.adjusted_p if change else None
    return replace(sample, rule_tests=tests)


def _cell_report(
    sample: Sample, cell: str, valid: Sequence[Row], measures: Sequence[Measure], scores: dict[str, Score]
) -> CellReport:
    design, counted, criterion = sample.design, sample.counted[cell], measures[-1]
    resampling = sample.resampling(cell)
    costs = {}
    for measure in measures:
        if measure.in_cost_table:
            costs[measure.name] = verdict.estimate(sample.values(cell, measure), "median", resampling)
    return CellReport(
        name=cell,
        description=design.cells.get(cell, ""),
        setup=_setup(sample.matrix, valid),
        valid=len(valid),
        counted=tuple(counted),
        removed=_removed(valid, design),
        unjudged=len(counted) - verdict.run_count(sample.values(cell, criterion)),
        discarded=sum(row.discarded_after_work for row in valid),
        scores=scores,
        costs=costs,
        price_of_success=_price_of_success(valid, counted, design),
        by_task=_by_task(sample, design.reference, cell, criterion),
        confidence=resampling.confidence,
    )


def _setup(matrix: Matrix, rows: Sequence[Row]) -> str:
    """Names the agent, the models that answered and the thinking level of one cell's runs."""
    if not rows:
        return ""
    ran = matrix.cell_configurations[rows[0].cell]
    answered = sorted({row.model_id for row in rows if row.model_id})
    models = " and ".join(answered) or ran.model_id or ran.model or matrix.ledger.model
    agent = " ".join(filter(None, [ran.agent, ran.agent_version]))
    thinking = f", thinking {ran.thinking}" if ran.thinking else ""
    return f"{agent}, {ran.provider or matrix.ledger.provider}/{models}{thinking}"


def _price_of_success(valid: Sequence[Row], counted: Sequence[Row], design: Design) -> float | None:
    """The price of a cell's valid runs, over those that count and have the better value of a boolean criterion.

    A run that validity removed was paid for, and is no success. There is no figure if a run has no price.
    """
    successes = sum(row.metrics.get(design.criterion) is success_of(design) for row in counted)
    prices = [row.usage.cost for row in valid if design.criterion not in row.unjudged]
    if not successes or not all(prices):
        return None
    return math.fsum(prices) / successes


def _by_task(sample: Sample, against: str, cell: str, criterion: Measure) -> dict[str, TaskFigure]:
    judged: dict[str | None, list[str]] = {}
    for row in sample.counted[cell]:
        if criterion.of(row) is not None:
            judged.setdefault(row.task, []).append(row.id)
    in_other = sample.values(against, criterion, beside=cell)
    in_cell = sample.values(cell, criterion)
    figures = {}
    for index, task in enumerate(sample.matrix.tasks):
        if task is not None:
            before = mean_over_tasks([in_other[index]], criterion.statistic)
            after = mean_over_tasks([in_cell[index]], criterion.statistic)
            gap = None if before is None or after is None else after - before
            figures[task] = TaskFigure(tuple(judged.get(task, ())), after, gap)
    return figures


def _comparison(sample: Sample, against: str, gap: Gap, margin: Margin | None) -> Comparison:
    sides = sample.sides(against, gap.cell, gap.measure)
    against_baseline = sample.is_baseline(against) or sample.is_baseline(gap.cell)
    return Comparison(gap, margin, sides, sample.design.over, against_baseline)


def _tabled_gaps(
    reference: str, to_reference: Sequence[Gap], ablation: Sequence[Removal], contrasts: Sequence[Contrast]
) -> dict[tuple[str, str, Measure], Gap]:
    """Every gap that a table shows, by its two cells and its measure. Of two tables that have it, the first counts."""
    tabled = {(reference, gap.cell, gap.measure): gap for gap in to_reference}
    for removal in ablation:
        for gap in removal.gaps:
            tabled.setdefault((removal.cut.cell, gap.cell, gap.measure), gap)
    for contrast in contrasts:
        tabled.setdefault((contrast.baseline, contrast.gap.cell, contrast.gap.measure), contrast.gap)
    return tabled


def _pairings(
    sample: Sample,
    measures: Sequence[Measure],
    to_reference: Sequence[Comparison],
    tabled: dict[tuple[str, str, Measure], Gap],
) -> dict[str, Pairing]:
    """Pairs each cell with its counterpart. A gap that some table has is taken from it, so that it has one p."""
    criterion = measures[-1]
    counterpart_of = counterparts(sample.matrix, sample.design)
    pairings = {}
    for comparison in to_reference:
        cell = comparison.cell
        against = counterpart_of[cell]
        gaps = {}
        for measure in measures:
            gaps[measure] = tabled.get((against, cell, measure)) or sample.gap(against, cell, measure)
        own = comparison
        if against != sample.design.reference:
            own = _comparison(sample, against, gaps[criterion], margin=None)
        pairings[cell] = Pairing(against, own, gaps, _by_task(sample, against, cell, criterion))
    return pairings


def _contrasts(sample: Sample, criterion: Measure) -> tuple[Contrast, ...]:
    """In a grid, the effect of one axis at each setting of the others.

    Each value of an axis is compared with the reference's, or with the first if the reference is outside the grid.
    """
    grid = {}
    cell_at = {}
    for cell, choice in sample.design.grid.items():
        if cell in sample.counted:
            grid[cell] = choice
            cell_at[tuple(choice.values())] = cell
    if not grid:
        return ()
    origin = grid.get(sample.design.reference) or next(iter(grid.values()))
    pairs = []
    gaps = []
    for axis, start in origin.items():
        for cell, choice in grid.items():
            at_the_start = choice | {axis: start}
            baseline = cell_at.get(tuple(at_the_start.values()))
            if baseline is not None and baseline != cell:
                pairs.append((axis, baseline))
                gaps.append(sample.gap(baseline, cell, criterion))
    contrasts = []
    for (axis, baseline), gap in zip(pairs, with_adjusted_p(gaps), strict=True):
        others = dict(grid[gap.cell])
        after = others.pop(axis)
        contrasts.append(Contrast(axis, origin[axis], after, others, baseline, gap))
    return tuple(contrasts)


def _ablation(
    sample: Sample, measures: Sequence[Measure], to_reference: Sequence[Gap]
) -> tuple[Removal, ...]:
    """What removing each section did. If it was cut from the reference, both tables show the same gaps and p."""
    matrix = sample.matrix
    *costs, criterion = measures
    tokens = [cost for cost in costs if cost.name in _TOKENS]
    shown = [criterion, *tokens]
    cuts = {}
    for key, arm in matrix.arms.items():
        cut = arm.settings.without
        # A cell that is no longer declared may have been cut from another version of the file.
        if cut and key not in matrix.ledger.stale and cut.cell in matrix.cells:
            cuts[arm.cell] = cut

    gaps = to_reference
    if any(cut.cell != sample.design.reference for cut in cuts.values()):
        unadjusted = []
        for cell, cut in cuts.items():
            for measure in shown:
                unadjusted.append(sample.gap(cut.cell, cell, measure))
        gaps = with_adjusted_p(unadjusted)
    gap_of = {(gap.cell, gap.measure): gap for gap in gaps}
    ablation = []
    for cell, cut in cuts.items():
        own_gaps = tuple(gap_of[cell, measure] for measure in shown)
        ablation.append(Removal(cell, cut, own_gaps))
    return tuple(ablation)
