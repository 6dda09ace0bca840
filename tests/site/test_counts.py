"""Every count on a varied site is a link to exactly its runs, which the reader can step through."""

import html
import re
import shutil
from dataclasses import replace
from urllib.parse import parse_qs

import pytest
from playwright.sync_api import expect

from tests.analysis.rule_matrices import EVERY_FINDING, rule_matrix
from tests.render.stopped import MARGIN, always, stopped_matrix
from tests.site.archives import cut_short, edit, make_matrix, put, rewrite_sessions, rows_of, score, set_aside
from tests.site.pages import broken_links, build, text_of
from trysquare.analysis.build import build_report
from trysquare.analysis.triggers import Trigger
from trysquare.archive import layout
from trysquare.archive.matrix import Matrix
from trysquare.render.answer import as_text, of_unfinished
from trysquare.render.figures import facts
from trysquare.render.headline import cautions
from trysquare.render.tables import trigger_table
from trysquare.site.counts import counted, with_counts
from trysquare.site.view import MatrixView
from trysquare.text import Counting

GATED = {"better": "higher", "margin": 0.1, "at_least": {"ruled": 0.9}}
LINK = re.compile(r'<a class="count" href="([^"#]*)#([^"]*)">(.*?)</a>')
COUNT = re.compile(
    r"(?<!another )(?<!of )(?<!than )(?<!in the )\b[1-9]\d* runs?\b|\b\d+/[1-9]\d*\b|\b[1-9]\d* in (?:base|rule|the \d)"
    r"|removed \d|\d produced nothing|\d not scored|\d results?\b|\d of them|\d valid runs?|\d of \d+ runs?\b(?! are done)"
)
FOLLOW = """async fragments => {
  const listed = [];
  for (const fragment of fragments) {
    const frame = Object.assign(document.createElement("iframe"), { src: `${location.pathname}#${fragment}` });
    await new Promise((loaded) => document.body.append(Object.assign(frame, { onload: loaded })));
    const shown = frame.contentDocument.querySelectorAll("table.runs tbody tr:not([hidden]) a.id");
    listed.push([...shown].map((link) => link.textContent));
    frame.remove();
  }
  return listed;
}"""


def make_mixed(archive):
    """Some runs are unjudged, some time out, some fail validity, and some list no calls."""
    matrix = make_matrix(archive, "mixed", ("base", "rule"), 4, tasks=("parse", "a & b"))
    rewrite_sessions(matrix, lambda row: ["ruff"] * (row["cell"] == "rule") if row["repetition"] else None)
    edit(matrix / "inputs/design.json", lambda design: design.update(validity=["delivered"], **GATED))

    def vary(rows):
        for row in rows:
            row["metrics"]["ruled"] = (row["cell"] == "rule") != (row["repetition"] == 3)
        rows[0]["ended"] = rows[4]["ended"] = "timeout"
        rows[1]["metrics"]["delivered"] = False
        rows[5]["usage"]["cost"] = 0.5
        configuration = next(matrix.glob(f"runs/*/{rows[5]['id']}/configuration.json"))
        edit(configuration, lambda ran: ran["tries"][0]["usage"].update(cost=0.5))
        rows[3]["missing_commands"] = ["pnpm"]
        rows[2]["unjudged"] = {"ruled": "cannot tell"}
        del rows[2]["metrics"]["ruled"]

    edit(matrix / "measures.json", vary)


def extend(ledger):
    ledger["carried"] = [{"from": "grown_v1_acme_m-1_n1", "repetitions": 1, "runs": 2}]
    for entry in ledger["runs"].values():
        entry["carried"] = entry["repetition"] == 0


def extend_and_measure_again(ledger):
    extend(ledger)
    next(iter(ledger["runs"].values()))["carried"] = False


def borrow_a_baseline(matrix):
    def lend(ledger):
        ledger["baseline"] = {"cell": "base", "repetitions": 2, "days": 30}
        ledger["carried"] = [{"from": "lender_v1_acme_m-1_n2", "repetitions": 2, "runs": 2, "baseline": True}]
        for entry in ledger["runs"].values():
            entry["carried"] = entry["cell"] == "base"

    def mark(rows):
        for row in rows:
            row.update(baseline=row["cell"] == "base", launched="2026-01-01T00:00:00+00:00")

    edit(matrix / "state.json", lend)
    edit(matrix / "measures.json", mark)


