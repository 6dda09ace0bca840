"""Whatever state the agent leaves its tree in, the run is a result, and says what its patch lacks."""

import os
import subprocess
import sys

import pytest

from tests.agents.bench import skill
from tests.conftest import program

EDIT = "echo 'a = 2' > app.py"
READ_SKILLS = """\
files = {str(p.relative_to(run.skills)): p.read_text() for p in run.skills.rglob("*") if p.is_file()}
files.pop("notes/SKILL.md")
return {"ruled": True, "delivered": True, "touched": run.touched, "skills": files}"""


def nest(name, depth):
    steps = f"[(os.mkdir('{name}'), os.chdir('{name}')) for _ in range({depth})]"
    return f"{sys.executable} -c \"import os; {steps}; open('bottom', 'w')\""


def run_as_an_ordinary_user(lab):
    """Root gives up its right to pass over permissions."""
    lab.save()
    powerless = (
        [] if os.geteuid() else [program("setpriv"), "--bounding-set=-dac_override,-dac_read_search,-fowner"]
    )
    argv = [*powerless, sys.executable, "-m", "trysquare", "run", lab.path, "-o", lab.output]
    done = subprocess.run(argv, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("script", "is_left_out"),
    [
        pytest.param("chmod 000 .", False, id="unreadable root"),
        pytest.param("chmod 000 app.py . ", False, id="unreadable file"),
        pytest.param("chmod -R a-w .", False, id="read-only tree"),
        pytest.param("chmod 000 ..", False, id="unreadable parent"),
        pytest.param("mkdir -p x/y; chmod 000 x/y x", False, id="unreadable folders"),
        pytest.param(nest("n" * 200, 30), True, id="past PATH_MAX"),
        pytest.param(nest("d", 1200), True, id="1,200 folders"),
        pytest.param(f"(cd $TMPDIR; {nest('d', 3000)}; chmod 000 d)", False, id="deep in TMPDIR"),
        pytest.param(f"(cd .git; {nest('d', 1200)})", False, id="deep in .git"),
    ],
)
def test_a_tree_that_is_hard_to_read_gives_a_result_and_a_clean_workdir(lab, script, is_left_out):
    lab.agent(f'test "$(ls)" = app.py && test -w . && {EDIT}; {script}')
    lab.one_cell()
    lab.scenario["protocol"] |= {"repetitions": 2, "concurrency": 1, "attempts": 3}
    run_as_an_ordinary_user(lab)
    assert [row["metrics"]["touched"] for row in lab.rows] == [["app.py"], ["app.py"]]
    assert lab.paid == 2
    assert list((lab.workdir / "launches").iterdir()) == []
    assert ("no validator saw" in lab.synthesis) is is_left_out


def test_a_deep_tree_that_a_killed_launch_left_is_cleared(lab):
    (left := lab.workdir / "launches/0123456789").mkdir(parents=True)
    left.with_suffix(".lock").touch()
    subprocess.run(nest("d", 1200), shell=True, cwd=left, check=True)
    lab.run()
    assert list((lab.workdir / "launches").iterdir()) == []


def test_claude_codes_bookkeeping_is_not_work_and_its_settings_are(lab):
    lab.commit({".gitignore": "!.claude/**\n", ".claude/checkpoints/ours.md": "tracked\n"})
    lab.agent(
        "git worktree add -q .claude/worktrees/agent-a1; mkdir -p sub/.claude/worktrees/b\n"
        "touch sub/.claude/worktrees/b/x .claude/scheduled_tasks.lock .claude/settings.json\n"
        "echo edit >> .claude/checkpoints/ours.md"
    )
    lab.one_cell()
    lab.run()
    assert lab.row()["metrics"]["touched"] == [".claude/checkpoints/ours.md", ".claude/settings.json"]
    assert lab.configuration()["ignored"] == [".claude/scheduled_tasks.lock", ".claude/worktrees/", "sub/"]


def with_a_library(lab, once, script):
    lab.commit({".gitignore": "deps/\n"})
    made = "mkdir -p deps/__pycache__; echo 1 > deps/lib.py; echo 1 > deps/__pycache__/lib.pyc"
    lab.write({"setup.sh": f"#!/bin/sh\n{made}; mktemp deps/XXXXXX\n"})
    lab.scenario["task"] |= {"setup": "setup.sh", "setup_once": once}
    lab.agent(script)
    lab.one_cell()
    lab.run()


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("script", ["echo 2 > deps/lib.py", "rm deps/lib.py", "chmod +x deps/lib.py"])
def test_a_change_to_an_ignored_file_that_setup_made_is_said(lab, once, script):
    with_a_library(lab, once, script)
    assert lab.configuration()["ignored"] == ["deps/"]
    assert lab.row()["left_out"] == ["deps/lib.py"]
    assert "no validator saw" in lab.synthesis


@pytest.mark.parametrize("once", [False, True])
def test_using_what_setup_made_is_no_change(lab, once):
    with_a_library(lab, once, "cat deps/lib.py; ln deps/lib.py ../link; echo 2 > deps/__pycache__/lib.pyc")
    assert "left_out" not in lab.row()
    assert "no validator saw" not in lab.synthesis


def with_a_skill(lab):
    lab.write({"notes/SKILL.md": skill("notes"), "notes/log.md": "1\n", "notes/old.md": "old\n"})
    lab.scenario["harness"] = {"skills": {"paths": ["notes"]}}
    lab.one_cell(harness=["skills"])
    lab.validator(READ_SKILLS)


@pytest.mark.parametrize("ignores", ["", ".agents/\n", "*.txt\n"])
@pytest.mark.parametrize("folder", [".agents/skills/notes", "../skills/notes"])
def test_what_a_skill_writes_in_its_folder_is_under_skills_and_not_touched(lab, folder, ignores):
    with_a_skill(lab)
    lab.commit({".gitignore": ignores})
    lab.agent(f"{EDIT}; cd {folder}; mkdir out; echo new > out/plan.txt; echo 2 >> log.md; rm old.md")
    lab.run()
    live = lab.row()["metrics"]
    lab.replay("--rescore")
    assert live["skills"] == {"notes/log.md": "1\n2\n", "notes/out/plan.txt": "new\n"}
    assert live["touched"] == ["app.py"]
    assert lab.row()["metrics"] == live


def test_a_skill_that_the_agent_writes_beside_the_cells_is_its_work(lab):
    with_a_skill(lab)
    lab.agent("mkdir .agents/skills/notes-2; touch .agents/skills/notes-2/SKILL.md")
    lab.run()
    assert lab.row()["metrics"]["touched"] == [".agents/skills/notes-2/SKILL.md"]


def test_a_judge_is_not_shown_what_a_skill_wrote_under_pi(lab):
    with_a_skill(lab)
    step = f'[[step]]\nbash = "{EDIT}; echo new > .pi/skills/notes/plan.txt"\n'
    lab.write({"script.toml": step})
    model = {"provider": "scripted", "model": "m"}
    lab.scenario["agent"] = model | {"thinking": "off", "script": "script.toml"}
    judge = {"mode": "judge", "rubric": "Is it tidy?", "pieces": ["diff"], "metrics": ["tidy"]}
    lab.scenario["validation"].append(judge | model)
    lab.run()
    shown = (lab.run_folder() / "validation/judge/session.jsonl").read_text()
    assert lab.row()["metrics"]["skills"]["notes/plan.txt"] == "new\n"
    assert "+a = 2" in shown
    assert "plan.txt" not in shown
