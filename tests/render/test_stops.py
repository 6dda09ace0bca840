"""What each format says of a matrix that stops early, or that has a baseline."""

import csv
import io
import json
import re
from pathlib import Path

import pytest

from tests.render.stopped import MARGIN, all_but_one_in, always, never, one_in, stopped_matrix
from tests.site.archives import edit
from trysquare import load
from trysquare.analysis.build import build_report
from trysquare.analysis.gate import decide
from trysquare.archive import layout
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal
from trysquare.render import data, figures, gate, headline, plots, synthesis, tables

FOLDER = Path("results")
HARMLESS = {"main": always, "pr": always}
OVERSTATED = "a gap that stops a matrix early tends to be overstated"


def report_of(folder, cells, **settings):
    return build_report(Matrix.open(stopped_matrix(folder, cells, **settings)))


def everything_said(report):
    """The text of each format that a person reads, by name."""
    said = {
        "markdown": synthesis.as_markdown(report),
        "html": synthesis.as_html(report).replace("&#39;", "'"),
        "screen": synthesis.last_screen(report, FOLDER),
    }
    if report.design.has_a_gate:
        said["gate"] = gate.as_text(decide(report), FOLDER)
        said["comment"] = gate.as_markdown(decide(report), FOLDER)
    return said


@pytest.fixture(scope="module")
def harmless(tmp_path_factory):
    """It passes at the fifth look of twelve, with three runs beyond it."""
    return report_of(tmp_path_factory.mktemp("harmless"), HARMLESS, overrun=3, **MARGIN)


def test_every_format_gives_the_look_the_reason_the_savings_and_the_bias(harmless):
    for name, text in everything_said(harmless).items():
        assert "pr stopped at look 5 of 12, after 5 repetitions: it was established no worse." in text, name
        assert "Its intervals are at that look's level, 99.14%." in text, name
        assert "The looks saved 53 of the 96 planned runs." in text, name
        assert "The verdict leaves out 3 runs beyond the stop." in text, name
        assert OVERSTATED in text, name


def test_no_format_gives_the_level_of_a_fixed_design(tmp_path):
    cells = {"main": always, "same": always, "worse": never}
    report = report_of(tmp_path, cells, at_least={"delivered": 0.7}, **MARGIN)
    for name, text in everything_said(report).items():
        assert re.findall(r"(?<![\d.])95% interval", text) == [], name
    first, last = report.stops["worse"].look.confidence, report.stops["same"].look.confidence
    assert f"the {last.percent} to {first.percent} interval excludes zero" in synthesis.as_markdown(report)


def test_a_gate_on_one_cell_gives_that_cells_look_and_level_alone(tmp_path):
    report = report_of(tmp_path, {"main": always, "same": always, "bad": never}, **MARGIN)
    decided = decide(report, ["same"])
    comment = gate.as_markdown(decided, FOLDER)
    assert "(a 99.14% interval)" in comment
    assert "bad stopped at" not in comment
    assert "bad: 1 of 12" not in comment
    assert list(json.loads(gate.as_json(decided, FOLDER))["stop_early"]["cells"]) == ["same"]


@pytest.mark.parametrize(
    ("cells", "design", "why"),
    [
        ({"main": always, "pr": never}, MARGIN, "it was established worse."),
        (
            HARMLESS,
            MARGIN | {"at_least": {"ok": 0.6}},
            "it was established no worse and met every pass mark.",
        ),
        ({"only": always}, {"at_least": {"ok": 0.6}}, "it met every pass mark."),
        (
            {"main": never, "pr": never},
            MARGIN | {"at_least": {"ok": 0.9}},
            "a rate was established below its mark.",
        ),
        ({"main": one_in(3), "pr": one_in(3)}, MARGIN | {"margin": 0.02}, "it could hardly pass any more"),
        ({"main": never, "pr": always}, {}, "its gap on ok was established."),
        ({"main": one_in(3), "pr": one_in(3)}, {}, "a gap on ok could hardly be established any more"),
    ],
)
def test_each_reason_for_a_stop_has_its_words(tmp_path, cells, design, why):
    report = report_of(tmp_path, cells, provider="scripted", **design)
    assert f": {why}" in headline.stop_lines(report)[0]


