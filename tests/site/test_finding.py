"""Search, tables, histories and what a phone shows of them, in real Chromium."""

import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

import trysquare
from tests.site.archives import edit, make_matrix, pi_session, put, rows_of, score, started_on
from tests.site.pages import build, text_of
from trysquare.agents.pages import embedded_session
from trysquare.archive import layout

TWO = ("base", "rule")
MANY = ("up", "down", "base", *(f"another rule {number}" for number in range(6)))
LONG_TEST = "tests/billing/test_invoices.py::TestRounding::test_a_half_cent_goes_to_the_even_cent[0.005]"
SECTION_IS_AT_THE_TOP_AND_UNCOVERED = """() => {
    const heading = document.querySelector(":target"), box = heading.getBoundingClientRect();
    return box.top < 200 && heading.contains(document.elementFromPoint(box.left + 5, box.top + 5));
}"""


def design(matrix, **settings):
    edit(matrix / layout.DESIGN, lambda record: record.update(settings))


def charge(matrix, price):
    edit(matrix / layout.MEASURES, lambda rows: [row["usage"].update(cost=price) for row in rows])
    for path in matrix.glob(f"runs/*/*/{layout.CONFIGURATION}"):
        edit(path, lambda ran: ran["tries"][0]["usage"].update(cost=price))


def make_gated(archive):
    """Its reference is not its first cell. One cell is no worse, one is worse, and the rest are undecided."""
    matrix = make_matrix(archive, "gated", MANY, 4, tasks=("parse", "1042"))
    score(matrix, "ruled", lambda row: {"up": True, "down": False}.get(row["cell"], row["repetition"] > 0))
    design(matrix, reference="base", better="higher", margin=0.3, title="規則は検索を速くするか")
    charge(matrix, 0.03)
    for prompt in matrix.glob("inputs/cells/*/@1042/prompt.md"):
        put(prompt, "Mend the caching of invoices.")
    run = next(matrix.glob(f"runs/*/{rows_of(matrix)[0]['id']}"))
    edit(run / layout.CONFIGURATION, lambda ran: ran.update(places={"/home/ana": "$HOME"}))
    failed = {"outcome": "failed", "shows_the_fix": True}
    put(run / layout.FAILED_TESTS, [failed | {"test": LONG_TEST}, failed | {"test": "opens[/home/ana/x]"}])
    return run.name


def move(matrix, cell, old_day, new_day):
    for path in matrix.glob(f"runs/{cell}/*/{layout.CONFIGURATION}"):
        put(path, path.read_text().replace(old_day, new_day))
    for session in list(matrix.glob(f"runs/{cell}/*/session/*")):
        session.rename(session.with_name(session.name.replace(old_day, new_day)))


def make_history(archive):
    """September's matrix gains a cell in November, after October's was measured."""
    september = started_on(make_matrix(archive, "past", (*TWO, "late"), 1), "2026-09-01")
    move(september, "late", "2026-09-01", "2026-11-05")
    design(september, better="higher", margin=0.1)
    october = started_on(make_matrix(archive, "past", TWO, 1, provider="other"), "2026-10-01")
    design(october, better="higher", margin=0.25, at_least={"delivered": 0.8})
    return september, october


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("finding")
    run = make_gated(root / "experiments")
    make_history(root / "experiments")
    source = shutil.copytree(Path(trysquare.__file__).parent / "site/default", root / "site")
    put(source / "notes.md", "---\norphan: true\n---\n# Notes\n\n私たちは費用を比べました。\n")
    built = build(root / "experiments", root / "www", "--source", source)
    built.run = run
    return built


def search(page, site, query):
    page.goto(f"{site.out.as_uri()}/search.html?q={query}")
    expect(page.locator(".search-summary")).not_to_be_empty()
    return [title.partition(" (")[0] for title in page.locator("#search-results li a").all_text_contents()]


def test_search_finds_a_run_a_task_a_failed_test_and_a_word_inside_japanese(view, site):
    run, matrix = f"Run {site.run}: up @ parse", "規則は検索を速くするか"
    expected = {
        f"run {site.run}": [run],
        "1042": ["Task 1042", matrix],
        "cached invoices": ["Task 1042"],
        LONG_TEST: [run],
        "half_cent": [run],
        "検索": [matrix],
        "費用": ["Notes"],
        "nowhere": [],
    }
    assert {query: search(view, site, query) for query in expected} == expected


@pytest.mark.slow
def test_the_search_holds_no_folder_of_the_machine(site):
    index = (site.out / "_static/trysquare-search.js").read_text()
    assert "opens[$HOME/x]" in index
    assert "/home/ana" not in index


def test_the_words_searched_for_are_marked_and_break_no_diff_or_plot(view, site):
    search(view, site, f"run {site.run}")
    view.locator("#search-results a").click()
    expect(view.locator("h1 .highlighted").first).to_have_text("Run")
    view.goto(f"{site.first('gated', 'index.html').as_uri()}?highlight={site.run}+follow+mode")
    line = view.locator(".diff .added:has(.highlighted)").first
    line.evaluate("line => { line.closest('details').open = true; line.scrollIntoView({block: 'center'}) }")
    assert line.bounding_box()["height"] == pytest.approx(
        line.locator("span").bounding_box()["height"], abs=6
    )


