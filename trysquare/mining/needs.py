"""What a fix makes up and its tests rely on: names, modules and exact words that the etalon does not hold.

A task is flagged as unfair if its prompt lacks these, and a person must then act before it is measured.
"""

import builtins
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import PurePosixPath

from trysquare.mining.candidates import Candidate
from trysquare.mining.source import HOLE, SourceFile, names_in, without_comments
from trysquare.scenario.task import Check
from trysquare.text import first_few, one_line, printable
from trysquare.workspace.repository import FileDiff, content_of, lines_with, words_at

_MOST_COMPARED = 500
_LARGEST_FILE = 500_000
_LONGEST_SHOWN = 200
_LONGEST_COINCIDENCE = 4
"""How many words two unrelated texts may have in a row."""
# `--dry-run` and `app.state` are one word each. So is each character of Chinese or Japanese, which have no spaces.
_LETTERS = r"[^\W\u3040-\u9fff]+"
_WORD = re.compile(rf"{HOLE}|[\u3040-\u9fff]|(?:--)?{_LETTERS}(?:[.-]{_LETTERS})*")
_A_VALUE = r"\S{0,80}(?:\s+\S{1,80}){0,3}?\s*"
"""What may stand between two phrases: a placeholder, or an example."""
_HEADER = re.compile(r"\w+(-\w+)+")
_DOTTED_NAME = re.compile(r"[\w$.]+")
_LONG_LINE = re.compile(r"^(.{500}).+(.{500})$", re.M)
_BUILT_IN = {
    *dir(builtins),
    *("AbortError", "RangeError", "ExperimentalWarning", "name", "message", "cause", "length", "match"),
    *("string", "number", "boolean", "function", "undefined", "symbol", "bigint", "use", "strict"),
    *("utf-8", "utf8", "UTF-8", "latin-1", "encoding", "recursive"),
}
"""What the languages and their runners call things, which a fix and its tests share without agreeing on it."""

Phrase = tuple[str, ...]
"""Words that follow one another."""

_SHORTEST_QUOTE = 12
_NAMES_SHOWN = 8
_DECLARATION = re.compile(
    r"\s*(export |pub |async )*(def|class|func|function|fn|type|interface)\b[^{]*[:{]\s*$"
)
_LIKE_CODE = re.compile(r"\w\(|[=<>+*/\[]|^\s*(return|raise|throw) ")


@dataclass(frozen=True)
class Wording:
    """A text of the tests, and the phrases of its words that come from one text of the fix."""

    text: str
    phrases: tuple[Phrase, ...]

    @property
    def words(self) -> Phrase:
        return sum(self.phrases, ())

    def is_in(self, text: str) -> bool:
        """Punctuation does not count. Nor does case, for a header, or for what a sentence would capitalise."""
        if len(self.phrases) > 1 and self.text in text:
            return True
        pattern = _A_VALUE.join(map(_pattern_of, self.phrases))
        words = " ".join(self.words)
        any_case = re.IGNORECASE if words.islower() or _HEADER.fullmatch(words) else re.NOFLAG
        return bool(re.search(rf"(?<!\w){pattern}(?!\w)", text, re.ASCII | any_case))


@dataclass(frozen=True)
class Needs:
    """What a prompt must say for a correct fix to pass the tests."""

    names: tuple[str, ...]
    modules: dict[str, str]
    """The path of each new file that the tests import, by the name that they import it under."""
    wordings: tuple[Wording, ...]
    snapshots: dict[str, list[str]]
    """The other new lines of each snapshot that the fix spells out, though in words that the etalon has."""

    def missing_from(self, prompt: str) -> "Needs":
        said = names_in(prompt)
        names = tuple(name for name in self.names if name not in said)
        wordings = tuple(wording for wording in self.wordings if not wording.is_in(prompt))
        modules = {}
        for name, path in self.modules.items():
            if not _wording_of(name).is_in(prompt):
                modules[name] = path
        snapshots = {}
        for path, lines in self.snapshots.items():
            if not _holds_all(prompt, lines):
                snapshots[path] = lines
        return Needs(names, modules, wordings, snapshots)

    @property
    def lines(self) -> list[str]:
        """Sentences that give a prompt all but the snapshots, which only a person can describe."""
        lines = []
        for path in self.modules.values():
            lines.append(f"Create `{printable(one_line(path))}`.")
        if self.names:
            names = ", ".join(f"`{name}`" for name in self.names)
            lines.append(f"Use these names: {names}.")
        for wording in self.wordings:
            lines.append(f"Use these exact words: `{wording.text}`")
        return lines


