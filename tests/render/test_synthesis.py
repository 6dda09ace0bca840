"""The synthesis, and the files of data that are published with it."""

import csv
import io

from tests.archives import matrix_of, row, rows_of
from tests.render.reports import report_of, runs, two_cells
from trysquare.analysis.build import build_report
from trysquare.analysis.verdict import Confidence
from trysquare.render import data, synthesis
from trysquare.render.tables import Table, TableEntry


def test_a_table_is_lined_up_and_its_text_escaped():
    table = Table("t", "T", ["cell", "n"], [[TableEntry("a | b"), TableEntry("1")]])
    assert synthesis.layout(table).splitlines() == [
        "| cell   | n   |",
        "| ------ | --- |",
        r"| a \| b | 1   |",
    ]


def test_a_bullet_starts_no_list_of_its_own():
    assert synthesis.bullets(["1. first", "# second"]).splitlines() == [r"- 1\. first", r"- \# second"]


def test_a_hypothesis_cannot_close_its_fence(tmp_path):
    matrix = matrix_of(tmp_path, two_cells())
    report = build_report(matrix.with_design(matrix.design, "````\n# Title"))
    assert "`````text\n````\n# Title\n`````\n" in synthesis.as_markdown(report)


def test_every_rendering_words_the_level_that_the_report_was_built_at(tmp_path):
    matrix = matrix_of(tmp_path, rows_of({"base": runs(4, 10), "new": runs(9, 10)}))
    report = build_report(matrix, confidence=Confidence(0.9))
    screen = synthesis.last_screen(report, tmp_path)
    for text in (synthesis.as_markdown(report), synthesis.as_html(report), screen):
        assert "90% interval" in text
        assert "95% interval" not in text
        assert "over 0.05" not in text


def test_another_reference_publishes_beside_the_scenarios_own(tmp_path):
    report = build_report(matrix_of(tmp_path, two_cells()), "new")
    names = ["runs.csv", "verdicts_ref-new.json", "synthesis_ref-new.html", "synthesis_ref-new.md"]
    assert list(synthesis.published_files(report)) == names


def test_the_verdicts_have_a_gate_only_with_a_margin(tmp_path):
    without = data.verdicts(report_of(tmp_path / "a", two_cells()))
    with_margin = data.verdicts(report_of(tmp_path / "b", two_cells(), better="higher", margin=0.1))
    assert without["claims"] == {}
    assert "gate" not in without
    assert with_margin["gate"]["cells"] == ["new"]
    assert with_margin["claims"]["new"]["decision"] == "undecided"


def test_a_spreadsheet_runs_no_formula_and_keeps_a_metric_named_like_a_column(tmp_path):
    matrix = matrix_of(tmp_path, [row("base", 0, ok=True, state=" =1+1", gain=-2)])
    (line,) = csv.DictReader(io.StringIO(data.runs_csv(matrix)))
    assert line["state"] == "valid"
    assert line["metric.state"] == "' =1+1"
    assert line["gain"] == "-2"
    assert line["cost"] == ""
