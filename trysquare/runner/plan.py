"""What a launch will do, decided before anything is spent or written."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from trysquare.agents.registry import AGENTS
from trysquare.archive import layout
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import FORMAT, Carry, Entry, Layout, Ledger, Row
from trysquare.errors import Refusal, suggest
from trysquare.runner import guards
from trysquare.runner.pins import pin
from trysquare.runner.request import Request
from trysquare.scenario.arm import SCRIPT, SCRIPTED, Arm
from trysquare.scenario.load import Scenario, refuse_too_many_runs
from trysquare.scenario.tables import at
from trysquare.scoring.rows import is_outdated


@dataclass(frozen=True)
class Plan:
    scenario: Scenario
    request: Request
    path: Path
    before: Matrix | None
    ledger: Ledger
    """The ledger as the launch starts it."""
    arms: dict[str, Arm]
    asked: list[str]
    """The runs that must be valid for the launch to succeed."""
    kept: dict[str, Row]
    """The results that stand, carried ones included."""
    replaced: list[Row]
    source: Matrix | None
    """The smaller matrix that results are carried from."""
    to_carry: list[str]
    to_score: list[str]
    """Results whose scripts failed or changed, and cost nothing to score again."""

    @property
    def held(self) -> dict[str, Row]:
        rows = self.before.held if self.before else {}
        return {run: row for run, row in rows.items() if row.generation >= self.ledger.reset.get(row.arm, 0)}

    @property
    def to_finish(self) -> list[str]:
        return [run for run in self.asked if run not in self.kept]

    @property
    def to_measure(self) -> list[str]:
        held = self.held
        return [run for run in self.to_finish if not (run in held and held[run].is_result)]

    @property
    def has_jobs(self) -> bool:
        return bool(self.to_finish or self.to_score)

    @property
    def changes_ledger(self) -> bool:
        before = self.before.ledger if self.before else None
        same = before and (before.runs.keys(), before.stale) == (self.ledger.runs.keys(), self.ledger.stale)
        return not same or bool(self.to_finish or self.to_carry or self.replaced)


def make_plan(scenario: Scenario, request: Request, online: bool) -> Plan:
    repetitions = request.repetitions or scenario.protocol.repetitions
    refuse_too_many_runs(len(scenario.arms), repetitions)
    _check_agents(scenario)
    path = layout.matrix_path(request.output, scenario, repetitions)
    before = Matrix.find(path)
    for cell in request.only:
        if cell not in scenario.cells:
            raise Refusal(f'--only: "{cell}" is not a cell. {suggest(cell, scenario.cells)}')
    reset = _to_reset(scenario, request, before)
    results = [row for row in (before.rows | before.held).values() if row.is_result] if before else []
    standing = [row for row in results if row.arm not in reset]
    source = _source(scenario, request, before, repetitions)
    earlier = [matrix for matrix in (before if standing else None, source) if matrix]
    arms = {arm.key: arm for arm in pin(scenario, earlier, online)}
    runs = _runs(scenario, before, reset, repetitions)
    kept = {
        row.id: row
        for row in (before.rows.values() if before else ())
        if row.is_result and row.arm not in reset
    }
    taken = {row.id for row in standing}
    carried = {
        run: row
        for run, row in (source.rows.items() if source else ())
        if row.is_result and row.arm in arms and run in runs and run not in taken
        if request.mode == "extend" or runs[run].carried
    }
    if before:
        guards.refuse_changed(scenario, request, before, arms, standing)
    if source:
        guards.refuse_changed(scenario, request, source, arms, list(carried.values()))
    kept |= carried
    runs = {
        run: entry.but(carried=run in carried or (entry.carried and run in kept))
        for run, entry in runs.items()
    }
    asked = [run for run, e in runs.items() if e.arm in arms and (not request.only or e.cell in request.only)]
    ledger = _ledger(scenario, request, before, earlier, arms, runs, reset)
    if source and carried and not (ledger.carried and ledger.carried[-1].source == source.name):
        ledger = ledger.but(
            carried=[*(ledger.carried or source.ledger.carried), _carry(source, list(carried.values()))]
        )
    measures = any(run not in kept for run in asked)
    if request.strict or measures:
        guards.refuse_other_conditions(scenario, request, earlier, ledger)
    # A format-0 score has no digest. It is left alone until it would sit beside new ones.
    to_score = [
        run
        for run, row in kept.items()
        if any(is_outdated(row, each, scenario) for each in scenario.of_mode("script"))
        and (row.scored_by or row.state != "valid" or measures)
    ]
    replaced = [row for row in results if row.arm in reset]
    return Plan(
        scenario, request, path, before, ledger, arms, asked, kept, replaced, source, [*carried], to_score
    )


def _check_agents(scenario: Scenario) -> None:
    for arm in scenario.arms:
        with at(f'{scenario.path}: the cell "{arm.cell}"'):
            AGENTS[arm.settings.agent].check_arm(arm)
    for script in {arm.files.get(SCRIPT) for arm in scenario.arms if arm.settings.provider == SCRIPTED}:
        from trysquare.agents.scripted.script import load_script

        load_script(script)


def _to_reset(scenario: Scenario, request: Request, before: Matrix | None) -> set[str]:
    if request.mode != "overwrite":
        return set()
    known = {arm.key: arm.cell for arm in scenario.arms}
    known |= {entry.arm: entry.cell for entry in (before.ledger.runs.values() if before else ())}
    for name in request.overwrite:
        if name not in known and name not in known.values():
            raise Refusal(
                f'--overwrite: "{name}" is not a cell. {suggest(name, dict.fromkeys(known.values()))}'
            )
    named = request.overwrite or request.only
    reset = {key for key, cell in known.items() if not named or key in named or cell in named}
    if request.only and (outside := [key for key in reset if known[key] not in request.only]):
        raise Refusal(
            f'--overwrite would drop the results of "{outside[0]}", which --only would not measure again.'
        )
    return reset if before else set()


def _source(scenario: Scenario, request: Request, before: Matrix | None, repetitions: int) -> Matrix | None:
    if request.mode == "extend":
        for smaller in map(Matrix.open, reversed(layout.smaller_than(request.output, scenario, repetitions))):
            if any(row.is_result for row in smaller.held.values()):
                resume = request.command(scenario, smaller.ledger.repetitions, "--resume")
                raise Refusal(
                    f"--extend: {smaller.name} holds a paid run that is not scored yet. First: {resume}"
                )
            if any(row.is_result for row in smaller.rows.values()):
                return smaller
        raise Refusal(
            f"--extend: {request.output} has no results of this experiment at fewer than {repetitions} "
            "repetitions. Ask for more with --repetitions."
        )
    # A carry that was cut short is finished, not paid for.
    if before and any(entry.carried and run not in before.rows for run, entry in before.ledger.runs.items()):
        return Matrix.find(request.output / before.ledger.carried[-1].source)
    return None


def _runs(
    scenario: Scenario, before: Matrix | None, reset: Collection[str], repetitions: int
) -> dict[str, Entry]:
    """Interleaved: every cell of every task at one repetition, then the next, so all see the same load."""
    old = before.ledger.runs if before else {}
    ids = {(entry.arm, entry.repetition): run for run, entry in old.items()}
    taken, tasks = set(old), list(scenario.tasks)
    arms = sorted(scenario.arms, key=lambda arm: tasks.index(arm.task))
    runs = {}
    for repetition in range(repetitions):
        for arm in arms:
            run = ids.get((arm.key, repetition)) or layout.run_id(
                scenario.name, arm.cell, arm.task, repetition, taken
            )
            taken.add(run)
            stands = run in old and arm.key not in reset
            runs[run] = old[run] if stands else Entry(cell=arm.cell, task=arm.task, repetition=repetition)
    runs |= {run: entry for run, entry in old.items() if run not in runs and entry.arm not in reset}
    return dict(sorted(runs.items(), key=lambda item: item[1].repetition))


def _ledger(
    scenario: Scenario,
    request: Request,
    before: Matrix | None,
    earlier: Sequence[Matrix],
    arms: dict[str, Arm],
    runs: dict[str, Entry],
    reset: Collection[str],
) -> Ledger:
    """`earlier` are the matrices whose results stand. With none, nothing of the last launch binds this one."""
    protocol, config = scenario.protocol, scenario.config
    old = before.ledger if before else None
    relaunches = (old.relaunches if old else 0) + bool(
        before and any(r.arm in reset for r in (before.rows | before.held).values())
    )
    timeout = request.timeout or protocol.timeout or config.defaults.timeout
    timeouts = [
        t for matrix in earlier for t in (*matrix.ledger.earlier_timeouts, matrix.ledger.timeout) if t
    ]
    stale = [*dict.fromkeys(entry.arm for entry in runs.values() if entry.arm not in arms)]
    return Ledger(
        format=FORMAT,
        scenario=scenario.name,
        repo=scenario.repo,
        etalon=scenario.etalon,
        provider=scenario.agent.provider,
        model=scenario.agent.model,
        thinking=scenario.agent.thinking,
        repetitions=request.repetitions or protocol.repetitions,
        concurrency=request.concurrency or protocol.concurrency or config.defaults.concurrency,
        timeout=timeout,
        layout=_layout(scenario, request, before, earlier),
        overrides=(old.overrides if old and before in earlier else {}) | request.overrides,
        agents={name: version for matrix in earlier for name, version in matrix.ledger.agents.items()},
        isolation=config.isolation.backend,
        earlier_timeouts=[*dict.fromkeys(timeouts)] if set(timeouts) - {timeout} else [],
        relaunches=relaunches,
        reset=(old.reset if old else {}) | dict.fromkeys(sorted(reset) if relaunches else (), relaunches),
        stale=stale,
        carried=old.carried
        if old and any(old.runs[r].carried for r in old.runs if r in runs and runs[r].carried)
        else [],
        cells={key: arm.digest for key, arm in arms.items()}
        | {k: d for k in stale if old and (d := old.digest_of(k))},
        runs=runs,
    )


def _layout(scenario: Scenario, request: Request, before: Matrix | None, earlier: Sequence[Matrix]) -> Layout:
    asked: dict[bool | None, Layout] = {True: "by-cell", False: "blind"}
    if before and before.rows:
        if asked.get(request.group_by_cell, before.layout) != before.layout:
            raise Refusal(
                f"{before.path} is laid out {before.layout}, and the two layouts do not merge. "
                "Drop the flag, or choose another output folder."
            )
        return before.layout
    inherited = [matrix.layout for matrix in (before, *earlier) if matrix]
    return asked.get(request.group_by_cell) or (
        "blind" if scenario.of_mode("form") else [*inherited, asked[True]][0]
    )


def _carry(source: Matrix, rows: Sequence[Row]) -> Carry:
    ledger = source.ledger
    return Carry.model_validate(
        {
            "from": source.name,
            "repetitions": ledger.repetitions,
            "runs": len(rows),
            "concurrency": ledger.concurrency,
            "timeout": ledger.timeout,
            "etalon_commit": source.configuration(rows[0].id).etalon_commit,
        }
    )