def needs_of(candidate: Candidate) -> Needs:
    tests, fix = _read(candidate, candidate.tests), _read(candidate, candidate.fix)
    names = _new_names(candidate, tests, fix)
    wordings = [each for each in _new_wordings(candidate, tests, fix) if not names.issuperset(each.words)]
    snapshots = _spelled_out_snapshots(tests, fix, wordings)
    return Needs(tuple(sorted(names)), _new_modules(candidate, tests), tuple(wordings), snapshots)


def _new_names(candidate: Candidate, tests: Sequence[SourceFile], fix: Sequence[SourceFile]) -> set[str]:
    defined, options = set[str](), set[str]()
    for file in fix:
        defined |= file.defined
        options |= file.options_taken

    needed = set[str]()
    for test in tests:
        # A string can name a thing too, as the target of a mock does.
        named_in_strings = names_in(" ".join(filter(_DOTTED_NAME.fullmatch, test.new_texts)))
        needed |= (test.used | named_in_strings) & defined
        needed |= test.options_given & options
    for file in (*tests, *fix):
        needed -= names_in(file.before)

    searched = sorted(name for name in needed if not _is_built_in(name))[:_MOST_COMPARED]
    return set(searched) - words_at(candidate.repository, candidate.etalon, searched)


def _new_modules(candidate: Candidate, tests: Sequence[SourceFile]) -> dict[str, str]:
    imports = []
    for test in tests:
        imports += test.imports
    imported = "\n".join(imports)
    modules = {}
    for diff in candidate.fix:
        module = PurePosixPath(diff.path).with_suffix("")
        if module.name in ("__init__", "index"):
            module = module.parent
        if not (diff.is_new and module.name and _wording_of(module.name).is_in(imported)):
            continue
        # The bare name may be a common word, which says nothing of where the file goes.
        with_its_folder = Wording(diff.path, (module.parts[-2:],))
        if not _is_at_etalon(candidate, with_its_folder):
            modules[module.name] = diff.path
    return modules


def _new_wordings(
    candidate: Candidate, tests: Sequence[SourceFile], fix: Sequence[SourceFile]
) -> list[Wording]:
    shared: dict[Phrase, Wording] = {}
    for wording in _shared_wordings(_new_texts(tests), _new_texts(fix)):
        shared.setdefault(wording.words, wording)
    longest_first = sorted(shared.values(), key=lambda each: -len(each.words))

    # A search of the etalon's lines would miss a text that is wrapped over several.
    old_texts = set()
    for file in (*tests, *fix):
        old_texts |= file.old_texts
    new: list[Wording] = []
    for wording in longest_first[:_MOST_COMPARED]:
        is_known = all(map(_is_built_in, wording.words)) or any(map(wording.is_in, old_texts))
        is_listed = any(wording.is_in(longer.text) for longer in new)
        if not (is_known or is_listed or _is_at_etalon(candidate, wording)):
            new.append(wording)
    return new


def _spelled_out_snapshots(
    tests: Iterable[SourceFile], fix: Iterable[SourceFile], listed: Sequence[Wording]
) -> dict[str, list[str]]:
    """A snapshot that changes only in what the code computes is fair, since any correct fix computes the same."""
    words_of_fix = names_in(" ".join(_new_texts(fix)))
    snapshots: dict[str, list[str]] = {}
    for test in tests:
        if not test.is_a_snapshot:
            continue
        for line in test.new_texts:
            if names_in(line) & words_of_fix and not any(wording.is_in(line) for wording in listed):
                snapshots.setdefault(test.path, []).append(line)
    return snapshots


def _shared_wordings(of_tests: Iterable[str], of_fix: Sequence[str]) -> Iterator[Wording]:
    templates = [_parts_of(text) for text in of_fix]
    # A test that ignores case spells its text in lower case.
    in_lower_case = [_parts_of(text.lower()) for text in of_fix]
    for text in of_tests:
        words = _WORD.findall(text)
        for parts in in_lower_case if text.islower() else templates:
            phrases = _phrases_in(words, parts)
            if any(len(word) > 2 or not word.isascii() for word in sum(phrases, ())):
                yield Wording(_shown(text, phrases), phrases)


def _parts_of(template: str) -> list[Phrase]:
    """The words of each part of a text, between the places that are filled in at run time."""
    return [tuple(_WORD.findall(part)) for part in template.split(HOLE)]


