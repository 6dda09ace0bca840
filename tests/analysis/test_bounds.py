"""The intervals that "no worse" rests on."""

import numpy as np
import pytest

from benchmarks.margin import WORLDS, share_passed
from trysquare.analysis.bounds import Bounds, Margin, NoBounds, bounds_of_gap
from trysquare.analysis.power import Size
from trysquare.analysis.verdict import CONFIDENCE


def runs(true, of):
    return [1.0] * true + [0.0] * (of - true)


def score_interval_by_search(before, after):
    """Miettinen and Nurminen's interval from its definition: each likeliest pair of rates is searched for."""
    (x0, n0), (x1, n1) = before, after
    possible = []
    for gap in np.linspace(-0.999, 0.999, 1999):
        p0 = np.linspace(max(0, -gap), min(1, 1 - gap), 2001).clip(1e-12, 1 - 1e-12)
        p1 = (p0 + gap).clip(1e-12, 1 - 1e-12)
        likelihood = x0 * np.log(p0) + (n0 - x0) * np.log1p(-p0) + x1 * np.log(p1) + (n1 - x1) * np.log1p(-p1)
        r0, r1 = p0[likelihood.argmax()], p1[likelihood.argmax()]
        variance = (r0 * (1 - r0) / n0 + r1 * (1 - r1) / n1) * (n0 + n1) / (n0 + n1 - 1)
        if (x1 / n1 - x0 / n0 - gap) ** 2 <= 1.959964**2 * variance:
            possible.append(gap)
    return min(possible), max(possible)


@pytest.mark.parametrize(
    ("before", "after"),
    [((48, 80), (56, 70)), ((3, 10), (9, 10)), ((0, 29), (5, 56)), ((0, 20), (0, 10)), ((10, 10), (10, 10))],
)
def test_the_interval_of_one_task_agrees_with_an_independent_implementation(before, after):
    found = bounds_of_gap([runs(*before)], [runs(*after)], "mean", "runs", CONFIDENCE)
    assert (found.low, found.high) == pytest.approx(score_interval_by_search(before, after), abs=0.002)


@pytest.mark.parametrize(("size", "passes"), [(10, False), (40, True)])
def test_runs_that_all_pass_meet_a_margin_only_when_there_are_enough(size, passes):
    found = bounds_of_gap([runs(size, size)], [runs(size, size)], "mean", "runs", CONFIDENCE)
    assert Margin(0.1).is_met_by(found) is passes


def test_ten_tasks_that_do_not_change_say_little_of_other_tasks():
    perfect = [runs(40, 40)] * 10
    assert Margin(0.1).is_met_by(bounds_of_gap(perfect, perfect, "mean", "runs", CONFIDENCE))
    assert not Margin(0.1).is_met_by(bounds_of_gap(perfect, perfect, "mean", "tasks", CONFIDENCE))


def test_a_median_that_could_be_one_turn_more_does_not_meet_a_margin_of_one():
    found = bounds_of_gap([[3] * 20], [[3] * 11 + [4] * 9], "median", "runs", CONFIDENCE)
    assert found == Bounds(0, 1)
    assert not Margin(1, "lower").is_met_by(found)


def test_four_runs_bound_no_median():
    assert bounds_of_gap([[3] * 4], [[3] * 4], "median", "runs", CONFIDENCE) == NoBounds(
        "fewer than 5 runs on a side"
    )


@pytest.mark.slow
@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("size", [Size(2, 10), Size(10, 10, "tasks")])
def test_a_cell_at_the_margin_seldom_passes(world, size):
    assert share_passed(world, size, at_margin=True, trials=150) <= 0.05
