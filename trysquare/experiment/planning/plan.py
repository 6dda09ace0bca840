"""The plan of a launch, which is decided once."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from trysquare.agents.registry import AGENTS, refuse_unknown_agents
from trysquare.archive import layout, stops
from trysquare.archive.inputs import design_of
from trysquare.archive.records import Ledger, Row
from trysquare.errors import Refusal, suggest
from trysquare.events import note
from trysquare.execution.pricing import refuse_unknown_sellers
from trysquare.experiment.pins import pin
from trysquare.experiment.planning import guards
from trysquare.experiment.planning.baseline import (
    Baseline,
    judge_baseline,
    refuse_changed_judges,
    refuse_outlived_cells,
    refuse_undeclared_baseline,
    refuse_void_baseline,
    refuse_work_tree_as_baseline,
)
from trysquare.experiment.planning.ledger import draft_ledger, next_ledger, planned_runs
from trysquare.experiment.planning.past import Past, read_past
from trysquare.experiment.request import LaunchRequest, Mode
from trysquare.experiment.resolve import resolve
from trysquare.experiment.schedule import spent_on_sides
from trysquare.experiment.task_checks import complete_checks, recall_checks
from trysquare.render.terminal import check_lines
from trysquare.scenario.arm import SCRIPT, SCRIPTED, Arm
from trysquare.scenario.load import ResolvedScenario, Scenario, refuse_too_many_runs
from trysquare.scenario.tables import at
from trysquare.scenario.task import CheckedTasks
from trysquare.scoring.answer import is_outdated
from trysquare.usage import Usage
from trysquare.workspace.trees import SpareSetUps


@dataclass(frozen=True)
class PlannedRuns:
    """The runs of a matrix, sorted by what a launch does with them. They follow from names, and need no commit."""

    draft: Ledger
    """It lists every run of the matrix, and the stops so far. `Plan.ledger` is the one that is written."""
    asked: list[str]
    """The runs that must be valid for the launch to succeed."""
    kept: dict[str, Row]
    """The results that stand, carried ones included."""
    to_carry: dict[str, Row]
    """The results to copy from a smaller matrix."""
    to_finish: list[str]
    """The runs that were asked for, are not kept, and that no stop has spared."""
    to_measure: list[str]
    """Of those to finish, the ones that have no result waiting to be scored."""
    spared: frozenset[str]
    """The runs that were asked for and have no result, and that are beyond a stop."""
    uncontrolled: str
    """What voids the matrix's rule for `stop_early` as of this launch. It is empty if nothing does."""


@dataclass(frozen=True)
class Plan:
    scenario: ResolvedScenario
    request: LaunchRequest
    past: Past
    ledger: Ledger
    """The ledger as the launch starts it."""
    arms: dict[str, Arm]
    """The scenario's, with the commits that this launch measures."""
    tasks: CheckedTasks
    runs: PlannedRuns
    baseline: Baseline | None = None
    """None unless the scenario has `reference_repetitions`."""

    @property
    def spent_before(self) -> Usage:
        """What already counts against the cap: the runs that stay or are carried, less a baseline that is reused."""
        staying = {row.id: row for row in self.past.rows if row.arm not in self.past.reset}
        sides = {True, False}
        if self.ledger.baseline:
            sides = {self.ledger.is_baseline(self.ledger.runs[run].cell) for run in self.runs.to_finish}
        return spent_on_sides((staying | self.runs.to_carry).values(), sides)

    @property
    def has_reference(self) -> bool:
        """Whether the reference is launched or has results, which `--only` may leave it without."""
        reference, only = self.scenario.reference, self.request.only
        return not only or reference in only or any(row.cell == reference for row in self.runs.kept.values())

    @cached_property
    def declared_rule(self) -> str | None:
        """The digest of the scenario's rule for `stop_early`, which each run of this launch will carry."""
        if not self.scenario.protocol.stop_early:
            return None
        return stops.rule_without_looks(design_of(self.scenario), self.ledger).digest

    @property
    def uncontrolled(self) -> str:
        return self.runs.uncontrolled

    @property
    def path(self) -> Path:
        return layout.matrix_path(self.request.output, self.scenario, self.ledger.repetitions)

    @cached_property
    def arms_to_measure(self) -> list[Arm]:
        """The arms that the agent will be started on, in the order of their first runs."""
        keys = dict.fromkeys(self.ledger.runs[run].arm for run in self.runs.to_measure)
        return [self.arms[key] for key in keys]

    @cached_property
    def to_score(self) -> list[str]:
        """The results whose scripts failed or changed, and that cost nothing to score again."""
        outdated = []
        for run, row in self.runs.kept.items():
            has_no_digest = row.state == "valid" and not row.scored_by
            if has_no_digest and not self.runs.to_finish:
                continue  # Such a score is left alone until it would sit beside new ones.
            if any(is_outdated(row, script, self.tasks) for script in self.scenario.free_validators):
                outdated.append(run)
        return outdated

    @property
    def has_jobs(self) -> bool:
        return bool(self.runs.to_finish or self.to_score)

    @property
    def changes_ledger(self) -> bool:
        if self.past.matrix is None or self.runs.to_finish or self.runs.to_carry or self.past.replaced:
            return True
        before = self.past.matrix.ledger
        if (before.baseline, before.stop_rule) != (self.ledger.baseline, self.ledger.stop_rule):
            return True
        return before.runs.keys() != self.ledger.runs.keys() or before.stale != self.ledger.stale


