"""The rule that stops a cell early, as values."""

import math
from statistics import NormalDist

import numpy as np
import pytest

from trysquare.analysis.bounds import Bounds, Margin, NoBounds, bounds_of_gap, score_variance, share_variance
from trysquare.analysis.comparison import Decision
from trysquare.analysis.forecast import forecast
from trysquare.analysis.looks import (
    MOST_LOOKS,
    Question,
    Stop,
    StoppingRule,
    critical_values,
    take_looks,
)
from trysquare.analysis.marks import MarkClaim, with_holm
from trysquare.analysis.verdict import CONFIDENCE, Confidence

NO_WORSE = Question(margin=Margin(0.15))


def looks_at(question, reference, cell, repetitions=None, marked=None):
    rule = StoppingRule.declare(repetitions or len(cell[0]), len(cell))
    return take_looks(rule, question, reference, cell, marked or dict.fromkeys(question.marks, cell))


def end_of(*arguments, **options):
    last = looks_at(*arguments, **options)[-1]
    return last.stop, last.repetitions


def draw(random, rates, repetitions):
    return (random.random((len(rates), repetitions)) < np.array(rates)[:, None]).astype(float).tolist()


# The declared rule.


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        (range(1, 6), "2.5758 2.492 2.4108 2.3391 2.2755"),
        (range(1, 13), "2.8653 2.8023 2.7373 2.6791 2.6272 2.5805 2.538 2.499 2.4629 2.4293 2.3977 2.3679"),
    ],
)
def test_critical_values_are_those_of_gsdesign(sizes, expected):
    """They come from R's gsDesign 3.9.0, with `test.type = 1, alpha = 0.025, sfu = sfPower, sfupar = 1`."""
    assert critical_values(tuple(sizes), 0.025) == pytest.approx(list(map(float, expected.split())), abs=1e-3)


def test_three_looks_cost_and_save_what_jennison_and_turnbull_tabulate():
    """gsDesign's tests quote their table: 80% power takes at most 111.7% of a fixed design, and 81.2% on average."""
    effect = NormalDist().inv_cdf(0.975) + NormalDist().inv_cdf(0.8)
    steps = np.random.default_rng(1).normal(effect * math.sqrt(1.117 / 3), size=(400_000, 3))
    z = steps.cumsum(axis=1) / np.sqrt([1, 2, 3])
    has_crossed = np.maximum.accumulate(z > critical_values((1, 2, 3), 0.025), axis=1).mean(axis=0)
    assert has_crossed[-1] == pytest.approx(0.8, abs=0.002)
    assert 1.117 * (3 - has_crossed[:2].sum()) / 3 == pytest.approx(0.812, abs=0.002)


def test_the_second_of_two_critical_values_is_that_of_a_direct_integral():
    first, second = critical_values((1, 3), 0.025)
    normal, correlation = NormalDist(), math.sqrt(1 / 3)
    width = (first + 8) / 4000
    crossing_only_the_second = 0.0
    for z in np.arange(-8 + width / 2, first, width):
        above = 1 - normal.cdf((second - correlation * z) / math.sqrt(1 - correlation**2))
        crossing_only_the_second += normal.pdf(z) * width * above
    assert first == pytest.approx(normal.inv_cdf(1 - 0.0125), abs=1e-3)
    assert crossing_only_the_second == pytest.approx(0.0125, rel=2e-3)


def test_a_random_walk_first_crosses_at_each_look_equally_often():
    sizes = (4, 5, 6, 8, 12)
    walks = np.random.default_rng(1).standard_normal((200_000, 12)).cumsum(axis=1)[:, np.array(sizes) - 1]
    has_crossed = np.maximum.accumulate(walks / np.sqrt(sizes) > critical_values(sizes, 0.025), axis=1)
    assert has_crossed.mean(axis=0) == pytest.approx([0.005, 0.01, 0.015, 0.02, 0.025], abs=1e-3)


@pytest.mark.parametrize(
    ("repetitions", "tasks", "expected"),
    [(3, 20, (1, 2, 3)), (6, 1, (4, 5, 6)), (4, 3, (2, 3, 4)), (2, 1, (2,)), (1, 20, (1,))],
)
def test_looks_start_at_four_runs_a_side(repetitions, tasks, expected):
    assert StoppingRule.declare(repetitions, tasks).repetitions == expected


def test_one_look_is_at_the_usual_level():
    assert StoppingRule.declare(4, 1).levels == (0.95,)


def test_a_printable_level_is_never_looser_than_its_critical_value():
    rule = StoppingRule.declare(12, 20, Confidence(0.9))
    for index, exact in enumerate(critical_values(rule.repetitions, 0.05)):
        assert exact <= rule.confidence(index).z < exact + 0.005
        assert len(rule.confidence(index).percent) <= len("99.584%")


def test_a_long_matrix_has_evenly_spaced_looks_up_to_its_end():
    repetitions = StoppingRule.declare(250, 1).repetitions
    assert len(repetitions) == MOST_LOOKS
    assert repetitions[-1] == 250
    assert set(np.diff(repetitions)) == {2, 3}


# The stops.


