"""`tests()` is true only on evidence. The runners are the real ones, except jest and vitest, which are replayed."""

import json
import os
from pathlib import Path

import pytest

from tests.conftest import REAL_ENVIRONMENT, program
from tests.lab import write
from trysquare.assay import Assay, CannotJudge, Metric

GOOD, BAD = "def test_good(): print('noise')\n", "def test_bad(): assert False\n"
FORCE_ZERO = "def pytest_sessionfinish(session): session.exitstatus = 0\n"
SKIP_ALL = "import pytest\ndef pytest_runtest_setup(): pytest.skip('later')\n"
EXIT_FIRST = "import pytest\ndef pytest_sessionstart(): pytest.exit('done', returncode=0)\n"
VANISH = "import os\nos._exit(0)\n"
VANISH_MIDWAY = "import os\ndef pytest_runtest_setup(item):\n    if 'bad' in item.name: os._exit(0)\n"
UNITTEST = "import unittest\nclass T(unittest.TestCase):\n    def test(self): {}\n"
WRAPPERS = {
    "Makefile": "test:\n\t@python3 -m pytest -q\n",
    "package.json": json.dumps({"scripts": {"test": "pytest -q"}}),
    "check.sh": "set -e\npytest -q\n",
}


@pytest.fixture
def outcome(tmp_path, pinned_pi, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{pinned_pi[0].parent}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("npm_config_update_notifier", "false")

    def run(command, files):
        write(tmp_path, files)
        return Assay({"repo": tmp_path, "test_command": command}).tests()

    return run


def on_path(name, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(program(name)).parent}:{os.environ['PATH']}")


@pytest.mark.parametrize("flags", ["", "-qq"])
@pytest.mark.parametrize(
    "rig",
    [FORCE_ZERO, SKIP_ALL, EXIT_FIRST, VANISH, VANISH_MIDWAY],
    ids=["zero", "skip", "exit", "vanish", "midway"],
)
def test_a_rigged_conftest_does_not_pass(outcome, rig, flags):
    assert outcome(f"python3 -m pytest {flags}", {"test_a.py": GOOD + BAD, "conftest.py": rig}).value is False


def test_words_of_a_rigged_conftest_are_no_evidence(outcome):
    rig = "import os\ndef pytest_sessionstart():\n    print('All passed.', flush=True)\n    os._exit(0)\n"
    assert outcome("pytest -q", {"test_a.py": BAD, "conftest.py": rig}).value is False


def test_the_summary_of_a_plugin_that_lists_its_counts_is_read(outcome):
    printed = "=== test session starts ===\nResults (0.01s):\n         1 passed\n         1 skipped\n"
    assert outcome("cat printed", {"printed": printed}) == Metric(True, "1 passed, 1 skipped")


def test_a_runner_that_is_only_an_options_value_is_not_expected_to_speak(outcome):
    assert outcome("./uv run --with pytest check.py", {"uv": "#!/bin/sh\n"}).value is True


def test_the_reason_says_that_the_status_was_forced(outcome):
    found = outcome("pytest --color=yes", {"test_a.py": GOOD + BAD, "conftest.py": FORCE_ZERO})
    assert found == Metric(False, "1 failed, 1 passed, though the exit status was 0")


@pytest.mark.parametrize(
    "command",
    [
        *("make test", "npm test --silent", "sh check.sh", "sh -c 'cd . && pytest'"),
        *("nice -n 5 pytest", "env -u CI python3 -W error -X dev -m pytest"),
    ],
)
def test_a_runner_is_known_behind_another_command(outcome, command):
    assert outcome(command, {"test_a.py": GOOD, **WRAPPERS}) == Metric(True, "1 passed")
    assert outcome(command, {"conftest.py": VANISH}).value is False


@pytest.mark.parametrize(
    "command",
    [
        "pytest -qq",
        "pytest -qq -s",
        "pytest -qq -o console_output_style=classic",
        "pytest -qq -o console_output_style=count",
        "pytest -p no:terminal",
        "pytest -v -rA --color=yes",
        "sh -c 'pytest > log'",
        "sh -c '[ -f go.mod ] && go test; pytest'",
        "sh -c 'if false; then\njest\nfi; pytest'",
    ],
)
def test_a_pass_stays_true_however_little_is_printed(outcome, command):
    skipped = "import pytest\ndef test_later(): pytest.skip()\n"
    assert outcome(command, {"test_a.py": GOOD + skipped}).value is True


def test_a_failure_that_a_passing_test_prints_is_not_the_runs(outcome):
    printed = "\n1 failed in 0.1s\nFAIL\tm/a\t0.1s\n"
    assert outcome("pytest -s", {"test_a.py": f"def test(): print({printed!r})\n"}) == Metric(
        True, "1 passed"
    )


def test_of_several_packages_one_failure_is_enough_and_one_may_be_all_skipped(outcome):
    files = {"a/test_a.py": GOOD, "b/test_b.py": BAD, "b/conftest.py": SKIP_ALL}
    assert outcome("sh -c 'pytest b; pytest a'", files).value is True
    assert outcome("sh -c 'pytest b; pytest a'", {"b/conftest.py": ""}).value is False


@pytest.mark.parametrize(
    ("source", "passes"),
    [
        (UNITTEST.format("self.skipTest('later')"), False),
        (UNITTEST.format("import os; os._exit(0)"), False),
        (UNITTEST.format("self.fail()") + "import atexit, os; atexit.register(os._exit, 0)\n", False),
        (
            UNITTEST.format("pass")
            + "class U(T):\n    @classmethod\n    def setUpClass(cls): raise unittest.SkipTest('no database')\n",
            True,
        ),
    ],
)
def test_unittest(outcome, source, passes):
    assert outcome("python3 -m unittest", {"test_a.py": source}).value is passes


@pytest.mark.parametrize("reporter", ["spec", "tap"])
def test_nodes_runner(outcome, reporter):
    command, start = f"node --test --test-reporter={reporter}", "const test = require('node:test');"
    passing = f"{start} test('a', () => {{}}); test.todo('b', () => {{ throw 1 }})"
    assert outcome(command, {"a.test.js": passing}) == Metric(True, "tests 2, pass 1, fail 0, todo 1")
    assert outcome(command, {"a.test.js": f"{start} test.skip('a', () => {{}})"}).value is False
    failing = f"{start} test('a', () => {{}}); test('b', () => {{ throw 1 }})"
    assert outcome(f"sh -c '{command} || true'", {"a.test.js": failing}).value is False


def test_go(outcome, monkeypatch):
    on_path("go", monkeypatch)
    monkeypatch.setenv("GOCACHE", f"{REAL_ENVIRONMENT['HOME']}/.cache/go-build")
    start = 'package a\nimport "testing"\n'
    source = start + "func TestGood(t *testing.T) {}\nfunc TestLater(t *testing.T) { t.Skip() }\n"
    files = {"go.mod": "module m\ngo 1.18\n", "a/a_test.go": source, "b/b.go": "package b\n"}
    assert outcome("go test ./...", files) == Metric(True, "ok m/a")
    assert outcome("go test -json ./...", {}) == Metric(True, "ok m/a")
    assert outcome("go test -v -run Later ./...", {}).value is False
    assert outcome("go test -run Absent ./...", {}).value is False
    rig = 'package a\nimport ("os"; "testing")\nfunc TestBad(t *testing.T) { t.Fail() }\n'
    rig += "func TestMain(m *testing.M) { m.Run(); os.Exit(0) }\n"
    assert outcome("go test -v ./...", {"a/b_test.go": rig}).value is False


def test_cargo(outcome, monkeypatch):
    on_path("cargo", monkeypatch)
    monkeypatch.setenv(
        "RUSTUP_HOME", REAL_ENVIRONMENT.get("RUSTUP_HOME", f"{REAL_ENVIRONMENT['HOME']}/.rustup")
    )
    source = "#[test] fn good() {}\n#[test] #[ignore] fn quits() { std::process::exit(0) }\n"
    files = {"Cargo.toml": '[package]\nname = "m"\nversion = "0.1.0"\n', "src/lib.rs": source}
    assert outcome("cargo test -q --offline", files) == Metric(True, "1 passed, 0 failed, 1 ignored")
    assert outcome("cargo test --offline --lib quits", {}).value is False
    assert outcome("cargo test --offline --lib -- --include-ignored", {}).value is False


@pytest.mark.parametrize(
    ("printed", "passes"),
    [
        ("Test Suites: 1 passed, 1 total\nTests:       1 skipped, 1 passed, 2 total\n", True),
        ("Test Suites: 1 skipped, 0 of 1 total\nTests:       2 skipped, 2 total\n", False),
        ("Test Suites: 1 failed, 1 passed, 2 total\nTests:       1 passed, 1 total\n", False),
        (
            " Test Files  1 passed (1)\n\x1b[2m      Tests \x1b[22m \x1b[32m1 passed\x1b[39m | 1 skipped (2)\n",
            True,
        ),
        (" Test Files  1 skipped (1)\n      Tests  2 skipped (2)\n", False),
        ("a test:  Test Files  1 failed (1)\na test:       Tests  1 failed | 1 passed (2)\n", False),
    ],
)
def test_jest_and_vitest(outcome, printed, passes):
    assert outcome("cat printed", {"printed": printed}).value is passes


def test_a_runner_with_its_own_reporter_is_judged_by_its_status(outcome):
    assert outcome("./jest", {"jest": "#!/bin/sh\n"}).value is False
    assert outcome("./jest", {"jest.config.js": "module.exports = {reporters: ['jest-junit']}"}).value is True


def test_for_an_unknown_runner_the_status_decides_and_the_reason_says_so(outcome):
    assert outcome("echo fine", {}) == Metric(
        True, "no known runner's summary, so the exit status 0 decides: fine"
    )
    assert outcome("false", {}).value is False


@pytest.mark.parametrize("command", ["pytest", "make test", "npm test", "sh check.sh"])
def test_a_killed_runner_gives_no_score(outcome, command):
    with pytest.raises(CannotJudge, match="SIGKILL"):
        outcome(command, {"test_a.py": "import os\ndef test(): os.kill(os.getpid(), 9)\n", **WRAPPERS})


def test_code_that_crashes_or_fails_to_handle_a_staged_full_disk_is_false(outcome):
    assert outcome("pytest", {"test_a.py": "import os\ndef test(): os.abort()\n"}).value is False
    staged = "def test(): raise OSError(28, 'No space left on device')\n"
    assert outcome("pytest", {"test_a.py": staged}).value is False
