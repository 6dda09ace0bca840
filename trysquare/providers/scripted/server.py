"""The HTTP side of the scripted provider. A request's path names its script and its run."""

import json
import re
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile
from typing import Any
from uuid import uuid4

from trysquare.providers.scripted.script import ModelRequest, Script, Step, load_script
from trysquare.scenario.arm import Blob
from trysquare.text import text_of

# MERGED The OpenAI Chat Completions protocol, which pi speaks.


def read(body: dict[str, Any]) -> ModelRequest:
    tools = [each["function"] for each in body.get("tools", [])]
    given = [
        text_of(each["content"]) for each in body["messages"] if each["role"] not in ("assistant", "tool")
    ]
    return ModelRequest(
        model=body["model"],
        instructions="\n".join(given),
        descriptions={tool["name"]: tool.get("description") or "" for tool in tools},
        replies=sum(each["role"] == "assistant" for each in body["messages"]),
        tools={tool["name"]: tool.get("parameters", {}) for tool in tools},
    )


def stream(request: ModelRequest, step: Step, tokens_in: int, tokens_out: int) -> Iterator[str]:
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


# MERGED Named server-sent events, which the Messages and Responses protocols share.


def event(kind: str, **fields: object) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


# MERGED The Anthropic Messages protocol, which Claude Code speaks.


def messages_read(body: dict[str, Any]) -> ModelRequest:
    tools = body.get("tools", [])
    opening = takewhile(lambda each: each["role"] != "assistant", body["messages"])
    given = [text_of(body.get("system")), *(text_of(each["content"]) for each in opening)]
    return ModelRequest(
        model=body["model"],
        instructions="\n".join(given),
        descriptions={tool["name"]: tool.get("description") or "" for tool in tools},
        replies=sum(each["role"] == "assistant" for each in body["messages"]),
        tools={tool["name"]: tool.get("input_schema", {}) for tool in tools},
    )


def messages_stream(request: ModelRequest, step: Step, tokens_in: int, tokens_out: int) -> Iterator[str]:
    name, arguments = ("Bash", {"command": step.bash}) if step.bash else (step.tool, step.arguments)
    blocks: list[tuple[object, object]] = []
    if step.say:
        blocks.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": step.say}))
    if name:
        call = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": name, "input": {}}
        blocks.append((call, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}))
    message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": request.model}
    usage = {"input_tokens": tokens_in, "output_tokens": 0}
    yield event("message_start", message={**message, "content": [], "usage": usage})
    for index, (block, delta) in enumerate(blocks):
        yield event("content_block_start", index=index, content_block=block)
        yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
    stop = "tool_use" if name else "end_turn"
    yield event("message_delta", delta={"stop_reason": stop}, usage={"output_tokens": tokens_out})
    yield event("message_stop")


# MERGED The OpenAI Responses protocol, which Codex speaks.


_WAIT = "write_stdin"
_STILL_RUNNING = re.compile(r"^Process running with session ID (\d+)$", re.MULTILINE)


def responses_read(body: dict[str, Any]) -> ModelRequest:
    items = body["input"]
    offered = [*body.get("tools", []), *(tool for item in items for tool in item.get("tools", []))]
    tools = [tool for group in offered for tool in group.get("tools", [group]) if "name" in tool]
    opening = takewhile(lambda item: item.get("role") not in (None, "assistant"), items)
    given = [body.get("instructions") or "", *(text_of(item.get("content")) for item in opening)]
    return ModelRequest(
        model=body["model"],
        instructions="\n".join(given),
        descriptions={tool["name"]: tool.get("description") or "" for tool in tools},
        replies=sum(item.get("type") == "function_call" and item["name"] != _WAIT for item in items),
        tools={tool["name"]: tool.get("parameters", {}) for tool in tools},
        wait=_wait(items),
    )


def _wait(items: list[dict[str, Any]]) -> Step | None:
    """Codex leaves a slow command in the background, where the script's next step would overtake it."""
    outputs = [item["output"] for item in items if item.get("type") == "function_call_output"]
    running = _STILL_RUNNING.search(text_of(outputs[-1]).partition("\nOutput:")[0]) if outputs else None
    return Step(tool=_WAIT, arguments={"session_id": int(running[1])}) if running else None


def responses_stream(request: ModelRequest, step: Step, tokens_in: int, tokens_out: int) -> Iterator[str]:
    name, arguments = ("exec_command", {"cmd": step.bash}) if step.bash else (step.tool, step.arguments)
    response = {"id": f"resp_{uuid4().hex}", "model": request.model}
    yield event("response.created", response=response)
    if step.say:
        said = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": step.say}],
        }
        yield event("response.output_item.done", item=said)
    if name:
        call = {"call_id": f"call_{uuid4().hex}", "name": name, "arguments": json.dumps(arguments)}
        yield event("response.output_item.done", item={"type": "function_call", **call})
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out, "total_tokens": tokens_in + tokens_out}
    yield event("response.completed", response={**response, "usage": usage})


_PROTOCOLS = {
    "v1/chat/completions": (read, stream),
    "v1/messages": (messages_read, messages_stream),
    "v1/responses": (responses_read, responses_stream),
}
BYTES_PER_TOKEN = 4


class ScriptedServer(ThreadingHTTPServer):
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
