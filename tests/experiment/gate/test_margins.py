"""The claim that a cell is no worse, and the gate that acts on it."""

import json

import pytest
from markdown_it import MarkdownIt

from tests.archives import matrix_of, row, rows_of
from tests.lab import snapshot, trysquare
from trysquare import load

TEN_POINTS = {"better": "higher", "margin": 0.1}
WITH_ROOM = TEN_POINTS | {"criterion": "delivered"}
"""In the lab every run delivers, so the reference has room to worsen."""


def runs(true, of):
    return [True] * true + [False] * (of - true)


def measured(tmp_path, cells, **verdict):
    """A matrix whose runs were measured under its margin."""
    return of_rows(tmp_path, rows_of(cells), **verdict)


def of_rows(tmp_path, rows, **verdict):
    verdict = TEN_POINTS | verdict
    margin = {"criterion": "ok", "better": verdict["better"], "amount": verdict["margin"]}
    return matrix_of(tmp_path / "m", [each | {"margin": margin} for each in rows], draws=1000, **verdict).path


def on_tasks(values):
    """`values` gives each task's runs in the reference, then in the cell."""
    return [
        row(cell, number, task, ok=value)
        for task, both in values.items()
        for cell, side in zip(("base", "new"), both, strict=True)
        for number, value in enumerate(side)
    ]


@pytest.fixture
def gated(lab):
    """The rule is always followed, so with five runs it is no worse by ten points."""
    lab.scenario["verdict"] |= TEN_POINTS
    lab.scenario["protocol"]["repetitions"] = 5
    return lab


@pytest.mark.parametrize(
    ("base", "new", "status", "decision"),
    [
        (runs(10, 10), runs(10, 10), 4, "undecided"),
        (runs(40, 40), runs(40, 40), 0, "no worse"),
        (runs(9, 10), runs(1, 10), 3, "worse"),
        (runs(3, 3), runs(0, 3), 4, "undecided"),
        (runs(400, 400), runs(388, 400), 0, "no worse"),
    ],
    ids=["few runs", "enough runs", "harmful", "no interval", "a sure harm inside the margin"],
)
def test_the_status_is_the_decision_in_every_format(tmp_path, base, new, status, decision):
    matrix = measured(tmp_path, {"base": base, "new": new})
    assert trysquare("gate", matrix, status=status).output.endswith(f"gate: {decision}\n")
    assert f"{decision.capitalize()}: s\n" in trysquare("gate", matrix, "--format", "markdown", status=status)
    record = json.loads(trysquare("gate", matrix, "--format", "json", status=status).output)
    assert (record["decision"], record["status"]) == (decision, status)
    [claim] = load(matrix).claims
    assert (claim.decision, claim.established) == (decision, status == 0)


def test_where_lower_is_better_a_rise_is_the_harm(tmp_path):
    matrix = measured(
        tmp_path, {"base": runs(5, 10), "up": runs(10, 10), "down": runs(0, 10)}, better="lower"
    )
    assert {claim.cell: claim.decision for claim in load(matrix).claims} == {
        "up": "worse",
        "down": "no worse",
    }


def test_the_worst_cell_decides_unless_others_are_named(tmp_path):
    cells = {"base": runs(5, 10), "good": runs(10, 10), "same": runs(5, 10), "bad": runs(0, 10)}
    matrix = measured(tmp_path, cells)
    trysquare("gate", matrix, "--allow", "undecided", status=3)
    trysquare("gate", matrix, "--cell", "good", "--cell", "same", status=4)
    assert "undecided, which is allowed" in trysquare(
        "gate", matrix, "--cell", "same", "--allow", "undecided"
    )
    assert "bad" not in trysquare("gate", matrix, "--cell", "good")
    assert 'Did you mean "good"' in trysquare("gate", matrix, "--cell", "god", status=1)
    assert "is the reference" in trysquare("gate", matrix, "--cell", "base", status=1)


@pytest.mark.parametrize("emptied", ["base", "new"])
def test_a_cell_with_no_run_that_counts_never_passes(tmp_path, emptied):
    rows = [row(cell, n, ok=True, built=cell != emptied) for cell in ("base", "new") for n in range(40)]
    said = trysquare("gate", of_rows(tmp_path, rows, validity=["built"]), "--allow", "undecided", status=4)
    assert "does not pass new: one side has no run that counts" in said
    assert "which is allowed" not in said


