"""The report's tables as plain text, for any format to lay out."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from trysquare.analysis.bounds import Bounds, NoBounds
from trysquare.analysis.build import removals
from trysquare.analysis.comparison import Decision
from trysquare.analysis.gaps import Gap, Unit, success_of
from trysquare.analysis.gate import Ruling, decide, rule_on
from trysquare.analysis.looks import Look
from trysquare.analysis.marks import MarkClaim
from trysquare.analysis.report import CellReport, Report, Score, Scores
from trysquare.analysis.rules import RuleReport, RuleSide
from trysquare.analysis.triggers import Trigger
from trysquare.render import figures, marks, rules, stops
from trysquare.render.headline import late_margin
from trysquare.text import Counting, count, one_line
from trysquare.usage import ESTIMATED

_LONGEST_QUERY = 1000
_TRIGGER_TOTALS = {
    True: "missed in {} of {} that should load the skill",
    False: "triggered in {} of {} that should not",
}


@dataclass(frozen=True)
class TableEntry:
    """One place in a table. `value` is what it sorts by.

    `runs` are the ids of the runs that it counts, and `about` says what they are. For `3/4`, `among` are the four.
    """

    text: str
    value: float | None = None
    runs: tuple[str, ...] = ()
    established: bool = False
    among: tuple[str, ...] = ()
    about: str = ""

    @classmethod
    def of(cls, score: Score, about: str) -> "TableEntry":
        return cls(score.fraction, score.rate, score.true, among=score.judged, about=about)


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[TableEntry]]
    notes: Sequence[str] = ()


def tables(report: Report) -> list[Table]:
    """Every table that the report has something for, in the order of the synthesis."""
    found = []
    if report.rules:
        found.append(rule_table(report, report.rules))
        if report.rules.sections:
            found.append(section_table(report, report.rules))
    elif report.design.rules:
        found.append(rule_counts_table(report))
    if report.margin and report.gaps:
        rulings = [rule_on(report, comparison.cell) for comparison in report.comparisons]
        found.append(claim_table(report, rulings))
    if report.marks:
        found.append(mark_table(report, decide(report).rulings))
    if report.stops:
        found.append(look_table(report, report.stops))
    if report.triggers:
        found.append(trigger_table(report.triggers))
    if report.ablation:
        found.append(ablation_table(report))
    found += [score_table(report), cost_table(report)]
    if report.gaps:
        found += [gap_table(report), interval_table(report)]
    if report.contrasts:
        found.append(contrast_table(report))
    if report.tasks:
        found.append(task_table(report))
    return found


def criterion_first(report: Report, table: Table) -> Table:
    """Moves the criterion's column, if the table has one, to just after the rows' names."""
    name = report.criterion.metric if table.name == "scores" else report.criterion.label
    if name not in table.columns[1:]:
        return table
    place = table.columns.index(name, 1)
    columns = list(table.columns)
    columns.insert(1, columns.pop(place))
    rows = []
    for row in table.rows:
        entries = list(row)
        entries.insert(1, entries.pop(place))
        rows.append(entries)
    return replace(table, columns=columns, rows=rows)


def rule_table(report: Report, found: RuleReport) -> Table:
    """A row for each rule in the order of its checks, and then one for each rule that has no check."""
    rows = []
    for rule in found.rules:
        findings = "; ".join(rules.label(rule, finding) for finding in rule.findings)
        rows.append(
            [
                TableEntry(one_line(rule.text)),
                rule_entries(report, rule.with_file)[0],
                rule_entries(report, rule.without_file)[0],
                TableEntry(findings, established=bool(rule.established)),
                TableEntry(rules.unjudged(rule) or "0"),
                TableEntry(rule.check),
            ]
        )
    nothing = TableEntry("-")
    for text in rules.unchecked_rules(report):
        rows.append(
            [TableEntry(one_line(text)), nothing, nothing, TableEntry(rules.NO_CHECK), nothing, nothing]
        )
    columns = ["rule", "with the file", "without", "finding", "unjudged", "check"]
    return Table("rules", "Rules", columns, rows, rules.notes(report, found))


def rule_entries(report: Report, side: RuleSide) -> tuple[TableEntry, TableEntry]:
    """The runs of one cell that followed a rule, and those that could not be judged on it."""
    cell, check = side.claim.cell, side.claim.metric
    unjudged = tuple(row.id for row in report.cell(cell).counted if row.metrics.get(check) is None)
    left_out = TableEntry(f"{len(unjudged)} unjudged", runs=unjudged, about=f"{cell}, {check} is unjudged")
    return _true_in(report, cell, check), left_out


def _true_in(report: Report, cell: str, metric: str) -> TableEntry:
    score = Score.of(metric, report.cell(cell).counted)
    return TableEntry.of(score, f"{cell}, counted in the verdict, {metric} is true")


def section_table(report: Report, found: RuleReport) -> Table:
    """For each section of an ablation, a row for each rule that its removal changes."""
    nothing = TableEntry("-")
    rows = []
    for section in found.sections:
        name = TableEntry(section.cell.removeprefix("without "))
        changed = rules.changed_by(report, section)
        for check in changed:
            counts = [_true_in(report, cell, check) for cell in (found.with_cell, section.cell)]
            rows.append([name, TableEntry(check, established=True), *counts])
        if not changed:
            rows.append([name, TableEntry("none established"), nothing, nothing])
    note = (
        f"The rules that are followed more or less once a section is removed from {found.with_cell}, by an exact "
        "test adjusted over every section and rule. A section that changes none here may still matter."
    )
    columns = ["section removed", "changes", "with it", "without it"]
    return Table("sections", "Rules by section", columns, rows, [note])


def rule_counts_table(report: Report) -> Table:
    """Each rule in each cell, with no finding, for a matrix that has no two cells to test them between."""
    rows = []
    for check, text in report.design.rules.items():
        row = [TableEntry(one_line(text)), TableEntry(check)]
        for cell in report.cells:
            row.append(_true_in(report, cell.name, check))
        rows.append(row)
    for text in rules.unchecked_rules(report):
        rows.append(
            [TableEntry(one_line(text)), TableEntry(rules.NO_CHECK), *[TableEntry("-")] * len(report.cells)]
        )
    return Table("rules", "Rules", ["rule", "check", *report.matrix.cells], rows, [rules.NO_CELLS_TO_COMPARE])


def trigger_table(triggers: Sequence[Trigger]) -> Table:
    """A row for each query on which some run chose wrongly: the missed triggers, then the false, the worst first."""
    by_place: dict[str, list[Trigger]] = {}
    has_several_checks = len({trigger.check for trigger in triggers}) > 1
    mistaken = []
    for trigger in triggers:
        place = f"{trigger.cell} ({trigger.check})" if has_several_checks else trigger.cell
        by_place.setdefault(place, []).append(trigger)
        if trigger.wrong:
            mistaken.append((trigger, place, len(trigger.wrong) / len(trigger.judged)))
    mistaken.sort(key=lambda each: (not each[0].should_trigger, -each[2]))
    rows = []
    for trigger, place, _ in mistaken:
        mistake = "missed" if trigger.should_trigger else "false trigger"
        rows.append(
            [
                TableEntry(one_line(trigger.query, _LONGEST_QUERY)),
                TableEntry(mistake),
                TableEntry.of(Score(trigger.wrong, trigger.judged), f"{place}, {mistake}"),
                TableEntry(place),
                TableEntry(trigger.task or "-"),
            ]
        )
    columns = ["query", "mistake", "runs", "cell", "task"]
    nothing = [TableEntry("none"), *[TableEntry("-")] * (len(columns) - 1)]
    notes = [_trigger_totals(place, own) for place, own in by_place.items()]
    return Table("triggers", "Missed and false triggers", columns, rows or [nothing], notes)


def _trigger_totals(place: str, triggers: Sequence[Trigger]) -> str:
    clauses, among = {}, {}
    for should_trigger, words in _TRIGGER_TOTALS.items():
        wrong: list[str] = []
        judged: list[str] = []
        for trigger in triggers:
            if trigger.should_trigger is should_trigger:
                wrong += trigger.wrong
                judged += trigger.judged
        if judged:
            clause = words.format(len(wrong), count(len(judged), "run"))
            clauses[clause], among[clause] = wrong, judged
    unjudged = [run for trigger in triggers for run in trigger.unjudged]
    if unjudged:
        clauses[f"{count(len(unjudged), 'run')} could not be judged"] = unjudged
    return Counting(f"In {place}: {'; '.join(clauses)}.", clauses, among=among)


def claim_table(report: Report, rulings: Iterable[Ruling]) -> Table:
    assert report.margin
    unit, margin = report.criterion.unit, report.margin
    worst_allowed = TableEntry(figures.bound(margin.worst_gap, unit), margin.worst_gap)
    rows, levels = [], []
    for ruling in rulings:
        decision = _decision_entry(ruling.on_the_margin)
        gap = possible = TableEntry("-")
        if ruling.comparison:
            levels.append(ruling.comparison.gap.confidence)
            beside = figures.margin_of(ruling.comparison.gap.look)
            possible = _possible_gaps(ruling.comparison.bounds, unit, beside)
            estimate = ruling.comparison.gap.estimate
            if estimate:
                gap = TableEntry(figures.bound(estimate.value, unit), estimate.value)
        rows.append([TableEntry(ruling.cell), decision, gap, possible, worst_allowed])
    side = "above" if margin.better == "higher" else "below"
    level = figures.confidence(report, levels)
    note = (
        f"Each cell minus {report.reference} on {report.criterion.label}, where {margin.better} is better. A cell is "
        f"no worse if every gap still possible (a {level} interval) is {side} the margin."
    )
    columns = ["cell", "decision", "gap", "still possible", "margin"]
    return Table("claims", "No worse", columns, rows, [note, *late_margin(report)])


def gate_table(report: Report, rulings: Iterable[Ruling]) -> Table:
    """The claims as they stand below an answer, which gives the margin with no sign. The archive's table has one."""
    assert report.margin
    table = claim_table(report, rulings)
    margin = TableEntry(figures.size(report.margin.amount, report.criterion.unit), report.margin.amount)
    note = re.sub(r"(above|below) the margin\.$", "less of a loss than the margin.", table.notes[0])
    return replace(table, rows=[[*row[:-1], margin] for row in table.rows], notes=[note])


