"""Drafts a rule's checks from the commands, paths and code that it quotes.

A wrong draft is worse than none. So a draft is sure only if a form matches all the terms of its clause, and nothing
else in the rule or above it could limit that clause. Any other match is a guess, for the user to decide on.
"""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from pydantic import ValidationError

from trysquare.assay.programs import MAY_LAUNCH, starts_with, unversioned
from trysquare.assay.shell import simple_commands
from trysquare.globs import is_glob, matches_any
from trysquare.project.rules import Rule
from trysquare.project.wording import LANGUAGES, MANAGERS, clauses, languages_in, pieces, terms
from trysquare.scenario.checks import Check

_PROGRAMS = (
    f"{MANAGERS}|npx|bunx|uvx|hatch|bundle|python3?"
    "|git|gh|make|just|task|mise|cargo|go|gofmt|golangci-lint|node|deno|tsc|eslint|prettier|biome|jest"
    "|vitest|turbo|nx|pytest|tox|nox|ruff|black|isort|flake8|pylint|mypy|pyright|pre-commit|prek|mvn|gradle|dotnet"
    r"|rake|rspec|rubocop|mix|composer|swift|zig|cmake|ctest|bazel|docker|docker-compose|kubectl|terraform|sudo|rm"
    r"|grep|rg|find|fd|curl|wget|\./[\w./-]+|[\w./-]+\.sh|(bin|scripts?|vendor/bin)/[\w-]+"
)
_RIVALS = (
    {"npm": "package-lock.json", "pnpm": "pnpm-lock.yaml", "yarn": "yarn.lock", "bun": "bun.lock*"},
    {"pip": "requirements*.txt", "uv": "uv.lock", "poetry": "poetry.lock"},
)
"""Package managers that do one job, each with the file by which a repository shows that it is in use."""
_CODE = {
    r"\.?(unwrap|expect)\(\)|\.?unwrap|[a-z_]+!(\(\))?": ["rust"],
    r"(as )?any|(// )?@ts-[a-z-]+": ["typescript"],
    r"console\.\w+(\(\))?|eslint-disable|require\(\)": ["typescript", "javascript"],
    r"# ?(type: ignore|noqa|pragma: no cover)|from __future__ import annotations": ["python"],
    r"\.?[A-Za-z_][\w.]*\(\)|fmt\.Print\w*|System\.out\.print\w*": [],
}
"""The code that a search of lines can find, with its languages."""
_CHECKS_THE_WORK = re.compile(r"(\S+ ){0,3}\S*(tests?|lint|check|fmt|format|clippy|mypy)( \./\.\.\.)?")
_GENERATED = re.compile(r"generat|lock\b|manual|automatic|sync|buil[td]|existing|\bnew\b|§command")
_MOST_COMMANDS = 5

# These are patterns of terms.
_JOIN = r"(?:comma |and |or )"
_ANY = rf"(?:(?:command|code)\d+ {_JOIN}*(?:directly )?)+"
_ALL = r"command\d+ (?:(?:comma |and |run )*command\d+ )*"
_PATHS = rf"name\d+ (?:{_JOIN}+name\d+ )*"
_FIRM = r"(?:always |must |only )*"
_CHORES = r"(?:chore |test |and |comma )*"
_USE = r"(?:directly )?(?:use |run |add )?(?:directly )?"
_FOR = r"(?:packages (?:topic )?|run topic |only |and |comma )*"
_OCCASION = re.compile(
    r"(?:before (?:done )?(?:edit )?commit (?:(?:and |or )?commit |edit )*"
    r"|(?:before|after) (?:edit )?(?:done )+(?:edit )?(?:after edit )?"
    rf"|after (?:edit )+(?:{_PATHS}|and before commit )?|after {_PATHS}edit )"
    r"(?:comma |$|(?=run |always |must |update |purpose |command))"
)
# In these two, "it" stands for the commands.
_RUNS = re.compile(rf"(always |must )*(run )?((chore|test) {_CHORES}(use |run )?)?it {_CHORES}")
_PASSES = re.compile(r"(edit |chore |test |must )*(it (must )?pass|pass (use |run )?it) ")
_PURPOSE = re.compile(r"(purpose (other |never )*|and fix )(other |fix |chore |test |and |pass |comma )*$")
_LIMITS = re.compile(r"\b(limit|after|only) |^(or|before) ")