def test_cells_that_agree_pass_only_once_the_interval_is_inside_the_margin():
    scores = [[1] * 12] * 10 + [[0] * 12] * 10
    looks = looks_at(NO_WORSE, scores, scores)
    assert [look.stop for look in looks] == [Stop.GO_ON, Stop.GO_ON, Stop.PASSED]
    assert looks[1].bounds.low < -0.15 < looks[2].bounds.low


def test_a_large_harm_stops_after_one_run_of_each_task():
    assert end_of(NO_WORSE, [[1] * 12] * 20, [[0] * 12] * 12 + [[1] * 12] * 8) == (Stop.WORSE, 1)


def test_a_rise_is_the_harm_when_lower_is_better():
    question = Question(margin=Margin(0.15, "lower"))
    assert end_of(question, [[0] * 12] * 20, [[1] * 12] * 20) == (Stop.WORSE, 1)
    assert end_of(question, [[1] * 12] * 20, [[0] * 12] * 20) == (Stop.PASSED, 1)


def test_an_established_harm_inside_the_margin_passes():
    [look] = looks_at(Question(margin=Margin(0.5)), [[1] * 5] * 100, [[0] * 5] * 15 + [[1] * 5] * 85)
    assert look.is_gap_established
    assert look.stop is Stop.PASSED


def test_four_runs_a_side_show_a_gap_only_when_all_differ():
    """Three of four would be a false gap in 18 of the 256 ways that two coins can fall."""
    [look] = looks_at(Question(), [[1, 1, 1, 0]], [[0] * 4])
    assert look.stop is Stop.EXHAUSTED
    assert look.bounds.high == 0
    assert end_of(Question(), [[1] * 4], [[0] * 4]) == (Stop.PASSED, 4)


def test_one_failed_run_is_no_harm_against_a_baseline_that_never_failed():
    question = Question(margin=Margin(0.15), against_baseline=True)
    first = looks_at(question, [[1] * 20] * 20, [[0] + [1] * 5] + [[1] * 6] * 19)[0]
    assert first.stop is Stop.GO_ON


def test_a_cell_that_can_hardly_pass_is_given_up_before_the_last_look():
    scores = [[1, 0] * 10]
    stop, repetitions = end_of(NO_WORSE, scores, scores)
    assert stop is Stop.FUTILE
    assert repetitions < 20


def test_a_cell_seen_past_the_margin_is_never_given_up():
    assert end_of(NO_WORSE, [[1, 1, 0, 1, 0] * 4], [[0, 1, 0, 1, 0] * 4]) == (Stop.EXHAUSTED, 20)


def test_a_cell_seen_below_its_mark_is_never_given_up():
    assert end_of(Question(marks={"ok": 0.8}), None, [[0, 1, 1, 1] * 5]) == (Stop.EXHAUSTED, 20)


@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0)])
def test_with_no_margin_a_gap_in_either_direction_is_the_claim(before, after):
    assert end_of(Question(), [[before] * 10], [[after] * 10]) == (Stop.PASSED, 5)


def test_the_margin_and_every_mark_must_be_met_at_one_look():
    scores = [[1] * 12] * 20
    question = Question(margin=Margin(0.15), marks={"ok": 0.95})
    looks = looks_at(question, scores, scores)
    assert looks[2].is_margin_met
    assert (looks[-1].stop, looks[-1].repetitions) == (Stop.PASSED, 6)


def test_one_failed_mark_stops_a_cell_whatever_its_gap():
    scores = [[1] * 12] * 20
    question = Question(margin=Margin(0.15), marks={"ok": 0.8, "tidy": 0.8})
    marked = {"ok": scores, "tidy": [[0] * 12] * 20}
    assert end_of(question, scores, scores, marked=marked) == (Stop.WORSE, 1)


def test_with_marks_and_no_margin_the_gap_stops_nothing():
    first = looks_at(Question(marks={"ok": 0.95}), [[0] * 12] * 20, [[1] * 12] * 20)[0]
    assert first.is_gap_established
    assert first.stop is Stop.GO_ON


def test_a_number_waits_for_the_runs_that_its_interval_needs():
    question = Question("median", margin=Margin(1, "lower"))
    one_task = looks_at(question, [[3] * 9], [[9] * 9])
    assert one_task[0].bounds == NoBounds("fewer than 5 runs on a side")
    assert (one_task[-1].stop, one_task[-1].repetitions) == (Stop.WORSE, 5)
    assert end_of(question, [[3] * 9] * 10, [[3] * 9] * 10) == (Stop.PASSED, 2)


def test_a_number_that_is_at_the_margin_but_for_rounding_does_not_pass():
    question = Question("median", margin=Margin(0.1, "lower"))
    assert end_of(question, [[0.2] * 9], [[0.3] * 9]) == (Stop.WORSE, 5)


def test_over_tasks_too_few_tasks_never_stop_a_cell():
    question = Question(over="tasks", margin=Margin(0.15))
    assert end_of(question, [[1] * 6] * 9, [[0] * 6] * 9) == (Stop.EXHAUSTED, 6)
    assert end_of(question, [[1] * 6] * 20, [[0] * 6] * 20) == (Stop.WORSE, 1)


