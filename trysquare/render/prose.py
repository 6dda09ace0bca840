"""What a report speaks of, and where its figures come from."""

from trysquare.analysis.report import Report
from trysquare.archive.contents import Contents
from trysquare.text import count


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
        "toolchain": "the programs on the operator's PATH" if ledger.toolchain else "",
        "network": ", ".join(["closed but for the provider", *ledger.allow]) if ledger.network else "",
        "overrides": ", ".join(f"{key} {value}" for key, value in ledger.overrides.items()),
        "carried": ", ".join(f"{count(each.runs, 'run')} from {each.source}" for each in ledger.carried),
    }
    if design:
        found["criterion"] = design.criterion
        found["validity"] = ", ".join(design.validity)
        found["resampling"] = f"{design.draws} draws, seed {design.seed}"
    return {name: value for name, value in found.items() if value}