def test_the_price_of_some_runs_does_not_pass_for_that_of_all(tmp_path):
    rows = rows_of({"base": runs(40, 40), "new": runs(40, 40)})
    rows = [each | {"usage": each["usage"] | {"cost": 0.25 * (each["cell"] == "base")}} for each in rows]
    matrix = of_rows(tmp_path, rows)
    assert "$10.00, with no price for 40 of them" in trysquare("gate", matrix)
    assert json.loads(trysquare("gate", matrix, "--format", "json").output)["unpriced_runs"] == 40


@pytest.mark.parametrize(
    ("tasks", "over", "said"),
    [
        (1, "runs", ("set `repetitions = 36` in the scenario", "another 52 runs, $26.00.")),
        (2, "runs", ("set `repetitions = 18` in the scenario", "another 32 runs, $16.00.")),
        (10, "tasks", ("add 28 tasks", "another 560 runs, $280.00.")),
    ],
)
def test_what_would_settle_it_is_given_as_a_setting_and_a_price(tmp_path, tasks, over, said):
    rows = on_tasks({f"t{number}": (runs(10, 10), runs(10, 10)) for number in range(tasks)})
    rows = [each | {"usage": each["usage"] | {"cost": 0.5}} for each in rows]
    matrix = of_rows(tmp_path, rows, over=over)
    setting, price = said
    for output_format in ("text", "markdown"):
        printed = trysquare("gate", matrix, "--format", output_format, status=4).output.replace("\\", "")
        assert f"To try to settle it, {setting} and run `trysquare run " in printed
        assert price in printed


def test_the_runs_that_it_asks_for_do_settle_it(tmp_path):
    said = trysquare("gate", measured(tmp_path, {"base": runs(10, 10), "new": runs(10, 10)}), status=4)
    assert (
        "a fall of up to 28.8 pts is still possible. About 26 more runs of each cell would settle it." in said
    )
    trysquare("gate", measured(tmp_path, {"base": runs(35, 35), "new": runs(35, 35)}), status=4)
    trysquare("gate", measured(tmp_path, {"base": runs(36, 36), "new": runs(36, 36)}), status=0)


@pytest.mark.parametrize(("added", "status"), [(0, 0), (2, 3)])
def test_a_number_has_a_margin_in_its_own_unit(tmp_path, added, status):
    turns = [5, 6, 6, 6, 6, 6, 6, 6, 6, 9] * 2
    matrix = measured(
        tmp_path, {"base": turns, "new": [n + added for n in turns]}, better="lower", margin=1.5
    )
    assert "the margin of 1.5" in trysquare("gate", matrix, status=status)


@pytest.mark.parametrize(("cost", "margin", "status"), [("turns", 1, 3), ("turns", 3, 0), ("price", 0.05, 0)])
def test_a_cost_can_be_the_criterion(lab, cost, margin, status):
    usage = '{"usage": {"input": 9, "output": 9, "turns": %d, "cost": 0.5}}'
    lab.agent("turns=1; if [ -e AGENTS.md ]; then turns=3; fi", report=f"printf '{usage}\\n' $turns")
    lab.scenario["verdict"] |= {"criterion": cost, "better": "lower", "margin": margin}
    lab.scenario["protocol"]["repetitions"] = 5
    assert f"depends on how {cost} varies" in lab.run()
    assert f'Result: "{cost}" is typically ' in lab.cli("gate", lab.matrix, status=status)
    assert [verdict.measure for verdict in load(lab.matrix).verdicts].count(cost) == 1


def test_a_price_that_no_run_has_decides_nothing(tmp_path):
    matrix = measured(tmp_path, {"base": runs(9, 9), "new": runs(9, 9)}, criterion="price", better="lower")
    assert "no run has any" in trysquare("gate", matrix, status=1)


def test_over_tasks_the_claim_needs_tasks_and_not_runs(tmp_path):
    ten = on_tasks({f"t{number}": (runs(20, 20), runs(20, 20)) for number in range(10)})
    trysquare("gate", of_rows(tmp_path, ten))
    assert "About 28 more tasks would settle it" in trysquare(
        "gate", of_rows(tmp_path, ten, over="tasks"), status=4
    )
    more = on_tasks({f"t{number}": (runs(1, 1), runs(1, 1)) for number in range(38)})
    trysquare("gate", of_rows(tmp_path, more, over="tasks"))


