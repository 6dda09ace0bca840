"""The plan asks about a `version` that stayed behind when the agent's `name` was changed."""

import pytest

from trysquare.agents.registry import AGENTS

PI, CLAUDE_CODE, CODEX = (AGENTS[name].default_version for name in ("pi", "claude-code", "codex"))


def plan(lab, name, version):
    lab.scenario["agent"] = {"name": name, "version": version, "provider": "scripted", "model": "m"}
    lab.scenario["agent"]["thinking"] = "low"
    return lab.run("--dry-run").output


@pytest.mark.parametrize(
    ("name", "version", "owner", "own"),
    [
        ("claude-code", PI, "pi", CLAUDE_CODE),
        ("codex", "1.9.2", "pi", CODEX),
        ("pi", CLAUDE_CODE, "claude-code", PI),
        ("claude-code", CODEX, "codex", CLAUDE_CODE),
    ],
)
def test_the_plan_asks_about_another_agents_version(lab, name, version, owner, own):
    said = plan(lab, name, version)
    assert f"agent.version is {version}: is that {owner}'s version?" in said
    assert f'For {name}, write version = "{own}"' in said


@pytest.mark.parametrize(("name", "version"), [("pi", PI), ("claude-code", "2.0.1"), ("codex", "7.0.0")])
def test_the_plan_takes_any_other_version_as_meant(lab, name, version):
    assert "agent.version" not in plan(lab, name, version)
