"""What makes a result, another attempt or a stop, with a shell script as the agent."""

import json
import os
import shlex

import pytest

from tests.lab import REPORT, snapshot

WORK = {"input": 100, "output": 10, "turns": 1}


def report(usage=WORK, **more):
    return f"echo {shlex.quote(json.dumps({'usage': usage, **more}))}"


@pytest.fixture
def one(lab):
    """Two runs of one cell, one at a time."""
    lab.one_cell()
    lab.scenario["protocol"] |= {"repetitions": 2, "concurrency": 1}
    return lab


def every_other_attempt(lab, script):
    lab.scenario["protocol"]["attempts"] = 2
    lab.agent(f"if (( $(wc -l < {lab.root}/paid) % 2 )); then {script}; fi; echo 'a = 2' > app.py")


@pytest.mark.parametrize("ended", ["limit", "overflow", "refusal", "length"])
def test_a_report_can_say_that_the_agent_ended_early_by_itself(one, ended):
    every_other_attempt(one, f"{report(ended=ended, error='Giving up')}; exit 4")
    one.run()
    assert [(row["ended"], row["metrics"]["delivered"]) for row in one.rows] == [
        (ended, False),
        ("finished", True),
    ]
    assert "scored as they stood: 1 in base" in one.synthesis


def test_an_ending_that_is_not_known_is_named_before_it_costs_a_second_attempt(one):
    every_other_attempt(one, f"{report(ended='max_turns')}; exit 4")
    assert '"ended": "max_turns". Use one of: finished, length, limit' in one.run(status=1)
    assert one.paid == 1


@pytest.mark.parametrize("ended", ["limit", "refusal"])
def test_an_early_end_with_no_work_is_tried_again(one, ended):
    every_other_attempt(one, f"{report({}, ended=ended)}; exit 4")
    one.run()
    assert "produced nothing at first and were tried again: 2 in base" in one.synthesis
    assert "discarded" not in one.synthesis


def test_attempts_discarded_after_real_work_are_counted_beside_the_finding(one):
    every_other_attempt(one, f"{REPORT}; exit 4")
    one.run()
    assert "discarded after real work, and tried again: 2 in base" in one.synthesis
    assert "produced nothing" not in one.synthesis


def test_discarded_attempts_and_their_standard_error_outlast_a_resume(one):
    one.scenario["protocol"] |= {"repetitions": 1, "attempts": 2}
    one.agent(f"{REPORT}; echo Oops >&2; [ -e {one.root}/mended ] || exit 4")
    one.run(status=1)
    (one.root / "mended").touch()
    one.run("--resume")
    assert "discarded after real work, and tried again: 2 in base" in one.synthesis
    assert [path.read_text() for path in one.run_folder().glob("session/*.stderr")] == ["Oops\n"] * 2


@pytest.mark.smoke
def test_a_spent_quota_stops_the_launch_in_the_providers_words(one):
    error = "You\N{RIGHT SINGLE QUOTATION MARK}ve hit your weekly limit."
    one.agent("", report(error=error))
    assert f"stopped early: the provider's quota or credit is spent: {error.rstrip('.')}" in one.run(status=1)
    assert one.paid == 1


def test_a_passing_failure_is_neither_a_result_nor_a_stop(one, monkeypatch):
    error = "Throttling error: Too many tokens, please wait before trying again."
    monkeypatch.setattr("trysquare.process.supervisor.Supervisor.pause", lambda *_: None)
    one.agent("", report(error=error))
    assert "stopped early" not in one.run(status=1)
    assert [(row["state"], row["detail"]) for row in one.rows] == [("empty", error)] * 2


def test_an_agent_that_dies_of_a_full_disk_stops_the_launch(one):
    one.agent("echo 'OSError: [Errno 28] No space left on device' >&2; exit 1")
    assert "stopped early" in one.run(status=1)
    assert one.paid == 1


@pytest.mark.smoke
def test_a_traceback_is_archived_masked_and_its_exception_is_in_the_detail(one):
    os.environ["ACME_KEY"] = key = "sk-made-up-0123456789abcdef"
    frames = 'for n in $(seq 200); do echo "  File agent.py, line $n, in step"; done'
    one.agent(f'(echo Traceback; {frames}; echo "KeyError: $ACME_KEY") >&2; exit 1')
    one.run(status=1)
    lines = next(one.run_folder().glob("session/*.stderr")).read_text().splitlines()
    assert (lines[0], len(lines), lines[-1]) == ("Traceback", 202, "KeyError: MASKED-SECRET")
    assert one.row()["detail"].startswith("the agent exited with 1: ")
    assert one.row()["detail"].endswith("KeyError: MASKED-SECRET")
    assert not [name for name, data in snapshot(one.matrix).items() if key.encode() in data]


@pytest.mark.parametrize("line", ["$ACME_KEY", "log"])
def test_of_a_huge_standard_error_the_end_is_kept_and_no_part_of_a_key(one, line):
    os.environ["ACME_KEY"] = "sk-" + "Z" * 60
    one.scenario["protocol"]["repetitions"] = 1
    one.agent(f"(yes {line} | head -n 700000; echo Last) >&2; exit 1")
    one.run(status=1)
    kept = next(one.run_folder().glob("session/*.stderr")).read_bytes()
    assert kept.endswith(b"Last\n")
    assert len(kept) <= 2**20
    assert b"Z" not in kept


def test_the_model_of_every_report_is_checked(one):
    one.agent(report(model="other-2"), report(model="m"))
    assert 'the model "other-2" answers' in one.run(status=1)
