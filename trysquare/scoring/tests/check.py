"""The check: running a task's tests with and without its solution, to learn which of them decide it."""

import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from trysquare.assay.junit import TestOutcome, with_outcome
from trysquare.assay.metric import MachineFault
from trysquare.execution.context import JobContext
from trysquare.execution.preflight import refuse_hidden_programs_of
from trysquare.globs import matches_any
from trysquare.scenario.arm import Blob
from trysquare.scenario.task import Check, Rejection, RejectionCause, Task
from trysquare.scenario.test_paths import HIDDEN, Role, could_be_code, role_of, runs_only_hidden_tests
from trysquare.scoring.tests.bench import Bench, Change, turn
from trysquare.scoring.tests.protection import Protection, is_source
from trysquare.scoring.tests.runner import TestBed, TestIds, TestRun
from trysquare.text import first_few
from trysquare.workspace.git import GitError
from trysquare.workspace.overlay import Entry, read_entries
from trysquare.workspace.start import StartingPoint

# The first that the output shows is the likeliest cause: an old Node also fails to find modules, for instance.
_SYMPTOMS = (
    (
        r"EBADENGINE|[Uu]nsupported engine|UNSUPPORTED_ENGINE|ERR_UNKNOWN_BUILTIN_MODULE|NODE_MODULE_VERSION"
        r"|module 'node:[\w/]+' does not provide|requires (?:at least )?Node|node: bad option",
        "The project needs another version of Node than the one that ran. Put that one first on PATH, "
        'and in a sandbox set toolchain = "path" under [isolation].',
    ),
    (
        r"sh: (?:line )?(?:\d+: )?(?:exec: )?(\S+): (?:command )?not found$",
        "`{}` was not found. Install it in `setup`, or put it on PATH, "
        'and in a sandbox set toolchain = "path" under [isolation].',
    ),
    (
        r"No module named '?([\w.]+)",
        "Python cannot import `{}`. Have `setup` install it, for the Python that `test_command` runs.",
    ),
    (
        r"(?:Cannot find (?:module|package)|Failed to (?:resolve import|load url)) ['\"]?([^\s'\"]+)",
        "Node cannot find `{}`. Have `setup` install it or, if the project builds it, build it in `prepare`.",
    ),
    (
        r"ENOTFOUND|EAI_AGAIN|ECONNREFUSED|Connection refused|Network is unreachable|failure in name resolution",
        "The tests cannot reach a host. Start the service that they need, or fetch what they need in `setup`.",
    ),
    (
        r"No test files found|No tests found|no tests ran|collected 0 items",
        "The runner found no test. Correct the paths in `test_command`.",
    ),
)
_OUTSIDE = "If the tests import the project from outside the run's tree, they never see a change to it."
_EDITABLE_INSTALL = (
    f"{_OUTSIDE} The usual cause is an editable install (pip install -e) that points at your own checkout. "
    "Install the project in `setup` instead, in editable mode, or start test_command with: env PYTHONPATH=src"
)
_BUILT_FILES = (
    "If the tests import built files, such as those in dist/, they never see a change to the source. "
    "Build them in `prepare`, which runs before each run of the tests."
)
_RUNNER = re.compile(
    r"\b(?:(?P<python>pytest|python[\d.]*|unittest|tox|nox)|vitest|jest|mocha|node|npm|npx|pnpm|yarn|bun)\b"
)


def cause_shown(output: str) -> str | None:
    """What to do about a known fault that the output shows."""
    for symptom, advice in _SYMPTOMS:
        found = re.search(symptom, output, re.MULTILINE)
        if found:
            return advice.format(*found.groups())
    return None


def why_the_fix_is_unseen(test_command: str, output: str) -> str:
    """How the tests of this runner usually come to run other code than the tree's."""
    # A command such as `make test` does not name its runner, but the output does.
    runner = _RUNNER.search(test_command) or _RUNNER.search(output)
    if not runner:
        return _OUTSIDE
    return _EDITABLE_INSTALL if runner["python"] else _BUILT_FILES


_PYTHON_TEST = re.compile(r"^\s*(?:(?:async )?def test|class \w*Test)", re.MULTILINE)
_ASSERTION = re.compile(r"assert|raises|pytest|unittest", re.IGNORECASE)
_JAVASCRIPT_TEST = re.compile(r"\b(?:test|it|describe|suite|assert|expect\w*)\s*[.(<]")
_CASE = re.compile(r"\[.*| \(#\d+\)$", re.DOTALL)


