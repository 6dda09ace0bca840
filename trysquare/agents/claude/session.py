"""Claude Code's session file. Validators load this, so it needs the standard library only."""

import math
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
    raw,
)
from trysquare.text import text_of
from trysquare.usage import Request, Usage

# MERGED What Claude Code's errors mean. Validators load this, so it needs the standard library only.


_CAUSES = {"prompt_too_long": Cause.OVERFLOW, "billing_error": Cause.QUOTA}


def of_request(error: dict[str, Any]) -> Fault:
    """A request that it is about to send again. Only a subscription's limit comes with a type."""
    message, limit = str(error.get("formatted") or error), error.get("rateLimits") or {}
    if error.get("status") == 429 and limit.get("rateLimitType"):
        return Fault(Cause.QUOTA, message, limit.get("resetsAt"))
    return fault_in(message)


def of_notice(record: dict[str, Any], text: str, last_try: Fault | None) -> Fault:
    """What it says when it gives up, which leaves out much of what the provider told it."""
    status = record.get("apiErrorStatus")
    message = f"{status} {text}" if status and str(status) not in text else text
    if record["message"].get("stop_reason") == "refusal":
        return Fault(Cause.REFUSAL, message)
    if status == 429 and last_try and last_try.cause is Cause.QUOTA:
        return replace(last_try, message=message)
    known = _CAUSES.get(str(record.get("apiError"))) or _CAUSES.get(str(record.get("error")))
    # Its wording puts the status in many places, and only one that comes first is read as a status.
    return replace(fault_in(f"{status or ''} {text}", known), message=message)


HEADER = "claude-code"
BUDGETS = {"off": 0, "low": 2048, "medium": 8192, "high": 16384}
"""The thinking tokens that a level stands for, on the models that take no effort level."""

_IN_A_MESSAGE = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_IN_A_TOTAL = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_BOOKKEEPING = {
    *(HEADER, "attachment", "queue-operation", "last-prompt", "call-started", "tools-used", "atis-latch"),
    *("api-request-route", "api-request-shape", "api-request-blob", "file-history-snapshot"),
}
_WRITERS = {
    "Write": "file_path",
    "Edit": "file_path",
    "MultiEdit": "file_path",
    "NotebookEdit": "notebook_path",
}
# A subagent's own calls are listed, so the call that starts it writes nothing.
_READERS = {
    *("Grep", "Glob", "LSP", "WebFetch", "WebSearch", "ToolSearch", "Agent", "Task"),
    *("TodoWrite", "TaskCreate", "TaskUpdate", "TaskGet", "TaskList", "TaskOutput", "TaskStop"),
    *("ListAgents", "SendMessage", "ReportFindings", "ScheduleWakeup", "EnterPlanMode", "ExitPlanMode"),
}
_SKILL = re.compile(r"Base directory for this skill: .*/(.+)")


def read(records: Iterable[dict[str, Any]]) -> Transcript:
    reader = _ClaudeReader()
    for record in records:
        side = record.get("type") == "side"
        reader.take(record["record"] if side else record, side)
    return reader.finish()


