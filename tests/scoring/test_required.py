"""Which tests the check requires, under which ids, and which it leaves out and names."""

import pytest

from tests.conftest import REAL_ENVIRONMENT, program
from tests.solved_lab import BUGGY, FIX, FIXED, NEW_TESTS, OLD_TESTS, PYTEST, SolvedLab, shell_lab

BREAK_DOUBLE = "sed -i 's/a \\* 2/a/' calc.py"
FOR_EACH_FILE = """\
import pathlib, pytest
@pytest.mark.parametrize("path", {})
def test_compiles(path):
    compile(pathlib.Path(path).read_text(), "", "exec")
"""
NODE_HEADER = "const { test, describe } = require('node:test'), assert = require('assert'), calc = require('../calc');\n"


def node_lab(root, old_tests, new_tests):
    def calc(operator):
        return f"exports.add = (a, b) => a {operator} b;\nexports.double = a => a * 2;\n"

    before = {"calc.js": calc("-"), "test/m.test.js": NODE_HEADER + old_tests}
    lab = SolvedLab(root, before, {"calc.js": calc("+"), "test/a.test.js": NODE_HEADER + new_tests})
    lab.task["test_command"] = (
        f"{program('node')} --test --test-reporter=junit --test-reporter-destination={{junit}}"
    )
    fix = FIX.replace("calc.py", "calc.js")
    lab.agents({"fix": fix, "regression": f"{fix}; {BREAK_DOUBLE.replace('calc.py', 'calc.js')}"})
    return lab


def scores(lab, cell):
    metrics = lab.row(cell)["metrics"]
    return metrics["solved"], metrics["fixed"], metrics["no_regression"]


@pytest.mark.parametrize(
    ("paths", "case"),
    [
        ('sorted(p.name for p in pathlib.Path().glob("*.py"))', "constants.py"),
        ('sorted(pathlib.Path().glob("*.py"))', "path2"),
    ],
)
def test_an_old_tests_case_for_a_module_of_the_solution_is_left_out_and_named(root, paths, case):
    lab = SolvedLab(root, {"tests/test_files.py": FOR_EACH_FILE.format(paths)}, {"constants.py": ""})
    assert f"1 test left out: tests.test_files::test_compiles[{case}]" in lab.run()
    assert scores(lab, "base") == (True, 1, True)


def test_such_a_case_is_left_out_though_the_solution_adds_tests_to_its_file(root):
    old = FOR_EACH_FILE.format('sorted(pathlib.Path().glob("*.py"))')
    after = {"constants.py": "", "tests/test_files.py": old + NEW_TESTS}
    lab = SolvedLab(root, {"tests/test_files.py": old}, after)
    lab.validate()
    assert lab.check["solution_only"] == ["tests.test_files::test_compiles[path2]"]


def test_an_old_test_that_fails_on_the_etalon_by_chance_does_not_show_the_fix(root):
    fails_the_second_time = f"timed echo >> {root}/runs; test $(wc -l < {root}/runs) != 2\n"
    lab = shell_lab(root, {"tests/timed.txt": fails_the_second_time})
    assert "1 unsteady test left out: timed" in lab.validate()
    assert lab.check["show_the_fix"] == ["adds"]


def test_a_doctest_in_the_solutions_own_code_is_left_out(root):
    lab = SolvedLab(root, after={"calc.py": f'""">>> add(1, 2)\n3\n"""\n{FIXED}'})
    lab.task["test_command"] += " --doctest-modules"
    lab.validate()
    assert lab.check["solution_only"] == ["calc"]


def test_a_hidden_tests_case_for_what_the_fix_must_add_stays_required(root):
    tests = "import calc, pytest\n@pytest.mark.parametrize('name', calc.NAMES)\ndef test_named(name): pass\n"
    before = {"calc.py": f"{BUGGY}NAMES = ['double']\n"}
    lab = SolvedLab(
        root, before, {"calc.py": f"{FIXED}NAMES = ['double', 'add']\n", "tests/test_names.py": tests}
    )
    lab.validate()
    assert "tests.test_names::test_named[add]" in lab.check["show_the_fix"]


