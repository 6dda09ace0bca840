"""What a matrix found, in the sentences that the terminal, the synthesis and the site share.

A claim of an effect rests on an established gap. What is still possible comes from the bounds, and never
from the resampled interval.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from trysquare import limits
from trysquare.analysis.bounds import Bounds, Margin, NoBounds
from trysquare.analysis.comparison import Comparison, Decision
from trysquare.analysis.report import Report
from trysquare.archive.records import Row
from trysquare.render import figures
from trysquare.render.notices import is_simulated
from trysquare.text import count, first_few

# MERGED What the agent lacked in its runs: commands that were not found, and MCP servers that did not start.


def environment_cautions(report: Report) -> Iterator[str]:
    """These are said even where every cell lacked the same, since that can hide a gap."""
    rows = report.matrix.valid
    if commands := _runs_that_lacked(rows, lambda row: row.missing_commands):
        yield f"Commands were not found: {commands}."
    if servers := _runs_that_lacked(rows, lambda row: row.failed_servers):
        yield f"MCP servers did not start: {servers}."


def _runs_that_lacked(rows: Sequence[Row], lacked: Callable[[Row], Sequence[str]]) -> str:
    """Reads `pnpm, uv in 3 of 4 runs of base; pnpm in 1 of 4 runs of rule`. The commonest name is first."""
    clauses = []
    for cell, runs in Counter(row.cell for row in rows).items():
        concerned = [row for row in rows if row.cell == cell and lacked(row)]
        if concerned:
            names = Counter(name for row in concerned for name in lacked(row))
            commonest = first_few([name for name, _ in names.most_common()])
            clauses.append(f"{commonest} in {len(concerned)} of {count(runs, 'run')} of {cell}")
    return "; ".join(clauses)


def finding(report: Report) -> str:
    return " ".join([_effects(report), *cautions(report)])


def effects(report: Report) -> list[str]:
    """A clause for each established gap on the criterion."""
    return [f"{each.cell} {_established(each)}" for each in report.comparisons if each.gap.established]


def open_questions(report: Report) -> list[str]:
    """A sentence for each inconclusive gap on the criterion that the finding does not spell out."""
    lead = _lead(report)
    return [
        _inconclusive(each) for each in report.comparisons if not each.gap.established and each is not lead
    ]


def against_the_margin(report: Report, comparison: Comparison) -> str:
    assert comparison.margin
    cell, reference, name = comparison.cell, report.reference, report.criterion.label
    margin = f"the margin of {figures.size(comparison.margin.amount, report.criterion.unit)}"
    if comparison.decision is Decision.WORSE:
        return f"{cell} is worse than {reference}: it {_established(comparison)}, and does not meet {margin}."
    claim = f"{cell} is no worse than {reference} on {name} by {margin}"
    evidence = _worst_case(comparison, comparison.margin)
    if comparison.never_succeeds:
        start = claim if comparison.decision is Decision.NO_WORSE else f"It is undecided whether {claim}"
        is_rehearsal = is_simulated(report.matrix)
        advice = "In a rehearsal, that is expected." if is_rehearsal else "Check the tasks and their scoring."
        return f"{start}, which tells nothing: no run of either succeeded. {advice}"
    if comparison.decision is Decision.NO_WORSE:
        return f"{claim}: {evidence}."
    return f"It is undecided whether {claim}: {evidence}.{_what_would_settle(comparison, 'it')}"


def late_margin(report: Report) -> Iterator[str]:
    """A margin that is chosen once results are known can be chosen to pass."""
    recorded = Counter(row.margin for row in report.matrix.valid)
    earlier = {margin: runs for margin, runs in recorded.items() if margin != report.design.declared_margin}
    if not (report.margin and earlier):
        return
    under = (
        f"{count(runs, 'run')} had "
        + (
            f"{margin.amount:g} on {margin.criterion}, {margin.better} being better"
            if margin
            else "no margin"
        )
        for margin, runs in earlier.items()
    )
    verb = "changed" if any(earlier) else "set"
    yield f"The margin was {verb} after results existed: when they were measured, {'; '.join(under)}."


def cautions(report: Report) -> Iterator[str]:
    """What may have made the gaps, other than the cells' set-ups."""
    yield from environment_cautions(report)
    if removed := _uneven(report, {cell.name: cell.valid - len(cell.counted) for cell in report.cells}):
        yield f"Validity removed runs unevenly ({removed}), so the gaps speak only of the runs that stayed."
    if unjudged := _uneven(report, {cell.name: cell.unjudged for cell in report.cells}):
        yield f"Runs that could not be judged on {report.criterion.label} were left out unevenly ({unjudged})."
    if discarded := _uneven(report, {cell.name: cell.discarded for cell in report.cells}):
        yield f"Attempts were discarded unevenly after real work ({discarded}), and only those that survived count."
    if masked := Counter(row.cell for row in report.matrix.masked_patches):
        cells = ", ".join(f"{masked[cell]} in {cell}" for cell in report.matrix.cells if cell in masked)
        yield f"Masking changed the patch that was scored in {count(masked.total(), 'run')} ({cells})."


