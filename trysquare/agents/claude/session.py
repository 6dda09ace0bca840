"""Claude Code's session file. Validators load this, so it needs the standard library only."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from operator import add
from typing import Any, NamedTuple

from trysquare.agents.transcript import (
    COMPACTION,
    NOTIFICATION,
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

_CAUSES = {"prompt_too_long": Cause.OVERFLOW, "billing_error": Cause.QUOTA}

HEADER = "claude-code"
BUDGETS = {"off": 0, "low": 2048, "medium": 8192, "high": 16384}
"""The thinking tokens that a level stands for, on the models that take no effort level."""
_IN_A_MESSAGE = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_IN_A_TOTAL = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_BOOKKEEPING = {
    *(HEADER, "attachment", "queue-operation", "last-prompt", "call-started", "tools-used", "atis-latch"),
    *("api-request-route", "api-request-shape", "api-request-blob", "file-history-snapshot", "mode"),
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
    *("AskUserQuestion", "LS", "BashOutput", "KillBash", "KillShell", "TodoRead", "NotebookRead"),
}
_REFUSED = re.compile(
    r"<tool_use_error>|Permission (?:to use|for this)|PreToolUse:|The user doesn't want|Claude requested permissions"
    r"|This (?:Bash )?command (?:requires approval|contains multiple)|\w+ operation blocked by hook"
)
_RAN = re.compile(r"Exit code \d|Command timed out")
_STOPPED = re.compile(r"Command timed out|\[Request interrupted")
_LEFT_RUNNING = re.compile(r"Command (?:running in|did not complete|was manually).{0,60}background")
_SKILL = re.compile(r"Base directory for this skill: .*/(.+)")


def _fault_of_retry(error: dict[str, Any]) -> Fault:
    """The error of a request that Claude Code is about to send again. Only a subscription's limit has a type."""
    message, limit = str(error.get("formatted") or error), error.get("rateLimits") or {}
    if error.get("status") == 429 and limit.get("rateLimitType"):
        return Fault(Cause.QUOTA, message, limit.get("resetsAt"))
    return fault_in(message)


def _fault_of_notice(record: dict[str, Any], text: str, last_try: Fault | None) -> Fault:
    """The error that Claude Code gives up with, which leaves out much of what the provider told it."""
    status = record.get("apiErrorStatus")
    message = f"{status} {text}" if status and str(status) not in text else text
    if record["message"].get("stop_reason") == "refusal":
        return Fault(Cause.REFUSAL, message)
    if status == 429 and last_try and last_try.cause is Cause.QUOTA:
        return replace(last_try, message=message)
    known = _CAUSES.get(str(record.get("apiError"))) or _CAUSES.get(str(record.get("error")))
    # Its wording puts the status in many places, and only one that comes first is read as a status.
    return replace(fault_in(f"{status or ''} {text}", known), message=message)


class _Tokens(NamedTuple):
    input: int
    output: int
    cache_read: int
    cache_write: int


_NO_TOKENS = _Tokens(0, 0, 0, 0)


def _tokens(table: dict[str, Any], keys: Iterable[str]) -> _Tokens:
    return _Tokens._make(int(amount(table.get(key))) for key in keys)


def _combine(operation: Callable[[int, int], int], one: _Tokens, other: _Tokens) -> _Tokens:
    """Applies an operation to each kind of token."""
    return _Tokens._make(map(operation, one, other))


@dataclass
class _Reply:
    model: str
    tokens: _Tokens
    cached_for_an_hour: int
    side: bool


def read(records: Iterable[dict[str, Any]]) -> Transcript:
    reader = ClaudeReader()
    for record in records:
        side = record.get("type") == "side"
        reader.take(record["record"] if side else record, side)
    return reader.finish()


