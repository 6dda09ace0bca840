"""A cell is known by its bytes, and the archive holds them."""

import os
import shlex

import pytest

from tests.experiment.set_up.conftest import move_today, seen
from tests.lab import git, snapshot, write

KEY = "sk-made-up-7f3a91c2d4e5b6a8"


def test_a_branch_that_moves_costs_nothing(team):
    team.run()
    before = snapshot(team.matrix)
    move_today(team, {"app.py": "newer\n"})
    team.run("--resume")
    assert team.paid == 2
    assert snapshot(team.matrix) == before


@pytest.mark.parametrize(("file", "how"), [("sub/AGENTS.md", "changed"), ("more/AGENTS.md", "is new")])
def test_a_changed_file_is_refused_with_the_command_that_measures_again(team, file, how):
    team.run()
    move_today(team, {file: "changed\n"})
    refused = team.run("--resume", status=1).output
    assert f'"rule": the agent file {file} {how}' in refused
    assert team.paid == 2
    team.cli(*shlex.split(refused.splitlines()[-1])[1:])
    assert team.paid == 3
    assert seen(team)[file] == "changed"
    assert len(list((team.matrix / "inputs/agent_files").iterdir())) == len(seen(team)) - 2


@pytest.mark.parametrize("source", ["today", {"folder": "../../repo"}])
def test_doit_notices_a_change_and_nothing_else(team, source):
    team.scenario["variants"]["rule"]["agent_files"] = source
    team.doit("measure")
    move_today(team, {"app.py": "newer\n"})
    assert "-- measure:s" in team.doit("measure")
    move_today(team, {"more/AGENTS.md": "new\n"})
    assert "more/AGENTS.md is new" in team.doit("measure", status=1)


def test_with_the_branch_deleted_the_archive_resumes_scores_rebuilds_and_shows(team):
    team.run("--only", "base")
    git(team.repo, "branch", "-D", "today")
    assert "the archived agent files are used" in team.run("--resume")
    assert seen(team)["AGENTS.md"] == "RULE"
    team.validator('return {"ruled": (run.repo / "sub/AGENTS.md").exists(), "delivered": False}')
    team.replay("--rescore")
    assert team.row("rule")["metrics"] == {"ruled": True, "delivered": False}
    published = team.synthesis
    (team.matrix / "state.json").unlink()
    team.cli("rebuild", team.matrix)
    assert team.synthesis == published
    team.cli("site", team.output, "--out", "html")
    page = (team.root / "html").glob(f"**/{team.matrix.name}/index.html")
    shown = next(page).read_text()
    assert "sub/AGENTS.md" in shown
    assert "agent_files/sub" not in shown
    team.run("--extend", "--repetitions", "2")
    assert team.paid == 4
    assert 'has no ref "today"' in team.run("--overwrite", "rule", status=1)


def test_a_key_is_masked_and_the_masked_file_is_never_measured(team):
    os.environ["ACME_API_KEY"] = KEY
    move_today(team, {"sub/AGENTS.md": f"new\n{KEY}\n"})
    team.agent("touch seen.txt; echo more >> sub/AGENTS.md")
    team.run()
    assert KEY.encode() not in b"".join(snapshot(team.matrix).values())
    team.validator('return {"ruled": "sub/AGENTS.md" in run.touched, "delivered": True}')
    team.replay("--rescore")
    assert team.row("rule")["metrics"]["ruled"]
    git(team.repo, "branch", "-D", "today")
    team.run("--resume")
    assert "since it was masked" in team.run("--extend", "--repetitions", "2", status=1)


def test_a_rebuild_leaves_conflict_markers_in_an_agent_file_alone(team):
    write(team.repo, {"AGENTS.md": "Never commit:\n<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n"})
    move_today(team, {})
    team.run()
    before = snapshot(team.matrix / "inputs")
    git(team.repo, "branch", "-D", "today")
    team.cli("rebuild", team.matrix)
    assert snapshot(team.matrix / "inputs") == before