def mark_table(report: Report, rulings: Iterable[Ruling]) -> Table:
    rows, levels = [], []
    for ruling in rulings:
        for claim in ruling.marks:
            levels.append(claim.confidence)
            seen = TableEntry("-")
            if claim.level:
                seen = _true_in(report, claim.cell, claim.metric)
                seen = replace(seen, text=figures.rate(claim.level), value=float(claim.level.value))
            possible = _possible_rates(claim, claim.bounds)
            decision = _decision_entry(ruling.on_the_mark(claim))
            mark = TableEntry(marks.percent(claim.mark), claim.mark)
            rows.append([TableEntry(f"{claim.cell}: {claim.metric}"), decision, seen, possible, mark])
    level = figures.confidence(report, levels)
    note = f"A cell meets a mark if every rate still possible (a {level} interval) is at or above it."
    if len(report.design.at_least) > 1:
        note += " It is below one only if that holds with p Holm-adjusted over its marks."
    note += f" {figures.reach(report, of_marks=True)}"
    if report.tasks:
        note += " One task carries no verdict."
    columns = ["cell and metric", "decision", "rate", "still possible", "mark"]
    return Table("marks", "Pass marks", columns, rows, [note, *marks.late_marks(report)])


def look_table(report: Report, cells: Collection[str]) -> Table:
    """What each look at these cells saw. It says in figures all that the plots of the looks show."""
    has_a_gap = any(stop.look.question.is_about_the_gap for stop in report.stops.values())
    columns = ["look", "repetitions", "level"]
    if has_a_gap:
        columns += ["gap", "still possible"]
    for metric in report.design.at_least:
        columns += [metric, "still possible"]
    notes = [
        "Each look takes all the repetitions so far. Its level is set so that a cell's looks together keep to an error "
        f"rate of {marks.percent(report.confidence.alpha)}. The verdict is that of the look that stopped the cell."
    ]
    rows = []
    for cell, stop in report.stops.items():
        if cell not in cells:
            continue
        shown = stops.shown_looks(stop)
        for look in shown:
            row = [
                TableEntry(f"{cell}: {look.number} of {stop.planned}"),
                TableEntry(str(look.repetitions), look.repetitions),
                TableEntry(look.confidence.percent, look.confidence.level),
            ]
            if has_a_gap:
                row += _gap_at(report, look)
            rows.append([*row, *_rates_at(report, cell, look)])
        if len(shown) < len(stop.looks):
            notes.append(
                f"Of the {len(stop.looks)} looks at {cell}, {len(shown)} are here; verdicts.json has all."
            )
    return Table("looks", "Looks", columns, rows, notes)


