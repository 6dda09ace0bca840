"""What a design with looks is likely to find and to cost, from matrices simulated under the rule that stops them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from trysquare.analysis.bounds import Rate, ScoreTest, reach_over_tasks
from trysquare.analysis.looks import (
    Question,
    Standing,
    Stop,
    StoppingRule,
    stops_at,
    z_of_interval,
    z_of_score,
)
from trysquare.analysis.verdict import Confidence, Floats, too_few

Counts = NDArray[np.int_]
_FEWEST_TRIALS = 400
_SIMULATED_TASKS = 20_000


@dataclass(frozen=True, eq=False)
class Forecast:
    """How each simulated matrix ended."""

    stops: Counts
    repetitions: Counts
    """How many repetitions the cell had when it stopped. A reference that is no baseline has as many."""

    def chance_of(self, stop: Stop) -> float:
        return float(np.mean(self.stops == stop))

    @property
    def power(self) -> float:
        return self.chance_of(Stop.PASSED)

    @property
    def expected_repetitions(self) -> float:
        return float(self.repetitions.mean())


def forecast(
    rule: StoppingRule,
    question: Question,
    reference: Sequence[float] | Floats,
    cell: Sequence[float] | Floats,
    baseline: int = 0,
    seed: int = 0,
) -> Forecast:
    """Simulates a criterion that is a rate, from each task's true rate in the reference and in the cell.

    Rates in rows give one matrix for each row. `baseline` is the repetitions of a reference that is measured once.
    Every mark is taken to be on the criterion. A rule of one look is a fixed design.
    """
    before, after = np.asarray(reference, dtype=float), np.asarray(cell, dtype=float)
    if before.ndim == 1:
        rows = (max(_FEWEST_TRIALS, _SIMULATED_TASKS // len(before)), 1)
        before, after = np.tile(before, rows), np.tile(after, rows)
    generator = np.random.default_rng(seed)
    stops, repetitions = np.zeros((2, len(before)), dtype=int)
    true_before, true_after = generator.binomial(baseline, before), np.zeros(after.shape, dtype=int)
    going, so_far = np.arange(len(before)), 0
    for index, size in enumerate(rule.repetitions):
        if not baseline:
            true_before[going] += generator.binomial(size - so_far, before[going])
        true_after[going] += generator.binomial(size - so_far, after[going])
        stops[going] = stops_of_counts(rule, index, question, true_before[going], true_after[going], baseline)
        repetitions[going] = so_far = size
        going = going[stops[going] == Stop.GO_ON]
        if not len(going):
            break
    return Forecast(stops, repetitions)


def stops_of_counts(
    rule: StoppingRule, index: int, question: Question, before: Counts, after: Counts, baseline: int = 0
) -> Counts:
    """What `Look.stop` gives, for many matrices at once. Each row holds the true runs of each task."""
    runs, confidence = rule.repetitions[index], rule.confidence(index)
    standings = []
    if question.is_about_the_gap:
        runs_before = baseline or runs
        sizes = np.asarray(float(runs_before)), np.asarray(float(runs))
        test = ScoreTest(before / runs_before, after / runs, *sizes, against_baseline=bool(baseline))
        standings.append(_standing_of_gaps(test, question, confidence))
    for mark in question.marks.values():
        standings.append(_standing_of_marks(after, runs, mark, question, confidence))
    return stops_at(rule, index, standings, 0 if question.marks else baseline)


def _standing_of_gaps(test: ScoreTest, question: Question, confidence: Confidence) -> Standing:
    tasks = test.before.shape[-1]
    runs_before, runs_after = [int(test.runs_before)] * tasks, [int(test.runs_after)] * tasks
    if too_few(runs_before, runs_after, question.over, question.fewest_a_task):
        return Standing.without_interval()
    if question.over == "runs":
        return Standing.of_gap(partial(z_of_score, test), question.margin, confidence)
    gaps = test.after - test.before
    low = test.gap - reach_over_tasks(gaps, -1, confidence)
    high = test.gap + reach_over_tasks(gaps, 1, confidence)
    return Standing.of_gap(
        partial(z_of_interval, test.gap, low, high, confidence), question.margin, confidence
    )


def _standing_of_marks(
    true: Counts, runs: int, mark: float, question: Question, confidence: Confidence
) -> Standing:
    """The exact test is slow, so it is taken once for all the matrices that it cannot tell apart."""
    summaries = true.sum(axis=1, keepdims=True)
    if question.over == "tasks":
        summaries = np.column_stack([summaries, (true**2).sum(axis=1)])
    _, examples, kinds = np.unique(summaries, axis=0, return_index=True, return_inverse=True)
    found = []
    for row in true[examples]:
        rate = Rate(row / runs, np.full(len(row), float(runs)), question.over)
        standing = Standing.of_mark(rate, mark, len(question.marks), confidence)
        found.append((standing.is_met, standing.is_worse, standing.may_give_up, standing.z))
    is_met, is_worse, may_give_up, z = np.array(found)[kinds.ravel()].T
    return Standing(is_met > 0, is_worse > 0, may_give_up > 0, z)
