"""From the name of a solution to its commit and its patch."""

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
    pass


@dataclass(frozen=True)
class Solutions:
    """What the repository lacks is taken from `matrices`: a teammate may not have the solution's commit."""

    config: Config
    matrices: Sequence[Path]

    def pinned(self, solution: Solution, arm: Arm, fetch: bool) -> Solution:
        """With its commit. Without `fetch`, that of a remote repository may stay unknown."""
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
            if not (commit := self._recorded_commit(solution, arm)):
                raise
        return replace(solution, commit=commit or self._recorded_commit(solution, arm))

    def with_patch(self, solution: Solution, arm: Arm) -> Solution:
        solution = self.pinned(solution, arm, fetch=True)
        if solution.patch or not solution.commit:
            return solution
        source, sources = self.config.source("repos", arm.settings.repo), Sources(self.config.workdir)
        sources.holding(source, arm.settings.commit)
        try:
            repository = Repository(sources.holding(source, solution.commit))
        except Refusal:
            if (recorded := self._recorded_patch(solution, arm)) is None:
                raise Refusal(
                    f"{source.entry} has no commit {solution.commit}. Fetch it there, or correct the id."
                ) from None
            return replace(solution, patch=Blob(recorded))
        return replace(solution, patch=Blob(_difference(repository, arm, solution.commit)))

    def _recorded_commit(self, solution: Solution, arm: Arm) -> str | None:
        records = (solution_of(matrix, arm.task) for matrix in self.matrices)
        return next((each.commit for each in records if each and each.name == solution.name), None)

    def _recorded_patch(self, solution: Solution, arm: Arm) -> bytes | None:
        for matrix in self.matrices:
            if (record := solution_of(matrix, arm.task)) and record.commit == solution.commit:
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
