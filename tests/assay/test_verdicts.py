"""From what a test command printed to a verdict, with no runner started."""

import shlex

import pytest

from tests.lab import write
from trysquare.assay import runners

SILENT = "showed no test that passed, though the exit status was 0"
FILES = {"Makefile": "test:\n\t@python3 -m pytest -q\n", "package.json": '{"scripts": {"test": "jest"}}'}


def output_of(tree, command, status, printed):
    summaries = runners.read_summaries(shlex.split(command), tree, printed)
    return runners.TestOutput(status, printed, summaries, None, [], "")


@pytest.mark.parametrize(
    ("command", "status", "printed", "passes", "reason"),
    [
        ("pytest", 0, "2 passed in 0.1s", True, "2 passed"),
        ("pytest", 0, "1 failed in 0.1s", False, "1 failed, though the exit status was 0"),
        ("pytest", 3, "2 passed in 0.1s", False, "2 passed, but the exit status was 3"),
        ("pytest", 0, "2 skipped in 0.1s", False, "no test passed: 2 skipped"),
        ("pytest -qq", 1, ".F [100%]", False, "1 failed, 1 passed"),
        ("timeout 9 uv run pytest", 0, "", False, f"pytest {SILENT}"),
        ("make test", 0, "", False, f"pytest {SILENT}"),
        ("npm run test", 0, "", False, f"jest {SILENT}"),
        (
            "uv run --with pytest check.py",
            0,
            "",
            True,
            "no known runner's summary, so the exit status 0 decides",
        ),
    ],
)
def test_a_pass_needs_the_runners_own_word(tmp_path, command, status, printed, passes, reason):
    write(tmp_path, FILES)
    verdict = runners.verdict(output_of(tmp_path, command, status, printed))
    assert verdict.value is passes
    assert verdict.reason == reason


@pytest.mark.parametrize(
    ("status", "printed", "why"),
    [
        (127, "sh: check: not found", "could not start: sh: check: not found"),
        (5, "no tests ran in 0.1s", "collected no test"),
        (1, "1 failed in 0.1s", None),
    ],
)
def test_a_command_that_ran_no_test_gives_no_verdict(tmp_path, status, printed, why):
    assert runners.why_no_verdict(output_of(tmp_path, "check", status, printed), ["check"], tmp_path) == why
