"""One run of a task's tests on a tree, confined as the agent was."""

import shlex
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from trysquare import limits
from trysquare.archive.files import encode
from trysquare.assay import runners, summaries
from trysquare.assay.faults import MachineFault, fault_in, is_full
from trysquare.assay.junit import NoReport, Reports, TestOutcome, TestResult, with_outcome
from trysquare.errors import Refusal
from trysquare.execution.context import JobContext
from trysquare.isolation.protocol import Access, CommandLine, Egress
from trysquare.process.scratch import job_scratch, private_temporary
from trysquare.process.supervisor import tail
from trysquare.scenario.task import Task
from trysquare.text import one_line

WHOLE_COMMAND = "the test command"
"""The one test of a task whose runner writes no report."""
_READ_OUTPUT = 4 * limits.MIB
_DISK_CHECK_EVERY = 0.1
# By default, one file that cannot be imported keeps pytest from running the others.
_KEEP_COLLECTING = "--continue-on-collection-errors"


@dataclass(frozen=True)
class Trial:
    results: Mapping[str, TestResult] = field(default_factory=dict)
    output: str = ""
    problem: str = ""
    """Why it has no results."""
    timed_out: bool = False
    exited_with_0: bool = False
    corroborated: bool = False
    """Whether the runner printed a summary, which shows no more failures than the results do."""
    refused: Sequence[str] = ()
    """The requests that a closed sandbox refused."""

    @property
    def passed(self) -> frozenset[str]:
        return frozenset(with_outcome(self.results.values(), TestOutcome.PASSED))


class _CutShort(Exception):
    def __init__(self, trial: Trial) -> None:
        self.trial = trial


@dataclass(frozen=True)
class TestBed:
    """Runs a task's tests in `tree`. They can write in its parent folder, and in no other."""

    context: JobContext
    arm: str
    task: Task
    tree: Path
    timeout: int
    egress: Egress | None = None

    def run(self) -> Trial:
        """Raises `MachineFault` after a kill, a full disk or a failure of the proxy, which say nothing of the code."""
        with self.context.network.lease() as lease:
            trial = replace(self, egress=lease.egress)._prepare_and_test()
        if lease.traffic.failure:
            raise MachineFault(lease.traffic.problem)
        return replace(trial, refused=lease.traffic.refused)

    def _prepare_and_test(self) -> Trial:
        with (
            private_temporary(self.context.scratch) as temporary,
            job_scratch(self.tree.parent) as folder,
            _watching_the_disks(self.tree, temporary),
        ):
            try:
                for step in self.task.prepare:
                    status, output = self._run(step, temporary)
                    if status:
                        return Trial(output=output, problem=f"`{_shown(step)}` exited with {status}")
                return self._run_the_tests(Reports(self.tree, folder, self.task.report), temporary)
            except _CutShort as cut:
                return cut.trial

    def _run_the_tests(self, reports: Reports, temporary: Path) -> Trial:
        status, output = self._run(reports.command(self.task.test_command), temporary)
        try:
            results = reports.read() if self.task.has_report else [_as_one_test(status)]
        except NoReport as error:
            return Trial(output=output, problem=f"the tests exited with {status}, and {error}")
        secrets = self.context.secrets(self.arm)
        results = [
            each._replace(
                test=secrets.mask(encode(self._placeless(each.test, temporary))).decode(),
                message=self._placeless(each.message, temporary),
            )
            for each in results
        ]
        said = runners.read_summaries(self.task.test_command, self.tree, output)
        return Trial(
            _by_id(results), output, exited_with_0=status == 0, corroborated=_bears_out(said, results)
        )

    def _run(self, words: Sequence[str], temporary: Path) -> tuple[int, str]:
        context, box = self.context, self.tree.parent
        command = CommandLine(words, context.environment(box))
        access = Access(box, writable=[str(temporary)], egress=self.egress)
        with (
            context.job_scratch() as logs,
            context.isolation.confined(command, access) as confined,
        ):
            options = f"{confined.env.get('PYTEST_ADDOPTS', '')} {_KEEP_COLLECTING}".strip()
            env = {**confined.env, "TMPDIR": str(temporary), "PYTEST_ADDOPTS": options}
            try:
                done = context.supervisor.run(
                    confined.argv,
                    cwd=self.tree,
                    env=env,
                    logs=logs,
                    timeout=self.timeout,
                    ceiling=limits.TEST_OUTPUT,
                )
            except Refusal as refusal:
                raise _CutShort(Trial(problem=str(refusal))) from None
            context.mask_logs(done, self.arm)
            streams = (tail(log, _READ_OUTPUT).decode(errors="replace") for log in (done.stdout, done.stderr))
            output = self._placeless(summaries.plain(*streams), temporary)
        if fault := fault_in(1 if done.status is None else done.status, output, self.tree):
            raise MachineFault(f"`{words[0]}` {fault}")
        if done.flooded:
            problem = limits.exceeded(f"the output of `{words[0]}`", limits.TEST_OUTPUT)
            raise _CutShort(Trial(output=output, problem=problem, timed_out=True))
        if done.status is None:
            problem = f"`{words[0]}` did not finish in {self.timeout} s"
            raise _CutShort(Trial(output=output, problem=problem, timed_out=True))
        return done.status, output

    def _placeless(self, text: str, temporary: Path) -> str:
        """Scratch folders differ each time. Runners respell paths, so their random names are replaced too."""
        folders = {"$RUN": self.tree.parent, "$TMP": temporary, "$LAUNCH": self.context.scratch}
        for name, folder in folders.items():
            text = text.replace(str(folder), name).replace(folder.name, name)
        return text


def _as_one_test(status: int) -> TestResult:
    if status:
        return TestResult(WHOLE_COMMAND, TestOutcome.FAILED, f"it exited with {status}")
    return TestResult(WHOLE_COMMAND, TestOutcome.PASSED)


def _by_id(results: Iterable[TestResult]) -> dict[str, TestResult]:
    """Tests that share a name are numbered from the worst outcome, since their order may change between runs."""
    worst_first, seen, found = list(TestOutcome), Counter[str](), {}
    for result in sorted(results, key=lambda each: (each.test, worst_first.index(each.outcome))):
        seen[result.test] += 1
        test = result.test if seen[result.test] == 1 else f"{result.test} (#{seen[result.test]})"
        found[test] = result._replace(test=test)
    return found


def _bears_out(said: Sequence[summaries.RunnerSummary], results: Sequence[TestResult]) -> bool:
    ran_to_the_end = any(each.passed or each.failed for each in said) and all(each.finished for each in said)
    return ran_to_the_end and sum(each.failed for each in said) <= sum(each.failures for each in results)


@contextmanager
def _watching_the_disks(*folders: Path) -> Iterator[None]:
    """A disk may have room again by the time that the tests end."""
    ended, was_full = threading.Event(), threading.Event()

    def watch() -> None:
        while not ended.wait(_DISK_CHECK_EVERY):
            if is_full(*folders):
                was_full.set()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
    if was_full.is_set() or is_full(*folders):
        raise MachineFault("the disk was full while the tests ran")


def _shown(words: Sequence[str]) -> str:
    return one_line(shlex.join(words), 200)
