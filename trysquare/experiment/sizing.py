"""The size of an experiment in words, for the plan and for `power`. The arithmetic is in `analysis/power.py`.

Every size is given as the setting to write, the runs that it takes and, where a run's price is known, their price.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Self

from trysquare import limits
from trysquare.analysis import power
from trysquare.analysis.bounds import Margin
from trysquare.analysis.forecast import Forecast
from trysquare.analysis.power import HARDEST_RATE, LIKELY, TYPICAL_VARIANCE, Chance, Size
from trysquare.analysis.verdict import ByTask, Over, mean_over_tasks, run_count
from trysquare.archive.records import Ledger
from trysquare.command_lines import command_line
from trysquare.errors import Refusal
from trysquare.render import figures
from trysquare.render.marks import percent
from trysquare.text import count, first_few
from trysquare.usage import Usage, expected, priced_runs

MOST_SIMULATED = 200
_MOST_FOR_A_RATE = Size(limits.REPETITIONS, tasks=1000)
_MOST_FOR_A_NUMBER = Size(MOST_SIMULATED, tasks=200)
_MOST_RUNS_A_PLAN_TRIES = 600
_ROOM_IN_A_CAP = 1.2
_SPARE_POWER = 0.05
"""A generated gate is sized before its tasks are known, and some real suites are a little harder than typical."""


# What is supposed of the tasks, where the criterion is a rate.


@dataclass(frozen=True)
class Case:
    """How much the runs of a task are supposed to vary, which decides the size that a margin takes."""

    name: str
    rate: float
    """Every task is simulated at this rate of the wanted outcome."""
    room: float = 1
    """How much the reference can lose."""
    share_counted: float = 1

    @classmethod
    def at(cls, rate: float, wants_true: bool = True) -> Self:
        wanted = rate if wants_true else 1 - rate
        return cls(f"at a rate of {figures.number(rate, 'rate')}", wanted, wanted)

    def chance(self, margin: Margin, size: Size) -> float:
        """The chance that a harmless change passes."""
        return power.chance_for_a_rate(self.rate, margin, size.after_losses(self.share_counted))

    def stops(self, margin: Margin | None, size: Size) -> Forecast | None:
        """Where a harmless change stops. There is no forecast without looks, nor where some runs do not count."""
        if not size.stop_early or size.after_losses(self.share_counted) != size:
            return None
        return power.forecast_of(size, self.rate, margin=margin)


TYPICAL = Case("on typical tasks", power.rate_that_varies_by(TYPICAL_VARIANCE))
HARDEST = Case(f"at a rate of {HARDEST_RATE:.0%} on every task, the hardest case", HARDEST_RATE)


def cases_of(reference: ByTask, valid: int, wants_true: bool = True) -> list[Case]:
    """The cases to size for, going by those of the reference's `valid` runs that count. The likeliest comes first."""
    share_counted = run_count(reference) / valid
    return [replace(case, share_counted=share_counted) for case in _cases_like(reference, wants_true)]


def _cases_like(reference: ByTask, wants_true: bool) -> list[Case]:
    rate = mean_over_tasks(reference, "mean")
    if rate is None:
        return [TYPICAL, HARDEST]
    seen = Case.at(rate, wants_true)
    if rate in (0, 1):
        return [replace(seen, name=f"{seen.name}, if every run goes on ending alike"), HARDEST]
    variance = power.variance_within_tasks(reference)
    if variance is not None:
        name = f"going by the reference's runs, whose variance within a task is about {variance:.2f}"
        return [Case(name, power.rate_that_varies_by(variance), seen.room)]
    if len(reference) > 1 and rate * (1 - rate) > TYPICAL_VARIANCE:
        # One run of each task cannot tell tasks that differ from runs that do.
        return [replace(TYPICAL, room=seen.room), replace(seen, name=f"{seen.name} on every task")]
    return [seen]


# A size, and what it costs.


def size_of(ledger: Ledger, tasks: int, over: Over, stop_early: bool, one_run: Usage) -> Size:
    """The size of a matrix, whose ledger gives the repetitions, the cells and the baseline."""
    return Size(
        ledger.repetitions,
        tasks,
        over,
        stop_early=stop_early,
        baseline=ledger.baseline.repetitions if ledger.baseline else 0,
        cells=len(ledger.declared_cells),
        one_run=one_run,
    )


def words(size: Size) -> str:
    """As in "`repetitions = 5` on 20 tasks (200 runs, $120.00)"."""
    return f"{_setting(size)} on {count(size.tasks, 'task')} ({_cost(size)})"


def runs_of(size: Size, runs: float) -> str:
    """Words that many runs of this design, with their price."""
    return priced_runs(round(runs), expected([size.one_run], round(runs)))


