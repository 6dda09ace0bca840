"""One launch of a matrix, from its plan to its synthesis."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import count as counter
from pathlib import Path

from trysquare.agents.registry import known_secrets
from trysquare.archive import inputs, layout
from trysquare.archive.files import read_folder
from trysquare.archive.lock import locked
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.archive.refuge import Refuge
from trysquare.archive.store import Store
from trysquare.console import progress, say, spend
from trysquare.errors import Refusal
from trysquare.jobs.kit import Kit
from trysquare.report.gate import withheld
from trysquare.runner.announce import announce
from trysquare.runner.measure import Measurer
from trysquare.runner.pins import as_measured
from trysquare.runner.places import Crew, make_kit, open_crew
from trysquare.runner.plan import Plan, make_plan
from trysquare.runner.render import conclude
from trysquare.runner.request import Request
from trysquare.runner.rescore import score_again
from trysquare.scenario.load import Scenario


def launch(scenario: Scenario, request: Request) -> None:
    """Refuses, in the end, if a run that was asked for is not valid."""
    with ExitStack() as stack:
        for path in _folders_in_use(scenario, request):
            stack.enter_context(locked(path))
            Refuge(scenario.config.workdir, path).hand_back()
        plan = make_plan(scenario, request, online=False)
        if plan.to_measure:
            plan = make_plan(scenario, request, online=True)
        for line in announce(plan):
            say(line)
        crew = stack.enter_context(open_crew(scenario, _kit(plan))) if plan.has_jobs else None
        store = _begin(plan, crew)
        stopped = _work(plan, store, crew) if crew else None
        matrix = store.matrix
        if not matrix.complete:
            matrix.refuse_flaws()
        succeeded = all(run in matrix.rows and matrix.rows[run].state == "valid" for run in plan.asked)
        if matrix.complete:
            conclude(store, scenario)
        elif succeeded:
            say(withheld(matrix) or "")
        else:
            early = f"The launch stopped early: {stopped.rstrip('.')}. Then resume it.\n" if stopped else ""
            raise Refusal(f"{early}{withheld(matrix)}")


def rehearse(scenario: Scenario, request: Request) -> None:
    """The plan alone: no write, no network."""
    for line in announce(make_plan(scenario, request, online=False)):
        say(line)


def validate(scenario: Scenario, request: Request, ping: bool) -> None:
    """Every check that a launch makes. `request` names a folder with no matrix, so that all are made."""
    plan = make_plan(scenario, request, online=True)
    for line in list(announce(plan))[1:]:
        say(line)
    with open_crew(scenario, replace(_kit(plan), ping=ping)) as crew:
        agents = ", ".join(f"{name} {version}".strip() for name, version in crew.place.versions.items())
    say(f"{scenario.path} is valid ({agents}).")


def _folders_in_use(scenario: Scenario, request: Request) -> list[Path]:
    """An extension holds the smaller matrices too: a launch on one would pay for the very same runs."""
    folders = layout.folders_of(request.output, scenario) if request.mode == "extend" else {}
    smaller = [path for size, path in folders.items() if size < request.size(scenario)]
    return [layout.matrix_path(request.output, scenario, request.repetitions), *smaller]


def _kit(plan: Plan) -> Kit:
    scenario, runs = plan.scenario, plan.ledger.runs
    keys = {runs[run].arm for run in plan.to_finish}
    arms = {key: arm for key, arm in plan.arms.items() if key in keys}
    for run in plan.to_score:
        holder = plan.past.source if run in plan.to_carry else plan.past.matrix
        if holder and runs[run].arm not in arms:
            arms[runs[run].arm] = as_measured(scenario, holder, runs[run])
    return make_kit(
        scenario,
        plan.path,
        arms.values(),
        scenario.of_mode("script", *(["judge"] if plan.to_finish else [])),
        measured={runs[run].arm for run in plan.to_measure},
        timeout=plan.ledger.timeout,
        versions=plan.ledger.agents,
    )


def _begin(plan: Plan, crew: Crew | None) -> Store:
    scenario, secrets = plan.scenario, known_secrets()
    ledger = plan.ledger.but(agents=plan.ledger.agents | (crew.place.versions if crew else {}))
    store = Store(plan.past.matrix or Matrix(plan.path, ledger, {}))
    if plan.changes_ledger:
        if aside := store.begin(ledger, scenario.config.workdir / "replaced", vacate={*plan.to_carry}):
            say(f"The replaced runs are set aside in {aside}")
        for arm in plan.arms.values():
            inputs.keep_arm(store, arm, secrets)
    if plan.changes_ledger or crew:
        inputs.keep_design(store, scenario, secrets)
        inputs.keep_validators(store, scenario, secrets, ["script", "judge", "form"])
    if crew:
        inputs.keep_etalons(store, crew.tracked, secrets)
    if source := plan.past.source:
        for run in plan.to_carry:
            store.journal(plan.kept[run].but(generation=ledger.relaunches), read_folder(source.run_path(run)))
    store.flush()
    return store


def _work(plan: Plan, store: Store, crew: Crew) -> str | None:
    """Gives the reason why it launched no more, if it stopped early."""
    scripts = [each.name for each in plan.scenario.of_mode("script")]
    if plan.to_score:
        score_again(plan.scenario, store, crew, dict.fromkeys(plan.to_score, scripts), plan.request.progress)
    measurer, runs = Measurer(plan, store, crew), plan.to_finish
    for number in range(1, plan.request.passes + 1):
        if runs and number > 1:
            say(f"pass {number} of {plan.request.passes}: launching the {len(runs)} that produced nothing")
        _one_pass(plan, store, crew, measurer, runs)
        runs = [run for run in runs if run not in store.rows or not store.rows[run].is_result]
        if measurer.brake.reason:
            break
    return measurer.brake.reason if runs else None


def _one_pass(plan: Plan, store: Store, crew: Crew, measurer: Measurer, runs: Sequence[str]) -> None:
    done, blind = counter(1), bool(plan.scenario.of_mode("form")) and plan.ledger.layout == "blind"
    with progress(len(runs), plan.request.progress) as advance:

        def job(run: str) -> None:
            if row := measurer.finish(run):
                say(f"[{next(done)}/{len(runs)}] {_line(row, blind)}")
                advance(measurer.brake.spent)

        try:
            crew.work(runs, job, plan.ledger.concurrency or 1, lambda: store.flush(when_due=True))
        finally:
            store.flush()


def _line(row: Row, blind: bool) -> str:
    """With no score: watching them come in invites stopping when they look right.

    A blind run is not named at all, since its place in the order tells its cell.
    """
    name = "a run" if blind else f"{row.id} {row.arm} #{row.repetition}"
    ended = f" ({row.ended})" if row.ended != "finished" and (row.is_result or row.ended == "timeout") else ""
    detail = f": {row.detail}" if row.detail else ""
    return f"{name}: {row.state}{ended}, {row.duration:.0f} s, {spend(row.usage)}{detail}"
