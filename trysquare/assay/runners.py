"""Whether a test command's tests passed. Its exit status alone can be forced by the code under test.

So what each known runner prints when it ends is read into counts.
"""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trysquare.assay import programs, shell
from trysquare.assay.junit import TestOutcome, TestResult, with_outcome
from trysquare.assay.metric import Metric
from trysquare.text import first_few

_ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\x1b\(B")
# What pnpm, turbo and concurrently put before each line of a package.
_PACKAGE_LABEL = re.compile(r"^(?:\S+[: ]test[\w:-]*: |\[\d+\] )", re.M)
_TIMING = re.compile(r"(?:; finished)? in [\d.]+ ?m?s(?:econds)?(?: \([\d:]+\))?| \(\d+m?s\)| # time=\S+")


class RunnerSummary(NamedTuple):
    passed: int
    failed: int
    text: str
    finished: bool = True


class TestOutput(NamedTuple):
    """All that one run of a test command said."""

    status: int
    output: str
    summaries: list[RunnerSummary]
    results: list[TestResult] | None
    """None if no report was asked for, and empty if none could be read."""
    unlisted: list[TestResult]
    """What a report counts and does not list."""
    report_problem: str
    """Why no report could be read."""


def plain(stdout: str, stderr: str) -> str:
    """Both streams, without colour or labels. The form feed keeps a line that was cut from looking whole."""
    text = _ESCAPE.sub("", f"{stdout}\f\n{stderr}").replace("\r\n", "\n")
    return _PACKAGE_LABEL.sub("", text)


def timeless(text: str) -> str:
    """Without the timing, scoring a run again gives the same row."""
    return _TIMING.sub("", text)


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2][-300:]


def of_pytest(output: str) -> Iterator[RunnerSummary]:
    """A session that starts inside another is a test's own output, and is passed over."""
    depth = 0
    output = re.sub(r"^Results \(.*\):\n((?: +\d+ \w+\n)+)", _on_one_line, output, flags=re.M)
    for found in re.finditer(
        r"(?P<start>=+ test session starts =+$)|^(?:=+ )?(?P<counts>"
        r"(?:no tests ran|[\d/]+ tests? collected|\d+ (?:failed|passed|skipped|deselected|x\w+|warning|error))"
        r"[\w ,()]*?) in [\d.]+(?:s| seconds)(?: \([\d:]+\))?(?: =+)?\s*$",
        output,
        re.M,
    ):
        depth = depth + 1 if found["start"] else max(depth - 1, 0)
        if depth == 0:
            counts = found["counts"]
            yield RunnerSummary(
                _count("passed", counts), _count("(?:subtests )?failed|errors?", counts), counts
            )
    if depth or re.search(r"^!+ _pytest\.outcomes\.Exit\b", output, re.M):
        yield _cut_short("pytest")


def of_quiet_pytest(output: str) -> Iterator[RunnerSummary]:
    """With `-qq` there is only a mark for each test, and a line for each failure."""
    rows = re.findall(r"^([.,sxXFERu-]+) *\[ *([\d/ ]+%?)\]$", output, re.M)
    if rows and rows[-1][1].endswith("%") and "[100%]" not in output:
        yield _cut_short("pytest")
    elif rows:
        marks = "".join(row for row, _ in rows)
        passed = marks.count(".")
        failed = marks.count("F") + marks.count("E")
        text = f"{failed} failed, {passed} passed" if failed else f"{passed} passed"
        yield RunnerSummary(passed, failed, text)


def of_uncaptured_pytest(output: str) -> Iterator[RunnerSummary]:
    """With `-qq -s` or the classic style, the marks have no percentage and lie among what the tests print."""
    if failed := len(re.findall(r"^(?:FAILED|ERROR) \S+\.py\b", output, re.M)):
        yield RunnerSummary(0, failed, f"{failed} failed")
    elif re.search(r"^[sxX]*\.[^\f\n]*\n|\.[sxX]*\n\n*(?:\f|=)", output, re.M):
        yield RunnerSummary(1, 0, "passed")


def of_unittest(output: str) -> Iterator[RunnerSummary]:
    ending = r"^(Ran (\d+) tests?) in [\d.]+s\n\n((OK|FAILED|NO TESTS RAN)(?: \(.*\))?)"
    for found in re.finditer(ending, output, re.M):
        ran, number, verdict, word = found.groups()
        passed = int(number) - sum(map(int, re.findall(r"(?:skipped|expected failures)=(\d+)", verdict)))
        # A class that is skipped whole counts as a skip and not as a test, so the marks are asked too.
        if passed <= 0 and re.search(r"^[sx]*\.[.sx]*\n-{70}$|\.\.\. ok$", output[: found.start()], re.M):
            passed = 1
        yield RunnerSummary(max(passed, 0), int(word == "FAILED"), f"{ran}; {verdict}")


