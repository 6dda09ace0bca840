"""A report is a value: every table and page comes from it, and none from the archive."""

import json
import shutil

import pytest

from tests.archives import matrix_of, row
from tests.lab import snapshot, write
from trysquare.analysis.build import build_report
from trysquare.analysis.report import Score, scores_by_cell
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.render import figures, synthesis
from trysquare.render.synthesis import published_files


@pytest.mark.smoke
def test_a_report_renders_every_file_after_its_folder_is_deleted(lab):
    lab.write({"hypothesis.md": "The rule is followed.\n"})
    lab.scenario["scenario"] = {"hypothesis": "hypothesis.md"}
    lab.run()
    write(lab.run_folder(), {"session/page.html": "A session."})
    lab.render()
    published = snapshot(lab.matrix)
    report = build_report(Matrix.open(lab.matrix))

    shutil.rmtree(lab.matrix)
    files = published_files(report)

    assert files.keys() == {"runs.csv", "verdicts.json", "synthesis.html", "synthesis.md"}
    assert files == {name: published[name] for name in files}
    assert b"The rule is followed." in files["synthesis.md"]
    assert b"session/page.html" in files["synthesis.html"]


def test_every_published_gap_bound_and_mark_is_reproduced(shared, tmp_path):
    expected = json.loads((shared / "real-2x3/expected.json").read_text())
    rows = json.loads((shared / "real-2x3/measures.json").read_text())
    settings = {key: expected[key] for key in ("criterion", "reference", "validity", "draws", "seed")}
    report = build_report(matrix_of(tmp_path, rows, **settings))
    assert len(report.gaps) == 25
    for found in report.gaps:
        want, got = expected["gaps"][found.cell][found.measure.name], found.estimate
        assert (got.value, got.low, got.high) == (want["gap"], want["low"], want["high"])
        assert figures.marked(found).startswith(want["shown"])
    for cell in report.cells:
        shown = {each.name: figures.level(cell.costs[each.name], each.unit) for each in report.costs}
        assert shown | {"n": len(cell.counted)} == expected["costs"][cell.name]


def test_unequal_counts_do_not_flip_the_sign_as_pooling_would(tmp_path):
    # On each task the cell does better, but validity leaves it mostly runs of the hard one.
    counts = {
        ("base", "easy"): (8, 10),
        ("base", "hard"): (0, 2),
        ("cell", "easy"): (2, 2),
        ("cell", "hard"): (2, 10),
    }
    rows = [
        row(cell, n, task, ok=n < x, kept=n < of)
        for (cell, task), (x, of) in counts.items()
        for n in range(10)
    ]
    report = build_report(matrix_of(tmp_path, rows, validity=["kept"]))
    assert report.gaps_on(report.criterion)[0].estimate.value == pytest.approx(0.2)
    assert "holds for these tasks" in (text := synthesis.as_markdown(report)) and "2/10 (+20 pts)" in text


def test_another_reference_is_rendered_beside_the_first_and_follows_a_rescore(lab):
    lab.run()
    main = lab.synthesis
    lab.render("--reference", "rule")
    assert "-100 pts" in (lab.matrix / "synthesis_ref-rule.md").read_text() and lab.synthesis == main
    lab.validator('return {"ruled": True, "delivered": True}')
    lab.replay("--rescore")
    assert "-100 pts" not in (lab.matrix / "synthesis_ref-rule.html").read_text()


def test_a_score_counts_the_valid_runs_that_were_judged_true_or_false():
    values = {"yes": True, "no": False, "unjudged": None, "number": 1}
    rows = [
        Row(id=run, cell="a", repetition=0, state="valid", metrics={"ok": ok}) for run, ok in values.items()
    ]
    rows.append(Row(id="failed", cell="a", repetition=0, state="validator_failed", metrics={"ok": True}))
    scores = scores_by_cell(rows, ["a", "empty"], ["ok"])
    assert scores["a"]["ok"] == Score(true=("yes",), judged=("yes", "no"))
    assert scores["a"]["ok"].rate == 0.5
    assert scores["empty"]["ok"].rate is None