def test_the_gates_table_sorts_by_each_column_and_worse_is_not_no_worse(view, site):
    view.goto(site.first("gated", "index.html").as_uri())
    table = view.locator("[data-table=claims]")
    cells = table.locator("tbody th:visible")
    for column, first, last in (("decision", "up", "down"), ("gap", "down", "up"), ("still", "down", "up")):
        table.get_by_role("button", name=column).click()
        expect(cells.first).to_have_text(first)
        expect(cells.last).to_have_text(last)
    box = view.locator(".filters:has(+ * > [data-table=claims]) input")
    for typed, cell in (("worse", "down"), ("no worse", "up")):
        box.fill(typed)
        expect(cells).to_have_text([cell])


def test_runs_sort_across_cells_and_tasks_and_no_price_is_shown_in_part(view, site):
    view.goto(site.first("gated", "runs.html").as_uri())
    view.get_by_role("button", name="tokens in").click()
    rows = sorted(rows_of(next(site.archive.glob("gated_*"))), key=lambda row: row["usage"]["input"])
    expect(view.locator(".runs a.id")).to_have_text([row["id"] for row in rows])
    price = view.locator(".runs td", has_text="$0.03").first
    view.add_style_tag(
        content=".scroll { max-width: 400px }"
    )  # A desktop's table scrolls with a few more metrics.
    for hidden, expectation in ((14, expect(price).to_have_css), (0, expect(price).not_to_have_css)):
        price.evaluate("cell => cell.scrollIntoView({inline: 'end', block: 'nearest', behavior: 'instant'})")
        view.locator(".scroll").evaluate(f"table => table.scrollLeft -= {hidden}")
        expectation("color", "rgba(0, 0, 0, 0)")


def test_a_history_dates_each_cell_lists_a_changed_margin_and_an_old_page_leads_on(view, site):
    view.goto(min(site.out.glob("matrices/past_*/index.html")).as_uri())
    expect(view.locator("article time").first).to_have_text("2026-09-01 to 2026-11-05")
    newer = view.get_by_role("link", name="newer matrix")
    expect(newer).to_be_in_viewport()
    newer.click()
    expect(view.locator("article time").first).to_have_text("2026-10-01")
    expect(newer).to_have_count(0)
    view.get_by_role("link", name="history", exact=True).click()
    expect(view.locator(".card h3 a")).to_have_text(["2. 2026-10-01", "1. 2026-09-01 to 2026-11-05"])
    expect(view.locator(".card").last).to_contain_text("2026-09-01: base, rule; 2026-11-05: late")
    expect(view.locator("dt:text-is('margin') + dd")).to_have_text("0.1 → 0.25")
    expect(view.locator("dt:text-is('pass marks') + dd")).to_have_text("added delivered 0.8")
    expect(view.locator(".plot .name")).to_contain_text(
        ["1. 2026-09-01,", "2. 2026-10-01,", "1. 2026-11-05,"]
    )


@pytest.mark.slow
def test_a_rebuild_leads_to_the_newest_matrix_though_the_older_did_not_change(tmp_path):
    september, october = make_history(tmp_path / "experiments")
    pages = [tmp_path / "www/matrices" / matrix.name / "index.html" for matrix in (september, october)]
    build(september.parent, tmp_path / "www")
    assert ["newer matrix" in text_of(page) for page in pages] == [True, False]
    move(october, "*", "2026-10-01", "2026-08-01")
    build(september.parent, tmp_path / "www")
    assert ["newer matrix" in text_of(page) for page in pages] == [False, True]


@pytest.mark.slow
def test_runs_carried_from_an_earlier_matrix_do_not_date_a_new_one(tmp_path):
    september, october = make_history(tmp_path / "experiments")
    move(october, "base", "2026-10-01", "2026-08-01")
    reused = rows_of(october)[0]["id"]
    edit(october / layout.LEDGER, lambda ledger: ledger["runs"][reused].update(carried=True))
    history = text_of(build(september.parent, tmp_path / "www").out / "matrices/_history/past.html")
    assert "2. 2026-08-01 to 2026-10-01" in history


def test_a_failed_tests_name_the_menus_section_and_the_heat_maps_baseline_can_be_read(view, site):
    view.goto(site.first("gated", f"run-{site.run}.html").as_uri())
    name = view.locator("summary", has_text=LONG_TEST)
    assert name.evaluate("name => name.scrollWidth <= name.clientWidth")
    view.goto(site.first("gated", "index.html").as_uri())
    if view.viewport_size["width"] < 800:
        view.locator(".mobile-header .nav-overlay-icon").click()
    view.locator(".ts-menu").get_by_role("link", name="By task").click()
    view.wait_for_function(SECTION_IS_AT_THE_TOP_AND_UNCOVERED)
    view.locator(".heat .tiles").evaluate("tiles => tiles.scrollLeft = tiles.scrollWidth")
    for column in (view.locator(".heat th", has_text="reference"), view.locator(".heat td").last):
        expect(column).to_be_in_viewport(ratio=0.95)


@pytest.mark.usefixtures("pinned_pi")
def test_each_session_has_its_own_page_when_processes_share_the_exports(tmp_path, monkeypatch):
    monkeypatch.setattr("trysquare.agents.pi.program._WORTH_SHARING", 1)
    matrix = make_matrix(tmp_path / "experiments", repetitions=1, session=pi_session)
    pages = sorted(build(matrix.parent, tmp_path / "www").folder("s").glob("session-*.html"))
    shown = [json.loads(embedded_session(page.read_bytes()))["header"]["id"] for page in pages]
    assert shown == sorted(row["id"] for row in rows_of(matrix))
