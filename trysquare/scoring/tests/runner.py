"""One run of a task's tests on a tree, confined as the agent was."""

import re
import shlex
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from trysquare import limits
from trysquare.archive.files import encode
from trysquare.assay import runners
from trysquare.assay.commands import (
    DISK_CHECK_EVERY,
    KEPT_OUTPUT,
    PrepareFailed,
    Printed,
    fault_in,
    is_full,
    run_tests,
)
from trysquare.assay.junit import TestOutcome, TestResult, with_outcome
from trysquare.assay.metric import MachineFault
from trysquare.errors import Refusal
from trysquare.execution.context import JobContext
from trysquare.execution.services import ServicesFailed, Step
from trysquare.process.scratch import job_scratch, private_temporary
from trysquare.process.supervisor import tail
from trysquare.sandbox.protocol import Egress, Mounts
from trysquare.scenario.arm import Blob
from trysquare.scenario.task import Check, Task
from trysquare.scenario.test_paths import Role, role_of
from trysquare.text import one_line

_WORD = re.compile(r"[^\W_]+|.", re.DOTALL)
# Two runs in a row may agree on a parameter, a number or a date that a later run changes.
_MAY_VARY = re.compile(r"\[|\d.*|Mon|Tue|Wed|Thu|Fri|Sat|Sun")


@dataclass(frozen=True)
class TestIds:
    """Ids that stay the same from one run of the tests to the next, though the names in a report may not."""

    known: frozenset[str] = frozenset()
    """The names that are the same in each run on the solution."""
    varying: Sequence[str] = ()
    """The beginnings of the names that are not. Such a test's id is its beginning and a star."""
    namesakes: Sequence[str] = ()
    """The names that tests share on the solution, once for each such test."""

    @classmethod
    def of(cls, check: Check) -> "TestIds":
        return cls(frozenset((*check.required, *check.not_varying)), check.varying, check.namesakes)

    @classmethod
    def common_to(cls, first: Sequence[TestResult], second: Sequence[TestResult]) -> "TestIds":
        """Learns which names vary from two runs on the same code."""
        in_first, in_second = _names(first), _names(second)
        varying = _varying(in_first.keys() - in_second.keys(), in_second.keys() - in_first.keys())
        namesakes = sorted(name for name in in_first.elements() if in_first[name] > 1)
        return cls(frozenset(in_first.keys() & in_second.keys()), varying, namesakes)

    @property
    def not_varying(self) -> list[str]:
        """The known names that begin like one that varies."""
        return sorted(name for name in self.known if name.startswith(tuple(self.varying)))

    def identify(self, reported: Sequence[TestResult]) -> dict[str, TestResult]:
        """The results by id. Tests that share an id are numbered in the order of the report.

        Those that are missing keep their numbers, at the place of the first file that could not be loaded.
        """
        names = _names(reported)
        missing = Counter(self.namesakes) - names
        moved = self._moved(set(names))
        seen: Counter[str] = Counter()
        results = {}
        for result in reported:
            if missing and _is_a_file_that_failed(result):
                seen.update(missing)
                missing.clear()
            test = moved.get(result.test) or self._id_of(result.test)
            seen[test] += 1
            if seen[test] > 1:
                test = f"{test} (#{seen[test]})"
            results[test] = result._replace(test=test)
        return results

    def _id_of(self, name: str) -> str:
        if name in self.known:
            return name
        beginning = _longest_beginning(name, self.varying)
        return name if beginning is None else f"{beginning}*"

    def _moved(self, names: set[str]) -> dict[str, str]:
        """The known name of each test whose path gained or lost folders, because the runner's root moved."""
        missing = defaultdict(list)
        for known in self.known - names:
            place, _, title = known.partition("::")
            if title:
                missing[title].append(place)
        moved = {}
        for name in names - self.known:
            place, _, title = name.partition("::")
            matches = [other for other in missing[title] if _is_tail(place, other) or _is_tail(other, place)]
            if len(matches) == 1:
                moved[name] = f"{matches[0]}::{title}"
        return moved


def _names(results: Iterable[TestResult]) -> Counter[str]:
    return Counter(result.test for result in results)


def _is_a_file_that_failed(result: TestResult) -> bool:
    return result.outcome is TestOutcome.FAILED and role_of(result.test.rpartition("::")[2]) is Role.TEST


def _is_tail(tail: str, path: str) -> bool:
    return path.endswith((f".{tail}", f"/{tail}"))


def _varying(only_first: Collection[str], only_second: Collection[str]) -> list[str]:
    """The beginnings under which each of two runs has as many names that the other lacks."""
    offered = set()
    for name in only_second:
        offered.update(_beginnings(name))
    shared = set()
    for name in only_first:
        shared.add(max(offered.intersection(_beginnings(name)), key=len, default=""))
    in_first, in_second = _count_under(shared, only_first), _count_under(shared, only_second)
    return sorted(beginning for beginning in shared if in_first[beginning] == in_second[beginning] > 0)


