"""Everyday logs, with the records and fields that each agent writes. It shares no code with the product."""

import copy
import difflib
import json
import uuid
from datetime import UTC, datetime, timedelta
from itertools import count

CWD = "/home/ada/shop"
_ticks = count(1)


def fresh():
    return str(uuid.UUID(int=next(_ticks) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128))


def now():
    return (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=next(_ticks))).isoformat()


def diff(old, new):
    return list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm=""))[3:]


class Log:
    """Each method adds records and returns the log, so that calls can be chained."""

    def __init__(self, cwd=CWD):
        self.id, self.cwd, self.records = fresh(), cwd, []

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in self.records))
        return path

    def fork(self):
        fork = copy.deepcopy(self)
        fork.id = fresh()
        fork.mark_as_fork_of(self)
        return fork


class PiLog(Log):
    def __init__(self, cwd=CWD):
        super().__init__(cwd)
        self.records.append({"type": "session", "version": 3, "id": self.id, "timestamp": now(), "cwd": cwd})

    def mark_as_fork_of(self, origin):
        self.records[0] |= {"id": self.id, "timestamp": now(), "parentSession": f"/logs/{origin.id}.jsonl"}

    def add(self, **message):
        links = {"id": fresh()[:8], "parentId": self.records[-1]["id"], "timestamp": now()}
        self.records.append({"type": "message", **links, "message": message | {"timestamp": 1767225600000}})
        return self

    def prompt(self, text="Fix it."):
        return self.add(role="user", content=[{"type": "text", "text": text}])

    def reply(self, block, stop):
        counts = {"input": 3, "output": 191, "cacheRead": 41207, "cacheWrite": 1684}
        cost = {
            "input": 9e-06,
            "output": 0.002865,
            "cacheRead": 0.0123,
            "cacheWrite": 0.0063,
            "total": 0.0214,
        }
        model = {"api": "anthropic-messages", "provider": "anthropic", "model": "claude-sonnet-4-5"}
        return self.add(
            role="assistant", content=[block], **model, usage=counts | {"cost": cost}, stopReason=stop
        )

    def say(self, text="Done."):
        return self.reply({"type": "text", "text": text}, "stop")

    def call(self, name, arguments, output="", fails=False, **more):
        call = f"toolu_{fresh()}"
        self.reply({"type": "toolCall", "id": call, "name": name, "arguments": arguments}, "toolUse")
        content = [{"type": "text", "text": output}]
        return self.add(
            role="toolResult", toolCallId=call, toolName=name, content=content, isError=fails, **more
        )

    def run(self, command, output="", fails=False):
        return self.call(
            "bash", {"command": command}, output + "\n\nCommand exited with code 1" * fails, fails
        )

    def read(self, path, text):
        return self.call("read", {"path": path}, text)

    def write(self, path, text):
        return self.call("write", {"path": path, "content": text}, f"Successfully wrote to {path}")

    def edit(self, path, old, new, fails=False):
        arguments = {"path": path, "edits": [{"oldText": old, "newText": new}]}
        if fails:
            return self.call("edit", arguments, "Could not find the exact text.", fails)
        numbered = "\n".join(
            f"{line[0]}{number:3} {line[1:]}" for number, line in enumerate(diff(old, new), 1)
        )
        return self.call("edit", arguments, "Successfully replaced 1 block(s).", details={"diff": numbered})


