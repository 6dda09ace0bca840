"""The check: running a task's tests with and without its solution, to learn which of them decide it."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from trysquare.assay.faults import MachineFault
from trysquare.execution.context import JobContext
from trysquare.execution.reach import refuse_hidden_programs_of
from trysquare.execution.redaction import Redaction
from trysquare.process.scratch import remove
from trysquare.scenario.arm import Blob
from trysquare.scenario.solution import Check, Rejection, RejectionCause
from trysquare.scenario.task import Task
from trysquare.scenario.test_paths import matches_any
from trysquare.scoring.tests.protection import Protection
from trysquare.scoring.tests.trial import TestBed, Trial
from trysquare.text import first_few
from trysquare.workspace.capture import was_edited
from trysquare.workspace.git import GitError
from trysquare.workspace.overlay import Overlay, lay_over, read_entries
from trysquare.workspace.start import StartingPoint
from trysquare.workspace.trees import Listing, scan

_SHOWN_OUTPUT = 3000
_OTHER_CODE = (
    "If the tests import the project from outside the run's tree, they never see a change to it. The usual cause "
    "is an editable install (pip install -e) that points at your own checkout. Install the project in `setup` "
    "instead, in editable mode and without `setup_once`, or start test_command with: env PYTHONPATH=src"
)


@dataclass(frozen=True)
class CheckJob:
    arm: str
    task: Task
    """With its solution's patch."""
    inputs: str
    timeout: int
    tries: ClassVar[int] = 3

    def run(self, context: JobContext) -> Check | Rejection:
        try:
            outcome = self._check(context)
        except MachineFault as fault:
            return Rejection(RejectionCause.MACHINE, f"{fault}. Try again.")
        if isinstance(outcome, Check):
            return outcome
        if outcome.cause in (RejectionCause.NO_REPORT, RejectionCause.NOTHING_PASSES):
            refuse_hidden_programs_of(context, context.workload.arms[self.arm], self.task)
        redaction = Redaction.here(context, self.arm)
        shown = outcome.output.replace("\f", "").strip()[-_SHOWN_OUTPUT:]
        return replace(outcome, detail=redaction.message(outcome.detail), output=redaction.message(shown))

    def lost(self, worker: str) -> Rejection:
        return Rejection(RejectionCause.MACHINE, "every worker that checked it was lost. Try again.")

    def _check(self, context: JobContext) -> Check | Rejection:
        start = context.starts[self.arm]
        try:
            protection = Protection(self.task, start, context.scratch)
        except GitError as error:
            return Rejection(
                RejectionCause.BAD_SOLUTION, f"the solution does not apply to the starting commit ({error})."
            )
        if mistake := _mistake(self.task, protection, start):
            return Rejection(RejectionCause.BAD_SOLUTION, mistake)
        with context.job_scratch() as folder, ExitStack() as loans:
            bed = TestBed(context, self.arm, self.task, folder / "repo", self.timeout)
            return self._compare(_ReusedTree(bed, start, loans), protection)

    def _compare(self, tree: "_ReusedTree", protection: Protection) -> Check | Rejection:
        """It stops at the first trial that rejects the task."""
        first = tree.try_with(protection.solving(tree.as_new()))
        if rejection := self._nothing_passed(first):
            return rejection
        newly_passing: frozenset[str] = frozenset()
        if self.task.solution:
            # Exactly what an agent that did nothing is scored on.
            untouched = tree.as_new()
            before = tree.try_with(protection.restoring(untouched, protection.displaced(untouched)))
            if not (newly_passing := first.passed - before.passed):
                return Rejection(
                    RejectionCause.NOTHING_FIXED, _why_nothing_is_fixed(protection), first.output
                )
            if _only_lacks_tests(before, solved=first):
                return Rejection(
                    RejectionCause.BAD_SOLUTION, _why_no_fix_could_pass(newly_passing), before.output
                )
        second = tree.try_with(protection.solving(tree.as_new()))
        required, unsteady = first.passed & second.passed, first.passed ^ second.passed
        if not required or (newly_passing and required.isdisjoint(newly_passing)):
            named = first_few(sorted(newly_passing or unsteady))
            why = f"the tests that would decide it passed once and not twice: {named}. Make them steady."
            return Rejection(RejectionCause.UNSTEADY, why, second.output)
        return Check(
            self.inputs,
            required=tuple(sorted(required)),
            show_the_fix=tuple(sorted(required & newly_passing)),
            unsteady=tuple(sorted(unsteady)),
            hidden=tuple(protection.hidden),
            corroborated=first.corroborated and second.corroborated,
        )

    def _nothing_passed(self, trial: Trial) -> Rejection | None:
        where = "on the solution" if self.task.solution else "on the starting commit"
        if trial.timed_out:
            why = f"{where}, {trial.problem}. Run fewer tests, or raise the tests validator's timeout."
            return Rejection(RejectionCause.TIMED_OUT, why, trial.output)
        if trial.problem:
            why = f"{where}, {trial.problem}. Correct `setup`, `prepare` or `test_command`."
            return Rejection(RejectionCause.NO_REPORT, why, trial.output)
        if trial.passed:
            return None
        if self.task.has_report:
            why = f"no test passes {where}. {_OTHER_CODE}"
        else:
            why = f"the test command fails {where}, and with no report all tests must pass. {_OTHER_CODE}"
        return Rejection(RejectionCause.NOTHING_PASSES, why, trial.output)


