"""The pull-request workflow that `init` writes: its own shell steps, on a local repository."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest
import tomli_w
import yaml
from markdown_it import MarkdownIt

from tests.actions import KEY, GitHub, actionlint
from tests.conftest import program
from tests.histories import PYTEST, History, fix
from tests.lab import REPORT, git, snapshot, trysquare
from trysquare.project.init import SCENARIO, WORKFLOW

RUNS = 5
"""In each cell. With a margin of 0.5, that many are enough to pass."""
AGENT = f"#!/bin/sh\necho > REHEARSAL.md\nif grep -qs tidy AGENTS.md; then echo > stray.txt; fi\n{REPORT}\n"
HARMLESS, HARMFUL = {"AGENTS.md": "Be brief.\nBe kind.\n"}, {"AGENTS.md": "Always tidy other files.\n"}
NASTY = "$(touch${IFS}owned)`id`|<b>x</b>"


def edited(path, **tables):
    scenario = tomllib.loads(Path(path).read_text())
    for name, changes in tables.items():
        merged = scenario[name] | changes
        scenario[name] = {key: value for key, value in merged.items() if value is not None}
    return tomli_w.dumps(scenario)


def measured(run):
    return run.log.count(": valid, ")


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A repository after `init`, whose agent strays if AGENTS.md tells it to tidy."""
    shop = History(tmp_path / "shop", {"AGENTS.md": "Be brief.\n"})
    monkeypatch.chdir(shop.folder)
    trysquare("init")
    agent = {"name": "command", "command": "agent.sh", "provider": "p", "script": None, "version": None}
    changes = {
        "protocol": {"repetitions": RUNS},
        "verdict": {"margin": 0.5},
        "task": {"test_command": "true"},
    }
    files = {
        SCENARIO: edited(SCENARIO, agent=agent, **changes),
        "experiments/gate/agent.sh": AGENT,
        "experiments/gate/trysquare.toml": 'repos.project = "../.."\n',
    }
    shop.commit("Gate pull requests", files)
    return shop


@pytest.fixture
def github(shop, tmp_path):
    return GitHub(shop.folder, tmp_path / "github", WORKFLOW)


def test_the_workflows_pass_actionlint(shop):
    done = actionlint(*shop.folder.glob(".github/workflows/*.yml"))
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_a_harmful_branch_fails_whatever_it_makes_of_the_scenario_and_still_reports(shop, github):
    lenient = edited(SCENARIO, verdict={"better": "lower"}, protocol={"repetitions": 50, "max_cost": 1e6})
    shop.branch("harm", ("Tidy", HARMFUL | {SCENARIO: lenient}))
    run = github.pull_request("harm")
    assert run.status == 3, run.log
    assert measured(run) == 2 * RUNS
    assert "The base's scenario and budget were used" in run.summary
    assert "❌" in run.summary
    assert (run.artifact / "site/index.html").is_file()
    assert run.steps_with_a_key == ["Measure"]
    assert not any(KEY.encode() in data for data in snapshot(run.artifact).values())


def test_a_harmless_branch_passes_and_a_push_pays_only_for_what_it_changed(shop, github):
    shop.branch("kind", ("Be kind", HARMLESS))
    first = github.pull_request("kind")
    assert first.status == 0, first.log
    assert "✅" in first.summary
    assert "Not interleaved" not in first.summary

    shop.commit("Other work on main", {"app.py": ""})
    again = github.pull_request("kind")
    assert (again.status, measured(again)) == (0, 0), again.log

    shop.git("switch", "-q", "kind")
    shop.commit("Tidy", HARMFUL)
    shop.git("switch", "-q", "main")
    changed = github.pull_request("kind")
    assert (changed.status, measured(changed)) == (3, RUNS), changed.log
    assert "Not interleaved" in changed.summary


