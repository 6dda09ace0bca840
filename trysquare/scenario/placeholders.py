"""The words in a task's keys that stand for something else."""

import posixpath
import shlex
from collections.abc import Iterable, Sequence

JUNIT = "{junit}"
"""In `test_command`, the path where the runner is to write its report."""
HIDDEN = "{hidden}"
"""In `test_command`, the task's hidden test files."""
DEFAULT_PROTECTED = "{default}"
"""In `protected`, the configuration of the common runners."""


def asks_for_a_report(test_command: Iterable[str], report: str | None) -> bool:
    return report is not None or any(JUNIT in word for word in test_command)


def runs_only_hidden_tests(test_command: Iterable[str]) -> bool:
    return any(HIDDEN in word for word in test_command)


def with_hidden_files(test_command: Iterable[str], files: Sequence[str]) -> tuple[str, ...]:
    """As a word of its own, the placeholder becomes a word for each file. Within one, they are quoted for a shell."""
    paths = list(dict.fromkeys(map(_as_argument, files)))
    words: list[str] = []
    for word in test_command:
        words += paths if word == HIDDEN else [word.replace(HIDDEN, shlex.join(paths))]
    return tuple(words)


def _as_argument(test_file: str) -> str:
    """A Go test compiles only with the rest of its package, so it is given as that package."""
    if test_file.endswith("_test.go"):
        return f"./{posixpath.dirname(test_file)}"
    return f"./{test_file}" if test_file.startswith("-") else test_file
