"""A session, and the reason why it ended early, in terms common to all agents.

Validators load this, so it needs the standard library only.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from trysquare import limits
from trysquare.errors import Refusal
from trysquare.usage import Request, Usage


class Cause(Enum):
    """Why a session ended early. Each agent's reader maps its errors to these, and a run's outcome follows."""

    OUTAGE = auto()
    """The provider failed, and may not the next time. So does any error that is not recognised."""
    RATE_LIMIT = auto()
    """Too much was asked for in a short time, which waiting cures."""
    TOO_LARGE = auto()
    """One request is larger than the account's whole rate limit, which no waiting cures."""
    KEY = auto()
    QUOTA = auto()
    """Credit or an allowance is spent, for longer than a launch would wait."""
    NO_ACCESS = auto()
    """The model is unknown or forbidden."""
    OVERFLOW = auto()
    REFUSAL = auto()
    MALFORMED = auto()
    """The model wrote a tool call that its provider could not accept."""
    OWN_LIMIT = auto()
    """The agent reached a cap of its own, such as a number of turns."""


@dataclass(frozen=True)
class Fault:
    """The error that a session ends on."""

    cause: Cause
    message: str
    resets: float | None = None
    """When a quota comes back, in seconds since the epoch."""


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


def _status(codes: str) -> str:
    """An HTTP status, where the agents put it: never another number in the body."""
    # Google's SDK gives the body alone, whose first "code" is the status.
    in_a_bare_body = r'^(?:got status: \w+\. )?\W*error\W(?:(?!"code\W)[\s\S])*"code\W+'
    return rf"(?:^\W*|status:? |API Error:? \(?|^Error code: |{in_a_bare_body})(?:{codes})\b"


_DAILY = _any_of(r"per.?day", r"\bdaily\b")
_BY_THE_MINUTE = _any_of(r"per.?(?:min|second)", r"\b[TR]PM\b", r"retry in [\d.]+m?s\b")
_THROTTLED = _any_of(_status("429"), r"rate.?limit", "too many requests", "throttl")
_REQUEST_TOO_LARGE = _any_of(r"request too large", r"\blimit: 0\b")
_LIMIT_AND_REQUEST = re.compile(r"\bLimit:? (\d+),(?: Used:? \d+,)? Requested:? ~?(\d+)")
_UNAVAILABLE = _any_of(_status("50[234]|529"))
_QUOTA = _any_of(
    _status("402"),
    r"insufficient.(?:quota|credit|balance|funds)|credit balance|out of (?:budget|credits|usage|extra usage)",
    r"quota.(?:exceeded|exhausted)|exceeded your (?:current )?quota|budget has been exceeded",
    r"credits are depleted|exceeded its (?:monthly )?spending cap",
    r"(?<!not your )(?:usage|spend|spending|billing.hard).?limit",
    r"(?:hit|reached) (?:your|today's) (?![^.]{0,20}(?:rate.?limit|concurren))[^.]{0,40}?(?:limit|allowance)",
    r"exceeded your [^.]{0,40}?allowance|quota will reset|key limit exceeded|check your billing details",
    r"(?:\d.hour|session|daily|weekly|monthly)[^.]{0,30}? (?:limit|allowance) (?:reached|exceeded)",
)
# Providers share no code for an overflow. Most of these are the wordings that pi compacts on.
_OVERFLOW = _any_of(
    _status("413"),
    r"(?:prompt|input) (?:is )?too long|request_too_large|prompt exceeds max length|decoded body exceeds",
    r"context.?(?:length|window|size).?(?:has been )?exceed|maximum (?:context|prompt|allowed input) length",
    r"(?:exceeds?|longer than|greater than) (?:the )?(?:model's |available )?context|configured context size",
    r"token count.{0,30} exceeds the (?:maximum|limit)|exceeded model token limit",
    r"reduce the length of the messages|range of input length should be|too many tokens",
    r"input tokens exceed the|too many total text bytes|loaded with context length of only",
)
_REFUSAL = _any_of(
    r"content_filter(?!_error)|content_policy_violation|content management policy|\b(?:cyber|bio)_policy",
    r"invalid_prompt|flagged (?:as|for) (?:potentially violating|possible)",
    r"blocked by content filtering|violate our usage policy|input was flagged",
    r"content exists risk|data_inspection_failed|prompt blocked: ",
)
_MALFORMED = _any_of(
    r"malformed_(?:function_call|tool_use|model_output)|unexpected_tool_call|too_many_tool_calls|tool_use_failed"
)
_KEY = _any_of(
    _status("401"),
    r"(?:invalid|incorrect|no|missing).{0,12}api.?key|unauthori[sz]ed",
    r"authentication.(?:error|failed)|not logged in",
    r"api.?key (?:is )?(?:not valid|expired)|(?:oauth|security) token[^.]{0,30} expired",
)
_NO_ACCESS = _any_of(_status("40[34]"), "model.not.found", "location is not supported")
_RESETS = re.compile(r"resets_?at\W+(\d{10})\b", re.IGNORECASE)


