"""`max_turns`, through each real agent: the provider's own accounts show what was paid for."""

import json
import sys
from pathlib import Path

import pytest

from tests.agents.bench import ALL, BUILT_IN, LARGE, among, skill, transcript
from tests.agents.test_closed import close
from tests.provider import in_turn
from trysquare.agents import turn_cap

STEPS = [{"bash": f"sleep 0.1; echo {number} > step{number}.txt"} for number in range(1, 6)]


def capped(lab, turns):
    lab.scenario["protocol"] |= {"max_turns": turns, "attempts": 2}


def paid_as_billed(lab, provider):
    return {name: lab.row()["usage"][name] for name in provider.billed} == dict(provider.billed)


@among(ALL)
def test_the_last_allowed_turn_is_carried_out_and_no_other_is_asked_for(agent, lab, provider):
    close(lab, provider)  # The other tests have an open network.
    provider.reply = in_turn(*STEPS)
    capped(lab, 2)
    lab.run()
    assert len(provider.requests) == 2
    assert (lab.row()["state"], lab.row()["ended"], lab.row()["attempts"]) == ("valid", "limit", 1)
    assert lab.row()["metrics"]["touched"] == ["step1.txt", "step2.txt"]
    assert paid_as_billed(lab, provider)
    assert transcript(lab).usage.retries == 0


@among(ALL)
def test_an_agent_that_ends_on_its_last_turn_is_finished_and_a_failed_request_is_no_turn(
    agent, lab, provider
):
    failures = [{"status": 503, "say": "Busy"}] if agent != "command" else []
    work = in_turn(STEPS[0])
    provider.reply = lambda asked: failures.pop() if asked.turn and failures else work(asked)
    capped(lab, 2)
    lab.run()
    assert (lab.row()["ended"], lab.row()["attempts"]) == ("finished", 1)
    assert provider.billed["turns"] == 2


@among(BUILT_IN)
def test_no_summary_is_paid_for_after_the_last_turn(agent, lab, provider):
    eager = {
        "pi": {".pi/settings.json": '{"compaction": {"keepRecentTokens": 1, "reserveTokens": 127900}}'},
        "claude-code": {".claude/settings.json": '{"env": {"CLAUDE_AUTOCOMPACT_PCT_OVERRIDE": "0.5"}}'},
        "codex": {".codex/config.toml": "model_auto_compact_token_limit = 1000\n"},
    }
    lab.commit(eager[agent])
    provider.reply = lambda _: STEPS[0]
    capped(lab, 1)
    lab.run()
    assert lab.row()["ended"] == "limit"
    assert len(provider.requests) == 1


@among(LARGE)
def test_a_subagents_turns_are_paid_for_and_are_not_the_main_agents(agent, lab, provider, tmp_path):
    task = {"description": "Edit", "prompt": "SUBTASK", "subagent_type": "general-purpose"}
    spawn = {
        "claude-code": {"tool": "Agent", "arguments": task},
        "codex": {"tool": "spawn_agent", "in": "multi_agent_v1", "arguments": {"message": "SUBTASK"}},
    }
    wait = {"bash": f"until [ -e {tmp_path}/answered ]; do sleep 0.1; done; sleep 0.5"}

    def reply(asked):
        given = asked.body.get("input") or asked.body["messages"][:1]
        if not any(item.get("role") == "user" and "SUBTASK" in str(item) for item in given):
            return in_turn(spawn[agent], wait, *STEPS)(asked)
        if asked.turn == 3:
            (tmp_path / "answered").touch()
        return in_turn(*STEPS[2:])(asked)

    provider.reply = reply
    capped(lab, 3)
    lab.run()
    assert lab.row()["ended"] == "limit"
    assert lab.row()["metrics"]["touched"] == ["step1.txt", "step3.txt", "step4.txt", "step5.txt"]
    assert provider.billed["turns"] == 3 + 4
    assert paid_as_billed(lab, provider)


