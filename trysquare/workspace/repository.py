"""The user's repository, read through GitPython: refs, history, trees and remotes."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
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
    GitError,
    git,
    init_byte_store,
    nul_split,
    operator_git,
    safety_options,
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
        """Empty if it is not set."""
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
        # GitPython can add to the environment but not take from it, so `env` does that.
        unset = [word for name in stray_variables() for word in ("-u", name)]
        status, output, errors = _gitpython().execute(
            ["/usr/bin/env", *unset, "git", "-C", str(self.folder), *_OPTIONS, *safety_options(), *words],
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
    """Imported on first use: it takes longer than all of `--help`, or of a `doit` with nothing to do."""
    try:
        from git import Git
    except ImportError:  # GitPython runs `git version` as it is imported.
        raise Refusal(NOT_INSTALLED) from None
    return Git()


# MERGED What the user's own repository says about an archive or a project.


class Commit(NamedTuple):
    id: str
    date: str
    subject: str


def left_out(folder: Path) -> list[str]:
    """The files under a folder that `git add` would skip. Outside a repository, none."""
    with suppress(Refusal):
        return nul_split(
            Repository(folder).ask("ls-files", "-z", "--others", "--ignored", "--exclude-standard")
        )
    return []


def head_of(folder: Path) -> tuple[Path, str] | None:
    """The root and current commit of the repository around a folder."""
    with suppress(Refusal):
        repository = Repository.around(folder)
        if commit := repository.commit("HEAD"):
            return repository.folder, commit
    return None


def last_commit(folder: Path) -> str | None:
    """The latest commit that changed anything under a folder."""
    # On plain git: every `doit` asks this, and must not wait for GitPython to load.
    with suppress(Refusal):
        return operator_git(folder, "rev-list", "-1", "HEAD", "--", ".").decode().strip()
    return None


def commits_of(folder: Path, names: Sequence[str]) -> dict[str, list[Commit]]:
    """For each file named from `folder`, newest first. Outside a repository, none."""
    found: dict[str, list[Commit]] = {name: [] for name in names}
    options = ["-z", "--name-only", "--relative", "--no-renames", "--no-show-signature", "--no-color"]
    with suppress(Refusal):
        words = ["-c", "log.follow=false", "-c", "log.showRoot=true", "log", *options]
        log = Repository(folder).ask(*words, "--format=%x00%x00%H %cs %s", "--", *names) if names else b""
        for record in filter(None, (each.strip(b"\0") for each in log.split(b"\0\0"))):
            head, *changed = record.split(b"\0")
            commit = Commit(*head.decode(errors="replace").split(" ", 2))
            for name in found.keys() & {os.fsdecode(each.removeprefix(b"\n")) for each in changed}:
                found[name].append(commit)
    return found


# MERGED The versions of an archive's files that the user's own repository holds. Outside one, there are none.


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
            for revision in (each for each in log.split() if each not in seen):
                seen.add(revision)
                yield revision, _folder_at(top, revision, name)


def _folder_at(top: Path, revision: str, name: str) -> dict[str, bytes]:
    paths = Repository(top).tree(revision, name)
    return {path.removeprefix(f"{name}/"): file_at(top, revision, path) or b"" for path in paths}


# MERGED A commit or a folder of the user's as a `FileTree`. A file is read only when it is asked for.


_PROGRAM, _LINK, _SUBMODULE = "100755", "120000", "160000"
_WOULD_ADD = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")


def tree_of_commit(place: Path, commit: str) -> FileTree:
    repository = Repository(place)
    entries = repository.tree(commit)

    def with_mode(mode: str) -> frozenset[str]:
        return frozenset(name for name, entry in entries.items() if entry.mode == mode)

    @cache
    def load(name: str) -> Blob:
        mode, object_id = entries[name]
        if len(data := repository.blob(object_id)) > limits.INPUT:
            raise Refusal(limits.exceeded(name, limits.INPUT))
        return Blob(data, mode == _PROGRAM, is_link=mode == _LINK)

    submodules = with_mode(_SUBMODULE)
    return FileTree(frozenset(entries) - submodules, with_mode(_LINK), load, submodules)


def tree_of_folder(folder: Path, even_if_ignored: Iterable[str] = ()) -> FileTree:
    """The files that git tracks or would add, as they are now."""
    root = folder.resolve()
    listed = {name: root / name for name in (*_would_be_added(root), *even_if_ignored)}
    # The index may still list a file that is gone, or whose folder has become a link to somewhere else.
    paths = {name: path for name, path in listed.items() if path.parent.resolve() == path.parent}
    links = frozenset(name for name, path in paths.items() if path.is_symlink())
    files = frozenset(name for name, path in paths.items() if path.is_file())

    @cache
    def load(name: str) -> Blob:
        if name in links:
            return read_link(paths[name])
        read = Materials(root).file(paths[name])
        return Blob(read.data, read.executable)

    return FileTree(files | links, links, load)


def read_link(path: Path) -> Blob:
    return Blob(os.fsencode(os.readlink(path)), is_link=True)


def _would_be_added(folder: Path) -> list[str]:
    names = _listed_by_its_repository(folder) or _listed_alone(folder)
    submodules = [name for name in names if not name.endswith("/") and (folder / name / ".git").exists()]
    real = (name for name in submodules if not (folder / name).is_symlink())
    return [*names, *(f"{name}/{inner}" for name in real for inner in _would_be_added(folder / name))]


def _listed_by_its_repository(folder: Path) -> list[str]:
    with suppress(GitError):
        return nul_split(Repository(folder).ask(*_WOULD_ADD))
    return []


def _listed_alone(folder: Path) -> list[str]:
    """For a folder that is in no repository, or that its repository ignores whole."""
    with tempfile.TemporaryDirectory() as store:
        init_byte_store(Path(store))
        (Path(store) / "info/exclude").write_text("__pycache__/\n.DS_Store\n")
        return nul_split(git(folder, *_WOULD_ADD, env={"GIT_DIR": store, "GIT_WORK_TREE": str(folder)}))
