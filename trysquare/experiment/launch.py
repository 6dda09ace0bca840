"""One launch of a matrix, from its plan to its synthesis."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from trysquare.agents.registry import known_secrets
from trysquare.analysis.withheld import withheld
from trysquare.archive import inputs, layout
from trysquare.archive.files import locked, read_folder
from trysquare.archive.matrix import Matrix
from trysquare.archive.prompts import keep_prompt_labels
from trysquare.archive.solutions import keep_solutions
from trysquare.archive.store import Refuge, Store
from trysquare.archive.to_finish import keep_to_finish
from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.execution.dispatch import Dispatcher
from trysquare.execution.preflight import PrepareJob
from trysquare.execution.workload import Workload
from trysquare.experiment.conclude import conclude
from trysquare.experiment.planning.announce import announce
from trysquare.experiment.planning.plan import Plan, make_plan, with_its_checks
from trysquare.experiment.planning.remarks import remarks, with_servers
from trysquare.experiment.request import LaunchRequest, Mode
from trysquare.experiment.rescore import score_again
from trysquare.experiment.runner import Runner
from trysquare.experiment.watch import broadcasting
from trysquare.experiment.workload import as_measured, dispatcher_for, make_workload
from trysquare.scenario.load import Scenario
from trysquare.scenario.tables import at
from trysquare.scenario.validators import FREE_MODES
from trysquare.text import count
from trysquare.usage import spend
from trysquare.workspace.trees import SpareSetUps


def launch(scenario: Scenario, request: LaunchRequest) -> None:
    """Refuses, in the end, if a run that was asked for is not valid."""
    with _holding_the_matrices(scenario, request), SpareSetUps(scenario.config.workdir) as spares:
        plan = make_plan(scenario, request, may_fetch=True)
        _tell(plan)
        if plan.has_jobs:
            plan = with_its_checks(plan, spares)
        if not plan.has_jobs:
            _finish(plan, _begin(plan, {}, ()), None)
            return
        with dispatcher_for(scenario, _workload(plan), spares) as dispatcher:
            store = _begin(plan, dispatcher.executor.versions, dispatcher.workload.varied_servers)
            why_stopped = _work(plan, store, dispatcher)
        _finish(plan, store, why_stopped)


def show_plan(scenario: Scenario, request: LaunchRequest) -> None:
    """The plan alone: no write, no network."""
    _tell(make_plan(scenario, request, may_fetch=False))


def validate(scenario: Scenario, request: LaunchRequest, ping: bool) -> None:
    """Every check that a launch makes. `request` names a folder with no matrix, so that all are made."""
    plan = make_plan(scenario, request, may_fetch=True)
    _tell(plan, with_its_folder=False)
    with SpareSetUps(scenario.config.workdir) as spares:
        plan = with_its_checks(plan, spares)
        workload, arms = replace(_workload(plan), ping=ping), {key: key for key in plan.arms}
        with dispatcher_for(scenario, workload, spares) as dispatcher, at(scenario.path):
            executor = dispatcher.executor
            dispatcher.work(arms, lambda key: executor.run(PrepareJob(key)), at_once=1)
            agents = ", ".join(f"{name} {version}".strip() for name, version in executor.versions.items())
    note(f"{scenario.path} is valid ({agents}).")


@contextmanager
def _holding_the_matrices(scenario: Scenario, request: LaunchRequest) -> Iterator[None]:
    """An extension holds the smaller matrices too: a launch on one would pay for the very same runs."""
    folders = layout.folders_of(request.output, scenario) if request.mode is Mode.EXTEND else {}
    smaller = [path for size, path in folders.items() if size < request.size(scenario)]
    own = layout.matrix_path(request.output, scenario, request.repetitions)
    with ExitStack() as stack:
        for path in (own, *smaller):
            stack.enter_context(locked(path))
            Refuge(scenario.config.workdir, path).hand_back()
        with broadcasting(own, scenario):
            yield


def _tell(plan: Plan, with_its_folder: bool = True) -> None:
    folder = [f"matrix: {plan.path}"] if with_its_folder else []
    lines = [*folder, *announce(plan), *remarks(plan)]
    note("\n".join(lines))


def _workload(plan: Plan) -> Workload:
    scenario, runs = plan.scenario, plan.ledger.runs
    to_finish = {runs[run].arm: plan.arms[runs[run].arm] for run in plan.to_finish}
    to_score = {}
    for run in plan.to_score:
        key = runs[run].arm
        holder = plan.past.source if run in plan.to_carry else plan.past.matrix
        if holder and key not in to_score:
            to_score[key] = to_finish.get(key) or as_measured(scenario, holder.as_matrix(), runs[run])
    workload = make_workload(
        scenario,
        plan.path,
        (to_score | to_finish).values(),
        scenario.of_mode(*FREE_MODES, *(["judge"] if plan.to_finish else [])),
        measured=(runs[run].arm for run in plan.to_measure),
        timeout=plan.ledger.timeout,
        versions=plan.ledger.agents,
    )
    return with_servers(workload, plan)


def _begin(plan: Plan, versions: dict[str, str], servers_checked: Iterable[str]) -> Store:
    """The launch's first write: its ledger, its inputs, and the runs that it carries."""
    scenario, secrets = plan.scenario, known_secrets()
    ledger = plan.ledger.but(
        agents=plan.ledger.agents | versions,
        servers_checked=sorted({*plan.ledger.servers_checked, *servers_checked}),
    )
    store = Store(plan.past.matrix.as_matrix() if plan.past.matrix else Matrix(plan.path, ledger, {}))
    if plan.changes_ledger:
        if aside := store.begin(ledger, scenario.config.workdir / "replaced", vacate={*plan.to_carry}):
            note(f"The replaced runs are set aside in {aside}")
        for arm in plan.arms.values():
            inputs.keep_arm(store, arm, secrets)
        inputs.drop_unused_agent_files(store)
    if plan.changes_ledger or plan.has_jobs:
        inputs.keep_design(store, scenario, secrets)
        inputs.keep_validators(store, scenario, secrets, ["script", "judge", "form"])
    keep_solutions(store, scenario.tasks.values(), secrets)
    keep_prompt_labels(store, scenario.tasks.values(), secrets)
    if plan.past.source:
        source = plan.past.source.as_matrix()
        for run in plan.to_carry:
            store.journal(plan.kept[run].but(generation=ledger.relaunches), read_folder(source.run_path(run)))
    store.flush()
    return store


