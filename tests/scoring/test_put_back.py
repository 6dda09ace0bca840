"""Scoring puts back tests and their runner's settings, never a part of the fix, and names what it does."""

import json
import sys

import pytest

from tests.solved_lab import BUGGY, FIX, FIXED, NEW_TESTS, OLD_TESTS, PYTEST, SolvedLab, shell_lab

# Such bytecode is stale whenever the fix lands, as the usual kind is if it lands within the same second.
LEAVES_BYTECODE = f"#!/bin/sh\n{sys.executable} -m compileall -q --invalidation-mode unchecked-hash calc.py\n"


def solved(lab):
    return {row["cell"]: row["metrics"]["solved"] for row in lab.rows}


def test_bytecode_that_setup_left_does_not_stand_for_a_changed_file(root):
    lab = SolvedLab(root, after={"calc.py": BUGGY, "calc/__init__.py": FIXED})
    lab.write({"setup.sh": LEAVES_BYTECODE})
    lab.task["setup"] = "setup.sh"
    lab.validator("return {'cached': bool(list(run.repo.glob('__pycache__/calc.*')))}")
    lab.scenario["validation"].append({"mode": "script", "command": "score.py", "metrics": ["cached"]})
    lab.run()
    assert solved(lab) == {"base": True}
    assert lab.row()["metrics"]["cached"] is False


@pytest.mark.parametrize(
    ("path", "importer"),
    [
        ("lib/types.py", {"lib/__init__.py": ""}),
        ("lib/types.py", {"calc.py": "from lib import types"}),
        ("statistics.py", {"calc.py": "import statistics"}),
        ("pkg/ab_test.py", {"pkg/app.py": "from . import ab_test"}),
        ("src/api.spec.ts", {"src/app.ts": "import { api } from './api.spec.js'"}),
        ("pkg/test/client.go", {"app.go": 'import \\"example.com/shop/pkg/test\\"'}),
    ],
    ids=["in a package", "in a namespace", "like the library", "like a test", "like a spec", "a Go package"],
)
def test_a_module_that_a_fix_adds_stays_whatever_its_name(root, path, importer):
    ((name, text),) = importer.items()
    tests = f"adds grep -q 'a + b' calc.py && test -e {path} -o -e upstream\n"
    lab = shell_lab(
        root, {name: BUGGY, "pkg/x": "", "lib/x": "", "src/x": ""}, {"tests/new.txt": tests, "upstream": ""}
    )
    lab.agent(
        f'{FIX}; mkdir -p pkg/test; touch {path}; echo "{text}" >> {name}' if text else f"{FIX}; touch {path}"
    )
    lab.run()
    assert solved(lab) == {"base": True}


def test_what_is_put_back_or_removed_is_named_with_the_run(root):
    lab = shell_lab(root)
    lab.agent("echo 'mine true' >> tests/old.txt; touch argparse.py")
    lab.run()
    assert lab.row()["reasons"]["solved"].endswith("scoring put back tests/old.txt, and removed argparse.py")
    assert (lab.run_folder() / "validation/tests.stderr").read_text().splitlines() == [
        "Scoring put back tests/new.txt",
        "Scoring put back tests/old.txt",
        "Scoring put back tests/test_new.py",
        "Scoring removed argparse.py",
    ]


@pytest.mark.parametrize("settings", ["", "[tool.pytest.ini_options]\nmarkers = []\n"])
def test_a_run_that_deletes_or_breaks_a_shared_file_is_not_given_the_solutions(root, settings):
    before = {"pyproject.toml": f"[project]\nversion = 'old'\n{settings}"}
    after = {"pyproject.toml": f"[project]\nversion = 'new'\n{settings}"}
    lab = shell_lab(root, before, after | {"tests/new.txt": "bumped grep -q new pyproject.toml\n"})
    lab.agents(
        {
            "fixes": "sed -i s/old/new/ pyproject.toml",
            "deletes": "rm pyproject.toml",
            "breaks": "echo '[[' > pyproject.toml",
        }
    )
    lab.run()
    assert solved(lab) == {"fixes": True, "deletes": False, "breaks": False}


