"""What a session's own calls show of the files that it changed, for a log that comes with no patch.

An edit tool shows its file and its lines. A shell command shows the files that it names, and seldom their lines.
What a program changes of its own accord, as a formatter or a build does, is in no log.
"""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from trysquare.agents.logs import LineChanges, line_changes, patch_changes
from trysquare.analysis.checks import Finding, Quote, absent, any_of, found_at, hints_of
from trysquare.assay.activity import WRITES_A_FILE, Activity, Moment, Touched, is_by_product, is_outside
from trysquare.assay.shell import only_removes
from trysquare.globs import matches_any

_REDIRECTION = re.compile(r">(?!&\d|\s?/dev/null)")
_WRITERS = {
    *("tee", "rm", "delete", "touch", "truncate", "cp", "mv", "install", "ln"),
    *("apply", "patch", "apply_patch", "sed", "perl"),
}
_WORD = re.compile(r"\w+")
_IN_PLACE = re.compile(r" -\w*i|--in-place")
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
            lines, unseen = self._lines_added(path, patterns)
            for text, write in lines:
                if write.sure and (not globs or matches_any(path, globs)):
                    return self._at(write.moment, True, f"added {quote(text)} to {quote(path)}")
                doubt = write.moment
            doubt = doubt or unseen
        where = f" in {any_of(globs)}" if globs else ""
        reason = f"no call added a line that matches {any_of(regexes)}{where}"
        return self._absent(reason, doubt or self._names(globs))

    @cached_property
    def _writes(self) -> dict[str, list[Touched]]:
        """The writes to each file of the tree, in order."""
        writes: dict[str, list[Touched]] = {}
        for call, use in enumerate(self.activity.uses, 1):
            if use.writes or (use.shell and _may_name_a_write(use.shell)):
                found = self.activity.writes_of(call)
                for write in _without_guesses(found) if use.shell else found:
                    path = _WORKTREE.sub("", write.name)
                    if not (is_outside(path) or path.startswith(".git/")):
                        sure = write.sure and not (use.shell and _PATTERN.search(path))
                        writes.setdefault(path, []).append(Touched(write.moment, write.name, sure))
        return writes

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

    def _lines_added(self, path: str, patterns: list[re.Pattern[str]]) -> tuple[list[_Line], Moment | None]:
        """The matching lines that were added to a file and stayed, and a write whose lines are not shown."""
        added: list[_Line] = []
        removed: list[str] = []
        unseen = None
        for write in self._writes[path]:
            changes = self._changes(write)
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

    def _read_before(self, write: Touched, lines: list[str]) -> list[str]:
        """Those of a rewritten file's lines that it held already, as the session's reads of it showed."""
        shown = set()
        first_write = self._writes[_WORKTREE.sub("", write.name)][0]
        for read in self.activity.reads([os.path.basename(write.name)]):
            if read.name == write.name and read.moment < first_write.moment:
                result = self.activity.uses[read.moment.call - 1].result
                shown.update(_LINE_NUMBER.sub("", result).splitlines())
        return [line for line in lines if line in shown]

    def _changes(self, write: Touched) -> LineChanges | None:
        """What one write did to its file's lines. None if the call does not show that."""
        use = self.activity.uses[write.moment.call - 1]
        command = self.activity.command_at(write.moment)
        if command is None:
            by_path = line_changes(use)
        elif only_removes(command):
            return LineChanges([], [], is_whole=True)
        else:
            name = command.arguments[0] if command.name == "git" and command.arguments else command.name
            if name in ("touch", "mv") and not command.outputs:
                return LineChanges([], [])
            if name in ("cat", "tee") and command.stdin is not None:
                appends = re.search(r">>| -a\b", command.text)
                return LineChanges(command.stdin.splitlines(), [], is_whole=not appends)
            if name != "apply_patch":
                return None
            by_path = patch_changes(command.stdin or " ".join(command.arguments))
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


def _may_name_a_write(line: str) -> bool:
    """A quick look, which spares most lines the slow reading."""
    if ">" in line and _REDIRECTION.search(line):
        return True
    writers = _WRITERS.intersection(_WORD.findall(line))
    return bool(writers - {"sed", "perl"} or (writers and _IN_PLACE.search(line)))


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
    pattern = _PATTERN.search(path)
    if pattern is None:
        return any(glob.lstrip("./").startswith(f"{path}/") for glob in globs)
    folder = path[: pattern.start()].rpartition("/")[0]
    suffix = os.path.splitext(path)[1]
    for glob in globs:
        suffixes = {suffix, os.path.splitext(glob)[1]}
        if len(suffixes) == 2 and all(each[1:].isalnum() for each in suffixes):
            continue
        fixed = re.split(r"[*?\[]", glob.removeprefix("./").lstrip("/"))[0]
        if "/" not in glob.rstrip("/") or fixed.startswith(folder) or folder.startswith(fixed):
            return True
    return False


def _matching(lines: list[str], patterns: list[re.Pattern[str]]) -> list[str]:
    found: set[str] = set()
    for pattern in patterns:
        found.update(filter(pattern.search, lines))
    return [line for line in lines if line in found] if found else []
