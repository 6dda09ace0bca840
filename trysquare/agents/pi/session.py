"""pi's session file. Validators load this, so it needs the standard library only."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from trysquare.agents.transcript import (
    Cause,
    Fault,
    Message,
    SessionFormat,
    ToolUse,
    Transcript,
    amount,
    fault_in,
)
from trysquare.text import text_of
from trysquare.usage import Request, Usage

RECORD_TYPES = {
    *("message", "model_change", "thinking_level_change", "compaction", "branch_summary", "usage"),
    *("custom", "custom_message", "label", "session_info", "context_edit"),
}
"""The types of the records that follow the header."""
CAP_REACHED = "trysquare-max-turns"
"""The type of the entry that marks where the cap on turns ended a session."""
_UNKNOWN = "unknown"
_COUNTS = ("input", "output", "cacheRead", "cacheWrite", "turns")
_READERS = {"grep", "find", "ls"}
_ENDING = re.compile(r"Command (?:exited|timed out|aborted|terminated)")
_NOT_RUN = re.compile(
    r"Tool \S+ not found|Validation failed for tool|Tool execution was blocked|Skipped due to"
)
# pi calls each of these an error, and keeps the provider's own word in `rawStopReason`.
_REFUSALS = (
    *("refusal", "sensitive", "content_filter", "content_filtered", "guardrail_intervened"),
    *("safety", "prohibited_content", "blocklist", "recitation", "spii", "language", "model_armor"),
)
_CAUSES = dict.fromkeys(_REFUSALS, Cause.REFUSAL) | {"model_context_window_exceeded": Cause.OVERFLOW}


def read(records: Iterable[dict[str, Any]]) -> Transcript:
    reader = PiReader()
    for record in records:
        reader.take(record, side=False)
    if reader.is_capped:
        # Its last reply is then the error of a request that was called off before it was sent.
        reader.transcript.fault = Fault(Cause.OWN_LIMIT, "it reached its limit of turns")
    return reader.transcript


class PiReader:
    """pi has no side records. `events_only` skips the accounts, which take most of the time."""

    def __init__(self, events_only: bool = False) -> None:
        self.transcript = Transcript()
        self.events_only = events_only
        self.uses: dict[str, ToolUse] = {}
        self.is_capped = False

    def take(self, record: dict[str, Any], side: bool) -> None:
        transcript, kind, message = self.transcript, record.get("type"), record.get("message", {})
        if kind == "session":
            transcript.cwd = str(record.get("cwd", ""))
        elif kind == "thinking_level_change":
            transcript.thinking = str(record["thinkingLevel"])
        elif kind == "custom" and record.get("customType") == CAP_REACHED:
            self.is_capped = True
        elif kind != "message":  # Compaction and cache warming report what they spent apart from messages.
            if kind == "compaction":
                transcript.compactions[len(transcript.events)] = str(record.get("summary", ""))
            transcript.bill(Request(_usage(record.get("usage"))))
        elif message["role"] == "user":
            transcript.events.append(Message("user", text_of(message["content"])))
        elif message["role"] == "assistant":
            if not self.events_only:
                _account_for_reply(message, transcript)
            if message.get("stopReason") not in ("error", "aborted"):
                _read_reply(message, transcript, self.uses)
        elif message["role"] == "toolResult":
            if not self.events_only:
                for request in _nested_requests(message):
                    transcript.bill(request)
                    transcript.side_turns += request.usage.turns
            _read_result(message, transcript, self.uses)


def _account_for_reply(message: dict[str, Any], transcript: Transcript) -> None:
    usage, stop = _usage(message.get("usage")), message.get("stopReason")
    # A reply that follows an error is pi's retry. A reply with no tokens is not a turn.
    usage = replace(usage, turns=int(usage.tokens > 0), retries=int(transcript.error is not None))
    model = message.get("responseModel") or message.get("model")
    transcript.bill(Request(usage, str(message.get("provider") or ""), str(model or "")))
    failed = stop in ("error", "aborted") or not (usage.tokens or message["content"])
    error = str(message.get("errorMessage") or f"an empty reply ({stop})")
    transcript.fault = fault_in(error, _cause_of_stop(message)) if failed else None
    transcript.cut = stop == "length"
    if model and (usage.output or not failed):
        transcript.provider = str(message.get("provider"))
        transcript.answered_by(str(model))
    if not failed:
        transcript.response = text_of(message["content"]) or transcript.response


def _read_reply(message: dict[str, Any], transcript: Transcript, uses: dict[str, ToolUse]) -> None:
    for block in message["content"]:
        if block["type"] == "text":
            transcript.events.append(Message("assistant", str(block["text"])))
        elif block["type"] == "thinking":
            transcript.events.append(Message("thinking", str(block["thinking"])))
        elif block["type"] == "toolCall":
            _read_call(block, transcript, uses)


def _read_call(block: dict[str, Any], transcript: Transcript, uses: dict[str, ToolUse]) -> None:
    use = uses[block.get("id", "")] = tool_use(str(block["name"]), dict(block.get("arguments") or {}))
    use.started = None
    use.hides_calls = use.name == "subagent"  # Until its result lists them, which a stopped run never gets.
    transcript.events.append(use)


def _read_result(message: dict[str, Any], transcript: Transcript, uses: dict[str, ToolUse]) -> None:
    use = uses.get(message.get("toolCallId", ""))
    if not use:
        return
    use.failed, use.result = bool(message.get("isError")), text_of(message.get("content"))
    use.started = True
    if use.writes:
        use.details = message.get("details")
    if use.shell is not None:
        last_line = use.result[-200:].rstrip().rpartition("\n")[2]
        ending = _ENDING.match(last_line)
        # Early versions of pi did not mark a command that failed as an error.
        use.failed |= bool(ending) and use.result.startswith("Command failed")
        if use.failed:
            use.started = bool(ending) or "durationMs" in message
            use.has_status = last_line.startswith("Command exited")
    elif use.failed and "durationMs" not in message:
        use.started = False if _NOT_RUN.match(use.result) else None
    if subagents := _subagents(message):
        use.hides_calls = False
    for subagent in subagents:
        _read_subagent(subagent, use, transcript)


def _read_subagent(subagent: dict[str, Any], parent: ToolUse, transcript: Transcript) -> None:
    """Its calls count as the run's, so the call that started it writes nothing itself."""
    if not isinstance(subagent.get("messages"), list):
        parent.hides_calls = True
        return
    parent.writes = ()
    uses: dict[str, ToolUse] = {}
    for message in subagent["messages"]:
        if message.get("role") == "toolResult":
            _read_result(message, transcript, uses)
        elif message.get("role") == "assistant" and message.get("stopReason") not in ("error", "aborted"):
            for block in message.get("content") or ():
                if block.get("type") == "toolCall":
                    _read_call(block, transcript, uses)
                    uses[block.get("id", "")].by_subagent = True


