"""Scoring archived runs again, from their starting point and patch. Only a judge costs tokens."""

import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from enum import Enum, auto
from pathlib import Path

from trysquare.agents.registry import known_secrets
from trysquare.analysis.status import withheld
from trysquare.archive import inputs, layout
from trysquare.archive.files import locked
from trysquare.archive.inputs import keep_solutions
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.archive.store import Files, Store
from trysquare.errors import Refusal
from trysquare.events import StepDone, emit, note, progress
from trysquare.execution.context import JobContext
from trysquare.execution.dispatch import Dispatcher
from trysquare.execution.workload import Checkouts, Workload
from trysquare.experiment.conclude import conclude, record_stops
from trysquare.experiment.resolve import resolve_archived
from trysquare.experiment.schedule import Budget, spent_on_sides
from trysquare.experiment.task_checks import as_scored, ready_to_score
from trysquare.experiment.workload import as_measured, dispatcher_for, keep_file_lists, make_workload
from trysquare.process.scratch import remove
from trysquare.process.supervisor import Supervisor
from trysquare.scenario.load import ResolvedScenario, Scenario
from trysquare.scenario.task import CheckedTasks
from trysquare.scenario.validators import Cost
from trysquare.scoring.answer import archived_metrics, is_outdated, scored, submission_of
from trysquare.scoring.job import ScoreJob
from trysquare.scoring.script import first_script, laid_out
from trysquare.text import count, first_few
from trysquare.usage import Usage
from trysquare.workspace.trees import SpareSetUps

Wanted = Mapping[str, Sequence[str]]
"""For each run, the names of the validators to call."""


class Scripts(Enum):
    """Which runs the free validators score again."""

    ALL = auto()
    OUTDATED = auto()
    NONE = auto()


def find_runs(path: Path, scenario: Scenario) -> tuple[Path, list[str] | None]:
    """The matrix that a folder is or is a run of, and that run."""
    holder = path
    for folder in (path, *path.resolve().parents[:3]):
        if layout.is_matrix(folder):
            holder = folder
            break
    matrix = Matrix.read(holder)
    if matrix.ledger.scenario != scenario.name:
        raise Refusal(
            f'{matrix.path} measured the scenario "{matrix.ledger.scenario}", not "{scenario.name}".'
        )
    if matrix.path == path:
        return path, None
    run = path.resolve().name
    if run not in matrix.rows or not matrix.rows[run].is_result:
        raise Refusal(f"{path} is neither a matrix nor one of its results.")
    return matrix.path, [run]


def rescore(
    scenario: Scenario, path: Path, runs: Collection[str] | None, *, scripts: Scripts, judges: bool = False
) -> None:
    """Judges are only ever called where they failed or changed."""
    with locked(path), SpareSetUps(scenario.config.workdir) as spares:
        scenario = resolve_archived(scenario, path)
        before = Matrix.open(path)
        store = Store(before)
        store.flush()
        tasks = as_scored(scenario, before)
        wanted = {}
        for row in results_of(before, scenario, runs):
            due = _due(row, scenario, tasks, scripts, judges)
            if due:
                wanted[row.id] = due
        if wanted:
            tasks = ready_to_score(scenario, tasks, before, wanted, spares)
            keep_solutions(store, tasks.values(), known_secrets())
            workload = scoring_workload(scenario, tasks, before, wanted)
            with dispatcher_for(scenario, workload, spares) as dispatcher:
                score_again(scenario, store, dispatcher, wanted)
            costs = {each.cost for each in dispatcher.workload.validators.values()}
            asked = [each for each in scenario.validators if each.cost in costs]
            inputs.keep_validators(store, scenario, known_secrets(), asked)
        _forget_dropped_validators(store, scenario, runs)
        _conclude(before, store, scenario, len(wanted))


def results_of(matrix: Matrix, scenario: Scenario, runs: Collection[str] | None) -> list[Row]:
    results = []
    for row in matrix.rows.values():
        if row.is_result and row.task in scenario.tasks and (runs is None or row.id in runs):
            results.append(row)
    return results


def scoring_workload(
    scenario: ResolvedScenario, tasks: CheckedTasks, matrix: Matrix, wanted: Wanted
) -> Workload:
    one_for_each_arm = {}
    names: set[str] = set()
    for run, validators in wanted.items():
        row = matrix.rows[run]
        one_for_each_arm[row.arm] = row
        names.update(validators)
    arms = [as_measured(scenario, matrix, row) for row in one_for_each_arm.values()]
    validators_asked = [validator for validator in scenario.validators if validator.name in names]
    return make_workload(
        scenario,
        matrix.path,
        arms,
        validators_asked,
        tasks=tasks,
        timeout=matrix.ledger.timeout,
        versions=matrix.ledger.agents,
    )


def score_again(
    scenario: Scenario, store: Store, dispatcher: Dispatcher, wanted: Wanted, bar: bool = True
) -> None:
    def keep(row: Row, files: Files) -> None:
        keep_file_lists(store, dispatcher)
        store.journal(row, files)

    try:
        score_runs(scenario, store.matrix, dispatcher, wanted, keep, bar)
    finally:
        store.flush()


