"""What each known test runner prints when it ends, read into counts."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\x1b\(B")
# What pnpm, turbo and concurrently put before each line of a package.
_PACKAGE_LABEL = re.compile(r"^(?:\S+[: ]test[\w:-]*: |\[\d+\] )", re.M)
_TIMING = re.compile(r"(?:; finished)? in [\d.]+ ?m?s(?:econds)?(?: \([\d:]+\))?| \(\d+m?s\)| # time=\S+")


class RunnerSummary(NamedTuple):
    passed: int
    failed: int
    text: str
    finished: bool = True


def plain(stdout: str, stderr: str) -> str:
    """Both streams, without colour or labels. The form feed keeps a line that was cut from looking whole."""
    text = _ESCAPE.sub("", f"{stdout}\f\n{stderr}").replace("\r\n", "\n")
    return _PACKAGE_LABEL.sub("", text)


def timeless(text: str) -> str:
    """Without the timing, scoring a run again gives the same row."""
    return _TIMING.sub("", text)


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
    elif marks := "".join(row for row, _ in rows):
        passed, failed = marks.count("."), marks.count("F") + marks.count("E")
        yield RunnerSummary(passed, failed, f"{f'{failed} failed, ' if failed else ''}{passed} passed")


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
    yield from (_files_and_tests(*each) for each in found)
    if "No tests found, exiting with code 0" in output:
        yield RunnerSummary(0, 0, "no test found")
    if not found and re.search(r"● +process\.exit called with", output):
        yield _cut_short("jest")


def of_vitest(output: str) -> Iterator[RunnerSummary]:
    found = re.findall(r"^ *Test Files  +(.*)\n +Tests  +(.*)", output, re.M)
    yield from (_files_and_tests(*each) for each in found)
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
