"""The site in real Chromium. The `page` fixture fails on any outside request or console error."""

import re

import pytest
from playwright.sync_api import expect

from tests.site.pages import AGENT_TEXT, ODD_CELLS
from trysquare.agents.pages import export_sessions

SHOWN = AGENT_TEXT.replace("\x1b[31m", "")


@pytest.fixture(params=["file", "sub-path"])
def front(request, site):
    root = f"{site.out.as_uri()}/" if request.param == "file" else request.getfixturevalue("served")
    return f"{root}index.html"


def test_a_reader_goes_from_the_front_page_to_a_diff_and_a_session(page, front):
    page.goto(front)
    page.locator(".card", has_text="Does main matter?").get_by_role("link").first.click()
    expect(page.locator(".headline")).to_contain_text("ruled is higher for rule than for base")
    page.locator("[data-table=scores] tr", has_text="rule").get_by_role("link", name="4/4").first.click()
    expect(page.locator("#counted")).to_have_text("rule, ruled is true: 4 runs.")
    page.locator(".runs a.id").first.click()
    expect(page.locator(".diff .added").first).to_have_text("+a = 2")
    run = page.url
    page.get_by_role("link", name="Session").first.click()
    expect(page.locator("#messages")).to_contain_text("echo Done.")
    expect(page.locator("#content > nav")).to_contain_text("simulated")
    page.get_by_role("link", name="← Run").click()
    expect(page).to_have_url(run.partition("#")[0])


def test_search_finds_a_matrix_by_its_words_and_a_run_by_its_id(page, front, site):
    run = site.first("main", "run-*").stem.removeprefix("run-")
    page.goto(front)
    for words, title in (("cache", "Does tasks matter?"), (run, f"Run {run}")):
        page.get_by_placeholder("Search").fill(words)
        page.keyboard.press("Enter")
        page.locator("#search-results").get_by_role("link", name=title).first.click()
        expect(page.locator("article h1")).to_have_text(title)


def test_each_dot_of_a_cost_plot_opens_its_run(view, site):
    view.goto(site.first("main", "index.html").as_uri())
    dots = view.locator(".plot.dots").first.locator("a circle")
    expect(dots).to_have_count(12)
    run = dots.last.text_content().partition(":")[0]
    dots.last.click()
    expect(view.locator("article h1")).to_have_text(f"Run {run}")


def test_the_forest_plot_puts_gaps_where_its_axis_says_and_needs_no_colour(page, site):
    page.goto(site.first("main", "index.html").as_uri())
    plot = page.locator(".plot.forest").first

    def middle(locator):
        box = locator.bounding_box()
        return box["x"] + box["width"] / 2

    filled, hollow = plot.locator(".established circle"), plot.locator(".inconclusive circle")
    assert middle(filled) == pytest.approx(middle(plot.locator(".axis text", has_text="+100")), abs=1.5)
    assert middle(hollow) == pytest.approx(middle(plot.locator(".inconclusive .zero")), abs=1.5)
    expect(hollow).to_have_css("fill", "rgb(255, 255, 255)")
    expect(filled).not_to_have_css("fill", "rgb(255, 255, 255)")


def test_tables_sort_by_value_and_filter(page, site):
    page.goto(site.first("main", "runs.html").as_uri())
    table = page.locator("table.runs").first
    for descending in (False, True):
        table.get_by_role("button", name=re.compile(r"^tokens in\b")).click()
        shown = [int(text.replace(" ", "")) for text in table.locator("td:nth-child(6)").all_text_contents()]
        assert len(set(shown)) == 12 and shown == sorted(shown, reverse=descending)
    page.get_by_placeholder("Filter rows").fill("false")
    expect(page.locator("table.runs tbody tr:visible")).to_have_count(8)


def test_tables_read_without_javascript(browser, site):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(site.first("main", "index.html").as_uri())
        assert page.locator("[data-table=scores] tbody tr").nth(1).inner_text().split() == [
            "rule",
            "4/4",
            "4/4",
        ]
        assert page.locator("article button, article input").count() == 0


def test_cell_names_stay_text_and_tables_stay_whole(page, site):
    page.goto(site.first("odd", "index.html").as_uri())
    expect(page.locator("[data-table=scores] tbody th")).to_have_text(list(ODD_CELLS))
    expect(page.locator("[data-table=scores] tbody td")).to_have_count(2 * len(ODD_CELLS))
    expect(page.locator(".plot.forest").first.locator(".name")).to_have_text(list(ODD_CELLS[1:]))
    page.locator("[data-table=scores] tr", has_text="../up").get_by_role("link").first.click()
    expect(page.locator("#counted")).to_contain_text("../up, ruled is true")


def test_agent_text_stays_text_on_run_and_session_pages(page, site):
    page.goto(site.first("odd", "run-*").as_uri())
    assert page.locator("#response + pre").text_content() == SHOWN
    assert page.locator(".metrics td").nth(1).text_content() == SHOWN
    assert page.locator("article script, article img").count() == 0
    page.get_by_role("link", name="Session").first.click()
    assert page.locator(".message.assistant pre").text_content() == SHOWN
    expect(page.locator(".message.raw")).to_contain_text("printed by")
    assert page.locator("article script, article img").count() == 0


def test_agent_text_stays_text_on_pis_own_page(page, site):
    page.goto(site.first("oddpi", "session-*.html").as_uri())
    reply = page.locator("#messages .assistant-text").last
    expect(reply).to_contain_text("</script><script>alert(1)</script>")
    expect(reply).to_contain_text("![picture](http://127.0.0.1:9/picture.png)")
    assert page.locator("#messages script, #messages img").count() == 0


def test_a_session_page_written_for_the_archive_fetches_no_image(page, site, tmp_path):
    [(_, exported)] = export_sessions([*site.archive.glob("oddpi_*/runs/*/*/session/*.jsonl")], {})
    (tmp_path / "page.html").write_bytes(exported)
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator("#messages .assistant-text").last).to_contain_text("![picture](")


def test_no_page_is_wider_than_a_phone(page, site):
    page.set_viewport_size({"width": 390, "height": 800})
    names = ("index.html", "runs.html", "run-*", "session-*.html")
    others = (site.first(scenario, "index.html") for scenario in ("tasks", "partial", "form"))
    for path in (site.out / "index.html", *(site.first("wide", name) for name in names), *others):
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
