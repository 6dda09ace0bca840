"""The sentences that say what a matrix found, the contrasts of a grid, and the size that a margin takes."""

import html
import re

import pytest

from tests.archives import matrix_of, row, rows_of
from tests.lab import trysquare
from trysquare.analysis import power
from trysquare.analysis.build import build_report
from trysquare.analysis.verdict import holm
from trysquare.render import data, headline, plots, tables
from trysquare.render.synthesis import last_screen, published_files


def runs(true, of):
    return [True] * true + [False] * (of - true)


def report_of(tmp_path, rows, **design):
    return build_report(matrix_of(tmp_path, rows, **design))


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


def test_the_last_screen_has_the_criterion_first_and_ends_with_the_finding_that_every_page_has(lab):
    lines = lab.run().output.splitlines()
    assert any(re.match(r"\| cell +\| ruled +\| in ", line) for line in lines)
    assert any("* established" in line and "o inconclusive" in line for line in lines)
    finding = lines[-1]
    assert finding == lab.json("verdicts.json")["finding"]
    assert finding in lab.synthesis
    lab.cli("site", lab.output, "--out", "public")
    for page in (lab.matrix / "synthesis.html", lab.root / f"public/matrices/{lab.matrix.name}/index.html"):
        assert finding in html.unescape(page.read_text())


def test_with_a_margin_the_last_screen_ends_with_the_decisions_alone(tmp_path):
    rows = rows_of({"base": runs(40, 40), "same": runs(40, 40), "down": runs(10, 40)})
    report = report_of(tmp_path, rows, better="higher", margin=0.1)
    blocks = last_screen(report, tmp_path).split("\n\n")
    assert headline.finding(report) in blocks
    assert blocks[-1].splitlines() == headline.decision_lines(report)
    assert not any("same is inconclusive" in block for block in blocks)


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


def test_power_gives_the_size_at_which_a_harmless_change_passes():
    said = trysquare("power", "--baseline", 1, "--margin", 0.1)
    assert "a chance of 0% at 10 repetitions of 1 task; 80% takes about 36 repetitions of 1 task" in said
    assert "or 10 repetitions of 4 tasks" in said
    over_tasks = trysquare("power", "--baseline", 1, "--margin", 0.1, "--tasks", 12, "--over", "tasks")
    assert "80% takes about 10 repetitions of 38 tasks\n" in over_tasks


def test_the_plan_has_the_line_of_power(lab):
    lab.scenario["verdict"] |= {"better": "higher", "margin": 0.2}
    line = trysquare("power", "--margin", 0.2, "--repetitions", 1).output
    assert f"margin: {line}" in lab.run("--dry-run")


def test_a_pilot_sizes_the_margin_of_a_number(tmp_path):
    matrix_of(tmp_path, rows_of({"base": [4, 5, 6, 7, 8, 9, 12]}))
    said = trysquare("power", "--from", tmp_path, "--margin", 3)
    assert re.search(
        r"With ok at 7, a harmless change passes a margin of 3 .* 80% takes about \d+ rep", said.output
    )


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--margin", 10], 1, "For 10 points give 0.1"),
        (["--margin", "nan"], 2, "nan"),
        (["--margin", 0.1, "--effect", 0.2], 2, "not both"),
        (["--baseline", 0.3, "--effect", 0.2, "--tasks", 3], 2, "go with --margin"),
    ],
)
def test_power_refuses_what_it_cannot_size(flags, status, message):
    assert message in trysquare("power", *flags, status=status)


@pytest.mark.parametrize(("true", "warned"), [(0, True), (5, False), (10, True)])
def test_a_pilot_whose_runs_all_ended_alike_also_gives_the_size_at_the_hardest_rate(tmp_path, true, warned):
    matrix_of(tmp_path, rows_of({"base": runs(true, 10)}))
    hardest = trysquare("power", "--margin", 0.2).output.strip()
    assert (hardest in trysquare("power", "--from", tmp_path, "--margin", 0.2).output) is warned
