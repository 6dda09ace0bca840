"""A run's folder is the truth, so a lost `measures.json` is derived again, and never from a part of the runs."""

import json
import shutil
from pathlib import Path

import pytest

from tests.lab import FOLLOW_THE_RULE, snapshot, trysquare, write
from trysquare.archive.files import Damaged, locked
from trysquare.archive.matrix import Matrix
from trysquare.archive.store import Store

RELEASED = Path(__file__).parents[1] / "released"


def without_measures(tmp_path, project="format-2"):
    """A released matrix that has lost its measures, and the rows that it had."""
    path = shutil.copytree(RELEASED / project / "s_v1_p_m_n2", tmp_path / "s_v1_p_m_n2")
    rows = Matrix.open(path).rows
    (path / "measures.json").unlink()
    return path, rows


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def first_row_file(matrix):
    return min(matrix.glob("runs/*/*/row.json"))


@pytest.mark.parametrize("project", ["format-2", "format-2-half-measured"])
def test_the_rows_are_read_from_the_folders_and_nothing_is_written(tmp_path, project):
    path, rows = without_measures(tmp_path, project)
    before = snapshot(path)
    assert list(Matrix.open(path).rows.items()) == list(rows.items())
    assert snapshot(path) == before


def test_the_next_writer_puts_back_the_same_bytes(tmp_path):
    path, _ = without_measures(tmp_path)
    with locked(path):
        Store(Matrix.open(path)).flush()
    assert snapshot(path) == snapshot(RELEASED / "format-2/s_v1_p_m_n2")


def test_a_format_that_kept_no_rows_in_its_folders_is_damaged(tmp_path):
    path, _ = without_measures(tmp_path, "format-1")
    with pytest.raises(Damaged, match="trysquare rebuild"):
        Matrix.read(path)


def test_rows_that_an_older_release_may_have_left_behind_are_not_trusted(tmp_path):
    path, _ = without_measures(tmp_path)
    edit(path / "state.json", format=1)
    with pytest.raises(Damaged, match="has no row for the run"):
        Matrix.read(path)


@pytest.mark.parametrize("state", ["valid", "empty"])
def test_one_run_without_its_row_is_damage_even_if_it_only_failed(tmp_path, state):
    path, _ = without_measures(tmp_path)
    own = first_row_file(path)
    runs = json.loads((path / "state.json").read_bytes())["runs"]
    runs[own.parent.name]["state"] = state
    edit(path / "state.json", runs=runs)
    own.unlink()
    with pytest.raises(Damaged, match="has no row for the run"):
        Matrix.read(path)


def test_a_failed_attempt_does_not_stand_for_a_result_that_the_ledger_lists(tmp_path):
    path, _ = without_measures(tmp_path)
    edit(first_row_file(path), state="empty")
    with pytest.raises(Damaged, match="has no row for the run"):
        Matrix.read(path)


def test_a_run_with_two_folders_is_damage(tmp_path):
    path, _ = without_measures(tmp_path)
    folder = first_row_file(path).parent
    shutil.copytree(folder, path / "runs/copy" / folder.name)
    with pytest.raises(Damaged):
        Matrix.read(path)


def test_a_row_that_an_overwrite_replaced_stays_void(tmp_path):
    path, rows = without_measures(tmp_path)
    runs = json.loads((path / "state.json").read_bytes())["runs"]
    replaced = [run for run, row in rows.items() if row.cell == "rule"]
    for run in replaced:
        runs[run]["state"] = "missing"
    edit(path / "state.json", runs=runs, reset={rows[replaced[0]].arm: 1}, relaunches=1)
    assert Matrix.open(path).rows.keys() == rows.keys() - set(replaced)


def test_a_row_of_an_overwrite_that_the_ledger_never_saw_is_damage(tmp_path):
    """Taken as it is, it would sit beside the runs that it replaced, and outlive the next overwrite."""
    path, _ = without_measures(tmp_path)
    edit(first_row_file(path), generation=1)
    with pytest.raises(Damaged, match="trysquare rebuild"):
        Matrix.open(path)


def test_a_run_that_the_ledger_never_saw_is_damage(tmp_path):
    """The ledger that went with it may have recorded another timeout, which the synthesis has to state."""
    path, _ = without_measures(tmp_path)
    runs = json.loads((path / "state.json").read_bytes())["runs"]
    runs[first_row_file(path).parent.name] |= {"state": "missing", "attempts": 0}
    edit(path / "state.json", runs=runs)
    with pytest.raises(Damaged, match="trysquare rebuild"):
        Matrix.open(path)


def test_a_run_that_was_on_its_way_to_the_ledger_is_kept(tmp_path):
    path, rows = without_measures(tmp_path)
    run = first_row_file(path).parent.name
    runs = json.loads((path / "state.json").read_bytes())["runs"]
    runs[run] |= {"state": "missing", "attempts": 0}
    edit(path / "state.json", runs=runs)
    write(path, {f".pending/{run}/done.json": rows[run].model_dump_json()})
    assert Matrix.open(path).rows == rows


def test_a_score_that_was_on_its_way_to_the_folder_prevails(tmp_path):
    path, rows = without_measures(tmp_path)
    run = first_row_file(path).parent.name
    rescored = rows[run].but(metrics={"noted": "later"})
    write(path, {f".pending/{run}/done.json": rescored.model_dump_json()})
    assert Matrix.open(path).rows[run].metrics == {"noted": "later"}


def test_the_folders_are_still_checked_against_their_rows(tmp_path):
    path, _ = without_measures(tmp_path)
    first_row_file(path).with_name("diff.patch").write_text("Another patch.")
    with pytest.raises(Damaged, match="not the one that was scored"):
        Matrix.open(path)


@pytest.mark.smoke
def test_a_resume_writes_the_measures_again_and_pays_for_nothing(lab):
    lab.run()
    before = snapshot(lab.matrix)
    (lab.matrix / "measures.json").unlink()
    assert "0 runs to perform" in lab.run("--resume")
    assert lab.paid == 2
    assert snapshot(lab.matrix) == before


def test_a_resume_keeps_the_results_and_the_failed_attempts_and_measures_the_rest(lab):
    lab.agent(f"if [ -e {lab.root}/down -a -e AGENTS.md ]; then exit 3; fi; {FOLLOW_THE_RULE}")
    (lab.root / "down").touch()
    lab.run(status=1)
    base = lab.row()
    (lab.root / "down").unlink()
    (lab.matrix / "measures.json").unlink()
    lab.run("--resume")
    assert lab.paid == 3
    assert lab.row() == base
    assert lab.row("rule")["attempts"] == 2


def test_an_extension_carries_the_runs_of_a_matrix_that_lost_its_measures(lab):
    lab.run()
    (lab.matrix / "measures.json").unlink()
    assert "2 runs to perform, of 4" in lab.run("--extend", "--repetitions", 2)


def test_an_overwrite_that_the_ledger_never_saw_is_stated_after_a_rebuild(lab):
    lab.run()
    ours = (lab.matrix / "state.json").read_bytes()
    lab.run("--overwrite")
    (lab.matrix / "state.json").write_bytes(ours)
    (lab.matrix / "measures.json").unlink()
    assert "trysquare rebuild" in lab.run("--resume", status=1)
    trysquare("rebuild", lab.matrix)
    assert "Results were overwritten 1 time." in lab.synthesis
    assert lab.paid == 4


def test_doit_run_writes_the_measures_again(lab):
    lab.doit("run")
    rows = lab.rows
    (lab.matrix / "measures.json").unlink()
    lab.doit("run")
    assert lab.rows == rows
    assert lab.paid == 2
