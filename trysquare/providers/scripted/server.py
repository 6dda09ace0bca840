"""The HTTP side of the scripted provider. A request's path names its script and its run.

It speaks three protocols: Chat Completions for pi, Messages for Claude Code, and Responses for Codex.
"""

import json
import re
import threading
from collections.abc import Iterator
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from uuid import uuid4

from trysquare.providers.scripted.script import ModelRequest, Script, Step, load_script
from trysquare.scenario.arm import Blob
from trysquare.text import text_of

_WAIT = "write_stdin"
_STILL_RUNNING = re.compile(r"^Process running with session ID (\d+)$", re.MULTILINE)
BYTES_PER_TOKEN = 4


def _model_request(
    body: dict[str, Any], given: list[str], tools: list[dict[str, Any]], schema_key: str, replies: int
) -> ModelRequest:
    descriptions, schemas = {}, {}
    for tool in tools:
        descriptions[tool["name"]] = tool.get("description") or ""
        schemas[tool["name"]] = tool.get(schema_key, {})
    return ModelRequest(body["model"], "\n".join(given), descriptions, replies, schemas)


def read_chat_request(body: dict[str, Any]) -> ModelRequest:
    """Reads a request of OpenAI's Chat Completions protocol."""
    given, replies = [], 0
    for message in body["messages"]:
        if message["role"] == "assistant":
            replies += 1
        elif message["role"] != "tool":
            given.append(text_of(message["content"]))
    tools = [tool["function"] for tool in body.get("tools", [])]
    return _model_request(body, given, tools, "parameters", replies)


def stream_chat_reply(request: ModelRequest, step: Step, tokens_in: int, tokens_out: int) -> Iterator[str]:
    name, arguments = ("bash", {"command": step.bash}) if step.bash else (step.tool, step.arguments)
    delta: dict[str, Any] = {"role": "assistant", "content": step.say}
    if name:
        function = {"name": name, "arguments": json.dumps(arguments)}
        delta["tool_calls"] = [
            {"index": 0, "id": f"call_{request.replies}", "type": "function", "function": function}
        ]
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if name else "stop"}
    usage = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out}
    chunk = {"id": "scripted", "model": request.model, "choices": [choice], "usage": usage}
    yield f"data: {json.dumps(chunk)}\n\n"
    yield "data: [DONE]\n\n"


def _event(kind: str, **fields: object) -> str:
    """A named server-sent event, as the Messages and Responses protocols have them."""
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def read_messages_request(body: dict[str, Any]) -> ModelRequest:
    """Reads a request of Anthropic's Messages protocol."""
    given, replies, is_working = [text_of(body.get("system"))], 0, False
    for message in body["messages"]:
        if message["role"] == "assistant":
            replies += 1
            blocks = [] if isinstance(message["content"], str) else message["content"]
            is_working = any(block["type"] == "tool_use" for block in blocks)
        elif not is_working:
            given.append(text_of(message["content"]))
    return _model_request(body, given, body.get("tools", []), "input_schema", replies)


def stream_messages_reply(
    request: ModelRequest, step: Step, tokens_in: int, tokens_out: int
) -> Iterator[str]:
    name, arguments = ("Bash", {"command": step.bash}) if step.bash else (step.tool, step.arguments)
    blocks: list[tuple[object, object]] = []
    if step.say:
        blocks.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": step.say}))
    if name:
        call = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": name, "input": {}}
        blocks.append((call, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}))
    message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": request.model}
    usage = {"input_tokens": tokens_in, "output_tokens": 0}
    yield _event("message_start", message={**message, "content": [], "usage": usage})
    for index, (block, delta) in enumerate(blocks):
        yield _event("content_block_start", index=index, content_block=block)
        yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)
    stop = "tool_use" if name else "end_turn"
    yield _event("message_delta", delta={"stop_reason": stop}, usage={"output_tokens": tokens_out})
    yield _event("message_stop")


