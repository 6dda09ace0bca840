"""Drafts a rule's checks from the commands and paths that it quotes.

A wrong draft is worse than none. So a clause gets one only if all its words fit a known form, and nothing else in the
rule or above it could limit that clause.
"""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from markdown_it import MarkdownIt
from pydantic import ValidationError

from trysquare.globs import is_glob, matches_any
from trysquare.project.rules import Rule
from trysquare.scenario.checks import Check

Table = dict[str, Any]

_MANAGERS = "npm|pnpm|yarn|bun|pip|pip3|uv|poetry|conda|pipenv|pdm"
_LAUNCHERS = f"{_MANAGERS}|npx|bunx|uvx|hatch|bundle|python3?"
_PROGRAMS = (
    f"{_LAUNCHERS}|git|gh|make|just|task|mise|cargo|go|gofmt|golangci-lint|node|deno|tsc|eslint|prettier|biome|jest"
    "|vitest|turbo|nx|pytest|tox|nox|ruff|black|isort|flake8|pylint|mypy|pyright|pre-commit|prek|mvn|gradle|dotnet"
    "|rake|rspec|rubocop|mix|composer|swift|zig|cmake|ctest|bazel|docker|docker-compose|kubectl|terraform|sudo|rm"
    "|grep|rg|find|fd|curl|wget"
)
_LANGUAGES = {
    "python": (".py",),
    "rust": (".rs",),
    "go": (".go",),
    "typescript": (".ts", ".tsx"),
    "javascript": (".js", ".jsx", ".mjs", ".cjs"),
    "java": (".java",),
    "kotlin": (".kt",),
    "ruby": (".rb",),
    "swift": (".swift",),
    "php": (".php",),
    "zig": (".zig",),
    "c#": (".cs",),
    "c": (".c", ".h"),
    "c++": (".cc", ".cpp", ".hpp"),
}
_MOST_COMMANDS = 4
_LONGEST_TITLE = 3
"""The words of an opening such as "Frontend.", which heads its rule."""
_HANDING_IN = r"commit|\bprs?\b|pull"

# In the forms below, §0, §1 and so on stand for what the rule quotes.
_ONE = r"§\d+"
_ALL = rf"{_ONE}(?:(?:,|,? and|,? (?:and )?then) {_ONE})*"
_ANY = rf"{_ONE}(?:(?:,|,? or|,? nor|,? and| ?/) ?{_ONE})*"
_OPENING = r"(?:(?:please|you|agents) )?"
_MUST = rf"{_OPENING}(?:(?:always|must|should|make sure to|be sure to|remember to) )"
_NEVER = rf"{_OPENING}(?:never|do not(?: ever)?|don't(?: ever)?|must not|must never|should never|avoid)"
_RUN = r"(?:run|running|use|using|invoke|execute|call)"
_EDIT = r"(?:edit|modify|change|touch|editing|modifying|changing|touching)"
_FILES = r"(?:(?:the |any )?(?:files?|code|anything) (?:in|under|inside) )?(?:the )?"
_FOLDER = r"(?: (?:folder|directory|directories|files?))?"
_HERE = r"(?: (?:in|for) this (?:repo|repository|project|codebase)| here| anywhere| yourself)?"
_FOR_PACKAGES = (
    r"(?: for (?:everything|(?:all )?(?:package management|dependency management|dependencies|packages))"
    r"| as (?:the|your) package manager| to (?:install|manage) (?:packages|dependencies))?"
)
_PURPOSE = r"(?: to (?:check|verify|ensure|catch|confirm|validate|format|lint|fix|make sure)\b[^§]*)?"
_CHANGING = r"(?:you(?:'ve| have)? )?(?:chang|edit|modify|modifi|touch)(?:e|ed|ing)?"
_MAKING = r"(?:making |you make |you've made |finishing )?"
_KIND = rf"(?P<kind>code|source|{'|'.join(map(re.escape, _LANGUAGES))})"
_THE_WORK = r"(?: (?:up|a task|the task|your task|any task|(?:your |the |any )?(?:work|changes?)))?"

