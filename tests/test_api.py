"""`trysquare.load`: a matrix for notebooks and scripts."""

import pytest

import trysquare
from tests.archives import matrix_of, rows_of


def test_a_notebook_gets_runs_as_records_and_verdicts_as_values(tmp_path):
    matrix_of(tmp_path, rows_of({"base": [False] * 5, "cell": [True] * 5}))
    results = trysquare.load(tmp_path)
    assert [(run["cell"], run["ok"], run["input"]) for run in results.runs[4:6]] == [
        ("base", False, 100),
        ("cell", True, 100),
    ]
    (verdict,) = [each for each in results.verdicts if each.established]
    assert (verdict.cell, verdict.measure, verdict.gap, verdict.low) == ("cell", "ok", 1.0, 1.0)
    assert trysquare.load(tmp_path, reference="cell").verdicts[-1].gap == -1.0
    with pytest.raises(trysquare.Refusal):
        trysquare.load(tmp_path / "nothing")


@pytest.mark.parametrize(
    ("values", "design", "reason"),
    [
        ([False, False], {"validity": ["ok"]}, "no run is left for a verdict"),
        ([True, "n/a"], {}, 'the criterion "ok" must be'),
    ],
)
def test_load_gives_the_runs_of_a_matrix_that_has_no_verdict(tmp_path, values, design, reason):
    matrix_of(tmp_path, rows_of({"base": values, "rule": values}), **design)
    results = trysquare.load(tmp_path)
    assert len(results.runs) == 4
    assert results.verdicts == ()
    assert reason in results.withheld
