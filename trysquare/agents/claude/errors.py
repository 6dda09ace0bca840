"""What Claude Code's errors mean. Validators load this, so it needs the standard library only."""

from dataclasses import replace
from typing import Any

from trysquare.agents.faults import Cause, Fault, fault_in

_CAUSES = {"prompt_too_long": Cause.OVERFLOW, "billing_error": Cause.QUOTA}


def of_request(error: dict[str, Any]) -> Fault:
    """A request that it is about to send again. Only a subscription's limit comes with a type."""
    message, limit = str(error.get("formatted") or error), error.get("rateLimits") or {}
    if error.get("status") == 429 and limit.get("rateLimitType"):
        return Fault(Cause.QUOTA, message, limit.get("resetsAt"))
    return fault_in(message)


def of_notice(record: dict[str, Any], text: str, last_try: Fault | None) -> Fault:
    """What it says when it gives up, which leaves out much of what the provider told it."""
    status = record.get("apiErrorStatus")
    message = f"{status} {text}" if status and str(status) not in text else text
    if record["message"].get("stop_reason") == "refusal":
        return Fault(Cause.REFUSAL, message)
    if status == 429 and last_try and last_try.cause is Cause.QUOTA:
        return replace(last_try, message=message)
    known = _CAUSES.get(str(record.get("apiError"))) or _CAUSES.get(str(record.get("error")))
    # Its wording puts the status in many places, and only one that comes first is read as a status.
    return replace(fault_in(f"{status or ''} {text}", known), message=message)