class ClaudeReader:
    """Side records are subagents': their tokens and tool calls count, but they do not speak for the run.

    `events_only` skips the accounts and the records that it does not know, which take most of the time.
    """

    def __init__(self, events_only: bool = False) -> None:
        self.transcript = Transcript()
        self.events_only = events_only
        self.uses: dict[str, ToolUse] = {}
        self.replies: dict[object, _Reply] = {}
        self.has_own_total = False
        self.totals: dict[object, dict[str, Any]] = {}
        self.in_total: int | None = None
        """How many of the replies its total covers, if a follow-up made it ask for more since it wrote that."""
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
            self._given(record, side)
        elif self.events_only:
            return
        elif kind == "system" and record.get("subtype") == "api_error":
            self.retries += 1
            self._fail(_fault_of_retry(record["error"]), side)
        elif kind == "api-request":
            if not side and record.get("querySource") == "sdk":
                transcript.thinking = transcript.thinking or _level(record["params"])
                self.unanswered = True
                if self.has_own_total:
                    self.has_own_total, self.in_total = False, len(self.replies)
        elif kind == "attachment":
            self._attachment(record["attachment"], side)
        elif kind == "cost-state":
            # A session that is resumed goes on from its earlier total, and then keeps that total's start.
            self.totals[record.get("sessionId"), record.get("startTime")] = record
            if not side:
                self.has_own_total, self.in_total = True, None
        elif kind not in _BOOKKEEPING:
            transcript.events.append(raw(record))

    def finish(self) -> Transcript:
        """Adds the totals, which are written on exit.

        They also hold what has no message: compaction and the tools' own calls.
        """
        counted = _NO_TOKENS
        for reply in self.replies.values():
            counted = _combine(add, counted, reply.tokens)
        billed = _NO_TOKENS
        for total in self.totals.values():
            for model in total["modelUsage"].values():
                billed = _combine(add, billed, _tokens(model, _IN_A_TOTAL))
        if self.in_total is not None:
            for reply in list(self.replies.values())[self.in_total :]:
                billed = _combine(add, billed, reply.tokens)

        transcript = self.transcript
        turns = sum(any(reply.tokens) for reply in self.replies.values())
        transcript.side_turns = sum(reply.side and any(reply.tokens) for reply in self.replies.values())
        tokens = Usage(*_combine(max, counted, billed))
        transcript.usage = replace(tokens, turns=turns, retries=self.retries, cost=self._cost())
        if transcript.usage.cost:
            transcript.requests = [Request(transcript.usage)]
        else:
            for reply in self.replies.values():
                usage = Usage(*reply.tokens)
                transcript.requests.append(
                    Request(usage, model=reply.model, cached_for_an_hour=reply.cached_for_an_hour)
                )
            without_message = _combine(lambda total, seen: max(0, total - seen), billed, counted)
            transcript.requests.append(Request(Usage(*without_message)))

        transcript.fault = transcript.fault or self.side_fault
        # A reply with no content has no record. If it was not billed either, the provider gave nothing.
        has_exited = self.totals and self.in_total is None
        if not transcript.fault and self.unanswered and has_exited and billed.output <= counted.output:
            transcript.fault = Fault(Cause.OUTAGE, "an empty reply")
        return transcript

    def _cost(self) -> float:
        """Zero if it is unknown: a run that is killed writes no total, and an unknown model gets a made-up price."""
        cost = math.fsum(amount(total["totalCostUSD"]) for total in self.totals.values())
        is_made_up = any(total.get("hasUnknownModelCost") for total in self.totals.values())
        return round(cost, 12) if self.has_own_total and not is_made_up else 0.0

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
            self._fail(_fault_of_notice(record, text, last_try), side)

    def _reply(self, record: dict[str, Any], side: bool) -> None:
        transcript, message = self.transcript, record["message"]
        for block in message["content"]:
            kind = block["type"]
            if kind == "tool_use":
                use = self.uses[block["id"]] = tool_use(str(block["name"]), dict(block.get("input") or {}))
                use.started, use.folder, use.by_subagent = None, str(record.get("cwd") or ""), side
                transcript.events.append(use)
            elif kind not in ("text", "thinking"):
                transcript.events.append(raw(block))
            elif not side and str(block[kind]):
                role = "assistant" if kind == "text" else "thinking"
                transcript.events.append(Message(role, str(block[kind])))
        if not self.events_only:
            self._account_for_reply(record, side)

    def _account_for_reply(self, record: dict[str, Any], side: bool) -> None:
        transcript, message = self.transcript, record["message"]
        reply_id = (record.get("requestRef"), message["id"])
        self._count(reply_id, message, side)
        self.side_fault = None
        if side:
            return
        transcript.fault = None
        transcript.cut = message.get("stop_reason") == "max_tokens"
        transcript.answered_by(str(message["model"]))
        self.unanswered = False
        if text := text_of(message["content"]):
            transcript.response = f"{transcript.response}\n{text}" if reply_id == self.speaking else text
            self.speaking = reply_id

    def _count(self, reply_id: object, message: dict[str, Any], side: bool) -> None:
        """A reply has a record for each of its blocks, and each repeats its usage as known so far."""
        usage = message.get("usage") or {}
        tokens = _tokens(usage, _IN_A_MESSAGE)
        if reply := self.replies.get(reply_id):
            reply.tokens = _combine(max, tokens, reply.tokens)
            return
        lifetimes = usage.get("cache_creation") or {}
        for_an_hour = min(int(amount(lifetimes.get("ephemeral_1h_input_tokens"))), tokens.cache_write)
        self.replies[reply_id] = _Reply(str(message.get("model") or ""), tokens, for_an_hour, side)

    def _given(self, record: dict[str, Any], side: bool) -> None:
        """Takes what the model was given: the results of its tools, and the user's words."""
        content = record["message"]["content"]
        if not isinstance(content, str):
            for block in content:
                if use := self.uses.get(block.get("tool_use_id")):
                    use.failed, use.result = bool(block.get("is_error")), text_of(block.get("content"))
                    _settle(use, record)
        text = "" if side else text_of(content)
        if skill := _SKILL.match(text):
            text = f'<skill name="{skill[1]}">\n{text}\n</skill>'
        if text:
            self.transcript.events.append(Message("user", text, _aside(record, text)))