def mix_sandboxes(matrix):
    for number, path in enumerate(sorted(matrix.glob("runs/*/*/configuration.json"))):
        isolation = "none" if number else "bwrap"
        edit(path, lambda ran, isolation=isolation: ran.update(isolation=isolation))


def hold_the_last_result(matrix):
    """As a launch leaves it when it is stopped between the agent's end and the scoring."""
    row = rows_of(matrix)[-1]
    held = shutil.copytree(next(matrix.glob(f"runs/*/{row['id']}")), matrix / layout.PENDING / row["id"])
    shutil.rmtree(held / layout.VALIDATION)
    put(held / layout.HELD, row | {"state": "unscored", "metrics": {}, "reasons": {}})
    set_aside(matrix, row["id"])


def drop_a_task_and_stop(matrix):
    edit(matrix / "state.json", lambda ledger: ledger.update(stale=["base @ old", "rule @ old"]))
    cut_short(matrix)


def deliver_only(matrix, delivers):
    edit(matrix / "inputs/design.json", lambda design: design.update(validity=["delivered"], **MARGIN))
    score(matrix, "delivered", delivers)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("counts")
    archive = root / "experiments"
    make_mixed(archive)
    cut_short(make_matrix(archive, "partial", ("base", "rule"), 2))
    blind = make_matrix(archive, "blind", ("base", "rule"), 3, form=["good"])
    hold_the_last_result(blind)
    cut_short(blind)
    rule_matrix(archive / "rules_v1_acme_m-1_n20", dict(list(EVERY_FINDING.items())[:2]))
    stopped_matrix(archive, {"main": always, "pr": always}, "early", overrun=3, **MARGIN)
    make_matrix(archive, "grown", ("base", "rule"), 1)
    edit(make_matrix(archive, "grown", ("base", "rule"), 2) / "state.json", extend)
    edit(make_matrix(archive, "regrown", ("base", "rule"), 2) / "state.json", extend_and_measure_again)
    borrow_a_baseline(make_matrix(archive, "lent", ("base", "rule"), 2))
    mix_sandboxes(make_matrix(archive, "merged", ("base", "rule"), 2))
    hold_the_last_result(make_matrix(archive, "held", ("base", "rule"), 2))
    drop_a_task_and_stop(make_matrix(archive, "dropped", ("base", "rule"), 2, tasks=("old", "new")))
    unshared = make_matrix(archive, "unshared", ("base", "rule"), 2, tasks=("a", "b"))
    deliver_only(unshared, lambda row: (row["cell"], row["task"]) != ("rule", "b"))
    put(unshared / "synthesis_ref-rule.md", "")
    deliver_only(make_matrix(archive, "void", ("base", "rule"), 1), lambda _: False)
    return build(archive, root / "www/team/results")


def counts_of(site):
    """For each list of runs, the fragments that lead to it, each with the words of its links."""
    lists = {}
    for path in site.out.rglob("*.html"):
        for target, fragment, words in LINK.findall(path.read_text("utf-8")):
            fragments = lists.setdefault((path.parent / target).resolve(), {})
            fragments.setdefault(html.unescape(fragment), set()).add(html.unescape(words))
    return lists


def test_every_count_lists_that_many_runs(page, site, served):
    """A count such as 0/4 has no run of its own to show, and opens on the four."""
    followed = 0
    for path, fragments in counts_of(site).items():
        page.goto(served + path.relative_to(site.out).as_posix())
        by_runs = {fragment.partition("&")[2]: fragment for fragment in fragments}  # Less the caption.
        listed = dict(zip(by_runs, page.evaluate(FOLLOW, list(by_runs.values())), strict=True))
        for fragment, links in fragments.items():
            runs = listed[fragment.partition("&")[2]]
            others = parse_qs(fragment).get("others", [""])[0]
            for words in links:
                first, *rest = map(int, re.findall(r"\d+", words))
                assert len(runs) == (first or rest[0]), (path, words)
                if first and re.search(r"\d(/| of \d)", words):
                    assert first + len(re.findall(r"\w+", others)) == rest[0], (path, words)
                followed += 1
    assert followed > 50


