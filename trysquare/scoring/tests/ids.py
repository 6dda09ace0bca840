"""Test ids that stay the same from one run of the tests to the next, though the names in a report may not."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from trysquare.assay.junit import TestOutcome, TestResult
from trysquare.scenario.solution import Check
from trysquare.scenario.test_paths import Role, role_of

_WORD = re.compile(r"[^\W_]+|.", re.DOTALL)
# Two runs in a row may agree on a parameter, a number or a date that a later run changes.
_MAY_VARY = re.compile(r"\[|\d.*|Mon|Tue|Wed|Thu|Fri|Sat|Sun")


@dataclass(frozen=True)
class TestIds:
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
        in_first, in_second = ({result.test for result in results} for results in (first, second))
        varying = _varying(in_first - in_second, in_second - in_first)
        bearers = Counter(result.test for result in first)
        namesakes = sorted(name for name in bearers.elements() if bearers[name] > 1)
        return cls(frozenset(in_first & in_second), varying, namesakes)

    @property
    def not_varying(self) -> list[str]:
        """The known names that begin like one that varies."""
        return sorted(name for name in self.known if name.startswith(tuple(self.varying)))

    def identify(self, reported: Sequence[TestResult]) -> dict[str, TestResult]:
        """The results by id. Tests that share an id are numbered in the order of the report.

        Those that are missing keep their numbers, at the place of the first file that could not be loaded.
        """
        missing = Counter(self.namesakes) - Counter(result.test for result in reported)
        moved = self._moved({result.test for result in reported})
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


def _is_a_file_that_failed(result: TestResult) -> bool:
    return result.outcome is TestOutcome.FAILED and role_of(result.test.rpartition("::")[2]) is Role.TEST


def _is_tail(tail: str, path: str) -> bool:
    return path.endswith((f".{tail}", f"/{tail}"))


def _varying(only_first: Collection[str], only_second: Collection[str]) -> list[str]:
    """The beginnings under which each of two runs has as many names that the other lacks."""
    offered = {beginning for name in only_second for beginning in _beginnings(name)}
    shared = set()
    for name in only_first:
        shared.add(max(offered.intersection(_beginnings(name)), key=len, default=""))
    in_first = Counter(_longest_beginning(name, shared) for name in only_first)
    in_second = Counter(_longest_beginning(name, shared) for name in only_second)
    return sorted(beginning for beginning in shared if in_first[beginning] == in_second[beginning] > 0)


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
