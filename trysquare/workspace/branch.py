"""A branch of the user's repository that holds a built folder. Work tree, index and HEAD are left alone."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trysquare.command_lines import command_line
from trysquare.errors import Refusal
from trysquare.workspace.git import GitError, nul_joined, nul_split, operator_git
from trysquare.workspace.repository import Repository

_PLAIN_LOG = ("--root", "--no-renames", "--no-follow", "--no-show-signature", "--no-color")
"""These undo what an operator's configuration can do to `git log`."""


@dataclass(frozen=True)
class Branch:
    root: Path
    name: str

    @classmethod
    def around(cls, folder: Path, name: str) -> "Branch":
        try:
            root = Repository.around(folder).folder
        except GitError as error:
            start_one = command_line("git", "init")
            raise Refusal(
                f"{folder} is not in a git repository ({error}). Run `{start_one}` first."
            ) from None
        branch = cls(root, name)
        if f"branch {branch._ref}" in branch._git("worktree", "list", "--porcelain").splitlines():
            raise Refusal(f"The branch {name} is checked out. Switch that work tree to another branch first.")
        return branch

    @property
    def remote(self) -> str | None:
        """The branch's own remote, or else origin, or else the only one."""
        repository = Repository(self.root)
        remotes = repository.remotes()
        own = repository.setting(f"branch.{self.name}.remote")
        for remote in (own, "origin"):
            if remote in remotes:
                return remote
        return remotes[0] if len(remotes) == 1 else None

    def fetch(self, remote: str) -> None:
        tracking = f"refs/remotes/{remote}/{self.name}"
        if self._git("ls-remote", "--heads", remote, self._ref):
            self._git("fetch", "-q", "--no-tags", remote, f"+{self._ref}:{tracking}")
        else:
            self._git("update-ref", "-d", tracking)

    def push(self, remote: str) -> None:
        self._git("push", "-q", "--no-follow-tags", remote, f"{self._ref}:{self._ref}")

    def parents(self) -> list[str]:
        """The local tip and the remote's, less one that the other contains, so that a push needs no force."""
        tips = [tip for tip in (self._resolve(self._ref), self._resolve(self._remote_ref)) if tip]
        return self._git("merge-base", "--independent", *tips).split() if tips else []

    def tips(self) -> set[str]:
        """The commits that a push would supersede: the parents, and the remote's tip even if they contain it."""
        return {*self.parents(), self._resolve(self._remote_ref)} - {""}

    def last_made_here(self) -> str | None:
        """The latest tip that `commit` set in this clone. Every git command that moves a branch logs a reason."""
        log = self._git("log", "--walk-reflogs", *_PLAIN_LOG, "--format=%H %gs", self._ref, "--", ok=128)
        for line in log.splitlines():
            commit, _, reason = line.partition(" ")
            if not reason:
                return commit
        return None

    def files(self, commit: str) -> dict[str, str]:
        """Each file of a commit, with its line for an index."""
        lines = nul_split(operator_git(self.root, "ls-tree", "-r", "-z", commit))
        return {line.partition("\t")[2]: line for line in lines}

    def read(self, blob: str) -> bytes:
        return operator_git(self.root, "cat-file", "blob", blob)

    def changed_by_others(self, commit: str, own_message: str) -> set[str]:
        """The files that were changed, up to this commit, by commits with any other message."""
        others = ["--invert-grep", "--fixed-strings", f"--grep={own_message}"]
        words = ["log", *_PLAIN_LOG, *others, "--name-only", "-z", "--format=", commit, "--"]
        return set(nul_split(operator_git(self.root, *words)))

    def versions_under(self, folder: Path, name: str, revisions: Sequence[str]) -> list[tuple[Path, str]]:
        """Each content that files of this name have had under a folder of the work tree, as a path and a blob."""
        inside = os.path.relpath(folder.resolve(), self.root.resolve())
        options = [*_PLAIN_LOG, "--raw", "-z", "--no-abbrev", "--format=", "--full-history", "-m"]
        pattern = ":(glob)" + re.sub(r"([*?[\\])", r"\\\1", inside) + f"/*/{name}"
        # It exits with 128 where there is no commit yet.
        fields = nul_split(operator_git(self.root, "log", *options, *revisions, "--", pattern, ok=128))
        versions = []
        for change, path in zip(fields[::2], fields[1::2], strict=True):
            *_, blob, status = change.split()
            if status != "D":
                versions.append((Path(path), blob))
        return versions

    def commit(self, files: Mapping[str, Path], kept: Sequence[str], message: str) -> str | None:
        """Makes the branch hold these files and the `kept` lines of `files`. None if it already did."""
        before = self._resolve(self._ref)
        parents = self.parents()
        tree = self._tree(files, kept)
        if len(parents) == 1 and self._resolve(f"{parents[0]}^{{tree}}") == tree:
            self._git("update-ref", self._ref, parents[0], before)
            return None
        options = []
        for parent in parents:
            options += ["-p", parent]
        tip = self._git("commit-tree", *options, "-m", message, tree, env=self._identity())
        self._git("update-ref", self._ref, tip, before)
        return tip

    @property
    def _ref(self) -> str:
        return f"refs/heads/{self.name}"

    @property
    def _remote_ref(self) -> str:
        return f"refs/remotes/{self.remote}/{self.name}"

    def _tree(self, files: Mapping[str, Path], kept: Sequence[str]) -> str:
        """Writes a tree with no filter and no ignore rule, so that the branch holds the very bytes that were built."""
        paths = b"".join(os.fsencode(path.absolute()) + b"\n" for path in files.values())
        blobs = self._git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=paths).split()
        lines = list(kept)
        for blob, name in zip(blobs, files, strict=True):
            lines.append(f"100644 {blob}\t{name}")
        with tempfile.TemporaryDirectory() as folder:
            env = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
            listing = nul_joined(lines)
            self._git("update-index", "--no-split-index", "-z", "--index-info", stdin=listing, env=env)
            return self._git("write-tree", env=env)

    def _identity(self) -> dict[str, str]:
        """The operator's identity. A CI machine often has none."""
        prefixes = ("GIT_AUTHOR_", "GIT_COMMITTER_")
        env = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
        for role in ("AUTHOR", "COMMITTER"):
            if not self._git("var", f"GIT_{role}_IDENT", env=env, ok=128):
                env |= {f"GIT_{role}_NAME": "trysquare", f"GIT_{role}_EMAIL": "trysquare@example.invalid"}
        return env

    def _resolve(self, name: str) -> str:
        return self._git("rev-parse", "-q", "--verify", name, ok=1)

    def _git(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] = {}, ok: int = 0) -> str:
        return os.fsdecode(operator_git(self.root, *args, stdin=stdin, env=env, ok=ok)).strip()
