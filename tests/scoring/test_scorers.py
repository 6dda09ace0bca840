"""The `Scorer` protocol: a mode from outside the package, and what the built-in ones store."""

import pkgutil

import pytest

import trysquare
from tests.lab import write
from tests.scoring.length_scorer import LengthScorer
from trysquare.errors import Refusal
from trysquare.scenario.arm import Blob
from trysquare.scenario.materials import Materials
from trysquare.scenario.schema import VALIDATION_TABLES, ValidationTable
from trysquare.scenario.scorers import SCORERS, ScriptSource, cost_of, load_validators, register
from trysquare.scenario.task import Task
from trysquare.scenario.validators import Cost

LENGTH = {"mode": "length", "metrics": ["short"], "max_lines": 100}


def forget_length():
    SCORERS.pop("length", None)
    VALIDATION_TABLES.pop("length", None)


@pytest.fixture
def length():
    register(LengthScorer())
    yield
    forget_length()


@pytest.mark.smoke
def test_a_scorer_from_outside_scores_a_matrix_and_again_after_an_edit(lab, length):
    lab.agent("echo 'b = 2' >> app.py")
    lab.scenario["validation"] = [dict(LENGTH)]
    lab.scenario["verdict"]["criterion"] = "short"
    lab.run()
    first = lab.row()
    assert first["metrics"] == {"short": True}

    lab.scenario["validation"][0]["max_lines"] = 1
    lab.run("--resume")
    assert lab.row()["metrics"] == {"short": False}
    assert lab.row()["scored_by"]["length"] != first["scored_by"]["length"]
    assert lab.paid == 2

    forget_length()
    results = trysquare.load(lab.matrix)
    assert len(results.runs) == 2
    assert not results.withheld


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("table", "refusal"),
    [
        (LENGTH | {"max_lines": "9"}, "validation[1].max_lines: expected a whole number"),
        (LENGTH | {"max_line": 9}, "validation[1].max_line: unknown key"),
        (LENGTH | {"rubric": "Be fair."}, "validation[1].rubric: a length validator does not take this key"),
        ({"mode": "length", "metrics": ["short"]}, "validation[1].max_lines: is missing"),
        (LENGTH | {"mode": "form"}, "validation[1].max_lines: unknown key"),
        ({"mode": "lenght", "metrics": ["short"]}, '"lenght" is not valid. Did you mean "length"'),
    ],
)
def test_its_settings_are_checked_like_any_other(lab, length, table, refusal):
    lab.scenario["validation"] = [table]
    assert refusal in lab.cli("validate", lab.path, status=1)


@pytest.mark.parametrize(
    ("table", "digest"),
    [
        ({"mode": "script", "command": "score.py"}, "8b035f5dfde7c146.56702bab"),
        ({"mode": "tests", "timeout": 5}, "1a91d857.b7f343d070bfc0ca"),
        ({"mode": "judge", "provider": "p", "model": "m", "rubric": "Be fair."}, "919a4d6b249a310a"),
        ({"mode": "form", "pieces": ["diff"]}, "0b0bed024ad14dc6"),
    ],
)
def test_digests_are_those_that_released_archives_store(tmp_path, table, digest):
    write(tmp_path, {"score.py": "print(1)\n"})
    (validator,) = load_validators([ValidationTable(metrics=["solved"], **table)], Materials(tmp_path))
    assert validator.digest(Task(None)) == digest


def test_only_its_revision_puts_a_script_that_uses_assay_out_of_date(tmp_path, monkeypatch):
    released = "cffc4874948fa534.56702bab"
    write(tmp_path, {"helped.py": "import trysquare.assay\n"})
    table = ValidationTable(mode="script", command="helped.py", metrics=["solved"])
    (validator,) = load_validators([table], Materials(tmp_path))
    assert validator.digest(Task(None)) != released

    monkeypatch.setattr("trysquare.scenario.scorers.SCORING_REVISION", [2])
    assert validator.digest(Task(None)) == released


def test_a_second_tests_validator_is_refused(tmp_path):
    tables = [ValidationTable(mode="tests", metrics=[metric]) for metric in ("solved", "fixed")]
    with pytest.raises(Refusal, match="there is a tests validator already"):
        load_validators(tables, Materials(tmp_path))


@pytest.mark.parametrize("mode", ["script", "tests", "judge"])
def test_the_work_that_a_scorer_names_exists(mode):
    assert callable(pkgutil.resolve_name(SCORERS[mode].work))


@pytest.mark.parametrize(
    ("name", "cost"),
    [("script-2", Cost.FREE), ("judge", Cost.TOKENS), ("judge-2", Cost.TOKENS), ("judgement", Cost.FREE)],
)
def test_an_archived_name_tells_its_cost(name, cost):
    assert cost_of(name) is cost


@pytest.mark.parametrize(
    ("text", "may_write"),
    [
        ("import json\nfrom trysquare.assay import validator", False),
        ("import json", True),
        ("from trysquare.assay import validator\nimport subprocess", True),
        ("from trysquare.assay import validator\nimport team", True),
    ],
)
def test_only_a_script_that_leaves_the_checkout_to_assay_may_share_it(text, may_write):
    source = ScriptSource("score.py", {"score.py": Blob(text.encode())})
    assert source.may_write_in_checkout is may_write