def of_jest(output: str) -> Iterator[RunnerSummary]:
    found = re.findall(r"^Test Suites: +(.*)\nTests: +(.*total)", output, re.M)
    for files, tests in found:
        yield _files_and_tests(files, tests)
    if "No tests found, exiting with code 0" in output:
        yield RunnerSummary(0, 0, "no test found")
    if not found and re.search(r"● +process\.exit called with", output):
        yield _cut_short("jest")


def of_vitest(output: str) -> Iterator[RunnerSummary]:
    found = re.findall(r"^ *Test Files  +(.*)\n +Tests  +(.*)", output, re.M)
    for files, tests in found:
        yield _files_and_tests(files, tests)
    if "No test files found, exiting with code 0" in output:
        yield RunnerSummary(0, 0, "no test found")


def of_node(output: str) -> Iterator[RunnerSummary]:
    """The spec reporter starts each line with an information sign, and TAP with a hash."""
    for block in re.findall(r"^[#\u2139] tests \d+\n(?:[#\u2139] [a-z]+ \d+\n?)+", output, re.M):
        counts = {name: int(number) for name, number in re.findall(r"([a-z]+) (\d+)", block)}
        if {"pass", "fail", "cancelled"} <= counts.keys():
            text = ", ".join(f"{name} {n}" for name, n in counts.items() if n or name in ("pass", "fail"))
            yield RunnerSummary(counts["pass"], counts["fail"] + counts["cancelled"], text)


def of_go(output: str) -> Iterator[RunnerSummary]:
    """One for each package. Only `-v` and `-json` show its tests one by one."""
    output = re.sub(r'^\{"(?:Time|Action|ImportPath)":.*\n', _printed_by_go, output, flags=re.M)
    start = 0
    for found in re.finditer(r"^(ok  |FAIL|\?   )\t(\S+)(.*)", output, re.M):
        printed, start = output[start : found.end()], found.end()
        tests = re.findall(r"^--- (PASS|FAIL|SKIP): ", printed, re.M)
        failed = tests.count("FAIL") or int(found[1] == "FAIL")
        ran_some = not re.search("no tests to run|no test files|=== RUN", printed)
        passed = tests.count("PASS") if tests else int(ran_some and not failed)
        yield RunnerSummary(passed, failed, f"{'FAIL' if failed else 'ok'} {found[2]}")


def of_cargo(output: str) -> Iterator[RunnerSummary]:
    """One for each test program."""
    results = re.findall(r"^test result: (?:ok|FAILED)\. (\d+ passed; \d+ failed; \d+ ignored)", output, re.M)
    for counts in results:
        yield RunnerSummary(_count("passed", counts), _count("failed", counts), counts.replace(";", ","))
    if len(re.findall(r"^\nrunning \d+ tests?$", output, re.M)) > len(results):
        yield _cut_short("cargo")


def _files_and_tests(files: str, tests: str) -> RunnerSummary:
    """A file that cannot be loaded fails with no test of its own."""
    failed, broken = _count("failed", tests), _count("failed", files)
    text = f"{tests}; files: {files}" if broken and not failed else tests
    return RunnerSummary(_count("passed", tests), failed or broken, text.strip())


def _on_one_line(results: re.Match[str]) -> str:
    """The plugins pytest-pretty and pytest-sugar list the counts, in place of pytest's own line."""
    return f"{', '.join(map(str.strip, results[1].splitlines()))} in 0s\n"


def _printed_by_go(event: re.Match[str]) -> str:
    with suppress(ValueError):
        return str(json.loads(event[0]).get("Output", ""))
    return event[0]


def _cut_short(runner: str) -> RunnerSummary:
    return RunnerSummary(0, 0, f"{runner} ended before its tests did", finished=False)


def _count(outcome: str, text: str) -> int:
    return sum(map(int, re.findall(rf"\b(\d+) (?:{outcome})\b", text)))


