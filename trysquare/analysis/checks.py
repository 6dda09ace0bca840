"""Judges a check on what one run did. The answer is true, false or unjudged, with what decided it."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import product, takewhile
from typing import Protocol

from trysquare.agents.transcript import Message, ToolUse
from trysquare.analysis.patches import changed_files
from trysquare.assay.activity import AFTER, Activity, Moment, Started, is_outside
from trysquare.assay.bash import Expanded, SimpleCommand
from trysquare.assay.programs import launched, starts_with, unversioned
from trysquare.globs import matches_any, may_match
from trysquare.scenario.checks import ON_PATCH, Check, CommandPattern, Conditions
from trysquare.text import one_line

NOT_APPLICABLE = "it does not apply"
"""Starts the reason of a run that is unjudged because `when` is false."""


@dataclass(frozen=True)
class Place:
    """Where the call, message or line is that decided: in the session that was judged, or else in a file."""

    call: int | None = None
    """Counted from 1 in `Transcript.tool_uses`."""
    event: int | None = None
    """The index in `Transcript.events`, of a call or of a message."""
    path: str | None = None
    line: int | None = None
    """Counted from 1 in the file as the run left it."""


@dataclass(frozen=True)
class Finding:
    """`value` is None for unjudged. There is no `place` where it was an absence that decided."""

    value: bool | None
    reason: str
    place: Place | None = None


Quote = Callable[[str], str]


class Edits(Protocol):
    """What judges the conditions on changes: a run's patch, or the calls of an everyday log."""

    def changed(self, globs: list[str], quote: Quote) -> Finding: ...

    def changed_only(self, globs: list[str], quote: Quote) -> Finding: ...

    def added(self, regexes: list[str], globs: list[str], quote: Quote) -> Finding: ...


@dataclass(frozen=True)
class Evidence:
    """All that is known of one run. A condition whose part is missing is unjudged."""

    activity: Activity | None = None
    patch: bytes | None = None
    """The agent's own work, without artefacts."""
    passes: Mapping[str, Finding] = field(default_factory=dict)
    """How each of `Check.commands` ended."""
    mask: Callable[[str], str] = str
    """Hides secrets in a quotation. It is applied before the quotation is cut, which could split one."""
    edits: Edits | None = None
    """It stands in for the patch that an everyday log lacks."""

    def quote(self, text: str) -> str:
        return f"`{one_line(self.mask(text), 160)}`"

    @cached_property
    def changes(self) -> Edits | None:
        return self.edits or (None if self.patch is None else _PatchEdits(self.patch))


def judge_check(check: Check, evidence: Evidence) -> Finding:
    if check.when:
        applies = _judge_all(check.when, evidence)
        if not applies.value:
            doubt = "cannot tell whether it applies" if applies.value is None else NOT_APPLICABLE
            return Finding(None, f"{doubt}: {applies.reason}", applies.place)
    return _judge_all(check, evidence)


def _judge_all(conditions: Conditions, evidence: Evidence) -> Finding:
    """Judges conditions on the whole session, or on what follows its last prompt."""
    if not (conditions.after_last_prompt and evidence.activity):
        return _judge_together(conditions, evidence)
    if evidence.edits:
        return Finding(None, "an everyday log does not mark its last prompt")
    last_turn = evidence.activity.after_last_prompt
    if not last_turn:
        return Finding(None, "the run ended before its last prompt was answered")
    finding = _judge_together(conditions, replace(evidence, activity=last_turn))
    return replace(finding, reason=f"after the last prompt, {finding.reason}")


def _judge_together(conditions: Conditions, evidence: Evidence) -> Finding:
    """One false condition decides, even if another cannot be judged."""
    findings = []
    for name in conditions.stated:
        finding = _judge_one(name, conditions, evidence)
        if finding.value is False:
            return finding
        findings.append(finding)
    for finding in findings:
        if finding.value is None:
            return finding
    places = [finding.place for finding in findings if finding.place]
    return Finding(True, "; ".join(finding.reason for finding in findings), places[0] if places else None)


