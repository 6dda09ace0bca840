"""A task's known solution, and what the check finds out about its tests."""

from dataclasses import dataclass
from enum import Enum

from trysquare.scenario.arm import Blob, digest_of

TESTS_METRICS = ("solved", "fixed", "no_regression", "delivered", "tests_intact", "lines", "files")
NEED_A_SOLUTION = ("solved", "fixed")
TESTS_REVISION = 2
"""Raised when a change to trysquare changes what a check would find, or what a required test is scored as."""


@dataclass(frozen=True)
class Solution:
    """As a scenario is read, a patch file has its `patch`, and a tag or commit only its `name`."""

    name: str
    patch: Blob | None = None
    """From the etalon to the solution."""
    commit: str | None = None

    @property
    def digest(self) -> str:
        """A commit's diff is not digested, since versions of git may spell it differently."""
        return self.commit or (self.patch.digest if self.patch else self.name)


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
    """Whether the runner printed a summary that bore its report out. It must then do so for every run."""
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
