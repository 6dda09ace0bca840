"""What a check leaves out of a task, and must name: tests that no run is held to, and code that all are given."""

import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from trysquare.assay.junit import TestOutcome, with_outcome
from trysquare.scenario.arm import Blob
from trysquare.scenario.task import Task
from trysquare.scenario.test_paths import Role, could_be_code, matches_any, role_of
from trysquare.scoring.tests.imports import is_source
from trysquare.scoring.tests.protection import Protection
from trysquare.scoring.tests.trial import Trial
from trysquare.workspace.overlay import Entry, read_entries
from trysquare.workspace.start import StartingPoint

_PYTHON_TEST = re.compile(r"^\s*(?:(?:async )?def test|class \w*Test)", re.MULTILINE)
_ASSERTION = re.compile(r"assert|raises|pytest|unittest", re.IGNORECASE)
_JAVASCRIPT_TEST = re.compile(r"\b(?:test|it|describe|suite|assert|expect\w*)\s*[.(<]")
_CASE = re.compile(r"\[.*| \(#\d+\)$", re.DOTALL)


@dataclass(frozen=True)
class LeftOut:
    protection: Protection
    start: StartingPoint

    def solution_only(self, solved: Trial, before: Trial) -> set[str]:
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
            is_in_the_code = any(_is_module(group or test, path) for path in code)
            is_about_a_new_file = any(_mentions(test.removeprefix(group), path) for path in added)
            if _CASE.sub("", test) in functions:
                is_a_new_case = is_about_a_new_file or not self.is_new(test)
            elif group in troubled or any(_mentions(group, path) for path in self.protection.hidden):
                is_a_new_case = is_about_a_new_file and not self.is_new(test)
            else:
                is_a_new_case = True
            if is_in_the_code or (group in loaded and is_a_new_case):
                found.add(test)
        return found

    def hidden_tests(self, outcome: TestOutcome, first: Trial, second: Trial) -> list[str]:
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
        own_files = [path for path in self._hidden_texts if _mentions(group or test, path)]
        names_another_file = not own_files and any(_is_module(group, path) for path in self.start.files)
        for path in () if names_another_file else own_files or self._hidden_texts:
            old, new = self._hidden_texts[path]
            source = _source_of([title, title.partition("/")[0]], new)
            if source is None:
                if path in own_files and (not old or not group):
                    return True
            elif source not in old or any(word in new and word not in old for word in parameters):
                return True
        return any(_mentions(" ".join(parameters), path) for path in self._hidden_texts)


def _group_of(test: str) -> str:
    """The file, class or package that a test's id starts with, if any."""
    group, separator, _ = test.partition("::")
    return group if separator else ""


def _is_module(group: str, path: str) -> bool:
    dotted = path.removesuffix(".py").replace("/", ".")
    return bool(group) and (f"/{path}".endswith(f"/{group}") or f".{dotted}".endswith(f".{group}"))


def _mentions(text: str, path: str) -> bool:
    stem = posixpath.splitext(posixpath.basename(path))[0]
    if stem == "__init__":
        stem = posixpath.basename(posixpath.dirname(path)) or stem
    return bool(re.search(rf"(?<!\w){re.escape(stem)}(?!\w)", text))


def _source_of(titles: Iterable[str], text: str) -> str | None:
    """The first line that holds one of a test's titles, with the lines that are indented below it."""
    for title in filter(None, titles):
        line = rf"^([ \t]*)(?=\S).*?(?<!\w){re.escape(title)}(?!\w).*"
        if found := re.search(rf"{line}(?:\n+\1[ \t)].*)*", text, re.MULTILINE):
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
