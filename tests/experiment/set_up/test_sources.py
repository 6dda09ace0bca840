"""What `agent_files` takes from a ref or a folder, and what the agent then finds."""

import pytest

from tests.experiment.set_up.conftest import move_today, seen
from tests.lab import git, make_repository, write
from tests.solved_lab import shell_lab
from trysquare.archive.matrix import Matrix
from trysquare.site.changes import changes

TODAY = {"AGENTS.md": "RULE", "sub/AGENTS.md": "new", "hook.sh": "old", "app.py": "a = 1"}


def take(lab, **source):
    lab.scenario["variants"]["rule"]["agent_files"] = source


@pytest.mark.smoke
def test_a_branch_replaces_the_etalons_files_and_no_other(team):
    launched = team.run()
    assert seen(team) == TODAY
    assert seen(team, "base") == {"hook.sh": "old", "app.py": "a = 1"}
    assert team.row("rule")["metrics"]["touched"] == ["seen.txt"]
    commit = git(team.repo, "rev-parse", "today")
    assert f"agent files of rule: from today at {commit[:10]}" in launched
    assert team.json("inputs/cells/rule/arm.json")["settings"]["agent_files"]["commit"] == commit


def test_the_task_and_a_preset_can_name_the_source(team):
    team.scenario["task"]["agent_files"] = "today"
    team.scenario["presets"] = {"bare": {"agent_files": False}}
    team.scenario["variants"] = {"base": {"use": ["bare"]}, "rule": {}}
    team.run()
    assert seen(team) == TODAY
    assert "AGENTS.md" not in seen(team, "base")


def test_the_agents_edits_to_them_are_its_work(team):
    team.agent("touch seen.txt; [ -e sub ] && echo more >> AGENTS.md && rm sub/AGENTS.md")
    team.run()
    assert team.row("rule")["metrics"]["touched"] == ["AGENTS.md", "seen.txt", "sub/AGENTS.md"]
    assert " RULE\n+more\n" in (team.run_folder("rule") / "diff.patch").read_text()


def test_a_context_and_a_brick_apply_on_top(team):
    team.write({"mine.md": "given\n"})
    team.scenario["harness"] = {"own": {"files": {"sub/AGENTS.md": "mine.md"}}}
    team.scenario["variants"]["rule"] |= {"context": {"text": "on top\n"}, "harness": ["own"]}
    team.run()
    assert seen(team) == TODAY | {"AGENTS.md": "on top", "sub/AGENTS.md": "given"}


def test_a_folder_gives_what_git_tracks_or_would_add(team):
    (team.repo / "sub/AGENTS.md").unlink()
    edits = {"AGENTS.md": "edited\n", "new/AGENTS.md": "untracked\n", "vendor/AGENTS.md": "ignored\n"}
    write(team.repo, edits | {".gitignore": "vendor\n"})
    take(team, folder="../../repo", also=["hook.sh"])
    team.run()
    assert seen(team) == {
        "AGENTS.md": "edited",
        "new/AGENTS.md": "untracked",
        "hook.sh": "new",
        "app.py": "a = 1",
    }


def test_a_folder_need_not_be_in_a_repository(team):
    team.write({"draft/AGENTS.md": "draft\n"})
    take(team, folder="draft")
    team.run()
    assert seen(team)["AGENTS.md"] == "draft"


@pytest.mark.parametrize(("also", "expected"), [("*.md", None), ("CLAUDE.local.md", "mine")])
def test_a_personal_file_comes_only_by_its_name(team, also, expected):
    write(team.repo, {"CLAUDE.local.md": "mine\n", ".gitignore": "CLAUDE.local.md\n" if expected else ""})
    take(team, folder="../../repo", also=[also])
    team.run()
    assert seen(team).get("CLAUDE.local.md") == expected


@pytest.mark.parametrize("source", [{"ref": "today"}, {"folder": "../../repo"}])
def test_a_link_is_followed_inside_the_source_only(team, source):
    write(team.root, {"outside.md": "private\n"})
    targets = {"AGENTS.md": "docs/rules.md", "a/AGENTS.md": "../../outside.md", "b/AGENTS.md": "AGENTS.md"}
    for name, target in (targets | {"c/AGENTS.md": team.root / "outside.md", "d/AGENTS.md": ".."}).items():
        (team.repo / name).parent.mkdir(exist_ok=True)
        (team.repo / name).unlink(missing_ok=True)
        (team.repo / name).symlink_to(target)
    move_today(team, {"docs/rules.md": "linked\n"})
    take(team, **source)
    assert "! In rule: the link a/AGENTS.md leads to no file inside" in team.run()
    assert seen(team) == TODAY | {"AGENTS.md": "linked", "docs/rules.md": "linked"}
    assert not [path for path in team.matrix.rglob("*") if path.is_symlink()]


