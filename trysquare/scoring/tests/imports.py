"""Telling code that is only named like a test from a test: the project's own code imports it."""

import ast
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from trysquare.scenario.arm import Blob
from trysquare.scenario.test_paths import Role, role_of
from trysquare.workspace.git import git, nul_split
from trysquare.workspace.overlay import Overlay, read_entries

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
    specifiers = _RELATIVE_IMPORT.findall(source.data.decode(errors="replace"))
    return {_module_of(posixpath.normpath(posixpath.join(folder, each))) for each in specifiers}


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
            for depth in range(1, len(parts) + 1):
                yield from (str(root.joinpath(*parts[:depth])) for root in roots)
