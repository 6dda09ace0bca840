"""The size of an experiment in words, for the plan and for `power`. The arithmetic is in `analysis/power.py`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

from trysquare import limits
from trysquare.analysis import power
from trysquare.analysis.bounds import Margin
from trysquare.analysis.build import build_report, report_of
from trysquare.analysis.gaps import Measure, samples
from trysquare.analysis.marks import MarkClaim
from trysquare.analysis.power import LIKELY, Chance, Size
from trysquare.analysis.report import Report
from trysquare.analysis.verdict import FEWEST_RUNS_A_TASK, mean_over_tasks, run_count
from trysquare.archive.matrix import Matrix
from trysquare.command_lines import command_line
from trysquare.errors import Refusal
from trysquare.render import figures
from trysquare.render.marks import percent
from trysquare.text import count, first_few
from trysquare.usage import Usage, expected, spend

HARDEST_RATE = 0.5
TYPICAL_RATE = 0.875
"""Runs of a task vary by 0.11 at this rate, which is the most that real agents show on average over their tasks."""
_ROOM_IN_A_CAP = 1.2
_MOST_SIMULATED = 200
_MOST_FOR_A_RATE = Size(limits.REPETITIONS, tasks=1000)
_MOST_FOR_A_NUMBER = Size(_MOST_SIMULATED, tasks=200)


@dataclass(frozen=True)
class GateSize:
    """The `[protocol]` of a gate of two cells that stops early."""

    repetitions: int
    most_runs: int
    max_cost: int
    """In USD. It pays for the most runs, with room for dearer ones and for attempts that give no result."""


def size_gate(tasks: int, margin: float, price: float) -> GateSize:
    """Sizes a gate on a rate, so that a harmless change on typical tasks is likely to pass within the cap."""
    chance = partial(power.chance_for_a_rate, TYPICAL_RATE, Margin(margin))
    repetitions = power.repetitions_needed(chance, Size(1, tasks), limits.REPETITIONS) or limits.REPETITIONS
    most_runs = 2 * tasks * repetitions
    return GateSize(repetitions, most_runs, math.ceil(most_runs * price * _ROOM_IN_A_CAP))


def smallest_gap_line(size: Size) -> str:
    """The plan's line on what a matrix of this size can establish."""
    gap = power.smallest_likely_gap(size)
    runs = count(size.repetitions, "repetition")
    hedge = ""
    if size.tasks > 1:
        runs += f" of {size.tasks} tasks"
        hedge = " at best, if it is the same on every task"
    if gap is None:
        example = command_line("trysquare", "power", "--baseline", "0.3", "--effect", "0.5")
        return f"power: no gap can be established at {runs}; to choose a size, see `{example}`"
    return (
        f"power: the smallest gap in a rate that {runs} are likely ({LIKELY:.0%}) to establish "
        f"is {gap * 100:.0f} pts{hedge}"
    )


def ablation_line(size: Size, sections: int) -> str:
    """The plan's line on what an ablation can establish, with a comparison for each section."""
    gap = power.smallest_likely_gap(size, comparisons=sections)
    if gap is None:
        needed = "no section is likely to stand out, whatever it does"
    else:
        needed = f"a section must move a rate by about {gap * 100:.0f} pts to be likely to stand out"
    by_chance = 1 - size.confidence.level**sections
    return (
        f"power: among {count(sections, 'comparison')}, {needed}. If none matters, there is still up to a "
        f"{by_chance:.0%} chance that one is marked established. An inconclusive section is not a useless one."
    )


def from_rates(baseline: float, effect: float, repetitions: int | None) -> Iterator[str]:
    """Says how many repetitions of one task it takes to establish a change of rate."""
    if not _is_a_rate(baseline + effect) or not effect:
        raise Refusal(
            f"A baseline of {baseline:g} with an effect of {effect:g} is not a change of rate. "
            "For 30% against 80%, give --baseline 0.3 --effect 0.5."
        )
    yield f"A true rate of {figures.number(baseline + effect, 'rate')} against {figures.number(baseline, 'rate')}:"
    chance = partial(power.of_rates, baseline, effect)
    needed = power.repetitions_needed(chance, Size(1), limits.REPETITIONS, power.ENUMERATED_UP_TO)
    for number in [repetitions] if repetitions else [5, 10, 20, 40]:
        yield _chance_line(chance, Size(number))
    yield _needed_line(needed, limits.REPETITIONS)


