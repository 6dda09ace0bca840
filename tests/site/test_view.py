"""What the site may show of a matrix in each of its states, with no site built."""

import pytest

from tests.site.archives import cut_short, edit, make_matrix, put
from trysquare.archive import layout
from trysquare.archive.records import AttemptRecord, Row
from trysquare.errors import Refusal
from trysquare.site.changes import changes
from trysquare.site.matrix_pages import downloads
from trysquare.site.session_pages import AttemptView
from trysquare.site.view import MatrixView


def offered(view):
    return [name for name, _ in downloads(view)]


def test_a_complete_matrix_has_its_verdict_and_all_its_data(tmp_path):
    view = MatrixView.open(make_matrix(tmp_path, repetitions=1))
    assert view.state == "complete"
    assert offered(view) == ["verdicts.json", "synthesis.md", "runs.csv", "measures.json", "state.json"]


def test_an_incomplete_matrix_shows_no_score_and_offers_no_data(tmp_path):
    cut_short(path := make_matrix(tmp_path, repetitions=1))
    view = MatrixView.open(path)
    assert (view.state, view.scored) == ("incomplete", False)
    assert list(view.failures) == [("produced nothing", "429: slow down")]
    assert offered(view) == []


def test_a_matrix_with_no_verdict_settings_has_scores_and_no_synthesis(tmp_path):
    path = make_matrix(tmp_path, repetitions=2)
    (path / layout.DESIGN).unlink()
    view = MatrixView.open(path)
    assert view.state == "no verdict"
    assert [row[1].text for row in view.bare_scores.rows] == ["0/2", "2/2", "0/2"]
    assert offered(view) == ["runs.csv", "measures.json", "state.json"]


def test_a_blind_matrix_shows_no_id_session_or_name_of_a_cell(tmp_path):
    cut_short(path := make_matrix(tmp_path, repetitions=1, form=["good"]), "no database in /work/base")
    view = MatrixView.open(path)
    assert {row.id for row in view.rows}.isdisjoint(view.matrix.rows)
    assert {view.id_of(row) for row in view.rows} == set(view.matrix.rows)
    assert view.sessions == {}
    assert list(view.failures) == [("produced nothing", "no database in /work/…")]


def test_settings_that_give_no_verdict_are_explained(tmp_path):
    path = make_matrix(tmp_path, repetitions=1)
    edit(path / layout.DESIGN, lambda design: design.update(reference="gone"))
    assert MatrixView.open(path).reason.startswith('There is no verdict: the reference "gone" is not a cell')


def test_a_file_that_cannot_be_read_is_damage_and_no_matter_of_figures(tmp_path):
    path = make_matrix(tmp_path, repetitions=1)
    put(path / layout.HYPOTHESIS, b"\xff")
    with pytest.raises(Refusal, match="is not UTF-8"):
        MatrixView.open(path)


def test_a_change_names_its_tasks_only_if_it_differs_between_them(tmp_path):
    path = make_matrix(tmp_path, repetitions=1, tasks=("a", "b"))
    put(path / layout.arm_folder("same", "b") / "prompt.md", "Do it well.\n")
    matrix = MatrixView.open(path).matrix
    assert [change.tasks for change in changes(matrix, "rule", "base")] == [[]]
    on_a, on_b = changes(matrix, "same", "base")
    assert (on_a.tasks, on_a.names) == (["a"], ["AGENTS.md"])
    assert (on_b.tasks, on_b.names) == (["b"], ["AGENTS.md", "prompt.md"])


def test_a_session_says_how_it_ended_and_whether_it_was_kept(tmp_path):
    row = Row(id="r", cell="base", repetition=0, state="valid", ended="finished", attempts=2)
    timed_out = AttemptRecord(session="1.jsonl", ended="timeout", duration=30)
    assert AttemptView(row, 1, tmp_path, timed_out, total=2).notices == [
        "This session timed out after 30 s.",
        "Attempt 1 of 2 was discarded, and the run was tried again. It used 0 tokens.",
    ]
    assert AttemptView(row, 2, tmp_path, None, total=2).notices == [
        "This run took 2 attempts, and only the last is scored."
    ]