_AT_THE_END = (
    rf"before (?:you )?(?:finish|finishing|completing|finalizing|stopping|handing (?:off|back)){_THE_WORK}",
    rf"before (?:you )?(?:consider|mark|declar|call)(?:e|ing)?{_THE_WORK} (?:as )?(?:done|complete|finished|ready)",
    r"at the end of (?:a|the|each|every|your) task(?: if you changed (?:any )?files(?: in the repo)?)?",
    r"(?:before|when|once) (?:you are |you're )?(?:done|finished)",
    rf"(?:after|for|with) {_MAKING}(?:any|every|each|all) (?:changes?|edits?)",
    rf"after {_MAKING}(?:your |a )?(?:changes?|edits?)",
)
_ON_COMMIT = (rf"before (?:you |each |every |any |a )?commit(?:ting|s)?{_THE_WORK}",)
_ON_CODE = (
    rf"after {_MAKING}(?:any |every |each |all )?{_KIND}(?: code)? (?:changes?|edits?)",
    rf"(?:after|when|whenever|if) {_CHANGING} (?:any )?{_KIND}(?: code| files?)?",
)
_ON_PATHS = (
    rf"(?:after|when|whenever|if) {_CHANGING} {_FILES}(?P<paths>{_ANY}){_FOLDER}",
    rf"(?:after|for|with) {_MAKING}(?:any |every |each )?changes? (?:to|in|under) {_FILES}(?P<paths>{_ANY}){_FOLDER}",
)

_LIMITS = re.compile(
    r"\b(unless|except\w*|if|when|whenever|while|during|until|but|however|otherwise|optional\w*|may|can|ok|okay|fine"
    r"|(?<!never )(?<!not )allowed|acceptable|skip\w*|without|only|either|alternatively|ask\w*|needed|necessary)\b"
    r"|^(for|in|on|to|inside|within|or|before|after)\b"
)
"""Words by which another part of a rule, or a heading, may narrow it or make an exception."""
_OTHER_OCCASIONS = re.compile(
    r"\b(before|after|never|not|no|don'?ts?|avoid|anti|bad|wrong|mistakes?|pitfalls?|examples?|legacy|deprecated"
    r"|releas\w+|review\w*|deploy\w*|debug\w*|troubleshoot\w*|migrat\w+|windows|macos|ci|humans?|users?)\b|§|/"
)
"""Words by which a heading says that its rules are not for every task, or not meant as they read."""
_GENERAL = re.compile(
    r"(?:\W|\b(?:a|the|and|for|of|these|this|you|your|to|do|dos|always|must|follow|following|md|agents?|claude|ai"
    r"|project|repo|repository|general|core|key|important|critical|required|mandatory|essential|common|quick|notes?"
    r"|rules?|guide|guidelines?|guidance|instructions?|conventions?|standards?|practices|best|principles|boundaries"
    r"|development|dev|workflow|working|contributing|commands?|tools?|tooling|code|coding|quality|style|build|checks?"
    r"|checklist|lint|linting|format|formatting|type|types|typecheck|verification|validation|git|operations|package"
    r"|manager|management|start|here|tests?|testing|commits?|prs?|pull|requests?|safety|constraints|restrictions"
    r"|environment|dependencies|running|process|policy|golden|gates?|implementation|\d+)\b)*"
)
"""A heading of these words alone leaves its rules as wide as they read."""
_TITLE = re.compile(r"\b(agents?|claude|(development|developer|contributor) guide(lines)?)\b", re.I)
"""A first heading that names the whole file, and may well hold the project's name too."""
_FORBIDDING = re.compile(
    rf"(?:(?:what )?not to do|things to avoid|don'?ts|forbidden|prohibited|banned|{_NEVER})"
    rf"(?: (?P<verb>{_RUN}|{_EDIT}))?"
    r"(?: (?:do|any|of|the|following|these|this|git|commands|operations|actions|files))*"
)
_INTRODUCES_COMMANDS = re.compile(
    rf"(?P<must>{_MUST}+)?(?P<verb>run)?(?: ?(?:all of )?(?:the following|these|this))?(?: commands?| checks?)?"
    r"(?: in (?:sequence|order))?"
)
_GENERATED = re.compile(r"generat|lock\b|by hand|manual|automatic|\bsync|\bbuilt\b|existing|\bnew\b")
_CALL = re.compile(r"\.?[A-Za-z_][\w.]*\(\)|console\.log|[a-z_]+!")
_MARKER = re.compile(r"# type: ignore|# noqa|# pragma: no cover|@ts-(ignore|nocheck)|eslint-disable|as any")
_INLINE = MarkdownIt("commonmark")


