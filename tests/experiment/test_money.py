"""What a launch says of money: before it spends, and as soon as it knows the price of a run."""

import re

import pytest

PRICED = """echo '{"usage": {"input": 100, "output": 10, "turns": 1, "cost": 0.5}}'"""


@pytest.fixture
def gate(lab):
    """Two tasks at $0.50 a run, of which no cell ever solves the second."""
    lab.agent("if [ -e easy ]; then echo y > ruled.txt; fi", report=PRICED)
    lab.commit({"easy": ""}, tag="v2")
    lab.scenario["tasks"] = {"easy": {"etalon": "v2"}, "hard": {}}
    lab.scenario["verdict"] |= {"better": "higher", "margin": 0.2}
    lab.scenario["protocol"]["concurrency"] = 1
    return lab


def test_with_no_price_the_plan_says_which_one_the_cap_can_bear(gate):
    gate.scenario["protocol"] |= {"repetitions": 25, "max_cost": 20, "stop_early": True}
    plan = gate.run("--dry-run")
    assert "cap: $20.00; it pays for 100 runs at up to $0.20 each" in plan
    assert 20 < int(re.search(r"expected: about (\d+) runs,", plan.output)[1]) < 100
    assert "! the cap" not in plan
    for alone in ("base", "rule"):
        assert "expected:" not in gate.run("--dry-run", "--only", alone)


def test_the_plan_says_when_a_baseline_that_is_one_setting_away_would_repay_itself(gate):
    gate.scenario["protocol"]["repetitions"] = 5
    plan = gate.run("--dry-run")
    assert "tip: no baseline is set. If you add `reference_repetitions = 10` to [protocol], " in plan
    assert "reuse:" not in plan
    assert "(20 runs) makes each comparison cheaper by about 10 runs, and repays itself after 2" in plan
    assert "expected:" not in plan


def test_a_cap_that_falls_short_is_said_at_the_first_price_and_then_before_spending(gate):
    gate.scenario["protocol"] |= {"repetitions": 2, "max_cost": 1.5}
    launch = gate.run(status=1).output
    assert launch.count("the cap cannot reach a decision") == 1
    assert launch.index("[1/8]") < launch.index("the cap cannot") < launch.index("[2/8]")
    assert "at about $0.50 a run, `max_cost = 1.5` pays for about 3 of the 8 runs" in launch
    assert gate.paid == 3

    gate.scenario["protocol"]["max_cost"] = 3.5
    plan = gate.run("--resume", "--dry-run")
    assert "cap: $3.50, of which $1.50 is spent" in plan
    assert "pays for about 4 of the 5 runs to perform. `max_cost = 5` pays for all" in plan

    gate.scenario["protocol"]["max_cost"] = 3.6
    assert "the cap" not in gate.run("--resume")


def test_a_cap_on_tokens_that_falls_short_is_said_too(lab):
    lab.scenario["protocol"] |= {"repetitions": 3, "max_tokens": 200, "concurrency": 1}
    assert "at about 110 tokens a run, `max_tokens = 200` pays for about 2 of the 6 runs" in lab.run(status=1)


def test_the_price_of_a_dear_model_is_not_taken_for_that_of_a_cheap_one(lab):
    usage = """{"usage": {"input": 9, "output": 9, "turns": 1, "cost": %s}}"""
    lab.agent("cost=1; if [ -e AGENTS.md ]; then cost=0.01; fi", report=f"printf '{usage}\\n' $cost")
    lab.scenario["variants"]["rule"]["model"] = "cheap"
    lab.scenario["protocol"] |= {"repetitions": 2, "max_cost": 2.5, "concurrency": 1}
    assert "the cap" not in lab.run()


def test_a_plan_on_a_baseline_names_what_it_never_solves_and_prices_the_comparison_alone(gate):
    gate.scenario["protocol"] |= {"repetitions": 30, "reference_repetitions": 3, "stop_early": True}
    gate.run("--only", "base")
    gate.scenario["protocol"]["max_cost"] = 3
    plan = gate.run("--resume", "--dry-run")
    assert "spend: at most about 6 600 tokens, $30.00" in plan
    assert "never solved by base: hard, where" in plan
    assert "That took 3 runs, $1.50, and takes up to 30 runs, $15.00 in this launch" in plan
    assert "! the cap may not reach a decision" in plan
    assert "the baseline (6 runs, $3.00)" in plan

    gate.scenario["protocol"]["max_cost"] = 1
    assert "! the cap cannot reach a decision" in gate.run("--resume", "--dry-run")
