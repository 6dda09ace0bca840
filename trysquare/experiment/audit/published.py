"""Whether a published file states the figures that the measures give, in whatever words.

An earlier release worded its sentences otherwise, and lacked some tables, columns and keys. So each entry that
both files have must be the same, and any other number must be one that the measures give somewhere.
"""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import PurePath

from markdown_it import MarkdownIt

from trysquare.text import one_line

_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?")
_PROSE_KEYS = {"finding", "sentence", "reason", "warnings"}
_NO_PASS = ("undecided", "worse")
_WHAT_WOULD_SETTLE = re.compile(r"About \d+ more [\w ]+ would settle it|Settling it would take [\w ]+")
Place = tuple[str, ...]
"""A table, a row and a column, or a path of JSON keys."""


@dataclass
class Statement:
    """What a file says: its entries by their place, and the rest of its text."""

    entries: dict[Place, str] = field(default_factory=dict)
    prose: list[str] = field(default_factory=list)

    def rows(self) -> set[Place]:
        return {place[:2] for place in self.entries if len(place) > 2}


def disagreements(name: str, archived: bytes, expected: bytes) -> Iterator[str]:
    read = _READERS[PurePath(name).suffix]
    given = read(expected.decode())
    try:
        found = read(archived.decode("utf-8-sig"))
    except (ValueError, RecursionError, csv.Error) as error:
        yield f"{name} cannot be read: {error}"
        return
    _excuse_later_refusals(found, given)
    shared_tables = {row[0] for row in found.rows()} & {row[0] for row in given.rows()}
    if not shared_tables and given.rows():
        yield f"{name} has none of its tables"
    for table, row in sorted(found.rows() ^ given.rows()):
        if table in shared_tables:
            yield f"{name} {'lacks' if (table, row) in given.rows() else 'has an extra'} {row} in {table}"
    for place, value in found.entries.items():
        if value != given.entries.get(place, value):
            yield f"{name} has {value} for {', '.join(place)}; the measures give {given.entries[place]}"
    known = set(_NUMBER.findall(" ".join([*given.prose, *given.entries.values()])))
    unplaced = (value for place, value in found.entries.items() if place not in given.entries)
    for text in (*found.prose, *unplaced):
        if unknown := [number for number in _NUMBER.findall(text) if number not in known]:
            yield f"{name} has {unknown[0]}, which the measures do not give, in: {one_line(text, 300)}"


def _excuse_later_refusals(found: Statement, given: Statement) -> None:
    """An earlier release decided on some cells that the gate now refuses. That is wrong only if it passed them."""
    for place, value in given.entries.items():
        if value.strip('"') == "refused" and found.entries.get(place, "").strip('"') in _NO_PASS:
            found.entries[place] = value
            found.prose = [_WHAT_WOULD_SETTLE.sub("", text) for text in found.prose]


class _PageReader(HTMLParser):
    """A table is known by the heading above it. A plot's own table and marks are a way of drawing, not entries."""

    def __init__(self) -> None:
        super().__init__()
        self.statement = Statement()
        self._text = self._heading = ""
        self._table: list[list[str]] = []
        self._in_a_plot = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag == "figure":
            self._in_a_plot = True
        elif tag in ("style", "svg"):
            self._keep_as_prose()
        elif tag == "tr" and not self._in_a_plot:
            self._table.append([])

    def handle_data(self, data: str) -> None:
        self._text += data

    def handle_endtag(self, tag: str) -> None:
        if tag in ("style", "svg"):
            self._text = ""
        elif tag == "h2":
            self._heading = self._take_text()
        elif tag in ("th", "td") and self._table:
            self._table[-1].append(self._take_text())
        elif tag == "table" and self._table:
            self.statement.entries |= _entries(self._heading, self._table)
            self._table = []
        elif tag in ("p", "li", "dd", "div", "th", "td", "pre", "figure"):
            self._in_a_plot &= tag != "figure"
            self._keep_as_prose()

    def _keep_as_prose(self) -> None:
        self.statement.prose.append(self._take_text())

    def _take_text(self) -> str:
        text, self._text = " ".join(self._text.split()), ""
        return text


def _entries(title: str, table: list[list[str]]) -> dict[Place, str]:
    columns, *rows = table or [[]]
    return {(title, row[0], column): text for row in rows for column, text in zip(columns, row, strict=False)}


def _read_html(text: str) -> Statement:
    reader = _PageReader()
    reader.feed(text)
    return reader.statement


def _read_markdown(text: str) -> Statement:
    return _read_html(MarkdownIt().enable("table").render(text))


def _read_csv(text: str) -> Statement:
    return Statement(_entries("the runs", [*csv.reader(io.StringIO(text, newline=None))]))


def _read_json(text: str) -> Statement:
    statement = Statement()

    def walk(place: Place, value: object) -> None:
        if place and place[-1] in _PROSE_KEYS and not isinstance(value, dict):
            statement.prose.append(json.dumps(value, ensure_ascii=False))
        elif isinstance(value, dict | list):
            for key, each in value.items() if isinstance(value, dict) else enumerate(value):
                walk((*place, str(key)), each)
        else:
            statement.entries[place] = json.dumps(value, ensure_ascii=False)

    walk((), json.loads(text))
    return statement


_READERS = {".md": _read_markdown, ".html": _read_html, ".csv": _read_csv, ".json": _read_json}
