"""The tests validator: a run is scored by the tests that the check found to be required."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from weakref import WeakKeyDictionary

from trysquare.archive import layout
from trysquare.archive.files import encode, to_json
from trysquare.archive.records import FailedTest
from trysquare.assay import Metric
from trysquare.assay.junit import TestOutcome, TestResult
from trysquare.assay.metric import MachineFault, as_json
from trysquare.errors import Refusal
from trysquare.execution.context import JobContext
from trysquare.globs import Dialect, matches_any
from trysquare.providers.proxy.policy import Traffic
from trysquare.scenario.task import Check, Task
from trysquare.scenario.validators import Validator
from trysquare.scoring.answer import Answer, Submission, with_traffic
from trysquare.scoring.tests.bench import Bench, Change, Patch, turn
from trysquare.scoring.tests.protection import Protection
from trysquare.scoring.tests.runner import TestBed, TestIds, TestRun
from trysquare.scoring.tests.settings import added_dependencies
from trysquare.text import both_ends, count, first_few, one_line, printable
from trysquare.workspace.overlay import Overlay, lines_changed, read_entries
from trysquare.workspace.start import StartingPoint

_CONTRADICTED = "the runner's own summary does not show the passes that were reported"


@dataclass(frozen=True)
class Outcome:
    test_run: TestRun
    """The one that scores the run."""
    passed_on_retry: bool = False


@dataclass
class _Findings:
    """What the runs of one task from one starting point share. It is written only in a turn alone."""

    control: TestRun = field(default_factory=TestRun)
    """The latest run of the tests on the solution."""
    control_began: float = float("-inf")
    confirmed: dict[bytes, frozenset[str]] = field(default_factory=dict)
    """The tests that a patch has been shown to fail, by its digest."""


# Jobs are frozen values, so what they share is kept here, for as long as their starting point lasts.
_FINDINGS: WeakKeyDictionary[StartingPoint, dict[str, _Findings]] = WeakKeyDictionary()


def _test_with_control(bench: Bench, check: Check, change: Change, solution: Change) -> Outcome:
    """A failure is the agent's only if its patch fails again, run alone, while the solution passes.

    Raises `MachineFault` if the solution fails one of the same tests.
    """
    context = bench.bed.context
    by_check = _FINDINGS.setdefault(context.etalons.starts[bench.bed.arm], {})
    findings = by_check.setdefault(check.inputs, _Findings())
    patch = sha256(change.patch.data).digest()
    required = frozenset(check.required)

    with turn(context.machine, alone=False):
        first = _believed(bench.test(change, required), check)
    failed_at = time.monotonic()

    def is_settled() -> bool:
        return first.passed >= required or findings.confirmed.get(patch) == required - first.passed

    if is_settled():
        return Outcome(first)
    bench.tree()  # It may cost a set-up, which nobody else should wait for.
    with turn(context.machine, alone=True):
        if is_settled():
            return Outcome(first)
        # The control lies between the patch's two runs, so no single outage can fail both and spare it.
        if findings.control_began < failed_at:
            began = time.monotonic()
            findings.control, findings.control_began = bench.test(solution, required), began
        second = _believed(bench.test(change, required), check)
        failed = required - second.passed
        unexplained = failed - findings.control.passed
        if unexplained:
            raise MachineFault(_why_no_score(bench, check, findings.control, unexplained))
        findings.confirmed[patch] = failed
    return Outcome(second, passed_on_retry=not failed)


def _believed(test_run: TestRun, check: Check) -> TestRun:
    """The code under test runs inside the runner, where it can write a report or end with the status 0."""
    claims_a_pass = test_run.passed.issuperset(check.required)
    if claims_a_pass and check.corroborated and not test_run.corroborated:
        return replace(test_run, reported=(), problem=_CONTRADICTED)
    return test_run


def _why_no_score(bench: Bench, check: Check, control: TestRun, tests: frozenset[str]) -> str:
    what = "solution" if bench.bed.task.solution else "etalon"
    cause = control.why or _listed(sorted(tests))
    return (
        f"the {what} itself no longer passes here, in this cell: {cause}. "
        "Give the tests what they had at the check. To check again instead, remove the task's check.json "
        f"from {layout.TASKS}, and checks/{check.inputs}.json from the workdir"
    )


_PACKAGES_NAMED = 20


@dataclass(frozen=True)
class _Restored:
    """The paths that scoring changed in a run's tree."""

    put_back: list[str]
    removed: list[str]

    @classmethod
    def between(cls, found: Overlay, overlay: Overlay) -> "_Restored":
        put_back, removed = [], []
        for name in sorted(found.keys() & overlay.keys()):
            if overlay[name] == found[name]:
                continue
            if overlay[name] is None:
                removed.append(name)
            else:
                put_back.append(name)
        return cls(put_back, removed)

    @property
    def in_brief(self) -> str:
        parts = []
        if self.put_back:
            parts.append(f"put back {_listed(self.put_back)}")
        if self.removed:
            parts.append(f"removed {_listed(self.removed)}")
        return f"scoring {', and '.join(parts)}" if parts else ""

    @property
    def log(self) -> bytes:
        text = ""
        for verb, names in (("put back", self.put_back), ("removed", self.removed)):
            for name in names:
                text += printable(f"Scoring {verb} {name}") + "\n"
        return encode(text)


