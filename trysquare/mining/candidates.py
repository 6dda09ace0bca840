"""The changes in a history that could be tasks, and why the others cannot. No test is run here."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from trysquare.globs import matches_any
from trysquare.mining.source import without_comments
from trysquare.scenario.arm import digest_of
from trysquare.scenario.test_paths import Role, role_of
from trysquare.workspace.repository import (
    Change,
    FileDiff,
    Repository,
    changes_on,
    commits_that_changed,
    diff_between,
    diff_of,
    was_ever_held,
    words_at,
)

_ALIKE = 0.8
"""The share of a fix's lines that an earlier commit must hold to give it away."""
_LINES_SEARCHED = 3
_LONGEST_LINE = 200
_COMMITS_COMPARED = 20
_OPPOSITE = {"+": "-", "-": "+"}

Edits = set[tuple[str, str]]
"""Lines of code, each with the sign that a diff gives it."""

_NOT_CODE = (
    *("/docs/**/*.md", "/docs/**/*.rst", "/doc/**/*.md", "/doc/**/*.rst", "/*.md", "/*.rst", "README*"),
    *("CHANGELOG*", "/CHANGES*", "/NEWS*", "/AUTHORS*", "/LICENSE*", "/.changeset/", "/.github/"),
    *(".gitignore", ".editorconfig", ".pre-commit-config.yaml"),
)
_INLINE_TEST_FILES = (".rs", ".zig", ".py", ".js", ".mjs", ".ts", ".tsx")
_INLINE_TEST = re.compile(r'\s*(#\[(\w+::)?test\b|#\[cfg\(test\)\]|test "|if \(import\.meta\.vitest)')
_IN_A_TEST_MODULE = re.compile(r"^@@ .* @@ (pub )?mod tests?\b", re.M)
_INLINE_PYTHON_TEST = re.compile(r"\s*(>>> |(async )?def test_|class \w+\(.*\bTestCase\))")
_COLLECT_FROM_SOURCE = ("doctest-modules", "python_files")
_REVERT = re.compile(r"^This reverts commit [0-9a-f]{7}", re.M)
_PULL_REQUEST = re.compile(r"\(#\d+\)$")
_RELEASE_LINE = r"stable|develop|release\S*?|v?\d+(\.[\dx]+)+\S*?"
_LONG_LIVED_BRANCH = re.compile(
    rf"Merge tag '|Merge (remote-tracking )?branch '([\w.-]+/)?(main|master|trunk|dev|{_RELEASE_LINE})'"
    rf"|Merge pull request #\d+ from [\w.-]+/({_RELEASE_LINE})$"  # A fork's main is one pull request.
)


def is_in_the_history(repository: Repository, etalon: str, fix: Sequence[FileDiff]) -> bool:
    """Whether a fix can be read in the history that the agent starts with."""
    written = [diff for diff in fix if diff.new_blob]
    if written and all(was_ever_held(repository, etalon, diff) for diff in written):
        return True
    return _was_made_and_undone(repository, etalon, fix)


def _was_made_and_undone(repository: Repository, etalon: str, fix: Sequence[FileDiff]) -> bool:
    """Compares lines, since other edits may have come between the revert and the second try."""
    making = _edits(fix)
    if not making:
        return False
    undoing = {(_OPPOSITE[sign], line) for sign, line in making}

    main_file = max(fix, key=lambda diff: len(_edits([diff])))
    lines = [line for _, line in _edits([main_file])]
    lines.sort(key=lambda line: (-len(line), line))
    searched = [line[:_LONGEST_LINE] for line in lines[:_LINES_SEARCHED]]
    was_undone = False
    for commit in commits_that_changed(repository, etalon, main_file.path, searched)[:_COMMITS_COMPARED]:
        edits = _edits(diff_of(repository, commit))
        if was_undone and _holds_most_of(making, edits):
            return True
        was_undone = was_undone or _holds_most_of(undoing, edits)
    return False


def _edits(diffs: Iterable[FileDiff]) -> Edits:
    edits: Edits = set()
    for diff in diffs:
        added = {line.strip() for line in without_comments(diff.added)}
        removed = {line.strip() for line in without_comments(diff.removed)}
        for line in added ^ removed:
            if line:
                edits.add(("+" if line in added else "-", line))
    return edits


def _holds_most_of(wanted: Edits, edits: Edits) -> bool:
    return len(wanted & edits) >= _ALIKE * len(wanted)


