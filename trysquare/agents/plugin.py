"""All that an agent in another package may rely on. The package names it in the entry points `trysquare.agents`."""

from abc import ABC, abstractmethod

from trysquare.agents.command.agent import Command
from trysquare.agents.protocol import Call, Program, Start
from trysquare.errors import Refusal

__all__ = ["PluginAgent", "Program", "Refusal"]


class PluginAgent(Command, ABC):
    """An agent that is started as a command is, and that reports as one does.

    Its sessions are therefore in a built-in format, which is read where the plug-in is not installed.
    It may also define `latest_version` and `secrets`.
    """

    @abstractmethod
    def locate(self, version: str | None) -> Program:
        """The program at that version, or at any for None. It raises a `Refusal` if there is none."""

    def probe(self, call: Call, start: Start) -> None:
        if not call.program.argv:
            raise Refusal(
                "the plug-in's `locate` gives a Program with no `argv`, so there is nothing to start."
            )
        super().probe(call, start)
