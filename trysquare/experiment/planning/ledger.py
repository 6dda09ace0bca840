"""The runs that a launch lists, and the ledger that it starts with. Both follow from the `Past`."""

from collections.abc import Iterable, Mapping

from trysquare.analysis.stops import declare_rule, stored_stops
from trysquare.archive import formats
from trysquare.archive.inputs import design_of
from trysquare.archive.layout import run_id
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import FORMAT, BaselineRecord, Carry, Entry, Layout, Ledger, Row
from trysquare.errors import Refusal
from trysquare.experiment.planning.past import Past
from trysquare.experiment.request import LaunchRequest
from trysquare.scenario.arm import Arm, arm_key
from trysquare.scenario.load import ResolvedScenario, Scenario


def baseline_record(scenario: Scenario, request: LaunchRequest, past: Past) -> BaselineRecord | None:
    """The baseline as a launch plans it. It never shrinks below the runs that were paid for."""
    size = scenario.protocol.baseline_size(request.repetitions)
    if not size:
        return None
    # The size may be spelt only to name the matrix, as in a printed command, or to extend a smaller one.
    for matrix in (past.matrix, None if past.borrows_baseline else past.source):
        planned = matrix.ledger.baseline if matrix else None
        if planned and request.repetitions:
            size = max(size, min(planned.repetitions, scenario.protocol.reference_repetitions or size))
    for row in past.rows:
        if row.baseline and row.arm not in past.reset:
            size = max(size, row.repetition + 1)
    return BaselineRecord(cell=scenario.reference, repetitions=size, days=scenario.protocol.baseline_days)


def planned_runs(scenario: ResolvedScenario, request: LaunchRequest, past: Past) -> dict[str, Entry]:
    """Lists every cell of every task at one repetition, then at the next, so that all meet the same load."""
    old = past.entries
    old_ids = {(entry.arm, entry.repetition): run for run, entry in old.items()}
    taken = set(old)
    tasks = list(scenario.tasks)
    arms = sorted(scenario.arms, key=lambda arm: tasks.index(arm.task))
    sizes = dict.fromkeys(scenario.cells, request.size(scenario))
    baseline = baseline_record(scenario, request, past)
    if baseline:
        sizes[baseline.cell] = baseline.repetitions
    runs = {}
    for repetition in range(max(sizes.values())):
        for arm in arms:
            if repetition >= sizes[arm.cell]:
                continue
            run = old_ids.get((arm.key, repetition))
            if not run:
                run = run_id(scenario.name, arm.cell, arm.task, repetition, taken)
                taken.add(run)
            if run in old and arm.key not in past.reset:
                runs[run] = old[run]
            else:
                runs[run] = Entry(cell=arm.cell, task=arm.task, repetition=repetition)
    declared = {arm.key for arm in arms}
    started = {row.id for row in past.rows}
    for run, entry in old.items():  # An arm that is no longer declared keeps its runs.
        is_beyond_its_size = entry.arm in declared and run not in started
        if run not in runs and entry.arm not in past.reset and not is_beyond_its_size:
            runs[run] = entry
    return dict(sorted(runs.items(), key=lambda item: item[1].repetition))


def draft_ledger(
    scenario: ResolvedScenario,
    request: LaunchRequest,
    past: Past,
    runs: Mapping[str, Entry],
    to_carry: Mapping[str, Row],
) -> Ledger:
    """Makes as much of a launch's ledger as follows from names. That tells which runs its stops spare."""
    old = past.matrix.ledger if past.matrix else None

    relaunches = old.relaunches if old else 0
    if any(row.arm in past.reset for row in past.rows):
        relaunches += 1
    reset = dict(old.reset) if old else {}
    if relaunches:
        reset |= dict.fromkeys(sorted(past.reset), relaunches)

    declared = {arm.key for arm in scenario.arms}
    entries = {}
    stale = []
    for run, entry in runs.items():
        if run in to_carry:
            entries[run] = entry.but(carried=True, state="missing", attempts=0)
        else:
            entries[run] = entry.but(carried=entry.carried and run in past.recorded)
        if entry.arm not in declared and entry.arm not in stale:
            stale.append(entry.arm)

    servers_checked: set[str] = set()
    for matrix in past.continued:
        servers_checked.update(matrix.ledger.servers_checked)

    earlier_overrides = old.overrides if old and past.standing else {}
    timeout = request.timeout or scenario.timeout
    isolation = scenario.config.isolation
    ledger = Ledger(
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
        overrides=earlier_overrides | request.overrides,
        agents=past.kept_versions(to_carry),
        isolation=isolation.backend,
        private_home=isolation.home == "private" and isolation.backend == "none",
        toolchain=isolation.toolchain,
        network="provider" if isolation.network == "provider" else None,
        allow=sorted(set(isolation.allow)),
        servers_checked=sorted(servers_checked),
        earlier_timeouts=_earlier_timeouts(past.continued, timeout),
        relaunches=relaunches,
        reset=reset,
        stale=stale,
        carried=_carries(past, entries, list(to_carry.values())),
        baseline=baseline_record(scenario, request, past),
        runs=entries,
    )
    return _with_its_looks(ledger, scenario, past, to_carry)


