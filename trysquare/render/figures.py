"""Numbers as a reader sees them."""

import math

from trysquare.analysis.bounds import Bounds, NoBounds
from trysquare.analysis.gaps import Gap, Unit
from trysquare.analysis.report import Report
from trysquare.analysis.verdict import Estimate
from trysquare.archive.matrix import Matrix
from trysquare.text import count

# Decimals are added until this many digits show, so that a number that is not zero never prints as zero.
_DIGITS: dict[Unit, int] = {"rate": 1, "count": 1, "seconds": 2, "price": 3, "number": 3}


def number(value: float, unit: Unit, signed: bool = False, digits: int | None = None) -> str:
    scaled = abs(value) * (100 if unit == "rate" else 1)
    decimals = max(0, (digits or _DIGITS[unit]) - 1 - math.floor(math.log10(scaled))) if scaled else 0
    text = f"{scaled:,.{decimals}f}".replace(",", " ")
    if decimals:
        text = text.rstrip("0").rstrip(".")
    sign = "-" if value < 0 else "+" if signed else ""
    if unit == "rate":
        return f"{sign}{text} pts" if signed else f"{text}%"
    return f"{sign}{'$' if unit == 'price' else ''}{text}"


def bound(value: float, unit: Unit) -> str:
    """With digits enough to see on which side of a margin it lies."""
    return number(round(value, 10), unit, signed=True, digits=3)


def size(value: float, unit: Unit) -> str:
    """The same, with no sign: `2.5 pts`."""
    return bound(abs(value), unit).removeprefix("+")


def bounds(found: Bounds | NoBounds, unit: Unit) -> str:
    return f"[{bound(found.low, unit)}, {bound(found.high, unit)}]" if isinstance(found, Bounds) else "-"


def interval(estimate: Estimate, unit: Unit, signed: bool = False) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return f"[{number(estimate.low, unit, signed)}, {number(estimate.high, unit, signed)}]"


def level(estimate: Estimate | None, unit: Unit) -> str:
    return f"{number(estimate.value, unit)} {interval(estimate, unit)}".strip() if estimate else "-"


def p_value(p: float) -> str:
    return f"{p:.3f}" if p >= 0.001 else number(p, "count")


def marked(gap: Gap) -> str:
    """`+35 pts * p=0.042`."""
    if gap.estimate is None:
        return "-"
    p = "" if gap.adjusted_p is None else f" p={p_value(gap.adjusted_p)}"
    return f"{number(gap.estimate.value, gap.measure.unit, signed=True)} {'*' if gap.established else 'o'}{p}"


def state(gap: Gap) -> str:
    return "established" if gap.established else "inconclusive"


def why_no_interval(gap: Gap) -> str:
    if gap.estimate:
        return gap.estimate.reason
    return "no run to compare" if not gap.runs[1] or gap.runs[0] else "the reference has no run to compare"


# MERGED What a report speaks of, and where its figures come from.


def reach(report: Report) -> str:
    """Which tasks the verdicts speak of."""
    if report.design.over == "tasks":
        return f"Tasks were resampled, so the result speaks of tasks like these {len(report.tasks)}."
    if len(report.tasks) > 1:
        return f"Each gap is the mean of the per-task gaps. The result holds for these tasks ({len(report.tasks)})."
    return "The result holds for this one task."


def models(matrix: Matrix) -> str:
    """Each one that a cell declares."""
    declared = dict.fromkeys(f"{arm.settings.provider}/{arm.settings.model}" for arm in matrix.arms.values())
    return ", ".join(declared) or f"{matrix.ledger.provider}/{matrix.ledger.model}"


def facts(matrix: Matrix) -> dict[str, str]:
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
