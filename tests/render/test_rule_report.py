"""The report on rules, in the synthesis, the terminal and `verdicts.json`."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.analysis.rule_matrices import EVERY_FINDING, WITH_FILE, followed, rule_report
from tests.render.stopped import always, never, stopped_matrix
from trysquare.analysis.build import build_report
from trysquare.analysis.explanation import task_outcomes
from trysquare.archive.matrix import Matrix
from trysquare.render import data, headline, rules, synthesis, tables

HEADLINE = (
    "Of 8 rules checked, the file changes 2 (1 followed more, 1 less); 2 are followed without the file; "
    "2 are not followed; 2 have too few runs to tell; 1 never applied; 1 could not be judged. "
    "1 of them has more than one finding. 1 other rule has no check."
)


@pytest.fixture
def report(tmp_path):
    return rule_report(tmp_path, EVERY_FINDING, unchecked=["Be kind.", "Always  works."])


def screen(report):
    return synthesis.last_screen(report, Path("synthesis.md"))


def test_the_headline_counts_the_rules_and_names_no_criterion(report):
    assert headline.finding(report) == HEADLINE
    assert headline.open_questions(report) == []


def test_each_rule_has_a_row_and_one_with_no_check_is_listed_as_such(report):
    rows = [[entry.text for entry in row] for row in tables.tables(report)[0].rows]
    assert rows[1] == ["Always works.", "19/20", "1/20", "the file changes this: followed more", "0", "works"]
    assert rows[5] == [
        "Always unclear.",
        "14/19",
        "12/17",
        "too few runs to tell",
        "1 with, 3 without",
        "unclear",
    ]
    assert rows[8:] == [["Be kind.", "-", "-", "no check", "-", "-"]]


@pytest.mark.parametrize("render", [synthesis.as_markdown, synthesis.as_html, screen])
def test_the_rules_lead_every_format_with_their_definitions(report, render):
    text = render(report)
    assert text.index("Always works.") < text.index("No sandbox")
    assert text.count("Always works.") == 1
    assert HEADLINE in text
    assert "interval of that rate is at or above 80%" in text
    assert "one may act through another" in text
    assert "raises borderline" not in text


def test_the_criterions_gap_has_the_verdict_of_its_row(tmp_path, report):
    alone = rule_report(tmp_path / "alone", EVERY_FINDING, texts=dict.fromkeys(EVERY_FINDING))
    assert data.verdicts(alone)["gaps"]["filed"]["borderline"]["state"] == "established"
    verdicts = data.verdicts(report)
    gap = verdicts["gaps"]["filed"]["borderline"]
    assert gap["state"] == "inconclusive"
    assert gap["low"] is None
    assert gap["adjusted_p"] == verdicts["rules"]["checks"]["borderline"]["adjusted_p"]
    changed = rule_report(tmp_path / "changed", EVERY_FINDING, criterion="works")
    assert data.verdicts(changed)["gaps"]["filed"]["works"]["state"] == "established"


def test_a_margin_keeps_the_criterions_own_verdict_and_the_report_says_so(tmp_path):
    report = rule_report(tmp_path, EVERY_FINDING, margin=0.1, better="higher")
    assert report.comparisons[0].gap.estimate.established
    assert "The margin singles out borderline." in screen(report)


def test_a_look_keeps_the_criterions_own_verdict_and_the_report_says_so(tmp_path):
    path = stopped_matrix(tmp_path, {"base": never, "rule": always})
    stopped = build_report(Matrix.read(path))
    report = replace(rule_report(tmp_path / "rules", EVERY_FINDING), stops=stopped.stops)
    assert "The looks single out borderline." in " ".join(rules.notes(report, report.rules))


def test_a_task_is_not_said_to_tell_nothing_because_the_first_rule_never_varies(tmp_path):
    report = rule_report(tmp_path, EVERY_FINDING, criterion="needless")
    assert not task_outcomes(report)[0].tells_nothing


def test_a_criterion_that_is_no_rule_follows_the_rules(tmp_path):
    rules = {"solved": (followed(0), followed(20)), "needless": (followed(20), followed(20))}
    report = rule_report(tmp_path, rules, texts={"solved": None})
    start = "Of 1 rule checked, 1 is followed without the file. Against bare, filed raises solved by 100 pts"
    assert headline.finding(report).startswith(start)
    assert screen(report).index("Always needless.") < screen(report).index("+100 pts *")


def test_an_ablation_tells_which_section_each_rule_acts_through(tmp_path):
    cells = {"bare": {}, "filed": WITH_FILE}
    for heading in ("Style", "Tools"):
        cut = {"cell": "filed", "file": "AGENTS.md", "heading": heading, "words": 3}
        cells[f"without {heading}"] = WITH_FILE | {"settings": {"without": cut}}
    rules = {
        "tidy": [followed(true) for true in (0, 15, 8, 15)],
        "pnpm": [followed(true) for true in (0, 20, 19, 2)],
    }
    report = rule_report(tmp_path, rules, cells=cells)
    assert [[entry.text for entry in row] for row in tables.tables(report)[1].rows] == [
        ["Style", "none established", "-", "-"],
        ["Tools", "pnpm", "20/20", "2/20"],
    ]
    assert not report.ablation[0].gaps[0].established
    assert headline.finding(report).endswith("to change a rule for 1 of 2 sections.")
    assert "| Tools           | pnpm " in screen(report)
    assert data.verdicts(report)["rules"]["sections"] == {"without Style": [], "without Tools": ["pnpm"]}


def test_checks_of_one_rule_are_counted_and_told_apart(tmp_path):
    texts = dict.fromkeys(["lints", "tests"], "Run the linter and the tests.")
    report = rule_report(tmp_path, dict.fromkeys(texts, ("yn", "yn")), texts=texts)
    assert headline.finding(report) == "Of 2 checks on 1 rule, 2 have too few runs to tell."
    assert "| lints: Run the linter and the tests. |" in screen(report)


def test_a_terminal_shows_a_few_of_the_rules_with_no_check(tmp_path):
    report = rule_report(tmp_path, {"works": ("yn", "yn")}, unchecked=[f"Rule {n}." for n in range(8)])
    assert screen(report).count("| no check") == 5
    assert "The synthesis lists 3 more rules with no check." in screen(report)
    assert synthesis.as_markdown(report).count("| no check") == 8


def test_rules_are_listed_even_if_none_has_a_check(tmp_path):
    report = rule_report(tmp_path, {"done": ("yn", "yn")}, texts={"done": None}, unchecked=["Be kind."])
    assert headline.finding(report).startswith("No rule was measured: 1 has no check. Against bare")
    assert "| Be kind. | -    | -       | no check |" in screen(report)


def test_a_rules_text_stays_text(tmp_path):
    report = rule_report(tmp_path, {"works": ("yn", "yn")}, texts={"works": "No <b>|\n`x` \x1b[31m"})
    assert r"| No \<b\>\| \`x\` \\x1b[31m |" in synthesis.as_markdown(report)
    assert "No &lt;b&gt;| `x`" in synthesis.as_html(report)


def test_verdicts_json_has_each_rule(report):
    found = data.verdicts(report)["rules"]
    assert (found["with"], found["without"], found["unchecked"]) == ("filed", "bare", ["Be kind."])
    assert found["checks"]["backfires"]["findings"] == ["followed_less", "followed_without", "not_followed"]
    assert found["checks"]["needless"]["without"]["low"] == pytest.approx(0.025 ** (1 / 20))
    assert found["checks"]["idle"]["with"]["unjudged"] == 20
    assert found["checks"]["idle"]["p"] is None


def test_a_matrix_with_no_cell_without_the_file_has_counts_and_no_finding(tmp_path):
    report = rule_report(tmp_path, {"works": (followed(3),)}, cells={"only": WITH_FILE})
    table = tables.tables(report)[0]
    assert [entry.text for entry in table.rows[0]] == ["Always works.", "works", "3/20"]
    assert "this matrix has no such pair" in table.notes[0]
    assert "rules" not in data.verdicts(report)
