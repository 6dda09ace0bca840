"""The cells that `init --from-history` proposes, from the agent files that a repository has."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trysquare.agents.registry import AGENTS
from trysquare.errors import Refusal
from trysquare.experiment.set_up.selection import select
from trysquare.scenario.arm import AgentFiles
from trysquare.text import first_few
from trysquare.workspace.listings import tree_of_commit

_DEFAULT_AGENT = "pi"
_AS_IT_STANDS = 'agent_files = "HEAD"  # Your set-up as it is committed.'
_A_FIRST_RULE = (
    'agent_files = false  # Write "HEAD" once you have committed a set-up.\ncontext = "history/rule.md"'
)


@dataclass(frozen=True)
class FoundSetUp:
    agent: str
    files: list[str]
    """Those that the agent loads."""

    @property
    def values(self) -> dict[str, str]:
        """For the scenario's template."""
        return {
            "AGENT": self.agent,
            "AGENT_VERSION": AGENTS[self.agent].default_version,
            "CELL": "current" if self.files else "rule",
            "CELL_KEYS": _AS_IT_STANDS if self.files else _A_FIRST_RULE,
            "SUBJECT": "our set-up" if self.files else "the rule",
        }

    @property
    def summary(self) -> str:
        if not self.files:
            return "No agent files are committed, so the scenario compares a first rule with no set-up."
        return f"The scenario compares your set-up ({first_few(self.files)}) with none, on {self.agent}."


def find_set_up(root: Path, commit: str, scenario: Path) -> FoundSetUp:
    """For the agent that loads the most of the repository's files."""
    tree, found = tree_of_commit(root, commit), [FoundSetUp(_DEFAULT_AGENT, [])]
    for agent in (name for name, each in AGENTS.items() if each.default_version):
        with suppress(Refusal):
            set_up = select(tree, AgentFiles(ref=commit), agent, scenario.resolve())
            loaded = set_up.files.keys() - set_up.source.unread.keys()
            found.append(FoundSetUp(agent, sorted(loaded, key=lambda name: ("/" in name, name))))
    return max(found, key=lambda each: len(each.files))
