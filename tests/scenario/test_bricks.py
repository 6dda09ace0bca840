"""Each kind of brick, judged by what reaches the provider."""

import pytest

from tests.lab import git, make_repository
from tests.provider import bash, in_turn, text_of

EXTENSION = """
import { mark } from "./mark.js";
export default (pi) => pi.on("before_agent_start", (event) => ({ systemPrompt: `${event.systemPrompt} ${mark}` }));
"""
SKILL = "---\nname: tidy\ndescription: How to TIDY-UP\n---\nSKILL-BODY\n"
SCOUT = "---\nname: scout\ndescription: Looks around\n{}---\nYou are the SCOUT.\n"


def delegate(**arguments):
    def reply(request):
        if "SCOUT" in text_of(request, "system", "developer"):
            return {"say": "Found it.", "usage": {"input": 70_000, "output": 7}}
        return in_turn({"tool": "subagent", "arguments": {"task": "look", **arguments}})(request)

    return reply


@pytest.fixture
def team(pi, pinned_pi):
    pi.write({"team/scout.md": SCOUT.format("model: acme/m-1\n")})
    example = pinned_pi[1] / "examples/extensions/subagent/index.ts"
    pi.scenario["harness"] = {"tool": {"load": str(example)}, "team": {"paths": ["team"]}}
    pi.one_cell(harness=["tool", "team"])
    return pi


def test_a_local_extension_is_loaded_and_digested_with_its_imports(pi, provider):
    pi.write({"ext/main.js": EXTENSION, "ext/mark.js": 'export const mark = "EXTENDED";'})
    pi.scenario["harness"] = {"ext": {"load": "ext/main.js"}}
    pi.scenario["variants"]["rule"] = {"harness": ["ext"]}
    pi.run("--concurrency", 1)
    assert ["EXTENDED" in text_of(request) for request in provider.conversations] == [False, True]
    pi.write({"ext/mark.js": 'export const mark = "EDITED";'})
    assert "mark.js changed" in pi.run("--resume", status=1)


def test_an_extension_that_does_not_load_is_refused_before_spending(pi, provider):
    pi.write({"broken.js": "export default ("})
    pi.scenario["harness"] = {"ext": {"load": "broken.js"}}
    pi.one_cell(harness=["ext"])
    assert "broken.js" in pi.run(status=1)
    assert not provider.requests


def test_a_fetched_extension_gets_its_dependencies_and_keeps_its_commit(pi, provider):
    files = {
        "main.js": EXTENSION.replace("./mark.js", "mark"),
        "package.json": '{"type": "module", "dependencies": {"mark": "file:vendor"}}',
        "vendor/package.json": '{"name": "mark", "version": "1.0.0", "type": "module"}',
        "vendor/index.js": 'export const mark = "FIRST";',
    }
    commit = make_repository(pi.root / "brick", files)
    pi.config["harness"] = {"brick": f"file://{pi.root}/brick"}
    pi.scenario["harness"] = {"ext": {"repo": "brick", "tag": "main", "load": "main.js"}}
    pi.scenario["variants"] = {
        "base": {"harness": ["ext"]},
        "rule": {"harness": ["ext"], "context": "rule.md"},
    }
    pi.run("--only", "base")
    make_repository(pi.root / "brick", {"vendor/index.js": 'export const mark = "LATER";'})
    pi.run("--resume")
    assert all("FIRST" in text_of(request) for request in provider.conversations)
    assert pi.configuration("rule")["extensions"][0]["commit"] == commit