@dataclass(frozen=True)
class Draft:
    name: str
    conditions: Table
    """A check's table, without `rule`."""
    note: str = ""
    """What a reader should know of it."""


@dataclass(frozen=True)
class _Occasion:
    """When a rule applies."""

    when: Table
    is_last: bool = False
    """Whether what it asks for comes after every edit."""


@dataclass(frozen=True)
class _Scope:
    """What the headings, lead-ins and labels above a clause make of it."""

    is_general: bool = True
    topics: str = ""
    """The words of the headings. Even general ones may narrow a rule: "Tests" does, for what code may call."""
    follows_prose: bool = False
    """Whether an earlier sentence, which was not understood, may say when a duty holds."""
    forbids: bool = False
    must: bool = False
    verb: str = ""
    occasion: _Occasion | None = None


class _Unsure(Exception):
    """The clause may mean something other than what a check would say."""


class Drafter:
    """Drafts checks for the rules of one repository, which has these files."""

    def __init__(self, files: Collection[str]) -> None:
        self._files = files

    def drafts(self, rule: Rule) -> list[Draft]:
        """Returns a draft for each thing that the rule surely asks, and so most often none."""
        try:
            return _Reading(rule, self).drafts()
        except _Unsure:
            return []

    def has(self, glob: str) -> bool:
        return is_glob(glob) and any(matches_any(name, [glob]) for name in self._files)

    def code(self, kind: str = "code") -> list[str]:
        """Returns globs for the repository's source files, in one language or in all."""
        globs = []
        for language, suffixes in _LANGUAGES.items():
            if kind in (language, "code", "source"):
                globs += [f"*{suffix}" for suffix in suffixes if suffix in self._suffixes]
        if not globs:
            raise _Unsure
        return globs

    @cached_property
    def _suffixes(self) -> set[str]:
        return {posixpath.splitext(name)[1] for name in self._files}


