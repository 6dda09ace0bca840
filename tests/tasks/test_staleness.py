"""What doit compares to tell whether a task has anything to do."""

import json
from types import SimpleNamespace

import pytest

from trysquare.tasks.staleness import Unchanged, UnchangedSinceStart, runs_state


def write_matrix(folder, *states, indent=2):
    runs = {
        f"{number:08}": {"cell": "base", "repetition": number, "state": state}
        for number, state in enumerate(states)
    }
    names = dict.fromkeys(["scenario", "etalon", "provider", "model"], "x")
    ledger = {**names, "repetitions": len(runs), "complete": set(states) == {"valid"}, "runs": runs}
    (folder / "state.json").write_text(json.dumps(ledger, indent=indent))
    (folder / "measures.json").write_text("[]")
    return runs_state(folder)


def test_a_run_that_is_no_longer_valid_changes_the_state(tmp_path):
    assert write_matrix(tmp_path, "valid", "valid") != write_matrix(tmp_path, "valid", "empty")


def test_the_layout_of_the_ledger_does_not(tmp_path):
    assert write_matrix(tmp_path, "valid") == write_matrix(tmp_path, "valid", indent=None)


def test_a_ledger_that_cannot_be_read_changes_the_state_and_is_no_error(tmp_path):
    before = write_matrix(tmp_path, "valid")
    ledger = tmp_path / "state.json"
    ledger.write_text("<<<<<<< HEAD\n" + ledger.read_text())
    assert runs_state(tmp_path) != before


@pytest.mark.parametrize(("kind", "is_up_to_date"), [(Unchanged, True), (UnchangedSinceStart, False)])
def test_a_change_made_while_the_task_runs(kind, is_up_to_date):
    value, task = ["before"], SimpleNamespace(value_savers=[])
    check = kind("the value", lambda: value)
    assert not check(task, {})
    value[0] = "after"
    assert check(task, task.value_savers[0]()) is is_up_to_date
