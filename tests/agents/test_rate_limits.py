"""The real agents against a provider that limits their rate, or stalls."""

import json
import math
import threading
import time
from collections import deque
from pathlib import Path

import pytest

from tests.agents.bench import BUILT_IN, among
from tests.agents.test_closed import close
from tests.agents.test_early_ends import cases
from tests.execution.test_cluster import dask  # noqa: F401 (a fixture)
from tests.lab import write
from tests.provider import KEY, Handler, in_turn

EDIT = {"bash": "echo 'a = 2' > app.py"}
FOLLOW_THE_RULE = {"bash": "if cat *.md | grep -q RULE; then echo y > ruled.txt; fi"}
LIMIT_REACHED = "Rate limit reached for m on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000."
TOO_LARGE = (
    "Request too large for m in organization org-a on tokens per min (TPM): Limit 30000, Requested 45000. "
    "The input or output tokens must be reduced in order to run successfully."
)


def limited(say=LIMIT_REACHED, retry_after=None):
    headers = {"retry-after": str(retry_after)} if retry_after else {}
    return {"status": 429, "say": say, "error": {"code": "rate_limit_exceeded"}, "headers": headers}


def use(network, lab, provider):
    if network == "closed":
        close(lab, provider)


def second_turn_meets(provider, *replies):
    """The second turn gets these replies first. Gives a list of the times at which it is asked for."""
    times, left = [], deque(replies)

    def reply(asked):
        if asked.turn != 1:
            return in_turn(EDIT)(asked)
        times.append(time.monotonic())
        return left.popleft() if left else {"say": "Done."}

    provider.reply = reply
    return times


def assert_one_whole_attempt(lab, provider):
    row = lab.row()
    assert (row["ended"], row["attempts"]) == ("finished", 1)
    assert row["metrics"]["touched"] == ["app.py"]
    assert row["usage"]["turns"] == provider.billed["turns"]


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
def test_a_matrix_four_times_too_wide_for_its_limit_scores_as_with_none(agent, lab, provider, request):
    lab.scenario["variants"]["rule"] = {"context": "rule.md"}
    lab.scenario["protocol"] |= {"repetitions": 2, "concurrency": 4, "timeout": 120}
    provider.reply = in_turn(EDIT, FOLLOW_THE_RULE)
    lab.run()
    with_no_limit = {row["id"]: row["metrics"] for row in lab.rows}
    turns_with_no_limit = provider.billed.pop("turns")

    one_run = 3 * TokenLimit.TOKENS_A_TURN
    provider.reply = TokenLimit(provider.reply, one_run, request.config.getoption("--rate-window"))
    output = lab.run("--overwrite")

    assert provider.reply.refused > 0
    assert "go 2 at a time" in output
    assert {row["id"]: row["metrics"] for row in lab.rows} == with_no_limit
    assert [row["metrics"]["ruled"] for row in lab.rows].count(True) == 2
    assert [(row["ended"], row["attempts"]) for row in lab.rows] == [("finished", 1)] * 4
    assert sum(row["usage"]["turns"] for row in lab.rows) == provider.billed["turns"] == turns_with_no_limit


@among(BUILT_IN)
@pytest.mark.parametrize("network", ["open", "closed"])
def test_a_run_waits_as_it_is_told(agent, lab, provider, network):
    use(network, lab, provider)
    times = second_turn_meets(provider, limited(retry_after=2))
    lab.run()
    assert_one_whole_attempt(lab, provider)
    assert times[1] - times[0] >= 2
    assert lab.row()["waited"] > 1


@cases("wait", ("claude-code", 18))
def test_a_wait_and_then_work_that_together_pass_the_timeout_are_no_timeout(agent, lab, provider, wait):
    lab.scenario["protocol"]["timeout"] = 20
    second_turn_meets(provider, limited(retry_after=wait), {"bash": "sleep 3"})
    lab.run()
    assert_one_whole_attempt(lab, provider)
    assert 3 < lab.row()["duration"] < 20


@among(["pi"])
def test_a_worker_waits_and_its_launcher_slows_down(agent, lab, provider, dask):  # noqa: F811
    dask.worker("one", PI_CODING_AGENT_DIR=str(Path.home() / ".pi/agent"))
    second_turn_meets(provider, limited(retry_after=3))
    assert "go 1 at a time" in lab.run()
    assert lab.row()["waited"] > 2
    assert "Time lost to the provider" in lab.synthesis
    assert_one_whole_attempt(lab, provider)


@among(["pi"])
def test_pi_waits_once_where_it_discovers_its_extensions(agent, lab, provider):
    lab.scenario["variants"]["base"] = {"agent_files": "main"}
    second_turn_meets(provider, limited(retry_after=1))
    lab.run()
    assert lab.row()["waited"] < 1.5
    assert_one_whole_attempt(lab, provider)


@among(BUILT_IN)
def test_a_limit_that_names_no_time_is_waited_out_past_the_agents_own_retries(agent, lab, provider):
    second_turn_meets(provider, limited(), limited())
    lab.run()
    assert_one_whole_attempt(lab, provider)


@cases(
    "reply",
    ("pi", limited("You exceeded your current quota, check your billing details. Please retry in 1.5s.")),
    ("codex", {"stop": "rate_limit_exceeded", "say": f"{LIMIT_REACHED} Please try again in 1.5s."}),
)
def test_a_wait_that_is_asked_for_in_words_is_obeyed(agent, lab, provider, reply):
    times = second_turn_meets(provider, reply, reply)
    lab.run()
    assert (lab.row()["ended"], lab.row()["attempts"]) == ("finished", 1)
    assert times[1] - times[0] >= 1.5


