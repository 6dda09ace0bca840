"""Each cell is drawn against one from which it differs in one thing."""

import re

import pytest

from tests.analysis.rule_matrices import followed, rule_report
from tests.render.reports import on_tasks, report_of
from trysquare.analysis.behaviour import read_behaviours
from trysquare.analysis.explanation import explain, opposite_of, task_outcomes
from trysquare.render import plots

RULE = {"context.md": "abc"}
SMALL = {"model": "small"}


def grid_of(folder, axes, **design):
    """The small model is far worse than the large one, and the rule lifts it on every task."""
    successes = {("large", "off"): 2, ("large", "on"): 2, ("small", "off"): 0, ("small", "on"): 1}
    grid, by_cell = {}, {}
    for (model, rule), true in successes.items():
        choice = {"model": model, "rule": rule}
        grid[f"{model} / {rule}"] = {axis: choice[axis] for axis in axes}
        by_cell[f"{model} / {rule}"] = dict.fromkeys("abcdefghijkl", true)
    return report_of(folder, on_tasks(by_cell), grid=grid, better="higher", **design)


def counterparts_in(report):
    return {cell: pairing.against for cell, pairing in report.pairings.items()}


@pytest.mark.parametrize("axes", [("model", "rule"), ("rule", "model")])
def test_a_rule_that_lifts_the_second_model_is_drawn_as_help_on_each_task(tmp_path, axes):
    report = grid_of(tmp_path, axes)
    assert report.pairings["small / on"].against == "small / off"
    assert report.pairings["small / off"].against == "large / off"
    drawn = plots.heat_map(report)
    assert "against small / off" in drawn
    assert drawn.count("▲ +50 pts") == 12
    assert "▼ -50 pts" not in drawn
    forest = plots.forest(report, report.criterion)
    assert re.search(r"small / on, against small / off<.*\+50 pts \*", forest)
    assert "-50 pts" not in forest


def test_the_gate_still_compares_each_cell_with_the_reference(tmp_path):
    report = grid_of(tmp_path, ("model", "rule"), margin=0.1)
    assert report.comparison("small / on").gap.estimate.value == -0.5
    assert plots.forest(report, report.criterion).count('class="margin"') == 2


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            {"rule": RULE, "small": SMALL, "both": SMALL | RULE},
            {"rule": "base", "small": "base", "both": "small"},
        ),
        ({"rule": RULE, "both": SMALL | RULE}, {"rule": "base", "both": "rule"}),
        ({"other": {"thinking": "high"}, "both": SMALL | RULE}, {"other": "base", "both": "base"}),
        (
            {"one": RULE, "two": {"context.md": "xyz", "agent_files/a.md": "1"}},
            {"one": "base", "two": "base"},
        ),
        (
            {"a": {"skills/a/SKILL.md": "1"}, "ab": {"skills/a/SKILL.md": "1", "skills/b/SKILL.md": "2"}},
            {"a": "base", "ab": "a"},
        ),
    ],
)
def test_cells_that_are_written_out_are_paired_by_what_reaches_the_agent(tmp_path, cells, expected):
    cells = {"base": {}} | cells
    report = rule_report(tmp_path, {"ok": [followed(2, 4)] * len(cells)}, cells=cells, texts={"ok": ""})
    assert counterparts_in(report) == expected


def test_why_and_the_runs_side_by_side_compare_a_cell_with_its_counterpart(tmp_path):
    report = grid_of(tmp_path, ("model", "rule"))
    explanations = explain(report, read_behaviours(report.matrix))
    assert {each.cell: each.reference for each in explanations} == counterparts_in(report)
    outcome = task_outcomes(report)[0]
    [pair] = [pair for pair in outcome.pairs if pair.cell == "small / on"]
    assert (pair.worse.cell, pair.better.cell) == ("small / off", "small / on")
    assert opposite_of(report, outcome, pair.better).cell == "small / off"