def from_pilot(matrix: Matrix, effect: float | None, repetitions: int | None) -> Iterator[str]:
    """Says how many repetitions it takes to establish `effect`, or else what a pilot shows: gaps and pass marks."""
    report = build_report(matrix)
    yield _source(report)
    if report.gaps or effect is not None or not report.marks:
        yield from _gaps_of_pilot(report, effect, repetitions)
    if report.marks and effect is None:
        yield from _marks_of_pilot(report, repetitions, None)


def _gaps_of_pilot(report: Report, effect: float | None, repetitions: int | None) -> Iterator[str]:
    measure = report.criterion
    yield "A small pilot's gaps are rough, and often too large."
    reference = _values(report, report.reference)
    baseline = mean_over_tasks(reference, measure.statistic)
    if baseline is None or not (report.gaps or effect):
        raise Refusal(
            "This pilot has no gap to size for. It needs a reference with runs, and a cell or --effect."
        )
    pilot = _size_of(report)
    asked = replace(pilot, repetitions=repetitions or pilot.repetitions)
    # One run of a task shows nothing of how its runs vary, so drawing from it would promise a certain verdict.
    shows_spread = pilot.over == "tasks" or pilot.repetitions >= FEWEST_RUNS_A_TASK
    by_formula = measure.unit == "rate" and (pilot.tasks == 1 or effect is not None or not shows_spread)
    most = limits.REPETITIONS if by_formula else _MOST_SIMULATED
    exact_up_to = power.ENUMERATED_UP_TO if by_formula and pilot.tasks == 1 else 1

    for name, gap in _gaps_to_size(report, effect).items():
        yield f"{name}: {figures.number(gap, measure.unit, signed=True)} on {measure.name}"
        if not gap:
            yield "  The pilot shows no gap. Give --effect to size for the smallest one that matters."
            continue
        if by_formula:
            if not _is_a_rate(baseline + gap):
                raise Refusal(f"The reference's rate is {baseline:.0%}, so it cannot move by {gap:+.0%}.")
            chance: Chance = partial(power.of_rates, baseline, gap)
        elif shows_spread:
            cell = _shifted(reference, gap) if effect else _values(report, name)
            chance = partial(power.of_pilot, reference, cell, measure.statistic)
        else:
            raise _no_spread(measure)
        counted = len(report.cell(report.reference).counted)
        if not effect:
            counted = min(counted, len(report.cell(name).counted))
        chance = _after_losses(chance, counted / (pilot.repetitions * pilot.tasks))
        needed = power.repetitions_needed(chance, pilot, most, exact_up_to)
        yield _chance_line(chance, asked) + _cost_clause(report, asked.repetitions)
        yield _needed_line(needed, most) + (_cost_clause(report, needed) if needed else "")


def at_a_rate(rate: float, margin: float, size: Size) -> str:
    """Says how likely a harmless change is to pass a margin. The plan and `power` share the line."""
    _refuse_points(margin)
    chance = cache(partial(power.chance_for_a_rate, rate, Margin(margin)))
    line = _margin_line(chance, figures.size(margin, "rate"), size, _MOST_FOR_A_RATE)
    return f"at a rate of {figures.number(rate, 'rate')}, {line}"


def margin_from_pilot(
    matrix: Matrix, margin: float, repetitions: int | None, tasks: int | None
) -> Iterator[str]:
    """Says the same where both cells behave as a pilot's reference did."""
    report = build_report(matrix)
    measure, pilot = report.criterion, _size_of(report)
    reference = _values(report, report.reference)
    baseline = mean_over_tasks(reference, measure.statistic)
    if baseline is None:
        raise Refusal("This pilot's reference has no run to size from.")
    if measure.unit == "rate":
        _refuse_points(margin)
        chance: Chance = partial(power.chance_for_a_rate, baseline, Margin(margin))
        most = _MOST_FOR_A_RATE
    elif pilot.repetitions < FEWEST_RUNS_A_TASK:
        raise _no_spread(measure)
    else:
        # A change with no effect is as likely to look higher as lower, so either direction will do.
        chance = partial(power.chance_from_a_pilot, reference, "median", Margin(margin))
        most = _MOST_FOR_A_NUMBER
    chance = _after_losses(chance, run_count(reference) / report.cell(report.reference).valid)
    size = replace(pilot, repetitions=repetitions or pilot.repetitions, tasks=tasks or pilot.tasks)

    yield f"{_source(report)} A small pilot's figures are rough."
    line = _margin_line(chance, figures.size(margin, measure.unit), size, most)
    yield f"With {measure.name} at {figures.number(baseline, measure.unit)}, {line}."
    if measure.unit == "rate" and baseline in (0, 1):
        hardest = at_a_rate(HARDEST_RATE, margin, size)
        yield f"Every run of the reference ended alike, so that size may be far too small: {hardest}."
    one_repetition = _usage_of_every_cell(report, size.tasks)
    yield f"One repetition of every cell on {count(size.tasks, 'task')} costs about {spend(one_repetition)}."


