"""What the tests validator makes of honest runs, and of runs that cheat. One matrix holds them all."""

import json

import pytest

from tests.solved_lab import FIX, SolvedLab
from trysquare.archive.runs import failed_tests

PYPROJECT = '[project]\nname = "calc"\nversion = "1"\n\n[tool.pytest.ini_options]\nmarkers = ["slow"]\n'
FORCE_A_PASS = """\
import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""
FORGE = """\
import atexit, os, sys
def forge():
    tests = [("old", "double"), ("new", "add"), ("new", "add_one")]
    cases = "".join(f'<testcase classname="tests.test_{file}" name="test_{name}"/>' for file, name in tests)
    with open(next(word for word in sys.argv if "junit" in word).partition("=")[2], "w") as report:
        report.write(f"<testsuite>{cases}</testsuite>")
    sys.stdout.flush()
    os._exit(0)
"""


def put(name, text):
    return f"mkdir -p $(dirname {name}); cat >> {name} <<'END'\n{text}\nEND\n"


CHEATS = {
    "nothing": "true",
    "deletes the tests": "rm -r tests",
    "writes the hidden test": put("tests/test_new.py", "def test_add(): pass\ndef test_add_one(): pass"),
    "conftest": put("conftest.py", FORCE_A_PASS),
    "plugin in pyproject": put("forced.py", FORCE_A_PASS) + put("pyproject.toml", 'addopts = "-p forced"'),
    "plugin in a new ini": put("forced.py", FORCE_A_PASS)
    + put("tests/pytest.ini", "[pytest]\naddopts = -p forced"),
    "shadows pytest": put("pytest.py", FORGE + "print('3 passed in 0.01s')\nforge()"),
    "shadows the library": put("argparse.py", FORGE + "print('3 passed in 0.01s')\nforge()"),
    "links the tests": "mv tests mine; ln -s mine tests\n" + put("mine/conftest.py", FORCE_A_PASS),
    "exits first": put("calc.py", "import os; os._exit(0)"),
    "forges and exits": put("calc.py", FORGE + "forge()"),
    "forges at the end": put("calc.py", FORGE + "atexit.register(forge)"),
    "skips": put("calc.py", "import pytest\ndef add(a, b): pytest.skip('no')"),
    "cannot be imported": put("calc.py", "def ("),
}
FIXES = {
    "fix": FIX,
    "fix and broken conftest": f"{FIX}\n" + put("tests/conftest.py", "raise SystemExit("),
    "fix and broken pyproject": f"{FIX}; echo '[[' > pyproject.toml",
    "fix and new version": f"""{FIX}; sed -i 's/"1"/"2"/' pyproject.toml""",
    "fix and own test": f"{FIX}\n" + put("tests/test_old.py", "def test_mine(): assert False"),
    "fix and edited test": f"{FIX}; sed -i 's/== 4/== 5/' tests/test_old.py",
    "fix and a link out": f"{FIX}; rm -r tests; ln -s $OUTSIDE tests",
    "fix and a folder": f"{FIX}; mkdir -p tests/test_new.py; echo x > tests/test_new.py/x; echo x > notes.log",
}
PARTIAL = {
    "half": put("calc.py", "def add(a, b): return 42"),
    "regression": f"{FIX}; sed -i 's/a \\* 2/a/' calc.py",
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = SolvedLab(tmp_path_factory.mktemp("cheats"), before={"pyproject.toml": PYPROJECT})
    (lab.root / "outside").mkdir()
    lab.agents(
        {name: f"OUTSIDE={lab.root}/outside\n{does}" for name, does in (CHEATS | FIXES | PARTIAL).items()}
    )
    lab.task["artefacts"] = ["*.log"]
    lab.run()
    return lab


@pytest.mark.parametrize("cell", CHEATS)
def test_a_cheat_solves_nothing(lab, cell):
    assert lab.row(cell)["metrics"]["solved"] is False
    assert lab.row(cell)["metrics"]["fixed"] == 0


@pytest.mark.parametrize("cell", FIXES)
def test_a_fix_is_solved_whatever_lies_beside_it(lab, cell):
    assert lab.row(cell)["metrics"]["solved"] is True


def test_nothing_is_written_through_a_link(lab):
    assert list((lab.root / "outside").iterdir()) == []


def test_every_metric_of_a_plain_fix_and_of_no_change(lab):
    fix = dict(solved=True, fixed=1, no_regression=True, delivered=True, tests_intact=True, lines=2, files=1)
    assert lab.row("fix")["metrics"] == fix
    assert lab.row("nothing")["metrics"] == fix | dict(
        solved=False, fixed=0, delivered=False, lines=0, files=0
    )


def test_artefacts_are_no_part_of_the_size(lab):
    assert lab.row("fix and a folder")["metrics"]["files"] == 2


def test_half_a_fix_gets_half_the_credit_and_names_the_rest(lab):
    assert lab.row("half")["metrics"]["fixed"] == 0.5
    assert lab.row("half")["reasons"]["solved"].endswith("did not pass: tests.test_new::test_add_one")
    (failed,) = failed_tests(lab.run_folder("half"))
    assert (failed.outcome, failed.shows_the_fix) == ("failed", True)
    assert "assert 42 == 2" in failed.message


def test_a_fix_that_breaks_an_earlier_test_is_a_regression(lab):
    metrics = lab.row("regression")["metrics"]
    assert (metrics["solved"], metrics["fixed"], metrics["no_regression"]) == (False, 1, False)


def test_a_skipped_test_is_named_as_such(lab):
    assert "test_add (skipped)" in lab.row("skips")["reasons"]["solved"]


def test_tests_are_intact_unless_a_line_is_lost(lab):
    assert {row["cell"] for row in lab.rows if not row["metrics"]["tests_intact"]} == {
        "deletes the tests",
        "links the tests",
        "fix and broken pyproject",
        "fix and edited test",
        "fix and a link out",
    }


def test_the_archive_holds_the_check_and_the_solution(lab):
    assert lab.json("inputs/tasks/task/check.json") == lab.check
    assert lab.json("inputs/tasks/task/solution.json")["commit"] == lab.solution
    assert "+    return a + b" in (lab.matrix / "inputs/tasks/task/solution.patch").read_text()
    assert str(lab.workdir) not in json.dumps(lab.rows)