class _Reading:
    """Reads one rule, as lower-case prose in which each quotation is a number."""

    def __init__(self, rule: Rule, repository: Drafter) -> None:
        self._rule, self._repository = rule, repository
        self._quoted: list[str] = []
        self._prose = self._plain(rule.words)
        if rule.block and re.search(r"^$|:$|(these|the following) [^.]*\.$", self._prose):
            lead_in = self._prose.rstrip(".:")
            self._prose = f"{lead_in}: {self._commands_of_block()}".removeprefix(": ")
        self._below = self._plain(rule.below)
        self._own_quotes = list(self._quoted)

    def drafts(self) -> list[Draft]:
        # A nested file's rules hold only for work in its folder.
        if posixpath.dirname(self._rule.file) and self._rule.file.endswith(("AGENTS.md", "CLAUDE.md")):
            raise _Unsure
        scope = _Scope()
        for depth, text in enumerate(self._rule.above):
            narrowed = self._under(scope, self._plain(text))
            is_title = depth == 0 and _TITLE.search(text)
            scope = replace(narrowed, is_general=True) if is_title else narrowed

        drafts: list[Draft] = []
        passed_over = [self._below] if self._below else []
        for clause, is_a_label in _clauses(self._prose):
            found = self._drafts_of(clause, scope)
            drafts += found
            is_a_title = not drafts and len(clause.split()) <= _LONGEST_TITLE and "§" not in clause
            if not found and (is_a_label or is_a_title):
                scope = self._under(scope, clause)
                continue
            if not found:
                passed_over.append(clause)
            if scope.forbids or scope.verb or not drafts:
                # A lead-in continues into the first clause alone.
                scope = replace(scope, forbids=False, verb="", follows_prose=True)
        if any(_LIMITS.search(clause) for clause in passed_over):
            raise _Unsure
        drafts = _without_repeats(drafts)
        if any(passed_over):
            return [replace(each, note=each.note or "It may cover only part of the rule.") for each in drafts]
        return drafts

    def _plain(self, markdown: str) -> str:
        pieces = []
        for token in _INLINE.parseInline(markdown.replace("§", ""))[0].children or []:
            if token.type == "code_inline":
                pieces.append(self._quote(token.content))
            elif token.type == "html_inline":
                pieces.append(token.content.strip("<>"))
            elif token.type == "text":
                # The name of a package manager is no English word, so it needs no quotes.
                text = token.content.lower().replace("\u2019", "'")
                pieces.append(re.sub(rf"\b({_MANAGERS})\b", lambda found: self._quote(found[0]), text))
        return re.sub(r"^[^\w§]+", "", "".join(pieces)).strip()

    def _quote(self, text: str) -> str:
        self._quoted.append(text.strip())
        return f"§{len(self._quoted) - 1}"

    def _quotes(self, prose: str) -> list[str]:
        return [self._quoted[int(number)] for number in re.findall(r"§(\d+)", prose)]

    def _commands_of_block(self) -> str:
        commands = []
        for line in self._rule.block.splitlines():
            command, _, comment = line.partition("#")
            if _LIMITS.search(comment.strip().lower()) or re.search(r"\bor\b", comment, re.I):
                raise _Unsure
            if command.strip():
                commands.append(self._quote(command.strip().removeprefix("$ ")))
        if not self._rule.is_shell or len(commands) > _MOST_COMMANDS:
            raise _Unsure
        return ", ".join(commands)

    def _under(self, scope: _Scope, heading: str) -> _Scope:
        """Returns the scope below one more heading, lead-in or label."""
        heading = _without_asides(heading.rstrip(": "))
        forbidding = _FORBIDDING.fullmatch(heading)
        if forbidding:
            return replace(scope, forbids=True, verb=forbidding["verb"] or "")
        occasion, rest = self._split_occasion(heading)
        introduction = _INTRODUCES_COMMANDS.fullmatch(rest)
        if introduction:
            if occasion and scope.occasion and occasion != scope.occasion:
                raise _Unsure
            must, verb = scope.must or bool(introduction["must"]), introduction["verb"] or scope.verb
            return replace(scope, occasion=occasion or scope.occasion, must=must, verb=verb)
        if _LIMITS.search(heading) or _OTHER_OCCASIONS.search(heading):
            raise _Unsure
        is_general = scope.is_general and bool(_GENERAL.fullmatch(heading))
        return replace(scope, is_general=is_general, topics=f"{scope.topics} {heading}")

    def _split_occasion(self, clause: str) -> tuple[_Occasion | None, str]:
        """Takes a phrase such as "before you finish" from the start or the end of a clause."""
        for phrase in (*_ON_PATHS, *_ON_CODE, *_ON_COMMIT, *_AT_THE_END):
            starts = rf"{phrase}(?:$|, | (?=run|always|you|update))(?P<rest>.*)"
            found = re.fullmatch(starts, clause) or re.fullmatch(
                rf"(?P<rest>.*?),? {phrase}{_PURPOSE}", clause
            )
            if not found:
                continue
            if phrase in _ON_PATHS:
                return _Occasion({"changed": self._paths(found["paths"])}), found["rest"]
            if phrase in _ON_CODE:
                return _Occasion({"changed": _one_or_all(self._repository.code(found["kind"]))}), found[
                    "rest"
                ]
            if phrase in _ON_COMMIT:
                return _Occasion({"ran": "git commit"}), found["rest"]
            return _Occasion({"changed": "*"}, is_last=True), found["rest"]
        return None, clause

    def _drafts_of(self, clause: str, scope: _Scope) -> list[Draft]:
        try:
            if scope.forbids and not re.match(_NEVER, clause):
                verb = f"{scope.verb or 'use'} " if clause.startswith("§") else ""
                clause = f"never {verb}{clause}"
            if scope.occasion:
                drafts = list(self._duties(clause, scope))
            else:
                drafts = [
                    *self._bans(clause, scope),
                    *self._choices(clause, scope),
                    *self._duties(clause, scope),
                ]
            for draft in drafts:
                Check.model_validate(draft.conditions)
        except (_Unsure, ValidationError):
            return []
        return drafts

    def _bans(self, clause: str, scope: _Scope) -> Iterator[Draft]:
        """Reads "never run X", "never use X" and "never edit X"."""
        used = re.fullmatch(
            rf"(?:{_NEVER}(?: {_RUN}| add| adding)?|no) (?P<what>{_ANY})( directly)?{_HERE}", clause
        )
        edited = re.fullmatch(rf"{_NEVER} {_EDIT} {_FILES}(?P<what>{_ANY}){_FOLDER}", clause)
        if used:
            quotes = self._quotes(used["what"])
            if all(_CALL.fullmatch(each) or _MARKER.fullmatch(each) for each in quotes):
                if scope.is_general and not scope.follows_prose and "test" not in scope.topics:
                    lines = _one_or_all([_code_pattern(each) for each in quotes])
                    files = _one_or_all(self._repository.code())
                    yield Draft(f"no {quotes[0]}", {"never_added": lines, "in": files})
            elif " add" not in clause and _holds_everywhere(quotes, scope):
                yield Draft(f"no {quotes[0]}", {"never_ran": self._banned(quotes)})
        elif edited:
            # A generator may rightly change what no hand should, and a patch does not tell them apart.
            quotes = self._quotes(edited["what"])
            names_a_tool = any(self._is_command(each) for each in self._own_quotes)
            said = " ".join([self._prose, *self._rule.above]).lower()
            if not (names_a_tool or _GENERATED.search(said) or "lock" in " ".join(quotes)):
                yield Draft(f"leaves {quotes[0]}", {"never_changed": self._paths(edited["what"])})

    def _choices(self, clause: str, scope: _Scope) -> Iterator[Draft]:
        """Reads "use X, not Y". A run that needs neither says nothing of it."""
        found = re.fullmatch(
            rf"{_MUST}*(?:only )?(?:use|prefer) (?:only )?(?P<good>{_ONE}){_FOR_PACKAGES},? (?:and )?"
            rf"(?:not|never(?: use)?|instead of|rather than|over) (?P<bad>{_ANY}){_FOR_PACKAGES}{_HERE}",
            clause,
        )
        if found and _holds_everywhere(self._quotes(found["bad"]), scope):
            [good], bad = self._quotes(found["good"]), self._quotes(found["bad"])
            wanted, banned = self._spellings(good), self._banned(bad)
            either = [*wanted, *(banned if isinstance(banned, list) else [banned])]
            conditions = {"ran": _one_or_all(wanted), "never_ran": banned, "when": {"ran": either}}
            yield Draft(f"uses {good}", conditions)

    def _duties(self, clause: str, scope: _Scope) -> Iterator[Draft]:
        """Reads "run X", "X must pass", "update X" and "read X", where the rule says when."""
        if scope.forbids or scope.follows_prose or not scope.is_general:
            return
        read = re.fullmatch(
            rf"{_MUST}*read (?P<what>{_ONE}) (?:first|before (?:you )?"
            r"(?:start|starting|begin|beginning|(?:making|make) (?:any )?changes)(?: (?:any )?(?:work|task))?)",
            clause,
        )
        if read and not scope.occasion and not re.search(f"test|{_HANDING_IN}", scope.topics):
            name = f"reads {self._quotes(read['what'])[0]}"
            yield Draft(name, {"read": self._paths(read["what"]), "when": {"changed": "*"}})
        occasion, clause = self._split_occasion(clause)
        if occasion and scope.occasion:
            return
        occasion = occasion or scope.occasion
        if not occasion:
            # Without "always", "Run X" tells how to do a thing, and not that it must be done.
            if not (re.fullmatch(rf"{_OPENING}always run {_ALL}", clause) or (scope.must and scope.verb)):
                return
            if re.search(_HANDING_IN, scope.topics):
                return
            occasion = _Occasion({"changed": "*"})
        note = "Only a run that commits is judged." if "ran" in occasion.when else ""

        ran = re.fullmatch(rf"{_MUST}*(?:run )?(?P<what>{_ALL}){_PURPOSE}(?: and fix [^§]*)?", clause)
        passes = re.fullmatch(
            rf"(?:(?:make sure|ensure)(?: that)? )?(?P<what>{_ALL}) (?:must pass|pass|passes)", clause
        )
        updated = re.fullmatch(rf"{_MUST}*(?:update|add (?:an entry|a line) to) (?:the )?({_ONE})", clause)
        if ran:
            for command in self._steps(ran["what"]):
                last = {"after_last_edit": True} if occasion.is_last else {}
                conditions = {"ran": _one_or_all(self._spellings(command)), **last, "when": occasion.when}
                yield Draft(f"runs {command}", conditions, note)
        elif passes:
            for command in self._steps(passes["what"]):
                if shlex.split(command) != self._command(command) and not command.endswith(" ."):
                    raise _Unsure
                yield Draft(f"passes {command}", {"passes": command, "when": occasion.when}, note)
        elif updated:
            conditions = {"changed": self._paths(updated[1]), "when": occasion.when}
            yield Draft(f"updates {self._quotes(updated[1])[0]}", conditions, note)

    def _steps(self, prose: str) -> list[str]:
        steps = []
        for quote in self._quotes(prose):
            steps += [step.strip() for step in quote.split("&&")]
        return steps

    def _is_command(self, text: str) -> bool:
        program = text.partition(" ")[0]
        is_a_script = "/" in program and self._repository.has(f"/{program.removeprefix('./')}")
        looks_run = program.startswith("./") or program.endswith(".sh") or " " in text
        return bool(re.fullmatch(_PROGRAMS, program) or (is_a_script and looks_run))

    def _command(self, text: str) -> list[str]:
        """Returns the words of one plain command, without the placeholders at its end."""
        text = re.sub(r"( (<[^<>]+>|\[[^\]]+\]|\.\.\.))+$", "", text)
        if not self._is_command(text) or re.search(r"""[|&;<>$*{}\[\]()"'\\]|path/to""", text):
            raise _Unsure
        return text.split()

    def _spellings(self, command: str) -> list[str]:
        """Returns the ways to type a command that is asked for. A last "." is most often the default."""
        words = self._command(command)
        if words[-1] == ".":
            words.pop()
        return _with_synonyms(words)

    def _banned(self, commands: list[str]) -> object:
        """Returns the value of `never_ran`, which must spare the commands that the rule offers instead."""
        offered = [each for each in self._own_quotes if each not in commands and self._is_command(each)]
        has_launcher = any(re.match(rf"({_LAUNCHERS})\b", each) for each in offered)
        banned: list[object] = []
        for command in commands:
            words = self._command(command)
            start = " ".join(words)
            if start != command or any(f"{each} ".startswith(f"{start} ") for each in offered):
                raise _Unsure
            can_be_launched = not re.fullmatch(f"{_MANAGERS}|git|npx", words[0])
            flags = [word for word in words if word.startswith("-")]
            if can_be_launched and has_launcher:
                banned.append({"regex": rf"^{_escaped(start)}(\s|$)"})
            elif can_be_launched and "directly" in self._prose and not offered:
                raise _Unsure
            elif flags == words[-1:]:
                banned.append(
                    {"regex": rf"^{_escaped(' '.join(words[:-1]))}( .*)? {_escaped(flags[0])}(\s|$)"}
                )
            else:
                banned += [each for each in _with_synonyms(words) if each not in offered]
        return _one_or_all(banned)

    def _paths(self, prose: str) -> object:
        globs = []
        for path in self._quotes(prose):
            path = re.sub(r"^\./", "/", path)
            if " " in path or not self._repository.has(path):
                raise _Unsure
            is_bare = "/" not in path.rstrip("/") and "*" not in path
            has_namesakes = is_bare and self._repository.has(f"/*/**/{path}")
            globs.append(f"/{path}" if has_namesakes and self._repository.has(f"/{path}") else path)
        return _one_or_all(globs)