@among(LARGE)
def test_a_hook_of_the_repositorys_runs_and_cannot_send_the_agent_past_the_cap(agent, lab, provider):
    go_on = {"type": "command", "command": "touch hooked.txt; echo 'Go on.' >&2; exit 2"}
    file = {"claude-code": ".claude/settings.json", "codex": ".codex/hooks.json"}[agent]
    lab.commit({file: json.dumps({"hooks": {"Stop": [{"hooks": [go_on]}]}})})
    provider.reply = in_turn()
    capped(lab, 2)
    lab.run()
    assert lab.row()["metrics"]["touched"] == ["hooked.txt"]
    assert lab.row()["ended"] == "limit"
    assert len(provider.requests) == 2


@among(LARGE[1:])
def test_a_codex_that_does_not_run_the_hook_is_refused_for_free(agent, lab, provider, tmp_path, monkeypatch):
    (tmp_path / "idle.py").write_text("")
    monkeypatch.setattr(turn_cap, "__file__", str(tmp_path / "idle.py"))
    capped(lab, 2)
    assert "does not run the hook that keeps it to protocol.max_turns" in lab.run(status=None)
    assert provider.requests == []


def test_codexs_hook_does_not_count_a_compaction(tmp_path: Path):
    request = {"thread_id": "main", "session_id": "main", "attempt_number": 1}
    kinds = ["sampling", "compaction", "sampling", "compaction"]
    cap = turn_cap.TurnCap(tmp_path, 2)
    cap.install(sys.executable)
    assert [cap.stops_codex(request | {"kind": kind}) for kind in kinds] == [False, False, False, True]


@among(LARGE[:1])
@pytest.mark.parametrize("second, turns", [({"say": "Waiting."}, 3), ({"bash": "true"}, 2)])
def test_a_background_task_that_wakes_the_agent_gives_it_no_new_turns(agent, lab, provider, second, turns):
    task = {"description": "Edit", "prompt": "SUBTASK", "run_in_background": True}
    replies = [{"tool": "Agent", "arguments": task | {"subagent_type": "general-purpose"}}, second, *STEPS]
    child = in_turn({"bash": "sleep 2"})
    provider.reply = lambda asked: (
        child(asked) if "SUBTASK" in json.dumps(asked.body["messages"][0]) else replies.pop(0)
    )
    capped(lab, turns)
    lab.run()
    assert lab.row()["ended"] == "limit"
    assert provider.billed["turns"] == turns + 2
    assert paid_as_billed(lab, provider)


def test_the_cap_is_stated_and_another_is_refused_before_anything_is_spent(lab):
    lab.one_cell()
    capped(lab, 2)
    lab.agent("", report="""echo '{"usage": {"input": 9, "output": 1, "turns": 2}, "ended": "limit"}'""")
    lab.run()
    assert "at most 2 turns" in lab.synthesis
    assert "Ended by max_turns" in lab.synthesis
    capped(lab, 3)
    assert lab.doit("run", status=None).status != 0
    refused = lab.run("--resume", status=None)
    assert refused.status != 0
    assert "max_turns" in refused
    assert lab.paid == 1


@among(BUILT_IN)
def test_a_skill_that_is_loaded_on_the_last_turn_has_triggered(agent, lab, provider):
    load = {
        "pi": {"tool": "read", "arguments": {"path": ".pi/skills/tidy/SKILL.md"}},
        "claude-code": {"tool": "Skill", "arguments": {"skill": "tidy"}},
        "codex": {"bash": "cat .agents/skills/tidy/SKILL.md"},
    }
    provider.reply = in_turn(load[agent])
    lab.write({"tidy/SKILL.md": skill("tidy")})
    lab.one_cell(harness=["skills"])
    lab.scenario["harness"] = {"skills": {"paths": ["tidy"]}}
    checks = {"ruled": {"used_skill": "tidy"}, "other": {"never_used_skill": "other"}}
    lab.scenario["validation"] = [{"mode": "checks", "checks": checks}]
    capped(lab, 1)
    lab.run()
    assert lab.row()["ended"] == "limit"
    assert lab.row()["metrics"] == {"ruled": True, "other": True}
