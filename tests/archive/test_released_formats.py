"""What a release wrote keeps working. `released/` holds a project for each format, and is never edited."""

import re
import shutil
from pathlib import Path

import pytest

from tests.conftest import program
from tests.lab import snapshot
from tests.lab import trysquare as command
from trysquare import load
from trysquare.archive.records import FORMAT

RELEASED = Path(__file__).parents[1] / "released"
PROJECTS = sorted(RELEASED.glob("format-?"))


@pytest.fixture(params=PROJECTS, ids=lambda path: path.name)
def matrix(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "project"))
    return Path("s_v1_p_m_n2")


def runs_of(matrix):
    """The runs' files, less what a free new score by tests changes: its log, and the digest of its rules."""
    files = {name: data for name, data in snapshot(matrix / "runs").items() if "tests.stderr" not in name}
    return {name: re.sub(rb'"tests": "\w+\.\w+"', b"", data) for name, data in files.items()}


def test_it_opens_whole_and_costs_nothing_to_resume_or_score_again(matrix):
    results = load(matrix)
    assert len(results.runs) == 4
    assert {each.measure: each.gap for each in results.verdicts}["noted"] == 1
    before = runs_of(matrix)
    command("parity", matrix, "--smoke", "--scenario", "s.toml")
    assert "0 runs to perform" in command("run", "s.toml", "-o", ".", "--resume")
    assert runs_of(matrix) == before
    assert "Nothing changed" in command("replay", matrix, "--scenario", "s.toml", "--rescore")
    assert load(matrix) == results


@pytest.mark.slow
def test_its_results_are_carried_into_a_larger_matrix(matrix):
    assert "2 runs to perform, of 6" in command("run", "s.toml", "-o", ".", "--repetitions", 3, "--extend")


def test_a_half_measured_matrix_resumes_and_extends_without_paying_again(tmp_path, monkeypatch):
    """Its launch was killed while it scored a third run. Its cells have an executable brick and `setup_once`."""
    monkeypatch.chdir(shutil.copytree(RELEASED / "format-1-half-measured", tmp_path / "project"))
    sessions = {path.name for path in Path().rglob("*.jsonl")}
    assert len(sessions) == 3

    assert "1 run to perform, of 4" in command("run", "s.toml", "-o", ".", "--resume")
    assert "2 runs to perform, of 6" in command("run", "s.toml", "-o", ".", "--repetitions", 3, "--extend")

    larger = Path("s_v1_p_m_n3")
    assert sessions < {path.name for path in larger.rglob("*.jsonl")}
    assert {each.measure: each.gap for each in load(larger).verdicts}["noted"] == 1
    command("parity", larger, "--smoke", "--scenario", "s.toml")


@pytest.mark.slow
def test_a_half_measured_matrix_in_a_closed_sandbox_resumes_without_paying_again(tmp_path, monkeypatch):
    """Its budget ended it after two runs. Its config has no `toolchain`, and its task no `path`."""
    program("bwrap")
    monkeypatch.chdir(shutil.copytree(RELEASED / "format-2-half-measured", tmp_path / "project"))
    scenario = Path("s.toml")
    scenario.write_text(scenario.read_text().replace("max_tokens = 200", ""))
    sessions = {path.name for path in Path().rglob("*.jsonl")}
    assert len(sessions) == 2

    assert "2 runs to perform, of 4" in command("run", "s.toml", "-o", ".", "--resume")

    assert sessions < {path.name for path in Path().rglob("*.jsonl")}
    assert [run["solved"] for run in load("s_v1_p_m_n2").runs] == [True] * 4


@pytest.mark.parametrize(
    ("project", "name", "runs"), [("format-3-looks", "s_v1_p_m_n8", 10), ("format-4-turns", "s_v1_p_m_n2", 4)]
)
def test_a_format_that_only_some_keys_need_opens_and_costs_nothing(
    tmp_path, monkeypatch, project, name, runs
):
    """The first stopped early against a baseline. The second has a follow-up and services."""
    monkeypatch.chdir(shutil.copytree(RELEASED / project, tmp_path / "project"))
    results = load(name)
    assert len(results.runs) == runs
    assert {each.measure: each.gap for each in results.verdicts}["noted"] == 1
    before = runs_of(Path(name))
    assert "0 runs to perform" in command("run", "s.toml", "-o", ".", "--resume")
    assert runs_of(Path(name)) == before
    assert load(name) == results


def test_there_is_a_project_for_each_format():
    assert [path.name for path in PROJECTS] == [f"format-{number}" for number in range(1, FORMAT + 1)]


@pytest.mark.parametrize("matrix", [RELEASED / "format-2"], indirect=True)
def test_its_checks_agent_files_and_margin_still_serve(matrix):
    shutil.rmtree("rule")
    assert "Checking the tests" in command("replay", matrix, "--scenario", "s.toml", "--rescore")
    assert "Checking the tests" not in command("replay", matrix, "--scenario", "s.toml", "--rescore")
    assert [run["solved"] for run in load(matrix).runs] == [True] * 4
    said = command("gate", matrix, status=1)
    assert '"noted" in 2/2 runs (100%) for "rule", against 0/2 runs (0%) for "base".' in said
    assert "0 pts of room to worsen" in said
    assert "is stale" not in said
    assert "The margin was set after results existed" not in said


@pytest.mark.parametrize("matrix", [RELEASED / "format-1"], indirect=True)
def test_a_margin_can_be_set_on_it_and_is_said_to_be_late(matrix):
    scenario = Path("s.toml")
    scenario.write_text(
        scenario.read_text().replace("[verdict]", '[verdict]\nbetter = "higher"\nmargin = 0.1')
    )
    command("render", scenario, "-o", ".")
    said = command("gate", matrix, status=1)
    assert "0 pts of room to worsen" in said
    assert "The margin was set after results existed" in said
    assert "Not interleaved" not in said
