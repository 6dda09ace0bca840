"""Finding a run and reading what happened in it, in real Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.site.archives import PATCH, edit, make_matrix, pi_session, put, rows_of
from tests.site.pages import broken_links, build

CELLS = ("no rule", "rule", "off", "with", "2048", "<b>x</b>")
LOCK = "diff --git a/a.lock b/a.lock\n@@ -0,0 +1,5000 @@\n" + "".join(f"+pin {n}\n" for n in range(5000))
LOG = "\x1b[1;31mFIRST\x1b[0m\n" + "\x1b[32mpassed\x1b[0m\n" * 50_000 + "\x1b[31mLAST: 1 failed\x1b[0m\n"


def claude_session(run, text):
    said = {"id": "m", "model": "m-1", "content": [{"type": "text", "text": text}]}
    records = [
        {"type": "claude-code"},
        {"type": "user", "message": {"content": "Do it."}},
        {"type": "assistant", "message": said},
    ]
    return "".join(json.dumps(record) + "\n" for record in records)


def time_out_after_a_crash(matrix):
    """Happens to the first run, whose folder it gives."""
    lost, kept = {"input": 900, "output": 100, "cost": 0.25}, {"input": 11541, "retries": 2, "cost": 0.5}
    changes = {"ended": "timeout", "duration": 60, "attempts": 2, "usage": kept, "discarded_usage": lost}
    edit(matrix / "measures.json", lambda rows: rows[0].update(changes))
    folder = next(matrix.glob(f"runs/*/{rows_of(matrix)[0]['id']}"))
    crash = {"ended": "harness_error", "detail": "the agent exited with 3", "usage": lost, "duration": 4}
    timeout = {"ended": "timeout", "usage": kept, "duration": 60}
    tries = [crash | {"session": "0.jsonl"}, timeout | {"session": "1.jsonl"}]
    edit(folder / "configuration.json", lambda ran: ran.update(tries=tries))
    put(folder / "session/0.jsonl", (folder / "session/1.jsonl").read_bytes())
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("reading")
    archive = root / "experiments"
    shape = {"cells": CELLS, "tasks": ("parse", "cache"), "metrics": ("in_scope", "delivered")}
    run = time_out_after_a_crash(make_matrix(archive, "many", repetitions=2, session=claude_session, **shape))
    put(run / "diff.patch", LOCK + PATCH)
    put(run / "validation/script.stderr", LOG)
    put(run / "validation/style/session.jsonl", pi_session("judge", "A tidy change."))
    make_matrix(archive, "many", repetitions=1, **shape)
    time_out_after_a_crash(make_matrix(archive, "pi", cells=("base",), repetitions=1, session=pi_session))
    built = build(archive, root / "www/team/results")
    built.run = run.name
    return built


@pytest.fixture
def visit(visit, site):
    """Opens a page of the largest matrix."""
    return lambda name: visit(f"matrices/{site.folder('many').name}/{name}")


def test_typing_filters_runs_by_cell_task_metric_and_number(page, visit):
    visit("runs.html")
    expected = {
        "rule": 4,
        "parse": 12,
        "in_scope false": 20,
        "in_scope=true cache": 2,
        "11541": 1,
        "11 541": 1,
    }
    for query, runs in (expected | {"delivered false": 0, "with": 4, "": 24}).items():
        page.get_by_placeholder("Filter rows").fill(query)
        expect(page.locator(".runs tbody tr:visible")).to_have_count(runs)
        expect(page.locator("output")).to_have_text(f"{runs} of 24 runs" if runs else "No run matches.")


def test_a_filter_is_kept_in_the_address_and_outlives_back(page, visit):
    visit("runs.html")
    page.get_by_label("Filter by task").select_option("cache")
    page.get_by_label("Filter by metric").select_option("in_scope false")
    page.get_by_label("Filter by cell").select_option("<b>x</b>")
    page.get_by_placeholder("Filter rows").fill("valid")
    address = page.evaluate("location.href")
    page.locator(".runs a.id:visible").first.click()
    expect(page.locator("article h1")).to_contain_text("Run ")
    for come_back in (page.go_back, lambda: page.goto(address)):
        come_back()
        expect(page.get_by_placeholder("Filter rows")).to_have_value("valid")
        expect(page.locator("output")).to_have_text("2 of 24 runs")
        expect(page.locator(".runs td:nth-child(2):visible")).to_have_text(["<b>x</b>"] * 2)


def test_the_list_shows_price_retries_and_attempts(page, visit, site):
    visit(f"runs.html?filter={site.run}")
    headers = page.locator(".runs:visible thead th").all_text_contents()
    shown = dict(zip(headers, page.locator(".runs tbody tr:visible > *").all_text_contents(), strict=True))
    assert {
        "price": "$0.5",
        "retries": "2",
        "attempts": "2",
        "discarded price": "$0.25",
    }.items() <= shown.items()


def test_search_tells_runs_of_one_id_apart_and_finds_every_cell(page, visit, site):
    hits = page.locator("#search-results li a")
    visit(f"../../search.html?q={site.run}")
    names = [f"many_v1_acme_m-1_n{size}" for size in (1, 2)]
    expect(hits).to_have_text([re.compile(rf"Run {site.run}: no rule.*parse \({name}\)") for name in names])
    for cell in CELLS:
        visit(f"../../search.html?q={cell}")
        expect(hits.filter(has_text="Does many matter?")).to_have_count(2)
        expect(hits.filter(has_text="Run ")).to_have_count(0)


def test_a_lock_file_hides_no_source_change(page, visit, site):
    visit(f"run-{site.run}.html")
    expect(page.locator(".files a")).to_have_text(["a.lock", "app.py"])
    expect(page.locator(".diff .added:visible")).to_have_text(["+a = 2"])
    page.locator("summary", has_text="a.lock").click()
    expect(page.get_by_text("+pin 0", exact=True)).to_be_visible()
    expect(page.get_by_text("+pin 4999", exact=True)).to_be_visible()
    expect(page.get_by_text("+pin 2500", exact=True)).to_have_count(0)


def test_long_output_keeps_its_start_and_end_without_colour_codes(page, visit, site):
    visit(f"run-{site.run}.html")
    lines = page.locator("details", has_text="script.stderr").locator("pre").text_content().split("\n")
    assert (lines[0], lines[-1]) == ("FIRST", "LAST: 1 failed")
    assert [line for line in lines[1:-1] if line != "passed"] == ["[cut: 752.0 kB]"]


def test_a_run_and_its_sessions_say_at_the_top_how_they_ended(page, visit, site):
    visit(f"run-{site.run}.html")
    expect(page.locator("#ending")).to_contain_text("This run timed out after 60 s.")
    expect(page.locator("#ending")).to_contain_text("took 2 attempts")
    expect(page.locator("#ending")).to_contain_text("1 000 tokens and $0.25")
    expect(page.locator("#ending")).to_be_in_viewport()
    expect(page.locator("#response")).to_have_text("Last message")
    run_of_pi = site.first("pi", "run-*").stem.removeprefix("run-")
    for stem in (f"session-{site.run}", f"../{site.folder('pi').name}/session-{run_of_pi}"):
        visit(f"{stem}-1.html")
        expect(page.locator("#ending")).to_contain_text(
            "crashed or was stopped after 4 s: the agent exited with 3"
        )
        expect(page.locator("#ending")).to_contain_text("Attempt 1 of 2 was discarded")
        visit(f"{stem}-2.html")
        expect(page.locator("#ending")).to_contain_text("This session timed out after 60 s.")
        expect(page.locator("#ending")).to_be_in_viewport()


def test_a_claude_code_session_shows_its_cells_context(page, visit):
    visit("runs.html?cell=rule")
    page.locator(".runs a.aside:visible").first.click()
    expect(page.locator(".context pre")).to_have_text("Follow rule.")
    expect(page.locator("#ending")).to_have_count(0)


def test_a_session_shows_the_context_file_that_its_cell_took_from_git(tmp_path):
    matrix = make_matrix(tmp_path / "experiments", cells=("base",), repetitions=1, session=claude_session)
    put(matrix / "inputs/cells/base/agent_files/CLAUDE.md", "From the branch.")
    edit(matrix / "inputs/cells/base/arm.json", lambda arm: arm["files"].append("agent_files/CLAUDE.md"))
    assert "From the branch." in build(matrix.parent, tmp_path / "www").text("s", "session-*.html")


def test_a_judges_session_is_linked_from_its_run(page, visit, site):
    visit(f"run-{site.run}.html")
    page.get_by_role("link", name="Session of the judge style").click()
    expect(page.locator("#messages")).to_contain_text("A tidy change.")
    expect(page.locator("#content > nav")).to_contain_text("judge style")


def test_no_link_is_broken(site):
    assert list(broken_links(site.out)) == []


def test_a_patch_of_very_many_files_lists_the_first_and_counts_the_rest(tmp_path):
    matrix = make_matrix(tmp_path / "experiments", cells=("base",), repetitions=1)
    put(next(matrix.rglob("diff.patch")), "".join(PATCH.replace("app", f"f {n}") for n in range(305)))
    text = build(matrix.parent, tmp_path / "www").text("s", "run-*")
    assert "f 299.py and 5 more files" in text
    assert "Download it whole" in text


def test_a_long_record_of_an_unknown_kind_is_folded_so_that_the_prompt_shows(page, tmp_path):
    def session(run, text):
        header, rest = claude_session(run, text).split("\n", 1)
        return "\n".join([header, json.dumps({"type": "novel", "tools": "a tool " * 500}), rest])

    make_matrix(tmp_path / "experiments", cells=("base",), repetitions=1, session=session)
    page.goto(build(tmp_path / "experiments", tmp_path / "www").first("s", "session-*.html").as_uri())
    assert not page.locator(".raw pre").is_visible()
    page.get_by_text("as recorded").click()
    assert page.locator(".raw pre").is_visible()
