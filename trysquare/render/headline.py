"""What a matrix found and what the gate decides, in the sentences that every format shares.

A claim of an effect rests on an established gap. What is still possible comes from the bounds, and never
from the resampled interval.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from trysquare import limits
from trysquare.analysis.bounds import Bounds, Margin, NoBounds
from trysquare.analysis.comparison import Comparison, Decision, ExactFigure
from trysquare.analysis.gate import Gate, Ruling, decide
from trysquare.analysis.report import Objection, Report, Score
from trysquare.archive.records import DeclaredMargin, Row
from trysquare.render import figures, marks, rules, stops
from trysquare.text import Counting, count, first_few, named

# The finding


def finding(report: Report) -> str:
    """What the rules' rows say, if there are some; the gaps on the criterion; the marks; and then the cautions."""
    sentences = []
    if report.rules:
        sentences.append(rules.headline(report, report.rules))
    if report.beside_the_rules:
        sentences.append(_finding_on_the_criterion(report))
    if report.marks and not report.rules:  # The rules' own rows say how they stand against their marks.
        sentences += _finding_on_the_marks(report)
    if not sentences:
        sentences.append("One cell was measured, so there is no gap.")
    return " ".join([*sentences, *cautions(report)])


def _finding_on_the_criterion(report: Report) -> str:
    """The established gaps, or else the largest one."""
    largest = _largest_if_none_established(report)
    if largest is None:
        return f"Against {report.reference}, {'; '.join(_effects(report))}."
    found = f"Against {report.reference}, {_inconclusive(largest)}"
    others = len(report.beside_the_rules) - 1
    if others:
        verb = "is" if others == 1 else "are"
        found += f" {count(others, 'other cell')} {verb} inconclusive too."
    return found


def _finding_on_the_marks(report: Report) -> list[str]:
    """A sentence for each cell that the gate decides on. More than two are left to the gate's own lines."""
    rulings = decide(report).rulings
    if len(rulings) > 2:
        return []
    return [marks.summary(ruling.marks) for ruling in rulings if ruling.decision is not Decision.REFUSED]


def _effects(report: Report) -> list[str]:
    return [f"{each.cell} {_established(each)}" for each in report.beside_the_rules if each.gap.established]


def open_questions(report: Report) -> list[str]:
    """A sentence for each inconclusive gap on the criterion that the finding does not spell out."""
    spelled_out = _largest_if_none_established(report)
    questions = []
    for comparison in report.beside_the_rules:
        if not comparison.gap.established and comparison is not spelled_out:
            questions.append(_inconclusive(comparison))
    return questions


def _largest_if_none_established(report: Report) -> Comparison | None:
    def size(comparison: Comparison) -> float:
        estimate = comparison.gap.estimate
        return abs(estimate.value) if estimate else -1

    if any(each.gap.established for each in report.beside_the_rules):
        return None
    return max(report.beside_the_rules, key=size, default=None)


def _effect(comparison: Comparison) -> str:
    """Reads `lowers solved by 50 pts`."""
    gap, unit = comparison.gap, comparison.gap.measure.unit
    assert gap.estimate
    verb = "raises" if gap.estimate.value > 0 else "lowers"
    size = figures.number(abs(gap.estimate.value), unit, signed=True).removeprefix("+")
    return f"{verb} {gap.measure.label} by {size}"


def _established(comparison: Comparison) -> str:
    gap = comparison.gap
    clause = f"{_effect(comparison)} {figures.interval_of(gap)}"
    if gap.is_weak:
        p = figures.p_value(gap.adjusted_p or 0)
        clause += f", though its adjusted p of {p} is over {gap.confidence.alpha:g}"
    return clause


def _inconclusive(comparison: Comparison) -> str:
    gap, bounds, unit = comparison.gap, comparison.bounds, comparison.gap.measure.unit
    start = f"{gap.cell} is inconclusive on {gap.measure.label}"
    if gap.estimate is None:
        return f"{start}: {figures.why_no_interval(gap)}."
    start += f", at {figures.number(gap.estimate.value, unit, signed=True)}"
    if isinstance(bounds, NoBounds):
        return f"{start}: with {bounds.reason}, a gap of any size is still possible."
    beside = figures.margin_of(gap.look)
    low, high = figures.bound(bounds.low, unit, beside), figures.bound(bounds.high, unit, beside)
    sentence = f"{start}: any gap from {low} to {high} is still possible."
    if comparison.margin or not comparison.settlement:  # With a margin, the decision is what needs settling.
        return sentence
    size = figures.number(comparison.settlement.gap, unit, signed=True).removeprefix("+")
    return sentence + _what_would_settle(comparison, f"a gap of {size}")


