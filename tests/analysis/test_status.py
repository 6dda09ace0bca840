"""How far a matrix has come, and why its synthesis is withheld."""

import pytest

from tests.archives import matrix_of, row, rows_of
from trysquare.analysis.status import runs_given_away, seconds_left, withheld
from trysquare.archive.live import Launcher, Live, RunUnderWay
from trysquare.archive.records import Row
from trysquare.events import Stage


def test_the_time_left_shares_the_work_among_the_places_and_waits_for_the_last_run():
    started = RunUnderWay(stage=Stage.AGENT, since=60)
    live = Live(launcher=Launcher.this_process(), at_once=2, waiting=4, under_way=[started] * 2)
    earlier = [Row(id="a", cell="c", repetition=0, state="valid", duration=50)]
    assert seconds_left(live, [], now=100) is None
    assert seconds_left(live, earlier, now=100) == (10 + 10 + 4 * 50) / 2
    assert seconds_left(live.but(seconds_a_run=100), earlier, now=100) == (60 + 60 + 4 * 100) / 2
    assert seconds_left(live.but(waiting=0, under_way=[started]), earlier, now=100) == 10


@pytest.mark.parametrize(
    ("change", "said", "unsaid"),
    [
        ({"state": "empty"}, "--resume` completes it", "scores again"),
        ({"state": "unscored", "metrics": {}}, "scores again for free", "mend the validator"),
        (
            {"state": "validator_failed", "failures": {"script": "no"}},
            "mend the validator, then",
            "--rejudge",
        ),
        (
            {"state": "validator_failed", "failures": {"judge": "no"}},
            "pays for the judge",
            "--rescore",
        ),
        ({"metrics": {}, "scored_by": {"other": "1"}}, 'no value for the metric "ok"', "incomplete"),
    ],
)
def test_a_withheld_synthesis_names_the_cheapest_way_to_finish(tmp_path, change, said, unsaid):
    first, second = rows_of({"base": [True, True]})
    reason = withheld(matrix_of(tmp_path, [first, second | change]))
    assert said in reason
    assert unsaid not in reason


@pytest.mark.parametrize(
    ("digests", "is_withheld"),
    [(["v.a", "v.a", "v.b"], False), (["v.a", "v.b", "v.b"], True), (["v.a", "v.a", "w.a"], True)],
)
def test_tasks_may_differ_in_their_own_part_of_a_validators_digest(tmp_path, digests, is_withheld):
    rows = [row("base", 0, "one", ok=True), row("base", 1, "one", ok=True), row("base", 0, "two", ok=True)]
    for each, digest in zip(rows, digests, strict=True):
        each["scored_by"] = {"script": digest}
    assert bool(withheld(matrix_of(tmp_path, rows))) is is_withheld


@pytest.mark.parametrize(
    ("blanks", "given_away"),
    [([("new", "later")], 1), ([("new", "first")], 0), ([("base", "later"), ("new", "later")], 0)],
)
def test_late_blanks_of_only_some_cells_are_given_away(blanks, given_away):
    rows = [Row(id="a", cell="base", repetition=0, state="valid", launched="first", metrics={"tidy": True})]
    for cell, launched in blanks:
        rows.append(Row(id=cell, cell=cell, repetition=1, state="valid", launched=launched))
    assert len(runs_given_away(rows, ["tidy"])) == given_away
