"""The gate passes only what the runs could have shown to be harmful."""

import json

import pytest

from tests.archives import row, rows_of
from tests.experiment.gate.test_margins import measured, of_rows, on_tasks, runs
from tests.experiment.gate.views import as_json, gate
from tests.lab import trysquare
from trysquare import load
from trysquare.experiment.parity import disagreements

ALLOW = ("--allow", "undecided")


def with_a_task_emptied(tmp_path, base, new):
    rows = on_tasks({"kept": (base, new), "emptied": (base, new)})
    for each in rows:
        each["metrics"]["built"] = (each["task"], each["cell"]) != ("emptied", "new")
    return of_rows(tmp_path, rows, validity=["built"])


def with_one_repetition(tmp_path, base, new):
    pairs = zip(base, new, strict=True)
    return of_rows(tmp_path, on_tasks({f"t{n}": ([a], [b]) for n, (a, b) in enumerate(pairs)}))


@pytest.mark.parametrize("design", [with_a_task_emptied, with_one_repetition])
def test_with_no_interval_a_gap_past_the_margin_is_not_excused(tmp_path, design):
    said = trysquare("gate", design(tmp_path, runs(12, 12), runs(0, 12)), *ALLOW, status=4)
    assert "there is no interval, and the gap seen is past the margin" in said
    assert '0/12 runs (0%) for "new", against 12/12 runs (100%) for "base".' in said


@pytest.mark.parametrize(("true", "status"), [(10, 0), (9, 0), (8, 4)])
def test_the_gap_seen_is_held_to_the_margin_exactly(tmp_path, true, status):
    trysquare("gate", with_one_repetition(tmp_path, runs(10, 10), runs(true, 10)), *ALLOW, status=status)


@pytest.mark.parametrize(("new", "status"), [([9, 9, 9], 4), ([1, 1, 1], 0)])
def test_where_lower_is_better_it_is_a_rise_that_is_not_excused(tmp_path, new, status):
    matrix = measured(tmp_path, {"base": [5, 5, 5], "new": new}, better="lower", margin=2)
    trysquare("gate", matrix, *ALLOW, status=status)


def test_sides_that_share_no_task_are_not_excused(tmp_path):
    rows = on_tasks({"a": (runs(9, 9), runs(0, 9)), "b": (runs(9, 9), runs(0, 9))})
    for each in rows:
        each["metrics"]["built"] = (each["task"] == "a") == (each["cell"] == "base")
    said = trysquare("gate", of_rows(tmp_path, rows, validity=["built"]), *ALLOW, status=4)
    assert "no task has runs that count on both sides" in said


def test_a_task_that_one_side_has_no_run_of_is_named(tmp_path):
    matrix = with_a_task_emptied(tmp_path, runs(12, 12), runs(12, 12))
    assert as_json(matrix, *ALLOW)["not_measured"] == [
        "Not measured in new: the task emptied, where it or base has no run that counts."
    ]


def test_a_reference_with_no_room_to_worsen_is_refused_with_both_rates_first(tmp_path):
    matrix = measured(tmp_path, {"base": runs(5, 100), "new": runs(0, 100)}, margin=0.15)
    rates = '"ok" in 0/100 runs (0%) for "new", against 5/100 runs (5%) for "base".'
    text = gate(matrix, "text", *ALLOW)
    assert text.status == 1
    assert text.stderr.splitlines()[2] == f"  Result: {rates}"
    assert "has 5 pts of room to worsen on ok, less than the margin of 15 pts" in text.stderr
    heading, _, _, _, first_line, *_ = gate(matrix, "markdown").stdout.splitlines()
    assert (heading, first_line) == ("### ⛔ Refused: s", f"- Result: {rates}")
    claim = as_json(matrix)["cells"]["new"]
    assert (claim["reference_value"], claim["value"], claim["decision"]) == (0.05, 0, "refused")
    assert not load(matrix).claims[0].established


@pytest.mark.parametrize(
    ("better", "margin", "base", "new", "status"),
    [
        ("higher", 0.15, 15, 15, 0),
        ("higher", 0.15, 14, 14, 1),
        ("lower", 0.1, 90, 88, 0),
        ("lower", 0.1, 91, 100, 1),
        ("higher", 0.15, 0, 30, 0),
        ("lower", 0.15, 100, 70, 0),
        ("higher", 0.15, 100, 100, 0),
    ],
    ids=[
        "just enough",
        "one run short",
        "1 - 0.9",
        "at the ceiling",
        "better",
        "lower and better",
        "perfect",
    ],
)
def test_the_room_is_compared_exactly_and_a_better_cell_needs_none(
    tmp_path, better, margin, base, new, status
):
    matrix = measured(
        tmp_path, {"base": runs(base, 100), "new": runs(new, 100)}, better=better, margin=margin
    )
    trysquare("gate", matrix, status=status)


