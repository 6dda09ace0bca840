"""How doit reports a task that failed."""

import sys
from typing import Any

from doit.exceptions import TaskFailed, UnmetDependency
from doit.reporter import ConsoleReporter

from trysquare.render.terminal import say


class Reporter(ConsoleReporter):  # type: ignore[misc]
    """A failed task has already said why, so it is only named, once, at the end."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._failed: list[str] = []

    def add_failure(self, task: Any, fail: Any) -> None:
        if isinstance(fail, TaskFailed):
            self._failed.append(task.name)
        elif not isinstance(fail, UnmetDependency):
            super().add_failure(task, fail)

    def complete_run(self) -> None:
        super().complete_run()
        for name in self._failed:
            say(f"{name} failed: see its message above.", error=True)
        # doit exits with 2, its code for a broken task, when the task that failed belongs to a group.
        if self._failed and not (self.failures or self.runtime_errors or sys.exc_info()[1]):
            sys.exit(1)