def test_a_margin_in_points_is_refused_for_a_rate(tmp_path):
    matrix = measured(tmp_path, {"base": runs(9, 10), "new": runs(1, 10)}, margin=10)
    assert "For 10 points write 0.1" in trysquare("gate", matrix, status=1)


def test_the_markdown_holds_what_a_reviewer_needs(tmp_path):
    values = {
        "same": (runs(4, 4), runs(4, 4)),
        "dented": (runs(4, 4), runs(3, 4)),
        "broken": (runs(4, 4), runs(0, 4)),
    }
    rows = [each | {"usage": each["usage"] | {"cost": 0.25, "estimated": 0.25}} for each in on_tasks(values)]
    matrix = of_rows(tmp_path, rows)
    text = trysquare("gate", matrix, "--format", "markdown", status=3).output
    shown = " ".join(text.replace("\\", "").split())
    assert "| new | worse | -41.7 pts | [-" in shown
    assert "| 10 pts |" in shown
    assert "Tasks that got worse in the cell new: broken (-100 pts), dented (-25 pts)." in shown
    assert "| one success (estimated) |" in shown
    assert "| $0.429 |" in shown
    assert "$6.00 (estimated)" in shown
    assert f"are in {matrix}" in shown


@pytest.mark.parametrize(
    "name",
    [
        "<img src=x onerror=y>",
        "a|b `c` **d**",
        "[x](https://a.example)",
        "@team #12 :tada:",
        "# $x$ www.a.example",
        "1. `@a`",
        "[x] done",
    ],
)
def test_a_name_stays_text_in_the_markdown(tmp_path, name):
    rows = on_tasks({name: (runs(9, 10), runs(1, 10))})
    rows = [each | {"cell": name} if each["cell"] == "new" else each for each in rows]
    text = trysquare("gate", of_rows(tmp_path, rows, title=name), "--format", "markdown", status=3).output
    lines = [token.children for token in MarkdownIt().enable("table").parse(text) if token.children]
    pieces = [piece for line in lines for piece in line]
    assert {piece.type for piece in pieces} <= {"text", "code_inline"}
    shown = ["".join(piece.content for piece in line) for line in lines]
    assert name in shown
    assert any(line.startswith(f"{name} is worse than base") for line in shown)
    outside_code = " ".join(piece.content for piece in pieces if piece.type == "text")
    assert [word for word in ("@team", "@a", "#12", ":tada:", "://", "www.") if word in outside_code] == []


@pytest.mark.parametrize(
    ("verdict", "message"),
    [
        ({"margin": 0.1}, 'add better = "higher" or better = "lower"'),
        ({"margin": -0.1, "better": "higher"}, "verdict.margin: input should be greater than 0"),
        ({"margin": "10%", "better": "higher"}, "verdict.margin: expected a number"),
        ({"margin": 0.1, "better": "high"}, 'Did you mean "higher"'),
    ],
)
def test_a_mistaken_margin_is_refused_before_anything_is_paid(lab, verdict, message):
    lab.scenario["verdict"] |= verdict
    assert message in lab.run(status=1)
    assert lab.paid == 0


def test_a_margin_from_the_first_launch_is_not_called_late(gated):
    screen = gated.run().output
    assert 'OK to merge: "rule" is better than "base".' in screen
    before = snapshot(gated.root)
    said = gated.cli("gate", gated.matrix)
    assert snapshot(gated.root) == before
    for text in (screen, said.output, gated.synthesis):
        assert "after results existed" not in text
        assert "Not interleaved" not in text
    assert "No scenario was found" not in said
    assert gated.json("verdicts.json")["claims"]["rule"]["state"] == "established"


def everywhere(lab):
    """Each place that shows the claim."""
    gates = (
        lab.cli("gate", lab.matrix, "--format", each, status=None) for each in ("text", "markdown", "json")
    )
    return [
        lab.render().output,
        *(each.output for each in gates),
        *((lab.matrix / name).read_text() for name in ("synthesis.md", "synthesis.html", "verdicts.json")),
        load(lab.matrix).claims[0].sentence,
    ]