def make_plan(scenario: Scenario, request: LaunchRequest, may_fetch: bool) -> Plan:
    """Reads the archive and the repositories once, and decides.

    A launch calls it with the matrix locked, so the archive cannot change under the plan. The network is used only
    if it `may_fetch`, and there is something to measure or a branch to look at.
    """
    _refuse_mistakes(scenario)
    past = read_past(scenario, request)
    scenario = _resolve(scenario, request, past, may_fetch)
    runs = choose_runs(scenario, request, past)
    online = may_fetch and bool(runs.to_measure)
    kept = past.kept_arms(runs.to_carry)
    try:
        arms = pin(scenario, past.continued, online, kept)
    except Refusal:
        if online:  # What is wrong whatever the remote says is told first, since the user can mend it now.
            offline = pin(scenario, past.continued, online=False, kept=kept)
            decide(scenario, request, past, offline, CheckedTasks(scenario.tasks), runs)
        raise
    tasks = recall_checks(scenario, arms.values(), past.check_archives)
    return decide(scenario, request, past, arms, tasks, runs)


def baseline_in(scenario: Scenario, output: Path, may_fetch: bool = True) -> Baseline | None:
    """Tells how the baseline in a folder of matrices stands for a comparison that starts now. It spends nothing."""
    if not scenario.protocol.reference_repetitions:
        return None
    request = LaunchRequest(output, only=(scenario.reference,))
    past = read_past(scenario, request)
    resolved = _resolve(scenario, request, past, may_fetch)
    runs = choose_runs(resolved, request, past)
    arms = pin(resolved, past.continued, may_fetch, past.kept_arms(runs.to_carry))
    ledger = next_ledger(resolved, request, past, arms, runs.draft, runs.to_carry)
    return judge_baseline(resolved, request, past, ledger, arms, runs.to_carry)


def choose_runs(scenario: ResolvedScenario, request: LaunchRequest, past: Past) -> PlannedRuns:
    entries = planned_runs(scenario, request, past)
    declared = {arm.key for arm in scenario.arms}
    to_carry = past.to_carry(entries, declared, extend=request.mode is Mode.EXTEND)
    kept = past.recorded | to_carry
    cells = request.only or scenario.cells
    paid = {row.id for row in past.standing}
    draft = draft_ledger(scenario, request, past, entries, to_carry)
    uncontrolled = stops.what_voids_the_rule(draft, design_of(scenario), [*past.standing, *to_carry.values()])
    ends = {} if uncontrolled else {cell: stop.repetitions for cell, stop in draft.stops.items()}
    beyond = stops.runs_beyond(draft, ends)

    asked, to_finish, to_measure, spared = [], [], [], []
    for run, entry in entries.items():
        if entry.arm not in declared or entry.cell not in cells:
            continue
        asked.append(run)
        if run in kept:
            continue
        if run in paid:
            to_finish.append(run)
        elif run in beyond:
            spared.append(run)
        else:
            to_finish.append(run)
            to_measure.append(run)
    return PlannedRuns(draft, asked, kept, to_carry, to_finish, to_measure, frozenset(spared), uncontrolled)


