"""What all the jobs of one launch share. It can travel to a worker."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from trysquare.agents.mcp import McpServer
from trysquare.isolation.home import Home
from trysquare.isolation.protocol import Isolation
from trysquare.scenario.arm import Arm, digest_of
from trysquare.scenario.rates import Prices
from trysquare.scenario.schema import VerdictTable
from trysquare.scenario.task import Task
from trysquare.scenario.validators import Validator

ETALONS_AT_ONCE = 4
"""Runs go in batches of this many etalons, so that the workdir does not grow with the number of tasks."""


@dataclass(frozen=True)
class Workload:
    arms: dict[str, Arm]
    """By their keys, in the order in which they are first needed."""
    measured: frozenset[str]
    """The arms that the agent will run on. The others are only scored."""
    validators: dict[str, Validator]
    tasks: dict[str | None, Task]
    verdict: VerdictTable
    timeout: int
    isolation: Isolation
    home: Home
    judges: dict[str, Arm] = field(default_factory=dict)
    """What each judge is started with, by its name."""
    versions: dict[str, str] = field(default_factory=dict)
    """The agents that are pinned."""
    prices: Prices = field(default_factory=dict)
    toolchain: Literal["path"] | None = None
    projects: tuple[Path, ...] = ()
    """The work trees of the repositories, whose programs are never part of the toolchain."""
    servers: dict[str, list[McpServer]] = field(default_factory=dict)
    """The MCP servers of each arm that is measured."""
    varied_servers: dict[str, set[str]] = field(default_factory=dict)
    """The names of those that another cell lacks, or has otherwise."""
    ping: bool = False
    only_checks: bool = False
    """Its jobs check tasks, any of which may be rejected. Nothing is prepared ahead, and no run is captured."""

    @cached_property
    def etalons(self) -> dict[str, list[Arm]]:
        """The arms that start from each etalon, by its key."""
        found: dict[str, list[Arm]] = {}
        for key, arm in self.arms.items():
            found.setdefault(self.etalon_of[key], []).append(arm)
        return found

    @cached_property
    def etalon_of(self) -> dict[str, str]:
        """A tag is part of the key, since an agent can see it in its tree."""
        return {key: digest_of([arm.settings.commit, arm.settings.etalon]) for key, arm in self.arms.items()}

    @property
    def first_batch(self) -> list[str]:
        return [] if self.only_checks else list(self.etalons)[:ETALONS_AT_ONCE]
