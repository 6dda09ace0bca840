"""Codex's session file. Validators load this, so it needs the standard library only."""

import json
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from trysquare.agents.transcript import (
    COMPACTION,
    ENVIRONMENT,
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

_IN_A_PATCH = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)
# The calls that a script (`exec`) or a subagent makes are listed, so those two write nothing themselves.
_READERS = {
    *("exec", "wait", "sleep", "view_image", "update_plan", "web_search", "tool_search", "list_agent_models"),
    *("spawn_agent", "wait_agent", "close_agent", "resume_agent", "interrupt_agent", "list_agents"),
    *("send_input", "send_message", "followup_task", "create_goal", "get_goal", "update_goal"),
    *("request_user_input", "request_user_input_async", "send_message_to_user_async"),
}

HEADER = "session_meta"
CAP_REACHED = "max_turns_reached"
"""The type of the record that is added to a session which the cap on turns ended."""
_BOOKKEEPING = {
    *(HEADER, "turn_context", "world_state", "task_started", "task_complete", "thread_settings_applied"),
    *("token_count", "message", "reasoning"),
}
_EVENTS = {
    *(HEADER, "message", "item_completed", "local_shell_call"),
    *("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output"),
}
_CWD = re.compile(r"<environment_context>\s*(?:<cwd>|Current working directory: )([^<\n]+)")
_SKILL = re.compile(r"^<skill>\s*<name>(.*?)</name>")
_ENDING = re.compile(
    r"^(?:(?:Process exited with code|Exit code:) (?P<code>-?\d+)|Process running with)", re.M
)
_APPLIED = re.compile(r"^(?:Exit code: 0$|Success\. Updated)", re.M)
_NOT_RUN = re.compile(
    r"unsupported (?:custom tool )?call|failed to parse function arguments|approval policy is|\w+ failed: CreateProcess"
    r"|apply_patch verification failed|(?:exec command |patch )?rejected|[\w ]+ blocked by \w+ hook"
)
_CUT = "reason: max_output_tokens"
_REFUSALS = ("cyber_policy", "bio_policy", "misalignment_policy_violation", "invalid_prompt")
_CAUSES = {
    "usage_limit_exceeded": Cause.QUOTA,
    "api_key_spend_limit_exceeded": Cause.QUOTA,
    "project_spend_limit_exceeded": Cause.QUOTA,
    "organization_spend_limit_exceeded": Cause.QUOTA,
    **dict.fromkeys(_REFUSALS, Cause.REFUSAL),
    "context_window_exceeded": Cause.OVERFLOW,
    "session_budget_exceeded": Cause.OWN_LIMIT,
    "model_not_found": Cause.NO_ACCESS,
    "unauthorized": Cause.KEY,
}
"""By the `codex_error_info` of a turn that failed."""


def tool_use(name: str, arguments: dict[str, Any]) -> ToolUse:
    if name == "exec_command":
        folder = str(arguments.get("workdir") or "")
        return ToolUse(name, arguments, shell=str(arguments.get("cmd", "")), folder=folder)
    if name in ("shell", "shell_command", "container.exec") and "command" in arguments:
        return _older_shell(name, arguments)
    if name == "write_stdin":
        return ToolUse(name, arguments, shell=str(arguments.get("chars", "")))
    if name == "apply_patch":
        return ToolUse(name, arguments, writes=tuple(_IN_A_PATCH.findall(str(arguments.get("input", "")))))
    return ToolUse(name, arguments, writes=() if name in _READERS else None)


def _older_shell(name: str, arguments: dict[str, Any]) -> ToolUse:
    """Older versions take a line, or a list of words that mostly hands a line to a shell."""
    command = arguments["command"]
    if isinstance(command, list):
        words = [str(word) for word in command]
        command = words[2] if len(words) == 3 and words[1] in ("-c", "-lc") else shlex.join(words)
    return ToolUse(name, arguments, shell=str(command), folder=str(arguments.get("workdir") or ""))