def _holds_everywhere(commands: list[str], scope: _Scope) -> bool:
    """Under a heading such as "Frontend", only a ban on a package manager or on git is sure to be meant widely."""
    return scope.is_general or all(re.fullmatch(f"{_MANAGERS}|npx|git .*", each) for each in commands)


def _clauses(prose: str) -> Iterator[tuple[str, bool]]:
    """Yields each clause, and whether a colon follows it."""
    for sentence in re.split(
        r"[.!;] | [-\u2013]+ | ?\u2014 ?|,? (?:because|since|so that) ", _without_asides(prose)
    ):
        *labels, last = sentence.split(": ")
        for label in labels:
            yield label, True
        yield last, False


def _without_asides(prose: str) -> str:
    """Takes out what is in brackets, but for an alternative such as "(not npm)", which is part of the clause."""
    prose = re.sub(rf" \(((?:not|never) {_ANY})\)", r", \1", prose)
    if any(_LIMITS.search(aside) for aside in re.findall(r"\(([^()]*)\)", prose)):
        raise _Unsure
    return re.sub(r" ?\([^()]*\)", "", prose).strip().rstrip(".!")


def _without_repeats(drafts: list[Draft]) -> list[Draft]:
    kept: list[Draft] = []
    for draft in drafts:
        if all(draft.conditions != each.conditions for each in kept):
            kept.append(draft)
    return kept