def test_a_cell_that_reaches_its_last_look_saved_nothing_and_is_not_called_overstated(tmp_path):
    report = report_of(tmp_path, {"main": always, "pr": all_but_one_in(3)}, repetitions=2, **MARGIN)
    text = synthesis.as_markdown(report)
    assert "pr went on to its last look, 2 of 2, after 2 repetitions: no look decided it." in text
    assert "The looks saved none of the 16 planned runs." in text
    assert OVERSTATED not in text


def test_the_stop_of_a_refused_cell_does_not_read_as_a_decision(tmp_path):
    report = report_of(tmp_path, HARMLESS, provider="scripted", **MARGIN)
    comment = gate.as_markdown(decide(report, allow_simulated=False), FOLDER)
    assert "pr stopped at look 5 of 12, after 5 repetitions. " in comment
    assert "established no worse" not in comment


def test_a_bound_just_inside_the_margin_does_not_read_as_the_margin(tmp_path):
    report = report_of(tmp_path, {"main": always, "pr": all_but_one_in(23)}, **MARGIN)
    (comparison,) = report.comparisons
    assert figures.bound(comparison.bounds.low, "rate") == "-30 pts"
    text = gate.as_text(decide(report), FOLDER)
    assert re.search(r"a fall of up to 29\.9\d+ pts is still possible", text)
    assert "[-30 pts" not in text
    assert not re.search(r"(\[|from )-30 pts", synthesis.as_html(report))


def test_looks_at_a_number_show_that_the_first_have_no_interval(tmp_path):
    design = {"criterion": "out", "better": "lower", "margin": 400}
    report = report_of(tmp_path, HARMLESS, **design)
    (plot,) = plots.looks(report)
    assert "no interval yet" in plot
    assert "wholly to the left of the dashed margin of 400." in plot
    first, *_, last = tables.look_table(report, ["pr"]).rows
    assert first[-1].text == "-"
    assert last[-1].text == figures.bounds(report.comparisons[0].bounds, "count")


def test_runs_beyond_the_stop_are_in_the_spend_and_in_no_score(harmless):
    text = gate.as_text(decide(harmless), FOLDER)
    assert re.search(r"The 43 runs took .*\$21\.50", text)
    scores = tables.score_table(harmless)
    assert [row[1].text for row in scores.rows] == ["20/20", "20/20"]
    assert "This leaves out 3 runs beyond the stop." in scores.notes


def test_programs_get_the_looks_and_the_runs_beyond(harmless):
    record = data.verdicts(harmless)["stop_early"]
    assert json.loads(gate.as_json(decide(harmless), FOLDER))["stop_early"] == record
    assert (record["planned_runs"], record["saved_runs"], record["uncontrolled"]) == (96, 53, "")
    stop = record["cells"]["pr"]
    assert (stop["look"], stop["planned_looks"], stop["level"], stop["reason"]) == (5, 12, 0.9914, "passed")
    assert [look["low"] > -0.3 for look in stop["looks"]] == [False] * 4 + [True]
    runs = csv.DictReader(io.StringIO(data.runs_csv(harmless.matrix)))
    assert [run["id"] for run in runs if run["beyond_stop"] == "true"] == record["beyond"]
    assert len(record["beyond"]) == 3
    assert OVERSTATED in " ".join(load(harmless.matrix.path).warnings)


def test_an_edited_rule_is_said_in_the_heading_and_in_every_format(tmp_path):
    path = stopped_matrix(tmp_path, HARMLESS, overrun=96, **MARGIN)
    edit(path / layout.DESIGN, lambda design: design.update(margin=0.2))
    report = build_report(Matrix.open(path))
    said = everything_said(report)
    assert "No worse, with the error rate not controlled" in said["comment"].splitlines()[0]
    for name, text in said.items():
        assert "declared its looks, and then verdict.margin was changed" in text, name
        assert "stopped at look" not in text, name
    assert headline.finding(report).endswith("The error rate is not controlled.")
    assert data.verdicts(report)["stop_early"]["uncontrolled"] == "verdict.margin was changed"