@dataclass(frozen=True)
class LeftOut:
    """What a check leaves out of a task, and must name: tests that no run is held to, and code that all are given."""

    protection: Protection
    start: StartingPoint

    def solution_only(self, solved: TestRun, before: TestRun) -> set[str]:
        """The tests that only the solution's own code gives rise to, so that another fix may rightly lack them.

        A test is also missing on the etalon when its file cannot be loaded there, and that shows the fix.
        """
        code = [path for path in self.protection.solution if not self.protection.covers(path)]
        added = set(code).difference(self.start.files)
        loaded = set(map(_group_of, before.passed))
        troubled = set(map(_group_of, before.results.keys() - before.passed))
        functions = {_CASE.sub("", test) for test in before.results}
        found = set()
        for test in solved.passed - before.results.keys():
            group = _group_of(test)
            is_in_the_code = _is_module_among(group or test, code)
            is_about_a_new_file = bool(_mentioned(test.removeprefix(group), added))
            if _CASE.sub("", test) in functions:
                is_a_new_case = is_about_a_new_file or not self.is_new(test)
            elif group in troubled or _mentioned(group, self.protection.hidden):
                is_a_new_case = is_about_a_new_file and not self.is_new(test)
            else:
                is_a_new_case = True
            if is_in_the_code or (group in loaded and is_a_new_case):
                found.add(test)
        return found

    def hidden_tests(self, outcome: TestOutcome, first: TestRun, second: TestRun) -> list[str]:
        """The tests that the solution adds or changes, and that have this outcome in both its runs."""
        tests = set(with_outcome(first.results.values(), outcome))
        tests &= set(with_outcome(second.results.values(), outcome))
        return sorted(filter(self.is_new, tests))

    def may_be_code(self, task: Task) -> list[str]:
        """The solution's files that are protected by their names alone, with no other sign of serving the tests."""
        declared = [*(task.hidden or ()), *task.protected]
        suspects = []
        for path, entry in self.protection.solution.items():
            if entry is None or matches_any(path, declared):
                continue
            if not (could_be_code(path) and self.protection.covers(path)):
                continue
            if role_of(path) is Role.TEST:
                if not _holds_tests(path, _text(entry)):
                    suspects.append(path)
            elif not _has_tests_beside_it(path, [*self.start.files, *self.protection.solution]):
                suspects.append(path)
        return suspects

    @cached_property
    def _hidden_texts(self) -> dict[str, tuple[str, str]]:
        """Each hidden file's text in the etalon, and in the solution."""
        at_etalon = read_entries(self.start.recipe.checkout, self.protection.hidden)
        return {path: (_text(old), _text(self.protection.solution[path])) for path, old in at_etalon.items()}

    def is_new(self, test: str) -> bool:
        """Whether the solution adds or changes a test. Reports may name no file, so hidden files are searched."""
        group = _group_of(test)
        title = _CASE.sub("", test.removeprefix(f"{group}::")).rpartition(" > ")[2]
        parameters = re.findall(r"\w+", test.partition("[")[2])
        own_files = _mentioned(group or test, self._hidden_texts)
        names_another_file = not own_files and _is_module_among(group, self.start.files)
        searched = [] if names_another_file else own_files or list(self._hidden_texts)
        for path in searched:
            old, new = self._hidden_texts[path]
            source = _source_of([title, title.partition("/")[0]], new)
            if source is None:
                if path in own_files and (not old or not group):
                    return True
            elif source not in old or any(word in new and word not in old for word in parameters):
                return True
        return bool(_mentioned(" ".join(parameters), self._hidden_texts))


def _group_of(test: str) -> str:
    """The file, class or package that a test's id starts with, if any."""
    group, separator, _ = test.partition("::")
    return group if separator else ""


def _is_module_among(group: str, paths: Iterable[str]) -> bool:
    """Whether a test's group is one of these files, as a path or as a dotted name."""
    if not group:
        return False
    for path in paths:
        dotted = path.removesuffix(".py").replace("/", ".")
        if f"/{path}".endswith(f"/{group}") or f".{dotted}".endswith(f".{group}"):
            return True
    return False


def _mentioned(text: str, paths: Iterable[str]) -> list[str]:
    """The files whose module's name is a word of the text."""
    found = []
    for path in paths:
        stem = posixpath.splitext(posixpath.basename(path))[0]
        if stem == "__init__":
            stem = posixpath.basename(posixpath.dirname(path)) or stem
        if re.search(rf"(?<!\w){re.escape(stem)}(?!\w)", text):
            found.append(path)
    return found


def _source_of(titles: Iterable[str], text: str) -> str | None:
    """The first line that holds one of a test's titles, with the lines that are indented below it."""
    for title in filter(None, titles):
        line = rf"^([ \t]*)(?=\S).*?(?<!\w){re.escape(title)}(?!\w).*"
        found = re.search(rf"{line}(?:\n+\1[ \t)].*)*", text, re.MULTILINE)
        if found:
            return found[0]
    return None


def _holds_tests(path: str, text: str) -> bool:
    """In a language other than Python and JavaScript, the name is taken at its word."""
    if path.endswith(".py"):
        return bool(_PYTHON_TEST.search(text) and _ASSERTION.search(text))
    is_a_helper = "/test/" in path
    return is_a_helper or not is_source(path) or bool(_JAVASCRIPT_TEST.search(text))


def _has_tests_beside_it(path: str, files: Collection[str]) -> bool:
    folder = path.partition("/test/")[0] + "/test/"
    return any(name.startswith(folder) and role_of(name) is Role.TEST for name in files)


def _text(entry: Entry) -> str:
    return entry.data.decode(errors="replace") if isinstance(entry, Blob) else ""


_SHOWN_OUTPUT = 3000