def cap_for(amount: float) -> int:
    """A cap that pays for that much, with room for dearer runs and for attempts that give no result."""
    return math.ceil(round(amount * _ROOM_IN_A_CAP, 6))


def _setting(size: Size) -> str:
    baseline = f" and `reference_repetitions = {size.baseline}`" if size.baseline else ""
    return f"`repetitions = {size.repetitions}`{baseline}"


def _cost(size: Size) -> str:
    text = runs_of(size, size.runs)
    if size.stop_early:
        text = f"at most {text}"
    if size.baseline:
        text += f", after a baseline of {runs_of(size, size.baseline * size.tasks)}"
    return text


def what_it_takes(chance: Chance, size: Size, most: Size, exact_up_to: int = 1) -> str:
    """A clause on the size that makes the chance likely. It is empty if this one does."""
    if chance(size) >= LIKELY:
        return ""
    enough = []
    repetitions = power.repetitions_needed(chance, size, most.repetitions, exact_up_to)
    if repetitions:
        larger = size.at(repetitions)
        enough.append(f"{_setting(larger)} ({_cost(larger)})")
    # A forecast is slow, so more tasks are tried only where they may be the one way.
    if not size.needs_a_forecast or size.over == "tasks":
        tasks = power.tasks_needed(chance, size, most.tasks)
        if tasks:
            enough.append(f"{count(tasks, 'task')} ({_cost(replace(size, tasks=tasks))})")
        elif not enough:
            return f"; neither {most.repetitions} repetitions nor {most.tasks} tasks alone would make it {LIKELY:.0%}"
    if not enough:
        return f"; no number of repetitions up to {most.repetitions} would make it {LIKELY:.0%}"
    return f"; {LIKELY:.0%} takes about {', or '.join(enough)}"


# A gap.


