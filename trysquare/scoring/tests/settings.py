"""Files that hold a runner's settings among the project's own, such as pyproject.toml.

A fix may rightly change the rest of such a file, so only the runner's sections are protected. It may add
dependencies there too, which `setup` cannot have installed, since it ran before the change.
"""

import configparser
import io
import json
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tomli
import tomli_w

from trysquare.globs import matches_any
from trysquare.scenario.arm import Blob
from trysquare.workspace.overlay import Entry, Overlay

Document = dict[str, Any]
_WORD = re.compile(r"[\w:.-]+")


class UnreadableSettings(Exception):
    """The file does not parse, or is not made of tables."""


@dataclass(frozen=True)
class SharedFile:
    parse: Callable[[str], Any]
    dump: Callable[[Document], str]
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
        return Blob(self.dump(document).encode(), isinstance(found, Blob) and found.executable)

    def with_scripts(self, package: Entry, commands: str) -> "SharedFile":
        """Adds the scripts of a package.json that run the tests, or that they or `commands` call."""
        try:
            scripts = _table(self._read(package), ["scripts"])
        except UnreadableSettings:
            return self
        called: set[str] = set()
        named_for_tests = [name for name in scripts if name.startswith("test")]
        waiting = ["test", *named_for_tests, *_WORD.findall(commands)]
        while waiting:
            name = waiting.pop()
            if name not in called and (name in scripts or name == "test"):
                called |= {name, f"pre{name}", f"post{name}"}
                for each in (name, f"pre{name}", f"post{name}"):
                    waiting += _WORD.findall(str(scripts.get(each, "")))
        added = [("scripts", name) for name in sorted(called)]
        return replace(self, sections=(*self.sections, *added))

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
        lines: list[str] = []
        for section in sections:
            if section:
                lines += _flattened("", section)
        return lines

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


def _flattened(key: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for name in sorted(value):
            yield from _flattened(f"{key}.{name}", value[name])
    elif isinstance(value, list):
        for each in value:
            yield from _flattened(key, each)
    else:
        for line in str(value).splitlines():
            yield f"{key} = {line}"


def parse_ini(text: str) -> Document:
    parser = configparser.RawConfigParser()
    parser.read_string(text)
    return {name: dict(parser[name]) for name in parser.sections()}


def _dump_ini(document: Document) -> str:
    parser, text = configparser.RawConfigParser(), io.StringIO()
    parser.read_dict(document)
    parser.write(text)
    return text.getvalue()


def _dump_json(document: Document) -> str:
    return json.dumps(document, indent=2) + "\n"


SHARED_FILES = {
    "pyproject.toml": SharedFile(
        tomli.loads,
        tomli_w.dumps,
        (("tool", "pytest"), ("tool", "coverage"), ("tool", "tox"), ("project", "entry-points", "pytest11")),
    ),
    "setup.cfg": SharedFile(parse_ini, _dump_ini, (("tool:pytest",), ("coverage:run",), ("tox:tox",))),
    "package.json": SharedFile(
        json.loads,
        _dump_json,
        (("jest",), ("jest-junit",), ("mocha",), ("ava",), ("tap",), ("babel",)),
    ),
}


_LISTS = ("*requirements*.txt", "*requirements*.in", "**/requirements/*.txt", "Gemfile")
_DOCUMENTS: dict[str, Callable[[str], Any]] = {
    "pyproject.toml": tomli.loads,
    "Cargo.toml": tomli.loads,
    "Pipfile": tomli.loads,
    "setup.cfg": parse_ini,
    "package.json": json.loads,
}
_DEPENDENCY_KEY = re.compile(r"dependenc|requires?$|^(?:dev-)?packages$", re.IGNORECASE)
_SETUP_PY_LIST = re.compile(r"""requires?\w*\s*=\s*[\[{(]((?:"[^"]*"|'[^']*'|[^\]})"'])*)""", re.IGNORECASE)
_GO_MODULE = re.compile(r"\S+ v\d\S*")
_NOT_INSTALLED = re.compile(
    r"No module named|Cannot find (?:module|package)|Failed to (?:resolve import|load url)"
    r"|no required module provides|missing go\.sum entry|inconsistent vendoring|no matching package"
)


def added_dependencies(before: Overlay, after: Overlay) -> list[str]:
    """They are spelled as their files spell them. Another version of a package counts as an addition."""
    added: set[str] = set()
    for path, entry in after.items():
        added |= _declared(path, entry) - _declared(path, before.get(path))
    return sorted(added)


def not_installed(added: Sequence[str], tests_said: str, setup_failure: str | None) -> list[str]:
    """The added dependencies that failing tests had to do without. `setup_failure` is None if it succeeded.

    A set-up may fail after it has installed them, or succeed without reading their file.
    """
    complaints = [line for line in tests_said.splitlines() if _NOT_INSTALLED.search(line)]
    words = set(_names_in("\n".join([*complaints, setup_failure or ""])))
    named = [each for each in added if words.intersection(_names_in(each)[:1])]
    if not named and complaints and setup_failure is not None:
        return list(added)  # A package's name need not be its module's.
    return named


def _names_in(text: str) -> list[str]:
    return re.findall(r"[a-z][\w/]*", text.lower().replace("-", "_"))


def _declared(path: str, entry: Entry) -> set[str]:
    if not isinstance(entry, Blob):
        return set()
    name = posixpath.basename(path)
    if name in _DOCUMENTS:
        try:
            return set(_in_document(_DOCUMENTS[name](_text(entry))))
        except (ValueError, RecursionError, configparser.Error):
            return set()
    if name == "setup.py":
        lists = " ".join(_SETUP_PY_LIST.findall(_text(entry)))
        return {found[2] for found in re.finditer(r"""(["'])(.+?)\1""", lists)}
    if name == "go.mod":
        return set(_GO_MODULE.findall("\n".join(_lines(_text(entry)))))
    if matches_any(path, _LISTS):
        return set(_lines(_text(entry)))
    return set()


def _text(blob: Blob) -> str:
    return blob.data.decode("utf-8-sig", errors="replace")


def _lines(text: str) -> Iterator[str]:
    for line in text.splitlines():
        content = re.sub(r"(?:^|\s)(?:#|//).*", "", line).strip()
        if content:
            yield content


def _in_document(table: object) -> Iterator[str]:
    if not isinstance(table, dict):
        return
    for key, value in table.items():
        if _DEPENDENCY_KEY.search(key):
            yield from _members(value)
        else:
            yield from _in_document(value)


def _members(value: object) -> Iterator[str]:
    """A table maps either packages to their versions, or groups to lists of packages."""
    if isinstance(value, str):
        yield from _lines(value)
    elif isinstance(value, list):
        yield from map(str, value)
    elif isinstance(value, dict):
        for name, member in value.items():
            if isinstance(member, list):
                yield from _members(member)
            else:
                yield f"{name} {member}".strip()
