"""The plan, `power`, `compare` and `load()` give the figures of the report."""

import re

import numpy as np
import pytest

import trysquare as api
from tests.archives import matrix_of, row, rows_of
from tests.lab import trysquare
from trysquare.analysis import power, verdict
from trysquare.analysis.verdict import CONFIDENCE, Resampling


def test_the_plan_and_power_agree_with_a_verdict_over_tasks_at_one_repetition(lab):
    lab.scenario["tasks"] = {f"t{number}": {"prompt": f"Do {number}."} for number in range(12)}
    lab.scenario["verdict"]["over"] = "tasks"
    launch = lab.run()
    assert lab.json("verdicts.json")["gaps"]["rule"]["ruled"]["state"] == "established"
    assert "no gap can be established" not in launch
    for flags in ([], ["--effect", 1]):
        sized = trysquare("power", "--from", lab.matrix, *flags)
        assert "at 1 repetition, a 100% chance" in sized
        assert "1 repetition is needed" in sized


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


def test_a_pilot_of_one_repetition_promises_no_certain_verdict(tmp_path):
    outcomes = {"base": [False] * 6, "rule": [True] + [False] * 5}
    rows = [row(cell, 0, f"t{n}", ok=ok) for cell, each in outcomes.items() for n, ok in enumerate(each)]
    matrix_of(tmp_path, rows)
    sized = trysquare("power", "--from", tmp_path, "--repetitions", 2)
    assert int(re.search(r"a (\d+)% chance", sized.output)[1]) < 30


def test_a_pilot_of_one_repetition_cannot_size_a_number(tmp_path):
    matrix_of(tmp_path, rows_of({"base": [3], "rule": [4]}))
    assert "at least 2 repetitions" in trysquare("power", "--from", tmp_path, status=1)


def test_compare_gives_the_costs_of_the_report_on_several_tasks(tmp_path):
    tokens = {"small": 100, "middle": 200, "large": 9000}
    rows = [
        row("base", repetition, task, ok=True) | {"usage": {"input": spent, "output": 10, "turns": 1}}
        for task, spent in tokens.items()
        for repetition in range(2)
    ]
    matrix_of(tmp_path, rows)
    assert re.search(r"input +\| 3 100 +\| 3 100", trysquare("compare", tmp_path, tmp_path).output)


def test_compare_refuses_runs_that_two_versions_of_a_validator_scored(tmp_path):
    rows = rows_of({"base": [True, False]})
    matrix_of(tmp_path, [each | {"scored_by": {"script": each["id"]}} for each in rows])
    assert "different versions of the validator" in trysquare("compare", tmp_path, tmp_path, status=1)


@pytest.mark.parametrize(
    ("values", "design", "reason"),
    [
        ([False, False], {"validity": ["ok"]}, "no run is left for a verdict"),
        ([True, "n/a"], {}, 'the criterion "ok" must be'),
    ],
)
def test_load_gives_the_runs_of_a_matrix_that_has_no_verdict(tmp_path, values, design, reason):
    matrix_of(tmp_path, rows_of({"base": values, "rule": values}), **design)
    results = api.load(tmp_path)
    assert len(results.runs) == 4
    assert results.verdicts == ()
    assert reason in results.withheld
