"""The words in a task's keys that stand for something else."""

JUNIT = "{junit}"
"""In `test_command`, the path where the runner is to write its report."""
DEFAULT_PROTECTED = "{default}"
"""In `protected`, the configuration of the common runners."""
