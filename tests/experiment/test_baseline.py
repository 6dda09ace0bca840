"""A baseline: its size, when it stands, and what keeps it from being lost, paid for twice or taken from a cell."""

import json
import shutil
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
import tomli_w

from tests.lab import SCORE, Lab, git, snapshot, write
from trysquare.analysis import power
from trysquare.analysis.bounds import Margin
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.archive.store import Store
from trysquare.errors import Refusal
from trysquare.experiment.planning import money
from trysquare.experiment.planning import plan as planning
from trysquare.experiment.planning.past import Past
from trysquare.experiment.request import LaunchRequest, Mode
from trysquare.experiment.resolve import resolve
from trysquare.scenario.load import load_scenario
from trysquare.usage import Usage

NOW = datetime(2026, 6, 30, 12, tzinfo=UTC)


class Planner:
    """Decides plans with no repository and no archive. Edit `file` between two of them."""

    def __init__(self, folder):
        self.folder = folder
        self.config = {"repos": {"app": "repo"}}
        self.file = {
            "task": {"repo": "app", "etalon": "v1", "prompt": "Do it now"},
            "agent": {"provider": "p", "model": "m", "thinking": "off", "version": "1.0.0"},
            "protocol": {"repetitions": 2, "reference_repetitions": 4, "timeout": 60},
            "variants": {"base": {}, "rule": {"context": "Follow the rule"}},
            "validation": [{"mode": "script", "command": "score.py", "metrics": ["ruled"]}],
            "verdict": {"criterion": "ruled", "reference": "base"},
        }

    def load(self):
        files = {"s.toml": tomli_w.dumps(self.file), "trysquare.toml": tomli_w.dumps(self.config)}
        write(self.folder, files | {"score.py": ""})
        return load_scenario(self.folder / "s.toml")

    def plan(self, matrix=None, reset=(), commit="a" * 40, **asked):
        scenario = resolve(self.load(), online=False)
        request = LaunchRequest(self.folder, **asked)
        past = Past(matrix, [], frozenset(reset), None, [], read_at=NOW)
        arms = {arm.key: arm.with_settings(commit=commit) for arm in scenario.arms}
        runs = planning.choose_runs(scenario, request, past)
        return planning.decide(scenario, request, past, arms, scenario.tasks, runs)

    def measured(self, most=None, **days_ago):
        """A matrix in which each named cell was measured that many days ago, for a dollar a run."""
        plan = self.plan()
        rows = {}
        for run, entry in plan.ledger.runs.items():
            if entry.cell in days_ago and entry.repetition < (most or {}).get(entry.cell, 99):
                rows[run] = Row(
                    id=run,
                    cell=entry.cell,
                    task=entry.task,
                    repetition=entry.repetition,
                    state="valid",
                    usage=Usage(cost=1),
                    launched=(NOW - timedelta(days=days_ago[entry.cell])).isoformat(),
                    baseline=plan.baseline is not None and entry.cell == "base",
                )
        return Matrix(plan.path, plan.ledger.but(agents={"pi": "1.0.0"}), rows)


@pytest.fixture
def planner(tmp_path):
    return Planner(tmp_path)


def to_measure(plan):
    return Counter(plan.ledger.runs[run].cell for run in plan.runs.to_measure)


@pytest.mark.parametrize(
    ("declared", "asked", "expected"),
    [
        (4, None, {"base": 4, "rule": 2}),
        (1, None, {"base": 1, "rule": 2}),
        (4, 1, {"base": 1, "rule": 1}),
        (4, 2, {"base": 4, "rule": 2}),
        (4, 3, {"base": 3, "rule": 3}),
        (4, 6, {"base": 4, "rule": 6}),
    ],
)
def test_the_reference_has_its_own_size_which_repetitions_caps(planner, declared, asked, expected):
    planner.file["protocol"]["reference_repetitions"] = declared
    plan = planner.plan(repetitions=asked)
    assert to_measure(plan) == expected
    assert plan.baseline.state == "missing"
    assert plan.baseline.runs_to_pay == expected["base"]