class ClaudeLog(Log):
    def __init__(self, cwd=CWD):
        super().__init__(cwd)
        self.agent = {}
        self.records.append({"type": "queue-operation", "operation": "dequeue", "sessionId": self.id})

    def mark_as_fork_of(self, origin):
        for record in self.records:
            record["sessionId"] = self.id

    def subagent(self):
        child = ClaudeLog(self.cwd)
        child.id, child.agent, child.records = self.id, {"agentId": fresh()[:8]}, []
        self.call("Agent", {"prompt": "Help."}, f"Launched. agentId: {child.agent['agentId']}")
        return child.prompt("Help.")

    def add(self, kind, message, **more):
        parent = self.records[-1].get("uuid") if self.records else None
        record = {"parentUuid": parent, "isSidechain": bool(self.agent), **self.agent, "type": kind}
        record |= {"message": {"role": kind} | message, "uuid": fresh(), "timestamp": now(), **more}
        record |= {"userType": "external", "entrypoint": "cli", "cwd": self.cwd, "sessionId": self.id}
        self.records.append(record | {"version": "2.1.358", "gitBranch": "main"})
        return self

    def prompt(self, text="Fix it."):
        return self.add("user", {"content": text})

    def reply(self, block, stop):
        usage = {"input_tokens": 3, "cache_creation_input_tokens": 1684, "cache_read_input_tokens": 41207}
        usage |= {
            "output_tokens": 191,
            "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
        }
        usage |= {"cache_creation": {"ephemeral_1h_input_tokens": 0, "ephemeral_5m_input_tokens": 1684}}
        message = {
            "id": f"msg_{fresh()}",
            "type": "message",
            "model": "claude-sonnet-4-6",
            "content": [block],
        }
        return self.add("assistant", message | {"stop_reason": stop, "usage": usage}, requestRef=fresh())

    def say(self, text="Done."):
        return self.reply({"type": "text", "text": text}, "end_turn")

    def call(self, name, arguments, output="", fails=False, details=None):
        call = f"toolu_{fresh()}"
        self.reply({"type": "tool_use", "id": call, "name": name, "input": arguments}, "tool_use")
        result = {"tool_use_id": call, "type": "tool_result", "content": output, "is_error": fails}
        more = {"toolUseResult": details} if details and not self.agent else {}
        return self.add(
            "user", {"content": [result]}, sourceToolAssistantUUID=self.records[-1]["uuid"], **more
        )

    def run(self, command, output="", fails=False):
        details = {"stdout": output, "stderr": "", "interrupted": False, "isImage": False}
        return self.call("Bash", {"command": command}, "Exit code 1\n" * fails + output, fails, details)

    def read(self, path, text):
        numbered = "\n".join(f"{number}\t{line}" for number, line in enumerate(text.splitlines(), 1))
        details = {"type": "text", "file": {"filePath": path, "content": text, "startLine": 1}}
        return self.call("Read", {"file_path": f"{self.cwd}/{path}"}, numbered, details=details)

    def write(self, path, text):
        details = {"type": "create", "filePath": path, "content": text, "structuredPatch": []}
        return self.call(
            "Write", {"file_path": f"{self.cwd}/{path}", "content": text}, "Done", details=details
        )

    def edit(self, path, old, new, fails=False):
        arguments = {"file_path": f"{self.cwd}/{path}", "old_string": old, "new_string": new}
        if fails:
            return self.call("Edit", arguments, "<tool_use_error>String not found.</tool_use_error>", fails)
        details = {"filePath": path, "oldString": old, "newString": new, "originalFile": old}
        details["structuredPatch"] = [{"oldStart": 1, "newStart": 1, "lines": diff(old, new)}]
        return self.call("Edit", arguments, "The file has been updated.", details=details)


