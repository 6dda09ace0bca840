"""The status of a matrix: how far it has come, whether it may be published, and if not, what to do."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from trysquare.analysis.baseline import misplaced_runs
from trysquare.archive import layout
from trysquare.archive.commands import matrix_command, overwrite_flags, timeout_flag
from trysquare.archive.live import Live, was_killed
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Configuration, Ledger, Row, Run, State, ValidatorRecord
from trysquare.archive.stops import can_be_restored
from trysquare.scenario.scorers import cost_of
from trysquare.scenario.validators import Cost
from trysquare.text import Counting, count, first_few, named
from trysquare.usage import Usage

LATE_RUNS = "some cells' runs came after the others had been answered, which shows their cell"
_RUNS_NAMED = 40
_KILLED = "its command was killed, or its machine went down"
_UNFINISHED: dict[State, str] = {
    "missing": "not run yet",
    "empty": "produced nothing",
    "unscored": "not scored yet",
    "validator_failed": "failed a validator",
}


@dataclass(frozen=True)
class Tally:
    """How many runs of a cell are results, and how many are not yet."""

    done: int
    to_do: int


@dataclass(frozen=True)
class Failure:
    """A run that produced nothing or failed a validator. `run` is empty if it is blind."""

    run: str
    detail: str


@dataclass(frozen=True, kw_only=True)
class Standing:
    """How far a matrix has come. It holds no score: seeing them come in invites stopping at a lucky moment."""

    cells: dict[str, Tally]
    failures: tuple[Failure, ...]
    spent: Usage
    blind: bool
    complete: bool
    seconds_left: float | None


@dataclass(frozen=True)
class Sighting:
    """One look at a matrix. `standing` is None until it has a ledger, and `live` when nothing is measuring."""

    standing: Standing | None
    live: Live | None
    was_killed: bool = False
    withheld: str | None = None
    """Once nothing is measuring: why there is no synthesis, and what to do."""


def standing_of(matrix: Matrix, live: Live | None, now: float) -> Standing:
    ledger, rows = matrix.ledger, matrix.rows | matrix.held
    blind = bool(matrix.design and matrix.design.form_metrics) and matrix.layout == "blind"
    cell_of = {}
    for run, entry in ledger.runs.items():
        is_spared = run in matrix.beyond and not (run in matrix.rows and matrix.rows[run].is_result)
        if entry.arm not in ledger.stale and not is_spared:
            cell_of[run] = entry.cell
    asked = Counter(cell_of.values())
    done = Counter(row.cell for row in matrix.results if row.id in cell_of)
    cells = {}
    for cell in matrix.cells:
        if asked[cell]:
            cells[cell] = Tally(done[cell], asked[cell] - done[cell])

    if live and ledger.stop_rule:  # The launch counts the runs that a look has spared since it began.
        to_do = sum(tally.to_do for tally in cells.values())
        live = live.but(waiting=max(0, min(live.waiting, to_do - len(live.under_way))))

    spent = Usage()
    failures = []
    for row in rows.values():
        spent += row.spent
        if row.id in cell_of and row.state in ("empty", "validator_failed"):
            failures.append(Failure("" if blind else row.name_with(row.id), row.detail))
    if blind:  # The plan's order would tell a run's cell.
        failures.sort(key=lambda failure: failure.detail)
    return Standing(
        cells=cells,
        failures=tuple(failures),
        spent=spent,
        blind=blind,
        complete=matrix.complete,
        seconds_left=seconds_left(live, [*rows.values()], now) if live else None,
    )


def seconds_left(live: Live, rows: list[Row], now: float) -> float | None:
    """Estimates the time left at the pace of this launch, or until it has one, of the results from before."""
    earlier = [row.duration for row in rows if row.is_result]
    pace = live.seconds_a_run or (fmean(earlier) if earlier else None)
    if pace is None or not live.at_once:
        return None
    to_go = [max(0, pace - (now - run.since)) for run in live.under_way]
    to_go += [pace] * live.waiting
    return max([sum(to_go) / live.at_once, *to_go])


def withheld(matrix: Matrix) -> str | None:
    """Why no synthesis is published and what to do about it, or None if one may be."""
    if not matrix.complete:
        return f"{why_incomplete(matrix)} No synthesis is published. Next, {how_to_complete(matrix)}."
    mixed = mixed_sandboxes(matrix) or _cell_of_two_versions(matrix) or misplaced_runs(matrix)
    if mixed:
        return mixed
    if matrix.design is None:
        render = matrix_command("render", matrix.path)
        return f"This matrix has no verdict settings. `{render}` gives it those of its scenario."
    for validator in _automatic_validators(matrix):
        reason = _mixed_versions(matrix, validator) or _missing_metric(matrix, validator)
        if reason:
            return reason
    if matrix.awaiting_form:
        ingest = matrix_command("form", matrix.path, "--ingest", matrix.path / layout.FORM)
        return (
            f"The form lacks answers for {count(len(matrix.awaiting_form), 'run')}. "
            f"No synthesis is published; fill form.toml, then run `{ingest}`."
        )
    return None


def mixed_sandboxes(matrix: Matrix) -> str | None:
    """Names the runs of each sandbox, if there are several. A run that did not record its own is left out.

    A launch sees to it that all runs share one sandbox, and a merge of two branches can undo that.
    """
    by_sandbox: dict[str, list[str]] = {}
    for run, configuration in matrix.configurations.items():
        if configuration.isolation:
            by_sandbox.setdefault(_sandbox_of(configuration), []).append(run)
    if len(by_sandbox) < 2:
        return None
    kept = _sandbox_of(matrix.ledger)
    lines = ["The runs were measured in different sandboxes, which could pass for an effect."]
    other_arms, counts = [], {}
    for sandbox, ids in by_sandbox.items():
        amount = f"{count(len(ids), 'run')} with {named(sandbox)}"
        counts[amount] = ids
        lines.append(f"  {amount}: {first_few(sorted(ids), _RUNS_NAMED)}.")
        if sandbox != kept:
            other_arms += [matrix.rows[run].arm for run in ids]
    flags = timeout_flag(matrix.ledger) + overwrite_flags(dict.fromkeys(other_arms))
    overwrite = matrix_command("run", matrix.path, *flags)
    lines.append(
        f"No synthesis is published. With {kept} in the config, `{overwrite}` measures the others again."
    )
    return Counting("\n".join(lines), counts, "Measured in one of the sandboxes")


def _cell_of_two_versions(matrix: Matrix) -> str | None:
    """Names the cells whose runs are of several versions of their agent, which only a merge brings about."""
    by_cell: dict[str, set[str]] = {}
    for run, ran in matrix.configurations.items():
        if ran.agent_version:
            by_cell.setdefault(matrix.rows[run].cell, set()).add(ran.agent_version)
    mixed = {cell: sorted(versions) for cell, versions in by_cell.items() if len(versions) > 1}
    if not mixed:
        return None
    lines = ["A cell's runs were measured with different versions of its agent."]
    for cell, versions in mixed.items():
        lines.append(f'  "{cell}": {" and ".join(versions)}')
    overwrite = matrix_command("run", matrix.path, *timeout_flag(matrix.ledger), *overwrite_flags(mixed))
    lines.append(f"No synthesis is published. `{overwrite}` measures those cells again.")
    return "\n".join(lines)


def _sandbox_of(record: Configuration | Ledger) -> str:
    """The sandbox of a run or of a matrix, in the config's own words."""
    settings = [f'backend = "{record.isolation}"', f'network = "{record.network or "open"}"']
    if record.allow:
        settings.append(f"allow = {json.dumps(sorted(set(record.allow)))}")
    if record.toolchain:
        settings.append(f'toolchain = "{record.toolchain}"')
    return ", ".join(settings)


