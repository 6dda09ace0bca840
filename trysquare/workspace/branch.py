"""A branch of the user's repository that holds a built folder. Work tree, index and HEAD are left alone."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trysquare.errors import Refusal
from trysquare.workspace.git import GitError, nul_split, operator_git
from trysquare.workspace.repository import Repository

_FALLBACK = {"NAME": "trysquare", "EMAIL": "trysquare@example.invalid"}


@dataclass(frozen=True)
class Branch:
    root: Path
    name: str

    @classmethod
    def around(cls, folder: Path, name: str) -> "Branch":
        try:
            root = Repository.around(folder).folder
        except GitError as error:
            raise Refusal(f"{folder} is not in a git repository ({error}). Run `git init` first.") from None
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
        only = remotes[0] if len(remotes) == 1 else None
        return next((each for each in (own, "origin") if each in remotes), only)

    def fetch(self, remote: str) -> None:
        if self._git("ls-remote", "--heads", remote, self._ref):
            self._git("fetch", "-q", "--no-tags", remote, f"+{self._ref}:refs/remotes/{remote}/{self.name}")

    def push(self, remote: str) -> None:
        self._git("push", "-q", "--no-follow-tags", remote, f"{self._ref}:{self._ref}")

    def parents(self) -> list[str]:
        """The local tip and the remote's, less one that the other contains, so that a push needs no force."""
        refs = (self._ref, f"refs/remotes/{self.remote}/{self.name}")
        tips = list(filter(None, map(self._resolve, refs)))
        return self._git("merge-base", "--independent", *tips).split() if tips else []

    def top_level(self, commit: str) -> dict[str, str]:
        """Each name at a commit's root, with its line for an index."""
        lines = nul_split(operator_git(self.root, "ls-tree", "-z", commit))
        return {line.partition("\t")[2]: line for line in lines}

    def commit(self, files: Mapping[str, Path], kept: Sequence[str], message: str) -> str | None:
        """Makes the branch hold these files and the `kept` lines of `top_level`. None if it already did."""
        before, parents, tree = self._resolve(self._ref), self.parents(), self._tree(files, kept)
        unchanged = len(parents) == 1 and self._resolve(f"{parents[0]}^{{tree}}") == tree
        options = [word for parent in parents for word in ("-p", parent)]
        tip = (
            parents[0]
            if unchanged
            else self._git("commit-tree", *options, "-m", message, tree, env=self._who())
        )
        self._git("update-ref", self._ref, tip, before)
        return None if unchanged else tip

    @property
    def _ref(self) -> str:
        return f"refs/heads/{self.name}"

    def _tree(self, files: Mapping[str, Path], kept: Sequence[str]) -> str:
        """With no filter and no ignore rule, so that the branch holds the very bytes that were built."""
        paths = b"".join(os.fsencode(path.absolute()) + b"\n" for path in files.values())
        blobs = self._git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=paths).split()
        lines = [*kept, *(f"100644 {blob}\t{name}" for blob, name in zip(blobs, files, strict=True))]
        with tempfile.TemporaryDirectory() as folder:
            env = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
            listing = b"".join(os.fsencode(line) + b"\0" for line in lines)
            self._git("update-index", "--no-split-index", "-z", "--index-info", stdin=listing, env=env)
            return self._git("write-tree", env=env)

    def _who(self) -> dict[str, str]:
        """The operator's identity. A CI machine often has none."""
        env = {k: v for k, v in os.environ.items() if k.startswith(("GIT_AUTHOR_", "GIT_COMMITTER_"))}
        for role in ("AUTHOR", "COMMITTER"):
            if not self._git("var", f"GIT_{role}_IDENT", env=env, ok=128):
                env |= {f"GIT_{role}_{part}": value for part, value in _FALLBACK.items()}
        return env

    def _resolve(self, name: str) -> str:
        return self._git("rev-parse", "-q", "--verify", name, ok=1)

    def _git(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] = {}, ok: int = 0) -> str:
        return os.fsdecode(operator_git(self.root, *args, stdin=stdin, env=env, ok=ok)).strip()