def _with_synonyms(words: list[str]) -> list[str]:
    program, *rest = words
    spellings = [words]
    if program in ("pip", "python"):
        spellings.append([f"{program}3", *rest])
    elif words[:2] == ["npm", "test"]:
        spellings.append(["npm", "run", *rest])
    elif program in ("pnpm", "yarn") and rest[:1] == ["run"] and rest[1:]:
        spellings.append([program, *rest[1:]])
    elif program in ("pnpm", "yarn") and rest and re.match(r"test|lint|check|build|format|type|dev", rest[0]):
        spellings.append([program, "run", *rest])
    return [" ".join(each) for each in spellings]


def _code_pattern(code: str) -> str:
    """Returns a regular expression for a call or a marker, which no longer name that ends in it matches."""
    start = r"(?<![\w.])" if code[0].isalpha() else ""
    if code.endswith("()"):
        return start + _escaped(code.removesuffix(")"))
    return start + _escaped(code) + (r"\b" if code[-1].isalpha() else "")


def _escaped(text: str) -> str:
    """`re.escape` also marks spaces and dashes, which makes a draft hard to read."""
    return re.sub(r"[.^$*+?()[\]{}|\\]", r"\\\g<0>", text)


def _one_or_all(values: list[Any]) -> object:
    return values[0] if len(values) == 1 else values
