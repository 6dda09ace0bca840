"""A cell's agent files, in the place of the etalon's own."""

import posixpath
from collections.abc import Mapping
from pathlib import Path

from trysquare.scenario.arm import AGENT_FILES, GIVEN, AgentFiles, Arm, Blob
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.test_paths import matches_any
from trysquare.workspace.listings import read_link, tree_of_commit


def with_agent_files(
    checkout: Path, arm: Arm, source: AgentFiles, bricks: Mapping[str, Blob | None]
) -> dict[str, Blob | None]:
    """What to write in the tree, or remove from it, in order. The cell's bricks come last, and prevail."""
    own = tree_of_commit(checkout, "HEAD")
    changes: dict[str, Blob | None] = dict.fromkeys(filter(source.clears, sorted(own.names | own.submodules)))
    if not (source.ref or source.folder) and _ignores_case(checkout):
        # There an agent that looks for CLAUDE.md finds Claude.md.
        patterns = [pattern.lower() for pattern in source.replaces]
        changes |= dict.fromkeys(name for name in sorted(own.names) if matches_any(name.lower(), patterns))
    links = {name: read_link(checkout / name) for name in own.links if name not in changes}
    given = arm.under(GIVEN)
    taken = {name: blob for name, blob in arm.under(AGENT_FILES).items() if name not in given}
    tree = FileTree.of(links | taken)
    for name, blob in (taken | dict(bricks)).items():
        changes[_real_name(tree, name)] = blob
    return changes


def _ignores_case(checkout: Path) -> bool:
    """Whether its file system does, as macOS's does by default."""
    return (checkout / ".GIT").exists()


def _real_name(tree: FileTree, name: str) -> str:
    """A link that leaves the tree or enters `.git` is not followed, and writing there is then refused."""
    folder = tree.follow(posixpath.dirname(name)).end
    if folder is None or ".git" in folder.split("/"):
        return name
    return posixpath.normpath(posixpath.join(folder, posixpath.basename(name)))
