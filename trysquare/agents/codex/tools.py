"""What Codex's tools write. Validators load this, so it needs the standard library only."""

import re
import shlex
from typing import Any
from urllib.parse import unquote

from trysquare.agents.transcript import ToolUse

_IN_A_PATCH = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)
# The calls that a script (`exec`) or a subagent makes are listed, so those two write nothing themselves.
_READERS = {
    *("exec", "wait", "sleep", "view_image", "update_plan", "web_search", "tool_search", "list_agent_models"),
    *("spawn_agent", "wait_agent", "close_agent", "resume_agent", "interrupt_agent", "list_agents"),
    *("send_input", "send_message", "followup_task", "create_goal", "get_goal", "update_goal"),
    *("request_user_input", "request_user_input_async", "send_message_to_user_async"),
}


def tool_use(name: str, arguments: dict[str, Any]) -> ToolUse:
    if name == "exec_command":
        folder = f"cd {shlex.quote(str(arguments['workdir']))}\n" if arguments.get("workdir") else ""
        return ToolUse(name, arguments, shell=f"{folder}{arguments.get('cmd', '')}")
    if name == "write_stdin":
        return ToolUse(name, arguments, shell=str(arguments.get("chars", "")))
    if name == "apply_patch":
        return ToolUse(name, arguments, writes=tuple(_IN_A_PATCH.findall(str(arguments.get("input", "")))))
    return ToolUse(name, arguments, writes=() if name in _READERS else None)


def nested_use(item: dict[str, Any]) -> ToolUse | None:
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