def test_a_size_that_only_names_the_matrix_does_not_cut_its_baseline(planner):
    plan = planner.plan(planner.measured(base=0, most={"base": 1}), repetitions=2)
    assert to_measure(plan) == {"base": 3, "rule": 2}
    assert plan.baseline.state == "partial"


def test_a_smaller_baseline_keeps_its_paid_runs_and_plans_no_others(planner):
    matrix = planner.measured(base=0, most={"base": 3})
    planner.file["protocol"]["reference_repetitions"] = 2
    plan = planner.plan(matrix)
    assert to_measure(plan) == {"rule": 2}
    assert len(plan.runs.kept) == 3
    assert plan.ledger.baseline.repetitions == 3


def test_without_the_key_nothing_is_a_baseline(planner):
    del planner.file["protocol"]["reference_repetitions"]
    plan = planner.plan(planner.measured(base=400))
    assert plan.baseline is None
    assert "baseline" not in plan.ledger.model_dump()
    assert plan.spent_before.cost == 2


def test_a_baseline_that_is_reused_is_not_counted_against_the_cap(planner):
    plan = planner.plan(planner.measured(base=3, rule=1, most={"rule": 1}))
    assert plan.baseline.state == "standing"
    assert plan.baseline.runs_to_pay == 0
    assert plan.spent_before.cost == 1
    assert planner.plan(planner.measured(base=3, most={"base": 3})).spent_before.cost == 3


def test_a_resume_counts_the_baseline_that_its_own_launch_paid_for(planner):
    together = planner.measured(base=1, rule=1, most={"rule": 1})
    assert planner.plan(together).spent_before.cost == 5
    assert planner.plan(together, reset={"rule"}, mode=Mode.OVERWRITE).spent_before.cost == 0


def test_a_comparison_must_start_in_time_and_may_end_later(planner):
    assert planner.plan(planner.measured(base=30)).baseline.expires == NOW
    with pytest.raises(Refusal, match="started on 2026-05-31, more than 30 days before 2026-06-30"):
        planner.plan(planner.measured(base=30.01))
    begun = planner.measured(base=50, rule=25, most={"rule": 1})
    assert to_measure(planner.plan(begun)) == {"rule": 1}
    with pytest.raises(Refusal, match="--overwrite rule --overwrite base"):
        planner.plan(begun, reset={"rule"}, mode=Mode.OVERWRITE, overwrite=("rule",))
    planner.file["protocol"]["baseline_days"] = 50
    assert planner.plan(begun, reset={"rule"}, mode=Mode.OVERWRITE).baseline.state == "standing"


@pytest.mark.parametrize(
    ("table", "change", "reason"),
    [
        ("task", {"prompt": "Do another thing"}, "in base, what it gives the agent changed"),
        ("agent", {"version": "1.1.0"}, "agent.version was 1.0.0 and is 1.1.0"),
        ("protocol", {"timeout": 90}, "the timeout was 60 s and is 90 s"),
        ("isolation", {"backend": "bwrap"}, 'isolation.backend was "none" and is "bwrap"'),
        ("isolation", {"home": "private"}, 'isolation.home = "private" was false and is true'),
    ],
)
def test_a_void_baseline_is_refused_with_its_reason(planner, table, change, reason):
    planner.config["isolation"] = {"backend": "none", "home": "shared"}
    matrix = planner.measured(base=1)
    (planner.file | planner.config)[table].update(change)
    with pytest.raises(Refusal, match="is void, so nothing was spent") as refused:
        planner.plan(matrix)
    assert reason in str(refused.value)
    renewal = planner.plan(matrix, reset={"base"}, mode=Mode.OVERWRITE, overwrite=("base",))
    assert renewal.baseline.runs_to_pay == 4


def test_one_task_that_changed_costs_that_task_alone(planner):
    planner.file["tasks"] = {"one": {}, "two": {"prompt": "Do the second"}}
    matrix = planner.measured(base=1, rule=1)
    planner.file["tasks"]["two"]["prompt"] = "Do the second otherwise"
    with pytest.raises(Refusal, match=r"--overwrite 'base @ two' --overwrite 'rule @ two'$"):
        planner.plan(matrix)


