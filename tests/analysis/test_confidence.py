"""The confidence level is a value, and reaches every interval, test, bound and size."""

import random
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from tests.archives import matrix_of, row, rows_of
from trysquare.analysis import power, verdict
from trysquare.analysis.behaviour import Behaviour
from trysquare.analysis.bounds import Margin, bounds_of_gap
from trysquare.analysis.build import build_report
from trysquare.analysis.comparison import Decision
from trysquare.analysis.explanation import can_stand_out, excesses, explain
from trysquare.analysis.gate import decide
from trysquare.analysis.power import Size
from trysquare.analysis.verdict import CONFIDENCE, Confidence, Resampling
from trysquare.render.tables import tables

LOOSE, STRICT = Confidence(0.8), Confidence(0.998)
RISING = [LOOSE, CONFIDENCE, STRICT]
DESIGNS = [(1, 40, "runs"), (4, 12, "runs"), (6, 5, "runs"), (12, 6, "tasks")]


def cell(seed, statistic, tasks, runs):
    draw = np.random.default_rng(seed)
    values = draw.random((tasks, runs)) < 0.5 if statistic == "mean" else draw.lognormal(size=(tasks, runs))
    return values.astype(float).tolist()


def assert_each_lies_inside_the_next(intervals):
    for narrow, wide in pairwise(intervals):
        assert wide.low < narrow.low
        assert wide.high > narrow.high


def test_the_usual_level_gives_the_usual_numbers_exactly():
    assert (CONFIDENCE.alpha, CONFIDENCE.tail, 1 - CONFIDENCE.tail) == (0.05, 0.025, 0.975)
    assert CONFIDENCE.z == pytest.approx(1.959964)


@pytest.mark.parametrize(("level", "words"), [(0.95, "95%"), (0.9, "90%"), (0.57, "57%"), (0.9958, "99.58%")])
def test_a_level_is_worded_without_rounding_error(level, words):
    assert Confidence(level).percent == words


@pytest.mark.parametrize("level", [0, 1, 95, -0.5, float("nan")])
def test_a_level_lies_between_zero_and_one(level):
    with pytest.raises(ValueError, match="between 0 and 1"):
        Confidence(level)


@pytest.mark.parametrize(
    ("level", "freedom", "published"),
    [
        (0.95, 1, 12.706),
        (0.95, 9, 2.262),
        (0.8, 4, 1.533),
        (0.99, 9, 3.250),
        (0.99, 1, 63.657),
        (0.999, 2, 31.599),
    ],
)
def test_students_t_agrees_with_the_published_table(level, freedom, published):
    assert Confidence(level).t(freedom) == pytest.approx(published, rel=0.002)


@pytest.mark.parametrize("statistic", ["mean", "median"])
@pytest.mark.parametrize(("tasks", "runs", "over"), DESIGNS)
def test_a_higher_level_widens_every_interval_and_moves_no_figure(statistic, tasks, runs, over):
    before, after = cell(1, statistic, tasks, runs), cell(2, statistic, tasks, runs)
    gaps = [verdict.gap(before, after, statistic, Resampling(2000, 1, each), over) for each in RISING]
    figures = [verdict.estimate(after, statistic, Resampling(2000, 1, each)) for each in RISING]
    bounds = [bounds_of_gap(before, after, statistic, over, each) for each in RISING]

    assert_each_lies_inside_the_next(gaps)
    assert_each_lies_inside_the_next(figures)
    assert_each_lies_inside_the_next(bounds)
    assert len({each.value for each in gaps}) == 1


def test_an_interval_over_tasks_is_students_at_its_level():
    after = [[number**0.9] for number in range(12)]
    error = np.std(after, ddof=1) / np.sqrt(12)
    found = verdict.gap([[0.0]] * 12, after, "median", Resampling(20_000, 1, Confidence(0.99)), "tasks")
    assert (found.high - found.low) / 2 == pytest.approx(3.106 * error, rel=0.05)


