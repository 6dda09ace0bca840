"""What Codex prints and leaves out of its session file: retries, and a change of model."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from trysquare import limits
from trysquare.providers.signs import Sign, wait_asked

_REROUTED = re.compile(r"model rerouted: \S+ -> (\S+)")
_FROM_THE_MODEL = ("agent_message", "reasoning", "file_change")


def notices(stdout: Path) -> tuple[str, list[dict[str, Any]]]:
    """The id of the main thread, and the records to add to its session."""
    thread, failing = "", None
    found: list[dict[str, Any]] = []
    for event in _events(stdout):
        kind, item = event.get("type"), event.get("item") or {}
        if kind == "thread.started":
            thread = thread or str(event["thread_id"])
        elif kind == "error":
            failing = str(event.get("message"))
            if failing.startswith("Reconnecting"):
                found.append({"type": "retry", "message": failing})
        elif item.get("type") == "error" and (rerouted := _REROUTED.match(str(item.get("message")))):
            found.append({"type": "rerouted", "model": rerouted[1]})
        # A command that ends meanwhile says nothing of the provider.
        elif kind in ("item.started", "turn.completed") or item.get("type") in _FROM_THE_MODEL:
            failing = None
    return thread, [*found, *([{"type": "failing", "message": failing}] if failing else [])]


def sign_in(event: dict[str, Any]) -> Sign | None:
    """Codex prints only its retries and whole items. The rest is in the proxy's journal."""
    if event["type"] == "error" and event["message"].startswith("Reconnecting"):
        return Sign("failed", event["message"], wait_asked(event["message"]))
    return None


def _events(stdout: Path) -> Iterator[dict[str, Any]]:
    """Whatever else is printed there is passed over, since it must not cost a paid run."""
    with stdout.open("rb") as file:
        for line in iter(lambda: file.readline(limits.LINE), b""):
            with suppress(ValueError, RecursionError):
                if isinstance(event := json.loads(line), dict):
                    yield event
