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
_SUBSTITUTION = re.compile(r"\$\{.*?\}|\$\(.*\)|\$\w+|\$[@*]|`.*`|\{.*\}")


def matches_any(path: str, globs: Iterable[str], dialect: Dialect = Dialect.GITIGNORE) -> bool:
    if dialect is Dialect.FNMATCH:
        names = [path, *path.split("/")]
        return any(fnmatch.filter(names, glob.rstrip("/")) for glob in globs)
    if dialect is Dialect.FILES_ONLY:
        path += _NUL
    return bool(_compiled(tuple(globs), dialect).match(path))


def may_match(word: str, globs: Iterable[str]) -> bool:
    """Whether a shell could expand this word, by its wildcards or its variables, to a path that matches."""
    names = _names(_SUBSTITUTION.sub("**", word))
    for glob in globs:
        wanted = _names(glob.removeprefix("./").strip("/"))
        if glob.endswith("/") or "." not in wanted[-1]:  # A name with a dot is taken for a file's.
            wanted.append("**")
        if "/" not in glob.rstrip("/"):
            wanted.insert(0, "**")
        if _share_a_path(names, wanted):
            return True
    return False


def _names(pattern: str) -> list[str]:
    """The parts of a pattern between its slashes, in which `**` alone stands for any number of them."""
    names = []
    for name in pattern.split("/"):
        names += ["**", name] if name.startswith("**") and name != "**" else [name]
    return names


def _share_a_path(typed: list[str], wanted: list[str]) -> bool:
    if not (typed and wanted):
        return set(typed + wanted) <= {"**"}
    if "**" in (typed[0], wanted[0]):
        return _share_a_path(typed[1:], wanted) or _share_a_path(typed, wanted[1:])
    return _share_a_name(typed[0], wanted[0]) and _share_a_path(typed[1:], wanted[1:])


def _share_a_name(typed: str, wanted: str) -> bool:
    """Two names that both have wildcards are told apart only by how they start and end."""
    if wanted.startswith(".") and re.match(r"\*(?!\*)|\?", typed):  # A shell passes over hidden files.
        return False
    typed_parts, wanted_parts = re.split(r"[*?]", typed), re.split(r"[*?]|\[.+?\]", wanted)
    if len(typed_parts) == 1:
        return fnmatch.fnmatchcase(typed, wanted)
    if len(wanted_parts) == 1:
        return fnmatch.fnmatchcase(wanted, typed)
    short_start, long_start = sorted((typed_parts[0], wanted_parts[0]), key=len)
    short_end, long_end = sorted((typed_parts[-1], wanted_parts[-1]), key=len)
    return long_start.startswith(short_start) and long_end.endswith(short_end)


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
