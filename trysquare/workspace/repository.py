"""Reading the user's repository: its refs and remotes, its trees, and its history."""

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from trysquare import limits
from trysquare.errors import Refusal
from trysquare.scenario.arm import Blob
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.materials import Materials
from trysquare.text import one_line
from trysquare.workspace.git import (
    NOT_INSTALLED,
    SAFETY_OPTIONS,
    GitError,
    git,
    init_byte_store,
    nul_split,
    operator_git,
    stray_variables,
)

if TYPE_CHECKING:
    from git import Git

_OPTIONS = ("--literal-pathspecs", "--no-optional-locks", "-c", "safe.bareRepository=all")


class TreeEntry(NamedTuple):
    mode: str
    """As git writes it: 100644 a file, 100755 a program, 120000 a link, 160000 a submodule."""
    id: str


@dataclass(frozen=True)
class Repository:
    """Paths are taken from `folder`, which may be any folder of a work tree, or a bare repository.

    Only GitPython's command layer is used. Its `Repo` obeys the operator's GIT_WORK_TREE and
    GIT_OBJECT_DIRECTORY, cannot parse SHA-256 ids, and keeps `git cat-file` processes alive.
    """

    folder: Path
    keeps_fetched: bool = True
    """If it is false, what git must fetch for a partial clone is read and thrown away."""

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        """The work tree that holds a folder, from its root."""
        return cls(Path(cls(folder).text("rev-parse", "--show-toplevel")))

    def commit(self, revision: str) -> str | None:
        """The commit that any revision names now: `HEAD`, `origin/main`, a tag, a short id."""
        with suppress(GitError):
            return self.text("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return None

    def ref_names(self) -> list[str]:
        """Branches, remote branches and tags, as people type them."""
        kinds = ("refs/heads", "refs/remotes", "refs/tags")
        return self.text("for-each-ref", "--format=%(refname:lstrip=2)", *kinds).split()

    def remotes(self) -> list[str]:
        return self.text("remote").split()

    def setting(self, key: str) -> str:
        """The value of a key in git's config, or an empty string."""
        return self.text("config", "--default=", "--get", key)

    def is_shallow(self) -> bool:
        return self.text("rev-parse", "--is-shallow-repository") == "true"

    def tree(self, revision: str, *paths: str) -> dict[str, TreeEntry]:
        """The files of a revision: all of them, or those at or under `paths`."""
        entries = {}
        for line in nul_split(self.ask("ls-tree", "-r", "-z", revision, "--", *paths)):
            about, _, name = line.partition("\t")
            mode, _kind, object_id = about.split()
            entries[name] = TreeEntry(mode, object_id)
        return entries

    def blob(self, name: str) -> bytes:
        """The stored bytes of a file, named by its id or as `revision:path`."""
        return self.ask("cat-file", "blob", name)

    def text(self, *words: str) -> str:
        return os.fsdecode(self.ask(*words)).removesuffix("\n")

    def ask(self, *words: str) -> bytes:
        """The output of a git command that only reads."""
        if self.keeps_fetched:
            return self._execute(words)
        with suppress(GitError):
            return self._execute(words, "GIT_NO_LAZY_FETCH=1")
        objects = self.folder / Repository(self.folder).text("rev-parse", "--git-path", "objects")
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "info").mkdir()
            Path(scratch, "info/alternates").write_bytes(os.fsencode(objects.absolute()) + b"\n")
            return self._execute(words, f"GIT_OBJECT_DIRECTORY={scratch}")

    def _execute(self, words: Sequence[str], *variables: str) -> bytes:
        # GitPython can add to the environment but not take from it, so `env` does that.
        unset = []
        for name in stray_variables():
            unset += ["-u", name]
        command = ["git", "-C", str(self.folder), *_OPTIONS, *SAFETY_OPTIONS, *words]
        status, output, errors = _gitpython().execute(
            ["/usr/bin/env", *unset, *variables, *command],
            with_extended_output=True,
            with_exceptions=False,
            stdout_as_string=False,
            strip_newline_in_stdout=False,
        )
        if status:
            raise GitError(f"git: {one_line(errors)}")
        return bytes(output)


@cache
def _gitpython() -> "Git":
    """GitPython is imported on first use: it takes longer than all of `--help`, or of a `doit` with nothing to do."""
    try:
        from git import Git
    except ImportError:  # GitPython runs `git version` as it is imported.
        raise Refusal(NOT_INSTALLED) from None
    return Git()


# What the repository around a folder says about it. Outside a repository, the answers are empty.


class Commit(NamedTuple):
    id: str
    date: str
    subject: str


