"""What a session's own calls show of the files that it changed, for a log that comes with no patch.

An edit tool shows its file and its lines. A shell command shows the files that it names, and seldom their lines.
What a program changes of its own accord, as a formatter or a build does, is in no log.
"""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from trysquare.agents.line_changes import LineChanges, line_changes, patch_changes
from trysquare.analysis.checks import Finding, Quote, absent, any_of, found_at, hints_of
from trysquare.assay.activity import WRITES_A_FILE, Activity, Moment, Touched, is_by_product, is_outside
from trysquare.assay.shell import file_command, may_write, only_removes
from trysquare.globs import matches_any, may_match

# A script in the line, or a program that is told to rewrite its files.
_REWRITES = re.compile(f"{WRITES_A_FILE.pattern}|--write|--fix")
_READS_ONLY = re.compile(r"get|list|read|search|fetch|find|query|view|ask|todo|plan", re.IGNORECASE)
_WORKTREE = re.compile(r"^\.claude/worktrees/[^/]+/")
_PATTERN = re.compile(r"[*?$`{]")
_LINE_NUMBER = re.compile(r"^ *\d+[\t→]", re.MULTILINE)


class _Line(NamedTuple):
    text: str
    write: Touched


class LoggedEdits:
    """Judges `changed`, `changed_only` and `added`. A change counts even if it was undone, and a line does not."""

    def __init__(self, activity: Activity) -> None:
        self.activity = activity

    def changed(self, globs: list[str], quote: Quote) -> Finding:
        doubt = None
        for path, write in self._files.items():
            if write.sure and matches_any(path, globs):
                return self._at(write.moment, True, f"changed {quote(path)}")
            if not doubt and _may_match(path, globs):
                doubt = write.moment
        return self._absent(
            f"no call changed a file that matches {any_of(globs)}", doubt or self._names(globs)
        )

    def changed_only(self, globs: list[str], quote: Quote) -> Finding:
        doubt = next(iter(self._unnamed_writes), None)
        for path, write in self._files.items():
            if is_by_product(path) or matches_any(path, globs) or matches_any(f"{path}/*", globs):
                continue
            if write.sure and not _may_match(path, globs):
                return self._at(write.moment, False, f"changed {quote(path)}")
            doubt = write.moment
        outside = self._absent(f"no call changed anything but {any_of(globs)}", doubt)
        return outside if outside.value is None else Finding(True, outside.reason)

    def added(self, regexes: list[str], globs: list[str], quote: Quote) -> Finding:
        patterns = [re.compile(regex) for regex in regexes]
        doubt = None
        for path in self._files:
            if globs and not _may_match(path, globs):
                continue
            lines, unseen = self._lines_added(path, patterns, globs)
            for text, write in lines:
                stays = write.sure and not self._may_be_restored(write)
                if stays and (not globs or matches_any(path, globs)):
                    return self._at(write.moment, True, f"added {quote(text)} to {quote(path)}")
                doubt = write.moment
            doubt = doubt or unseen
        where = f" in {any_of(globs)}" if globs else ""
        reason = f"no call added a line that matches {any_of(regexes)}{where}"
        return self._absent(reason, doubt or self._names(globs))

    @cached_property
    def _writes(self) -> dict[str, list[Touched]]:
        """The writes to each file of the tree, in order. To remove a folder is to remove what was written in it."""
        writes: dict[str, list[Touched]] = {}
        for write in self._all_writes:
            path = _in_project(write.name)
            if is_outside(path) or path.startswith(".git/"):
                continue
            is_of_a_shell = self.activity.uses[write.moment.call - 1].shell
            held = []
            if is_of_a_shell and self.activity.removes(write):
                held = [file for file in writes if file != path and _holds(path, file)]
            for file in held:
                writes[file].append(write)
            # A removed folder that held the session's own files may have held no other.
            if held or (is_of_a_shell and _PATTERN.search(path)):
                write = write._replace(sure=False)
            writes.setdefault(path, []).append(write)
        return writes

    @cached_property
    def _all_writes(self) -> list[Touched]:
        """Every write in order, those outside the tree included."""
        found: list[Touched] = []
        for call, use in enumerate(self.activity.uses, 1):
            if use.writes or (use.shell and may_write(use.shell)):
                writes = self.activity.writes_of(call)
                found += _without_guesses(writes) if use.shell else writes
        return found

    @cached_property
    def _files(self) -> dict[str, Touched]:
        """Each file's first write that is sure, or else its first. One written and then removed may be scratch."""
        files = {}
        for path, writes in self._writes.items():
            files[path] = max(writes, key=lambda write: write.sure)
            if self.activity.removes(writes[-1]) and not self.activity.removes(writes[0]):
                files[path] = writes[0]._replace(sure=False)
        return files

    @cached_property
    def _unnamed_writes(self) -> dict[Moment, str]:
        """The text of each call that may write files in a way that is not understood."""
        texts = {}
        for call, use in enumerate(self.activity.uses, 1):
            if use.started is False:
                continue
            if use.shell:
                if _REWRITES.search(use.shell):
                    texts[Moment(call)] = use.shell
            elif use.shell is None and use.writes is None and not _READS_ONLY.search(use.name):
                texts[Moment(call)] = str(use.arguments)
        return texts

    def _names(self, globs: list[str]) -> Moment | None:
        """The first of those calls that mentions what a glob holds. With no globs, any file will do."""
        hints = hints_of(globs) or [""]
        for moment, text in self._unnamed_writes.items():
            if any(hint in text for hint in hints):
                return moment
        return None

    def _lines_added(
        self, path: str, patterns: list[re.Pattern[str]], globs: list[str]
    ) -> tuple[list[_Line], Moment | None]:
        """The matching lines that were added to a file and stayed, and a write whose lines are not shown."""
        added: list[_Line] = []
        removed: list[str] = []
        unseen = None
        for write in self._writes[path]:
            changes = self._changes(write, globs)
            if changes is None:
                unseen = write.moment
                # Such a write may also have taken the lines out again.
                added = [_Line(text, earlier._replace(sure=False)) for text, earlier in added]
                continue
            new, old = _matching(changes.added, patterns), _matching(changes.removed, patterns)
            if changes.is_whole:
                old = [line.text for line in added] + (self._read_before(write, new) if new else [])
            for text in old if write.sure else ():
                ours = [line for line in added if line.text == text]
                if ours:
                    added.remove(ours[-1])
                else:
                    removed.append(text)
            for text in new:
                if text in removed:
                    removed.remove(text)
                else:
                    added.append(_Line(text, write))
        return added, unseen

    def _may_be_restored(self, write: Touched) -> bool:
        """Whether git put the file back later. Its lines are then gone, unless they had been committed."""
        for restore in self.activity.restores():
            if restore.moment > write.moment and _holds(restore.name, write.name):
                return True
        return False

    def _moves_within(self, move: Moment, globs: list[str]) -> bool:
        """Whether a `mv` names only files that are searched, so that it brings no line in and takes none out."""
        for write in self._all_writes:
            is_searched = not globs or _may_match(_in_project(write.name), globs)
            if write.moment == move and (is_outside(write.name) or not is_searched):
                return False
        return True

    def _read_before(self, write: Touched, lines: list[str]) -> list[str]:
        """Those of a rewritten file's lines that it held already, as the session's reads of it showed."""
        shown = set()
        first_write = self._writes[_in_project(write.name)][0]
        for read in self.activity.reads([os.path.basename(write.name)]):
            if read.name == write.name and read.moment < first_write.moment:
                result = self.activity.uses[read.moment.call - 1].result
                shown.update(_LINE_NUMBER.sub("", result).splitlines())
        return [line for line in lines if line in shown]

    def _changes(self, write: Touched, globs: list[str]) -> LineChanges | None:
        """What one write did to its file's lines. None if the call does not show that."""
        use = self.activity.uses[write.moment.call - 1]
        command = self.activity.command_at(write.moment)
        if command is None:
            by_path = line_changes(use)
        elif only_removes(command):
            return LineChanges([], [], is_whole=True)
        else:
            name, words, _ = file_command(command)
            keeps_lines = name == "touch" or (name == "mv" and self._moves_within(write.moment, globs))
            if keeps_lines and not command.outputs:
                return LineChanges([], [])
            if name in ("cat", "tee") and command.stdin is not None:
                appends = re.search(r">>| -a\b| --append", command.text)
                return LineChanges(command.stdin.splitlines(), [], is_whole=not appends)
            if name != "apply_patch":
                return None
            by_path = patch_changes(command.stdin or " ".join(words))
        for path, changes in by_path.items():
            if len(by_path) == 1 or f"/{write.name}".endswith(f"/{self.activity.in_tree(path)}"):
                return changes
        return None

    def _at(self, moment: Moment, value: bool | None, what: str) -> Finding:
        return found_at(self.activity, moment, value, what)

    def _absent(self, reason: str, doubt: Moment | None) -> Finding:
        if doubt:
            return self._at(doubt, None, "may have made such a change, and the log does not show it")
        return absent(self.activity, reason)


