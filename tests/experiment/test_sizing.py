"""What the plan and `power` say of the size of an experiment."""

import csv
import re
from dataclasses import replace
from math import comb
from pathlib import Path

import numpy as np
import pytest

from tests.archives import matrix_of, row, rows_of
from tests.lab import trysquare
from trysquare.analysis import power
from trysquare.analysis.bounds import Margin
from trysquare.analysis.forecast import Forecast, forecast
from trysquare.analysis.looks import Question, StoppingRule
from trysquare.analysis.verdict import CONFIDENCE, Resampling, gap
from trysquare.experiment import advice, sizing
from trysquare.usage import Usage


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
    assert "at `repetitions = 10` on 1 task (20 runs, $10.00), a 62% chance that it is established" in done
    matrix_of(tmp_path / "medians", rows_of({"base": [10, 12, 15, 20, 40], "cell": [30, 35, 50, 60, 18]}))
    assert re.search(
        r"80% takes `repetitions = \d+` on 1 task \(\d+ runs, [\d ]+ tokens\)",
        trysquare("power", "--from", tmp_path / "medians").output,
    )


def test_the_plan_and_power_agree_with_a_verdict_over_tasks_at_one_repetition(lab):
    lab.scenario["tasks"] = {f"t{number}": {"prompt": f"Do {number}."} for number in range(12)}
    lab.scenario["verdict"]["over"] = "tasks"
    launch = lab.run()
    assert lab.json("verdicts.json")["gaps"]["rule"]["ruled"]["state"] == "established"
    assert "no gap can be established" not in launch
    for flags in ([], ["--effect", 1]):
        sized = trysquare("power", "--from", lab.matrix, *flags)
        assert "at `repetitions = 1` on 12 tasks (24 runs, 2 640 tokens), a 100% chance" in sized
        assert "80% takes `repetitions = 1`" in sized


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
    said = trysquare("power", "--baseline", 1, "--margin", 0.1, "--price", 0.5)
    assert "at `repetitions = 10` on 1 task (20 runs, $10.00), a harmless change passes" in said
    assert "0% at a rate of 100%; 80% takes about `repetitions = 36` (72 runs, $36.00)" in said
    assert "or 4 tasks (80 runs, $40.00)" in said
    over_tasks = trysquare("power", "--baseline", 1, "--margin", 0.1, "--tasks", 12, "--over", "tasks")
    assert "80% takes about 38 tasks (760 runs)\n" in over_tasks


def test_the_plan_has_the_line_of_power(lab):
    lab.scenario["verdict"] |= {"better": "higher", "margin": 0.2}
    line = trysquare("power", "--margin", 0.2, "--repetitions", 1).output
    assert f"margin: {line}" in lab.run("--dry-run")


def test_a_pilot_sizes_the_margin_of_a_number(tmp_path):
    matrix_of(tmp_path, rows_of({"base": [4, 5, 6, 7, 8, 9, 12]}))
    said = trysquare("power", "--from", tmp_path, "--margin", 3)
    assert re.search(
        r"With ok at 7, .* passes a margin of 3 .* 80% takes about `repetitions = \d+`", said.output
    )


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--margin", 10], 1, "For 10 points give 0.1"),
        (["--margin", "nan"], 2, "nan"),
        (["--margin", 0.1, "--effect", 0.2], 2, "not both"),
        (["--effect", 0.2], 2, "Give --baseline, or a pilot"),
        (["--price", 0.6], 2, "--price and --budget"),
        (["--budget", 100], 1, "Give --price"),
        (["--budget", 100, "--price", 0], 2, "--price"),
        (["--budget", "inf", "--price", 1], 2, "--budget"),
        (["--budget", "nan", "--price", 1], 2, "nan"),
        (["--budget", 100, "--price", 1, "--repetitions", 3], 2, "not both"),
    ],
)
def test_power_refuses_what_it_cannot_size(flags, status, message):
    assert message in trysquare("power", *flags, status=status)


