"""The skills that a run really used, as each real agent's session shows them."""

import re

from tests.agents.bench import BUILT_IN, among, skill
from tests.provider import in_turn

SKILLS = ("tidy", "unused")
VALIDATOR = "return {'ruled': True, 'delivered': True, 'used': ' '.join(run.skills_used)}"


def load(agent, name, offered):
    """The call with which that agent's instructions tell a model to load a skill."""
    if agent == "claude-code":
        return {"tool": "Skill", "arguments": {"skill": name}}
    if agent == "codex":
        root = re.search(r"`([^`]*/\.agents/skills)`", offered)[1]
        return {"bash": f"sed -n 1,99p {root}/{name}/SKILL.md"}
    root = re.search(r"<location>([^<]*)/tidy/SKILL\.md", offered)[1]
    return {"tool": "read", "arguments": {"path": f"{root}/{name}/SKILL.md"}}


@among(BUILT_IN)
def test_a_skill_counts_once_it_is_loaded_by_the_agent_or_the_prompt(agent, lab, provider):
    lab.write({f"{name}/SKILL.md": skill(name) for name in SKILLS})
    lab.scenario["harness"] = {"skills": {"paths": list(SKILLS)}}
    call = {"pi": "/skill:tidy", "claude-code": "/tidy", "codex": "$tidy"}[agent]
    prompts = {"base": "Do it.", "chooses": "CHOOSE", "told": f"{call} the code"}
    lab.scenario["variants"] = {
        cell: {"harness": ["skills"], "prompt": text} for cell, text in prompts.items()
    }
    lab.validator(VALIDATOR)

    def reply(asked):
        names = ("missing", "tidy", "tidy") if "CHOOSE" in asked.text else ()
        return in_turn(*(load(agent, name, asked.text) for name in names))(asked)

    provider.reply = reply
    lab.run()
    assert {row["cell"]: row["metrics"]["used"] for row in lab.rows} == {
        "base": "",
        "chooses": "tidy",
        "told": "tidy",
    }
    assert any("CHOOSE" in asked.text and "Body of tidy." in asked.text for asked in provider.requests)


def test_a_command_agent_tells_its_skills_in_its_report(lab):
    usage = '"usage": {"input": 9, "output": 9, "turns": 1}'
    lab.agent(f"""grep -qs RULE AGENTS.md && echo '{{{usage}, "skills": ["tidy"]}}' && exit""")
    lab.validator(VALIDATOR)
    lab.run(status=1)
    assert lab.row("rule")["metrics"]["used"] == "tidy"
    assert 'Give its report "skills"' in lab.row("base")["detail"]
