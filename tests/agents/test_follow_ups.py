"""`follow_up`, through each real agent: the provider's own accounts show what was asked and paid for."""

import json
import os
import re
from pathlib import Path

import pytest

from tests.agents.bench import BUILT_IN, among, transcript
from tests.agents.test_closed import close
from tests.agents.test_max_turns import capped, paid_as_billed
from tests.execution.test_services import SANDBOXES, confine, serve
from tests.lab import REPORT, running_under, snapshot
from tests.provider import KEY
from tests.site.pages import build, text_of
from trysquare.agents.command.agent import Command
from trysquare.agents.registry import AGENTS
from trysquare.agents.session_files import open_inside
from trysquare.agents.transcript import Message, ToolUse

DONE = {"say": "Done."}
TURN = 'turn=$(grep -o \'"turn": [0-9]*\' "$1" | cut -d" " -f2)\n'


def in_order(provider, *replies):
    provider.reply = lambda _: replies[len(provider.requests) - 1]


def turns_of(session):
    """The events of each turn."""
    ends = [*session.prompt_starts[1:], None]
    return [session.events[start:end] for start, end in zip(session.prompt_starts, ends, strict=True)]


def prompts_in(events):
    wanted = ("Do it.", "SECOND", "THIRD")
    texts = [event.text.strip() for event in events if isinstance(event, Message) and event.role == "user"]
    return [text for text in texts if text in wanted]


@among(BUILT_IN)
def test_follow_ups_go_on_in_one_session_and_one_sandbox_and_are_paid_for_once(agent, lab, provider):
    close(lab, provider)
    lab.scenario["task"]["follow_up"] = ["SECOND", "THIRD"]
    checks = {
        "ever": {"ran": "touch"},
        "still": {"ran": "touch", "after_last_prompt": True},
        "copied": {"ran": "cp", "after_last_prompt": True},
    }
    lab.scenario["validation"].append({"mode": "checks", "checks": checks})
    first, last = {"bash": "touch /tmp/kept"}, {"bash": "cp /tmp/kept kept.txt"}
    in_order(provider, first, {"say": "ONE"}, {"say": "TWO"}, last, {"say": "THREE"})
    lab.run()

    assert ["SECOND" in asked.text for asked in provider.requests] == [False, False, True, True, True]
    for said in ("Do it.", "touch /tmp/kept", "ONE", "SECOND", "TWO", "THIRD"):
        assert provider.requests[-1].text.count(said) == 1
    assert (lab.row()["ended"], lab.row()["attempts"]) == ("finished", 1)
    assert paid_as_billed(lab, provider)
    assert lab.row()["metrics"]["touched"] == ["kept.txt"]
    assert [lab.row()["metrics"][name] for name in checks] == [True, False, True]
    assert (lab.run_folder() / "response.txt").read_text() == "THREE"
    turns = turns_of(transcript(lab))
    assert [prompts_in(events) for events in turns] == [["Do it."], ["SECOND"], ["THIRD"]]
    assert [sum(isinstance(event, ToolUse) for event in events) for events in turns] == [1, 0, 1]
    assert [event for event in transcript(lab).events if getattr(event, "role", "") == "raw"] == []
    lab.cli("parity", lab.matrix)


@among(BUILT_IN)
def test_the_cap_on_turns_is_the_whole_runs(agent, lab, provider):
    lab.one_cell(follow_up=["SECOND", "THIRD"])
    if agent == "claude-code":  # Its flag alone must then hold.
        lab.commit({".claude/settings.json": '{"disableAllHooks": true}'})
    provider.reply = lambda asked: {"bash": "echo >> work.txt"} if "SECOND" in asked.text else DONE
    capped(lab, 3)
    lab.run()
    assert len(provider.requests) == 3
    assert (lab.row()["ended"], lab.row()["attempts"]) == ("limit", 1)
    assert paid_as_billed(lab, provider)
    assert transcript(lab).unsent == 1


@among(["codex"])
def test_a_compaction_takes_no_turn_from_a_follow_up(agent, lab, provider):
    lab.commit({".codex/config.toml": "model_auto_compact_token_limit = 1000\n"})
    lab.one_cell(follow_up=["SECOND"])
    provider.reply = lambda _: {"bash": "ls"} if len(provider.requests) == 1 else DONE
    capped(lab, 3)
    lab.run()
    assert lab.row()["ended"] == "finished"
    assert transcript(lab).unsent == 0


