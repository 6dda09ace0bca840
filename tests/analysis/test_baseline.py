"""The report and the gate of a matrix that has a baseline."""

import pytest

from tests.archives import matrix_of, rows_of
from trysquare.analysis.bounds import bounds_of_gap
from trysquare.analysis.build import Withheld, build_report
from trysquare.analysis.comparison import Decision
from trysquare.analysis.gate import decide
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import ArmRecord, BaselineRecord
from trysquare.scenario.arm import Settings

MARGIN = {"better": "higher", "margin": 0.2}
MARCH, APRIL = "2026-03-01T10:00:00+00:00", "2026-04-01T10:00:00+00:00"


def with_a_baseline(folder, base=None, new=None, rows=None, **design):
    """Forty runs of the baseline and twenty of the cell, with these fields."""
    rows = rows or rows_of({"base": [True] * 40, "new": [True] * 20})
    for row in rows:
        row |= {"launched": MARCH, "duration": 10 if row["cell"] == "base" else 20}
        row |= {"baseline": True} | (base or {}) if row["cell"] == "base" else new or {}
    matrix = matrix_of(folder, rows, **MARGIN, **design)
    record = BaselineRecord(cell="base", repetitions=40, days=30)
    return Matrix(folder, matrix.ledger.but(repetitions=20, baseline=record), matrix.rows)


def test_the_margin_rests_on_the_share_bound_only_against_a_baseline(tmp_path):
    rows = []
    for task, solved in (("easy", 0.9), ("hard", 0.1)):
        for row in rows_of({"base": [False] * 40, "new": [False] * 10}):
            is_solved = row["repetition"] % 10 < solved * 10
            rows.append(row | {"id": row["id"] + task, "task": task, "metrics": {"ok": is_solved}})
    plain = build_report(matrix_of(tmp_path / "plain", rows, **MARGIN)).comparison("new")
    found = build_report(with_a_baseline(tmp_path, rows=rows)).comparison("new")
    assert found.bounds == bounds_of_gap(
        *found.sides, "mean", "runs", found.gap.confidence, against_baseline=True
    )
    assert found.bounds != plain.bounds


@pytest.mark.parametrize(("reference", "sign"), [("base", 1), ("new", -1)])
@pytest.mark.parametrize(("solved", "is_established"), [(32, False), (8, True)])
def test_a_few_runs_that_agree_are_no_gap_to_a_baseline_that_sometimes_fails(
    tmp_path, reference, sign, solved, is_established
):
    rows = rows_of({"base": [True] * solved + [False] * (40 - solved), "new": [True] * 4})
    report = build_report(with_a_baseline(tmp_path, rows=rows), reference)
    (gap,) = [gap for gap in report.gaps if gap.measure.name == "ok"]
    assert gap.estimate.value == pytest.approx(sign * (1 - solved / 40))
    assert gap.estimate.low < gap.estimate.value < gap.estimate.high
    assert gap.established == is_established
    assert (gap.estimate.p < 0.05) == is_established


@pytest.mark.parametrize("reference", ["base", "new"])
def test_a_gap_in_duration_is_never_established(tmp_path, reference):
    report = build_report(with_a_baseline(tmp_path), reference)
    (gap,) = [gap for gap in report.gaps if gap.measure.name == "duration"]
    assert abs(gap.estimate.value) == 10
    assert not gap.established
    assert "another time" in gap.estimate.reason


@pytest.mark.parametrize(
    ("base", "new", "decision", "fix"),
    [
        (MARCH, "2026-03-31T10:00:00+00:00", Decision.NO_WORSE, ""),
        (MARCH, APRIL, Decision.REFUSED, "Measure base again, with `--overwrite base`."),
        (APRIL, MARCH, Decision.REFUSED, "Measure new again, with `--overwrite new`."),
    ],
)
def test_the_gate_refuses_sides_that_started_too_far_apart(tmp_path, base, new, decision, fix):
    gate = decide(build_report(with_a_baseline(tmp_path, {"launched": base}, {"launched": new})))
    assert gate.decision is decision
    assert "".join(objection.fix for objection in gate.objections) == fix


@pytest.mark.parametrize(("declared", "decision"), [("m", Decision.REFUSED), ("other", Decision.NO_WORSE)])
def test_the_gate_refuses_when_another_model_answers_to_the_same_name(tmp_path, declared, decision):
    matrix = with_a_baseline(tmp_path, {"model_id": "m-march"}, {"model_id": "m-april"})
    for cell, model in (("base", "m"), ("new", declared)):
        settings = Settings(repo="app", etalon="v1", provider="p", model=model, thinking="off")
        matrix.arms[cell] = ArmRecord(cell=cell, settings=settings, parts={}, files=[])
    assert decide(build_report(matrix)).decision is decision


def test_a_merge_cannot_put_a_cells_run_in_the_baseline(tmp_path):
    matrix = with_a_baseline(tmp_path)
    run = matrix.baseline_rows[-1].id
    matrix.rows[run] = matrix.rows[run].but(baseline=False)
    with pytest.raises(Withheld, match=f"The run {run} .* was measured as a cell's"):
        build_report(matrix)
