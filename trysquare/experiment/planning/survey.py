"""Gathers what a plan is decided from: the archive, once, and the repositories' commits."""

from trysquare.agents.registry import AGENTS
from trysquare.errors import Refusal, suggest
from trysquare.events import TasksChecked, emit
from trysquare.execution.pricing.estimate import refuse_unknown_sellers
from trysquare.experiment.checks.checked import complete_checks, recall_checks
from trysquare.experiment.planning.past import Past, read_past
from trysquare.experiment.planning.pins import pin
from trysquare.experiment.planning.plan import Plan, decide
from trysquare.experiment.request import LaunchRequest
from trysquare.experiment.set_up.guards import refuse_masked_files, refuse_twins
from trysquare.experiment.set_up.take import with_its_set_ups
from trysquare.scenario.arm import SCRIPT, SCRIPTED
from trysquare.scenario.load import Scenario, refuse_too_many_runs
from trysquare.scenario.tables import at
from trysquare.workspace.spares import SpareSetUps


def make_plan(scenario: Scenario, request: LaunchRequest, may_fetch: bool) -> Plan:
    """The network is used only if it `may_fetch`, and there is something to measure or a branch to look at."""
    _refuse_mistakes(scenario, request)
    past = read_past(scenario, request)
    scenario = _with_every_cell(scenario, request, past, may_fetch)
    plan = _decide(scenario, request, past, online=False)
    refuse_masked_files(plan.arms[plan.ledger.runs[run].arm] for run in plan.to_measure)
    if may_fetch and plan.to_measure:
        return _decide(scenario, request, past, online=True)
    return plan


def with_its_checks(plan: Plan, spares: SpareSetUps) -> Plan:
    """The plan once every task has been checked. It refuses if one fails the check."""
    request, matrices = plan.request, plan.past.holders_of_checks
    scenario = complete_checks(
        plan.scenario, plan.arms.values(), matrices, request.output, spares, request.progress
    )
    if scenario.tests_validator:
        emit(TasksChecked(tuple(scenario.tasks.values())))
    return plan if scenario.tasks == plan.scenario.tasks else decide(scenario, request, plan.past, plan.arms)


def _decide(scenario: Scenario, request: LaunchRequest, past: Past, online: bool) -> Plan:
    arms = pin(scenario, past.binding, online)
    recalled = recall_checks(scenario, arms.values(), past.holders_of_checks)
    return decide(recalled, request, past, arms)


def _refuse_mistakes(scenario: Scenario, request: LaunchRequest) -> None:
    refuse_unknown_sellers(scenario.config)
    for arm in scenario.arms:
        with at(f'{scenario.path}: the cell "{arm.cell}"'):
            AGENTS[arm.settings.agent].check_arm(arm)
    for script in {arm.files.get(SCRIPT) for arm in scenario.arms if arm.settings.provider == SCRIPTED}:
        from trysquare.providers.scripted.script import load_script

        load_script(script)


def _with_every_cell(scenario: Scenario, request: LaunchRequest, past: Past, online: bool) -> Scenario:
    """With its agent files, and so with the cells of its ablation."""
    scenario = with_its_set_ups(scenario, online, [matrix.path for matrix in past.binding], past.reset)
    refuse_twins(scenario, request.only or scenario.cells)
    refuse_too_many_runs(len(scenario.arms), request.size(scenario))
    for cell in request.only:
        if cell not in scenario.cells:
            raise Refusal(f'--only: "{cell}" is not a cell. {suggest(cell, scenario.cells)}')
    return scenario
