"""One launch of a matrix, from its plan to its synthesis."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from signal import Signals

from trysquare.agents.registry import known_secrets
from trysquare.analysis.baseline import BaselineReport
from trysquare.archive import inputs, layout
from trysquare.archive.commands import matrix_command, overwrite_flags, timeout_flag
from trysquare.archive.files import locked, read_folder
from trysquare.archive.inputs import keep_prompt_labels, keep_solutions
from trysquare.archive.matrix import Matrix, versions_in
from trysquare.archive.store import Spool, Store
from trysquare.errors import Refusal, Stopped
from trysquare.events import note
from trysquare.execution.dispatch import Dispatcher
from trysquare.execution.preflight import PrepareJob
from trysquare.execution.workload import Workload
from trysquare.experiment.conclude import conclude, record_stops
from trysquare.experiment.planning.announce import announce
from trysquare.experiment.planning.guards import refuse_same_version
from trysquare.experiment.planning.plan import Plan, make_plan, with_its_checks
from trysquare.experiment.planning.programs import with_servers
from trysquare.experiment.request import LaunchRequest, Mode
from trysquare.experiment.rescore import score_again
from trysquare.experiment.runner import Runner
from trysquare.experiment.schedule import Budget, Schedule, ScheduleWithLooks
from trysquare.experiment.watch import broadcasting
from trysquare.experiment.workload import as_measured, dispatcher_for, make_workload
from trysquare.render import answer
from trysquare.render.figures import agents_in_words
from trysquare.scenario.load import Scenario
from trysquare.scenario.tables import at
from trysquare.workspace.trees import SpareSetUps


def launch(scenario: Scenario, request: LaunchRequest) -> None:
    """Measures what a matrix lacks, and publishes it. It refuses at the end if a run asked for is not valid."""
    with _locking_the_matrices(scenario, request), SpareSetUps(scenario.config.workdir) as spares:
        while not _carry_out(make_plan(scenario, request, may_fetch=True), spares):
            note("The new scores undo a stop, so the launch goes on from there.")
            request = replace(request, mode=Mode.RESUME, overwrite=())


def _carry_out(plan: Plan, spares: SpareSetUps) -> bool:
    """Returns False, before any agent starts, if scoring again shows a need for runs that the plan left out."""
    _tell(plan)
    if plan.has_jobs:
        plan = with_its_checks(plan, spares)
    if not plan.has_jobs:
        store = _begin(plan, {}, ())
        _finish(plan, _schedule(plan, store, {}), store)
        return True
    if plan.runs.to_finish:  # With no terminal there is no progress bar, and the wait would pass for a hang.
        note(
            "Working. `setup`, the agent and tests can take minutes; each run is reported after its scoring."
        )
    with dispatcher_for(plan.scenario.declared, _workload(plan), spares) as dispatcher:
        _refuse_same_version(plan, dispatcher.executor.versions)
        store = _begin(plan, dispatcher.executor.versions, dispatcher.workload.varied_servers)
        with _recording_an_interruption(store):
            _score_outdated_results(plan, store, dispatcher)
            matrix = store.matrix
            if plan.to_score and not matrix.uncontrolled and plan.runs.spared - matrix.beyond:
                return False
            schedule = _schedule(plan, store, dispatcher.workload.etalon_of)
            Runner(plan, schedule, store, dispatcher).run()
    _finish(plan, schedule, store)
    return True


@contextmanager
def _recording_an_interruption(store: Store) -> Iterator[None]:
    """Leaves the cause in the matrix, for a reader who did not see the terminal."""
    store.keep_to_finish()  # A launch that is killed writes nothing at its end.
    try:
        yield
    except KeyboardInterrupt as stop:
        by = Signals(stop.signal if isinstance(stop, Stopped) else Signals.SIGINT)
        with suppress(OSError):
            store.keep_to_finish(f"it was interrupted by {'Ctrl-C' if by is Signals.SIGINT else by.name}")
        raise


def show_plan(scenario: Scenario, request: LaunchRequest) -> None:
    """Tells the plan. It writes nothing and uses no network."""
    _tell(make_plan(scenario, request, may_fetch=False))


def validate(scenario: Scenario, request: LaunchRequest, ping: bool) -> None:
    """Makes every check that a launch makes. Pass an empty output folder, so that no check is skipped."""
    plan = make_plan(scenario, request, may_fetch=True)
    _tell(plan, with_its_folder=False)
    with SpareSetUps(scenario.config.workdir) as spares:
        plan = with_its_checks(plan, spares)
        workload = replace(_workload(plan), ping=ping)
        arms = {key: key for key in plan.arms}
        with dispatcher_for(scenario, workload, spares) as dispatcher, at(scenario.path):
            executor = dispatcher.executor
            dispatcher.work(arms, lambda key: executor.run(PrepareJob(key)), at_once=1)
    _refuse_same_version(plan, executor.versions)
    agents = agents_in_words(versions_in(executor.versions, [arm.settings for arm in plan.arms.values()]))
    note(f"{scenario.path} is valid ({agents}).")


def _refuse_same_version(plan: Plan, found: Mapping[str, str]) -> None:
    """It waits for the agents to be found, since a cell that pins no version may run the one on PATH."""
    versions = {**plan.ledger.agents, **found}
    agent = plan.scenario.agent
    if agent.version:
        versions[agent.name] = agent.version
    launched = {arm.cell for arm in plan.arms_to_measure}
    refuse_same_version(plan.scenario, plan.arms.values(), versions, launched)


@contextmanager
def _locking_the_matrices(scenario: Scenario, request: LaunchRequest) -> Iterator[None]:
    """An extension locks the smaller matrices too: a launch on one would pay for the very same runs."""
    smaller = []
    if request.mode is Mode.EXTEND:
        for size, path in layout.folders_of(request.output, scenario).items():
            if size < request.size(scenario):
                smaller.append(path)
    own = layout.matrix_path(request.output, scenario, request.repetitions)
    with ExitStack() as stack:
        for path in (own, *smaller):
            stack.enter_context(locked(path))
            Spool(scenario.config.workdir, path).hand_back()
        with broadcasting(own, scenario):
            yield


def _tell(plan: Plan, with_its_folder: bool = True) -> None:
    folder = [f"matrix: {plan.path}"] if with_its_folder else []
    note("\n".join([*folder, *announce(plan)]))


def _workload(plan: Plan) -> Workload:
    scenario, runs = plan.scenario, plan.ledger.runs
    to_finish = {}
    for run in plan.runs.to_finish:
        key = runs[run].arm
        to_finish[key] = plan.arms[key]
    to_score = {}
    for run in plan.to_score:
        key = runs[run].arm
        holder = plan.past.source if run in plan.runs.to_carry else plan.past.matrix
        if holder and key not in to_score:
            to_score[key] = to_finish.get(key) or as_measured(scenario, holder, runs[run])
    workload = make_workload(
        scenario,
        plan.path,
        (to_score | to_finish).values(),
        scenario.automatic_validators if plan.runs.to_finish else scenario.free_validators,
        tasks=plan.tasks,
        measured=[arm.key for arm in plan.arms_to_measure],
        timeout=plan.ledger.timeout,
        versions=plan.ledger.agents,
    )
    return with_servers(workload, plan)


def _begin(plan: Plan, versions: dict[str, str], servers_checked: Iterable[str]) -> Store:
    """Makes the launch's first writes: its ledger, its inputs, and the runs that it carries."""
    scenario, secrets = plan.scenario, known_secrets()
    ledger = plan.ledger.but(
        agents=plan.ledger.agents | versions,
        servers_checked=sorted({*plan.ledger.servers_checked, *servers_checked}),
    )
    store = Store(plan.past.matrix or Matrix(plan.path, ledger, {}))
    if plan.changes_ledger:
        aside = store.begin(ledger, scenario.config.workdir / "replaced", vacate=plan.runs.to_carry)
        if aside:
            note(f"The replaced runs are set aside in {aside}")
        for arm in plan.arms.values():
            inputs.keep_arm(store, arm, secrets)
        inputs.drop_unused_agent_files(store)
    if plan.changes_ledger or plan.has_jobs or ledger.stop_rule:
        inputs.keep_design(store, scenario, secrets)
        inputs.keep_validators(store, scenario, secrets, scenario.validators)
    keep_solutions(store, plan.tasks.values(), secrets)
    keep_prompt_labels(store, plan.tasks.values(), secrets)
    if plan.past.source:
        for run, row in plan.runs.to_carry.items():
            files = read_folder(plan.past.source.run_path(run))
            store.journal(row.but(generation=ledger.relaunches), files)
    store.flush()
    record_stops(store)
    return store


