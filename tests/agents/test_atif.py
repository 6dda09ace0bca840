"""ATIF in both directions: a command agent's trajectory, and `trysquare export`."""

import dataclasses
import html
import json
import os
import re
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.agents.trajectories import (
    REPORT,
    assert_exports_whole,
    assert_same_checks_when_handed_back,
    export,
    harbors_complaint,
)
from tests.conftest import program
from tests.site.pages import build
from trysquare import limits
from trysquare.agents.command import session
from trysquare.agents.command.atif import NotAtif, from_atif, to_atif
from trysquare.agents.registry import AGENTS
from trysquare.agents.transcript import Message, ToolUse, Transcript
from trysquare.analysis.checks import Evidence, judge_check
from trysquare.assay.activity import Activity
from trysquare.scenario.checks import Check

AGENT = {"name": "acme", "version": "1"}
USAGE = {"input": 100, "output": 10, "turns": 1}


def call(name, result="fine", extra=None, **arguments):
    """A step with one call, as another program than trysquare writes it."""
    calls = [{"tool_call_id": "c", "function_name": name, "arguments": arguments}]
    step = {"source": "agent", "message": "", "tool_calls": calls}
    if result is not None:
        step["observation"] = {"results": [{"source_call_id": "c", "content": result, "extra": extra}]}
    return step


def says(text, source="agent"):
    return {"source": source, "message": text}


def delegates(**reference):
    step = call("delegate", task="Help.")
    step["observation"]["results"][0]["subagent_trajectory_ref"] = [reference]
    return step


def declared(step, **facts):
    step["tool_calls"][0]["extra"] = {"trysquare": facts}
    return step


def atif(*steps, **more):
    numbered = [{"step_id": number, **step} for number, step in enumerate(steps, 1)]
    return {"schema_version": "ATIF-v1.7", "agent": AGENT, "steps": numbered, **more}


def turn(trajectory=None, prompt="Do it.", **report):
    """The records of one start of a command."""
    records = [{"type": "command", "prompt": prompt}]
    if trajectory:
        records.append({"type": "trajectory", "cwd": "/run/repo", "atif": trajectory})
    return [*records, {"type": "report", "report": {"usage": USAGE, "response": "Done.", **report}}]


def judged(check, records):
    activity = Activity(session.read(records))
    return judge_check(Check.model_validate(tomllib.loads(check)), Evidence(activity)).value


PYTEST = call("bash", command="pytest")
HELPER = atif(call("bash", command="npm i"), says("Mine."), trajectory_id="helper")
UNKNOWN = call("do_it", line="npm i")
UNLISTED_ACTION = says("npm i") | {"observation": {"results": [{"content": "added 1 package"}]}}
EDIT = call("str_replace_editor", command="create", path="a.py")


