"""A branch's history as the changes that landed on it, newest first."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from trysquare.workspace.git import GitError
from trysquare.workspace.repository import Repository

_PAGE = 500
_PATH_IN_HEADER = re.compile(r'^(?:diff --git .* "?b/|--- "?a/|\+\+\+ "?b/|rename to "?)(.*?)"?\t?$', re.M)
# Each option outranks a personal setting that would change what is printed.
_LOG = (
    *(
        "--no-replace-objects",
        "-c",
        "log.follow=false",
        "log",
        "--first-parent",
        "--diff-merges=first-parent",
    ),
    *("--name-status", "-z", "--no-renames", "--no-relative", "--no-show-signature", "--no-color"),
    *("--ignore-submodules=none", "--encoding=UTF-8", "--format=%x00%H %P%n%B"),
)


@dataclass(frozen=True)
class Change:
    """A commit, and how it differs from its first parent. For a merge, that is all that the branch brought."""

    commit: str
    parents: tuple[str, ...]
    message: str
    written: tuple[str, ...]
    deleted: tuple[str, ...]

    @property
    def subject(self) -> str:
        return self.message.strip().partition("\n")[0]

    @property
    def is_merge(self) -> bool:
        return len(self.parents) > 1


@dataclass(frozen=True)
class FileDiff:
    path: str
    text: str

    @property
    def is_new(self) -> bool:
        """Whether it was created or moved here."""
        return bool(re.search(r"^(new file mode|rename to) ", self.text, re.M))

    @property
    def old_blob(self) -> str | None:
        """The id of its old content. None if it was created, or only moved."""
        found = re.search(r"^index (\w+)\.\.", self.text, re.M)
        return found[1] if found and found[1].strip("0") else None

    @property
    def new_blob(self) -> str | None:
        """The id of its new content. None if it was deleted, or only moved."""
        found = re.search(r"^index \w+\.\.(\w+)", self.text, re.M)
        return found[1] if found and found[1].strip("0") else None

    @property
    def added(self) -> list[str]:
        return self._lines("+")

    @property
    def removed(self) -> list[str]:
        return self._lines("-")

    def _lines(self, sign: str) -> list[str]:
        hunks = self.text.partition("\n@@")[2]
        return [line[1:] for line in hunks.split("\n") if line.startswith(sign)]


def changes_on(
    repository: Repository, tip: str, since: datetime | None = None, without: Sequence[str] = ()
) -> Iterator[Change]:
    """The line of first parents, less what the commits `without` contain. It is read a page at a time."""
    bounds = [f"^{commit}" for commit in without] + ([f"--since={since:%Y-%m-%d %H:%M:%S}"] if since else [])
    while True:
        log = repository.ask(*_LOG, f"--max-count={_PAGE}", tip, *bounds, "--")
        page = [_change(record) for record in log.strip(b"\0").split(b"\0\0") if record]
        yield from page
        if len(page) < _PAGE or not page[-1].parents:
            return
        tip = page[-1].parents[0]


def diff_between(repository: Repository, old: str, new: str) -> list[FileDiff]:
    """For reading, not for applying: a file that only moved has no lines, and bad bytes are replaced."""
    return _diff(repository, old, new)


def diff_of(repository: Repository, commit: str) -> list[FileDiff]:
    """What one commit changed. A merge changed nothing."""
    return _diff(repository, commit)


def _diff(repository: Repository, *commits: str) -> list[FileDiff]:
    options = ("-r", "--root", "--patch", "--full-index", "--find-renames", "--no-ext-diff", "--no-textconv")
    patch = repository.ask(
        "-c", "core.quotePath=false", "diff-tree", *options, "--end-of-options", *commits, "--"
    )
    diffs = []
    for text in re.split(r"(?m)^(?=diff --git )", patch.decode(errors="replace")):
        header = text.partition("\n@@")[0]
        if names := _PATH_IN_HEADER.findall(header):
            diffs.append(FileDiff(names[-1], text))
    return diffs


def was_ever_held(repository: Repository, commit: str, change: FileDiff) -> bool:
    """Whether the file had that new content at any of the commit's ancestors."""
    search = ("-c", "log.follow=false", "log", "-1", "--format=%H", f"--find-object={change.new_blob}")
    return bool(repository.ask(*search, "--no-show-signature", commit, "--", change.path))


def commits_that_changed(repository: Repository, commit: str, path: str, lines: Iterable[str]) -> list[str]:
    """The commit's ancestors that added or removed one of the lines, newest first. It follows renames."""
    pattern = "|".join(re.sub(r"[][\\.^$*+?(){}|]", r"\\\g<0>", line) for line in lines)
    options = ("--follow", "--topo-order", "--format=%H", "--no-show-signature", "--no-textconv")
    return repository.text("log", *options, f"-G{pattern}", commit, "--", path).split()


def content_of(repository: Repository, blob: str | None) -> str:
    """A file's text, for reading. It is empty if there is no such file, as for a submodule."""
    with suppress(GitError):
        return repository.blob(blob).decode(errors="replace").replace("\r\n", "\n") if blob else ""
    return ""


def words_at(repository: Repository, commit: str, words: Collection[str]) -> set[str]:
    """Those of the words that some text file of the commit holds."""
    patterns = [part for word in words for part in ("-e", word)]
    return set(_grep(repository, commit, "--only-matching", "-w", *patterns)) if words else set()


def lines_with(repository: Repository, commit: str, words: Iterable[str]) -> list[str]:
    """The lines of the commit's text files that hold all the words, in any case."""
    _, *patterns = (part for word in words for part in ("--and", "-e", word))
    return _grep(repository, commit, "--ignore-case", *patterns)


def _grep(repository: Repository, commit: str, *search: str) -> list[str]:
    options = ("-I", "-h", "--no-line-number", "--no-column", "--no-color", "-F")
    with suppress(GitError):  # Finding none is an error to git.
        return repository.text("grep", *options, *search, commit, "--").split("\n")
    return []


def _change(record: bytes) -> Change:
    head, *fields = record.split(b"\0")
    ids, _, message = head.decode(errors="replace").partition("\n")
    commit, *parents = ids.split()
    statuses, paths = [field.strip() for field in fields[::2]], map(os.fsdecode, fields[1::2])
    status_of = dict(zip(paths, statuses, strict=False))
    return Change(
        commit,
        tuple(parents),
        message,
        written=tuple(path for path, status in status_of.items() if status != b"D"),
        deleted=tuple(path for path, status in status_of.items() if status == b"D"),
    )
