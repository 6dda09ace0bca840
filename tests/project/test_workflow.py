"""The pull-request workflow that `init` writes: its own steps, on a local repository."""

import os
import re
import shutil
import subprocess
import tomllib
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import pytest
import tomli_w
import yaml
from markdown_it import MarkdownIt

from tests.actions import BOT, KEY, TOKEN, GitHub, actionlint
from tests.conftest import program
from tests.histories import PYTEST, History, fix
from tests.lab import REPORT, git, snapshot, trysquare
from tests.provider import clarity_judge, in_turn
from trysquare.errors import Refusal
from trysquare.project.init import SCENARIO, WORKFLOW

RUNS = 5
"""In each cell. With a margin of 0.5, that many are enough to pass."""
AGENT = f"#!/bin/sh\necho > REHEARSAL.md\nif grep -qs tidy AGENTS.md; then echo > stray.txt; fi\n{REPORT}\n"
HARMLESS, HARMFUL = {"AGENTS.md": "Be brief.\nBe kind.\n"}, {"AGENTS.md": "Always tidy other files.\n"}
RELEASED_WORKFLOW = Path(__file__).parents[1] / "released/trysquare-gate.yml"
RELEASED_MEASURE_STEP = Path(__file__).parents[1] / "released/measure-step.sh"
JEST = '{"scripts": {"test": "jest"}}'
NASTY = "$(touch${IFS}owned)`id`|<b>x</b>"


def edited(path, **tables):
    scenario = tomllib.loads(Path(path).read_text())
    for name, changes in tables.items():
        merged = scenario[name] | changes
        scenario[name] = {key: value for key, value in merged.items() if value is not None}
    return tomli_w.dumps(scenario)


def as_html(markdown):
    return MarkdownIt("commonmark").enable("table").render(markdown)


def push(shop, branch, files):
    shop.git("switch", "-q", branch)
    shop.commit("Push", files)
    shop.git("switch", "-q", "main")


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
        "protocol": {"repetitions": RUNS, "stop_early": None},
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
    github = GitHub(shop.folder, tmp_path / "github", WORKFLOW)
    yield github
    github.api.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "step"),
    [
        ({"tests/test_a.py": ""}, "pip install uv"),
        ({"tests/test_a.py": "", "poetry.lock": ""}, "pip install uv poetry"),
        ({"a.test.js": "", "package.json": JEST, "pnpm-lock.yaml": ""}, "npm install --global pnpm@10"),
        ({"package.json": "{}", "yarn.lock": ""}, "npm install --global yarn@1"),
        ({"a_test.go": "", "go.mod": ""}, "go install gotest.tools/gotestsum@latest"),
    ],
    ids=["uv", "poetry", "pnpm", "yarn", "go"],
)
def test_the_workflows_pass_actionlint_and_the_gate_is_short_and_installs_the_package_manager(
    tmp_path, files, step
):
    History(tmp_path, files)
    trysquare("init", tmp_path)
    done = actionlint(*tmp_path.glob(".github/workflows/*.yml"))
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    text = (tmp_path / WORKFLOW).read_text()
    assert {"run": step} in yaml.safe_load(text)["jobs"]["gate"]["steps"]
    assert len(text.splitlines()) < 70


@pytest.mark.parametrize(("flags", "tasks"), [([], 1), (["--from-history"], 20)])
def test_the_generated_gate_stops_early_and_its_caps_pay_for_all_its_runs(tmp_path, flags, tasks):
    History(tmp_path)
    trysquare("init", tmp_path, *flags)
    text = (tmp_path / SCENARIO).read_text().replace("# reference_repetitions", "reference_repetitions")
    protocol = tomllib.loads(text)["protocol"]
    runs = 2 * tasks * protocol["repetitions"]
    assert protocol["stop_early"] is True
    assert tasks * protocol["reference_repetitions"] <= runs
    assert runs * 0.60 <= protocol["max_cost"] < runs * 0.60 * 1.5
    assert protocol["max_tokens"] >= runs * 1_000_000


