"""What a run did, as its session shows it, whichever agent made the calls.

This is the one reading that *Why*, validators and checks share. Only what happened counts: a call that was refused
started nothing, and a file that could not be read was not read. What may or may not have happened is not `sure`.
"""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import NamedTuple

from trysquare.agents.transcript import Message, ToolUse, Transcript
from trysquare.assay.bash import Expanded, SimpleCommand
from trysquare.assay.programs import launched, unversioned
from trysquare.assay.shell import RELIABLE, UNNAMED, only_removes, read_by, read_line, restored_by, written_by


class Moment(NamedTuple):
    """A call, counted from 1, and a command's place in its shell line. The prompt is call 0."""

    call: int
    step: int = 0


AFTER = 1_000_000
"""The step of what comes after a call, and is no part of it."""


class Started(NamedTuple):
    """A command that a shell started. `succeeded` is None unless the call's exit status tells."""

    moment: Moment
    command: SimpleCommand
    sure: bool
    succeeded: bool | None


class Touched(NamedTuple):
    """A file that was read or written, by its path, or a skill that was loaded, by its name."""

    moment: Moment
    name: str
    sure: bool


_NO_CALL, _NO_MESSAGE = ToolUse("", {}, writes=(), started=False), Message("raw", "")
_COMPLAINT = re.compile(
    rf"\n(?:/[\w/]+/)?(\w{{0,2}}sh|\(eval\)|{'|'.join(map(re.escape, sorted(RELIABLE)))}):([^\n]*)"
)
_NOT_FOUND = re.compile(r"command not found: (\S+)|([^\s:]+): (?:command )?not found$")
_NOT_LAUNCHED = re.compile(
    r"\n(?:[\w/.-]*python[\d.]*: No module named (\S+)|error: Failed to spawn: `([^`]+)"
    r"|(?:[\w/]*sh: (?:line \d+: )?|env: \W?|\w+: failed to run command \W)([\w./+-]+)\W?: No such file)"
)
_SYNTAX_ERROR = re.compile(r"syntax error|unexpected EOF|parse error|unmatched", re.IGNORECASE)
_SILENCED_GROUP = re.compile(r"(?:[)}]|\bdone|\bfi) *(?:[2&]>(?!&1)|> *\S+ +2>)|\bexec +2>")
_UNKNOWN_COMMAND = re.compile(r"[$`]|\| *(?:sudo +)?\w{0,2}sh\b")
_UNREADABLE = re.compile(
    r": (?:No such file|Permission denied|Is a directory|Not a directory)", re.IGNORECASE
)
_NO_OUTPUT = re.compile(
    r"(?:\(no output\)|\(Bash completed with no output\)|Chunk ID:(?:.*\n){1,5}Output:)?\s*"
)
_FROM_HOME = re.compile(r"(?:~|\$HOME|\$\{HOME\})(/.*)")
# A session does not record its home, but a tree that lies in one tells it.
_HOME_FOLDER = re.compile(r"/(?:home|Users)/[^/]+|/root(?=/|$)")
_EXPANDED = re.compile(r'<skill name="([^"]+)"')
_SKILL_FILE = re.compile(r"(?:^|/)skills/(?:.+/)?([^/]+)/SKILL\.md$")
_BY_PRODUCT = re.compile(
    r"(?:^|/)(?:\.git|__pycache__|node_modules|\.\w+_cache|\.venv|\.tox|\.coverage|htmlcov)(?:/|$)|\.(?:log|pyc)$"
)
_REWRITES = re.compile(
    r"git +(?:-[Cc] +\S+ +|--\S+ +)*(?:stash(?! +(?:list|show))|reset +--hard|restore|revert|clean"
    r"|(?:checkout|switch)(?! +(?:-q +)?-[bBcC] +\S+$)|merge|pull|rebase|cherry-pick|am)(?!\S)"
)
WRITES_A_FILE = re.compile(r"write_text|write_bytes|writeFile|open\(.*, *(?:mode=)?['\"][wa]")