def _read_output(use: ToolUse, output: str) -> None:
    """Takes what the model was told of a call. Its effect, which may come before or after, says it better."""
    use.result = output
    if use.started is not None:
        return
    if output.startswith('{"output":'):  # Older versions wrap it, and record no effect.
        with suppress(ValueError, LookupError, TypeError):
            told = json.loads(output)
            output = use.result = f"Exit code: {told['metadata']['exit_code']}\n{told['output']}"
    if use.shell is None:
        use.started = not _NOT_RUN.match(output)
        use.failed = not use.started or (use.failed and not _APPLIED.search(output, 0, 200))
    elif use.name == "write_stdin":
        return  # Nothing tells whether it was a shell that read these characters.
    elif ending := _ENDING.search(output, 0, 200):
        use.started, use.has_status = True, bool(ending["code"])
        use.failed = ending["code"] not in (None, "0")
    elif _NOT_RUN.match(output):
        use.started, use.failed = False, True


def _aside(text: str) -> str:
    """What a message in the user's name is, if Codex wrote it."""
    if text.startswith(("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")):
        return ENVIRONMENT
    return NOTIFICATION if text.startswith(("<subagent_notification>", "<turn_aborted>")) else ""


def _nested_use(item: dict[str, Any]) -> ToolUse | None:
    """A call made from inside a script, which the session tells only by its effect."""
    if item["type"] == "CommandExecution":
        folder = unquote(str(item.get("cwd", "")).removeprefix("file://"))
        use = tool_use("exec_command", {"cmd": item["command"][-1], "workdir": folder})
        use.result = str(item.get("aggregated_output") or "")
        return use
    if item["type"] == "FileChange":
        changes = item["changes"]
        moved = [change["move_path"] for change in changes.values() if change.get("move_path")]
        said = f"{item.get('stdout') or ''}{item.get('stderr') or ''}"
        return ToolUse("apply_patch", {"changes": changes}, writes=(*changes, *moved), result=said)
    if item["type"] == "McpToolCall":
        return ToolUse(str(item.get("tool")), dict(item.get("arguments") or {}))
    return None


def read(records: Iterable[dict[str, Any]]) -> Transcript:
    reader = CodexReader()
    for record in records:
        side = record.get("type") == "side"
        reader.take(record["record"] if side else record, side)
    return reader.transcript


