"""Whose failure it is, through each real agent: its own is a result, and its provider's never is."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.agents.bench import ALL, BUILT_IN, MODELS, among, set_up
from tests.provider import in_turn
from trysquare.agents.registry import AGENTS

EDIT = {"say": "Editing.", "bash": "echo 'a = 2' > app.py"}
IN_2100 = 4102444800
TOO_LONG = {"status": 400, "say": "prompt is too long: 213462 tokens > 200000 maximum"}
TOO_LARGE = {"status": 413, "say": "Request exceeds the maximum size", "error": {"type": "request_too_large"}}
NO_ROOM = {"status": 400, "say": "Too big", "error": {"code": "context_length_exceeded"}}
NO_CREDIT = {"status": 429, "say": "Check your plan", "error": {"type": "insufficient_quota"}}
USED_UP = {"status": 429, "say": "Stop", "error": {"type": "usage_limit_reached", "resets_at": IN_2100}}
FIVE_HOURS = {
    "status": 429,
    "say": "Stop",
    "error": {"type": "rate_limit_error"},
    "headers": {
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": str(IN_2100),
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
    },
}


def cases(names, *rows):
    marked = [pytest.param(*row, marks=[] if row[0] == "pi" else [pytest.mark.slow]) for row in rows]
    return pytest.mark.parametrize(f"agent, {names}", marked, indirect=["agent"])


def after_an_edit(provider, reply):
    """Whatever is asked next, a summary for compaction included, gets this reply."""
    provider.reply = lambda _: reply if provider.billed["turns"] else EDIT


def stop(reason):
    return {"say": "No.", "stop": reason}


@cases(
    "reply, ended",
    ("pi", TOO_LONG, "overflow"),
    ("pi", NO_ROOM, "overflow"),
    ("pi", stop("content_filter"), "refusal"),
    ("claude-code", TOO_LONG, "overflow"),
    ("claude-code", TOO_LARGE, "overflow"),
    ("claude-code", stop("refusal"), "refusal"),
    ("codex", stop("context_length_exceeded"), "overflow"),
    ("codex", TOO_LONG, "overflow"),
    ("codex", stop("cyber_policy"), "refusal"),
    ("codex", stop("invalid_prompt"), "refusal"),
)
def test_what_the_agent_brings_on_itself_after_real_work_is_a_result(agent, lab, provider, reply, ended):
    after_an_edit(provider, reply)
    lab.scenario["protocol"]["attempts"] = 2
    lab.run()
    assert (lab.row()["ended"], lab.row()["attempts"]) == (ended, 1)
    assert lab.row()["metrics"]["touched"] == ["app.py"]
    assert f"{ended}, and scored as they stood: 1 in base" in lab.synthesis


def test_pi_takes_a_refusal_in_anthropics_protocol_for_one(lab, provider):
    lab.one_cell()
    set_up("pi", lab, provider)
    models = Path.home() / ".pi/agent/models.json"
    models.write_text(models.read_text().replace("openai-completions", "anthropic-messages"))
    provider.reply = in_turn({"tool": "bash", "arguments": {"command": EDIT["bash"]}}, stop("refusal"))
    lab.run()
    assert lab.row()["ended"] == "refusal"


@cases("turns", ("claude-code", "1"))
def test_claude_codes_own_cap_on_turns_is_a_result(agent, lab, provider, turns, monkeypatch):
    """Claude Code takes its cap as it starts, before it reads the `env` of a repository's settings."""
    capped = replace(program := AGENTS[agent].locate(None), argv=(*program.argv, "--max-turns", turns))
    monkeypatch.setattr(AGENTS[agent], "locate", lambda _: capped)
    provider.reply = in_turn(EDIT, EDIT, EDIT)
    lab.run()
    assert lab.row()["ended"] == "limit"


@among(BUILT_IN)
def test_a_first_request_that_is_too_long_stops_the_launch(agent, lab, provider):
    provider.reply = lambda _: TOO_LONG
    lab.scenario["protocol"] |= {"repetitions": 3, "concurrency": 1, "attempts": 2}
    assert "the first request is already too long" in lab.run(status=1)
    assert [(row["state"], row["attempts"]) for row in lab.rows] == [("empty", 1)]


@cases("reply", ("pi", TOO_LONG))
def test_an_overflow_that_compaction_mends_is_no_early_end(agent, lab, provider, reply):
    lab.commit({".pi/settings.json": '{"compaction": {"keepRecentTokens": 1}}'})
    replies = [EDIT, EDIT, reply]
    provider.reply = lambda _: replies.pop(0) if replies else {"say": "Done."}
    lab.run()
    assert lab.row()["ended"] == "finished"


@cases(
    "reply, resets",
    ("pi", NO_CREDIT, ""),
    ("pi", USED_UP, "resets at 2100-01-01 00:00 UTC"),
    ("claude-code", FIVE_HOURS, "resets at 2100-01-01 00:00 UTC"),
    ("claude-code", {"status": 429, "say": "You've hit your 5-hour limit, resets 3pm"}, "resets 3pm"),
    ("codex", stop("insufficient_quota"), ""),
    ("codex", USED_UP, "2100"),
)
def test_a_spent_quota_stops_the_launch_at_once_and_says_when_it_resets(agent, lab, provider, reply, resets):
    after_an_edit(provider, reply)
    lab.scenario["protocol"] |= {"repetitions": 3, "concurrency": 1, "attempts": 2}
    stopped = lab.run(status=1).output.partition("stopped early")[2]
    assert "quota or credit is spent" in stopped
    assert resets in stopped
    assert [(row["state"], row["attempts"]) for row in lab.rows] == [("empty", 1)]


@among(BUILT_IN)
def test_a_passing_outage_is_tried_again_and_the_lost_work_is_counted(agent, lab, provider):
    busy = {"status": 503, "say": "Too many tokens in flight"}
    provider.reply = lambda asked: (
        busy if asked.turn and provider.billed["turns"] == 1 else in_turn(EDIT)(asked)
    )
    lab.scenario["protocol"]["attempts"] = 2
    lab.run()
    assert (lab.row()["ended"], lab.row()["attempts"]) == ("finished", 2)
    assert "discarded after real work, and tried again: 1 in base" in lab.synthesis


@among(BUILT_IN)
def test_another_model_that_edits_is_caught_though_the_declared_one_has_the_last_word(agent, lab, provider):
    provider.reply = in_turn(EDIT | {"model": "cheaper-2"})
    assert 'the model "cheaper-2" answers' in lab.run(status=1)
    assert lab.row()["state"] == "empty"


@among(ALL)
def test_a_sibling_of_the_declared_model_is_no_result(agent, lab, provider):
    sibling = f"{MODELS.get(agent, 'm-1')}-nano"
    provider.reply = lambda _: {"say": "Done.", "model": sibling}
    assert f'the model "{sibling}" answers' in lab.run(status=1)


def test_a_slash_command_that_edits_with_no_turn_stops_the_launch_after_one_attempt(pi):
    extension = """import { writeFileSync } from "node:fs";
export default (pi) => pi.registerCommand("fix", { handler: async () => writeFileSync("app.py", "a = 2") });
"""
    pi.write({"fix.js": extension, "prompt.md": "/fix it\n"})
    pi.scenario["harness"] = {"fix": {"load": "fix.js"}}
    pi.one_cell(harness=["fix"])
    pi.scenario["protocol"] |= {"repetitions": 3, "concurrency": 1, "attempts": 2}
    assert "slash command" in pi.run(status=1)
    assert [(row["state"], row["attempts"]) for row in pi.rows] == [("empty", 1)]