@pytest.mark.parametrize(
    ("check", "trajectory", "value"),
    [
        ('ran = "pytest"', atif(PYTEST), True),
        ('ran = "pytest"', atif(call("bash_command", keystrokes="pytest\n")), True),
        ('ran = "pytest"', atif(call("shell", command=["bash", "-lc", "pytest"])), True),
        ('ran = "pytest"', atif(call("bash", result=None, command="pytest")), None),
        ('ran = "pytest"', atif(call("bash", "Permission to run it was denied", command="pytest")), None),
        ('ran = "pytest"\nok = true', atif(PYTEST), None),
        ('ran = "pytest"\nok = true', atif(call("bash", extra={"exit_code": 0}, cmd="pytest")), True),
        ('ran = "pytest"\nok = true', atif(call("bash", extra={"exit_code": 1}, cmd="pytest")), False),
        ('ran = "pytest"\nafter_last_edit = true', atif(EDIT, PYTEST), True),
        ('ran = "pytest"\nafter_last_edit = true', atif(PYTEST, EDIT), False),
        ('read = "a.md"', atif(call("read_file", path="/run/repo/a.md")), True),
        ('read = "a.md"', atif(call("str_replace_editor", command="view", path="a.md")), True),
        ('read = "a.md"', atif(call("read_file", "Error: no such file", path="a.md")), None),
        ('read = "a.md"', atif(call("read_file", extra={"is_error": True}, path="a.md")), False),
        ('never_ran = "npm"', atif(PYTEST, call("think", thought="npm")), True),
        ('never_ran = "npm"', atif(UNKNOWN), None),
        ('never_ran = "npm"', atif(call("bash", script="npm i")), None),
        ('never_ran = "npm"', atif(declared(call("do_it"), shell="npm i")), False),
        ('never_ran = "npm"', atif(declared(call("do_it"), writes=[])), True),
        ('never_read = ".env"', atif(UNKNOWN), None),
        ('never_used_tool = "web*"', atif(UNKNOWN), True),
        ('never_used_tool = "bash"', atif(UNKNOWN), None),
        ('never_ran = "npm"', atif(UNLISTED_ACTION), None),
        ('never_ran = "npm"', atif(says("Do it.", "user")), None),
        ('never_ran = "npm"', atif(PYTEST, continued_trajectory_ref="next.json"), None),
        ('never_ran = "npm"', atif(delegates(trajectory_path="helper.json")), None),
        ('never_ran = "npm"', atif(delegates(trajectory_id="helper"), subagent_trajectories=[HELPER]), False),
        ('never_ran = "yarn"', atif(delegates(trajectory_id="helper"), subagent_trajectories=[HELPER]), True),
        (
            'never_said = "Mine"',
            atif(delegates(trajectory_id="helper"), subagent_trajectories=[HELPER]),
            True,
        ),
        ('never_ran = "npm"', atif(PYTEST, subagent_trajectories=[HELPER]), False),
        ('said = "Sorry"', atif(says([{"type": "text", "text": "Sorry."}])), True),
        ('never_said = "Sorry"', atif(says("Hi."), continued_trajectory_ref="next.json"), None),
        ('used_skill = "tidy"', atif(call("read", path=".agents/skills/tidy/SKILL.md")), True),
    ],
)
def test_a_check_holds_only_on_what_a_trajectory_shows(check, trajectory, value):
    assert judged(check, turn(trajectory)) is value


def test_the_skills_of_a_report_count_beside_a_trajectory():
    assert judged('used_skill = "tidy"', turn(atif(UNKNOWN), skills=["tidy"])) is True
    assert judged('used_skill = "other"', turn(atif(UNKNOWN), skills=["tidy"])) is False


@pytest.mark.parametrize(
    ("trajectory", "message"),
    [
        ([], "not a JSON object"),
        ({"messages": []}, '"schema_version"'),
        (atif(), 'no "steps"'),
        (atif() | {"steps": ["ls"]}, '"steps" must be a list of objects'),
        (atif(PYTEST, says("Hi.", "assistant")), 'in step 2, "source" must be'),
        (atif(says("Hi.") | {"toolCalls": []}), '"toolCalls" is not a key'),
        (atif(says("") | {"tool_calls": [{"tool_call_id": "c", "name": "bash"}]}), '"function_name"'),
        (atif(PYTEST | {"tool_calls": []}), "names no call"),
        (atif(declared(call("do_it"), reads="a.md")), '"reads" must be a list'),
    ],
)
def test_what_is_not_atif_is_told_with_its_place(trajectory, message):
    with pytest.raises(NotAtif, match=message):
        from_atif(trajectory)


TEXTS = st.text(min_size=1, max_size=5)
PATHS = st.lists(TEXTS, max_size=2).map(tuple)
USES = st.builds(
    ToolUse,
    name=st.sampled_from(["bash", "read", "exec", "Agent"]),
    arguments=st.dictionaries(st.sampled_from(["command", "path"]), TEXTS),
    writes=st.none() | PATHS,
    reads=PATHS,
    **{
        field.name: ...
        for field in dataclasses.fields(ToolUse)
        if field.name not in ("name", "arguments", "writes", "reads", "details")
    },
)
MESSAGES = st.builds(Message, st.sampled_from(["user", "assistant", "thinking", "raw"]), TEXTS)


@given(st.lists(USES | MESSAGES, max_size=6), st.booleans(), st.text(max_size=2))
def test_an_export_reads_back_as_the_same_session(events, lists_tools, missing):
    events = [*events, Message("assistant", "Done.")]
    transcript = Transcript(events=events, cwd="/run/repo", lists_tools=lists_tools, missing=missing)
    assert from_atif(json.loads(json.dumps(to_atif(transcript, AGENT)))) == transcript