def _what_would_settle(comparison: Comparison, what: str) -> str:
    """A sentence to append, with its leading space. It is empty where there is no telling."""
    if comparison.settlement is None:
        return ""
    more = comparison.settlement.more
    if comparison.over == "tasks":
        if more is None:
            return f" Settling {what} would take more tasks than a matrix may hold."
        return f" About {count(more, 'more task')} would settle {what}."
    if more is None:
        return f" Settling {what} would take more than {limits.REPETITIONS} repetitions."
    return f" About {count(more, 'more run')} of each cell would settle {what}."


# What else may have made the gaps


def cautions(report: Report) -> Iterator[str]:
    """What may have made the gaps, other than the cells' set-ups."""
    matrix = report.matrix
    yield from stops.overstatement(report)
    if report.uncontrolled:
        yield "The error rate is not controlled."
    # What the agent lacked is said even where every cell lacked the same, since that can hide a gap.
    yield from _runs_that_lacked("Commands were not found", matrix.valid, lambda row: row.missing_commands)
    yield from _runs_that_lacked("MCP servers did not start", matrix.valid, lambda row: row.failed_servers)

    yield from _uneven_losses(report)

    masked = matrix.masked_patches
    if masked:
        runs = {}
        for cell in matrix.cells:
            own = [row.id for row in masked if row.cell == cell]
            if own:
                runs[f"{len(own)} in {named(cell)}"] = own
        amount, by_cell = count(len(masked), "run"), ", ".join(runs)
        runs[amount] = [row.id for row in masked]
        text = f"Masking changed the patch that was scored in {amount} ({by_cell})."
        yield Counting(text, runs, "Masking changed the patch")


def _uneven_losses(report: Report) -> Iterator[str]:
    removed, unjudged, discarded = {}, {}, {}
    for cell in report.cells:
        removed[cell.name] = report.removed_runs(cell.name)
        unjudged[cell.name] = [row.id for row in cell.counted if report.criterion.of(row) is None]
        discarded[cell.name] = cell.discarded

    losses = _uneven_runs(removed, report)
    if losses:
        text = f"Validity removed runs unevenly ({', '.join(losses)}), so the gaps speak only of the runs that stayed."
        yield Counting(text, losses, "Removed by validity")
    losses = _uneven_runs(unjudged, report)
    rests_on_the_criterion = report.beside_the_rules or report.margin  # Each rule's row counts its own.
    if losses and rests_on_the_criterion:
        label = report.criterion.label
        text = (
            f"Runs that could not be judged on {named(label)} were left out unevenly ({', '.join(losses)})."
        )
        yield Counting(text, losses, f"{label} is unjudged")
    attempts = ", ".join(_uneven(discarded, report).values())
    if attempts:
        yield Counting(
            f"Attempts were discarded unevenly after real work ({attempts}), and only those that survived count."
        )


def _runs_that_lacked(
    what: str, rows: Sequence[Row], lacked: Callable[[Row], Sequence[str]]
) -> Iterator[str]:
    """Ends on `pnpm, uv in 3 of 4 runs of base; pnpm in 1 of 4 runs of rule`. The commonest name is first."""
    by_cell: dict[str, list[Row]] = {}
    for row in rows:
        by_cell.setdefault(row.cell, []).append(row)
    clauses, behind, among = [], {}, {}
    for cell, runs in by_cell.items():
        names: Counter[str] = Counter()
        concerned = []
        for row in runs:
            if lacked(row):
                names.update(lacked(row))
                concerned.append(row.id)
        if concerned:
            commonest = [named(name) for name, _ in names.most_common()]
            amount = f"{len(concerned)} of {count(len(runs), 'run')} of {named(cell)}"
            clauses.append(f"{first_few(commonest)} in {amount}")
            behind[amount], among[amount] = concerned, [row.id for row in runs]
    if clauses:
        yield Counting(f"{what}: {'; '.join(clauses)}.", behind, among=among)


def _uneven_runs(lost: dict[str, list[str]], report: Report) -> dict[str, list[str]]:
    """The runs that each cell lost, by the words for them. It is empty if the losses are even."""
    numbers = {cell: len(runs) for cell, runs in lost.items()}
    by_words = {}
    for cell, words in _uneven(numbers, report).items():
        by_words[words] = lost[cell]
    return by_words


