"""A mistake in a page's markup fails the build, which names its file and line."""

import re
import shutil
from pathlib import Path

import pytest

import trysquare
from tests.site.archives import make_matrix, put, rows_of
from tests.site.pages import build, text_of

# MyST itself uses what Sphinx deprecates.
pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")

# Each is a block of Markdown with HERE on the faulty line, and words of its message.
MISTAKES = [
    ("It gains {gaps}`s: rule`. HERE", 'role "gaps"'),
    ("The gaps are\nlarge, and the rule\ngains {gapz}`s: rule`. HERE", 'role "gapz"'),
    ("Not {gap}`s: rule`,\nbut HERE {gap}`s:\nrul`.", 'no gap "rul"'),
    ("| a |\n| - |\n| b |\n| {gap}`gone: rule` HERE |", 'no matrix "gone"'),
    ("```{note}\nFine.\n\n{inconclusive}`s: rule` HERE\n```", "is established"),
    ("It gains\n{gap} `s: rule`. HERE", "Write {gap}`s: rule`"),
    ("It is :inconclusive:`s: same`. HERE", "Write {inconclusive}`s: same`"),
    ("```{matrix}HERE\n```", "1 argument(s) required"),
    ("```{matrx} sHERE\n```", "matrx"),
    ("```{matrix} s\n:shw: scoresHERE\n```", "shw"),
    ("```{matrix} sHERE\nshow: scores\n```", "content"),
    ("```{matrix} sHERE\n:show: pie\n```", 'no "pie"'),
    ("```matrix sHERE\n```", "with its braces"),
    ("```{include} nowhere.mdHERE\n```", "file not found"),
    ("![](nowhere.png) HERE", "nowhere.png"),
    ("[Notes](nothing.md) HERE", "nothing"),
    ("See\n[it](matrices/gone/index.html). HERE", 'no matrix "gone"'),
    ("See\n[it](matrices/s/run-00000000.html). HERE", 'no page "run-00000000.html"'),
    ("See [it](matrices/s#nowhere). HERE", 'no section "#nowhere"'),
    (":::{matrx} sHERE\n:::", "matrx"),
    (":::matrix sHERE\n:::", "with its braces"),
    ("<div>\nIt gains {gap}`s: rule`. HERE\n</div>", "Inside HTML"),
    ("<details>\n<summary>More</summary>\n```{matrix} sHERE\n```\n</details>", "Inside HTML"),
]


@pytest.fixture
def source(tmp_path):
    make_matrix(tmp_path / "experiments")
    return shutil.copytree(Path(trysquare.__file__).parent / "site/default", tmp_path / "site")


def built(source, status):
    root = source.parent
    return build(root / "experiments", root / "www", "--source", source, status=status).output


@pytest.mark.parametrize("file", ["index.md", "parts/inner.txt"])
def test_each_mistake_is_named_once_at_its_line_in_every_build(source, file):
    text = "# Results\n\n" + "\n\n".join(block for block, _ in MISTAKES) + "\n"
    lines = [number for number, line in enumerate(text.split("\n"), 1) if "HERE" in line]
    put(source / "index.md", "# Front\n\n```{include} parts/outer.txt\n```\n")
    put(source / "parts/outer.txt", "Text.\n\n```{include} /parts/inner.txt\n```\n")
    put(source / file, text.replace("HERE", ""))
    for _ in range(2):
        found = re.findall(r"(\S+):(\d+): (?!WARNING: Pygments)(.*)", built(source, status=1))
        assert [(name, int(line)) for name, line, _ in found] == [(file, line) for line in lines]
        assert [words for (_, words), each in zip(MISTAKES, found, strict=True) if words not in each[2]] == []


@pytest.mark.parametrize("block", ["{gaps}`s: rule`", "```{matrix}\n```", "```{toctree}\nnowhere\n```"])
def test_one_mistake_is_enough_to_fail(source, block):
    put(source / "index.md", f"# Results\n\n{block}\n")
    assert "index.md:3: " in built(source, status=1)


def test_mistakes_in_restructured_text_fail_too(source):
    put(source / "notes.rst", ":orphan:\n\nNotes\n=====\n\n:gaps:`s: rule`\n\n:gap:`s: rul`\n\n.. matrix::\n")
    assert re.findall(r"notes.rst:(\d+)", built(source, status=1)) == ["6", "8", "10"]


def test_a_warning_that_leaves_no_hole_or_is_suppressed_does_not_fail(source):
    put(
        source / "draft.md", "# Draft\n\n### Deep\n\n```nolanguage\nx\n```\n\n[Later](later.md) `{gap}` `x`\n"
    )
    with (source / "conf.py").open("a") as conf:
        conf.write('suppress_warnings = ["myst.xref_missing"]\n')
    assert "isn't included in any toctree" in built(source, status=0)


def test_a_page_links_a_matrix_or_a_run_from_any_folder(source):
    run = rows_of(next(source.parent.glob("experiments/s_*")))[0]["id"]
    links = f"[**It**](matrices/s), [one](../matrices/s_v1_acme_m-1_n4/run-{run}.html#diff), [](/matrices/s/runs.html?cell=rule)"
    put(source / "notes/one.md", f"---\norphan: true\n---\n# One\n\n{links}\n")
    built(source, status=0)
    page = re.sub(r"</?span[^>]*>", "", (source.parent / "www/notes/one.html").read_text())
    folder = "../matrices/s_v1_acme_m-1_n4"
    assert f'href="{folder}/index.html"><strong>It</strong></a>' in page
    assert f'href="{folder}/run-{run}.html#diff">one</a>' in page
    assert f'href="{folder}/runs.html?cell=rule">/matrices/s/runs.html?cell=rule</a>' in page


def test_a_colon_fence_works_and_so_does_a_role_that_stands_apart_from_its_html(source):
    html = "<div>\n\n{gap}`s: rule`\n\n</div>\n\n<!-- {gap}`s: old` -->\n\n<pre>{gap}`MATRIX: CELL`</pre>"
    put(
        source / "index.md",
        f"\ufeff# Results\n\n:::{{matrix}} s\n:show: scores\n:::\n\n{html}\n".replace("\n", "\r\n"),
    )
    built(source, status=0)
    text = text_of(source.parent / "www/index.html")
    assert "rule 4/4 4/4" in text
    assert "+100 pts [" in text
    assert ":::" not in text


@pytest.mark.parametrize(("encoding", "line"), [("latin-1", 3), ("utf-16", 1)])
def test_a_page_in_another_encoding_is_named_with_its_line(source, encoding, line):
    put(source / "notes.md", "# Notes\n\nC'est soigné.\n".encode(encoding))
    assert f"notes.md:{line}: This line is not in UTF-8." in built(source, status=1)
