"""Why a session ended early. Validators load this, so it needs the standard library only."""

import re
from dataclasses import dataclass
from enum import Enum, auto


class Cause(Enum):
    """Each agent's reader maps its own errors to these, and `execution/outcome.py` decides what follows."""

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
    """An error as a provider words it. The words decide only if the agent has not `known` the cause."""
    resets = _RESETS.search(message)
    return Fault(known or _cause_in(message), message, float(resets[1]) if resets else None)


def _can_never_fit(message: str) -> bool:
    sizes = _LIMIT_AND_REQUEST.search(message)
    return bool(_REQUEST_TOO_LARGE.search(message) or (sizes and int(sizes[2]) > int(sizes[1])))


def _cause_in(message: str) -> Cause:
    throttled, daily = _THROTTLED.search(message), _DAILY.search(message)
    # A limit by the minute can be worded as a quota or as an overflow.
    if _BY_THE_MINUTE.search(message) and not daily:
        return Cause.TOO_LARGE if _can_never_fit(message) else Cause.RATE_LIMIT
    if _QUOTA.search(message) or (throttled and daily):
        return Cause.QUOTA
    if _KEY.search(message):
        return Cause.KEY
    if throttled:
        return Cause.RATE_LIMIT
    if _UNAVAILABLE.search(message):
        return Cause.OUTAGE
    wordings = {
        Cause.MALFORMED: _MALFORMED,
        Cause.OVERFLOW: _OVERFLOW,
        Cause.REFUSAL: _REFUSAL,
        Cause.NO_ACCESS: _NO_ACCESS,
    }
    return next((cause for cause, wording in wordings.items() if wording.search(message)), Cause.OUTAGE)