def _count_under(beginnings: Collection[str], names: Iterable[str]) -> Counter[str | None]:
    """How many of the names have each beginning as their longest."""
    return Counter(_longest_beginning(name, beginnings) for name in names)


def _beginnings(name: str) -> list[str]:
    """Each start of a name that ends between two words, up to the first word of its title that may vary."""
    title_starts = name.find("::")
    beginnings = [""]
    for word in _WORD.finditer(name):
        if word.start() > title_starts and _MAY_VARY.fullmatch(word[0]):
            if word[0] == "[":
                beginnings.append(name[: word.end()])
            break
        beginnings.append(name[: word.end()])
    return beginnings


def _longest_beginning(name: str, beginnings: Iterable[str]) -> str | None:
    return max(filter(name.startswith, beginnings), key=len, default=None)


WHOLE_COMMAND = "the test command"
"""The one test of a task whose runner writes no report."""
# By default, one file that cannot be imported keeps pytest from running the others.
_KEEP_COLLECTING = "--continue-on-collection-errors"
# Told that there is no network, installers take what the tree holds, and do not wait for what it lacks.
_OFFLINE = ("env", "UV_OFFLINE=1", "PIP_NO_INDEX=1", "npm_config_offline=true")


@dataclass(frozen=True)
class TestRun:
    """The results of one run of the tests, or why it has none."""

    reported: Sequence[TestResult] = ()
    ids: TestIds = TestIds()
    output: str = ""
    problem: str = ""
    """Why it has no results."""
    timed_out: bool = False
    was_spoilt: bool = False
    """Whether the problem is a kill or a full disk, of which the code or the machine may be the cause."""
    exited_with_0: bool = False
    corroborated: bool = False
    """Whether the runner printed a summary, which shows no more failures than the results do."""
    refused: Sequence[str] = ()
    """The requests that a closed sandbox refused."""
    missing_packages: Sequence[str] = ()
    """The dependencies that the code adds, if they could not be installed."""
    setup_problem: str = ""
    """How `setup` failed to install them."""

    @cached_property
    def results(self) -> Mapping[str, TestResult]:
        return self.ids.identify(self.reported)

    @cached_property
    def passed(self) -> frozenset[str]:
        return frozenset(with_outcome(self.results.values(), TestOutcome.PASSED))

    @property
    def everything_said(self) -> str:
        messages = [result.message for result in self.reported]
        return "\n".join([self.output, *messages])

    @property
    def why(self) -> str:
        """The problem, with the last line printed. After a hang or a kill that depends on the moment."""
        last_line = one_line(runners.timeless(self.output.strip().rpartition("\n")[2]), 200)
        if self.problem and last_line and not (self.timed_out or self.was_spoilt):
            return f"{self.problem} ({last_line})"
        return self.problem


class _CutShort(Exception):
    """A command did not run to its end, so the test run has this outcome."""

    def __init__(self, test_run: TestRun) -> None:
        self.test_run = test_run