class Activity:
    """Reads a session's calls as they are asked for, since a team's logs can hold gigabytes.

    `is_whole` is False for a log that has lost records, in which the absence of a call proves nothing.
    `deleted` are the files that the run's patch deletes, where there is one. To remove any other is only to tidy up.
    """

    def __init__(
        self, transcript: Transcript, is_whole: bool = True, deleted: Collection[str] | None = None
    ) -> None:
        self.deleted = deleted
        self.transcript = transcript
        self.uses = transcript.tool_uses
        self.is_whole = is_whole
        self._started: dict[int, list[Started]] = {}

    @cached_property
    def events(self) -> list[int]:
        """The index of each call among the transcript's events."""
        return [index for index, event in enumerate(self.transcript.events) if isinstance(event, ToolUse)]

    @cached_property
    def after_last_prompt(self) -> "Activity | None":
        """The same session with all before its last prompt blanked, so that calls keep their numbers.

        It is None if the run ended before the model had answered that prompt.
        """
        if not self.transcript.prompt_starts:
            return self
        start = self.transcript.prompt_starts[-1]
        earlier, last = self.transcript.events[:start], self.transcript.events[start:]
        is_answered = any(isinstance(event, ToolUse) or event.role == "assistant" for event in last)
        if self.transcript.unsent or not is_answered:
            return None
        blanks = [_NO_CALL if isinstance(event, ToolUse) else _NO_MESSAGE for event in earlier]
        # A report's skills are those of all the turns.
        transcript = replace(self.transcript, events=[*blanks, *last], reported_skills=None)
        return Activity(transcript, self.is_whole, self.deleted)

    @cached_property
    def gap(self) -> str | None:
        """Why the run may have started commands or touched files that the session does not show."""
        if self.unlisted_calls:
            return self.unlisted_calls
        for call, use in enumerate(self.uses, 1):
            if not use.is_understood and use.started is not False:
                return f'the tool of call {call} is unknown. Say what it does in the call\'s "extra"'
        return None

    @cached_property
    def unlisted_calls(self) -> str | None:
        """Why the run may have made calls that the session does not show."""
        if self.transcript.missing:
            return self.transcript.missing
        if not self.transcript.lists_tools:
            return "this agent does not list its tool calls"
        if not self.is_whole:
            return "the session is cut short"
        for call, use in enumerate(self.uses, 1):
            if use.hides_calls and use.started is not False:
                return f"call {call} ran a subagent whose own calls are not in the session"
        return None

    def commands(self, hints: Collection[str] = ("",), latest_first: bool = False) -> Iterator[Started]:
        """The commands that started or may have. A line where no word can start with one of `hints` is passed over."""
        calls: set[int] = set(self._unpredictable_calls)
        for hint in hints:
            word = re.compile(rf"(?:(?<!\w)|(?<=-m)){re.escape(hint)}")
            for call, text in self._lines.items():
                if hint in text and word.search(text):
                    calls.add(call)
        for call in sorted(calls, reverse=latest_first):
            yield from reversed(self.commands_of(call)) if latest_first else self.commands_of(call)

    @cached_property
    def _lines(self) -> dict[int, str]:
        """Each shell line, by its call, without the quotes that could split a word."""
        lines = {}
        for call, use in enumerate(self.uses, 1):
            if use.shell and use.started is not False:
                lines[call] = (
                    use.shell.replace("\\\n", "").replace("\\", "").replace('"', "").replace("'", "")
                )
        return lines

    @cached_property
    def _unpredictable_calls(self) -> list[int]:
        return [call for call, text in self._lines.items() if _UNKNOWN_COMMAND.search(text)]

    def commands_of(self, call: int) -> list[Started]:
        """The commands that one call started or may have."""
        if call not in self._started:
            self._started[call] = _started_by(self.uses[call - 1], call)
        return self._started[call]

    def missing_program(self, started: Started) -> str | None:
        """The program of a command, or of one that it launches, that the call's output says was not found."""
        if started.succeeded:
            return None
        missing = _said_missing(self.uses[started.moment.call - 1].result)
        for name, *_ in launched(started.command.words) if missing else ():
            if name in missing:
                return name
        return None

    def may_have_been_found(self, started: Started) -> bool:
        """Whether the complaint may be about another command of the call, as in `pytest || python -m pytest`."""
        missing = self.missing_program(started)
        for other in self.commands_of(started.moment.call):
            if other.moment != started.moment and self.missing_program(other) == missing:
                return True
        return False

    def reads(self, hints: Collection[str] = ("",), as_typed: bool = False) -> Iterator[Touched]:
        """The files that were read, in order, by `in_tree` paths. One that holds none of `hints` may be left out.

        Unless `as_typed`, a glob or a variable is taken to be able to hold them.
        """
        unpredictable: Collection[int] = ()
        if not as_typed:
            hints, unpredictable = (*hints, "*", "?", "{", "xargs"), set(self._unpredictable_calls)
        for call, use in enumerate(self.uses, 1):
            if call in self._lines:
                text = f"{use.folder} {self._lines[call]}"
                if call in unpredictable or any(hint in text for hint in hints):
                    for started in self.commands_of(call):
                        for path, sure in _read_by(started, use):
                            yield Touched(started.moment, self._path(use, started.command, path), sure)
            elif use.reads and use.started is not False and not use.failed:
                for path in use.reads:
                    if any(hint in path for hint in hints):
                        yield Touched(Moment(call), self.in_tree(path), bool(use.started))

    def writes_of(self, call: int) -> list[Touched]:
        """The files that one call wrote, by `in_tree` paths."""
        use = self.uses[call - 1]
        written = []
        is_unanswered = use.started is None and not use.result
        if use.shell is None and use.started is not False and (is_unanswered or not use.failed):
            for path in use.writes or ():
                written.append(Touched(Moment(call), self.in_tree(path), bool(use.started)))
        for started in self.commands_of(call) if use.shell else ():
            command = started.command
            for path in written_by(command, use.shell or ""):
                # A redirection writes even if its command then fails.
                sure = started.sure and (path in command.outputs or started.succeeded is not False)
                sure = sure and path != UNNAMED
                written.append(Touched(started.moment, self._path(use, command, path), sure))
        return written

    def restores(self) -> Iterator[Touched]:
        """The files and folders that git was told to put back as it has them, by `in_tree` paths."""
        for started in self.commands(["restore", "checkout", "reset"]):
            use = self.uses[started.moment.call - 1]
            for path in restored_by(started.command):
                yield Touched(started.moment, self._path(use, started.command, path), started.sure)

    def edits(self, since: Moment) -> Iterator[Touched]:
        """What changed the tree after a command, or may have, latest call first. Caches and logs do not count."""
        for call in range(len(self.uses), max(since.call, 1) - 1, -1):
            use = self.uses[call - 1]
            found = []
            for written in self.writes_of(call):
                if is_outside(written.name) or is_by_product(written.name) or written.moment <= since:
                    continue
                if self._keeps_output(written, since):
                    continue
                sure = written.sure and "$" not in written.name
                if self.removes(written):
                    if self.deleted is None:
                        sure = sure and not self.was_written_before(written)
                    elif not any(_may_hold(written.name, path) for path in self.deleted):
                        continue
                found.append(written._replace(sure=sure))
            for started in self.commands_of(call):
                if _may_write(started.command):
                    found.append(Touched(started.moment, "", sure=False))
            if use.shell is None and use.writes is None and not use.failed:
                found.append(Touched(Moment(call), "", sure=False))
            yield from (edit for edit in found if edit.moment > since)

    def command_at(self, moment: Moment) -> SimpleCommand | None:
        """None for a call of another tool than the shell."""
        for started in self.commands_of(moment.call):
            if started.moment == moment:
                return started.command
        return None

    def removes(self, write: Touched) -> bool:
        command = self.command_at(write.moment)
        return command is not None and only_removes(command)

    def was_written_before(self, write: Touched) -> bool:
        """Whether the session wrote that file earlier, so that it may be a scratch file of its own."""
        name = os.path.basename(write.name)
        for call, use in enumerate(self.uses[: write.moment.call], 1):
            if name in (use.shell or str(use.writes)):
                for earlier in self.writes_of(call):
                    if earlier.name == write.name and earlier.moment < write.moment:
                        return True
        return False

    def _keeps_output(self, write: Touched, of: Moment) -> bool:
        """Whether a write only keeps what a command printed, as in `pytest | tee out` and `(pytest) > out`."""
        command = self.command_at(write.moment) if write.moment.call == of.call else None
        if command is None:
            return False
        is_next = write.moment.step == of.step + 1
        return not command.words or (is_next and command.name == "tee" and command.stdin is None)

    def skills(self) -> list[Touched] | None:
        """The skills whose instructions reached the model, in order. None if the session cannot tell."""
        reported = self.transcript.reported_skills
        skills = [Touched(Moment(0), name, sure=True) for name in reported or ()]
        if not self.transcript.lists_tools:
            return None if reported is None else skills
        call = 0
        for event in self.transcript.events:
            if isinstance(event, Message):
                for name in _expanded(event):  # It comes after the call before it.
                    skills.append(Touched(Moment(call, step=AFTER), name, sure=True))
                continue
            call += 1
            if event.skill and event.started is not False and not event.failed:
                skills.append(Touched(Moment(call), event.skill, bool(event.started)))
        for read in self.reads(["SKILL"], as_typed=True):
            skills += self._skills_in(read)
        return sorted(skills, key=lambda skill: skill.moment)

    def _skills_in(self, read: Touched) -> list[Touched]:
        """Where the line leaves a doubt, a skill's header in the output settles it."""
        found = _SKILL_FILE.search(read.name)
        name = found[1] if found else "*"
        use = self.uses[read.moment.call - 1]
        is_searched_for = read.name == UNNAMED and "SKILL.md" in (use.shell or "")
        if not (found or is_searched_for or (read.name.endswith("SKILL.md") and "$" in read.name)):
            return []
        is_pattern = bool(set(name) & set("*?${"))
        if read.sure and not is_pattern:
            return [read._replace(name=name)]
        shown = re.findall(r"(?m)^\s*(?:\d+\s+)?name: *['\"]?([\w.-]+)", use.result)
        if is_pattern and shown:
            return [Touched(read.moment, each, sure=True) for each in shown]
        return [Touched(read.moment, "*" if is_pattern else name, sure=name in shown)]

    def skills_used(self) -> list[str] | None:
        """The names of the skills that were surely used, in order of first use."""
        skills = self.skills()
        if skills is None:
            return None
        return list(dict.fromkeys(skill.name for skill in skills if skill.sure))

    def _path(self, use: ToolUse, command: SimpleCommand, path: str) -> str:
        for folder in (command.folder, use.folder):
            if not path.startswith(("~", "$")):
                path = os.path.join(folder, path)
        return self.in_tree(path)

    def in_tree(self, path: str) -> str:
        """A path from the root of the tree. One outside the tree is absolute."""
        return _in_tree(path, self.transcript.cwd.rstrip("/") if self.transcript.cwd else "/tree")