def _uneven(lost: dict[str, int], report: Report) -> dict[str, str]:
    """The words for the reference's loss and for those that differ from it, by cell. It is empty if none does."""
    reference = report.cell(report.reference)
    # The cells then have different numbers of runs, so that only their shares can be compared.
    by_share = bool(report.stops or report.baseline)
    share = lost[reference.name] / max(1, reference.valid)
    differing = []
    for cell in report.cells:
        even = round(share * cell.valid) if by_share else lost[reference.name]
        if lost[cell.name] != even:
            differing.append(cell)
    if not differing:
        return {}
    words = {}
    for cell in (reference, *differing):
        among = f"the {count(cell.valid, 'run')} of " if by_share else ""
        words[cell.name] = f"{lost[cell.name]} in {among}{named(cell.name)}"
    return words


# The decision


def decision_lines(report: Report) -> list[str]:
    """What a synthesis says of the decision. It takes a pass mark, or a margin and a second cell."""
    if not (report.marks or (report.margin and report.comparisons)):
        return []
    gate = decide(report)
    return [*all_levels(gate), *not_measured(gate), *ruling_sentences(gate), *late_settings(report)]


def stop_lines(report: Report, gate: Gate | None = None) -> list[str]:
    """Where each cell stopped, and the baseline's dates: of the cells that a gate was asked about, or of all."""
    cells = [ruling.cell for ruling in gate.rulings] if gate else report.matrix.cells
    refused = []
    if report.stops and report.design.has_a_gate:
        for ruling in (gate or decide(report)).by_decision.get(Decision.REFUSED, []):
            refused.append(ruling.cell)
    return stops.lines(report, cells, refused)


def all_levels(gate: Gate) -> list[str]:
    return [levels(gate.report, ruling.comparison) for ruling in gate.rulings if ruling.comparison]


def levels(report: Report, comparison: Comparison) -> str:
    """Both sides' figures, such as `solved: 5/100 (5%) in main, 0/100 (0%) in pr.`"""
    cells = report.reference, comparison.cell
    true, judged = {}, {}
    for cell, level, rows in zip(cells, comparison.levels, report.compared_runs(*cells), strict=True):
        words, score = f"{_level(report, level)} in {cell}", Score.of(report.criterion.metric or "", rows)
        true[words], judged[words] = score.true, score.judged
    label = report.criterion.label
    return Counting(f"{label}: {', '.join(true)}.", true, f"{label} is true", judged)


def _level(report: Report, level: ExactFigure | None) -> str:
    if level is None:
        return "no run that counts"
    unit = report.criterion.unit
    if unit == "rate":
        return figures.rate(level)
    figure = figures.number(float(level.value), unit, digits=3)
    return f"{figure} s" if unit == "seconds" else figure


def ruling_sentences(gate: Gate) -> list[str]:
    """The sentences on each cell, except that cells which are refused for the same reasons share theirs."""
    if not gate.rulings:
        return [reasons(gate.objections)]
    sentences = []
    refused: dict[str, list[str]] = {}
    for ruling in gate.rulings:
        if ruling.decision is Decision.REFUSED:
            refused.setdefault(reasons(ruling.objections), []).append(ruling.cell)
        else:
            sentences += sentences_on(gate.report, ruling)
        if gate.allows_undecided and ruling.more_than_doubt:
            sentences.append(not_excused(ruling))
    for why, cells in refused.items():
        sentences.append(_refusal(cells, why))
    return sentences


def not_excused(ruling: Ruling) -> str:
    return Counting(f"Allowing undecided does not pass {named(ruling.cell)}: {ruling.more_than_doubt}.")


def sentences_on(report: Report, ruling: Ruling) -> list[str]:
    """How one cell stands against the margin and against each mark from the worst, or why the gate does not say."""
    sentences = []
    if ruling.comparison or ruling.decision is Decision.REFUSED:
        sentences.append(margin_sentence(report, ruling))
    if ruling.decision is not Decision.REFUSED:
        for claim in sorted(ruling.marks, key=lambda claim: -list(Decision).index(claim.decision)):
            sentences.append(marks.sentence(report, claim))
    return sentences