def test_hidden_tests_that_the_solution_does_not_pass_are_named_and_old_ones_are_not(root):
    old = f"{OLD_TESTS}\n\ndef test_offline():\n    assert False\n\n\ndef test_edited():\n    assert 0\n"
    new = "\n\ndef test_copy():\n    assert False\n\n\ndef test_later():\n    __import__('pytest').skip()\n"
    after = {
        "tests/test_old.py": old.replace("assert 0", "assert 0 * 1") + new,
        "tests/test_plugin.py": "import absent\n",
    }
    lab = SolvedLab(
        root, {"tests/test_old.py": old, "tests/test_other.py": "def test_copy(): 1 / 0\n"}, after
    )
    said = lab.validate()
    named = "tests.test_old::test_copy, tests.test_old::test_edited, tests.test_plugin"
    assert f"3 hidden tests left out: {named}. The solution itself fails there" in said
    assert "1 hidden test left out: tests.test_old::test_later. The runner skips" in said


def test_a_hidden_test_that_the_solution_fails_is_named_where_reports_name_no_file(root):
    lab = shell_lab(root, {"tests/more.txt": "offline false\n"}, {"tests/other.txt": "copied false\n"})
    assert "1 hidden test left out: copied." in lab.validate()


def test_of_two_tests_with_one_name_each_keeps_its_own_outcome(root):
    lab = shell_lab(root, after={"tests/new.txt": "doubles grep -q 'a + b' calc.py\n"})
    lab.agents({"fix": FIX, "nothing": "true", "regression": f"{FIX}; {BREAK_DOUBLE}"})
    lab.run()
    assert scores(lab, "fix") == (True, 1, True)
    assert scores(lab, "nothing") == (False, 0, True)
    assert scores(lab, "regression") == (False, 1, False)


def test_a_test_whose_id_changes_each_time_still_guards(root):
    tests = """\
import uuid, calc, pytest
@pytest.mark.parametrize("key", [uuid.uuid4().hex, "steady"])
def test_double(key):
    assert key != "steady" and calc.double(2) == 4
"""
    lab = SolvedLab(root, {"tests/test_old.py": tests})
    lab.agents({"fix": FIX, "regression": f"{FIX}; {BREAK_DOUBLE}"})
    assert "unsteady" not in lab.run()
    assert scores(lab, "fix") == (True, 1, True)
    assert scores(lab, "regression") == (False, 1, False)


def test_a_test_whose_id_changes_can_show_the_fix(root):
    lab = shell_lab(root, after={"tests/new.txt": "adds-at-$(date${IFS}+%s-%N) grep -q 'a + b' calc.py\n"})
    lab.run()
    assert lab.check["show_the_fix"] == ["adds-at-*"]
    assert scores(lab, "base") == (True, 1, True)


def test_a_node_test_that_fails_after_its_subtests_still_guards(root):
    old = "test('doubles', async t => { await t.test('first', () => {}); assert.equal(calc.double(2), 4) })"
    new = "test('adds', async t => { await t.test('sum', () => assert.equal(calc.add(1, 2), 3)) })"
    lab = node_lab(root, old, new)
    lab.run()
    assert scores(lab, "fix") == (True, 1, True)
    assert scores(lab, "regression") == (False, 1, False)


def test_node_tests_of_two_files_may_share_a_name(root):
    old = "test('works', () => assert.equal(calc.double(2), 4))"
    lab = node_lab(root, old, "test('works', () => assert.equal(calc.add(1, 2), 3))")
    lab.run()
    assert scores(lab, "regression") == (False, 1, False)


def node_lab_whose_fix_adds_a_module(root, old_tests, new_file, new_tests):
    """The hidden file cannot be loaded on the etalon, so its tests are missing there."""
    before = {"calc.js": "exports.double = a => a * 2;\n", "test/m.test.js": NODE_HEADER + old_tests}
    hidden = f"{NODE_HEADER}const sum = require('../sum');\n{new_tests}"
    lab = SolvedLab(root, before, {"sum.js": "module.exports = (a, b) => a + b;\n", new_file: hidden})
    lab.task["test_command"] = (
        f"{program('node')} --test --test-reporter=junit --test-reporter-destination={{junit}}"
    )
    return lab