def test_a_dropped_task_that_lacks_a_score_does_not_hold_the_baseline_up(planner):
    planner.file["tasks"] = {"one": {}, "two": {"prompt": "Do the second"}}
    matrix = planner.measured(base=1)
    for run, row in matrix.rows.items():
        if row.task == "two":
            matrix.rows[run] = row.but(state="validator_failed")
    assert planner.plan(matrix).baseline.unscored == 4
    del planner.file["tasks"]["two"]
    assert planner.plan(matrix).baseline.unscored == 0


def test_a_cell_that_is_made_the_reference_is_no_baseline(planner):
    matrix = planner.measured(base=2, rule=1)
    planner.file["verdict"]["reference"] = "rule"
    with pytest.raises(Refusal, match='"rule" has runs that were not measured as a baseline'):
        planner.plan(matrix, reset={"base"}, mode=Mode.OVERWRITE, overwrite=("base",))


def test_runs_from_before_the_key_are_no_baseline(planner):
    del planner.file["protocol"]["reference_repetitions"]
    matrix = planner.measured(base=1)
    planner.file["protocol"]["reference_repetitions"] = 2
    with pytest.raises(Refusal, match='"base" has runs that were not measured as a baseline'):
        planner.plan(matrix)


def test_a_renamed_baseline_is_not_paid_for_again_unasked(planner):
    matrix = planner.measured(base=1)
    planner.file["variants"]["old"] = planner.file["variants"].pop("base")
    planner.file["verdict"]["reference"] = "old"
    with pytest.raises(Refusal, match='it was measured under the name "base"'):
        planner.plan(matrix)


def test_the_plan_allows_for_the_runs_that_validity_removes(planner):
    planner.file["protocol"] |= {"repetitions": 40, "reference_repetitions": 40}
    planner.file["validation"][0]["metrics"].append("delivered")
    planner.file["verdict"] |= {"better": "higher", "margin": 0.3, "validity": ["delivered"]}
    matrix = planner.measured(base=1)
    for run, row in matrix.rows.items():
        matrix.rows[run] = row.but(
            metrics={"ruled": row.repetition < 20, "delivered": row.repetition % 2 == 0}
        )
    _, line = money.margin_lines(money.Outlook.of(planner.plan(matrix)))
    with_half_the_runs = power.chance_for_a_rate(0.5, Margin(0.3), power.Size(20, baseline=20))
    assert line.startswith(f"  {with_half_the_runs:.0%} at a rate of 50%")


def test_duration_cannot_be_the_criterion(planner):
    planner.file["verdict"]["criterion"] = "duration"
    with pytest.raises(Refusal, match='"duration" cannot be compared with a baseline'):
        planner.load()
    del planner.file["protocol"]["reference_repetitions"]
    assert planner.load().verdict.criterion == "duration"


# Launches.


def with_a_baseline(lab):
    """The reference has the agent files of one commit, and the cell those of the branch."""
    pinned = lab.commit({"AGENTS.md": "RULE\n"}, tag=None)
    lab.commit({"AGENTS.md": "RULE, reworded\n"}, tag=None)
    also = ["AGENTS.md"]
    lab.scenario["variants"] = {
        "base": {"agent_files": {"ref": pinned, "also": also}},
        "pr": {"agent_files": {"ref": "main", "also": also}},
    }
    lab.scenario["protocol"] |= {"repetitions": 2, "reference_repetitions": 3}
    lab.scenario["verdict"] |= {"better": "higher", "margin": 0.2}
    return pinned


def age(lab, cell, days):
    rows = lab.rows
    for row in rows:
        if row["cell"] == cell:
            row["launched"] = (datetime.now(UTC) - timedelta(days=days)).isoformat()
    (lab.matrix / "measures.json").write_text(json.dumps(rows))


def baseline_of(lab):
    lab.save()
    return planning.baseline_in(load_scenario(lab.path), lab.output)


