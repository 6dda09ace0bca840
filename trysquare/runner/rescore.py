"""Scoring archived runs again, from their starting point and patch. Only a judge costs tokens."""

import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path

from trysquare.agents.registry import known_secrets
from trysquare.archive import inputs, layout
from trysquare.archive.lock import locked
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.archive.store import Files, Store
from trysquare.console import progress, say
from trysquare.errors import Refusal
from trysquare.jobs.kit import Kit, ScoreJob
from trysquare.jobs.machine import Machine
from trysquare.jobs.script import laid_out
from trysquare.jobs.supplies import gather
from trysquare.process.scratch import remove
from trysquare.process.supervisor import Supervisor
from trysquare.report.gate import withheld
from trysquare.runner.measure import Brake
from trysquare.runner.pins import as_measured
from trysquare.runner.places import Crew, make_kit, open_crew
from trysquare.runner.render import conclude
from trysquare.scenario.load import Scenario
from trysquare.scenario.validators import Validator
from trysquare.scoring.evidence import archived_metrics, evidence_of
from trysquare.scoring.rows import is_outdated, scored
from trysquare.text import count
from trysquare.usage import Usage

Wanted = Mapping[str, Sequence[str]]
"""For each run, the names of the validators to call."""


def find_runs(path: Path, scenario: Scenario) -> tuple[Path, list[str] | None]:
    """The matrix that a folder is or is a run of, and that run."""
    folders = [path, *path.resolve().parents[:3]]
    matrix = Matrix.read(next(filter(layout.is_matrix, folders), path))
    if matrix.ledger.scenario != scenario.name:
        raise Refusal(
            f'{matrix.path} measured the scenario "{matrix.ledger.scenario}", not "{scenario.name}".'
        )
    if matrix.path == path:
        return path, None
    if (run := path.resolve().name) not in matrix.rows or not matrix.rows[run].is_result:
        raise Refusal(f"{path} is neither a matrix nor one of its results.")
    return matrix.path, [run]


def rescore(
    scenario: Scenario, path: Path, runs: Collection[str] | None, *, scripts: str | None, judges: bool = False
) -> None:
    """`scripts` is "all", "outdated" or None. Judges are only ever called where they failed or changed."""
    with locked(path):
        store = Store(before := Matrix.open(path))
        store.flush()
        wanted = {}
        for row in results_of(before, scenario, runs):
            own = scenario.of_mode("script") if scripts else []
            if scripts == "outdated" and not any(is_outdated(row, each, scenario) for each in own):
                own = []
            own += [each for each in scenario.of_mode("judge") if judges and is_outdated(row, each, scenario)]
            if own:
                wanted[row.id] = [each.name for each in own]
        if wanted:
            with open_for(scenario, before, wanted) as crew:
                modes = [*(["script"] if scripts else []), *(["judge"] if judges else [])]
                inputs.keep_etalons(store, crew.tracked, known_secrets())
                score_again(scenario, store, crew, wanted)
                inputs.keep_validators(store, scenario, known_secrets(), modes)
        # A validator that the scenario dropped no longer holds a run back.
        for row in results_of(store.matrix, scenario, runs):
            if row.failures.keys() - {each.name for each in scenario.validators}:
                store.record(scored(row, scenario, {}), {})
        store.flush()
        after = store.matrix
        try:
            if after.complete or after.states["validator_failed"]:
                conclude(store, scenario, quiet=not wanted)
            else:
                inputs.keep_design(store, scenario, known_secrets())
                say(withheld(after) or "")
        finally:
            changes = "".join(f"\n  {line}" for line in what_changed(before, after))
            say(f"{after.name}: {count(len(wanted), 'run')} scored again.{changes or ' Nothing changed.'}")


def results_of(matrix: Matrix, scenario: Scenario, runs: Collection[str] | None) -> list[Row]:
    rows = (row for row in matrix.rows.values() if runs is None or row.id in runs)
    return [row for row in rows if row.is_result and row.task in scenario.tasks]


def open_for(scenario: Scenario, matrix: Matrix, wanted: Wanted) -> AbstractContextManager[Crew]:
    return open_crew(scenario, _kit(scenario, matrix, wanted))


def score_again(scenario: Scenario, store: Store, crew: Crew, wanted: Wanted, bar: bool = True) -> None:
    try:
        score_runs(scenario, store.matrix, crew, wanted, store.journal, bar)
    finally:
        store.flush()