def smallest_gap_line(size: Size) -> str:
    """Says what a matrix of this size can establish."""
    gap = power.smallest_likely_gap(size)
    runs = count(size.repetitions, "repetition")
    hedge = ""
    if size.tasks > 1:
        runs += f" of {size.tasks} tasks"
        hedge = " at best, if it is the same on every task"
    if gap is None:
        example = command_line("trysquare", "power", "--baseline", "0.3", "--effect", "0.5")
        return f"no gap can be established at {runs}; to choose a size, see `{example}`"
    return (
        f"the smallest gap in a rate that {runs} are likely ({LIKELY:.0%}) to establish "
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


def gap_lines(chance: Chance, sizes: Sequence[Size], most: int, exact_up_to: int) -> Iterator[str]:
    """Gives the chance of establishing a gap at each of these sizes, then the size that makes it likely."""
    for size in sizes:
        yield f"  at {words(size)}, a {chance(size):.0%} chance that it is established"
    needed = power.repetitions_needed(chance, sizes[0], most, exact_up_to)
    if needed is None:
        yield f"  no number of repetitions up to {most} gives a chance of {LIKELY:.0%}"
    else:
        yield f"  a chance of {LIKELY:.0%} takes {words(sizes[0].at(needed))}"


# A margin.


def margin_lines(cases: Sequence[Case], amount: float, size: Size, is_brief: bool = False) -> Iterator[str]:
    """Says how likely a harmless change is to pass a margin on a rate.

    The plan is brief, since every launch waits for it: where each size takes a forecast, only one case is sized,
    and only up to some hundreds of runs of a cell.
    """
    if amount >= 1:
        raise Refusal(f"A rate's margin is a fraction below 1. For {amount:g} points give {amount / 100:g}.")
    margin, most = Margin(amount), _MOST_FOR_A_RATE
    is_hurried = is_brief and size.needs_a_forecast
    if is_hurried:
        most = replace(most, repetitions=max(2 * size.repetitions, _MOST_RUNS_A_PLAN_TRIES // size.tasks))
    yield f"at {words(size)}, a harmless change passes a margin of {figures.size(amount, 'rate')} with a chance of"
    for case in cases:
        if case.room < amount - 1e-9:
            yield f"  0% {case.name}: the reference has only {figures.size(case.room, 'rate')} to lose"
            continue
        chance = cache(partial(case.chance, margin))
        line = f"  {chance(size):.0%} {case.name}"
        if not is_brief:
            line += _on_average(size, case.stops(margin, size))
        if case is cases[0] or not is_hurried:
            line += what_it_takes(chance, size, most)
        yield line


def margin_line_of_a_number(chance: Chance, margin: str, size: Size) -> str:
    now = (
        f"at {words(size)}, a harmless change passes a margin of {margin} with a chance of {chance(size):.0%}"
    )
    return now + what_it_takes(chance, size, _MOST_FOR_A_NUMBER)


def smallest_margin(case: Case, size: Size) -> float | None:
    chance: Callable[[Margin], float] = partial(case.chance, size=size)
    return power.smallest_likely_margin(chance, case.room)


def smallest_margin_lines(cases: Sequence[Case], size: Size) -> Iterator[str]:
    """Says which margin on a rate a matrix of this size can decide."""
    yield f"at {words(size)}, a harmless change is likely ({LIKELY:.0%}) to pass"
    for case in cases:
        amount = smallest_margin(case, size)
        if amount is None:
            yield f"  no margin up to {figures.size(min(case.room, HARDEST_RATE), 'rate')} {case.name}"
        else:
            mean = _on_average(size, case.stops(Margin(amount), size))
            yield f"  `margin = {amount:g}` {case.name}{mean}"


def _on_average(size: Size, stops: Forecast | None) -> str:
    return f" ({runs_of(size, power.expected_runs(size, stops))} on average)" if stops else ""


def repaying(size: Size, stops: Callable[[Size], Forecast | None]) -> str:
    """Says after how many comparisons the size's baseline has saved its own runs, against the same design without."""
    without = replace(size, baseline=0)
    saved = power.expected_runs(without, stops(without)) - power.expected_runs(size, stops(size))
    runs = size.baseline * size.tasks
    baseline = f"the baseline ({runs_of(size, runs)})"
    if saved < 1:
        return f"{baseline} saves nothing at this size"
    unless = ", if none stops early" if size.stop_early and not stops(size) else ""
    return (
        f"{baseline} makes each comparison cheaper by about {runs_of(size, saved)}, "
        f"and repays itself after {count(math.ceil(runs / saved), 'comparison')}{unless}"
    )


@dataclass(frozen=True)
class GateSize:
    """The `[protocol]` of a gate of two cells that stops early."""

    repetitions: int
    most_runs: int
    max_cost: int
    """In USD. It pays for the most runs, with room for dearer ones and for attempts that give no result."""


def size_gate(tasks: int, margin: float, price: float) -> GateSize:
    """Sizes a gate on a rate, so that a harmless change on typical tasks is likely to pass within the cap."""
    size = Size(1, tasks, stop_early=True)
    needed = power.repetitions_needed(
        lambda each: TYPICAL.chance(Margin(margin), each) - _SPARE_POWER, size, limits.REPETITIONS
    )
    size = size.at(needed or limits.REPETITIONS)
    return GateSize(size.repetitions, size.runs, cap_for(size.runs * price))


# A pass mark.


def supposed_rate(mark: float) -> float:
    """The rate that a mark is sized for when nothing else is known: halfway from the mark to 100%."""
    return (1 + mark) / 2


def mark_at_a_rate(mark: float, rate: float | None, size: Size) -> Iterator[str]:
    """Says how likely a supposed rate is to meet a pass mark."""
    if rate is None:
        rate = supposed_rate(mark)
    chance = cache(partial(power.chance_for_a_mark, [rate], mark))
    alike = " on every task" if size.over == "tasks" else ""
    yield f"at a true rate of {percent(rate)}{alike}, {mark_line(chance, rate, mark, size)}"
    fewest = power.fewest_to_meet(mark, size.over, size.rule.confidence(-1))
    if fewest is None:
        yield "  No matrix may be large enough to meet it, even if every run is true."
    else:
        unit = "task" if size.over == "tasks" else "judged run"
        yield f"  Even if every run is true, it takes {count(fewest, unit)} of a cell."


def mark_lines(marks: Mapping[str, float], size: Size) -> Iterator[str]:
    """Says what a matrix of this size can establish of its scenario's pass marks."""
    metrics_by_mark: dict[float, list[str]] = {}
    for metric, mark in marks.items():
        metrics_by_mark.setdefault(mark, []).append(metric)
    for mark, metrics in metrics_by_mark.items():
        chance, fewest = mark_at_a_rate(mark, None, size)
        yield f"pass mark on {first_few(metrics)}: {chance}"
        if not power.chance_for_a_mark([1], mark, size):
            yield f"! no result of this size can meet the pass mark of {percent(mark)}. {fewest.strip()}"


def mark_line(chance: Chance, rate: float, mark: float, size: Size) -> str:
    if rate <= mark:
        return f"no size is likely to meet a pass mark of {percent(mark)}, which takes a rate above it"
    if size.baseline:  # A mark rests on the cell's own runs, so no larger baseline is asked for.
        size = replace(size, baseline=0, cells=max(1, size.cells - 1))
    now = f"a cell meets a pass mark of {percent(mark)} with a chance of {chance(size):.0%} at {words(size)}"
    if size.over == "tasks":
        return now + what_it_takes(chance, size, Size(MOST_SIMULATED, limits.TASKS))
    return now + what_it_takes(chance, size, _MOST_FOR_A_RATE, power.ENUMERATED_UP_TO)
