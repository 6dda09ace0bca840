"""The agents, by the names that scenarios use."""

from typing import Final

from trysquare import masking
from trysquare.agents.claude import login as claude_login
from trysquare.agents.claude.agent import ClaudeCode
from trysquare.agents.codex import login as codex_login
from trysquare.agents.codex.agent import Codex
from trysquare.agents.command.agent import Command
from trysquare.agents.pi import home as pi_home
from trysquare.agents.pi.agent import Pi
from trysquare.agents.protocol import Agent
from trysquare.masking import Secrets

JUDGE = Pi()
JUDGE_NAME: Final = "pi"
AGENTS: dict[str, Agent] = {"pi": JUDGE, "claude-code": ClaudeCode(), "codex": Codex(), "command": Command()}


def known_secrets() -> Secrets:
    """Every key on this machine that an agent could print: read again each time, since logins are renewed."""
    return Secrets.of([*masking.in_environment(), *(key for a in AGENTS.values() for key in a.secrets())])


def known_accounts() -> list[str]:
    """The emails and ids of the subscriptions that agents are logged in to here."""
    return [*claude_login.account(), *codex_login.account(), *pi_home.account()]
