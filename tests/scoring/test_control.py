"""A failure is the agent's only if its patch fails again, run alone, while the solution passes."""

import socket
import sys

import pytest

from tests.solved_lab import FIX, shell_lab

IS_FIXED = "grep -q 'a + b' calc.py"
HOLD_A_PORT = (
    "import socket, sys, time; s = socket.create_server(('127.0.0.1', int(sys.argv[1]))); time.sleep(0.5)"
)


def lab_whose_new_test(root, does, **files):
    return shell_lab(root, before=files, after={"tests/new.txt": f"adds {does} && {IS_FIXED}\n"})


def lab_with_a_fixed_port(root):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    return lab_whose_new_test(root, f"{sys.executable} -S port.py {port}", **{"port.py": HOLD_A_PORT})


def solved(lab):
    return [row["metrics"]["solved"] for row in lab.rows]


def test_a_service_that_only_the_new_test_needs_gives_no_score_while_it_is_down(root):
    lab = lab_whose_new_test(root, f"test ! -e {root}/down")
    lab.validate()
    (root / "down").touch()
    lab.run(status=1)
    assert lab.row()["state"] == "validator_failed"
    assert "the solution itself no longer passes here, in this cell: adds" in lab.row()["detail"]
    (root / "down").unlink()
    lab.run("--resume")
    assert solved(lab) == [True]
    assert lab.paid == 1


def test_a_control_from_before_a_failure_does_not_vouch_for_it(root):
    lab = lab_whose_new_test(root, f"test ! -e {root}/down")
    lab.scenario["protocol"] |= {"repetitions": 2, "concurrency": 1}
    lab.agent(f"if ! mkdir {root}/first; then {FIX}; touch {root}/down; fi")
    lab.run(status=1)
    assert [row["state"] for row in lab.rows] == ["valid", "validator_failed"]


def test_correct_patches_whose_tests_bind_one_port_are_all_solved(root):
    lab = lab_with_a_fixed_port(root)
    lab.scenario["protocol"] |= {"repetitions": 4, "concurrency": 4}
    lab.agent(f"{FIX}; until test $(wc -l < {root}/paid) = 4; do sleep 0.02; done")
    lab.run()
    assert solved(lab) == [True] * 4


def test_tasks_whose_tests_bind_one_port_pass_their_checks(root):
    lab = lab_with_a_fixed_port(root)
    lab.scenario["tasks"] = {"one": {}, "two": {"hidden": ["tests/"]}}
    assert lab.validate().output.count("2 required tests, 1 showing the fix") == 2


def test_tests_that_stall_once_are_solved_and_counted(root):
    lab = lab_whose_new_test(root, f"if rmdir {root}/stall; then sleep 600; fi")
    lab.scenario["validation"][0]["timeout"] = 3
    lab.validate()
    (root / "stall").mkdir()
    lab.run()
    assert solved(lab) == [True]
    assert lab.row()["passed_on_retry"] is True
    assert "passed only on a later try: 1 in base" in lab.synthesis
    lab.replay("--rescore")
    assert "passed_on_retry" not in lab.row()


@pytest.mark.parametrize("trouble", ["false", "kill -9 $$"])
def test_an_outage_that_ends_while_a_run_is_scored_does_not_fail_it(root, trouble):
    """It lasts for two runs of the tests."""
    lab = shell_lab(root)
    lab.task["prepare"] = [f"sh -c 'if rmdir {root}/one || rmdir {root}/two; then {trouble}; fi'"]
    lab.validate()
    (root / "one").mkdir()
    (root / "two").mkdir()
    lab.run()
    assert solved(lab) == [True]


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("kill -TERM $$", "killed by SIGTERM"),
        ("kill -KILL $$", "killed by SIGKILL"),
        ("echo Killed; exit 1", "lost a process to SIGKILL"),
    ],
)
def test_a_wrong_fix_that_always_kills_the_tests_is_not_solved(root, code, reason):
    lab = shell_lab(root, before={"app": ""})
    lab.task["test_command"] = "sh -c '. ./app; ./run.sh $0' {junit}"
    lab.agent(f"echo '{code}' > app")
    lab.run()
    assert solved(lab) == [False]
    assert reason in lab.row()["reasons"]["solved"]
    assert lab.synthesis


def test_what_a_patchs_tests_do_to_the_tree_does_not_reach_the_control(root):
    lab = shell_lab(root, before={"app": ""})
    lab.task["test_command"] = "sh -c '. ./app; ./run.sh $0' {junit}"
    lab.agent("echo 'echo exit 1 > run.sh' > app")
    lab.run()
    assert solved(lab) == [False]


@pytest.mark.parametrize(
    ("agent", "test_runs"),
    [(FIX, 3), ("true", 3 + 2), ("mktemp -p . > /dev/null", 3 * 3)],
    ids=["solved", "the same failure", "three failures"],
)
def test_the_cost_of_the_rule_in_test_runs_and_set_ups(root, agent, test_runs):
    lab = shell_lab(root)
    lab.write({"setup.sh": f"#!/bin/sh\necho >> {root}/set-ups\n"})
    lab.task |= {"setup": "setup.sh", "setup_once": False}
    lab.scenario["protocol"] |= {"repetitions": 3, "concurrency": 1}
    lab.count_test_runs()
    lab.agent(agent)
    lab.run()
    assert lab.trials == 3 + test_runs
    (root / "set-ups").write_text("")
    lab.replay("--rescore")
    assert len((root / "set-ups").read_text()) == 1 + 3


def test_doit_rescore_renews_the_scores_of_an_earlier_revision_for_free(root):
    lab = shell_lab(root)
    lab.agent(f"{FIX}; touch broken")
    lab.task["prepare"] = [f"sh -c 'test ! -e broken -o -e {root}/upgraded'"]
    dodo = (root / "dodo.py").read_text()
    (root / "dodo.py").write_text(
        f"import trysquare.scenario.task as rules\nrules.TESTS_REVISION = 1\n{dodo}"
    )
    lab.doit("measure", "rescore")
    assert solved(lab) == [False]
    (root / "upgraded").touch()
    (root / "dodo.py").write_text(dodo)
    assert "solved: 1 run changed" in lab.doit("rescore")
    assert solved(lab) == [True]
    assert lab.paid == 1