_SHOWN_SUMMARIES = 4
_WRAPPER = "|".join(programs.launchers(programs.Seen.RUNNER))
# An option's value is never the program: `uv run --with pytest check.py` does not start pytest.
_OPTION = (
    r"(?>(?:--(?:with|extra|group|python|project|package|env-file|name)|-[pnuk]) +\S+|-\S*|[\d.]+[smh]?(?= ))"
)
# What may stand before a runner on its command line: variables, and programs that only start another.
_LAUNCHERS = rf"(?:\w+=\S* +|(?:\S*/)?(?:{_WRAPPER})(?: +{_OPTION})* +)*(?:\S*/)?"
_NO_PERCENTAGE = re.compile(r"(?<![\w-])-[qxv]*s[qxv]*\b|capture|console_output_style")
_PYTHON_MODULE = r"(?:python[\d.]*|coverage run)(?: +(?>(?:-[WX]|--source|--rcfile) +\S+|-\S+))* +-m +"

_NO_TESTS = re.compile(
    r"^Ran 0 tests|no tests ran|No test files? found|No tests found|^(?:#|\u2139) tests 0$|^\s*0 passing",
    re.I | re.M,
)
_SOME_TESTS = re.compile(
    r"^.*\b[1-9]\d* (?:passed|failed|passing|failing)\b.*|^Ran [1-9].*|^(?:ok|FAIL)\s.*", re.M
)
_MOCHA_PASSED = re.compile(r"^ *[1-9]\d* passing\b", re.M)
_NONE_IN_PART = re.compile(r"\[no test files\]|^running 0 tests", re.M)
_NO_SCRIPT = re.compile(
    r"Missing script|: can't open file|^\S*python[\d.]*: No module named|No rule to make target", re.M
)


class KnownRunner(NamedTuple):
    """`silenced` matches a setting, on its command line or in its `configs`, that takes its summary away."""

    name: str
    program: str
    read: Callable[[str], Iterator[RunnerSummary]]
    silenced: str
    configs: Sequence[str] = ()
    sums_up_once: bool = True


def _of_pytest(output: str) -> Iterator[RunnerSummary]:
    yield from list(of_pytest(output)) or of_quiet_pytest(output)


_PYTEST = KnownRunner(
    "pytest",
    rf"(?:{_PYTHON_MODULE})?py\.?test",
    _of_pytest,
    r"no:terminal|--tap\b|--tap-stream|--teamcity",
    ("*.ini", "*.toml", "setup.cfg"),
)
_RUNNERS = (
    _PYTEST,
    KnownRunner("unittest", rf"{_PYTHON_MODULE}unittest", of_unittest, r"--help"),
    KnownRunner("jest", "jest", of_jest, r"reporters|--json|preset", ("jest.config.*", "package.json")),
    KnownRunner("vitest", "vitest", of_vitest, r"reporter", ("vite*.config.*",)),
    KnownRunner(
        "node",
        r"node(?: +-\S+)* +--test",
        of_node,
        r"--test-reporter(?![= ](?:spec|tap)\b)|-destination",
    ),
    KnownRunner("go", "go +test", of_go, r" -c\b", sums_up_once=False),
    KnownRunner(
        "cargo",
        r"cargo(?: +[+-]\S+)* +test",
        of_cargo,
        r"harness *=|--format|--no-run",
        ("Cargo.toml", "*/Cargo.toml"),
        False,
    ),
)


def read_summaries(command: Sequence[str], tree: Path, output: str) -> list[RunnerSummary]:
    """What the runners said. One that the command starts, and that says nothing, did not finish."""
    lines = shell.command_lines(shlex.join(command), tree)
    started = []
    for line, folder in lines:
        for runner in _RUNNERS:
            if _starts(line, runner):
                started.append((runner, line, folder))
    # A runner that is started alone has the last word: any other summary was printed by one of its tests.
    alone = len(lines) == len(started) == 1
    candidates = [started[0][0]] if alone else _RUNNERS
    found = {runner: list(runner.read(output)) for runner in candidates}
    for runner, line, folder in started:
        if runner is _PYTEST and not found[runner] and _NO_PERCENTAGE.search(_settings(runner, line, folder)):
            found[runner] = list(of_uncaptured_pytest(output))
        if not found[runner] and not _is_silenced(runner, line, folder):
            found[runner] = [RunnerSummary(0, 0, f"{runner.name} showed no test that passed", finished=False)]
        if alone and runner.sums_up_once:
            del found[runner][:-1]
    summaries = []
    for of_one_runner in found.values():
        summaries += of_one_runner
    return summaries


def counts_a_test(summaries: Sequence[RunnerSummary]) -> bool:
    return any(summary.passed or summary.failed for summary in summaries)