def _judge_one(name: str, conditions: Conditions, evidence: Evidence) -> Finding:
    wanted = conditions.items_of(name)
    kind = name.removeprefix("never_")
    if name == "passes":
        return evidence.passes.get(wanted[0], Finding(None, f"`{wanted[0]}` was not run"))
    if name in ON_PATCH:
        if evidence.changes is None:
            return Finding(None, "the run has no patch")
        if kind == "added":
            found = evidence.changes.added(wanted, conditions.items_of("in_"), evidence.quote)
        else:
            found = getattr(evidence.changes, kind)(wanted, evidence.quote)
    elif evidence.activity is None:
        return Finding(None, "the run has no session that can be read")
    else:
        is_of_when = not isinstance(conditions, Check)
        session = _Session(evidence.activity, evidence.quote, counts_tries=name == "never_ran" or is_of_when)
        if name == "ran":
            return session.ran(wanted, bool(conditions.ok), bool(conditions.after_last_edit))
        found = getattr(session, kind)(wanted)
    if kind == name or found.value is None:
        return found
    return Finding(not found.value, found.reason, found.place)


def found_at(activity: Activity, moment: Moment, value: bool | None, what: str) -> Finding:
    """A finding that one call decided. `what` goes on from the words "call 3"."""
    return Finding(value, f"call {moment.call} {what}", Place(moment.call, activity.events[moment.call - 1]))


def absent(activity: Activity, reason: str) -> Finding:
    """That a call is not in the session proves something only if all of them are."""
    return Finding(None, activity.gap) if activity.gap else Finding(False, reason)


def ran_one_of(activity: Activity, commands: Sequence[Started], after_last_edit: bool) -> bool | None:
    """What `ran` says of a session in which just these commands match, given in order. None is unjudged."""
    latest_first = [(started, True) for started in reversed(commands)]
    found = _Session(activity, str).ran_among(latest_first, ok=False, after_edit=after_last_edit)
    return (found or absent(activity, "")).value


def hints_of(globs: list[str]) -> list[str]:
    """For each glob, text that every path which matches it holds."""
    return [max(re.split(r"\[.*?\]|[*?/]|^\./", glob), key=len) for glob in globs]


def any_of(wanted: Sequence[str | CommandPattern]) -> str:
    return " or ".join(f"`{each if isinstance(each, str) else each.regex}`" for each in wanted)


