"""The ledger as a launch starts it."""

from collections.abc import Mapping

from trysquare.archive.layout import run_id
from trysquare.archive.records import FORMAT, Carry, Entry, Layout, Ledger, Row
from trysquare.archive.snapshot import Snapshot
from trysquare.errors import Refusal
from trysquare.experiment.planning.past import Past
from trysquare.experiment.request import LaunchRequest
from trysquare.scenario.arm import Arm
from trysquare.scenario.load import Scenario


def planned_runs(scenario: Scenario, repetitions: int, past: Past) -> dict[str, Entry]:
    """Interleaved: every cell of every task at one repetition, then the next, so all see the same load."""
    old = past.matrix.ledger.runs if past.matrix else {}
    ids = {(entry.arm, entry.repetition): run for run, entry in old.items()}
    taken, tasks = set(old), list(scenario.tasks)
    arms = sorted(scenario.arms, key=lambda arm: tasks.index(arm.task))
    runs = {}
    for repetition in range(repetitions):
        for arm in arms:
            run = ids.get((arm.key, repetition)) or run_id(
                scenario.name, arm.cell, arm.task, repetition, taken
            )
            taken.add(run)
            stands = run in old and arm.key not in past.reset
            runs[run] = old[run] if stands else Entry(cell=arm.cell, task=arm.task, repetition=repetition)
    runs |= {run: entry for run, entry in old.items() if run not in runs and entry.arm not in past.reset}
    return dict(sorted(runs.items(), key=lambda item: item[1].repetition))


def next_ledger(
    scenario: Scenario,
    request: LaunchRequest,
    past: Past,
    arms: Mapping[str, Arm],
    runs: Mapping[str, Entry],
    carried: Mapping[str, Row],
) -> Ledger:
    old, recorded = past.matrix.ledger if past.matrix else None, past.recorded
    binding = [matrix.ledger for matrix in past.binding]
    relaunches = (old.relaunches if old else 0) + any(row.arm in past.reset for row in past.rows)
    timeout = request.timeout or scenario.timeout
    timeouts = [seconds for each in binding for seconds in (*each.earlier_timeouts, each.timeout) if seconds]
    stale = [*dict.fromkeys(entry.arm for entry in runs.values() if entry.arm not in arms)]
    stale_digests = {key: digest for key in stale if old and (digest := old.cells.get(key))}
    entries = {
        run: entry.but(carried=True, state="missing", attempts=0)
        if run in carried
        else entry.but(carried=entry.carried and run in recorded)
        for run, entry in runs.items()
    }
    isolation = scenario.config.isolation
    return Ledger(
        format=FORMAT,
        scenario=scenario.name,
        repo=scenario.repo,
        etalon=scenario.etalon,
        provider=scenario.agent.provider,
        model=scenario.agent.model,
        thinking=scenario.agent.thinking,
        repetitions=request.size(scenario),
        concurrency=request.concurrency or scenario.concurrency,
        timeout=timeout,
        layout=_layout(scenario, request, past),
        overrides=(old.overrides if old and past.standing else {}) | request.overrides,
        agents={name: version for each in binding for name, version in each.agents.items()},
        isolation=isolation.backend,
        private_home=isolation.home == "private" and isolation.backend == "none",
        toolchain=isolation.toolchain,
        network="provider" if isolation.network == "provider" else None,
        allow=sorted(set(isolation.allow)),
        servers_checked=sorted({arm for each in binding for arm in each.servers_checked}),
        earlier_timeouts=[*dict.fromkeys(timeouts)] if set(timeouts) - {timeout} else [],
        relaunches=relaunches,
        reset=(old.reset if old else {})
        | dict.fromkeys(sorted(past.reset) if relaunches else (), relaunches),
        stale=stale,
        carried=_carries(past, entries, list(carried.values())),
        cells={key: arm.digest for key, arm in arms.items()} | stale_digests,
        runs=entries,
    )


def _layout(scenario: Scenario, request: LaunchRequest, past: Past) -> Layout:
    layouts: dict[bool | None, Layout] = {True: "by-cell", False: "blind"}
    asked, matrix = layouts.get(request.group_by_cell), past.matrix
    if matrix and matrix.rows:
        if asked not in (None, matrix.layout):
            raise Refusal(
                f"{matrix.path} is laid out {matrix.layout}, and the two layouts do not merge. "
                "Drop the flag, or choose another output folder."
            )
        return matrix.layout
    if asked or scenario.forms:
        return asked or "blind"
    earlier = matrix or past.source
    return earlier.layout if earlier else "by-cell"


def _carries(past: Past, entries: Mapping[str, Entry], fresh: list[Row]) -> list[Carry]:
    """The earlier carries stay on record for as long as one of their runs does."""
    old_runs = past.matrix.ledger.runs if past.matrix else {}
    carried_before = {run for run, entry in old_runs.items() if entry.carried}
    one_remains = any(entry.carried and run in carried_before for run, entry in entries.items())
    carries = past.matrix.ledger.carried if past.matrix and one_remains else []
    if not (past.source and fresh):
        return carries
    carry = carry_of(past.source, fresh)
    if carries and carries[-1].source == carry.source:
        more = sum(row.id not in carried_before for row in fresh)
        return [*carries[:-1], carry.but(runs=carries[-1].runs + more)]
    return [*(carries or past.source.ledger.carried), carry]


def carry_of(source: Snapshot, rows: list[Row]) -> Carry:
    load = source.ledger.model_dump(include={"repetitions", "concurrency", "timeout", "relaunches"})
    commit = source.arms[rows[0].arm].commit or None
    return Carry(source=source.name, runs=len(rows), etalon_commit=commit, **load)