def _cause_of_stop(message: dict[str, Any]) -> Cause | None:
    """pi joins a general reason to a precise one with a dot, as in `incomplete.content_filter`."""
    for reason in str(message.get("rawStopReason")).lower().split("."):
        if reason in _CAUSES:
            return _CAUSES[reason]
    return None


def tool_use(name: str, arguments: dict[str, Any]) -> ToolUse:
    if name == "bash":
        return ToolUse(name, arguments, shell=str(arguments.get("command", "")))
    path = str(arguments.get("path", "")).removeprefix("@")
    if name in ("write", "edit"):
        return ToolUse(name, arguments, writes=(path,))
    if name == "read":
        return ToolUse(name, arguments, writes=(), reads=(path,))
    return ToolUse(name, arguments, writes=() if name in _READERS else None)


def _usage(reported: Any) -> Usage:
    if not reported:
        return Usage()
    cost = reported.get("cost")
    if isinstance(cost, dict):
        cost = cost.get("total")
    counts = {name: int(amount(reported.get(name))) for name in _COUNTS}
    return Usage(**counts, cost=amount(cost))


def _subagents(result: dict[str, Any]) -> list[dict[str, Any]]:
    """The subagents that a tool ran, as pi's example of such a tool lists them in its details."""
    details = result.get("details")
    if not isinstance(details, dict) or not isinstance(details.get("results"), list):
        return []
    return [
        each for each in details["results"] if isinstance(each, dict) and isinstance(each.get("usage"), dict)
    ]


def _nested_requests(result: dict[str, Any]) -> Iterator[Request]:
    """What a tool spent on models: in pi's own field, or else in those of its subagents."""
    subagents = _subagents(result)
    if result.get("usage") or not subagents:
        yield Request(_usage(result.get("usage")), provider=_UNKNOWN)
        return
    for each in subagents:
        name = str(each.get("model") or "")
        provider, slash, model = name.partition("/")
        yield Request(_usage(each["usage"]), provider if slash else "", model if slash else name)


FORMAT = SessionFormat("session", read, tool_use)
