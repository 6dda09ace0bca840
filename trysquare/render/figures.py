"""Figures as a reader sees them, with what they speak of and where they come from."""

import math
from collections.abc import Iterable, Mapping, Sequence

from trysquare.analysis.bounds import Bounds, NoBounds
from trysquare.analysis.comparison import ExactFigure
from trysquare.analysis.gaps import Gap, Unit
from trysquare.analysis.looks import Look
from trysquare.analysis.report import Report
from trysquare.analysis.verdict import Confidence, Estimate
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Carry
from trysquare.text import Counting, count, named

# Decimals are added until this many digits show, so that a number that is not zero never prints as zero.
_DIGITS: dict[Unit, int] = {"rate": 1, "count": 1, "seconds": 2, "price": 3, "number": 3}
_MOST_DIGITS = 8


def number(value: float, unit: Unit, signed: bool = False, digits: int | None = None) -> str:
    """A figure in its unit. A rate reads `35%`, or `+35 pts` if it is `signed`, as a gap is."""
    scaled = abs(value) * 100 if unit == "rate" else abs(value)
    decimals = 0
    if scaled:
        whole_digits = 1 + math.floor(math.log10(scaled))
        decimals = max(0, (digits or _DIGITS[unit]) - whole_digits)
    text = f"{scaled:,.{decimals}f}".replace(",", " ")
    if decimals:
        text = text.rstrip("0").rstrip(".")
    if unit == "price":
        text = f"${text}"
    if value < 0:
        text = f"-{text}"
    elif signed:
        text = f"+{text}"
    if unit == "rate":
        text += " pts" if signed else "%"
    return text


def bound(value: float, unit: Unit, beside: float | None = None) -> str:
    """A gap with digits enough to see on which side of a margin it lies. It takes more rather than read as `beside`."""
    value, digits = round(value, 10), 3
    if beside is not None and value != round(beside, 10):
        while digits < _MOST_DIGITS and number(value, unit, digits=digits) == number(
            beside, unit, digits=digits
        ):
            digits += 1
    return number(value, unit, signed=True, digits=digits)


def size(value: float, unit: Unit, beside: float | None = None) -> str:
    """A `bound` with no sign: `2.5 pts`."""
    return bound(value, unit, beside).lstrip("+-")


def bounds(found: Bounds | NoBounds, unit: Unit, beside: float | None = None) -> str:
    if isinstance(found, NoBounds):
        return "-"
    return f"[{bound(found.low, unit, beside)}, {bound(found.high, unit, beside)}]"


def margin_of(look: Look | None) -> float | None:
    """The worst gap that a look allows. A cell stops as soon as it clears that, so its bound is often close by."""
    return look.question.margin.worst_gap if look and look.question.margin else None


def interval(estimate: Estimate, unit: Unit, signed: bool = False) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return f"[{number(estimate.low, unit, signed)}, {number(estimate.high, unit, signed)}]"


def interval_of(gap: Gap) -> str:
    """A gap's interval, or empty. That of a look is held to the margin, so it has the digits of a `bound`."""
    estimate, unit = gap.estimate, gap.measure.unit
    if estimate is None or estimate.low is None or estimate.high is None:
        return ""
    if gap.look:
        return bounds(Bounds(estimate.low, estimate.high), unit, margin_of(gap.look))
    return interval(estimate, unit, signed=True)


def level(estimate: Estimate | None, unit: Unit) -> str:
    return f"{number(estimate.value, unit)} {interval(estimate, unit)}".strip() if estimate else "-"


def rate(seen: ExactFigure) -> str:
    """A rate with its counts: `5/8 (62.5%)`."""
    figure = number(float(seen.value), "rate", digits=3)
    # Tasks weigh the same, so with unequal runs the rate is not the share of all the runs.
    if seen.value * seen.runs != seen.total:
        figure += " as a mean over tasks"
    return f"{seen.total}/{seen.runs} ({figure})"


def confidence(report: Report, levels: Iterable[Confidence] | None = None) -> str:
    """The level of some intervals, by default the gaps'. Cells that stopped at different looks give a range."""
    if levels is None:
        levels = [gap.confidence for gap in report.gaps]
    ordered = sorted(set(levels) or {report.confidence}, key=lambda each: each.level)
    if len(ordered) == 1:
        return ordered[0].percent
    return f"{ordered[0].percent} to {ordered[-1].percent}"


def days(first: str, last: str) -> str:
    return f"on {first}" if first == last else f"from {first} to {last}"


def p_value(p: float) -> str:
    return f"{p:.3f}" if p >= 0.001 else number(p, "count")


def marked(gap: Gap) -> str:
    """A gap with its mark and its adjusted p: `+35 pts * p=0.042`."""
    if gap.estimate is None:
        return "-"
    text = f"{number(gap.estimate.value, gap.measure.unit, signed=True)} {mark(gap)}"
    if gap.adjusted_p is not None:
        text += f" p={p_value(gap.adjusted_p)}"
    return text