def _aside(record: dict[str, Any], text: str) -> str:
    """What a message in the user's name is, if Claude Code wrote it."""
    if record.get("isCompactSummary"):
        return COMPACTION
    return NOTIFICATION if text.startswith(("<system-reminder>", "<task-notification>")) else ""


def _settle(use: ToolUse, record: dict[str, Any]) -> None:
    """Tells from its result whether a call ran. A refusal is an error too, and so is a command that failed."""
    if use.failed:
        if record.get("toolDenialKind") or _REFUSED.match(use.result):
            use.started = False
        elif use.shell is None or _RAN.match(use.result):
            use.started = True
        use.has_status = not _STOPPED.search(use.result, 0, 200)
        return
    use.started = True
    if use.writes:
        use.details = record.get("toolUseResult")
    if use.shell is not None:
        details = record.get("toolUseResult")
        details = details if isinstance(details, dict) else {}
        # The notice follows whatever the command has printed so far.
        use.has_status = not (details.get("interrupted") or _LEFT_RUNNING.search(use.result))
        # It shows no error where `grep` or `diff` exits with 1.
        use.failed = bool(details.get("returnCodeInterpretation"))


def tool_use(name: str, arguments: dict[str, Any]) -> ToolUse:
    if name == "Bash":
        return ToolUse(name, arguments, shell=str(arguments.get("command", "")))
    if name == "Read":
        return ToolUse(name, arguments, writes=(), reads=(str(arguments.get("file_path", "")),))
    if name == "Skill":
        skill = arguments.get("skill") or arguments.get("command", "")  # Older versions use the second.
        return ToolUse(name, arguments, writes=(), skill=str(skill).removeprefix("/"))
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
    budget = thinking.get("budget_tokens")
    if not budget:
        return str(thinking["type"])
    for level, tokens in BUDGETS.items():
        if tokens == budget:
            return level
    return f"{budget} tokens"


FORMAT = SessionFormat(HEADER, read, tool_use)