@lru_cache(maxsize=1024)
def _in_tree(path: str, root: str) -> str:
    """A path that starts at a variable stays as typed, and so does one from the home that leads elsewhere."""
    if not path.startswith(("~", "$")):
        return os.path.normpath(os.path.join(f"{root}/", path)).removeprefix(f"{root}/")
    from_home, home = _FROM_HOME.fullmatch(path), _HOME_FOLDER.match(root)
    if from_home and home:
        expanded = os.path.normpath(home[0] + from_home[1])
        if expanded.startswith(f"{root}/"):
            return expanded.removeprefix(f"{root}/")
    return path


def is_outside(path: str) -> bool:
    return path.startswith(("/", "~", "$HOME", "${HOME", "$TMP", "${TMP"))


def is_by_product(path: str) -> bool:
    return bool(_BY_PRODUCT.search(path))


def _may_hold(removed: str, path: str) -> bool:
    """Whether what `rm` was given, which may be a folder, a glob or a variable, could stand for this file."""
    if removed == path or set(removed) & set("$`{"):
        return True
    return path.startswith(f"{removed}/") or fnmatchcase(path, removed) or fnmatchcase(path, f"{removed}/*")


def skills_expanded(transcript: Transcript) -> list[str]:
    names = []
    for event in transcript.events:
        if isinstance(event, Message):
            names += _expanded(event)
    return names


