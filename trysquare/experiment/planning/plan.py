"""The plan, decided from values alone."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.records import Ledger, Row
from trysquare.experiment.planning import guards
from trysquare.experiment.planning.ledger import next_ledger, planned_runs
from trysquare.experiment.planning.past import Past
from trysquare.experiment.request import LaunchRequest, Mode
from trysquare.scenario.arm import Arm
from trysquare.scenario.load import Scenario
from trysquare.scoring.rows import is_outdated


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
