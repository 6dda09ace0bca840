"""The one matcher of globs against a repository's paths. pathspec translates them."""

import fnmatch
import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache


class Dialect(Enum):
    """How a glob is read. The last two were released before the first, and keep their meaning."""

    GITIGNORE = auto()
    """A bare name matches at any depth, and a folder stands for all that is in it."""
    FILES_ONLY = auto()
    """For `Assay.sources_at_etalon`: the glob must match the file, and not only a folder above it."""
    FNMATCH = auto()
    """For `artefacts`: the glob matches one name in the path, or all of it, and `*` then crosses folders."""


# No path holds a NUL, so it can mark where a path ends.
_NUL = "\0"
_TOKEN = re.compile(r"\*\*/?|\[!?[^]/!][^]/]*\]|.", re.DOTALL)
_NAME_TOKEN = re.compile(r"\[!?+\]?+[^]/]*\]|.", re.DOTALL)


def matches_any(path: str, globs: Iterable[str], dialect: Dialect = Dialect.GITIGNORE) -> bool:
    if dialect is Dialect.FNMATCH:
        names = [path, *path.split("/")]
        return any(fnmatch.filter(names, glob.rstrip("/")) for glob in globs)
    if dialect is Dialect.FILES_ONLY:
        path += _NUL
    return bool(_compiled(tuple(globs), dialect).match(path))


def literally(path: str) -> str:
    """The glob that matches this path alone."""
    return "/" + re.sub(r"[*?[]", r"[\g<0>]", path)


def is_glob(text: str) -> bool:
    """A range that runs backwards, as in `[z-a]`, is the one mistake that a glob can hold."""
    try:
        _translate(text, Dialect.GITIGNORE)
    except re.error:
        return False
    return True


@lru_cache(maxsize=256)
def _compiled(globs: tuple[str, ...], dialect: Dialect) -> re.Pattern[str]:
    """One expression for all the globs, since a list of a hundred is asked about every file of a tree."""
    expressions = []
    for glob in globs:
        try:
            expressions += _translate(glob, dialect)
        except re.error:  # Where no `is_glob` refuses it, a backward range matches nothing.
            continue
    return re.compile("|".join(expressions) or "(?!)", re.DOTALL)


def _translate(glob: str, dialect: Dialect) -> list[str]:
    # Imported here, since a validator that asks only for `artefacts` would otherwise wait for it on each run.
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    expressions = []
    for line in _gitignore_lines(glob, dialect):
        regex = GitIgnoreSpecPattern(line).regex
        if regex:
            # pathspec's expressions are for searching, and all use one name for a group.
            expression = re.sub(r"\(\?P<\w+>", "(?:", regex.pattern)
            if dialect is Dialect.FILES_ONLY:
                expression = re.sub(r"\[\^(?!/\])", "(?!/)[^", expression)  # `[!a]` is no slash either.
            expressions.append(expression if expression.startswith("^") else f".*{expression}")
    return expressions


def _gitignore_lines(glob: str, dialect: Dialect) -> list[str]:
    """The lines of a `.gitignore` that together mean what the glob means."""
    start = "/" if "/" in glob.rstrip("/") else "/**/"
    if dialect is Dialect.GITIGNORE:
        end = "/*" if glob.endswith("/") else ""
        body = glob.removeprefix("./").strip("/")
        return [start + each + end for each in _expanded(body)] if body else []
    names = glob.removeprefix("./").split("/")
    if names[-1] == "**":
        names.append("*")
    return [start + "/".join(_escaped_name(name) for name in names) + _NUL]


def _expanded(glob: str) -> list[str]:
    """Git takes the `**` of `src/**.py` for `*`. Here it crosses folders, which takes a second line."""
    lines = [""]
    for token in _TOKEN.findall(glob):
        longer = []
        for line in lines:
            if token == "**":
                longer += [f"{line}*", f"{line}*/**/*"]
            elif token == "**/" and line[-1:] not in ("", "/"):
                longer += [line, f"{line}*/**/"]
            else:
                longer.append(line + _escaped(token))
        lines = longer
    return lines


def _escaped_name(name: str) -> str:
    return "".join(_escaped(token) for token in _NAME_TOKEN.findall(name))


def _escaped(token: str) -> str:
    """A `.gitignore` gives a meaning to a few characters that have none in these globs."""
    if token in ("\\", "["):
        return f"\\{token}"
    if token.isspace():
        return f"[{token}]"
    if token.startswith(("[^", "[[")):
        return f"[{_NUL}{token[1:]}"
    return token