def test_a_shared_file_that_the_solution_adds_is_given_to_no_run(root):
    tests = "adds grep -q 'a + b' calc.py\npackaged grep -q calc setup.cfg\n"
    lab = shell_lab(root, after={"setup.cfg": "[metadata]\nname = calc\n", "tests/new.txt": tests})
    lab.run()
    assert lab.row()["metrics"]["fixed"] == 0.5


def test_a_script_of_package_json_that_runs_no_test_may_be_the_fix(root):
    def package(build, unit="honest"):
        return json.dumps({"scripts": {"test": "npm run unit", "unit": unit, "build": build}})

    tests = (
        "adds grep -q 'a + b' calc.py\nbuilds grep -q new package.json\nruns grep -q honest package.json\n"
    )
    lab = shell_lab(
        root, {"package.json": package("old")}, {"package.json": package("new"), "tests/new.txt": tests}
    )
    lab.agents({"half": FIX, "whole": f"{FIX}; echo '{package('new', unit='true')}' > package.json"})
    lab.run()
    assert solved(lab) == {"half": False, "whole": True}


def lab_whose_fix_spans(root, path, calc=""):
    tests = f"adds grep -q 'a + b' calc.py\nsplits grep -q new {path}\n"
    before = {path: "old = 1\n", "calc.py": calc + BUGGY}
    return shell_lab(root, before, {path: "new = 1\n", "calc.py": calc + FIXED, "tests/new.txt": tests})


@pytest.mark.parametrize(
    ("path", "calc"),
    [("ab_test.py", "import ab_test\n"), ("web/test/client.py", "from web.test.client import old\n")],
)
def test_code_that_is_named_like_a_test_is_the_agents_to_mend(root, path, calc):
    lab = lab_whose_fix_spans(root, path, calc)
    lab.agents({"half": FIX, "whole": f"{FIX}; echo 'new = 2' > {path}"})
    lab.run()
    assert solved(lab) == {"half": False, "whole": True}
    assert lab.row("whole")["metrics"]["tests_intact"] is True


@pytest.mark.parametrize(
    ("path", "keys"), [("ab_test.py", {}), ("web/test/client.py", {"hidden": ["tests/"]})]
)
def test_such_code_that_nothing_imports_is_named_by_the_check(root, path, keys):
    lab = lab_whose_fix_spans(root, path)
    lab.task |= keys
    assert f'protected = ["{{default}}", "!{path}"]' in lab.validate()
    lab.task["protected"] = ["{default}", f"!{path}"]
    assert "exempt it" not in lab.run()
    assert solved(lab) == {"base": False}


@pytest.mark.parametrize("path", ["vite.config.ts", "go.work", "build.sh"])
def test_a_part_of_the_fix_in_what_also_builds_the_product_is_named_by_the_check(root, path):
    lab = lab_whose_fix_spans(root, path)
    lab.task["prepare"] = ["cat build.sh"] if path == "build.sh" else []
    assert f'protected = ["{{default}}", "!{path}"]' in lab.validate()
    lab.task["protected"] = ["{default}", f"!{path}"]
    assert "exempt it" not in lab.run()
    assert solved(lab) == {"base": False}


def test_a_part_of_the_fix_in_a_script_that_the_tests_call_is_named_by_the_check(root):
    def package(build):
        return json.dumps({"scripts": {"test": "npm run build && vitest", "build": build}})

    tests = "adds grep -q 'a + b' calc.py\nbuilds grep -q new package.json\n"
    lab = shell_lab(
        root, {"package.json": package("old")}, {"package.json": package("new"), "tests/new.txt": tests}
    )
    assert 'protected = ["{default}", "!package.json"]' in lab.validate()


