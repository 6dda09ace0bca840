"""What an agent may not decide: the tests, and how they are run.

Code that is only named like a test is told from a test by this: the project's own code imports it.
"""

import ast
import os
import posixpath
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path, PurePosixPath

from trysquare.globs import literally, matches_any
from trysquare.scenario.arm import Blob
from trysquare.scenario.task import Task
from trysquare.scenario.test_paths import (
    BUILD,
    DEFAULT_PROTECTED,
    FIXTURES,
    RUNNER,
    TESTS,
    Role,
    could_be_code,
    role_of,
    runs_only_hidden_tests,
    with_hidden_files,
)
from trysquare.scoring.tests.bench import Change
from trysquare.scoring.tests.settings import SHARED_FILES, SharedFile, added_dependencies
from trysquare.workspace.git import git, nul_split
from trysquare.workspace.overlay import Entry, Overlay, overlay_of, read_entries
from trysquare.workspace.start import StartingPoint

_SCRIPT_SUFFIX = re.compile(r"\.[cm]?[jt]sx?$")
_RELATIVE_IMPORT = re.compile(r"""\b(?:from|import|require)\s*\(?\s*["'](\.\.?/[^"'\n]+)["']""")
_GO_IMPORT = re.compile(r'^\s*(?:import\s+)?(?:[\w.]+\s+)?"([^"\s]+)"\s*(?://.*)?$', re.MULTILINE)
# Such files import tests and their helpers, and are no part of the product.
_SERVES_THE_TESTS = re.compile(
    r"(?:^|[/_.-])(?:(?:run)?tests?|testing|bench(?:marks?)?|stories|examples?|docs?|scripts)(?:$|[/_.-])"
)


def is_source(path: str) -> bool:
    """Whether it is a module in a language whose imports are read here."""
    if path.endswith(".go"):
        return not path.endswith("_test.go")
    return path.endswith(".py") or bool(_SCRIPT_SUFFIX.search(path))


def is_imported(path: str, files: Overlay) -> bool:
    """Whether the product's code among `files` imports the module at `path`."""
    if path.endswith("_test.go"):  # Importing its package does not import it.
        return False
    module = _module_of(path)
    for importer, entry in files.items():
        if importer == path or not isinstance(entry, Blob) or not _is_product_code(importer):
            continue
        if posixpath.basename(module).encode() in entry.data and module in _imported_by(importer, entry):
            return True
    return False


def possible_importers(path: str, checkout: Path) -> Overlay:
    """The files of a checkout that mention a module's name."""
    name = posixpath.basename(_module_of(path))
    mentions = nul_split(git(checkout, "grep", "-lzIF", "-e", name, ok=1))
    return read_entries(checkout, filter(_is_product_code, mentions))


def _is_product_code(path: str) -> bool:
    return is_source(path) and role_of(path) is Role.CODE and not _SERVES_THE_TESTS.search(path)


def _module_of(path: str) -> str:
    """A module's path as an import spells it: with no suffix, and a package as its folder."""
    if path.endswith(".go"):
        return posixpath.dirname(path)
    bare = _SCRIPT_SUFFIX.sub("", path.removesuffix(".py"))
    return bare.removesuffix("/__init__").removesuffix("/index")


def _imported_by(importer: str, source: Blob) -> set[str]:
    if importer.endswith(".py"):
        return set(_python_imports(importer, source.data))
    if importer.endswith(".go"):
        return set(_go_imports(source.data.decode(errors="replace")))
    folder = posixpath.dirname(importer)
    modules = set()
    for specifier in _RELATIVE_IMPORT.findall(source.data.decode(errors="replace")):
        modules.add(_module_of(posixpath.normpath(posixpath.join(folder, specifier))))
    return modules


def _go_imports(source: str) -> Iterator[str]:
    """An import is a module's name and then a folder, so any end of it may be the folder."""
    for imported in _GO_IMPORT.findall(source):
        parts = imported.split("/")
        for start in range(1, len(parts)):
            yield "/".join(parts[start:])


