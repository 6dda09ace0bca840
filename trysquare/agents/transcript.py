"""A session in terms common to all agents. Validators load this, so it needs the standard library only."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trysquare import limits
from trysquare.agents.faults import Fault
from trysquare.errors import Refusal
from trysquare.usage import Request, Usage


@dataclass(frozen=True)
class Message:
    """`role` is user, assistant or thinking; or raw, for a record that is shown as it is."""

    role: str
    text: str


@dataclass
class ToolUse:
    """What it wrote is told by `writes` or by `shell`, the command line; with neither, it is unknown."""

    name: str
    arguments: dict[str, Any]
    writes: tuple[str, ...] | None = None
    shell: str | None = None
    failed: bool = False
    result: str = ""
    reads: tuple[str, ...] = ()
    skill: str | None = None
    """The skill that it loads, for an agent that has a tool for that."""


@dataclass
class Transcript:
    """`fault` is the error that the session ends on, if it does. `cut` is an end for lack of tokens.

    `stale` is an agent that went on after its last report, so that its usage may fall short.
    `misreport` says what in that report was not understood.
    `models` are all those that answered the main agent, and `model` is the last.
    """

    usage: Usage = field(default_factory=Usage)
    requests: list[Request] = field(default_factory=list)
    """What `usage` is made of. A price that the agent did not report is estimated from these."""
    events: list[Message | ToolUse] = field(default_factory=list)
    response: str = ""
    fault: Fault | None = None
    cut: bool = False
    stale: bool = False
    misreport: str | None = None
    lists_tools: bool = True
    reported_skills: list[str] | None = None
    """Those that it says it used, for an agent whose tool calls cannot show it."""
    failed_servers: list[str] = field(default_factory=list)
    """The MCP servers that it says did not start."""
    hook_errors: list[str] = field(default_factory=list)
    """What the hooks that failed printed."""
    cwd: str = ""
    provider: str | None = None
    model: str | None = None
    models: list[str] = field(default_factory=list)
    thinking: str | None = None

    def bill(self, request: Request) -> None:
        self.usage += request.usage
        self.requests.append(request)

    def answered_by(self, model: str) -> None:
        self.model = model
        if model not in self.models:
            self.models.append(model)

    @property
    def error(self) -> str | None:
        return self.fault.message if self.fault else None

    @property
    def never_asked(self) -> bool:
        """Whether a session that lists every reply has none, and no failed request either."""
        return self.lists_tools and not (self.models or self.usage.turns or self.fault)

    @property
    def tool_uses(self) -> list[ToolUse]:
        return [event for event in self.events if isinstance(event, ToolUse)]


class SessionFormat(NamedTuple):
    """The part of an agent that reads its sessions. Validators load it, and none of the rest."""

    header: str
    """The `type` of a session's first record, which tells whose it is."""
    read: Callable[[Iterable[dict[str, Any]]], Transcript]
    tool_use: Callable[[str, dict[str, Any]], ToolUse] = ToolUse
    """What a call writes, from its tool's name and its arguments. By default, that is unknown."""


def records(path: Path) -> Iterator[dict[str, Any]]:
    """The objects of a JSON Lines file, a line in memory at a time. Only the last line may be cut."""
    return (record for _, record in lines(path))


def lines(path: Path) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Each of those objects, after the bytes that it was read from."""
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(limits.LINE + 1), b""), 1):
            if len(line) > limits.LINE:
                raise Refusal(limits.exceeded(f"line {number} of {path.name}", limits.LINE))
            try:
                record = json.loads(line.decode("utf-8-sig", errors="replace"))
            except (ValueError, RecursionError):
                record = None
            if isinstance(record, dict):
                yield line, record
            elif line.strip() and line.endswith(b"\n"):
                raise Refusal(f"{path.name} is damaged: line {number} is not a JSON object")


def raw(record: dict[str, Any]) -> Message:
    """A record that its reader does not know, which is shown and never dropped."""
    return Message("raw", json.dumps(record, ensure_ascii=False))


def amount(value: object) -> float:
    """A count or price as an agent reports it. Absent is zero; anything else that is no amount is damage."""
    if value is None:
        return 0
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{value!r} is not an amount")
    return value
