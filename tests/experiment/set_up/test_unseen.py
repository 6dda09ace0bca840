"""The warning for a change that the agent cannot see."""

import json

import pytest

from tests.experiment.set_up.conftest import move_today
from tests.lab import git


def plan_for(lab, agent, before, after):
    lab.scenario["agent"] = {"name": agent, "provider": "scripted", "model": "m", "thinking": "off"}
    lab.commit(before, tag="before")
    move_today(lab, after)
    lab.scenario["variants"]["base"]["agent_files"] = "before"
    return lab.run("--dry-run")


def test_it_is_in_the_plan_and_beside_the_finding(team):
    git(team.repo, "tag", "before")
    move_today(team, {".mcp.json": "{}"})
    team.scenario["variants"]["base"]["agent_files"] = "before"
    warning = "In rule: command does not load .mcp.json, and nothing else differs from base."
    assert f"! {warning}" in team.run("--dry-run")
    team.run()
    assert warning in team.synthesis


@pytest.mark.parametrize(
    ("agent", "before", "changed"),
    [
        ("pi", {}, ".mcp.json"),
        ("pi", {}, "CLAUDE.md"),
        ("pi", {}, "sub/AGENTS.md"),
        ("codex", {}, ".claude/skills/a/SKILL.md"),
        ("codex", {"AGENTS.override.md": "Over."}, "AGENTS.md"),
        ("claude-code", {"CLAUDE.md": "Own."}, "AGENTS.md"),
    ],
)
def test_a_file_that_the_agent_does_not_load_is_named(team, agent, before, changed):
    assert f"! In rule: {agent} does not load {changed}," in plan_for(
        team, agent, before, {changed: "changed"}
    )


@pytest.mark.parametrize(
    ("agent", "before", "changed"),
    [
        ("pi", {".mcp.json": "{}"}, "AGENTS.md"),
        ("pi", {".pi/settings.json": '{"skills": ["../.claude/skills"]}'}, ".claude/skills/a/SKILL.md"),
        ("codex", {".codex/config.toml": 'model_instructions_file = "../base.md"'}, "base.md"),
        ("claude-code", {"CLAUDE.md": "@AGENTS.md"}, "AGENTS.md"),
        ("claude-code", {}, ".mcp.json"),
    ],
)
def test_a_file_that_it_loads_raises_no_warning(team, agent, before, changed):
    assert "!" not in plan_for(team, agent, before, {changed: "changed"})


@pytest.mark.parametrize("file", [".mcp.json", "AGENTS.md", ".pi/skills/a/SKILL.md"])
def test_a_brick_that_pi_would_not_load_is_named(lab, file):
    lab.scenario["agent"] = {"provider": "scripted", "model": "m", "thinking": "off"}
    lab.scenario["harness"] = {"extra": {"files": {file: "rule.md"}}}
    lab.scenario["variants"]["rule"] = {"harness": ["extra"]}
    assert f"! In rule: pi does not load {file}, and nothing else differs" in lab.run("--dry-run")


def test_a_hooks_script_that_is_not_taken_is_named(team):
    hook = {"type": "command", "command": 'sh "$CLAUDE_PROJECT_DIR"/hook.sh'}
    settings = json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}})
    planned = plan_for(team, "claude-code", {}, {".claude/settings.json": settings})
    assert "! In rule: .claude/settings.json runs hook.sh" in planned
    team.scenario["variants"]["rule"]["agent_files"] = {"ref": "today", "also": ["hook.sh", "scirpts/**"]}
    planned = team.run("--dry-run")
    assert "runs hook.sh" not in planned
    assert '"scirpts/**" in `also` matches nothing in today' in planned


def test_an_import_that_replaces_code_is_named(team):
    planned = plan_for(team, "claude-code", {}, {"CLAUDE.md": "See @app.py and @sub/AGENTS.md"})
    assert "! In rule: an import puts the source's app.py in the place of the starting commit's" in planned