def read_responses_request(body: dict[str, Any]) -> ModelRequest:
    """Reads a request of OpenAI's Responses protocol."""
    items = body["input"]
    given = [body.get("instructions") or ""]
    replies, is_working, has_spoken = 0, False, False
    for item in items:
        if item.get("type") == "function_call":
            replies += item["name"] != _WAIT
            is_working, has_spoken = True, False
        elif item.get("role") == "assistant":
            is_working, has_spoken = False, True
        elif item.get("role") and not is_working:
            replies += has_spoken  # Words that no call followed were a reply of their own.
            has_spoken = False
            given.append(text_of(item.get("content")))

    # Tools are also offered in the middle of the input, and may be grouped in a namespace.
    tools = []
    for holder in (body, *items):
        for group in holder.get("tools", []):
            tools += [tool for tool in group.get("tools", [group]) if "name" in tool]

    request = _model_request(body, given, tools, "parameters", replies)
    return replace(request, wait=_waiting_step(items))


def _waiting_step(items: list[dict[str, Any]]) -> Step | None:
    """Codex leaves a slow command in the background, where the script's next step would overtake it."""
    outputs = [item["output"] for item in items if item.get("type") == "function_call_output"]
    if not outputs:
        return None
    status, _, _ = text_of(outputs[-1]).partition("\nOutput:")
    running = _STILL_RUNNING.search(status)
    return Step(tool=_WAIT, arguments={"session_id": int(running[1])}) if running else None


def stream_responses_reply(
    request: ModelRequest, step: Step, tokens_in: int, tokens_out: int
) -> Iterator[str]:
    name, arguments = ("exec_command", {"cmd": step.bash}) if step.bash else (step.tool, step.arguments)
    response = {"id": f"resp_{uuid4().hex}", "model": request.model}
    yield _event("response.created", response=response)
    if step.say:
        said = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": step.say}],
        }
        yield _event("response.output_item.done", item=said)
    if name:
        call = {"call_id": f"call_{uuid4().hex}", "name": name, "arguments": json.dumps(arguments)}
        yield _event("response.output_item.done", item={"type": "function_call", **call})
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out, "total_tokens": tokens_in + tokens_out}
    yield _event("response.completed", response={**response, "usage": usage})


_PROTOCOLS = {
    "v1/chat/completions": (read_chat_request, stream_chat_reply),
    "v1/messages": (read_messages_request, stream_messages_reply),
    "v1/responses": (read_responses_request, stream_responses_reply),
}


class ScriptedServer(ThreadingHTTPServer):
    """Serves every script of a launch on one loopback port, from a thread of its own."""

    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.scripts: dict[str, Script] = {}
        self.heard: dict[str, list[ModelRequest]] = {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def endpoint(self, script: Blob | None, run: str) -> str:
        key = script.digest if script else "default"
        if key not in self.scripts:
            self.scripts[key] = load_script(script)
        return f"http://127.0.0.1:{self.server_port}/{key}/{run}"

    def listen_to(self, run: str) -> list[ModelRequest]:
        """A list that will hold the run's requests. Those of other runs are not kept."""
        return self.heard.setdefault(run, [])

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """An agent that is stopped drops its connection, which is no news."""


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedServer

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            _, key, run, route = self.path.partition("?")[0].split("/", 3)
            script, (read, stream) = self.server.scripts[key], _PROTOCOLS[route]
            request = read(json.loads(body))
        except (LookupError, TypeError, ValueError) as error:
            return self._fail(404, f"the scripted provider cannot answer this request: {error!r}")
        if run in self.server.heard:
            self.server.heard[run].append(request)
        step = script.next_step(request, run)
        if step.fail:
            return self._fail(step.fail, step.say or "scripted failure")
        written = len(step.model_dump_json(include={"bash", "arguments", "say"}))
        events = stream(request, step, len(body) // BYTES_PER_TOKEN, written // BYTES_PER_TOKEN)
        return self._send(200, "text/event-stream", "".join(events))

    def _fail(self, status: int, message: str) -> None:
        error = {"type": "error", "error": {"type": "api_error", "message": message}}
        self._send(status, "application/json", json.dumps(error))

    def _send(self, status: int, kind: str, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass
