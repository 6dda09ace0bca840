"""JUnit XML reports: where a runner writes them, and what they say of each test."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from xml.etree import ElementTree

from trysquare.scenario.test_paths import JUNIT

if TYPE_CHECKING:
    from junitparser import JUnitXml, TestCase, TestSuite

_Child = TypeVar("_Child")

REPORT_NAME = "junit.xml"
PARENT_TESTS = "the tests that have subtests"
_NODE_TOTALS = re.compile(rb"<!-- fail (\d+) -->\s*<!-- cancelled (\d+) -->")
_LARGEST = 256 * 1024 * 1024
# XML cannot hold the escape character, so pytest spells it out.
_COLOUR = re.compile(r"#x1B\[[\d;]*m")


class TestOutcome(StrEnum):
    FAILED = "failed"
    SKIPPED = "skipped"
    MISSING = "missing"
    PASSED = "passed"


class TestResult(NamedTuple):
    test: str
    outcome: TestOutcome
    message: str = ""
    failures: int = 0
    """A test can fail more than once: in its subtests, or in its teardown too."""


class NoReport(Exception):
    """The runner left no report that can be read."""


class Reports:
    """The reports of one run of the tests. Make it just before that run.

    They are written in `folder`, which is empty and outside the tree, or else at `glob` in the tree.
    """

    def __init__(self, tree: Path, folder: Path, glob: str | None) -> None:
        self._tree, self._folder, self._glob = tree, folder, glob
        self._before = self._stamps()

    def command(self, words: Sequence[str]) -> list[str]:
        return [word.replace(JUNIT, str(self._folder / REPORT_NAME)) for word in words]

    def read(self) -> list[TestResult]:
        results = []
        for path in self._written():
            results += _results_in(path)
        return results

    def unlisted(self) -> list[TestResult]:
        """One result for all the tests that have subtests, which Node's report counts and does not list."""
        results = []
        for path in self._written():
            results += _parent_tests_in(path)
        return results

    def _written(self) -> list[Path]:
        """A file that was there before the run, and that it did not write, is no report of it."""
        written = [path for path, stamp in self._stamps().items() if self._before.get(path) != stamp]
        if not written:
            raise NoReport(f"no report was written at {self._glob or JUNIT}")
        return written

    def _stamps(self) -> dict[Path, tuple[int, int, int]]:
        root, glob = (self._tree, self._glob) if self._glob else (self._folder, "**/*.xml")
        stamps = {}
        for path in sorted(root.glob(glob)):
            with suppress(OSError):
                if path.is_file() and path.resolve() == root.resolve() / path.relative_to(root):
                    found = path.stat()
                    stamps[path] = (found.st_ino, found.st_size, found.st_mtime_ns)
        return stamps


def with_outcome(results: Iterable[TestResult], outcome: TestOutcome) -> list[str]:
    return [each.test for each in results if each.outcome is outcome]


def _results_in(path: Path) -> list[TestResult]:
    """Tests that share a name must keep their order. Node keeps it, but other runners list suites as they end."""
    from junitparser import TestCase

    report = _parse(path)
    if _NODE_TOTALS.search(path.read_bytes()):
        as_listed = ElementTree.parse(path).iter("testcase")
        return [_result_of(TestCase.fromelem(case)) for case in as_listed]
    suites = []
    for names, cases in _suites_of(report):
        results = [_result_of(case) for case in cases]
        suites.append((names, sorted(result.test for result in results), results))
    suites.sort(key=lambda suite: suite[:2])
    in_order = []
    for _, _, results in suites:
        in_order += results
    return in_order


def _parent_tests_in(path: Path) -> list[TestResult]:
    """They failed if Node counts more failures than the listed ones, and their parents, account for."""
    from junitparser import TestCase, TestSuite

    totals = _NODE_TOTALS.findall(path.read_bytes())
    if not totals:
        return []

    def listed_failures(suite: "JUnitXml | TestSuite") -> int:
        failures = 0
        for case in _children(suite, TestCase):
            if not (case.is_passed or case.is_skipped):
                failures += 1
        for child in _children(suite, TestSuite):
            below = listed_failures(child)
            if below:
                failures += below + 1
        return failures

    report = _parse(path)
    if not _children(report, TestSuite):
        return []
    if sum(map(int, totals[-1])) > listed_failures(report):
        return [TestResult(PARENT_TESTS, TestOutcome.FAILED, "one failed, though its subtests passed", 1)]
    return [TestResult(PARENT_TESTS, TestOutcome.PASSED)]


def _parse(path: Path) -> "JUnitXml":
    from junitparser import JUnitXml, JUnitXmlError

    if path.stat().st_size > _LARGEST:
        raise NoReport(f"the report {path.name} is over the limit of {_LARGEST // 2**20} MiB")
    try:
        return JUnitXml.fromfile(str(path))
    except (JUnitXmlError, SyntaxError, ValueError, LookupError) as error:
        raise NoReport(f"the report {path.name} is not JUnit XML ({error})") from None


def _suites_of(
    suite: "JUnitXml | TestSuite", names: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], list["TestCase"]]]:
    """Each suite's own tests, with the names that lead to it."""
    from junitparser import TestCase, TestSuite

    yield names, _children(suite, TestCase)
    for child in _children(suite, TestSuite):
        yield from _suites_of(child, (*names, child.name or ""))


def _children(suite: "JUnitXml | TestSuite", kind: type[_Child]) -> list[_Child]:
    return list(suite.iterchildren(kind))  # type: ignore[no-untyped-call]


def _result_of(case: "TestCase") -> TestResult:
    from junitparser import Skipped

    test = "::".join(dict.fromkeys(filter(None, (case.classname, case.name))))
    if not case.result:
        return TestResult(test, TestOutcome.PASSED)
    failures = [each for each in case.result if not isinstance(each, Skipped)]
    first = (failures or case.result)[0]
    outcome = TestOutcome.FAILED if failures else TestOutcome.SKIPPED
    return TestResult(test, outcome, _COLOUR.sub("", first.message or first.text or ""), len(failures))
