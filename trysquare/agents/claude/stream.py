"""What Claude Code prints of its provider while it runs."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from trysquare.errors import Refusal
from trysquare.providers.signs import Sign


def sign_in(event: dict[str, Any], last_error: Callable[[], str | None]) -> Sign | None:
    """A retry is printed without the provider's words, so `last_error` reads them from the session."""
    kind = event.get("subtype") if event["type"] == "system" else event["type"]
    if kind == "api_retry":
        error = f"{event['error_status']} {event['error']}"
        with suppress(OSError, Refusal):
            error = last_error() or error
        return Sign("failed", error, event["retry_delay_ms"] / 1000)
    if kind == "status":
        return Sign("open" if event["status"] == "requesting" else "closed")
    if kind == "stream_event":
        step = event["event"]["type"]
        if step == "message_delta":
            return Sign("answered")
        # A reply that Claude Code abandons has a `message_stop` too.
        if step in ("message_stop", "ping"):
            return None
        content = event["event"].get("content_block") or event["event"].get("delta") or {}
        return Sign("thinking" if "thinking" in content.get("type", "") else "open")
    # A subagent's replies are printed only once they are whole.
    if kind == "assistant" and event.get("parent_tool_use_id"):
        return Sign("answered")
    return Sign("closed") if kind == "result" else None
