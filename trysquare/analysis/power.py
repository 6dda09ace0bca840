"""The size of an experiment: the chance that it settles a question, and how large it must be to do so.

The plan, the `power` command and a report's "more runs would settle it" all take their numbers from here.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from statistics import NormalDist
from typing import Self

import numpy as np

from trysquare import limits
from trysquare.analysis.bounds import (
    Bounds,
    Margin,
    Rate,
    binomial_tail,
    bounds_of_gap,
    bounds_over_tasks,
    reach_over_tasks,
    score_variance,
)
from trysquare.analysis.forecast import Forecast, forecast
from trysquare.analysis.looks import Look, Question, StoppingRule
from trysquare.analysis.verdict import (
    CONFIDENCE,
    ByTask,
    Confidence,
    Floats,
    Over,
    Paired,
    Resampling,
    Statistic,
    gap,
    tasks_with_runs,
    too_few,
)
from trysquare.usage import Usage

LIKELY = 0.8
"""The power that every size aims at."""
ENUMERATED_UP_TO = 200
"""Up to this many runs of one task, a rate's chance is summed over every outcome."""
HARDEST_RATE = 0.5
TYPICAL_VARIANCE = 0.11
"""How much the runs of one task vary. Real agents show 0.06 to 0.11 over a suite, and a rate of 50% gives 0.25."""
_TYPICAL_COUNTS_AS = 10
"""The degrees of freedom that it is given beside a pilot's, since a few runs can all agree by luck."""
_Z_LIKELY = NormalDist().inv_cdf(LIKELY)
_TRIALS = 400
_SIMULATED_TASKS = 40_000
_MARGIN_TRIALS = 200
_MARGIN_SIMULATED_TASKS = 20_000
_MOST_FORECAST_TRIALS = 2_000
_NEAR_ENOUGH = 0.04
"""A forecast's own error moves a size by about this share of it."""
_BASELINE_TIMES = 2


@dataclass(frozen=True)
class Size:
    """How large a matrix is for each cell, how its verdict is reached, and what a run of it costs."""

    repetitions: int
    tasks: int = 1
    over: Over = "runs"
    confidence: Confidence = CONFIDENCE
    stop_early: bool = False
    baseline: int = 0
    """The repetitions of a reference that is measured once. It is 0 where the reference is a cell like the others."""
    cells: int = 2
    one_run: Usage = field(default_factory=Usage)
    """It is empty where nothing is known."""

    @property
    def reference_repetitions(self) -> int:
        return self.baseline or self.repetitions

    @property
    def runs_a_repetition(self) -> int:
        """The runs of one repetition of every cell but a baseline."""
        return self.tasks * max(1, self.cells - bool(self.baseline))

    @property
    def runs(self) -> int:
        """The most runs that one comparison takes, a baseline apart."""
        return self.repetitions * self.runs_a_repetition

    @property
    def gives_an_interval(self) -> bool:
        before, after = [self.reference_repetitions] * self.tasks, [self.repetitions] * self.tasks
        return not too_few(before, after, self.over)

    @property
    def needs_a_forecast(self) -> bool:
        """Whether its chances come from `analysis/forecast.py`, which is slower than the sums of a fixed design."""
        return self.stop_early or bool(self.baseline)

    @property
    def rule(self) -> StoppingRule:
        """Its looks. A fixed design has one."""
        if self.stop_early:
            return StoppingRule.declare(self.repetitions, self.tasks, self.confidence)
        return StoppingRule((self.repetitions,), (self.confidence.level,))

    def at(self, repetitions: int) -> Self:
        """The design at other repetitions. A baseline grows with them, or its own noise would bound the power."""
        baseline = max(self.baseline, repetitions) if self.baseline else 0
        return replace(self, repetitions=repetitions, baseline=baseline)

    def with_a_baseline(self) -> Self:
        """The design with a baseline that suits it. A larger one would save little more on each comparison."""
        return replace(self, baseline=min(_BASELINE_TIMES * self.repetitions, limits.REPETITIONS))

    def after_losses(self, share_counted: float) -> Self:
        """The size that is left for a verdict. Runs that validity removes are paid for and do not count."""
        repetitions = max(1, round(self.repetitions * share_counted))
        baseline = max(1, round(self.baseline * share_counted)) if self.baseline else 0
        return replace(self, repetitions=repetitions, baseline=baseline)


Chance = Callable[[Size], float]
"""The chance that a question is settled at a size."""


# How much runs vary, which decides every size on a rate.


