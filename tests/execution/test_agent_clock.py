"""Which seconds are the provider's, and when waiting for it is in vain."""

import time
from email.utils import formatdate

import pytest

from trysquare.agents.transcript import Cause
from trysquare.execution.clock import AgentClock, LastAnswer
from trysquare.providers.signs import Sign, wait_asked

OPEN, THINKING, ANSWERED = Sign("open"), Sign("thinking"), Sign("answered")


def limited(wait):
    return Sign("failed", "429 Too Many Requests", wait)


def after(*steps, timeout=70, others_are_answered=False):
    """A clock that has seen these steps. A number is that many seconds going by."""
    last_answer, now = LastAnswer(), 0
    clock = AgentClock(timeout, last_answer, now)
    for step in steps:
        if isinstance(step, Sign):
            clock.take(step)
            continue
        for _ in range(step):
            now += 1
            clock.advance(now)
            if others_are_answered:
                last_answer.at = now
    return clock


def test_a_wait_is_the_providers_and_the_reply_after_it_is_the_agents():
    clock = after(OPEN, limited(50), 55, ANSWERED, 20)
    assert clock.extension == clock.delay.seconds == 50
    assert clock.delay.fault is None


def test_waits_that_overlap_count_once():
    assert after(limited(10), 4, limited(10), 30).delay.seconds == 14


def test_a_slow_reply_that_keeps_coming_is_the_agents():
    assert after(*[OPEN, 10] * 9, ANSWERED).extension == 0


def test_a_long_command_is_the_agents():
    assert after(OPEN, 1, ANSWERED, 500).extension == 0


def test_a_silence_holds_the_deadline_back_until_it_is_known_to_be_short():
    assert after(OPEN, 10).extension == 10
    assert after(OPEN, 10, OPEN).extension == 0
    assert after(OPEN, 50, OPEN).extension == 50


def test_a_model_that_thinks_long_at_every_turn_runs_out_of_its_own_time():
    clock = after(*[THINKING, 60, OPEN, ANSWERED] * 3)
    assert clock.extension == clock.delay.seconds == 0
    assert not clock.gives_up


def test_a_thought_that_never_ends_is_a_stall():
    assert after(THINKING, 70, OPEN).delay.seconds == 70
    assert after(THINKING, 30, Sign("closed")).delay.seconds == 30


def test_stalls_are_given_up_on_after_two_timeouts():
    assert not after(OPEN, 70, OPEN, 69).gives_up
    clock = after(OPEN, 70, OPEN, 70)
    assert clock.gives_up
    assert clock.delay.fault.cause is Cause.OUTAGE
    assert "stalled" in clock.delay.fault.message


def test_a_limit_that_never_passes_is_given_up_on():
    clock = after(*[limited(30), 30] * 5)
    assert clock.gives_up
    assert clock.delay.fault.cause is Cause.RATE_LIMIT


def test_a_run_keeps_waiting_while_others_are_answered():
    assert not after(*[limited(30), 30] * 50, others_are_answered=True).gives_up


def test_a_wait_of_minutes_is_obeyed():
    assert not after(limited(600), 600, limited(5), 5).gives_up


def test_a_suspended_launcher_blames_the_provider_for_nothing():
    clock = after(OPEN)
    clock.advance(1000)
    clock.take(ANSWERED)
    assert clock.extension == 0


@pytest.mark.parametrize(
    ("error", "headers", "seconds"),
    [
        ("", {"retry-after": "55"}, 55),
        ("", {"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ("Please try again in 1m12.5s.", {}, 72.5),
        ("Please try again in 250ms.", {"retry-after": "soon"}, 0.25),
        ("Please retry after 20 seconds.", {"retry-after": "nan"}, 20),
        ("Slow down", {}, 0),
    ],
)
def test_the_wait_is_read_from_the_headers_or_else_the_words(error, headers, seconds):
    assert wait_asked(error, headers) == seconds


def test_the_wait_may_be_a_date():
    in_an_hour = formatdate(time.time() + 3600, usegmt=True)
    assert wait_asked("", {"retry-after": in_an_hour}) == pytest.approx(3600, abs=60)
