"""The agents that this process can run, by the names that scenarios use.

`register` adds one, and so does an installed package, by an entry point. An archive may name an agent that is not
here, so code that only reads a matrix asks `AGENTS.get` and does without.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from trysquare import masking
from trysquare.agents import sessions
from trysquare.agents.claude.agent import ClaudeCode
from trysquare.agents.codex.agent import Codex
from trysquare.agents.command.agent import Command
from trysquare.agents.entry_points import plugins
from trysquare.agents.pi.agent import Pi
from trysquare.agents.protocol import Agent
from trysquare.errors import Refusal, suggest
from trysquare.masking import Secrets
from trysquare.scenario.load import Scenario

_MEMBERS = [*Agent.__annotations__, *(name for name in vars(Agent) if not name.startswith("_"))]


class _Agents(Mapping[str, Agent]):
    """The registered agents, and the plug-ins, which are loaded when one of them might first be meant."""

    def __init__(self) -> None:
        self.registered: dict[str, Agent] = {}
        self.broken: dict[str, str] = {}
        """Why each of the plug-ins that cannot be used cannot."""

    def __getitem__(self, name: str) -> Agent:
        if name in self:
            return self.registered[name]
        raise Refusal(
            self.broken.get(name) or f'there is no agent "{name}" on this machine. {self.hint(name)}'
        )

    def __contains__(self, name: object) -> bool:
        return name in self.registered or name in self._with_plugins

    def __iter__(self) -> Iterator[str]:
        return iter(self._with_plugins)

    def __len__(self) -> int:
        return len(self._with_plugins)

    def get(self, name: str, default: Any = None) -> Any:
        return self.registered[name] if name in self else default

    def hint(self, name: str) -> str:
        return f"{suggest(name, [*self, *self.broken])} For a plug-in, install its package beside trysquare."

    @cached_property
    def _with_plugins(self) -> dict[str, Agent]:
        """A plug-in never takes the place of an agent that has its name."""
        for name, plugin in plugins().items():
            if name in self.registered:
                continue
            if isinstance(plugin, Refusal):
                self.broken[name] = str(plugin)
            elif not all(hasattr(plugin, member) for member in _MEMBERS):
                self.broken[name] = (
                    f'the plug-in "{name}" is no agent. Its entry point must name a PluginAgent.'
                )
            else:
                try:
                    sessions.add_format(name, plugin.session_format)
                    self.registered[name] = plugin
                except ValueError as error:
                    self.broken[name] = f'the plug-in "{name}" cannot be used: {error}.'
        return self.registered


_agents = _Agents()
AGENTS: Mapping[str, Agent] = _agents
"""Looking up a name that is not here raises a `Refusal`."""


def register(name: str, agent: Agent) -> None:
    """Lets scenarios name the agent, and lets its sessions be read, in this process."""
    if name in _agents.registered:
        raise ValueError(f'an agent named "{name}" is already registered')
    sessions.add_format(name, agent.session_format)
    _agents.registered[name] = agent


JUDGE_NAME, JUDGE = "pi", Pi()

register("pi", Pi())
register("claude-code", ClaudeCode())
register("codex", Codex())
register("command", Command())
_BUILT_IN = frozenset(_agents.registered)


def hides_a_plugin(name: str) -> bool:
    """True for a built-in agent whose name an installed package offers too."""
    return name in _BUILT_IN and name in plugins()


def refuse_unknown_agents(scenario: Scenario) -> None:
    """Checks, before any is started, that the agents which a scenario names are registered."""
    for key, name in scenario.agent_names.items():
        if name not in AGENTS:
            problem = _agents.broken.get(name) or f'"{name}" is not valid. {_agents.hint(name)}'
            raise Refusal(f"{scenario.path}: {key}: {problem}")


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
