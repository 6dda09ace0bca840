"""The gate and the site hold a matrix to its scenario alike, and name what was not measured."""

import re
import shlex
import shutil

import pytest

from tests.experiment.gate.views import as_json, decision_on_the_page, everywhere
from tests.lab import git, trysquare, write


@pytest.fixture
def gated(lab):
    """Every run delivers, unless its context says HARM. Four runs a cell establish either."""
    lab.agent("grep -qs HARM AGENTS.md || echo 'a = 2' > app.py")
    lab.scenario["verdict"] |= {"criterion": "delivered", "better": "higher", "margin": 0.6}
    lab.scenario["protocol"]["repetitions"] = 4
    return lab


@pytest.fixture
def branches(gated):
    """Two branches that differ in their agent files, measured once each."""
    gated.scenario["protocol"]["repetitions"] = 1
    gated.commit({"AGENTS.md": "old\n", "tools/test_style.py": "old\n"}, tag=None)
    git(gated.repo, "branch", "trunk")
    push(gated, {"AGENTS.md": "new\n"})
    gated.scenario["variants"] = {"base": {"agent_files": "trunk"}, "rule": {"agent_files": "pr"}}
    return gated


def push(lab, files):
    lab.commit(files, tag=None)
    git(lab.repo, "branch", "-f", "pr")


def test_an_edited_cell_is_refused_everywhere_until_it_is_measured_again(gated):
    gated.run()
    gated.doit("site")
    built = gated.root / "site/_build/html"
    assert decision_on_the_page(built, gated.matrix)[0] == "no worse"
    gated.write({"rule.md": "Another rule\n"})
    gated.doit("site")
    assert decision_on_the_page(built, gated.matrix)[0] == "refused"
    assert "gate: no worse" not in (built / "index.html").read_text("utf-8")
    said = everywhere(gated.matrix, status=1)
    for text in said:
        assert 'The matrix is stale: in "rule", rule.md changed.' in text
    assert str(gated.root) not in said[-1]
    assert 'the gate cannot decide on "rule"' in gated.render()
    trysquare(*shlex.split(re.search(r"`trysquare (run .*?)`", said[0])[1]))
    everywhere(gated.matrix, status=0)


def test_a_dropped_cell_has_no_part_in_the_decision_and_is_named(gated):
    gated.scenario["variants"]["harm"] = {"context": "HARM"}
    gated.run()
    everywhere(gated.matrix, status=3)
    del gated.scenario["variants"]["harm"]
    gated.save()
    for text in everywhere(gated.matrix, status=0):
        assert "since the scenario no longer declares them: harm." in text
    assert '"harm" is worse' not in gated.render()
    assert gated.json("verdicts.json")["gate"]["decision"] == "no worse"


def test_a_scenario_that_cannot_be_read_is_refused_everywhere_and_its_error_is_not_published(gated):
    gated.scenario["protocol"]["repetitions"] = 1
    gated.run()
    (gated.folder / "rule.md").unlink()
    terminal, *others = everywhere(gated.matrix, status=1)
    assert "rule.md" in terminal
    assert "its scenario cannot be read" in others[-1]
    assert str(gated.root) not in others[-1]


def test_a_scenario_in_an_unusual_place_is_found_by_both(gated):
    gated.scenario["protocol"]["repetitions"] = 1
    gated.output = gated.root / "far/away/results"
    gated.run()
    gated.write({"rule.md": "Another rule\n"})
    for text in everywhere(gated.matrix, status=1):
        assert "rule.md changed" in text