def _gap_at(report: Report, look: Look) -> list[TableEntry]:
    unit = report.criterion.unit
    gap = TableEntry("-" if look.gap is None else figures.bound(look.gap, unit), look.gap)
    return [gap, _possible_gaps(look.bounds, unit, figures.margin_of(look))]


def _possible_gaps(bounds: Bounds | NoBounds, unit: Unit, beside: float | None) -> TableEntry:
    return TableEntry(
        figures.bounds(bounds, unit, beside), bounds.low if isinstance(bounds, Bounds) else None
    )


def _rates_at(report: Report, cell: str, look: Look) -> list[TableEntry]:
    entries = []
    for claim in report.marks_of(cell):
        rate, bounds = stops.rate_at(look, claim.metric)
        entries.append(TableEntry("-" if rate is None else figures.number(rate, "rate", digits=3), rate))
        entries.append(_possible_rates(claim, bounds))
    return entries


def _possible_rates(claim: MarkClaim, bounds: Bounds | NoBounds) -> TableEntry:
    if isinstance(bounds, NoBounds):
        return TableEntry("-")
    low, high = marks.ends(claim, bounds)
    return TableEntry(f"[{low}, {high}]", bounds.low)


def contrast_table(report: Report) -> Table:
    rows = []
    for contrast in report.contrasts:
        gap = contrast.gap
        others = ", ".join(f"{axis} {value}" for axis, value in contrast.others.items())
        change = TableEntry(f"{contrast.axis} from {contrast.before} to {contrast.after}, with {others}")
        rows.append([change, _gap_entry(gap), _interval_entry(gap, missing=figures.why_no_interval(gap))])
    note = (
        "Each line compares two cells that differ on one axis. p is Holm-adjusted over this table. That one line is "
        "established and another is not does not establish that they differ."
    )
    level = figures.confidence(report, [contrast.gap.confidence for contrast in report.contrasts])
    columns = ["change", report.criterion.label, f"{level} interval"]
    return Table("contrasts", "One axis at a time", columns, rows, [note])