def test_reference_runs_on_main_are_reused_until_mains_files_change(shop, github):
    """The committed matrix also holds a cell that was measured for another branch."""
    shop.git("update-ref", "refs/remotes/origin/main", "HEAD")
    trysquare("run", SCENARIO, "-o", "experiments/gate", "--only", "main")
    Path("AGENTS.md").write_text("Another branch's rules.\n")
    trysquare("run", SCENARIO, "-o", "experiments/gate", "--resume")
    shop.git("restore", "AGENTS.md")
    shop.commit("Keep the reference runs", {})
    shop.branch("harm", ("Tidy", HARMFUL))
    reused = github.pull_request("harm")
    assert (reused.status, measured(reused)) == (3, RUNS), reused.log
    assert "Not interleaved: main was measured on 20" in reused.summary

    shop.commit("Add rules for the docs", {"docs/AGENTS.md": "Spell well.\n"})
    afresh = github.pull_request("harm")
    assert (afresh.status, measured(afresh)) == (3, 2 * RUNS), afresh.log
    assert "Not interleaved" not in afresh.summary


def test_a_model_with_a_colon_keeps_its_artifact_and_reuses_a_folder_named_with_one(shop, github):
    shop.commit("Try a free model", {SCENARIO: edited(SCENARIO, agent={"model": "qwen3:free"})})
    shop.git("update-ref", "refs/remotes/origin/main", "HEAD")
    trysquare("run", SCENARIO, "-o", "experiments/gate", "--only", "main")
    (matrix,) = Path("experiments/gate").glob("*_n5")
    matrix.rename(matrix.with_name(matrix.name.replace("qwen3-free", "qwen3:free")))
    shop.commit("Keep the reference runs", {})
    shop.branch("harm", ("Tidy", HARMFUL | {".claude/commands/git:tidy.md": "Tidy.\n"}))
    run = github.pull_request("harm")
    assert (run.status, measured(run)) == (3, RUNS), run.log
    assert (run.artifact / "site/index.html").is_file()


RELEASED_MEASURE_STEP = Path(__file__).parents[1] / "released/measure-step.sh"


@pytest.mark.parametrize("kept_in", ["experiments/gate", "../temp/gate/runs"], ids=["committed", "cached"])
def test_a_workflow_of_an_earlier_release_reuses_a_folder_named_with_a_colon(shop, kept_in):
    free = edited(SCENARIO, agent={"model": "qwen3:free"}, protocol={"repetitions": 1})
    shop.commit("Try a free model", {SCENARIO: free})
    shop.git("update-ref", "refs/remotes/origin/main", "HEAD")
    Path("AGENTS.md").write_text(HARMLESS["AGENTS.md"])
    trysquare("run", SCENARIO, "-o", kept_in, "--only", "main")
    (matrix,) = Path(kept_in).glob("*_n1")
    matrix.rename(matrix.with_name(matrix.name.replace("qwen3-free", "qwen3:free")))

    runner = {"RUNNER_TEMP": str(shop.folder.parent / "temp"), "GITHUB_OUTPUT": os.devnull}
    env = os.environ | yaml.safe_load(Path(WORKFLOW).read_text())["env"] | runner
    step = subprocess.run(["bash", "-eo", "pipefail", RELEASED_MEASURE_STEP], env=env, capture_output=True)
    assert step.returncode == 0, step
    assert step.stdout.count(b": valid, ") == 1


def test_an_undecided_gate_exits_4_and_names_stay_text(shop, github):
    cells = {"pr": None, NASTY: {"agent_files": {"folder": "../.."}}}
    shop.commit("Rename", {SCENARIO: edited(SCENARIO, variants=cells, protocol={"repetitions": 1})})
    shop.branch(NASTY, ("Be kind", HARMLESS))
    run = github.pull_request(NASTY, CELL=NASTY)
    assert run.status == 4, run.log
    assert list(shop.folder.parent.rglob("owned")) == []
    page = MarkdownIt("commonmark").enable("table").render(run.summary)
    assert "$(touch${IFS}owned)`id`|&lt;b&gt;x&lt;/b&gt;" in page
    assert "<b>" not in page
    assert (run.artifact / "site/index.html").is_file()
    assert github.pull_request(NASTY, CELL=NASTY, ALLOW="undecided").status == 0