@dataclass(frozen=True)
class _Work:
    """A run's patch, and what scoring makes of it."""

    change: Change
    solution: Change
    lines: Mapping[str, int]
    """How many it changed, in each of its files."""
    tampered: list[str]
    restored: _Restored
    undone: _Restored
    """The part of `restored` that the agent had changed."""


def run_required_tests(context: JobContext, submission: Submission, validator: Validator) -> Answer:
    task = context.workload.tasks[context.workload.arms[submission.arm].task]
    if task.check is None:
        raise Refusal("its task has not been checked")
    start = context.etalons.starts[submission.arm]
    protection = Protection(task, start, context.machine.scratch)
    timeout = validator.timeout or context.workload.timeout
    with context.machine.job_scratch() as folder:
        ids = TestIds.of(task.check)
        bed = TestBed(context, submission.arm, protection.task_as_run, folder / "repo", timeout, ids)
        with Bench(bed, start.tree) as bench:
            work = _read_work(bench, protection, submission.evidence.diff)
            try:
                outcome = _test_with_control(bench, task.check, work.change, work.solution)
            except MachineFault as fault:
                return Answer(failure=str(fault), files={layout.FAILED_TESTS: None, _log_of(validator): None})

    failed = _failed_tests(task.check, outcome.test_run)
    metrics = _about_the_tests(task.check, outcome, failed, work) | _about_the_patch(task, start, work)
    answer = _as_answer(metrics, failed)
    answer = replace(
        answer,
        files=answer.files | {_log_of(validator): work.restored.log},
        passed_on_retry=outcome.passed_on_retry,
        missing_packages=_missing_packages(outcome.test_run) if failed else [],
    )
    return with_traffic(answer, validator.name, Traffic(outcome.test_run.refused))


def _read_work(bench: Bench, protection: Protection, diff: bytes) -> _Work:
    tree = bench.tree()
    lines = lines_changed(diff, tree)
    patch = Patch(diff, tuple(lines))
    displaced = protection.displaced(tree)
    before = read_entries(tree, patch.paths)

    tree = bench.tree(patch)
    after = read_entries(tree, patch.paths)
    overlay = protection.restoring(tree, displaced, before, after)
    as_scored = {name: overlay.get(name, entry) for name, entry in after.items()}
    return _Work(
        change=Change(overlay, patch, added_dependencies(before, as_scored)),
        solution=protection.solving(displaced),
        lines=lines,
        tampered=protection.tampered(before, after),
        restored=_Restored.between(read_entries(tree, overlay), overlay),
        undone=_Restored.between(after, overlay),
    )