def next_ledger(
    scenario: Scenario,
    request: LaunchRequest,
    past: Past,
    arms: Mapping[str, Arm],
    draft: Ledger,
    to_carry: Mapping[str, Row],
) -> Ledger:
    """Completes the draft, once the arms are pinned, with their digests, the layout and the format."""
    digests = {key: arm.digest for key, arm in arms.items()}
    earlier_digests = past.matrix.ledger.cells if past.matrix else {}
    for key in draft.stale:
        if earlier_digests.get(key):
            digests[key] = earlier_digests[key]
    ledger = draft.but(cells=digests, layout=_layout(scenario, request, past))

    parts = [arm.parts for arm in arms.values()]
    for record in past.kept_arms(to_carry):
        if arm_key(record.cell, record.task) in draft.stale:
            parts.append(record.parts)
    return formats.in_its_format(ledger, parts)


def _with_its_looks(ledger: Ledger, scenario: Scenario, past: Past, to_carry: Mapping[str, Row]) -> Ledger:
    """Adds the rule of `stop_early`, and its stops so far. Results keep the rule that they were measured under."""
    earlier = past.fixing_the_rule(ledger, to_carry)
    rule = None
    for matrix in earlier:
        rule = rule or matrix.ledger.stop_rule
    if scenario.protocol.stop_early and not earlier:
        rule = declare_rule(design_of(scenario), ledger)
    ledger = ledger.but(stop_rule=rule)
    return ledger.but(stops=stored_stops(ledger, {**past.recorded, **to_carry}))


def _earlier_timeouts(matrices: Iterable[Matrix], timeout: int) -> list[int]:
    """Lists the timeouts that the matrices were measured with, unless the launch's own is the only one."""
    timeouts = []
    for matrix in matrices:
        for seconds in (*matrix.ledger.earlier_timeouts, matrix.ledger.timeout):
            if seconds and seconds not in timeouts:
                timeouts.append(seconds)
    return [] if timeouts == [timeout] else timeouts


def _layout(scenario: Scenario, request: LaunchRequest, past: Past) -> Layout:
    asked: Layout | None = None
    if request.group_by_cell is not None:
        asked = "by-cell" if request.group_by_cell else "blind"
    matrix = past.matrix
    if matrix and matrix.rows:
        if asked and asked != matrix.layout:
            raise Refusal(
                f"{matrix.path} is laid out {matrix.layout}, and the two layouts do not merge. "
                "Drop the flag, or choose another output folder."
            )
        return matrix.layout
    if asked:
        return asked
    if scenario.forms:
        return "blind"
    earlier = matrix or past.source
    return earlier.layout if earlier else "by-cell"


def _carries(past: Past, entries: Mapping[str, Entry], to_carry: list[Row]) -> list[Carry]:
    """Lists the carries on record. The earlier ones stay for as long as one of their runs does."""
    carried_before = {run for run, entry in past.entries.items() if entry.carried}
    one_remains = any(entry.carried and run in carried_before for run, entry in entries.items())
    carries = past.matrix.ledger.carried if past.matrix and one_remains else []
    if not (past.source and to_carry):
        return carries
    carry = past.source.carry_of(to_carry)
    earlier = carries if carry.baseline else carries or past.source.ledger.carried
    if carries and carries[-1].source == carry.source:  # It finishes or widens the last one.
        more = sum(row.id not in carried_before for row in to_carry)
        return [*carries[:-1], carry.but(runs=carries[-1].runs + more)]
    return [*earlier, carry]
