"""Gathers what a plan is decided from: the archive, once, and the repositories' commits."""

from trysquare.agents.registry import AGENTS
from trysquare.errors import Refusal, suggest
from trysquare.execution.pricing.estimate import refuse_unknown_sellers
from trysquare.experiment.planning.past import read_past
from trysquare.experiment.planning.pins import pin
from trysquare.experiment.planning.plan import Plan, decide
from trysquare.experiment.request import LaunchRequest
from trysquare.scenario.arm import SCRIPT, SCRIPTED
from trysquare.scenario.load import Scenario, refuse_too_many_runs
from trysquare.scenario.tables import at


def make_plan(scenario: Scenario, request: LaunchRequest, may_fetch: bool) -> Plan:
    """The network is used only if it `may_fetch`, and there is something to measure."""
    _refuse_mistakes(scenario, request)
    past = read_past(scenario, request)
    plan = decide(scenario, request, past, pin(scenario, past.binding, online=False))
    if may_fetch and plan.to_measure:
        return decide(scenario, request, past, pin(scenario, past.binding, online=True))
    return plan


def _refuse_mistakes(scenario: Scenario, request: LaunchRequest) -> None:
    refuse_too_many_runs(len(scenario.arms), request.size(scenario))
    with at(scenario.config.path):
        refuse_unknown_sellers(scenario.config.prices)
    for arm in scenario.arms:
        with at(f'{scenario.path}: the cell "{arm.cell}"'):
            AGENTS[arm.settings.agent].check_arm(arm)
    for script in {arm.files.get(SCRIPT) for arm in scenario.arms if arm.settings.provider == SCRIPTED}:
        from trysquare.providers.scripted.script import load_script

        load_script(script)
    for cell in request.only:
        if cell not in scenario.cells:
            raise Refusal(f'--only: "{cell}" is not a cell. {suggest(cell, scenario.cells)}')
