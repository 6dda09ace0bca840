"""Partial clones, such as `--filter=blob:none` makes, which lack the files of their older commits."""

import os
import shutil
from pathlib import Path

from trysquare.workspace.git import GitError, git, init, operator_git


def promisor_of(repository: Path) -> str | None:
    """The remote that holds what a partial clone lacks. A whole clone has none."""
    marked = _ask(repository, "config", "--type=bool", "--get-regexp", r"^remote\..*\.promisor$")
    for line in marked.splitlines():
        if line.endswith(" true"):
            return line.removeprefix("remote.").removesuffix(".promisor true")
    return _ask(repository, "config", "extensions.partialClone") or None


def complete(clone: Path, remote: str, commit: str, store: Path) -> None:
    """Makes `store` hold a commit and its ancestors whole: it borrows the clone's objects, and gets the rest."""
    objects, shallow = (clone / _ask(clone, "rev-parse", "--git-path", n) for n in ("objects", "shallow"))
    init(store, "--bare", like=commit)
    (store / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
    if shallow.exists():
        shutil.copyfile(shallow, store / "shallow")
    else:
        (store / "shallow").unlink(missing_ok=True)
    asked = b""
    # A clone without trees learns which files it lacks only once it has the trees.
    while missing := _missing(store, commit):
        if missing == asked:
            raise GitError(f"{remote} did not send them")
        # In the clone, for its remote's address and credentials. The objects go to the store.
        operator_git(
            clone,
            *("-c", "fetch.negotiationAlgorithm=noop", "-c", "fetch.writeCommitGraph=false"),
            *("-c", "safe.bareRepository=all", "fetch", "-q", "--no-tags", "--no-write-fetch-head"),
            *("--no-recurse-submodules", "--no-prune", "--filter=blob:none", "--stdin", "--", remote),
            stdin=missing,
            env={"GIT_OBJECT_DIRECTORY": str(store / "objects")},
        )
        asked = missing


def _missing(store: Path, commit: str) -> bytes:
    listed = git(store, "rev-list", "--objects", "--quiet", "--missing=print", commit)
    return listed.replace(b"?", b"")


def _ask(repository: Path, *words: str) -> str:
    return os.fsdecode(operator_git(repository, "-c", "safe.bareRepository=all", *words, ok=1)).strip()
