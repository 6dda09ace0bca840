"""`parity`, and the earlier tool's archives."""

import json
import shutil

import pytest

from tests.archives import matrix_of, row
from tests.lab import git, snapshot, trysquare, write
from trysquare.analysis.build import build_report
from trysquare.experiment.parity import disagreements
from trysquare.render.synthesis import published_files


def tamper(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        (
            "measures.json",
            '"input": 100',
            '"input": 101',
            "usage.input is 101 in the measures, 100 in its session",
        ),
        ("measures.json", '"ruled": false', '"ruled": true', "ruled is true in the measures"),
        ("synthesis.md", "+100 pts", "+90 pts", "+90 pts"),
    ],
)
def test_parity_names_what_was_changed(lab, file, old, new, named):
    lab.run()
    trysquare("parity", lab.matrix)
    tamper(lab.matrix / file, old, new)
    assert named in trysquare("parity", lab.matrix, status=1)


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("synthesis.md", "+100 pts", "+90 pts", "+90 pts"),
        ("synthesis.md", "+100 pts o", "+100 pts *", "+100 pts *"),
        ("synthesis.md", "at +100 pts", "at +70 pts", "has 70, which the measures do not give"),
        ("synthesis.md", "| base | 0/1 ", "| best | 0/1 ", "lacks base in Scores"),
        ("runs.csv", ",true,true", ",false,true", "the measures give true"),
        ("verdicts.json", '"format"', "format", "cannot be read"),
        ("synthesis.html", "0/1", "1/1", "synthesis.html"),
        ("verdicts.json", '"gap": 1.0', '"gap": 0.9', "verdicts.json"),
    ],
)
def test_a_published_figure_that_the_measures_do_not_give_is_named(tmp_path, file, old, new, named):
    rows = [row("base", 0, ok=False, done=True), row("rule", 0, ok=True, done=True)]
    expected = published_files(build_report(matrix_of(tmp_path, rows)))[file]
    tampered = expected.replace(old.encode(), new.encode(), 1)
    assert list(disagreements(file, expected, expected)) == []
    assert named in "\n".join(disagreements(file, tampered, expected))


@pytest.mark.smoke
def test_parity_scores_patches_again_and_writes_nothing(lab):
    lab.run()
    tamper(lab.run_folder("rule") / "diff.patch", "ruled.txt\n@@", "other.txt\n@@")
    before = snapshot(lab.matrix)
    assert "FAILED: layer 2, scores from patches" in trysquare(
        "parity", lab.matrix, "--scenario", lab.path, status=1
    )
    assert snapshot(lab.matrix) == before


def test_parity_looks_for_secrets_before_its_slow_step_and_announces_that(lab):
    lab.run()
    said = trysquare("parity", lab.matrix, "--scenario", lab.path).output
    assert said.index("ok: no known secret") < said.index("Scoring 2 runs again")


def test_parity_names_missing_files_and_what_git_would_leave_out(lab):
    lab.run()
    (lab.run_folder() / "response.txt").unlink()
    git(lab.root, "init", "-q")
    write(lab.root, {".gitignore": "*.patch\n"})
    done = trysquare("parity", lab.matrix, "--smoke", status=1)
    assert "response.txt is missing" in done and f"git ignores runs/base/{lab.row()['id']}/diff.patch" in done


@pytest.fixture
def earlier(shared, tmp_path, monkeypatch):
    folder = shutil.copytree(shared / "format-0", tmp_path / "earlier", copy_function=shutil.copyfile)
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o755)
    write(folder, {"trysquare.toml": '[repos]\ndemo = "repo.bundle"\n'})
    monkeypatch.chdir(folder)
    return folder / "experiments/bar_v1_bar_bar-1_n2"


@pytest.mark.usefixtures("pinned_pi")
def test_a_format_0_archive_resumes_renders_rescores_and_passes_parity(earlier):
    before = snapshot(earlier)
    trysquare("parity", earlier, "--smoke", "--scenario", "s.toml")
    assert "0 runs to perform" in trysquare("run", "s.toml", "-o", "experiments", "--resume")
    trysquare("render", "s.toml", "-o", "experiments", "--html")
    assert before.items() <= snapshot(earlier).items(), "it is read as it is"
    assert "+100 pts o" in (earlier / "synthesis.md").read_text()
    assert "Nothing changed" in trysquare("replay", earlier, "--scenario", "s.toml", "--rescore")
    for old, new in zip(
        json.loads(before["measures.json"]), json.loads((earlier / "measures.json").read_text()), strict=True
    ):
        assert (old["metrics"], old["reasons"], old["duration"]) == (
            new["metrics"],
            new["reasons"],
            new["duration"],
        )
        assert old["usage"].items() <= new["usage"].items()
    trysquare("parity", earlier, "--smoke", "--scenario", "s.toml")
    tamper(earlier / "measures.json", '"first_write": 0', '"first_write": 1')
    assert "first_write is 1" in trysquare("parity", earlier, status=1)


@pytest.mark.parametrize(("excess", "status"), [(2, 0), (-1, 1)])
def test_a_format_0_row_may_count_failed_requests_as_turns(earlier, excess, status):
    rows = json.loads((earlier / "measures.json").read_bytes())
    rows[0]["usage"]["turns"] += excess
    write(earlier, {"measures.json": json.dumps(rows)})
    assert ("usage.turns" in trysquare("parity", earlier, status=status)) is bool(status)


def test_a_format_0_archive_can_be_extended(earlier, provider, acme, home):
    models = home / ".pi/agent/models.json"
    models.write_text(models.read_text().replace("acme", "bar").replace("m-1", "bar-1"))
    trysquare("run", "s.toml", "-o", "experiments", "--repetitions", 3, "--extend")
    assert len(provider.conversations) == 2
    trysquare("parity", earlier.with_name("bar_v1_bar_bar-1_n3"), "--smoke")


def test_an_archive_from_a_later_release_is_refused_by_name(lab):
    lab.run()
    tamper(lab.matrix / "state.json", '"format": 2', '"format": 5')
    assert "format 5, from a later trysquare" in lab.render(status=1)