def score_runs(
    scenario: Scenario,
    matrix: Matrix,
    dispatcher: Dispatcher,
    wanted: Wanted,
    keep: Callable[[Row, Files], None],
    bar: bool = True,
) -> None:
    judges = {each.name for each in scenario.judges}
    judged = {run for run, names in wanted.items() if judges.intersection(names)}
    sides = {matrix.rows[run].baseline for run in judged}
    budget = Budget(scenario.protocol, spent_on_sides(matrix.rows.values(), sides))
    failed: dict[str, list[str]] = {}

    def handle(run: str) -> None:
        if run in judged and budget.stop_reason:
            raise Refusal(f"The judge was stopped: {budget.stop_reason}.")
        row = matrix.rows[run]
        answers = dispatcher.executor.run(ScoreJob(submission_of(matrix, row), tuple(wanted[run])))
        paid: list[str] = []
        for metrics in archived_metrics(matrix, run, Cost.TOKENS, Cost.PERSON).values():
            paid += metrics
        fresh = scored(row, scenario.validators, dispatcher.workload.tasks[row.task], answers, paid)
        files: dict[str, bytes | None] = {}
        for answer in answers.values():
            files |= answer.files
            budget.add(answer.usage)
        keep(fresh, files)
        if fresh.failures.keys() & answers.keys():
            failed.setdefault(fresh.detail, []).append(run)
        emit(StepDone(Usage()))

    # Scripts keep a processor busy, where judges and workers leave this one waiting.
    waits = bool(judged or scenario.config.scheduler)
    at_once = scenario.concurrency if waits else min(scenario.concurrency, 2 * (os.cpu_count() or 1))
    arm_of = {run: matrix.rows[run].arm for run in wanted}
    with progress(len(wanted), bar):
        dispatcher.work(arm_of, handle, at_once)
    for detail, runs in failed.items():
        note(f"{first_few(sorted(runs))}: {detail}")


def _due(row: Row, scenario: Scenario, tasks: CheckedTasks, scripts: Scripts, judges: bool) -> list[str]:
    """Scripts run together, or not at all."""
    free = scenario.free_validators
    is_stale = any(is_outdated(row, validator, tasks) for validator in free)
    due = []
    if scripts is Scripts.ALL or (scripts is Scripts.OUTDATED and is_stale):
        due = [validator.name for validator in free]
    if judges:
        due += [judge.name for judge in scenario.judges if is_outdated(row, judge, tasks)]
    return due


def _forget_dropped_validators(store: Store, scenario: Scenario, runs: Collection[str] | None) -> None:
    """A validator that the scenario dropped no longer holds a run back."""
    declared = {each.name for each in scenario.validators}
    for row in results_of(store.matrix, scenario, runs):
        if row.failures.keys() - declared or (row.state == "unscored" and row.scored_by):
            store.record(scored(row, scenario.validators, scenario.tasks[row.task], {}), {})
    store.flush()


def _conclude(before: Matrix, store: Store, scenario: ResolvedScenario, scored_again: int) -> None:
    record_stops(store)
    after = inputs.as_designed(store, scenario, known_secrets())
    try:
        if after.complete or after.states["validator_failed"] or after.states["unscored"]:
            conclude(store, scenario, quiet=not scored_again)
        else:
            inputs.keep_design(store, scenario, known_secrets())
            note(withheld(after) or "")
    finally:
        summary = f"{after.name}: {count(scored_again, 'run')} scored again."
        changes = list(_what_changed(before, after))
        note("\n  ".join([summary, *changes]) if changes else f"{summary} Nothing changed.")


def _what_changed(before: Matrix, after: Matrix) -> Iterator[str]:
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
        line = f"{name}: {count(changed[name, cell], 'run')} changed in {cell}"
        old_rate, new_rate = _rate(before, cell, name), _rate(after, cell, name)
        if (old_rate or new_rate) and after.complete:
            line += f" ({old_rate or 'none'} -> {new_rate or 'none'})"
        yield line


def _rate(matrix: Matrix, cell: str, metric: str) -> str:
    judged = []
    for row in matrix.rows.values():
        value = row.metrics.get(metric)
        if row.cell == cell and isinstance(value, bool) and row.id not in matrix.beyond:
            judged.append(value)
    return f"{sum(judged)}/{len(judged)}" if judged else ""


def lay_out_runs(scenario: Scenario, path: Path, runs: Collection[str] | None) -> None:
    """Leaves each run's tree and context in the workdir, to look at or to try a validator on."""
    matrix = Matrix.open(path)
    scenario = resolve_archived(scenario, path)
    rows = results_of(matrix, scenario, runs)
    no_validators: Wanted = {row.id: () for row in rows}
    tasks = ready_to_score(scenario, scenario.tasks, matrix, no_validators)
    validator = first_script(scenario.validators)
    folder = scenario.config.workdir / "replay" / matrix.name
    remove(folder)
    folder.mkdir(mode=0o700, parents=True)  # A context holds the login of a container's engine.
    workload = scoring_workload(scenario, tasks, matrix, no_validators)
    check_out = Checkouts(workload, scenario.config).check_out
    with closing(JobContext(workload, folder, Supervisor(f"replay-{os.getpid()}"), check_out)) as context:
        for etalon in workload.etalons:
            context.etalons.prepare(etalon)
        for row in rows:
            with laid_out(context, submission_of(matrix, row), validator, folder / row.id, keep=True):
                note(f"{row.id}: tree {folder / row.id / 'repo'}  context {folder / row.id / 'context.json'}")