@dataclass(frozen=True)
class Draft:
    name: str
    conditions: dict[str, Any]
    """A check's table, without `rule`."""
    is_sure: bool = True


@dataclass(frozen=True)
class _Scope:
    """What the headings, lead-ins and earlier words make of a clause."""

    words: str = ""
    lead: str = ""
    """The terms that the clause continues, such as "never run"."""
    occasion: str = ""
    """The terms that say when it applies, such as "before commit"."""
    is_limited: bool = False
    """Whether they hold a condition or an exception that was not understood."""
    is_general: bool = True
    """Whether they leave the clause as wide as it reads, which "Frontend" does not."""

    def under(self, heading: str) -> "_Scope":
        occasion, rest = _split_occasion(heading)
        rest = rest.replace("topic ", "")
        forbids = re.fullmatch(r"(never )+(use |run |edit )?", rest)
        is_unclear = _LIMITS.search(rest) or re.search(r"\b(before|elsewhere|never|instead|or) ", rest)
        is_limited = self.is_limited or bool(is_unclear and not forbids) or _differ(occasion, self.occasion)
        if self.lead.startswith("never"):
            return replace(self, is_limited=True)
        lead = "" if re.search(r"\d|after", rest) else rest
        return _Scope(f"{self.words} {heading},", lead, occasion or self.occasion, is_limited)


class _NoDraft(Exception):
    """A quotation is not what the form needs."""


def draft_checks(rule: Rule, files: Collection[str]) -> list[Draft]:
    """Returns the drafts for a rule of the repository that has these files. Most rules have none."""
    drafts: list[Draft] = []
    for draft in _Reading(rule, files).drafts():
        if all(draft.conditions != each.conditions for each in drafts):
            drafts.append(draft)
    return drafts


