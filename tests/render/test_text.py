"""Numbers and names as a reader sees them."""

import csv
import re

import pytest
from markdown_it import MarkdownIt

from tests.archives import matrix_of, row
from trysquare.analysis.build import build_report
from trysquare.render import data, figures, synthesis


@pytest.mark.parametrize(
    ("value", "unit", "shown"),
    [
        (0.35, "rate", "+35 pts"),
        (0.002, "rate", "+0.2 pts"),
        (-0.5, "count", "-0.5"),
        (1234567, "count", "+1 234 567"),
        (0.0000312, "price", "+$0.0000312"),
        (1.25, "number", "+1.25"),
        (0, "seconds", "+0"),
    ],
)
def test_a_number_that_is_not_zero_never_prints_as_zero(value, unit, shown):
    assert figures.number(value, unit, signed=True) == shown


NAMES = ["a|b", "*x*", "<b>y</b>", "=1+1", "[l](http://x)", "`c` {{ d }}", "é_", "\x1b[2J", "&amp; \\"]


def test_names_and_agent_text_stay_text_in_every_rendering(tmp_path):
    rows = [row(name, 0, ok=True, note="=cmd()</script>\x1b]0;x\x07") for name in NAMES]
    matrix = matrix_of(tmp_path, rows)
    report = build_report(matrix)
    tokens = MarkdownIt("commonmark").enable("table").parse(synthesis.as_markdown(report))
    firsts = [tokens[i + 2].children for i, t in enumerate(tokens) if t.type == "tr_open"][1 : len(NAMES) + 1]
    assert [[(part.type, part.content) for part in parts] for parts in firsts] == [
        [("text", name.replace("\x1b", "\\x1b"))] for name in NAMES
    ]
    page = synthesis.as_html(report)
    assert "<b>y" not in page and not re.search(r"<script|<link|src=|@import", page)
    records = list(csv.DictReader(data.runs_csv(matrix).splitlines()))
    assert records[3]["cell"] == "'=1+1" and records[0]["note"] == "'=cmd()</script>\\x1b]0;x\\x07"


def test_odd_cell_names_write_nothing_outside_runs_and_no_escape_reaches_the_terminal(lab):
    lab.scenario["variants"] |= {name: {"description": "A/A"} for name in ("..", "../../x", "a|b=c", "/abs")}
    lab.agent("true", report=r"""printf '%s\n' '{"error": "\u001b[2J boom"}'""")
    done = lab.run(status=1)
    assert "\x1b" not in done and "\\x1b[2J boom" in done
    assert (
        len(list(lab.matrix.glob("runs/*/*/configuration.json")))
        == len(list(lab.root.rglob("configuration.json")))
        == 6
    )
