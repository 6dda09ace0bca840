"""The report on rules: its test, its findings, and which cells it compares."""

import itertools
import math

import pytest

from benchmarks.rules import WORLDS, share_found, share_of_false_reports
from tests.analysis.rule_matrices import (
    EVERY_FINDING,
    WITH_FILE,
    WITHOUT_FILE,
    followed,
    rule_matrix,
    rule_report,
)
from trysquare.analysis.build import build_report
from trysquare.analysis.comparison import Decision
from trysquare.analysis.power import Size
from trysquare.analysis.rules import RuleFinding, changes


def runs(true, of=20):
    return [1.0] * true + [0.0] * (of - true)


def findings(report):
    return {rule.check: rule.findings for rule in report.rules.rules}


def test_on_one_task_the_p_is_fishers():
    [change] = changes([([runs(1, 4)], [runs(3, 4)])], "runs")
    assert change.p == pytest.approx(2 * 17 / 70, abs=1e-6)
    assert change.is_rise


@pytest.mark.parametrize("over", ["runs", "tasks"])
def test_with_one_run_of_each_task_the_p_is_mcnemars(over):
    without_file = [[1.0]] * 9 + [[0.0]] + [[1.0]] * 5
    with_file = [[0.0]] * 9 + [[1.0]] + [[1.0]] * 5
    [change] = changes([(without_file, with_file)], over)
    assert change.p == pytest.approx(2 * 11 / 1024, abs=1e-6)
    assert not change.is_rise


def test_on_unequal_tasks_the_p_is_that_of_every_deal():
    without_file, with_file = [runs(0, 3), runs(1, 2), runs(1, 4)], [runs(2, 2), runs(3, 3), runs(1, 1)]
    deals = []
    for before, after in zip(without_file, with_file, strict=True):
        deals.append([sum(dealt) for dealt in itertools.combinations(before + after, len(after))])
    as_high = sum(sum(deal) >= 6 for deal in itertools.product(*deals))
    [change] = changes([(without_file, with_file)], "runs")
    assert change.p == pytest.approx(2 * as_high / math.prod(map(len, deals)), abs=1e-6)


def test_a_rule_judged_on_easy_tasks_only_with_the_file_is_not_changed():
    [change] = changes([([runs(1, 1), runs(0, 19)], [runs(19, 19), runs(0, 1)])], "runs")
    assert change.p == 1


def test_cells_that_share_no_judged_task_have_no_test():
    assert changes([([runs(0), []], [[], runs(20)])], "runs") == [None]


def test_one_task_that_changes_says_nothing_of_tasks_like_it():
    values = [([runs(0)] * 10, [runs(20)] + [runs(0)] * 9)]
    assert changes(values, "runs")[0].p < 1e-9
    assert changes(values, "tasks")[0].p == 1


def test_only_rules_that_vary_raise_the_adjusted_p():
    moved, varies, constant = ([runs(5)], [runs(14)]), ([runs(10)], [runs(9)]), ([runs(20)], [runs(20)])
    [alone] = changes([moved], "runs")
    assert changes([moved, *[constant] * 19], "runs")[0] == alone
    assert 0.05 < changes([moved, *[varies] * 19], "runs")[0].adjusted_p <= 20 * alone.p


@pytest.mark.parametrize(
    ("world", "size"), [("50%", Size(20)), ("mixed", Size(20)), ("50%, tasks unlike, unjudged", Size(5, 4))]
)
def test_twenty_rules_that_do_nothing_are_seldom_said_to_be_changed(world, size):
    # The bound is 5% and two standard errors. With no adjustment, the share is several times that.
    assert share_of_false_reports(WORLDS[world], size, trials=150) <= 0.085


def test_a_rule_that_moves_by_fifty_points_is_mostly_found_in_forty_runs():
    assert share_found((0.0, 0.5), WORLDS["mixed"], 20, Size(20), trials=50) >= 0.7


