"""The words in a task's keys that stand for something else."""

from collections.abc import Iterable

JUNIT = "{junit}"
"""In `test_command`, the path where the runner is to write its report."""
DEFAULT_PROTECTED = "{default}"
"""In `protected`, the configuration of the common runners."""


def asks_for_a_report(test_command: Iterable[str], report: str | None) -> bool:
    return report is not None or any(JUNIT in word for word in test_command)
