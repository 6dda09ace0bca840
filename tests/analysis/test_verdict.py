"""The arithmetic, and how it is shown."""

import csv
import json
import random
import re
import statistics
from math import comb

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import trysquare as package
from benchmarks.calibration import false_rate, false_tables
from tests.archives import matrix_of, row, rows_of
from tests.lab import trysquare
from trysquare.analysis import power
from trysquare.analysis import verdict as resample
from trysquare.analysis.build import build_report
from trysquare.analysis.verdict import CONFIDENCE, Resampling, gap, holm
from trysquare.render import data, figures, synthesis

DEFAULT = Resampling(10_000, 20260729, CONFIDENCE)


def test_every_published_gap_bound_and_mark_is_reproduced(shared, tmp_path):
    expected = json.loads((shared / "real-2x3/expected.json").read_text())
    rows = json.loads((shared / "real-2x3/measures.json").read_text())
    settings = {key: expected[key] for key in ("criterion", "reference", "validity", "draws", "seed")}
    report = build_report(matrix_of(tmp_path, rows, **settings))
    assert len(report.gaps) == 25
    for found in report.gaps:
        want, got = expected["gaps"][found.cell][found.measure.name], found.estimate
        assert (got.value, got.low, got.high) == (want["gap"], want["low"], want["high"])
        assert figures.marked(found).startswith(want["shown"])
    for cell in report.cells:
        shown = {each.name: figures.level(cell.costs[each.name], each.unit) for each in report.costs}
        assert shown | {"n": len(cell.counted)} == expected["costs"][cell.name]


def plain(reference, cell, statistic, draws, seed):
    generator, of = random.Random(seed), {"mean": statistics.fmean, "median": statistics.median}[statistic]
    gaps = []
    for _ in range(draws):
        before = of(generator.choices(reference, k=len(reference)))
        gaps.append(of(generator.choices(cell, k=len(cell))) - before)
    gaps.sort()
    side = min(sum(each <= 0 for each in gaps), sum(each >= 0 for each in gaps)) / draws
    p = min(1, max(2 * side, 2 / comb(len(reference) + len(cell), len(cell)), 2 / (draws + 1)))
    return of(cell) - of(reference), gaps[int(0.025 * draws)], gaps[min(draws - 1, int(0.975 * draws))], p


@settings(max_examples=60)
@given(st.data(), st.sampled_from(["mean", "median"]), st.integers(100, 400), st.integers(-(2**70), 2**70))
def test_the_numpy_path_equals_a_plain_bootstrap(data, statistic, draws, seed):
    sample = st.lists(st.integers(0, 1 if statistic == "mean" else 10**7), min_size=4, max_size=15)
    reference, cell = data.draw(sample), data.draw(sample)
    found = gap([reference], [cell], statistic, Resampling(draws, seed, CONFIDENCE))
    assert (found.value, found.low, found.high, found.p) == plain(reference, cell, statistic, draws, seed)


def test_drawing_in_chunks_gives_the_same_stream(monkeypatch):
    monkeypatch.setattr(resample, "_NUMBERS_AT_ONCE", 70)
    reference, cell = [3, 1, 4, 1, 5], [9, 2, 6, 5, 3, 5]
    found = gap([reference], [cell], "median", Resampling(333, 1, CONFIDENCE))
    assert (found.value, found.low, found.high, found.p) == plain(reference, cell, "median", 333, 1)


def test_fewer_than_four_runs_give_no_interval():
    found = gap([[0] * 3], [[1] * 9], "mean", DEFAULT)
    assert (found.value, found.low, found.established, found.reason) == (
        1,
        None,
        False,
        "fewer than 4 runs on a side",
    )
    assert gap([[0] * 4], [[1] * 4], "mean", DEFAULT).p == 2 / 70


def test_rounding_dust_is_not_an_effect():
    assert not gap([[0.3] * 5], [[0.1 + 0.2] * 5], "median", DEFAULT).established


def test_holm_adjusts_in_order_and_never_lowers():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


@pytest.mark.parametrize(
    ("value", "unit", "shown"),
    [
        (0.35, "rate", "+35 pts"),
        (0.002, "rate", "+0.2 pts"),
        (-0.5, "count", "-0.5"),
        (1234567, "count", "+1 234 567"),
        (0.0000312, "price", "+$0.0000312"),
        (1.25, "number", "+1.25"),
        (0, "seconds", "+0"),
    ],
)
def test_a_number_that_is_not_zero_never_prints_as_zero(value, unit, shown):
    assert figures.number(value, unit, signed=True) == shown


