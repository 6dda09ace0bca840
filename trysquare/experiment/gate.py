"""Deciding on a matrix as it stands. It measures nothing, and writes nothing in the project."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trysquare.analysis.build import build_report
from trysquare.analysis.gate import Gate, decide
from trysquare.archive.commands import matrix_command
from trysquare.archive.locate import Origin
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal
from trysquare.experiment.staleness import check_scenario, find_scenario
from trysquare.render.decision import reasons
from trysquare.scenario.load import Scenario


def gate(
    path: Path,
    scenario: Scenario | Origin,
    cells: Sequence[str] = (),
    *,
    allow_undecided: bool = False,
    allow_simulated: bool = False,
) -> Gate:
    """Without `cells`, it decides on every declared cell."""
    matrix = Matrix.open(path)
    report = build_report(matrix)
    check = check_scenario(matrix, scenario)
    if report.margin is None:
        if check and check.objections:  # The scenario may have a margin that was never applied.
            details = [each.detail for each in check.objections if each.detail]
            raise Refusal("\n".join([reasons(check.objections), *details]))
        render = matrix_command("render", path, scenario=find_scenario(matrix, scenario))
        raise Refusal(
            f"{path} has no margin, so there is nothing to decide. In the scenario's [verdict], set better and "
            f'margin, such as better = "higher" and margin = 0.1, then run `{render}`.'
        )
    checked = replace(report, scenario_check=check)
    return decide(checked, cells, allow_undecided=allow_undecided, allow_simulated=allow_simulated)