def ablation_table(report: Report) -> Table:
    rows = []
    for removal in report.ablation:
        on_criterion, *on_tokens = removal.gaps
        row = [
            TableEntry(removal.cell.removeprefix("without ")),
            TableEntry(str(removal.cut.words), removal.cut.words),
            _gap_entry(on_criterion),
            _interval_entry(on_criterion),
        ]
        for gap in on_tokens:
            row.append(_gap_entry(gap))
        rows.append(row)
    first = report.ablation[0]
    level = figures.confidence(report, [removal.gaps[0].confidence for removal in report.ablation])
    columns = ["section removed", "words", report.criterion.name, f"{level} interval"]
    for gap in first.gaps[1:]:
        columns.append(f"tokens {gap.measure.name}")
    note = (
        f"What removing each section of {first.cut.file} did: the cell without it, minus {first.cut.cell}. "
        "* established, o inconclusive, and p is Holm-adjusted. An inconclusive section may still matter, and two "
        "that say the same thing each look harmless to remove. Measure the trimmed file before adopting it."
    )
    return Table("ablation", "Ablation", columns, rows, [note])


def score_table(report: Report) -> Table:
    notes = []
    if report.design.validity:
        notes.append("Runs that validity leaves out of the gaps are counted here.")
    notes += _runs_at_the_stops(report)
    if report.others:
        kinds = "; ".join(f"{name} is {kind}" for name, kind in report.others.items())
        notes.append(f"Left out, since they are not true or false: {kinds}.")
    return table_of_scores(report.scores, report.rates, notes)


