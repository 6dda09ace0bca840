"""A commit checked out with its ancestors and its submodules, and nothing that came later."""

import posixpath
from contextlib import suppress
from pathlib import Path

from trysquare.errors import Refusal
from trysquare.scenario.config import Source
from trysquare.workspace.git import GitError, git, init, nul_split
from trysquare.workspace.repository import Repository
from trysquare.workspace.sources import Sources, fetch, is_commit_id


def check_out(sources: Sources, source: Source, commit: str, tag: str | None, path: Path) -> None:
    holder = sources.holding(source, commit)
    init(path, like=commit)
    fetch(path, str(holder), f"{commit}:refs/heads/main")
    git(path, "read-tree", "--reset", "-u", "main")
    if tag and not is_commit_id(tag):
        git(path, "update-ref", f"refs/tags/{tag}", commit)
    for entry in nul_split(git(path, "ls-files", "-z", "--stage")):
        if entry.startswith("160000 "):
            _check_out_submodule(sources, source, path, entry.partition("\t")[2], entry.split()[1])


def files_of(checkout: Path) -> list[str]:
    """The files that the commit tracks, those of its submodules included."""
    return nul_split(git(checkout, "ls-files", "-z", "--recurse-submodules"))


def _check_out_submodule(sources: Sources, parent: Source, root: Path, folder: str, commit: str) -> None:
    listed = nul_split(git(root, "config", "-z", "-f", ".gitmodules", "--get-regexp", "^submodule", ok=1))
    declared = {key: value for key, _, value in (line.partition("\n") for line in listed)}
    names = [key[10:-5] for key, value in declared.items() if key.endswith(".path") and value == folder]
    if not names or not (url := declared.get(f"submodule.{names[0]}.url")):
        return  # Git itself leaves an undeclared submodule as an empty folder.
    entry = f"{parent.entry}, submodule {folder}"
    git(root, "config", f"submodule.{names[0]}.active", "true")
    if parent.kind == "local":
        for place in (Path(parent.location, folder), Path(parent.location, ".git/modules", names[0])):
            with suppress(Refusal):
                sources.holding(near := Source("local", str(place), entry), commit)
                check_out(sources, near, commit, None, root / folder)
                return
    check_out(sources, Source("url", _absolute(url, parent), entry), commit, None, root / folder)


def _absolute(url: str, parent: Source) -> str:
    """A submodule's relative URL starts from its parent's origin."""
    if not url.startswith(("./", "../")):
        return url
    base = parent.location
    if parent.kind == "local":
        with suppress(GitError):
            base = Repository(Path(base)).setting("remote.origin.url") or base
    scheme, separator, rest = base.rpartition("://" if "://" in base else ":")
    return scheme + separator + posixpath.normpath(posixpath.join(rest, url))
