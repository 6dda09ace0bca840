"""doit at the terminal: the `name=value` words that it is given, and how it reports a task that failed."""

import sys
from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from doit import get_var
from doit.exceptions import TaskFailed, UnmetDependency
from doit.reporter import ConsoleReporter

from trysquare.errors import Refusal, suggest
from trysquare.render.terminal import say

_VARIABLES = ("repetitions", "extend", "concurrency", "timeout")


def refuse_misspelt_variables() -> None:
    """doit takes any `name=value`, and a project may have its own, so only a near miss is refused."""
    for word in sys.argv[1:]:
        if "=" not in word or word.startswith("-"):
            continue
        name, value = word.split("=", 1)
        near = get_close_matches(name.lower(), _VARIABLES, 1, cutoff=0.8)
        if near and name not in _VARIABLES:
            raise Refusal(f"{name}={value}: no task reads this variable. Did you mean {near[0]}={value}?")


def names_a_task_of(scenario: str) -> bool:
    return any(word.endswith(f":{scenario}") for word in sys.argv[1:])


def number(name: str, most: int) -> int | None:
    given = get_var(name, None)
    if given is None:
        return None
    if not (given.isdecimal() and len(given) < 20 and 1 <= int(given) <= most):
        raise Refusal(f"{name}={given}: expected a whole number from 1 to {most}.")
    return int(given)


def words(name: str) -> list[str]:
    """The words of `name=one,two`."""
    return [word for word in get_var(name, "").split(",") if word]


def choices(name: str, valid: Collection[str]) -> list[str]:
    for word in words(name):
        if word not in valid:
            raise Refusal(f'{name}: "{word}" is not valid. {suggest(word, valid)}')
    return words(name)


def yes_or_no(name: str) -> bool | None:
    given = get_var(name, None)
    if given is None:
        return None
    if given not in ("yes", "no"):
        raise Refusal(f"{name}={given}: expected {name}=yes or {name}=no.")
    return bool(given == "yes")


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