def test_the_generated_gate_has_a_baseline_once_one_line_is_uncommented(tmp_path):
    History(tmp_path).git("update-ref", "refs/remotes/origin/main", "HEAD")
    trysquare("init", tmp_path)
    text = (tmp_path / SCENARIO).read_text()
    (tmp_path / SCENARIO).write_text(text.replace("# reference_repetitions", "reference_repetitions"))
    plan = trysquare("run", tmp_path / SCENARIO, "-o", tmp_path / "out", "--only", "main", "--dry-run")
    assert re.search(r"baseline: main, pinned at \w{8}, has no result yet", plan.output)


def test_a_harmful_branch_fails_whatever_it_makes_of_the_scenario_and_still_reports(shop, github):
    lenient = edited(SCENARIO, verdict={"better": "lower"}, protocol={"repetitions": 50, "max_cost": 1e6})
    shop.branch("harm", ("Tidy", HARMFUL | {SCENARIO: lenient}))
    github.uses_bash = True
    run = github.pull_request("harm")
    assert run.status == 3, run.log
    assert measured(run) == 2 * RUNS
    assert "The base's scenario and budget were used" in run.summary
    assert "❌" in run.summary
    assert (run.artifact / "site/index.html").is_file()
    assert run.steps_with_a_key == ["exec trysquare ci measure"]
    assert run.steps_with_the_token == ["trysquare ci preview", "trysquare ci report"]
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

    push(shop, "kind", HARMFUL)
    changed = github.pull_request("kind")
    assert (changed.status, measured(changed)) == (3, RUNS), changed.log
    assert "Not interleaved" in changed.summary

    push(shop, "kind", HARMLESS)
    together = github.pull_request("kind", REUSE_REFERENCE="no")
    assert (together.status, measured(together)) == (0, 2 * RUNS), together.log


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
    assert (run.artifact / "gate.md").is_file()


def test_the_released_workflow_still_decides_and_the_new_one_takes_its_runs_over(shop, github):
    new = Path(WORKFLOW).read_text()
    shop.commit("Keep the workflow of an earlier release", {WORKFLOW: RELEASED_WORKFLOW.read_text()})
    shop.branch("harm", ("Tidy", HARMFUL))
    run = github.pull_request("harm")
    assert (run.status, measured(run)) == (3, 2 * RUNS), run.log
    assert "❌" in run.summary
    assert (run.artifact / "site/index.html").is_file()

    shop.commit("Take the new workflow", {WORKFLOW: new})
    again = github.pull_request("harm")
    assert (again.status, measured(again)) == (3, 0), again.log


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
    env = os.environ | yaml.safe_load(RELEASED_WORKFLOW.read_text())["env"] | runner
    step = subprocess.run(["bash", "-eo", "pipefail", RELEASED_MEASURE_STEP], env=env, capture_output=True)
    assert step.returncode == 0, step
    assert step.stdout.count(b": valid, ") == 1


def test_an_undecided_gate_exits_4_and_names_stay_text(shop, github):
    cells = {"pr": None, NASTY: {"agent_files": {"folder": "../.."}}}
    shop.commit("Rename", {SCENARIO: edited(SCENARIO, variants=cells, protocol={"repetitions": 1})})
    shop.branch(NASTY, ("Be kind", HARMLESS))
    github.uses_bash = True
    run = github.pull_request(NASTY, CELL=NASTY)
    github.uses_bash = False
    assert run.status == 4, run.log
    assert list(shop.folder.parent.rglob("owned")) == []
    page = as_html(github.api.comments[0]["body"])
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
    assert misspelt.summary.count('"rp" is not a cell') == 1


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
    assert run.steps_with_the_token == []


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


@pytest.mark.slow
def test_a_project_from_history_rehearses_its_gate_in_the_closed_sandbox(tmp_path, monkeypatch, request):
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
    shop.branch("kind", ("Be kind", {"AGENTS.md": f"Be kind.\n```\n</pre>\r@everyone {NASTY}\n"}))
    github = GitHub(shop.folder, tmp_path / "github", WORKFLOW)
    request.addfinalizer(github.api.close)
    refused = github.pull_request("kind")
    assert (refused.status, measured(refused)) == (1, 2), refused.log
    assert "is simulated" in refused.summary
    before_the_code, _, code = as_html(github.api.comments[0]["body"]).partition("<pre><code>")
    assert "+ Be kind." in code
    assert "@everyone $(touch${IFS}owned)`id`|&lt;b&gt;x&lt;/b&gt;" in code.partition("</code></pre>")[0]
    assert "@everyone" not in before_the_code
    assert github.pull_request("kind", ALLOW="simulated").status == 4


