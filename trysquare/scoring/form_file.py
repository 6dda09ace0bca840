"""A form as text: which lines the harness wrote, and which a person typed.

A TOML parser drops comments, and a form offers each answer as one, so the lines are read too.
"""

import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ConfigDict

from trysquare.archive import layout
from trysquare.scenario.schema import Piece
from trysquare.scenario.tables import TomlTable, parse_table
from trysquare.text import printable, read_text

INSTRUCTION = "#| "
"""Starts each line that the harness writes above the runs."""

_KEY = r"""(?:[\w-]+|"(?:[^"\\]|\\.)*"|'[^']*')"""
_NOTE = r"\s*(?P<note>#.*)?"
_HEADING = re.compile(rf"""\s*\[\s*run\s*\.\s*["']?(?P<run>[\w-]+)["']?\s*\]{_NOTE}""")
_POINTER = re.compile(
    rf"""\s*(?:prompt|response|diff|seal)\s*=\s*["'](?:form/[\w./-]+|[0-9a-f]{{8}})["']{_NOTE}"""
)
_OFFER = re.compile(rf"\s*#\s*(?P<key>{_KEY})\s*=\s*(?P<value>.*?)\s*")


class _Tables(TomlTable):
    model_config = ConfigDict(extra="ignore")
    run: dict[str, dict[str, Any]]


@dataclass
class FormEntry:
    """What stands under one run's heading."""

    answers: dict[str, Any] = field(default_factory=dict)
    seal: object = None
    """Format 1 named runs by their ids, and told a result from a later one by this."""
    typed: list[str] = field(default_factory=list)
    """A person's own lines, answers and notes alike."""
    unclear: dict[str, str] = field(default_factory=dict)
    """For each metric whose offered line was completed with no single value, what it says."""


@dataclass(frozen=True)
class FormFile:
    preamble: list[str] = field(default_factory=list)
    entries: dict[str, FormEntry] = field(default_factory=dict)
    by_line: bool = True
    """False if its runs are not each under a `[run.<label>]` heading, so that only their values are known."""


def read_form(path: Path, metrics: Collection[str]) -> FormFile:
    text = read_text(path)
    entries = {}
    for name, table in parse_table(text, path, _Tables).run.items():
        entry = FormEntry(seal=table.get("seal"))
        for key, value in table.items():
            if key in metrics or key not in (*layout.PIECES, "seal"):
                entry.answers[key] = value
        entries[name] = entry
    preamble, sections = _split(text)
    if sections.keys() != entries.keys():
        return FormFile([], entries, by_line=False)
    for name, lines in sections.items():
        entries[name].typed = _typed(lines)
        _take_completed_offers(entries[name], metrics)
    return FormFile(preamble, entries)


def spell_entry(
    label: str, pointers: Mapping[Piece, str], entry: FormEntry, metrics: Collection[str]
) -> list[str]:
    """The typed lines as they are, then the answers that they do not give, then an offer for each of the rest."""
    given = FormEntry(tomllib.loads("\n".join(entry.typed)), typed=entry.typed)
    _take_completed_offers(given, metrics)
    lines = [f"[run.{label}]", *tomli_w.dumps(dict[str, str](pointers.items())).splitlines(), *entry.typed]
    for key, value in entry.answers.items():
        if key not in given.answers and not isinstance(value, dict):
            lines.append(tomli_w.dumps({key: value}).strip())
    for metric in metrics:
        if metric not in entry.answers:
            lines.append(f"# {_as_key(metric)} =")
    return lines


def _as_key(metric: str) -> str:
    """The name as TOML writes a key, in quotes if it needs them."""
    return tomli_w.dumps({metric: True}).removesuffix(" = true\n")


def spell_instruction(line: str) -> str:
    return (INSTRUCTION + printable(line)).rstrip()


def _split(text: str) -> tuple[list[str], dict[str, list[str]]]:
    preamble: list[str] = []
    sections: dict[str, list[str]] = {}
    lines = preamble
    for line in text.split("\n"):
        if heading := _HEADING.fullmatch(line):
            lines = sections.setdefault(heading["run"], [])
            if heading["note"]:
                lines.append(heading["note"])
        else:
            lines.append(line)
    return [line.strip() for line in preamble if line.strip()], sections


def _typed(lines: list[str]) -> list[str]:
    """A person's own lines: all but the pointers to the copies, and the offers that are still blank."""
    kept = []
    for line in lines:
        pointer = _POINTER.fullmatch(line)
        offer = _OFFER.fullmatch(line)
        if pointer:
            if pointer["note"]:
                kept.append(pointer["note"])
        elif not offer or offer["value"]:
            kept.append(line)
    text = "\n".join(kept).strip()
    return text.split("\n") if text else []


def _take_completed_offers(entry: FormEntry, metrics: Collection[str]) -> None:
    """`# neat = true` is an answer, unless a line with no `#` gives one too."""
    for metric in metrics:
        if metric in entry.answers:
            continue
        spellings = (metric, f"'{metric}'", _as_key(metric))
        values = []
        for line in entry.typed:
            offer = _OFFER.fullmatch(line)
            if offer and offer["key"] in spellings and offer["value"] not in values:
                values.append(offer["value"])
        if len(values) > 1:
            entry.unclear[metric] = " and ".join(values)
        elif values:
            try:
                entry.answers[metric] = tomllib.loads(f"value = {values[0]}")["value"]
            except ValueError:
                entry.unclear[metric] = values[0]