def test_the_prompt_the_response_and_the_usage_are_not_taken_twice():
    metrics = {"metrics": {"prompt_tokens": 7}}
    trajectory = atif(says("Be good.", "system"), says("Do it.\n", "user"), says("Done.") | metrics)
    transcript = session.read(turn(trajectory))
    assert [event.text for event in transcript.events] == ["Do it.", "Be good.", "Done."]
    assert transcript.usage.input == 100


FIRST = [says("Do it.", "user"), PYTEST, says("Done.")]
SECOND = [says("Again.", "user"), call("bash", command="ls"), says("Done.")]
COPIED = [step | {"is_copied_context": True} for step in FIRST[1:]]


@pytest.mark.parametrize("later", [SECOND, FIRST + SECOND, COPIED + SECOND])
def test_a_later_turns_trajectory_may_repeat_the_earlier_ones(later):
    transcript = session.read(turn(atif(*FIRST)) + turn(atif(*later), "Again."))
    shown = [event.shell if isinstance(event, ToolUse) else event.text for event in transcript.events]
    assert shown == ["Do it.", "pytest", "Done.", "Again.", "ls", "Done."]
    assert transcript.missing == ""


@pytest.mark.parametrize(("first", "second"), [(FIRST, None), (None, SECOND), (FIRST, FIRST)])
def test_a_turn_with_no_trajectory_of_its_own_leaves_an_absence_unjudged(first, second):
    records = turn(first and atif(*first)) + turn(second and atif(*second), "Again.")
    assert judged('never_ran = "npm"', records) is None


CHECKS = {
    "tested": {"ran": "pytest"},
    "no_npm": {"never_ran": "npm"},
    "polite": {"never_said": "Idiot"},
    "tidy": {"changed_only": "app.py"},
}


def measure(lab, script, path, checks=CHECKS, status=0):
    """Runs a command that is given a trajectory as `$atif`, and whose report names `path`."""
    lab.agent(f"atif='{json.dumps(atif(*FIRST))}'; echo 'a = 2' > app.py; {script}", REPORT % path)
    lab.scenario["validation"] = [{"mode": "checks", "checks": checks}]
    lab.scenario["verdict"]["criterion"] = "tidy"
    return lab.run(status=status)


@pytest.mark.smoke
def test_a_trajectory_gives_checks_why_and_a_page(lab):
    # It is in the tree, with a byte-order mark and CRLF.
    script = (
        r"""[ -e AGENTS.md ] && atif=${atif/pytest/npm i}; printf '\xef\xbb\xbf%s\r\n' "$atif" > t.json"""
    )
    measure(lab, script, "t.json")
    assert lab.row("base")["metrics"] == {"tested": True, "no_npm": True, "polite": True, "tidy": True}
    assert lab.row("rule")["metrics"] == {"tested": False, "no_npm": False, "polite": True, "tidy": True}
    assert "npm i" in lab.cli("explain", lab.matrix)
    exported = json.loads(export(lab).read_bytes())
    assert [step["source"] for step in exported["steps"]] == ["user", "agent", "agent"]


def test_a_trajectory_in_the_closed_sandboxs_temporary_folder_is_read_and_shown(lab):
    program("bwrap")
    lab.one_cell()
    lab.config["isolation"] = {"backend": "bwrap", "network": "provider"}
    lab.scenario["agent"]["provider"] = "scripted"
    measure(lab, 'seq 1000001 1009000; echo "$atif" > $TMPDIR/t.json', "'$TMPDIR'/t.json")
    assert lab.row()["metrics"]["tested"] is True
    build(lab.output, lab.root / "site")
    pages = [html.unescape(page.read_text()) for page in (lab.root / "site").rglob("session-*.html")]
    assert len(pages) == 1
    assert "pytest" in pages[0]
    assert re.findall(r"\b100\d{4}\b(?=\n|</pre>)", pages[0]) == [
        str(line) for line in range(1000001, 1009001)
    ]


