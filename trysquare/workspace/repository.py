"""The user's repository, read through GitPython: refs, history, trees and remotes."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from trysquare.errors import Refusal
from trysquare.text import one_line
from trysquare.workspace.git import NOT_INSTALLED, GitError, nul_split, safety_options, stray_variables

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
