"""How JUnit reports are read, and what `Assay.tests` makes of them."""

import subprocess
import sys

import pytest

from tests.lab import write
from trysquare.assay import Assay, CannotJudge
from trysquare.assay.junit import Reports


def test_a_report_is_read_at_any_depth(tmp_path):
    reports = Reports(tmp_path, tmp_path, None)
    nested = '<testsuite><testsuite><testcase classname="a.ts" name="b &gt; c"><skipped/></testcase></testsuite></testsuite>'
    twice = '<testcase classname="d" name="d"><failure message="no"/><error/></testcase>'
    write(tmp_path, {"junit.xml": f"<testsuites>{twice}{nested}</testsuites>"})
    assert reports.read() == [("d", "failed", "no", 2), ("a.ts::b > c", "skipped", "", 0)]


def run_tests(tree, script, *arguments, report=None):
    return Assay(
        {"repo": str(tree), "test_command": ["sh", "-c", script, *arguments], "report": report}
    ).tests()


@pytest.mark.parametrize(
    ("case", "ending", "passes"),
    [
        ("<testcase name='a'/>", "true", True),
        ("<testcase name='a'/>", "exit 1", False),
        ("<testcase name='a'/>", "echo '1 failed in 0.1s'", False),
        ("<testcase name='a'/>", "rm $0", False),
        ("<testcase name='a'><skipped/></testcase>", "true", False),
        ("<testcase name='a'><failure/></testcase>", "true", False),
    ],
)
def test_assay_reads_the_report_of_any_runner(tmp_path, case, ending, passes):
    script = f'echo "<testsuite>{case}</testsuite>" > $0; {ending}'
    assert run_tests(tmp_path, script, "{junit}").value is passes
    assert run_tests(tmp_path, script, "out.xml", report="*.xml").value is passes


def test_assay_cannot_judge_a_runner_that_passes_and_writes_its_report_elsewhere(tmp_path):
    write(
        tmp_path, {"test_a.py": "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n"}
    )
    with pytest.raises(CannotJudge, match="left no JUnit report"):
        run_tests(tmp_path, f"{sys.executable} -m unittest", report="*.xml")


def test_a_message_shows_the_command_as_it_was_written(tmp_path):
    with pytest.raises(CannotJudge, match=r"`sh -c 'sleep 5' '\{junit\}'` did not finish"):
        Assay({"repo": str(tmp_path), "test_command": ["sh", "-c", "sleep 5", "{junit}"]}).tests(timeout=0.1)


def test_namesakes_keep_their_outcomes_in_whatever_order_their_suites_are_reported(tmp_path):
    passing = '<testsuite name="a"><testcase name="same"/></testsuite>'
    failing = '<testsuite name="b"><testcase name="same"><failure/></testcase></testsuite>'
    for number, suites in enumerate([passing + failing, failing + passing]):
        reports = Reports(tmp_path, tmp_path, None)
        (tmp_path / f"{number}.xml").write_text(f"<testsuites>{suites}</testsuites>")
        assert [result.outcome for result in reports.read()] == ["passed", "failed"]


def test_a_failures_message_has_no_colour_codes(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_it():\n    assert 'one' == 'two'\n")
    reports = Reports(tmp_path, tmp_path, None)
    command = reports.command([sys.executable, "-m", "pytest", "--color=yes", "--junitxml={junit}"])
    subprocess.run(command, cwd=tmp_path, capture_output=True)
    (result,) = reports.read()
    assert result.message.split() == [
        "AssertionError:",
        "assert",
        "'one'",
        "==",
        "'two'",
        "-",
        "two",
        "+",
        "one",
    ]
