"""The gate's decision as text, Markdown and JSON."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from tests.archives import rows_of
from tests.render.reports import on_tasks, report_of, runs
from trysquare.analysis.gate import decide
from trysquare.analysis.report import Objection, ScenarioCheck
from trysquare.errors import Refusal
from trysquare.render import gate

FOLDER = Path("results")
MARGIN = {"better": "higher", "margin": 0.2}


@pytest.mark.parametrize(
    ("true", "decision", "sentence"),
    [
        (40, "no worse", "new is no worse than base on ok by the margin of 20 pts"),
        (10, "worse", "new is worse than base: it lowers ok by 75 pts"),
    ],
)
def test_every_format_gives_the_same_decision(tmp_path, true, decision, sentence):
    decided = decide(report_of(tmp_path, rows_of({"base": runs(40, 40), "new": runs(true, 40)}), **MARGIN))
    assert gate.as_text(decided, FOLDER).endswith(f"\ngate: {decision}")
    assert f" {decision.capitalize()}: s\n" in gate.as_markdown(decided, FOLDER)
    assert json.loads(gate.as_json(decided, FOLDER))["decision"] == decision
    for spell in gate.FORMATS.values():
        assert sentence in spell(decided, FOLDER)


def test_an_undecided_cell_says_what_would_settle_it_and_whether_that_is_allowed(tmp_path):
    report = report_of(tmp_path, rows_of({"base": runs(5, 6), "new": runs(5, 6)}), **MARGIN)
    text = gate.as_text(decide(report, allow_undecided=True), FOLDER)
    assert "It is undecided whether new is no worse" in text
    assert "more runs of each cell would settle it." in text
    assert text.endswith("gate: undecided, which is allowed")


def test_ten_tasks_that_got_worse_are_named_with_the_worst_first(tmp_path):
    tasks = [f"t{number:02}" for number in range(12)]
    rows = on_tasks({"base": dict.fromkeys(tasks, 2), "new": dict.fromkeys(tasks, 1) | {"t11": 0}})
    text = gate.as_text(decide(report_of(tmp_path, rows, **MARGIN)), FOLDER)
    assert "in the cell new: t11 (-100 pts), t00 (-50 pts)," in text
    assert "t08 (-50 pts), and 2 more. One task carries no verdict." in text


def test_the_cost_counts_the_runs_that_have_no_price(tmp_path):
    rows = rows_of({"base": runs(2, 2), "new": runs(2, 2)})
    rows[0]["usage"]["cost"] = 1.5
    decided = decide(report_of(tmp_path, rows, **MARGIN))
    assert "$1.50, with no price for 3 of them." in gate.as_text(decided, FOLDER)
    assert json.loads(gate.as_json(decided, FOLDER))["spent"]["cost"] == 1.5


def test_cells_refused_for_one_reason_give_it_once_and_only_the_terminal_has_the_detail(tmp_path):
    report = report_of(tmp_path, rows_of(dict.fromkeys(["base", "a", "b"], runs(2, 2))), **MARGIN)
    stale = Objection("stale", "It is stale.", "Measure it.", detail="in /home/ana")
    decided = decide(replace(report, scenario_check=ScenarioCheck(("base", "a", "b"), (stale,))))
    with pytest.raises(
        Refusal, match=r'(?s)cannot decide on "a".*cannot decide on "b".*Measure it\.'
    ) as refusal:
        gate.show(decided, FOLDER, "text")
    assert str(refusal.value).count("It is stale.") == 1
    assert "in /home/ana" in str(refusal.value)
    assert "/home/ana" not in gate.as_markdown(decided, FOLDER)
    assert "/home/ana" not in gate.as_json(decided, FOLDER)