def _in_project(path: str) -> str:
    """A file in one of Claude Code's worktrees stands for the project's own."""
    return _WORKTREE.sub("", path)


def _without_guesses(writes: list[Touched]) -> Iterator[Touched]:
    """`cp a b` is read as a write of both `b` and `b/a`. A suffix tells that `b` is a file."""
    names = {write.name for write in writes}
    folders = names.intersection(map(os.path.dirname, names))
    for write in writes:
        parent = os.path.dirname(write.name)
        if parent in folders and os.path.splitext(parent)[1]:
            continue
        if write.name not in folders or os.path.splitext(write.name)[1]:
            yield write


def _may_match(path: str, globs: list[str]) -> bool:
    """Whether it matches, or is a folder or a pattern that could stand for a file that does."""
    if matches_any(path, globs):
        return True
    if _PATTERN.search(path):
        may_be_a_folder = not os.path.splitext(path)[1]
        return may_match(f"{path}/**" if may_be_a_folder else path, globs)
    return any(glob.removeprefix("./").lstrip("/").startswith(f"{path}/") for glob in globs)


def _holds(operand: str, path: str) -> bool:
    """Whether a command's operand is this file, a folder above it, or a glob that matches either."""
    return operand == path or matches_any(path, [f"/{operand}"])


def _matching(lines: list[str], patterns: list[re.Pattern[str]]) -> list[str]:
    found: set[str] = set()
    for pattern in patterns:
        found.update(filter(pattern.search, lines))
    return [line for line in lines if line in found] if found else []