@dataclass(frozen=True)
class _Session:
    """The conditions on a session. Each method is named after one, and looks for a call that meets it."""

    activity: Activity
    quote: Quote
    counts_tries: bool = False
    """Whether a command counts though it was not found. The try alone breaks a ban, or makes a check apply."""

    def ran(self, wanted: list[str | CommandPattern], ok: bool = False, after_edit: bool = False) -> Finding:
        commands = self._commands_like(wanted, latest_first=after_edit)
        found = self.ran_among(commands, ok, after_edit, wanted)
        return found or absent(self.activity, f"no call ran {any_of(wanted)}")

    def ran_among(
        self,
        commands: Iterable[tuple[Started, bool]],
        ok: bool,
        after_edit: bool,
        wanted: Sequence[str | CommandPattern] = (),
    ) -> Finding | None:
        """The finding that one of these commands decides, if any does."""
        doubt = miss = None
        for started, is_match in commands:
            value, remark = self._qualifies(started, ok, after_edit)
            if value is not False and self._only_tried(started, wanted):
                value, remark = False, ""
                if self.activity.may_have_been_found(started):
                    value, remark = (
                        None,
                        ", and the session does not tell which of its commands was not found",
                    )
            if value and is_match and started.sure:
                return self._at(started.moment, True, f"{self._ran(started)}{remark}")
            if value is False:
                if is_match and started.sure and not (miss and after_edit):
                    miss = started, remark
                if miss and remark.startswith(_EDITED):  # That edit is after every earlier command too.
                    break
            elif not doubt:
                doubt = started, is_match, remark
        if doubt:
            started, is_match, remark = doubt
            if not is_match:
                remark = ", and only the shell could tell what that starts"
            elif not started.sure:
                remark = ", and the session does not tell whether it started"
            verb = "ran" if started.sure else "holds"
            return self._at(started.moment, None, f"{verb} {self._typed(started)}{remark}")
        if miss and not self.activity.gap:
            return self._at(miss[0].moment, False, f"{self._ran(miss[0])}{miss[1]}")
        return None

    def _only_tried(self, started: Started, wanted: Sequence[str | CommandPattern]) -> bool:
        """Whether the wanted program was not found. `uv run absent` still ran `uv`."""
        missing = self.activity.missing_program(started)
        if not missing or self.counts_tries:
            return False
        launchers = takewhile(lambda words: words[0] != missing, launched(started.command.words))
        for name, *_ in launchers:
            for each in wanted:
                text = each if isinstance(each, str) else each.regex
                if unversioned(name) in text and missing not in text:
                    return False
        return True

    def _ran(self, started: Started) -> str:
        missing = self.activity.missing_program(started)
        if missing:
            return f"tried {self._typed(started)} ({self.quote(missing)} was not found)"
        return f"ran {self._typed(started)}"

    def _commands_like(
        self, wanted: list[str | CommandPattern], latest_first: bool
    ) -> Iterator[tuple[Started, bool]]:
        """Each command that matches, with True, and each that might, with False."""
        for started in self.activity.commands([_hint(each) for each in wanted], latest_first):
            answers = [_is_command(started.command, each) for each in wanted]
            if True in answers or None in answers:
                yield started, True in answers

    def _qualifies(self, started: Started, ok: bool, after_edit: bool) -> tuple[bool | None, str]:
        """Whether a command meets `ok` and `after_last_edit`, with the end of a sentence that says so."""
        doubt = ""
        if after_edit:
            for edit in self.activity.edits(since=started.moment):
                if edit.sure:
                    return False, f"{_EDITED}call {edit.moment.call} changed {self.quote(edit.name)}"
                doubt = doubt or f", but call {edit.moment.call} may then have changed a file"
            if self.activity.gap:
                doubt = doubt or f", but {self.activity.gap}"
        if ok and started.succeeded is False:
            return False, ", which failed"
        if ok and started.succeeded is None:
            doubt = ", but the call's exit status does not tell how that command ended"
        if doubt:
            return None, doubt
        return True, (", which succeeded" if ok else "") + (", after the last edit" if after_edit else "")

    def _typed(self, started: Started) -> str:
        """A short line is quoted whole, since its pipes and conditions are often the reason."""
        line = self.activity.uses[started.moment.call - 1].shell or ""
        return self.quote(line if len(line) <= 160 else started.command.text)

    def read(self, globs: list[str]) -> Finding:
        doubt = None
        for read in self.activity.reads(hints_of(globs)):
            if is_outside(read.name):
                continue
            is_match = matches_any(read.name, globs)
            if is_match and read.sure and "$" not in read.name:
                return self._at(read.moment, True, f"read {self.quote(read.name)}")
            if not doubt and (is_match or may_match(read.name, globs)):
                doubt = read
        if doubt:
            return self._at(doubt.moment, None, f"may have read such a file, as {self.quote(doubt.name)}")
        return absent(self.activity, f"no call read {any_of(globs)}")

    def used_skill(self, names: list[str]) -> Finding:
        skills = self.activity.skills()
        if skills is None:
            return Finding(None, 'this agent lists no tool calls, and its report has no "skills"')
        doubt = None
        for skill in skills:
            # A plug-in's skill is called as `plugin:name`.
            is_match = skill.name in names or skill.name.rpartition(":")[2] in names
            if is_match and skill.sure:
                if skill.moment.call and skill.moment.step != AFTER:
                    return self._at(skill.moment, True, f"loaded the skill {self.quote(skill.name)}")
                return Finding(True, f"the skill {self.quote(skill.name)} was loaded")
            if not doubt and (is_match or skill.name == "*"):
                doubt = skill
        if doubt:
            return self._at(doubt.moment, None, f"may have loaded the skill {any_of(names)}")
        reason = f"the skill {any_of(names)} was not loaded"
        is_reported = self.activity.transcript.reported_skills is not None
        return Finding(False, reason) if is_reported else absent(self.activity, reason)

    def used_tool(self, names: list[str]) -> Finding:
        doubt = None
        for call, use in enumerate(self.activity.uses, 1):
            if use.started is False or not _is_tool(use, names):
                continue
            if use.started:
                return self._at(Moment(call), True, f"used the tool {self.quote(use.name)}")
            doubt = doubt or call
        if doubt:
            return self._at(
                Moment(doubt), None, "asked for the tool, and the session does not tell whether it ran"
            )
        # An unknown tool has its name like any other, but it may be a shell.
        asks_for_a_shell = _is_tool(ToolUse("bash", {}), names)
        gap = self.activity.gap if asks_for_a_shell else self.activity.unlisted_calls
        return Finding(None, gap) if gap else Finding(False, f"no call used the tool {any_of(names)}")

    def said(self, regexes: list[str]) -> Finding:
        for index, event in enumerate(self.activity.transcript.events):
            if isinstance(event, Message) and event.role == "assistant":
                for regex in regexes:
                    if found := re.search(regex, event.text, re.MULTILINE):
                        start = event.text.rfind("\n", 0, found.start()) + 1
                        line = event.text[start:].partition("\n")[0]
                        return Finding(True, f"it said {self.quote(line)}", Place(event=index))
        if not self.activity.is_whole:
            return Finding(None, "the session is cut short")
        if self.activity.transcript.missing:
            return Finding(None, self.activity.transcript.missing)
        return Finding(False, f"no message matches {any_of(regexes)}")

    def _at(self, moment: Moment, value: bool | None, what: str) -> Finding:
        return found_at(self.activity, moment, value, what)