def _runs_at_the_stops(report: Report) -> list[str]:
    """Why a table's counts are not all the runs that were measured, or not those behind some cell's gap."""
    notes: list[str] = []
    if report.beyond:
        beyond = count(len(report.beyond), "run")
        notes.append(
            Counting(f"This leaves out {beyond} beyond the stop.", {beyond: report.beyond}, "Beyond the stop")
        )
    if not report.baseline and len({stop.look.number for stop in report.stops.values()}) > 1:
        notes.append(
            f"{report.reference} ran until the last cell stopped. A cell's gaps take only the repetitions of "
            f"{report.reference} up to its own stop."
        )
    return notes


def table_of_scores(scores: Scores, metrics: Sequence[str], notes: Sequence[str] = ()) -> Table:
    """The score table. It takes no report, since a matrix with no verdict settings has one too."""
    rows = []
    for cell, by_metric in scores.items():
        row = [TableEntry(cell)]
        for metric in metrics:
            row.append(TableEntry.of(by_metric[metric], f"{cell}, {metric} is true"))
        rows.append(row)
    meaning = "Runs where the metric was true, of those that could be judged on it."
    return Table("scores", "Scores", ["cell", *metrics], rows, [meaning, *notes])


def cost_table(report: Report) -> Table:
    columns = ["cell", "n"]
    for measure in report.costs:
        columns.append("duration (s)" if measure.name == "duration" else measure.label)
    what = "The mean of the tasks' medians" if len(report.tasks) > 1 else "The median"
    level = figures.confidence(report, [cell.confidence for cell in report.cells])
    notes = [
        f"{what} and its {level} interval, over the n runs that the verdict rests on. "
        "Only the gaps have a verdict."
    ]
    rows = []
    for cell in report.cells:
        runs = tuple(row.id for row in cell.counted)
        size = TableEntry(str(len(runs)), len(runs), runs, about=f"{cell.name}, counted in the verdict")
        row = [TableEntry(cell.name), size]
        for measure in report.costs:
            cost = cell.costs[measure.name]
            row.append(TableEntry(figures.level(cost, measure.unit), cost.value if cost else None))
        rows.append(row)
        if cell.removed:
            notes.append(_what_validity_leaves(report, cell))

    if report.price and report.criterion.unit == "rate":
        columns.append(f"one success{ESTIMATED}" if report.price.estimated else "one success")
        for row, cell in zip(rows, report.cells, strict=True):
            price = cell.price_of_success
            row.append(TableEntry(figures.number(price, "price") if price else "-", price))
        notes.append(
            "One success is the price of all of a cell's runs, divided by its successes: those of the n runs where "
            f"{report.criterion.name} is {str(success_of(report.design)).lower()}. It leaves out discarded attempts "
            "and judges, and is - with no success or a run with no price."
        )
    return Table("costs", "Costs", columns, rows, notes)


def _what_validity_leaves(report: Report, cell: CellReport) -> str:
    left = count(len(cell.counted), "run") if cell.counted else "no run"
    removed = removals([row for row in report.matrix.valid if row.cell == cell.name], report.design)
    text = f"Validity leaves {left} in {cell.name}: {', '.join(removed)}."
    return Counting(text, removed | {left: [row.id for row in cell.counted]}, f"{cell.name}, by validity")


