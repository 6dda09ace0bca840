"""The real agents' versions: two in one matrix, one that does not exist, and one that is another agent's."""

from unittest import mock

import pytest

from tests.agents.bench import among
from tests.conftest import installing
from trysquare.agents import install
from trysquare.agents.claude import agent as claude
from trysquare.agents.pi import program as pi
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


EARLIER = {"pi": (pi.PACKAGE, "1.9.1"), "claude-code": (claude.PACKAGE, "2.1.348")}


@among(["pi", "claude-code"])
def test_two_real_versions_are_previewed_and_compared_in_one_matrix(agent, lab, provider):
    package, earlier = EARLIER[agent]
    with installing():
        install.package(package, earlier)
    today = AGENTS[agent].default_version
    lab.scenario["variants"] = {"base": {}, "old": {"version": earlier}}
    assert f"version {earlier}, not {today}" in lab.cli("preview", lab.path)
    lab.run()
    assert lab.configuration("old")["agent_version"] == earlier
    assert lab.json("verdicts.json")["gaps"]
    assert f"{agent} {today} and {earlier}" in lab.synthesis
    if agent == "claude-code":  # It says itself which version it is.
        assert f'"version":"{earlier}"' in next(lab.run_folder("old").rglob("*.jsonl")).read_text()


@among(["pi"])
def test_a_version_that_does_not_exist_is_refused_before_anything_is_spent(agent, lab, provider):
    lab.scenario["variants"]["new"] = {"version": "1.9.999"}
    real_npm = install.npm

    def npm(*words):
        with installing():
            return real_npm(*words)

    with mock.patch.object(install, "npm", npm):
        refused = lab.run(status=1)
        assert AGENTS[agent].latest_version() in refused
    assert f'version, in the cell "new": {pi.PACKAGE} has no version 1.9.999' in refused
    assert provider.requests == []
    assert not list(lab.output.glob("*_n*"))
