"""`stop_early` from the scenario to the gate, through kills, edits, re-scorings and merges."""

import os
import signal

import pytest

from tests.experiment.test_rebuild import as_advised, merge, share
from tests.lab import FOLLOW_THE_RULE, snapshot, wait_until
from trysquare import load

AT_THE_FIRST_LOOK = 8
"""With one task, a look needs four runs of each cell."""


@pytest.fixture
def gate(lab):
    """The reference always follows its rule, and `pr` never does, which the first look establishes."""
    lab.scenario["variants"] = {"base": {"context": "rule.md"}, "pr": {}}
    lab.scenario["validation"] = [{"mode": "checks", "checks": {"ruled": {"changed": "ruled.txt"}}}]
    lab.agent(f'[ "$(wc -l < {lab.root}/paid)" -gt 2 ] && echo y > late.txt; {FOLLOW_THE_RULE}')
    lab.scenario["protocol"] |= {"repetitions": 5, "concurrency": 1, "stop_early": True}
    lab.scenario["verdict"] |= {"better": "higher", "margin": 0.2}
    return lab


def decision(lab, status):
    return lab.cli("gate", lab.matrix, status=status)


def accept_all_but_the_first_repetition(lab):
    lab.scenario["validation"][0]["checks"]["ruled"]["changed"] = ["ruled.txt", "late.txt"]


def stops(lab):
    return {cell: stop["repetitions"] for cell, stop in lab.ledger.get("stops", {}).items()}


@pytest.mark.smoke
def test_a_stopped_matrix_is_complete_everywhere(gate):
    assert "A look stops pr after 4 repetitions of 5." in gate.run()
    assert gate.paid == AT_THE_FIRST_LOOK
    assert gate.matrix.name.endswith("_n5")
    assert gate.ledger["complete"]
    assert gate.ledger["format"] == 3
    assert "pr is worse than base" in decision(gate, 3)
    assert load(gate.matrix).withheld is None
    assert "pr: 4 done, 0 to do" in gate.cli("watch", gate.matrix)
    before = snapshot(gate.matrix)
    assert "0 runs to perform" in gate.run("--resume")
    assert snapshot(gate.matrix) == before
    gate.cli("parity", gate.matrix)


def test_doit_finds_a_stopped_matrix_up_to_date_and_goes_on_once_new_scores_undo_the_stop(gate):
    gate.doit("measure")
    assert "-- measure:s" in gate.doit("measure")
    accept_all_but_the_first_repetition(gate)
    assert "2 not run yet" in gate.replay("--rescore")
    assert gate.synthesis is None
    gate.doit("measure")
    assert gate.paid == 10
    assert stops(gate) == {"pr": 5}
    decision(gate, 4)


def test_a_resume_that_scores_again_and_undoes_the_stop_goes_on_at_once(gate):
    gate.run()
    accept_all_but_the_first_repetition(gate)
    assert "The new scores undo a stop" in gate.run("--resume")
    assert gate.paid == 10
    assert gate.synthesis


def test_the_rule_is_on_record_before_the_first_run_and_a_kill_changes_no_stop(gate):
    hang = f'[ "$(wc -l < {gate.root}/paid)" = 6 ] && touch {gate.root}/hung && sleep 600'
    gate.agent(f"cp -n {gate.output}/*_n5/state.json {gate.root}; {hang}; {FOLLOW_THE_RULE}")
    with gate.start() as launch:
        wait_until((gate.root / "hung").exists)
        os.killpg(launch.pid, signal.SIGKILL)
    assert '"levels"' in (gate.root / "state.json").read_text()
    gate.run("--resume", "--concurrency", 4)
    assert stops(gate) == {"pr": 4}
    assert '0/4 runs (0%) for "pr", against 4/4 runs (100%) for "base"' in decision(gate, 3)


def test_a_run_with_no_result_holds_its_look_until_a_resume(gate):
    gate.agent(f'[ "$(wc -l < {gate.root}/paid)" = 3 ] && exit 1; {FOLLOW_THE_RULE}')
    assert "1 produced nothing" in gate.run(status=1)
    assert gate.paid == AT_THE_FIRST_LOOK
    gate.run("--resume")
    assert gate.paid == AT_THE_FIRST_LOOK + 1
    decision(gate, 3)


def test_it_cannot_be_added_to_results_by_an_extension_either(gate):
    gate.scenario["protocol"] |= {"repetitions": 1, "stop_early": False}
    gate.run()
    assert gate.ledger["format"] == 2
    assert not any(b"stop_" in data for name, data in snapshot(gate.matrix).items() if name.endswith(".json"))
    gate.scenario["protocol"]["stop_early"] = True
    assert "declared before the first run" in gate.run("--resume", status=1)
    assert "declared before the first run" in gate.run("--extend", "--repetitions", 5, status=1)
    assert gate.paid == 2
    gate.run("--overwrite")
    assert stops(gate) == {"pr": 1}


def test_an_edit_can_be_undone_until_a_run_is_measured_under_it(gate):
    gate.run()
    declared = gate.synthesis
    gate.scenario["verdict"]["margin"] = 0.3
    assert "undo the change" in decision(gate, 1)
    assert "its error rate is not controlled" in gate.render(status=1)
    assert not gate.ledger["complete"]
    gate.scenario["verdict"]["margin"] = 0.2
    assert "0 runs to perform" in gate.run("--resume")
    assert gate.synthesis == declared

    gate.scenario["verdict"]["margin"] = 0.3
    assert "since verdict.margin was changed" in gate.run("--resume")
    assert gate.paid == 10
    assert "not controlled" in gate.synthesis
    gate.scenario["verdict"]["margin"] = 0.2
    gate.render()
    assert "not controlled" in decision(gate, 3)


def test_an_extension_is_a_fixed_design_and_says_so(gate):
    gate.run()
    assert "An extension cannot stop early" in gate.doit("measure", "repetitions=6", status=None)
    assert "since it was extended" in gate.run("--extend", "--repetitions", 6)
    assert gate.paid == 12
    assert "not controlled" in gate.synthesis


def test_a_lost_ledger_is_rebuilt_with_its_rule_and_its_stop(gate):
    gate.run()
    ledger, synthesis = gate.ledger, gate.synthesis
    (gate.matrix / "state.json").unlink()
    as_advised(gate.run("--resume", status=1))
    assert gate.ledger == ledger
    assert gate.synthesis == synthesis


def test_teammates_each_add_a_cell_and_the_merge_has_both_stops(gate):
    gate.run()
    mate = share(gate)
    mine, theirs = {"mine": {"context": "My RULE"}}, {"theirs": {"context": "Nothing"}}
    gate.scenario["variants"] |= mine
    mate.scenario["variants"] |= theirs
    gate.run("--resume")
    mate.run("--resume")
    merge(gate, mate)
    gate.scenario["variants"] |= theirs
    paid = gate.paid
    as_advised(gate.run("--resume", status=1))
    assert stops(gate) == {"pr": 4, "mine": 4, "theirs": 4}
    assert "0 runs to perform" in gate.run("--resume")
    assert gate.paid == paid
    assert "not controlled" not in decision(gate, 3)


def test_it_is_refused_with_a_form_and_with_nothing_to_decide(gate):
    gate.scenario["validation"].append({"mode": "form", "metrics": ["nice"], "rubric": "Is it nice?"})
    assert "a form is answered after the runs" in gate.run(status=1)
    gate.scenario["validation"].pop()
    gate.one_cell()
    assert "a look has nothing to decide" in gate.run(status=1)
    assert gate.paid == 0
