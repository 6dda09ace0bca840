"""Nothing that a scorer types is lost, and nothing that they see leads to a cell."""

import hashlib
import json
import re
import shlex
import tomllib

import pytest

from tests.lab import snapshot, trysquare
from tests.scoring.test_form import fill, form


@pytest.fixture
def formed(lab):
    lab.scenario["validation"].append({"mode": "form", "metrics": ["neat"], "rubric": "Is it neat?"})
    lab.scenario["variants"] = {"base": {}, "treated": {"context": "rule.md"}}
    lab.scenario["protocol"]["repetitions"] = 2
    lab.launched = lab.run()
    lab.form = lab.matrix / "form.toml"
    return lab


def edit(lab, pattern, replacement, count=0):
    lab.form.write_text(re.sub(pattern, replacement, lab.form.read_text(), count=count, flags=re.MULTILINE))


def ingest(lab, status=0):
    return form(lab, "--ingest", lab.form, status=status)


def answers(lab):
    return [row["metrics"].get("neat") for row in lab.rows]


def format_1_form(lab):
    """As it was handed out: by run id, with a seal. The treated runs are neat."""
    lines = ["# Score each run, then: trysquare form --ingest", "# Is it neat?"]
    for row in lab.rows:
        sessions = [path.name for path in lab.matrix.glob(f"runs/{row['id']}/session/*.jsonl")]
        seal = hashlib.sha256(f"{row['id']}/{sessions}".encode()).hexdigest()[:8]
        lines += ["", f"[run.{row['id']}]", f'diff = "form/{row["id"]}/diff.patch"', f'seal = "{seal}"']
        lines += [f"# neat = {json.dumps(row['cell'] == 'treated')}"]
    return "\n".join(lines) + "\n"


def test_a_line_completed_as_offered_is_an_answer(formed):
    line = "  # neat =\ttrue  # Sure."
    edit(formed, "^# neat =$", line)
    formed.replay("--rescore")
    assert formed.form.read_text().count(line.strip()) == 4
    assert "Ingested 4 answers" in ingest(formed)
    assert answers(formed) == [True] * 4


def test_a_completed_line_with_no_single_value_is_refused_by_name_and_kept(formed):
    typed = "true\n# neat = false"
    edit(formed, "^# neat =$", f"# neat = {typed}", count=1)
    assert re.search(r"run\.\w+\.neat: expected one value", ingest(formed, status=1).output)
    form(formed)
    assert f"# neat = {typed}\n" in formed.form.read_text()


def test_a_line_without_its_hash_outranks_one_with(formed):
    edit(formed, "^# neat =$", "# neat = true\nneat = false")
    ingest(formed)
    assert answers(formed) == [False] * 4


def test_notes_stay_in_the_form_wherever_they_are(formed):
    edit(formed, r"\A", "# NOTE above\n")
    edit(formed, r"^(\[run\.\w+\])", r"\1  # NOTE by the heading", count=1)
    edit(formed, r"^(diff = .*)", r"\1  # NOTE by the diff", count=1)
    edit(formed, "^# neat =$", "neat = true  # NOTE by the answer\n\n# NOTE below", count=1)
    notes = sorted(re.findall("NOTE.*", formed.form.read_text()))
    ingest(formed)
    written = formed.form.read_text()
    form(formed)
    assert sorted(re.findall("NOTE.*", written)) == notes
    assert formed.form.read_text() == written
    assert not list(formed.matrix.glob("form-earlier*"))


@pytest.mark.parametrize(
    ("pattern", "typed"),
    [
        (r"Is it neat\?", "Is it neat? MINE"),
        (r"\Z", '\n[run.0123abcd]\nneat = "MINE"\n'),
        (r"\Z", '\n[notes]\nall = "MINE"\n'),
        (r"\A", 'run.0123abcd.neat = "MINE"\n'),
        (r"\A", 'scorer = "MINE"\n'),
    ],
)
def test_typing_that_has_no_place_in_the_new_form_is_kept_beside_it(formed, pattern, typed):
    edit(formed, pattern, typed, count=1)
    form(formed)
    assert any("MINE" in path.read_text() for path in formed.matrix.glob("form*.toml"))
    assert len(tomllib.loads(formed.form.read_text())["run"]) == 4


