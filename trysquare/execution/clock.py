"""The agent's clock, which stands still while its provider makes it wait."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trysquare import limits
from trysquare.agents.protocol import Call, Invocation
from trysquare.agents.transcript import Cause, Fault, fault_in
from trysquare.providers.signs import Sign

LONGEST_WAIT = 15 * 60
"""A provider that asks for more seconds than this has a limit that a launch does not wait out."""
_SHORTEST_PATIENCE = 120
"""Any limit by the minute has passed after this many seconds in which nobody was answered."""
_FEWEST_FAILURES = 3
_SHORTEST_STALL, _LONGEST_PAUSE = 5, 120
_LONGEST_THOUGHT = 300
"""pi and Codex give up on a request that is silent for this many seconds."""
_GRACE = 1.0
"""The seconds that an agent is left to write an error in its session, before it is ended for that error."""
_LONGEST_TICK = 1.0
_INCURABLE = (Cause.QUOTA, Cause.TOO_LARGE)


@dataclass(frozen=True)
class ProviderDelay:
    """What a provider cost one call of an agent in time."""

    seconds: float = 0
    rate_limited: bool = False
    fault: Fault | None = None
    """What the agent was still waiting on when it ended."""


@dataclass
class LastAnswer:
    """When a model last answered any agent on this machine. A run that others outpace is not given up on."""

    at: float = 0


class AgentClock:
    """Adds up the time lost to a provider from its signs, and says when more waiting is in vain."""

    def __init__(self, timeout: float, last_answer: LastAnswer, now: float) -> None:
        self._now, self._last_answer = now, last_answer
        self._patience = min(max(timeout, _SHORTEST_PATIENCE), LONGEST_WAIT)
        self._stall = min(max(timeout / 4, _SHORTEST_STALL), _LONGEST_PAUSE)
        # The agents give up on a silent request after one timeout. Thinking is theirs until just before that.
        abandoned_after = max(timeout, 10)
        self._stall_in_thought = 0.9 * min(abandoned_after, _LONGEST_THOUGHT)
        self._most_stalled = 2 * abandoned_after
        self._waited = self._stalled = self._silence = self._wait_left = 0.0
        self._request_is_open = self._is_thinking = self._rate_limited = False
        self._fault: Fault | None = None
        self._failures, self._failing_since = 0, now
        self._giving_up_at: float | None = None

    def advance(self, now: float) -> None:
        # A launcher that was suspended saw nothing meanwhile, and blames the provider for none of it.
        elapsed, self._now = min(now - self._now, _LONGEST_TICK), now
        waiting = min(elapsed, self._wait_left)
        self._wait_left -= waiting
        self._waited += waiting
        if self._request_is_open:
            self._silence += elapsed - waiting

    def take(self, sign: Sign) -> None:
        if sign.kind in ("failed", "closed"):  # No reply came of the silence, so it was no thought.
            self._is_thinking = False
        if self._is_stalled:
            self._stalled += self._silence
        self._silence, self._is_thinking = 0, sign.kind == "thinking"
        if sign.kind == "failed":
            self._fail(sign)
            return
        self._request_is_open = sign.kind in ("open", "thinking")
        if sign.kind == "answered":
            self._last_answer.at = self._now
            self._fault, self._failures, self._giving_up_at = None, 0, None
            self._wait_left = 0

    @property
    def extension(self) -> float:
        """How far the deadline has moved. A silence moves it too, until it turns out to be no stall."""
        return self._waited + self._stalled + self._silence

    @property
    def gives_up(self) -> bool:
        if self._is_stalled and self._stalled + self._silence >= self._most_stalled:
            return True
        return self._giving_up_at is not None and self._now >= self._giving_up_at

    @property
    def delay(self) -> ProviderDelay:
        if self._is_stalled:
            stall = Fault(Cause.OUTAGE, f"the provider stalled, and sent nothing for {self._silence:.0f} s")
            return ProviderDelay(self.extension, self._rate_limited, stall)
        is_waiting = self._wait_left or self._giving_up_at is not None
        fault = self._fault if is_waiting else None
        return ProviderDelay(self._waited + self._stalled, self._rate_limited, fault)

    @property
    def _is_stalled(self) -> bool:
        return self._silence >= (self._stall_in_thought if self._is_thinking else self._stall)

    def _fail(self, sign: Sign) -> None:
        fault = fault_in(sign.error)
        if not self._failures:
            self._failing_since = self._now
        self._failures += 1
        self._wait_left = max(self._wait_left, sign.wait)
        self._rate_limited |= fault.cause is Cause.RATE_LIMIT
        unanswered = self._now - max(self._failing_since, self._last_answer.at)
        is_out_of_patience = self._failures >= _FEWEST_FAILURES and unanswered >= self._patience
        if sign.wait > LONGEST_WAIT and fault.cause is not Cause.TOO_LARGE:
            fault = replace(fault, cause=Cause.QUOTA, resets=fault.resets or time.time() + sign.wait)
        elif is_out_of_patience:
            fault = replace(fault, message=f"{fault.message} (nothing was answered for {unanswered:.0f} s)")
        self._fault = fault
        if self._giving_up_at is None and (is_out_of_patience or fault.cause in _INCURABLE):
            self._giving_up_at = self._now + _GRACE


class _SignFile:
    """A file of JSON lines that is read as it grows."""

    def __init__(self, path: Path, sign_in: Callable[[dict[str, Any]], Sign | None]) -> None:
        # It is opened before the agent starts, which could otherwise put a link in its place.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        self._file, self._sign_in, self._line = path.open("rb"), sign_in, b""

    def new_signs(self) -> Iterator[Sign]:
        *lines, self._line = (self._line + self._file.read(limits.LINE)).split(b"\n")
        if len(self._line) > limits.LINE:
            self._line = b""
        for line in lines:
            sign = None
            # Whatever else is written there is passed over, since it must not cost a paid run.
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                sign = self._sign_in(json.loads(line))
            if sign:
                yield sign

    def close(self) -> None:
        self._file.close()


class ProviderWatch:
    """Keeps the clock of a running agent, from its call's journal and from what it prints."""

    def __init__(
        self, call: Call, invocation: Invocation, clock: AgentClock, on_rate_limit: Callable[[], None]
    ) -> None:
        self._clock, self._on_rate_limit = clock, on_rate_limit
        self._files = [_SignFile(call.journal, _journal_entry)]
        if invocation.sign_in:
            self._files.insert(0, _SignFile(call.logs / "stdout", invocation.sign_in))

    def extension(self) -> float | None:
        """Returns the seconds by which the agent's deadline has moved, or None to end it now."""
        self._clock.advance(time.monotonic())
        for file in self._files:
            for sign in file.new_signs():
                self._clock.take(sign)
                if sign.kind == "failed" and self._clock.delay.rate_limited:
                    self._on_rate_limit()
        return None if self._clock.gives_up else self._clock.extension

    def close(self) -> None:
        for file in self._files:
            file.close()


def _journal_entry(record: dict[str, Any]) -> Sign:
    return Sign(record["kind"], str(record["error"]), max(0.0, float(record["wait"])))
