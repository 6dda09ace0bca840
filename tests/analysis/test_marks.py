"""A rate's interval, the decision on its pass mark, and the size that a mark takes."""

import math
import random
from fractions import Fraction
from itertools import product

import pytest

from benchmarks.calibration import decisions_at_a_mark
from trysquare.analysis import power
from trysquare.analysis.bounds import Bounds, NoBounds, Rate, binomial_tail
from trysquare.analysis.comparison import Decision
from trysquare.analysis.marks import MarkClaim, with_holm
from trysquare.analysis.power import Size
from trysquare.analysis.verdict import CONFIDENCE, Confidence

MET, UNDECIDED, BELOW = Decision.MEETS_THE_MARK, Decision.UNDECIDED, Decision.BELOW_THE_MARK


def runs(true, of):
    return [1.0] * true + [0.0] * (of - true)


def unadjusted(tasks, mark=0.8, over="runs", confidence=CONFIDENCE):
    by_task = {f"t{number}": values for number, values in enumerate(tasks)}
    return MarkClaim("new", "ok", mark, by_task, over, confidence)


def claim_on(*arguments, **options):
    return with_holm([unadjusted(*arguments, **options)])[0]


def chance_of(counts, of, rate):
    """The binomial law, term by term. It is exact when the rate is a fraction."""
    return sum(math.comb(of, true) * rate**true * (1 - rate) ** (of - true) for true in counts)


@pytest.mark.parametrize(("level", "of"), [(0.95, 1), (0.95, 7), (0.95, 20), (0.95, 61), (0.999, 20)])
def test_on_one_task_each_bound_leaves_exactly_a_tail_of_the_binomial_law(level, of):
    tail = (1 - level) / 2
    for true in range(of + 1):
        bounds = Rate.of([runs(true, of)], "runs").bounds(Confidence(level))
        as_high = chance_of(range(true, of + 1), of, Fraction(bounds.low))
        as_low = chance_of(range(true + 1), of, Fraction(bounds.high))
        assert float(as_high) == pytest.approx(tail if true else 1, abs=1e-9)
        assert float(as_low) == pytest.approx(tail if true < of else 1, abs=1e-9)


def test_the_tail_of_a_count_that_is_not_whole_is_the_beta_distributions():
    # One run with half of it true gives the beta law of 1/2 and 3/2, whose integral has a closed form.
    for rate in (0.01, 0.3, 0.9):
        area = 2 / math.pi * (math.asin(math.sqrt(rate)) + math.sqrt(rate * (1 - rate)))
        assert binomial_tail(0.5, 1, rate) == pytest.approx(area, abs=1e-12)


@pytest.mark.parametrize(
    ("true", "of", "decision"),
    [
        (20, 20, MET),
        (17, 17, MET),
        (16, 16, UNDECIDED),
        (10, 10, UNDECIDED),
        (5, 10, UNDECIDED),
        (2, 10, BELOW),
    ],
)
def test_the_decision_on_a_mark_of_80_percent(true, of, decision):
    assert claim_on([runs(true, of)]).decision is decision


def test_the_level_is_that_of_the_confidence():
    strict = Confidence(0.99)
    assert claim_on([runs(20, 20)], confidence=strict).decision is UNDECIDED
    assert claim_on([runs(4, 10)]).decision is BELOW
    assert claim_on([runs(4, 10)], confidence=strict).decision is UNDECIDED


def test_failing_is_adjusted_over_the_marks_and_passing_is_not():
    claims = with_holm([unadjusted([runs(4, 10)]), *[unadjusted([runs(17, 17)])] * 4, unadjusted([[]])])
    assert [claim.decision for claim in claims] == [UNDECIDED, MET, MET, MET, MET, UNDECIDED]
    assert claims[0].adjusted_p == pytest.approx(5 * 2 * chance_of(range(5), 10, 0.8))


def test_tasks_weigh_the_same_and_one_with_no_judged_run_is_left_out():
    claim = claim_on([runs(100, 100), runs(0, 2), []])
    assert claim.level.value == Fraction(1, 2)
    assert claim.decision is not MET
    assert claim.missed_tasks == {"t1": (0, 2)}
    assert claim.unjudged_tasks == ["t2"]
    assert claim.bounds == claim_on([runs(100, 100), runs(0, 2)]).bounds


def test_tasks_with_as_many_runs_have_the_interval_of_all_their_runs():
    pooled = Rate.of([runs(27, 30)], "runs").bounds(CONFIDENCE)
    by_task = Rate.of([runs(10, 10), runs(7, 10), runs(10, 10)], "runs").bounds(CONFIDENCE)
    assert by_task.low == pytest.approx(pooled.low)
    assert by_task.high == pytest.approx(pooled.high)


def test_one_lucky_run_of_a_task_does_not_pass_a_mark():
    # Were that task's true rate 50%, the mean would be 95%, and half of all matrices would look like this one.
    tasks = [runs(1, 1), *[runs(100, 100)] * 9]
    assert claim_on(tasks, 0.95).decision is UNDECIDED
    assert claim_on(tasks, 0.8).decision is MET


