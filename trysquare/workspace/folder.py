"""A plain folder as a commit, which is the same on every machine."""

from contextlib import suppress
from pathlib import Path

from trysquare.workspace.git import GitError, git, init_byte_store, nul_joined, nul_split, operator_git


def commit_folder(folder: Path, store: Path, verbatim: bool = False) -> str:
    """Unless `verbatim`, the line ends that git converted when it checked the folder out are put back."""
    init_byte_store(store)
    (store / "info/exclude").write_text("__pycache__/\n.DS_Store\n")
    env = {"GIT_DIR": str(store), "GIT_WORK_TREE": str(folder)}
    git(folder, "add", "-A", env=env)
    if not verbatim and (converted := _converted(folder)):
        names = nul_joined(converted.intersection(nul_split(git(folder, "ls-files", "-z", env=env))))
        with (store / "info/attributes").open("a") as attributes:
            attributes.write("* text\n")
        for action in ("--force-remove", "--add"):
            git(folder, "update-index", action, "-z", "--stdin", stdin=names, env=env)
    tree = git(folder, "write-tree", env=env).decode().strip()
    return git(folder, "commit-tree", "-m", "Initial commit", tree, env=env).decode().strip()


def _converted(folder: Path) -> set[str]:
    """The files that have CRLF here and LF in a plain clone of the repository around the folder, if any."""
    converted = set()
    with suppress(GitError):
        autocrlf = operator_git(folder, "config", "--type=bool-or-str", "core.autocrlf", ok=1).strip()
        # A file that is not committed yet is taken as it will be, so that committing it changes nothing.
        stored_with_lf = ("i/lf", "i/") if autocrlf in (b"true", b"input") else ("i/lf",)
        for line in nul_split(operator_git(folder, "ls-files", "-z", "--eol", "--cached", "--others")):
            ends, _, name = line.partition("\t")
            stored, here, *attributes = ends.split()
            same_everywhere = "eol=crlf" in " ".join(attributes) or "attr/-text" in attributes
            if stored in stored_with_lf and here in ("w/crlf", "w/mixed") and not same_everywhere:
                converted.add(name)
    return converted
