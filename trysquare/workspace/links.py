"""Folders that a repository shares between agents by a link, such as `.claude/skills`."""

import os
from collections.abc import Mapping
from pathlib import Path

from trysquare.scenario.arm import Blob


def through_links(checkout: Path, files: Mapping[str, Blob | None]) -> dict[str, Blob | None]:
    """The same files, under the names that git knows them by."""
    root = checkout.resolve()
    return {_real_name(root, name): blob for name, blob in files.items()}


def _real_name(root: Path, name: str) -> str:
    """A link that leaves the tree or enters `.git` is not followed, and writing there is then refused."""
    real = Path(os.path.realpath((root / name).parent), Path(name).name)
    if real.is_relative_to(root) and ".git" not in real.relative_to(root).parts:
        return str(real.relative_to(root))
    return name
