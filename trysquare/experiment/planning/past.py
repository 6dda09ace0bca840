"""What earlier launches left to this one, read once. Nothing else in planning opens the archive."""

from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.commands import matrix_command, timeout_flag
from trysquare.archive.layout import run_id
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import FORMAT, Carry, Entry, Layout, Ledger, Row
from trysquare.errors import Refusal, suggest
from trysquare.experiment.request import LaunchRequest, Mode
from trysquare.scenario.arm import Arm
from trysquare.scenario.load import Scenario


@dataclass(frozen=True)
class Past:
    matrix: Matrix | None
    """The matrix that is launched, if it exists yet."""
    sizes: list[Matrix]
    """The experiment's matrices that can be read, that one included, smallest first."""
    reset: frozenset[str]
    """The arms whose runs are measured again."""
    source: Matrix | None
    """The smaller matrix that results are carried from."""
    holders_of_checks: list[Path]
    """Where a task's check may be archived: this matrix, its other sizes, then those in the project's usual folder."""

    @cached_property
    def rows(self) -> list[Row]:
        """Runs that were under way when a launch ended are among them."""
        return list((self.matrix.rows | self.matrix.held).values()) if self.matrix else []

    @cached_property
    def standing(self) -> list[Row]:
        return [row for row in self.rows if row.is_result and row.arm not in self.reset]

    @cached_property
    def replaced(self) -> list[Row]:
        return [row for row in self.rows if row.is_result and row.arm in self.reset]

    @cached_property
    def recorded(self) -> dict[str, Row]:
        """The results that stand and have been scored, well or not."""
        results = self.matrix.results if self.matrix else []
        return {row.id: row for row in results if row.arm not in self.reset}

    @property
    def binding(self) -> list[Matrix]:
        """The matrices whose results stand. With none, nothing of an earlier launch binds this one."""
        own = [self.matrix] if self.matrix and self.standing else []
        return [*own, self.source] if self.source else own

    def to_carry(self, runs: Mapping[str, Entry], arms: Container[str], extend: bool) -> dict[str, Row]:
        """Without `extend`, only those of a carry that was cut short. Never what an overwrite replaced."""
        wanted = {run for run, entry in runs.items() if entry.arm in arms and (extend or entry.carried)}
        wanted -= {row.id for row in self.standing}
        overwritten = self.matrix.ledger.reset if self.matrix else {}
        offered = self.source.results if self.source else []
        return {row.id: row for row in offered if row.id in wanted and row.arm not in overwritten}


def read_past(scenario: Scenario, request: LaunchRequest) -> Past:
    usual_folder = scenario.path.resolve().parent.parent
    own = layout.matrix_path(request.output, scenario, request.repetitions)
    here, elsewhere = (layout.matrices_of(folder, scenario) for folder in (request.output, usual_folder))
    holders = [own, *reversed(here.values()), *reversed(elsewhere.values())]
    sizes = _read_sizes(here, request.size(scenario), request.mode)
    matrix = sizes.get(request.size(scenario))
    smaller = [each for size, each in sizes.items() if size < request.size(scenario)]
    reset = _to_reset(scenario, request, matrix) if request.mode is Mode.OVERWRITE else frozenset()
    if request.mode is Mode.EXTEND:
        source: Matrix | None = _to_extend(scenario, request, smaller)
    else:
        source = next((each for each in smaller if matrix and each.name == _awaited_from(matrix)), None)
    return Past(matrix, list(sizes.values()), reset, source, holders)


def _read_sizes(paths: dict[int, Path], own_size: int, mode: Mode) -> dict[int, Matrix]:
    """Largest first, which tells the smaller ones that this launch rests on. Those must be sound."""
    found: dict[int, Matrix] = {}
    seeks_a_source, awaited = mode is Mode.EXTEND, None
    for size, path in reversed(paths.items()):
        if size == own_size:
            found[size] = Matrix.open(path).loaded_for_planning()
            awaited = _awaited_from(found[size])
        elif size < own_size and (seeks_a_source or path.name == awaited):
            found[size] = Matrix.open(path).loaded_for_planning()
            seeks_a_source = seeks_a_source and not found[size].results
        else:
            with suppress(Refusal):
                found[size] = Matrix.read(path).loaded_for_planning()
    return dict(sorted(found.items()))


def _awaited_from(matrix: Matrix) -> str | None:
    """The source of a carry that was cut short, which is finished and not paid for."""
    carried = {run for run, entry in matrix.ledger.runs.items() if entry.carried}
    arrived = {row.id for row in matrix.results}
    return matrix.ledger.carried[-1].source if carried - arrived else None


def _to_reset(scenario: Scenario, request: LaunchRequest, matrix: Matrix | None) -> frozenset[str]:
    cell_of = {arm.key: arm.cell for arm in scenario.arms}
    if matrix:
        cell_of |= {entry.arm: entry.cell for entry in matrix.ledger.runs.values()}
    cells = dict.fromkeys(cell_of.values())
    for name in request.overwrite:
        if name not in cell_of and name not in cells:
            raise Refusal(f'--overwrite: "{name}" is not a cell. {suggest(name, cells)}')
    named = request.overwrite or request.only or cells
    reset = [key for key, cell in cell_of.items() if key in named or cell in named]
    for key in reset:
        if request.only and cell_of[key] not in request.only:
            raise Refusal(
                f'--overwrite would drop the results of "{key}", which --only would not measure again.'
            )
    return frozenset(reset if matrix else ())


def _to_extend(scenario: Scenario, request: LaunchRequest, smaller: list[Matrix]) -> Matrix:
    """The largest smaller matrix that has a result."""
    for matrix in reversed(smaller):
        resume = matrix_command(
            "run", matrix.path, *timeout_flag(matrix.ledger), "--resume", scenario=scenario
        )
        if any(row.is_result for row in matrix.held.values()):
            raise Refusal(f"--extend: {matrix.name} holds a paid run that is not scored yet. First: {resume}")
        if matrix.results:
            return matrix
        if matrix.ledger.reset:  # A still smaller matrix may hold the very results that were replaced.
            raise Refusal(f"--extend: {matrix.name} was overwritten, and has no result yet. First: {resume}")
    raise Refusal(
        f"--extend: {request.output} has no results of this experiment at fewer than "
        f"{request.size(scenario)} repetitions. Ask for more with --repetitions."
    )


# MERGED The ledger as a launch starts it.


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
    carry = past.source.carry_of(fresh)
    if carries and carries[-1].source == carry.source:
        more = sum(row.id not in carried_before for row in fresh)
        return [*carries[:-1], carry.but(runs=carries[-1].runs + more)]
    return [*(carries or past.source.ledger.carried), carry]