def _uneven(report: Report, lost: dict[str, int]) -> str:
    """The reference's number and those that differ from it, if any do."""
    differing = [cell for cell in lost if lost[cell] != lost[report.reference]]
    return (
        ", ".join(f"{lost[cell]} in {cell}" for cell in [report.reference, *differing]) if differing else ""
    )


def _effects(report: Report) -> str:
    if not report.comparisons:
        return "One cell was measured, so there is no gap."
    if lead := _lead(report):
        others = len(report.comparisons) - 1
        too = (
            f" {count(others, 'other cell')} {'is' if others == 1 else 'are'} inconclusive too."
            if others
            else ""
        )
        return f"Against {report.reference}, {_inconclusive(lead)}{too}"
    return f"Against {report.reference}, {'; '.join(effects(report))}."


def _lead(report: Report) -> Comparison | None:
    """Where no gap is established, the finding is about the largest."""
    if any(each.gap.established for each in report.comparisons):
        return None
    return max(
        report.comparisons,
        key=lambda each: abs(each.gap.estimate.value) if each.gap.estimate else -1,
        default=None,
    )


def _established(comparison: Comparison) -> str:
    gap, unit = comparison.gap, comparison.gap.measure.unit
    assert gap.estimate
    verb = "raises" if gap.estimate.value > 0 else "lowers"
    size = figures.number(abs(gap.estimate.value), unit, signed=True).removeprefix("+")
    doubt = (
        f", though its adjusted p of {figures.p_value(gap.adjusted_p or 0)} is over 0.05"
        if gap.is_weak
        else ""
    )
    return f"{verb} {gap.measure.label} by {size} {figures.interval(gap.estimate, unit, signed=True)}{doubt}"


def _inconclusive(comparison: Comparison) -> str:
    gap, bounds, unit = comparison.gap, comparison.bounds, comparison.gap.measure.unit
    start = f"{gap.cell} is inconclusive on {gap.measure.label}"
    if gap.estimate is None:
        return f"{start}: {figures.why_no_interval(gap)}."
    start += f", at {figures.number(gap.estimate.value, unit, signed=True)}"
    if isinstance(bounds, NoBounds):
        return f"{start}: with {bounds.reason}, a gap of any size is still possible."
    low, high = (figures.bound(each, unit) for each in (bounds.low, bounds.high))
    sentence = f"{start}: any gap from {low} to {high} is still possible."
    if comparison.margin or not comparison.settlement:  # With a margin, the decision is what needs settling.
        return sentence
    size = figures.number(comparison.settlement.gap, unit, signed=True).removeprefix("+")
    return sentence + _what_would_settle(comparison, f"a gap of {size}")


def _worst_case(comparison: Comparison, margin: Margin) -> str:
    gap, bounds, unit = comparison.gap, comparison.bounds, comparison.gap.measure.unit
    if gap.estimate is None:
        return figures.why_no_interval(gap)
    observed = f"its gap is {figures.number(gap.estimate.value, unit, signed=True)}"
    if not isinstance(bounds, Bounds):
        return f"{observed}, with {bounds.reason}"
    if not margin.is_harm(worst := margin.worst_of(bounds)):
        return f"{observed}, and its interval holds no change for the worse"
    return f"{observed}, and a {'fall' if worst < 0 else 'rise'} of up to {figures.size(worst, unit)} is still possible"


def _what_would_settle(comparison: Comparison, what: str) -> str:
    if comparison.settlement is None:
        return ""
    if (more := comparison.settlement.more) is None:
        most = (
            "tasks than a matrix may hold"
            if comparison.over == "tasks"
            else f"than {limits.REPETITIONS} repetitions"
        )
        return f" Settling {what} would take more {most}."
    amount = (
        count(more, "more task") if comparison.over == "tasks" else f"{count(more, 'more run')} of each cell"
    )
    return f" About {amount} would settle {what}."