def margin_sentence(report: Report, ruling: Ruling) -> str:
    """How one cell stands against the margin, or why the gate does not say."""
    comparison = ruling.comparison
    if ruling.decision is Decision.REFUSED or comparison is None:
        return _refusal([ruling.cell], reasons(ruling.objections))
    assert comparison.margin
    cell, reference = comparison.cell, report.reference
    margin = f"the margin of {figures.size(comparison.margin.amount, report.criterion.unit)}"
    if comparison.decision is Decision.WORSE:
        return f"{cell} is worse than {reference}: it {_effect(comparison)}, and does not meet {margin}."

    claim = f"{cell} is no worse than {reference} on {report.criterion.label} by {margin}"
    is_undecided = comparison.decision is not Decision.NO_WORSE
    if is_undecided:
        claim = f"It is undecided whether {claim}"
    if comparison.never_succeeds:
        is_rehearsal = report.matrix.is_simulated
        advice = "In a rehearsal, that is expected." if is_rehearsal else "Check the tasks and their scoring."
        return f"{claim}, which tells nothing: no run of either succeeded. {advice}"
    sentence = f"{claim}: {_worst_case(comparison, comparison.margin)}."
    if is_undecided:
        sentence += _what_would_settle(comparison, "it")
    return sentence


def _worst_case(comparison: Comparison, margin: Margin) -> str:
    gap, bounds, unit = comparison.gap, comparison.bounds, comparison.gap.measure.unit
    if gap.estimate is None:
        return figures.why_no_interval(gap)
    observed = f"its gap is {figures.number(gap.estimate.value, unit, signed=True)}"
    if not isinstance(bounds, Bounds):
        return f"{observed}, with {bounds.reason}"
    worst = margin.worst_of(bounds)
    if not margin.is_harm(worst):
        return f"{observed}, and its interval holds no change for the worse"
    change = "fall" if worst < 0 else "rise"
    size = figures.size(worst, unit, beside=figures.margin_of(gap.look))
    return f"{observed}, and a {change} of up to {size} is still possible"


def _refusal(cells: list[str], why: str) -> str:
    return f"The gate refuses to decide on {', '.join(cells)}. {why}"


def reasons(objections: Iterable[Objection]) -> str:
    """What is wrong, then what to do, with nothing said twice."""
    texts, fixes = [], []
    for objection in objections:
        texts.append(objection.text)
        fixes.append(objection.fix)
    return " ".join(dict.fromkeys(filter(None, texts + fixes)))


def not_measured(gate: Gate) -> Iterator[str]:
    """What a reader might take the decision to cover, and it does not."""
    report = gate.report
    compared = {report.reference}
    for ruling in gate.rulings:
        compared.add(ruling.cell)
        for change in ruling.unseen_changes:
            yield Counting(f"Not measured in {named(ruling.cell)}: {change}.")
        yield from marks.tasks_left_out(ruling.marks)
        tasks = report.uncompared_tasks(ruling.cell)
        if tasks and report.margin:
            yield Counting(
                f"Not measured in {named(ruling.cell)}: {marks.the_tasks(tasks)}, where it or "
                f"{named(report.reference)} has no run that counts."
            )
    if gate.dropped:
        yield Counting(
            f"Left out of the decision, since the scenario no longer declares them: {named(*gate.dropped)}."
        )
    if report.scenario_check:
        unchecked = [cell for cell in report.scenario_check.without_source if cell in compared]
        if unchecked:
            yield Counting(
                f"Not checked: the source of {named(*unchecked)} is not at hand, so the decision holds for the "
                "archived agent files, and for no later change."
            )


def late_settings(report: Report) -> list[str]:
    return [*late_margin(report), *marks.late_marks(report)]


def late_margin(report: Report) -> list[str]:
    """A sentence if the margin is not the one that the runs were measured under: it could be chosen to pass."""
    earlier: dict[DeclaredMargin | None, list[str]] = {}
    for row in report.matrix.valid:
        if row.margin != report.design.declared_margin:
            earlier.setdefault(row.margin, []).append(row.id)
    if not (report.design.has_a_gate and earlier):
        return []
    clauses = {}
    for margin, runs in earlier.items():
        had = "no margin"
        if margin:
            had = f"{margin.amount:g} on {named(margin.criterion)}, {margin.better} being better"
        clauses[f"{count(len(runs), 'run')} had {had}"] = runs
    verb = "changed" if any(earlier) else "set"
    if report.margin is None:
        verb = "removed"
    text = f"The margin was {verb} after results existed: when they were measured, {'; '.join(clauses)}."
    return [Counting(text, clauses)]