def test_a_refusal_is_in_the_summary_once_with_or_without_a_report(shop, github):
    quick = edited(SCENARIO, verdict={"validity": ["in_scope"]}, protocol={"repetitions": 1})
    shop.commit("Count only the runs in scope", {SCENARIO: quick})
    shop.branch("kind", ("Be kind", HARMLESS))
    reported = github.pull_request("kind")
    assert reported.status == 1, reported.log
    assert "⛔ Refused" in reported.summary
    assert reported.summary.count("holds the criterion") == 1
    misspelt = github.pull_request("kind", CELL="rp")
    assert misspelt.status == 1, misspelt.log
    assert misspelt.summary.count('"rp" is not a declared cell') == 1


def test_a_spent_budget_fails_with_its_reason_and_keeps_the_runs(shop, github):
    shop.commit("Spend less", {SCENARIO: edited(SCENARIO, protocol={"max_tokens": 1, "concurrency": 1})})
    shop.branch("kind", ("Be kind", HARMLESS))
    run = github.pull_request("kind")
    assert (run.status, measured(run)) == (1, 1), run.log
    assert "the budget is spent" in run.summary
    assert len(list(run.artifact.glob("runs/*/runs/*/*/diff.patch"))) == 1


def test_a_fork_fails_before_any_step_has_a_key(shop, github):
    shop.branch("kind", ("Be kind", HARMLESS))
    run = github.pull_request("kind", head_repository="stranger/shop")
    assert run.status == 1
    assert "A fork gets no key" in run.summary
    assert run.steps_with_a_key == []


def test_a_project_in_a_folder_of_a_clone_knows_its_paths_and_the_default_branch(tmp_path):
    History(tmp_path / "origin").git("branch", "-m", "trunk")
    git(tmp_path, "clone", "-q", "origin", "clone")
    git(tmp_path / "clone", "switch", "-q", "-c", "feature")
    project = tmp_path / "clone/our evals"
    assert "Move the gate's there" in trysquare("init", project)
    workflow = yaml.safe_load((project / WORKFLOW).read_text())
    assert workflow[True]["pull_request"]["branches"] == ["trunk"]  # YAML reads the key `on` as true.
    assert workflow["env"]["EXPERIMENTS"] == "our evals/experiments"
    plan = trysquare("run", project / SCENARIO, "-o", tmp_path / "out", "--only", "main", "--dry-run")
    assert "from origin/trunk" in plan


def test_a_project_from_history_rehearses_its_gate_in_the_closed_sandbox(tmp_path, monkeypatch):
    """With the real pi, and the config as `init` wrote it. The branch adds the first agent file."""
    program("bwrap")
    shop = History(tmp_path / "shop")
    shop.commit("Add a function that gives one", fix("one"))
    monkeypatch.chdir(shop.folder)
    trysquare("init", "--from-history")
    quick = {
        "task": {"test_command": PYTEST, "setup": None, "setup_once": None},
        "protocol": {"repetitions": 1},
    }
    history = "experiments/scenarios/history.toml"
    shop.commit("Set up", {path: edited(path, **quick) for path in (history, SCENARIO)})
    trysquare("mine", history)
    shop.commit("Mine a task", {})
    shop.branch("kind", ("Be kind", HARMLESS))
    github = GitHub(shop.folder, tmp_path / "github", WORKFLOW)
    refused = github.pull_request("kind")
    assert (refused.status, measured(refused)) == (1, 2), refused.log
    assert "is simulated" in refused.summary
    assert github.pull_request("kind", ALLOW="simulated").status == 4
