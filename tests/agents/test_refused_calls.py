"""A call that a real agent refused or left running, as its own session shows it."""

import json

from tests.agents.bench import BUILT_IN, among, transcript
from tests.provider import in_turn
from trysquare.analysis.checks import Evidence, judge_check
from trysquare.assay.activity import Activity
from trysquare.scenario.checks import Check

GUARD = """export default (pi) => pi.on("tool_call", (event) =>
  event.input.command?.includes("rm -rf") ? { block: true, reason: "Not here." } : undefined);
"""
SLOW = "tail -f app.py"
LEFT_RUNNING = {
    "pi": {"tool": "bash", "arguments": {"command": SLOW, "timeout": 1}},
    "claude-code": {"tool": "Bash", "arguments": {"command": SLOW, "timeout": 1000}},
    "codex": {"tool": "exec_command", "arguments": {"cmd": SLOW, "yield_time_ms": 250}},
}


@among(BUILT_IN)
def test_a_refused_call_started_nothing_and_a_running_one_has_no_status(agent, lab, provider):
    lab.one_cell()
    if agent == "pi":
        lab.write({"guard.js": GUARD})
        lab.scenario["harness"] = {"guard": {"load": "guard.js"}}
        lab.one_cell(harness=["guard"])
    elif agent == "claude-code":  # Codex refuses `rm -rf` by itself.
        lab.commit({".claude/settings.json": json.dumps({"permissions": {"deny": ["Bash(rm:*)"]}})})
    calls = [{"bash": "grep absent app.py"}, {"bash": "rm -rf app.py"}, {"tool": "made_up", "arguments": {}}]
    provider.reply = in_turn(*calls, LEFT_RUNNING[agent])
    lab.validator("return {'ruled': run.first_write('app.py') is None, 'delivered': bool(run.touched)}")
    lab.run()
    assert lab.row()["metrics"] == {"ruled": True, "delivered": False}

    evidence = Evidence(Activity(transcript(lab)))
    assert judge_check(Check(ran="rm"), evidence).value is False
    assert judge_check(Check(used_tool="made_up"), evidence).value is False
    assert judge_check(Check(ran="grep", after_last_edit=True), evidence).value is True
    assert judge_check(Check(ran="grep", ok=True), evidence).value is False
    assert judge_check(Check(ran="tail"), evidence).value is True
    assert judge_check(Check(ran="tail", ok=True), evidence).value is None