def score_runs(
    scenario: Scenario,
    matrix: Matrix,
    crew: Crew,
    wanted: Wanted,
    keep: Callable[[Row, Files], None],
    bar: bool = True,
) -> None:
    judges = {each.name for each in scenario.of_mode("judge")}
    brake = Brake(scenario.protocol, sum((row.spent for row in matrix.rows.values()), Usage()))
    at_once = scenario.concurrency
    if not scenario.config.scheduler and not any(judges.intersection(names) for names in wanted.values()):
        at_once = min(at_once, 2 * (os.cpu_count() or 1))
    failed: dict[str, list[str]] = {}
    with progress(len(wanted), bar) as advance:

        def job(run: str) -> None:
            if judges.intersection(wanted[run]) and brake.reason:
                raise Refusal(f"The judge was stopped: {brake.reason}.")
            row = matrix.rows[run]
            answers = crew.place.score(_job(matrix, row, wanted[run]))
            paid = [
                name for found in archived_metrics(matrix, run, "judge", "form").values() for name in found
            ]
            fresh = scored(row, scenario, answers, paid)
            keep(fresh, {name: data for answer in answers.values() for name, data in answer.files.items()})
            for answer in answers.values():
                brake.add(answer.usage)
            if fresh.failures.keys() & answers.keys():
                failed.setdefault(fresh.detail, []).append(run)
            advance(Usage())

        crew.work(list(wanted), job, at_once, lambda: None)
    for detail, runs in failed.items():
        say(f"{', '.join(sorted(runs)[:5])}{f' and {len(runs) - 5} more' * (len(runs) > 5)}: {detail}")


def rebuild(scenario: Scenario, path: Path, runs: Collection[str] | None) -> None:
    """Leaves each run's tree and context in the workdir, to look at or to try a validator on."""
    matrix = Matrix.open(path)
    rows = results_of(matrix, scenario, runs)
    validator = next(iter(scenario.of_mode("script")), Validator("script", "script", ()))
    home = scenario.config.workdir / "replay" / matrix.name
    remove(home)
    home.mkdir(parents=True)
    kit = _kit(scenario, matrix, {row.id: [] for row in rows})
    gather(kit, scenario.config, home / "supplies", say)
    with closing(Machine(kit, home, Supervisor(f"replay-{os.getpid()}"), say)) as machine:
        machine.prepare_starting_points()
        for row in rows:
            with laid_out(machine, _job(matrix, row, []), validator, home / row.id, keep=True):
                say(f"{row.id}: tree {home / row.id / 'repo'}  context {home / row.id / 'context.json'}")


def what_changed(before: Matrix, after: Matrix) -> Iterator[str]:
    changed: Counter[tuple[str, str]] = Counter()
    for run, new in after.rows.items():
        old = before.rows[run]
        if old.state != new.state:
            changed[f"{old.state} -> {new.state}", new.cell] += 1
        elif new.state == "valid":
            for name in dict.fromkeys([*new.metrics, *old.metrics]):
                if json.dumps(old.metrics.get(name)) != json.dumps(new.metrics.get(name)):
                    changed[name, new.cell] += 1
    for name, cell in sorted(changed, key=lambda key: (key[0], after.cells.index(key[1]))):
        rates = [_rate(matrix, cell, name) for matrix in (before, after)]
        shift = f" ({rates[0] or 'none'} -> {rates[1] or 'none'})" if any(rates) and after.complete else ""
        yield f"{name}: {count(changed[name, cell], 'run')} changed in {cell}{shift}"


def _rate(matrix: Matrix, cell: str, metric: str) -> str:
    values = [row.metrics.get(metric) for row in matrix.rows.values() if row.cell == cell]
    judged = [value for value in values if isinstance(value, bool)]
    return f"{sum(judged)}/{len(judged)}" if judged else ""


def _job(matrix: Matrix, row: Row, validators: Sequence[str]) -> ScoreJob:
    return ScoreJob(row.arm, row.id, row.repetition, evidence_of(matrix, row.id), tuple(validators))


def _kit(scenario: Scenario, matrix: Matrix, wanted: Wanted) -> Kit:
    one_each = {matrix.rows[run].arm: matrix.rows[run] for run in wanted}
    names = {name for each in wanted.values() for name in each}
    return make_kit(
        scenario,
        matrix.path,
        [as_measured(scenario, matrix, row) for row in one_each.values()],
        [each for each in scenario.validators if each.name in names],
        timeout=matrix.ledger.timeout,
        versions=matrix.ledger.agents,
    )