# Drafts and the comment


def test_a_draft_gets_the_preview_for_free_and_its_one_comment_follows_a_label(shop, github):
    shop.branch("kind", ("Be kind", HARMLESS))
    draft = github.pull_request("kind", draft=True, labels=["bug"])
    assert (draft.status, measured(draft)) == (0, 0), draft.log
    (comment,) = github.api.comments
    assert 'add the label "measure-agent"' in comment["body"]
    assert "pr, against main" in comment["body"]

    labelled = github.pull_request("kind", draft=True, labels=["Measure-Agent"])
    assert (labelled.status, measured(labelled)) == (0, 2 * RUNS), labelled.log
    assert github.api.comments == [comment]
    assert "Measuring" in github.api.bodies[-2]
    assert "✅ No worse" in comment["body"]
    assert "pr, against main" in comment["body"]
    assert shop.git("rev-parse", "kind") in comment["body"]


def test_the_comment_is_found_among_many_and_a_persons_copy_of_it_is_left_alone(shop, github):
    shop.branch("kind", ("Be kind", HARMLESS))
    github.pull_request("kind", draft=True)
    copied = github.api.comments.pop()["body"]
    github.api.add_comment(1, "ada", copied)
    for _ in range(120):
        github.api.add_comment(1, BOT, "Another workflow's comment.")
    github.pull_request("kind", draft=True)
    github.pull_request("kind", draft=True)
    assert len(github.api.comments) == 122
    assert github.api.comments[0]["body"] == copied
    assert "actions/runs/3" in github.api.comments[-1]["body"]


def test_a_failing_api_changes_no_decision(shop, github):
    shop.branch("kind", ("Be kind", HARMLESS))
    github.api.fails_on = "/"
    run = github.pull_request("kind")
    assert run.status == 0, run.log
    assert "No comment was posted. GitHub failed on GET issues/1/comments: HTTP Error 502" in run.log
    assert "✅" in run.summary


def test_a_previewed_agent_is_not_handed_the_token(shop, github, tmp_path):
    spy = f"#!/bin/sh\nenv > '{tmp_path}/seen'\n{REPORT}\n"
    scripted = edited(SCENARIO, agent={"provider": "scripted", "script": "../scenarios/rule/rehearsal.toml"})
    shop.commit("Rehearse", {SCENARIO: scripted, "experiments/gate/agent.sh": spy})
    shop.branch("kind", ("Be kind", HARMLESS))
    run = github.pull_request("kind", draft=True)
    assert run.status == 1, run.log
    assert "sent no request" in github.api.comments[0]["body"]
    assert TOKEN not in (tmp_path / "seen").read_text()


def test_a_refusal_is_posted_masked_and_within_githubs_limit(shop, github):
    def refuse(*_):
        raise Refusal(f"The provider said: {KEY}\n" + "```\n<b>@all</b>\n" * 9000)

    shop.branch("kind", ("Be kind", HARMLESS))
    with mock.patch("trysquare.project.workflow.launch", refuse):
        assert github.pull_request("kind").status == 1
    body = github.api.comments[0]["body"]
    assert "The provider said: " in body
    assert KEY not in body
    assert "<b>" not in as_html(body)


def test_runs_outlive_a_refused_push_and_the_cache(shop, github):
    shop.branch("kind", ("Be kind", HARMLESS))
    github.pull_request("kind")
    push(shop, "kind", {"AGENTS.md": "Be brief.\n"})
    assert "have the same agent files" in github.pull_request("kind").summary
    push(shop, "kind", HARMLESS)
    shutil.rmtree(github.caches)
    run = github.pull_request("kind")
    assert (run.status, measured(run)) == (0, 0), run.log


