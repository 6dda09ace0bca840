"""Which candidates to check next: newest first, and none that is known already."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from trysquare.events import note
from trysquare.experiment.mining.candidates import Candidate, Unfit, fingerprint, single_changes
from trysquare.experiment.mining.drops import Drop, Drops
from trysquare.scenario.schema import TaskTable
from trysquare.scenario.solution import RejectionCause
from trysquare.text import one_line
from trysquare.workspace.commits import diff_between
from trysquare.workspace.git import GitError
from trysquare.workspace.repository import Repository
from trysquare.workspace.sources import is_commit_id

# Most commits are of these kinds, so they are counted and not named.
_NO_CANDIDATE = (Unfit.NO_PARENT, Unfit.NO_TEST, Unfit.NO_CODE)
# In a branch that fixes nothing, a commit can only mend what another of them broke.
_TRUE_OF_ITS_PARTS = (Unfit.DUPLICATE.value, RejectionCause.NOTHING_FIXED.value)


class Selection:
    """`tasks` are those that exist, and `set_aside` the solutions that the user wants left out."""

    def __init__(
        self,
        repository: Repository,
        history: Iterable[Candidate],
        tasks: Collection[TaskTable],
        set_aside: Collection[str],
        drops: Drops,
    ) -> None:
        self._repository, self._tasks, self._drops = repository, tasks, drops
        self._history, self._put_back = single_changes(history), deque[Candidate]()
        solutions = (task.solution for task in tasks if task.solution)
        self._taken = {
            *set_aside,
            *(name if is_commit_id(name) else repository.commit(name) for name in solutions),
        }

    def __iter__(self) -> Iterator[Candidate]:
        while candidate := self._put_back.popleft() if self._put_back else next(self._history, None):
            if candidate.solution in self._taken:
                continue
            if any(part.solution in self._taken for part in candidate.parts):
                self._take_apart(candidate)
            elif drop := self._drops.recall(candidate.solution) or self._drop_if_unfit(candidate):
                self._drops.met.append(drop)
                if drop.reason not in _TRUE_OF_ITS_PARTS:
                    self._take_apart(candidate)
            else:
                self._fixes.add(fingerprint(candidate.diff))
                yield candidate

    def reject(self, candidate: Candidate, cause: RejectionCause) -> None:
        """It did not pass the check. The same fix may pass it on another etalon."""
        self._fixes.discard(fingerprint(candidate.diff))
        if cause.value not in _TRUE_OF_ITS_PARTS and cause is not RejectionCause.MACHINE:
            self._take_apart(candidate)

    def _take_apart(self, candidate: Candidate) -> None:
        """A branch that is no task as a whole may hold commits that are."""
        if len(candidate.parts) > 1:
            self._put_back.extendleft(reversed(candidate.parts))

    def _drop_if_unfit(self, candidate: Candidate) -> Drop | None:
        unfit = candidate.why_unfit()
        if not unfit and fingerprint(candidate.diff) in self._fixes:
            unfit = Unfit.DUPLICATE
        if not unfit:
            return None
        drop = Drop(candidate.solution, candidate.change.subject, unfit.value)
        if unfit is not Unfit.NO_PARENT:  # In a shallow clone, a commit has one once it is deepened.
            self._drops.remember(drop)
        if unfit not in _NO_CANDIDATE:
            tell(drop)
        return drop

    @cached_property
    def _fixes(self) -> set[str]:
        """The fingerprints of the tasks, and of the candidates given so far."""
        found = set()
        for task in self._tasks:
            with suppress(GitError):  # Its solution is a patch file, or in another repository.
                found.add(fingerprint(diff_between(self._repository, task.etalon or "", task.solution or "")))
        return found


def tell(drop: Drop) -> None:
    note(f"dropped {drop.commit[:8]} {one_line(drop.subject, 50)}: {drop.reason}")