def test_another_reference_says_that_it_is_not_controlled_and_what_it_leaves_out(harmless):
    text = synthesis.as_markdown(build_report(harmless.matrix, "pr"))
    assert "The error rate is not controlled." in text
    assert "The verdict leaves out 3 runs beyond the stop." in text


def test_a_baseline_has_both_dates_in_every_format_and_its_price_apart(tmp_path):
    report = report_of(tmp_path, HARMLESS, baseline=True, provider="scripted", **MARGIN)
    dates = "main is a baseline of 12 repetitions. It was measured on 2026-03-01; pr on 2026-03-20."
    for name, text in everything_said(report).items():
        assert dates in text, name
        assert "of the 48 planned runs" in text, name
    assert re.search(
        r"The baseline's 48 runs, measured once, took .*\$24\.00", gate.as_text(decide(report), FOLDER)
    )
    record = json.loads(gate.as_json(decide(report), FOLDER))["baseline"]
    assert record["measured"] == ["2026-03-01", "2026-03-01"]
    assert record["compared"] == {"pr": ["2026-03-20", "2026-03-20"]}
    assert record["spent"]["cost"] == 24
    with pytest.raises(Refusal, match=dates):
        gate.show(decide(report, allow_simulated=False), FOLDER, "text")


def test_a_baseline_without_looks_does_not_call_its_interval_drawn(tmp_path):
    path = stopped_matrix(tmp_path, HARMLESS, repetitions=2, overrun=8, baseline=True)
    edit(path / layout.LEDGER, lambda ledger: ledger.update(stop_rule=None, stops={}))
    report = build_report(Matrix.open(path))
    assert "That of ok is not drawn: against a baseline" in tables.interval_table(report).notes[0]
    assert "look" not in " ".join(headline.stop_lines(report))


def test_unequal_sides_lose_runs_unevenly_only_if_their_shares_differ(tmp_path):
    def cautions(folder, delivers):
        path = stopped_matrix(
            folder, HARMLESS, baseline=True, validity=["delivered"], delivers=delivers, **MARGIN
        )
        return " ".join(headline.cautions(build_report(Matrix.open(path))))

    assert "unevenly" not in cautions(tmp_path / "even", lambda row: row["task"] != "a")
    uneven = cautions(tmp_path / "uneven", lambda row: (row["cell"], row["repetition"]) != ("pr", 0))
    assert re.search(r"unevenly \(0 in the 48 runs of main, 4 in the \d+ runs of pr\)", uneven)


def test_the_plot_draws_each_look_where_its_bounds_lie(harmless):
    (plot,) = plots.looks(harmless)
    lows = [float(x) for x in re.findall(r'class="band" x1="([\d.]+)%"', plot)]
    (margin,) = {float(x) for x in re.findall(r'class="margin" x1="([\d.]+)%"', plot)}
    assert lows == sorted(lows)
    assert [low > margin for low in lows] == [False] * 4 + [True]


def test_many_looks_are_thinned_to_a_dozen_that_end_with_the_stop(tmp_path):
    report = report_of(tmp_path, HARMLESS, repetitions=40, tasks=(None,), **MARGIN)
    stop = report.stops["pr"]
    table = tables.look_table(report, ["pr"])
    assert len(stop.looks) > len(table.rows) == 12
    assert table.rows[-1][0].text == f"pr: {stop.look.number} of {stop.planned}"
    assert f"Of the {len(stop.looks)} looks at pr, 12 are here" in table.notes[-1]
    assert len(data.verdicts(report)["stop_early"]["cells"]["pr"]["looks"]) == len(stop.looks)


def test_a_cells_name_stays_text_in_the_plot_and_in_the_comment(tmp_path):
    report = report_of(tmp_path, {"main": always, "<b>@all": always}, at_least={"ok": 0.6}, **MARGIN)
    assert "<b>@all" not in synthesis.as_html(report)
    assert not re.search(r"(?<!`)@all|(?<!\\)<b", gate.as_markdown(decide(report), FOLDER))
