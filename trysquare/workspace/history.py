"""What the user's own repository says about an archive or a project."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trysquare.errors import Refusal
from trysquare.workspace.git import nul_split, operator_git
from trysquare.workspace.repository import Repository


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
