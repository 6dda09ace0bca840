"""The Anthropic Messages protocol, which Claude Code speaks."""

import json
from collections.abc import Iterator
from itertools import takewhile
from typing import Any
from uuid import uuid4

from trysquare.providers.scripted.events import event
from trysquare.providers.scripted.script import ModelRequest, Step
from trysquare.text import text_of


def read(body: dict[str, Any]) -> ModelRequest:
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


def stream(request: ModelRequest, step: Step, tokens_in: int, tokens_out: int) -> Iterator[str]:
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
