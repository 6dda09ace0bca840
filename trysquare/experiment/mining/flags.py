"""What makes a task unfair, so that a person must act before it is measured."""

import json
import re
from collections.abc import Iterator

from trysquare.experiment.mining.candidates import Candidate
from trysquare.experiment.mining.needs import Needs
from trysquare.experiment.mining.source import without_comments
from trysquare.scenario.solution import Check
from trysquare.text import first_few, one_line, printable

_SHORTEST_QUOTE = 12
_NAMES_SHOWN = 8
_DECLARATION = re.compile(
    r"\s*(export |pub |async )*(def|class|func|function|fn|type|interface)\b[^{]*[:{]\s*$"
)
_LIKE_CODE = re.compile(r"\w\(|[=<>+*/\[]|^\s*(return|raise|throw) ")


def flags_of_prompt(candidate: Candidate, prompt: str, missing: Needs) -> list[str]:
    """A prompt is unfair if it gives the answer, or lacks something that the tests need."""
    flags = []
    quoted = next(_quoted_lines(candidate, prompt), None)
    if quoted:
        flags.append(f"the prompt quotes the fix: {printable(one_line(quoted, 60))}")
    if missing.names or missing.modules:
        names = first_few(sorted({*missing.names, *missing.modules}), _NAMES_SHOWN)
        flags.append(f"the prompt lacks new names that the tests use: {printable(names)}")
    if missing.wordings:
        texts = first_few([f'"{wording.text}"' for wording in missing.wordings])
        flags.append(f"the prompt lacks exact words that the tests expect: {texts}")
    if missing.snapshots:
        paths = printable(first_few(list(missing.snapshots)))
        flags.append(f"the prompt lacks the exact output that these snapshots expect: {paths}")
    return flags


def flags_of_check(check: Check) -> list[str]:
    """A check is too weak if part of a fix could pass it."""
    flags = []
    if check.failing_hidden:
        flags.append(
            f"hidden tests fail on the solution too, so part of a fix may count as solved: "
            f"{first_few(check.failing_hidden)}. Mend `setup` or `test_command` until they pass"
        )
    if check.may_be_code:
        exempt = json.dumps(["{default}", *(f"!{path}" for path in check.may_be_code)], ensure_ascii=False)
        flags.append(
            f"every run is given the solution's {first_few(check.may_be_code)}, which may hold part of "
            f"the fix. If so, set protected = {exempt}"
        )
    return [printable(flag) for flag in flags]


def _quoted_lines(candidate: Candidate, prompt: str) -> Iterator[str]:
    """A signature is no quote: the tests need it. Nor is a line that they hold too, such as an example."""
    fair = {_squeezed(line) for diff in candidate.fix for line in diff.removed}
    fair |= {_squeezed(line) for diff in candidate.tests for line in without_comments(diff.added)}
    said = _squeezed(prompt)
    for diff in candidate.fix:
        for line in without_comments(diff.added):
            code = _squeezed(line)
            if code in fair or _DECLARATION.match(line):
                continue
            if _LIKE_CODE.search(line) and len(code) >= _SHORTEST_QUOTE and code in said:
                yield line


def _squeezed(text: str) -> str:
    return "".join(text.split()).rstrip(";,:{")