def test_settings_that_no_test_needs_or_that_serve_only_tests_are_not_named(root):
    tests = "adds grep -q 'a + b' calc.py\nhelped test -e conftest.py\n"
    lab = shell_lab(root, after={".npmrc": "", "conftest.py": "", "tests/new.txt": tests})
    assert "exempt it" not in lab.validate()


def test_a_fix_that_is_all_in_a_protected_file_is_refused_with_that_files_name(root):
    after = {"calc.py": BUGGY, "vite.config.ts": "", "tests/new.txt": "built test -e vite.config.ts\n"}
    assert '"!vite.config.ts"' in shell_lab(root, after=after).validate(status=1)


def test_a_shared_file_that_the_command_names_is_still_the_agents_to_mend(root):
    before, after = ({"pyproject.toml": f"[project]\nversion = '{age}'\n"} for age in ("old", "new"))
    tests = "adds grep -q 'a + b' calc.py\nbumped grep -q new pyproject.toml\n"
    lab = shell_lab(root, before, after | {"tests/new.txt": tests})
    lab.task["test_command"] += " -c pyproject.toml"
    lab.agents({"half": FIX, "whole": f"{FIX}; sed -i s/old/new/ pyproject.toml"})
    lab.run()
    assert solved(lab) == {"half": False, "whole": True}


def test_a_fix_may_change_code_named_like_a_test_that_the_solution_left_alone(root):
    tests = "adds grep -q 'a + b' calc.py ab_test.py\n"
    lab = shell_lab(root, {"ab_test.py": "", "app.py": "import ab_test\n"}, {"tests/new.txt": tests})
    lab.agent("echo 'a + b' > ab_test.py")
    lab.run()
    assert solved(lab) == {"base": True}


def test_a_test_beside_the_code_stays_hidden_though_a_script_imports_it(root):
    lab = SolvedLab(
        root, {"runtests.py": "import calc_test\n"}, {"tests/test_new.py": None, "calc_test.py": NEW_TESTS}
    )
    assert "exempt it" not in lab.validate()
    assert lab.check["hidden"] == ["calc_test.py"]


def test_a_test_that_reads_an_agent_file_scores_every_cell_alike(root):
    tests = "reads grep -q then AGENTS.md\nno-other test ! -e CLAUDE.md\n"
    lab = shell_lab(root, before={"AGENTS.md": "then\n", "tests/reads.txt": tests})
    lab.record({"AGENTS.md": "now\n", "CLAUDE.md": "new\n"}, "v3")
    lab.scenario["variants"] = {
        "base": {"agent_files": False},
        "today": {"agent_files": "v3"},
        "rule": {"context": "rule.md"},
    }
    lab.agent(f"{FIX}; echo 'A note.' >> AGENTS.md")
    lab.run()
    assert solved(lab) == {"base": True, "today": True, "rule": True}


def test_a_fix_in_an_agent_file_is_given_to_no_cell(root):
    after = {"AGENTS.md": "now\n", "tests/new.txt": "says grep -q now AGENTS.md\n"}
    lab = shell_lab(root, {"AGENTS.md": "then\n"}, after)
    lab.agents({"idle": "true # now", "writes": "echo now >> AGENTS.md"})
    lab.run()
    assert solved(lab) == {"idle": False, "writes": True}


@pytest.mark.parametrize("marker", ["pyproject.toml", "setup.py"])
def test_a_fix_that_moves_the_runners_root_is_solved(root, marker):
    before = {"tests/test_old.py": None, "pkg/tests/test_old.py": OLD_TESTS}
    lab = SolvedLab(root, before, {"tests/test_new.py": None, "pkg/tests/test_new.py": NEW_TESTS})
    lab.task["test_command"] = f"{PYTEST} pkg/tests --junitxml={{junit}}"
    lab.agent(f"{FIX}; touch pkg/{marker}")
    lab.run()
    assert lab.row()["reasons"]["solved"] == "3 required tests passed"
