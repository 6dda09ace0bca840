"""Whether a fix can be read in the history that the agent starts with."""

from collections.abc import Iterable, Sequence

from trysquare.experiment.mining.source import without_comments
from trysquare.workspace.commits import FileDiff, commits_that_changed, diff_of, was_ever_held
from trysquare.workspace.repository import Repository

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
