"""The report in sentences. A finding rests on established gaps only."""

from collections import Counter

from trysquare.analysis.report import Gap, Report
from trysquare.archive.contents import Contents
from trysquare.render import figures
from trysquare.text import count


def finding(report: Report) -> str:
    return _effects(report) + _masking(report)


def _masking(report: Report) -> str:
    if not (masked := Counter(row.cell for row in report.matrix.masked_patches)):
        return ""
    cells = ", ".join(f"{masked[cell]} in {cell}" for cell in report.matrix.cells if cell in masked)
    return f" Masking changed the patch that was scored in {count(masked.total(), 'run')} ({cells})."


def _effects(report: Report) -> str:
    name = report.criterion.name
    if not report.gaps:
        return "One cell was measured, so there is no gap."
    found = [
        f"{gap.cell} {'raises' if gap.estimate.value > 0 else 'lowers'} {name} by "
        f"{figures.number(abs(gap.estimate.value), gap.measure.unit, signed=True)[1:]} "
        f"{figures.interval(gap.estimate, gap.measure.unit, signed=True)}"
        for gap in report.gaps_on(report.criterion)
        if gap.estimate and gap.established
    ]
    if not found:
        return f"No effect on {name} is established against {report.reference}."
    return f"Against {report.reference}, {'; '.join(found)}."


def open_questions(report: Report) -> list[str]:
    """For each inconclusive gap on the criterion, what its interval does rule out."""
    return [_ruled_out(gap) for gap in report.gaps_on(report.criterion) if not gap.established]


def reach(report: Report) -> str:
    """Which tasks the verdicts speak of."""
    if report.design.over == "tasks":
        return f"Tasks were resampled, so the result speaks of tasks like these {len(report.tasks)}."
    if len(report.tasks) > 1:
        return f"Each gap is the mean of the per-task gaps. The result holds for these tasks ({len(report.tasks)})."
    return "The result holds for this one task."


def models(matrix: Contents) -> str:
    """Each one that a cell declares."""
    declared = dict.fromkeys(f"{arm.settings.provider}/{arm.settings.model}" for arm in matrix.arms.values())
    return ", ".join(declared) or f"{matrix.ledger.provider}/{matrix.ledger.model}"


def facts(matrix: Contents) -> dict[str, str]:
    """Where the figures come from."""
    ledger, design = matrix.ledger, matrix.design
    commits = [commit[:12] for commit in matrix.commits]
    size = [count(len(matrix.cells), "cell"), count(ledger.repetitions, "repetition")]
    if matrix.tasks != [None]:
        size.insert(1, count(len(matrix.tasks), "task"))
    answered = sorted({row.model_id for row in matrix.rows.values() if row.model_id})
    found = {
        "matrix": matrix.name,
        "size": " x ".join(size),
        "etalon": ledger.etalon + (f" ({', '.join(commits)})" if commits else ""),
        "model": models(matrix) + (f", answered by {', '.join(answered)}" if answered else ""),
        "agent": ", ".join(f"{name} {version}".strip() for name, version in ledger.agents.items()),
        "load": f"concurrency {ledger.concurrency}, timeout {ledger.timeout} s" if ledger.timeout else "",
        "isolation": ledger.isolation or "",
        "overrides": ", ".join(f"{key} {value}" for key, value in ledger.overrides.items()),
        "carried": ", ".join(f"{count(each.runs, 'run')} from {each.source}" for each in ledger.carried),
    }
    if design:
        found["criterion"] = design.criterion
        found["validity"] = ", ".join(design.validity)
        found["resampling"] = f"{design.draws} draws, seed {design.seed}"
    return {name: value for name, value in found.items() if value}


def _ruled_out(gap: Gap) -> str:
    start = f"{gap.cell} is inconclusive on {gap.measure.name}"
    estimate, unit = gap.estimate, gap.measure.unit
    if estimate is None or estimate.low is None or estimate.high is None:
        return f"{start}: {figures.why_no_interval(gap)}."
    if estimate.low == estimate.high:
        return (
            f"{start}. Every draw gave the same gap, so its interval cannot tell which effects are ruled out."
        )
    low, high = (figures.number(bound, unit, signed=True) for bound in (estimate.low, estimate.high))
    return f"{start}. Its interval rules out effects below {low} and above {high}."
