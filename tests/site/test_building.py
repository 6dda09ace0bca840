"""Rebuilding, damage, missing exporters and the user's own pages."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trysquare
from tests.lab import snapshot, wait_until
from tests.site.archives import edit, make_matrix, pi_session, put, set_aside
from tests.site.pages import broken_links, build, text_of
from trysquare.agents import install
from trysquare.site.output import Output

DEFAULT = Path(trysquare.__file__).parent / "site/default"


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "experiments"


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(DEFAULT, tmp_path / "site")


def written_at(out):
    return {path.relative_to(out).as_posix(): path.stat().st_mtime_ns for path in out.rglob("*.html")}


@pytest.mark.slow
def test_rebuilding_touches_only_what_changed_and_gives_the_bytes_of_a_cold_build(tmp_path, archive):
    kept, changed, deleted = (
        make_matrix(archive, name, repetitions=1, session=pi_session)
        for name in ("kept", "changed", "doomed")
    )
    out = build(archive, tmp_path / "www").out
    before = written_at(out)
    edit(changed / "measures.json", lambda rows: rows[0]["metrics"].update(ruled=True))
    shutil.rmtree(deleted)
    build(archive, out)
    rewritten = {name for name, when in written_at(out).items() if when != before[name]}
    assert {name.rpartition("/")[0] or name for name in rewritten} == {
        "index.html",
        f"matrices/{changed.name}",
    }
    assert {path.name for path in (out / "matrices").iterdir()} == {"_shared", kept.name, changed.name}
    elsewhere = shutil.copytree(archive, tmp_path / "clone" / archive.name)  # An answer's command names it.
    assert snapshot(build(elsewhere, tmp_path / "clone/public").out) == snapshot(out)


@pytest.mark.slow
def test_only_files_that_a_build_wrote_are_deleted_even_once_its_cache_is_gone(tmp_path, archive):
    matrix = make_matrix(archive, repetitions=1)
    own = ["CNAME", "matrices/notes/a.html", f"matrices/{matrix.name}/mine.html", "_static/mine.css"]
    for name in own:
        put(tmp_path / "www" / name, "mine")
    out = build(archive, tmp_path / "www").out
    shutil.rmtree(tmp_path / ".www-cache")
    shutil.rmtree(archive)
    build(archive, out)
    assert "Nothing has been measured yet" in text_of(out / "index.html")
    assert [(out / name).read_text() for name in own] == ["mine"] * 4
    assert sorted(snapshot(out / "matrices")) == ["notes/a.html", f"{matrix.name}/mine.html"]


def test_a_damaged_matrix_gets_a_page_and_a_failure_while_the_others_build(tmp_path, archive):
    make_matrix(archive, "sound")
    cut, partly = make_matrix(archive, "cut"), make_matrix(archive, "partly")
    site = build(archive, tmp_path / "www")
    put(cut / "measures.json", '[{"id": ')
    put(max(partly.glob("runs/same/*")) / "configuration.json", "<<<<<<< HEAD")
    for _ in range(2):
        output = build(archive, site.out, status=1).output
        assert output.count("measures.json is damaged") == output.count("configuration.json is damaged") == 1
    assert "measures.json is damaged (not valid JSON" in site.text("cut")
    assert [path.name for path in site.folder("cut").glob("*.html")] == ["index.html"]
    assert "ruled is higher for rule" in site.text("sound")
    assert not [name for name, data in snapshot(site.out).items() if str(tmp_path).encode() in data]
    assert list(broken_links(site.out)) == []


def test_a_session_removed_by_a_launch_during_the_build_is_no_failure(tmp_path, archive, monkeypatch):
    matrix = make_matrix(archive, repetitions=1)
    session, copy = next(matrix.rglob("*.jsonl")), Output.copy

    def copy_too_late(output, name, path):
        if path == session:
            set_aside(matrix, session.parents[1].name)
        copy(output, name, path)

    monkeypatch.setattr(Output, "copy", copy_too_late)
    site = build(archive, tmp_path / "www")
    assert len(list(site.folder("s").glob("session-*.html"))) == 2
    assert list(broken_links(site.out)) == []


def test_the_site_builds_while_a_measure_holds_the_matrix(lab):
    lab.agent(f"if grep -qs RULE AGENTS.md; then until [ -e '{lab.root}/go' ]; do sleep 0.05; done; fi")
    with lab.start() as launch:
        try:
            wait_until(lambda: list(lab.output.glob("*/measures.json")) and lab.rows)
            site = build(lab.output, lab.root / "www")
        finally:
            put(lab.root / "go", "")
            launch.communicate()
    assert "No answer yet: 1 of 2 runs are done." in site.text("s")
    assert launch.returncode == 0


@pytest.mark.usefixtures("pinned_pi")
def test_without_pi_the_site_links_the_session_and_says_why_until_pi_is_back(tmp_path, archive, monkeypatch):
    matrix = make_matrix(archive, cells=("base", "rule"), repetitions=1, session=pi_session)
    with_page, without = (next(matrix.glob(f"runs/{cell}/*")) for cell in ("base", "rule"))
    put(with_page / "session/1.html", "<html><head></head><body>From the archive</body></html>")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path / "nowhere"))
        patch.setattr(install, "cache", lambda: tmp_path / "empty")
        site = build(archive, tmp_path / "www")
    assert not (tmp_path / "empty").exists()
    assert "From the archive" in site.first("s", f"session-{with_page.name}-1.html").read_text("utf-8")
    assert "it was not installed" in site.text("s", f"run-{without.name}.html")
    page = site.first("s", f"session-{without.name}-1.html")
    assert f'href="{page.stem}.jsonl"' in page.read_text("utf-8") and "echo Done." in text_of(page)
    assert page.with_suffix(".jsonl").read_bytes() == (without / "session/1.jsonl").read_bytes()
    build(archive, site.out)
    assert 'id="session-data"' in page.read_text("utf-8")


@pytest.mark.slow
def test_a_users_page_embeds_and_quotes_live_results_until_they_stop_holding(tmp_path, archive, source):
    matrix = make_matrix(archive)
    put(
        source / "notes/rule.md",
        "---\norphan: true\n---\n# Notes\n\n"
        "It gains {gap}`s: rule`; the other is {inconclusive}`s: same`.\n\n"
        + "".join(
            f"```{{matrix}} {matrix.name}\n:show: {show}\n```\n" for show in ("scores", "forest", "dots")
        ),
    )
    site = build(archive, tmp_path / "www", "--source", source)
    notes = site.out / "notes/rule.html"
    assert "It gains +100 pts [+100 pts, +100 pts] ; the other is inconclusive [" in text_of(notes)
    assert "rule 4/4 4/4" in text_of(notes) and "Tokens in by run" in text_of(notes)
    assert site.output.startswith("site: ") and list(broken_links(site.out)) == []

    edit(matrix / "measures.json", lambda rows: [row["metrics"].update(ruled=True) for row in rows[:9]])
    for _ in range(2):
        output = build(archive, site.out, "--source", source, status=1).output
        assert f'notes/rule.md:6: The gap of "rule" on ruled in {matrix.name} is inconclusive' in output
    assert "base 3/4" in text_of(notes) and "It gains [The gap" in text_of(notes)

    (source / "notes/rule.md").unlink()
    build(archive, site.out, "--source", source)
    assert not notes.exists()


def test_an_archive_or_an_output_inside_the_source_is_not_parsed(source):
    make_matrix(source / "experiments", repetitions=1)
    put(source / "public/left.md", "{gap}`s: nothing`")
    site = build(source / "experiments", source / "public", "--source", source)
    assert site.output.startswith("site: ") and not (site.out / "experiments").exists()


@pytest.mark.slow
def test_plain_sphinx_build_works_and_fails_on_a_gap_that_does_not_exist(tmp_path, archive, source):
    make_matrix(archive)
    with (source / "index.md").open("a") as page:
        page.write(
            "\n{gap}`s: rul` {gap}`gone: rule` {inconclusive}`s: rule`\n\n```{matrix} s\n:show: pie\n```\n"
        )
    argv = [sys.executable, "-m", "sphinx", "-q", source, tmp_path / "www"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 4
    for problem in ('no gap "rul". Did you mean "rule"?', 'no matrix "gone"', "is established", 'no "pie"'):
        assert problem in done.stderr
    assert "ruled is higher for rule" in text_of(tmp_path / "www/matrices/s_v1_acme_m-1_n4/index.html")


@pytest.mark.parametrize(
    ("conf", "message"),
    [(None, "has no conf.py"), ("extensions = []", 'Add "trysquare.site"'), ("a = (", "could not be built")],
)
def test_a_source_that_is_no_site_project_is_refused(tmp_path, archive, conf, message):
    put(tmp_path / "docs" / ("conf.py" if conf else "index.md"), conf or "")
    assert message in build(archive, tmp_path / "www", "--source", tmp_path / "docs", status=1).output


def test_this_repositorys_site_is_the_packaged_one():
    for name in ("conf.py", "index.md"):
        assert (Path(__file__).parents[2] / "site" / name).read_bytes() == (DEFAULT / name).read_bytes()


def test_a_folder_that_holds_another_site_is_refused(archive, tmp_path):
    archive.mkdir()
    (out := tmp_path / "www").mkdir()
    (out / "index.html").write_text("Our home page")
    assert "holds another site" in build(archive, out, status=1).output
    assert snapshot(out) == {"index.html": b"Our home page"}