@pytest.mark.smoke
def test_a_baseline_is_paid_for_once_whatever_compares_with_it(lab):
    with_a_baseline(lab)
    assert baseline_of(lab).state == "missing"
    assert "The baseline is measured" in lab.run("--only", "base")
    lab.run("--only", "base")
    assert lab.paid == 3
    assert baseline_of(lab).state == "standing"
    baseline = snapshot(lab.matrix / "runs/base")

    assert "is reused, with its 3 runs" in lab.run()
    assert lab.paid == 5
    lab.commit({"AGENTS.md": "Nothing\n"}, tag=None)
    lab.run("--overwrite")
    assert lab.paid == 7
    assert snapshot(lab.matrix / "runs/base") == baseline
    assert "3/3" in lab.synthesis
    assert "0/2" in lab.synthesis


def test_another_machine_compares_with_a_copy_and_scores_both_sides_alike(lab, tmp_path):
    with_a_baseline(lab)
    lab.run("--only", "base")
    other = Lab(tmp_path / "other machine")
    shutil.rmtree(other.repo)
    git(other.root, "clone", "-q", lab.repo, other.repo)
    shutil.copy(lab.folder / "agent.sh", other.folder)
    shutil.copytree(lab.matrix, other.output / lab.matrix.name)
    other.scenario = lab.scenario
    other.validator(SCORE.replace('"ruled.txt" in', '"ruled.txt" not in'))
    other.run("--resume")
    assert lab.paid == 5
    assert [row["metrics"]["ruled"] for row in other.rows] == [False] * 5
    other.cli("parity", other.matrix, "--scenario", other.path)


def test_a_cell_that_began_before_the_baseline_is_told_to_start_afresh(lab):
    with_a_baseline(lab)
    lab.scenario["variants"]["other"] = {"context": "rule.md"}
    lab.scenario["protocol"] |= {"repetitions": 1, "reference_repetitions": 1}
    lab.run("--only", "pr")
    assert "--overwrite pr` compares the other cells" in lab.run("--only", "base")


def test_another_size_copies_the_baseline_and_no_cell(lab):
    with_a_baseline(lab)
    lab.run()
    lab.scenario["protocol"]["repetitions"] = 1
    lab.run("--resume")
    assert lab.paid == 6
    (smaller,) = lab.output.glob("*_n1")
    matrix = Matrix.open(smaller)
    assert len(matrix.baseline_rows) == 3
    assert matrix.ledger.carried[0].baseline
    assert "Extended" not in (smaller / "synthesis.md").read_text()


def test_the_advice_to_measure_more_does_not_lead_to_paying_for_the_baseline_again(lab):
    with_a_baseline(lab)
    lab.scenario["protocol"] |= {"repetitions": 1, "stop_early": True}
    lab.run()
    lab.scenario["protocol"]["repetitions"] = 2
    lab.run("--repetitions", 2)
    lab.run("--resume")
    assert lab.paid == 3 + 1 + 2
    assert not Matrix.open(lab.matrix).uncontrolled


def test_the_price_of_more_repetitions_says_that_it_leaves_out_a_capped_baseline(lab):
    with_a_baseline(lab)
    assert "and any runs that the baseline then lacks." in lab.run("--repetitions", 1)
    assert "then lacks" not in lab.run()


def test_a_void_baseline_is_refused_with_the_newer_one_that_another_size_holds(lab):
    lab.scenario["protocol"]["reference_repetitions"] = 1
    lab.run("--only", "base")
    older = lab.matrix
    lab.write({"prompt.md": "Do it well.\n"})
    assert "newer" not in lab.run("--resume", status=1)
    lab.run("--only", "base", "--overwrite", "base", "--repetitions", 2)
    assert f"{lab.matrix.name} holds a newer one" in lab.run("--resume", status=1)
    older.rename(lab.root / "away")
    lab.run("--resume")
    assert lab.paid == 2 + 1


