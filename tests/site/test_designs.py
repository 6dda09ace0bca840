"""A grid, an ablation and a gate on many cells, in real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.site.archives import edit, make_matrix, rewrite_sessions, score
from tests.site.pages import broken_links, build

GRID = {f"{model} / {rule}": {"model": model, "rule": rule} for model in ("large", "small") for rule in "ab"}
SECTIONS = ("today", "without Testing", "without Style")
LONG = [f"+careful ticket +rules in AGENTS.md / thinking level {n}" for n in range(11)]
TASKS = ("parse", "cache")


def with_a_margin_and_one_harmful_cell(matrix, cell):
    score(matrix, "ruled", lambda row: row["cell"] != cell)
    edit(matrix / "inputs/design.json", lambda design: design.update(better="higher", margin=0.5))


def make_ablation(archive):
    matrix = make_matrix(archive, "trim", SECTIONS, tasks=TASKS)
    with_a_margin_and_one_harmful_cell(matrix, "without Testing")

    def cut_from_today(arm):
        cut = {"cell": "today", "file": "AGENTS.md", "heading": arm["cell"].split()[-1], "words": 14}
        arm["settings"].update(without=None if arm["cell"] == "today" else cut)

    for path in matrix.glob("inputs/cells/*/*/arm.json"):
        edit(path, cut_from_today)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("designs")
    archive = root / "experiments"
    grid = make_matrix(archive, "grid", [*GRID])
    edit(grid / "inputs/design.json", lambda design: design.update(grid=GRID))
    make_ablation(archive)
    wide = make_matrix(archive, "wide", LONG, tasks=TASKS)
    with_a_margin_and_one_harmful_cell(wide, LONG[4])
    rewrite_sessions(wide, lambda row: ["ruff check"] if row["cell"] == LONG[4] else None)
    rewrite_sessions(wide, lambda row: [] if row["cell"] == LONG[0] else None)
    return build(archive, root / "www/team/results")


@pytest.fixture
def open_matrix(visit, site):
    return lambda scenario: visit(f"matrices/{site.folder(scenario).name}/index.html")


def test_a_grid_has_its_table_once_and_whole_on_a_phone(page, open_matrix):
    open_matrix("grid")
    table = page.locator("[data-table=contrasts]")
    expect(table).to_have_count(1)
    assert table.evaluate("table => table.offsetWidth <= table.parentNode.offsetWidth")


def test_the_menu_leads_to_the_tables_that_only_some_designs_have(page, open_matrix):
    open_matrix("trim")
    labels = page.locator(".ts-menu a").all_text_contents()
    assert labels[1:7] == ["Answer", "What changed", "What was asked", "Scores", "Gate", "Ablation"]
    expect(page.locator("[data-table=ablation] tbody th")).to_have_text(["Testing", "Style"])


def test_the_gates_table_does_not_mark_worse_as_it_marks_no_worse(page, open_matrix):
    open_matrix("trim")
    expect(page.locator("[data-table=claims] .bad")).to_have_text("worse")
    expect(page.locator("[data-table=claims] .good")).to_have_text("no worse")


def test_the_front_page_says_which_cells_the_gate_passed_and_leads_to_why(page, visit):
    visit("index.html")
    card = page.locator(".card", has_text="Does trim matter?")
    expect(card.locator(".headline")).to_have_text("Do not merge: without Testing is worse than today.")
    expect(card.locator(".also-line")).to_contain_text("without Style is no worse than today")
    card.get_by_role("link", name="Why").click()
    expect(page.locator("#why")).to_be_in_viewport()


def test_an_interval_of_no_width_is_not_left_to_pass_for_certainty(page, visit, open_matrix):
    visit("index.html")
    expect(page.locator("article")).to_contain_text("An interval of no width")
    open_matrix("trim")
    expect(page.locator(".forest + .note").first).to_contain_text("An interval of no width")


def test_the_gate_on_many_cells_starts_with_the_worst_and_folds_those_that_pass(page, open_matrix):
    open_matrix("wide")
    expect(page.locator("#decision li").first).to_contain_text(f"{LONG[4]} is worse than")
    expect(page.locator("#decision summary")).to_have_text("gate: no worse 9 cells")
    passed = page.locator("#decision").get_by_text(f"{LONG[1]} is no worse than")
    expect(passed).to_be_hidden()
    page.locator("#decision summary").click()
    expect(passed).to_be_visible()


def test_many_cells_where_nothing_stands_out_are_folded_into_one_line(page, open_matrix):
    open_matrix("wide")
    expect(page.locator(".explanation h3:visible")).to_contain_text([LONG[4]])
    expect(page.locator(".explanation:visible")).to_have_count(1)
    page.get_by_text("Nothing stands out in 9 cells").click()
    expect(page.locator(".explanation:visible")).to_have_count(10)


@pytest.mark.slow
def test_no_link_is_broken(site):
    assert list(broken_links(site.out)) == []