def test_a_form_that_does_not_parse_is_left_alone_and_stops_no_other(formed):
    other = formed.root / "other.toml"
    other.write_text(formed.form.read_text().replace("# neat =", "neat = true"))
    fill(formed, "yes")
    typed = formed.form.read_bytes()
    assert "left as it is" in form(formed, status=1)
    assert "left as it is" in form(formed, "--ingest", other)
    assert formed.form.read_bytes() == typed
    assert formed.synthesis


def test_an_overwrite_keeps_the_answers_and_those_of_other_cells_still_count(formed):
    fill(formed)
    typed = formed.form.read_bytes()
    assert "is kept as" in formed.run("--overwrite", "treated")
    (kept,) = formed.matrix.glob("form-earlier-*.toml")
    assert kept.read_bytes() == typed
    assert "Ingested 2 answers" in form(formed, "--ingest", kept, status=1)
    assert answers(formed) == [True, None, True, None]


def test_what_is_typed_among_the_copies_is_kept(formed):
    copy = next(formed.matrix.glob("form/*/diff.patch"))
    copy.write_bytes(copy.read_bytes() + b"MINE\n")
    (notes := copy.with_name("notes.txt")).write_text("Mine too.")
    assert "set aside" in form(formed)
    assert notes.read_text() == "Mine too."
    assert any(data.endswith(b"MINE\n") for data in snapshot(formed.workdir / "replaced").values())


@pytest.mark.parametrize("text", ["7", " -7.5", "7,5", "7/10", "70%", "false", "No"])
def test_a_value_in_quotes_is_refused_by_name_and_can_be_given_again(formed, text):
    fill(formed, f'"{text}"')
    assert re.search(r"run\.\w+\.neat: expected a (number|boolean), with no quotes", ingest(formed, 1).output)
    edit(formed, "^neat = .*", "neat = 7")
    ingest(formed)
    assert answers(formed) == [7] * 4


def test_a_number_that_was_once_taken_as_text_can_be_given_again(formed):
    fill(formed, '"seven"')
    ingest(formed)
    for path in (formed.matrix / "measures.json", *formed.matrix.glob("runs/*/**/*.json")):
        path.write_text(path.read_text().replace('"seven"', '"7"'))
    edit(formed, "^neat = .*", "neat = 7")
    assert "Ingested 4 answers" in ingest(formed)
    assert answers(formed) == [7] * 4


def test_the_command_in_the_form_works(formed):
    fill(formed)
    (command,) = re.findall(r"trysquare (form .*)", formed.form.read_text())
    assert "Ingested 4 answers" in trysquare(*shlex.split(command))


def test_no_run_id_is_in_the_form_its_copies_the_terminal_or_the_blind_pages(formed):
    formed.cli("site", formed.output, "--out", formed.root / "public")
    files = {"form.toml": formed.form.read_bytes(), "terminal": formed.launched.output.encode()}
    files |= snapshot(formed.matrix / "form") | snapshot(formed.root / "public")
    ids = re.compile("|".join(row["id"] for row in formed.rows))
    assert [name for name, data in files.items() if ids.search(name + data.decode(errors="replace"))] == []
    for label in tomllib.loads(formed.form.read_text())["run"]:
        assert label not in formed.launched
        assert any(name.endswith(f"run-{label}.html") for name in files)


def test_two_matrices_of_one_scenario_share_no_label(formed):
    formed.run("--repetitions", 1)
    first, second = (tomllib.loads(path.read_text())["run"] for path in formed.output.glob("*/form.toml"))
    assert not first.keys() & second.keys()


def test_a_prompt_that_would_show_the_cell_is_said_in_the_plan(formed):
    formed.scenario["variants"]["other"] = {"prompt": "Do it well."}
    assert "form is only partially blind" in formed.run("--resume", "--dry-run")


@pytest.mark.parametrize("written_again", [False, True])
def test_a_form_handed_out_by_run_id_still_ingests(formed, written_again):
    formed.form.write_text(format_1_form(formed))
    if written_again:
        form(formed)
        assert formed.rows[0]["id"] not in formed.form.read_text()
        assert formed.form.read_text().count("Is it neat?") == 1
    ingest(formed)
    assert answers(formed) == [False, True, False, True]


def test_a_form_handed_out_by_run_id_is_not_taken_for_later_results(formed):
    (old := formed.root / "old.toml").write_text(format_1_form(formed))
    formed.run("--overwrite")
    assert "measured again" in form(formed, "--ingest", old, status=1)
    assert answers(formed) == [None] * 4
