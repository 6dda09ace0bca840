"""How many repetitions an effect takes, from two rates or from a pilot."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

from trysquare import limits
from trysquare.analysis import power
from trysquare.analysis.bounds import Margin
from trysquare.analysis.build import build_report
from trysquare.analysis.gaps import Measure, samples
from trysquare.analysis.power import (
    LIKELY,
    Size,
    chance_for_a_rate,
    chance_from_a_pilot,
    runs_needed,
)
from trysquare.analysis.verdict import FEWEST_RUNS_A_TASK, Over, mean_over_tasks
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal
from trysquare.render import figures
from trysquare.render.notices import is_simulated
from trysquare.text import count
from trysquare.usage import expected, spend

_MOST_SIMULATED = 200


def from_rates(baseline: float, effect: float, repetitions: int | None) -> Iterator[str]:
    if not -1e-9 <= baseline + effect <= 1 + 1e-9 or not effect:
        raise Refusal(
            f"A baseline of {baseline:g} with an effect of {effect:g} is not a change of rate. "
            "For 30% against 80%, give --baseline 0.3 --effect 0.5."
        )
    chance = partial(_of_rates, baseline, effect, 1, "runs")
    yield f"A true rate of {figures.number(baseline + effect, 'rate')} against {figures.number(baseline, 'rate')}:"
    needed = power.runs_needed(chance, limits.REPETITIONS, exact_up_to=200)
    yield from _lines(
        chance, [repetitions] if repetitions else [5, 10, 20, 40], needed, limits.REPETITIONS, lambda _: ""
    )


def from_pilot(matrix: Matrix, effect: float | None, repetitions: int | None) -> Iterator[str]:
    report = build_report(matrix)
    measure, valid = report.criterion, [row for row in matrix.rows.values() if row.state == "valid"]
    spent = [row.spent for row in valid]

    def cost(size: int) -> str:
        usage = expected(spent, len(matrix.cells) * len(matrix.tasks) * size)
        return (
            f"; the matrix would cost about {spend(usage)}{'' if usage.cost else ', with no price reported'}"
        )

    yield f"From {matrix.name}{' (simulated)' * is_simulated(matrix)}."
    yield "A small pilot's gaps are rough, and often too large."
    by_cell = {cell.name: samples(matrix, cell.counted, measure) for cell in report.cells}
    reference, over = by_cell[report.reference], report.design.over
    baseline = mean_over_tasks(reference, measure.statistic)
    # One run of a task shows nothing of how its runs vary, so drawing from it would promise a certain verdict.
    shows_spread = over == "tasks" or matrix.ledger.repetitions >= FEWEST_RUNS_A_TASK
    if baseline is None or not (report.gaps or effect):
        raise Refusal(
            "This pilot has no gap to size for. It needs a reference with runs, and a cell or --effect."
        )
    gaps = {gap.cell: gap.estimate.value for gap in report.gaps_on(measure) if gap.estimate}
    for name, gap in ({"the effect asked for": effect} if effect else gaps).items():
        yield f"{name}: {figures.number(gap, measure.unit, signed=True)} on {measure.name}"
        if not gap:
            yield "  The pilot shows no gap. Give --effect to size for the smallest one that matters."
            continue
        # Runs that validity removes are paid for and do not count.
        counted = [len(cell.counted) for cell in report.cells if cell.name in (report.reference, name)]
        share = min(counted) / (matrix.ledger.repetitions * len(matrix.tasks))
        by_formula = measure.unit == "rate" and (
            len(reference) == 1 or effect is not None or not shows_spread
        )
        if by_formula:
            if not -1e-9 <= baseline + gap <= 1 + 1e-9:
                raise Refusal(f"The reference's rate is {baseline:.0%}, so it cannot move by {gap:+.0%}.")
            rule: Callable[[int], float] = partial(_of_rates, baseline, gap, len(reference), over)
        elif not shows_spread:
            raise no_spread(measure)
        else:
            cell = [[value + gap for value in task] for task in reference] if effect else by_cell[name]
            rule = partial(power.of_pilot, reference, cell, measure.statistic, over=over)
        chance = cache(partial(_with_losses, rule, share))
        exact = by_formula and len(reference) == 1
        most = limits.REPETITIONS if by_formula else _MOST_SIMULATED
        needed = power.runs_needed(chance, most, exact_up_to=200 if exact else 0)
        yield from _lines(chance, [repetitions or matrix.ledger.repetitions], needed, most, cost)


def no_spread(measure: Measure) -> Refusal:
    return Refusal(
        f"One repetition does not show how {measure.name} varies from run to run. "
        f"Extend the pilot to at least {FEWEST_RUNS_A_TASK} repetitions."
    )


def _of_rates(baseline: float, effect: float, tasks: int, over: Over, repetitions: int) -> float:
    return power.of_rates(baseline, effect, power.Size(repetitions, tasks, over))


def _with_losses(rule: Callable[[int], float], share: float, size: int) -> float:
    return rule(max(1, round(size * share)))


def _lines(
    chance: Callable[[int], float],
    sizes: list[int],
    needed: int | None,
    most: int,
    cost: Callable[[int], str],
) -> Iterator[str]:
    for size in sizes:
        yield f"  at {count(size, 'repetition')}, a {chance(size):.0%} chance that it is established{cost(size)}"
    if needed:
        subject = "1 repetition is" if needed == 1 else f"{needed} repetitions are"
        yield f"  {subject} needed for a chance of 80%{cost(needed)}"
    else:
        yield f"  no number of repetitions up to {most} gives a chance of 80%"


# MERGED The chance that a harmless change passes a margin, and the size that makes it likely.


HARDEST_RATE = 0.5
_MOST_FOR_A_RATE = Size(limits.REPETITIONS, tasks=1000)
_MOST_FOR_A_NUMBER = Size(200, tasks=200)


def at_a_rate(rate: float, margin: float, size: Size) -> str:
    """The line that the plan and `power` share."""
    _refuse_points(margin)
    chance = partial(chance_for_a_rate, rate, Margin(margin))
    line = _line(chance, figures.size(margin, "rate"), size, _MOST_FOR_A_RATE)
    return f"at a rate of {figures.number(rate, 'rate')}, {line}"


def margin_sizing_from_pilot(
    matrix: Matrix, margin: float, repetitions: int | None, tasks: int | None
) -> Iterator[str]:
    """Both cells are taken to behave as the pilot's reference did."""
    report = build_report(matrix)
    measure, design = report.criterion, report.design
    cell = next(cell for cell in report.cells if cell.name == report.reference)
    reference = samples(report.matrix, cell.counted, measure)
    if (level := mean_over_tasks(reference, measure.statistic)) is None:
        raise Refusal("This pilot's reference has no run to size from.")
    if measure.unit == "rate":
        _refuse_points(margin)
        chance, most = partial(chance_for_a_rate, level, Margin(margin)), _MOST_FOR_A_RATE
    elif matrix.ledger.repetitions < FEWEST_RUNS_A_TASK:
        raise no_spread(measure)
    else:
        # A change with no effect is as likely to look higher as lower, so either direction will do.
        chance, most = partial(chance_from_a_pilot, reference, "median", Margin(margin)), _MOST_FOR_A_NUMBER
    share_counted = sum(map(len, reference)) / cell.valid

    def chance_after_validity(size: Size) -> float:
        return chance(replace(size, repetitions=max(1, round(size.repetitions * share_counted))))

    size = Size(repetitions or matrix.ledger.repetitions, tasks or len(matrix.tasks), design.over)
    repetition = expected([row.spent for row in report.matrix.valid], len(matrix.cells) * size.tasks)
    yield f"From {matrix.name}{' (simulated)' * is_simulated(report.matrix)}. A small pilot's figures are rough."
    line = _line(chance_after_validity, figures.size(margin, measure.unit), size, most)
    yield f"With {measure.name} at {figures.number(level, measure.unit)}, {line}."
    if measure.unit == "rate" and level in (0, 1):
        hardest = at_a_rate(HARDEST_RATE, margin, size)
        yield f"Every run of the reference ended alike, so that size may be far too small: {hardest}."
    yield f"One repetition of every cell on {count(size.tasks, 'task')} costs about {spend(repetition)}."


def _refuse_points(margin: float) -> None:
    if margin >= 1:
        raise Refusal(f"A rate's margin is a fraction below 1. For {margin:g} points give {margin / 100:g}.")


def _line(chance_at: Callable[[Size], float], margin: str, size: Size, most: Size) -> str:
    chance = cache(chance_at)
    now = (
        f"a harmless change passes a margin of {margin} with a chance of {chance(size):.0%} at {_words(size)}"
    )
    if chance(size) >= LIKELY:
        return now
    repetitions = runs_needed(lambda number: chance(replace(size, repetitions=number)), most.repetitions)
    tasks = runs_needed(lambda number: chance(replace(size, tasks=number)), most.tasks)
    enough = [
        *([replace(size, repetitions=repetitions)] if repetitions else []),
        *([replace(size, tasks=tasks)] if tasks else []),
    ]
    if not enough:
        return f"{now}; neither {most.repetitions} repetitions nor {most.tasks} tasks alone would make it 80%"
    return f"{now}; 80% takes about {', or '.join(map(_words, enough))}"


def _words(size: Size) -> str:
    return f"{count(size.repetitions, 'repetition')} of {count(size.tasks, 'task')}"
