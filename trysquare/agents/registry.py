"""The agents that this process can run, by the names that scenarios use.

`register` adds one, from inside the package or outside it. An archive may name an agent that is not here, so code
that only reads a matrix asks `AGENTS.get` and does without.
"""

from collections.abc import Mapping

from trysquare import masking
from trysquare.agents import sessions
from trysquare.agents.claude.agent import ClaudeCode
from trysquare.agents.codex.agent import Codex
from trysquare.agents.command.agent import Command
from trysquare.agents.pi.agent import Pi
from trysquare.agents.protocol import Agent
from trysquare.errors import Refusal, suggest
from trysquare.masking import Secrets
from trysquare.scenario.load import Scenario


class _Agents(dict[str, Agent]):
    def __missing__(self, name: str) -> Agent:
        raise Refusal(f'there is no agent "{name}" on this machine. {suggest(name, self)}')


_registered = _Agents()
AGENTS: Mapping[str, Agent] = _registered
"""Looking up a name that is not registered raises a `Refusal`."""


def register(name: str, agent: Agent) -> None:
    """Lets scenarios name the agent, and lets its sessions be read, in this process."""
    if name in _registered:
        raise ValueError(f'an agent named "{name}" is already registered')
    sessions.add_format(name, agent.session_format)
    _registered[name] = agent


JUDGE_NAME, JUDGE = "pi", Pi()

register("pi", Pi())
register("claude-code", ClaudeCode())
register("codex", Codex())
register("command", Command())


def refuse_unknown_agents(scenario: Scenario) -> None:
    """Checks, before any is started, that the agents which a scenario names are registered."""
    for key, name in scenario.agent_names.items():
        if name not in AGENTS:
            raise Refusal(f'{scenario.path}: {key}: "{name}" is not valid. {suggest(name, AGENTS)}')


def known_secrets() -> Secrets:
    """Every key on this machine that an agent could print. They are read each time, since logins are renewed."""
    keys = list(masking.in_environment())
    for agent in AGENTS.values():
        keys.extend(agent.secrets())
    return Secrets.of(keys)


def known_accounts() -> list[str]:
    """The emails and ids of the subscriptions that agents are logged in to here."""
    accounts: list[str] = []
    for agent in AGENTS.values():
        accounts.extend(agent.accounts())
    return accounts
