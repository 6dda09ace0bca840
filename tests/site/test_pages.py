"""What each kind of page says, and what it holds back."""

import json
import re
import shutil

import pytest

from tests.lab import git, make_repository
from tests.site.archives import edit, make_matrix, put, real_matrix
from tests.site.pages import broken_links, build, text_of


def test_the_build_gives_no_warning_and_no_broken_link(site):
    assert site.output == f"site: {site.out / 'index.html'}\n"
    assert list(broken_links(site.out)) == []


def test_the_front_page_gives_each_matrix_its_question_state_and_finding(site):
    front = text_of(site.out / "index.html")
    assert "no clear difference between rule and base" in front.partition("Earlier")[2]
    assert "Does main matter? Rehearsal only: ruled is higher for rule than for base" in front
    assert "Does partial matter? No answer yet: 4 of 6 runs are done. incomplete" in front
    verdicts = front.partition("All verdicts")[2]
    assert re.search(
        r"n4, simulated rule against base ruled \+100 pts \[.*?\] [\d.]+ \* established", verdicts
    )
    assert "partial" not in verdicts and "form" not in verdicts


def test_a_matrix_page_has_its_hypothesis_warnings_changes_provenance_and_data(site):
    text = site.text("main")
    for part in (
        "A rule changes what the agent does.",
        "Simulated: the scripted provider",
        "No sandbox",
        "AGENTS.md new file @@ -0,0 +1 @@ +Follow rule.",
        "v1 (c0ffeec0ffee)",
        "answered by m-1",
        "seed 1",
        "same scenario main_v1_scripted_m-1_n1",
    ):
        assert part in text
    verdicts = json.loads((site.folder("main") / "verdicts.json").read_bytes())
    assert verdicts["gaps"]["rule"]["ruled"]["gap"] == 1


def test_another_reference_has_a_page_of_its_own(site):
    assert 'href="against-cell-3.html"' in site.first("main", "index.html").read_text("utf-8")
    other = site.text("main", "against-cell-3.html")
    assert "ruled is higher for rule than for same" in other
    assert "-Follow same. +Follow rule." in other
    assert "verdicts.json" not in other


def test_every_page_of_a_simulated_matrix_says_so(site):
    pages = [path.read_text("utf-8") for path in site.folder("main").glob("*.html")]
    assert len(pages) == 40
    assert all(">simulated<" in page for page in pages)
    assert "simulated" not in site.text("tasks").lower()


def test_several_tasks_get_a_heat_map_and_a_table(site):
    text = site.text("tasks")
    assert "base reference rule parse 0% 100% ▲ +100 pts cache 0% 100% ▲ +100 pts" in text
    assert "parse 0/4 4/4 (+100 pts)" in text


def test_an_incomplete_matrix_shows_progress_and_causes_but_no_scores(site):
    text = site.text("partial")
    assert "base 2 0 0 0 0 rule 1 0 0 1 0 same 1 0 0 0 1" in text
    assert re.search(r"1 run: produced nothing\. 429: slow down", text)
    assert not re.search(r"\d/\d|true|false|established|pts", text)
    assert {path.suffix for path in site.folder("partial").glob("*.*")} == {".html", ".jsonl", ".patch", ""}


def test_nothing_ties_a_run_to_its_cell_while_a_form_is_pending(site):
    for scenario in ("form", "halfform"):
        files = {path.name: path.read_text("utf-8") for path in site.folder(scenario).iterdir()}
        assert not [name for name, text in files.items() if re.search("plainarm|treatedarm", text)]
        assert not [name for name in files if name.startswith("session") or name.endswith((".json", ".csv"))]
        listed = re.findall(r'class="id" href="run-(\w+)', files["index.html"])
        assert len(listed) >= 3 and listed == sorted(listed)
        run = site.text(scenario, "run-*")
        assert "+a = 2" in run and not re.search("repetition|tokens|Metrics|Configuration|Prompt", run)