def test_a_wheel_is_installed_from_the_base(shop, github):
    shop.commit("Keep a wheel", {"a.whl": "the base's wheel"})
    shop.branch("kind", ("Be kind", HARMLESS | {"a.whl": "another wheel"}))
    assert "pip installs the base's wheel" in github.pull_request("kind", draft=True).log


def test_the_command_runs_only_on_the_workflows_own_events(monkeypatch):
    assert "GITHUB_EVENT_NAME is not set" in trysquare("ci", "measure", status=1)
    monkeypatch.setenv("GITHUB_EVENT_NAME", "pull_request_target")
    assert "does not run on pull_request_target" in trysquare("ci", "measure", status=1)


# The baseline

BASELINE = 8
"""Its runs. A cell has fewer, so a count of runs tells which were paid for."""


@pytest.fixture
def pinned(shop):
    """The shop with a baseline and looks, and a harmless branch."""
    protocol = {"reference_repetitions": BASELINE, "stop_early": True, "repetitions": 7, "concurrency": 2}
    shop.commit("Pin a baseline", {SCENARIO: edited(SCENARIO, protocol=protocol)})
    shop.branch("kind", ("Be kind", HARMLESS))
    return shop


def paid_for(run, cell):
    return len(re.findall(rf"\b{cell}\b.*: valid, ", run.log))


def test_a_baseline_serves_a_harmless_and_a_harmful_branch_until_the_model_changes(pinned, github):
    github.uses_bash = True
    baseline = github.dispatch()
    assert (baseline.status, paid_for(baseline, "main"), paid_for(baseline, "pr")) == (0, BASELINE, 0), (
        baseline.log
    )
    assert "The baseline stands" in baseline.summary

    harmless = github.pull_request("kind")
    assert (harmless.status, paid_for(harmless, "main")) == (0, 0), harmless.log
    assert (harmless.artifact / "site/index.html").is_file()

    pinned.commit("A merge moves the branch, and not the baseline", {"AGENTS.md": "Be brief.\nBe calm.\n"})
    pinned.branch("harm", ("Tidy", HARMFUL))
    harmful = github.pull_request("harm")
    assert (harmful.status, paid_for(harmful, "main")) == (3, 0), harmful.log
    assert 0 < paid_for(harmful, "pr") < 7
    assert github.api.dispatched == []

    newer = edited(SCENARIO, agent={"model": "newer"})
    pinned.commit("Change the model", {SCENARIO: newer, "AGENTS.md": "Be brief.\n"})
    void = github.pull_request("kind")
    assert (void.status, measured(void)) == (1, 0), void.log
    assert "The baseline is void: its model was rehearsal and is newer" in github.api.comments[0]["body"]
    assert github.api.dispatched == [("trysquare-gate.yml", "main")]

    renewed = github.dispatch()
    assert (renewed.status, measured(renewed)) == (0, BASELINE), renewed.log
    github.uses_bash = False
    again = github.run_again(void)
    assert (again.status, paid_for(again, "main")) == (0, 0), again.log
    assert [comment["issue"] for comment in github.api.comments] == [1, 2]


def test_each_push_that_is_measured_against_a_baseline_is_counted_as_another_chance(pinned, github):
    github.dispatch()
    assert "overwritten" not in github.pull_request("kind").summary
    push(pinned, "kind", {"AGENTS.md": HARMLESS["AGENTS.md"] + "\n"})
    again = github.pull_request("kind")
    assert (again.status, paid_for(again, "main")) == (0, 0), again.log
    assert "overwritten 1 time. Each new measurement is another chance" in again.summary


def test_a_new_comparison_does_not_reuse_a_reference_that_would_void_its_looks(shop, github):
    shop.commit("Look", {SCENARIO: edited(SCENARIO, protocol={"stop_early": True})})
    shop.branch("kind", ("Be kind", HARMLESS))
    github.pull_request("kind")
    shop.commit("Accept more", {SCENARIO: edited(SCENARIO, verdict={"margin": 0.6})})
    push(shop, "kind", HARMFUL)
    run = github.pull_request("kind")
    assert run.status == 3, run.log
    assert "not controlled" not in run.summary


