"""`trysquare mine`, on real histories with the real pytest."""

import os
import signal
import subprocess
import sys
import tomllib

import pytest

from tests.histories import PYTEST, fix, make_minable
from tests.lab import git, snapshot, wait_until, write
from trysquare.agents.pi.agent import Pi

PASSES_ANYWAY = {"tidy.py": "", "tests/test_tidy.py": "def test_tidy():\n    pass\n"}
HOSTILE = (
    'Fix """ and \\ and \x1b[2J [b]$(touch pwned) {junit}\n\n[tasks.evil]\netalon = "x"\n<script>\'\'\'"'
)


@pytest.fixture
def history(lab):
    return make_minable(lab)


def mine(lab, *flags, status=0):
    return lab.cli("mine", lab.path, *flags, status=status)


def suite(lab):
    return lab.folder / "mined/suite.toml"


def tasks(lab):
    return tomllib.loads(suite(lab).read_text("utf-8-sig"))["tasks"]


def solutions(lab):
    return [task["solution"] for task in tasks(lab).values()]


def runs_of_tests(lab):
    return len((lab.root / "test-runs").read_text())


def test_from_a_history_to_a_suite_that_tells_a_solution_from_none(lab, history):
    oldest = history.commit(HOSTILE, fix("a"))
    history.commit("Tidy up", PASSES_ANYWAY)
    history.commit("Test in place", {"lib.rs": "#[test]\nfn it() {}\n"})
    history.branch("b", *((f"Write {name}", {name: text}) for name, text in fix("b").items()))
    merge = history.merge("b")
    write(lab.repo, {"a.py": "raise SystemExit('not committed')\n"})
    checkout = snapshot(lab.repo)

    done = mine(lab)

    assert solutions(lab) == [merge, oldest]
    assert snapshot(lab.repo) == checkout
    assert lab.paid == 0
    assert "Tidy up: no test goes from failing to passing" in done
    assert "Test in place: its tests share a file with the fix" in done
    assert "      1  no test goes from failing to passing" in done
    assert "\x1b" not in done
    assert [*tasks(lab).values()][1]["prompt"]["text"] == HOSTILE.replace("\x1b", "\\x1b") + "\n"

    written, checked = suite(lab).read_bytes(), runs_of_tests(lab)
    assert "      1  no test goes from failing to passing" in mine(lab)
    assert suite(lab).read_bytes() == written
    assert runs_of_tests(lab) == checked

    lab.agent('grep -qs RULE AGENTS.md && for f in a b; do echo "def $f(): return 1" > $f.py; done; true')
    lab.run()
    solved = sorted((row["cell"], row["metrics"]["solved"]) for row in lab.rows)
    assert solved == [("base", False), ("base", False), ("rule", True), ("rule", True)]


def test_it_checks_no_more_than_it_needs_and_keeps_what_the_user_wrote(lab, history):
    a, b, c = (history.commit(f"Add {name}", fix(name)) for name in "abc")
    mine(lab, "--limit", 1)
    assert solutions(lab) == [c]
    assert runs_of_tests(lab) == 3
    assert "raise --limit" in mine(lab, "--limit", 1)

    edited = "\ufeff" + suite(lab).read_text().replace("Add c", "My words").replace("\n", "\r\n")
    edited += f'# solution = "{b}"'
    suite(lab).write_bytes(edited.encode())
    mine(lab, "--limit", 2)

    assert solutions(lab) == [c, a]
    assert suite(lab).read_bytes().startswith(edited.encode())


def test_a_branch_that_cannot_be_checked_as_a_whole_gives_its_commits(lab, history):
    good, _ = history.branch("topic", ("Add a", fix("a")), ("Break it", {"conftest.py": "import missing"}))
    history.merge("topic")
    mine(lab)
    checked = runs_of_tests(lab)
    mine(lab)
    assert solutions(lab) == [good]
    assert runs_of_tests(lab) == checked


def test_the_commits_of_a_branch_that_fixes_nothing_are_not_checked(lab, history):
    history.branch("lint", ("Tidy", PASSES_ANYWAY), ("Tidy more", dict.fromkeys(PASSES_ANYWAY, "\n")))
    history.merge("lint")
    assert "No commit can be a task" in mine(lab, status=1)
    assert runs_of_tests(lab) == 2


@pytest.mark.smoke
def test_a_fix_that_was_picked_onto_another_branch_is_one_task(lab, history):
    (picked,) = history.branch("stable", ("Add a", fix("a")))
    history.commit("Add a, as on stable", fix("a"))
    history.merge("stable", "Merge branch 'stable'")
    assert "another commit makes the same fix" in mine(lab)
    assert solutions(lab) == [picked]


def test_ctrl_c_loses_nothing(lab, history):
    older = history.commit("Add a", fix("a"))
    history.commit("Tidy up", PASSES_ANYWAY)
    newer = history.commit("Add b", fix("b"))
    lab.scenario["protocol"]["concurrency"] = 1
    hang_once = f"test -f {lab.root}/hung || {{ touch {lab.root}/hung; sleep 60; }}"
    lab.scenario["task"]["prepare"].insert(0, f"sh -c 'test -f tests/test_tidy.py || {hang_once}'")
    lab.save()
    argv = [sys.executable, "-m", "trysquare", "mine", lab.path]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        wait_until((lab.root / "hung").exists)
        assert "Another `trysquare mine`" in mine(lab, status=1)
        os.killpg(process.pid, signal.SIGINT)
    assert process.returncode == 130
    assert solutions(lab) == [newer]

    checked = runs_of_tests(lab)
    mine(lab)

    assert solutions(lab) == [newer, older]
    assert runs_of_tests(lab) == checked + 3


