"""The plain answer: what it says for each design, and that every format says the same."""

import random
import re
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.analysis.rule_matrices import EVERY_FINDING, followed, rule_report
from tests.analysis.test_counterparts import grid_of
from tests.archives import matrix_of, row, rows_of
from tests.render.reports import on_tasks, report_of, runs
from tests.render.stopped import MARGIN as WIDE_MARGIN
from tests.render.stopped import always, never, one_in, stopped_matrix
from tests.site.archives import cut_short, make_matrix, put
from trysquare.analysis.build import build_report
from trysquare.analysis.gate import decide
from trysquare.analysis.report import Objection, ScenarioCheck
from trysquare.archive import layout
from trysquare.archive.live import Launcher, Live
from trysquare.archive.matrix import Matrix
from trysquare.render import answer, gate, synthesis
from trysquare.render.sentences import Count, Name, plain

MARGIN = {"better": "higher", "margin": 0.15}
JARGON = re.compile(r"inconclusive|established|adjusted|interval|\bpts\b|p=|\[")


def priced(rows):
    for each in rows:
        each["usage"]["cost"] = 0.5
    return rows


def two(folder, base, new, of, **design):
    rows = priced(rows_of({"base": runs(base, of), "new": runs(new, of)}))
    return report_of(folder / f"s_v1_p_m_n{of}", rows, **design)


def said(report):
    """The headline, and the first line of each label."""
    found = report if isinstance(report, answer.Answer) else answer.of_report(report)
    lines = {"": found.headline}
    for line in found.lines:
        lines.setdefault(line.label, plain(line.sentence))
    return lines


def test_a_passing_change_has_both_rates_one_interval_the_cost_and_the_next_step(tmp_path):
    lines = said(two(tmp_path, 90, 88, 100, **MARGIN))
    del lines["Note"]
    assert lines == {
        "": 'OK to merge: "new" is no worse than "base", within the margin.',
        "Result": '"ok" in 88/100 runs (88%) for "new", against 90/100 runs (90%) for "base".',
        "Range": 'Allowing for chance, "new" is between 11.1 points worse and 7 points better. '
        "The acceptable harm (the margin) is 15 points.",
        "Cost": "The 200 runs took 22 000 tokens, $100.00.",
        "Next": "Merge it. No more runs are needed.",
    }


@pytest.mark.parametrize(
    ("counts", "design", "headline"),
    [
        ((9, 4, 10), MARGIN, 'Do not merge: "new" is worse than "base".'),
        ((5, 5, 6), MARGIN, 'Do not merge yet: the runs cannot tell whether "new" is worse than "base".'),
        ((10, 38, 40), MARGIN, 'OK to merge: "new" is better than "base".'),
        ((200, 188, 200), MARGIN, 'OK to merge: "new" is worse than "base", but within the margin.'),
        ((1, 0, 40), MARGIN, 'Do not merge yet: the gate cannot decide on "new".'),
        ((0, 40, 40), {"at_least": {"ok": 0.8}}, 'OK to merge: "new" meets the pass mark on "ok".'),
        ((40, 9, 40), {"at_least": {"ok": 0.8}}, 'Do not merge: "new" is below the pass mark on "ok".'),
        ((20, 20, 40), {"at_least": {"ok": 0.8}, "better": "higher", "margin": 0.4}, "Do not merge: "),
        ((2, 18, 20), {"better": "higher"}, 'Worth adopting: "new" is better than "base".'),
        ((2, 18, 20), {"better": "lower"}, 'Do not adopt: "new" is worse than "base".'),
        ((2, 18, 20), {}, 'It makes a difference: "ok" is higher for "new" than for "base".'),
        ((5, 6, 10), {}, 'Cannot tell yet: the runs show no clear difference between "new" and "base".'),
    ],
)
def test_the_answer_is_in_plain_words_with_both_rates(tmp_path, counts, design, headline):
    base, new, of = counts
    lines = said(two(tmp_path, *counts, **design))
    assert lines[""].startswith(headline)
    assert re.search(rf'in {new}/{of} runs .* for "new", against {base}/{of} runs .* "base"', lines["Result"])
    assert not JARGON.search(" ".join([lines[""], lines["Result"], lines.get("Range", "")]))
    assert lines["Next"]


def test_a_harm_whose_bounds_hold_zero_is_not_said_to_be_possibly_better(tmp_path):
    report = two(tmp_path, 8, 5, 8, **MARGIN)
    assert report.comparisons[0].gap.established
    assert report.comparisons[0].bounds.high >= 0
    assert '"new" may be up to ' in said(report)["Range"]