def test_a_repository_that_is_a_url_is_fetched_for_a_launch_only(team):
    team.config["repos"]["app"] = team.repo.as_uri()
    take(team, ref="origin/today")
    assert "which a dry run does not fetch" in team.run("--dry-run")
    assert not team.workdir.exists()
    team.run()
    assert seen(team) == TODAY
    move_today(team, {"AGENTS.md": "changed\n"})
    assert "the agent file AGENTS.md changed" in team.run("--resume", status=1)


def test_the_experiments_inside_the_source_are_no_set_up(team, tmp_path_factory):
    team.config["defaults"]["workdir"] = str(tmp_path_factory.mktemp("work"))
    team.write({"brick/AGENTS.md": "a brick\n"})
    write(team.root, {"AGENTS.md": "RULE\n", ".gitignore": "/repo\n/paid\n"})
    git(team.root, "init", "-q")
    take(team, folder="../..", also=["*.md"])
    team.run()
    assert "0 runs to perform" in team.run("--resume")
    assert seen(team) == {"AGENTS.md": "RULE", "hook.sh": "old", "app.py": "a = 1"}
    assert not list(team.matrix.rglob("AGENTS.md"))


@pytest.mark.parametrize("solution", ["fix", "fix.patch"])
def test_no_solution_and_no_test_comes_in(team, solution):
    git(team.repo, "checkout", "-q", "--detach", "v1")
    team.commit({"app.py": "solved\n", "tests/test_app.py": "hidden\n", "docs/fix.md": "solved\n"}, tag="fix")
    team.write({"fix.patch": git(team.repo, "diff", "v1", "fix") + "\n"})
    (team.repo / "linked").mkdir()
    (team.repo / "linked/AGENTS.md").symlink_to("../docs/fix.md")
    move_today(team, {"AGENTS.md": "RULE\n", "hook.sh": "new\n", "tests/test_renamed.py": "hidden\n"})
    team.scenario["task"]["solution"] = solution
    take(team, ref="today", also=["**"])
    assert "the starting commit's version of app.py, docs/fix.md, tests/test_app.py" in team.run()
    assert not {"solved", "hidden"} & set(seen(team).values())
    assert seen(team)["app.py"] == "a = 1"
    assert seen(team)["hook.sh"] == "new"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("toady", 'has no ref "toady". Did you mean "today"?'),
        ("../..", 'For a folder, write { folder = "../.." }'),
        ("--all", 'has no ref "--all"'),
        ("bare", "bare has no file that configures command, such as AGENTS.md. It has .mcp.json"),
        ({"folder": "nowhere"}, "nowhere is not a folder"),
    ],
)
def test_a_source_that_cannot_be_used_is_refused_before_anything_is_spent(team, source, message):
    git(team.repo, "rm", "-qr", ".")
    team.commit({".mcp.json": "{}"}, tag="bare")
    team.scenario["variants"]["rule"]["agent_files"] = source
    assert message in team.run(status=1)
    assert team.paid == 0


def test_an_audit_starts_from_the_same_trees(team):
    team.validator('return {"ruled": (run.repo / "AGENTS.md").exists(), "delivered": True}')
    team.run()
    git(team.repo, "branch", "-D", "today")
    team.cli("parity", team.matrix, "--scenario", team.path)


def test_a_submodule_is_left_alone_in_the_etalon_and_refused_in_a_ref(team):
    make_repository(team.root / "library", {"AGENTS.md": "theirs\n"})
    git(team.repo, "submodule", "add", "-q", team.root / "library", "vendor")
    team.commit({})
    team.run()
    assert seen(team)["vendor/AGENTS.md"] == "theirs"
    take(team, ref="main", also=["vendor"])
    assert "vendor is a submodule" in team.run(status=1)
    take(team, folder="../../repo", also=["vendor"])
    write(team.repo, {"vendor/AGENTS.md": "edited\n"})
    team.run("--overwrite", "rule")
    assert seen(team)["vendor/AGENTS.md"] == "edited"


def test_two_sources_with_the_same_files_are_refused(team):
    team.scenario["variants"]["base"]["agent_files"] = {"folder": "../../repo"}
    assert '"base" and "rule" have the same agent files' in team.run(status=1)


def test_a_task_is_checked_on_the_etalons_own_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lab = shell_lab(tmp_path)
    lab.commit({"AGENTS.md": "RULE\n"}, tag="today")
    lab.scenario["variants"] = {"base": {"agent_files": {"ref": "today", "also": ["run.sh", "calc.py"]}}}
    lab.agent("true")
    lab.run()
    assert lab.row()["metrics"]["solved"] is False


def test_a_rule_added_to_no_agent_files_is_the_only_change_shown(lab):
    for cell in lab.scenario["variants"].values():
        cell["agent_files"] = False
    assert "agent files of rule: none from the repository" in lab.run()
    (change,) = changes(Matrix.open(lab.matrix), "rule", "base")
    assert change.names == ["AGENTS.md"]
