"""The real agents against a provider that limits their rate, or stalls."""

import json
import math
import threading
import time
from collections import deque
from pathlib import Path

import pytest

from tests.agents.bench import BUILT_IN, among, set_up
from tests.agents.test_closed import close
from tests.agents.test_early_ends import cases
from tests.agents.wire import KEY, Handler, in_turn
from tests.lab import write
from tests.test_cluster import dask  # noqa: F401 (a fixture)

EDIT = {"bash": "echo 'a = 2' > app.py"}
FOLLOW_THE_RULE = {"bash": "if cat *.md | grep -q RULE; then echo y > ruled.txt; fi"}
LIMIT_REACHED = "Rate limit reached for m on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000."
TOO_LARGE = (
    "Request too large for m in organization org-a on tokens per min (TPM): Limit 30000, Requested 45000. "
    "The input or output tokens must be reduced in order to run successfully."
)
networks = pytest.mark.parametrize("network", ["open", "closed"])


def limited(say=LIMIT_REACHED, retry_after=None):
    headers = {"retry-after": str(retry_after)} if retry_after else {}
    return {"status": 429, "say": say, "error": {"code": "rate_limit_exceeded"}, "headers": headers}


def use(network, lab, wire):
    if network == "closed":
        close(lab, wire)


def second_turn_meets(wire, *replies):
    """The second turn gets these replies first. Gives a list of the times at which it is asked for."""
    times, left = [], deque(replies)

    def reply(asked):
        if asked.turn != 1:
            return in_turn(EDIT)(asked)
        times.append(time.monotonic())
        return left.popleft() if left else {"say": "Done."}

    wire.reply = reply
    return times


def assert_one_whole_attempt(lab, wire):
    row = lab.row()
    assert (row["ended"], row["attempts"]) == ("finished", 1)
    assert row["metrics"]["touched"] == ["app.py"]
    assert row["usage"]["turns"] == wire.billed["turns"]


class TokenLimit:
    """Admits so many tokens in any window of time, and tells the others when to come back."""

    TOKENS_A_TURN = 1500

    def __init__(self, reply, tokens, window):
        self.reply, self.tokens, self.window = reply, tokens, window
        self.admitted, self.refused, self.lock = deque(), 0, threading.Lock()

    def __call__(self, asked):
        with self.lock:
            now = time.monotonic()
            while self.admitted and self.admitted[0] <= now - self.window:
                self.admitted.popleft()
            if (len(self.admitted) + 1) * self.TOKENS_A_TURN > self.tokens:
                self.refused += 1
                return limited(retry_after=math.ceil(self.admitted[0] + self.window - now))
            self.admitted.append(now)
        return self.reply(asked)


@among(BUILT_IN)
def test_a_matrix_four_times_too_wide_for_its_limit_scores_as_with_none(agent, lab, wire, request):
    lab.scenario["variants"]["rule"] = {"context": "rule.md"}
    lab.scenario["protocol"] |= {"repetitions": 2, "concurrency": 4, "timeout": 30}
    wire.reply = in_turn(EDIT, FOLLOW_THE_RULE)
    lab.run()
    with_no_limit = {row["id"]: row["metrics"] for row in lab.rows}
    turns_with_no_limit = wire.billed.pop("turns")

    one_run = 3 * TokenLimit.TOKENS_A_TURN
    wire.reply = TokenLimit(wire.reply, one_run, request.config.getoption("--rate-window"))
    output = lab.run("--overwrite")

    assert wire.reply.refused > 0
    assert "go 2 at a time" in output
    assert {row["id"]: row["metrics"] for row in lab.rows} == with_no_limit
    assert [row["metrics"]["ruled"] for row in lab.rows].count(True) == 2
    assert [(row["ended"], row["attempts"]) for row in lab.rows] == [("finished", 1)] * 4
    assert sum(row["usage"]["turns"] for row in lab.rows) == wire.billed["turns"] == turns_with_no_limit


@among(BUILT_IN)
@networks
def test_a_run_waits_as_it_is_told_for_longer_than_its_timeout(agent, lab, wire, network):
    use(network, lab, wire)
    lab.scenario["protocol"]["timeout"] = 10
    times = second_turn_meets(wire, limited(retry_after=11))
    lab.run()
    assert_one_whole_attempt(lab, wire)
    assert times[1] - times[0] >= 11
    assert lab.row()["duration"] < 10 < lab.configuration()["tries"][0]["waited"]


@cases("wait", ("claude-code", 12))
def test_a_wait_and_then_work_that_together_pass_the_timeout_are_no_timeout(agent, lab, wire, wait):
    lab.scenario["protocol"]["timeout"] = 20
    second_turn_meets(wire, limited(retry_after=wait), {"bash": "sleep 9"})
    lab.run()
    assert_one_whole_attempt(lab, wire)


@among(["pi"])
def test_a_worker_waits_and_its_launcher_slows_down(agent, lab, wire, dask):  # noqa: F811
    dask.worker("one", PI_CODING_AGENT_DIR=str(Path.home() / ".pi/agent"))
    second_turn_meets(wire, limited(retry_after=3))
    assert "go 1 at a time" in lab.run()
    assert lab.row()["waited"] > 2
    assert "Time lost to the provider" in lab.synthesis
    assert_one_whole_attempt(lab, wire)


