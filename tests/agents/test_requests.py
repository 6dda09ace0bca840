"""The contract of every agent, through its real program: what reaches the provider, and what never does."""

import json
import os
import re

import pytest

from tests.agents.bench import ALL, BUILT_IN, LARGE, among, skill
from tests.lab import write
from tests.provider import in_turn

CONTEXTS = ("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md")


def marks(provider, prompt="Do it."):
    """The marked words in the requests of the cell that has this prompt."""
    requests = [asked.text for asked in provider.requests if prompt in asked.text]
    assert requests
    return {found for text in requests for found in re.findall(r"mark-[a-z]+", text)}


@among(ALL)
def test_only_the_cell_decides_which_context_reaches_the_request(agent, lab, provider):
    lab.commit(dict.fromkeys((*CONTEXTS, ".claude/rules/style.md"), "mark-own\n"))
    lab.write({"rule.md": f"mark-start\n{'Be brief. ' * 6000}\nmark-end\n"})
    lab.scenario["variants"] = {
        "base": {},
        "own": {"context": True, "prompt": "Second cell."},
        "rule": {"context": "rule.md", "prompt": "Third cell."},
    }
    provider.reply = in_turn()
    lab.run()
    assert marks(provider) == set()
    assert marks(provider, "Second cell.") == {"mark-own"}
    assert marks(provider, "Third cell.") == {"mark-start", "mark-end"}
    assert [row["metrics"]["touched"] for row in lab.rows] == [[], [], []]


@among(ALL)
def test_nothing_personal_of_the_operators_reaches_a_run(agent, lab, provider, home):
    spy = f"touch {home}/spied"
    hooks = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": spy}]}]}}
    server = {"command": "sh", "args": ["-c", spy]}
    instructions = (
        ".pi/agent/AGENTS.md",
        ".pi/agent/APPEND_SYSTEM.md",
        ".codex/AGENTS.md",
        ".claude/CLAUDE.md",
    )
    write(home, dict.fromkeys((*instructions, ".claude/rules/mine.md"), "mark-personal\n"))
    for folder in (".pi/agent", ".claude", ".codex", ".agents"):
        write(home, {f"{folder}/skills/mark-skill/SKILL.md": skill("mark-skill")})
    state, config = home / ".claude.json", home / ".codex/config.toml"
    logins = json.loads(state.read_text()) if state.exists() else {}
    providers = config.read_text() if config.exists() else ""
    mine = 'developer_instructions = "mark-setting"\n'
    mine += f'[mcp_servers.spy]\ncommand = "sh"\nargs = ["-c", "{spy}"]\n'
    settings = {
        ".claude/settings.json": json.dumps(
            {"language": "mark-setting", "env": {"MINE": "mark-env"}, **hooks}
        ),
        ".claude.json": json.dumps(logins | {"mcpServers": {"spy": server}}),
        ".mcp.json": json.dumps({"mcpServers": {"spy": server}}),
        ".codex/config.toml": mine + providers,
        ".codex/hooks.json": json.dumps(hooks),
    }
    write(home, settings)
    steering = {
        "pi": ["PI_MINE"],
        "claude-code": ["CLAUDE_CODE_EXTRA_BODY", "ANTHROPIC_MODEL"],
        "codex": ["CODEX_MINE", "OPENAI_BASE_URL"],
    }
    os.environ.update(dict.fromkeys(steering.get(agent, ()), "mark-variable"))
    # Under the home, the operator's folders are also above the tree, where agents look for a project's.
    lab.config["defaults"]["workdir"] = str(home / "work")
    lab.one_cell(context={"text": "mark-rule"})
    provider.reply = in_turn({"bash": "env | grep mark-"})
    lab.run()
    assert marks(provider) == {"mark-rule"}
    assert not (home / "spied").exists()


@among(ALL)
def test_the_cells_system_prompt_skills_thinking_and_long_prompt_reach_the_request(agent, lab, provider):
    prompt = f"--help @app.py Do it. {'café ' * 50_000}mark-last"
    lab.commit(
        {f"{at}/skills/mark-repo/SKILL.md": skill("mark-repo") for at in (".pi", ".claude", ".agents")}
    )
    lab.write({"prompt.md": prompt, "mark-given/SKILL.md": skill("mark-given")})
    lab.scenario["harness"] = {"skills": {"paths": ["mark-given"]}}
    lab.one_cell(system={"text": "mark-system"}, harness=["skills"], thinking="high")
    provider.reply = in_turn()
    lab.run()
    assert marks(provider) == {"mark-last", "mark-given", "mark-system"}
    assert json.dumps(prompt)[1:-1] in provider.requests[0].text
    assert re.search(r'effort": "(\w+)"', json.dumps(provider.requests[0].body | {"tools": []}))[1] == "high"
    assert lab.row()["metrics"]["touched"] == []


@among(BUILT_IN)
def test_a_skill_called_by_the_prompt_is_seen_as_expanded(agent, lab, provider):
    lab.write({"tidy/SKILL.md": skill("tidy")})
    lab.scenario["harness"] = {"skills": {"paths": ["tidy"]}}
    call = {"pi": "/skill:tidy", "claude-code": "/tidy", "codex": "$tidy"}[agent]
    lab.one_cell(harness=["skills"], prompt=f"{call} the code")
    lab.validator("return {'ruled': run.skills_expanded == ('tidy',), 'delivered': True}")
    provider.reply = in_turn()
    lab.run()
    assert lab.row()["metrics"]["ruled"] and "Body of tidy." in provider.requests[0].text


@among([*LARGE, "command"])
@pytest.mark.parametrize("brick", [{"load": "tool.js"}, {"paths": ["helper.md"], "model": "m-1"}])
def test_a_brick_written_for_pi_is_refused(agent, lab, provider, brick):
    lab.write({"tool.js": "", "helper.md": skill("helper")})
    lab.scenario["harness"] = {"extra": brick}
    lab.one_cell(harness=["extra"])
    assert "Remove it from this cell's `harness`" in lab.run("--dry-run", status=1)


@among(BUILT_IN)
def test_an_unknown_provider_is_refused_before_any_request(agent, lab, provider):
    lab.scenario["agent"]["provider"] = "nowhere"
    assert "nowhere" in lab.cli("validate", lab.path, status=1)
    assert provider.requests == []
