"""The versions of an archive's files that the user's own repository holds. Outside one, there are none."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trysquare.errors import Refusal
from trysquare.workspace.repository import Repository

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
