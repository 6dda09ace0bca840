"""Pass marks, from the scenario to the gate, the synthesis, the site and `power`."""

import json

import pytest

from tests.archives import matrix_of, row, rows_of
from tests.experiment.gate.views import as_json, everywhere, gate
from tests.lab import trysquare
from tests.render.reports import runs
from trysquare import load
from trysquare.analysis.build import build_report
from trysquare.render import synthesis

MARGIN = {"better": "higher", "margin": 0.2}


def measured(tmp_path, rows, at_least=None, **verdict):
    """A matrix whose runs were measured under its marks and its margin."""
    at_least = at_least or {"ok": 0.8}
    in_force = {"at_least": at_least}
    if "margin" in verdict:
        in_force["margin"] = {"criterion": "ok", "better": "higher", "amount": verdict["margin"]}
    for each in rows:
        each.update(in_force)
        each["unjudged"] = {name: "no telling" for name, value in each["metrics"].items() if value is None}
    return matrix_of(tmp_path / "experiments" / "m", rows, draws=1000, at_least=at_least, **verdict)


@pytest.mark.parametrize(
    ("true", "of", "status", "decision", "said"),
    [
        (
            20,
            20,
            0,
            "meets the mark",
            "only meets the pass mark of 80% on ok: 20/20 (100%), and any rate from 83.1%",
        ),
        (10, 10, 4, "undecided", "69.1% to 100% is still possible. At that rate, about 7 more judged runs"),
        (2, 10, 3, "below the mark", "only is below the pass mark of 80% on ok: 2/10 (20%)"),
        (8, 10, 4, "undecided", "If the rate stays at its mark, no number of runs would settle it."),
    ],
)
def test_the_only_cell_is_judged_in_every_format(tmp_path, true, of, status, decision, said):
    matrix = measured(tmp_path, rows_of({"only": runs(true, of)}))
    for output_format in ("text", "markdown", "json"):
        printed = gate(matrix.path, output_format)
        assert printed.status == status
        assert said in printed.stdout
        assert "after results existed" not in printed.stdout
    assert gate(matrix.path, "text", "--cell", "only").stdout.endswith(f"gate: {decision}\n")
    assert as_json(matrix.path)["cells"]["only"]["decision"] == decision

    report = build_report(matrix)
    for name, content in synthesis.published_files(report).items():
        assert name == "runs.csv" or said in content.decode()
    assert f'"ok" in {true}/{of} runs' in synthesis.last_screen(report, matrix.path)
    claim = load(matrix.path).marks["only"]["ok"]
    assert (claim["true"], claim["n"], claim["decision"]) == (true, of, decision)


def test_the_headline_of_one_cell_is_how_it_stands(tmp_path):
    rows = [row("only", n, ok=True, tidy=n < 2, fast=n > 0) for n in range(20)]
    report = build_report(measured(tmp_path, rows, dict.fromkeys(["ok", "tidy", "fast"], 0.8)))
    assert (
        "**only is below the pass mark on tidy; it is undecided against the pass mark on fast; "
        "it meets the pass mark on ok.**"
    ) in synthesis.as_markdown(report)


def test_the_reference_is_not_judged_beside_other_cells_and_the_worst_decides(tmp_path):
    cells = {"base": runs(0, 20), "good": runs(20, 20), "near": runs(18, 20), "bad": runs(5, 20)}
    path = measured(tmp_path, rows_of(cells)).path
    assert list(as_json(path)["cells"]) == ["good", "near", "bad"]
    trysquare("gate", path, "--allow", "undecided", status=3)
    trysquare("gate", path, "--cell", "good", "--cell", "near", status=4)
    trysquare("gate", path, "--cell", "near", "--allow", "undecided")
    trysquare("gate", path, "--cell", "good")
    assert "is the reference" in trysquare("gate", path, "--cell", "base", status=1)


@pytest.mark.parametrize(
    ("base", "new", "mark", "status", "on_the_margin", "on_the_mark", "outcome"),
    [
        (40, 40, 0.8, 0, "no worse", "meets the mark", "no worse, and meets the mark"),
        (40, 40, 0.95, 4, "no worse", "undecided", "undecided"),
        (34, 31, 0.5, 4, "undecided", "meets the mark", "undecided"),
        (10, 20, 0.8, 3, "no worse", "below the mark", "below the mark"),
        (40, 28, 0.5, 3, "worse", "meets the mark", "worse"),
    ],
)
def test_with_a_margin_both_must_hold(tmp_path, base, new, mark, status, on_the_margin, on_the_mark, outcome):
    path = measured(
        tmp_path, rows_of({"base": runs(base, 40), "new": runs(new, 40)}), {"ok": mark}, **MARGIN
    ).path
    assert trysquare("gate", path, status=status).output.endswith(f"gate: {outcome}\n")
    record = as_json(path)
    assert record["cells"]["new"]["decision"] == record["decision"]
    assert record["cells"]["new"]["margin_decision"] == on_the_margin
    assert record["cells"]["new"]["marks"]["ok"]["decision"] == on_the_mark
    assert load(path).claims[0].decision == on_the_margin


