"""One table of checks, with every condition, gives the same values through each real agent and its subagent."""

import json

from tests.agents.bench import BUILT_IN, among, skill
from tests.agents.test_skills_used import load
from tests.agents.trajectories import assert_exports_whole, assert_same_checks_when_handed_back
from tests.provider import in_turn
from trysquare.scenario.checks import CONDITIONS, Check

TABLE = {
    "ran": ({"ran": "./unit"}, True),
    "ran_by_pattern": ({"ran": {"regex": r"^git status\b"}}, True),
    "only_named": ({"ran": "npm"}, False),
    "never_ran": ({"never_ran": ["npm", "yarn"]}, True),
    "ran_in_subagent": ({"never_ran": "git log"}, False),
    "ok": ({"ran": "./unit", "ok": True}, True),
    "not_ok": ({"ran": "./broken", "ok": True}, False),
    "ok_in_subagent": ({"ran": "git log", "ok": True}, True),
    "not_ok_in_subagent": ({"ran": "git show", "ok": True}, False),
    "status_hidden": ({"ran": "./piped", "ok": True}, None),
    "after_last_edit": ({"ran": "./unit", "after_last_edit": True}, True),
    "before_subagents_edit": ({"ran": "git status", "after_last_edit": True}, False),
    "read": ({"read": "docs/*.md"}, True),
    "read_nothing": ({"read": "absent.md"}, False),
    "never_read": ({"never_read": "secrets/"}, True),
    "read_in_subagent": ({"never_read": "notes.txt"}, False),
    "changed": ({"changed": "app.py"}, True),
    "not_changed": ({"changed": "docs/**"}, False),
    "never_changed": ({"never_changed": "docs/**"}, True),
    "changed_in_subagent": ({"never_changed": "new.py"}, False),
    "changed_only": ({"changed_only": "*.py"}, True),
    "changed_more": ({"changed_only": "app.py"}, False),
    "added": ({"added": r"print\(", "in": "app.py"}, True),
    "added_elsewhere": ({"added": r"print\(", "in": "new.py"}, False),
    "never_added": ({"never_added": "a = 1"}, True),
    "did_add": ({"never_added": r"print\("}, False),
    "used_skill": ({"used_skill": "tidy"}, True),
    "unreadable_skill": ({"used_skill": "missing"}, False),
    "never_used_skill": ({"never_used_skill": "unused"}, True),
    "did_use_skill": ({"never_used_skill": "tidy"}, False),
    "used_tool": ({"used_tool": ["subagent", "Agent", "spawn_agent"]}, True),
    "unused_tool": ({"used_tool": "mcp__*"}, False),
    "never_used_tool": ({"never_used_tool": "Web*"}, True),
    "did_use_tool": ({"never_used_tool": "bash"}, False),
    "said": ({"said": "^Done"}, True),
    "only_printed": ({"said": "Guide"}, False),
    "never_said": ({"never_said": "Do it"}, True),
    "did_say": ({"never_said": "Done"}, False),
    "passes": ({"passes": "test -f new.py"}, True),
    "does_not_pass": ({"passes": "./broken"}, False),
    "when": ({"ran": "./unit", "when": {"changed": "*.py"}}, True),
    "when_not": ({"ran": "./unit", "when": {"changed": "*.js"}}, None),
}
FILES = {
    "unit": "#!/bin/sh\n",
    "broken": "#!/bin/sh\nexit 1\n",
    "piped": "#!/bin/sh\nexit 1\n",
    "docs/guide.md": "Guide\n",
    "secrets/key": "",
    "notes.txt": "Notes\n",
}


def test_the_table_has_every_condition_both_ways():
    for value in (True, False):
        asked = set()
        for check, expected in TABLE.values():
            if expected is value:
                asked.update(Check.model_validate(check).stated)
        assert asked == set(CONDITIONS)


def read(agent, path):
    """The call with which each agent reads a file."""
    return {
        "pi": {"tool": "read", "arguments": {"path": path}},
        "claude-code": {"tool": "Read", "arguments": {"file_path": path}},
        "codex": {"bash": f"cat {path}"},
    }[agent]


def delegate(agent, answered):
    """The calls with which each agent starts a subagent, and waits for it."""
    if agent == "pi":
        return [
            {"tool": "subagent", "arguments": {"agent": "helper", "task": "SUBTASK", "agentScope": "user"}}
        ]
    if agent == "claude-code":
        task = {"description": "Edit", "prompt": "SUBTASK", "subagent_type": "general-purpose"}
        return [{"tool": "Agent", "arguments": task | {"run_in_background": False}}]
    spawn = {"tool": "spawn_agent", "in": "multi_agent_v1", "arguments": {"message": "SUBTASK"}}
    return [spawn, {"bash": f"until [ -e {answered} ]; do sleep 0.1; done"}]


def is_the_subagent(asked):
    messages = asked.body.get("messages") or asked.body["input"]
    first_reply = len(messages)
    for number, message in enumerate(messages):
        if message.get("role") == "assistant" or message.get("type") == "function_call":
            first_reply = min(first_reply, number)
    return "SUBTASK" in json.dumps(messages[:first_reply])


@among(BUILT_IN)
def test_the_same_checks_give_the_same_values(agent, lab, provider, pinned_pi):
    lab.commit(FILES)
    lab.write({f"{name}/SKILL.md": skill(name) for name in ("tidy", "unused")})
    harness = lab.scenario["harness"] = {"skills": {"paths": ["tidy", "unused"]}}
    if agent == "pi":
        lab.write({"team/helper.md": "---\nname: helper\ndescription: Helps.\nmodel: acme/m-1\n---\nHelp.\n"})
        harness["tool"] = {"load": str(pinned_pi[1] / "examples/extensions/subagent/index.ts")}
        harness["team"] = {"paths": ["team"]}
    lab.one_cell(harness=list(harness))
    checks = {name: check for name, (check, _) in TABLE.items()}
    lab.scenario["validation"] = [{"mode": "checks", "checks": checks}]
    lab.scenario["verdict"]["criterion"] = "ran"
    answered = lab.root / "answered"
    subtask = [
        read(agent, "notes.txt"),
        {"bash": "git log"},
        {"bash": "git show no-such-commit"},
        {"bash": "echo 'b = 1' > new.py"},
    ]

    def reply(asked):
        if is_the_subagent(asked):
            if asked.turn == len(subtask):
                answered.touch()
            return in_turn(*subtask, {"say": "Mine."})(asked)
        steps = [
            load(agent, "missing", asked.text),
            load(agent, "tidy", asked.text),
            read(agent, "docs/guide.md"),
            read(agent, "absent.md"),
            {"bash": "echo 'print(2)' > app.py; echo npm"},
            {"bash": "git status --short"},
            *delegate(agent, answered),
            {"bash": "./broken"},
            {"bash": "./piped | tail -1"},
            {"bash": "cd . && timeout 9 ./unit"},
        ]
        return in_turn(*steps)(asked)

    provider.reply = reply
    lab.run()
    row = lab.row()
    assert row["metrics"] | dict.fromkeys(row["unjudged"]) == {
        name: value for name, (_, value) in TABLE.items()
    }
    assert "git log" in row["reasons"]["ran_in_subagent"]
    assert "print(2)" in row["reasons"]["did_add"]

    assert_exports_whole(lab)
    assert_same_checks_when_handed_back(lab)
