"""Globs over the paths of a repository."""

from collections.abc import Sequence
from fnmatch import fnmatchcase


def matches(path: str, glob: str) -> bool:
    """`*` stays inside one name, and `**` is any number of folders. A bare name matches at any depth."""
    globs = glob.removeprefix("./").split("/") if "/" in glob else ["**", glob]
    return _parts_match(path.split("/"), globs)


def _parts_match(names: Sequence[str], globs: Sequence[str]) -> bool:
    if not names or not globs:
        return not names and not globs
    if globs[0] == "**":
        return len(globs) == 1 or any(_parts_match(names[skip:], globs[1:]) for skip in range(len(names)))
    return fnmatchcase(names[0], globs[0]) and _parts_match(names[1:], globs[1:])
