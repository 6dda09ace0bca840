"""The site's pages on a matrix that stops early, or that has a baseline."""

import re

import pytest
from playwright.sync_api import expect

from tests.lab import write
from tests.render.stopped import MARGIN, always, never, stopped_matrix
from tests.site.archives import edit
from tests.site.pages import broken_links, build, text_of
from trysquare.archive import layout
from trysquare.archive.matrix import Matrix

CELLS = {"main": always, "pr": always}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("looks")
    archive = root / "experiments"
    stopped_matrix(archive, CELLS, "early", overrun=3, at_least={"delivered": 0.6}, **MARGIN)
    stopped_matrix(archive, CELLS, "pinned", repetitions=4, baseline=True, **MARGIN)
    return build(archive, root / "www/team/results")


@pytest.mark.slow
def test_the_matrix_page_says_where_it_stopped_and_no_page_gives_a_fixed_level(site):
    text = site.text("early")
    assert "pr stopped at look 5 of 12, after 5 repetitions" in text
    assert "43 runs , 3 beyond the stop" in text
    assert "at most 12 repetitions" in text
    for path in site.out.rglob("*.html"):
        assert not re.search(r"(?<![\d.])95% interval", path.read_text("utf-8")), path.name
    assert "] at 99.14%" in (site.out / "index.html").read_text("utf-8")
    assert list(broken_links(site.out)) == []


def test_a_run_beyond_the_stop_is_put_beside_no_other(tmp_path):
    path = stopped_matrix(
        tmp_path / "experiments", {"main": always, "pr": never}, "harm", overrun=3, **MARGIN
    )
    matrix = Matrix.open(path)
    site = build(tmp_path / "experiments", tmp_path / "www")
    beside = {page.stem.removeprefix("beside-") for page in site.out.rglob("beside-*.html")}
    assert matrix.beyond & matrix.rows.keys()
    assert beside == {row.id for row in matrix.valid}


def test_a_run_beyond_the_stop_is_marked_on_its_page_and_no_other_is(site):
    matrix = Matrix.open(next(site.archive.glob("early_*")))
    marked = set()
    for run in matrix.rows:
        text = site.text("early", f"run-{run}.html")
        assert "fails a validity condition" not in text
        if "Beyond the stop" in text:
            marked.add(run)
    assert marked == {row.id for row in matrix.rows.values() if row.repetition >= 5}
    assert site.text("early", "runs.html").count("valid, beyond the stop") == 3


def test_a_baseline_has_both_dates_on_the_page(site):
    assert "It was measured on 2026-03-01; pr on 2026-03-20." in site.text("pinned")
    assert "(4 in the baseline)" in site.text("pinned")


def test_a_page_of_ones_own_can_show_the_looks(tmp_path):
    path = stopped_matrix(tmp_path / "experiments", CELLS, repetitions=2, **MARGIN)
    conf = 'extensions = ["myst_parser", "trysquare.site"]\nhtml_theme = "furo"\n'
    write(tmp_path / "site", {"conf.py": conf, "index.md": "# Ours\n\n```{matrix} s\n:show: looks\n```\n"})
    site = build(path.parent, tmp_path / "out", "--source", tmp_path / "site")
    assert "look 2 of 2" in text_of(site.out / "index.html")


def test_an_edited_rule_is_flagged_on_the_front_page(tmp_path):
    path = stopped_matrix(tmp_path / "experiments", CELLS, repetitions=2, overrun=16, **MARGIN)
    edit(path / layout.DESIGN, lambda design: design.update(margin=0.5))
    site = build(path.parent, tmp_path / "out")
    assert ">error rate not controlled</span>" in (site.out / "index.html").read_text("utf-8")
    assert "and then verdict.margin was changed" in site.text("s")


def test_the_last_look_clears_the_margin_on_the_screen_and_the_one_before_does_not(page, site, visit):
    visit(site.first("early", "index.html").relative_to(site.out).as_posix())
    expect(page.locator(".plot.looks")).to_have_count(2)
    looks = page.locator(".plot.looks").first.locator(".look")
    clears = []
    for look in looks.all():
        band, margin = (
            look.locator(name).evaluate("line => line.getBBox().x") for name in (".band", ".margin")
        )
        clears.append(band > margin)
    assert clears == [False] * 4 + [True]
    page.get_by_text("As a table, with each look's level").click()
    expect(page.locator("[data-table=looks] tbody tr").last).to_contain_text("99.14%")


def test_a_score_leads_to_the_runs_that_it_counts(page, site):
    page.goto(site.first("early", "index.html").as_uri())
    page.locator("[data-table=scores] tr", has_text="main").get_by_role("link", name="20/20").first.click()
    expect(page.locator("table.runs tbody tr:visible")).to_have_count(20)
