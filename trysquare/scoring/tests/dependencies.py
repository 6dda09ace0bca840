"""The dependencies that a change adds, which `setup` cannot have installed since it ran before the change."""

import configparser
import json
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tomli

from trysquare.scenario.arm import Blob
from trysquare.scenario.test_paths import matches_any
from trysquare.scoring.tests.settings import parse_ini
from trysquare.workspace.overlay import Entry, Overlay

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
        return {module for line in _lines(_text(entry)) for module in _GO_MODULE.findall(line)}
    if matches_any(path, _LISTS):
        return set(_lines(_text(entry)))
    return set()


def _text(blob: Blob) -> str:
    return blob.data.decode("utf-8-sig", errors="replace")


def _lines(text: str) -> Iterator[str]:
    for line in text.splitlines():
        if content := re.sub(r"(?:^|\s)(?:#|//).*", "", line).strip():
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
            yield from _members(member) if isinstance(member, list) else [f"{name} {member}".strip()]
