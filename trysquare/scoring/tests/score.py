"""The tests validator: a run is scored by the tests that the check found to be required."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.files import to_json
from trysquare.archive.solutions import FailedTest
from trysquare.assay import Assay, Metric
from trysquare.assay.faults import MachineFault
from trysquare.assay.junit import TestOutcome, TestResult
from trysquare.assay.summaries import timeless
from trysquare.errors import Refusal
from trysquare.execution.context import JobContext
from trysquare.providers.proxy.policy import Traffic
from trysquare.scenario.solution import Check
from trysquare.scenario.task import Task
from trysquare.scenario.validators import Validator
from trysquare.scoring.answer import Answer, with_traffic
from trysquare.scoring.evidence import Submission
from trysquare.scoring.tests.protection import Protection
from trysquare.scoring.tests.trial import TestBed, Trial
from trysquare.text import count, first_few, one_line
from trysquare.workspace.overlay import lay_over, lines_changed

_CONTRADICTED = "the runner's own summary does not show the passes that were reported"


def run_required_tests(context: JobContext, submission: Submission, validator: Validator) -> Answer:
    task = context.workload.tasks[context.workload.arms[submission.arm].task]
    if task.check is None:
        raise Refusal("its task has not been checked")
    try:
        return _Scoring(context, submission, task, task.check, validator).answer()
    except MachineFault as fault:
        return Answer(failure=str(fault), files={layout.FAILED_TESTS: None})


class _Scoring:
    def __init__(
        self, context: JobContext, submission: Submission, task: Task, check: Check, validator: Validator
    ) -> None:
        self._context, self._submission, self._task, self._check = context, submission, task, check
        self._timeout = validator.timeout or context.workload.timeout
        self._name = validator.name
        self._start = context.starts[submission.arm]
        self._protection = Protection(task, self._start, context.scratch)

    def answer(self) -> Answer:
        patch = self._submission.evidence.diff
        with self._context.job_scratch() as folder, self._start.tree(folder / "repo") as tree:
            sizes = lines_changed(patch, tree.path)
            originals = self._protection.originals(tree.path, sizes)
            displaced = self._protection.displaced(tree.path)
            self._start.apply(tree, patch)
            tampered = self._protection.tampered(tree.path, originals)
            lay_over(tree.path, self._protection.restoring(tree.path, originals | displaced))
            trial = self._believed(self._run_in(tree.path))
        failed = _failed_tests(self._check, trial)
        if self._may_be_the_machine(trial, failed):
            self._make_sure_that_the_solution_passes(failed)
        work = self._without_artefacts(self._start.skills.work_among(list(sizes)))
        edits = f"it removed or changed lines of {_listed(tampered)}" if tampered else ""
        metrics = _about_the_tests(self._check, trial, failed, changed_nothing=not sizes) | {
            "delivered": Metric(bool(work)),
            "tests_intact": Metric(not tampered, edits),
            "lines": Metric(sum(sizes[name] for name in work)),
            "files": Metric(len(work)),
        }
        return with_traffic(_as_answer(metrics, failed), self._name, Traffic(trial.refused))

    def _run_in(self, tree: Path) -> Trial:
        return TestBed(self._context, self._submission.arm, self._task, tree, self._timeout).run()

    def _believed(self, trial: Trial) -> Trial:
        """The code under test runs inside the runner, where it can write a report or end with the status 0."""
        claims_a_pass = trial.passed.issuperset(self._check.required)
        if claims_a_pass and self._check.corroborated and not trial.corroborated:
            return replace(trial, results={}, problem=_CONTRADICTED)
        return trial

    def _may_be_the_machine(self, trial: Trial, failed: Sequence[FailedTest]) -> bool:
        """A missing dependency, or a slow machine, looks like a run that broke what used to work."""
        if not self._task.has_report:
            return bool(failed)
        skipped = any(each.outcome == TestOutcome.SKIPPED for each in failed)
        return bool(trial.problem) or skipped or any(not each.shows_the_fix for each in failed)

    def _make_sure_that_the_solution_passes(self, failed: Sequence[FailedTest]) -> None:
        with self._context.job_scratch() as folder, self._start.tree(folder / "repo") as tree:
            lay_over(tree.path, self._protection.solving(tree.path))
            control = self._run_in(tree.path)
        if also := [each.test for each in failed if each.test not in control.passed]:
            what = "solution" if self._task.solution else "etalon"
            raise MachineFault(
                f"the {what} itself no longer passes here, in this cell: {_why(control) or _listed(also)}. "
                "Give the tests what they had at the check. To check again instead, remove the task's check.json "
                f"from {layout.TASKS}, and checks/{self._check.inputs}.json from the workdir"
            )

    def _without_artefacts(self, touched: Sequence[str]) -> set[str]:
        return set(touched) - Assay({"touched": touched, "artefacts": self._task.artefacts}).artefacts


def _failed_tests(check: Check, trial: Trial) -> list[FailedTest]:
    passed, showing = trial.passed, set(check.show_the_fix)
    missing = TestResult("", TestOutcome.MISSING)
    results = {test: trial.results.get(test, missing) for test in check.required if test not in passed}
    return [
        FailedTest(
            test=test, outcome=result.outcome, shows_the_fix=test in showing, message=one_line(result.message)
        )
        for test, result in results.items()
    ]


def _about_the_tests(
    check: Check, trial: Trial, failed: Sequence[FailedTest], changed_nothing: bool
) -> dict[str, Metric]:
    unfixed = [each for each in failed if each.shows_the_fix]
    broken = [each for each in failed if not each.shows_the_fix]
    metrics = {}
    if showing := len(check.show_the_fix):
        metrics["solved"] = Metric(not failed, _reason(failed, len(check.required), "required test", trial))
        metrics["fixed"] = Metric(
            (showing - len(unfixed)) / showing, _reason(unfixed, showing, "test", trial)
        )
    if earlier := len(check.passed_before):
        metrics["no_regression"] = Metric(not broken, _reason(broken, earlier, "earlier test", trial))
    elif changed_nothing or not failed:
        metrics["no_regression"] = Metric(True)
    else:
        metrics["no_regression"] = Metric.unjudged("no required test passes without the fix")
    return metrics


def _as_answer(metrics: Mapping[str, Metric], failed: Sequence[FailedTest]) -> Answer:
    judged = {name: metric for name, metric in metrics.items() if metric.judged}
    return Answer(
        metrics={name: metric.value for name, metric in judged.items()},
        reasons={name: metric.reason for name, metric in judged.items() if metric.reason},
        unjudged={name: metric.reason for name, metric in metrics.items() if not metric.judged},
        files={layout.FAILED_TESTS: to_json([each.model_dump() for each in failed]) if failed else None},
    )


def _reason(failed: Sequence[FailedTest], total: int, noun: str, trial: Trial) -> str:
    if not failed:
        return f"{count(total, noun)} passed"
    names = [
        each.test if each.outcome == TestOutcome.FAILED else f"{each.test} ({each.outcome})"
        for each in failed
    ]
    cause = f"{_why(trial)}. " if trial.problem else ""
    return f"{cause}{len(failed)} of {count(total, noun)} did not pass: {_listed(names)}"


def _why(trial: Trial) -> str:
    """What a hang had printed depends on the moment, so it is left out."""
    last_line = "" if trial.timed_out else one_line(timeless(trial.output.strip().rpartition("\n")[2]), 200)
    return f"{trial.problem} ({last_line})" if trial.problem and last_line else trial.problem


def _listed(names: Sequence[str]) -> str:
    return first_few([one_line(name, 200) for name in names])