def test_a_pull_request_says_how_to_renew_a_baseline_that_another_model_answered(pinned, github):
    github.dispatch()
    pinned.commit("Look once", {SCENARIO: edited(SCENARIO, protocol={"repetitions": 1})})
    answers = {"main": "m-2026-01", "pr": "m-2026-06"}
    with mock.patch(
        "trysquare.analysis.baseline._models_that_answered", lambda _, cell: {0: {answers[cell]}}
    ):
        run = github.pull_request("kind")
    assert run.status == 1, run.log
    assert "start this workflow on main with **renew** ticked" in run.summary


def test_a_baseline_is_paid_for_once(pinned, github):
    """Not again for a second request, a lost cache, a failing API, another size or a change that was undone."""
    first = Path(SCENARIO).read_text()
    assert measured(github.dispatch()) == BASELINE
    assert "nothing was spent" in github.dispatch().summary

    shutil.rmtree(github.caches)
    github.api.fails_on = "artifacts"
    blind = github.dispatch()
    assert (blind.status, measured(blind)) == (1, 0), blind.log
    github.api.fails_on = None
    assert "nothing was spent" in github.dispatch().summary

    pinned.commit("Change the model", {SCENARIO: edited(SCENARIO, agent={"model": "newer"})})
    assert measured(github.dispatch()) == BASELINE
    pinned.commit("Change it back", {SCENARIO: first})
    pinned.commit("Allow fewer runs", {SCENARIO: edited(SCENARIO, protocol={"repetitions": 6})})
    assert "nothing was spent" in github.dispatch().summary
    run = github.pull_request("kind")
    assert (run.status, paid_for(run, "main")) == (0, 0), run.log
    assert measured(github.pull_request("kind")) == 0


def test_a_renewal_that_is_cut_short_goes_on_and_then_replaces_the_baseline_for_all(pinned, github):
    github.dispatch()
    github.pull_request("kind")
    enough = Path(SCENARIO).read_text()
    pinned.commit("Spend less", {SCENARIO: edited(SCENARIO, protocol={"max_tokens": 1, "concurrency": 1})})
    cut_short = github.dispatch(renew=True)
    assert (cut_short.status, measured(cut_short)) == (1, 1), cut_short.log

    pinned.commit("Spend enough", {SCENARIO: enough})
    finished = github.run_again(cut_short)
    assert (finished.status, measured(finished)) == (0, BASELINE - 1), finished.log
    run = github.pull_request("kind")
    assert (run.status, paid_for(run, "main")) == (0, 0), run.log
    assert paid_for(run, "pr") > 0


def test_an_old_baseline_still_serves_a_finished_comparison_and_is_renewed_for_a_new_one(pinned, github):
    github.dispatch()
    github.pull_request("kind")

    class InTwoMonths(datetime):
        @classmethod
        def now(cls, tz=UTC):
            return datetime.now(tz) + timedelta(days=60)

    with mock.patch("trysquare.experiment.planning.past.datetime", InTwoMonths):
        same = github.pull_request("kind")
        assert (same.status, measured(same), github.api.dispatched) == (0, 0, []), same.log
        push(pinned, "kind", HARMFUL)
        late = github.pull_request("kind")
    assert (late.status, measured(late)) == (1, 0), late.log
    assert "protocol.baseline_days" in late.summary
    assert len(github.api.dispatched) == 1


def test_a_pull_request_cannot_plant_a_baseline(pinned, github):
    """A real baseline is offered by every way that a pull request has, and only the base's copy is taken."""
    made = github.dispatch()
    github.pull_request("kind")  # Its cache and its own artifact now hold the baseline too.
    github.api.artifacts.pop(0)
    unmerged = pinned.git("rev-parse", "kind")
    for forged in (
        replace(made, id=101, event="pull_request"),
        replace(made, id=102, head_repository="stranger/shop"),
        replace(made, id=103, branch="kind"),
        replace(made, id=104, commit=unmerged),  # A tag that is named as the default branch.
    ):
        github.api.runs[forged.id] = forged
        github.api.upload("agent-gate-baseline", made.artifact, forged)
    committed = {f"experiments/gate/{name}": data for name, data in snapshot(made.artifact / "runs").items()}
    push(pinned, "kind", committed)

    run = github.pull_request("kind")
    assert (run.status, measured(run)) == (1, 0), run.log
    assert "There is no baseline yet" in run.summary

    pinned.commit("Keep the baseline", committed)
    pinned.branch("harm", ("Tidy", HARMFUL))
    trusted = github.pull_request("harm")
    assert (trusted.status, paid_for(trusted, "main")) == (3, 0), trusted.log


