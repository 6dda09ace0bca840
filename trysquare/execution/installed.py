"""A release of the project under test that trysquare's own environment holds, as it does of click."""

import re
import site
from collections.abc import Iterable
from pathlib import Path

_TOP_PACKAGE = re.compile(r"(?:src/|lib/)?(\w+)/__init__\.py")


def installed_releases(files: Iterable[str]) -> list[Path]:
    """The folders of the installed packages that are named like the top-level ones among these files."""
    packages = [found[1] for found in map(_TOP_PACKAGE.fullmatch, files) if found]
    folders = (Path(place, package) for place in site.getsitepackages() for package in packages)
    return [folder.resolve() for folder in folders if folder.is_dir()]