@pytest.mark.slow
def test_the_runs_of_a_count_are_those_that_its_caption_names(site):
    rows = rows_of(next(site.archive.glob("mixed_*")))
    listed = {}
    for fragment in counts_of(site)[site.first("mixed", "runs.html")]:
        fields = parse_qs(fragment)
        listed.setdefault(fields["about"][0], []).append(set(fields.get("runs", [""])[0].split(",")))
    ruled = [row for row in rows if row["cell"] == "rule" and row["metrics"].get("ruled")]
    assert {row["id"] for row in ruled} in listed["rule, ruled is true"]
    counted_ones = {row["id"] for row in ruled if row["metrics"]["delivered"]}
    assert listed["rule, counted in the verdict, ruled is true"] == [counted_ones]
    on_parse = {row["id"] for row in ruled if row["task"] == "parse" and row["metrics"]["delivered"]}
    assert listed["rule, on parse, ruled is true"] == [on_parse]
    assert {rows[0]["id"], rows[4]["id"]} in listed["base, timed out"]


def test_no_count_of_runs_is_left_as_text(site, tmp_path):
    """Runs that are still to come have no list, and a blind page must not say which runs a sentence is about."""
    pages = [site.out / "index.html"]
    for pattern in ("[!b_]*/index.html", "*/against-*.html", "*/task-*.html", "_history/*.html"):
        pages += site.out.glob(f"matrices/{pattern}")
    assert any(path.parent.name == "_history" for path in pages)
    for path in pages:
        unlinked = re.sub(r"<(a|svg)\b.*?</\1>", " … ", path.read_text("utf-8"), flags=re.DOTALL)
        (tmp_path / "page.html").write_text(unlinked, "utf-8")
        assert COUNT.findall(text_of(tmp_path / "page.html")) == [], path


@pytest.mark.slow
def test_a_result_that_waits_for_its_score_has_a_page_and_a_resume_is_advised(site):
    (run,) = Matrix.open(next(site.archive.glob("held_*"))).with_held_results().awaiting_resume
    page = text_of(site.first("held", "index.html"))
    assert "--resume" in page
    assert "--rescore" not in page
    assert "Failures" not in page
    own = text_of(site.first("held", f"run-{run}.html"))
    assert "A resume scores it" in own
    assert "+a = 2" in own


def test_a_result_that_is_held_once_the_matrix_was_read_is_in_none_of_its_counts(tmp_path):
    matrix = make_matrix(tmp_path, repetitions=2)
    hold_the_last_result(matrix)
    hold_the_last_result(matrix)
    later = next(matrix.glob(f"{layout.PENDING}/*/{layout.HELD}"))
    aside = later.rename(tmp_path / "later.json")
    shown = Matrix.open(matrix).with_held_results()
    aside.rename(later)
    assert "1 not run yet, 1 not scored yet" in as_text(of_unfinished(shown))


def test_a_blind_result_keeps_its_label_if_a_launch_moves_it_during_the_build(tmp_path):
    matrix = make_matrix(tmp_path, repetitions=1, form=["good"])
    hold_the_last_result(matrix)
    view = MatrixView.open(matrix)
    listed = [row.id for row in view.rows if row.state == "unscored"]
    shutil.rmtree(matrix / layout.PENDING)
    assert view.progress["all cells"]["unscored"] == listed


def test_a_baseline_that_was_borrowed_later_did_not_come_with_an_earlier_copy(tmp_path):
    path = make_matrix(tmp_path, cells=("base", "rule"), repetitions=2)
    borrow_a_baseline(path)

    def extend_first(ledger):
        ledger["carried"].insert(0, {"from": "smaller", "repetitions": 1, "runs": 3})
        ledger["runs"][layout.run_id("s", "rule", None, 0)]["carried"] = True

    edit(path / layout.LEDGER, extend_first)
    assert facts(Matrix.open(path))["carried"] == "1 run from smaller, 2 runs from lender_v1_acme_m-1_n2"


