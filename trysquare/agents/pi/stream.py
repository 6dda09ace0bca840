"""What pi prints of its provider while it runs."""

from typing import Any

from trysquare.providers.signs import Sign


def sign_in(event: dict[str, Any]) -> Sign | None:
    kind = event["type"]
    if kind == "turn_start":
        return Sign("open")
    if kind == "message_update":
        is_thinking = event["assistantMessageEvent"]["type"] in ("thinking_start", "thinking_delta")
        return Sign("thinking" if is_thinking else "open")
    if kind == "message_end" and event["message"]["role"] == "assistant":
        return Sign("closed" if event["message"]["stopReason"] in ("error", "aborted") else "answered")
    if kind in ("auto_retry_start", "summarization_retry_scheduled"):
        return Sign("failed", str(event["errorMessage"]), event["delayMs"] / 1000)
    return None