def test_beside_a_gap_the_headline_says_how_the_cell_stands_and_the_worst_mark_comes_first(tmp_path):
    rows = [row(cell, n, ok=True, tidy=False) for cell in ("base", "new") for n in range(20)]
    text = synthesis.as_markdown(build_report(measured(tmp_path, rows, {"ok": 0.8, "tidy": 0.8})))
    assert "new is below the pass mark on tidy; it meets the pass mark on ok.**" in text
    assert text.index("80% on tidy") < text.index("80% on ok")


def test_a_margin_with_nothing_to_compare_is_refused_though_the_mark_is_met(tmp_path):
    path = measured(tmp_path, rows_of({"only": runs(20, 20)}), **MARGIN).path
    assert "or remove verdict.margin" in trysquare("gate", path, status=1)


def test_the_site_shows_the_gates_decision_with_the_tasks_that_missed_and_those_left_out(tmp_path):
    values = {"a": runs(10, 10), "<b>": runs(1, 10), "c": [*runs(2, 6), *[None] * 4], "d": [None] * 10}
    rows = []
    for task, of_the_task in values.items():
        rows += [row("only", n, task, ok=value) for n, value in enumerate(of_the_task)]
    path = measured(tmp_path, rows).path
    for text in everywhere(path, 3):
        assert "13/26 (47.8% as a mean over tasks)" in text
        assert "That leaves out 14 unjudged runs." in text
        assert "Tasks that missed it: <b> (1/10), c (2/6)." in text
        assert "Not measured in only: ok on the task d, with no judged run that counts." in text
    assert 'data-table="marks"' in (tmp_path / "public/matrices/m/index.html").read_text()
    assert "gate: below the mark" in (tmp_path / "public/index.html").read_text()


def test_runs_that_validity_removes_do_not_count(tmp_path):
    rows = [row("only", n, ok=True, built=n < 10) for n in range(20)]
    said = trysquare("gate", measured(tmp_path, rows, validity=["built"]).path, status=4)
    assert "That leaves out 10 runs that validity removed." in said


def test_a_mark_with_no_judged_run_never_passes(tmp_path):
    rows = [row("only", n, ok=True, tidy=None) for n in range(20)]
    path = measured(tmp_path, rows, {"ok": 0.8, "tidy": 0.8}).path
    said = trysquare("gate", path, "--allow", "undecided", status=4)
    assert "does not pass only: no run that counts was judged on tidy" in said


def test_over_too_few_tasks_a_rate_seen_below_its_mark_is_not_excused(tmp_path):
    rows = [row("only", 0, f"t{n}", ok=False if n else None) for n in range(10)]
    said = trysquare("gate", measured(tmp_path, rows, over="tasks").path, "--allow", "undecided", status=4)
    assert "with judged runs on fewer than 10 tasks" in said
    assert "the rate seen of ok is below its mark" in said


def test_an_interval_below_the_mark_that_the_adjustment_excuses_is_explained(tmp_path):
    metrics = dict.fromkeys("abcd", True)
    rows = [row("only", n, ok=n < 4, **metrics) for n in range(10)]
    said = trysquare("gate", measured(tmp_path, rows, dict.fromkeys(["ok", *metrics], 0.8)).path, status=4)
    assert "is below the mark, but among several marks that can come by chance (adjusted p=0.064)" in said


def test_an_interval_that_just_misses_the_mark_does_not_read_as_reaching_it(tmp_path):
    # The interval of 35/35 starts at 89.997%.
    said = trysquare("gate", measured(tmp_path, rows_of({"only": runs(35, 35)}), {"ok": 0.9}).path, status=4)
    assert "[89.9%, 100%]" in said


@pytest.mark.parametrize(
    ("verdict", "why"),
    [({"validity": ["ok"]}, "would meet any pass mark"), ({"better": "lower"}, "a worse cell")],
)
def test_settings_under_which_a_bad_cell_would_pass_are_refused(tmp_path, verdict, why):
    matrix = measured(tmp_path, rows_of({"only": runs(20, 30)}), {"ok": 0.4}, **verdict)
    assert why in trysquare("gate", matrix.path, status=1)
    assert "meets the" not in synthesis.as_markdown(build_report(matrix))


def test_a_metric_that_turns_out_to_be_a_number_has_no_decision(tmp_path):
    rows = [row("only", n, ok=True, size=1) for n in range(20)]
    said = trysquare("gate", measured(tmp_path, rows, {"size": 0.8}).path, status=1)
    assert '"size" must be a boolean in every run, and it is a number' in said