def mark(gap: Gap) -> str:
    return "*" if gap.established else "o"


def state(gap: Gap) -> str:
    return "established" if gap.established else "inconclusive"


def why_no_interval(gap: Gap) -> str:
    if gap.estimate:
        return gap.estimate.reason
    in_reference, in_cell = gap.runs
    if in_cell and not in_reference:
        return "the reference has no run to compare"
    return "no run to compare"


def reach(report: Report, of_marks: bool = False) -> str:
    """Which tasks the verdicts speak of. Where there is no gap, the verdicts are those on the pass marks."""
    figure = "rate" if of_marks or (report.marks and not report.gaps) else "gap"
    if report.design.over == "tasks":
        return f"Tasks were resampled, so the result speaks of tasks like these {len(report.tasks)}."
    if len(report.tasks) > 1:
        mean = f"Each {figure} is the mean of the per-task {figure}s."
        return f"{mean} The result holds for these tasks ({len(report.tasks)})."
    return "The result holds for this one task."


def models(matrix: Matrix) -> str:
    """Each model that a cell declares."""
    declared = []
    for arm in matrix.arms.values():
        model = f"{arm.settings.provider}/{arm.settings.model}"
        if model not in declared:
            declared.append(model)
    return ", ".join(declared) or f"{matrix.ledger.provider}/{matrix.ledger.model}"


def dimensions(matrix: Matrix) -> list[str]:
    """The factors of a matrix's size, such as `2 cells`, `3 tasks` and `10 repetitions`."""
    factors = [count(len(matrix.cells), "cell")]
    if matrix.tasks != [None]:
        factors.append(count(len(matrix.tasks), "task"))
    ledger = matrix.ledger
    repetitions = count(ledger.repetitions, "repetition")
    if ledger.stop_rule and not matrix.uncontrolled:
        repetitions = f"at most {repetitions}"
    if ledger.baseline:
        repetitions += f" ({ledger.baseline.repetitions} in the baseline)"
    return [*factors, repetitions]


def turn_caps(matrix: Matrix) -> list[int]:
    """The `max_turns` of a matrix's arms. There are several only if it was changed and some were measured again."""
    return sorted({arm.settings.max_turns for arm in matrix.arms.values() if arm.settings.max_turns})


def agents_in_words(versions: Mapping[str, Sequence[str]]) -> str:
    """Names each agent with its versions, as in "pi 1.9.1 and 1.10.0, codex 0.177.3"."""
    return ", ".join(f"{agent} {' and '.join(own)}".strip() for agent, own in versions.items())


def facts(matrix: Matrix) -> dict[str, str]:
    """Where the figures come from, by label. What the archive does not record is left out."""
    ledger, design = matrix.ledger, matrix.design
    etalon = ledger.etalon
    if matrix.commits:
        short = [commit[:12] for commit in matrix.commits]
        etalon += f" ({', '.join(short)})"
    model = models(matrix)
    answered = {row.model_id for row in matrix.rows.values() if row.model_id}
    if answered:
        model += f", answered by {', '.join(sorted(answered))}"

    facts = {"matrix": matrix.name, "size": " x ".join(dimensions(matrix)), "etalon": etalon, "model": model}
    facts["agent"] = agents_in_words(matrix.versions)
    if ledger.timeout:
        facts["load"] = f"concurrency {ledger.concurrency}, timeout {ledger.timeout} s"
    facts["cap"] = ", ".join(f"at most {count(cap, 'turn')} a run" for cap in turn_caps(matrix))
    if ledger.isolation:
        facts["isolation"] = ledger.isolation
    if ledger.toolchain:
        facts["toolchain"] = "the programs on the operator's PATH"
    if ledger.network:
        facts["network"] = ", ".join(["closed but for the provider", *ledger.allow])
    facts["overrides"] = ", ".join(f"{key} {value}" for key, value in ledger.overrides.items())
    facts["carried"] = _carried(matrix)
    if design:
        facts["criterion"] = design.criterion
        facts["validity"] = ", ".join(design.validity)
        facts["resampling"] = f"{design.draws} draws, seed {design.seed}"
    return {name: value for name, value in facts.items() if value}


def copied_runs(matrix: Matrix, carry: Carry) -> tuple[str, list[str]]:
    """The words for the runs that a carry brought, and their ids. There is no number where there is no telling."""
    runs = [row.id for row in matrix.runs_copied_by(carry)]
    return count(len(runs), "run") if runs else "runs", runs


def _carried(matrix: Matrix) -> Counting:
    by_words = {}
    for carry in matrix.ledger.carried:
        amount, runs = copied_runs(matrix, carry)
        by_words[f"{amount} from {named(carry.source)}"] = runs
    return Counting(", ".join(by_words), by_words, "Copied from another matrix")