@pytest.mark.parametrize("size", [Size(30), Size(250), Size(6, 5), Size(6, 30, "tasks")])
def test_a_higher_level_lowers_the_power(size):
    strict = replace(size, confidence=STRICT)
    assert power.of_rates(0.4, 0.15, strict) < power.of_rates(0.4, 0.15, size)
    assert power.chance_for_a_rate(0.5, Margin(0.2), strict) < power.chance_for_a_rate(0.5, Margin(0.2), size)


def test_a_higher_level_lowers_the_power_that_a_pilot_promises():
    before, after, margin = [[1, 2, 3, 4, 5, 6]], [[3, 4, 5, 6, 7, 8]], Margin(3)
    usual, strict = Size(12), Size(12, confidence=STRICT)
    assert power.of_pilot(before, after, "median", strict) < power.of_pilot(before, after, "median", usual)
    assert power.chance_from_a_pilot(before, "median", margin, strict) < power.chance_from_a_pilot(
        before, "median", margin, usual
    )


def test_a_higher_level_asks_more_of_an_act_that_stands_out():
    in_group, one_task = np.arange(20) < 10, np.zeros(20, int)
    did = np.array([[1.0]] * 8 + [[0.0]] * 11 + [[1.0]])
    assert excesses(did, in_group, one_task, 1, CONFIDENCE).stand_out.all()
    assert not excesses(did, in_group, one_task, 1, STRICT).stand_out.any()
    assert can_stand_out(4, 4, CONFIDENCE)
    assert not can_stand_out(4, 4, STRICT)


@pytest.fixture
def grid(tmp_path):
    draw, rows = random.Random(1), []
    choices = {name: {"x": name[0], "y": name[1]} for name in ("ap", "aq", "bp", "bq")}
    for name in choices:
        for repetition in range(40):
            usage = {"input": draw.randint(100, 9000), "output": draw.randint(10, 900), "turns": 1}
            rows.append(row(name, repetition, ok=repetition < 20) | {"usage": usage})
    return matrix_of(tmp_path, rows, draws=2000, grid=choices, better="higher", margin=0.25)


def test_a_report_has_every_interval_at_its_own_level(grid):
    reports = [build_report(grid, confidence=each) for each in RISING]
    assert [report.confidence for report in reports] == RISING
    assert_each_lies_inside_the_next([report.gaps[0].estimate for report in reports])
    assert_each_lies_inside_the_next([report.cells[0].costs["in"] for report in reports])
    assert_each_lies_inside_the_next([report.comparisons[0].bounds for report in reports])
    assert_each_lies_inside_the_next([report.contrasts[0].gap.estimate for report in reports])


def test_the_gate_and_an_explanation_follow_the_level_of_their_report(grid):
    strict = build_report(grid, confidence=STRICT)
    assert decide(build_report(grid)).decision is Decision.NO_WORSE
    assert decide(strict).decision is Decision.UNDECIDED
    assert explain(strict, dict.fromkeys(grid.rows, Behaviour({})))[0].confidence == STRICT


def test_the_tables_name_the_level_of_their_report(grid):
    words = ""
    for table in tables(build_report(grid, confidence=STRICT)):
        words += " ".join([*table.columns, *table.notes])
    assert words.count("99.8% interval") == 5
    assert "95%" not in words


def test_a_higher_level_takes_more_runs_to_settle_a_gap(tmp_path):
    matrix = matrix_of(tmp_path, rows_of({"base": [True, False] * 5, "cell": [True] * 7 + [False] * 3}))
    usual, strict = (build_report(matrix, confidence=each).comparisons[0] for each in (CONFIDENCE, STRICT))
    assert strict.settlement.more > usual.settlement.more


def test_a_gap_is_weak_by_its_own_level(tmp_path):
    matrix = matrix_of(tmp_path, rows_of({"base": [False] * 6 + [True] * 4, "cell": [True] * 9 + [False]}))
    gap = replace(build_report(matrix).gaps[-1], adjusted_p=0.1)
    assert gap.is_weak
    assert not replace(gap, confidence=LOOSE).is_weak
