"""Turning the names in an arm into commits."""

from collections.abc import Iterable
from contextlib import suppress

from trysquare.archive.inputs import changes
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Run
from trysquare.errors import Refusal
from trysquare.scenario.arm import PROMPT, Arm, Settings
from trysquare.scenario.load import Scenario
from trysquare.scenario.tables import at
from trysquare.workspace.sources import Sources, Unreachable


def pin(scenario: Scenario, earlier: Iterable[Matrix], online: bool) -> list[Arm]:
    """The etalon is resolved afresh, so that a moved tag shows. A brick keeps the commit its matrix recorded.

    Offline, nothing is fetched or written, and what is not at hand is taken as it was recorded.
    """
    config, sources, matrices = scenario.config, Sources(scenario.config.workdir), list(earlier)
    recorded = [record.settings for matrix in matrices for record in matrix.arms.values()]
    bricks = {(each.repo, each.tag): each.commit for settings in recorded for each in settings.extensions}
    commits, pinned = {settings.commit for settings in recorded}, []
    for arm in scenario.arms:
        settings, task = arm.settings, "task" if arm.task is None else f"tasks.{arm.task}"
        with at(f"{scenario.path}: {task}.repo"):
            source = config.source("repos", settings.repo)
        with at(f"{scenario.path}: {task}.etalon"):
            try:
                commit = sources.etalon(source, settings.etalon, fetch=online)
                commit = commit and sources.as_recorded(source, commit, commits)
            except Unreachable:
                if online or not any(matrix.rows for matrix in matrices):
                    raise
                commit = None
        commit = commit or next(filter(None, (matrix.commit(arm.cell, arm.task) for matrix in matrices)), "")
        extensions = []
        for each in settings.extensions:
            if each.repo and each.tag:
                with at(f"{scenario.path}: harness.{each.name}"):
                    brick = config.source("harness", each.repo)
                    if not bricks.get((each.repo, each.tag)) and (online or brick.kind == "local"):
                        bricks[each.repo, each.tag] = sources.any_ref(brick, each.tag)
            extensions.append(each.model_copy(update={"commit": bricks.get((each.repo, each.tag))}))
        pinned.append(arm.with_settings(commit=commit, extensions=tuple(extensions)))
    return pinned


def as_measured(scenario: Scenario, matrix: Matrix, run: Run) -> Arm:
    """The arm that a run was measured with, whatever the scenario has become since."""
    cell, task, key = run.cell, run.task, run.arm
    declared = next((arm for arm in scenario.arms if arm.key == key), None)
    if key in matrix.arms:
        # The scenario's own files are preferred while they are the same: the archive's may be masked.
        if declared and not changes(matrix, same := declared.pinned_like(matrix.arms[key].settings)):
            return same.with_settings(etalon=matrix.arms[key].settings.etalon)
        arm = matrix.arm(key)
        with suppress(Refusal):
            scenario.config.source("repos", arm.settings.repo)
            return arm
        return arm.with_settings(repo=declared.settings.repo) if declared else arm
    if not (commit := matrix.commit(cell, task)):
        raise Refusal(f'{matrix.path} does not record the commit that the cell "{cell}" was measured on.')
    first = scenario.arms[0]
    bare = Settings(**first.settings.model_dump(include={"repo", "etalon", "provider", "model", "thinking"}))
    return (declared or Arm(cell, task, bare, {PROMPT: first.files[PROMPT]})).with_settings(commit=commit)
