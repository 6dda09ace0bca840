"""`trysquare preview`, through each real agent."""

import pytest

from tests.agents.bench import BUILT_IN, among, skill
from tests.lab import git
from trysquare.experiment.preview import FirstRequest, describe
from trysquare.scenario.arm import Arm, Settings


def three_cells(lab, agent):
    context = "CLAUDE.md" if agent == "claude-code" else "AGENTS.md"
    skills = ".claude/skills" if agent == "claude-code" else ".agents/skills"
    lab.commit({context: "Be brief.\nUse tabs.\n"})
    lab.commit({f"{skills}/release/SKILL.md": skill("release")}, tag="skilled")
    git(lab.repo, "checkout", "-q", "--detach", "v1")
    lab.commit({context: "Be brief.\nUse spaces.\nAlways run the tests.\n"}, tag="reworded")
    cells = {"base": "v1", "skill": "skilled", "rule": "reworded"}
    lab.scenario["variants"] = {cell: {"agent_files": ref} for cell, ref in cells.items()}


def blocks(lab, *flags):
    """The lines under each cell's name."""
    printed = lab.cli("preview", lab.path, *flags).output.split("\n\n")[1:]
    lines = ([" ".join(line.split()) for line in block.splitlines()] for block in printed)
    return {title: rest for title, *rest in lines}


@among(BUILT_IN)
def test_it_shows_the_skill_the_instructions_and_the_size_for_free(agent, lab, provider):
    three_cells(lab, agent)
    shown = blocks(lab)
    assert provider.requests == []
    assert not list(lab.output.glob("*_n*"))
    assert shown["base (the reference)"][0].startswith("size about ")
    _files, size, *with_skill = shown["skill, against base"]
    assert "tokens (+" in size
    assert with_skill == ["skills added release", "tools the same", "instructions the same"]
    _files, size, *with_rule = shown["rule, against base"]
    assert size.endswith(("tokens (+6)", "tokens (+7)"))
    assert with_rule[2:] == [
        "instructions 2 lines added, 1 removed",
        "- Use tabs.",
        "+ Use spaces.",
        "+ Always run the tests.",
    ]


@pytest.mark.slow
@among(["claude-code"])
def test_skills_are_found_in_the_wording_for_a_newer_model_too(agent, lab):
    three_cells(lab, agent)
    lab.scenario["agent"]["model"] = "rehearsal"
    assert blocks(lab)["skill, against base"][2:] == [
        "skills added release",
        "tools the same",
        "instructions the same",
    ]


@among(["pi"])
def test_a_long_change_is_cut_and_an_unseen_one_is_named(agent, lab, provider):
    lab.write({"rule.md": "".join(f"Rule {number}\x1b[2J\n" for number in range(40))})
    lab.scenario["harness"] = {"mcp": {"files": {".mcp.json": "rule.md"}}}
    lab.scenario["variants"] = {"base": {}, "rule": {"context": "rule.md"}, "mcp": {"harness": ["mcp"]}}
    shown = blocks(lab)
    assert shown["rule, against base"][-1].endswith("more lines, which --full shows")
    assert shown["mcp, against base"][1].startswith("request the same.")
    assert shown["mcp, against base"][2].startswith("! In mcp: pi does not load .mcp.json")
    assert r"+ Rule 39\x1b[2J" in blocks(lab, "--full")["rule, against base"]


@among(["command"])
def test_a_command_is_started_only_if_it_is_declared_scripted(agent, lab, provider):
    three_cells(lab, agent)
    lab.scenario["variants"].pop("skill")
    assert blocks(lab)["rule, against base"][0] == "files changed AGENTS.md"
    assert blocks(lab)["rule, against base"][1].startswith("not started")
    lab.scenario["agent"]["provider"] = "scripted"
    assert "+ Use spaces." in blocks(lab)["rule, against base"]
    assert provider.requests == []


def test_an_unknown_task_is_refused(lab):
    lab.scenario["tasks"] = {"first": {}}
    assert 'Did you mean "first"?' in lab.cli("preview", lab.path, "--task", "frist", status=1)


def test_it_shows_where_two_versions_word_a_long_line_and_a_tool_otherwise():
    settings = Settings(repo="r", etalon="v1", provider="p", model="m", thinking="off")
    old, new = Arm("old", None, settings, {}), Arm("new", None, settings, {})
    requests = {
        "old": FirstRequest("Mind this. " * 30 + "Use tabs.", {}, {"bash": "Runs.\nWaits."}, "1.0.0"),
        "new": FirstRequest("Mind this. " * 30 + "Use spaces.", {}, {"bash": "Runs.\nHurries."}, "2.0.0"),
    }
    brief = list(describe(new, old, requests, whole=False))
    assert brief[1].endswith("version 2.0.0, not 1.0.0")
    assert brief[-2].endswith("Use tabs.")
    assert brief[-1].endswith("Use spaces.")
    assert "    bash: + Hurries." in describe(new, old, requests, whole=True)