@dataclass(frozen=True)
class CheckJob:
    """Checks one task: runs its tests on the solution twice, and on the etalon between."""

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
        redaction = context.redaction(self.arm)
        shown = outcome.output.replace("\f", "").strip()[-_SHOWN_OUTPUT:]
        return replace(outcome, detail=redaction.message(outcome.detail), output=redaction.message(shown))

    def lost(self, worker: str) -> Rejection:
        return Rejection(RejectionCause.MACHINE, "every worker that checked it was lost. Try again.")

    def _check(self, context: JobContext) -> Check | Rejection:
        start = context.etalons.starts[self.arm]
        try:
            protection = Protection(self.task, start, context.machine.scratch)
        except GitError as error:
            return Rejection(
                RejectionCause.BAD_SOLUTION, f"the solution does not apply to the starting commit ({error})."
            )
        if mistake := _mistake(self.task, protection, start):
            return Rejection(RejectionCause.BAD_SOLUTION, mistake)
        with context.machine.job_scratch() as folder:
            bed = TestBed(context, self.arm, protection.task_as_run, folder / "repo", self.timeout)
            with Bench(bed, start.furnished) as bench:
                return self._compare(bench, protection, LeftOut(protection, start))

    def _compare(self, bench: Bench, protection: Protection, left_out: LeftOut) -> Check | Rejection:
        """It stops at the first test run that rejects the task."""
        displaced = protection.displaced(bench.tree())
        solution = protection.solving(displaced)
        # Exactly what an agent that did nothing is scored on.
        nothing = Change(protection.restoring(bench.tree(), displaced, before={}, work={}))
        first = _test(bench, solution)
        if rejection := self._nothing_passed(first):
            return rejection
        before = _test(bench, nothing) if self.task.solution else TestRun()
        if first.passed <= replace(before, ids=TestIds(frozenset(first.results))).passed:
            return self._nothing_fixed(protection, left_out, first)
        second = _test(bench, solution)

        ids = TestIds.common_to(first.reported, second.reported)
        first, before, second = replace(first, ids=ids), replace(before, ids=ids), replace(second, ids=ids)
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
            test_run = _test(bench, replace(solution, overlay={**solution.overlay, path: without_the_change}))
            if not replace(test_run, ids=ids).passed >= required:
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

    def _nothing_passed(self, test_run: TestRun) -> Rejection | None:
        where = "on the solution" if self.task.solution else "on the starting commit"
        if test_run.timed_out:
            why = f"{where}, {test_run.problem}. Run fewer tests, or raise the tests validator's timeout."
            return Rejection(RejectionCause.TIMED_OUT, why, test_run.output)
        if test_run.problem:
            advice = cause_shown(test_run.output) or "Correct `setup`, `prepare` or `test_command`."
            why = f"{where}, {test_run.problem}. {advice}"
            return Rejection(RejectionCause.NO_REPORT, why, test_run.output)
        if test_run.passed:
            return None
        if self.task.has_report:
            why = f"no test passes {where}. {self._advice(test_run)}"
        else:
            why = f"the test command fails {where}, and with no report all tests must pass. {self._advice(test_run)}"
        return Rejection(RejectionCause.NOTHING_PASSES, why, test_run.output)

    def _nothing_fixed(self, protection: Protection, left_out: LeftOut, solved: TestRun) -> Rejection:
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

    def _advice(self, test_run: TestRun) -> str:
        command = " ".join(self.task.test_command)
        return cause_shown(test_run.output) or why_the_fix_is_unseen(command, test_run.output)


def _test(bench: Bench, change: Change) -> TestRun:
    """Where tests share the machine's ports, another task's could make a sound test look failing or unsteady."""
    context = bench.bed.context
    network = context.machine.sandbox.network
    shares_ports = not network.is_closed or any(host.is_loopback for host in network.allow)
    bench.tree()  # It may cost a set-up, which nobody else should wait for.
    with turn(context.machine, alone=shares_ports):
        test_run = bench.test(change)
    if test_run.was_spoilt:
        raise MachineFault(test_run.problem)
    return test_run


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
    namesakes = [name for name in start.files if posixpath.basename(name) == task.solution.name]
    for name, entry in read_entries(start.recipe.checkout, namesakes).items():
        if patch and isinstance(entry, Blob) and entry.digest == patch.digest:
            return (
                f"the starting commit holds the solution, as {name}. Keep that file outside the repository."
            )
    return None


def _any_matches(paths: Collection[str], globs: Collection[str]) -> bool:
    return any(matches_any(path, globs) for path in paths)


def _only_lacks_tests(before: TestRun, solved: TestRun) -> bool:
    """Whether the etalon differs from the solution by nothing but having fewer tests."""
    not_passed = before.results.keys() - before.passed
    return before.exited_with_0 and not_passed <= solved.results.keys() - solved.passed


def _why_no_fix_could_pass(tests: Collection[str]) -> str:
    return (
        f"the tests that would show the fix exist only in the solution's own code: {first_few(sorted(tests))}. "
        "No other fix would have them. Name their files in `hidden`, or move them to a test file."
    )
