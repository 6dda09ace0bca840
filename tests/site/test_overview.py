"""The front page and a matrix's page, as a stranger reads them."""

import re

import pytest
from playwright.sync_api import expect

from tests.lab import git, make_repository
from tests.site.archives import cut_short, edit, make_matrix, pi_session, put, score
from tests.site.pages import broken_links, build, text_of
from trysquare.analysis.build import build_report
from trysquare.archive.matrix import Matrix
from trysquare.render.synthesis import as_html

LONG = [f"+careful ticket +rules in AGENTS.md / thinking level {n}" for n in range(11)]


def on(day):
    return lambda run, text: pi_session(run, text).replace("2026-01-01", day)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("overview")
    archive, two = root / "experiments", ("base", "rule")
    for scenario, size, day in (("a", 1, "2026-03-01"), ("a", 2, "2026-01-05"), ("b", 1, "2026-06-01")):
        make_matrix(archive, scenario, two, size, session=on(day))
    for scenario, seconds in (("slow", 0.5), ("slower", 30)):
        matrix = make_matrix(archive, scenario, two, 1, metrics=["seconds"])
        score(matrix, "seconds", lambda row, seconds=seconds: seconds * (row["cell"] == "rule"))
    valid = make_matrix(archive, "valid", two, tasks=("parse", "cache"), provider="scripted")
    score(valid, "delivered", lambda row: row["repetition"] > 0)
    edit(valid / "inputs/design.json", lambda design: design.update(validity=["delivered"]))
    edit(valid / "inputs/design.json", lambda design: design["validators"][0]["metrics"].reverse())
    for arm in valid.glob("inputs/cells/rule/*/arm.json"):
        edit(arm, lambda record: record["settings"].update(model="m-2", agent="claude-code"))
    for prompt in valid.glob("inputs/cells/*/@cache/prompt.md"):
        put(prompt, "Mend the cache.")
    wide = make_matrix(archive, "wide", LONG, 1, tasks=("parse", "cache"))
    score(wide, "ruled", lambda row: (row["task"] == "parse") == (row["cell"] == LONG[1]))
    return build(archive, root / "www/team/results")


@pytest.fixture
def open_matrix(visit, site):
    return lambda scenario: visit(f"matrices/{site.folder(scenario).name}/index.html")


def test_the_front_page_is_dated_newest_first_and_grouped_by_scenario(page, visit, site):
    visit("index.html")
    scenarios = ["b", "a", "slow", "slower", "valid", "wide"]
    expect(page.locator("h2.scenario")).to_have_text(scenarios)
    expect(page.locator(".card time")).to_have_text(["2026-06-01", "2026-03-01", "2026-01-05"])
    expect(page.locator(".ts-menu a")).to_have_text(["All results", *scenarios])
    assert list(broken_links(site.out)) == []


def test_a_matrix_whose_sessions_have_no_time_is_dated_by_its_first_commit(tmp_path):
    make_matrix(tmp_path / "experiments", repetitions=1)
    make_repository(tmp_path, {})
    built = build(tmp_path / "experiments", tmp_path / "www")
    assert git(tmp_path, "log", "--format=%cs") in text_of(built.out / "index.html")


def test_gaps_in_different_units_sort_apart(page, site):
    page.goto((site.out / "index.html").as_uri())
    page.get_by_role("button", name="gap").click()
    criteria = page.locator(".verdicts td:nth-child(3)").all_text_contents()
    assert criteria[-2:] == ["seconds", "seconds"]


