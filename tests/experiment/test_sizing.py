"""What the plan and `power` say of the size of an experiment."""

import re
from math import comb

import pytest

from tests.archives import matrix_of, row, rows_of
from tests.lab import trysquare
from trysquare.analysis import power
from trysquare.analysis.verdict import CONFIDENCE, Resampling, gap


@pytest.mark.parametrize(("runs", "percent"), [(5, 38), (10, 62), (20, 90)])
def test_power_agrees_with_enumerating_the_real_rule(runs, percent):
    def chance(count, rate):
        return comb(runs, count) * rate**count * (1 - rate) ** (runs - count)

    def sample(count):
        return [[1] * count + [0] * (runs - count)]

    pairs = [
        (a, b)
        for a in range(runs + 1)
        for b in range(a + 1, runs + 1)
        if chance(a, 0.3) * chance(b, 0.8) > 1e-5
    ]
    exact = sum(
        chance(a, 0.3) * chance(b, 0.8)
        for a, b in pairs
        if gap(sample(a), sample(b), "mean", Resampling(10_000, 20260729, CONFIDENCE)).established
    )
    assert power.of_rates(0.3, 0.5, power.Size(runs)) == pytest.approx(exact, abs=0.02)
    assert f"a {percent}% chance" in trysquare(
        "power", "--baseline", 0.3, "--effect", 0.5, "--repetitions", runs
    )


def test_the_plan_states_the_smallest_gap_that_its_size_is_likely_to_establish(lab):
    plan = lab.run("--dry-run", "--repetitions", 20).output
    points = int(re.search(r"20 repetitions are likely \(80%\) to establish is (\d+) pts", plan)[1])
    under, stated = (
        power.of_rates((1 - each / 100) / 2, each / 100, power.Size(20)) for each in (points - 1, points)
    )
    assert under < 0.8 <= stated
    assert "no gap can be established at 3 repetitions" in lab.run("--dry-run", "--repetitions", 3)


def test_power_from_a_pilot_gives_the_size_and_its_cost(tmp_path):
    rows = rows_of({"base": [n < 3 for n in range(10)], "cell": [n < 8 for n in range(10)]})
    for each in rows:
        each["usage"]["cost"] = 0.5
    matrix_of(tmp_path / "rates", rows)
    done = trysquare("power", "--from", tmp_path / "rates")
    assert "a 62% chance that it is established; the matrix would cost about 2 200 tokens, $10.00" in done
    matrix_of(tmp_path / "medians", rows_of({"base": [10, 12, 15, 20, 40], "cell": [30, 35, 50, 60, 18]}))
    assert re.search(r"\d+ repetitions are needed", trysquare("power", "--from", tmp_path / "medians").output)


@pytest.mark.smoke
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


def test_a_pilot_of_one_repetition_promises_no_certain_verdict(tmp_path):
    outcomes = {"base": [False] * 6, "rule": [True] + [False] * 5}
    rows = [row(cell, 0, f"t{n}", ok=ok) for cell, each in outcomes.items() for n, ok in enumerate(each)]
    matrix_of(tmp_path, rows)
    sized = trysquare("power", "--from", tmp_path, "--repetitions", 2)
    assert int(re.search(r"a (\d+)% chance", sized.output)[1]) < 30


def test_a_pilot_of_one_repetition_cannot_size_a_number(tmp_path):
    matrix_of(tmp_path, rows_of({"base": [3], "rule": [4]}))
    assert "at least 2 repetitions" in trysquare("power", "--from", tmp_path, status=1)


def test_power_gives_the_size_at_which_a_harmless_change_passes():
    said = trysquare("power", "--baseline", 1, "--margin", 0.1)
    assert "a chance of 0% at 10 repetitions of 1 task; 80% takes about 36 repetitions of 1 task" in said
    assert "or 10 repetitions of 4 tasks" in said
    over_tasks = trysquare("power", "--baseline", 1, "--margin", 0.1, "--tasks", 12, "--over", "tasks")
    assert "80% takes about 10 repetitions of 38 tasks\n" in over_tasks


def test_the_plan_has_the_line_of_power(lab):
    lab.scenario["verdict"] |= {"better": "higher", "margin": 0.2}
    line = trysquare("power", "--margin", 0.2, "--repetitions", 1).output
    assert f"margin: {line}" in lab.run("--dry-run")


def test_a_pilot_sizes_the_margin_of_a_number(tmp_path):
    matrix_of(tmp_path, rows_of({"base": [4, 5, 6, 7, 8, 9, 12]}))
    said = trysquare("power", "--from", tmp_path, "--margin", 3)
    assert re.search(
        r"With ok at 7, a harmless change passes a margin of 3 .* 80% takes about \d+ rep", said.output
    )


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--margin", 10], 1, "For 10 points give 0.1"),
        (["--margin", "nan"], 2, "nan"),
        (["--margin", 0.1, "--effect", 0.2], 2, "not both"),
        (["--baseline", 0.3, "--effect", 0.2, "--tasks", 3], 2, "go with --margin"),
    ],
)
def test_power_refuses_what_it_cannot_size(flags, status, message):
    assert message in trysquare("power", *flags, status=status)


@pytest.mark.parametrize(("true", "warned"), [(0, True), (5, False), (10, True)])
def test_a_pilot_whose_runs_all_ended_alike_also_gives_the_size_at_the_hardest_rate(tmp_path, true, warned):
    matrix_of(tmp_path, rows_of({"base": [n < true for n in range(10)]}))
    hardest = trysquare("power", "--margin", 0.2).output.strip()
    assert (hardest in trysquare("power", "--from", tmp_path, "--margin", 0.2).output) is warned
