"""What an agent last did, while it runs."""

from contextlib import suppress

from trysquare.agents.live import in_words
from trysquare.agents.protocol import Call
from trysquare.agents.registry import AGENTS
from trysquare.agents.transcript import Message, ToolUse
from trysquare.execution.context import JobContext
from trysquare.execution.redaction import Redaction
from trysquare.text import one_line, printable

_WIDTH = 160


class Glimpse:
    """It is masked here, since whoever watches may not have the launcher's keys to recognise."""

    def __init__(self, context: JobContext, call: Call) -> None:
        self._context, self._call = context, call
        self._event: Message | ToolUse | None = None
        self._words = ""

    def __call__(self) -> str:
        # The agent may write, damage or remove its session at any moment. What was last seen then stands.
        with suppress(Exception):
            event = AGENTS[self._call.arm.settings.agent].last_event(self._call)
            if event and event != self._event:
                masked = Redaction.here(self._context, self._call.arm.key).message(in_words(event))
                in_its_tree = masked.replace(f"{self._call.tree}/", "")
                self._event, self._words = event, printable(one_line(in_its_tree, _WIDTH))
        return self._words
