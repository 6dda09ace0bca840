"""What makes a prompt unfair: it says too little, gives the answer, or leaves out a name that the tests need."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from trysquare.experiment.mining.candidates import Candidate
from trysquare.text import count, first_few, one_line, printable
from trysquare.workspace.commits import FileDiff, words_at

_FEWEST_WORDS = 8
_SHORTEST_QUOTE = 12
_NAMES_SHOWN = 8
_NAMES_SEARCHED = 500
_NAME = re.compile(r"\b[A-Za-z_]\w{2,}")
_COMMENT = re.compile(r'(?s:""".*?""")|^[ \t]*(#|//|/\*|\* ).*| (# |//).*', re.M)
# What a test binds itself: a variable, or a parameter of its function.
_BINDING = re.compile(
    r"^\s*(?:const |let |var )?([\w, ]+) :?= |\bfor ([\w, ]+) (?:in|of) |def \w+\(([^)]*)", re.M
)
_DECLARATION = re.compile(
    r"\s*(export |pub |async )*(def|class|func|function|fn|type|interface)\b[^{]*[:{]\s*$"
)
_LIKE_CODE = re.compile(r"\w\(|[=<>+*/\[]|^\s*(return|raise|throw) ")


def flags_of(candidate: Candidate, prompt: str) -> list[str]:
    flags = []
    if (words := len(prompt.split())) < _FEWEST_WORDS:
        flags.append(f"the prompt is thin: {count(words, 'word')}")
    if quoted := next(_quoted_lines(candidate, prompt), None):
        flags.append(f"the prompt quotes the fix: {printable(one_line(quoted, 60))}")
    if unsaid := sorted(new_names(candidate) - _names([prompt])):
        flags.append(f"the prompt lacks new names that the tests use: {first_few(unsaid, _NAMES_SHOWN)}")
    return flags


def new_names(candidate: Candidate) -> set[str]:
    """Names that the fix brings and its tests use. An agent cannot find them anywhere at the etalon."""
    modules = [PurePosixPath(each.path).stem for each in candidate.fix if each.is_new]
    tests = "\n".join(_new_code(candidate.tests))
    used = _names([tests]) - _names(" ".join(groups) for groups in _BINDING.findall(tests))
    searched = sorted(used & _names([*_new_code(candidate.fix), *modules]))[:_NAMES_SEARCHED]
    return set(searched) - words_at(candidate.repository, candidate.etalon, searched)


def _quoted_lines(candidate: Candidate, prompt: str) -> Iterator[str]:
    """A signature is no quote: the tests need it. Nor is a line that they hold too, such as an example."""
    known = [line for each in candidate.fix for line in each.removed] + _new_code(candidate.tests)
    fair, said = {_squeezed(line) for line in known}, _squeezed(prompt)
    for line in _new_code(candidate.fix):
        code = _squeezed(line)
        gives_something_away = _LIKE_CODE.search(line) and not _DECLARATION.match(line) and code not in fair
        if gives_something_away and len(code) >= _SHORTEST_QUOTE and code in said:
            yield line


def _new_code(diffs: Iterable[FileDiff]) -> list[str]:
    return [line for each in diffs for line in _COMMENT.sub("", "\n".join(each.added)).split("\n")]


def _names(lines: Iterable[str]) -> set[str]:
    return {name for line in lines for name in _NAME.findall(line)}


def _squeezed(text: str) -> str:
    return "".join(text.split()).rstrip(";,:{")