def left_out(folder: Path) -> list[str]:
    """The files under a folder that `git add` would skip."""
    with suppress(Refusal):
        return nul_split(
            Repository(folder).ask("ls-files", "-z", "--others", "--ignored", "--exclude-standard")
        )
    return []


def head_of(folder: Path) -> tuple[Path, str] | None:
    """The root and current commit of the repository around a folder."""
    with suppress(Refusal):
        repository = Repository.around(folder)
        commit = repository.commit("HEAD")
        if commit:
            return repository.folder, commit
    return None


def last_commit(folder: Path) -> str | None:
    """The latest commit that changed anything under a folder."""
    # On plain git: every `doit` asks this, and must not wait for GitPython to load.
    with suppress(Refusal):
        return operator_git(folder, "rev-list", "-1", "HEAD", "--", ".").decode().strip()
    return None


def commits_of(folder: Path, names: Sequence[str]) -> dict[str, list[Commit]]:
    """The commits that changed each file, newest first. The files are named from `folder`."""
    found: dict[str, list[Commit]] = {name: [] for name in names}
    if not names:
        return found
    settings = ["-c", "log.follow=false", "-c", "log.showRoot=true"]
    options = ["-z", "--name-only", "--relative", "--no-renames", "--no-show-signature", "--no-color"]
    try:
        log = Repository(folder).ask(*settings, "log", *options, "--format=%x00%x00%H %cs %s", "--", *names)
    except Refusal:
        return found
    for record in log.split(b"\0\0"):
        head, *paths = record.strip(b"\0").split(b"\0")
        if not head:
            continue
        commit = Commit(*head.decode(errors="replace").split(" ", 2))
        changed = {os.fsdecode(path.removeprefix(b"\n")) for path in paths}
        for name in found.keys() & changed:
            found[name].append(commit)
    return found


OTHER_SIDES = ("MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD", "HEAD^2")
"""What is being merged into the work tree, or just was."""
STASHED = "refs/stash^3"
"""The untracked files that `git stash -u` took."""

_CONFLICT = re.compile(
    rb"^<{7}(?: .*)?\r?\n(?P<ours>(?s:.*?))"
    rb"(?:^\|{7}(?: .*)?\r?\n(?s:.*?))?"
    rb"^={7}\r?\n(?P<theirs>(?s:.*?))^>{7}(?: .*)?\r?\n",
    re.MULTILINE,
)


def sides(data: bytes) -> list[bytes]:
    """Our side then theirs, of a file with conflict markers. Any other file is its own only side."""
    if not _CONFLICT.search(data):
        return [data]
    return [_CONFLICT.sub(rb"\g<ours>", data), _CONFLICT.sub(rb"\g<theirs>", data)]


def file_at(top: Path, revision: str, name: str) -> bytes | None:
    with suppress(Refusal):
        return Repository(top).blob(f"{revision}:./{name}")
    return None


def folder_versions(top: Path, name: str) -> Iterator[tuple[str, dict[str, bytes]]]:
    """Each revision that changed a folder, with the folder's files there: the stash, ours, then theirs."""
    seen = set()
    for start in (STASHED, "HEAD", *OTHER_SIDES):
        with suppress(Refusal):
            log = Repository(top).text("rev-list", "--full-history", start, "--", name)
            for revision in log.split():
                if revision in seen:
                    continue
                seen.add(revision)
                files = {}
                for path in Repository(top).tree(revision, name):
                    files[path.removeprefix(f"{name}/")] = file_at(top, revision, path) or b""
                yield revision, files


# A commit or a folder as a `FileTree`. A file is read only when it is asked for.


_PROGRAM, _LINK, _SUBMODULE = "100755", "120000", "160000"
_WOULD_ADD = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")


def tree_of_commit(place: Path, commit: str) -> FileTree:
    """A commit's files. Reading them leaves a partial clone as it is."""
    repository = Repository(place, keeps_fetched=False)
    entries = repository.tree(commit)

    def with_mode(mode: str) -> frozenset[str]:
        return frozenset(name for name, entry in entries.items() if entry.mode == mode)

    @cache
    def load(name: str) -> Blob:
        mode, object_id = entries[name]
        data = repository.blob(object_id)
        if len(data) > limits.INPUT:
            raise Refusal(limits.exceeded(name, limits.INPUT))
        return Blob(data, mode == _PROGRAM, is_link=mode == _LINK)

    submodules = with_mode(_SUBMODULE)
    return FileTree(frozenset(entries) - submodules, with_mode(_LINK), load, submodules)