def _work(plan: Plan, store: Store, dispatcher: Dispatcher) -> str | None:
    """Gives the reason why it launched no more, if it stopped early."""
    keep_to_finish(store)  # A launch that is killed writes nothing at its end.
    if plan.to_score:
        scripts = [each.name for each in plan.scenario.free_validators]
        score_again(
            plan.scenario, store, dispatcher, dict.fromkeys(plan.to_score, scripts), plan.request.progress
        )
    runner, runs = Runner(plan, store, dispatcher), plan.to_finish
    stop_condition = runner.stop_condition
    for number in range(1, plan.request.passes + 1):
        if number > 1:
            note(
                f"pass {number} of {plan.request.passes}: trying again the {len(runs)} that produced nothing"
            )
        runs = runner.one_pass(runs)
        if not runs or stop_condition.reason:
            break
    if discarded := stop_condition.discarded_attempts.total():
        note(f"Paid for and discarded: {count(discarded, 'attempt')}, {spend(stop_condition.discarded)}.")
    return stop_condition.reason if runs else None


def _finish(plan: Plan, store: Store, why_stopped: str | None) -> None:
    matrix = store.matrix
    if matrix.complete:
        conclude(store, plan.scenario)
        return
    matrix.refuse_flaws()
    keep_to_finish(store, why_stopped or "")
    valid = {run for run, row in matrix.rows.items() if row.state == "valid"}
    if not valid.issuperset(plan.asked):
        raise Refusal(withheld(matrix))
    note(withheld(matrix) or "")