class CodexLog(Log):
    def __init__(self, cwd=CWD, **header):
        super().__init__(cwd)
        self.add("session_meta", id=self.id, cwd=cwd, model_provider="openai", **{"source": "cli"} | header)

    def mark_as_fork_of(self, origin):
        """A fork of today's holds no copy of what came before."""
        self.records = self.records[:1]
        self.records[0]["timestamp"] = now()
        base = {"thread_id": origin.id}
        self.records[0]["payload"] |= {"id": self.id, "forked_from_id": origin.id, "history_base": base}

    def subagent(self):
        spawn = {"thread_spawn": {"parent_thread_id": self.id}}
        child = CodexLog(self.cwd, source={"subagent": spawn})
        self.call("spawn_agent", {"message": "Help."}, json.dumps({"agent_id": child.id}))
        return child.prompt("Help.")

    def add(self, kind, **payload):
        self.records.append(
            {"timestamp": now(), "ordinal": len(self.records), "type": kind, "payload": payload}
        )
        return self

    def message(self, role, kind, text):
        content = [{"type": kind, "text": text}]
        return self.add("response_item", type="message", id=f"msg_{fresh()}", role=role, content=content)

    def prompt(self, text="Fix it."):
        return self.message("user", "input_text", text)

    def say(self, text="Done."):
        return self.message("assistant", "output_text", text)

    def call(self, name, arguments, output="", item=None):
        call = f"call_{fresh()}"
        kind, given = "function_call", {"arguments": json.dumps(arguments)}
        if isinstance(arguments, str):
            kind, given = "custom_tool_call", {"input": arguments}
        usage = {
            "input_tokens": 42894,
            "cached_input_tokens": 41207,
            "output_tokens": 191,
            "total_tokens": 43085,
        }
        self.add("response_item", type=kind, id=f"fc_{fresh()}", name=name, call_id=call, **given)
        self.add(
            "token_usage_record",
            thread_id=self.id,
            response_id=fresh(),
            usage=usage,
            thread_token_usage=usage,
        )
        if item:
            self.add("event_msg", type="item_completed", thread_id=self.id, item=item | {"id": call})
        self.add("response_item", type=f"{kind}_output", id=f"fco_{fresh()}", call_id=call, output=output)
        return self.add(
            "event_msg", type="token_count", info={"total_token_usage": usage, "last_token_usage": usage}
        )

    def run(self, command, output="", fails=False):
        item = {
            "type": "CommandExecution",
            "command": ["/bin/bash", "-lc", command],
            "cwd": f"file://{self.cwd}",
        }
        item |= {
            "status": "failed" if fails else "completed",
            "aggregated_output": output,
            "exit_code": int(fails),
        }
        told = f"Chunk ID: 6cef3d\nWall time: 0.1 seconds\nProcess exited with code {int(fails)}\nOutput:\n{output}"
        return self.call("exec_command", {"cmd": command}, told, item)

    def read(self, path, text):
        return self.run(f"sed -n '1,200p' {path}", text)

    def patch(self, lines, changes):
        patch = "\n".join(["*** Begin Patch", *lines, "*** End Patch"])
        if not changes:
            return self.call("apply_patch", patch, "apply_patch verification failed: no such lines")
        item = {"type": "FileChange", "changes": changes, "status": "completed"}
        return self.call(
            "apply_patch", patch, "Exit code: 0\nOutput:\nSuccess. Updated the following files:", item
        )

    def write(self, path, text):
        lines = [f"*** Add File: {path}", *(f"+{line}" for line in text.splitlines())]
        return self.patch(lines, {f"{self.cwd}/{path}": {"type": "add", "content": text}})

    def edit(self, path, old, new, fails=False):
        changes = {f"{self.cwd}/{path}": {"type": "update", "unified_diff": "\n".join(diff(old, new))}}
        return self.patch([f"*** Update File: {path}", "@@", *diff(old, new)], None if fails else changes)


LOGS = {"pi": PiLog, "claude-code": ClaudeLog, "codex": CodexLog}

SCENARIO = """
[[validation]]
mode = "checks"

[validation.checks]
uses_pnpm = { ran = "pnpm", never_ran = ["npm", "yarn"], rule = "Use pnpm, never npm." }
tested = { ran = "pytest", ok = true, after_last_edit = true }
changelog = { changed = "CHANGELOG.md", when = { changed = "src/**" } }
in_scope = { changed_only = ["src/**", "tests/**"] }
no_prints = { never_added = 'print\\(', in = "*.py" }
lints = { passes = "ruff check ." }
trigger = { used_skill = "tidy" }
"""
