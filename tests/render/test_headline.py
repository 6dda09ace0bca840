"""The sentences that say what a matrix found, and the contrasts of a grid."""

import html
import re

import pytest

from tests.archives import row, rows_of
from tests.render.reports import report_of, runs
from trysquare.analysis import power
from trysquare.analysis.verdict import holm
from trysquare.render import data, headline, plots, tables
from trysquare.render.synthesis import published_files


def test_runs_that_all_agree_rule_nothing_out(tmp_path):
    report = report_of(tmp_path, rows_of({"base": runs(0, 10), "style": runs(0, 10)}))
    assert headline.finding(report) == (
        "Against base, style is inconclusive on ok, at +0 pts: any gap from -28.8 pts to +28.8 pts is still "
        "possible. About 26 more runs of each cell would settle a gap of 10 pts."
    )
    for content in published_files(report).values():
        assert not re.search(rb"rule[sd]? out|No effect", content)


def test_the_runs_that_it_asks_for_are_about_those_that_power_gives(tmp_path):
    finding = headline.finding(report_of(tmp_path, rows_of({"base": runs(4, 10), "new": runs(6, 10)})))
    more = int(re.search(r"About (\d+) more runs of each cell would settle a gap of 20 pts", finding)[1])
    assert power.of_rates(0.4, 0.2, power.Size(10 + more)) == pytest.approx(0.8, abs=0.05)


def test_with_nothing_established_the_finding_is_about_the_largest_gap(tmp_path):
    report = report_of(tmp_path, rows_of({"base": runs(5, 10), "same": runs(5, 10), "down": runs(3, 10)}))
    assert headline.finding(report).startswith("Against base, down is inconclusive on ok, at -20 pts")
    assert headline.finding(report).endswith("1 other cell is inconclusive too.")
    assert [line.split()[0] for line in headline.open_questions(report)] == ["same"]


def test_a_number_says_what_is_possible_in_its_own_unit(tmp_path):
    report = report_of(tmp_path, rows_of({"base": [3, 4, 5, 6, 7, 8], "new": [3, 5, 6, 7, 8, 9]}))
    assert re.search(
        r"at \+1: any gap from -3.3 to \+4.54 is still possible. About \d+ more", headline.finding(report)
    )


def test_an_established_gap_with_a_high_adjusted_p_says_so(tmp_path):
    weak = report_of(tmp_path, rows_of({"base": runs(4, 10), "new": runs(9, 10)}))
    assert re.search(
        r"raises ok by 50 pts .*, though its adjusted p of 0\.\d+ is over 0.05", headline.finding(weak)
    )
    strong = report_of(tmp_path, rows_of({"base": runs(0, 10), "new": runs(10, 10)}))
    assert "adjusted p" not in headline.finding(strong)


@pytest.mark.parametrize(
    ("loss", "warning"),
    [
        ({"metrics": {"ok": True, "built": False}}, "Validity removed runs unevenly (0 in base, 3 in new)"),
        ({"metrics": {"built": True}, "unjudged": {"ok": "why"}}, "left out unevenly (0 in base, 3 in new)"),
        ({"discarded_after_work": 1}, "discarded unevenly after real work (0 in base, 3 in new)"),
    ],
)
def test_an_uneven_loss_of_runs_is_said_beside_the_finding(tmp_path, loss, warning):
    def finding(losing):
        rows = [
            row(cell, number, ok=True, built=True) | (loss if cell in losing and number >= 7 else {})
            for cell in ("base", "new")
            for number in range(10)
        ]
        return headline.finding(report_of(tmp_path, rows, validity=["built"]))

    assert warning in finding(losing=["new"])
    assert "unevenly" not in finding(losing=["base", "new"])


@pytest.mark.smoke
def test_the_last_screen_has_the_criterion_first_and_ends_with_the_answer(lab):
    lines = lab.run().output.splitlines()
    assert any(re.match(r"\| cell +\| ruled +\| in ", line) for line in lines)
    assert any("* established" in line and "o inconclusive" in line for line in lines)
    assert lines[-5] == 'Cannot tell yet: the runs show no clear difference between "rule" and "base".'
    assert [line.split()[0] for line in lines[-4:]] == ["Result:", "Range:", "Cost:", "Next:"]
    finding = lab.json("verdicts.json")["finding"]
    assert finding in lab.synthesis
    assert finding in html.unescape((lab.matrix / "synthesis.html").read_text())


def test_a_grid_gives_the_effect_of_each_axis_at_each_setting_of_the_other(tmp_path):
    grid = {
        f"{model} / {rule}": {"model": model, "rule": rule}
        for model in ("small", "large")
        for rule in ("off", "on")
    }
    rows = rows_of(dict(zip(grid, [runs(1, 20), runs(17, 20), runs(16, 20), runs(18, 20)], strict=True)))
    report = report_of(tmp_path, rows, grid=grid)
    contrasts = data.verdicts(report)["contrasts"]
    assert [(each["axis"], each["with"], round(each["gap"], 2), each["state"]) for each in contrasts] == [
        ("model", {"rule": "off"}, 0.75, "established"),
        ("model", {"rule": "on"}, 0.05, "inconclusive"),
        ("rule", {"model": "small"}, 0.8, "established"),
        ("rule", {"model": "large"}, 0.1, "inconclusive"),
    ]
    assert [each["adjusted_p"] for each in contrasts] == holm([each["p"] for each in contrasts])
    assert tables.gap_table(report) == tables.gap_table(report_of(tmp_path, rows))


@pytest.mark.smoke
def test_a_scenario_s_axes_give_its_contrasts_less_the_excluded_cells(lab):
    del lab.scenario["variants"]
    lab.scenario["axes"] = {
        "model": ["m", "big", "odd"],
        "rule": ["off", "on"],
        "exclude": [{"model": "odd", "rule": "off"}],
    }
    lab.scenario["values"] = {
        "model": {"big": {"model": "big"}, "odd": {"model": "odd"}},
        "rule": {"on": {"context": "rule.md"}},
    }
    lab.scenario["verdict"]["reference"] = {"model": "m", "rule": "off"}
    lab.run()
    assert re.search(r"\| rule from off to on, with model big +\| \+100 pts o", lab.synthesis)
    assert "model from m to odd, with rule on" in lab.synthesis
    assert "with model odd" not in lab.synthesis
    lab.cli("site", lab.output, "--out", "public")
    assert "One axis at a time" in (lab.root / f"public/matrices/{lab.matrix.name}/index.html").read_text()


def test_the_forest_plot_draws_the_margin_against_the_gaps_still_possible(tmp_path):
    report = report_of(
        tmp_path, rows_of({"base": runs(10, 10), "new": runs(10, 10)}), better="higher", margin=0.1
    )
    plot = plots.forest(report, report.criterion)
    band, margin, zero = (
        float(re.search(rf'class="{kind}" x1="([\d.]+)%', plot)[1]) for kind in ("band", "margin", "zero")
    )
    assert (zero - margin) / (zero - band) == pytest.approx(10 / 28.8, abs=0.01)
    assert "The margin was set after results existed" in plot
    assert "margin" not in plots.forest(report, report.measures[0])
