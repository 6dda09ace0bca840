"""Whether an attempt is a result, is tried again or stops the launch, decided from values."""

import errno

import pytest

from trysquare.agents.transcript import Cause, Fault, Transcript, fault_in
from trysquare.errors import Refusal
from trysquare.execution.clock import ProviderDelay
from trysquare.execution.outcome import Course, FinishedCall, broken_by, outcome_of
from trysquare.masking import Secrets
from trysquare.providers.proxy.policy import Traffic
from trysquare.usage import Usage

WORK, NO_WORK = Usage(input=100, output=10, turns=1), Usage(turns=1)


@pytest.fixture
def outcome(tmp_path):
    def outcome(usage, fault=None, status=0, flooded=False):
        log = tmp_path / "log"
        log.touch()
        finished = FinishedCall(status, flooded, 1.0, log, log, Traffic(), ProviderDelay(), Secrets())
        return outcome_of(finished, Transcript(usage=usage, fault=fault))

    return outcome


@pytest.mark.parametrize(
    ("usage", "how", "course", "ended"),
    [
        (WORK, {}, Course.RESULT, "finished"),
        (NO_WORK, {}, Course.RETRY, "provider_error"),
        (Usage(), {}, Course.STOP, "harness_error"),
        (WORK, {"status": None}, Course.RESULT, "timeout"),
        (NO_WORK, {"status": None}, Course.RETRY, "timeout"),
        (WORK, {"status": 1}, Course.RETRY, "harness_error"),
        (WORK, {"status": None, "flooded": True}, Course.RETRY, "harness_error"),
    ],
)
def test_only_an_agent_that_worked_and_did_not_crash_gives_a_result(outcome, usage, how, course, ended):
    found = outcome(usage, **how)
    assert (found.course, found.ended) == (course, ended)


@pytest.mark.parametrize(
    ("cause", "after_work", "before_work"),
    [
        (Cause.KEY, Course.STOP, Course.STOP),
        (Cause.QUOTA, Course.STOP, Course.STOP),
        (Cause.TOO_LARGE, Course.STOP, Course.STOP),
        (Cause.RATE_LIMIT, Course.RETRY, Course.WAIT),
        (Cause.NO_ACCESS, Course.RETRY, Course.STOP),
        (Cause.OUTAGE, Course.RETRY, Course.RETRY),
        (Cause.OVERFLOW, Course.RESULT, Course.STOP),
        (Cause.REFUSAL, Course.RESULT, Course.RETRY),
    ],
)
def test_what_follows_an_error_depends_on_whether_work_came_first(outcome, cause, after_work, before_work):
    assert outcome(WORK, Fault(cause, "It failed.")).course is after_work
    assert outcome(NO_WORK, Fault(cause, "It failed.")).course is before_work


@pytest.mark.parametrize(
    "error",
    [
        "Quota exceeded. Check your plan and billing details.",
        "You've hit your usage limit. Try again at 2:48 PM.",
        "429 You've hit your 5-hour limit, resets 3pm",
        "You\N{RIGHT SINGLE QUOTATION MARK}ve hit your weekly limit",
        "429 You're out of extra usage",
        "429 Rate limit reached on requests per day (RPD)",
        "400 Budget has been exceeded! Current cost: 10.1",
    ],
)
def test_a_spent_quota_is_a_stop_in_the_providers_words(outcome, error):
    found = outcome(WORK, fault_in(error))
    assert found.course is Course.STOP
    assert found.problem == f"the provider's quota or credit is spent: {error}"


@pytest.mark.parametrize(
    "error",
    [
        "429 Quota exceeded for quota metric 'Generate requests per minute'",
        "Throttling error: Too many tokens, please wait before trying again.",
        "API Error: Server is temporarily limiting requests (not your usage limit)",
        "500 The server failed: No space left on device",
        "500 Request 413 failed after 402 ms",
    ],
)
def test_a_passing_failure_is_tried_again(outcome, error):
    found = outcome(WORK, fault_in(error))
    assert found.course is Course.RETRY
    assert found.problem == error


@pytest.mark.parametrize(
    ("error", "course"), [(OSError(errno.ENOSPC, "full"), Course.STOP), (Refusal("no"), Course.RETRY)]
)
def test_an_error_of_the_harness_stops_the_launch_only_on_a_full_disk(error, course):
    assert broken_by(error).course is course
