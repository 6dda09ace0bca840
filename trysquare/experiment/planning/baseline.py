"""Whether a launch may reuse its scenario's baseline, and the refusals that keep it from a void one."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from trysquare.analysis.baseline import Period, are_too_far_apart
from trysquare.archive import layout
from trysquare.archive.commands import matrix_command, overwrite_flags, timeout_flag
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Ledger, Row
from trysquare.errors import Refusal
from trysquare.experiment.planning.guards import changed_arms
from trysquare.experiment.planning.lenders import best_lender, last_baseline_launch
from trysquare.experiment.planning.past import Past
from trysquare.experiment.request import LaunchRequest, Mode
from trysquare.scenario.arm import Arm
from trysquare.scenario.load import ResolvedScenario, Scenario
from trysquare.scenario.task import CheckedTasks
from trysquare.scoring.answer import is_outdated
from trysquare.text import count, first_few
from trysquare.workspace.repository import Repository

_SANDBOX_FIELDS = {
    "isolation": "isolation.backend",
    "private_home": 'isolation.home = "private"',
    "toolchain": "isolation.toolchain",
    "network": "isolation.network",
    "allow": "isolation.allow",
}
_LONGEST_DAYS = 36_500


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """How a scenario's baseline stands for one launch."""

    state: Literal["missing", "partial", "standing", "void"]
    reasons: tuple[str, ...] = ()
    """Why it is void. Each completes "The baseline is void:"."""
    matrix: Path | None = None
    """The matrix that holds its results."""
    measured: datetime | None = None
    """When its oldest result was launched."""
    expires: datetime | None = None
    """The last moment at which a comparison may start."""
    runs: int
    """How many runs it has once it is whole."""
    runs_to_pay: int
    """How many of them the launch measures, or would have to."""
    to_replace: tuple[str, ...] = ()
    """The cells or arms of the launch's own matrix that must be measured again, if it is void."""
    changed_judges: tuple[str, ...] = ()
    """The judges that must score it again before a comparison, which needs no new run of the agent."""
    unscored: int = 0
    """How many of its results still lack a score, as when a judge failed on them."""


def judge_baseline(
    scenario: ResolvedScenario,
    request: LaunchRequest,
    past: Past,
    ledger: Ledger,
    arms: Mapping[str, Arm],
    to_carry: Mapping[str, Row],
) -> Baseline | None:
    """Judges the baseline for a launch whose ledger and arms are given. It opens no file."""
    record = ledger.baseline
    if record is None:
        return None
    planned = ledger.baseline_runs
    held: list[tuple[Matrix, list[Row]]] = []
    results = {}
    for matrix, rows in ((past.matrix, past.standing), (past.source, to_carry.values())):
        own = [row for row in rows if row.baseline or row.cell == record.cell]
        if matrix and own:
            held.append((matrix, own))
        for row in own:
            results[row.id] = row
    lacking = len(planned - results.keys())
    to_pay = lacking if not request.only or record.cell in request.only else 0
    if not held:
        return _with_no_result(scenario, past.abandoned, len(planned), to_pay)

    period = Period.of(results.values())
    reasons: list[str] = []
    to_replace: list[str] = []
    for reason, names in _flaws(scenario, request, past, ledger, arms, held, period):
        reasons.append(reason)
        to_replace += names
    # A launch refuses while any changed arm is left, so one command replaces them all.
    if reasons and past.matrix:
        of_the_cells = [row for row in past.standing if row.id not in results]
        for keys in changed_arms(past.matrix, of_the_cells, arms).values():
            to_replace += keys
    state: Literal["partial", "standing"] = "partial" if lacking else "standing"
    return Baseline(
        state="void" if reasons else state,
        reasons=tuple(dict.fromkeys(reasons)),
        matrix=held[0][0].path,
        measured=period.start if period else None,
        expires=period.start + timedelta(days=min(record.days, _LONGEST_DAYS)) if period else None,
        runs=len(planned),
        runs_to_pay=len(planned) if reasons else to_pay,
        to_replace=tuple(dict.fromkeys(to_replace)),
        changed_judges=_changed_judges(scenario, results.values()),
        unscored=sum(results[run].state != "valid" for run in planned & results.keys()),
    )


def _changed_judges(scenario: Scenario, rows: Collection[Row]) -> tuple[str, ...]:
    tasks = CheckedTasks(scenario.tasks)  # A judge does not depend on a task's check.
    changed = []
    for judge in scenario.judges:
        for row in rows:
            if row.state == "valid" and is_outdated(row, judge, tasks):
                changed.append(judge.name)
                break
    return tuple(changed)