_EDITED = ", but then "
_ASSIGNMENTS = re.compile(r"""(?:\w+=(?:"[^"]*"|'[^']*'|[^\s"'])*\s+)*""")


@lru_cache(maxsize=1024)
def _words(first_words: str) -> list[str]:
    return shlex.split(first_words)


def _hint(wanted: str | CommandPattern) -> str:
    """The start of a word without which a line cannot hold such a command."""
    if isinstance(wanted, str):
        return _words(wanted)[0].rpartition("/")[2]
    literal = re.match(r"(?:\^|\\b)(\w+)(?![?*{])", wanted.regex)
    return literal[1] if literal and "|" not in wanted.regex else ""


def _is_command(command: SimpleCommand, wanted: str | CommandPattern) -> bool | None:
    if not command.words:
        return False
    if isinstance(wanted, str):
        return starts_with(command, _words(wanted))
    if re.search(wanted.regex, command.text) or re.search(
        wanted.regex, _ASSIGNMENTS.sub("", command.text, 1)
    ):
        return True
    return None if isinstance(launched(command.words)[0][0], Expanded) else False


def _is_tool(use: ToolUse, names: list[str]) -> bool:
    """Agents differ in case, in the server's name before an MCP tool's, and in what they call their shell."""
    spellings = [use.name.lower(), use.name.lower().rpartition("__")[2]]
    if use.shell is not None:
        spellings.append("bash")
    return any(fnmatchcase(spelling, name.lower()) for spelling, name in product(spellings, names))


class _PatchEdits:
    """The conditions on changes, as a run's patch answers them."""

    def __init__(self, patch: bytes) -> None:
        self.files = list(changed_files(patch))

    def changed(self, globs: list[str], quote: Quote) -> Finding:
        for file in self.files:
            if matches_any(file.path, globs):
                return Finding(True, f"it changed {quote(file.path)}", Place(path=file.path))
        return Finding(False, f"it changed no file that matches {any_of(globs)}")

    def changed_only(self, globs: list[str], quote: Quote) -> Finding:
        for file in self.files:
            if not matches_any(file.path, globs):
                return Finding(False, f"it changed {quote(file.path)}", Place(path=file.path))
        return Finding(
            True, f"it changed nothing but {any_of(globs)}" if self.files else "it changed nothing"
        )

    def added(self, regexes: list[str], globs: list[str], quote: Quote) -> Finding:
        patterns = [re.compile(regex) for regex in regexes]
        unseen = None
        for file in self.files:
            if globs and not matches_any(file.path, globs):
                continue
            for number, line in file.added.items():
                if any(pattern.search(line) for pattern in patterns):
                    reason = f"it added {quote(line)} at line {number} of {quote(file.path)}"
                    return Finding(True, reason, Place(path=file.path, line=number))
            # Without `in`, a binary file is taken for what it mostly is: one that has no lines.
            if file.is_binary and globs:
                unseen = unseen or file.path
        if unseen:
            return Finding(None, f"the patch does not show the lines of {quote(unseen)}", Place(path=unseen))
        where = f" in {any_of(globs)}" if globs else ""
        return Finding(False, f"it added no line that matches {any_of(regexes)}{where}")
