"""What goes wrong in one matrix or one build stays there, and no folder of the machine reaches a page."""

import subprocess
import sys

import pytest

from tests.lab import SCORE, snapshot, wait_until, write
from tests.provider import clarity_judge, in_turn
from tests.site.archives import edit, make_matrix, pi_session
from tests.site.pages import broken_links, build
from trysquare.agents.pages import embedded_session
from trysquare.site import catalogue, writer


@pytest.mark.parametrize(
    ("module", "step"), [(catalogue, "summarise"), (catalogue, "matrix_pages"), (writer, "read_run")]
)
def test_any_fault_in_one_matrix_costs_only_its_own_pages(tmp_path, monkeypatch, module, step):
    archive = tmp_path / "experiments"
    make_matrix(archive, "sound", repetitions=1)
    faulty = make_matrix(archive, "faulty", repetitions=1)
    real = getattr(module, step)

    def fail_on_one(view, *arguments):
        if view.matrix.name == faulty.name:
            raise AttributeError(f"no figure in {archive}")
        return real(view, *arguments)

    monkeypatch.setattr(module, step, fail_on_one)

    site = build(archive, tmp_path / "www", status=1)

    assert f"{faulty.name} could not be shown (AttributeError" in site.output
    assert "could not be shown" in site.text("faulty")
    assert str(tmp_path) not in site.text("faulty")
    assert site.first("sound", "run-*.html").is_file()
    assert [link for link in broken_links(site.out) if faulty.name not in link] == []


def test_a_fault_in_a_history_costs_only_that_page(tmp_path, monkeypatch):
    for size in (1, 2):
        make_matrix(tmp_path / "experiments", "s", repetitions=size)
    monkeypatch.setattr(writer, "history_page", lambda *_: 1 / 0)
    site = build(tmp_path / "experiments", tmp_path / "www", status=1)
    assert "The history of s is missing" in site.output
    assert site.first("s", "run-*.html").is_file()


def test_a_folder_that_jekyll_builds_is_not_written_in(tmp_path):
    make_matrix(tmp_path / "experiments", repetitions=1)
    write(tmp_path / "docs", {"index.md": "# Our manual\n"})
    assert "holds another site" in build(tmp_path / "experiments", tmp_path / "docs", status=1).output
    assert list(snapshot(tmp_path / "docs")) == ["index.md"]


HOLD_THE_FIRST_BUILD = """
import pathlib, time
extensions = ["myst_parser", "trysquare.site"]
html_theme = "furo"

def hold(app):
    root = pathlib.Path(app.confdir).parent
    if not (root / "started").exists():
        (root / "started").touch()
        while not (root / "go").exists():
            time.sleep(0.02)

def setup(app):
    app.connect("builder-inited", hold)
"""


def test_a_second_build_waits_for_the_first(lab):
    make_matrix(lab.output, "old", repetitions=1)
    write(lab.root, {"site/conf.py": HOLD_THE_FIRST_BUILD, "site/index.md": "# Results\n"})
    lab.save()
    log = lab.root / "second.log"
    argv = [sys.executable, "-m", "doit", "site"]

    with log.open("w") as output, subprocess.Popen(argv) as first:
        try:
            wait_until((lab.root / "started").exists)
            second = subprocess.Popen(argv, stdout=output, stderr=output)
            wait_until(lambda: "Waiting" in log.read_text() or second.poll() is not None)
        finally:
            (lab.root / "go").touch()

    assert (first.wait(), second.wait()) == (0, 0), log.read_text()
    assert "Waiting for it to end" in log.read_text()
    assert list(broken_links(lab.root / "site/_build/html")) == []


def files_naming(folder, site):
    contents = {name: data + embedded_session(data) for name, data in snapshot(site.out).items()}
    return [name for name, data in contents.items() if str(folder).encode() in data]


@pytest.fixture
def judged(lab, provider, acme):
    """The run records a folder of the machine, and not the one where its judge works."""
    judge = clarity_judge("Clear?")
    lab.scenario["validation"].append(judge)
    lab.one_cell()
    lab.agent('echo "$HOME"')
    provider.reply = in_turn({"tool": "verdict", "arguments": {"clear": True}})
    return lab


def test_a_judges_session_shows_no_folder_of_the_machine(judged):
    judged.validator(f"import sys; print({str(judged.workdir)!r}, file=sys.stderr)\n{SCORE}")
    judged.run()
    judged.config["defaults"]["workdir"] = "another"
    judged.scenario["validation"][-1]["rubric"] = "Very clear?"
    judged.replay("--rejudge")

    site = build(judged.output, judged.root / "www")

    assert "$WORKDIR" in site.first("s", "judge-*.jsonl").read_text()
    assert site.first("s", "judge-*.html").is_file()
    assert files_naming(judged.root, site) == []


def test_a_judges_session_that_was_archived_with_its_folder_is_masked_on_the_site(tmp_path):
    matrix = make_matrix(tmp_path / "experiments", cells=("base",), repetitions=1)
    (run,) = matrix.glob("runs/base/*")
    edit(run / "configuration.json", lambda ran: ran.update(places={"/home/ana": "$HOME"}))
    session = pi_session("judge", "Fine.").replace("/tree", "/srv/acme/work/launches/0123456789/r1/tree")
    write(run, {"validation/judge/session.jsonl": session})
    assert files_naming("/srv/acme", build(tmp_path / "experiments", tmp_path / "www")) == []
