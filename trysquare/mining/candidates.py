"""The changes in a history that could be tasks, and why the others cannot. No test is run here."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from trysquare.mining.source import without_comments
from trysquare.scenario.arm import digest_of
from trysquare.scenario.test_paths import Role, matches_any, role_of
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

# MERGED Whether a fix can be read in the history that the agent starts with.


_ALIKE = 0.8
"""The share of a fix's lines that an earlier commit must hold to give it away."""
_LINES_SEARCHED = 3
_LONGEST_LINE = 200
_COMMITS_COMPARED = 20

Edits = set[tuple[str, str]]
"""Lines of code, each with the sign that a diff gives it."""


def is_in_the_history(repository: Repository, etalon: str, fix: Sequence[FileDiff]) -> bool:
    written = [diff for diff in fix if diff.new_blob]
    if written and all(was_ever_held(repository, etalon, diff) for diff in written):
        return True
    return _was_made_and_undone(repository, etalon, fix)


def _was_made_and_undone(repository: Repository, etalon: str, fix: Sequence[FileDiff]) -> bool:
    """It compares lines, since other edits may have come between the revert and the second try."""
    making = _edits(fix)
    if not making:
        return False
    undoing = {("-" if sign == "+" else "+", line) for sign, line in making}

    main_file = max(fix, key=lambda diff: len(_edits([diff])))
    lines = sorted((line for _, line in _edits([main_file])), key=lambda line: (-len(line), line))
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
        edits |= {("+", line) for line in added - removed if line}
        edits |= {("-", line) for line in removed - added if line}
    return edits


def _holds_most_of(wanted: Edits, edits: Edits) -> bool:
    return len(wanted & edits) >= _ALIKE * len(wanted)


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
        lines = (changes_on(self.repository, tip, without=outside) for tip in self.change.parents[1:])
        parts = (
            Candidate(self.repository, change, outside, self.hidden) for line in lines for change in line
        )
        return [part for part in parts if part.parts or not part.change.is_merge]

    @property
    def gathers_several_changes(self) -> bool:
        """A merge of `stable` into `main` is not one piece of work, and no prompt could ask for it."""
        if not self.change.is_merge:
            return False
        pulled = {number for part in self.parts for number in _PULL_REQUEST.findall(part.change.subject)}
        return (
            len(self.change.parents) > 2
            or bool(_LONG_LIVED_BRANCH.match(self.change.subject))
            or len(pulled) > 1
            or any(part.change.is_merge for part in self.parts)
        )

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
        code = list(filter(self._is_code, (*change.written, *change.deleted)))
        if has_tests and not code:
            return Unfit.NO_CODE
        if any(path.endswith(_INLINE_TEST_FILES) for path in code) and self._has_inline_tests(has_tests):
            return Unfit.SHARED_FILE
        if not has_tests:
            return Unfit.NO_TEST
        return Unfit.REVERT if self._goes_back() else None

    def _goes_back(self) -> bool:
        if all(_REVERT.search(each.change.message) for each in self.parts or [self]):
            return True
        return is_in_the_history(self.repository, self.etalon, self.fix)

    def _has_inline_tests(self, has_other_tests: bool) -> bool:
        """Such a test cannot be hidden without hiding the fix, nor be put back without giving it."""
        added = [line for each in self.fix for line in each.added]
        edits_a_test_module = any(_IN_A_TEST_MODULE.search(each.text) for each in self.fix)
        if edits_a_test_module or any(map(_INLINE_TEST.match, added)):
            return True
        if not any(map(_INLINE_PYTHON_TEST.match, added)):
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
    """The same for a fix and for its cherry-pick."""
    code = (each for each in diff if _looks_like_code(each.path))
    # A file that is binary or only moved has no lines, and its header tells it apart.
    return digest_of([(each.path, each.removed, each.added or each.removed or each.text) for each in code])


def _looks_like_code(path: str) -> bool:
    return role_of(path) is Role.CODE and not matches_any(path, _NOT_CODE)