def mark_at_a_rate(mark: float, rate: float | None, size: Size) -> Iterator[str]:
    """Says how likely a supposed rate is to meet a pass mark. By default it lies halfway from the mark to 100%."""
    if rate is None:
        rate = (1 + mark) / 2
    chance = cache(partial(power.chance_for_a_mark, [rate], mark))
    alike = " on every task" if size.over == "tasks" else ""
    yield f"at a true rate of {percent(rate)}{alike}, {_mark_line(chance, rate, mark, size)}"
    fewest = power.fewest_to_meet(mark, size.over, size.confidence)
    if fewest is None:
        yield "  No matrix may be large enough to meet it, even if every run is true."
    else:
        unit = "task" if size.over == "tasks" else "judged run"
        yield f"  Even if every run is true, it takes {count(fewest, unit)} of a cell."


def mark_lines(marks: Mapping[str, float], size: Size) -> Iterator[str]:
    """The plan's lines on what a matrix of this size can establish of its pass marks."""
    metrics_by_mark: dict[float, list[str]] = {}
    for metric, mark in marks.items():
        metrics_by_mark.setdefault(mark, []).append(metric)
    for mark, metrics in metrics_by_mark.items():
        chance, fewest = mark_at_a_rate(mark, None, size)
        yield f"pass mark on {first_few(metrics)}: {chance}"
        if not power.chance_for_a_mark([1], mark, size):
            yield f"! no result of this size can meet the pass mark of {percent(mark)}. {fewest.strip()}"


def mark_from_pilot(matrix: Matrix, mark: float, repetitions: int | None, tasks: int | None) -> Iterator[str]:
    """Says how likely each cell is to meet a mark on the criterion, if it behaves as it did in a pilot."""
    report = build_report(matrix)
    if report.criterion.unit != "rate":
        raise Refusal(
            f"A pass mark needs a rate, and this pilot's criterion, {report.criterion.name}, is not true or false. "
            "Give --baseline in place of --from."
        )
    design = report.design.but(at_least={report.design.criterion: mark})
    yield _source(report)
    yield from _marks_of_pilot(report_of(report.matrix, design, report.confidence), repetitions, tasks)


def _marks_of_pilot(report: Report, repetitions: int | None, tasks: int | None) -> Iterator[str]:
    pilot = _size_of(report)
    size = replace(pilot, repetitions=repetitions or pilot.repetitions, tasks=tasks or pilot.tasks)
    yield "A small pilot's rates are rough, and one of 100% is seldom the true one."
    for claim in report.marks:
        if claim.cell == report.reference and report.comparisons:
            continue
        if claim.level is None:
            yield f"{claim.cell}: no run was judged on {claim.metric}, so there is no rate to size for."
            continue
        line = _mark_line(_chance_as_in(pilot, claim), float(claim.level.value), claim.mark, size)
        yield f"{claim.cell}: with {claim.metric} at {figures.rate(claim.level)}, {line}."
    one_repetition = _usage_of_every_cell(report, size.tasks)
    yield f"One repetition of every cell on {count(size.tasks, 'task')} costs about {spend(one_repetition)}."


def _chance_as_in(pilot: Size, claim: MarkClaim) -> Chance:
    """The chance of meeting a mark, where the rates are a pilot's, and as few tasks and runs are judged."""
    rate = claim.rate
    judged_tasks = len(rate.rates)
    share_of_tasks = judged_tasks / pilot.tasks
    worth = replace(rate, over="runs").effective_runs(claim.mark)
    share_of_runs = worth / (judged_tasks * pilot.repetitions)

    @cache
    def chance(size: Size) -> float:
        tasks = max(1, round(size.tasks * share_of_tasks))
        if size.over == "tasks":
            judged = replace(size.after_losses(share_of_runs), tasks=tasks)
        else:
            judged = replace(size, repetitions=round(size.repetitions * tasks * share_of_runs), tasks=1)
        return power.chance_for_a_mark(rate.rates.tolist(), claim.mark, judged)

    return chance


