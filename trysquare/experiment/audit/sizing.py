"""How many repetitions an effect takes, from two rates or from a pilot."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from trysquare import limits
from trysquare.analysis.build import build_report
from trysquare.analysis.gaps import Measure, samples
from trysquare.analysis.stats import power
from trysquare.analysis.stats.verdict import FEWEST_RUNS_A_TASK, Over, mean_over_tasks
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

    yield f"From {matrix.name}{' (simulated)' * is_simulated(matrix.contents)}."
    yield "A small pilot's gaps are rough, and often too large."
    by_cell = {cell.name: samples(matrix.contents, cell.counted, measure) for cell in report.cells}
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