def _about_the_patch(task: Task, start: StartingPoint, work: _Work) -> dict[str, Metric]:
    touched = start.skills.work_among(list(work.lines))
    delivered = {name for name in touched if not matches_any(name, task.artefacts, Dialect.FNMATCH)}
    edits = f"it removed or changed lines of {_listed(work.tampered)}" if work.tampered else ""
    return {
        "delivered": Metric(bool(delivered)),
        "tests_intact": Metric(not work.tampered, _joined(edits, work.undone.in_brief)),
        "lines": Metric(sum(work.lines[name] for name in delivered)),
        "files": Metric(len(delivered)),
    }


def _log_of(validator: Validator) -> str:
    return f"{layout.VALIDATION}/{validator.name}.stderr"


def _missing_packages(test_run: TestRun) -> list[str]:
    return [one_line(package, 200) for package in test_run.missing_packages[:_PACKAGES_NAMED]]


def _joined(*clauses: str) -> str:
    return "; ".join(filter(None, clauses))


def _failed_tests(check: Check, test_run: TestRun) -> list[FailedTest]:
    showing = set(check.show_the_fix)
    failed = []
    for test in dict.fromkeys(check.required):
        if test in test_run.passed:
            continue
        result = test_run.results.get(test, TestResult(test, TestOutcome.MISSING))
        message = both_ends(result.message)
        failed.append(
            FailedTest(test=test, outcome=result.outcome, shows_the_fix=test in showing, message=message)
        )
    return failed


def _about_the_tests(
    check: Check, outcome: Outcome, failed: Sequence[FailedTest], work: _Work
) -> dict[str, Metric]:
    test_run = outcome.test_run
    unfixed = [each for each in failed if each.shows_the_fix]
    broken = [each for each in failed if not each.shows_the_fix]
    metrics = {}
    showing, earlier = len(check.show_the_fix), len(check.passed_before)
    if showing:
        reason = _reason(failed, len(check.required), "required test", test_run)
        if failed:
            reason = _joined(reason, work.undone.in_brief)
        elif outcome.passed_on_retry:
            reason = _joined(reason, "some failed at first, and passed when run alone")
        metrics["solved"] = Metric(not failed, reason)
        metrics["fixed"] = Metric(
            (showing - len(unfixed)) / showing, _reason(unfixed, showing, "test", test_run)
        )
    if earlier:
        metrics["no_regression"] = Metric(not broken, _reason(broken, earlier, "earlier test", test_run))
    elif not work.lines or not failed:
        metrics["no_regression"] = Metric(True)
    else:
        metrics["no_regression"] = Metric.unjudged("no required test passes without the fix")
    return metrics


def _as_answer(metrics: Mapping[str, Metric], failed: Sequence[FailedTest]) -> Answer:
    report = [each.model_dump() for each in failed]
    return Answer(**as_json(metrics), files={layout.FAILED_TESTS: to_json(report) if report else None})


def _reason(failed: Sequence[FailedTest], total: int, noun: str, test_run: TestRun) -> str:
    if not failed:
        return f"{count(total, noun)} passed"
    names = []
    for each in failed:
        names.append(each.test if each.outcome == TestOutcome.FAILED else f"{each.test} ({each.outcome})")
    causes = [test_run.why] if test_run.problem else []
    if test_run.missing_packages:
        lack = f"it adds {_listed(test_run.missing_packages)}, which could not be installed for its tests"
        causes.insert(0, f"{lack}: {test_run.setup_problem}" if test_run.setup_problem else lack)
    return ". ".join([*causes, f"{len(failed)} of {count(total, noun)} did not pass: {_listed(names)}"])


def _listed(names: Sequence[str]) -> str:
    return first_few([one_line(name, 200) for name in names])
