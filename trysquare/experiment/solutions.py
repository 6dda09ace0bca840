"""Finds a task's known solution, as a commit and as a patch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trysquare import limits
from trysquare.archive.inputs import solution_of, solution_patch
from trysquare.errors import Refusal
from trysquare.scenario.arm import Arm, Blob
from trysquare.scenario.config import Config
from trysquare.scenario.task import Solution
from trysquare.workspace.repository import Repository
from trysquare.workspace.sources import Sources, is_commit_id

_AS_A_PATCH = ("-r", "--patch", "--binary", "--full-index", "--no-renames", "--ignore-submodules")


class UnusableSolution(Refusal):
    """The solution exists, and a task cannot be checked with it."""


@dataclass(frozen=True)
class Solutions:
    """Finds the commit and the patch of a task's known solution.

    What the repository lacks is taken from `matrices`: a teammate may not have the solution's commit.
    """

    config: Config
    matrices: Sequence[Path]

    def pinned(self, solution: Solution, arm: Arm, fetch: bool) -> Solution:
        """Adds the solution's commit. Without `fetch`, that of a remote repository may stay unknown."""
        if solution.patch or solution.commit:
            return solution
        source = self.config.source("repos", arm.settings.repo)
        if source.kind == "folder":
            raise Refusal(
                f'"{solution.name}" is no file, and a plain folder has no commits. Name a patch file.'
            )
        if is_commit_id(solution.name):
            return replace(solution, commit=solution.name)
        try:
            commit = Sources(self.config.workdir).etalon(source, solution.name, fetch)
        except Refusal:
            commit = self._recorded_commit(solution, arm)
            if not commit:
                raise
        return replace(solution, commit=commit or self._recorded_commit(solution, arm))

    def with_patch(self, solution: Solution, arm: Arm) -> Solution:
        """Adds the solution's commit, and its difference from the arm's etalon."""
        solution = self.pinned(solution, arm, fetch=True)
        if solution.patch or not solution.commit:
            return solution
        source = self.config.source("repos", arm.settings.repo)
        sources = Sources(self.config.workdir)
        sources.holding(source, arm.settings.commit)
        try:
            repository = Repository(sources.holding(source, solution.commit))
        except Refusal:
            recorded = self._recorded_patch(solution, arm)
            if recorded is None:
                raise Refusal(
                    f"{source.entry} has no commit {solution.commit}. Fetch it there, or correct the id."
                ) from None
            return replace(solution, patch=Blob(recorded))
        return replace(solution, patch=Blob(_difference(repository, arm, solution.commit)))

    def _recorded_commit(self, solution: Solution, arm: Arm) -> str | None:
        for matrix in self.matrices:
            record = solution_of(matrix, arm.task)
            if record and record.name == solution.name:
                return record.commit
        return None

    def _recorded_patch(self, solution: Solution, arm: Arm) -> bytes | None:
        for matrix in self.matrices:
            record = solution_of(matrix, arm.task)
            if record and record.commit == solution.commit:
                return solution_patch(matrix, arm.task)
        return None


def _difference(repository: Repository, arm: Arm, solution: str) -> bytes:
    etalon = arm.settings.commit
    if solution == etalon:
        raise UnusableSolution(
            "the solution is the starting commit itself. `etalon` must be the commit before the fix."
        )
    if arm.settings.history and not repository.text("rev-list", "-1", solution, "--not", etalon):
        raise UnusableSolution(
            "the solution is in the starting commit's history, where the agent could read it. If the two are swapped, "
            "swap them back. Otherwise set history = false, in every cell."
        )
    patch = repository.ask("diff-tree", *_AS_A_PATCH, etalon, solution, "--")
    if len(patch) > limits.PATCH:
        raise UnusableSolution(f"{limits.exceeded('its patch', limits.PATCH)}.")
    return patch