def test_a_total_of_triggers_offers_the_runs_that_it_is_among():
    trigger = Trigger("skill", "a", "used", True, wrong=(), judged=("x", "y"), unjudged=(), query="")
    (total,) = trigger_table([trigger]).notes
    assert 'others=x,y">missed in 0 of 2 runs' in with_counts(total)


def test_uneven_shares_of_cells_that_stopped_know_their_runs(tmp_path):
    path = stopped_matrix(tmp_path, {"main": always, "pr": always}, **MARGIN)
    report = build_report(Matrix.open(path))
    main, pr = report.cells
    report = replace(report, cells=[main, replace(pr, counted=pr.counted[1:])])
    linked = "".join(map(with_counts, cautions(report)))
    assert f'runs={pr.counted[0].id}">1 in the {pr.valid} runs</a> of pr' in linked


@pytest.mark.slow
def test_a_blind_matrix_counts_by_label_and_no_link_is_broken(site):
    page = site.first("blind", "index.html").read_text("utf-8")
    assert LINK.search(page)
    runs = Matrix.open(next(site.archive.glob("blind_*"))).ledger.runs
    assert [run for run in runs if run in page] == []
    assert list(broken_links(site.out)) == []


def test_a_count_in_a_sentence_is_linked_whole_and_the_rest_stays_text():
    sentence = Counting("<Cut>: 11 in a, 1 in a b, 1 in a.", {"1 in a": ["x"], "1 in a b": ["y"]})
    assert re.sub(r"<a.*?runs=(\w)\">(.*?)</a>", r"[\1 \2]", with_counts(sentence)) == (
        "&lt;Cut&gt;: 11 in a, [y 1 in a b], [x 1 in a]."
    )
    assert counted("0/0", [], "nothing") == "0/0"


def steps_to_the_end(view):
    """The runs that Next leads through."""
    seen = [view.locator("h1 .id").text_content()]
    while view.get_by_role("link", name="Next →").count():
        view.get_by_role("link", name="Next →").click()
        expect(view.locator("h1 .id")).not_to_have_text(seen[-1])
        view.wait_for_load_state()
        seen.append(view.locator("h1 .id").text_content())
    return seen


def test_a_reader_steps_through_the_runs_of_a_count_and_comes_back(view, site):
    view.goto(site.first("mixed", "index.html").as_uri())
    view.locator("[data-table=scores] tr", has_text="6/8").get_by_role("link", name="6/8").click()
    expect(view.locator("#counted")).to_have_text("rule, ruled is true: 6 of 8 runs.")
    expect(view.locator("#counted")).to_be_in_viewport()
    view.get_by_role("link", name="The other 2").click()
    runs = view.locator(".runs a.id")
    expect(runs).to_have_count(2)
    listed = runs.all_text_contents()
    runs.first.click()
    view.get_by_role("link", name="Diff", exact=True).click()
    view.reload()
    assert steps_to_the_end(view) == listed
    view.get_by_role("link", name="2 of 2").click()
    expect(runs).to_have_text(listed)


def test_next_keeps_to_a_list_as_it_was_filtered_and_sorted(view, site):
    view.goto(site.first("mixed", "runs.html").as_uri() + "?task=parse&cell=base#runs")
    view.get_by_role("button", name=re.compile(r"^tokens in\b")).click()
    runs = view.locator(".runs a.id:visible")
    listed = runs.all_text_contents()
    runs.first.click()
    view.wait_for_load_state()
    assert len(listed) == 4
    assert steps_to_the_end(view) == listed
    view.get_by_role("link", name="4 of 4").click()
    expect(runs).to_have_count(4)


def test_an_old_address_says_which_of_its_runs_are_gone(page, site):
    run = rows_of(next(site.archive.glob("mixed_*")))[0]["id"]
    page.goto(site.first("mixed", "runs.html").as_uri() + f"#about=<b>Old&runs={run},gone")
    expect(page.locator("#counted")).to_have_text("<b>Old: 2 runs. The matrix no longer has 1 of them.")
