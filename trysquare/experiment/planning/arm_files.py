"""The files that an arm's agent will find, as far as they are known before `setup` runs."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from trysquare.agents.mcp import McpServer
from trysquare.agents.registry import AGENTS
from trysquare.errors import Refusal
from trysquare.scenario.arm import AGENT_FILES, GIVEN, Arm, Blob
from trysquare.scenario.config import Config
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.test_paths import matches_any
from trysquare.workspace.listings import tree_of_commit, tree_of_folder
from trysquare.workspace.sources import Sources


class ArmFiles:
    """Reads each etalon's list of files once. It writes and fetches nothing."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.etalon: Callable[[str, str], FileTree | None] = cache(self._etalon)
        """By its repository and its commit. None if it is not at hand."""

    def of(self, arm: Arm) -> FileTree:
        """The etalon's files, under the cell's agent files and bricks."""
        settings, agent = arm.settings, AGENTS[arm.settings.agent]
        etalon = self.etalon(settings.repo, settings.commit) or FileTree.of({})
        bricks = agent.injects(arm)
        gone = {name for name, blob in bricks.items() if blob is None}
        if settings.agent_files:
            gone.update(filter(settings.agent_files.clears, etalon.names))
        below = etalon.without(gone)
        added = (
            arm.under(AGENT_FILES) | arm.under(GIVEN) | {name: blob for name, blob in bricks.items() if blob}
        )
        above = FileTree.of(added)

        def load(name: str) -> Blob:
            try:
                return above.load(name) if name in above.names else below.load(name)
            except Refusal:  # A command may name a large binary, which is no reason to refuse the plan.
                return Blob(b"")

        return FileTree(below.names | above.names, (below.links - above.names) | above.links, load)

    def servers(self, arm: Arm) -> list[McpServer]:
        """The MCP servers that its agent will start."""
        files = AGENTS[arm.settings.agent].config_files
        is_dormant = not arm.settings.agent_files and matches_any(files.servers_file, files.dormant)
        if not files.servers_file or is_dormant:
            return []
        return files.servers(self.of(arm))

    def _etalon(self, repo: str, commit: str) -> FileTree | None:
        source = self._config.source("repos", repo)
        with suppress(Refusal):
            if source.kind == "folder":
                return tree_of_folder(Path(source.location))
            return tree_of_commit(Sources(self._config.workdir).place(source), commit)
        return None
