"""A task as validators know it, with its known solution and what the check finds out about its tests."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import Enum
from itertools import chain
from typing import Any, NewType

from trysquare.errors import Refusal
from trysquare.scenario import checks
from trysquare.scenario.arm import Blob, digest_of
from trysquare.scenario.materials import Materials, split_command
from trysquare.scenario.schema import TaskTable
from trysquare.scenario.tables import at
from trysquare.scenario.test_paths import (
    DEFAULT_PROTECTED,
    HIDDEN,
    JUNIT,
    asks_for_a_report,
    runs_only_hidden_tests,
)

TaskName = str | None
"""The one task of a scenario that has no `[tasks.*]` table has no name."""

TESTS_METRICS = ("solved", "fixed", "no_regression", "delivered", "tests_intact", "lines", "files")
NEED_A_SOLUTION = ("solved", "fixed")
TESTS_REVISION = 2
"""Raised when a change to trysquare changes what a check would find, or what a required test is scored as."""


@dataclass(frozen=True)
class Solution:
    """A task's known fix. The scenario gives a patch file's `patch`, and only the `name` of a tag or a commit."""

    name: str
    patch: Blob | None = None
    """From the etalon to the solution."""
    commit: str | None = None

    @property
    def digest(self) -> str:
        """A commit's diff is not digested, since versions of git may spell it differently."""
        if self.commit:
            return self.commit
        return self.patch.digest if self.patch else self.name


@dataclass(frozen=True)
class Check:
    """Which tests decide a task, found by running them before anything is spent."""

    inputs: str
    """The digest of all that it was worked out from."""
    required: tuple[str, ...]
    show_the_fix: tuple[str, ...] = ()
    """The required tests that do not pass on the etalon."""
    unsteady: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    corroborated: bool = False
    """Whether the runner printed a summary that matched its report. It must then do so for every run."""
    varying: tuple[str, ...] = ()
    """The beginnings of the tests' names that change from run to run."""
    not_varying: tuple[str, ...] = ()
    """The names that begin in the same way, and do not change."""
    namesakes: tuple[str, ...] = ()
    """The names that tests share, once for each such test."""
    failing_hidden: tuple[str, ...] = ()
    """The tests that the solution adds or changes, and fails. What they test is required of no run."""
    skipped_hidden: tuple[str, ...] = ()
    """The tests that the solution adds or changes, and that are skipped on it."""
    solution_only: tuple[str, ...] = ()
    """The tests that are left out because only the solution's own code gives rise to them."""
    may_be_code: tuple[str, ...] = ()
    """The solution's files that every run is given for their names alone, though they may hold part of the fix."""

    @property
    def passed_before(self) -> frozenset[str]:
        return frozenset(self.required).difference(self.show_the_fix)

    @property
    def digest(self) -> str:
        return digest_of([self.inputs, self.required, self.show_the_fix, self.corroborated])


class RejectionCause(Enum):
    SETUP_FAILED = "the set-up failed"
    BAD_SOLUTION = "the solution cannot be used"
    NO_REPORT = "the tests gave no report"
    TIMED_OUT = "the tests did not finish"
    NOTHING_PASSES = "no test passes"
    NOTHING_FIXED = "no test goes from failing to passing"
    UNSTEADY = "its tests are unsteady"
    MACHINE = "the machine failed"


@dataclass(frozen=True)
class Rejection:
    """Why a task did not pass the check."""

    cause: RejectionCause
    detail: str
    output: str = ""
    """The end of what the runner printed."""


@dataclass(frozen=True)
class Task:
    name: TaskName
    test_command: tuple[str, ...] = ()
    prepare: tuple[tuple[str, ...], ...] = ()
    artefacts: tuple[str, ...] = ()
    data: dict[str, Any] = field(default_factory=dict)
    report: str | None = None
    solution: Solution | None = None
    hidden: tuple[str, ...] | None = None
    """None stands for the test files that the solution changes."""
    protected: tuple[str, ...] = (DEFAULT_PROTECTED,)
    prompt_from: str | None = None
    flags: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    expectations: tuple[str, ...] = ()
    overrides: dict[str, checks.Check] = field(default_factory=dict)
    """Its `checks` table. Each replaces a validator's check of that name."""
    check: Check | None = None
    """Only in `CheckedTasks`: it comes from the archive, or from running the check."""

    @property
    def has_report(self) -> bool:
        return asks_for_a_report(self.test_command, self.report)

    @property
    def as_scripts_see_it(self) -> list[object]:
        """What a script's digest covers. A task that has none of the later keys keeps its earlier digest."""
        later = [self.report, self.solution and self.solution.digest, self.hidden]
        covered: list[object] = [self.test_command, self.prepare, self.artefacts, self.data]
        if any(later):
            covered += later
        if self.path:
            covered.append(self.path)
        return covered


CheckedTasks = NewType("CheckedTasks", dict[TaskName, Task])
"""A scenario's tasks, with their solutions' commits and the checks that stand. A score's digest covers both."""


def load_task(
    name: TaskName,
    table: TaskTable,
    materials: Materials,
    key: Callable[[str], str],
    *,
    tests_metrics: Collection[str],
    needs_tests: bool,
) -> Task:
    """`key` says where one of its keys was written. `tests_metrics` are those of the tests validator."""
    with at(key("test_command")):
        if table.test_command is None and (needs_tests or tests_metrics):
            needer = "The tests validator" if tests_metrics else 'A "tests" metric'
            raise Refusal(f"is missing. {needer} needs it, and it is never guessed.")
        test_command = () if table.test_command is None else split_command(table.test_command)
    with at(key("prepare")):
        commands = [table.prepare] if isinstance(table.prepare, str) else table.prepare
        prepare = tuple(split_command(command) for command in commands)
        words = " ".join(chain.from_iterable(prepare))
        for placeholder in (JUNIT, HIDDEN):
            if placeholder in words:
                raise Refusal(f"{placeholder} is filled in only in test_command. Move it there.")
    with at(key("report")):
        if table.report and any(JUNIT in word for word in test_command):
            raise Refusal(f"test_command has {JUNIT}, which already says where the report is. Remove one.")
        if table.report and (table.report.startswith(("/", "~")) or ".." in table.report.split("/")):
            raise Refusal(
                f"it must be inside the repository. For a path outside, put {JUNIT} in test_command."
            )
    with at(key("solution")):
        solution = _solution(table, materials, tests_metrics)
        if solution is None and runs_only_hidden_tests(test_command):
            raise Refusal(f"is missing, and the files for {HIDDEN} in test_command come from it. Add it.")
    return Task(
        name,
        test_command,
        prepare,
        tuple(table.artefacts),
        json.loads(json.dumps(table.data, default=str)),
        report=table.report,
        solution=solution,
        hidden=None if table.hidden is None else tuple(table.hidden),
        protected=tuple(table.protected),
        prompt_from=table.prompt_from,
        flags=tuple(table.flags),
        path=tuple(table.path),
        expectations=tuple(table.expectations),
        overrides=table.checks,
    )


def _solution(table: TaskTable, materials: Materials, tests_metrics: Collection[str]) -> Solution | None:
    if table.solution is None:
        for metric in tests_metrics:
            if metric in NEED_A_SOLUTION:
                raise Refusal(
                    f'is missing, and the metric "{metric}" needs it. Add it, or declare "no_regression" instead.'
                )
        if table.hidden:
            raise Refusal("is missing, and the hidden files come from it. Add it, or remove `hidden`.")
        return None
    if materials.names_a_patch(table.solution):
        path = materials.path(table.solution)
        return Solution(path.name, materials.patch(path))
    return Solution(table.solution)
