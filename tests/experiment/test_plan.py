"""The plan: its runs, its ledger and its refusals as values, and that a launch decides it once."""

import shutil

import pytest

from tests.lab import write
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.errors import Refusal
from trysquare.experiment.planning import plan as planning
from trysquare.experiment.planning.past import Past
from trysquare.experiment.request import LaunchRequest, Mode
from trysquare.experiment.resolve import resolve
from trysquare.scenario.load import load_scenario

SCENARIO = """
task = { repo = "app", etalon = "v1", prompt = "Do it now" }
agent = { provider = "p", model = "m", thinking = "off" }
protocol = { repetitions = 2, timeout = 60 }
variants = { base = {}, rule = { context = "Follow the rule" } }
validation = [{ mode = "script", command = "score.py", metrics = ["ruled"] }]
verdict = { criterion = "ruled", reference = "base" }
"""


@pytest.fixture
def decide(tmp_path):
    """Decides a plan with no repository and no archive."""
    write(tmp_path, {"s.toml": SCENARIO, "score.py": "", "trysquare.toml": "repos = { app = 'repo' }"})
    scenario = resolve(load_scenario(tmp_path / "s.toml"), online=False)

    def decide(matrix=None, reset=(), source=None, commit="a" * 40, **asked):
        request = LaunchRequest(tmp_path, **asked)
        past = Past(matrix, [], frozenset(reset), source, [])
        arms = {arm.key: arm.with_settings(commit=commit) for arm in scenario.arms}
        runs = planning.choose_runs(scenario, request, past)
        return planning.decide(scenario, request, past, arms, scenario.tasks, runs)

    return decide


def measured(plan, *states, **ledger):
    """The plan's matrix, with its first runs in these states."""
    rows = {}
    for (run, entry), state in zip(plan.ledger.runs.items(), states, strict=False):
        rows[run] = Row(id=run, cell=entry.cell, repetition=entry.repetition, state=state)
    return Matrix(plan.path, plan.ledger.but(**ledger), rows)


def names(plan, runs):
    return [f"{plan.ledger.runs[run].cell}{plan.ledger.runs[run].repetition}" for run in runs]


def test_cells_are_interleaved(decide):
    plan = decide()
    assert names(plan, plan.runs.to_measure) == ["base0", "rule0", "base1", "rule1"]


def test_only_narrows_what_is_asked_and_not_the_ledger(decide):
    plan = decide(only=("rule",))
    assert names(plan, plan.runs.asked) == ["rule0", "rule1"]
    assert len(plan.ledger.runs) == 4


def test_a_result_is_never_measured_again_whatever_its_scores(decide):
    plan = decide(measured(decide(), "valid", "empty", "validator_failed"))
    assert names(plan, plan.runs.to_measure) == ["rule0", "rule1"]
    assert names(plan, plan.to_score) == ["base0", "base1"]


def test_an_overwrite_measures_its_cell_again_and_is_counted(decide):
    plan = decide(measured(decide(), *["valid"] * 4), reset={"rule"}, mode=Mode.OVERWRITE)
    assert names(plan, plan.runs.to_measure) == ["rule0", "rule1"]
    assert plan.ledger.relaunches == 1
    assert plan.ledger.reset == {"rule": 1}


def test_an_extension_carries_results_but_none_that_an_overwrite_replaced(decide):
    smaller = measured(decide(repetitions=1), "valid", "valid")
    plan = decide(source=smaller, mode=Mode.EXTEND)
    assert names(plan, plan.runs.to_carry) == ["base0", "rule0"]

    overwritten = measured(decide(), reset={"rule": 1})
    plan = decide(overwritten, source=smaller, mode=Mode.EXTEND)
    assert names(plan, plan.runs.to_carry) == ["base0"]


def test_only_a_cell_with_a_result_is_frozen(decide):
    decide(measured(decide(), "empty"), commit="b" * 40)
    with pytest.raises(Refusal, match='"base": '):
        decide(measured(decide(), "valid", "empty"), commit="b" * 40)


@pytest.mark.parametrize(
    ("before", "named"),
    [
        ({"timeout": 30}, "a timeout of 30 s"),
        ({"isolation": "bwrap"}, 'the isolation backend "bwrap"'),
        ({"toolchain": "path"}, 'with toolchain = "path"'),
        ({"network": "provider"}, 'network = "provider"'),
        ({"allow": ["pypi.org"]}, "allow = "),
    ],
)
def test_other_conditions_are_refused_while_runs_are_left(decide, before, named):
    with pytest.raises(Refusal, match=named):
        decide(measured(decide(), "valid", **before), strict=False)
    finished = decide(measured(decide(), *["valid"] * 4, **before), strict=False)
    assert not finished.has_jobs


def test_a_timeout_that_is_asked_for_keeps_the_earlier_one_on_record(decide):
    matrix = measured(decide(), "valid")
    assert decide(matrix).ledger.earlier_timeouts == []
    assert decide(matrix, timeout=90).ledger.earlier_timeouts == [60]


@pytest.mark.smoke
def test_a_launch_decides_once(lab, monkeypatch):
    decisions, decide = [], planning.decide
    monkeypatch.setattr(planning, "decide", lambda *parts: decisions.append(parts) or decide(*parts))
    lab.run()
    assert len(decisions) == 1


@pytest.fixture
def half_measured_by_url(lab):
    """The clone of the repository is gone, so only the remote can say what the tag is."""
    lab.config["repos"]["app"] = f"file://{lab.repo}"
    lab.run("--only", "base")
    shutil.rmtree(lab.workdir / "sources")
    return lab


def test_a_tag_that_moved_in_the_remote_is_refused_before_a_run_is_paid(half_measured_by_url):
    lab = half_measured_by_url
    lab.commit({"app.py": "moved"})
    assert "etalon commit was" in lab.run("--resume", status=1)
    assert lab.paid == 1


def test_a_changed_cell_is_named_before_a_remote_that_is_gone(half_measured_by_url):
    lab = half_measured_by_url
    shutil.rmtree(lab.repo)
    assert "cannot be read as a git repository" in lab.run("--resume", status=1)
    lab.write({"prompt.md": "Do more."})
    assert "prompt.md changed" in lab.run("--resume", status=1)
