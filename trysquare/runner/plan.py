"""What a launch will do, decided before anything is spent or written."""

from dataclasses import dataclass
from pathlib import Path

from trysquare.agents.registry import AGENTS
from trysquare.archive import layout
from trysquare.archive.records import Ledger, Row
from trysquare.errors import Refusal, suggest
from trysquare.runner import guards
from trysquare.runner.ledger import next_ledger, planned_runs
from trysquare.runner.past import Past, find_past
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
    past: Past
    ledger: Ledger
    """The ledger as the launch starts it."""
    arms: dict[str, Arm]
    asked: list[str]
    """The runs that must be valid for the launch to succeed."""
    kept: dict[str, Row]
    """The results that stand, carried ones included."""
    to_carry: list[str]
    to_score: list[str]
    """Results whose scripts failed or changed, and cost nothing to score again."""

    @property
    def path(self) -> Path:
        return layout.matrix_path(self.request.output, self.scenario, self.ledger.repetitions)

    @property
    def to_finish(self) -> list[str]:
        return [run for run in self.asked if run not in self.kept]

    @property
    def to_measure(self) -> list[str]:
        """Of those to finish, the ones that have no result waiting to be scored."""
        paid = {row.id for row in self.past.standing}
        return [run for run in self.to_finish if run not in paid]

    @property
    def has_jobs(self) -> bool:
        return bool(self.to_finish or self.to_score)

    @property
    def changes_ledger(self) -> bool:
        before = self.past.matrix.ledger if self.past.matrix else None
        same = before and (before.runs.keys(), before.stale) == (self.ledger.runs.keys(), self.ledger.stale)
        return not same or bool(self.to_finish or self.to_carry or self.past.replaced)


def make_plan(scenario: Scenario, request: Request, online: bool) -> Plan:
    refuse_too_many_runs(len(scenario.arms), request.size(scenario))
    _check_agents(scenario)
    for cell in request.only:
        if cell not in scenario.cells:
            raise Refusal(f'--only: "{cell}" is not a cell. {suggest(cell, scenario.cells)}')
    past = find_past(scenario, request)
    arms = {arm.key: arm for arm in pin(scenario, past.binding, online)}
    runs = planned_runs(scenario, request.size(scenario), past)
    carried = past.to_carry(runs, arms, extend=request.mode == "extend")
    for matrix, results in ((past.matrix, past.standing), (past.source, list(carried.values()))):
        if matrix:
            guards.refuse_changed(scenario, request, matrix, arms, results)
    ledger, kept = next_ledger(scenario, request, past, arms, runs, carried), past.recorded() | carried
    cells = request.only or scenario.cells
    asked = [run for run, entry in runs.items() if entry.arm in arms and entry.cell in cells]
    measures = any(run not in kept for run in asked)
    if request.strict or measures:
        guards.refuse_other_conditions(scenario, request, past.binding, ledger)
    if past.replaced and measures:
        guards.refuse_overwrite_in_vain(scenario, (row for row in past.rows if row.arm not in past.reset))
    # A format-0 score has no digest. It is left alone until it would sit beside new ones.
    to_score = [
        run
        for run, row in kept.items()
        if any(is_outdated(row, each, scenario) for each in scenario.of_mode("script"))
        and (row.scored_by or row.state != "valid" or measures)
    ]
    return Plan(scenario, request, past, ledger, arms, asked, kept, [*carried], to_score)


def _check_agents(scenario: Scenario) -> None:
    for arm in scenario.arms:
        with at(f'{scenario.path}: the cell "{arm.cell}"'):
            AGENTS[arm.settings.agent].check_arm(arm)
    for script in {arm.files.get(SCRIPT) for arm in scenario.arms if arm.settings.provider == SCRIPTED}:
        from trysquare.agents.scripted.script import load_script

        load_script(script)