def test_a_star_with_a_high_adjusted_p_is_named_and_an_open_question_says_what_is_possible(tmp_path):
    values = {
        "base": [False] * 6 + [True] * 4,
        "yes": [True] * 9 + [False],
        "maybe": [True] * 5 + [False] * 5,
    }
    text = synthesis.as_markdown(build_report(matrix_of(tmp_path, rows_of(values))))
    assert re.search(r"\+50 pts \* p=0\.\d{3}", text) and "[+10 pts, +80 pts]" in text
    assert "adjusted p over 0.05: yes on ok" in text
    assert (
        "maybe is inconclusive on ok, at +10 pts: any gap from -32.4 pts to +49.1 pts is still possible."
        in text
    )


def test_a_cell_emptied_by_validity_keeps_its_row_and_says_why(tmp_path):
    rows = [row(cell, n, ok=True, built=cell == "base") for cell in ("base", "broken") for n in range(4)]
    text = synthesis.as_markdown(build_report(matrix_of(tmp_path, rows, validity=["built"])))
    assert 'Validity leaves no run in broken: "built" removed 4' in text and re.search(
        r"\| broken \| 4/4 \| 0/4", text
    )


def test_one_cell_has_no_gap_table(tmp_path):
    text = synthesis.as_markdown(build_report(matrix_of(tmp_path, rows_of({"only": [True]}))))
    assert "## Costs" in text and "## Gaps" not in text


NAMES = ["a|b", "*x*", "<b>y</b>", "=1+1", "[l](http://x)", "`c` {{ d }}", "é_", "\x1b[2J", "&amp; \\"]


def test_names_and_agent_text_stay_text_in_every_rendering(tmp_path):
    rows = [row(name, 0, ok=True, note="=cmd()</script>\x1b]0;x\x07") for name in NAMES]
    matrix = matrix_of(tmp_path, rows)
    report = build_report(matrix)
    tokens = MarkdownIt("commonmark").enable("table").parse(synthesis.as_markdown(report))
    firsts = [tokens[i + 2].children for i, t in enumerate(tokens) if t.type == "tr_open"][1 : len(NAMES) + 1]
    assert [[(part.type, part.content) for part in parts] for parts in firsts] == [
        [("text", name.replace("\x1b", "\\x1b"))] for name in NAMES
    ]
    page = synthesis.as_html(report)
    assert "<b>y" not in page and not re.search(r"<script|<link|src=|@import", page)
    records = list(csv.DictReader(data.runs_csv(matrix).splitlines()))
    assert records[3]["cell"] == "'=1+1" and records[0]["note"] == "'=cmd()</script>\\x1b]0;x\\x07"


def test_odd_cell_names_write_nothing_outside_runs_and_no_escape_reaches_the_terminal(lab):
    lab.scenario["variants"] |= {name: {"description": "A/A"} for name in ("..", "../../x", "a|b=c", "/abs")}
    lab.agent("true", report=r"""printf '%s\n' '{"error": "\u001b[2J boom"}'""")
    done = lab.run(status=1)
    assert "\x1b" not in done and "\\x1b[2J boom" in done
    assert (
        len(list(lab.matrix.glob("runs/*/*/configuration.json")))
        == len(list(lab.root.rglob("configuration.json")))
        == 6
    )


def test_another_reference_is_rendered_beside_the_first_and_follows_a_rescore(lab):
    lab.run()
    main = lab.synthesis
    lab.render("--reference", "rule")
    assert "-100 pts" in (lab.matrix / "synthesis_ref-rule.md").read_text() and lab.synthesis == main
    lab.validator('return {"ruled": True, "delivered": True}')
    lab.replay("--rescore")
    assert "-100 pts" not in (lab.matrix / "synthesis_ref-rule.html").read_text()


def test_unequal_counts_do_not_flip_the_sign_as_pooling_would(tmp_path):
    # On each task the cell does better, but validity leaves it mostly runs of the hard one.
    counts = {
        ("base", "easy"): (8, 10),
        ("base", "hard"): (0, 2),
        ("cell", "easy"): (2, 2),
        ("cell", "hard"): (2, 10),
    }
    rows = [
        row(cell, n, task, ok=n < x, kept=n < of)
        for (cell, task), (x, of) in counts.items()
        for n in range(10)
    ]
    report = build_report(matrix_of(tmp_path, rows, validity=["kept"]))
    assert report.gaps_on(report.criterion)[0].estimate.value == pytest.approx(0.2)
    assert "holds for these tasks" in (text := synthesis.as_markdown(report)) and "2/10 (+20 pts)" in text