@pytest.mark.parametrize(("true", "warned"), [(0, True), (5, False), (10, True)])
def test_a_pilot_whose_runs_all_ended_alike_also_gives_the_size_at_the_hardest_rate(tmp_path, true, warned):
    matrix_of(tmp_path, rows_of({"base": [n < true for n in range(10)]}))
    assert ("the hardest case" in trysquare("power", "--from", tmp_path, "--margin", 0.2)) is warned


# Planning from money.


def designs_of(said):
    """The paragraphs on a fixed design, on looks, and on looks with a baseline."""
    return said.output.split("\n\n")[1:]


def test_a_budget_buys_the_most_repetitions_that_fit_in_each_design():
    said = trysquare("power", "--price", 0.6, "--budget", 100, "--tasks", 20)
    fixed, looks, baseline = designs_of(said)
    assert "$100.00 pays for 166 runs at $0.60 each" in said
    assert "`repetitions = 4` on 20 tasks (160 runs, $96.00)" in fixed
    assert "`repetitions = 4` on 20 tasks (at most 160 runs, $96.00)" in looks
    assert "`repetitions = 8` and `reference_repetitions = 16`" in baseline
    assert "after a baseline of 320 runs, $192.00" in baseline
    assert "repays itself after" in baseline

    typical, hardest = map(float, re.findall(r"`margin = ([\d.]+)`", looks))
    size = power.Size(4, 20, stop_early=True)
    assert typical < hardest
    assert power.chance_for_a_rate(0.5, Margin(hardest), size) >= 0.8
    assert power.chance_for_a_rate(0.5, Margin(hardest - 0.01), size) < 0.8


def test_a_budget_that_buys_no_repetition_says_what_one_takes():
    fixed, _, baseline = designs_of(trysquare("power", "--price", 0.1, "--budget", 0.3, "--tasks", 3))
    assert "nothing, since one repetition takes 6 runs, $0.60" in fixed
    assert "`repetitions = 1`" in baseline  # 0.3 / 0.1 is just under 3 in floating point.


@pytest.mark.slow
def test_a_budget_for_a_pass_mark_pays_for_one_cell_and_no_baseline():
    fixed, looks = designs_of(trysquare("power", "--price", 1, "--budget", 20, "--at-least", 0.8))
    assert "`repetitions = 20` on 1 task (20 runs, $20.00)" in fixed
    assert "at most 20 runs" in looks


def test_a_budget_takes_its_price_from_a_pilot_and_says_if_it_is_estimated(tmp_path):
    rows = rows_of({"base": [True, False] * 5, "cell": [True] * 10})
    for each in rows:
        each["usage"] |= {"cost": 2, "estimated": 2}
    matrix_of(tmp_path, rows)
    said = trysquare("power", "--from", tmp_path, "--budget", 40, "--margin", 0.45)
    assert "20 runs at $2.00 (estimated) each" in said
    assert "(20 runs, $40.00 (estimated))" in said


def test_a_budget_does_not_pay_for_a_cell_that_its_pilot_no_longer_declares(tmp_path):
    matrix = matrix_of(tmp_path, rows_of(dict.fromkeys(["base", "cell", "dropped"], [True, False] * 5)))
    (tmp_path / "state.json").write_text(matrix.ledger.but(stale=["dropped"]).model_dump_json())
    said = trysquare("power", "--from", tmp_path, "--price", 1, "--margin", 0.45)
    assert "`repetitions = 10` on 1 task (20 runs, $20.00)" in said


def test_a_budget_says_what_it_pays_for_though_no_matrix_may_be_so_large():
    first_line = next(advice.answer(advice.Query(price=0.001, budget=500)))
    assert first_line.startswith("$500.00 pays for 500000 runs")


def test_a_scenario_gives_its_own_rule_and_margin(lab):
    lab.scenario["tasks"] = {f"t{number}": {"prompt": f"Do {number}."} for number in range(10)}
    lab.scenario["verdict"] |= {"better": "higher", "margin": 0.2}
    lab.scenario["protocol"] |= {"repetitions": 6, "stop_early": True}
    said = lab.cli("power", "--scenario", lab.path, "--price", 0.5)
    with_looks = power.chance_for_a_rate(0.5, Margin(0.2), power.Size(6, 10, stop_early=True))
    assert "`repetitions = 6` on 10 tasks (at most 120 runs, $60.00)" in said
    assert f"{with_looks:.0%} at a rate of 50%" in said
    assert with_looks < power.chance_for_a_rate(0.5, Margin(0.2), power.Size(6, 10)) - 0.03