def test_no_baseline_is_paid_for_from_a_draft_another_branch_or_a_scenario_with_none(pinned, github):
    assert github.pull_request("kind", draft=True).status == 0
    assert github.api.dispatched == []
    elsewhere = github.dispatch("kind")
    assert (elsewhere.status, measured(elsewhere)) == (1, 0), elsewhere.log
    assert "Start the workflow on main" in elsewhere.summary

    github.api.fails_on = "dispatches"
    assert "Start this workflow on main" in github.pull_request("kind").summary

    pinned.commit("Drop it", {SCENARIO: edited(SCENARIO, protocol={"reference_repetitions": None})})
    assert "has no baseline to measure" in github.dispatch().summary


def test_a_changed_judge_scores_the_baseline_again_and_no_run_is_paid_for(pinned, github, provider, acme):
    provider.reply = in_turn({"tool": "verdict", "arguments": {"clear": True}})
    scenario = tomllib.loads(edited(SCENARIO, protocol={"reference_repetitions": 1}))
    judge = clarity_judge()
    scenario["validation"].append(judge)
    pinned.commit("Add a judge", {SCENARIO: tomli_w.dumps(scenario)})
    assert measured(github.dispatch()) == 1

    scenario["validation"][-1]["rubric"] = "Is it very clear?"
    pinned.commit("Ask for more", {SCENARIO: tomli_w.dumps(scenario)})
    assert "The baseline was not scored by the judge" in github.pull_request("kind").summary
    assert len(github.api.dispatched) == 1
    judged = github.dispatch()
    assert (judged.status, measured(judged)) == (0, 0), judged.log
    assert "nothing was spent" in github.dispatch().summary


def test_a_baseline_whose_judge_failed_is_judged_again_before_any_pull_request_pays(
    pinned, github, provider, acme
):
    scenario = tomllib.loads(edited(SCENARIO, protocol={"reference_repetitions": 1}))
    judge = clarity_judge("Clear?")
    scenario["validation"].append(judge)
    pinned.commit("Add a judge", {SCENARIO: tomli_w.dumps(scenario)})
    provider.reply = in_turn({"say": "I would rather not."})
    assert github.dispatch().status == 1

    provider.reply = in_turn({"tool": "verdict", "arguments": {"clear": True}})
    waiting = github.pull_request("kind")
    assert (waiting.status, measured(waiting)) == (1, 0), waiting.log
    assert "The baseline has 1 run with no score" in waiting.summary
    judged = github.dispatch()
    assert (judged.status, measured(judged)) == (0, 0), judged.log
    assert "nothing was spent" in github.dispatch().summary


def test_a_pull_requests_own_runs_are_judged_again_where_the_judge_failed_or_changed(
    shop, github, provider, acme
):
    scenario = tomllib.loads(edited(SCENARIO, protocol={"repetitions": 1}))
    judge = clarity_judge("Clear?")
    scenario["validation"].append(judge)
    shop.commit("Add a judge", {SCENARIO: tomli_w.dumps(scenario)})
    shop.branch("kind", ("Be kind", HARMLESS))
    provider.reply = in_turn({"say": "I would rather not."})
    failed = github.pull_request("kind")
    assert failed.status == 1, failed.log

    provider.reply = in_turn({"tool": "verdict", "arguments": {"clear": True}})
    again = github.run_again(failed)
    assert (again.status, measured(again)) == (4, 0), again.log

    judge["rubric"] = "Very clear?"
    shop.commit("Ask for more", {SCENARIO: tomli_w.dumps(scenario)})
    push(shop, "kind", HARMFUL)
    changed = github.pull_request("kind")
    assert (changed.status, paid_for(changed, "main")) == (4, 0), changed.log
    assert "1 run scored again" in changed.log