# The runs that a look takes.


def test_a_look_waits_for_the_slowest_task_of_either_side():
    whole, ragged = [[1] * 3] * 5, [[1] * 3] * 4 + [[1]]
    assert len(looks_at(NO_WORSE, whole, ragged, repetitions=12)) == 1
    assert len(looks_at(NO_WORSE, ragged, whole, repetitions=12)) == 1
    assert looks_at(NO_WORSE, whole, [[]] * 5, repetitions=12) == ()


def test_a_run_that_does_not_count_is_not_replaced_by_a_later_one():
    first, second = looks_at(NO_WORSE, [[1, 1]] * 5, [[None, 1]] + [[1, 1]] * 4, repetitions=12)
    assert first.bounds == NoBounds("no run of a task on a side")
    assert second.sides[1] == [[1]] + [[1, 1]] * 4


def test_every_look_takes_the_whole_of_a_baseline():
    question = Question(margin=Margin(0.15), against_baseline=True)
    looks = looks_at(question, [[1, 0, 1]] * 5, [[1, 0, 1, 1, 0]] * 5, repetitions=30)
    assert [len(look.sides[0][0]) for look in looks] == [3] * 5


@pytest.mark.parametrize("seed", range(30))
def test_each_stop_is_what_the_intervals_show_and_later_runs_change_nothing(seed):
    random = np.random.default_rng(seed)
    rates = random.beta(0.6, 0.3, random.choice([1, 3, 12]))
    reference, cell = draw(random, rates, 10), draw(random, rates * random.choice([1, 0.5]), 10)
    question = Question(margin=Margin(0.25), against_baseline=bool(seed % 2))
    looks = looks_at(question, reference, cell)
    for look in looks:
        assert (look.stop is Stop.PASSED) == (look.bounds.low > -0.25)
        assert (look.stop is Stop.WORSE) == (look.bounds.low <= -0.25 and look.bounds.high < 0)
    so_far = [task[: looks[-1].repetitions] for task in cell]
    again = looks_at(question, reference, so_far, repetitions=10)
    assert [(look.stop, look.gap) for look in again] == [(look.stop, look.gap) for look in looks]


@pytest.mark.parametrize("seed", range(20))
def test_marks_stop_a_cell_as_the_gate_would_decide_at_that_level(seed):
    random = np.random.default_rng(seed)
    marked = {metric: draw(random, [random.choice([0.4, 0.95])] * 3, 15) for metric in "ab"}
    for look in looks_at(Question(marks={"a": 0.7, "b": 0.7}), None, marked["a"], marked=marked):
        claims = []
        for metric, scores in marked.items():
            by_task = {str(task): runs[: look.repetitions] for task, runs in enumerate(scores)}
            claims.append(MarkClaim("cell", metric, 0.7, by_task, "runs", look.confidence))
        decisions = {claim.decision for claim in with_holm(claims)}
        assert (look.stop is Stop.PASSED) == (decisions == {Decision.MEETS_THE_MARK})
        assert (look.stop is Stop.WORSE) == (Decision.BELOW_THE_MARK in decisions)


# The bound against a baseline.


def test_a_loss_falls_only_on_the_tasks_that_can_be_solved():
    rates, runs_before, runs_after = np.array([1.0, 0, 0, 0]), np.asarray(1e6), np.asarray(2.0)
    # To lose 10 points of the mean, the one task that is solved must fall to 60%.
    assert share_variance(rates, rates, runs_before, runs_after, -0.1) == pytest.approx(
        0.24 / 2 / 16, rel=1e-3
    )
    assert score_variance(rates, rates, runs_before, runs_after, -0.1) == pytest.approx(
        0.09 / 2 / 16, rel=1e-3
    )


def test_the_bound_against_a_baseline_is_wider_and_the_same_for_the_opposite_metric():
    reference, cell = np.array([[1] * 20] + [[0] * 20] * 3), np.array([[1] * 2] + [[0] * 2] * 3)
    plain = bounds_of_gap(reference, cell, "mean", "runs", CONFIDENCE)
    wider = bounds_of_gap(reference, cell, "mean", "runs", CONFIDENCE, against_baseline=True)
    opposite = bounds_of_gap(1 - reference, 1 - cell, "mean", "runs", CONFIDENCE, against_baseline=True)
    assert wider.low < plain.low - 0.01
    assert (opposite.low, opposite.high) == pytest.approx((-wider.high, -wider.low))


def test_a_baseline_that_never_succeeds_still_leaves_room_on_both_sides():
    bounds = bounds_of_gap([[0] * 20], [[0] * 4], "mean", "runs", CONFIDENCE, against_baseline=True)
    assert isinstance(bounds, Bounds)
    assert bounds.low < -0.1
    assert bounds.high > 0.4


def test_a_few_lucky_runs_at_a_low_rate_seldom_pass_against_a_large_baseline():
    before = np.full((6000, 3), 0.08)
    question = Question(margin=Margin(0.05), against_baseline=True)
    assert forecast(StoppingRule.declare(2, 3), question, before, before - 0.05, baseline=60).power < 0.05