def test_raising_both_sizes_as_the_plan_advises_pays_only_for_the_rest_of_the_baseline(lab):
    with_a_baseline(lab)
    lab.scenario["protocol"] |= {"repetitions": 1, "reference_repetitions": 2}
    lab.run("--only", "base")
    lab.scenario["protocol"] |= {"repetitions": 3, "reference_repetitions": 3}
    assert baseline_of(lab).state == "partial"
    assert "CARRIED: 2 runs of the baseline" in lab.run("--only", "base")
    assert lab.paid == 3
    assert baseline_of(lab).state == "standing"


def test_a_rehearsals_baseline_neither_starts_nor_voids_the_real_one(lab):
    with_a_baseline(lab)
    lab.run("--only", "base", "--repetitions", 1)
    lab.write({"prompt.md": "Do it well.\n"})
    assert baseline_of(lab).state == "missing"


def test_an_extension_keeps_the_whole_baseline(lab):
    with_a_baseline(lab)
    lab.scenario["protocol"]["repetitions"] = 1
    lab.run()
    lab.run("--extend", "--repetitions", 2)
    assert lab.paid == 5
    assert len(Matrix.open(lab.matrix).baseline_rows) == 3


def test_a_baseline_alone_is_a_pilot(lab):
    with_a_baseline(lab)
    lab.scenario["protocol"]["stop_early"] = True
    lab.scenario["verdict"]["at_least"] = 0.5
    lab.run("--only", "base")
    power = ("power", "--from", lab.matrix)
    assert "at a rate of 100%" in lab.cli(*power, "--margin", 0.2)
    assert "is likely (80%) to pass" in lab.cli(*power)
    assert "the effect asked for: -50 pts" in lab.cli(*power, "--effect", -0.5)
    assert "base: with ruled at 3/3" in lab.cli(*power, "--at-least", 0.5)
    assert "base: with ruled at 3/3" in lab.cli(*power, "--scenario", lab.path)
    assert "`repetitions = 8` and `reference_repetitions = 16`" in lab.cli(
        *power, "--price", 1, "--budget", 8
    )
    lab.scenario["protocol"] |= {"reference_repetitions": 5, "max_tokens": 331, "concurrency": 1}
    lab.run("--only", "base", "--resume", status=1)
    assert "is incomplete" in lab.cli(*power, status=1)


def test_a_copy_of_the_baseline_that_was_cut_short_goes_on_for_free(lab, monkeypatch):
    with_a_baseline(lab)
    lab.run("--only", "base")
    lab.scenario["protocol"]["repetitions"] = 1
    journal = Store.journal

    def copy_one_run(store, row, files):
        if store.rows:
            raise KeyboardInterrupt
        journal(store, row, files)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "journal", copy_one_run)
        lab.run("--resume", status=130)
    lab.run("--resume")
    assert lab.paid == 4
    (smaller,) = lab.output.glob("*_n1")
    assert Matrix.open(smaller).ledger.carried[0].runs == 3


def test_a_form_asks_about_every_run_of_the_baseline(lab):
    with_a_baseline(lab)
    lab.scenario["validation"].append({"mode": "form", "metrics": ["neat"]})
    lab.run()
    form = lab.matrix / "form.toml"
    form.write_text(form.read_text().replace("# neat =", "neat = true"))
    assert "Ingested 5 answers" in lab.cli("form", lab.path, "-o", lab.output, "--ingest", form)
    assert lab.synthesis


def test_another_model_voids_the_baseline_and_leaves_its_runs(lab):
    with_a_baseline(lab)
    lab.run("--only", "base")
    old, runs = lab.matrix, snapshot(lab.matrix / "runs")
    lab.scenario["agent"]["model"] = "m2"
    assert baseline_of(lab).reasons == ("its model was m and is m2",)
    assert "its model was m and is m2" in lab.run("--resume", status=1)
    assert lab.paid == 3
    assert "is measured again" in lab.run("--only", "base")
    assert baseline_of(lab).state == "standing"
    assert snapshot(old / "runs") == runs


