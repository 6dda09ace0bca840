"""The report's tables as plain text, for any format to lay out."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from trysquare.analysis.build import removals
from trysquare.analysis.comparison import Decision
from trysquare.analysis.gaps import success_of
from trysquare.analysis.gate import Ruling, rule_on
from trysquare.analysis.report import CellReport, Contrast, Removal, Report
from trysquare.render import figures
from trysquare.render.headline import late_margin
from trysquare.text import count
from trysquare.usage import ESTIMATED


@dataclass(frozen=True)
class TableEntry:
    """`runs` are the ids behind it, and `value` is what it sorts by."""

    text: str
    value: float | None = None
    runs: tuple[str, ...] = ()
    established: bool = False


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[TableEntry, ...], ...]
    notes: tuple[str, ...] = ()


def tables(report: Report) -> list[Table]:
    compared = [gap_table(report), interval_table(report)] if report.gaps else []
    by_task = [task_table(report)] if report.tasks else []
    claims = []
    if report.margin and report.gaps:
        claims = [claim_table(report, [rule_on(report, each.cell) for each in report.comparisons])]
    contrasts = [contrast_table(report)] if report.contrasts else []
    ablation = [ablation_table(report)] if report.ablation else []
    return [*claims, *ablation, score_table(report), cost_table(report), *compared, *contrasts, *by_task]


def criterion_first(report: Report, table: Table) -> Table:
    """Moves the criterion's column, if the table has one, to just after the rows' names."""
    name = report.criterion.metric if table.name == "scores" else report.criterion.label
    if name not in table.columns[1:]:
        return table
    column = table.columns.index(name, 1)
    order = [0, column, *(other for other in range(1, len(table.columns)) if other != column)]
    rows = tuple(tuple(row[index] for index in order) for row in table.rows)
    return replace(table, columns=tuple(table.columns[index] for index in order), rows=rows)


def claim_table(report: Report, rulings: Iterable[Ruling]) -> Table:
    assert report.margin
    unit, margin = report.criterion.unit, report.margin

    def row(ruling: Ruling) -> tuple[TableEntry, ...]:
        comparison = ruling.comparison
        gap = comparison.gap.estimate.value if comparison and comparison.gap.estimate else None
        is_settled = ruling.decision in (Decision.NO_WORSE, Decision.WORSE)
        return (
            TableEntry(ruling.cell),
            TableEntry(str(ruling.decision), established=is_settled),
            TableEntry("-" if gap is None else figures.bound(gap, unit), gap),
            TableEntry(figures.bounds(comparison.bounds, unit) if comparison else "-"),
            TableEntry(figures.bound(margin.worst_gap, unit), margin.worst_gap),
        )

    note = (
        f"Each cell minus {report.reference} on {report.criterion.label}, where {margin.better} is better. A cell is "
        f"no worse if every gap still possible (a 95% interval) is {'above' if margin.better == 'higher' else 'below'} "
        "the margin."
    )
    columns = ("cell", "decision", "gap", "still possible", "margin")
    return Table("claims", "No worse", columns, tuple(map(row, rulings)), (note, *late_margin(report)))


def contrast_table(report: Report) -> Table:
    def row(contrast: Contrast) -> tuple[TableEntry, ...]:
        gap, estimate = contrast.gap, contrast.gap.estimate
        others = ", ".join(f"{axis} {value}" for axis, value in contrast.others.items())
        interval = estimate and figures.interval(estimate, gap.measure.unit, signed=True)
        return (
            TableEntry(f"{contrast.axis} from {contrast.before} to {contrast.after}, with {others}"),
            TableEntry(figures.marked(gap), estimate.value if estimate else None, (), gap.established),
            TableEntry(interval or figures.why_no_interval(gap), estimate.low if estimate else None),
        )

    note = (
        "Each line compares two cells that differ on one axis. p is Holm-adjusted over this table. That one line is "
        "established and another is not does not establish that they differ."
    )
    columns = ("change", report.criterion.label, "95% interval")
    return Table("contrasts", "One axis at a time", columns, tuple(map(row, report.contrasts)), (note,))


def ablation_table(report: Report) -> Table:
    def row(removal: Removal) -> tuple[TableEntry, ...]:
        criterion, *tokens = (
            TableEntry(figures.marked(gap), gap.estimate.value if gap.estimate else None, (), gap.established)
            for gap in removal.gaps
        )
        estimate = removal.gaps[0].estimate
        interval = estimate and figures.interval(estimate, report.criterion.unit, signed=True)
        return (
            TableEntry(removal.cell.removeprefix("without ")),
            TableEntry(str(removal.cut.words), removal.cut.words),
            criterion,
            TableEntry(interval or "-", estimate.low if estimate else None),
            *tokens,
        )

    first = report.ablation[0]
    note = (
        f"What removing each section of {first.cut.file} did: the cell without it, minus {first.cut.cell}. "
        "* established, o inconclusive, and p is Holm-adjusted. An inconclusive section may still matter, and two "
        "that say the same thing each look harmless to remove. Measure the trimmed file before adopting it."
    )
    tokens = (f"tokens {gap.measure.name}" for gap in first.gaps[1:])
    columns = ("section removed", "words", report.criterion.name, "95% interval", *tokens)
    return Table("ablation", "Ablation", columns, tuple(map(row, report.ablation)), (note,))


def score_table(report: Report) -> Table:
    def row(cell: CellReport) -> tuple[TableEntry, ...]:
        scores = ((len(each.true), each.judged) for each in cell.scores.values())
        entries = (
            TableEntry(f"{x}/{len(runs)}", x / len(runs) if runs else None, runs) for x, runs in scores
        )
        return (TableEntry(cell.name), *entries)

    notes = ["Runs where the metric was true, of those that could be judged on it."]
    if report.design.validity:
        notes.append("Runs that validity leaves out of the gaps are counted here.")
    if report.others:
        kinds = "; ".join(f"{name} is {kind}" for name, kind in report.others.items())
        notes.append(f"Left out, since they are not true or false: {kinds}.")
    return Table("scores", "Scores", ("cell", *report.rates), tuple(map(row, report.cells)), tuple(notes))


def cost_table(report: Report) -> Table:
    def row(cell: CellReport) -> tuple[TableEntry, ...]:
        runs = tuple(each.id for each in cell.counted)
        levels = ((cell.costs[measure.name], measure.unit) for measure in report.costs)
        entries = (
            TableEntry(figures.level(found, unit), found.value if found else None) for found, unit in levels
        )
        return (TableEntry(cell.name), TableEntry(str(len(runs)), len(runs), runs), *entries)

    what = "The mean of the tasks' medians" if len(report.tasks) > 1 else "The median"
    notes = [
        f"{what} and its 95% interval, over the n runs that the verdict rests on. Only the gaps have a verdict."
    ]
    for cell in (cell for cell in report.cells if cell.removed):
        left = count(len(cell.counted), "run") if cell.counted else "no run"
        notes.append(f"Validity leaves {left} in {cell.name}: {removals(cell.removed)}.")
    names = ("duration (s)" if each.name == "duration" else each.label for each in report.costs)
    table = Table("costs", "Costs", ("cell", "n", *names), tuple(map(row, report.cells)), tuple(notes))
    return _with_price_of_success(table, report)


def _with_price_of_success(costs: Table, report: Report) -> Table:
    if report.price is None or report.criterion.unit != "rate":
        return costs
    prices = (cell.price_of_success for cell in report.cells)
    entries = (TableEntry(figures.number(price, "price") if price else "-", price) for price in prices)
    note = (
        "One success is the price of all of a cell's runs, divided by its successes: those of the n runs where "
        f"{report.criterion.name} is {str(success_of(report.design)).lower()}. It leaves out discarded attempts "
        "and judges, and is - with no success or a run with no price."
    )
    return replace(
        costs,
        columns=(*costs.columns, f"one success{ESTIMATED * report.price.estimated}"),
        rows=tuple((*row, entry) for row, entry in zip(costs.rows, entries, strict=True)),
        notes=(*costs.notes, note),
    )


def gap_table(report: Report) -> Table:
    rows: dict[str, list[TableEntry]] = {}
    for gap in report.gaps:
        value = gap.estimate.value if gap.estimate else None
        rows.setdefault(gap.cell, [TableEntry(gap.cell)]).append(
            TableEntry(figures.marked(gap), value, (), gap.established)
        )
    notes = [
        f"Each cell minus {report.reference}. * established: the 95% interval excludes zero. o inconclusive: it "
        "shows neither an effect nor the lack of one. p is Holm-adjusted over this table, and never changes a mark."
    ]
    reasons: dict[str, dict[str, list[str]]] = {}
    for gap in report.gaps:
        if reason := figures.why_no_interval(gap):
            reasons.setdefault(reason, {}).setdefault(gap.cell, []).append(gap.measure.name)
    for reason, cells in reasons.items():
        named = (
            cell if len(measures) == len(report.measures) else f"{cell} (on {', '.join(measures)})"
            for cell, measures in cells.items()
        )
        notes.append(f"No interval for {', '.join(named)}: {reason}.")
    columns = ("cell", *(measure.label for measure in report.measures))
    return Table("gaps", "Gaps", columns, tuple(map(tuple, rows.values())), tuple(notes))


def interval_table(report: Report) -> Table:
    rows: dict[str, list[TableEntry]] = {}
    for gap in report.gaps:
        text = figures.interval(gap.estimate, gap.measure.unit, signed=True) if gap.estimate else ""
        low = gap.estimate.low if gap.estimate else None
        rows.setdefault(gap.cell, [TableEntry(gap.cell)]).append(
            TableEntry(text or "-", low, (), gap.established)
        )
    columns = ("cell", *(measure.label for measure in report.measures))
    note = f"The 95% interval of each gap, from {figures.number(report.design.draws, 'count')} draws."
    return Table("intervals", "Intervals", columns, tuple(map(tuple, rows.values())), (note,))


def task_table(report: Report) -> Table:
    unit = report.criterion.unit

    def entry(cell: CellReport, task: str) -> TableEntry:
        found = cell.by_task[task]
        if found.value is None:
            return TableEntry("-")
        runs = len(found.runs)
        text = f"{round(found.value * runs)}/{runs}" if unit == "rate" else figures.number(found.value, unit)
        if cell.name != report.reference and found.gap is not None:
            text += f" ({figures.number(found.gap, unit, signed=True)})"
        return TableEntry(text, found.value, found.runs)

    rows = tuple((TableEntry(task), *(entry(cell, task) for cell in report.cells)) for task in report.tasks)
    note = f"{report.criterion.name} on each task, with its gap to {report.reference}. One task carries no verdict."
    return Table("tasks", "By task", ("task", *(cell.name for cell in report.cells)), rows, (note,))
