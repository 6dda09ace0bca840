"""Checks that each layer of an archive still follows from the one below it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from trysquare.agents.sessions import read_session
from trysquare.analysis.build import build_report
from trysquare.analysis.withheld import withheld
from trysquare.archive import format0, layout
from trysquare.archive.commands import matrix_command
from trysquare.archive.files import damaged
from trysquare.archive.integrity import flaws
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.execution.identity import mismatch
from trysquare.execution.pricing.estimate import priced
from trysquare.experiment.audit.leaks import leaks
from trysquare.experiment.audit.published import disagreements
from trysquare.experiment.checks.checked import ready_to_score
from trysquare.experiment.rescore import results_of, score_runs, scoring_workload
from trysquare.experiment.workload import dispatcher_for
from trysquare.render.publish import published_files
from trysquare.scenario.load import Scenario
from trysquare.scenario.validators import FREE_MODES
from trysquare.scoring.evidence import archived_metrics
from trysquare.text import count, one_line
from trysquare.usage import Usage
from trysquare.workspace.history import left_out

_SHOWN = 20


def audit(
    path: Path, scenarios: Sequence[Scenario], smoke: bool = False, workdir: Path | None = None
) -> None:
    """Audits a matrix, or every matrix in a folder, and refuses if any check fails."""
    if not (paths := layout.matrices_in(path)):
        raise Refusal(f"{path} holds no matrix.")
    failed = 0
    for each in paths:
        note(str(each))
        try:
            matrix = Matrix.read(each)
        except Refusal as refusal:
            failed += _report("readable", iter([str(refusal)]))
            continue
        own = next((scenario for scenario in scenarios if scenario.name == matrix.ledger.scenario), None)
        failed += _report("no known secret", leaks(each))
        failed += _report("each row has its own files", _flaws(matrix))
        failed += _report("layer 1, usage from sessions", _usage(matrix))
        if own:
            failed += _report("layer 2, scores from patches", _scores_from_patches(matrix, own))
        failed += _report("layer 2, scores from the validators' archived output", _scores(matrix))
        if matrix.design:
            failed += _report("layer 3, tables from measures", _tables(matrix))
        else:
            note("  skipped: layer 3. This archive has no verdict settings until it is rendered.")
        if smoke:
            failed += _report("smoke: files whole, model and thinking as declared", _smoke(matrix, workdir))
        failed += _report("nothing that git would leave out", _ignored(matrix))
        if own is None:
            note("  note: given its own scenario, layer 2 also scores every patch again.")
        elif paid := [metric for each in own.of_mode("judge", "form") for metric in each.metrics]:
            note(f"  note: not scored again, since no script gives them: {', '.join(paid)}")
    if failed:
        raise Refusal(f"parity failed: {count(failed, 'problem')}.")


def _report(check: str, problems: Iterator[str]) -> int:
    found: list[str] = []
    try:
        found.extend(problems)
    except Refusal as refusal:
        found.append(str(refusal))
    note(f"  {'FAILED' if found else 'ok'}: {check}")
    for line in found[:_SHOWN] + [f"and {len(found) - _SHOWN} more"] * (len(found) > _SHOWN):
        note(f"    {line}")
    return len(found)


def _flaws(matrix: Matrix) -> Iterator[str]:
    yield from (str(damaged(matrix.path, f"run {run}: {flaw}")) for run, flaw in flaws(matrix).items())


def _usage(matrix: Matrix) -> Iterator[str]:
    for row in matrix.rows.values():
        tries = matrix.configuration(row.id).tries
        rates = {each.session: each.rates for each in tries}
        spent = [priced(read_session(path), rates.get(path.name, {})) for path in matrix.sessions(row.id)]
        if not spent:
            if row.is_result:
                yield f"run {row.id}: it has no session"
            continue
        pairs = {"usage": (row.usage, spent[-1])}
        if len(tries) == row.attempts:
            pairs["discarded_usage"] = (row.discarded_usage, sum(spent[:-1], Usage()))
            if tries[-1].duration != row.duration:
                yield f"run {row.id}: duration is {row.duration} in the measures, {tries[-1].duration} in its record"
        for name, (measured, found) in pairs.items():
            for key, value in asdict(measured).items():
                excess = value - getattr(found, key)
                if abs(excess) > 1e-9 and not format0.explains_excess(row, key, excess):
                    yield f"run {row.id}: {name}.{key} is {value} in the measures, {getattr(found, key)} in its session"


def _scores(matrix: Matrix) -> Iterator[str]:
    declared = {each.name: each.metrics for each in matrix.design.validators} if matrix.design else {}
    for row in (row for row in matrix.rows.values() if row.is_result):
        answers = archived_metrics(matrix, row.id, *FREE_MODES, "judge", "form")
        for name, value in row.metrics.items():
            given = [answer[name] for answer in answers.values() if name in answer]
            given = [
                answer[name]
                for by, answer in answers.items()
                if name in declared.get(by, ()) and name in answer
            ] or given
            if (given or row.has_run_record) and not any(_same(value, each) for each in given):
                yield _differs(row, name, given[0] if given else None, "its validator's output")


def _scores_from_patches(matrix: Matrix, scenario: Scenario) -> Iterator[str]:
    scripts = [each.name for each in scenario.free_validators]
    wanted = {row.id: scripts for row in results_of(matrix, scenario, None) if scripts}
    fresh: dict[str, Row] = {}
    note(f"  Scoring {count(len(wanted), 'run')} again, which takes as long as it did the first time.")
    scenario = ready_to_score(scenario, matrix, wanted)
    with dispatcher_for(scenario, scoring_workload(scenario, matrix, wanted)) as dispatcher:
        score_runs(scenario, matrix, dispatcher, wanted, lambda row, _: fresh.update({row.id: row}))
    for run in wanted:
        row, again = matrix.rows[run], fresh[run]
        if row.state != again.state:
            yield f"run {run}: it is {row.state} in the measures, and {again.state} when scored again. {again.detail}"
        else:
            names = dict.fromkeys([*row.metrics, *again.metrics])
            changed = (name for name in names if not _same(row.metrics.get(name), again.metrics.get(name)))
            yield from (_differs(row, name, again.metrics.get(name), "a new scoring") for name in changed)


def _same(one: object, other: object) -> bool:
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _differs(row: Row, metric: str, found: object, where: str) -> str:
    old, new = (one_line(json.dumps(value), 60) for value in (row.metrics.get(metric), found))
    return f"run {row.id}: {metric} is {old} in the measures, {new} in {where}"


def _tables(matrix: Matrix) -> Iterator[str]:
    if reason := withheld(matrix):
        stale = (path.name for pattern in layout.PUBLISHED for path in matrix.path.glob(pattern))
        yield from (f"{name} should not exist. {reason}" for name in stale)
        return
    for reference in [None, *matrix.other_references]:
        for name, expected in published_files(build_report(matrix, reference)).items():
            if (matrix.path / name).exists():
                yield from disagreements(name, (matrix.path / name).read_bytes(), expected)
            else:
                yield f"{name} is missing. `{matrix_command('render', matrix.path)}` writes it."


def _smoke(matrix: Matrix, workdir: Path | None) -> Iterator[str]:
    for row in matrix.rows.values():
        folder, ran, sessions = matrix.run_path(row.id), matrix.configuration(row.id), matrix.sessions(row.id)
        needed = [layout.CONFIGURATION, *([layout.PROMPT, layout.RESPONSE] if row.has_run_record else [])]
        needed += [layout.PATCH] if row.is_result else []
        needed += [f"{layout.VALIDATION}/{name}.json" for name in row.scored_by if name not in row.failures]
        yield from (f"run {row.id}: {name} is missing" for name in needed if not (folder / name).is_file())
        if not sessions and workdir:
            sessions = format0.sessions_left_in(workdir, matrix.name, row.id)
        if len(sessions) != row.attempts:
            yield f"run {row.id}: {count(row.attempts, 'attempt')}, and {count(len(sessions), 'session')}"
        if sessions and row.is_result:
            declared = matrix.arms[row.arm].settings if row.arm in matrix.arms else None
            model, thinking = (declared or ran).model or matrix.ledger.model, (declared or ran).thinking
            if wrong := mismatch(
                read_session(sessions[-1]), model, declared.alias if declared else None, thinking
            ):
                yield f"run {row.id}: {wrong}"


def _ignored(matrix: Matrix) -> Iterator[str]:
    for name in left_out(matrix.path):
        if not name.startswith(f"{layout.PENDING}/"):
            yield f"git ignores {name}, so a clone would lack it"