@pytest.mark.parametrize(
    ("in_force", "said"),
    [
        (
            {},
            "A pass mark was set after results existed: when they were measured, 40 runs had no mark on ok.",
        ),
        (
            {"at_least": {"ok": 0.9}},
            "A pass mark was changed after results existed: when they were measured, 40 runs had 0.9 on ok.",
        ),
        ({"at_least": {"ok": 0.8, "tidy": 0.7}}, "40 runs had 0.7 on tidy."),
        (
            {"at_least": {"ok": 0.8}, "margin": {"criterion": "ok", "better": "higher", "amount": 0.1}},
            "The margin was removed after results existed",
        ),
    ],
    ids=["set", "lowered", "one removed", "the margin removed"],
)
def test_a_setting_that_came_after_the_results_is_said(tmp_path, in_force, said):
    rows = [each | in_force for each in rows_of({"base": runs(20, 20), "new": runs(20, 20)})]
    matrix = matrix_of(tmp_path, rows, draws=1000, at_least={"ok": 0.8})
    for output_format in ("text", "markdown", "json"):
        assert said in gate(matrix.path, output_format).stdout
    assert said in synthesis.as_markdown(build_report(matrix))


def test_settling_a_mark_pays_for_the_runs_that_are_not_judged_too(tmp_path):
    matrix = measured(tmp_path, rows_of({"only": [True, None] * 10}))
    assert "--repetitions 34 --extend`. That takes about another 14 runs" in trysquare(
        "gate", matrix.path, status=4
    )


def test_power_at_a_supposed_rate():
    said = trysquare("power", "--at-least", 0.8, "--baseline", 0.95, "--repetitions", 20)
    assert (
        "at a true rate of 95%, a cell meets a pass mark of 80% with a chance of 36% at `repetitions = 20`"
        in said
    )
    assert "80% takes about `repetitions = 41` (41 runs)" in said
    assert "Even if every run is true, it takes 17 judged runs of a cell." in said
    assert "which takes a rate above it" in trysquare("power", "--at-least", 0.8, "--baseline", 0.8)
    assert "without --margin" in trysquare("power", "--at-least", 0.8, "--margin", 0.1, status=2)


def test_power_from_a_pilot_counts_only_the_runs_that_are_judged(tmp_path):
    path = measured(tmp_path, rows_of({"only": [True, None] * 5})).path
    assert "80% takes about `repetitions = 34` (34 runs," in trysquare("power", "--from", path)
    assert "pass mark of 50% with a chance of 100%" in trysquare(
        "power", "--from", path, "--at-least", 0.5, "--repetitions", 12
    )


@pytest.mark.parametrize(
    ("verdict", "why"),
    [
        ({"at_least": 80}, "verdict.at_least: expected a rate between 0 and 1, such as 0.8 for 80%"),
        ({"at_least": {"ruled": 1.0}}, "verdict.at_least.ruled: no number of runs establishes 100%"),
        ({"at_least": "0.8"}, "without quotes"),
        ({"at_least": {"rulled": 0.8}}, 'Did you mean "ruled"'),
        ({"at_least": 0.8, "criterion": "turns"}, '"turns" is a number'),
        ({"at_least": {"lines": 0.8}}, '"lines" is a number'),
    ],
)
def test_a_bad_mark_is_refused_before_anything_is_spent(lab, verdict, why):
    lab.scenario["validation"].append({"mode": "tests", "metrics": ["lines"]})
    lab.scenario["verdict"] |= verdict
    assert why in lab.run(status=1)
    assert lab.paid == 0


@pytest.mark.smoke
def test_a_launch_records_its_mark_and_an_edit_is_stale_until_it_is_rendered(lab):
    lab.one_cell()
    lab.scenario["verdict"] |= {"criterion": "delivered", "at_least": 0.8}
    said = lab.run("--repetitions", 2)
    assert "! no result of this size can meet the pass mark of 80%" in said
    assert 'cannot tell whether "base" meets the pass mark on "delivered"' in said
    assert "after results existed" not in lab.cli("gate", lab.matrix, status=4)

    lab.scenario["verdict"]["at_least"] = 0.1
    assert "verdict.at_least has changed" in lab.cli("gate", lab.matrix, status=1)
    lab.render("--repetitions", 2)
    assert "2 runs had 0.8 on delivered" in lab.cli("gate", lab.matrix)
    assert json.loads((lab.matrix / "verdicts.json").read_text())["marks"]["base"]["delivered"]["late_mark"]
    lab.cli("parity", lab.matrix)
    assert lab.paid == 2


def test_doit_gates_a_scenario_that_has_only_a_mark_and_the_site_tags_a_late_one(lab):
    lab.run()
    lab.scenario["verdict"]["at_least"] = 0.01
    lab.render()
    assert "gate: meets the mark" in lab.doit("gate")
    lab.cli("site", lab.output, "--out", "public")
    assert "pass mark set after results" in (lab.root / "public/index.html").read_text()