class Unfit(Enum):
    """Why a change is no task, whatever its tests would say."""

    NO_PARENT = "nothing comes before it"
    NO_TEST = "it adds or changes no test"
    NO_CODE = "it changes only tests, their settings or documentation"
    SHARED_FILE = "its tests share a file with the fix"
    REVERT = "it reverts or restores, so its solution is in the history"
    DUPLICATE = "another commit makes the same fix"


@dataclass(frozen=True)
class Candidate:
    """A commit, or a merged branch as a whole. `outside` are the commits that its own line was merged into."""

    repository: Repository
    change: Change
    outside: tuple[str, ...] = ()
    hidden: Sequence[str] | None = None
    """The scenario's own globs for the files of tests, if it has any."""

    @property
    def etalon(self) -> str:
        return self.change.parents[0]

    @property
    def solution(self) -> str:
        return self.change.commit

    @cached_property
    def parts(self) -> list["Candidate"]:
        """What a merge brought, newest first. A merge of the main line into that branch brings nothing."""
        outside = (*self.outside, *self.change.parents[:1])
        parts = []
        for tip in self.change.parents[1:]:
            for change in changes_on(self.repository, tip, without=outside):
                part = Candidate(self.repository, change, outside, self.hidden)
                if part.parts or not change.is_merge:
                    parts.append(part)
        return parts

    @property
    def gathers_several_changes(self) -> bool:
        """A merge of `stable` into `main` is not one piece of work, and no prompt could ask for it."""
        if not self.change.is_merge:
            return False
        if len(self.change.parents) > 2 or _LONG_LIVED_BRANCH.match(self.change.subject):
            return True
        pull_requests = set()
        for part in self.parts:
            if part.change.is_merge:
                return True
            pull_requests.update(_PULL_REQUEST.findall(part.change.subject))
        return len(pull_requests) > 1

    @cached_property
    def diff(self) -> list[FileDiff]:
        return diff_between(self.repository, self.etalon, self.solution)

    @property
    def tests(self) -> list[FileDiff]:
        return [each for each in self.diff if self._is_test(each.path)]

    @property
    def fix(self) -> list[FileDiff]:
        return [each for each in self.diff if self._is_code(each.path)]

    def why_unfit(self) -> Unfit | None:
        change = self.change
        if not change.parents:
            return Unfit.NO_PARENT
        has_tests = any(map(self._is_test, change.written))
        code = [path for path in (*change.written, *change.deleted) if self._is_code(path)]
        if has_tests and not code:
            return Unfit.NO_CODE
        if any(path.endswith(_INLINE_TEST_FILES) for path in code) and self._has_inline_tests(has_tests):
            return Unfit.SHARED_FILE
        if not has_tests:
            return Unfit.NO_TEST
        return Unfit.REVERT if self._is_a_revert() else None

    def _is_a_revert(self) -> bool:
        if all(_REVERT.search(each.change.message) for each in self.parts or [self]):
            return True
        return is_in_the_history(self.repository, self.etalon, self.fix)

    def _has_inline_tests(self, has_other_tests: bool) -> bool:
        """Such a test cannot be hidden without hiding the fix, nor be put back without giving it."""
        adds_a_python_test = False
        for diff in self.fix:
            if _IN_A_TEST_MODULE.search(diff.text):
                return True
            for line in diff.added:
                if _INLINE_TEST.match(line):
                    return True
                if _INLINE_PYTHON_TEST.match(line):
                    adds_a_python_test = True
        if not adds_a_python_test:
            return False
        # Beside real tests, what looks like one in the source counts only if pytest is told to collect it.
        return not has_other_tests or bool(words_at(self.repository, self.solution, _COLLECT_FROM_SOURCE))

    def _is_test(self, path: str) -> bool:
        if self.hidden is not None:
            return matches_any(path, self.hidden)
        return role_of(path) in (Role.TEST, Role.FIXTURE)

    def _is_code(self, path: str) -> bool:
        return _looks_like_code(path) and not self._is_test(path)


def single_changes(candidates: Iterable[Candidate]) -> Iterator[Candidate]:
    """The same history, with each merge that gathers several changes replaced by them."""
    for candidate in candidates:
        if candidate.gathers_several_changes:
            yield from single_changes(candidate.parts)
        else:
            yield candidate


def fingerprint(diff: Iterable[FileDiff]) -> str:
    """A digest that is the same for a fix and for its cherry-pick."""
    code = []
    for file in diff:
        if _looks_like_code(file.path):
            # A file that is binary or only moved has no lines, and its header tells it apart.
            code.append((file.path, file.removed, file.added or file.removed or file.text))
    return digest_of(code)


def _looks_like_code(path: str) -> bool:
    return role_of(path) is Role.CODE and not matches_any(path, _NOT_CODE)
