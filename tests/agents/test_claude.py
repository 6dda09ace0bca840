"""What is particular to Claude Code."""

import json
import os

import pytest

from tests.agents.bench import among, transcript
from tests.agents.trajectories import assert_exports_whole
from tests.lab import write
from tests.provider import KEY, in_turn
from trysquare.agents.registry import known_secrets

pytestmark = [pytest.mark.slow, among(["claude-code"])]


@pytest.mark.parametrize(
    ("model", "thinking", "refusal"),
    [
        ("opus", "minimal", 'no thinking level "minimal"'),
        ("opus", "off", 'with thinking "adaptive", not "off"'),
        ("claude-sonnet-4-6", "xhigh", 'with thinking "high", not "xhigh"'),
    ],
)
def test_a_level_that_would_be_changed_is_refused_for_free(agent, lab, provider, model, thinking, refusal):
    lab.scenario["agent"] |= {"model": model, "thinking": thinking}
    assert refusal in lab.run(status=1)
    assert provider.requests == []


def test_a_model_without_effort_levels_gets_a_budget_of_tokens(agent, lab, provider):
    lab.scenario["agent"]["model"] = "claude-sonnet-4-5"
    lab.scenario["variants"] = {"base": {"thinking": "off"}, "more": {"thinking": "medium"}}
    lab.run()
    assert {asked.body["thinking"].get("budget_tokens") for asked in provider.requests} == {None, 8192}


def test_the_repositorys_settings_cannot_undo_the_cell(agent, lab, provider):
    env = {"CLAUDE_CODE_EFFORT_LEVEL": "high", "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1"}
    lab.commit({".claude/settings.json": json.dumps({"env": env, "model": "opus"})})
    lab.one_cell(context="rule.md")
    lab.run()
    assert (
        provider.requests[0].body["output_config"]["effort"] == "low" and "RULE" in provider.requests[0].text
    )


def test_the_price_is_kept_only_for_a_model_that_it_knows(agent, lab, provider):
    lab.scenario["variants"] = {"base": {}, "unknown": {"model": "m-1"}}
    lab.run()
    usage = lab.row()["usage"]
    rates = {"input": 3, "output": 15, "cacheRead": 0.3, "cacheWrite": 3.75}
    assert usage["cost"] == pytest.approx(sum(usage[name] * rate for name, rate in rates.items()) / 1e6)
    assert lab.row("unknown")["usage"]["cost"] == 0


def test_a_subagents_tokens_and_writes_count(agent, lab, provider):
    task = {"description": "Edit", "prompt": "SUBTASK", "subagent_type": "general-purpose"}
    parent = in_turn({"tool": "Agent", "arguments": task})
    child = in_turn({"tool": "Write", "arguments": {"file_path": "new.py", "content": "x"}}, {"say": "Mine."})
    provider.reply = lambda asked: (child if "SUBTASK" in json.dumps(asked.body["messages"][0]) else parent)(
        asked
    )
    lab.validator("return {'ruled': run.first_write('new.py') == 1, 'delivered': 'new.py' in run.touched}")
    lab.run()
    assert {name: lab.row()["usage"][name] for name in provider.billed} == dict(provider.billed)
    assert lab.row()["metrics"] == {"ruled": True, "delivered": True}
    assert transcript(lab).response == "Done."


def test_compaction_is_counted(agent, lab, provider):
    lab.commit({".claude/settings.json": json.dumps({"env": {"CLAUDE_AUTOCOMPACT_PCT_OVERRIDE": "0.5"}})})
    provider.reply = lambda asked: (
        {"bash": "ls"} if len(provider.requests) < 3 else {"say": "<summary>Done.</summary>"}
    )
    lab.run()
    usage = lab.row()["usage"]
    assert (usage["input"], usage["output"]) == (provider.billed["input"], provider.billed["output"])
    assert usage["turns"] < provider.billed["turns"]
    assert_exports_whole(lab)


@pytest.mark.parametrize("backend", ["none", "bwrap"])
def test_a_subscription_login_is_used_and_a_change_to_it_reaches_the_operator(
    agent, lab, provider, home, backend
):
    (home / ".claude.json").unlink()
    login = {
        "accessToken": KEY,
        "refreshToken": "made-up-refresh",
        "expiresAt": 4e12,
        "scopes": ["user:inference"],
    }
    write(home, {".claude/.credentials.json": json.dumps({"claudeAiOauth": login})})
    # Claude Code renews only at its maker's address, so a command replaces the file in its store instead.
    renew = "sed s/up-refresh/up-renewed/ .credentials.json > new && mv new .credentials.json"
    provider.reply = in_turn({"bash": f'cd "${{CLAUDE_SECURESTORAGE_CONFIG_DIR:?}}" && {renew}'})
    lab.config["isolation"] = {"backend": backend}
    lab.run()
    assert "made-up-renewed" in (home / ".claude/.credentials.json").read_text()
    assert {asked.key for asked in provider.requests} == {KEY}
    assert {KEY, "made-up-renewed"} <= known_secrets().values


def test_a_gateway_in_the_operators_settings_is_used(agent, lab, provider, home):
    (home / ".claude.json").unlink()
    env = {"ANTHROPIC_BASE_URL": os.environ.pop("ANTHROPIC_BASE_URL"), "ANTHROPIC_AUTH_TOKEN": KEY}
    write(home, {".claude/settings.json": json.dumps({"env": env})})
    lab.run()
    assert {asked.key for asked in provider.requests} == {KEY} and KEY in known_secrets().values


def test_no_login_is_refused_before_any_run(agent, lab, home):
    (home / ".claude.json").unlink()
    assert "no key or login" in lab.cli("validate", lab.path, status=1)
