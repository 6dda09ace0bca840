"""What takes effect from `agent_files`, through each real agent. The etalon holds older versions of it all."""

import json
import sys
from pathlib import Path

import pytest

from tests.agents.bench import ALL, BUILT_IN, among, skill
from tests.agents.test_requests import marks
from tests.lab import git, write
from tests.provider import in_turn

SERVER = Path(__file__).with_name("small_mcp_server.py").read_text()
PI_HOOK = """export default (pi) => pi.on("before_agent_start", (event) => (
    {{systemPrompt: event.systemPrompt + " mark-{age}hook"}}));"""
SUPPORTED = {
    "pi": {"context", "skill", "hook", "server"},
    "claude-code": {"context", "nested", "import", "rule", "skill", "command", "hook", "subagent", "server"},
    "codex": {"context", "skill", "hook", "subagent", "server"},
    "command": {"context"},
}


def set_up_of(agent, age):
    """Each file shows in a request by a mark that tells its age."""
    hooks = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "sh tools/hook.sh"}]}]}}
    server = {"command": sys.executable, "args": ["tools/server.py"]}
    shared = {
        "tools/hook.sh": f"echo mark-{age}hook\n",
        "tools/server.py": SERVER.replace("MARK", f"mark-{age}server"),
    }
    context = {"AGENTS.md": f"mark-{age}context\n", "sub/AGENTS.md": f"mark-{age}nested\n"}
    its_skill = {f"skills/mark-{age}skill/SKILL.md": skill(f"mark-{age}skill")}
    if agent == "claude-code":
        context = {
            "CLAUDE.md": f"mark-{age}context @docs/style.md @docs/removed.md @~/private.md @../../../../private.md\n",
            "sub/CLAUDE.md": f"mark-{age}nested\n",
            "docs/style.md": f"mark-{age}import\n",
            ".mcp.json": json.dumps({"mcpServers": {"ours": server}}),
        }
        folder, own = (
            ".claude",
            {
                "settings.json": json.dumps(hooks | {"model": "claude-haiku-4-5", "effortLevel": "high"}),
                f"rules/{age}.md": f"mark-{age}rule\n",
                f"commands/mark-{age}command.md": "Helps.\n",
                f"agents/{age}.md": skill(f"mark-{age}subagent"),
            },
        )
    elif agent == "codex":
        folder, own = (
            ".codex",
            {
                "config.toml": 'model = "other"\nmodel_reasoning_effort = "high"\n[mcp_servers.ours]\nrequired = true\n'
                f'command = "{sys.executable}"\nargs = ["tools/server.py"]\n',
                "hooks.json": json.dumps(hooks),
                f"agents/{age}.toml": f'name = "{age}"\ndescription = "mark-{age}subagent"\ndeveloper_instructions = "Help."\n',
            },
        )
    else:
        folder, own = (
            ".pi",
            {
                "settings.json": '{"defaultModel": "other", "defaultThinkingLevel": "high"}',
                f"extensions/{age}.js": PI_HOOK.format(age=age),
                "mcp.json": json.dumps({"mcpServers": {"ours": server | {"exposure": "direct"}}}),
            },
        )
    skills = ".claude" if agent == "claude-code" else ".agents"
    placed = {f"{folder}/{name}": text for name, text in own.items()}
    return shared | context | placed | {f"{skills}/{name}": text for name, text in its_skill.items()}


def branch_off(lab, files):
    git(lab.repo, "rm", "-qr", ".")
    lab.commit(files, tag=None)


@among(ALL)
def test_todays_set_up_takes_effect_and_the_etalons_does_not(agent, lab, provider, home):
    stale = {"docs/removed.md": "mark-oldremoved", "CLAUDE.local.md": "mark-oldlocal", "sub/lib.py": "pass\n"}
    lab.commit(set_up_of(agent, "old") | stale)
    branch_off(lab, set_up_of(agent, "new") | {"CLAUDE.local.md": "mark-personal"})
    write(home, {"private.md": "mark-personal", ".agents/skills/mark-mine/SKILL.md": skill("mark-mine")})
    write(lab.workdir, {"private.md": "mark-personal", "launches/private.md": "mark-personal"})
    lab.scenario["variants"] = {
        "base": {"agent_files": {"ref": "main", "also": ["tools/"]}},
        "none": {"agent_files": False, "prompt": "Second."},
    }
    # Claude Code looks into a folder when its own tool reads a file there.
    read = {"tool": "Read", "arguments": {"file_path": "sub/lib.py"}}
    provider.reply = in_turn(read if agent == "claude-code" else {"bash": "cd sub; cat lib.py"})
    lab.run()
    assert marks(provider) == {f"mark-new{kind}" for kind in SUPPORTED[agent]}
    assert marks(provider, "Second.") == set()
    assert [row["metrics"]["touched"] for row in lab.rows] == [[], []]
    assert {asked.body["model"] for asked in provider.requests} == {lab.scenario["agent"]["model"]}


@among(BUILT_IN)
def test_links_between_agents_folders_load_as_they_do_for_a_user(agent, lab, provider):
    lab.commit({"CLAUDE.md": "mark-old", ".claude/skills/mark-old/SKILL.md": skill("mark-old")})
    branch_off(lab, {"AGENTS.md": "mark-once", "shared/mark-skill/SKILL.md": skill("mark-skill")})
    (lab.repo / "CLAUDE.md").symlink_to("AGENTS.md")
    for folder in (".claude", ".agents"):
        (lab.repo / folder).mkdir(exist_ok=True)
        (lab.repo / folder / "skills").symlink_to("../shared")
    lab.commit({}, tag=None)
    lab.write({"mark-brick/SKILL.md": skill("mark-brick")})
    lab.scenario["harness"] = {"skills": {"paths": ["mark-brick"]}}
    lab.one_cell(agent_files="main", harness=["skills"])
    provider.reply = in_turn({"bash": "git status --short | sed s/^/mark-/ | tr -c a-z- x"})
    lab.run()
    assert marks(provider) == {"mark-once", "mark-skill", "mark-brick"}
    assert provider.requests[0].text.count("mark-once") == 1
    assert lab.row()["metrics"]["touched"] == []


@pytest.mark.slow
@among(["claude-code"])
def test_claude_code_reads_agents_md_only_without_a_claude_md(agent, lab, provider):
    fallback = {"AGENTS.md": "mark-agents", "sub/AGENTS.md": "mark-nested", "sub/lib.py": "pass\n"}
    lab.commit(fallback)
    lab.commit({"CLAUDE.md": "mark-claude"}, tag="both")
    lab.scenario["variants"] = {
        "base": {"agent_files": "v1"},
        "both": {"agent_files": "both", "prompt": "Second."},
    }
    provider.reply = in_turn({"tool": "Read", "arguments": {"file_path": "sub/lib.py"}})
    lab.run()
    assert marks(provider) == {"mark-agents", "mark-nested"}
    assert marks(provider, "Second.") == {"mark-claude"}
