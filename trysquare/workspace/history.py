"""What the user's own repository says about an archive or a project."""

from contextlib import suppress
from pathlib import Path

from trysquare.errors import Refusal
from trysquare.workspace.git import nul_split, operator_git


def left_out(folder: Path) -> list[str]:
    """The files under a folder that `git add` would skip. Outside a repository, none."""
    with suppress(Refusal):
        return nul_split(
            operator_git(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard")
        )
    return []


def head_of(folder: Path) -> tuple[Path, str] | None:
    """The root and current commit of the repository around a folder."""
    with suppress(Refusal):
        root, commit = operator_git(folder, "rev-parse", "--show-toplevel", "HEAD").decode().splitlines()
        return Path(root), commit
    return None


def last_commit(folder: Path) -> str | None:
    """The latest commit that changed anything under a folder."""
    with suppress(Refusal):
        return operator_git(folder, "rev-list", "-1", "HEAD", "--", ".").decode().strip()
    return None
