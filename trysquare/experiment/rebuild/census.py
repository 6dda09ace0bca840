"""Which runs a damaged matrix has, and the ledger that goes with those that were found."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.integrity import is_row_of
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import FORMAT, Configuration, Entry, Layout, Ledger, Row
from trysquare.archive.remains import Remains, records
from trysquare.archive.snapshot import Snapshot
from trysquare.errors import Refusal
from trysquare.experiment.planning.ledger import carry_of
from trysquare.scenario.config import IsolationTable
from trysquare.scenario.load import Scenario


def first_draft(scenario: Scenario, remains: Remains) -> Ledger:
    """Every ledger that is left, joined, with the runs that only the folders tell of."""
    ledgers = remains.ledgers or [_from_nothing(scenario, remains.path)]
    ours = ledgers[0]
    entries: dict[str, Entry] = {}
    for run, entry in (item for ledger in ledgers for item in ledger.runs.items()):
        if run not in entries or entries[run].state == "missing":
            entries[run] = entry
    places = {(entry.arm, entry.repetition) for entry in entries.values()}
    for cell, task in _arms_on_disk(scenario, remains.path):
        for repetition in range(ours.repetitions):
            entry = Entry(cell=cell, task=task, repetition=repetition)
            if (entry.arm, repetition) not in places:
                entries[layout.run_id(scenario.name, cell, task, repetition, entries)] = entry
    tasks = list(scenario.tasks)
    order = [arm.key for arm in sorted(scenario.arms, key=lambda arm: tasks.index(arm.task))]
    rank = {key: place for place, key in enumerate(order)}
    runs = sorted(entries.items(), key=lambda item: (item[1].repetition, rank.get(item[1].arm, len(rank))))
    theirs_first = ledgers[::-1]
    return ours.but(
        format=max(each.format for each in ledgers),
        agents={name: version for each in theirs_first for name, version in each.agents.items()},
        relaunches=max(each.relaunches for each in ledgers),
        reset=remains.reset,
        carried=max((each.carried for each in ledgers), key=len),
        cells={key: digest for each in theirs_first for key, digest in each.cells.items()},
        runs=dict(runs),
    )


def final_ledger(
    draft: Ledger,
    scenario: Scenario,
    remains: Remains,
    rows: Mapping[str, Row],
    ran: Mapping[str, Configuration],
) -> Ledger:
    """With what the runs themselves say of their conditions, which the synthesis must go on stating."""
    results = [row for row in rows.values() if row.is_result]
    declared = {arm.key for arm in scenario.arms}
    kept = (
        declared
        | {row.arm for row in rows.values()}
        | set(remains.ledgers[0].stale if remains.ledgers else ())
    )
    runs = {
        run: entry.but(state=rows[run].state, attempts=rows[run].attempts)
        if run in rows
        else entry.but(state="missing", attempts=0)
        for run, entry in draft.runs.items()
        if entry.arm in kept
    }
    arms = dict.fromkeys(entry.arm for entry in runs.values())
    timeouts = [seconds for each in remains.ledgers for seconds in (*each.earlier_timeouts, each.timeout)]
    timeouts = [*dict.fromkeys(filter(None, timeouts + [row.timeout for row in results]))]
    timeout = draft.timeout if remains.ledgers or not timeouts else timeouts[-1]
    results_ran = [ran[row.id] for row in results]
    sandbox = _sandbox_to_keep(results_ran or [*ran.values()], scenario.config.isolation) or draft
    versions = {each.agent: each.agent_version for each in ran.values() if each.agent_version is not None}
    ledger = draft.but(
        timeout=timeout,
        earlier_timeouts=timeouts if set(timeouts) - {timeout} else [],
        agents=versions | draft.agents,
        isolation=sandbox.isolation,
        toolchain=sandbox.toolchain,
        network=sandbox.network,
        allow=sandbox.allow,
        relaunches=max([draft.relaunches, *(row.generation for row in rows.values())]),
        stale=[key for key in arms if key not in declared],
        cells={key: draft.cells[key] for key in arms if key in draft.cells},
        runs=runs,
    )
    return ledger if remains.ledgers else _with_carries(ledger, scenario, remains.path, results)


def _sandbox_to_keep(ran: list[Configuration], wanted: IsolationTable) -> Configuration | None:
    """If the runs had several, it is the nearest to the config's, so that the others can be measured again."""

    def likeness(run: Configuration) -> tuple[bool, ...]:
        return (
            run.isolation == wanted.backend,
            (run.network or "open") == wanted.network,
            set(run.allow) == set(wanted.allow),
            run.toolchain == wanted.toolchain,
        )

    return max((run for run in ran if run.isolation), key=likeness, default=None)


def _from_nothing(scenario: Scenario, path: Path) -> Ledger:
    folders = layout.run_folders(path)
    size = layout.size_of(path) or scenario.protocol.repetitions
    laid_out: Layout = "blind" if any(each.parent.name == layout.RUNS for each in folders) else "by-cell"
    return Ledger(
        format=FORMAT if any((each / layout.ROW).exists() for each in folders) or not folders else 1,
        scenario=scenario.name,
        repo=scenario.repo,
        etalon=scenario.etalon,
        provider=scenario.agent.provider,
        model=scenario.agent.model,
        thinking=scenario.agent.thinking,
        repetitions=size,
        concurrency=scenario.concurrency,
        timeout=scenario.timeout,
        layout="blind" if scenario.forms and not folders else laid_out,
        overrides={} if size == scenario.protocol.repetitions else {"repetitions": size},
        runs={},
    )


def _arms_on_disk(scenario: Scenario, path: Path) -> Iterator[tuple[str, str | None]]:
    """Those with a run, and the declared ones that a launch has planned."""
    found = [
        (arm.cell, arm.task)
        for arm in scenario.arms
        if (path / layout.arm_folder(arm.cell, arm.task)).exists()
    ]
    files = (folder / layout.CONFIGURATION for folder in layout.run_folders(path))
    ran = records((file.read_bytes() for file in files if file.exists()), Configuration)
    yield from dict.fromkeys(found + [(each.cell, each.task) for each in ran if each.cell])


def _with_carries(ledger: Ledger, scenario: Scenario, path: Path, results: list[Row]) -> Ledger:
    """Only the ledger said that the matrix was extended. The smaller one still holds the same runs."""
    for smaller in reversed(layout.smaller_than(path.absolute().parent, scenario, ledger.repetitions)):
        with suppress(Refusal):
            source = Matrix.read(smaller)
            shared = (row for row in results if row.id in source.rows)
            if carried := [row for row in shared if is_row_of(row, source.configuration(row.id))]:
                runs = ledger.runs | {row.id: ledger.runs[row.id].but(carried=True) for row in carried}
                return ledger.but(
                    runs=runs, carried=[*source.ledger.carried, carry_of(Snapshot.of(source), carried)]
                )
    return ledger
