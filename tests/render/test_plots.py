"""Where the plots put their marks."""

import re

import pytest

from tests.archives import rows_of
from tests.render.reports import on_tasks, report_of, two_cells
from trysquare.render import plots


def ticks(plot):
    return re.findall(r'y="15">([^<]*)</text>', plot)


@pytest.mark.parametrize(
    ("gap", "labels"),
    [
        (0, ["-1", "0", "+1"]),
        (-7, ["-8", "-6", "-4", "-2", "0"]),
        (2500, ["0", "+1k", "+2k", "+3k"]),
        (3e6, ["0", "+1M", "+2M", "+3M"]),
    ],
)
def test_an_axis_has_round_ticks_that_take_in_zero_and_the_gap(tmp_path, gap, labels):
    report = report_of(tmp_path, rows_of({"base": [10], "new": [10 + gap]}))
    assert ticks(plots.forest(report, report.criterion)) == labels


def test_each_run_is_a_dot_that_links_to_it_and_a_removed_one_is_marked(tmp_path):
    rows = two_cells()
    for row in rows:
        row["metrics"]["built"] = row is not rows[0]
    report = report_of(tmp_path, rows, validity=["built"])
    plot = plots.dots(report, report.costs[0], lambda run: run)
    assert sorted(re.findall(r'href="(\w+)"><circle', plot)) == sorted(row["id"] for row in rows)
    assert re.findall(r'href="(\w+)"><circle class="removed"', plot) == [rows[0]["id"]]


def test_the_heat_map_shades_each_task_by_its_gap_and_escapes_its_name(tmp_path):
    rows = on_tasks({"base": {"<a>": 0, "b": 2, "c": 2}, "new": {"<a>": 2, "b": 1, "c": 2}})
    plot = plots.heat_map(report_of(tmp_path, rows))
    tiles = re.findall(r'<td class="(\w+)" style="--shade: (\d+)%"', plot)
    assert tiles[1::2] == [("higher", "45"), ("lower", "28"), ("level", "0")]
    assert "&lt;a&gt;" in plot
    assert "c <small>tells nothing</small>" in plot
