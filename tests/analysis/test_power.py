"""The chance that an experiment settles its question, and the size that makes that likely."""

import numpy as np
import pytest

from benchmarks.margin import share_passed
from trysquare.analysis import power, verdict
from trysquare.analysis.bounds import Bounds, Margin
from trysquare.analysis.looks import gap_to_a_baseline
from trysquare.analysis.power import Size, chance_for_a_rate, chance_from_a_pilot
from trysquare.analysis.verdict import CONFIDENCE, Paired, Resampling


@pytest.mark.parametrize(
    ("repetitions", "tasks", "over"),
    [(1, 12, "tasks"), (3, 10, "tasks"), (2, 3, "runs"), (5, 4, "runs"), (1, 12, "runs")],
)
def test_the_power_of_several_tasks_is_how_often_the_verdict_establishes_the_gap(repetitions, tasks, over):
    random = np.random.default_rng(1)

    def established():
        before, after = (random.random((tasks, repetitions)) < rate for rate in (0.3, 0.7))
        found = verdict.gap(list(before), list(after), "mean", Resampling(400, 1, CONFIDENCE), over)
        return found.established and found.value > 0

    seen = np.mean([established() for _ in range(400)])
    assert power.of_rates(0.3, 0.4, power.Size(repetitions, tasks, over)) == pytest.approx(seen, abs=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("size", [Size(160), Size(10, 30), Size(10, 100, "tasks")])
def test_the_stated_chance_is_how_often_a_harmless_change_passes(size):
    seen = share_passed("rate of 50%", size, at_margin=False, trials=150)
    assert chance_for_a_rate(0.5, Margin(0.1), size) == pytest.approx(seen, abs=0.1)


def test_a_pilot_that_varies_more_gives_less_chance():
    steady, erratic = [[9, 10, 10, 11]], [[2, 7, 13, 30]]
    assert chance_from_a_pilot(steady, "median", Margin(3, "lower"), Size(20)) == 1
    assert chance_from_a_pilot(erratic, "median", Margin(3, "lower"), Size(20)) < 0.2


@pytest.mark.parametrize("needed", [1, 2, 7, 64, 65, 100])
def test_the_search_finds_the_fewest_repetitions_or_tasks(needed):
    assert power.repetitions_needed(lambda size: float(size.repetitions >= needed), Size(5, 3), 100) == needed
    assert power.tasks_needed(lambda size: float(size.tasks >= needed), Size(5, 3), 100) == needed


def test_the_search_gives_up_at_the_most_that_is_allowed():
    assert power.repetitions_needed(lambda size: float(size.repetitions > 100), Size(1), 100) is None


def test_a_small_size_that_suffices_is_found_though_the_next_does_not():
    def chance(size):
        return float(size.repetitions == 5 or size.repetitions >= 20)

    assert power.repetitions_needed(chance, Size(1), 100, exact_up_to=10) == 5


def test_more_comparisons_take_a_larger_gap_until_none_will_do():
    assert power.smallest_likely_gap(Size(40), comparisons=8) > power.smallest_likely_gap(Size(40))
    assert power.smallest_likely_gap(Size(5)) is not None
    assert power.smallest_likely_gap(Size(5), comparisons=50) is None


def test_no_number_of_runs_tells_a_gap_from_itself():
    paired = Paired.of([[0, 1] * 5], [[0, 1] * 5], "mean")
    assert power.more_to_exclude(0, paired, Bounds(-0.4, 0.4), "runs", CONFIDENCE) is None


@pytest.mark.parametrize(("share", "left"), [(1, 10), (0.62, 6), (0, 1)])
def test_runs_that_validity_removes_shrink_the_size(share, left):
    assert Size(10, 3).after_losses(share) == Size(left, 3)


@pytest.mark.slow
def test_a_gap_to_a_baseline_is_sized_for_the_score_interval_that_judges_it():
    rates = np.random.default_rng(1).binomial(1, [[[0.9]], [[0.6]]], (2, 300, 40)).astype(float)
    established = 0
    for before, after in zip(*rates, strict=True):
        estimate = gap_to_a_baseline([before], [after[:6]], CONFIDENCE)
        established += estimate.established and estimate.value < 0
    assert power.of_rates(0.9, -0.3, Size(6, baseline=40)) == pytest.approx(established / 300, abs=0.07)
    pilot = [[1.0] * 9 + [0.0]], [[1.0] * 6 + [0.0] * 4]
    assert power.of_pilot(*pilot, "mean", Size(6, baseline=40)) == pytest.approx(established / 300, abs=0.07)