def tree_of_folder(folder: Path, even_if_ignored: Iterable[str] = ()) -> FileTree:
    """The files that git tracks or would add, as they are now."""
    root = folder.resolve()
    files, links = set(), set()
    for name in (*_would_be_added(root), *even_if_ignored):
        path = root / name
        # The index may still list a file that is gone, or whose folder has become a link to somewhere else.
        if path.parent.resolve() != path.parent:
            continue
        if path.is_symlink():
            links.add(name)
        elif path.is_file():
            files.add(name)

    @cache
    def load(name: str) -> Blob:
        if name in links:
            return read_link(root / name)
        read = Materials(root).file(root / name)
        return Blob(read.data, read.executable)

    return FileTree(frozenset(files | links), frozenset(links), load)


def read_link(path: Path) -> Blob:
    return Blob(os.fsencode(os.readlink(path)), is_link=True)


def _would_be_added(folder: Path) -> list[str]:
    names = _listed_by_its_repository(folder) or _listed_alone(folder)
    in_submodules = []
    for name in names:
        path = folder / name
        if not name.endswith("/") and (path / ".git").exists() and not path.is_symlink():
            in_submodules += [f"{name}/{inner}" for inner in _would_be_added(path)]
    return names + in_submodules


def _listed_by_its_repository(folder: Path) -> list[str]:
    with suppress(GitError):
        return nul_split(Repository(folder).ask(*_WOULD_ADD))
    return []


def _listed_alone(folder: Path) -> list[str]:
    """Lists a folder that is in no repository, or that its repository ignores whole."""
    with tempfile.TemporaryDirectory() as store:
        init_byte_store(Path(store))
        (Path(store) / "info/exclude").write_text("__pycache__/\n.DS_Store\n")
        return nul_split(git(folder, *_WOULD_ADD, env={"GIT_DIR": store, "GIT_WORK_TREE": str(folder)}))


# A branch's history as the changes that landed on it, newest first.


_PAGE = 500
_PATH_IN_HEADER = re.compile(r'^(?:diff --git .* "?b/|--- "?a/|\+\+\+ "?b/|rename to "?)(.*?)"?\t?$', re.M)
# Each option outranks a personal setting that would change what is printed.
_LOG = (
    *("--no-replace-objects", "-c", "log.follow=false"),
    *("log", "--first-parent", "--diff-merges=first-parent"),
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
    bounds = [f"^{commit}" for commit in without]
    if since:
        bounds.append(f"--since={since:%Y-%m-%d %H:%M:%S}")
    while True:
        log = repository.ask(*_LOG, f"--max-count={_PAGE}", tip, *bounds, "--")
        page = [_change(record) for record in log.strip(b"\0").split(b"\0\0") if record]
        yield from page
        if len(page) < _PAGE or not page[-1].parents:
            return
        tip = page[-1].parents[0]


def diff_between(repository: Repository, old: str, new: str) -> list[FileDiff]:
    """A diff for reading, not for applying: a file that only moved has no lines, and bad bytes are replaced."""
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
        names = _PATH_IN_HEADER.findall(header)
        if names:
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
    if blob:
        with suppress(GitError):
            return repository.blob(blob).decode(errors="replace").replace("\r\n", "\n")
    return ""


def words_at(repository: Repository, commit: str, words: Collection[str]) -> set[str]:
    """Those of the words that some text file of the commit holds."""
    if not words:
        return set()
    patterns = []
    for word in words:
        patterns += ["-e", word]
    return set(_grep(repository, commit, "--only-matching", "-w", *patterns))


def lines_with(repository: Repository, commit: str, words: Iterable[str]) -> list[str]:
    """The lines of the commit's text files that hold all the words, in any case."""
    patterns = []
    for word in words:
        patterns += ["--and", "-e", word]
    return _grep(repository, commit, "--ignore-case", *patterns[1:])


def _grep(repository: Repository, commit: str, *search: str) -> list[str]:
    options = ("-I", "-h", "--no-line-number", "--no-column", "--no-color", "-F")
    with suppress(GitError):  # Finding none is an error to git.
        return repository.text("grep", *options, *search, commit, "--").split("\n")
    return []


def _change(record: bytes) -> Change:
    head, *fields = record.split(b"\0")
    ids, _, message = head.decode(errors="replace").partition("\n")
    commit, *parents = ids.split()
    written, deleted = [], []
    for status, path in zip(fields[::2], fields[1::2], strict=False):
        if status.strip() == b"D":
            deleted.append(os.fsdecode(path))
        else:
            written.append(os.fsdecode(path))
    return Change(commit, tuple(parents), message, tuple(written), tuple(deleted))
