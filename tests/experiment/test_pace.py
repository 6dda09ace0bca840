"""A launch slows down at a rate limit, speeds up again, and pays for no run without end."""

from contextlib import ExitStack

import pytest

from tests.lab import FOLLOW_THE_RULE, REPORT
from trysquare.experiment.runner import Pace

PAID_FAILURE = """echo '{"usage": {"input": 100, "output": 10, "turns": 1}, "error": "500 It broke"}'"""
RATE_LIMIT = """echo '{"error": "429 Too Many Requests. Please try again in 7s."}'"""


class HeldBack(Exception):
    pass


def refuse_to_wait():
    raise HeldBack


def start(stack, pace, *runs):
    for run in runs:
        stack.enter_context(pace.slot(run, refuse_to_wait))


def test_runs_that_meet_one_limit_together_halve_the_pace_once():
    pace = Pace(8)
    with ExitStack() as stack:
        start(stack, pace, *"abcdefgh")
        for run in "abcdefgh":
            pace.slow_down(run)
    assert pace.limit == 4


def test_no_run_starts_past_the_lowered_limit():
    pace = Pace(4)
    with ExitStack() as stack:
        start(stack, pace, "a", "b")
        pace.slow_down("a")
        with pytest.raises(HeldBack):
            start(stack, pace, "c")


def test_the_pace_falls_to_one_and_comes_back_to_the_concurrency():
    pace, limits = Pace(4), []
    for change in [pace.slow_down] * 3 + [pace.speed_up] * 4:
        with pace.slot("a", refuse_to_wait):
            change("a")
        limits.append(pace.limit)
    assert limits == [2, 1, 1, 2, 3, 4, 4]


@pytest.fixture
def pauses(monkeypatch):
    """The launch's waits, which take no time."""
    asked = []
    monkeypatch.setattr(
        "trysquare.process.supervisor.Supervisor.pause",
        lambda _, seconds=0: seconds and asked.append(seconds),
    )
    return asked


def test_an_agent_that_gives_up_on_a_limit_for_free_uses_no_attempt(lab, pauses):
    lab.one_cell()
    lab.agent(f"[ $(wc -c < {lab.root}/paid) -le 2 ] && {RATE_LIMIT} && exit\n{FOLLOW_THE_RULE}", REPORT)
    lab.scenario["protocol"] |= {"repetitions": 2, "concurrency": 1}
    lab.run()
    assert [(row["state"], row["attempts"]) for row in lab.rows] == [("valid", 1)] * 2
    assert pauses == [7, 7]


def test_the_launch_says_when_it_slows_down_and_when_it_is_back(lab, pauses):
    lab.one_cell()
    lab.agent(f"mkdir {lab.root}/first 2>/dev/null && {RATE_LIMIT} && exit\n{FOLLOW_THE_RULE}", REPORT)
    lab.scenario["protocol"] |= {"repetitions": 3, "concurrency": 2}
    slowed, _, recovered = lab.run().output.partition("The rate limit has passed")
    assert "go 1 at a time" in slowed
    assert "go 2 at a time again" in recovered


def test_passes_do_not_multiply_what_a_run_is_paid_for(lab, pauses):
    lab.one_cell()
    lab.agent("true", PAID_FAILURE)
    lab.scenario["protocol"]["attempts"] = 3
    output = lab.run("--until-complete", status=1)
    assert lab.paid == 3
    assert "Paid for and discarded: 3 attempts, 330 tokens" in output


def test_an_error_that_follows_work_in_every_run_stops_the_launch(lab, pauses):
    lab.agent("true", PAID_FAILURE)
    lab.scenario["protocol"] |= {"repetitions": 10, "concurrency": 1, "attempts": 3}
    assert "3 runs in a row were paid for and gave no result: 500 It broke" in lab.run(status=1)
    assert lab.paid == 9


def test_the_synthesis_shows_what_the_discarded_attempts_took(lab, pauses):
    lab.one_cell()
    lab.agent(f"[ $(wc -c < {lab.root}/paid) -le 2 ] && {PAID_FAILURE} && exit\n{FOLLOW_THE_RULE}", REPORT)
    lab.scenario["protocol"]["attempts"] = 3
    lab.run()
    assert "tried again: 2 in base. They took 220 tokens" in lab.synthesis
