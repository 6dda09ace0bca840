"""Waiting out a provider's rate limit on behalf of an agent that cannot be made to."""

import asyncio
import random
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

import aiohttp

from trysquare.providers.signs import Sign, wait_asked

_LONGEST_BACK_OFF = 30
_SHORTEST_WAIT = 0.5
_LONGEST_OPENING = 4 * 1024 * 1024
_OPENING_SECONDS = 2
_KEEP_ALIVE = re.compile(rb'(?:\s|:.*|event: ?(?:ping|keepalive)|data: ?\{"type": ?"(?:ping|keepalive)".*)*+')
# OpenAI's Responses API starts its stream with these, and may only then tell of a rate limit.
_PREAMBLE = re.compile(rb'"type": ?"response\.(?:created|queued|in_progress)"')
_LIMIT_IN_A_STREAM = re.compile(rb'\{[^{}]*"(?:code|type)": ?"rate_limit_(?:exceeded|error)"[^{}]*\}')
_ASKS_FOR_A_STREAM = re.compile(rb'"stream":\s*true')
_THINKING = re.compile(rb'"type": ?"(?:response\.)?(?:reasoning|thinking)')
_DATA = re.compile(rb"^data:(.*)\n", re.MULTILINE)


class Journal:
    """Where the proxy writes the signs of a provider, for the clock of the agent that it serves."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, sign: Sign) -> None:
        if not self._file.closed:  # A request may be cancelled after its sandbox is gone.
            self._file.write(sign.as_line())


@asynccontextmanager
async def open_journal(path: Path | None) -> AsyncIterator[Journal | None]:
    if path is None:
        yield None
        return
    with path.open("ab", buffering=0) as file:
        yield Journal(file)


@asynccontextmanager
async def send_until_accepted(
    request: bytes,
    send: Callable[[], Awaitable[aiohttp.ClientResponse]],
    journal: Journal,
    mask: Callable[[str], str],
) -> AsyncIterator[tuple[aiohttp.ClientResponse, AsyncIterator[bytes]]]:
    """Sends a request until its reply is no rate limit, and gives that reply with its body.

    It never gives up: the journal's reader ends the agent when no wait will help, which cancels this.
    """
    # A reply in one piece is silent for as long as the model writes it.
    sent = Sign("open" if _ASKS_FOR_A_STREAM.search(request) else "thinking")
    try:
        for failures in count():
            journal.write(sent)
            async with await send() as reply:
                opening, error = await _read_opening(reply)
                if error is None:
                    yield reply, _body(reply, opening, journal)
                    return
            # Runs that were refused together would otherwise come back together.
            back_off = min(2**failures, _LONGEST_BACK_OFF) * random.uniform(1, 1.25)
            wait = max(wait_asked(error, reply.headers) or back_off, _SHORTEST_WAIT)
            journal.write(Sign("failed", f"429 {mask(error)}", wait))
            await asyncio.sleep(wait)
    finally:
        journal.write(Sign("closed"))


async def _body(reply: aiohttp.ClientResponse, opening: bytes, journal: Journal) -> AsyncIterator[bytes]:
    """The whole body of a reply, of which `opening` is already read."""
    # An agent may hang up at the last event of a stream, so it is the start that shows the provider to answer.
    if reply.ok:
        journal.write(Sign("answered"))
    journal.write(_sign_after(opening, reply))
    yield opening
    async for chunk in reply.content.iter_any():
        if not _KEEP_ALIVE.fullmatch(chunk):
            journal.write(_sign_after(chunk, reply))
        yield chunk


def _sign_after(chunk: bytes, reply: aiohttp.ClientResponse) -> Sign:
    last_event = chunk.rstrip().rpartition(b"\n")[2]
    is_thinking = reply.content_type != "text/event-stream" or _THINKING.search(last_event)
    return Sign("thinking" if is_thinking else "open")


async def _read_opening(reply: aiohttp.ClientResponse) -> tuple[bytes, str | None]:
    """Reads until the reply shows whether it is a rate limit, and gives the provider's words if so."""
    is_limited, opening = reply.status == 429, b""
    if not is_limited and reply.content_type != "text/event-stream":
        return opening, None
    # A refusal comes at once. A slower stream is handed over, for the agent's own timeouts to apply.
    with suppress(TimeoutError):
        async with asyncio.timeout(_OPENING_SECONDS):
            while len(opening) < _LONGEST_OPENING:
                chunk = await reply.content.readany()
                if not chunk:
                    break
                opening += chunk
                event = None if is_limited else _first_event(opening)
                if event:
                    limit = _LIMIT_IN_A_STREAM.search(event)
                    return opening, limit[0].decode(errors="replace") if limit else None
    return opening, opening.decode(errors="replace") if is_limited else None


def _first_event(stream: bytes) -> bytes | None:
    for data in _DATA.finditer(stream):
        if not _PREAMBLE.search(data[1]):
            return data[1]
    return None
