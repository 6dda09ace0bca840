"""The plan, decided from values alone."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trysquare.agents.registry import AGENTS
from trysquare.archive import layout
from trysquare.archive.records import Ledger, Row
from trysquare.errors import Refusal, suggest
from trysquare.events import TasksChecked, emit
from trysquare.execution.pricing import refuse_unknown_sellers
from trysquare.experiment.agent_files import with_its_set_ups
from trysquare.experiment.checks import complete_checks, recall_checks
from trysquare.experiment.planning import guards
from trysquare.experiment.planning.guards import refuse_masked_files, refuse_twins
from trysquare.experiment.planning.past import Past, next_ledger, planned_runs, read_past
from trysquare.experiment.planning.pins import pin
from trysquare.experiment.request import LaunchRequest, Mode
from trysquare.scenario.arm import SCRIPT, SCRIPTED, Arm
from trysquare.scenario.load import Scenario, refuse_too_many_runs
from trysquare.scenario.tables import at
from trysquare.scoring.answer import is_outdated
from trysquare.workspace.trees import SpareSetUps


@dataclass(frozen=True)
class Plan:
    scenario: Scenario
    request: LaunchRequest
    past: Past
    ledger: Ledger
    """The ledger as the launch starts it."""
    arms: dict[str, Arm]
    asked: list[str]
    """The runs that must be valid for the launch to succeed."""
    kept: dict[str, Row]
    """The results that stand, carried ones included."""
    to_carry: list[str]

    @property
    def path(self) -> Path:
        return layout.matrix_path(self.request.output, self.scenario, self.ledger.repetitions)

    @cached_property
    def to_finish(self) -> list[str]:
        return [run for run in self.asked if run not in self.kept]

    @cached_property
    def to_measure(self) -> list[str]:
        """Of those to finish, the ones that have no result waiting to be scored."""
        paid = {row.id for row in self.past.standing}
        return [run for run in self.to_finish if run not in paid]

    @cached_property
    def to_score(self) -> list[str]:
        """Results whose scripts failed or changed, and cost nothing to score again."""
        beside_new_runs = bool(self.to_finish)
        return [run for run, row in self.kept.items() if _needs_scoring(row, self.scenario, beside_new_runs)]

    @property
    def has_jobs(self) -> bool:
        return bool(self.to_finish or self.to_score)

    @property
    def changes_ledger(self) -> bool:
        if self.past.matrix is None or self.to_finish or self.to_carry or self.past.replaced:
            return True
        before = self.past.matrix.ledger
        return (before.runs.keys(), before.stale) != (self.ledger.runs.keys(), self.ledger.stale)


def decide(scenario: Scenario, request: LaunchRequest, past: Past, arms: dict[str, Arm]) -> Plan:
    """`arms` are the scenario's, with their commits. It opens no file and starts no process."""
    runs = planned_runs(scenario, request.size(scenario), past)
    carried = past.to_carry(runs, arms, extend=request.mode is Mode.EXTEND)
    ledger = next_ledger(scenario, request, past, arms, runs, carried)
    kept = past.recorded | carried
    cells = request.only or scenario.cells
    asked = [run for run, entry in runs.items() if entry.arm in arms and entry.cell in cells]
    plan = Plan(scenario, request, past, ledger, arms, asked, kept, [*carried])
    guards.refuse_a_mixed_matrix(plan)
    return plan


def _needs_scoring(row: Row, scenario: Scenario, beside_new_runs: bool) -> bool:
    """A score with no digest is left alone until it would sit beside new ones."""
    has_no_digest = row.state == "valid" and not row.scored_by
    if has_no_digest and not beside_new_runs:
        return False
    return any(is_outdated(row, script, scenario) for script in scenario.free_validators)


# MERGED Gathers what a plan is decided from: the archive, once, and the repositories' commits.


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