def _automatic_validators(matrix: Matrix) -> list[ValidatorRecord]:
    validators = matrix.design.validators if matrix.design else []
    return [validator for validator in validators if validator.cost is not Cost.PERSON]


def _mixed_versions(matrix: Matrix, validator: ValidatorRecord) -> str | None:
    """A digest's part before the dot must be the same in every run, and the whole in every run of a task."""
    tasks, digests, versions = set(), set(), set()
    for row in matrix.valid:
        digest = row.scored_by.get(validator.name, "")
        tasks.add(row.task)
        digests.add((row.task, digest))
        versions.add(digest.partition(".")[0])
    if len(digests) == len(tasks) and len(versions) <= 1:
        return None
    reason = (
        f"The runs were scored by different versions of the validator {validator.name}. "
        f"No synthesis is published; `{_score_again(matrix, validator.cost)}` scores them alike."
    )
    if matrix.ledger.stale and matrix.tasks != [None]:
        reason += " A task that the scenario dropped must be restored first, or removed with --overwrite."
    return reason


def _missing_metric(matrix: Matrix, validator: ValidatorRecord) -> str | None:
    valid = matrix.valid
    for metric in validator.metrics:
        lacking = []
        for row in valid:
            if row.metrics.get(metric) is None and metric not in row.unjudged:
                lacking.append(row)
        never_asked = len(lacking) == len(valid)
        if never_asked or any(row.scored_by for row in lacking):
            return (
                f'The run {lacking[0].id} has no value for the metric "{metric}". '
                f"No synthesis is published; `{_score_again(matrix, validator.cost)}` scores it."
            )
    return None