def _score_outdated_results(plan: Plan, store: Store, dispatcher: Dispatcher) -> None:
    if not plan.to_score:
        return
    scripts = [each.name for each in plan.scenario.free_validators]
    wanted = dict.fromkeys(plan.to_score, scripts)
    score_again(plan.scenario, store, dispatcher, wanted, plan.request.progress)
    record_stops(store)


def _schedule(plan: Plan, store: Store, etalon_of_arm: Mapping[str, str]) -> Schedule:
    """Chooses the launch's schedule. Its budget starts from what the matrix has cost so far."""
    etalon_of = {run: etalon_of_arm[plan.ledger.runs[run].arm] for run in plan.runs.to_finish}
    budget = Budget(plan.scenario.protocol, plan.spent_before, plan.scenario.is_free)
    attempts, passes, matrix = plan.scenario.attempts, plan.request.passes, store.matrix
    if not matrix.ledger.stop_rule or plan.uncontrolled or matrix.uncontrolled:
        return Schedule(etalon_of, budget, attempts, passes)
    cells = plan.request.only or plan.scenario.cells
    paid = set(plan.runs.to_finish) - set(plan.runs.to_measure)
    return ScheduleWithLooks(etalon_of, budget, attempts, passes, matrix=matrix, cells=cells, paid=paid)


def _finish(plan: Plan, schedule: Schedule, store: Store) -> None:
    record_stops(store)
    matrix = store.matrix
    if schedule.is_complete(matrix):
        conclude(store, plan.scenario)
        return
    matrix.refuse_flaws()
    store.keep_to_finish(schedule.why_cut_short or "")
    if schedule.still_needed(plan.runs.asked, matrix.rows):
        raise Refusal(answer.as_text(answer.of_unfinished(matrix)))
    if plan.baseline and plan.request.only == (plan.scenario.reference,):
        note(_after_the_baseline(plan, matrix))
    else:
        note(answer.as_text(answer.of_unfinished(matrix)))


def _after_the_baseline(plan: Plan, matrix: Matrix) -> str:
    """Says how to compare with it. A cell that has runs from before it is better started afresh."""
    baseline = BaselineReport.of(matrix)
    older = []
    if baseline:
        for cell, period in baseline.compared.items():
            if period.start < baseline.measured.start:
                older.append(cell)
    flags = [*timeout_flag(matrix.ledger), *(overwrite_flags(older) or ["--resume"])]
    compare = matrix_command("run", matrix.path, *flags, scenario=plan.scenario)
    replacing = ", and replaces their runs from before it" if older else ""
    return f"The baseline is measured. `{compare}` compares the other cells with it{replacing}."