def gap_table(report: Report) -> Table:
    rows: dict[str, list[TableEntry]] = {}
    for gap in report.gaps:
        row = rows.setdefault(gap.cell, [TableEntry(gap.cell)])
        row.append(_gap_entry(gap))
    note = (
        f"Each cell minus {report.reference}. * established: the {figures.confidence(report)} interval excludes zero. "
        "o inconclusive: it shows neither an effect nor the lack of one. p is Holm-adjusted over this table, and "
        "never changes a mark."
    )
    if report.stops:
        note += f" {report.criterion.label} takes its mark from the look that stopped the cell, and has no p."
        note += " The other gaps' p makes no allowance for the looks."
    return Table(
        "gaps", "Gaps", _gap_columns(report), list(rows.values()), [note, *_missing_intervals(report)]
    )


def interval_table(report: Report) -> Table:
    rows: dict[str, list[TableEntry]] = {}
    for gap in report.gaps:
        row = rows.setdefault(gap.cell, [TableEntry(gap.cell)])
        row.append(replace(_interval_entry(gap), established=gap.established))
    draws = figures.number(report.design.draws, "count")
    note = f"The {figures.confidence(report)} interval of each gap, from {draws} draws."
    if report.stops:
        note += f" That of {report.criterion.label} is not drawn: it holds the gaps still possible at the cell's stop."
    elif report.baseline and report.criterion.unit == "rate" and report.design.over == "runs":
        note += f" That of {report.criterion.label} is not drawn: against a baseline it comes from the score test."
    return Table("intervals", "Intervals", _gap_columns(report), list(rows.values()), [note])


def task_table(report: Report) -> Table:
    rows = []
    for task in report.tasks:
        entries = [_task_entry(report, cell, task) for cell in report.cells]
        rows.append([TableEntry(task), *entries])
    note = f"{report.criterion.name} on each task, with its gap to {report.reference}. One task carries no verdict."
    return Table(
        "tasks", "By task", ["task", *report.matrix.cells], rows, [note, *_runs_at_the_stops(report)]
    )


def _decision_entry(decision: Decision) -> TableEntry:
    """It sorts from the best decision to the worst."""
    is_decided = decision not in (Decision.UNDECIDED, Decision.REFUSED)
    return TableEntry(str(decision), list(Decision).index(decision), established=is_decided)


def _gap_columns(report: Report) -> list[str]:
    labels = [measure.label for measure in report.measures]
    return ["cell", *labels]


def _gap_entry(gap: Gap) -> TableEntry:
    value = gap.estimate.value if gap.estimate else None
    return TableEntry(figures.marked(gap), value, established=gap.established)


def _interval_entry(gap: Gap, missing: str = "-") -> TableEntry:
    if gap.estimate is None:
        return TableEntry(missing)
    return TableEntry(figures.interval_of(gap) or missing, gap.estimate.low)


def _missing_intervals(report: Report) -> list[str]:
    """A note for each reason why some gaps have no interval."""
    reasons: dict[str, dict[str, list[str]]] = {}
    for gap in report.gaps:
        reason = figures.why_no_interval(gap)
        if reason:
            reasons.setdefault(reason, {}).setdefault(gap.cell, []).append(gap.measure.name)
    notes = []
    for reason, cells in reasons.items():
        named = []
        for cell, measures in cells.items():
            on_every_measure = len(measures) == len(report.measures)
            named.append(cell if on_every_measure else f"{cell} (on {', '.join(measures)})")
        notes.append(f"No interval for {', '.join(named)}: {reason}.")
    return notes


def _task_entry(report: Report, cell: CellReport, task: str) -> TableEntry:
    figure, unit = cell.by_task[task], report.criterion.unit
    if figure.value is None:
        return TableEntry("-")
    about = f"{cell.name}, on {task}"
    entry = TableEntry(figures.number(figure.value, unit), figure.value, figure.runs, about=about)
    if unit == "rate" and report.criterion.metric:
        score = Score.of(report.criterion.metric, [report.matrix.rows[run] for run in figure.runs])
        entry = TableEntry.of(score, f"{about}, {report.criterion.metric} is true")
    if cell.name != report.reference and figure.gap is not None:
        return replace(entry, text=f"{entry.text} ({figures.number(figure.gap, unit, signed=True)})")
    return entry
