"""How gaps, and the facts about a matrix, are spelled."""

import pytest

from tests.archives import matrix_of, rows_of
from tests.render.reports import on_tasks, report_of, runs, two_cells
from trysquare.render import figures


@pytest.mark.parametrize(
    ("value", "unit", "signed", "shown"),
    [
        (0.35, "rate", False, "35%"),
        (0.35, "rate", True, "+35 pts"),
        (-0.004, "rate", True, "-0.4 pts"),
        (0, "count", True, "+0"),
        (12_345.6, "count", False, "12 346"),
        (-0.01234, "price", True, "-$0.0123"),
        (2.5, "price", True, "+$2.5"),
        (1.26, "seconds", False, "1.3"),
    ],
)
def test_a_number_has_its_sign_before_its_unit(value, unit, signed, shown):
    assert figures.number(value, unit, signed) == shown


@pytest.mark.parametrize(("true", "marked"), [(10, "+100 pts * p="), (1, "+10 pts o p=")])
def test_a_gap_is_marked_with_a_star_only_if_it_is_established(tmp_path, true, marked):
    report = report_of(tmp_path, rows_of({"base": runs(0, 10), "new": runs(true, 10)}))
    assert figures.marked(report.comparisons[0].gap).startswith(marked)


@pytest.mark.parametrize(
    ("emptied", "why"), [("base", "the reference has no run to compare"), ("new", "no run to compare")]
)
def test_a_missing_gap_names_the_side_that_has_no_run(tmp_path, emptied, why):
    rows = two_cells()
    for row in rows:
        row["metrics"]["built"] = row["cell"] != emptied
    report = report_of(tmp_path, rows, validity=["built"])
    assert figures.why_no_interval(report.comparisons[0].gap) == why


def test_the_facts_leave_out_what_the_archive_does_not_record(tmp_path):
    rows = two_cells()
    rows[0]["model_id"] = "m-2026"
    assert figures.facts(matrix_of(tmp_path / "m", rows)) == {
        "matrix": "m",
        "size": "2 cells x 2 repetitions",
        "etalon": "v1",
        "model": "p/m, answered by m-2026",
        "criterion": "ok",
        "resampling": "10000 draws, seed 20260729",
    }


def test_a_size_counts_tasks_where_they_have_names(tmp_path):
    matrix = matrix_of(tmp_path, on_tasks({"base": {"a": 1, "b": 1, "c": 1}}))
    assert figures.dimensions(matrix) == ["1 cell", "3 tasks", "2 repetitions"]