@cases("provider_name", ("codex", "openai"))
def test_codex_waits_for_its_built_in_provider_too(agent, lab, provider, provider_name, monkeypatch):
    write(Path.home(), {".codex/config.toml": f'openai_base_url = "{provider.url}/v1"'})
    monkeypatch.setenv("CODEX_API_KEY", KEY)
    lab.scenario["agent"]["provider"] = provider_name
    second_turn_meets(provider, limited())
    lab.run()
    assert_one_whole_attempt(lab, provider)


@among(["command"])
def test_a_closed_sandbox_waits_for_a_command_agent(agent, lab, provider):
    close(lab, provider)
    second_turn_meets(provider, limited(retry_after=1))
    lab.run()
    assert_one_whole_attempt(lab, provider)


@cases("network", ("pi", "open"), ("claude-code", "closed"), ("codex", "open"))
def test_a_request_larger_than_the_limit_stops_the_launch_and_names_it(agent, lab, provider, network):
    use(network, lab, provider)
    provider.reply = in_turn(EDIT, limited(TOO_LARGE))
    lab.scenario["protocol"] |= {"repetitions": 3, "concurrency": 1, "attempts": 3}
    output = lab.run("--until-complete", status=1)
    assert "tokens per min (TPM): Limit 30000, Requested 45000" in output.output.partition("stopped early")[2]
    assert "Paid for and discarded: 1 attempt" in output
    assert provider.billed["turns"] == 1


@among(BUILT_IN)
def test_a_wait_of_hours_stops_the_launch_and_says_until_when(agent, lab, provider):
    provider.reply = in_turn(EDIT, limited("Slow down", retry_after=7200))
    lab.scenario["protocol"] |= {"repetitions": 2, "concurrency": 1, "attempts": 3}
    assert "resets at" in lab.run(status=1)
    assert provider.billed["turns"] == 1


THINKING = {
    "completions": {"type": "chunk", "choices": [{"index": 0, "delta": {"reasoning_content": "Hm"}}]},
    "messages": {"type": "content_block_start", "index": 1, "content_block": {"type": "thinking"}},
    "responses": {"type": "response.output_item.added", "item": {"type": "reasoning", "summary": []}},
}


def interrupt_second_reply(provider, pause, thinks=False):
    """The second reply starts, and the rest follows if `pause(handler)` is true."""
    interrupted = []

    class Interrupting(Handler):
        def send(self, status, kind, body, *rest, **more):
            asked = provider.requests[-1]
            if asked.turn != 1 or interrupted:
                return super().send(status, kind, body, *rest, **more)
            interrupted.append(asked)
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            if asked.route != "completions":  # There, the whole reply is one event.
                opening, _, body = body.partition("\n\n")
                self.wfile.write(f"{opening}\n\n".encode())
            if thinks:
                event = THINKING[asked.route]
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
            if pause(self):
                self.wfile.write(body.encode())
            return None

    provider.RequestHandlerClass = Interrupting


def until_the_agent_hangs_up(handler):
    handler.rfile.read()
    return False


def for_four_seconds(_):
    time.sleep(4)
    return True


@pytest.fixture
def short_stalls(monkeypatch):
    """Three seconds of silence are a stall. A `timeout` short enough for that would be missed on a busy machine."""
    monkeypatch.setattr("trysquare.execution.clock._LONGEST_PAUSE", 3)


@among(BUILT_IN)
def test_a_stalled_reply_is_asked_for_again_on_the_providers_time(
    agent, lab, provider, short_stalls, monkeypatch
):
    monkeypatch.setattr("trysquare.agents.protocol.Call.longest_silence", 5)
    interrupt_second_reply(provider, until_the_agent_hangs_up)
    lab.run()
    assert (lab.row()["ended"], lab.row()["attempts"]) == ("finished", 1)
    assert [asked.turn for asked in provider.requests] == [0, 1, 1]
    assert lab.row()["waited"] > 3


@among(BUILT_IN)
def test_unseen_thinking_and_a_slow_command_are_the_agents_time(agent, lab, provider, short_stalls):
    provider.reply = in_turn(EDIT, {"bash": "sleep 4"})
    interrupt_second_reply(provider, for_four_seconds, thinks=True)
    lab.run()
    assert_one_whole_attempt(lab, provider)
    assert lab.row()["duration"] > 8
    assert lab.row().get("waited", 0) < 3.5


@among(["command"])
def test_a_reply_that_is_asked_for_in_one_piece_is_the_agents_time(agent, lab, provider, short_stalls):
    close(lab, provider)
    provider.reply = lambda asked: for_four_seconds(asked) and {"say": "Done."}
    lab.run()
    assert lab.row()["duration"] > 4
    assert "waited" not in lab.row()


@among(["command"])
def test_an_agent_that_runs_out_of_its_own_time_after_a_wait_has_timed_out(agent, lab, provider):
    close(lab, provider)
    second_turn_meets(provider, limited(retry_after=1), {"bash": "tail -f /dev/null"})
    lab.scenario["protocol"]["timeout"] = 6
    lab.run()
    assert (lab.row()["state"], lab.row()["ended"]) == ("valid", "timeout")