def _expanded(message: Message) -> list[str]:
    return _EXPANDED.findall(message.text) if message.role == "user" else []


class _Complaints(NamedTuple):
    not_found: set[str]
    failed: set[str]
    """The programs that complained, or were not found."""
    of_the_shell: list[str]
    """Its other complaints, which may be about any command, such as one whose output it could not open."""


def _complaints_in(output: str) -> _Complaints:
    complaints = _Complaints(set(), set(), [])
    for speaker, complaint in _COMPLAINT.findall(f"\n{output}"):
        if speaker in RELIABLE:
            complaints.failed.add(speaker)
        elif missing := _NOT_FOUND.search(complaint):
            complaints.not_found.add(missing[1] or missing[2])
        else:
            complaints.of_the_shell.append(complaint)
    complaints.failed.update(complaints.not_found)
    return complaints


@lru_cache(maxsize=1)  # Each command of a call asks in turn.
def _said_missing(output: str) -> set[str]:
    names = set(_complaints_in(output).not_found)
    for found in _NOT_LAUNCHED.finditer(f"\n{output}"):
        names.add(found[found.lastindex or 0])
    return set(map(os.path.basename, names))


def _started_by(use: ToolUse, call: int) -> list[Started]:
    """The commands of one call. Its exit status and the shell's complaints tell which branches were taken."""
    if not use.shell or use.started is False:
        return []
    complaints = _complaints_in(use.result)
    reliable = RELIABLE - complaints.failed
    if complaints.of_the_shell or _SILENCED_GROUP.search(use.shell):
        reliable = frozenset()
    script = read_line(use.shell, reliable)
    has_status = use.started and use.has_status
    if has_status and not script.can_end(succeeded=not use.failed):  # Something failed without a complaint.
        script = read_line(use.shell)
    fates = script.fates(not use.failed if has_status else None)
    # A call that was stopped, or left running, may not have got past its first command that takes time.
    is_reached = bool(use.started)

    found = []
    for step, (command, fate) in enumerate(zip(script.commands, fates, strict=True)):
        if fate.started is False:
            continue
        name = command.words[0] if command.words else ":"
        if name in complaints.not_found:
            found.append(Started(Moment(call, step), command, sure=True, succeeded=False))
            continue
        succeeded = fate.succeeded if has_status and name != "find" else None
        found.append(Started(Moment(call, step), command, is_reached and bool(fate.started), succeeded))
        is_reached = is_reached and (use.has_status or name in RELIABLE or name == ":")
    if script.unread and not any(map(_SYNTAX_ERROR.search, complaints.of_the_shell)):
        unknown = SimpleCommand([Expanded("$UNREAD")], script.unread, "", [], [], None, False, False)
        found.append(Started(Moment(call, len(fates)), unknown, sure=False, succeeded=None))
    return found