def test_a_scenario_that_cannot_be_sized_is_refused(lab, tmp_path):
    pilot = matrix_of(tmp_path / "pilot", rows_of({"base": [True] * 4})).path
    assert 'criterion is "ok"' in lab.cli("power", "--scenario", lab.path, "--from", pilot, status=1)
    lab.scenario["verdict"]["criterion"] = "turns"
    assert "Give a pilot with --from" in lab.cli("power", "--scenario", lab.path, status=1)


def test_tasks_that_differ_are_not_taken_for_runs_that_vary():
    always_or_never = [[1.0] * 10, [0.0] * 10] * 10
    coins = [[1.0, 0.0] * 5] * 20
    [steady], [noisy] = sizing.cases_of(always_or_never, valid=200), sizing.cases_of(coins, valid=200)
    assert steady.rate > 0.98
    assert noisy.rate == 0.5
    assert steady.room == 0.5


def test_a_few_runs_that_agree_do_not_pass_for_runs_that_never_vary():
    assert power.variance_within_tasks([[1.0, 1.0], [0.0, 0.0]]) > 0.08


def test_a_margin_that_the_reference_has_no_room_for_is_never_promised():
    cases = sizing.cases_of([[0.0] * 10] * 9 + [[1.0] * 10], valid=100)
    assert "0% going by" in list(sizing.margin_lines(cases, 0.15, power.Size(50, 10)))[1]
    assert sizing.smallest_margin(cases[0], power.Size(2, 10)) is None


@pytest.mark.parametrize("name", ["terminal-bench", "agents-md", "baseten-skill"])
def test_real_agents_vary_no_more_than_the_typical_case(name):
    path = Path(__file__).parents[3] / "shared/data/real-repeats" / f"{name}.csv"
    if not path.exists():
        pytest.skip("../shared/data is absent, and the runs of real agents are not part of the project")
    by_task = {}
    for run in csv.DictReader(path.read_text("utf-8").splitlines()):
        by_task.setdefault((run["system"], run["task"]), []).append(float(run["solved"]))
    variance = power.variance_within_tasks(list(by_task.values()))
    assert 0.06 <= round(variance, 2) <= power.TYPICAL_VARIANCE


@pytest.mark.parametrize("law", [(0.21, 0.47), (0.17, 0.14), (1.19, 0.35)])
def test_a_generated_gate_finishes_within_its_cap_on_tasks_that_differ(law):
    gate = sizing.size_gate(20, 0.15, 0.6)
    rates = np.random.default_rng(1).beta(*law, (1000, 20))
    stops = forecast(StoppingRule.declare(gate.repetitions, 20), Question(margin=Margin(0.15)), rates, rates)
    assert stops.power > 0.77
    assert gate.most_runs == 2 * 20 * gate.repetitions
    assert gate.max_cost > gate.most_runs * 0.6


def test_the_reference_is_expected_to_run_until_the_last_cell_stops():
    half_stop_at_once = Forecast(np.zeros(2, dtype=int), np.array([1, 3]))
    size = power.Size(3, tasks=10, stop_early=True, cells=3)
    assert power.expected_runs(size, half_stop_at_once) == 10 * (2 * 2 + 1 + 2 * 0.75)
    assert power.expected_runs(replace(size, baseline=9), half_stop_at_once) == 10 * 2 * 2


def test_a_baseline_repays_itself_once_it_has_saved_its_own_runs():
    said = sizing.repaying(power.Size(6, 10, baseline=20, one_run=Usage(cost=0.5)), lambda _: None)
    assert "(200 runs, $100.00) makes each comparison cheaper by about 60 runs, $30.00" in said
    assert "after 4 comparisons" in said