def test_a_broken_set_up_stops_it_early_and_is_not_held_against_the_commits(lab, history):
    made = [history.commit(f"Add {name}", fix(name)) for name in "abcdefghi"]
    lab.write({"setup.sh": f"#!/bin/sh\ntest -f {lab.root}/online || {{ echo no network >&2; exit 1; }}\n"})
    lab.scenario["task"]["setup"] = "setup.sh"

    done = mine(lab, status=1)

    assert "no network" in done
    assert "Mend `setup` or `test_command`" in done
    assert made[0][:8] not in done
    write(lab.root, {"online": ""})
    mine(lab, "--limit", 1)
    assert solutions(lab) == [made[-1]]


def test_tests_that_import_the_users_checkout_are_caught_and_checked_again_once_mended(lab, history):
    history.commit("Add a", fix("a"))
    lab.scenario["task"]["test_command"] = f"env PYTHONPATH={lab.repo} {PYTEST}".replace(" -m ", " -B -P -m ")
    assert "editable install" in mine(lab, status=1)

    lab.scenario["task"]["test_command"] = PYTEST
    mine(lab)
    assert len(tasks(lab)) == 1


def test_a_shallow_clone_is_told_how_to_deepen(lab, history):
    commit = history.commit("Add a", fix("a"))
    git(lab.root, "clone", "-q", "--depth=1", f"file://{lab.repo}", "shallow")
    lab.config["repos"]["app"] = "shallow"
    assert "git fetch --unshallow" in mine(lab, status=1)

    git(lab.root / "shallow", "fetch", "-q", "--unshallow")
    mine(lab)
    assert solutions(lab) == [commit]


@pytest.mark.parametrize("kind", ["sha256", "linked work tree", "url"])
def test_any_kind_of_repository_under_a_hooks_variables(lab, monkeypatch, kind):
    if kind == "sha256":
        (lab.repo / ".git").rename(lab.root / "other.git")
        git(lab.repo, "init", "-q", "-b", "main", "--object-format=sha256")
    commit = make_minable(lab).commit("Add a", fix("a"))
    git(lab.repo, "worktree", "add", "-q", lab.root / "linked")
    lab.config["repos"]["app"] = {
        "sha256": "repo",
        "linked work tree": "linked",
        "url": f"file://{lab.repo}",
    }[kind]
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"):
        monkeypatch.setenv(name, str(lab.root / "other.git"))
    mine(lab)
    assert solutions(lab) == [commit]


def test_ref_and_since_bound_the_history(lab, history):
    older = history.commit("Add a", fix("a"))
    history.commit("Add b", fix("b"))
    assert "no more since 2099-01-31" in mine(lab, "--since", "2099-01-31", status=1)
    mine(lab, "--ref", "main~1", "--since", "2001-01-01")
    assert solutions(lab) == [older]


@pytest.mark.smoke
def test_mistakes_are_named_before_any_test_runs(lab, history):
    history.commit("Add a", fix("a"))
    assert 'Did you mean "main"?' in mine(lab, "--ref", "mian", status=1)
    assert "--since" in mine(lab, "--since", "yesterdy", status=2)
    lab.config["repos"]["app"] = {"folder": "repo"}
    assert "has no history" in mine(lab, status=1)
    del lab.scenario["task"]["test_command"]
    assert "task.test_command: is missing" in mine(lab, status=1)
    del lab.scenario["task"]["suite"]
    assert "task.suite: is missing" in mine(lab, status=1)
    assert not (lab.root / "test-runs").exists()


def test_describe_has_the_scenarios_model_write_the_prompt(lab, history):
    history.commit("Add it (#4)", fix("grand_total"))
    lab.scenario["agent"] = {"provider": "scripted", "model": "m", "thinking": "off", "script": "script.toml"}
    lab.scenario["agent"]["version"] = Pi.default_version
    lab.write({"script.toml": "[[step]]\nfail = 401\n"})
    assert "The model did not describe add-it-" in mine(lab, "--describe", status=1)
    assert not suite(lab).exists()
    checked = runs_of_tests(lab)

    report = "I need a function that gives the total of my basket, and there is none."
    lab.write({"script.toml": f'[[step]]\nwhen = "Use these names: `grand_total`."\nsay = "{report}"\n'})
    done = mine(lab, "--describe")

    (task,) = tasks(lab).values()
    assert task["prompt"]["text"] == f"{report}\n"
    assert task["prompt_from"] == "model-written (scripted/m)"
    assert task["flags"] == [
        "the prompt is simulated: no real model wrote it",
        "the prompt lacks new names that the tests use: grand_total",
    ]
    assert "Asked for 1 description" in done
    assert runs_of_tests(lab) == checked
    assert "model-written" in lab.run("--dry-run")
