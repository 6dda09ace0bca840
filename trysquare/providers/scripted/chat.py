"""The OpenAI Chat Completions protocol, which pi speaks."""

import json
from collections.abc import Iterator
from typing import Any

from trysquare.providers.scripted.script import ModelRequest, Step
from trysquare.text import text_of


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