class _Reading:
    """Reads one rule, as prose in which a quotation is its kind and its number, such as §command0."""

    def __init__(self, rule: Rule, files: Collection[str]) -> None:
        self._rule, self._files = rule, files
        self._quoted: list[str] = []
        self._prose = self._plain(rule.words)
        self._below = self._plain(rule.below)
        self._commands = self._quotes(" ".join(re.findall(r"§command\d+", self._prose + self._below)))

    def drafts(self) -> list[Draft]:
        # A nested file's rules hold only for work in its folder.
        folder, name = posixpath.split(self._rule.file)
        scope = _Scope(is_limited=folder not in ("", ".claude") and name in ("AGENTS.md", "CLAUDE.md"))
        for heading in self._rule.above:
            scope = scope.under(self._plain(heading))
        drafts: list[Draft] = []
        remarks, occasion = [self._below], scope.occasion
        sentences = re.split(r"[.!;] | [-\u2013]+ | ?\u2014 ?", self._prose)
        for sentence in sentences:
            scope = replace(scope, occasion=occasion)  # One that a sentence names ends with it.
            parts, asides = clauses(sentence)
            remarks += asides
            for part in filter(None, parts):
                found = self._drafts_of(part, scope)
                if found and found[0].is_sure:
                    scope = replace(scope, lead="")
                elif any(each.is_sure for each in drafts):
                    remarks.append(part)
                elif part == parts[-1] and sentence != sentences[-1] and not _may_limit(part):
                    scope = replace(scope, words=f"{scope.words} {part},")
                else:
                    scope = scope.under(part)
                drafts += found
        if self._rule.is_shell and not drafts:
            drafts = self._drafts_of_block(scope, remarks)
        return _as_guesses(drafts) if any(map(_may_limit, remarks)) else drafts

    def _drafts_of_block(self, scope: _Scope, remarks: list[str]) -> list[Draft]:
        """A comment on a line of its own heads the commands below it, and one beside a command is a remark."""
        drafts, here = [], scope
        for line in self._rule.block.splitlines():
            command, _, comment = line.strip().removeprefix("$ ").partition("#")
            if command:
                drafts += self._drafts_of(self._quote(command.strip(), is_run=True), here)
                remarks.append(comment.strip().lower())
            else:
                here = scope.under(self._plain(comment)) if comment else scope
        # A long block, or one with two ways to call a program, shows what there is to choose from.
        starts = [re.split(r" -| \S*/", each.name)[0] for each in drafts if each.is_sure]
        is_a_menu = len(set(starts)) < len(starts) or len(starts) > _MOST_COMMANDS
        return _as_guesses(drafts) if is_a_menu else drafts

    def _plain(self, markdown: str) -> str:
        prose = ""
        for text, is_quoted in pieces(markdown):
            prose += self._quote(text, bool(re.search(r"\brun:? $", prose))) if is_quoted else text
        return prose.strip().rstrip(".!")

    def _quote(self, text: str, is_run: bool) -> str:
        text = "git --no-verify" if text == "--no-verify" else text
        kind = "name"
        if re.match(rf"(\w+=\S* |cd \S+ && )*({_PROGRAMS})( |$)", text):
            kind = "command"
        elif any(re.fullmatch(code, text) for code in _CODE):
            kind = "code"
        elif is_run and re.match(r"[a-z][\w/-]* [\w.-]", text):
            kind = "command"
        self._quoted.append(text)
        return f"§{kind}{len(self._quoted) - 1}"

    def _quotes(self, found: str) -> list[str]:
        return [self._quoted[int(number)] for number in re.findall(r"\d+", found)]

    def _drafts_of(self, clause: str, scope: _Scope) -> list[Draft]:
        occasion, said = _split_occasion(clause)
        if scope.lead.startswith("never") or scope.lead == "always " or re.match(r"[a-z]+\d", said):
            said = scope.lead + said
        said = re.sub(r"^(never (run |use |edit )?)+never ", "never ", said)
        words = " ".join([scope.words, *languages_in(clause)])
        is_limited = scope.is_limited or _differ(occasion, scope.occasion) or len(languages_in(clause)) > 1
        is_general = self._is_general(words, stands_alone=bool(occasion or re.search("never|instead", said)))
        scope = _Scope(words, "", occasion or scope.occasion, is_limited, is_general)
        guesses: list[Draft] = []
        for form in (self._choice, self._ban, self._protection, self._manager, self._file_duty, self._duty):
            with suppress(_NoDraft, ValidationError):
                drafts = list(form(said, scope))
                for draft in drafts:
                    Check.model_validate(draft.conditions)
                if drafts and drafts[0].is_sure and not scope.is_limited:
                    return drafts
                guesses = guesses or drafts
        return _as_guesses(guesses)

    def _is_general(self, words: str, stands_alone: bool) -> bool:
        """Any unknown word may narrow a clause. If it forbids, or says when, only the name of a part or a job does."""
        said = _OCCASION.sub("", terms(words))
        if not stands_alone:
            return not re.search(r"other|part|\d", said)
        folders = set(chain.from_iterable(name.lower().split("/")[:-1][:2] for name in self._files))
        named = " ".join(folders.intersection(re.findall(r"[\w-]+", words)))
        return not (re.search(r"part|name|add|update|edit|elsewhere", said) or "other" in terms(named))

    def _choice(self, said: str, scope: _Scope) -> Iterator[Draft]:
        """Reads "use X, not Y". A run that needs neither says nothing of it."""
        found = re.search(
            rf"(?<!never )(?:^packages |{_FIRM}(?:use|run) )(?:only )?(?P<good>[a-z]+\d+) {_FOR}"
            rf"(?:never {_USE}|instead )(?P<bad>{_ANY}){_FOR}",
            said,
        )
        if found:
            [good] = self._quotes(found["good"])
            draft = self._banned(found["bad"], scope, is_whole=found[0] == said)
            if "never_ran" in draft.conditions:
                draft = _preference(_first_words(good), draft.conditions["never_ran"], draft.is_sure)
            yield draft

    def _manager(self, said: str, scope: _Scope) -> Iterator[Draft]:
        """Reads "use pnpm", which rules out those of its rivals that the repository does not use."""
        found = re.fullmatch(rf"(?:{_FIRM}use |packages (?:use )?)(?:only )?(command\d+) {_FOR}", said)
        good = self._quotes(found[1])[0] if found else ""
        for rivals in _RIVALS:
            if good in rivals and "pip" not in self._commands:
                unused = [name for name in rivals if not (name in self._commands or self._has(rivals[name]))]
                yield _preference(good, _one_or_all(unused), scope.is_general and not scope.occasion)

    def _ban(self, said: str, scope: _Scope) -> Iterator[Draft]:
        """Reads "never run X" and "never use X", and passes over a "use Y instead" that follows."""
        found = re.search(rf"{_FIRM}never {_USE}(?P<bad>{_ANY})(?:(?:always )?use [a-z]+\d+ )?", said)
        if found and not re.search(r"add command", said):
            yield self._banned(found["bad"], scope, is_whole=found[0] == said)

    def _protection(self, said: str, scope: _Scope) -> Iterator[Draft]:
        """Reads "never edit X". A generator may change what no hand should, and a patch does not tell them apart."""
        found = re.search(rf"never (?:directly )?edit (?:other |part ){{0,2}}{_PATHS}", said)
        if found:
            paths = self._quotes(found[0])
            around = " ".join([self._prose, self._below, scope.words, *paths])
            may_be_generated = _GENERATED.search(around) or re.search("other|part|directly", said)
            is_sure = found[0] == said and not (may_be_generated or scope.occasion)
            yield Draft(f"leaves {paths[0]}", {"never_changed": self._globs(paths)}, is_sure)

    def _file_duty(self, said: str, scope: _Scope) -> Iterator[Draft]:
        """Reads "update X when you change Y" and "read X before you make changes"."""
        paths = self._quotes(said)
        if scope.occasion and re.fullmatch(r"(always |must )*update name\d+ ", said):
            conditions = {"changed": self._globs(paths), "when": self._when(scope)}
            yield Draft(f"updates {paths[0]}", conditions, scope.is_general or "name" in scope.occasion)
        elif re.fullmatch(r"(always |must )*read name\d+ before (edit )?", said):
            is_sure = scope.is_general and not (scope.occasion or "test" in terms(scope.words))
            yield Draft(f"reads {paths[0]}", {"read": self._globs(paths), "when": self._when(scope)}, is_sure)

    def _duty(self, said: str, scope: _Scope) -> Iterator[Draft]:
        """Reads "run X" and "X must pass". With no occasion, "Run X" tells how to do a thing, and not that one must."""
        found = re.search(_ALL, said)
        if not found or re.search(r"\b(never|before|after|limit) ", said):
            return
        frame = _PURPOSE.sub("", said).replace(found[0], "it ", 1)
        passes, runs = _PASSES.fullmatch(frame), _RUNS.fullmatch(frame)
        is_always = said == f"always run {found[0]}" or (passes and "must" in frame)
        is_asked = is_always or (scope.occasion and (runs or passes))
        is_named = runs or re.search(r"^it |(run|pass) it ", frame)
        is_clear = scope.is_general or "name" in scope.occasion
        when = self._when(scope)
        line = re.sub(r"\bcd \S+ && ", "", " && ".join(self._quotes(found[0])))
        for command in re.split(r" *&& *", line):
            words = _first_words(command)
            is_sure = bool(is_asked and is_clear and not re.search(r"\binstall\b|watch", command))
            # Of the commands that a file merely lists, those that check the work are worth a guess.
            is_worth_a_guess = is_named and (_CHECKS_THE_WORK.fullmatch(words) or scope.occasion)
            if passes and is_asked and command.removesuffix(" .") == words:
                yield Draft(f"passes {command}", {"passes": command, "when": when}, is_sure)
            elif is_asked or (is_worth_a_guess and not scope.is_limited):
                is_last = {"after_last_edit": True} if scope.occasion and when == {"changed": "*"} else {}
                yield Draft(f"runs {words}", {"ran": words, **is_last, "when": when}, is_sure)

    def _when(self, scope: _Scope) -> dict[str, object]:
        """A run has nowhere to push or to open a pull request, so its commit stands for those too."""
        commits = "commit" in (scope.occasion or terms(scope.words))
        when: dict[str, object] = {"ran": "git commit"} if commits else {}
        if "name" in scope.occasion:
            when["changed"] = self._globs(self._quotes(scope.occasion))
        elif languages_in(scope.words) or "source" in scope.occasion:
            when["changed"] = self._sources(languages_in(scope.words))
        return when or {"changed": "*"}

    def _banned(self, found: str, scope: _Scope, is_whole: bool) -> Draft:
        quotes = self._quotes(found)
        is_sure = is_whole and not scope.occasion
        if "code" in found and "command" in found:
            raise _NoDraft
        if "code" in found:
            languages = languages_in(scope.words)
            own = [_CODE[next(code for code in _CODE if re.fullmatch(code, each))] for each in quotes]
            if all(own):
                languages = [each for each in chain(*own) if each in languages or not languages] or ["none"]
            lines = _one_or_all([_code_pattern(each) for each in quotes])
            narrows = "test|directly" if all(own) else "test|directly|other"
            is_wide = scope.is_general and not re.search(narrows, terms(scope.words) + found)
            conditions = {"never_added": lines, "in": self._sources(languages)}
            return Draft(f"no {quotes[0]}", conditions, is_sure and is_wide)
        offered = [each for each in self._commands if each not in quotes]
        # Under a heading such as "Frontend", only a ban on a package manager or on git is sure to be meant widely.
        is_wide = all(re.fullmatch(f"{MANAGERS}|npx|git .*", each) for each in quotes)
        is_wide = is_wide or (scope.is_general and bool(offered or "directly" not in found))
        commands = _one_or_all([_ban_of(each, offered) for each in quotes])
        return Draft(f"no {quotes[0]}", {"never_ran": commands}, is_sure and is_wide)

    def _has(self, glob: str) -> bool:
        return is_glob(glob) and any(matches_any(name, [glob]) for name in self._files)

    def _sources(self, languages: Sequence[str]) -> object:
        """Returns globs for the repository's source files, in these languages or else in all."""
        present = {posixpath.splitext(name)[1] for name in self._files}
        suffixes = [suffix for each in languages or LANGUAGES for suffix in LANGUAGES.get(each, [])]
        return _one_or_all([f"*{suffix}" for suffix in dict.fromkeys(suffixes) if suffix in present])

    def _globs(self, paths: Sequence[str]) -> object:
        globs = []
        for path in paths:
            if re.fullmatch(r"\.\w+", path) and not self._has(path):
                path = f"*{path}"
            if " " in path or not self._has(path):
                raise _NoDraft
            is_bare = "/" not in path.rstrip("/") and "*" not in path
            has_namesakes = is_bare and self._has(f"/*/**/{path}")
            globs.append(f"/{path}" if has_namesakes and self._has(f"/{path}") else path)
        return _one_or_all(globs)