def _mark_line(chance: Chance, rate: float, mark: float, size: Size) -> str:
    if rate <= mark:
        return f"no size is likely to meet a pass mark of {percent(mark)}, which takes a rate above it"
    claim = f"a cell meets a pass mark of {percent(mark)}"
    if size.over == "tasks":
        return _passing_line(chance, claim, size, Size(_MOST_SIMULATED, limits.TASKS))
    return _passing_line(chance, claim, size, _MOST_FOR_A_RATE, power.ENUMERATED_UP_TO)


def _source(report: Report) -> str:
    simulated = " (simulated)" if report.matrix.is_simulated else ""
    return f"From {report.matrix.name}{simulated}."


def _size_of(report: Report) -> Size:
    matrix = report.matrix
    return Size(matrix.ledger.repetitions, len(matrix.tasks), report.design.over, report.confidence)


def _values(report: Report, cell: str) -> list[list[float]]:
    return samples(report.matrix, report.cell(cell).counted, report.criterion)


def _shifted(cell: list[list[float]], gap: float) -> list[list[float]]:
    shifted = []
    for task in cell:
        shifted.append([value + gap for value in task])
    return shifted


def _gaps_to_size(report: Report, effect: float | None) -> dict[str, float]:
    if effect:
        return {"the effect asked for": effect}
    gaps = {}
    for gap in report.gaps_on(report.criterion):
        if gap.estimate:
            gaps[gap.cell] = gap.estimate.value
    return gaps


def _after_losses(chance: Chance, share_counted: float) -> Chance:
    """The chance when only that share of the runs counts. It remembers its answers, which are slow to simulate."""
    remembered = cache(chance)
    return lambda size: remembered(size.after_losses(share_counted))


def _usage_of_every_cell(report: Report, runs: int) -> Usage:
    """What that many runs of each cell would spend, going by a pilot."""
    spent = [row.spent for row in report.matrix.valid]
    return expected(spent, len(report.cells) * runs)


def _cost_clause(report: Report, repetitions: int) -> str:
    usage = _usage_of_every_cell(report, len(report.matrix.tasks) * repetitions)
    unpriced = "" if usage.cost else ", with no price reported"
    return f"; the matrix would cost about {spend(usage)}{unpriced}"


def _chance_line(chance: Chance, size: Size) -> str:
    return f"  at {count(size.repetitions, 'repetition')}, a {chance(size):.0%} chance that it is established"


def _needed_line(needed: int | None, most: int) -> str:
    if needed is None:
        return f"  no number of repetitions up to {most} gives a chance of {LIKELY:.0%}"
    subject = "1 repetition is" if needed == 1 else f"{needed} repetitions are"
    return f"  {subject} needed for a chance of {LIKELY:.0%}"


def _margin_line(chance: Chance, margin: str, size: Size, most: Size) -> str:
    return _passing_line(chance, f"a harmless change passes a margin of {margin}", size, most)


def _passing_line(chance: Chance, claim: str, size: Size, most: Size, exact_up_to: int = 1) -> str:
    now = f"{claim} with a chance of {chance(size):.0%} at {_words(size)}"
    if chance(size) >= LIKELY:
        return now
    enough = []
    repetitions = power.repetitions_needed(chance, size, most.repetitions, exact_up_to)
    if repetitions:
        enough.append(_words(replace(size, repetitions=repetitions)))
    tasks = power.tasks_needed(chance, size, most.tasks)
    if tasks:
        enough.append(_words(replace(size, tasks=tasks)))
    if not enough:
        return (
            f"{now}; neither {most.repetitions} repetitions nor {most.tasks} tasks alone "
            f"would make it {LIKELY:.0%}"
        )
    return f"{now}; {LIKELY:.0%} takes about {', or '.join(enough)}"


def _words(size: Size) -> str:
    return f"{count(size.repetitions, 'repetition')} of {count(size.tasks, 'task')}"


def _is_a_rate(value: float) -> bool:
    return -1e-9 <= value <= 1 + 1e-9


def _refuse_points(margin: float) -> None:
    if margin >= 1:
        raise Refusal(f"A rate's margin is a fraction below 1. For {margin:g} points give {margin / 100:g}.")


def _no_spread(measure: Measure) -> Refusal:
    return Refusal(
        f"One repetition does not show how {measure.name} varies from run to run. "
        f"Extend the pilot to at least {FEWEST_RUNS_A_TASK} repetitions."
    )