def test_a_huge_diff_is_cut_on_the_page_and_linked_whole(site):
    page, patch = site.first("large", "run-*"), site.first("large", "*.patch")
    assert page.stat().st_size < 500_000 and "Cut: the patch has 22.0 MB" in text_of(page)
    assert f'href="{patch.name}" download' in page.read_text("utf-8")
    assert patch.read_bytes() == next(site.archive.glob("large_*/runs/*/*/diff.patch")).read_bytes()


@pytest.mark.usefixtures("pinned_pi")
def test_session_pages_share_their_script_and_style(site):
    pages = [path for name in ("main", "oddpi") for path in site.folder(name).glob("session-*.html")]
    assert len(pages) == 13 and max(path.stat().st_size for path in pages) < 10_000
    assert 200_000 < sum(path.stat().st_size for path in (site.out / "matrices/_shared").iterdir()) < 400_000


def test_a_real_run_shows_its_evidence_its_failed_attempt_and_its_validators_stderr(lab):
    lab.scenario["protocol"] |= {"attempts": 2, "concurrency": 1}
    lab.agent(f"if mkdir '{lab.root}/once'; then echo first try; exit 1; fi; echo 'a = 2' > app.py")
    lab.validator(
        'assert not (run.repo / "AGENTS.md").exists(), "boom"\nreturn {"ruled": Metric(False, "why")}'
    )
    lab.scenario["validation"][0]["metrics"] = ["ruled"]
    lab.run(status=1)
    site = build(lab.output, lab.root / "www")
    base, rule = (lab.row(cell)["id"] for cell in ("base", "rule"))
    text = site.text("s", f"run-{base}.html")
    for part in (
        "✗ false why",
        "Prompt Do it.",
        "Final response Done.",
        "-a = 1 +a = 2",
        "agent command",
        "Next",
    ):
        assert part in text
    assert "first try" in site.text("s", f"session-{base}-1.html")
    assert "Done." in site.text("s", f"session-{base}-2.html")
    assert re.search(r"script\.stderr .*boom", site.text("s", f"run-{rule}.html"))
    assert list(broken_links(site.out)) == []


def test_real_measures_and_a_format_0_archive_are_shown_as_they_are(tmp_path, shared):
    shutil.copytree(shared / "format-0/experiments", tmp_path / "experiments")
    _, expected = real_matrix(tmp_path / "experiments", shared)
    site = build(tmp_path / "experiments", tmp_path / "www")
    without_p = re.sub(r" p=[\d.]+", "", site.text("real"))
    for cell, gaps in expected["gaps"].items():
        *costs, criterion = (gap["shown"] for gap in gaps.values())
        assert " ".join([cell, criterion, *costs]) in without_p
    assert "none of its files" in site.text("real", "run-*")
    old = site.text("bar")
    assert "no verdict settings" in old and re.search(r"base \d/2", old) and "established" not in old
    assert re.search(r"Prompt \w.* Tool calls \w", site.text("bar", "run-*"))
    assert list(broken_links(site.out)) == []


def test_a_matrix_page_lists_the_commits_of_its_own_measures(tmp_path):
    first = make_matrix(tmp_path / "repo/experiments", "one", repetitions=1)
    make_matrix(tmp_path / "repo/experiments", "two", repetitions=1)
    make_repository(tmp_path / "repo", {})
    edit(first / "measures.json", lambda rows: rows[0]["metrics"].update(ruled=True))
    put(tmp_path / "repo/other.txt", "x")
    git(tmp_path / "repo", "commit", "-qam", "Re-score <one>")
    site = build(tmp_path / "repo/experiments", tmp_path / "www")
    assert re.search(r"commits \w{10} [\d-]{10} Re-score <one> \w{10} [\d-]{10} A commit", site.text("one"))
    assert "A commit" in site.text("two") and "Re-score" not in site.text("two")


@pytest.mark.smoke
def test_the_synthesis_has_the_forest_plot_and_still_no_script(lab):
    lab.run("--repetitions", 4)
    page = (lab.matrix / "synthesis.html").read_text("utf-8")
    assert re.search(r'class="line established".*<svg.*class="zero".*<circle.*\+100 pts \*', page)
    assert not re.search(r"<script|<link|src=|url\(", page)