def _read_by(started: Started, use: ToolUse) -> Iterator[tuple[str, bool]]:
    """Each file that a command read, and whether that is sure. A line may fail after it has read."""
    paths = read_by(started.command)
    if not paths or (started.succeeded is False and len(paths) == 1):
        return
    sure = started.sure
    if started.command.hides_errors and not started.succeeded:
        if _NO_OUTPUT.fullmatch(use.result):
            return
        sure = False
    complaints = [] if started.succeeded else _complaints_about_files(use.result)
    for path in paths:
        if not any(complaint.endswith((f" {path}", f"'{path}'")) for complaint in complaints):
            yield path, sure and path != UNNAMED and not (complaints and isinstance(path, Expanded))


def _complaints_about_files(output: str) -> list[str]:
    """Each complaint up to its reason, so that it ends on the file's name."""
    complaints = []
    for found in _UNREADABLE.finditer(output):
        line = output[output.rfind("\n", 0, found.start()) + 1 : found.start()]
        complaints.append(line.removesuffix(" for reading"))
    return complaints


def _may_write(command: SimpleCommand) -> bool:
    """Whether it may change files that it does not name: some of git's commands, and a script in the line."""
    if not command.words:
        return False
    program = unversioned(launched(command.words)[-1][0])
    if program in ("python", "node"):
        return bool(WRITES_A_FILE.search(f"{command.text}\n{command.stdin}"))
    return isinstance(program, Expanded) or bool(_REWRITES.match(" ".join(launched(command.words)[-1])))