def _score_again(matrix: Matrix, cost: Cost) -> str:
    return matrix_command("replay", matrix.path, "--rejudge" if cost is Cost.TOKENS else "--rescore")


def how_to_complete(matrix: Matrix) -> str:
    """A clause for each command that an incomplete matrix needs."""
    matrix = matrix.with_held_results()
    fixes = []
    if matrix.states["missing"] or matrix.states["empty"] or matrix.awaiting_resume:
        resume = matrix_command("run", matrix.path, *timeout_flag(matrix.ledger), "--resume")
        fixes.append(f"`{resume}` completes it")
    failed, awaited = _unfinished_validators(matrix)
    judges = {name for name in failed | awaited if cost_of(name) is Cost.TOKENS}
    if (failed | awaited) - judges:
        mend = "mend the validator, then " if failed - judges else ""
        fixes.append(f"{mend}`{_score_again(matrix, Cost.FREE)}` scores again for free")
    if judges:
        fixes.append(f"`{_score_again(matrix, Cost.TOKENS)}` pays for the judge alone")
    return "; ".join(fixes)


def why_incomplete(matrix: Matrix, cause: str | None = None) -> Counting:
    """Why measuring stopped, and what is missing. A `cause` takes the place of the recorded one."""
    matrix = matrix.with_held_results()
    runs: dict[State, list[str]] = {}
    for row in matrix.rows.values():
        if row.arm not in matrix.ledger.stale and row.id not in matrix.beyond:
            runs.setdefault(row.state, []).append(row.id)
    found = {}
    for state, words in _UNFINISHED.items():
        if matrix.states[state]:
            found[f"{matrix.states[state]} {words}"] = runs.get(state, [])

    cause = _KILLED if was_killed(matrix.path) else (cause or matrix.why_stopped).rstrip(".")
    stopped = f"Measuring stopped early: {cause}.\n" if cause else ""
    if matrix.uncontrolled:
        stopped += (
            f"Its looks no longer hold, since {matrix.uncontrolled}. It is judged as a fixed design, which takes "
            "every repetition, and its error rate is not controlled.\n"
        )
        if can_be_restored(matrix.ledger, matrix.rows.values()):
            stopped += "Undoing that change restores them, until another run is measured.\n"
    return Counting(f"{stopped}This matrix is incomplete: {', '.join(found)}.", found, "Without a score")


def _unfinished_validators(matrix: Matrix) -> tuple[set[str], set[str]]:
    """The names of the validators that failed on some result, and of those that some result is waiting for."""
    failed: set[str] = set()
    awaited = set()
    for row in matrix.rows.values():
        if row.id in matrix.beyond or row.id in matrix.awaiting_resume:
            continue
        if row.state == "validator_failed":
            failed.update(row.failures or [""])
        elif row.state == "unscored":
            for validator in _automatic_validators(matrix):
                if not _has_answers(row, validator.metrics):
                    awaited.add(validator.name)
    return failed, awaited


def _has_answers(row: Row, metrics: Collection[str]) -> bool:
    return set(metrics) <= row.metrics.keys() | row.unjudged.keys()


def runs_given_away(
    rows: Iterable[Row], metrics: Collection[str], to_measure: Sequence[Run] = ()
) -> list[Run]:
    """The blanks of a form whose cell a person can guess from the order of events.

    Suppose that a form is answered, and a cell is then added or measured again: its runs are the only blanks.
    So blanks are given away if they came late, make up most blanks, and are not of every cell.
    """
    answered: list[Row] = []
    blank: list[Row] = []
    for row in rows:
        if not row.is_result:
            continue
        if _has_answers(row, metrics):
            answered.append(row)
        else:
            blank.append(row)
    if not answered:
        return []
    # A launch that was answered in part was shuffled with the rest, so its blanks tell nothing.
    shuffled = {row.launched for row in answered if not row.answered_late}
    late: list[Run] = [row for row in blank if row.launched not in shuffled]
    late += to_measure
    are_most = 2 * len(late) > len(blank) + len(to_measure)
    late_cells = {run.cell for run in late}
    every_cell = {run.cell for run in (*answered, *blank, *to_measure)}
    return late if are_most and late_cells != every_cell else []
