"""A matrix with no synthesis yet says why, with a command that works as it is printed."""

import re
import shlex
import shutil

from tests.lab import trysquare
from tests.site.pages import build


def command_in(text, verb):
    return re.search(rf"trysquare {verb} .*?(?:--resume|--ingest \S+form\.toml|--scenario \S+\.toml)", text)[
        0
    ]


def type_in(folder, command, monkeypatch):
    monkeypatch.chdir(folder)
    return trysquare(*shlex.split(command)[1:])


def page_of(lab):
    return build(lab.output, lab.root / "www").text("s")


def test_a_matrix_stopped_by_its_budget_gives_the_cause_and_a_command_that_completes_it(lab, monkeypatch):
    lab.scenario["protocol"] |= {"max_tokens": 100, "concurrency": 1}
    said = lab.run("--repetitions", 2, "--timeout", 50, status=1).output
    page = page_of(lab)
    assert "the budget is spent" in page
    assert "Raise protocol.max_tokens" in page
    assert command_in(page, "run") == command_in(said, "run")
    assert str(lab.root) not in page
    del lab.scenario["protocol"]["max_tokens"]
    lab.save()
    type_in(lab.root, command_in(page, "run"), monkeypatch)
    assert lab.paid == 4
    assert lab.synthesis
    assert not (lab.matrix / "to-finish.json").exists()


def test_the_command_names_a_config_that_would_not_be_found(lab, monkeypatch):
    lab.save()
    shutil.copy(lab.root / "trysquare.toml", lab.root / "my ci.toml")
    said = lab.run("--only", "base", "--config", lab.root / "my ci.toml").output
    (lab.root / "trysquare.toml").unlink()
    type_in(lab.root, command_in(said, "run"), monkeypatch)
    assert lab.synthesis


def test_a_failed_validator_comes_with_a_command_that_scores_again(lab, monkeypatch):
    good = (lab.folder / "score.py").read_text()
    lab.validator("raise ValueError")
    lab.run(status=1)
    lab.write({"score.py": good})
    type_in(lab.root, command_in(page_of(lab), "replay"), monkeypatch)
    assert lab.synthesis


def test_a_blind_page_gives_the_forms_own_command(lab, monkeypatch):
    lab.write({"rubric.md": "Is it neat?\n"})
    lab.scenario["validation"].append({"mode": "form", "metrics": ["neat"], "rubric": "rubric.md"})
    lab.run()
    form = lab.matrix / "form.toml"
    command = command_in(page_of(lab), "form")
    assert command in form.read_text()
    form.write_text(re.sub(r"(?m)^#? *neat =.*", "neat = true", form.read_text()))
    type_in(lab.root, command, monkeypatch)
    assert lab.synthesis


def test_a_record_that_a_merge_broke_is_no_damage(lab):
    lab.run("--only", "base")
    (lab.matrix / "to-finish.json").write_text("<<<<<<< HEAD\n")
    assert "--resume" in page_of(lab)
    lab.run("--resume")
    assert lab.synthesis
