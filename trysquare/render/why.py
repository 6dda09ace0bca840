"""An explanation in words, for the terminal and the site alike."""

from collections.abc import Iterator, Sequence

from trysquare.analysis.explanation import Difference, Explanation, TaskOutcome
from trysquare.analysis.report import Report, Score
from trysquare.render import figures
from trysquare.render.notices import notices
from trysquare.text import count

EXPLORATORY = (
    "Exploratory, with no verdict: nobody declared these comparisons beforehand, and a difference need not "
    "be a cause. To test one, declare it as a metric and measure again."
)
WITHIN_CHANCE = "The largest differences that chance alone could give"
_LISTED_RUNS = 8


def label(difference: Difference) -> str:
    return difference.act.label + (f", on {difference.task}" if difference.task else "")


def remarks(explanation: Explanation) -> Iterator[str]:
    """What the list of differences does not say by itself."""
    if not all(explanation.runs):
        yield "There is no run to compare."
    elif not explanation.standing_out:
        few = " With so few runs, nothing could." if explanation.too_few_runs else ""
        yield f"Nothing {'else ' if explanation.endings else ''}stands out.{few}"
    if explanation.more:
        yield f"Not listed: {count(explanation.more, 'more difference')} of the same kinds."


def without_calls(score: Score) -> tuple[str, str, str]:
    """A remark on the runs that list no calls, in three parts, since a page links the count in the middle."""
    runs = f"{len(score.true)} of the {len(score.judged)} runs"
    return "The archive lists no tool calls for ", runs, ", so what they ran and read is not counted."


def outcome(report: Report, found: TaskOutcome) -> tuple[str, str, Sequence[str]]:
    """How the runs of all cells did on one task: the start of a sentence, the count that ends it, and its runs."""
    name, unit, judged = report.criterion.name, report.criterion.unit, found.score.judged
    if found.shared_value is not None:
        if unit == "rate":
            value = "true" if found.shared_value else "false"
        else:
            value = figures.number(found.shared_value, unit)
        return f"{name} is {value}", f"all {len(judged)} runs", judged
    if unit == "rate":
        return f"{name} is true", f"{len(found.score.true)} of {count(len(judged), 'run')}", found.score.true
    return f"{name} was measured", count(len(judged), "run"), judged


def as_lines(report: Report, explanations: Sequence[Explanation]) -> Iterator[str]:
    for notice in notices(report):
        if notice.kind == "simulated":
            yield notice.text
    if not explanations:
        yield "One cell was measured, so there is nothing to compare."
        return
    yield EXPLORATORY
    for each in explanations:
        yield f"\n{each.cell} against {each.reference}"
        for difference in (*each.endings, *each.standing_out):
            yield f"  {_counts(difference)}"
            yield from _runs(each.cell, difference.in_cell)
            yield from _runs(each.reference, difference.in_reference)
        for remark in remarks(each):
            yield f"  {remark}"
        if each.without_calls.true:
            yield f"  {''.join(without_calls(each.without_calls))}"
        if each.within_chance:
            yield f"  {WITHIN_CHANCE}:"
            for difference in each.within_chance:
                yield f"    {_counts(difference)}"


def _counts(difference: Difference) -> str:
    return f"{label(difference)}: {difference.in_cell.fraction} against {difference.in_reference.fraction}"


def _runs(cell: str, score: Score) -> Iterator[str]:
    if score.true:
        more = f" and {len(score.true) - _LISTED_RUNS} more" if score.true[_LISTED_RUNS:] else ""
        yield f"      in {cell}: {' '.join(score.true[:_LISTED_RUNS])}{more}"