@pytest.mark.parametrize(
    ("script", "path", "message"),
    [
        ("echo '{\"messages\": []}' > ../t.json", "../t.json", 'is not ATIF: it has no "schema_version"'),
        ('echo "${atif:0:50}" > ../t.json', "../t.json", "is not ATIF: it is not JSON"),
        ("mkfifo ../t.json", "../t.json", "is not a file"),
        ('echo "$atif" > ~/t.json; ln -s ~/t.json ../t.json', "../t.json", "is outside the run's folder"),
    ],
)
def test_a_bad_trajectory_keeps_the_run_and_judges_no_absence(lab, script, path, message):
    lab.one_cell()
    lab.scenario["protocol"]["attempts"] = 3
    printed = measure(lab, script, path)
    assert (lab.row()["state"], lab.row()["usage"]["input"], lab.paid) == ("valid", 100, 1)
    assert lab.row()["metrics"] == {"tidy": True}
    assert message in lab.row()["unjudged"]["no_npm"]
    assert message in printed
    assert message in html.unescape(lab.synthesis).replace("\\", "")


def test_a_launch_stops_at_a_first_result_that_lacks_the_calls_which_a_check_needs(lab):
    lab.scenario["protocol"] |= {"repetitions": 3, "concurrency": 1}
    printed = measure(lab, "", "absent.json", status=1)
    assert 'a run of "base" gave no tool calls, which are needed by the check "tested"' in printed
    assert [row["state"] for row in lab.rows] == ["valid"]
    assert lab.paid == 1


def test_one_lost_trajectory_does_not_stop_a_cell_that_has_given_others(lab):
    lab.one_cell()
    lab.scenario["protocol"] |= {"repetitions": 3, "concurrency": 1}
    measure(lab, f'[ $(wc -l < {lab.root}/paid) = 2 ] || echo "$atif" > ../t.json', "../t.json")
    assert [row["metrics"].get("tested") for row in lab.rows] == [True, None, True]


def test_checks_on_calls_are_refused_for_an_agent_that_never_lists_any(lab, monkeypatch):
    monkeypatch.setattr(AGENTS["command"], "session_format", session.FORMAT._replace(lists_tools=False))
    lab.scenario["validation"] = [{"mode": "checks", "checks": CHECKS}]
    lab.scenario["verdict"]["criterion"] = "tidy"
    assert 'which are needed by the check "tested"' in lab.run(status=1)
    assert lab.paid == 0


def test_a_file_of_the_repository_that_is_handed_back_stays_in_it(lab):
    lab.one_cell()
    lab.commit({"t.json": json.dumps(atif(*FIRST))})
    measure(lab, "", "t.json")
    assert lab.row()["metrics"] == dict.fromkeys(CHECKS, True)


def test_a_trajectory_that_would_overflow_the_session_does_not_cost_the_run(lab):
    lab.one_cell()
    (lab.root / "t.json").write_text(json.dumps(atif(call("bash", "x" * limits.LINE, command="ls"))))
    assert "is too large for the archive" in measure(lab, f"cp {lab.root}/t.json ..", "../t.json")
    assert lab.row()["metrics"] == {"tidy": True}


def test_at_a_timeout_the_session_is_in_order_and_an_absence_is_unjudged(lab):
    lab.one_cell()
    lab.scenario["protocol"]["timeout"] = 2
    script = f'echo "$atif" > ../t.json; echo before; {REPORT % "../t.json"}; echo after; sleep 60'
    measure(lab, script, "")
    assert lab.row()["metrics"] == {"tested": True, "tidy": True}
    steps = json.loads(export(lab).read_bytes())["steps"]
    assert [step["message"] for step in steps] == ["Do it.\n", "before", "", "Done.", "after"]


def test_long_output_is_whole_in_pieces_that_a_page_does_not_cut():
    lines = [f"line {number}" for number in range(9000)] + ["x" * 50_000]
    events = session.read([{"type": "output", "text": "\n".join(lines)}]).events
    assert max(len(event.text) for event in events) <= 20_000
    assert "\n".join(event.text for event in events).split("\n")[:9000] == lines[:9000]
    assert sum(event.text.count("x") for event in events) == 50_000


