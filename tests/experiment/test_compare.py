"""`trysquare compare`: two matrices side by side."""

import re

from tests.archives import matrix_of, row, rows_of
from tests.lab import REPORT, trysquare


def test_compare_names_differences_gives_no_verdict_and_refuses_other_commits(lab):
    lab.run()
    first = lab.matrix
    lab.write({"rule.md": "no longer"})
    lab.run("--repetitions", 2)
    done = trysquare("compare", first, lab.matrix)
    assert "repetitions: A 1, B 2" in done
    assert "rule, context.md" in done
    assert "median tokens" in done
    assert "| rule | ruled     | 1/1 | 0/2 |" in done
    assert "established" not in done
    lab.agent("", report=REPORT.replace('"turns": 1', '"turns": 1, "retries": 9'))
    lab.run("--repetitions", 2, "--overwrite")
    assert "Costs are set aside" in trysquare("compare", first, lab.matrix)
    lab.commit({"app.py": "moved"})
    lab.run("--repetitions", 3)
    assert "different starting commits" in trysquare("compare", first, lab.matrix, status=1)


def test_compare_gives_the_costs_of_the_report_on_several_tasks(tmp_path):
    tokens = {"small": 100, "middle": 200, "large": 9000}
    rows = [
        row("base", repetition, task, ok=True) | {"usage": {"input": spent, "output": 10, "turns": 1}}
        for task, spent in tokens.items()
        for repetition in range(2)
    ]
    matrix_of(tmp_path, rows)
    assert re.search(r"input +\| 3 100 +\| 3 100", trysquare("compare", tmp_path, tmp_path).output)


def test_compare_refuses_runs_that_two_versions_of_a_validator_scored(tmp_path):
    rows = rows_of({"base": [True, False]})
    matrix_of(tmp_path, [each | {"scored_by": {"script": each["id"]}} for each in rows])
    assert "different versions of the validator" in trysquare("compare", tmp_path, tmp_path, status=1)


def test_a_cell_or_a_metric_that_one_matrix_lacks_has_no_score_there(tmp_path):
    matrix_of(tmp_path / "a", rows_of({"base": [True, False]}))
    matrix_of(tmp_path / "b", rows_of({"base": [True], "rule": [False]}))
    said = trysquare("compare", tmp_path / "a", tmp_path / "b")
    assert "| base | ok     | 1/2 | 1/1 |" in said
    assert "| rule | ok     | -   | 0/1 |" in said