@among(BUILT_IN[:1])
def test_no_follow_up_is_sent_after_a_providers_failure_though_the_agent_exits_well(agent, lab, provider):
    lab.one_cell(follow_up=["SECOND", "THIRD"])
    provider.reply = lambda asked: {"status": 400, "say": "Broken"} if "SECOND" in asked.text else DONE
    lab.run(status=1)
    assert (lab.row()["state"], lab.row()["ended"]) == ("empty", "provider_error")
    assert lab.row()["detail"].startswith("at follow-up 1: ")
    assert not any("THIRD" in asked.text for asked in provider.requests)
    assert transcript(lab).usage.input == provider.billed["input"] == 1001


@among(BUILT_IN[:1])
def test_a_script_plays_on_after_each_answer(agent, lab):
    lab.scenario["agent"] |= {"provider": "scripted", "script": "script.toml"}
    steps = ['bash = "touch a"', 'say = "One."', 'bash = "touch b"\nwhen = "SECOND"', 'say = "Two."']
    lab.write({"script.toml": "".join(f"[[step]]\n{step}\n" for step in steps)})
    lab.one_cell(follow_up=["SECOND"])
    lab.run()
    assert lab.row()["metrics"]["touched"] == ["a", "b"]
    assert (lab.run_folder() / "response.txt").read_text() == "Two."


@pytest.mark.smoke
def test_a_command_is_started_for_each_prompt_and_its_reports_add_up(lab):
    lab.agent(TURN + 'cat > "asked-$turn.txt"; echo "printed in $turn"')
    lab.scenario["task"]["follow_up"] = ["SECOND", "third.md"]
    lab.scenario["variants"] = {"base": {}, "short": {"follow_up": []}}
    lab.write({"third.md": b"\xef\xbb\xbfTHIRD '$(touch x)'\r\n"})
    lab.run()

    assert lab.row()["metrics"]["touched"] == ["asked-1.txt", "asked-2.txt", "asked-3.txt"]
    assert "+THIRD '$(touch x)'\n" in (lab.run_folder() / "diff.patch").read_text()
    assert [lab.row()["usage"][name] for name in ("input", "output", "turns")] == [300, 30, 3]
    turns = turns_of(transcript(lab))
    assert [event.text for event in turns[1]] == ["SECOND", "printed in 2", "Done."]
    assert "SECOND" in (lab.run_folder() / "prompt.txt").read_text()
    assert lab.row("short")["metrics"]["touched"] == ["asked-1.txt"]
    assert transcript(lab, "short").prompt_starts == []
    assert lab.ledger["format"] == 4
    lab.cli("parity", lab.matrix)

    lab.write({"third.md": "Another."})
    assert "third.md" in lab.run("--resume", status=1)
    assert lab.paid == 4


def report(**more):
    return f"echo '{json.dumps({'usage': {'input': 7, 'output': 1, 'turns': 1}, **more})}'; exit"


@pytest.mark.parametrize(
    ("second_turn", "ended", "starts", "spent"),
    [
        (report(ended="length"), "length", 2, 107),
        (report(ended="overflow"), "overflow", 2, 107),
        ('rm -rf "$PWD"', "finished", 2, 200),
        (report(error="503 Busy"), "provider_error", 4, 107),
        (report(error="401 Incorrect API key"), "provider_error", 2, 107),
        ("exit 0", "provider_error", 4, 100),
        ("exit 3", "harness_error", 4, 100),
    ],
)
def test_a_later_turn_ends_the_run_as_the_table_of_results_says(lab, second_turn, ended, starts, spent):
    lab.agent(f'{TURN}if [ "$turn" = 2 ]; then {second_turn}; fi')
    lab.one_cell(follow_up=["SECOND", "THIRD"])
    lab.scenario["protocol"]["attempts"] = 2
    lab.run(status=None)
    assert lab.row()["ended"] == ended
    assert lab.row()["state"] == ("empty" if ended.endswith("_error") else "valid")
    assert lab.paid == starts
    assert (transcript(lab).usage.input, transcript(lab).unsent) == (spent, 1)


def test_the_timeout_is_the_whole_runs(lab):
    lab.agent(f'{TURN}[ "$turn" = 1 ] && {REPORT}\nsleep 2', report=REPORT)
    lab.one_cell(follow_up=["SECOND", "THIRD"])
    lab.scenario["protocol"]["timeout"] = 3
    lab.run()
    assert (lab.row()["state"], lab.row()["ended"], lab.row()["usage"]["input"]) == ("valid", "timeout", 100)
    assert running_under(lab.workdir) == []


