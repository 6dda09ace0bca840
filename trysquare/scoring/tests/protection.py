"""What an agent may not decide: the tests, and how they are run."""

import os
import posixpath
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from trysquare.scenario.arm import Blob
from trysquare.scenario.placeholders import DEFAULT_PROTECTED
from trysquare.scenario.task import Task
from trysquare.scenario.test_paths import FIXTURES, RUNNER, TESTS, literally, matches_any
from trysquare.scoring.tests.settings import SHARED_FILES, SharedFile
from trysquare.workspace.overlay import Entry, Overlay, overlay_of, read_entries
from trysquare.workspace.start import StartingPoint

# `python -m` looks in the tree first, so a new module there can take the place of one that the runner imports.
_TOP_MODULE = re.compile(r"(?:src/|lib/)?(\w+)(?:/__init__)?\.py")
_RUNNER_MODULE = re.compile(
    r"_?pytest\w*|pluggy|iniconfig|packaging|pygments|py|xdist|coverage|tomli|(?:site|user)customize"
)
# Python and Vite load these unasked.
_LOADED_IF_PRESENT = ("*.pyc", "*.pth", "postcss.config.*", ".postcssrc*")
_INTERPRETER = re.compile(r"(?:.*/)?(?:python[\d.]*|node|ruby|sh|bash)")


class Protection:
    """The protected paths of one task, and their state in its solution."""

    def __init__(self, task: Task, start: StartingPoint, scratch: Path) -> None:
        patch = task.solution.patch.data if task.solution and task.solution.patch else b""
        self.solution: Overlay = overlay_of(patch, start.recipe.checkout, scratch)
        """All that the solution changes."""
        self._task, self._start = task, start
        self._shipped = {*start.files, *start.recipe.given, *self.solution}
        self._has_defaults = DEFAULT_PROTECTED in task.protected
        self._exempt = [glob[1:] for glob in task.protected if glob.startswith("!")]
        self._globs = [*TESTS, *FIXTURES, *(glob for glob in task.protected if not glob.startswith("!"))]
        if self._has_defaults:
            self._globs += [*RUNNER, *map(literally, _named_by(task))]

    @property
    def hidden(self) -> list[str]:
        """The solution's test files, of which the agent has seen an earlier version at most."""
        present = (name for name, entry in self.solution.items() if entry is not None)
        if self._task.hidden is not None:
            return [name for name in present if matches_any(name, self._task.hidden)]
        return [name for name in present if self.covers(name) and matches_any(name, (*TESTS, *FIXTURES))]

    def covers(self, path: str) -> bool:
        if matches_any(path, self._task.hidden or ()):
            return True
        if matches_any(path, self._exempt):
            return False
        is_addition = path not in self._shipped
        return matches_any(path, self._globs) or (is_addition and self._hijacks_the_runner(path))

    def originals(self, tree: Path, changed: Collection[str]) -> dict[str, Entry]:
        """Of the paths that a patch is about to change, those that `restoring` will need."""
        return read_entries(tree, (name for name in changed if self.covers(name) or self._shared(name)))

    def displaced(self, tree: Path) -> dict[str, Entry]:
        """The etalon's version of each protected path that a cell's `setup` removed, or its own files took.

        A cell may keep tests from its agent, and they still score it. `tree` is as the agent found it.
        """
        recipe = self._start.recipe
        removed = [name for name in self._start.files if recipe.setup and not os.path.lexists(tree / name)]
        return read_entries(recipe.checkout, filter(self.covers, [*removed, *recipe.injected]))

    def tampered(self, tree: Path, originals: Overlay) -> list[str]:
        """The protected files that have lost a line, or had one changed."""
        now = read_entries(tree, originals)
        return [
            name
            for name, entry in originals.items()
            if not _is_subsequence(self._lines(name, entry), self._lines(name, now[name]))
        ]

    def restoring(self, tree: Path, originals: Overlay) -> dict[str, Entry]:
        """What puts protected files to their state in the solution. `originals` are those that left the etalon's."""
        wanted = {**originals, **self.solution}
        overlay = {name: entry for name, entry in wanted.items() if self.covers(name)}
        for name in wanted:
            if shared := self._shared(name):
                overlay[name] = shared.with_sections_of(read_entries(tree, [name])[name], wanted[name])
        return overlay

    def solving(self, tree: Path) -> dict[str, Entry]:
        """What turns a starting point into the solution."""
        return self.displaced(tree) | dict(self.solution)

    def _shared(self, path: str) -> SharedFile | None:
        shared = SHARED_FILES.get(posixpath.basename(path)) if self._has_defaults else None
        return shared if shared and not (self.covers(path) or matches_any(path, self._exempt)) else None

    def _hijacks_the_runner(self, path: str) -> bool:
        if not self._has_defaults:
            return False
        if module := _TOP_MODULE.fullmatch(path):
            return module[1] in sys.stdlib_module_names or bool(_RUNNER_MODULE.fullmatch(module[1]))
        return matches_any(path, _LOADED_IF_PRESENT)

    def _lines(self, path: str, entry: Entry) -> Sequence[object]:
        if shared := self._shared(path):
            return shared.runner_lines(entry)
        if isinstance(entry, Blob):
            return entry.data.splitlines()
        return [entry] if entry else []


def _named_by(task: Task) -> Iterator[str]:
    """The scripts and configuration files that a task's commands name. Their other arguments may be code."""
    for words in (*task.prepare, task.test_command):
        named = [word for word in words if word.endswith(".sh")]
        named += [word for before, word in pairwise(words) if before in ("-c", "--config")]
        named += [word.removeprefix("--config=") for word in words if word.startswith("--config=")]
        yield from map(posixpath.normpath, named)
    yield from (word.removeprefix("./") for word in task.test_command[:1] if word.startswith("./"))
    for before, word in pairwise(task.test_command):
        if _INTERPRETER.fullmatch(before) and posixpath.splitext(word)[1]:
            yield posixpath.normpath(word)
    if "make" in task.test_command:
        yield from ("GNUmakefile", "makefile", "Makefile")


def _is_subsequence(old: Sequence[object], new: Sequence[object]) -> bool:
    rest = iter(new)
    return all(line in rest for line in old)
