"""The chance that a harmless change passes a margin, and the size that makes it likely."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

from trysquare import limits
from trysquare.analysis.build import build_report
from trysquare.analysis.gaps import samples
from trysquare.analysis.stats.margin import Margin, chance_for_a_rate, chance_from_a_pilot
from trysquare.analysis.stats.power import LIKELY, Size, runs_needed
from trysquare.analysis.stats.verdict import FEWEST_RUNS_A_TASK, mean_over_tasks
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal
from trysquare.experiment.audit.sizing import no_spread
from trysquare.render import figures
from trysquare.render.notices import is_simulated
from trysquare.text import count
from trysquare.usage import expected, spend

HARDEST_RATE = 0.5
_MOST_FOR_A_RATE = Size(limits.REPETITIONS, tasks=1000)
_MOST_FOR_A_NUMBER = Size(200, tasks=200)


def at_a_rate(rate: float, margin: float, size: Size) -> str:
    """The line that the plan and `power` share."""
    _refuse_points(margin)
    chance = partial(chance_for_a_rate, rate, Margin(margin))
    line = _line(chance, figures.size(margin, "rate"), size, _MOST_FOR_A_RATE)
    return f"at a rate of {figures.number(rate, 'rate')}, {line}"


def from_pilot(matrix: Matrix, margin: float, repetitions: int | None, tasks: int | None) -> Iterator[str]:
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