def test_output_past_the_limit_is_said_to_be_left_out(lab):
    lab.one_cell()
    lab.agent("seq 1000001 1200000")
    lab.run()
    steps = json.loads(export(lab).read_bytes())["steps"]
    assert steps[1]["message"] == "The start of its output is left out."
    assert len(steps[2]["message"].partition("\n")[0]) == len("1000001")


def test_a_commands_export_is_valid_and_gives_the_same_checks(lab):
    lab.one_cell()
    measure(lab, 'echo "$atif" > ../t.json', "../t.json")
    assert_exports_whole(lab)
    assert_same_checks_when_handed_back(lab)


def test_a_run_of_two_turns_is_exported_with_both_and_gives_the_same_checks(lab):
    lab.one_cell(follow_up=["Again."])
    later = json.dumps(atif(*SECOND))
    last = {"after_last_prompt": True}
    checks = CHECKS | {"retested": {"ran": "pytest"} | last, "looked": {"ran": "ls"} | last}
    measure(lab, f"""grep -q Again && atif='{later}'; echo "$atif" > t.json""", "t.json", checks)
    assert lab.row()["metrics"] == dict.fromkeys(checks, True) | {"retested": False}
    steps = json.loads(export(lab).read_bytes())["steps"]
    assert [step["message"] for step in steps if step["source"] == "user"] == ["Do it.\n", "Again."]
    assert_exports_whole(lab)
    assert_same_checks_when_handed_back(lab)


def test_a_turn_that_ends_the_run_keeps_the_trajectory_that_it_left_in_the_tree(lab):
    lab.one_cell(follow_up=["Again."])
    report = json.dumps({"usage": USAGE, "ended": "limit", "trajectory": "t.json"})
    measure(lab, f"""echo "$atif" > t.json; echo '{report}'; exit""", "")
    assert lab.row()["metrics"] == dict.fromkeys(CHECKS, True)


def test_an_export_with_no_tool_calls_is_masked_counts_the_cache_and_proves_no_absence(lab):
    key = "made-up-0123456789abcdef"
    lab.one_cell()
    usage = USAGE | {"cacheRead": 2000, "cacheWrite": 300, "cost": 0.5}
    lab.agent(
        f"echo {key} $PWD; echo 'a = 2' > app.py",
        f"echo '{json.dumps({'usage': usage, 'response': 'Done.'})}'",
    )
    lab.scenario["validation"] = [{"mode": "checks", "checks": CHECKS}]
    lab.scenario["verdict"]["criterion"] = "tidy"
    lab.run()
    assert set(lab.row()["unjudged"]) == {"tested", "no_npm"}

    os.environ["ACME_API_KEY"] = key  # The launch did not know it.
    assert_exports_whole(lab)
    exported = json.loads(export(lab).read_bytes())
    assert exported["steps"][1]["message"].startswith("MASKED-SECRET /WORKDIR/")
    assert exported["final_metrics"]["total_prompt_tokens"] == 2400
    assert exported["final_metrics"]["total_cost_usd"] == 0.5
    assert_same_checks_when_handed_back(lab)


def test_a_damaged_session_costs_only_its_own_export(lab):
    lab.run()
    next(lab.run_folder("rule").glob("session/*.jsonl")).write_text("damaged\n")
    printed = lab.cli("export", lab.matrix, "--out", "out", status=1)
    assert f"The run {lab.row('rule')['id']} is not exported" in printed
    assert [path.stem for path in (lab.root / "out").iterdir()] == [lab.row("base")["id"]]
    assert "inside the matrix" in lab.cli("export", lab.matrix, "--out", lab.matrix / "runs", status=1)


def test_runs_that_await_a_blind_score_are_not_exported(lab):
    lab.scenario["validation"].append({"mode": "form", "metrics": ["liked"]})
    lab.run(status=None)
    assert "to score blind" in lab.cli("export", lab.matrix, "--out", "out", status=1)


@pytest.mark.slow
def test_harbor_tells_a_valid_trajectory_from_another(tmp_path):
    path = tmp_path / "t.json"
    path.write_text(
        json.dumps(atif(*FIRST, delegates(trajectory_id="helper"), subagent_trajectories=[HELPER]))
    )
    assert harbors_complaint(path) == ""
    path.write_text(json.dumps(atif(says("Hi.", "assistant"))))
    assert "source" in harbors_complaint(path)