@dataclass(frozen=True)
class TestBed:
    """Runs a task's tests in `tree`. They can write in its parent folder, and in no other."""

    context: JobContext
    arm: str
    task: Task
    tree: Path
    timeout: int
    ids: TestIds = TestIds()

    def run(self) -> TestRun:
        return self._confined(TestBed._prepare_and_test)

    def run_setup(self, setup: Blob) -> TestRun:
        """The tree holds the agent's work by now, so `setup` is confined like the tests. It has no results."""
        network = self.context.machine.sandbox.network
        offline = _OFFLINE if network.is_closed and not network.allow else ()
        python = self.context.machine.python_for(self.context.workload.arms[self.arm])

        def install(bed: TestBed, step: Step, folder: Path, temporary: Path) -> TestRun:
            printed = bed._run(
                [*offline, *setup.install(folder / "setup", python)], step, temporary, called="setup"
            )
            problem = f"`setup` exited with {printed.status}" if printed.status else ""
            return TestRun(output=printed.output, problem=problem)

        return replace(self, timeout=self.context.workload.timeout)._confined(install)

    def _confined(self, work: Callable[["TestBed", Step, Path, Path], TestRun]) -> TestRun:
        """Lends `work` a step and two folders. A failure of the proxy or of `services` says nothing of the code."""
        with (
            self.context.machine.network.lease() as lease,
            private_temporary(self.context.machine.scratch) as temporary,
            job_scratch(self.tree.parent) as folder,
            _watching_the_disks(self.tree, temporary) as was_full,
        ):
            try:
                test_run = work(self, self._step(temporary, lease.egress), folder, temporary)
            except ServicesFailed as failure:
                raise MachineFault(self._without_scratch_paths(str(failure), temporary)) from None
            except _CutShort as cut:
                test_run = cut.test_run
        if lease.traffic.failure:
            raise MachineFault(lease.traffic.problem)
        if was_full.is_set():
            test_run = TestRun(problem="the disk was full while the tests ran", was_spoilt=True)
        return replace(test_run, refused=lease.traffic.refused)

    def _step(self, temporary: Path, egress: Egress | None) -> Step:
        machine, box = self.context.machine, self.tree.parent
        env = machine.tool_environment(self.tree, self.task.path, box, egress)
        env["TMPDIR"] = str(temporary)
        env["PYTEST_ADDOPTS"] = f"{env.get('PYTEST_ADDOPTS', '')} {_KEEP_COLLECTING}".strip()
        sandbox = machine.sandbox_for(self.context.workload.arms[self.arm])
        return Step(sandbox, env, self.tree, Mounts(box, writable=[str(temporary)]), egress)

    def _prepare_and_test(self, step: Step, folder: Path, temporary: Path) -> TestRun:
        task = self.task
        try:
            with self.context.services.around(self.context.workload.arms[self.arm], step) as served:
                execute = partial(self._run, step=served, temporary=temporary)
                tests = run_tests(execute, self.tree, task.prepare, task.test_command, task.report, folder)
        except PrepareFailed as failure:
            command = one_line(shlex.join(failure.step), 200)
            return TestRun(
                output=failure.printed.output, problem=f"`{command}` exited with {failure.printed.status}"
            )
        if tests.report_problem:
            problem = f"the tests exited with {tests.status}, and {tests.report_problem}"
            return TestRun(output=tests.output, problem=problem)
        reported = [_as_one_test(tests.status)] if tests.results is None else tests.results + tests.unlisted
        secrets = self.context.etalons.secrets(self.arm)
        results = []
        for result in reported:
            test = secrets.mask(encode(self._without_scratch_paths(result.test, temporary))).decode()
            message = self._without_scratch_paths(result.message, temporary)
            results.append(result._replace(test=test, message=message))
        corroborated = _summary_matches_report(tests.summaries, results)
        return TestRun(
            results, self.ids, tests.output, exited_with_0=tests.status == 0, corroborated=corroborated
        )

    def _run(self, words: Sequence[str], step: Step, temporary: Path, called: str = "") -> Printed:
        program = f"`{called or words[0]}`"
        machine = self.context.machine
        with machine.job_scratch() as logs:
            spawn = partial(
                machine.supervisor.run, logs=logs, timeout=self.timeout, ceiling=limits.TEST_OUTPUT
            )
            try:
                done = step.run(words, spawn)
            except Refusal as refusal:
                raise _CutShort(TestRun(problem=str(refusal))) from None
            self.context.etalons.secrets(self.arm).mask_logs(done.stdout, done.stderr)
            stdout = tail(done.stdout, KEPT_OUTPUT).decode(errors="replace")
            stderr = tail(done.stderr, KEPT_OUTPUT).decode(errors="replace")
        output = self._without_scratch_paths(runners.plain(stdout, stderr), temporary)
        if fault := fault_in(1 if done.status is None else done.status, output, self.tree):
            raise _CutShort(TestRun(output=output, problem=f"{program} {fault}", was_spoilt=True))
        if done.flooded:
            problem = limits.exceeded(f"the output of {program}", limits.TEST_OUTPUT)
            raise _CutShort(TestRun(output=output, problem=problem, timed_out=True))
        if done.status is None:
            problem = f"{program} did not finish in {self.timeout} s"
            raise _CutShort(TestRun(output=output, problem=problem, timed_out=True))
        return Printed(done.status, stdout, stderr, output)

    def _without_scratch_paths(self, text: str, temporary: Path) -> str:
        """Scratch folders differ each time. Runners respell paths, so their random names are replaced too."""
        folders = {"$RUN": self.tree.parent, "$TMP": temporary, "$LAUNCH": self.context.machine.scratch}
        for name, folder in folders.items():
            text = text.replace(str(folder), name).replace(folder.name, name)
        return text


def _as_one_test(status: int) -> TestResult:
    if status:
        return TestResult(WHOLE_COMMAND, TestOutcome.FAILED, f"it exited with {status}")
    return TestResult(WHOLE_COMMAND, TestOutcome.PASSED)


def _summary_matches_report(said: Sequence[runners.RunnerSummary], results: Sequence[TestResult]) -> bool:
    if not runners.counts_a_test(said) or not all(summary.finished for summary in said):
        return False
    return sum(summary.failed for summary in said) <= sum(result.failures for result in results)


@contextmanager
def _watching_the_disks(*folders: Path) -> Iterator[threading.Event]:
    """The event is set if a disk was full at any time: it may have room again when the tests end."""
    ended, was_full = threading.Event(), threading.Event()

    def watch() -> None:
        while not ended.wait(DISK_CHECK_EVERY):
            if is_full(*folders):
                was_full.set()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield was_full
    finally:
        ended.set()
        watcher.join()
    if is_full(*folders):
        was_full.set()