def test_a_matrix_page_says_what_was_asked_of_whom_with_the_criterion_first(page, open_matrix):
    open_matrix("valid")
    expect(page.locator(".prompt pre")).to_have_text(["Do it.", "Mend the cache."])
    expect(page.locator(".cell .diff .file").last).to_have_text("CLAUDE.md")
    expect(page.locator(".facts")).to_contain_text("scripted/m-1, scripted/m-2")
    columns = ["cell", "ruled", "tokens in", "tokens out", "turns", "duration (s)"]
    expect(page.locator("[data-table=gaps] thead th")).to_have_text(columns)
    expect(page.locator("[data-table=gaps] tbody td").first).to_contain_text("+100 pts")
    expect(page.locator("[data-table=scores] thead th")).to_have_text(["cell", "ruled", "delivered"])
    expect(page.locator("[data-table=scores] tbody td")).to_have_text(["0/8", "6/8", "8/8", "6/8"])
    expect(page.get_by_role("link", name="runs.csv").first).to_be_in_viewport()


@pytest.mark.parametrize(
    ("link", "runs"),
    [
        ("[data-table=costs] td a", 6),
        ("[data-table=tasks] td a", 3),
        (".heat td a", 3),
    ],
)
def test_a_count_without_the_removed_runs_links_to_as_many_rows(page, open_matrix, link, runs):
    open_matrix("valid")
    page.get_by_text("As counts of runs").click()
    page.locator(link).last.click()
    expect(page.locator(".runs tbody td.words:visible")).to_have_text(["valid"] * runs)


def test_the_count_of_warnings_is_that_of_the_list_it_links_to(page, visit):
    visit("index.html")
    link = page.locator(".card", has_text="Does valid matter?").get_by_role("link", name="warning")
    promised = int(link.text_content().split()[0])
    link.click()
    expect(page.locator("#warnings li")).to_have_count(promised)


def test_the_heat_map_tells_gain_from_loss_without_colour_and_keeps_task_names_in_view(page, open_matrix):
    open_matrix("wide")
    heat = page.locator(".plot.heat")
    expect(heat.locator("th").first).to_contain_text("reference")
    expect(heat.locator("td.higher")).to_have_text(re.compile(r"100%\s*▲ \+100 pts"))
    expect(heat.locator("td.lower")).to_have_text(re.compile(r"0%\s*▼ -100 pts"))
    heat.locator("td").last.scroll_into_view_if_needed()
    expect(heat.locator("th[scope=row]").last).to_be_in_viewport(ratio=0.9)


def test_several_effects_are_listed_and_many_cells_say_in_a_line_what_they_changed(tmp_path):
    matrix = make_matrix(tmp_path / "experiments", cells=("base", "a", "b", "c", "d"))
    score(matrix, "ruled", lambda row: row["cell"] != "base")
    edit(matrix / "inputs/cells/d/arm.json", lambda record: record["settings"].update(model="m-2"))
    built = build(matrix.parent, tmp_path / "www")
    for page in (built.out / "index.html", built.first("s", "index.html")):
        assert len(re.findall(r"is higher for <b [^>]*>\w</b>", page.read_text("utf-8"))) == 4
    assert "Differs in: model, AGENTS.md" in built.text("s")


def test_the_synthesis_reads_on_a_phone_with_long_cell_names(page, site, tmp_path):
    put(tmp_path / "s.html", as_html(build_report(Matrix.open(next(site.archive.glob("wide_*"))))))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((tmp_path / "s.html").as_uri())
    score = page.locator("table td:nth-child(2)").first.bounding_box()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("dd").last.bounding_box()["width"] > 150
    assert score["x"] + score["width"] <= 390


def test_a_blind_page_hides_a_cells_name_and_not_words_that_hold_it(tmp_path):
    cut_short(make_matrix(tmp_path / "experiments", form=["good"]), "no database in /work/base_1")
    assert "no database in /work/…_1" in build(tmp_path / "experiments", tmp_path / "www").text("s")


def test_a_blind_page_hides_a_cells_name_in_the_cause_of_a_stop_and_keeps_the_command_whole(tmp_path):
    cut_short(matrix := make_matrix(tmp_path / "experiments", form=["good"]))
    put(matrix / "to-finish.json", {"stopped": "no room in /work/rule", "resume": "trysquare run rule.toml"})
    text = build(matrix.parent, tmp_path / "www").text("s")
    assert "stopped early: no room in /work/…." in text
    assert "trysquare run rule.toml" in text