class _ReusedTree:
    """One tree for all of a check's trials, since `setup` often takes longer than the tests."""

    def __init__(self, bed: TestBed, start: StartingPoint, loans: ExitStack) -> None:
        self._bed, self._start, self._loans = bed, start, loans
        self._as_set_up: Listing | None = None
        self._undo: Overlay = {}

    def as_new(self) -> Path:
        """The tree as `setup` left it. It is made again only if the tests have changed one of its files."""
        tree = self._bed.tree
        if self._as_set_up is None or not self._tidy(self._as_set_up):
            self._loans.close()
            self._loans.enter_context(self._start.furnished(tree))
        self._as_set_up, self._undo = scan(tree), {}
        return tree

    def try_with(self, overlay: Overlay) -> Trial:
        self._undo = read_entries(self._bed.tree, overlay)
        lay_over(self._bed.tree, overlay)
        return self._bed.run()

    def _tidy(self, listing: Listing) -> bool:
        tree = self._bed.tree
        now = scan(tree)
        changed = [name for name, stamp in listing.items() if was_edited(stamp, now.get(name))]
        if any(name not in self._undo and name != ".git/index" for name in changed):
            return False
        for name in sorted(now.keys() - listing.keys(), reverse=True):
            remove(tree / name)
        for beside in set(tree.parent.iterdir()) - {tree}:
            remove(beside)
        lay_over(tree, self._undo)
        return True


def _mistake(task: Task, protection: Protection, start: StartingPoint) -> str | None:
    if task.solution is None:
        return None
    if not protection.solution:
        return "the solution changes nothing. `etalon` must be the commit before the fix."
    if task.hidden and not _any_matches([*protection.solution, *start.files], task.hidden):
        return f"hidden: no file of the solution matches {', '.join(task.hidden)}. Correct it or remove it."
    patch = task.solution.patch
    namesakes = (name for name in start.files if name.rpartition("/")[2] == task.solution.name)
    for name, entry in read_entries(start.recipe.checkout, namesakes).items():
        if patch and isinstance(entry, Blob) and entry.digest == patch.digest:
            return (
                f"the starting commit holds the solution, as {name}. Keep that file outside the repository."
            )
    return None


def _any_matches(paths: Collection[str], globs: Collection[str]) -> bool:
    return any(matches_any(path, globs) for path in paths)


def _only_lacks_tests(before: Trial, solved: Trial) -> bool:
    """Whether the etalon differs from the solution by nothing but having fewer tests."""
    not_passed = before.results.keys() - before.passed
    return before.exited_with_0 and not_passed <= solved.results.keys() - solved.passed


def _why_no_fix_could_pass(tests: Collection[str]) -> str:
    return (
        f"the tests that would show the fix exist only in the solution's own code: {first_few(sorted(tests))}. "
        "No other fix would have them. Name their files in `hidden`, or move them to a test file."
    )


def _why_nothing_is_fixed(protection: Protection) -> str:
    if all(map(protection.covers, protection.solution)):
        return (
            "the solution changes only protected files, which scoring puts in every tree. If one of them is "
            f'code, exempt it: protected = ["{{default}}", "!{next(iter(protection.solution))}"]'
        )
    return f"no test fails on the starting commit and passes on the solution, so nothing shows the fix. {_OTHER_CODE}"
