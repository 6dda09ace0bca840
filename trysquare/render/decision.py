"""The gate's decision in sentences, which the terminal, the synthesis, the pull request and the site share."""

from collections.abc import Iterable, Iterator

from trysquare.analysis.comparison import Comparison, Decision, ExactFigure
from trysquare.analysis.gate import Gate, Ruling, decide
from trysquare.analysis.report import Objection, Report
from trysquare.render import figures, headline
from trysquare.text import first_few


def of_report(report: Report) -> list[str]:
    """What a synthesis says of the decision. Without a margin, or with one cell, it says nothing."""
    if report.margin is None or not report.comparisons:
        return []
    gate = decide(report)
    return [*all_levels(gate), *not_measured(gate), *sentences(gate), *headline.late_margin(report)]


def all_levels(gate: Gate) -> list[str]:
    return [levels(gate.report, each.comparison) for each in gate.rulings if each.comparison]


def levels(report: Report, comparison: Comparison) -> str:
    """Both sides' figures, such as `solved: 5/100 (5%) in main, 0/100 (0%) in pr.`"""
    before, after = (_level(report, each) for each in comparison.levels)
    return f"{report.criterion.label}: {before} in {report.reference}, {after} in {comparison.cell}."


def sentences(gate: Gate) -> list[str]:
    """One for each cell, except that cells which are refused for the same reasons share theirs."""
    if not gate.rulings:
        return [reasons(gate.objections)]
    found = []
    refused: dict[str, list[str]] = {}
    for ruling in gate.rulings:
        if ruling.decision is Decision.REFUSED:
            refused.setdefault(reasons(ruling.objections), []).append(ruling.cell)
        else:
            found.append(sentence(gate.report, ruling))
        if gate.allows_undecided and ruling.more_than_doubt:
            found.append(f"Allowing undecided does not pass {ruling.cell}: {ruling.more_than_doubt}.")
    return found + [_refusal(cells, why) for why, cells in refused.items()]


def sentence(report: Report, ruling: Ruling) -> str:
    if ruling.decision is Decision.REFUSED or ruling.comparison is None:
        return _refusal([ruling.cell], reasons(ruling.objections))
    return headline.against_the_margin(report, ruling.comparison)


def reasons(objections: Iterable[Objection]) -> str:
    """What is wrong, then what to do, with nothing said twice."""
    texts, fixes = [], []
    for each in objections:
        texts.append(each.text)
        fixes.append(each.fix)
    return " ".join(dict.fromkeys(filter(None, texts + fixes)))


def not_measured(gate: Gate) -> Iterator[str]:
    """What a reader might take the decision to cover, and it does not."""
    report = gate.report
    for ruling in gate.rulings:
        for change in ruling.unseen_changes:
            yield f"Not measured in {ruling.cell}: {change}."
        if tasks := report.uncompared_tasks(ruling.cell):
            named = f"the task {tasks[0]}" if len(tasks) == 1 else f"the tasks {first_few(tasks, 10)}"
            yield f"Not measured in {ruling.cell}: {named}, where it or {report.reference} has no run that counts."
    if gate.dropped:
        yield f"Left out of the decision, since the scenario no longer declares them: {', '.join(gate.dropped)}."
    compared = {report.reference, *(ruling.cell for ruling in gate.rulings)}
    without_source = report.scenario_check.without_source if report.scenario_check else ()
    if unchecked := [cell for cell in without_source if cell in compared]:
        yield (
            f"Not checked: the source of {', '.join(unchecked)} is not at hand, so the decision holds for the "
            "archived agent files, and for no later change."
        )


def _refusal(cells: list[str], why: str) -> str:
    return f"The gate refuses to decide on {', '.join(cells)}. {why}"


def _level(report: Report, level: ExactFigure | None) -> str:
    if level is None:
        return "no run that counts"
    unit = report.criterion.unit
    figure = figures.number(float(level.value), unit, digits=3)
    if unit != "rate":
        return f"{figure} s" if unit == "seconds" else figure
    # Tasks weigh the same, so with unequal runs the rate is not the share of all the runs.
    is_the_share = level.value * level.runs == level.total
    return f"{level.total}/{level.runs} ({figure}{'' if is_the_share else ' as a mean over tasks'})"