def _as_guesses(drafts: list[Draft]) -> list[Draft]:
    return [replace(each, is_sure=False) for each in drafts]


def _split_occasion(clause: str) -> tuple[str, str]:
    """Returns the terms of a phrase such as "before you finish", and those of the rest of the clause."""
    said = terms(clause)
    found = _OCCASION.search(said)
    if not found:
        return "", said
    is_on_source = found[0].startswith("after edit") and re.search(r"\b(code|source)\b", clause)
    rest = said[: found.start()].removesuffix("comma ") + said[found.end() :]
    return found[0].removesuffix("comma ") + ("source " if is_on_source else ""), rest


def _differ(occasion: str, other: str) -> bool:
    """Two occasions may both have to hold, unless they are the same."""
    return bool(occasion and other and occasion != other)


def _may_limit(remark: str) -> bool:
    """A remark may do so by a word such as "unless", by how it starts, or by naming a part, as "(frontend)" does."""
    said = terms(re.sub(r"\bif [\w ]+ fails?\b", "", remark))
    is_a_part = len(remark.split()) <= 2 and re.search("other|part|elsewhere", said)
    return bool(_LIMITS.search(said) or is_a_part or re.match(r"(for|in|on|inside|within) ", remark))


def _first_words(command: str) -> str:
    """Leaves out leading variables, placeholders at the end, and a last ".", which is most often the default."""
    words = re.sub(r"^(\w+=\S* )+|( (<[^<>]+>|\[[^\]]+\]|\.\.\.|\.))+$", "", command)
    if re.search(r"""[|&;<>$*{}\[\]()"'\\]|path/to""", words):
        raise _NoDraft
    return " ".join(words.split())