def _with_no_result(scenario: Scenario, abandoned: Matrix | None, runs: int, to_pay: int) -> Baseline:
    """A baseline in another folder, or under another name, would otherwise seem never to have been."""
    if abandoned is None:
        return Baseline(state="missing", runs=runs, runs_to_pay=to_pay)
    then = abandoned.ledger
    reasons = []
    if then.baseline and then.baseline.cell != scenario.reference:
        reasons.append(_was_named(then.baseline.cell))
    for what, before, now in (
        ("provider", then.provider, scenario.agent.provider),
        ("model", then.model, scenario.agent.model),
        ("etalon", then.etalon, scenario.etalon),
    ):
        if before != now:
            reasons.append(f"its {what} was {before} and is {now}")
    period = Period.of(abandoned.baseline_rows)
    return Baseline(
        state="void",
        reasons=tuple(reasons) or (f"its folder, {abandoned.name}, is not one that the scenario names",),
        matrix=abandoned.path,
        measured=period.start if period else None,
        runs=runs,
        runs_to_pay=runs,
    )


def _flaws(
    scenario: ResolvedScenario,
    request: LaunchRequest,
    past: Past,
    ledger: Ledger,
    arms: Mapping[str, Arm],
    held: Sequence[tuple[Matrix, list[Row]]],
    period: Period | None,
) -> Iterator[tuple[str, list[str]]]:
    """Gives each reason why the baseline is void, with the cells or arms whose results it condemns."""
    reference = scenario.reference
    every_cell = [reference, *(row.cell for row in past.standing)]
    for matrix, rows in held:
        for row in rows:
            if row.cell != reference:
                yield _was_named(row.cell), [row.cell]
            elif not row.baseline:
                yield f'"{reference}" has runs that were not measured as a baseline', [reference]
        for change, keys in changed_arms(matrix, rows, arms).items():
            is_whole = matrix is not past.matrix or len(keys) == len(scenario.tasks)
            yield f"in {first_few(keys)}, {change}", [reference] if is_whole else keys
        agent, on_shared = scenario.agent, _without_own_version(every_cell, arms)
        version = matrix.ledger.agents.get(agent.name)
        if agent.version and version not in (None, agent.version) and reference in on_shared:
            change = f"agent.version was {version} and is {agent.version}"
            yield change, on_shared if matrix is past.matrix else [reference]
        for change in _changed_conditions(request, ledger, matrix.ledger):
            yield change, every_cell if matrix is past.matrix else [reference]

    days = scenario.protocol.baseline_days
    for start in _starts(scenario, request, past).values():
        if period and start > period.start and are_too_far_apart(period.start, start, days):
            age = f"more than {count(days, 'day')} before {start.date()}"
            yield f"it was started on {period.days[0]}, {age} (protocol.baseline_days)", [reference]


def _was_named(cell: str) -> str:
    return f'it was measured under the name "{cell}"'


def _without_own_version(cells: Sequence[str], arms: Mapping[str, Arm]) -> list[str]:
    with_their_own = {arm.cell for arm in arms.values() if arm.settings.version}
    return [cell for cell in cells if cell not in with_their_own]


def _changed_conditions(request: LaunchRequest, now: Ledger, then: Ledger) -> Iterator[str]:
    if not request.timeout and then.timeout not in (None, now.timeout):
        yield f"the timeout was {then.timeout} s and is {now.timeout} s"
    for field, key in _SANDBOX_FIELDS.items():
        before, after = getattr(then, field), getattr(now, field)
        if before != after:
            yield f"{key} was {_spelt(before)} and is {_spelt(after)}"


def _spelt(setting: object) -> str:
    return "unset" if setting is None else json.dumps(setting)


def _starts(scenario: ResolvedScenario, request: LaunchRequest, past: Past) -> dict[str, datetime]:
    """When each launched cell's comparison started, or now. The baseline alone is judged as for one that starts now."""
    starts = {}
    for cell in request.only or scenario.cells:
        if cell != scenario.reference:
            period = Period.of(past.standing, cell)
            starts[cell] = period.start if period else past.read_at
    return starts or {scenario.reference: past.read_at}


def refuse_void_baseline(scenario: Scenario, request: LaunchRequest, past: Past, baseline: Baseline) -> None:
    """A void baseline is neither used nor paid for again, unless the launch asks for that by its name."""
    if baseline.state != "void":
        return
    reference = scenario.reference
    if past.abandoned and request.names_the_reference(scenario):
        return
    names = [*request.overwrite, *(baseline.to_replace or [reference])]
    if request.mode is Mode.OVERWRITE and not request.overwrite:
        names += [row.cell for row in past.replaced]
    flags = ["--timeout", str(request.timeout)] if request.timeout else []
    flags += overwrite_flags(dict.fromkeys(names))
    replaces_a_cell = any(
        row.cell != reference and (row.cell in names or row.arm in names) for row in past.rows
    )
    if request.only == (reference,) and not replaces_a_cell:
        flags.append(f"--only={reference}")
    path = layout.matrix_path(request.output, scenario, request.repetitions)
    lines = [f"The baseline in {baseline.matrix} is void, so nothing was spent."]
    lines += [f"  {reason}" for reason in baseline.reasons]
    lines += _newer_elsewhere(scenario, request, past)
    lines += [
        "Its runs are kept, and stand again if that is undone. To pay for a new one:",
        f"  {matrix_command('run', path, *flags, scenario=scenario)}",
    ]
    raise Refusal("\n".join(lines))


