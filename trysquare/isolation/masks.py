"""The mounts that keep a path out of a sandbox, when it lies inside a folder that the sandbox shows."""

import os
from collections.abc import Iterable
from pathlib import Path

# The null device cannot be opened where bwrap binds it, and Yarn 1 stops at an `npmrc` that it cannot read.
_EMPTY_FILE = Path(__file__).with_name("empty")


def masks(hidden: Iterable[str], shown: Iterable[str]) -> dict[str, list[str]]:
    """bwrap's words for each place where a hidden path would be seen, which may be through a link."""
    real_place = {name: Path(name).resolve() for name in shown}
    found = {}
    for path in (Path(name) for name in hidden if os.path.exists(name)):
        cover = ["--tmpfs"] if path.is_dir() else ["--ro-bind", str(_EMPTY_FILE)]
        for name, real in real_place.items():
            if path.is_relative_to(real):
                seen_at = str(name / path.relative_to(real))
                found[seen_at] = [*cover, seen_at]
    return found