@among(["pi"])
def test_pi_waits_once_where_it_discovers_its_extensions(agent, lab, wire):
    lab.scenario["variants"]["base"] = {"agent_files": "main"}
    second_turn_meets(wire, limited(retry_after=3))
    lab.run()
    assert lab.configuration()["tries"][0]["waited"] < 6
    assert_one_whole_attempt(lab, wire)


@among(BUILT_IN)
def test_a_limit_that_names_no_time_is_waited_out_past_the_agents_own_retries(agent, lab, wire):
    second_turn_meets(wire, limited(), limited())
    lab.run()
    assert_one_whole_attempt(lab, wire)


@cases(
    "reply",
    ("pi", limited("You exceeded your current quota, check your billing details. Please retry in 1.5s.")),
    ("codex", {"stop": "rate_limit_exceeded", "say": f"{LIMIT_REACHED} Please try again in 1.5s."}),
)
def test_a_wait_that_is_asked_for_in_words_is_obeyed(agent, lab, wire, reply):
    times = second_turn_meets(wire, reply, reply)
    lab.run()
    assert (lab.row()["ended"], lab.row()["attempts"]) == ("finished", 1)
    assert times[1] - times[0] >= 1.5


@cases("provider", ("codex", "openai"))
def test_codex_waits_for_its_built_in_provider_too(agent, lab, wire, provider, monkeypatch):
    write(Path.home(), {".codex/config.toml": f'openai_base_url = "{wire.url}/v1"'})
    monkeypatch.setenv("CODEX_API_KEY", KEY)
    lab.scenario["agent"]["provider"] = provider
    second_turn_meets(wire, limited())
    lab.run()
    assert_one_whole_attempt(lab, wire)


@among(["command"])
def test_a_closed_sandbox_waits_for_a_command_agent(agent, lab, wire):
    close(lab, wire)
    second_turn_meets(wire, limited(retry_after=1))
    lab.run()
    assert_one_whole_attempt(lab, wire)


@among(BUILT_IN)
@networks
def test_a_request_larger_than_the_limit_stops_the_launch_and_names_it(agent, lab, wire, network):
    use(network, lab, wire)
    wire.reply = in_turn(EDIT, limited(TOO_LARGE))
    lab.scenario["protocol"] |= {"repetitions": 3, "concurrency": 1, "attempts": 3}
    output = lab.run("--until-complete", status=1)
    assert "tokens per min (TPM): Limit 30000, Requested 45000" in output.output.partition("stopped early")[2]
    assert "Paid for and discarded: 1 attempt" in output
    assert wire.billed["turns"] == 1


@among(BUILT_IN)
def test_a_wait_of_hours_stops_the_launch_and_says_until_when(agent, lab, wire):
    wire.reply = in_turn(EDIT, limited("Slow down", retry_after=7200))
    lab.scenario["protocol"] |= {"repetitions": 2, "concurrency": 1, "attempts": 3}
    assert "resets at" in lab.run(status=1)
    assert wire.billed["turns"] == 1


def stall(wire, times):
    """The second turn's reply starts and goes no further, so many times."""
    left = deque(range(times))
    openings = {
        "completions": {"choices": [{"index": 0, "delta": {"content": "I"}}]},
        "messages": {"type": "message_start", "message": {"id": "m", "content": [], "usage": {}}},
        "responses": {"type": "response.created", "response": {"id": "r"}},
    }

    class Stalling(Handler):
        def send(self, status, *rest, **more):
            if status != 299:
                return super().send(status, *rest, **more)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            event = openings[wire.asked[-1].route]
            named = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{named}data: {json.dumps(event)}\n\n".encode())
            return self.rfile.read()  # Until the agent hangs up.

    def reply(asked):
        if asked.turn and left:
            return {"status": 299, "say": str(left.pop())}
        return in_turn(EDIT)(asked)

    wire.RequestHandlerClass, wire.reply = Stalling, reply


@among(BUILT_IN)
def test_a_stalled_reply_is_asked_for_again_on_the_providers_time(agent, lab, wire):
    stall(wire, times=1)
    lab.scenario["protocol"]["timeout"] = 10
    lab.run()
    assert_one_whole_attempt(lab, wire)
    assert lab.row()["duration"] < 10


@among(["pi"])
def test_a_provider_that_always_stalls_gives_no_result(agent, lab, wire):
    set_up(agent, lab, wire, retries=100)
    stall(wire, times=100)
    lab.scenario["protocol"]["timeout"] = 10
    lab.run(status=1)
    assert (lab.row()["state"], lab.row()["ended"]) == ("empty", "provider_error")
    assert "stalled" in lab.row()["detail"]


@among(BUILT_IN)
def test_an_agent_that_runs_out_of_its_own_time_after_a_wait_has_timed_out(agent, lab, wire):
    second_turn_meets(wire, limited(retry_after=1), {"bash": "tail -f /dev/null"})
    lab.scenario["protocol"]["timeout"] = 10
    lab.run()
    assert (lab.row()["state"], lab.row()["ended"]) == ("valid", "timeout")
