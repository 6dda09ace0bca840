"""The check, as mining calls it: one task at a time, with a typed outcome."""

from tests.lab import git
from tests.solved_lab import FIXED, SolvedLab
from trysquare.experiment.task_checks import open_checker
from trysquare.scenario.load import load_scenario
from trysquare.scenario.schema import TaskTable
from trysquare.scenario.task import RejectionCause


def check_candidates(lab, **candidates):
    lab.save()
    tasks = {name: TaskTable(**keys) for name, keys in candidates.items()}
    scenario, outcomes = load_scenario(lab.path, tasks=tasks), {}
    with open_checker(scenario, lab.output) as checker:
        checker.work(list(tasks), lambda name: outcomes.update({name: checker.check(name)}), at_once=2)
    return outcomes


def test_each_candidate_gets_its_own_outcome(tmp_path):
    lab = SolvedLab(tmp_path)
    lab.record({"calc.py": f"# A comment.\n{FIXED}"}, "v3")
    lab.write({"broken.sh": "#!/bin/sh\necho no network >&2; exit 3\n"})
    outcomes = check_candidates(
        lab,
        good=dict(etalon=git(lab.repo, "rev-parse", "v1"), solution=lab.solution),
        comment=dict(etalon="v2", solution="v3"),
        swapped=dict(etalon="v2", solution="v1"),
        unbuilt=dict(setup="broken.sh"),
        silent=dict(test_command="true {junit}"),
    )
    good = outcomes.pop("good")
    assert good.show_the_fix == ("tests.test_new::test_add", "tests.test_new::test_add_one")
    assert good.passed_before == {"tests.test_old::test_double"}
    assert good.hidden == ("tests/test_new.py",)
    assert {name: each.cause for name, each in outcomes.items()} == {
        "comment": RejectionCause.NOTHING_FIXED,
        "swapped": RejectionCause.BAD_SOLUTION,
        "unbuilt": RejectionCause.SETUP_FAILED,
        "silent": RejectionCause.NO_REPORT,
    }
    assert "3 passed" in outcomes["comment"].output


def test_a_check_costs_one_setup_and_three_test_runs_and_is_kept_whatever_the_name(tmp_path):
    lab = SolvedLab(tmp_path)
    lab.count_test_runs()
    lab.write({"setup.sh": f"#!/bin/sh\necho >> {tmp_path}/setups\n"})
    lab.task["setup"] = "setup.sh"
    first, second = check_candidates(lab, one={}), check_candidates(lab, other={})
    assert first["one"] == second["other"]
    assert lab.trials == 3
    assert (tmp_path / "setups").read_text() == "\n"
