"""Numbers as a reader sees them."""

import math

from trysquare.analysis.report import Gap, Unit
from trysquare.analysis.stats.verdict import Estimate

# Decimals are added until this many digits show, so that a number that is not zero never prints as zero.
_DIGITS: dict[Unit, int] = {"rate": 1, "count": 1, "seconds": 2, "price": 3, "number": 3}


def number(value: float, unit: Unit, signed: bool = False) -> str:
    size = abs(value) * (100 if unit == "rate" else 1)
    decimals = max(0, _DIGITS[unit] - 1 - math.floor(math.log10(size))) if size else 0
    digits = f"{size:,.{decimals}f}".replace(",", " ")
    if decimals:
        digits = digits.rstrip("0").rstrip(".")
    sign = "-" if value < 0 else "+" if signed else ""
    if unit == "rate":
        return f"{sign}{digits} pts" if signed else f"{digits}%"
    return f"{sign}{'$' if unit == 'price' else ''}{digits}"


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
