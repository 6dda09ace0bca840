"""A run's page, a run beside its opposite, and long sessions of each agent, in real Chromium."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from tests.lab import write
from tests.logs import ClaudeLog, CodexLog, PiLog
from tests.site.archives import cut_short, edit, make_matrix, put, rows_of, score
from tests.site.pages import broken_links, build
from trysquare.agents.transcript import Message, ToolUse, Transcript
from trysquare.site.session_pages import lines_of
from trysquare.site.templating import call_mark
from trysquare.text import both_ends

THOUGHT = "The total is off by a cent, so the rounding must come before the tax. " * 12
SUMMARY = "So far: the rounding was found in money.py."
OUTPUT = "\n".join(f"printed line {number}" for number in range(3000))
TRACEBACK = (
    "Traceback (most recent call last): " + 'File "agent.py", line 1, in step ' * 14 + "KeyError: 'model'"
)


def worked(log, think, calls):
    for number in calls:
        if number % 50 == 1:
            think()
            log.say(f"Now part {number // 50 + 1}.")
        log.run(f"pytest tests/test_{number}.py", "1 passed")


def pi_log():
    log = PiLog().prompt()

    def think():
        log.reply({"type": "thinking", "thinking": THOUGHT}, "toolUse")

    worked(log, think, range(1, 198))
    child = [record["message"] for record in PiLog().run("grep -r round .", "money.py").records[1:]]
    log.call("subagent", {"task": "Help."}, "Found.", details={"results": [{"usage": {}, "messages": child}]})
    last = log.records[-1]
    compaction = {
        "type": "compaction",
        "summary": SUMMARY,
        "tokensBefore": 90_000,
        "firstKeptEntryId": last["id"],
    }
    log.records.append(compaction | {"id": "c0", "parentId": last["id"], "timestamp": last["timestamp"]})
    worked(log, think, range(200, 401))
    return log.say()


def claude_log():
    log = ClaudeLog().prompt()
    log.records[0] = {"type": "claude-code"}

    def think():
        log.reply({"type": "thinking", "thinking": THOUGHT}, "tool_use")

    worked(log, think, range(1, 198))
    child = log.subagent().run("grep -r round .", "money.py")
    log.records += [{"type": "side", "record": record} for record in child.records]
    log.add("user", {"content": SUMMARY}, isCompactSummary=True)
    worked(log, think, range(200, 401))
    return log.say()


def codex_log():
    log = CodexLog().prompt("<environment_context>\n  <shell>bash</shell>\n</environment_context>").prompt()

    def think():
        log.add("response_item", type="reasoning", summary=[{"type": "summary_text", "text": THOUGHT}])

    worked(log, think, range(1, 198))
    child = log.subagent().run("grep -r round .", "money.py")
    log.records += [{"type": "side", "record": record} for record in child.records]
    log.add("compacted", message=SUMMARY)
    worked(log, think, range(200, 401))
    return log.say()


def command_log():
    """A command that reports a trajectory, where a compaction is a message of the system."""

    def step(command, **result):
        call = {"tool_call_id": "c", "function_name": "bash", "arguments": {"command": command}}
        observed = {"results": [{"content": "1 passed", "extra": {"exit_code": 0}} | result]}
        return {"source": "agent", "message": "", "tool_calls": [call], "observation": observed}

    steps = [step(f"pytest tests/test_{number}.py") for number in range(1, 400)]
    for thinking in steps[::50]:
        thinking["reasoning_content"] = THOUGHT
    steps[197] = step("delegate", subagent_trajectory_ref=[{"trajectory_id": "child"}])
    steps.insert(198, {"source": "system", "message": SUMMARY})
    atif = {"schema_version": "ATIF-v1.7", "agent": {}}
    child = atif | {"trajectory_id": "child", "steps": [step("grep -r round .")]}
    trajectory = atif | {"steps": steps, "subagent_trajectories": [child]}
    records = [
        {"type": "command", "prompt": "Fix it."},
        {"type": "output", "text": OUTPUT},
        {"type": "trajectory", "cwd": "/tree", "atif": trajectory},
        {"type": "report", "report": {"usage": {"input": 100, "turns": 1}, "response": "Done."}},
    ]
    return "".join(json.dumps(record) + "\n" for record in records)


def make_crashed(archive):
    """Its last run crashed twice, each time in the middle of a call."""
    matrix = make_matrix(archive, "crashed", ("base",), 2)
    run = cut_short(matrix, TRACEBACK)
    edit(matrix / "measures.json", lambda rows: rows[-1].update(attempts=2, ended="harness_error"))
    folder = next(matrix.glob(f"runs/*/{run}"))
    tries = []
    for number in (1, 2):
        log = CodexLog().prompt().run("ls")
        log.add(
            "response_item",
            type="function_call",
            name="exec_command",
            call_id="c",
            arguments='{"cmd":"make"}',
        )
        log.save(folder / f"session/{number}.jsonl")
        put(folder / f"session/{number}.stderr", f"complaint <{number}>\n")
        tries.append({"session": f"{number}.jsonl", "ended": "harness_error", "detail": TRACEBACK})
    edit(folder / "configuration.json", lambda ran: ran.update(tries=tries))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    archive = root / "experiments"
    for agent, log in (("pi", pi_log), ("claude", claude_log), ("codex", codex_log)):
        log().save(next(make_matrix(archive, agent, ("base",), 1).rglob("1.jsonl")))
    put(next(make_matrix(archive, "command", ("base",), 1).rglob("1.jsonl")), command_log())
    make_crashed(archive)
    paired = make_matrix(archive, "paired", ("base", "rule"), 3, tasks=("parse", "easy"))
    score(
        paired,
        "ruled",
        lambda row: row["task"] == "easy" or (row["cell"] == "rule" and row["repetition"] > 0),
    )
    edit(paired / "measures.json", lambda rows: rows[4].update(ended="timeout"))
    return build(archive, root / "www")


def test_each_run_is_shown_beside_one_that_went_the_other_way(site):
    rows = {row["id"]: row for row in rows_of(next(site.archive.glob("paired_*")))}
    for run, row in rows.items():
        if row["task"] == "easy":
            assert "Side by side" not in site.text("paired", f"run-{run}.html")
            continue
        other = rows[site.text("paired", f"beside-{run}.html").partition(f"Run {run} beside run ")[2][:8]]
        assert other["task"] == "parse"
        assert other["metrics"]["ruled"] is not row["metrics"]["ruled"]
        assert other["cell"] == ("base" if row["metrics"]["ruled"] else "rule")


def test_side_by_side_opens_this_run_first_and_the_task_starts_with_how_runs_ended(view, site):
    run = rows_of(next(site.archive.glob("paired_*")))[4]["id"]
    view.goto(site.first("paired", f"run-{run}.html").as_uri())
    view.locator(".steps").get_by_role("link", name="Side by side").click()
    sides = view.locator(".beside > section")
    expect(sides.locator("h2")).to_have_text(["ruled: ✗ false", "ruled: ✓ true"])
    expect(sides.first.locator(".id")).to_have_text(run)
    expect(sides.first.locator(".acts li").first).to_have_text("timed out")
    left, right = (side.bounding_box() for side in sides.all())
    assert (left["y"] == right["y"]) == (view.viewport_size["width"] > 800)
    view.get_by_role("link", name="Task parse").click()
    expect(view.locator("#ending")).to_have_text("base timed out in 1 of 3 runs.")
    expect(view.locator("#ending")).to_be_in_viewport()
    view.goto(site.first("paired", "index.html").as_uri() + "#why")
    expect(view.locator(".differences li").first).to_have_text("timed out: 0/6 against 1/6")


def test_a_crashed_run_shows_its_exception_its_stderr_and_each_attempt(view, site):
    view.goto(site.first("crashed", "run-*").as_uri())
    expect(view.locator("#ending")).to_contain_text("This run took 2 attempts, and none is scored.")
    expect(view.locator(".attempts > li").first).to_contain_text("KeyError: 'model'")
    expect(view.locator(".calls summary")).to_have_text(["exec_command ls", "exec_command no result make"])
    view.get_by_role("button", name="Expand all").click()
    expect(view.locator(".calls details[open]")).to_have_count(2)
    view.get_by_role("link", name="Standard error").click()
    expect(view.get_by_text("complaint <2>")).to_be_in_viewport()
    view.locator(".attempts").get_by_role("link", name="Session").first.click()
    expect(view.locator("#ending")).to_contain_text("KeyError: 'model'")
    view.get_by_role("link", name="Next attempt").click()
    expect(view.locator(".meta")).to_contain_text("attempt 2")
    expect(view.locator(".steps a")).to_have_text(["← Previous attempt"])


def test_the_list_of_failures_keeps_the_exception(site):
    assert "KeyError: 'model'" in site.text("crashed")
    assert both_ends(TRACEBACK).endswith("KeyError: 'model'")
    assert len(both_ends(TRACEBACK)) <= 400
    assert list(broken_links(site.out)) == []


@pytest.mark.parametrize(
    ("facts", "mark"),
    [
        ({}, ""),
        ({"failed": True}, "failed"),
        ({"failed": True, "started": False}, "not run"),
        ({"started": None}, "no result"),
        ({"failed": True, "has_status": False, "result": "Command timed out"}, "interrupted"),
        ({"started": None, "has_status": False, "result": "aborted by user"}, "interrupted"),
        ({"has_status": False, "result": "Process running with session ID 1"}, "unfinished"),
    ],
)
def test_a_call_is_marked_with_how_it_ended(facts, mark):
    assert call_mark(ToolUse("bash", {}, shell="make", **facts)) == mark


@pytest.mark.parametrize("agent", ["claude", "codex", "command"])
def test_a_long_session_starts_with_its_prompt_and_folds_the_rest(view, site, agent):
    view.goto(site.first(agent, "session-*.html").as_uri())
    first = view.locator(".session > :is(.message, .call)").first
    expect(first).to_have_text("userFix it.")
    expect(first).to_be_in_viewport()
    expect(view.locator(".meta")).to_contain_text("400 calls")
    expect(view.locator("details.thinking")).to_have_count(8)
    expect(view.locator(".session details[open]")).to_have_count(0)
    expect(view.locator(".call.side summary")).to_contain_text(["199 subagent"])
    view.get_by_role("button", name="Expand all").click()
    expect(view.locator(".session details:not([open])")).to_have_count(0)
    view.get_by_role("button", name="Collapse all").click()
    if agent == "command":
        expect(view.locator(".call.side + .message")).to_contain_text(SUMMARY)
        assert "\n".join(view.locator("details.raw pre").all_text_contents()) == OUTPUT
    else:
        view.get_by_role("link", name="Compaction").click()
        expect(view.locator("summary", has_text=SUMMARY)).to_be_in_viewport()


def test_a_long_session_of_pi_is_whole_on_its_own_page(view, site):
    view.goto(site.first("pi", "session-*.html").as_uri())
    messages = view.locator("#messages")
    expect(messages.locator(".tool-execution")).to_have_count(399)
    expect(messages.locator(".thinking-block")).to_have_count(8)
    expect(messages.locator(".compaction")).to_contain_text(SUMMARY)
    view.get_by_text("1 call by subagents").click()
    expect(view.get_by_text("grep -r round .").first).to_be_in_viewport()


def test_each_prompt_has_a_heading_and_comes_before_what_was_given_with_it():
    events = [
        Message("user", "where", "environment"),
        Message("user", "one"),
        ToolUse("a", {}),
        Message("user", "two"),
    ]
    transcript = Transcript(events=events, prompt_starts=[0, 3], unsent=1, compactions={3: "so far"})
    lines = lines_of(transcript, {"context file": "rules"})
    assert [(line.heading, line.call or line.event.text) for line in lines] == [
        ("Prompt 1 of 3", "one"),
        ("", "rules"),
        ("", "where"),
        ("", 1),
        ("Compaction", "so far"),
        ("Prompt 2 of 3", "two"),
    ]


def test_the_demos_runner_reports_the_assertion(tmp_path):
    runner = Path(__file__).parents[2] / "experiments/scenarios/trim/repo/run_tests.py"
    test = "import unittest\nclass T(unittest.TestCase):\n    def test(self):\n        self.assertEqual('$1.5', '$1.50')\n"
    write(tmp_path, {"test_it.py": test})
    subprocess.run([sys.executable, runner, "junit.xml"], cwd=tmp_path, capture_output=True, check=False)
    failure = ElementTree.parse(tmp_path / "junit.xml").find("testcase/failure")
    assert failure.get("message").startswith("AssertionError: '$1.5' != '$1.50'")