def fault_in(message: str, known: Cause | None = None) -> Fault:
    """Reads an error as a provider words it. The words decide only if the agent has not `known` the cause."""
    resets = _RESETS.search(message)
    return Fault(known or _cause_in(message), message, float(resets[1]) if resets else None)


def _can_never_fit(message: str) -> bool:
    if _REQUEST_TOO_LARGE.search(message):
        return True
    sizes = _LIMIT_AND_REQUEST.search(message)
    return sizes is not None and int(sizes[2]) > int(sizes[1])


def _cause_in(message: str) -> Cause:
    throttled, daily = _THROTTLED.search(message), _DAILY.search(message)
    # A limit by the minute can be worded as a quota or as an overflow.
    if _BY_THE_MINUTE.search(message) and not daily:
        return Cause.TOO_LARGE if _can_never_fit(message) else Cause.RATE_LIMIT
    if _QUOTA.search(message) or (throttled and daily):
        return Cause.QUOTA
    in_order = (
        (_KEY, Cause.KEY),
        (_THROTTLED, Cause.RATE_LIMIT),
        (_UNAVAILABLE, Cause.OUTAGE),
        (_MALFORMED, Cause.MALFORMED),
        (_OVERFLOW, Cause.OVERFLOW),
        (_REFUSAL, Cause.REFUSAL),
        (_NO_ACCESS, Cause.NO_ACCESS),
    )
    for wording, cause in in_order:
        if wording.search(message):
            return cause
    return Cause.OUTAGE


@dataclass(frozen=True)
class Message:
    """A text of the session. `role` is user, assistant or thinking; or raw, for a record that is shown as it is."""

    role: str
    text: str
    aside: str = field(default="", compare=False)
    """What it is, if the agent's program added it, such as `ENVIRONMENT`. A page folds it under these words."""


ENVIRONMENT, COMPACTION, NOTIFICATION = "environment", "compaction", "notification"


@dataclass
class ToolUse:
    """A call of a tool. `writes` or `shell`, the command line, tells what it wrote; with neither, that is unknown."""

    name: str
    arguments: dict[str, Any]
    writes: tuple[str, ...] | None = None
    shell: str | None = None
    failed: bool = False
    result: str = ""
    reads: tuple[str, ...] = ()
    skill: str | None = None
    """The skill that it loads, for an agent that has a tool for that."""
    started: bool | None = True
    """False for a call that was refused. None if the session does not tell, as when it holds no result."""
    has_status: bool = True
    """Whether `failed` is how the command itself ended. It is not for one that was left running."""
    folder: str = ""
    """Where its command starts, if that is not the session's `cwd`."""
    hides_calls: bool = False
    """It ran a subagent whose own calls the session does not hold."""
    is_understood: bool = True
    """False for an unknown tool of an unknown agent, which may have run any command or read any file."""
    by_subagent: bool = field(default=False, compare=False)
    details: object = field(default=None, compare=False, repr=False)
    """What the agent recorded of an edit beside its result, such as a diff."""


@dataclass
class Transcript:
    """What happened in a session.

    `fault` is the error that the session ends on, if it does. `cut` is an end for lack of tokens.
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
    missing: str = ""
    """Why the session may lack a part of what the agent said or did."""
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
    compactions: dict[int, str] = field(default_factory=dict)
    """The summaries that are no events, each by the index of the event that follows it."""
    side_turns: int = 0
    """Those of `usage.turns` that were subagents' or compactions', and that `max_turns` does not count."""
    prompt_starts: list[int] = field(default_factory=list)
    """The index in `events` at which each prompt starts. It is empty for a run that has no follow-ups."""
    unsent: int = 0
    """The number of follow-ups that were never sent, because the run ended early."""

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
    lists_tools: bool | None = True
    """Whether its sessions list tool calls, or None if only some do. If none does, what needs them is refused."""
    self_reported: bool = False
    """Whether a session is made of the agent's own report. Nothing then shows whether it asked a model, or where."""


def records(path: Path) -> Iterator[dict[str, Any]]:
    """Yields the objects of a JSON Lines file, a line in memory at a time. Only the last line may be cut."""
    with path.open("rb") as file:
        for _, record in lines(file, path.name):
            yield record


def lines(file: BinaryIO, name: str) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Yields each of those objects, after the bytes that it was read from."""
    for number, line in enumerate(iter(lambda: file.readline(limits.LINE + 1), b""), 1):
        if len(line) > limits.LINE:
            raise Refusal(limits.exceeded(f"line {number} of {name}", limits.LINE))
        try:
            record = json.loads(line.decode("utf-8-sig", errors="replace"))
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict):
            yield line, record
        elif line.strip() and line.endswith(b"\n"):
            raise Refusal(f"{name} is damaged: line {number} is not a JSON object")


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
