"""The OpenAI Responses protocol, which Codex speaks."""

import json
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any
from uuid import uuid4

from trysquare.providers.scripted.events import event
from trysquare.providers.scripted.script import ModelRequest, Step
from trysquare.text import text_of

_WAIT = "write_stdin"
_STILL_RUNNING = re.compile(r"^Process running with session ID (\d+)$", re.MULTILINE)


def read(body: dict[str, Any]) -> ModelRequest:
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


def stream(request: ModelRequest, step: Step, tokens_in: int, tokens_out: int) -> Iterator[str]:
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
