"""The agents, by the names that scenarios use."""

from importlib import import_module
from typing import Final

from trysquare import masking
from trysquare.agent_folders import AGENT_FOLDERS
from trysquare.agents.pi.agent import Pi
from trysquare.agents.protocol import Agent
from trysquare.masking import Secrets

AGENTS: dict[str, Agent] = {
    name: import_module(f"trysquare.agents.{folder}.agent").AGENT for name, folder in AGENT_FOLDERS.items()
}
JUDGE = Pi()
JUDGE_NAME: Final = "pi"


def known_secrets() -> Secrets:
    """Every key on this machine that an agent could print: read again each time, since logins are renewed."""
    return Secrets.of([*masking.in_environment(), *(key for a in AGENTS.values() for key in a.secrets())])


def known_accounts() -> list[str]:
    """The emails and ids of the subscriptions that agents are logged in to here."""
    return [account for agent in AGENTS.values() for account in agent.accounts()]