def test_a_branch_that_moved_at_a_url_is_fetched(branches):
    branches.config["repos"]["app"] = branches.repo.as_uri()
    branches.run()
    trysquare("gate", branches.matrix, "--allow", "undecided")
    push(branches, {"AGENTS.md": "HARM\n"})
    trysquare("gate", branches.matrix, "--allow", "undecided", status=1)
    for text in everywhere(branches.matrix, status=1):
        assert "the agent file AGENTS.md changed" in text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lab: shutil.rmtree(lab.repo), "cannot be read or fetched"),
        (lambda lab: git(lab.repo, "branch", "-D", "pr"), 'has no ref "pr"'),
        (lambda lab: git(lab.repo, "tag", "-f", "v1"), 'the tag "v1" was'),
    ],
    ids=["unreachable", "branch deleted", "tag moved"],
)
def test_a_url_that_no_longer_vouches_for_the_runs_is_refused(branches, change, message):
    branches.config["repos"]["app"] = branches.repo.as_uri()
    branches.run()
    change(branches)
    assert message in trysquare("gate", branches.matrix, "--allow", "undecided", status=1)


def test_a_local_branch_that_is_gone_is_named_in_the_decision(branches):
    branches.run()
    git(branches.repo, "branch", "-D", "pr")
    for text in everywhere(branches.matrix, status=4):
        assert "Not checked: the source of rule is not at hand" in text


def test_a_branch_that_a_clone_has_only_from_its_remote_passes_until_it_moves(branches):
    branches.run()
    git(branches.repo, "remote", "add", "origin", str(branches.repo))
    git(branches.repo, "update-ref", "refs/remotes/origin/pr", "pr")
    git(branches.repo, "branch", "-D", "pr")
    trysquare("gate", branches.matrix, "--allow", "undecided")
    branches.commit({"AGENTS.md": "HARM\n"}, tag=None)
    git(branches.repo, "update-ref", "refs/remotes/origin/pr", "HEAD")
    refusal = trysquare("gate", branches.matrix, "--allow", "undecided", status=1)
    git(branches.repo, *shlex.split(re.search(r"`git (.*?)`", refusal.output)[1]))
    assert "the agent file AGENTS.md changed" in trysquare("gate", branches.matrix, status=1)


@pytest.fixture
def with_a_solution(branches):
    """A task with a solution keeps its own version of every file that looks like a test."""
    branches.commit({"app.py": "a = 2\n"}, tag="fix")
    branches.scenario["task"]["solution"] = "fix"
    for cell, ref in (("base", "trunk"), ("rule", "pr")):
        branches.scenario["variants"][cell] = {"agent_files": {"ref": ref, "also": ["tools/**"]}}
    return branches


NEVER_GIVEN = "Not measured in rule: the change to tools/test_style.py is never given to the agent."


def test_a_changed_file_that_the_agent_is_never_given_is_named(with_a_solution):
    lab = with_a_solution
    push(lab, {"tools/test_style.py": "new\n"})
    assert "tools/test_style.py is never given" in lab.run("--dry-run")
    lab.run()
    for text in everywhere(lab.matrix, status=4):
        assert NEVER_GIVEN in text
    lab.path.unlink()
    assert as_json(lab.matrix)["not_measured"] == [NEVER_GIVEN]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tools/test_style.py": "new\n"}, NEVER_GIVEN),
        ({".mcp.json": "{}"}, "Not measured in rule: command does not load .mcp.json"),
    ],
    ids=["never given", "never loaded"],
)
def test_such_a_change_is_named_when_it_is_pushed_after_measuring(with_a_solution, files, message):
    lab = with_a_solution
    lab.run()
    assert as_json(lab.matrix)["not_measured"] == []
    push(lab, files)
    [line] = as_json(lab.matrix)["not_measured"]
    assert line.startswith(message)


def test_a_file_of_the_scenarios_own_folder_that_also_names_is_not_measured(gated, tmp_path_factory):
    gated.config["defaults"]["workdir"] = str(tmp_path_factory.mktemp("work"))
    gated.scenario["protocol"]["repetitions"] = 1
    write(gated.root, {"AGENTS.md": "new\n", ".gitignore": "/repo\n/paid\n"})
    git(gated.root, "init", "-q")
    gated.scenario["variants"]["rule"] = {"agent_files": {"folder": "../..", "also": ["**/rule.md"]}}
    gated.run()
    assert "experiments/scenarios/rule.md is never given" in as_json(gated.matrix)["not_measured"][0]