class _ClaudeReader:
    """Side records are subagents': their tokens and tool calls count, but they do not speak for the run."""

    def __init__(self) -> None:
        self.transcript = Transcript()
        self.uses: dict[str, ToolUse] = {}
        self.replies: dict[object, list[int]] = {}
        self.billing: dict[object, tuple[str, int]] = {}
        """Each reply's model, and the tokens that it cached for an hour."""
        self.has_own_total = False
        self.totals: dict[object, dict[str, Any]] = {}
        self.retries = 0
        self.unanswered = False
        self.speaking: object = None
        self.side_fault: Fault | None = None

    def take(self, record: dict[str, Any], side: bool) -> None:
        transcript, kind = self.transcript, record.get("type")
        transcript.cwd = transcript.cwd or str(record.get("cwd", ""))
        if kind == "assistant" and record["message"].get("model") == "<synthetic>":
            self._notice(record, side)
        elif kind == "assistant":
            self._reply(record, side)
        elif kind == "user":
            self._given(record["message"]["content"], side)
        elif kind == "system" and record.get("subtype") == "api_error":
            self.retries += 1
            self._fail(of_request(record["error"]), side)
        elif kind == "api-request":
            if not side and record.get("querySource") == "sdk":
                transcript.thinking = transcript.thinking or _level(record["params"])
                self.unanswered = True
        elif kind == "attachment":
            self._attachment(record["attachment"], side)
        elif kind == "cost-state":
            self.totals[record.get("sessionId")] = record
            self.has_own_total |= not side
        elif kind not in _BOOKKEEPING:
            transcript.events.append(raw(record))

    def finish(self) -> Transcript:
        """The totals, written on exit, also hold what has no message: compaction and the tools' own calls."""
        counted = [sum(tokens[index] for tokens in self.replies.values()) for index in range(4)]
        models = [model for total in self.totals.values() for model in total["modelUsage"].values()]
        billed = [sum(int(amount(model.get(key))) for model in models) for key in _IN_A_TOTAL]
        # For a model that it does not know, Claude Code makes up a price. A run that is killed writes none.
        priced = self.has_own_total and not any(
            total.get("hasUnknownModelCost") for total in self.totals.values()
        )
        cost = math.fsum(amount(total["totalCostUSD"]) for total in self.totals.values())
        self.transcript.usage = replace(
            Usage(*map(max, counted, billed)),
            turns=sum(map(any, self.replies.values())),
            retries=self.retries,
            cost=round(cost, 12) if priced else 0.0,
        )
        if self.transcript.usage.cost:
            self.transcript.requests = [Request(self.transcript.usage)]
        else:
            beyond = (max(0, total - seen) for total, seen in zip(billed, counted, strict=True))
            self.transcript.requests = [*self._requests(Usage(*beyond))]
        # A reply with no content has no record. If it was not billed either, the provider gave nothing.
        is_void = self.unanswered and self.totals and billed[1] <= counted[1]
        void = Fault(Cause.OUTAGE, "an empty reply") if is_void else None
        self.transcript.fault = self.transcript.fault or self.side_fault or void
        return self.transcript

    def _requests(self, without_message: Usage) -> Iterator[Request]:
        for reply, tokens in self.replies.items():
            model, for_an_hour = self.billing[reply]
            yield Request(Usage(*tokens), model=model, cached_for_an_hour=for_an_hour)
        yield Request(without_message)

    def _attachment(self, attachment: dict[str, Any], side: bool) -> None:
        transcript, kind = self.transcript, attachment.get("type")
        if kind == "max_turns_reached" and not side:
            transcript.fault = Fault(Cause.OWN_LIMIT, "it reached its limit of turns")
        elif kind == "hook_non_blocking_error":
            stderr = str(attachment.get("stderr", ""))
            transcript.hook_errors.append(stderr.removeprefix("Failed with non-blocking status code: "))
        for server in attachment.get("failedMcpServers") or ():
            transcript.failed_servers.append(str(server.get("name") if isinstance(server, dict) else server))

    def _fail(self, fault: Fault, side: bool) -> None:
        if not side:
            self.transcript.fault = fault
        elif fault.cause not in (Cause.OVERFLOW, Cause.REFUSAL):  # The main agent goes on after those.
            self.side_fault = fault

    def _notice(self, record: dict[str, Any], side: bool) -> None:
        """What Claude Code itself says in the model's place."""
        text = text_of(record["message"]["content"])
        self.transcript.events.append(Message("raw", text))
        if "max_output_tokens" in (record.get("apiError"), record.get("error")):
            self.transcript.cut |= not side
        elif record.get("isApiErrorMessage"):
            last_try = self.side_fault if side else self.transcript.fault
            self._fail(of_notice(record, text, last_try), side)

    def _reply(self, record: dict[str, Any], side: bool) -> None:
        """A reply has a record for each of its blocks, and each repeats its usage as known so far."""
        transcript, message = self.transcript, record["message"]
        reply = (record.get("requestRef"), message["id"])
        tokens = [int(amount((message.get("usage") or {}).get(key))) for key in _IN_A_MESSAGE]
        self.replies[reply] = list(map(max, tokens, self.replies.get(reply, tokens)))
        if reply not in self.billing:
            lifetimes = (message.get("usage") or {}).get("cache_creation") or {}
            for_an_hour = min(int(amount(lifetimes.get("ephemeral_1h_input_tokens"))), tokens[3])
            self.billing[reply] = (str(message.get("model") or ""), for_an_hour)
        self.side_fault = None
        for block in message["content"]:
            if block["type"] == "tool_use":
                use = self.uses[block["id"]] = tool_use(str(block["name"]), dict(block.get("input") or {}))
                transcript.events.append(use)
            elif block["type"] not in ("text", "thinking"):
                transcript.events.append(raw(block))
            elif not side and (text := str(block[block["type"]])):
                transcript.events.append(
                    Message("assistant" if block["type"] == "text" else "thinking", text)
                )
        if side:
            return
        transcript.fault, transcript.cut = None, message.get("stop_reason") == "max_tokens"
        transcript.answered_by(str(message["model"]))
        self.unanswered = False
        if text := text_of(message["content"]):
            transcript.response = f"{transcript.response}\n{text}" if reply == self.speaking else text
            self.speaking = reply

    def _given(self, content: Any, side: bool) -> None:
        for block in () if isinstance(content, str) else content:
            if use := self.uses.get(block.get("tool_use_id")):
                use.failed, use.result = bool(block.get("is_error")), text_of(block.get("content"))
        if not side and (text := text_of(content)):
            skill = _SKILL.match(text)
            text = f'<skill name="{skill[1]}">\n{text}\n</skill>' if skill else text
            self.transcript.events.append(Message("user", text))


def tool_use(name: str, arguments: dict[str, Any]) -> ToolUse:
    if name == "Bash":
        return ToolUse(name, arguments, shell=str(arguments.get("command", "")))
    if name == "Read":
        return ToolUse(name, arguments, writes=(), reads=(str(arguments.get("file_path", "")),))
    if name == "Skill":
        return ToolUse(name, arguments, writes=(), skill=str(arguments.get("skill", "")).removeprefix("/"))
    if name in _WRITERS:
        return ToolUse(name, arguments, writes=(str(arguments.get(_WRITERS[name], "")),))
    return ToolUse(name, arguments, writes=() if name in _READERS else None)


def _level(request: dict[str, Any]) -> str:
    """The thinking level that a request really asked for."""
    thinking = request.get("thinking") or {"type": "disabled"}
    if thinking["type"] == "disabled":
        return "off"
    if effort := (request.get("output_config") or {}).get("effort"):
        return str(effort)
    if not (budget := thinking.get("budget_tokens")):
        return str(thinking["type"])
    return next((level for level, tokens in BUDGETS.items() if tokens == budget), f"{budget} tokens")


FORMAT = SessionFormat(HEADER, read, tool_use)
