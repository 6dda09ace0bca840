"""Deciding on a matrix as it stands. It measures nothing, writes nothing, and refuses what it cannot vouch for."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from trysquare.analysis.build import build_report
from trysquare.analysis.gate import Gate
from trysquare.archive import inputs
from trysquare.archive.commands import matrix_command, overwrite_flags, timeout_flag
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design
from trysquare.archive.snapshot import Snapshot
from trysquare.errors import Refusal, suggest
from trysquare.experiment.checks.checked import as_scored
from trysquare.experiment.planning.pins import pin
from trysquare.experiment.set_up.take import with_its_set_ups
from trysquare.render.notices import is_simulated
from trysquare.scenario.load import Scenario
from trysquare.scoring.rows import is_outdated

_VERDICT_KEYS = ("criterion", "reference", "validity", "draws", "seed", "over", "better", "margin")


def gate(
    path: Path,
    scenario: Scenario | None,
    cells: Sequence[str] = (),
    *,
    allow_undecided: bool = False,
    allow_simulated: bool = False,
) -> Gate:
    """Without `cells`, it decides on every declared cell. Without `scenario`, it cannot tell stale results."""
    matrix = Matrix.open(path)
    report = build_report(matrix)
    scenario = scenario and with_its_set_ups(scenario, online=False, matrices=[path])
    gated = _gated_cells(matrix, report.design, scenario, cells)
    if scenario and (changes := [*_changes(matrix, report.design, scenario, {report.reference, *gated})]):
        raise Refusal("\n  ".join([f"{path} is stale: it is not what {scenario.path} describes.", *changes]))
    if report.margin is None:
        render = matrix_command("render", path, scenario=scenario)
        raise Refusal(
            f"{path} has no margin, so there is nothing to decide. In the scenario's [verdict], set better and "
            f'margin, such as better = "higher" and margin = 0.1, then run `{render}`.'
        )
    if is_simulated(report.matrix) and not allow_simulated:
        raise Refusal(
            f"{path} is simulated: it tells nothing of a real model. To rehearse the gate, "
            "add `--allow simulated`, or `allow=simulated` with doit."
        )
    return Gate(
        report=report,
        comparisons=tuple(each for each in report.comparisons if each.cell in gated),
        allows_undecided=allow_undecided,
        folder=str(path),
        checked_against_scenario=scenario is not None,
    )


def _gated_cells(
    matrix: Matrix, design: Design, scenario: Scenario | None, asked: Sequence[str]
) -> Sequence[str]:
    declared = scenario.cells if scenario else [cell for cell in design.cells if cell in matrix.cells]
    candidates = [cell for cell in declared if cell != design.reference]
    for cell in asked:
        if cell == design.reference:
            raise Refusal(f'--cell: "{cell}" is the reference. Name a cell that is compared with it.')
        if cell not in candidates:
            raise Refusal(f'--cell: "{cell}" is not a declared cell. {suggest(cell, candidates)}')
    if not candidates:
        raise Refusal(
            f"{matrix.path} has no cell to compare with the reference. Declare one, and measure it."
        )
    return asked or candidates


def _changes(matrix: Matrix, design: Design, scenario: Scenario, cells: Collection[str]) -> Iterator[str]:
    """Each way in which the scenario has moved on since these cells were measured, with its fix."""
    yield from _changed_arms(Snapshot.of(matrix), scenario, cells)
    agent = scenario.agent
    if agent.version and (measured := matrix.ledger.agents.get(agent.name, agent.version)) != agent.version:
        overwrite = matrix_command("run", matrix.path, "--overwrite", scenario=scenario)
        yield f"agent.version was {measured}. `{overwrite}` measures {agent.version}."
    rows = [row for row in matrix.rows.values() if row.cell in cells and row.scored_by]
    checked = as_scored(scenario, matrix)
    for script in scenario.free_validators:
        if any(is_outdated(row, script, checked) for row in rows):
            rescore = matrix_command("replay", matrix.path, "--rescore", scenario=scenario)
            yield f"The {script.name} has changed. `{rescore}` scores again for free."
    for judge in inputs.changed_judges(matrix, scenario):
        rejudge = matrix_command("replay", matrix.path, "--rejudge", scenario=scenario)
        yield f"The {judge} has changed. `{rejudge}` pays for the new one."
    for form in inputs.changed_forms(matrix, scenario):
        yield f"The {form} has changed since it was answered. Restore its rubric and pieces."
    declared = inputs.design_of(scenario)
    for key in _VERDICT_KEYS:
        if getattr(declared, key) != getattr(design, key):
            render = matrix_command("render", matrix.path, scenario=scenario)
            yield f"verdict.{key} has changed. `{render}` applies it for free."


def _changed_arms(matrix: Snapshot, scenario: Scenario, cells: Collection[str]) -> Iterator[str]:
    unmeasured, changes = [], {}
    for key, arm in pin(scenario, [matrix], online=False).items():
        if key not in matrix.arms or key in matrix.ledger.stale:
            unmeasured += [key] if arm.cell in cells else []
        elif found := matrix.arms[key].changes_in(arm):
            changes[key] = (arm.cell, "; ".join(found))
    lines = [f'"{key}" has not been measured.' for key in unmeasured]
    lines += [f'"{key}": {change}.' for key, (cell, change) in changes.items() if cell in cells]
    if lines:
        # A launch is refused while any arm differs from its results, gated or not, so one command names them all.
        flags = [*timeout_flag(matrix.ledger), *(overwrite_flags(changes) or ["--resume"])]
        yield from lines
        yield f"`{matrix_command('run', matrix.path, *flags, scenario=scenario)}` measures what is out of date."
