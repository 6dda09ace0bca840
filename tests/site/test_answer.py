"""The first screen of a matrix, a grid's tiles, and the pages of unfinished matrices and of other references."""

import re

import pytest
from playwright.sync_api import expect

from tests.analysis.rule_matrices import followed, rule_matrix
from tests.render.stopped import always, never, stopped_matrix
from tests.site.archives import cut_short, edit, make_matrix, put, rows_of, score
from tests.site.pages import build
from trysquare.archive import layout

MARGIN = {"better": "higher", "margin": 0.3}
GRID = {"large / off": 4, "large / on": 4, "small / off": 0, "small / on": 3}
HEADLINES = {
    "margin": "Do not merge: without Testing is worse than today.",
    "open": "Do not merge yet: the runs cannot tell whether pr is worse than main.",
    "mark": "OK to merge: pr meets the pass mark on ruled.",
    "grid": "Worth adopting: small / on is better than small / off.",
    "rules": "The file works: 1 of 1 rule is followed more with the file.",
    "early": "Do not merge: pr is worse than main.",
    "unfinished": "No answer yet: 4 of 6 runs are done.",
}


def measured(archive, name, true, repetitions=4, tasks=("a", "b"), **design):
    """`true` gives each cell the number of its repetitions that succeed."""
    path = make_matrix(archive, name, tuple(true), repetitions, tasks)
    score(path, "ruled", lambda row: row["repetition"] < true[row["cell"]])
    edit(path / layout.DESIGN, lambda stored: stored.update(design))
    return path


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    archive = tmp_path_factory.mktemp("answers") / "experiments"
    margin = measured(archive, "margin", {"today": 4, "without Testing": 0}, **MARGIN)
    put(margin / "synthesis_ref-without-Testing.md", "")
    launched = {"today": "2026-01-01T00:00:00", "without Testing": "2026-02-01T00:00:00"}
    put(margin / layout.MEASURES, [row | {"launched": launched[row["cell"]]} for row in rows_of(margin)])
    measured(archive, "open", {"main": 1, "pr": 1}, 1, **MARGIN)
    measured(archive, "mark", {"main": 2, "pr": 4}, at_least={"ruled": 0.5})
    grid = {cell: dict(zip(("model", "rule"), cell.split(" / "), strict=True)) for cell in GRID}
    measured(archive, "grid", GRID, grid=grid, better="higher")
    rule_matrix(archive / "rules_v1_acme_m-1_n6", {"works": (followed(0, 6), followed(6, 6))})
    stopped_matrix(archive, {"main": always, "pr": never}, "early", 6, **MARGIN)
    cut_short(make_matrix(archive, "unfinished", repetitions=2))
    return build(archive, archive.parent / "www")


def test_the_first_screen_has_the_question_the_answer_the_cost_and_the_next_step(view, answers):
    for name, headline in HEADLINES.items():
        view.goto(answers.first(name, "index.html").as_uri())
        answer = view.locator(".answer")
        expect(view.locator("h1")).to_be_in_viewport()
        expect(answer.locator(".headline")).to_have_text(headline)
        labels = [label for label in answer.locator("dt").all_inner_texts() if label not in ("Also", "Note")]
        assert labels == (["Why"] if name == "unfinished" else ["Result", "Range"]) + ["Cost", "Next"]
        expect(answer.locator(".next-line")).to_be_in_viewport(ratio=0.99)
        assert not re.search(r"inconclusive|established|adjusted|interval|\bpts", answer.inner_text())
        assert view.evaluate("document.documentElement.scrollWidth <= innerWidth"), name


def test_names_stand_apart_a_rate_opens_its_runs_and_only_the_gates_reference_has_its_tag(view, answers):
    view.goto(answers.first("margin", "index.html").as_uri())
    name = view.locator(".headline .name").first
    expect(name).to_have_text("without Testing")
    expect(name).not_to_have_css("background-color", "rgba(0, 0, 0, 0)")
    expect(view.locator("[data-table=gaps]")).not_to_be_in_viewport()
    expect(view.locator(".forest").first).not_to_be_in_viewport()
    expect(view.locator("article")).not_to_contain_text("-30 pts")
    expect(view.locator(".meta").first).to_contain_text("gate: worse")

    view.locator(".meta", has_text="Against:").get_by_role("link").click()
    expect(view.locator(".headline")).to_have_text("Worth adopting: today is better than without Testing.")
    expect(view.locator("article")).not_to_contain_text("gate:")
    expect(view.locator("#warnings")).to_contain_text(
        "Not interleaved: without Testing was measured on 2026-02-01"
    )

    view.locator(".result-line").get_by_role("link", name="8/8").click()
    expect(view.locator("table.runs tbody tr:visible")).to_have_count(8)


def test_a_grids_tiles_and_front_page_compare_cells_that_differ_in_one_thing(view, answers):
    view.goto(answers.first("grid", "index.html").as_uri())
    expect(view.locator(".heat tr").first.locator("th").last).to_have_text("small / on against small / off")
    expect(view.locator(".heat td.higher:last-child")).to_have_text(["75% ▲ +75 pts"] * 2)
    view.goto((answers.out / "index.html").as_uri())
    card = view.locator(".card", has_text="Does grid matter?")
    expect(card.locator(".headline")).to_have_text(HEADLINES["grid"])
    expect(card).not_to_contain_text("small / on is worse")
    row = view.locator("[data-table=verdicts] tr", has_text="small / on")
    expect(row).to_contain_text("against small / off")
    expect(row).to_contain_text("+75 pts")