def test_a_margin_that_is_set_late_is_said_wherever_the_claim_is(lab):
    lab.run()
    assert "has no margin" in lab.cli("gate", lab.matrix, status=1)
    lab.scenario["verdict"] |= TEN_POINTS
    assert "verdict.margin has changed" in lab.cli("gate", lab.matrix, status=1)
    lab.render()
    for text in everywhere(lab):
        assert "The margin was set after results existed" in text
    lab.cli("site", lab.output, "--out", "public")
    assert "margin set after results" in (lab.root / "public/index.html").read_text()


def test_a_changed_margin_is_still_said_after_an_extension_and_a_rebuild(lab):
    lab.scenario["verdict"] |= TEN_POINTS
    lab.run()
    lab.scenario["verdict"]["margin"] = 0.5
    lab.scenario["protocol"]["repetitions"] = 2
    lab.run("--extend")
    for name in ("state.json", "measures.json", "inputs/design.json"):
        (lab.matrix / name).unlink()
    lab.cli("rebuild", lab.matrix)
    for text in everywhere(lab):
        assert "was changed after results existed: when they were measured, 2 runs had 0.1 on ruled" in text


def test_a_cell_that_is_measured_later_was_not_interleaved(gated):
    rule = gated.scenario["variants"].pop("rule")
    gated.run()
    assert "no cell to compare" in gated.cli("gate", gated.matrix, status=1)
    gated.scenario["variants"]["rule"] = rule
    assert '"rule" has not been measured' in gated.cli("gate", gated.matrix, status=1)
    gated.run("--resume")
    first, second = (gated.row(cell)["launched"][:10] for cell in ("base", "rule"))
    expected = f"Not interleaved: base was measured on {first}, and separately rule on {second}."
    assert expected in gated.cli("gate", gated.matrix, "--format", "markdown")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lab: lab.write({"rule.md": "Another rule\n"}), "rule.md changed"),
        (lambda lab: lab.commit({"app.py": "a = 3\n"}), "its etalon commit was"),
        (lambda lab: lab.validator('return {"ruled": True, "delivered": True}'), "--rescore"),
        (lambda lab: lab.scenario["verdict"].update(validity=["ruled"]), "verdict.validity has changed"),
        (lambda lab: (lab.folder / "rule.md").unlink(), "rule.md"),
        (
            lambda lab: (lab.run_folder("rule") / "diff.patch").write_text(""),
            "is not the one that was scored",
        ),
    ],
    ids=["cell", "etalon", "validator", "verdict", "broken scenario", "patch"],
)
def test_stale_or_flawed_results_are_refused(lab, change, message):
    lab.scenario["verdict"] |= WITH_ROOM
    lab.run()
    lab.cli("gate", lab.matrix, status=4)
    change(lab)
    assert message in lab.cli("gate", lab.matrix, "--allow", "undecided", status=1)
    assert lab.paid == 2


def test_results_of_another_version_of_the_agent_are_stale(pi):
    pi.scenario["verdict"] |= TEN_POINTS
    pi.run()
    pi.scenario["agent"]["version"] = "9.9.9"
    assert "agent.version was" in pi.cli("gate", pi.matrix, status=1)


def test_an_incomplete_matrix_is_refused(gated):
    gated.run("--only", "base")
    assert "incomplete" in gated.cli("gate", gated.matrix, status=1)


def test_simulated_results_pass_only_when_allowed(tmp_path):
    matrix = measured(tmp_path, {"base": runs(40, 40), "new": runs(40, 40)})
    ledger = json.loads((matrix / "state.json").read_text())
    (matrix / "state.json").write_text(json.dumps(ledger | {"provider": "scripted"}))
    assert "--allow simulated" in trysquare("gate", matrix, status=1)
    assert "gate: no worse (simulated)" in trysquare("gate", matrix, "--allow", "simulated")


def test_doit_gates_the_scenarios_that_have_a_margin_and_never_measures(lab):
    assert "No scenario has a margin" in lab.doit("gate", status=1)
    lab.scenario["verdict"] |= WITH_ROOM
    assert "never measures" in lab.doit("gate", status=1)
    assert lab.paid == 0
    lab.run()
    assert "gate: undecided" in lab.doit("gate", status=1)
    assert "add repetitions=1" in lab.doit("gate", "repetitions=5", status=1)
    assert "Undecided, which is allowed: s" in lab.doit("gate", "allow=undecided", "format=markdown")
    assert lab.paid == 2
