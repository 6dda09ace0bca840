"""Which paths are protected, how shared files are put back, and how reports are read."""

import sys

import pytest

from tests.lab import write
from trysquare.assay import Assay, CannotJudge
from trysquare.assay.junit import Reports
from trysquare.scenario.arm import Blob
from trysquare.scenario.test_paths import Role, literally, matches_any, role_of
from trysquare.scoring.tests.settings import SHARED_FILES

ROLES = {
    Role.TEST: "tests/test_a.py pkg/a_test.go src/a.test.tsx test/url.ts a/__tests__/b/c.js src/test/java/a/BTest.java",
    Role.FIXTURE: "tests/data/a.json tests/helpers.py pkg/testdata/in.go src/__snapshots__/a.snap a/__mocks__/fs.js",
    Role.RUNNER: "conftest.py tests/conftest.py web/vitest.config.mts x.dist-info/entry_points.txt",
    Role.CODE: "src/click/testing.py latest/a.py contest.py bin/test app/fixtures/a.json package.json spec/api.yml",
}


@pytest.mark.parametrize("role", ROLES)
def test_a_path_has_the_role_that_its_name_tells(role):
    paths = ROLES[role].split()
    assert {path: role_of(path) for path in paths} == dict.fromkeys(paths, role)


@pytest.mark.parametrize(
    ("glob", "inside", "outside"),
    [
        ("checks", "a/checks/b.py", "checks.py"),
        ("./checks/", "checks/b.py", "a/checks/b.py"),
        ("tests/*.py", "tests/a.py", "tests/a/b.py"),
        ("tests/**/*.py", "tests/a.py", "a/tests/a.py"),
        ("tests/**", "tests/a/b", "tests2/a"),
        ("v[!1-3].txt", "v4.txt", "v2.txt"),
        (literally("app/[id]*.sh"), "app/[id]*.sh", "app/i.sh"),
    ],
)
def test_a_glob_reads_as_in_gitignore(glob, inside, outside):
    assert matches_any(inside, [glob])
    assert not matches_any(outside, [glob])


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("pyproject.toml", '[project]\nversion = "{}"\n[tool.pytest.ini_options]\naddopts = "{}"\n'),
        ("setup.cfg", "[metadata]\nversion = {}\n[tool:pytest]\naddopts = {}\n"),
        ("package.json", '{{"version": "{}", "jest": {{"runner": "{}"}}}}'),
    ],
)
def test_only_the_runners_sections_of_a_shared_file_are_put_back(name, template):
    shared, wanted = SHARED_FILES[name], Blob(template.format("1", "honest").encode())
    bumped, forced = (Blob(template.format("2", runner).encode()) for runner in ("honest", "forced"))
    assert shared.with_sections_of(bumped, wanted) is bumped
    assert shared.parse(shared.with_sections_of(forced, wanted).data.decode()) == shared.parse(
        bumped.data.decode()
    )
    assert b"forced" not in shared.with_sections_of(forced, None).data
    for gone_or_broken in (None, Blob(b"\xff[")):
        put_back = shared.with_sections_of(gone_or_broken, wanted).data
        assert b"honest" in put_back
        assert b"version" not in put_back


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
