"""The form, from its generation to a published synthesis."""

import re
import tomllib

import pytest


@pytest.fixture
def formed(lab):
    lab.scenario["validation"].append({"mode": "form", "metrics": ["neat"]})
    lab.scenario["verdict"]["criterion"] = "neat"
    lab.scenario["variants"] = {"base": {}, "treated": {"context": "rule.md"}}
    lab.scenario["protocol"]["repetitions"] = 3
    lab.launched = lab.run()
    lab.form = lab.matrix / "form.toml"
    return lab


def fill(lab, value="true", count=0):
    lab.form.write_text(re.sub(r"# neat =", f"neat = {value}", lab.form.read_text(), count=count))


def form(lab, *flags, status=0):
    return lab.cli("form", lab.path, "-o", lab.output, *flags, status=status)


def test_the_form_is_shuffled_and_names_no_cell(formed):
    runs = tomllib.loads(formed.form.read_text())["run"]
    assert len(runs) == 6 and list(runs) == sorted(runs)
    assert all((formed.matrix / table["diff"]).is_file() for table in runs.values())
    assert "treated" not in formed.form.read_text() + str(list(formed.matrix.glob("[fr]*/**/*")))
    assert not re.search(r"\] \w+ treated", formed.launched.output)


@pytest.mark.smoke
def test_pending_answers_hold_the_synthesis_back_and_fail_no_run(formed):
    assert {row["state"] for row in formed.rows} == {"valid"} and formed.synthesis is None
    fill(formed, count=2)
    form(formed)
    assert formed.form.read_text().count("neat = true") == 2, "generating again keeps answers"
    assert "lacks answers for 4 runs" in form(formed, "--ingest", formed.form)
    fill(formed, "false")
    formed.form.write_bytes(b"\xef\xbb\xbf" + formed.form.read_bytes().replace(b"\n", b"\r\n"))
    form(formed, "--ingest", formed.form)
    assert sorted(row["metrics"]["neat"] for row in formed.rows) == [False] * 4 + [True] * 2
    published = formed.synthesis
    formed.replay("--rescore")
    assert formed.synthesis == published and "neat" in published
    formed.cli("parity", formed.matrix, "--smoke")


def test_a_form_never_overwrites_a_measured_value(formed):
    fill(formed, "true\ndelivered = false")
    assert "already has the value true" in form(formed, "--ingest", formed.form, status=1)
    assert all(row["metrics"]["delivered"] for row in formed.rows)


@pytest.mark.parametrize(
    ("typed", "message"), [('"yes"', "expected a boolean"), ("true\nnaet = 1", '"neat"'), ("nan", "expected")]
)
def test_a_mistyped_form_is_refused_whole(formed, typed, message):
    fill(formed, count=1)
    fill(formed, typed)
    before = formed.rows
    assert message in form(formed, "--ingest", formed.form, status=1)
    assert formed.rows == before


def test_answers_about_replaced_runs_are_not_taken_for_the_new_ones(formed):
    fill(formed)
    old = formed.root / "old.toml"
    old.write_text(formed.form.read_text())
    formed.run("--overwrite")
    assert "neat = true" not in formed.form.read_text()
    assert "measured again" in form(formed, "--ingest", old, status=1)


def test_one_metric_is_never_scored_under_two_rubrics(formed):
    fill(formed, count=2)
    form(formed, "--ingest", formed.form)
    formed.scenario["validation"][1]["rubric"] = "Be much stricter now."
    assert "changed after some runs were scored" in form(formed, status=1)
    fill(formed)
    assert "Nothing was ingested" in form(formed, "--ingest", formed.form, status=1)
    del formed.scenario["validation"][1]["rubric"]
    assert "Ingested 4 answers" in form(formed, "--ingest", formed.form) and formed.synthesis


def test_a_renamed_metric_is_scored_afresh_under_the_new_rubric(formed):
    fill(formed, count=2)
    form(formed, "--ingest", formed.form)
    formed.scenario["validation"][1] |= {"rubric": "Be much stricter now.", "metrics": ["tidy"]}
    formed.scenario["verdict"]["criterion"] = "tidy"
    form(formed)
    formed.form.write_text(formed.form.read_text().replace("# tidy =", "tidy = false"))
    assert "Ingested 6 answers" in form(formed, "--ingest", formed.form)
    assert "stricter" in (formed.matrix / "inputs/validators/form/rubric.md").read_text()
