"""Each run's tree and context, left in the workdir to look at or to try a validator on."""

import os
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from trysquare.archive.matrix import Matrix
from trysquare.events import note
from trysquare.execution.checkouts import Checkouts
from trysquare.execution.context import JobContext
from trysquare.experiment.checks.checked import ready_to_score
from trysquare.experiment.rescore import results_of, scoring_workload
from trysquare.process.scratch import remove
from trysquare.process.supervisor import Supervisor
from trysquare.scenario.load import Scenario
from trysquare.scenario.validators import Validator
from trysquare.scoring.evidence import submission_of
from trysquare.scoring.script import laid_out


def lay_out_runs(scenario: Scenario, path: Path, runs: Collection[str] | None) -> None:
    matrix = Matrix.open(path)
    rows = results_of(matrix, scenario, runs)
    scenario = ready_to_score(scenario, matrix, [row.id for row in rows])
    validator = next(iter(scenario.of_mode("script")), Validator("script", "script", ()))
    folder = scenario.config.workdir / "replay" / matrix.name
    remove(folder)
    folder.mkdir(parents=True)
    workload = scoring_workload(scenario, matrix, {row.id: [] for row in rows})
    check_out = Checkouts(workload, scenario.config).check_out
    with closing(JobContext(workload, folder, Supervisor(f"replay-{os.getpid()}"), check_out)) as context:
        for etalon in workload.etalons:
            context.prepare(etalon)
        for row in rows:
            with laid_out(context, submission_of(matrix, row), validator, folder / row.id, keep=True):
                note(f"{row.id}: tree {folder / row.id / 'repo'}  context {folder / row.id / 'context.json'}")