def test_over_tasks_it_takes_tasks_and_not_runs():
    assert claim_on([runs(50, 50)] * 9, 0.5, "tasks").bounds == NoBounds("judged runs on fewer than 10 tasks")
    assert claim_on([runs(50, 50)] * 9, 0.5, "tasks").decision is UNDECIDED
    assert claim_on([runs(50, 50)] * 16, over="tasks").decision is UNDECIDED
    assert claim_on([runs(1, 1)] * 17, over="tasks").decision is MET
    assert claim_on([runs(0, 3)] * 10, over="tasks").decision is BELOW


def test_the_decision_agrees_with_the_interval_that_is_shown():
    dice = random.Random(7)
    seen = set()
    for _ in range(60):
        sizes = dice.choices([1, 2, 5, 40], k=dice.choice([1, 2, 10, 25]))
        rate, over = dice.random(), dice.choice(["runs", "tasks"])
        tasks = [[float(dice.random() < rate) for _ in range(size)] for size in sizes]
        bounds = Rate.of(tasks, over).bounds(CONFIDENCE)
        if isinstance(bounds, Bounds):
            for mark in (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99):
                expected = MET if bounds.low >= mark else BELOW if bounds.high < mark else UNDECIDED
                assert claim_on(tasks, mark, over).decision is expected, (tasks, mark, over)
                seen.add(expected)
    assert seen == {MET, UNDECIDED, BELOW}


@pytest.mark.parametrize("mark", [0.05, 0.5, 0.8, 0.95])
def test_on_one_task_a_rate_at_its_mark_passes_at_most_one_time_in_forty(mark):
    chances = []
    for of in (3, 10, 17, 29, 72, 110):
        passing = [true for true in range(of + 1) if claim_on([runs(true, of)], mark).decision is MET]
        chances.append(chance_of(passing, of, mark))
    assert 0.01 < max(chances) <= 0.025


@pytest.mark.slow
@pytest.mark.parametrize("over", ["runs", "tasks"])
@pytest.mark.parametrize("kind", ["alike", "unlike", "all or nothing", "unevenly judged"])
def test_on_ten_tasks_a_rate_at_its_mark_seldom_passes_or_fails(over, kind):
    for mark, repetitions in [(0.5, 2), (0.8, 5), (0.95, 20)]:
        decisions = decisions_at_a_mark(over, 10, kind, mark, repetitions, trials=300)
        assert decisions[MET] <= 0.05 * 300
        assert decisions[BELOW] <= 0.05 * 300


@pytest.mark.parametrize(("others", "mark"), [(9, 0.85), (30, 0.95)])
def test_two_tasks_that_were_judged_once_do_not_carry_a_rate_over_its_mark(others, mark):
    """These are the worst designs of an exact search, when there is no continuity correction."""
    sizes = [1, 1, *[40] * others]
    rate_of_the_two = 0.25
    rate_of_the_others = (mark * len(sizes) - 2 * rate_of_the_two) / others
    passes = 0
    for true, misses in product(range(3), range(40)):
        counts = [true > 0, true > 1, 40 - misses, *[40] * (others - 1)]
        if Rate.of_counts(counts, sizes, "runs").is_at_least(mark, CONFIDENCE):
            passes += chance_of([true], 2, rate_of_the_two) * chance_of(
                [misses], 40 * others, 1 - rate_of_the_others
            )
    assert passes <= 0.025


@pytest.mark.parametrize(
    ("rate", "mark", "of"), [(0.95, 0.8, 40), (0.9, 0.5, 12), (1, 0.8, 16), (1, 0.8, 17)]
)
def test_the_power_is_the_chance_of_the_counts_that_the_gate_passes(rate, mark, of):
    passing = [true for true in range(of + 1) if claim_on([runs(true, of)], mark).decision is MET]
    assert power.chance_for_a_mark([rate], mark, Size(of)) == pytest.approx(chance_of(passing, of, rate))


def test_the_fewest_that_meet_a_mark():
    assert power.fewest_to_meet(0.8, "runs", CONFIDENCE) == 17
    assert power.fewest_to_meet(0.95, "runs", CONFIDENCE) == 72
    assert power.fewest_to_meet(0.5, "tasks", CONFIDENCE) == 10
    assert power.fewest_to_meet(0.999, "tasks", CONFIDENCE) is None


@pytest.mark.parametrize(("true", "decision"), [(10, MET), (9, MET), (6, BELOW)])
def test_the_runs_that_it_asks_for_are_likely_to_settle_it(true, decision):
    of = 10 + claim_on([runs(true, 10)]).more_to_settle
    settling = [count for count in range(of + 1) if claim_on([runs(count, of)]).decision is decision]
    assert chance_of(settling, of, true / 10) >= 0.8
    assert of <= {10: 17, 9: 125, 6: 45}[true]


def test_over_tasks_it_asks_for_tasks():
    assert claim_on([runs(5, 5)] * 10, over="tasks").more_to_settle == 7