def test_a_cost_has_its_unit_and_a_rise_is_the_harm(tmp_path):
    rows = rows_of({"base": runs(8, 8), "new": runs(8, 8)})
    for each in rows:
        each["duration"] = each["repetition"] + (30 if each["cell"] == "base" else 70)
    report = report_of(tmp_path, rows, criterion="duration", better="lower", margin=10)
    lines = said(report)
    assert 'typically 73.5 s (8 runs) for "new", against typically 33.5 s (8 runs)' in lines["Result"]
    assert re.search(r"between 4\d\S* s worse and 3\d\S* s worse\. .* is 10 s\.", lines["Range"])
    assert "| tokens in " in gate.as_markdown(decide(report), Path("results"))


def test_only_an_exit_status_of_zero_allows_a_merge_and_each_count_holds_its_runs(tmp_path):
    dice, statuses = random.Random(29), set()
    for _ in range(60):
        rows, size = [], dice.choice([1, 3, 12])
        for cell in ("base", "a", "b")[: dice.choice([2, 2, 3])]:
            rate = dice.choice([0.1, 0.9, 1, 1])
            for number in range(size * 3):
                metrics = {"ok": dice.random() < rate, "built": not rows or dice.random() < 0.8}
                rows.append(row(cell, number // 3, f"t{number % 3}", **metrics))
        design = dice.choice(
            [WIDE_MARGIN, {"at_least": {"ok": 0.6}}, WIDE_MARGIN | {"at_least": {"ok": 0.6}}]
        )
        report = report_of(tmp_path, rows, validity=["built"], draws=200, **design)
        decided = decide(report, allow_undecided=dice.random() < 0.3)
        found = answer.of_gate(decided)
        assert ("Do not merge" in found.verdict) == (decided.status != 0)
        statuses.add((decided.status, decided.is_excused))
        for piece in found.lines[0].sentence:
            if isinstance(piece, Count):
                assert piece.text == f"{len(piece.runs)}/{len(piece.among)}"
    assert statuses == {(0, False), (0, True), (1, False), (3, False), (4, False)}


def test_the_terminal_the_gate_and_the_comment_have_the_same_sentences_in_the_same_order(tmp_path):
    report = two(tmp_path, 17, 16, 20, **MARGIN)
    decided, lines = decide(report), said(report)
    assert list(lines) == ["", "Result", "Range", "Cost", "Next", "Note"]
    in_order = ".*".join(map(re.escape, lines.values()))
    screen, comment = synthesis.last_screen(report, tmp_path), gate.as_markdown(decided, tmp_path)
    assert re.search(in_order + "$", screen, re.DOTALL)
    assert re.search(in_order + "\ngate: undecided$", gate.as_text(decided, tmp_path), re.DOTALL)
    assert re.search(in_order + ".*<details>.*interval", comment.replace("\\", ""), re.DOTALL)


@pytest.mark.parametrize("design", [MARGIN, {"at_least": {"ok": 0.7}}, {}], ids=["margin", "mark", "plain"])
@pytest.mark.parametrize("counts", [(1, 1, 1), (17, 16, 20)], ids=["one repetition", "twenty"])
def test_an_open_question_gives_the_setting_the_command_and_the_price(tmp_path, design, counts):
    step = said(two(tmp_path, *counts, **design))["Next"]
    size = int(
        re.match(
            r"To try to settle it, set `repetitions = (\d+)` in the scenario and run `trysquare run ", step
        )[1]
    )
    more = 2 * (size - counts[-1])
    assert size > 20
    assert step.endswith(
        f"--repetitions {size} --extend`. That takes about another {more} runs, ${more / 2:.2f}."
    )


def test_a_pull_request_is_told_to_push_and_pays_for_the_whole_size(tmp_path):
    step = said(answer.of_gate(decide(two(tmp_path, 17, 16, 20, **MARGIN)), in_a_workflow=True))["Next"]
    size = int(re.search(r"`repetitions = (\d+)` on the default branch, .* and push again\.", step)[1])
    assert step.endswith(f"another {2 * size} runs, ${size:.2f}.")


def test_a_verdict_over_tasks_asks_for_tasks(tmp_path):
    rows = priced(on_tasks({"base": dict.fromkeys("abc", 2), "new": dict.fromkeys("abc", 2)}))
    step = said(report_of(tmp_path, rows, over="tasks", **MARGIN))["Next"]
    tasks = int(re.search(r"add (\d+) tasks and run `.* --resume`", step)[1])
    assert step.endswith(f"another {4 * tasks} runs, ${2 * tasks:.2f}.")


def test_a_rate_at_its_mark_is_promised_nothing(tmp_path):
    assert "settle it, set" not in said(two(tmp_path, 8, 8, 10, at_least={"ok": 0.8}))["Next"]


def test_a_matrix_that_stopped_early_says_what_that_spared_and_is_never_extended(tmp_path):
    path = stopped_matrix(tmp_path, {"main": always, "pr": never}, **WIDE_MARGIN)
    report = build_report(Matrix.open(path))
    lines = said(report)
    assert lines[""] == 'Do not merge: "pr" is worse than "main".'
    assert lines["Cost"].endswith(f"Stopping early spared {96 - len(report.matrix.rows)} more runs.")
    assert "tends to be overstated" in lines["Note"]
    path = stopped_matrix(tmp_path, {"main": one_in(2), "pr": one_in(2)}, "open", 4, **MARGIN)
    step = said(build_report(Matrix.open(path)))["Next"]
    assert step.endswith("--repetitions 8`. That takes at most another 64 runs, $32.00.")


def test_a_report_on_rules_leads_with_the_rule_that_backfires(tmp_path):
    lines = said(rule_report(tmp_path, EVERY_FINDING))
    assert lines[""] == "The file backfires: 1 of 8 rules is followed less with the file."
    assert lines["Result"] == (
        '"Always backfires." is followed in 6/20 runs (30%) with the file, against 20/20 runs (100%) without.'
    )
    assert lines["Range"] == "Allowing for chance, its rate with the file is between 11.8% and 54.3%."
    assert lines["Next"].startswith(
        "Reword or drop the 2 rules that the agent does not follow. Keep the rule"
    )


def test_a_rule_that_is_followed_more_and_still_seldom_is_not_also_one_to_keep(tmp_path):
    lines = said(rule_report(tmp_path, {"seldom": (followed(0, 20), followed(8, 20))}))
    assert lines[""].startswith("The file works in part")
    assert lines["Next"] == "Reword or drop the rule that the agent does not follow."


def test_too_few_runs_on_rules_ask_for_more(tmp_path):
    lines = said(rule_report(tmp_path, {"works": (followed(0, 2), followed(2, 2))}))
    assert lines[""].startswith("Cannot tell yet")
    assert "set `repetitions = 20`" in lines["Next"]


def test_a_grid_never_blames_the_rule_for_the_model(tmp_path):
    text = answer.as_text(answer.of_report(grid_of(tmp_path, ("rule", "model"))))
    assert 'Worth adopting: "small / on" is better than "small / off".' in text
    assert '"small / off" is worse than "large / off"' in text
    assert '"small / on" is worse' not in text
    gated = answer.as_text(answer.of_report(grid_of(tmp_path, ("rule", "model"), margin=0.1)))
    assert 'Do not merge: "small / off" is worse than "large / off".' in gated
    assert '"small / on" is worse than "large / off" (they differ in more than one thing)' in gated
    assert '"small / on" is better than "small / off"' in gated


def test_a_refusal_says_why_and_how_to_mend_it(tmp_path):
    stale = ScenarioCheck(("base", "new"), (Objection("stale", "It is stale.", "Measure it."),))
    lines = said(replace(two(tmp_path, 40, 40, 40, **MARGIN), scenario_check=stale))
    assert lines[""].startswith("Do not merge yet")
    assert (lines["Why"], lines["Next"]) == ("It is stale.", "Measure it.")


def test_a_rehearsal_never_says_to_merge(tmp_path):
    path = stopped_matrix(tmp_path, {"main": always, "pr": always}, provider="scripted", **WIDE_MARGIN)
    lines = said(build_report(Matrix.open(path)))
    assert lines[""].startswith("Rehearsal only: ")
    assert lines["Next"].endswith("Measure with a real model.")


def test_against_another_reference_nothing_is_said_of_merging(tmp_path):
    matrix = matrix_of(tmp_path, rows_of({"base": runs(40, 40), "new": runs(5, 40)}), **MARGIN)
    assert said(build_report(matrix, "new"))[""] == 'Worth adopting: "base" is better than "new".'


def test_an_unfinished_matrix_gives_its_cause_and_the_command_and_no_score(tmp_path):
    path = make_matrix(tmp_path, repetitions=2)
    cut_short(path)
    put(path / "to-finish.json", {"stopped": "the budget ran out"})
    lines = said(answer.of_unfinished(Matrix.open(path)))
    assert list(lines) == ["", "Why", "Cost", "Next"]
    assert lines[""] == "No answer yet: 4 of 6 runs are done."
    assert lines["Why"].startswith("Measuring stopped early: the budget ran out.")
    assert "Finishing takes about another 2 runs" in lines["Cost"]
    assert lines["Next"].endswith("--resume` completes it.")


def test_a_held_result_replaces_the_failed_attempt_before_it_and_a_held_failure_is_still_to_pay_for(tmp_path):
    path = make_matrix(tmp_path, repetitions=2)
    *_, retried, failed = Matrix.open(path).rows.values()
    cut_short(path)
    for held in (retried.but(state="unscored", attempts=2), failed.but(state="empty")):
        put(path / layout.PENDING / held.id / layout.HELD, held.model_dump_json())
    matrix = Matrix.open(path)
    lines = said(answer.of_unfinished(matrix))
    assert lines["Why"] == "This matrix is incomplete: 1 not run yet, 1 not scored yet."
    assert lines["Cost"].startswith("The 5 runs so far took")
    assert "Finishing takes about another 1 run," in lines["Cost"]


def test_a_launch_that_was_killed_is_given_as_the_cause(tmp_path):
    path = make_matrix(tmp_path, repetitions=2)
    cut_short(path)
    launcher = Launcher.this_process()
    put(path / layout.PENDING / "live.json", Live(launcher=launcher).model_dump())
    assert said(answer.of_unfinished(Matrix.open(path)))["Why"].startswith("This matrix is incomplete")
    put(path / layout.PENDING / "live.json", Live(launcher=launcher.but(born=0)).model_dump())
    why = said(answer.of_unfinished(Matrix.open(path)))["Why"]
    assert why.startswith("Measuring stopped early: its command was killed")


def test_a_note_sets_apart_its_names_and_no_word_that_is_spelled_like_one(tmp_path):
    rows = [
        row(cell, number, ok=True, built=cell == "the" or number > 1)
        for cell in ("the", "runs")
        for number in range(6)
    ]
    note = answer.of_report(report_of(tmp_path, rows, reference="the", validity=["built"])).lines[-1].sentence
    assert plain(note).startswith("Validity removed runs unevenly (0 in the, 2 in runs), so the gaps")
    assert [piece.name for piece in note if isinstance(piece, Name)] == ["the", "runs"]
    counts = {piece.text: len(piece.runs) for piece in note if isinstance(piece, Count)}
    assert counts == {"0": 0, "2": 2}


def test_a_harm_that_may_be_within_the_margin_says_why_it_fails(tmp_path):
    assert said(two(tmp_path, 95, 82, 100, **MARGIN))["Range"].endswith("it may exceed the margin.")
    assert said(two(tmp_path, 95, 10, 100, **MARGIN))["Range"].endswith("is 15 points.")


def test_the_gate_gives_a_harm_no_second_interval_and_no_adjusted_p(tmp_path):
    decided = decide(two(tmp_path, 9, 4, 10, **MARGIN))
    assert decided.rulings[0].comparison.gap.is_weak
    sentence = "new is worse than base: it lowers ok by 50 pts, and does not meet the margin of 15 pts."
    assert sentence in gate.as_text(decided, tmp_path)


def test_a_range_is_not_rounded_onto_a_margin_or_across_it(tmp_path):
    report = two(tmp_path, 90, 88, 100, **MARGIN)
    margin = round(-report.comparisons[0].bounds.low + 0.0001, 5)
    close = said(two(tmp_path / "close", 90, 88, 100, better="higher", margin=margin))
    worst, _, accepted = map(float, re.findall(r"([\d.]+) points", close["Range"]))
    assert worst < accepted


def test_a_file_with_a_rule_that_is_ignored_works_only_in_part(tmp_path):
    works = {"works": (followed(2), followed(19))}
    lines = said(rule_report(tmp_path, works))
    assert lines[""].startswith("The file works: ")
    assert "Also" not in lines
    mixed = rule_report(tmp_path / "mixed", works | {"ignored": (followed(0), followed(1))})
    assert said(mixed)[""].startswith("The file works in part: ")


def test_a_name_stays_text_in_a_comment(tmp_path):
    rows = rows_of({"base": runs(4, 4), "{} ` @all <b> #1": runs(4, 4), "x` @all `<i>": runs(4, 4)})
    comment = gate.as_markdown(decide(report_of(tmp_path, rows, **MARGIN)), Path("results"))
    rendered = MarkdownIt().render(comment.partition("<details>")[0])
    assert not re.search(r"@all|#1|<b>|<i>", re.sub(r"<code>.*?</code>", "", rendered))
