"""The bootstrap interval of a gap, its p, and how often it is wrong."""

import random
import statistics
from math import comb

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.calibration import false_rate, false_tables
from trysquare.analysis import verdict as resample
from trysquare.analysis.verdict import CONFIDENCE, Resampling, gap, holm

DEFAULT = Resampling(10_000, 20260729, CONFIDENCE)


def plain(reference, cell, statistic, draws, seed):
    generator, of = random.Random(seed), {"mean": statistics.fmean, "median": statistics.median}[statistic]
    gaps = []
    for _ in range(draws):
        before = of(generator.choices(reference, k=len(reference)))
        gaps.append(of(generator.choices(cell, k=len(cell))) - before)
    gaps.sort()
    side = min(sum(each <= 0 for each in gaps), sum(each >= 0 for each in gaps)) / draws
    p = min(1, max(2 * side, 2 / comb(len(reference) + len(cell), len(cell)), 2 / (draws + 1)))
    return of(cell) - of(reference), gaps[int(0.025 * draws)], gaps[min(draws - 1, int(0.975 * draws))], p


@settings(max_examples=60)
@given(st.data(), st.sampled_from(["mean", "median"]), st.integers(100, 400), st.integers(-(2**70), 2**70))
def test_the_numpy_path_equals_a_plain_bootstrap(data, statistic, draws, seed):
    sample = st.lists(st.integers(0, 1 if statistic == "mean" else 10**7), min_size=4, max_size=15)
    reference, cell = data.draw(sample), data.draw(sample)
    found = gap([reference], [cell], statistic, Resampling(draws, seed, CONFIDENCE))
    assert (found.value, found.low, found.high, found.p) == plain(reference, cell, statistic, draws, seed)


def test_drawing_in_chunks_gives_the_same_stream(monkeypatch):
    monkeypatch.setattr(resample, "_NUMBERS_AT_ONCE", 70)
    reference, cell = [3, 1, 4, 1, 5], [9, 2, 6, 5, 3, 5]
    found = gap([reference], [cell], "median", Resampling(333, 1, CONFIDENCE))
    assert (found.value, found.low, found.high, found.p) == plain(reference, cell, "median", 333, 1)


def test_fewer_than_four_runs_give_no_interval():
    found = gap([[0] * 3], [[1] * 9], "mean", DEFAULT)
    assert (found.value, found.low, found.established, found.reason) == (
        1,
        None,
        False,
        "fewer than 4 runs on a side",
    )
    assert gap([[0] * 4], [[1] * 4], "mean", DEFAULT).p == 2 / 70


def test_rounding_dust_is_not_an_effect():
    assert not gap([[0.3] * 5], [[0.1 + 0.2] * 5], "median", DEFAULT).established


def test_holm_adjusts_in_order_and_never_lowers():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_a_task_with_one_run_leaves_the_gap_shown_and_inconclusive():
    found = gap([[0] * 9, [0]], [[1] * 9, [1] * 9], "mean", DEFAULT)
    assert (found.value, found.established) == (1, False) and "fewer than 2 runs of a task" in found.reason


def test_resampling_tasks_doubts_an_effect_that_few_tasks_carry():
    reference, cell = [[0] * 10] * 10, [[1] * 10] * 2 + [[0] * 10] * 8
    assert gap(reference, cell, "mean", DEFAULT).established
    assert not gap(reference, cell, "mean", DEFAULT, over="tasks").established


@pytest.mark.slow
@pytest.mark.parametrize(("over", "tasks"), [("runs", 3), ("runs", 10), ("tasks", 10)])
def test_several_task_rules_keep_false_verdicts_under_seven_percent_at_two_runs(over, tasks):
    assert 0.005 < false_rate("mean", over, tasks, 2, trials=1500) < 0.07


@pytest.mark.slow
def test_adjusted_p_values_keep_false_tables_rare_with_few_runs_of_several_tasks():
    assert false_tables("runs", 3, 3, trials=150) < 0.07
