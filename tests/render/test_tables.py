"""The tables of a report, and their notes."""

import re

from tests.archives import matrix_of, row, rows_of
from trysquare.analysis.build import build_report
from trysquare.analysis.report import scores_by_cell
from trysquare.render import data, synthesis, tables


def test_a_star_with_a_high_adjusted_p_is_named_and_an_open_question_says_what_is_possible(tmp_path):
    values = {
        "base": [False] * 6 + [True] * 4,
        "yes": [True] * 9 + [False],
        "maybe": [True] * 5 + [False] * 5,
    }
    text = synthesis.as_markdown(build_report(matrix_of(tmp_path, rows_of(values))))
    assert re.search(r"\+50 pts \* p=0\.\d{3}", text) and "[+10 pts, +80 pts]" in text
    assert "adjusted p over 0.05: yes on ok" in text
    assert (
        "maybe is inconclusive on ok, at +10 pts: any gap from -32.4 pts to +49.1 pts is still possible."
        in text
    )


def test_a_cell_emptied_by_validity_keeps_its_row_and_says_why(tmp_path):
    rows = [row(cell, n, ok=True, built=cell == "base") for cell in ("base", "broken") for n in range(4)]
    text = synthesis.as_markdown(build_report(matrix_of(tmp_path, rows, validity=["built"])))
    assert 'Validity leaves no run in broken: "built" removed 4' in text and re.search(
        r"\| broken \| 4/4 \| 0/4", text
    )


def test_one_cell_has_no_gap_table(tmp_path):
    text = synthesis.as_markdown(build_report(matrix_of(tmp_path, rows_of({"only": [True]}))))
    assert "## Costs" in text and "## Gaps" not in text


def test_a_missing_interval_names_its_measure_and_a_missing_price_is_no_zero(tmp_path):
    rows = rows_of({"base": [True] * 4, "other": [True, False, True, None]})
    rows[-1]["unjudged"] = {"ok": "it could not be told"}
    matrix = matrix_of(tmp_path, rows)
    assert "No interval for other (on ok)" in synthesis.as_markdown(build_report(matrix))
    assert {record["cost"] for record in data.run_records(matrix)} == {None}


def test_a_matrix_with_no_report_has_the_score_table_of_one_that_has(tmp_path):
    matrix = matrix_of(tmp_path, rows_of({"base": [True, False, True], "rule": [False]}))
    bare = tables.table_of_scores(scores_by_cell(matrix.rows.values(), matrix.cells, ["ok"]), ["ok"])
    assert bare == tables.score_table(build_report(matrix))
    assert [line[1].text for line in bare.rows] == ["2/3", "0/1"]
