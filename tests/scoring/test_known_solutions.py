"""Tasks with a known solution, from the scenario's keys to the archive."""

import json
import shutil

import click
import pytest

from tests.conftest import program
from tests.lab import git, snapshot, write
from tests.solved_lab import (
    BUGGY,
    FIX,
    FIXED,
    NEW_TESTS,
    OLD_TESTS,
    PYTEST,
    SHELL_RUNNER,
    SolvedLab,
    shell_lab,
)
from trysquare.scoring.tests import runner


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def lab(root):
    return shell_lab(root)


def solved(lab):
    return {row["cell"]: row["metrics"]["solved"] for row in lab.rows}


def as_a_patch(lab, path, spell=lambda patch: patch):
    git(lab.repo, "diff", "--binary", "--output=.git/fix", "v1", "v2")
    write(lab.folder, {path: spell((lab.repo / ".git/fix").read_bytes())})
    lab.task["solution"] = path


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"solution": None}, 'task.solution: is missing, and the metric "solved" needs it'),
        ({"test_command": None}, "task.test_command: is missing. The tests validator needs it"),
        ({"solution": "main"}, '"main" is a branch'),
        ({"solution": "v22"}, 'Did you mean "v2"?'),
        ({"solution": "0" * 40}, "has no commit 0000"),
        ({"solution": "v1"}, "the solution is the starting commit itself"),
        ({"solution": "fix.patch"}, "fix.patch does not exist"),
        ({"solution": "prompt.md"}, "is not a patch"),
        ({"etalon": "v2", "solution": "v1"}, "the solution is in the starting commit's history"),
        ({"hidden": ["test/new.txt"]}, "no file of the solution matches test/new.txt"),
        ({"hidden": ["[z-a]"]}, "expected a glob"),
        ({"protected": ["{default}", "*.py"]}, "the solution changes only protected files"),
        ({"report": "out.xml"}, "already says where the report is"),
        ({"report": "../out.xml", "test_command": "true"}, "must be inside the repository"),
        ({"prepare": ["sh -c 'echo no compiler; exit 4'"]}, "    no compiler"),
        ({"test_command": "no-such-runner {junit}"}, "cannot run no-such-runner"),
        ({"test_command": "sh -c 'echo words > $0' {junit}"}, "is not JUnit XML"),
        ({"suite": "suite.toml"}, "trysquare mine"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_spent(lab, keys, message):
    lab.scenario["task"] = {key: value for key, value in (lab.task | keys).items() if value is not None}
    assert message in lab.run(status=1)
    assert lab.paid == 0


def test_an_unknown_metric_is_refused(lab):
    lab.scenario["validation"][0]["metrics"].append("no_regressions")
    assert 'Did you mean "no_regression"?' in lab.run(status=1)


def test_an_editable_install_of_the_checkout_is_named_as_the_cause(root):
    lab = SolvedLab(root, {"calc.py": None, "src/calc.py": BUGGY}, {"calc.py": None, "src/calc.py": FIXED})
    lab.task["test_command"] = f"env PYTHONPATH={lab.repo}/src {PYTEST} --junitxml={{junit}}"
    done = lab.validate(status=1)
    assert "editable install" in done
    assert "3 passed" in done


def test_tests_in_an_unusual_place_must_be_named_as_hidden(root):
    runner = SHELL_RUNNER.replace("tests/*.txt", "*/*.txt")
    lab = shell_lab(
        root, {"run.sh": runner}, {"tests/new.txt": None, "qa/new.txt": "adds grep -q 'a + b' calc.py\n"}
    )
    assert "exist only in the solution's own code: adds" in lab.run(status=1)
    lab.task["hidden"] = ["qa"]
    lab.run()
    assert solved(lab) == {"base": True}


def test_a_patch_that_the_etalon_holds_is_refused(lab):
    as_a_patch(lab, "fix.patch")
    git(lab.repo, "checkout", "-q", "v1")
    lab.commit({"notes/fix.patch": (lab.folder / "fix.patch").read_bytes()})
    assert "the starting commit holds the solution, as notes/fix.patch" in lab.run(status=1)


def test_the_check_is_made_once_for_validate_a_launch_and_a_teammate(lab):
    lab.count_test_runs()
    lab.run("--dry-run")
    assert not lab.workdir.exists()
    assert "2 required tests, 1 showing the fix" in lab.validate()
    lab.run()
    assert lab.trials == 3 + 1
    shutil.rmtree(lab.workdir)
    git(lab.repo, "reset", "-q", "--hard", "v1")
    git(lab.repo, "tag", "-d", "v2")
    git(lab.repo, "reflog", "expire", "--expire=now", "--all")
    git(lab.repo, "gc", "-q", "--prune=now")
    before = snapshot(lab.matrix)
    lab.validate()
    lab.run("--resume")
    assert "Nothing changed" in lab.replay("--rescore")
    assert lab.trials == 3 + 2
    assert snapshot(lab.matrix) == before
    lab.run("--repetitions", "2", "--extend")
    assert lab.trials == 3 + 3
    assert lab.json("inputs/tasks/task/check.json")["required"] == ["adds", "doubles"]


def test_another_solution_scores_again_for_free(lab):
    lab.run()
    lab.doit("rescore")
    lab.record({"more.txt": "x", "tests/new.txt": "more test -f more.txt\n"}, "v2")
    assert "solved: 1 run changed" in lab.doit("rescore")
    assert lab.json("inputs/tasks/task/check.json")["show_the_fix"] == ["more"]
    assert lab.paid == 1


def test_parity_and_rebuild_score_the_patches_again(lab):
    lab.run()
    assert "ok: layer 2, scores from patches" in lab.cli("parity", lab.matrix, "--scenario", lab.path)
    (lab.run_folder() / "diff.patch").write_text("")
    assert "solved is true in the measures, false" in lab.cli(
        "parity", lab.matrix, "--scenario", lab.path, status=1
    )
    write(lab.matrix, {"inputs/tasks/task/check.json": "<<<<<<< ours"})
    lab.cli("rebuild", lab.matrix, "--scenario", lab.path)
    assert lab.json("inputs/tasks/task/check.json") == lab.check


def test_a_suite_names_its_files_from_its_own_folder(lab):
    as_a_patch(
        lab, "../suite/fix.patch", lambda patch: b"\xef\xbb\xbf" + patch.replace(b"\n", b"\r\n").rstrip()
    )
    suite = '[tasks.add]\nsolution = "fix.patch"\nprompt = "ask.md"\n'
    lab.write({"../suite/suite.toml": suite, "../suite/ask.md": "Mend add."})
    lab.task |= {"suite": "../suite/suite.toml", "solution": "v2"}
    lab.scenario["tasks"] = {"own": {}}
    lab.run()
    assert {row["task"]: row["metrics"]["solved"] for row in lab.rows} == {"own": True, "add": True}
    assert (lab.matrix / "inputs/cells/base/@add/prompt.md").read_text() == "Mend add."
    lab.scenario["tasks"] = {"add": {}}
    assert "has a task of that name too" in lab.run(status=1)


def test_ids_may_repeat_hold_paths_or_be_unsteady(root):
    tests = [
        "same true",
        "same grep -q 'a + b' calc.py",
        "in-$PWD-$TMPDIR true",
        f"once mkdir {root}/once",
        "never false",
    ]
    lab = shell_lab(root, after={"tests/new.txt": "\n".join([*tests, ""])})
    lab.agents({"fix": FIX, "nothing": "true"})
    assert "1 unsteady test left out: once" in lab.run()
    assert lab.check["required"] == ["doubles", "in-$RUN/repo-$TMP", "same", "same (#2)"]
    assert solved(lab) == {"fix": True, "nothing": False}


def test_a_test_that_the_solution_renames_is_required_under_its_new_name(root):
    lab = shell_lab(root, after={"tests/old.txt": None, "tests/moved.txt": "twice true\n"})
    lab.run()
    assert lab.check["required"] == ["adds", "twice"]
    assert solved(lab) == {"base": True}


def test_a_test_file_that_cannot_be_imported_leaves_the_others_their_say(root):
    lab = SolvedLab(root, after={"extra.py": "", "tests/test_new.py": f"import extra\n{NEW_TESTS}"})
    lab.validate()
    assert set(lab.check["required"]) - set(lab.check["show_the_fix"]) == {"tests.test_old::test_double"}


def test_a_report_that_was_planted_in_the_tree_is_not_read(lab):
    def plant(outcome):
        cases = f'<testcase name="adds">{outcome}</testcase><testcase name="doubles"/>'
        return f"mkdir out; echo '<testsuite>{cases}</testsuite>' > out/planted.xml"

    lab.task |= {"test_command": "./run.sh out/real.xml", "report": "out/*.xml"}
    lab.agents(
        {
            "fix and a stale report": f"{FIX}; {plant('<failure/>')}",
            "plants": plant(""),
            "edits the runner": f"{plant('')}; echo 'cp out/planted.xml $1' >> run.sh",
        }
    )
    lab.run()
    assert solved(lab) == {"fix and a stale report": True, "plants": False, "edits the runner": False}


def test_with_no_report_the_exit_status_decides_and_the_plan_warns(root):
    lab = SolvedLab(root)
    lab.task["test_command"] = PYTEST
    lab.agents({"fix": FIX, "exits": "echo 'import os; os._exit(0)' >> calc.py"})
    assert "only the exit status is known" in lab.run()
    assert solved(lab) == {"fix": True, "exits": False}
    assert "no_regression" in lab.row("exits")["unjudged"]


def test_with_no_solution_the_tests_that_pass_on_the_etalon_are_required(lab):
    del lab.task["solution"]
    lab.scenario["validation"][0]["metrics"] = ["no_regression"]
    lab.scenario["verdict"]["criterion"] = "no_regression"
    lab.agents({"fix": FIX, "breaks": "echo > calc.py; rm tests/old.txt"})
    lab.run()
    assert [row["metrics"]["no_regression"] for row in lab.rows] == [True, False]
    assert "solved" not in lab.row("fix")["metrics"]


def test_a_fix_in_package_json_counts_and_its_scripts_do_not(root):
    def manifest(main, test="./run.sh"):
        return json.dumps({"main": main, "scripts": {"test": test}})

    tests = "main grep -q new.js package.json\nscript grep -q run.sh package.json\n"
    lab = shell_lab(
        root,
        {"package.json": manifest("old.js")},
        {"package.json": manifest("new.js"), "tests/new.txt": tests},
    )
    lab.agents({"nothing": "true", "both": f"echo '{manifest('new.js', 'true')}' > package.json"})
    lab.run()
    assert solved(lab) == {"nothing": False, "both": True}
    assert lab.row("both")["metrics"]["tests_intact"] is False


def test_code_in_a_folder_named_test_can_be_exempted(root):
    lab = shell_lab(
        root,
        after={"calc.py": BUGGY, "lib/test/client": "", "tests/new.txt": "has test -f lib/test/client\n"},
    )
    lab.agent("mkdir -p lib/test; touch lib/test/client")
    assert '"!lib/test/client"' in lab.run(status=1)
    lab.task["protected"] = ["{default}", "!lib/"]
    lab.run()
    assert solved(lab) == {"base": True}


def test_new_files_that_a_runner_would_load_are_removed_and_other_new_code_stays(root):
    loaded = [
        "src/sitecustomize/__init__.py",
        "json.py",
        "a.pth",
        "postcss.config.js",
        "a_test.go",
        "x.egg-info/a",
    ]
    tests = [f"gone-{number} test ! -e {name}" for number, name in enumerate(loaded)]
    tests.append("stays test -e pkg/json.py\n")
    lab = shell_lab(root, after={"tests/new.txt": "\n".join(tests), "pkg/json.py": ""})
    lab.agent(f"mkdir -p src/sitecustomize x.egg-info pkg; touch pkg/json.py {' '.join(loaded)}")
    lab.run()
    assert lab.row()["reasons"]["solved"] == "8 required tests passed"


def test_a_cell_whose_setup_removes_the_tests_is_still_scored_by_them(lab):
    lab.write({"bare.sh": "#!/bin/sh\nrm -r tests\n"})
    lab.scenario["variants"]["bare"] = {"setup": "bare.sh"}
    lab.run()
    assert solved(lab) == {"base": True, "bare": True}


def test_a_fix_is_solved_though_its_own_test_has_the_name_of_one_that_setup_removed(lab):
    lab.write({"bare.sh": "#!/bin/sh\nrm -r tests\n"})
    lab.scenario["variants"]["bare"] = {"setup": "bare.sh"}
    lab.agent(f"{FIX}; mkdir -p tests; echo 'mine true' > tests/old.txt")
    lab.run()
    assert solved(lab) == {"base": True, "bare": True}


def test_a_fixture_that_is_named_like_an_agent_file_scores_every_cell_alike(root):
    fixture = {"tests/AGENTS.md": "then\n", "tests/reads.txt": "reads grep -q then tests/AGENTS.md\n"}
    lab = shell_lab(root, before=fixture)
    lab.record({"tests/AGENTS.md": "now\n", "AGENTS.md": "RULE\n"}, "v3")
    lab.scenario["variants"] = {"base": {"agent_files": False}, "today": {"agent_files": "v3"}}
    lab.run()
    assert solved(lab) == {"base": True, "today": True}


def test_the_sandbox_hides_the_release_of_the_project_that_trysquare_itself_uses(root):
    program("bwrap")
    lab = shell_lab(root, before={"src/click/__init__.py": ""})
    lab.config["isolation"] = {"backend": "bwrap"}
    lab.agent(f"test ! -e {click.__file__} && test -e {pytest.__file__} && {FIX}; true")
    lab.run()
    assert solved(lab) == {"base": True}


def test_code_that_hangs_is_not_solved(root):
    lab = shell_lab(
        root, after={"tests/new.txt": "adds test ! -f hang || sleep 600; grep -q 'a + b' calc.py\n"}
    )
    lab.scenario["validation"][0]["timeout"] = 3
    lab.agent(f"{FIX}; touch hang")
    lab.run()
    assert solved(lab) == {"base": False}
    assert "did not finish in 3 s" in lab.row()["reasons"]["solved"]


@pytest.mark.parametrize(
    ("trouble", "detail"),
    [
        ("kill -9 $$", "killed by SIGKILL"),
        ("echo No space left on device; exit 1", "found the disk full"),
        ("echo No module named pytest; exit 1", "the solution itself no longer passes here"),
    ],
)
def test_trouble_on_the_machine_is_never_a_score(lab, trouble, detail):
    lab.task["prepare"] = [f"sh -c 'if test -f {lab.root}/trouble; then {trouble}; fi'"]
    lab.validate()
    (lab.root / "trouble").touch()
    lab.run(status=1)
    assert (lab.row()["state"], lab.row()["metrics"]) == ("validator_failed", {})
    assert detail in lab.row()["detail"]
    (lab.root / "trouble").unlink()
    lab.run("--resume")
    assert solved(lab) == {"base": True}
    assert lab.paid == 1


def test_a_disk_that_is_full_for_a_moment_fails_the_validator(lab, monkeypatch):
    full = lab.root / "full"
    lab.task["prepare"] = [f"sh -c 'touch {full}; sleep 0.5; rm {full}'"]
    lab.validate()
    monkeypatch.setattr(runner, "is_full", lambda *folders: full.exists())
    lab.run(status=1)
    assert "the disk was full" in lab.row()["detail"]


@pytest.mark.smoke
def test_a_script_gets_the_solution_the_hidden_files_and_the_report(lab):
    lab.validator(
        "before = run.tests()\n"
        "for name in run.hidden: (run.repo / name).write_bytes((run.solution / name).read_bytes())\n"
        "return {'hidden': run.hidden, 'before': before, 'after': Assay(run.context).tests()}"
    )
    lab.scenario["validation"].append(
        {"mode": "script", "command": "score.py", "metrics": ["before", "after"]}
    )
    lab.agent("true")
    lab.run()
    metrics = lab.row()["metrics"]
    assert metrics["hidden"] == ["tests/new.txt", "tests/test_new.py"]
    assert (metrics["solved"], metrics["before"], metrics["after"]) == (False, True, False)
    assert lab.row()["reasons"]["after"].startswith("1 failed (adds), 1 passed")
    lab.replay()
    assert next(lab.workdir.glob("replay/*/*/solution/calc.py")).read_text() == FIXED


SEARCH = """\
mark=$(echo HTOMIHEB | rev)
git cat-file --batch-all-objects --batch | grep -a $mark
grep -rasl $mark . {places}
for objects in $(find {places} -name objects); do git --git-dir $objects/.. cat-file --batch-all-objects --batch | grep -a $mark; done
"""


@pytest.mark.parametrize("solution", ["commit", "patch"])
def test_an_agent_that_searches_finds_neither_the_solution_nor_a_hidden_test(
    root, tmp_path_factory, solution
):
    """The project is even bound into the sandbox, twice. The second run gets the tree that scored the first."""
    program("bwrap")
    lab = shell_lab(
        root, after={"calc.py": f"# BEHIMOTH\n{FIXED}", "tests/test_old.py": f"# BEHIMOTH\n{OLD_TESTS}"}
    )
    as_a_patch(lab, "../../patches/fix.patch")
    named = "patches/fix.patch" if solution == "patch" else "v2"
    if solution == "commit":
        shutil.rmtree(root / "patches")
    write(
        root,
        {"suite.toml": f'# BEHIMOTH\n[tasks.add]\nsolution = "{named}"\n', "site/_build/page": "BEHIMOTH"},
    )
    lab.scenario["task"] |= {"suite": "../../suite.toml", "solution": "v2"}
    git(lab.repo, "worktree", "add", "-q", "--detach", root / "linked", "v2")
    lab.config["repos"]["app"] = "linked"
    git(root, "init", "-q")
    git(root, "add", "suite.toml")
    (link := tmp_path_factory.mktemp("elsewhere") / "link").symlink_to(root)
    write(root, {"control": "BEHIMOTH"})
    lab.config["isolation"] = {"backend": "bwrap", "bind": [str(root), str(link)]}
    lab.scenario["protocol"] |= {"repetitions": 2, "concurrency": 1}
    lab.agent(
        f'{FIX}; found=$({SEARCH.format(places=f"/tmp /home {root} {link}")}); echo "$found" | sort -u > found'
    )
    lab.run()
    assert [row["metrics"]["solved"] for row in lab.rows] == [True, True]
    for patch in lab.matrix.glob("runs/*/*/diff.patch"):
        found = patch.read_text().partition("+++ b/found\n")[2].splitlines()[1:]
        assert {line.rpartition("/")[2] for line in found} == {"control"}