def test_a_command_is_told_the_turns_that_are_left_and_is_not_started_with_none(lab):
    lab.agent('grep -o \'"max_turns": [0-9]*\' "$1" >> caps.txt')
    lab.one_cell(follow_up=["SECOND", "THIRD"])
    capped(lab, 2)
    lab.run()
    assert '+"max_turns": 2\n+"max_turns": 1\n' in (lab.run_folder() / "diff.patch").read_text()
    assert (lab.row()["ended"], lab.paid) == ("limit", 2)


@SANDBOXES
def test_a_tasks_services_start_once_and_stay_up_through_the_turns(lab, isolation):
    confine(lab, isolation)
    serve(lab, 'sleep 60 & echo $! >> "$TMPDIR/pids"')
    lab.agent(TURN + 'kill -0 "$(cat "$TMPDIR/pids")" && touch "up-$turn"')
    lab.one_cell(follow_up=["SECOND", "THIRD"])
    lab.run()
    assert lab.row()["metrics"]["touched"] == ["up-1", "up-2", "up-3"]
    assert running_under(lab.workdir) == []


def test_follow_ups_show_as_a_cells_difference_and_on_its_runs_page(lab, tmp_path):
    lab.scenario["variants"] = {"base": {}, "more": {"follow_up": ["Then <b>SECOND</b>", "THIRD"]}}
    lab.scenario["validation"].append({"mode": "form", "metrics": ["nice"]})
    assert "only partially blind" in lab.run("--dry-run")
    lab.scenario["validation"].pop()
    assert "added follow_up/1.md, follow_up/2.md" in lab.cli("preview", lab.path)
    lab.run()
    site = build(lab.output, tmp_path / "site")
    assert "follow_up/2.md" in text_of(next(site.out.glob("**/*_n1/index.html")))
    page = text_of(next(site.out.rglob(f"run-{lab.row('more')['id']}.html")))
    assert re.search(r"Do it\..*Then <b>SECOND</b>.*THIRD", page)
    session = text_of(next(site.out.rglob(f"session-{lab.row('more')['id']}-1.html")))
    assert re.search(r"Prompt 1 of 3.*Do it.*Prompt 2 of 3.*SECOND.*Prompt 3 of 3.*THIRD", session)


def test_an_agent_that_cannot_resume_is_refused_for_free(lab, monkeypatch):
    class Forgetful(Command):
        resume = None

    monkeypatch.setitem(AGENTS.registered, "command", Forgetful())
    lab.one_cell(follow_up=["SECOND"])
    assert 'the agent "command" cannot continue a session' in lab.run(status=1)
    assert lab.paid == 0


def test_a_log_that_has_become_a_link_is_not_followed_between_turns(lab):
    (lab.root / "private").write_text('NOT-THE-AGENTS\n{"usage": {"input": 1, "output": 1, "turns": 1}}\n')
    lab.agent(f"ln -sf {lab.root}/private ../logs/stdout")
    lab.one_cell(follow_up=["SECOND"])
    lab.scenario["protocol"]["timeout"] = 5
    lab.run(status=1)
    assert "not a file of the agent's own" in lab.row()["detail"]
    assert [name for name, data in snapshot(lab.matrix).items() if b"NOT-THE-AGENTS" in data] == []


def test_a_link_that_is_put_in_after_the_look_at_a_path_is_not_followed(tmp_path, monkeypatch):
    (tmp_path / "private").write_text("text")
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sessions").symlink_to(tmp_path)
    monkeypatch.setattr(Path, "resolve", lambda path: path)  # It was still a folder then.
    with pytest.raises(OSError):
        open_inside(tmp_path / "own", tmp_path / "own/sessions/private")


def test_a_key_in_a_follow_up_reaches_the_agent_and_no_file(lab):
    os.environ["ACME_API_KEY"] = KEY
    lab.agent('grep -q "Use $ACME_API_KEY" && touch told.txt; echo "$ACME_API_KEY"')
    lab.one_cell(follow_up=[f"Use {KEY} now", "THIRD"])
    lab.run()
    assert lab.row()["metrics"]["touched"] == ["told.txt"]
    assert [name for name, data in snapshot(lab.matrix).items() if KEY.encode() in data] == []