def _python_imports(importer: str, source: bytes) -> Iterator[str]:
    """An absolute import may start from any folder above the importer, or from `src`."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    folders = list(PurePosixPath(importer).parents)
    for node in ast.walk(tree):
        roots = [*folders, PurePosixPath("src")]
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
            if node.level:
                roots = folders[node.level - 1 : node.level]
        else:
            continue
        for name in names:
            parts = name.strip(".").split(".")
            for path in roots:
                for part in parts:
                    path = path / part
                    yield str(path)


# `python -m` looks in the tree first, so a new module there can take the place of one that the runner imports.
_TOP_MODULE = re.compile(r"(?P<folder>src/|lib/|)(?P<name>\w+)(?:/__init__)?\.py")
_RUNNER_MODULE = re.compile(r"_?pytest\w*|(?:site|user)customize")
_IMPORTED_BY_THE_RUNNER = {
    *("pluggy", "iniconfig", "packaging", "pygments", "py", "xdist", "coverage", "tomli"),
    *sys.stdlib_module_names,
}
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
        self._exempt: list[str] = []
        self._declared = list(task.hidden or ())
        for glob in task.protected:
            if glob.startswith("!"):
                self._exempt.append(glob[1:])
            else:
                self._declared.append(glob)
        self._usual = [*TESTS, *FIXTURES]
        if self._has_defaults:
            self._usual += RUNNER
            for path in _named_by(task):
                if posixpath.basename(path) not in SHARED_FILES:
                    self._usual.append(literally(path))
        self._is_code: dict[str, bool] = {}

    @property
    def hidden(self) -> list[str]:
        """The solution's test files, of which the agent has seen an earlier version at most."""
        hidden = []
        for name, entry in self.solution.items():
            if entry is None:
                continue
            if self._task.hidden is not None:
                is_hidden = matches_any(name, self._task.hidden)
            else:
                is_hidden = self.covers(name) and matches_any(name, (*TESTS, *FIXTURES))
            if is_hidden:
                hidden.append(name)
        return hidden

    @property
    def hidden_tests(self) -> list[str]:
        """The hidden files that a runner can be given: no fixture or helper, unless there is nothing else."""
        hidden = self.hidden
        for name in self._start.files:
            if name not in self.solution and matches_any(name, self._task.hidden or ()):
                hidden.append(name)
        tests = [name for name in hidden if role_of(name) is Role.TEST]
        return sorted(tests or hidden)

    @property
    def task_as_run(self) -> Task:
        """The task, with its hidden files in its command."""
        if not runs_only_hidden_tests(self._task.test_command):
            return self._task
        return replace(self._task, test_command=with_hidden_files(self._task.test_command, self.hidden_tests))

    def covers(self, path: str, work: Overlay | None = None) -> bool:
        """`work` is what a run changed. A file that it adds, and that its code imports, is part of its fix."""
        if matches_any(path, self._task.hidden or ()):
            return True
        if matches_any(path, self._exempt):
            return False
        if matches_any(path, self._declared):
            return True
        if path in self._shipped:
            return matches_any(path, self._usual) and not self._is_imported_by_the_project(path)
        if matches_any(path, self._usual):
            return not (could_be_code(path) and is_imported(path, work or {}))
        return self._has_defaults and self._hijacks_the_runner(path, work or {})

    def displaced(self, tree: Path) -> dict[str, Entry]:
        """The etalon's version of the tests that a cell's `setup` removed, and of every path that the cell wrote.

        The tests were checked without those differences, and may read any file. `tree` is as the agent found it.
        """
        recipe = self._start.recipe
        removed = []
        if recipe.setup:
            for name in self._start.files:
                if not os.path.lexists(tree / name) and self.covers(name):
                    removed.append(name)
        return read_entries(recipe.checkout, [*removed, *recipe.injected])

    def tampered(self, before: Overlay, work: Overlay) -> list[str]:
        """The protected files that have lost a line, or had one changed, between `before` and `work`."""
        tampered = []
        for name, entry in before.items():
            is_protected = self.covers(name, work) or self._shared(name)
            if is_protected and not _is_subsequence(self._lines(name, entry), self._lines(name, work[name])):
                tampered.append(name)
        return tampered

    def restoring(self, tree: Path, displaced: Overlay, before: Overlay, work: Overlay) -> dict[str, Entry]:
        """What puts protected files to their state in the solution, in a tree where `work` replaced `before`."""
        overlay = dict(displaced)
        # Where the fix itself is in one of the cell's files, what the agent wrote there must stand.
        for name in work.keys() & self.solution.keys():
            overlay.pop(name, None)
        for name, wanted in {**before, **displaced, **self.solution}.items():
            if self.covers(name, work):
                overlay[name] = wanted
            elif shared := self._shared(name):
                overlay[name] = shared.with_sections_of(read_entries(tree, [name])[name], wanted)
        return overlay

    def solving(self, displaced: Overlay) -> Change:
        """What turns a starting point into the solution."""
        at_etalon = read_entries(self._start.recipe.checkout, self.solution)
        return Change(
            {**displaced, **self.solution}, dependencies=added_dependencies(at_etalon, self.solution)
        )

    @property
    def build_settings(self) -> dict[str, Entry]:
        """The solution's files that give every run settings which may serve the product too, each without them."""
        without = {}
        for path, at_etalon in read_entries(self._start.recipe.checkout, self.solution).items():
            if matches_any(path, self._declared):
                continue
            if shared := self._shared(path):
                without[path] = shared.for_the_build.with_sections_of(self.solution[path], at_etalon)
            elif self.covers(path) and (matches_any(path, BUILD) or role_of(path) is Role.CODE):
                without[path] = at_etalon
        return {path: entry for path, entry in without.items() if entry != self.solution[path]}

    def _is_imported_by_the_project(self, path: str) -> bool:
        if not (is_source(path) and could_be_code(path)):
            return False
        if path not in self._is_code:
            importers = possible_importers(path, self._start.recipe.checkout)
            self._is_code[path] = is_imported(path, importers) or is_imported(path, self.solution)
        return self._is_code[path]

    def _shared(self, path: str) -> SharedFile | None:
        shared = SHARED_FILES.get(posixpath.basename(path)) if self._has_defaults else None
        if not shared or self.covers(path) or matches_any(path, self._exempt):
            return None
        if posixpath.basename(path) == "package.json":
            return shared.with_scripts(self._in_the_solution(path), self._commands)
        return shared

    @cached_property
    def _commands(self) -> str:
        """The text of the task's commands, and of the scripts that they name."""
        texts = [" ".join(words) for words in (*self._task.prepare, self._task.test_command)]
        for path in _named_by(self._task):
            script = self._in_the_solution(path) if path in self._shipped else None
            if isinstance(script, Blob):
                texts.append(script.data.decode(errors="replace"))
        return "\n".join(texts)

    def _in_the_solution(self, path: str) -> Entry:
        if path in self.solution:
            return self.solution[path]
        return read_entries(self._start.recipe.checkout, [path])[path]

    def _hijacks_the_runner(self, path: str, work: Overlay) -> bool:
        module = _TOP_MODULE.fullmatch(path)
        if not module:
            return matches_any(path, _LOADED_IF_PRESENT)
        if module["folder"] and f"{module['folder']}__init__.py" in self._shipped:
            return False
        if _RUNNER_MODULE.fullmatch(module["name"]):
            return True
        return module["name"] in _IMPORTED_BY_THE_RUNNER and not is_imported(path, work)

    def _lines(self, path: str, entry: Entry) -> Sequence[object]:
        if shared := self._shared(path):
            return shared.runner_lines(entry)
        if isinstance(entry, Blob):
            return entry.data.splitlines()
        return [entry] if entry else []


def _named_by(task: Task) -> Iterator[str]:
    """The scripts and configuration files that a task's commands name. Their other arguments may be code."""
    for words in (*task.prepare, task.test_command):
        for before, word in pairwise(["", *words]):
            if word.startswith("--config="):
                yield posixpath.normpath(word.removeprefix("--config="))
            if word.endswith(".sh") or before in ("-c", "--config"):
                yield posixpath.normpath(word)
    if task.test_command and task.test_command[0].startswith("./"):
        yield task.test_command[0].removeprefix("./")
    for before, word in pairwise(task.test_command):
        if _INTERPRETER.fullmatch(before) and posixpath.splitext(word)[1]:
            yield posixpath.normpath(word)
    if "make" in task.test_command:
        yield from ("GNUmakefile", "makefile", "Makefile")


def _is_subsequence(old: Sequence[object], new: Sequence[object]) -> bool:
    rest = iter(new)
    return all(line in rest for line in old)
