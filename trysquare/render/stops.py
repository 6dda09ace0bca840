"""Where each cell stopped, and the baseline that it was compared with, in the sentences that every format shares."""

from collections.abc import Collection, Iterator, Sequence

from trysquare.analysis.baseline import Period
from trysquare.analysis.bounds import Bounds, NoBounds
from trysquare.analysis.comparison import Decision
from trysquare.analysis.looks import Look, Stop
from trysquare.analysis.report import Report
from trysquare.analysis.stops import CellStop
from trysquare.render import figures
from trysquare.text import Counting, count, first_few, named

_LOOKS_SHOWN = 12


def planned_runs(report: Report) -> int:
    """The most runs that the matrix could have taken, apart from a baseline's."""
    matrix = report.matrix
    planned = 0
    for run, entry in matrix.ledger.runs.items():
        if run in matrix.rows:
            planned += not matrix.rows[run].baseline
        elif entry.arm not in matrix.ledger.stale:
            planned += 1
    return planned


def saved_runs(report: Report) -> int:
    """How many of the planned runs were never started, since no look needed them."""
    matrix = report.matrix
    unstarted = matrix.beyond - matrix.rows.keys()
    return sum(matrix.ledger.runs[run].arm not in matrix.ledger.stale for run in unstarted)


def lines(report: Report, cells: Collection[str], refused: Collection[str] = ()) -> list[str]:
    """How these cells came by their runs. The stop of one that the gate refuses must not read as a decision."""
    found = []
    for cell, stop in report.stops.items():
        if cell in cells:
            found.append(sentence(report, stop, says_why=cell not in refused))
    if report.stops or report.matrix.beyond:  # Read against another reference, it has the latter alone.
        found.append(_savings(report))
    return [*found, *baseline_dates(report, cells)]


def sentence(report: Report, stop: CellStop, says_why: bool = True) -> str:
    """At which look a cell stopped, why, and the level of its intervals."""
    look = stop.look
    where = f"stopped at look {look.number} of {stop.planned}"
    if not is_early(stop):
        where = f"went on to its last look, {look.number} of {stop.planned}"
    why = f": {_why(report, stop)}" if says_why else ""
    return (
        f"{stop.cell} {where}, after {count(look.repetitions, 'repetition')}{why}. "
        f"Its intervals are at that look's level, {look.confidence.percent}."
    )


def is_early(stop: CellStop) -> bool:
    return stop.look.number < stop.planned


def _why(report: Report, stop: CellStop) -> str:
    if not report.design.has_a_gate:
        gap = f"gap on {report.criterion.label}"
        if stop.reason is Stop.PASSED:
            return f"its {gap} was established"
        if stop.reason is Stop.FUTILE:
            return f"a {gap} could hardly be established any more, which does not mean that there is none"
        return f"no look established a {gap}"
    if stop.reason is Stop.PASSED:
        claims = []
        if report.margin:
            claims.append("was established no worse")
        if report.marks:
            claims.append("met every pass mark")
        return f"it {' and '.join(claims)}"
    if stop.reason is Stop.WORSE:
        comparison = report.comparison(stop.cell)
        if comparison and comparison.decision is Decision.WORSE:
            return "it was established worse"
        return "a rate was established below its mark"
    if stop.reason is Stop.FUTILE:
        return "it could hardly pass any more, which leaves it undecided"
    return "no look decided it"


def _savings(report: Report) -> str:
    saved = (
        f"The looks saved {saved_runs(report) or 'none'} of the {count(planned_runs(report), 'planned run')}."
    )
    if not report.beyond:
        return saved
    beyond = f"{count(len(report.beyond), 'run')} beyond the stop"
    return Counting(f"{saved} The verdict leaves out {beyond}.", {beyond: report.beyond}, "Beyond the stop")


def overstatement(report: Report) -> Iterator[str]:
    """A sentence if some cell stopped before its last look. It goes with the figures wherever they are quoted."""
    early = [named(cell) for cell, stop in report.stops.items() if is_early(stop)]
    if early:
        figure = "gap" if report.gaps else "rate's distance from its mark"
        yield Counting(
            f"{first_few(early)} stopped early, and a {figure} that stops a matrix early tends to be overstated."
        )


def shown_looks(stop: CellStop) -> Sequence[Look]:
    """The looks that a table or a plot has room for: evenly spaced, with the first and the last."""
    if len(stop.looks) <= _LOOKS_SHOWN:
        return stop.looks
    step = (len(stop.looks) - 1) / (_LOOKS_SHOWN - 1)
    return [stop.looks[round(place * step)] for place in range(_LOOKS_SHOWN)]


def rate_at(look: Look, metric: str) -> tuple[float | None, Bounds | NoBounds]:
    """The rate of a marked metric as a look saw it, or None if no run was judged, and those still possible."""
    rate = look.rates[metric]
    return rate.value if len(rate.rates) else None, rate.bounds(look.confidence)


def baseline_dates(report: Report, cells: Collection[str]) -> list[str]:
    """A sentence on the baseline, if there is one, with the dates of both sides."""
    baseline = report.baseline
    if baseline is None:
        return []
    what = f"{baseline.cell} is a baseline of {count(baseline.repetitions, 'repetition')}"
    if baseline.commit:
        what += f", with the agent files of commit {baseline.commit[:12]}"
    cells_by_dates: dict[str, list[str]] = {}
    for cell, period in baseline.compared.items():
        if cell in cells:
            cells_by_dates.setdefault(_when(period), []).append(cell)
    dates = [f"It was measured {_when(baseline.measured)}"]
    for when, measured_then in cells_by_dates.items():
        dates.append(f"{', '.join(measured_then)} {when}")
    return [f"{what}. {'; '.join(dates)}."]


def _when(period: Period) -> str:
    return figures.days(*period.days)