def test_a_task_with_one_run_leaves_the_gap_shown_and_inconclusive():
    found = gap([[0] * 9, [0]], [[1] * 9, [1] * 9], "mean", DEFAULT)
    assert (found.value, found.established) == (1, False) and "fewer than 2 runs of a task" in found.reason


def test_resampling_tasks_doubts_an_effect_that_few_tasks_carry():
    reference, cell = [[0] * 10] * 10, [[1] * 10] * 2 + [[0] * 10] * 8
    assert gap(reference, cell, "mean", DEFAULT).established
    assert not gap(reference, cell, "mean", DEFAULT, over="tasks").established


@pytest.mark.parametrize(("over", "tasks"), [("runs", 3), ("runs", 10), ("tasks", 10)])
def test_several_task_rules_keep_false_verdicts_under_seven_percent_at_two_runs(over, tasks):
    assert 0.005 < false_rate("mean", over, tasks, 2, trials=1500) < 0.07


def test_adjusted_p_values_keep_false_tables_rare_with_few_runs_of_several_tasks():
    assert false_tables("runs", 3, 3, trials=150) < 0.07


@pytest.mark.parametrize(("runs", "percent"), [(5, 38), (10, 62), (20, 90)])
def test_power_agrees_with_enumerating_the_real_rule(runs, percent):
    def chance(count, rate):
        return comb(runs, count) * rate**count * (1 - rate) ** (runs - count)

    def sample(count):
        return [[1] * count + [0] * (runs - count)]

    pairs = [
        (a, b)
        for a in range(runs + 1)
        for b in range(a + 1, runs + 1)
        if chance(a, 0.3) * chance(b, 0.8) > 1e-5
    ]
    exact = sum(
        chance(a, 0.3) * chance(b, 0.8)
        for a, b in pairs
        if gap(sample(a), sample(b), "mean", DEFAULT).established
    )
    assert power.of_rates(0.3, 0.5, power.Size(runs)) == pytest.approx(exact, abs=0.02)
    assert f"a {percent}% chance" in trysquare(
        "power", "--baseline", 0.3, "--effect", 0.5, "--repetitions", runs
    )


def test_the_plan_states_the_smallest_gap_that_its_size_is_likely_to_establish(lab):
    plan = lab.run("--dry-run", "--repetitions", 20).output
    points = int(re.search(r"20 repetitions are likely \(80%\) to establish is (\d+) pts", plan)[1])
    under, stated = (
        power.of_rates((1 - each / 100) / 2, each / 100, power.Size(20)) for each in (points - 1, points)
    )
    assert under < 0.8 <= stated
    assert "no gap can be established at 3 repetitions" in lab.run("--dry-run", "--repetitions", 3)


def test_power_from_a_pilot_gives_the_size_and_its_cost(tmp_path):
    rows = rows_of({"base": [n < 3 for n in range(10)], "cell": [n < 8 for n in range(10)]})
    for each in rows:
        each["usage"]["cost"] = 0.5
    matrix_of(tmp_path / "rates", rows)
    done = trysquare("power", "--from", tmp_path / "rates")
    assert "a 62% chance that it is established; the matrix would cost about 2 200 tokens, $10.00" in done
    matrix_of(tmp_path / "medians", rows_of({"base": [10, 12, 15, 20, 40], "cell": [30, 35, 50, 60, 18]}))
    assert re.search(r"\d+ repetitions are needed", trysquare("power", "--from", tmp_path / "medians").output)


def test_a_notebook_gets_runs_as_records_and_verdicts_as_values(tmp_path):
    matrix_of(tmp_path, rows_of({"base": [False] * 5, "cell": [True] * 5}))
    results = package.load(tmp_path)
    assert [(run["cell"], run["ok"], run["input"]) for run in results.runs[4:6]] == [
        ("base", False, 100),
        ("cell", True, 100),
    ]
    (verdict,) = [each for each in results.verdicts if each.established]
    assert (verdict.cell, verdict.measure, verdict.gap, verdict.low) == ("cell", "ok", 1.0, 1.0)
    assert package.load(tmp_path, reference="cell").verdicts[-1].gap == -1.0
    with pytest.raises(package.Refusal):
        package.load(tmp_path / "nothing")


def test_a_missing_interval_names_its_measure_and_a_missing_price_is_no_zero(tmp_path):
    rows = rows_of({"base": [True] * 4, "other": [True, False, True, None]})
    rows[-1]["unjudged"] = {"ok": "it could not be told"}
    matrix = matrix_of(tmp_path, rows)
    assert "No interval for other (on ok)" in synthesis.as_markdown(build_report(matrix))
    assert {record["cost"] for record in data.run_records(matrix)} == {None}
