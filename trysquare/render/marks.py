"""How a cell stands against its pass marks, in the sentences that every format shares."""

import math
from collections.abc import Iterator, Sequence
from decimal import Decimal

from trysquare.analysis.bounds import Bounds
from trysquare.analysis.comparison import Decision
from trysquare.analysis.marks import MarkClaim
from trysquare.analysis.report import Report, Score
from trysquare.render import figures
from trysquare.text import Counting, count, first_few, named

_TASKS_NAMED = 10
_STANDINGS = {
    Decision.BELOW_THE_MARK: "is below the pass mark",
    Decision.UNDECIDED: "is undecided against the pass mark",
    Decision.MEETS_THE_MARK: "meets the pass mark",
}


def percent(rate: float) -> str:
    """A mark with all its digits: `99.95%`."""
    return f"{rate * 100:.10g}%"


def summary(claims: Sequence[MarkClaim]) -> str:
    """One sentence on all the marks of a cell, the worst first."""
    clauses = []
    for decision, standing in _STANDINGS.items():
        metrics = [claim.metric for claim in claims if claim.decision is decision]
        if metrics:
            clauses.append(f"{standing} on {first_few(metrics)}")
    return f"{claims[0].cell} {'; it '.join(clauses)}."


def sentence(report: Report, claim: MarkClaim) -> str:
    """How one rate stands against its mark, what would settle it, and which tasks missed it."""
    mark = f"the pass mark of {percent(claim.mark)} on {claim.metric}"
    if claim.decision is Decision.MEETS_THE_MARK:
        standing = f"{claim.cell} meets {mark}"
    elif claim.decision is Decision.BELOW_THE_MARK:
        standing = f"{claim.cell} is below {mark}"
    else:
        standing = f"It is undecided whether {claim.cell} meets {mark}"
    parts = [f"{standing}: {_evidence(claim)}."]
    left_out = _runs_left_out(report, claim)
    if left_out:
        parts.append(f"That leaves out {' and '.join(left_out)}.")
    if claim.decision is Decision.UNDECIDED and isinstance(claim.bounds, Bounds):
        parts.append(_what_would_settle(claim))
    counted = report.cell(claim.cell).counted
    scores = {}
    for task in claim.missed_tasks:
        score = Score.of(claim.metric, [row for row in counted if row.task == task])
        scores[f"{task} ({score.fraction})"] = score
    if scores:
        parts.append(f"Tasks that missed it: {first_few(list(scores), _TASKS_NAMED)}.")
    if claim.level:
        scores[figures.rate(claim.level)] = Score.of(claim.metric, counted)
    true = {words: score.true for words, score in scores.items()}
    judged = {words: score.judged for words, score in scores.items()}
    return Counting(" ".join(parts), true | left_out, f"{claim.cell}, on {claim.metric}", judged)


def ends(claim: MarkClaim, bounds: Bounds) -> tuple[str, str]:
    """The ends of the interval. They are rounded outward, so that one which misses the mark never reads as it."""
    decimals = max(3, -int(Decimal(str(claim.mark)).as_tuple().exponent))
    scale = 10**decimals
    return percent(math.floor(bounds.low * scale) / scale), percent(math.ceil(bounds.high * scale) / scale)


def _evidence(claim: MarkClaim) -> str:
    if claim.level is None:
        return "no run that counts was judged on it"
    seen = figures.rate(claim.level)
    if not isinstance(claim.bounds, Bounds):
        return f"{seen}, with {claim.bounds.reason}"
    low, high = ends(claim, claim.bounds)
    if claim.decision is Decision.UNDECIDED and claim.bounds.high < claim.mark:
        return (
            f"{seen}. Its interval, from {low} to {high}, is below the mark, but among several marks that "
            f"can come by chance (adjusted p={figures.p_value(claim.adjusted_p or 0)})"
        )
    return f"{seen}, and any rate from {low} to {high} is still possible"


def _runs_left_out(report: Report, claim: MarkClaim) -> dict[str, tuple[str, ...]]:
    """The runs that a rate leaves out, by the words for them."""
    counted = report.cell(claim.cell).counted
    unjudged = tuple(row.id for row in counted if not isinstance(row.metrics.get(claim.metric), bool))
    removed = tuple(report.removed_runs(claim.cell))
    left_out = {}
    if unjudged:
        left_out[count(len(unjudged), "unjudged run")] = unjudged
    if removed:
        left_out[f"{count(len(removed), 'run')} that validity removed"] = removed
    return left_out


def _what_would_settle(claim: MarkClaim) -> str:
    if claim.is_seen_at_the_mark:
        return "If the rate stays at its mark, no number of runs would settle it."
    unit = "task" if claim.over == "tasks" else "judged run"
    if claim.more_to_settle is None:
        return f"At that rate, settling it would take more {unit}s than a matrix may hold."
    return f"At that rate, about {count(claim.more_to_settle, f'more {unit}')} would settle it."


def tasks_left_out(claims: Sequence[MarkClaim]) -> Iterator[str]:
    """Names the tasks that a cell's rates leave out. Marks that leave out the same ones share a sentence."""
    metrics_of: dict[tuple[str, ...], list[str]] = {}
    for claim in claims:
        if claim.unjudged_tasks:
            metrics_of.setdefault(tuple(claim.unjudged_tasks), []).append(claim.metric)
    for tasks, metrics in metrics_of.items():
        yield Counting(
            f"Not measured in {named(claims[0].cell)}: {named(*metrics)} on {the_tasks(tasks)}, "
            "with no judged run that counts."
        )


def the_tasks(tasks: Sequence[str]) -> str:
    """Reads `the task a` or `the tasks a, b`, for the text of a `Counting`."""
    noun = "task" if len(tasks) == 1 else "tasks"
    return f"the {noun} {first_few(list(map(named, tasks)), _TASKS_NAMED)}"


def late_marks(report: Report) -> list[str]:
    """A sentence if the marks are not those that the runs were measured under: they could be chosen to pass."""
    now = report.design.at_least
    if not report.design.has_a_gate:
        return []
    earlier: dict[str, list[str]] = {}
    verb = "set"
    for row in report.matrix.valid:
        differences = []
        for metric in sorted(row.at_least.keys() | now.keys()):
            if metric not in row.at_least:
                differences.append(f"no mark on {named(metric)}")
            elif row.at_least[metric] != now.get(metric):
                differences.append(f"{row.at_least[metric]:g} on {named(metric)}")
                verb = "changed"
        if differences:
            earlier.setdefault(", ".join(differences), []).append(row.id)
    if not earlier:
        return []
    clauses = {f"{count(len(runs), 'run')} had {had}": runs for had, runs in earlier.items()}
    text = f"A pass mark was {verb} after results existed: when they were measured, {'; '.join(clauses)}."
    return [Counting(text, clauses)]