def test_each_rule_has_every_finding_that_is_established_or_the_reason_for_none(tmp_path):
    assert findings(rule_report(tmp_path, EVERY_FINDING)) == {
        "borderline": [RuleFinding.TOO_FEW],
        "works": [RuleFinding.FOLLOWED_MORE],
        "backfires": [RuleFinding.FOLLOWED_LESS, RuleFinding.FOLLOWED_WITHOUT, RuleFinding.NOT_FOLLOWED],
        "needless": [RuleFinding.FOLLOWED_WITHOUT],
        "ignored": [RuleFinding.NOT_FOLLOWED],
        "unclear": [RuleFinding.TOO_FEW],
        "idle": [RuleFinding.NEVER_APPLIED],
        "hidden": [RuleFinding.NEVER_JUDGED],
    }


def test_a_rule_is_held_to_its_own_mark_as_the_gate_holds_it(tmp_path):
    rules = dict.fromkeys(["lenient", "usual", "strict"], (followed(16), followed(16)))
    report = rule_report(tmp_path, rules, at_least={"lenient": 0.5, "strict": 0.99})
    assert findings(report) == {
        "lenient": [RuleFinding.FOLLOWED_WITHOUT],
        "usual": [RuleFinding.TOO_FEW],
        "strict": [RuleFinding.NOT_FOLLOWED],
    }
    assert [claim.decision for claim in report.marks_of("filed")] == [
        Decision.MEETS_THE_MARK,
        Decision.BELOW_THE_MARK,
    ]


def test_not_followed_is_adjusted_over_the_rules(tmp_path):
    rules = {"low": (followed(11), followed(11))}
    assert findings(rule_report(tmp_path / "one", rules))["low"] == [RuleFinding.NOT_FOLLOWED]
    rules |= dict.fromkeys("abcde", (followed(16), followed(16)))
    assert findings(rule_report(tmp_path / "six", rules))["low"] == [RuleFinding.TOO_FEW]


def test_runs_that_validity_removed_are_left_out(tmp_path):
    rules = {"works": (followed(0), followed(20)), "done": (followed(20), followed(15))}
    [rule] = rule_report(tmp_path, rules, texts={"done": None}, validity=["done"]).rules.rules
    assert (rule.with_file.followed, rule.with_file.judged, rule.with_file.unjudged) == (15, 15, 0)


def test_the_findings_depend_on_neither_the_names_nor_the_reference(tmp_path):
    cells = {"with": WITHOUT_FILE, "without": WITH_FILE}
    matrix = rule_matrix(tmp_path, {"works": (followed(0), followed(20))}, cells=cells)
    for reference in cells:
        report = build_report(matrix, reference)
        assert report.rules.with_cell == "without"
        assert findings(report) == {"works": [RuleFinding.FOLLOWED_MORE]}


OTHER_MODEL = {"model": "m-2"}
CUT = {"settings": {"without": {"cell": "b", "file": "AGENTS.md", "heading": "Style", "words": 3}}}


@pytest.mark.parametrize(
    ("cells", "compared"),
    [
        ({"a": {}, "b": {"context.md": "abc"}}, ("b", "a")),
        ({"a": {}, "b": {"context": "the repository's own", "settings": {"own_context": True}}}, ("b", "a")),
        ({"a": WITHOUT_FILE, "cut": WITH_FILE | CUT, "b": WITH_FILE}, ("b", "a")),
        ({"d": WITH_FILE | OTHER_MODEL, "a": {}, "b": WITH_FILE, "c": OTHER_MODEL}, ("d", "c")),
        ({"c": OTHER_MODEL, "a": {}, "b": WITH_FILE, "d": WITH_FILE | OTHER_MODEL}, ("d", "c")),
        ({"a": WITHOUT_FILE, "b": WITH_FILE | OTHER_MODEL}, None),
        ({"a": WITH_FILE, "b": WITH_FILE | {"agent_files/AGENTS.md": "new"}}, None),
        ({"a": WITH_FILE}, None),
    ],
)
def test_the_cells_compared_differ_only_in_having_the_files(tmp_path, cells, compared):
    found = rule_report(tmp_path, {"works": [followed(2, 4)] * len(cells)}, cells=cells).rules
    assert (found and (found.with_cell, found.without_cell)) == compared


def test_checks_that_carry_no_rule_give_no_report(tmp_path):
    assert rule_report(tmp_path, {"works": ("nn", "yy")}, texts={"works": None}).rules is None