def test_skills_are_offered_expanded_and_kept_out_of_the_patch(pi, provider):
    pi.write({"tidy/SKILL.md": SKILL, "tidy/notes.txt": "more"})
    pi.scenario["harness"] = {"skills": {"paths": ["tidy"]}}
    pi.one_cell(harness=["skills"], prompt="/skill:tidy go")
    provider.reply = in_turn(bash("git add -A; git status --short; cat .pi/skills/tidy/notes.txt"))
    pi.validator(
        'return {"ruled": True, "delivered": bool(run.touched), "used": run.skills_expanded,'
        ' "have": [p.name for p in run.skills.iterdir()]}'
    )
    pi.run()
    assert "TIDY-UP" in text_of(provider.requests[0], "system")
    assert "SKILL-BODY" in text_of(provider.requests[0], "user")
    assert text_of(provider.requests[1], "tool") == "more"
    assert pi.row()["metrics"] == {"ruled": True, "delivered": False, "used": ["tidy"], "have": ["tidy"]}


def test_a_subagent_runs_on_the_overriding_model_and_its_usage_counts(team, provider):
    team.scenario["harness"]["team"]["model"] = "acme/thinker"
    provider.reply = delegate(agent="scout", agentScope="user")
    team.run()
    assert [request.body["model"] for request in provider.requests] == ["m-1", "thinker", "m-1"]
    assert team.configuration()["agents"] == {
        "scout": {"model": "acme/thinker", "source": "scenario override"}
    }
    assert team.row()["usage"]["input"] == 72_000


def test_subagents_are_confined_to_the_declared_names(team, provider):
    team.commit({".pi/agents/stray.md": SCOUT.format("").replace("scout", "stray")})
    provider.reply = delegate(agent="stray")
    team.run()
    assert len(provider.requests) == 2
    assert 'Unknown agent "stray"' in text_of(provider.requests[1], "tool")


def test_a_nested_session_gets_its_extension_and_nothing_that_the_agent_would_not(team, provider, home):
    team.commit({"AGENTS.md": "OWN-CONTEXT"})
    team.write(
        {
            "main.js": EXTENSION,
            "mark.js": 'export const mark = "NESTED";',
            home / ".agents/skills/tidy/SKILL.md": SKILL,
        }
    )
    team.scenario["harness"]["inner"] = {"load": "main.js", "session": "nested"}
    team.one_cell(harness=["tool", "team", "inner"])
    provider.reply = delegate(agent="scout")
    team.run()
    assert ["NESTED" in text_of(request) for request in provider.requests] == [False, True, False]
    assert [
        mark for r in provider.requests for mark in ("OWN-CONTEXT", "TIDY-UP") if mark in text_of(r)
    ] == []


def test_a_subagent_with_no_model_is_refused(team):
    team.write({"team/scout.md": SCOUT.format("")})
    assert "scout.md names no model" in team.run(status=1)


def test_given_files_are_committed_so_that_edits_to_them_show(lab):
    lab.write({"check.py": "one\n", "data/a.txt": "a\n"})
    lab.scenario["harness"] = {
        "tests": {"kind": "files", "files": {"tests/check.py": "check.py", "d": "data"}}
    }
    lab.one_cell(harness=["tests"])
    lab.agent(
        'test -z "$(git status --short)" && git log -1 -- d/a.txt | grep -q commit && echo two >> tests/check.py'
    )
    lab.validator('return {"ruled": True, "delivered": True, "touched": run.touched, "given": run.given}')
    lab.run()
    assert lab.row()["metrics"]["touched"] == ["tests/check.py"]
    assert lab.row()["metrics"]["given"] == ["d/a.txt", "tests/check.py"]


@pytest.mark.parametrize(
    ("destination", "message"),
    [
        ("app.py", "would replace"),
        ("../x", "leaves the tree"),
        (".git/hooks/x", "leaves the tree"),
        ("out/x", "not a real folder"),
    ],
)
def test_given_files_never_replace_a_file_or_leave_the_tree(lab, destination, message):
    (lab.repo / "out").symlink_to(lab.root)
    lab.commit({})
    lab.scenario["harness"] = {"f": {"kind": "files", "files": {destination: "rule.md"}}}
    lab.one_cell(harness=["f"])
    assert message in lab.run(status=1)
    assert lab.paid == 0 and not git(lab.repo, "status", "--short")