@pytest.mark.parametrize(("repetitions", "flag"), [(1, "--overwrite"), (2, "--resume")])
def test_neither_an_overwrite_nor_another_size_pays_for_a_renamed_baseline_unasked(lab, repetitions, flag):
    lab.scenario["protocol"]["reference_repetitions"] = 1
    lab.run("--only", "base")
    lab.scenario["variants"]["main"] = lab.scenario["variants"].pop("base")
    lab.scenario["verdict"]["reference"] = "main"
    lab.scenario["protocol"]["repetitions"] = repetitions
    refusal = lab.run(flag, status=1)
    assert 'it was measured under the name "base"' in refusal
    assert lab.paid == 1
    lab.run(*refusal.output.split()[-2:])
    assert baseline_of(lab).state == "standing"


def test_a_branch_is_pinned_where_its_baseline_was_measured_until_that_is_replaced(lab):
    with_a_baseline(lab)
    lab.scenario["variants"]["base"]["agent_files"]["ref"] = "main"
    lab.scenario["variants"]["pr"]["agent_files"]["ref"] = "HEAD"
    first = git(lab.repo, "rev-parse", "main")
    lab.run("--only", "base")

    second = lab.commit({"AGENTS.md": "Nothing\n"}, tag=None)
    assert baseline_of(lab).state == "standing"
    assert f"baseline: base, pinned at {first[:8]}, is reused" in lab.run()
    assert lab.paid == 5
    assert "3/3" in lab.synthesis
    assert "0/2" in lab.synthesis
    assert f"the agent files of commit {first[:12]}" in lab.cli("gate", lab.matrix, status=4)
    assert f"pinned at {first[:8]}, is reused" in lab.run("--repetitions", "3", "--dry-run")

    lab.run("--only", "base", "--overwrite", "base")
    assert lab.paid == 8
    lab.commit({"AGENTS.md": "RULE, again\n"}, tag=None)
    assert f"pinned at {second[:8]}, is reused" in lab.run("--overwrite", "pr", "--dry-run")


def test_a_tag_that_is_moved_voids_its_baseline(lab):
    pinned = with_a_baseline(lab)
    git(lab.repo, "tag", "good", pinned)
    lab.scenario["variants"]["base"]["agent_files"]["ref"] = "good"
    lab.run("--only", "base")
    git(lab.repo, "tag", "--force", "good", "main")
    assert baseline_of(lab).state == "void"


def test_a_work_tree_is_refused_as_a_baseline_with_the_line_to_write(lab):
    with_a_baseline(lab)
    head = git(lab.repo, "rev-parse", "main")
    lab.scenario["variants"]["pr"]["description"] = "The same files"
    lab.scenario["variants"]["base"]["agent_files"] = {"folder": str(lab.repo), "also": ["AGENTS.md"]}
    assert f'agent_files = {{ ref = "{head}", also = ["AGENTS.md"] }}' in lab.run("--dry-run", status=1)


def test_the_gate_gives_both_dates_and_refuses_an_old_baseline(lab):
    with_a_baseline(lab)
    lab.run()
    today = datetime.now(UTC)
    for days, status in ((29, 4), (31, 1)):
        age(lab, "base", days)
        for output_format in ("text", "markdown", "json"):
            said = lab.cli("gate", lab.matrix, "--format", output_format, status=status)
            assert str((today - timedelta(days=days)).date()) in said
            assert str(today.date()) in said
    lab.scenario["protocol"]["baseline_days"] = 40
    assert "baseline_days was 30 and is 40" in lab.cli("gate", lab.matrix, status=1)
    lab.run("--resume")
    lab.cli("gate", lab.matrix, status=4)
    assert lab.paid == 5


def test_a_lost_ledger_is_rebuilt_with_its_baseline(lab):
    with_a_baseline(lab)
    lab.run()
    before = lab.ledger
    (lab.matrix / "state.json").unlink()
    lab.cli("rebuild", lab.matrix)
    assert lab.ledger["baseline"] == before["baseline"]
    assert lab.ledger["runs"] == before["runs"]
    lab.run("--resume")
    assert lab.paid == 5