def rate_that_varies_by(variance: float) -> float:
    """The rate of tasks that vary that much. It is the higher of the two, from which a loss is harder to rule out."""
    return 0.5 + math.sqrt(max(0.0, 0.25 - variance))


def variance_within_tasks(reference: ByTask) -> float | None:
    """How much a rate's runs vary within a task. It is None unless there are several tasks, and some run twice."""
    tasks = tasks_with_runs(reference)
    squares, freedom = 0.0, 0
    for runs in tasks:
        squares += float(runs.var()) * len(runs)
        freedom += len(runs) - 1
    if len(tasks) < 2 or not freedom:
        return None
    return min(0.25, (squares + TYPICAL_VARIANCE * _TYPICAL_COUNTS_AS) / (freedom + _TYPICAL_COUNTS_AS))


# What looks or a baseline make of a size.


@lru_cache(maxsize=256)
def forecast_of(
    size: Size, rate: float, effect: float = 0, margin: Margin | None = None, mark: float | None = None
) -> Forecast:
    """Simulates the size's own rule, where every task has that rate in the reference, and that effect on it."""
    marks = {"": mark} if mark else {}
    question = Question(over=size.over, margin=margin, marks=marks, against_baseline=bool(size.baseline))
    trials = min(_MOST_FORECAST_TRIALS, max(_MARGIN_TRIALS, _MARGIN_SIMULATED_TASKS // size.tasks))
    before = np.full((trials, size.tasks), rate)
    return forecast(size.rule, question, before, np.clip(before + effect, 0, 1), size.baseline)


def expected_runs(size: Size, stops: Forecast | None) -> float:
    """The mean runs of a comparison whose cells each stop as forecast. A reference goes on until the last has."""
    if stops is None or not size.stop_early:
        return size.runs
    others = max(1, size.cells - 1)
    reaches = chances_of_reaching(stops, size.repetitions)
    repetitions = others * float(reaches.sum())
    if size.cells > 1 and not size.baseline:
        repetitions += float((1 - (1 - reaches) ** others).sum())
    return repetitions * size.tasks


def chances_of_reaching(stops: Forecast, repetitions: int) -> Floats:
    """For each repetition, from the first, the chance that a cell has not stopped before it."""
    stopped_after = np.bincount(stops.repetitions, minlength=repetitions + 1)[:repetitions]
    return np.asarray(1 - stopped_after.cumsum() / len(stops.repetitions))


def _last_look(size: Size) -> Confidence:
    """What no forecast covers is sized by its last look alone. The earlier looks add a little to that chance."""
    return size.rule.confidence(-1) if size.stop_early else size.confidence


# The chance that a true effect is established.


def of_rates(baseline: float, effect: float, size: Size) -> float:
    """The chance of establishing an effect on a rate, where every task has that baseline and that effect."""
    target = min(1.0, max(0.0, baseline + effect))
    if not (size.stop_early or size.gives_an_interval):
        return 0.0
    if _rests_on_bounds(size, "mean"):
        return forecast_of(size, baseline, effect).power
    if size.tasks > 1 or size.baseline:
        return _on_several_tasks(baseline, target, size)
    return _on_one_task(baseline, target, size)


def of_pilot(reference: ByTask, cell: ByTask, statistic: Statistic, size: Size) -> float:
    """Draws new matrices from a pilot's runs, and gives each a verdict."""
    generator = np.random.default_rng(size.repetitions)
    resampling = Resampling(500, size.repetitions, size.confidence)
    truth = gap(reference, cell, statistic, resampling)
    if truth is None:
        return 0.0
    pilot = Paired.of(reference, cell, statistic)
    rule, question = size.rule, Question(statistic, size.over, against_baseline=bool(size.baseline))
    established = 0
    for _ in range(_TRIALS):
        tasks = list(range(pilot.tasks))
        if size.over == "tasks" or size.tasks != pilot.tasks:
            tasks = generator.integers(pilot.tasks, size=size.tasks).tolist()
        before = _draw_runs(generator, pilot.before, tasks, size.reference_repetitions)
        after = _draw_runs(generator, pilot.after, tasks, size.repetitions)
        if _rests_on_bounds(size, statistic):
            look = Look(rule, len(rule.repetitions) - 1, question, (before, after), {}, size.baseline)
            established += look.is_gap_established and (look.gap or 0) * truth.value > 0
            continue
        trial = gap(before, after, statistic, resampling, size.over)
        if trial and trial.established and trial.value * truth.value > 0:
            established += 1
    return established / _TRIALS


def _rests_on_bounds(size: Size, statistic: Statistic) -> bool:
    """Whether a gap is established by its bounds, and not by resampling: at a look, or for a rate on a baseline."""
    return size.stop_early or (bool(size.baseline) and statistic == "mean" and size.over == "runs")


def _on_several_tasks(baseline: float, target: float, size: Size) -> float:
    """Simulates the t test that the stretched draws of the verdict come to."""
    runs, runs_before = size.repetitions, size.reference_repetitions
    generator = np.random.default_rng(runs)
    shape = (max(_TRIALS, _SIMULATED_TASKS // size.tasks), size.tasks)
    before = generator.binomial(runs_before, baseline, shape) / runs_before
    after = generator.binomial(runs, target, shape) / runs
    gaps = after - before
    if size.over == "tasks":
        variance = gaps.var(axis=1, ddof=1) / size.tasks
        critical = np.asarray(size.confidence.t(size.tasks - 1))
    else:
        rates = np.hstack([before, after])
        own_freedom = np.repeat([runs_before - 1, runs - 1], size.tasks)
        parts = rates * (1 - rates) / own_freedom / size.tasks**2
        variance = parts.sum(axis=1)
        freedom = variance**2 / np.maximum((parts**2 / own_freedom).sum(axis=1), np.finfo(float).tiny)
        known = np.geomspace(1, size.tasks * (runs + runs_before), 20)
        known_critical = [size.confidence.t(each) for each in known]
        critical = np.interp(freedom, known, known_critical)
    in_the_right_direction = gaps.mean(axis=1) * (1 if target >= baseline else -1)
    return float(np.mean(in_the_right_direction > critical * np.sqrt(variance)))


def _on_one_task(baseline: float, target: float, size: Size) -> float:
    """Sums over every pair of counts, with the bootstrap at its limit of endless draws."""
    runs, effect = size.repetitions, target - baseline
    if runs > ENUMERATED_UP_TO:
        spread = math.sqrt((baseline * (1 - baseline) + target * (1 - target)) / runs)
        if not spread:
            return float(effect != 0)
        return NormalDist().cdf(abs(effect) / spread - size.confidence.z)
    before, after = _binomial(runs, np.array([baseline, target]))
    rises = _established_rises(runs, size.confidence)
    return float(before @ (rises if effect >= 0 else rises.T) @ after)


@lru_cache(maxsize=4)
def _established_rises(runs: int, confidence: Confidence) -> Floats:
    """Whether a rise is established, for each count of the reference (rows) and of the cell (columns)."""
    drawn = _binomial(runs, np.arange(runs + 1) / runs)
    not_above: Floats = drawn @ drawn.cumsum(axis=1).T
    return (not_above <= confidence.tail).astype(float)


def _binomial(runs: int, rates: Floats) -> Floats:
    """For each rate, the chance of each count from none to `runs`."""
    counts = np.arange(runs + 1)
    ways = np.array([float(math.comb(runs, count)) for count in range(runs + 1)])
    return np.asarray(ways * rates[:, None] ** counts * (1 - rates[:, None]) ** (runs - counts))


def _draw_runs(generator: np.random.Generator, pilot: list[Floats], tasks: list[int], runs: int) -> ByTask:
    """A simulated cell, with that many runs drawn from each of these tasks of a pilot."""
    return [generator.choice(pilot[task], runs).tolist() for task in tasks]


# The chance that a change with no effect passes a margin.


def chance_for_a_rate(rate: float, margin: Margin, size: Size) -> float:
    """The chance that a change with no effect is established no worse, where every task has this rate.

    With equal sides such a change is as likely to look better as worse, so the margin's direction does not matter.
    """
    if not (size.stop_early or size.gives_an_interval):
        return 0.0
    if size.needs_a_forecast:
        return forecast_of(size, rate, margin=margin).power
    runs = size.repetitions
    if size.tasks == 1 and runs <= ENUMERATED_UP_TO:
        before, after = np.indices((runs + 1, runs + 1)).reshape(2, -1, 1) / runs
        [chances] = _binomial(runs, np.array([rate]))
        return float(np.outer(chances, chances).ravel() @ _passes(before, after, margin.amount, size))
    trials = max(_MARGIN_TRIALS, _MARGIN_SIMULATED_TASKS // size.tasks)
    before, after = np.random.default_rng(runs).binomial(runs, rate, (2, trials, size.tasks)) / runs
    return float(_passes(before, after, margin.amount, size).mean())


def chance_from_a_pilot(reference: ByTask, statistic: Statistic, margin: Margin, size: Size) -> float:
    """The same chance, simulated by drawing both cells from a pilot's reference runs."""
    generator = np.random.default_rng(size.repetitions)
    pilot = tasks_with_runs(reference)
    last_look = _last_look(size)
    passed = 0
    for _ in range(_MARGIN_TRIALS):
        tasks = list(range(len(pilot)))
        if size.over == "tasks" or size.tasks != len(pilot):
            tasks = generator.integers(len(pilot), size=size.tasks).tolist()
        before = _draw_runs(generator, pilot, tasks, size.reference_repetitions)
        after = _draw_runs(generator, pilot, tasks, size.repetitions)
        if margin.is_met_by(bounds_of_gap(before, after, statistic, size.over, last_look)):
            passed += 1
    return passed / _MARGIN_TRIALS


def _passes(before: Floats, after: Floats, amount: float, size: Size) -> Floats:
    """For each row of per-task rates, 1 if its interval lies above `-amount`, and 0 if not."""
    gaps = after - before
    if size.over == "tasks":
        reach = reach_over_tasks(gaps, -1, size.confidence)
    else:
        runs = np.asarray(float(size.repetitions))
        reach = size.confidence.z * np.sqrt(score_variance(before, after, runs, runs, -amount))
    return np.asarray(gaps.mean(axis=-1) - reach > -amount, dtype=float)


# The chance that a rate is established at or above its pass mark.


def chance_for_a_mark(rates: Sequence[float], mark: float, size: Size) -> float:
    """The chance of meeting a mark, where each task's true rate is one of `rates` and every run is judged."""
    if size.over == "runs" and size.stop_early:
        return forecast_of(size, float(np.mean(rates)), mark=mark).power
    if size.over == "runs":
        return _chance_on_runs(float(np.mean(rates)), mark, size.repetitions * size.tasks, size.confidence)
    last_look = _last_look(size)
    generator = np.random.default_rng(size.repetitions)
    true_rates = generator.choice(rates, (_MARGIN_TRIALS, size.tasks))
    runs = np.full(size.tasks, float(size.repetitions))
    met = 0
    for true in generator.binomial(size.repetitions, true_rates):
        met += Rate(true / runs, runs, "tasks").is_at_least(mark, last_look)
    return met / _MARGIN_TRIALS


def fewest_to_meet(mark: float, over: Over, confidence: Confidence) -> int | None:
    """The fewest runs, or tasks, that meet a mark if all are true. It is None if no matrix may have so many."""
    sizes = range(limits.FEWEST_TASKS, limits.TASKS + 1) if over == "tasks" else range(1, limits.RUNS + 1)
    return _first(sizes, lambda size: binomial_tail(size, size, mark) <= confidence.tail)


def runs_to_settle_a_mark(rate: float, mark: float, so_far: int, confidence: Confidence) -> int | None:
    """How many runs in all, more than `so_far`, are likely to show on which side of the mark a true rate lies."""
    if rate < mark:
        rate, mark = 1 - rate, 1 - mark

    def suffice(runs: int) -> bool:
        return _chance_on_runs(rate, mark, runs, confidence) >= LIKELY

    return _first(range(so_far + 1, limits.RUNS + 1), suffice)


def _chance_on_runs(rate: float, mark: float, runs: int, confidence: Confidence) -> float:
    """The exact chance of reaching the fewest true runs that meet the mark."""
    fewest = _first(range(1, runs + 1), lambda true: binomial_tail(true, runs, mark) <= confidence.tail)
    return 0.0 if fewest is None else binomial_tail(fewest, runs, rate)


# The size that makes such a chance likely.


def repetitions_needed(chance: Chance, size: Size, most: int, exact_up_to: int = 1) -> int | None:
    """The fewest repetitions of that size's tasks that make the chance likely, or None if `most` do not."""
    if size.needs_a_forecast:
        return _fewest_likely(lambda number: chance(size.at(number)), most, 1, _NEAR_ENOUGH)
    return _fewest_likely(lambda number: chance(size.at(number)), most, exact_up_to)


def tasks_needed(chance: Chance, size: Size, most: int) -> int | None:
    """The fewest tasks at that size's repetitions that make the chance likely, or None if `most` do not."""
    return _fewest_likely(lambda number: chance(replace(size, tasks=number)), most, exact_up_to=1)


def smallest_likely_gap(size: Size, comparisons: int = 1) -> float | None:
    """The smallest gap that is likely to be established, with p adjusted for that many comparisons.

    It is between two rates that lie either side of 50%, where a gap is hardest to establish.
    """

    def is_likely(points: int) -> bool:
        effect = points / 100
        return of_rates((1 - effect) / 2, effect, size) >= LIKELY

    points = _first(range(1, 101), is_likely)
    if points is None:
        return None
    adjusted_z = NormalDist().inv_cdf(1 - size.confidence.tail / comparisons)
    widening = (adjusted_z + _Z_LIKELY) / (size.confidence.z + _Z_LIKELY)
    smallest = points / 100 * widening
    return smallest if smallest <= 1 else None


def smallest_likely_margin(chance: Callable[[Margin], float], room: float) -> float | None:
    """The smallest margin on a rate, in whole points, that is likely to be passed. The gate refuses one over `room`."""
    widest = math.floor(min(room, HARDEST_RATE) * 100 + 1e-9)
    points = _first(range(1, widest + 1), lambda points: chance(Margin(points / 100)) >= LIKELY)
    return None if points is None else points / 100


def more_to_exclude(
    value: float, paired: Paired, bounds: Bounds, over: Over, confidence: Confidence
) -> int | None:
    """How many more make it likely that the bounds exclude `value`, if the gap stays as it was observed.

    Over tasks they are tasks. Otherwise they are runs of each of the two cells. It is None if no matrix may be
    that large.
    """
    distance = abs(paired.gap - value)

    def tasks_suffice(tasks: int) -> bool:
        gaps = np.resize(paired.gaps, tasks)  # Further tasks are supposed to repeat the gaps that were seen.
        reach = _reach(bounds_over_tasks(gaps, paired.statistic, confidence), float(gaps.mean()), value)
        return reach + _Z_LIKELY * float(gaps.std(ddof=1)) / math.sqrt(tasks) < distance

    def repetitions_suffice(repetitions: int) -> bool:
        if paired.statistic == "mean":
            return _reach_of_a_rate(repetitions, value, paired, confidence) < distance
        # The reach of a median's interval shrinks as the square root of the runs.
        reach = _reach(bounds, paired.gap, value) * math.sqrt(paired.runs / (repetitions * paired.tasks))
        return reach * (1 + _Z_LIKELY / confidence.z) < distance

    if over == "tasks":
        tasks = _first(range(paired.tasks + 1, limits.RUNS // 2 + 1), tasks_suffice)
        return None if tasks is None else tasks - paired.tasks
    so_far = paired.runs // paired.tasks
    repetitions = _first(range(so_far + 1, limits.REPETITIONS + 1), repetitions_suffice)
    return None if repetitions is None else (repetitions - so_far) * paired.tasks


def _reach(bounds: Bounds, observed: float, toward: float) -> float:
    return observed - bounds.low if toward < observed else bounds.high - observed


def _reach_of_a_rate(repetitions: int, value: float, paired: Paired, confidence: Confidence) -> float:
    """Farrington and Manning's formula: the reach of the score interval, plus what chance may take from the gap."""
    before, after = paired.figures
    runs = np.asarray(float(repetitions))
    if_value_were_true = float(score_variance(before, after, runs, runs, value))
    as_observed = float((before * (1 - before) + after * (1 - after)).sum()) / repetitions / paired.tasks**2
    return confidence.z * math.sqrt(if_value_were_true) + _Z_LIKELY * math.sqrt(as_observed)


def _first(numbers: Sequence[int], suffices: Callable[[int], bool]) -> int | None:
    """Finds by bisection the first number that suffices."""
    index = bisect_left(numbers, True, key=suffices)
    return numbers[index] if index < len(numbers) else None


def _fewest_likely(
    chance: Callable[[int], float], most: int, exact_up_to: int, tolerance: float = 0
) -> int | None:
    """Tries each number up to `exact_up_to`, since power is not monotonic in small sizes.

    Beyond that it doubles and then bisects, to within that share of the number, since a large size is slow to simulate.
    """
    low = min(exact_up_to, most)
    for number in range(1, low + 1):
        if chance(number) >= LIKELY:
            return number
    high = min(most, 2 * low)
    while chance(high) < LIKELY:
        if high == most:
            return None
        low, high = high, min(most, 2 * high)
    while high - low > max(1, tolerance * high):
        middle = (low + high) // 2
        if chance(middle) >= LIKELY:
            high = middle
        else:
            low = middle
    return high