def _newer_elsewhere(scenario: Scenario, request: LaunchRequest, past: Past) -> Iterator[str]:
    """A matrix that has a baseline copies no other, so a renewal at another size would be paid for again."""
    own = past.matrix
    if own is None or past.source:
        return
    lender = best_lender(past.sizes, scenario.protocol.baseline_size(request.repetitions), scenario.reference)
    if lender and last_baseline_launch(lender) > last_baseline_launch(own):
        yield f"{lender.name} holds a newer one, which is copied if you move {own.name} away."


def refuse_changed_judges(scenario: Scenario, baseline: Baseline) -> None:
    """Both sides need the same validators. A launch sees to those that are free, and a judge costs money."""
    if baseline.matrix and baseline.changed_judges:
        rejudge = matrix_command("replay", baseline.matrix, "--rejudge", scenario=scenario)
        raise Refusal(
            f"The baseline was not scored by the {' and '.join(baseline.changed_judges)} as it is now, so nothing "
            f"was spent. Undo the change, or pay for the judge alone:\n  {rejudge}"
        )


def refuse_outlived_cells(
    scenario: ResolvedScenario, request: LaunchRequest, past: Past, baseline: Baseline
) -> None:
    """Refuses to go on with a cell that started long before its baseline, since the gate would refuse it."""
    measured, days = baseline.measured or past.read_at, scenario.protocol.baseline_days
    for cell, start in _starts(scenario, request, past).items():
        if past.matrix and start < measured and are_too_far_apart(start, measured, days):
            flags = [*timeout_flag(past.matrix.ledger), *overwrite_flags([*request.overwrite, cell])]
            raise Refusal(
                f'"{cell}" was started on {start.date()}, more than {count(days, "day")} before its baseline '
                f"(protocol.baseline_days). Measure it again:\n"
                f"  {matrix_command('run', past.matrix.path, *flags, scenario=scenario)}"
            )


def refuse_undeclared_baseline(scenario: Scenario, request: LaunchRequest, past: Past) -> None:
    """Without the key, a baseline's runs would be compared with no limit on their age, and with the wrong bound."""
    for matrix in past.continued:
        cells = dict.fromkeys(row.cell for row in past.baseline_rows_in(matrix))
        if not cells:
            continue
        fix = "Restore it"
        if matrix is past.matrix:
            flags = [*timeout_flag(matrix.ledger), *overwrite_flags([*request.overwrite, *cells])]
            fix += f", or measure again:\n  {matrix_command('run', matrix.path, *flags, scenario=scenario)}"
        else:
            fix += ", or launch without --extend."
        raise Refusal(
            f"{matrix.name} holds a baseline, and the scenario has no protocol.reference_repetitions. {fix}"
        )


def refuse_work_tree_as_baseline(scenario: Scenario) -> None:
    """A work tree has edits that no commit holds, so there is nothing to pin its baseline to."""
    for arm in scenario.arms:
        source = arm.settings.agent_files
        if arm.cell != scenario.reference or not (source and source.folder):
            continue
        folder = scenario.path_of(source.folder)
        if not (folder / ".git").exists():  # A plain folder is as fixed as any file of the scenario.
            continue
        keys = [f'ref = "{Repository(folder).commit("HEAD") or "COMMIT"}"']
        if source.also:
            keys.append(f"also = {json.dumps(source.also)}")
        if source.optional:
            keys.append("optional = true")
        raise Refusal(
            f"{scenario.path}: protocol.reference_repetitions: the baseline takes its agent files from the work "
            f'tree "{source.folder}", so each edit would void it. Give the cell "{arm.cell}" a branch, a tag or '
            f"a commit:\n  agent_files = {{ {', '.join(keys)} }}"
        )


def baseline_line(scenario: ResolvedScenario, baseline: Baseline) -> str:
    """Says in the plan how the baseline stands, and which commit it is pinned to."""
    start = f"baseline: {scenario.reference}"
    for arm in scenario.arms:
        source = arm.settings.agent_files
        if arm.cell == scenario.reference and source and source.commit:
            start += f", pinned at {source.commit[:8]},"
            break
    if baseline.state == "void" and baseline.matrix:
        reasons = "; ".join(baseline.reasons)
        return f"{start} is measured again, since the one in {baseline.matrix.name} is void: {reasons}"
    if not (baseline.measured and baseline.expires):
        when = "now" if baseline.runs_to_pay else "by a later launch"
        return f"{start} has no result yet. Its {count(baseline.runs, 'run')} will be measured {when}"
    dates = f"started on {baseline.measured.date()}; a comparison may start until {baseline.expires.date()}"
    if baseline.state == "partial":
        return (
            f"{start} is not whole, and {count(baseline.runs_to_pay, 'run')} of it will be measured; {dates}"
        )
    return f"{start} is reused, with its {count(baseline.runs, 'run')}; {dates}"
