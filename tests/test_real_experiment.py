"""The one experiment on a real model, which is committed in `experiments/`."""

import shutil
from pathlib import Path

import pytest

from tests.conftest import program
from tests.lab import snapshot, trysquare
from trysquare import load
from trysquare.analysis.build import build_report
from trysquare.archive.matrix import Matrix
from trysquare.render import answer
from trysquare.scenario.load import load_scenario

EXPERIMENTS = Path(__file__).parents[1] / "experiments"
MATRIX = "smollm2_v1_local_smollm2-1.7b-q4_n5"


def test_it_is_whole_and_small():
    runs = load(EXPERIMENTS / MATRIX).runs
    assert len(runs) == 40
    assert sum(run["licence"] is True for run in runs) == 6
    assert sum(run["licence_first"] is True for run in runs) == 1
    assert sum(map(len, snapshot(EXPERIMENTS / MATRIX).values())) < 3_000_000


def test_its_answer_names_the_criterion_that_is_no_rule():
    said = answer.as_text(answer.of_report(build_report(Matrix.open(EXPERIMENTS / MATRIX))))
    assert "4 of 5 rules are not followed" in said
    assert '"with" is better than "without": "licence" in 6/19 runs' in said


def test_the_demo_measures_nothing_but_the_scripted_provider():
    providers = {load_scenario(path).agent.provider for path in EXPERIMENTS.glob("scenarios/*.toml")}
    assert providers == {"scripted"}


@pytest.mark.slow
def test_its_figures_follow_from_its_runs(tmp_path):
    program("bwrap")
    for name in (MATRIX, "smollm2"):
        shutil.copytree(EXPERIMENTS / name, tmp_path / name)
    trysquare("parity", tmp_path / MATRIX, "--smoke", "--scenario", tmp_path / "smollm2/smollm2.toml")