def _phrases_in(words: list[str], parts: Iterable[Phrase]) -> tuple[Phrase, ...]:
    """The words of a test's text that each part of a template accounts for, in order."""
    phrases, end = [], 0
    for part in parts:
        if set(part).isdisjoint(words[end:]):
            continue
        match = SequenceMatcher(a=words, b=part, autojunk=False).find_longest_match(alo=end)
        start, stop = match.a, match.a + match.size
        # If one text is the other's source, they never differ where both still have words.
        agree_before = match.b == 0 or start == 0 or words[start - 1] == HOLE
        agree_after = match.b + match.size == len(part) or stop == len(words) or words[stop] == HOLE
        is_enough = match.size > 1 or len(part) == 1 or len(words) == 1
        if (agree_before and agree_after and is_enough) or match.size > _LONGEST_COINCIDENCE:
            phrases.append(tuple(words[start:stop]))
            end = stop
    return tuple(phrases)


def _is_at_etalon(candidate: Candidate, wording: Wording) -> bool:
    return any(map(wording.is_in, lines_with(candidate.repository, candidate.etalon, wording.words)))


def _holds_all(prompt: str, lines: Iterable[str]) -> bool:
    return all(Wording(line, tuple(_parts_of(line))).is_in(prompt) for line in lines)


def _is_built_in(word: str) -> bool:
    return word in _BUILT_IN or (word.startswith("__") and word.endswith("__"))


def _wording_of(word: str) -> Wording:
    return Wording(word, ((word,),))


def _pattern_of(phrase: Phrase) -> str:
    return r"\W*?".join(map(re.escape, phrase))


def _shown(text: str, phrases: Iterable[Phrase]) -> str:
    """A text as a flag quotes it: whole if it is short, and otherwise only those phrases."""
    if len(text) > _LONGEST_SHOWN:
        pieces = []
        for phrase in phrases:
            if found := re.search(_pattern_of(phrase), text):
                pieces.append(found[0])
        text = f" {HOLE} ".join(pieces)
    return printable(text.replace("\t", " "))


def _new_texts(files: Iterable[SourceFile]) -> list[str]:
    """Code comes first, so that a lock file or a snapshot does not crowd it out."""
    texts: list[str] = []
    for file in sorted(files, key=lambda file: (not file.is_code, len(file.content))):
        texts += file.new_texts
        if len(texts) >= _MOST_COMPARED:
            break
    return texts[:_MOST_COMPARED]


def _read(candidate: Candidate, diffs: Iterable[FileDiff]) -> list[SourceFile]:
    files = []
    for diff in diffs:
        content = content_of(candidate.repository, diff.new_blob)
        before = content_of(candidate.repository, diff.old_blob)
        if content and max(len(content), len(before)) <= _LARGEST_FILE:
            # A minified line would take the patterns minutes.
            content, before = _LONG_LINE.sub(r"\1\2", content), _LONG_LINE.sub(r"\1\2", before)
            files.append(SourceFile(diff.path, content, before))
    return files


def flags_of_prompt(candidate: Candidate, prompt: str, missing: Needs) -> list[str]:
    """A prompt is unfair if it gives the answer, or lacks something that the tests need."""
    flags = []
    quoted = _first_quoted_line(candidate, prompt)
    if quoted:
        flags.append(f"the prompt quotes the fix: {printable(one_line(quoted, 60))}")
    if missing.names or missing.modules:
        names = first_few(sorted({*missing.names, *missing.modules}), _NAMES_SHOWN)
        flags.append(f"the prompt lacks new names that the tests use: {printable(names)}")
    if missing.wordings:
        texts = [f'"{wording.text}"' for wording in missing.wordings]
        flags.append(f"the prompt lacks exact words that the tests expect: {first_few(texts)}")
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
        negated = [f"!{path}" for path in check.may_be_code]
        exempt = json.dumps(["{default}", *negated], ensure_ascii=False)
        flags.append(
            f"every run is given the solution's {first_few(check.may_be_code)}, which may hold part of "
            f"the fix. If so, set protected = {exempt}"
        )
    return [printable(flag) for flag in flags]


def _first_quoted_line(candidate: Candidate, prompt: str) -> str | None:
    """A line of the fix that the prompt holds.

    A signature is no quote: the tests need it. Nor is a line that they hold too, such as an example.
    """
    fair_lines: list[str] = []
    for diff in candidate.fix:
        fair_lines += diff.removed
    for diff in candidate.tests:
        fair_lines += without_comments(diff.added)
    fair = {_squeezed(line) for line in fair_lines}
    said = _squeezed(prompt)
    for diff in candidate.fix:
        for line in without_comments(diff.added):
            code = _squeezed(line)
            if code in fair or _DECLARATION.match(line):
                continue
            if _LIKE_CODE.search(line) and len(code) >= _SHORTEST_QUOTE and code in said:
                return line
    return None


def _squeezed(text: str) -> str:
    return "".join(text.split()).rstrip(";,:{")