def decide(
    scenario: ResolvedScenario,
    request: LaunchRequest,
    past: Past,
    arms: dict[str, Arm],
    tasks: CheckedTasks,
    runs: PlannedRuns,
) -> Plan:
    """Makes the plan, or refuses one that would mix two experiments. It opens no file and starts no process.

    `arms` are the scenario's, with the commits that the launch will measure.
    """
    ledger = next_ledger(scenario, request, past, arms, runs.draft, runs.to_carry)
    baseline = judge_baseline(scenario, request, past, ledger, arms, runs.to_carry)
    if baseline is None:
        refuse_undeclared_baseline(scenario, request, past)
    elif request.strict or runs.to_finish or runs.to_carry:
        refuse_void_baseline(scenario, request, past, baseline)
        refuse_outlived_cells(scenario, request, past, baseline)
        if runs.to_finish:
            refuse_changed_judges(scenario, baseline)
    for matrix in past.fixing_the_rule(ledger, runs.to_carry):
        guards.refuse_late_looks(scenario.protocol, matrix)
    if past.matrix:
        guards.refuse_changed_arms(scenario, request, arms, past.matrix, past.standing)
    if past.source:
        guards.refuse_changed_arms(scenario, request, arms, past.source, runs.to_carry.values())
    if request.strict or runs.to_finish:
        for matrix in past.continued:
            guards.refuse_other_conditions(scenario, request, ledger, matrix)
    plan = Plan(scenario, request, past, ledger, arms, tasks, runs, baseline)
    if past.replaced and runs.to_finish:
        guards.refuse_overwriting_in_vain(scenario.protocol, plan.spent_before)
    guards.refuse_masked_files(plan.arms_to_measure)
    guards.refuse_placeholders(plan.arms_to_measure)
    return plan


def with_its_checks(plan: Plan, spares: SpareSetUps) -> Plan:
    """Checks every task, or refuses. The runs and the ledger stay as decided: a check only bears on `to_score`."""
    request, matrices = plan.request, plan.past.check_archives
    tasks = complete_checks(
        plan.scenario, plan.tasks, plan.arms.values(), matrices, request.output, spares, request.progress
    )
    if plan.scenario.tests_validator:
        for task in tasks.values():
            for line in check_lines(task):
                note(line)
    return replace(plan, tasks=tasks)


def _refuse_mistakes(scenario: Scenario) -> None:
    """Makes the refusals that need the agents, which loading a scenario does not import."""
    refuse_unknown_agents(scenario)
    refuse_unknown_sellers(scenario.config)
    for arm in scenario.arms:
        with at(f'{scenario.path}: the cell "{arm.cell}"'):
            AGENTS[arm.settings.agent].check_arm(arm)
            guards.refuse_needing_calls(scenario, arm)
            guards.refuse_follow_ups(arm)
    for script in {arm.files.get(SCRIPT) for arm in scenario.arms if arm.settings.provider == SCRIPTED}:
        from trysquare.providers.scripted.script import load_script

        load_script(script)


def _resolve(declared: Scenario, request: LaunchRequest, past: Past, online: bool) -> ResolvedScenario:
    """Resolves the scenario, and makes the refusals that need all of its cells."""
    matrices = [matrix.path for matrix in past.continued]
    scenario = resolve(
        declared, online=online, matrices=matrices, reset=past.reset, baseline=past.baseline_arms
    )
    if scenario.cells_from_archive:
        cells = ", ".join(scenario.cells_from_archive)
        note(f"note: the source of {cells} is not at hand, so the archived agent files are used")
    guards.refuse_twins(scenario, request.only or scenario.cells)
    baseline_size = scenario.protocol.baseline_size(request.repetitions)
    if baseline_size:
        refuse_work_tree_as_baseline(scenario)
        cell_arms = len(scenario.arms) - len(scenario.tasks)
        refuse_too_many_runs(cell_arms * request.size(scenario) + len(scenario.tasks) * baseline_size, 1)
    else:
        refuse_too_many_runs(len(scenario.arms), request.size(scenario))
    for cell in request.only:
        if cell not in scenario.cells:
            raise Refusal(f'--only: "{cell}" is not a cell. {suggest(cell, scenario.cells)}')
    return scenario
