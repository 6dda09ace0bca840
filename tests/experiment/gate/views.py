"""Reading the gate's decision in each place that shows it."""

import contextlib
import html
import io
import json
import re
from dataclasses import dataclass

import pytest

from tests.lab import trysquare
from trysquare.cli import main


@dataclass
class Printed:
    status: int
    stdout: str
    stderr: str


def gate(matrix, output_format, *flags):
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        pytest.raises(SystemExit) as end,
    ):
        main(["gate", str(matrix), "--format", output_format, *flags])
    return Printed(end.value.code, stdout.getvalue(), stderr.getvalue())


def as_json(matrix, *flags):
    return json.loads(gate(matrix, "json", *flags).stdout)


def words_of(markup):
    markup = re.sub(r'<a class="count"[^>]*>(.*?)</a>', r"\1", markup)  # A count is a word of its sentence.
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def decision_on_the_page(site, matrix):
    """The decision in the page's heading, and the words of the answer and of the list that explains it."""
    page = (site / "matrices" / matrix.name / "index.html").read_text("utf-8")
    heading = re.search(r">gate: ([a-z ]+)<", page)[1]
    answer = re.search(r'<div class="answer .*?</dl>', page, re.DOTALL)[0]
    explained = re.search(r'<ul class="decisions" id="decision".*?</ul>', page, re.DOTALL)[0]
    answer, start_of_notes, notes = answer.partition('<div class="note-line">')
    answer += start_of_notes + re.sub(r'<b class="name">|</b>', "", notes)  # Plain text does not quote these.
    quoted = re.sub(r"</?a\b[^>]*>", "", re.sub(r'<b class="name">|</b>', '"', answer))
    return heading, words_of(re.sub(r"</?code>", "`", quoted) + explained)


def everywhere(matrix, status):
    """What the terminal, the Markdown, the JSON and the site say. Each format must exit with `status`."""
    text, markdown, record = (gate(matrix, each) for each in ("text", "markdown", "json"))
    assert [text.status, markdown.status, record.status] == [status] * 3, text
    site = matrix.parents[1] / "public"
    trysquare("site", matrix.parent, "--out", site)
    heading, explained = decision_on_the_page(site, matrix)
    assert heading == json.loads(record.stdout)["decision"]
    return [
        text.stdout + text.stderr,
        markdown.stdout.replace("\\", ""),
        record.stdout.replace('\\"', '"'),
        explained,
    ]
