"""The nine rules that decide whether a number may be written about, and the habit about validity."""

import json
import signal

import pytest

from tests.archives import matrix_of, row
from tests.lab import FOLLOW_THE_RULE, wait_until
from tests.provider import in_turn
from trysquare.analysis.build import build_report
from trysquare.analysis.verdict import CONFIDENCE, Resampling, gap
from trysquare.errors import Refusal


@pytest.mark.parametrize(
    "report",
    [
        {"usage": {"input": 9, "output": 9, "turns": 0}},
        {"usage": {"input": 0, "output": 9, "turns": 1}},
        {"usage": {"input": 9, "output": 0, "turns": 1}},
        {"usage": {"input": 9, "output": 9, "turns": 1}, "error": "the provider gave up"},
    ],
)
def test_1_a_run_counts_only_if_it_consumed_tokens_and_was_not_abandoned(lab, report):
    lab.one_cell()
    lab.agent("true", report=f"echo '{json.dumps(report)}'")
    lab.run(status=1)
    assert lab.row()["state"] == "empty"


def test_2_nothing_that_changes_a_measurement_is_inherited(lab):
    lab.config["defaults"]["thinking"] = lab.scenario["agent"].pop("thinking")
    assert "agent.thinking: is missing" in lab.run(status=1)
    lab.scenario["agent"]["thinking"] = "off"
    assert "a config may not set this" in lab.run(status=1)


def test_3_a_validator_that_could_not_judge_never_yields_a_verdict(lab):
    lab.validator('assert "ruled.txt" in run.touched, "lost"\nreturn {"ruled": True, "delivered": True}')
    lab.run(status=1)
    assert [(each["state"], each["metrics"].get("ruled")) for each in lab.rows] == [
        ("validator_failed", None),
        ("valid", True),
    ]
    assert lab.synthesis is None and "lost" in (lab.run_folder() / "validation/script.stderr").read_text()


def test_4_an_interval_that_touches_zero_is_inconclusive():
    touching = gap([[0] * 10], [[1] * 3 + [0] * 7], "mean", Resampling(10_000, 20260729, CONFIDENCE))
    assert (touching.low, touching.established) == (0, False)


def test_5_a_result_is_never_launched_again_not_even_one_whose_validator_failed(lab):
    lab.validator('assert "ruled.txt" in run.touched\nreturn {"ruled": True, "delivered": True}')
    lab.run(status=1)
    lab.run("--until-complete", status=1)
    assert lab.paid == 2


def test_6_what_the_harness_injects_is_not_the_agents_work(lab):
    lab.agent('test -z "$(git status --short)" || touch noticed')
    lab.run()
    assert lab.row("rule")["metrics"]["touched"] == []


def test_7_a_judge_is_blind_and_where_it_cannot_be_the_harness_says_so(lab, provider, acme):
    provider.reply = in_turn({"tool": "verdict", "arguments": {"good": True}})
    lab.scenario["validation"] += [
        {"mode": "judge", "metrics": ["good"], "provider": "acme", "model": "m-1", "rubric": "Is it?"}
    ]
    lab.scenario["variants"] = {"base": {}, "best-equipped": {"prompt": "Do it well."}}
    assert "only partially blind" in lab.run()
    assert len(provider.requests) == 2 and "best-equipped" not in "".join(r.text for r in provider.requests)


def test_8_runs_are_interleaved_across_cells(lab):
    lab.agent(f"ls AGENTS.md 2>/dev/null | wc -l >> {lab.root}/order")
    lab.run("--repetitions", 3, "--concurrency", 1)
    assert (lab.root / "order").read_text().split() == ["0", "1"] * 3


def test_9_a_run_that_was_cut_short_is_not_recorded(lab):
    lab.agent(f"{FOLLOW_THE_RULE}; if [ -e AGENTS.md ]; then touch {lab.root}/hung; sleep 600; fi")
    with lab.start("--concurrency", "1") as launch:
        wait_until((lab.root / "hung").exists)
        launch.send_signal(signal.SIGINT)
        launch.communicate()
    assert [each["cell"] for each in lab.rows] == ["base"]


def test_a_validity_condition_that_removes_every_run_is_named(tmp_path):
    rows = [row(cell, n, ok=True, delivered=False, tests=n > 0) for cell in "ab" for n in range(4)]
    with pytest.raises(Refusal, match='"delivered" removed 8, "tests" removed 2'):
        build_report(matrix_of(tmp_path, rows, validity=["delivered", "tests"]))
