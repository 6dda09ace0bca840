"""What real repositories hold for their agents: imports, hooks, nested skills and links."""

import json

import pytest

from tests.agents.bench import ALL, BUILT_IN, among, skill
from tests.agents.test_requests import marks
from tests.lab import write
from tests.provider import in_turn

FOLDERS = {"pi": ".pi", "claude-code": ".claude", "codex": ".agents", "command": ".agents"}


def work_in_sub(agent, provider):
    """Claude Code looks into a folder when its own tool reads a file there."""
    read = {"tool": "Read", "arguments": {"file_path": "sub/lib.py"}}
    provider.reply = in_turn(
        read if agent == "claude-code" else {"bash": "cd sub; cat lib.py"}, {"bash": "true"}
    )


def give_skill(lab, name):
    lab.write({f"{name}/SKILL.md": skill(name)})
    lab.scenario["harness"] = {"skills": {"paths": [name]}}
    lab.one_cell(harness=["skills"])


@pytest.mark.slow
@among(["claude-code"])
def test_an_injected_context_brings_its_imports_and_no_other_context(agent, lab, provider):
    imported = {
        "docs/style.md": "mark-style @../sub/deep\\ one.md",
        "sub/deep one.md": "mark-deep @../docs/style.md",
        "AGENTS.md": "mark-agents",
        ".claude/rules/wanted.md": "mark-wanted",
    }
    others = (
        "CLAUDE.local.md",
        ".claude/CLAUDE.md",
        ".claude/rules/a/b.md",
        "shared/rule.md",
        "sub/CLAUDE.md",
    )
    lab.commit(imported | dict.fromkeys((*others, "sub/AGENTS.md", "sub/.claude/rules/c.md"), "mark-own"))
    (lab.repo / ".claude/rules/linked").symlink_to("../../shared")
    lab.commit({"sub/lib.py": "# mark-read"})
    text = "See @docs/style.md and @AGENTS.md\n\n- @./.claude/rules/wanted.md#top\n\nNot `cat @sub/CLAUDE.md `.\n"
    lab.one_cell(context={"text": text})
    work_in_sub(agent, provider)
    lab.run()
    assert marks(provider) == {"mark-style", "mark-deep", "mark-agents", "mark-wanted", "mark-read"}


@among(BUILT_IN)
@pytest.mark.parametrize(("link", "target"), [("AGENTS.md", "CLAUDE.md"), ("CLAUDE.md", "AGENTS.md")])
def test_an_injected_context_replaces_one_that_has_two_names(agent, lab, provider, link, target):
    (lab.repo / link).symlink_to(target)
    lab.commit({target: "mark-own"})
    lab.one_cell(context={"text": "mark-rule"})
    lab.run()
    assert marks(provider) == {"mark-rule"}


@among(BUILT_IN)
def test_the_skills_of_a_subfolder_do_not_reach_a_cell(agent, lab, provider):
    nested = {"sub/.claude/commands/mark-command.md": "Helps.", "sub/lib.py": "# mark-read"}
    for folder in (".claude", ".agents", ".codex", ".pi"):
        nested[f"sub/{folder}/skills/mark-nested/SKILL.md"] = skill("mark-nested")
        nested[f"sub/{folder}/skills/mark-given/SKILL.md"] = skill("mark-given").replace(
            "Helps", "mark-namesake"
        )
    lab.commit(nested)
    give_skill(lab, "mark-given")
    lab.scenario["variants"] = {
        "base": {},
        "own": {"context": True, "harness": ["skills"], "prompt": "Second."},
    }
    work_in_sub(agent, provider)
    lab.run()
    assert marks(provider) == {"mark-read"}
    assert marks(provider, "Second.") == {"mark-read", "mark-given"}


@pytest.mark.slow
@among(["codex"])
@pytest.mark.parametrize("file", ["hooks.json", "config.toml"])
def test_the_repositorys_hooks_run_and_the_operators_do_not(agent, lab, provider, home, file):
    def hooks(command):
        return json.dumps({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": command}]}]}})

    inline = '[[hooks.SessionStart]]\nhooks = [{type = "command", command = "echo mark-hook"}]\n'
    lab.commit({f".codex/{file}": hooks("echo mark-hook") if file == "hooks.json" else inline})
    write(home, {".codex/hooks.json": hooks("echo mark-personal")})
    lab.config["defaults"]["workdir"] = str(home / "work")
    lab.run()
    assert marks(provider) == {"mark-hook"}


@among(ALL)
@pytest.mark.parametrize("link", ["{}/skills", "{}"])
def test_a_skill_is_given_where_the_folder_of_skills_is_a_link(agent, lab, provider, link):
    path = lab.repo / link.format(FOLDERS[agent])
    if path.is_dir():
        path.rename(lab.repo / "shared")
    path.parent.mkdir(exist_ok=True)
    path.symlink_to("../shared/skills" if path.name == "skills" else "shared")
    lab.commit({"shared/skills/mark-repo/SKILL.md": skill("mark-repo")})
    give_skill(lab, "mark-given")
    provider.reply = in_turn({"bash": "git status --short | sed s/^/mark-/ | tr -c a-z- x"})
    lab.run()
    assert marks(provider) == {"mark-given"}
    assert lab.row()["metrics"]["touched"] == []
