"""The programs that this machine gives runs, and the copies of the project that may lie among them."""

import json
import os
import re
import site
import tomllib
from contextlib import suppress
from functools import cache
from pathlib import Path

from trysquare.execution.workload import Workload
from trysquare.isolation.toolchain import Toolchain, find_toolchain
from trysquare.workspace.git import GitError
from trysquare.workspace.repository import Repository
from trysquare.workspace.start import StartingPoint

_TOP_PACKAGE = re.compile(r"(?:src/|lib/)?(\w+)/__init__\.py")
_TOP_MODULE = re.compile(r"(?:src/)?(\w+\.py)")


def toolchain_for(workload: Workload, workdir: Path) -> Toolchain:
    """Each machine surveys its own PATH."""
    if not workload.toolchain:
        return Toolchain()
    commits = sorted({arm.settings.commit for arm in workload.arms.values()} - {""})
    names = {name for project in workload.projects for name in _package_names(project)}
    home = Path.home().resolve()

    @cache
    def is_project(path: Path) -> bool:
        if home.is_relative_to(path):
            return False
        if path in (workdir, *workload.projects) or _is_clone(path, commits):
            return True
        if names & _package_names(path):  # A shallow clone or an unpacked release has none of the commits.
            return True
        return is_project(path.parent)

    return find_toolchain(os.environ, is_project)


def _is_clone(folder: Path, commits: list[str]) -> bool:
    """Whether it is the root of a work tree that has one of these commits."""
    if commits and os.path.exists(folder / ".git"):
        with suppress(GitError):
            return bool(Repository(folder).text("rev-list", "--no-walk", "--ignore-missing", *commits))
    return False


def _package_names(folder: Path) -> set[tuple[str, str]]:
    """What the manifests at its top call it, each after the manifest's name."""
    names = set()
    for manifest, table in (("pyproject.toml", "project"), ("Cargo.toml", "package")):
        with suppress(OSError, ValueError, TypeError, KeyError):
            names.add((manifest, str(tomllib.loads((folder / manifest).read_text("utf-8"))[table]["name"])))
    if name := _npm_name(folder):
        names.add(("package.json", name))
    return names


def installed_releases(start: StartingPoint, toolchain: Toolchain) -> list[Path]:
    """The installed packages that are named like the project's own, as click is in trysquare's environment."""
    modules = [found[1] for found in map(_TOP_PACKAGE.fullmatch, start.files) if found]
    paths = []
    for place in (*site.getsitepackages(), *toolchain.python_packages):
        paths += [Path(place, module) for module in modules]
    files = [found[1] for found in map(_TOP_MODULE.fullmatch, start.files) if found]
    for place in toolchain.python_packages:
        for name in files:
            paths += [Path(place, name), *Path(place, "__pycache__").glob(f"{Path(name).stem}.*.pyc")]
    if name := _npm_name(start.recipe.checkout):
        paths += [Path(place, name) for place in toolchain.node_packages]
    return [path.resolve() for path in paths if os.path.exists(path)]


def _npm_name(checkout: Path) -> str | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        name = json.loads((checkout / "package.json").read_bytes())["name"]
        if re.fullmatch(r"(@[\w.-]+/)?\w[\w.-]*", name):
            return str(name)
    return None
