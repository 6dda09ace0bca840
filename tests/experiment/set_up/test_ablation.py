"""A cell for each section of a Markdown file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.experiment.set_up.conftest import move_today
from tests.lab import git
from trysquare.experiment.ablation import sections_of

FILE = "# Guide\n\n## Style\nBe brief.\n### Names\nShort.\n\n## Tests\nRULE\n```sh\n## not a heading\n```\n"


def headings(text, level=2):
    return [section.heading for section in sections_of(text.encode()) if section.level == level]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (FILE, ["Style", "Tests"]),
        ("\ufeff## One\r\n\r\n## Two ##\r\n", ["One", "Two"]),
        ("---\npaths: a\n---\n## One\n", ["One"]),
        ("One\n---\n\n~~~\n## no\n~~~\n\n    ## no\n\n> ## no\n\n<!--\n## no\n-->\n", ["One"]),
        ("## Use `uv`, **never** [pip](x)\n", ["Use uv, never pip"]),
        ("", []),
    ],
)
def test_headings_are_those_of_markdown(text, expected):
    assert headings(text) == expected


@given(
    st.lists(st.sampled_from(["text", "### Sub", "```\n## no\n```", "é\u2028\x0c", ""]), max_size=6),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "## Next\nstays\n", "# Top\n"]),
    st.sampled_from(["", "\ufeff", "a\u2028b\n"]),
)
def test_a_section_goes_with_its_subsections_and_nothing_else(body, line_end, after, before):
    def saved(text):
        return text.replace("\n", line_end).encode()

    data = saved(before + "\n".join(["## Cut", *body, ""]) + after)
    assert sections_of(data)[0].removed_from(data) == saved(before + after)


@pytest.fixture
def ablated(team):
    move_today(team, {"AGENTS.md": FILE})
    team.scenario["ablation"] = {"cell": "rule", "file": "AGENTS.md"}
    team.agent(
        "cat AGENTS.md > seen.txt; words=$(wc -w < seen.txt)",
        report="""echo '{"usage": {"input": '$((100 + words))', "output": 10, "turns": 1}}'""",
    )
    return team


def table(lab):
    lines = lab.synthesis.partition("## Ablation\n\n")[2].partition("\n\n")[0].splitlines()
    rows = [[entry.strip().split(" p=")[0] for entry in line.split("|")[1:-1]] for line in lines]
    return {row[0]: dict(zip(rows[0], row, strict=True)) for row in rows[2:]}


@pytest.mark.parametrize(("reference", "repetitions", "mark"), [("rule", 5, "*"), ("base", 1, "o")])
def test_the_table_compares_each_section_with_the_whole_file(ablated, reference, repetitions, mark):
    ablated.scenario["verdict"]["reference"] = reference
    ablated.scenario["protocol"]["repetitions"] = repetitions
    launched = ablated.run()
    assert "cells: base, rule, without Style, without Tests" in launched
    assert "power: among 2 comparisons" in launched
    assert "10% chance that one is marked established" in launched
    assert ablated.row("without Style")["metrics"]["seen"] == FILE.replace(FILE[9:46], "")
    rows = table(ablated)
    assert rows["Tests"]["ruled"] == f"-100 pts {mark}"
    assert rows["Tests"]["tokens in"] == f"-9 {mark}"
    assert rows["Style"]["ruled"] == "+0 pts o"
    assert rows["Style"]["words"] == "7"
    removals = ablated.json("verdicts.json")["ablation"]
    assert {each["heading"]: each["gaps"]["ruled"]["gap"] for each in removals} == {"Style": 0, "Tests": -1}


def test_its_cells_outlive_the_branch(ablated):
    ablated.run("--only", "without Tests")
    git(ablated.repo, "branch", "-D", "today")
    ablated.run("--resume")
    published, design = ablated.synthesis, ablated.json("inputs/design.json")
    ablated.render()
    ablated.replay("--rescore")
    (ablated.matrix / "state.json").unlink()
    ablated.cli("rebuild", ablated.matrix)
    assert ablated.synthesis == published
    assert ablated.json("inputs/design.json") == design
    assert ablated.paid == 4


def test_a_cell_cut_from_an_earlier_file_leaves_the_table(ablated):
    ablated.run()
    move_today(ablated, {"AGENTS.md": FILE.replace("Style", "Tone")})
    ablated.run("--overwrite", "rule", "--overwrite", "without Tests")
    assert set(table(ablated)) == {"Tone", "Tests"}


def test_a_context_can_be_cut_and_repeated_headings_are_numbered(lab):
    lab.write({"rule.md": "## Notes\none\n## notes\ntwo\n## a/b: <c>\n"})
    lab.scenario["ablation"] = {"cell": "rule", "file": "AGENTS.md"}
    lab.run()
    assert list(table(lab)) == ["Notes", "notes (2)", r"a/b: \<c\>"]


def test_what_cannot_be_cut_is_refused_before_anything_is_spent(ablated):
    ablated.scenario["ablation"]["level"] = 4
    assert "AGENTS.md has no heading of level 4" in ablated.run(status=1)
    assert ablated.paid == 0
