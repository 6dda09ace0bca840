"""JUnit XML reports: where a runner writes them, and what they say of each test."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from trysquare.scenario.placeholders import JUNIT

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
        self._tree, self.folder, self._glob = tree, folder, glob
        self._before = self._stamps()

    def command(self, words: Sequence[str]) -> list[str]:
        return [word.replace(JUNIT, str(self.folder / "junit.xml")) for word in words]

    def read(self) -> list[TestResult]:
        """A file that was there before the run, and that it did not write, is no report of it."""
        written = [path for path, stamp in self._stamps().items() if self._before.get(path) != stamp]
        if not written:
            raise NoReport(f"no report was written at {self._glob or JUNIT}")
        return [result for path in written for result in _results_in(path)]

    def _stamps(self) -> dict[Path, tuple[int, int, int]]:
        root, glob = (self._tree, self._glob) if self._glob else (self.folder, "**/*.xml")
        stamps = {}
        for path in sorted(root.glob(glob)):
            with suppress(OSError):
                if path.is_file() and path.resolve() == root.resolve() / path.relative_to(root):
                    found = path.stat()
                    stamps[path] = (found.st_ino, found.st_size, found.st_mtime_ns)
        return stamps


def with_outcome(results: Iterable[TestResult], outcome: TestOutcome) -> list[str]:
    return [each.test for each in results if each.outcome is outcome]


def _results_in(path: Path) -> Iterable[TestResult]:
    from junitparser import JUnitXml, JUnitXmlError, Skipped, TestCase

    if path.stat().st_size > _LARGEST:
        raise NoReport(f"the report {path.name} is over the limit of {_LARGEST // 2**20} MiB")
    try:
        report = JUnitXml.fromfile(str(path))
    except (JUnitXmlError, SyntaxError, ValueError, LookupError) as error:
        raise NoReport(f"the report {path.name} is not JUnit XML ({error})") from None
    # Node's runner lists the tests that are in no suite at the top.
    for case in (*report.iterchildren(TestCase), *(case for suite in report for case in suite)):
        test = "::".join(dict.fromkeys(filter(None, (case.classname, case.name))))
        failures = [each for each in case.result if not isinstance(each, Skipped)]
        if told := failures or case.result:
            outcome = TestOutcome.FAILED if failures else TestOutcome.SKIPPED
            message = _COLOUR.sub("", told[0].message or told[0].text or "")
            yield TestResult(test, outcome, message, len(failures))
        else:
            yield TestResult(test, TestOutcome.PASSED)