class CodexReader:
    """Side records are subagents': their tokens and tool calls count, but they do not speak for the run.

    `events_only` skips the accounts and the records that it does not know, which take most of the time.
    """

    def __init__(self, events_only: bool = False) -> None:
        self.transcript = Transcript()
        self.events_only = events_only
        self.uses: dict[str, ToolUse] = {}
        self.billed: set[str] = set()
        self.spoke = False
        self.last_reply_is_empty = False

    def take(self, record: dict[str, Any], side: bool) -> None:
        payload = record.get("payload", record)
        kind = record.get("type", "")
        if kind in ("response_item", "event_msg"):
            kind = payload["type"]
        if self.events_only and kind not in _EVENTS:
            return
        self.spoke |= not side and (payload.get("role") == "assistant" or kind.endswith("_call"))
        if kind == "token_usage_record":
            self._bill(payload, side)
        elif kind in ("function_call", "custom_tool_call"):
            self._call(payload, side)
        elif kind == "local_shell_call":
            self._call(payload | {"name": "shell", "arguments": json.dumps(payload["action"])}, side)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            if use := self.uses.get(payload["call_id"]):
                _read_output(use, text_of(payload["output"]))
        elif kind == "item_completed":
            self._effect(payload["item"], side)
        elif not side and not self._tell(kind, payload) and kind not in _BOOKKEEPING:
            self.transcript.events.append(raw(record))

    def _tell(self, kind: str, payload: dict[str, Any]) -> bool:
        """Takes what a record of the main thread says of the run. False if it says nothing."""
        transcript = self.transcript
        if kind == HEADER:
            transcript.cwd, transcript.provider = str(payload["cwd"]), payload.get("model_provider")
        elif kind == "turn_context" and (effort := payload.get("effort")):
            transcript.thinking = "off" if effort == "none" else str(effort)
        elif kind == "message" and payload["role"] == "assistant":
            transcript.response = text_of(payload["content"]) or transcript.response
            transcript.events.append(Message("assistant", text_of(payload["content"])))
        elif kind == "message" and payload["role"] == "user":
            text = _SKILL.sub(r'<skill name="\1">', text_of(payload["content"]))
            transcript.events.append(Message("user", text, _aside(text)))
            if not transcript.cwd and (cwd := _CWD.match(text)):  # Its first format had none in the header.
                transcript.cwd = cwd[1]
        elif kind == "reasoning" and (summary := text_of(payload.get("summary"))):
            transcript.events.append(Message("thinking", summary))
        elif kind == "compacted":
            summary = str(payload.get("message") or "Codex did not record the summary as text.")
            transcript.events.append(Message("raw", summary, COMPACTION))
            transcript.side_turns += 1
        elif kind == "task_complete":
            self._end(payload.get("error") or {})
        elif kind == "failing":
            if payload["message"] != transcript.error:  # What it prints repeats the error, without its code.
                self._end(payload)
        elif kind == CAP_REACHED:
            transcript.fault = Fault(Cause.OWN_LIMIT, "it reached its limit of turns")
        elif kind == "retry":
            transcript.usage += Usage(retries=1)
        elif kind == "rerouted":
            transcript.answered_by(str(payload["model"]))
        else:
            return False
        return True

    def _end(self, error: dict[str, Any]) -> None:
        message = str(error.get("message") or "")
        if not message and self.last_reply_is_empty:
            message = "an empty reply"
        self.transcript.cut = _CUT in message
        self.transcript.fault = None
        if message and not self.transcript.cut:
            self.transcript.fault = fault_in(message, _CAUSES.get(str(error.get("codex_error_info"))))

    def _bill(self, payload: dict[str, Any], side: bool) -> None:
        # A subagent's file may start with a copy of its parent's records, which are not paid twice.
        identity = json.dumps(
            [payload.get("thread_id"), payload.get("response_id"), payload.get("thread_token_usage")]
        )
        if identity in self.billed:
            return
        self.billed.add(identity)
        reported = payload["usage"]
        given = int(amount(reported.get("input_tokens")))
        written = int(amount(reported.get("output_tokens")))
        cache_read = int(amount(reported.get("cached_input_tokens")))
        cache_write = int(amount(reported.get("cache_write_input_tokens")))
        # Codex counts the cached tokens inside its input figure.
        fresh = max(0, given - cache_read - cache_write)
        usage = Usage(fresh, written, cache_read, cache_write, turns=int(given + written > 0))
        model = str(payload.get("model") or "")
        self.transcript.bill(Request(usage, model=model))
        if side:
            self.transcript.side_turns += usage.turns
        else:
            self.last_reply_is_empty = not (given or written or self.spoke)
            self.spoke = False
            if model:
                self.transcript.answered_by(model)

    def _call(self, payload: dict[str, Any], side: bool) -> None:
        if side and payload["call_id"] in self.uses:
            return
        arguments = {"input": payload.get("input", payload.get("arguments"))}
        with suppress(KeyError, ValueError):
            parsed = json.loads(payload["arguments"])
            if isinstance(parsed, dict):
                arguments = parsed
        use = self.uses[payload["call_id"]] = tool_use(str(payload["name"]), arguments)
        # A patch that does not apply leaves no effect, and only an effect or a success tells that it did.
        use.failed = use.name == "apply_patch"
        use.started, use.has_status, use.by_subagent = None, False, side
        self.transcript.events.append(use)

    def _effect(self, item: dict[str, Any], side: bool) -> None:
        use = self.uses.get(item.get("id", ""))
        if use is None:
            use = _nested_use(item)
            if use is None:
                return
            use.by_subagent = side
            self.uses[item["id"]] = use
            self.transcript.events.append(use)
        use.failed = item.get("status") in ("failed", "declined")
        never_began = str(item.get("aggregated_output")).startswith("Failed to create unified exec process")
        use.started = item.get("status") != "declined" and not never_began
        use.has_status = item.get("exit_code") != -1  # That is the code of a command that Codex killed.


FORMAT = SessionFormat(HEADER, read, tool_use)
