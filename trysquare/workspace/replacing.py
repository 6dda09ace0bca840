"""A cell's agent files, in the place of the etalon's own."""

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path

from trysquare.scenario.arm import AGENT_FILES, GIVEN, AgentFiles, Arm, Blob
from trysquare.scenario.file_tree import FileTree
from trysquare.workspace.checkout import files_of


def with_agent_files(
    checkout: Path, arm: Arm, source: AgentFiles, bricks: Mapping[str, Blob | None]
) -> dict[str, Blob | None]:
    """What to write in the tree, or remove from it, in order. The cell's bricks come last, and prevail."""
    own = [name for name in files_of(checkout) if not _in_a_submodule(checkout, name)]
    changes: dict[str, Blob | None] = dict.fromkeys(filter(source.clears, own))
    links = {
        name: Blob(os.fsencode(os.readlink(checkout / name)), is_link=True)
        for name in own
        if name not in changes and (checkout / name).is_symlink()
    }
    given = arm.under(GIVEN)
    taken = {name: blob for name, blob in arm.under(AGENT_FILES).items() if name not in given}
    tree = FileTree.of(links | taken)
    for name, blob in (taken | dict(bricks)).items():
        changes[_real_name(tree, name)] = blob
    return changes


def _in_a_submodule(checkout: Path, name: str) -> bool:
    return any((checkout / folder / ".git").exists() for folder in Path(name).parents[:-1])


def _real_name(tree: FileTree, name: str) -> str:
    """A link that leaves the tree or enters `.git` is not followed, and writing there is then refused."""
    folder = tree.follow(posixpath.dirname(name)).end
    if folder is None or ".git" in folder.split("/"):
        return name
    return posixpath.normpath(posixpath.join(folder, posixpath.basename(name)))
