"""The check: running a task's tests with and without its solution, to learn which of them decide it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import ClassVar

from trysquare.assay.faults import MachineFault
from trysquare.assay.junit import TestOutcome
from trysquare.execution.context import JobContext
from trysquare.execution.reach import refuse_hidden_programs_of
from trysquare.execution.redaction import Redaction
from trysquare.scenario.arm import Blob
from trysquare.scenario.placeholders import HIDDEN, runs_only_hidden_tests
from trysquare.scenario.solution import Check, Rejection, RejectionCause
from trysquare.scenario.task import Task
from trysquare.scenario.test_paths import matches_any
from trysquare.scoring.tests.advice import cause_shown, why_the_fix_is_unseen
from trysquare.scoring.tests.bench import Bench, Change
from trysquare.scoring.tests.ids import TestIds
from trysquare.scoring.tests.left_out import LeftOut
from trysquare.scoring.tests.protection import Protection
from trysquare.scoring.tests.trial import TestBed, Trial
from trysquare.scoring.tests.turns import turn
from trysquare.text import first_few
from trysquare.workspace.git import GitError
from trysquare.workspace.overlay import read_entries
from trysquare.workspace.start import StartingPoint

_SHOWN_OUTPUT = 3000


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
        with context.job_scratch() as folder:
            bed = TestBed(context, self.arm, protection.task_as_run, folder / "repo", self.timeout)
            with Bench(bed, start.furnished) as bench:
                return self._compare(bench, protection, LeftOut(protection, start))

    def _compare(self, bench: Bench, protection: Protection, left_out: LeftOut) -> Check | Rejection:
        """It stops at the first trial that rejects the task."""
        displaced = protection.displaced(bench.tree())
        solution = protection.solving(displaced)
        # Exactly what an agent that did nothing is scored on.
        nothing = Change(protection.restoring(bench.tree(), displaced, before={}, work={}))
        first = _test(bench, solution)
        if rejection := self._nothing_passed(first):
            return rejection
        before = _test(bench, nothing) if self.task.solution else Trial()
        if first.passed <= replace(before, ids=TestIds(frozenset(first.results))).passed:
            return self._nothing_fixed(protection, left_out, first)
        second = _test(bench, solution)

        ids = TestIds.common_to(first.reported, second.reported)
        first, before, second = (replace(trial, ids=ids) for trial in (first, before, second))
        unsteady = first.passed ^ second.passed
        newly_passing: frozenset[str] = frozenset()
        solution_only: set[str] = set()
        if self.task.solution:
            newly_passing = first.passed - before.passed
            if not newly_passing:
                return self._nothing_fixed(protection, left_out, first)
            solution_only = left_out.solution_only(first, before) & second.passed
            if _only_lacks_tests(before, solved=first) or newly_passing <= solution_only:
                why = _why_no_fix_could_pass(newly_passing)
                return Rejection(RejectionCause.BAD_SOLUTION, why, before.output)
            # A new test is meant to fail on the etalon, but an old one may have failed there by chance.
            if self.task.has_report and not all(map(left_out.is_new, newly_passing & before.results.keys())):
                unsteady |= newly_passing & replace(_test(bench, nothing), ids=ids).passed
        required = first.passed - unsteady - solution_only
        if not required or (newly_passing and required.isdisjoint(newly_passing)):
            named = first_few(sorted(newly_passing or unsteady))
            why = f"the tests that would decide it passed once and not twice: {named}. Make them steady."
            return Rejection(RejectionCause.UNSTEADY, why, second.output)
        may_be_code = left_out.may_be_code(self.task)
        for path, without_the_change in protection.build_settings.items():
            trial = _test(bench, replace(solution, overlay={**solution.overlay, path: without_the_change}))
            if not replace(trial, ids=ids).passed >= required:
                may_be_code.append(path)
        return Check(
            self.inputs,
            required=tuple(sorted(required)),
            show_the_fix=tuple(sorted(required & newly_passing)),
            unsteady=tuple(sorted(unsteady)),
            hidden=tuple(protection.hidden),
            corroborated=first.corroborated and second.corroborated,
            varying=tuple(ids.varying),
            not_varying=tuple(ids.not_varying),
            namesakes=tuple(ids.namesakes),
            failing_hidden=tuple(left_out.hidden_tests(TestOutcome.FAILED, first, second)),
            skipped_hidden=tuple(left_out.hidden_tests(TestOutcome.SKIPPED, first, second)),
            solution_only=tuple(sorted(solution_only)),
            may_be_code=tuple(may_be_code),
        )

    def _nothing_passed(self, trial: Trial) -> Rejection | None:
        where = "on the solution" if self.task.solution else "on the starting commit"
        if trial.timed_out:
            why = f"{where}, {trial.problem}. Run fewer tests, or raise the tests validator's timeout."
            return Rejection(RejectionCause.TIMED_OUT, why, trial.output)
        if trial.problem:
            advice = cause_shown(trial.output) or "Correct `setup`, `prepare` or `test_command`."
            why = f"{where}, {trial.problem}. {advice}"
            return Rejection(RejectionCause.NO_REPORT, why, trial.output)
        if trial.passed:
            return None
        if self.task.has_report:
            why = f"no test passes {where}. {self._advice(trial)}"
        else:
            why = f"the test command fails {where}, and with no report all tests must pass. {self._advice(trial)}"
        return Rejection(RejectionCause.NOTHING_PASSES, why, trial.output)

    def _nothing_fixed(self, protection: Protection, left_out: LeftOut, solved: Trial) -> Rejection:
        if all(protection.covers(path) or path in protection.build_settings for path in protection.solution):
            suspects = [*protection.build_settings, *left_out.may_be_code(self.task), *protection.solution]
            why = (
                "the solution changes only protected files, which scoring puts in every tree. If one of them is "
                f'code, exempt it: protected = ["{{default}}", "!{suspects[0]}"]'
            )
            return Rejection(RejectionCause.NOTHING_FIXED, why, solved.output)
        why = "no test fails on the starting commit and passes on the solution, so nothing shows the fix."
        if failing := left_out.hidden_tests(TestOutcome.FAILED, solved, solved):
            why += f" These hidden tests fail on the solution too: {first_few(failing)}."
        return Rejection(RejectionCause.NOTHING_FIXED, f"{why} {self._advice(solved)}", solved.output)

    def _advice(self, trial: Trial) -> str:
        return cause_shown(trial.output) or why_the_fix_is_unseen(
            " ".join(self.task.test_command), trial.output
        )


def _test(bench: Bench, change: Change) -> Trial:
    """Where tests share the machine's ports, another task's could make a sound test look failing or unsteady."""
    context = bench.bed.context
    network = context.isolation.network
    shares_ports = not network.is_closed or any(host.is_loopback for host in network.allow)
    bench.tree()  # It may cost a set-up, which nobody else should wait for.
    with turn(context, alone=shares_ports):
        trial = bench.test(change)
    if trial.was_spoilt:
        raise MachineFault(trial.problem)
    return trial


def _mistake(task: Task, protection: Protection, start: StartingPoint) -> str | None:
    if task.solution is None:
        return None
    if not protection.solution:
        return "the solution changes nothing. `etalon` must be the commit before the fix."
    if task.hidden and not _any_matches([*protection.solution, *start.files], task.hidden):
        return f"hidden: no file of the solution matches {', '.join(task.hidden)}. Correct it or remove it."
    if runs_only_hidden_tests(task.test_command) and not protection.hidden_tests:
        return (
            f"test_command has {HIDDEN}, and the solution changes no test file. Name the tests in `hidden`."
        )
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
