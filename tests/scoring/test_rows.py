"""How validators' answers become a run's row."""

from trysquare.archive.records import Row
from trysquare.scenario.schema import ValidationTable
from trysquare.scenario.scorers import SCORERS
from trysquare.scenario.task import Task
from trysquare.scenario.validators import Validator
from trysquare.scoring.answer import Answer, is_outdated, scored

TASK = Task(None)
VALIDATORS = [
    Validator(mode, SCORERS[mode], ValidationTable(mode=mode, metrics=[metric]))
    for mode, metric in (("script", "works"), ("judge", "clear"), ("form", "neat"))
]
SCRIPT, JUDGE = VALIDATORS[:2]
BOTH = {"script": Answer({"extra": 1, "works": True}), "judge": Answer({"clear": True})}


def after(*rounds, paid=()):
    row = Row(id="a1", cell="base", repetition=0, state="unscored")
    for answers in rounds:
        row = scored(row, VALIDATORS, TASK, answers, paid)
    return row


def test_a_run_awaits_every_validator_but_the_form():
    row = after({"script": BOTH["script"]})
    assert row.state == "unscored"
    assert row.detail == "validator judge: it has not scored this run"
    assert after(BOTH).state == "valid"


def test_a_failure_stays_until_its_validator_runs_again():
    failing = {"judge": Answer(failure="it was silent")}
    assert after(failing, {"script": BOTH["script"]}).failures == {"judge": "it was silent"}
    assert after(failing, BOTH).state == "valid"


def test_an_undeclared_metric_comes_last_and_never_replaces_a_declared_one():
    row = after(BOTH, {"script": Answer({"extra": 2, "works": False, "clear": False})})
    assert list(row.metrics.items()) == [("clear", True), ("works", False), ("extra", 2)]


def test_scripts_drop_the_undeclared_metrics_that_nobody_paid_for():
    again = {"script": Answer({"works": True})}
    assert "extra" not in after(BOTH, again).metrics
    assert "extra" in after(BOTH, again, paid=["extra"]).metrics
    assert "extra" in after(BOTH, {"judge": BOTH["judge"]}).metrics


def test_without_a_digest_a_judges_answer_stands_and_a_scripts_does_not():
    row = after(BOTH)
    assert not is_outdated(row, SCRIPT, {None: TASK})
    assert is_outdated(row.but(scored_by={}), SCRIPT, {None: TASK})
    assert not is_outdated(row.but(scored_by={}), JUDGE, {None: TASK})
    assert is_outdated(row.but(scored_by={"judge": "other"}), JUDGE, {None: TASK})