def why_no_verdict(tests: TestOutput, command: Sequence[str], tree: Path) -> str | None:
    """What the command did, if it shows neither a pass nor a failure."""
    status, output, summaries = tests.status, tests.output, tests.summaries
    if tests.results:
        return None
    if not (_SOME_TESTS.search(output) or counts_a_test(summaries)):
        lacks_script = any(_is_missing_script(tree, word, output) for word in command[1:])
        if status and (status in (126, 127) or lacks_script or _NO_SCRIPT.search(output)):
            return f"could not start: {last_line(output)}"
        if _NO_TESTS.search(output) or (status == 0 and _NONE_IN_PART.search(output)):
            return "collected no test"
    all_passed = summaries and all(summary.finished and summary.passed for summary in summaries)
    if tests.results is not None and status == 0 and all_passed:
        return "passed, and left no JUnit report that lists a test"
    return None


def verdict(tests: TestOutput) -> Metric:
    """The report decides, or else the known runners' summaries, or else the exit status."""
    if tests.results:
        return _verdict_by(_with_report(tests.results, tests.summaries), tests)
    if tests.results is not None and tests.status == 0:
        return Metric(False, "the tests ended with the status 0, and left no report")
    # Beside a known runner that has no test, another may have run them all.
    any_failed = any(summary.failed for summary in tests.summaries)
    if tests.summaries and (any_failed or not _MOCHA_PASSED.search(tests.output)):
        return _verdict_by(tests.summaries, tests)
    counts = [line.strip() for line in _SOME_TESTS.findall(tests.output)[-2:]]
    said = timeless("; ".join(counts) or last_line(tests.output))
    decided = f"no known runner's summary, so the exit status {tests.status} decides"
    return Metric(tests.status == 0, f"{decided}: {said[-300:]}" if said else decided)


def _with_report(results: Sequence[TestResult], printed: Sequence[RunnerSummary]) -> list[RunnerSummary]:
    """The report as a summary. The runner's own are added only if they show a failure that it does not."""
    passed = len(with_outcome(results, TestOutcome.PASSED))
    failed = sorted(with_outcome(results, TestOutcome.FAILED))
    if failed:
        text = f"{len(failed)} failed ({first_few(failed)}), {passed} passed"
        return [RunnerSummary(passed, len(failed), text)]
    return [RunnerSummary(passed, 0, f"{passed} passed"), *_failures(printed)]


def _verdict_by(summaries: Sequence[RunnerSummary], tests: TestOutput) -> Metric:
    status = tests.status
    failures = _failures(summaries)
    passes = [summary for summary in summaries if summary.passed]
    telling = failures or passes or summaries
    text = "; ".join(summary.text for summary in telling[:_SHOWN_SUMMARIES])
    if len(telling) > _SHOWN_SUMMARIES:
        text += f"; and {len(telling) - _SHOWN_SUMMARIES} more"
    if status and not counts_a_test(summaries):
        said = timeless(last_line(tests.output))
        return Metric(False, f"{text}, with the exit status {status}: {said}".rstrip(": "))
    if failures:
        return Metric(False, text if status else f"{text}, though the exit status was 0")
    if not passes:
        return Metric(False, f"no test passed: {text}")
    if status:
        return Metric(False, f"{text}, but the exit status was {status}")
    return Metric(True, text)


def _failures(summaries: Sequence[RunnerSummary]) -> list[RunnerSummary]:
    return [summary for summary in summaries if summary.failed or not summary.finished]


def _is_missing_script(tree: Path, word: str, output: str) -> bool:
    if not re.fullmatch(r"[\w./-]+\.\w+", word) or (tree / word).exists():
        return False
    complaint = r"No such file|not found|Cannot find|cannot open|Could not find"
    return any(word in line and re.search(complaint, line) for line in output.splitlines())


def _starts(line: str, runner: KnownRunner) -> bool:
    """Output that is piped or redirected may never be seen, so nothing is expected of such a line."""
    return bool(re.fullmatch(rf"{_LAUNCHERS}{runner.program}(?: [^|>]*)?", line.replace(" 2>&1", "")))


def _is_silenced(runner: KnownRunner, line: str, folder: Path) -> bool:
    has_settings_elsewhere = re.search(r" (?:--config|-c)[ =]", line)
    return bool(has_settings_elsewhere or re.search(runner.silenced, _settings(runner, line, folder)))


def _settings(runner: KnownRunner, line: str, folder: Path) -> str:
    texts = [line]
    for pattern in runner.configs:
        for path in folder.glob(pattern):
            texts.append(shell.text_or_nothing(path))
    texts += [os.environ.get("PYTEST_ADDOPTS", ""), os.environ.get("NODE_OPTIONS", "")]
    return "\n".join(texts)
