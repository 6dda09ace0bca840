"""Whose failure it is. It is the agent's only if its patch fails again, run alone, while the solution passes."""

import time
from dataclasses import dataclass, field, replace
from hashlib import sha256
from weakref import WeakKeyDictionary

from trysquare.archive import layout
from trysquare.assay.faults import MachineFault
from trysquare.scenario.solution import Check
from trysquare.scoring.tests.bench import Bench, Change
from trysquare.scoring.tests.trial import Trial
from trysquare.scoring.tests.turns import turn
from trysquare.text import first_few, one_line
from trysquare.workspace.start import StartingPoint

_CONTRADICTED = "the runner's own summary does not show the passes that were reported"


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    """The one that scores the run."""
    passed_on_retry: bool = False


@dataclass
class _Findings:
    """What the runs of one task from one starting point share. It is written only in a turn alone."""

    control: Trial = field(default_factory=Trial)
    """The latest run of the tests on the solution."""
    control_began: float = float("-inf")
    confirmed: dict[bytes, frozenset[str]] = field(default_factory=dict)
    """The tests that a patch has been shown to fail, by its digest."""


# Jobs are frozen values, so what they share is kept here, for as long as their starting point lasts.
_FINDINGS: WeakKeyDictionary[StartingPoint, dict[str, _Findings]] = WeakKeyDictionary()


def try_a_patch(bench: Bench, check: Check, change: Change, solution: Change) -> Outcome:
    """Raises `MachineFault` if the patch fails a test that the solution fails too."""
    context = bench.bed.context
    findings = _FINDINGS.setdefault(context.starts[bench.bed.arm], {}).setdefault(check.inputs, _Findings())
    patch, required = sha256(change.patch.data).digest(), frozenset(check.required)

    with turn(context, alone=False):
        first = _believed(bench.test(change, required), check)
    failed_at = time.monotonic()

    def is_settled() -> bool:
        return first.passed >= required or findings.confirmed.get(patch) == required - first.passed

    if is_settled():
        return Outcome(first)
    bench.tree()  # It may cost a set-up, which nobody else should wait for.
    with turn(context, alone=True):
        if is_settled():
            return Outcome(first)
        # The control lies between the patch's two runs, so no single outage can fail both and spare it.
        if findings.control_began < failed_at:
            began = time.monotonic()
            findings.control, findings.control_began = bench.test(solution, required), began
        second = _believed(bench.test(change, required), check)
        failed = required - second.passed
        if unexplained := failed - findings.control.passed:
            raise MachineFault(_why_no_score(bench, check, findings.control, unexplained))
        findings.confirmed[patch] = failed
    return Outcome(second, passed_on_retry=not failed)


def _believed(trial: Trial, check: Check) -> Trial:
    """The code under test runs inside the runner, where it can write a report or end with the status 0."""
    claims_a_pass = trial.passed.issuperset(check.required)
    if claims_a_pass and check.corroborated and not trial.corroborated:
        return replace(trial, reported=(), problem=_CONTRADICTED)
    return trial


def _why_no_score(bench: Bench, check: Check, control: Trial, tests: frozenset[str]) -> str:
    what = "solution" if bench.bed.task.solution else "etalon"
    cause = control.why or first_few([one_line(test, 200) for test in sorted(tests)])
    return (
        f"the {what} itself no longer passes here, in this cell: {cause}. "
        "Give the tests what they had at the check. To check again instead, remove the task's check.json "
        f"from {layout.TASKS}, and checks/{check.inputs}.json from the workdir"
    )