@pytest.mark.parametrize("new_file", ["test/a.test.js", "test/z.test.js"])
@pytest.mark.parametrize("suite", ["{1}", "describe('{0}', () => {{ {1} }})"], ids=["alone", "in a suite"])
def test_a_namesake_that_is_missing_on_the_etalon_does_not_take_the_old_tests_place(root, new_file, suite):
    old = suite.format("doubling", "test('works', () => assert.equal(calc.double(2), 4))")
    new = suite.format("adding", "test('works', () => assert.equal(sum(1, 2), 3))")
    lab = node_lab_whose_fix_adds_a_module(root, old, new_file, new)
    fix = "echo 'module.exports = (a, b) => a + b' > sum.js"
    lab.agents({"nothing": "true", "regression": f"{fix}; {BREAK_DOUBLE.replace('calc.py', 'calc.js')}"})
    lab.run()
    assert scores(lab, "nothing") == (False, 0, True)
    assert scores(lab, "regression") == (False, 1, False)


def test_a_hidden_test_that_is_named_for_the_module_that_the_fix_adds_stays_required(root):
    old = "test('doubles', () => assert.equal(calc.double(2), 4))"
    new = "test('loads', () => {});\ntest('sum adds', () => assert.equal(sum(1, 2), 3))"
    lab = node_lab_whose_fix_adds_a_module(root, old, "test/a.test.js", new)
    lab.validate()
    assert lab.check["show_the_fix"] == ["test::loads", "test::sum adds"]


def test_hidden_stands_for_the_packages_of_go_tests_which_do_not_compile_alone(root, monkeypatch):
    monkeypatch.setenv("GOCACHE", f"{REAL_ENVIRONMENT['HOME']}/.cache/go-build")
    code = "package calc\n\nfunc Add(a, b int) int {{ return a {} b }}\n"
    test = 'package calc\n\nimport "testing"\n\nfunc Test{}(t *testing.T) {{ if Add(1, 2) != 3 {{ t.Fail() }} }}\n'
    before = {"go.mod": "module example.test/m\n", "calc/calc.go": code.format("-")}
    after = {"calc/calc.go": code.format("+"), "tests/test_new.py": None}
    after |= {f"calc/{name}_test.go": test.format(name.title()) for name in ("add", "sum")}
    lab = SolvedLab(root, before, after)
    lab.task["test_command"] = f"{program('gotestsum')} --junitfile {{junit}} -- -vet=off {{hidden}}"
    lab.validate()
    assert lab.check["show_the_fix"] == ["example.test/m/calc::TestAdd", "example.test/m/calc::TestSum"]


@pytest.mark.parametrize("command", [f"{PYTEST} {{hidden}}", f"sh -c '{PYTEST} {{hidden}} $0'"])
def test_hidden_stands_for_the_hidden_test_files(root, command):
    after = {"tests/test_a b.py": NEW_TESTS, "tests/data.json": "{}", "tests/conftest.py": ""}
    lab = SolvedLab(root, after=after)
    lab.task["test_command"] = f"{command} --junitxml={{junit}}"
    lab.agent(f"{FIX}; {BREAK_DOUBLE}")
    assert "regressions elsewhere go unseen" in lab.run()
    assert lab.row()["reasons"]["solved"] == "4 required tests passed"


def test_hidden_is_refused_where_it_would_stand_for_nothing(root):
    lab = SolvedLab(root, after={"tests/test_new.py": None})
    lab.task["test_command"] += " {hidden}"
    assert "the solution changes no test file" in lab.run(status=1)
    lab.task["prepare"] = "ls {hidden}"
    assert "{hidden} is filled in only in test_command" in lab.run(status=1)
    del lab.task["prepare"], lab.task["solution"]
    lab.scenario["validation"][0]["metrics"] = ["no_regression"]
    lab.scenario["verdict"]["criterion"] = "no_regression"
    assert "the files for {hidden} in test_command come from it" in lab.run(status=1)
