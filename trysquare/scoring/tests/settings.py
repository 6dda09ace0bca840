"""Files that hold a runner's settings among the project's own, such as pyproject.toml.

A fix may rightly change the rest of such a file, so only the runner's sections are protected.
"""

import configparser
import io
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import tomli
import tomli_w

from trysquare.scenario.arm import Blob
from trysquare.workspace.overlay import Entry

Document = dict[str, Any]
_WORD = re.compile(r"[\w:.-]+")


class UnreadableSettings(Exception):
    pass


@dataclass(frozen=True)
class SharedFile:
    parse: Callable[[str], Any]
    spell: Callable[[Document], str]
    sections: tuple[tuple[str, ...], ...]
    """Each is the keys that lead to it."""

    def with_sections_of(self, found: Entry, wanted: Entry) -> Entry:
        """`found`, with the runner's sections as `wanted` has them. Nothing else of `wanted` is taken.

        So if `found` is gone or broken, the result holds those sections alone.
        """
        try:
            sections = self._sections(self._read(wanted))
        except UnreadableSettings:
            return found
        try:
            document = self._read(found)
            if self._sections(document) == sections:
                return found
        except UnreadableSettings:
            document = {}
        for (*parents, key), value in zip(self.sections, sections, strict=True):
            if value is None:
                _table(document, parents).pop(key, None)
            else:
                _table(document, parents, make=True)[key] = value
        return Blob(self.spell(document).encode(), isinstance(found, Blob) and found.executable)

    def with_scripts(self, package: Entry, commands: str) -> "SharedFile":
        """Adds the scripts of a package.json that run the tests, or that they or `commands` call."""
        try:
            scripts = _table(self._read(package), ["scripts"])
        except UnreadableSettings:
            return self
        called: set[str] = set()
        waiting = ["test", *(name for name in scripts if name.startswith("test")), *_WORD.findall(commands)]
        while waiting:
            name = waiting.pop()
            if name not in called and (name in scripts or name == "test"):
                called |= {name, f"pre{name}", f"post{name}"}
                for each in (name, f"pre{name}", f"post{name}"):
                    waiting += _WORD.findall(str(scripts.get(each, "")))
        return replace(self, sections=(*self.sections, *(("scripts", name) for name in sorted(called))))

    @property
    def for_the_build(self) -> "SharedFile":
        """Keeps the sections that may serve the product too: Babel's, and scripts that are not named for tests."""
        kept = [keys for keys in self.sections if keys[0] in ("babel", "scripts") and "test" not in keys[-1]]
        return replace(self, sections=tuple(kept))

    def runner_lines(self, entry: Entry) -> list[str]:
        """The runner's settings, a value a line, however the file lays them out."""
        try:
            sections = self._sections(self._read(entry))
        except UnreadableSettings:
            return []
        return [line for section in sections if section for line in _flattened("", section)]

    def _read(self, entry: Entry) -> Document:
        if entry is None:
            return {}
        try:
            document = self.parse(entry.data.decode("utf-8-sig")) if isinstance(entry, Blob) else None
        except (ValueError, RecursionError, configparser.Error):
            raise UnreadableSettings from None
        if not isinstance(document, dict):
            raise UnreadableSettings
        return document

    def _sections(self, document: Document) -> list[Any]:
        return [_table(document, parents).get(key) for *parents, key in self.sections]


def _table(document: Document, keys: list[str], make: bool = False) -> Document:
    for key in keys:
        document = document.setdefault(key, {}) if make else document.get(key, {})
        if not isinstance(document, dict):
            raise UnreadableSettings
    return document


def _flattened(key: str, value: object) -> list[str]:
    if isinstance(value, dict):
        return [line for name in sorted(value) for line in _flattened(f"{key}.{name}", value[name])]
    if isinstance(value, list):
        return [line for each in value for line in _flattened(key, each)]
    return [f"{key} = {line}" for line in str(value).splitlines()]


def parse_ini(text: str) -> Document:
    parser = configparser.RawConfigParser()
    parser.read_string(text)
    return {name: dict(parser[name]) for name in parser.sections()}


def _spell_ini(document: Document) -> str:
    parser, text = configparser.RawConfigParser(), io.StringIO()
    parser.read_dict(document)
    parser.write(text)
    return text.getvalue()


def _spell_json(document: Document) -> str:
    return json.dumps(document, indent=2) + "\n"


SHARED_FILES = {
    "pyproject.toml": SharedFile(
        tomli.loads,
        tomli_w.dumps,
        (("tool", "pytest"), ("tool", "coverage"), ("tool", "tox"), ("project", "entry-points", "pytest11")),
    ),
    "setup.cfg": SharedFile(parse_ini, _spell_ini, (("tool:pytest",), ("coverage:run",), ("tox:tox",))),
    "package.json": SharedFile(
        json.loads,
        _spell_json,
        (("jest",), ("jest-junit",), ("mocha",), ("ava",), ("tap",), ("babel",)),
    ),
}
