"""Why a cell differs, two runs side by side, a scenario's history and the gate's decision, in real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.site.archives import (
    PATCH,
    cut_short,
    edit,
    make_matrix,
    put,
    rewrite_sessions,
    rows_of,
    score,
    started_on,
)
from tests.site.pages import broken_links, build, text_of
from tests.solved_lab import FIX, SolvedLab, shell_lab

TWO = ("base", "rule")
ODD_FILE = "<img src=x>&'a.md"


def commands_of(row):
    if row["cell"] == "rule":
        return [f'cat "{ODD_FILE}"', *(["ruff check"] if row["repetition"] else [])]
    return ["ruff check"] if (row["task"], row["repetition"]) == ("parse", 0) else []


def make_explained(archive):
    matrix = make_matrix(archive, "why", TWO, 5, tasks=("parse", "cache", "easy"))
    rewrite_sessions(matrix, commands_of)
    passes = {"parse": "rule", "cache": "base"}
    score(matrix, "ruled", lambda row: passes.get(row["task"], row["cell"]) == row["cell"])
    put(matrix / "inputs/tasks/parse/solution.patch", PATCH.replace("a = 2", "a = 42"))
    edit(matrix / "inputs/design.json", lambda design: design.update(better="higher", margin=0.1))


def make_history(archive):
    first = started_on(make_matrix(archive, "past", TWO, 2), "2026-01-05")
    second = started_on(make_matrix(archive, "past", (*TWO, "same"), 1, provider="other"), "2026-03-01")
    score(first, "ruled", lambda row: row["cell"] == "rule" and row["repetition"] == 0)
    for matrix, version in ((first, "1.0"), (second, "1.1")):
        edit(matrix / "state.json", lambda ledger, version=version: ledger.update(agents={"pi": version}))
        arm = matrix / "inputs/cells/rule/arm.json"
        edit(arm, lambda record, version=version: record.update(parts={"context.md": version}))
    cut_short(started_on(make_matrix(archive, "past", TWO, 3), "2026-02-01"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("why")
    archive = root / "experiments"
    make_explained(archive)
    make_history(archive)
    blind = make_matrix(archive, "blind", ("plainarm", "treatedarm"), form=["good"])
    rewrite_sessions(blind, lambda row: [f"{row['cell']}-tool"])
    put(blind / "inputs/tasks/task/solution.patch", PATCH)
    return build(archive, root / "www/team/results")


def open_matrix(visit, site, scenario):
    visit(f"matrices/{site.folder(scenario).name}/index.html")


@pytest.mark.parametrize(("count", "runs", "cell"), [("12/15", 12, "rule"), ("1/15", 1, "base")])
def test_each_count_of_the_explanation_opens_exactly_its_runs(page, visit, site, count, runs, cell):
    open_matrix(visit, site, "why")
    expect(page.locator("#why")).to_contain_text("exploratory")
    line = page.locator(".differences li", has_text="ran ruff")
    expect(line).to_have_text("ran ruff: 12/15 against 1/15")
    line.get_by_role("link", name=count, exact=True).click()
    expect(page.locator("#counted")).to_have_text(f"{cell}, ran ruff: {runs} of 15 runs.")
    expect(page.locator(".runs a.id:visible")).to_have_count(runs)
    page.locator(".runs a.id:visible").first.click()
    expect(page.locator(".calls")).to_contain_text("ruff check")


def test_a_file_name_that_an_agent_chose_stays_text_and_still_filters(page, visit, site):
    open_matrix(visit, site, "why")
    page.locator(".differences li", has_text=f"read {ODD_FILE}").get_by_role("link").first.click()
    expect(page.locator("#counted")).to_have_text(f"rule, read {ODD_FILE}: 15 runs.")
    page.get_by_role("link", name="Every run of the matrix").click()
    page.get_by_label("Filter by act").select_option(f"read {ODD_FILE}")
    expect(page.locator("output")).to_have_text("15 of 30 runs")


def test_a_task_shows_a_failing_run_beside_a_passing_one_and_its_solution(page, visit, site):
    open_matrix(visit, site, "why")
    page.locator(".heat").get_by_role("link", name="parse").click()
    sides = page.locator(".beside > section")
    expect(sides.locator("h2")).to_have_text(["ruled: ✗ false", "ruled: ✓ true"])
    expect(sides.locator(".meta b")).to_have_text(["base", "rule"])
    expect(sides.last.locator(".acts")).to_contain_text("ran cat")
    left, right = (side.bounding_box() for side in sides.all())
    assert (left["y"] == right["y"]) == (page.viewport_size["width"] > 800)
    sides.first.get_by_role("link", name="run").click()
    expect(page.locator(".beside .diff").locator(".added").first).to_have_text("+a = 2")
    expect(page.locator(".beside section", has_text="solution").locator(".added")).to_have_text("+a = 42")


def test_where_a_cell_harms_its_run_is_the_failing_one(site):
    assert re.search(r"✗ false rule run .* ✓ true base run", site.text("why", "task-2.html"))


def test_a_task_that_every_run_solved_is_marked_as_telling_nothing(site):
    assert "easy tells nothing ruled is true in all 10 runs." in site.text("why")
    assert "parse ruled is true in 5 of 10 runs." in site.text("why")
    assert "it tells nothing about them" in site.text("why", "task-3.html")


def test_the_gates_decision_is_on_the_first_screen_and_its_margin_on_the_plot(page, visit, site):
    visit("index.html")
    expect(page.locator(".card", has_text="Does why matter?")).to_contain_text("gate: undecided")
    open_matrix(visit, site, "why")
    expect(page.locator("#decision")).to_contain_text("undecided whether rule is no worse than base")
    expect(page.locator(".headline", has_text="Do not merge yet")).to_be_in_viewport()
    expect(page.locator(".forest .margin")).to_have_count(1)
    expect(page.locator("[data-table=claims] tbody td").first).to_have_text("undecided")


def test_a_history_lists_matrices_by_date_with_what_differed_and_no_verdict(page, visit):
    visit("index.html")
    page.get_by_role("link", name="History of this scenario").click()
    expect(page.locator(".card h3 a")).to_have_text(["3. 2026-03-01", "2. 2026-02-01", "1. 2026-01-05"])
    expect(page.locator(".card").first.locator(".changes dd")).to_have_text(
        ["acme → other", "3 → 1", "added same", "changed in rule"]
    )
    lines = page.locator(".plot.history", has_text="rule ruled").locator(".line .value")
    expect(lines).to_have_text(["50% 2 runs; base 0%", "100% 1 run; base 0%"])
    expect(page.locator("article")).to_contain_text("no verdict across matrices")


def test_a_history_names_the_agents_version_and_the_cell_whose_file_changed(tmp_path):
    make_history(tmp_path / "experiments")
    next((tmp_path / "experiments").glob("past_*_n3")).rename(tmp_path / "gone")
    text = text_of(build(tmp_path / "experiments", tmp_path / "www").out / "matrices/_history/past.html")
    assert "version of pi 1.0 → 1.1" in text
    assert "context file changed in rule" in text


def test_nothing_of_a_blind_matrix_is_explained(site):
    files = {path.name: path.read_text("utf-8") for path in site.folder("blind").iterdir()}
    assert [name for name in files if name.startswith(("task-", "solution-", "beside-", "runs.csv"))] == []
    assert "<table" not in files["runs.html"]
    assert [name for name, text in files.items() if re.search("plainarm|treatedarm|Why", text)] == []


def test_no_link_is_broken(site):
    assert list(broken_links(site.out)) == []


@pytest.mark.slow
def test_a_real_run_shows_the_required_tests_that_it_failed_and_is_dated(tmp_path):
    lab = SolvedLab(tmp_path)
    lab.agents({"base": "touch notes.md", "fixes": FIX})
    lab.run()
    site = build(lab.output, tmp_path / "www")
    failing = next(row["id"] for row in rows_of(lab.matrix) if row["cell"] == "base")
    run = site.text("s", f"run-{failing}.html")
    assert re.search(r"Required tests that did not pass \S*test_add failed shows the fix", run)
    assert re.search(r"The task's solution .*\+ return a \+ b", run)
    assert re.search(
        r"Only this run changed notes.md failed the test \S*test_add", site.text("s", "task-1.html")
    )
    assert re.search(r"20\d\d-\d\d-\d\d complete", site.text("s"))


def test_a_prompt_is_labelled_and_flagged_wherever_it_is_shown(tmp_path):
    lab = shell_lab(tmp_path)
    lab.task |= {"prompt_from": "model-written (p/m)", "flags": ["the prompt quotes the fix: <b>a + b"]}
    lab.run()
    site = build(lab.output, tmp_path / "www")
    for name in ("index.html", "task-1.html", f"run-{lab.row()['id']}.html"):
        assert "Source of the task's prompt: model-written (p/m)" in site.text("s", name)
        assert "flagged the prompt quotes the fix: <b>a + b" in site.text("s", name)