@pytest.mark.parametrize(("new", "does_harm"), [(0, True), (14, False)])
def test_a_refusal_for_lack_of_room_does_not_hide_an_established_harm(tmp_path, new, does_harm):
    matrix = measured(tmp_path, {"base": runs(14, 100), "new": runs(new, 100)}, margin=0.15)
    said = trysquare("gate", matrix, status=1)
    assert ("the runs establish that new does harm" in said) is does_harm


def test_a_better_cell_does_not_lend_its_room_to_another(tmp_path):
    matrix = measured(tmp_path, {"base": runs(0, 40), "good": runs(30, 40), "same": runs(0, 40)})
    trysquare("gate", matrix, "--cell", "good")
    trysquare("gate", matrix, status=1)


def test_the_room_is_that_of_tasks_which_weigh_the_same(tmp_path):
    rows = on_tasks({"easy": (runs(10, 50), runs(10, 50)), "hard": (runs(0, 5), runs(0, 5))})
    said = trysquare("gate", of_rows(tmp_path, rows, margin=0.15), status=1)
    assert '10/55 runs (10% as a mean over tasks) for "base"' in said


def test_a_rehearsal_needs_no_room(tmp_path):
    matrix = measured(tmp_path, {"base": runs(0, 40), "new": runs(0, 40)})
    ledger = json.loads((matrix / "state.json").read_text())
    (matrix / "state.json").write_text(json.dumps(ledger | {"provider": "scripted"}))
    trysquare("gate", matrix, status=1)
    said = trysquare("gate", matrix, "--allow", "simulated")
    assert said.output.endswith("gate: no worse, which tells nothing (simulated)\n")
    assert as_json(matrix, "--allow", "simulated")["cells"]["new"]["never_succeeds"]


@pytest.mark.parametrize("better", ["higher", "lower"])
def test_a_criterion_that_is_also_a_validity_condition_never_passes(tmp_path, better):
    matrix = measured(tmp_path, {"base": runs(90, 100), "new": runs(50, 100)}, validity=["ok"], better=better)
    assert 'verdict.validity holds the criterion "ok"' in trysquare("gate", matrix, *ALLOW, status=1)


@pytest.mark.parametrize("cost", ["price", "in", "out", "turns", "duration"])
def test_a_cost_that_is_better_when_higher_never_passes(tmp_path, cost):
    rows = rows_of({"base": runs(8, 8), "new": runs(8, 8)})
    for each in rows:
        size = 50 if each["cell"] == "new" else 1
        each |= {"duration": size, "usage": {"input": size, "output": size, "turns": size, "cost": size}}
    matrix = of_rows(tmp_path, rows, criterion=cost, better="higher", margin=0.5)
    assert 'verdict.better is "higher"' in trysquare("gate", matrix, *ALLOW, status=1)


def test_a_metric_that_is_named_like_a_cost_may_be_better_when_higher(tmp_path):
    rows = [row(cell, number, price=7) for cell in ("base", "new") for number in range(8)]
    trysquare("gate", of_rows(tmp_path, rows, criterion="price", margin=1))


def test_the_plan_says_before_it_spends_that_the_gate_will_refuse(lab):
    lab.scenario["verdict"] |= {"criterion": "price", "better": "higher", "margin": 0.1}
    assert '! the gate will refuse: verdict.better is "higher"' in lab.run("--dry-run")


@pytest.mark.parametrize(("earlier", "problems"), [("undecided", 0), ("no worse", 1)])
def test_parity_faults_an_earlier_decision_on_a_refused_cell_only_if_it_was_a_pass(earlier, problems):
    sentence = "About 26 more runs of each cell would settle it." if earlier == "undecided" else ""
    archived = {"claims": {"new": {"decision": earlier, "sentence": sentence}}}
    expected = {"claims": {"new": {"decision": "refused", "sentence": "The gate refuses to decide on new."}}}
    found = disagreements("verdicts.json", json.dumps(archived).encode(), json.dumps(expected).encode())
    assert len(list(found)) == problems