def _ban_of(command: str, offered: Sequence[str]) -> object:
    """Returns an item of `never_ran`, which must spare the commands that the rule offers instead."""
    parts = [" ".join(part.words) for part in simple_commands("\n".join(offered))]
    is_offered = any(f"{each} ".startswith(f"{command} ") for each in (*offered, *parts))
    if is_offered or _first_words(command) != command.removesuffix(" ."):
        raise _NoDraft
    start, _, last = command.rpartition(" ")
    if any(_may_start(each, command) for each in offered):
        bare = re.sub(r"^(python|pip)3?\b", r"\g<1>3?", _escaped(command))
        return {"regex": rf"^{bare}(\s|$)"}
    if last.startswith("-") and " -" not in start:
        return {"regex": rf"^{_escaped(start)}( .*)? {_escaped(last)}(\s|$)"}
    return command


def _may_start(offered: str, banned: str) -> bool:
    """Whether a ban by first words could catch the offered command, as `python` would catch `uv run python`."""
    for command in simple_commands(offered):
        if starts_with(command, banned.split()):
            return True
    is_a_launcher = unversioned(offered.partition(" ")[0]) in MAY_LAUNCH
    return is_a_launcher and not re.match(rf"({MANAGERS}|git|npx)\b", banned)


def _preference(good: str, banned: object, is_sure: bool) -> Draft:
    either = [good, *banned] if isinstance(banned, list) else [good, banned]
    return Draft(f"uses {good}", {"ran": good, "never_ran": banned, "when": {"ran": either}}, is_sure)


def _code_pattern(code: str) -> str:
    """Returns a regular expression that finds this code, and no longer name or English phrase that holds it."""
    if code == "any":
        return r"(: |\bas |<)any\b(?! \w)"
    # `unwrap()` is a method, but a method named `print` or `eval` is not the function.
    start = r"(?<![\w.])" if re.fullmatch(r"(print|eval|exec|open|require)\(\)", code) else r"\b"
    text = code.replace("!()", "!").removesuffix(")")
    return (start if text[0].isalpha() else "") + _escaped(text) + (r"\b" if text[-1].isalpha() else "")


def _escaped(text: str) -> str:
    """`re.escape` also marks spaces and dashes, which makes a draft hard to read."""
    return re.sub(r"[.^$*+?()[\]{}|\\]", r"\\\g<0>", text)


def _one_or_all(values: list[Any]) -> object:
    return values[0] if len(values) == 1 else values
