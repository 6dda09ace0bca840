"""Replacing secrets in a reply that arrives in pieces, without making the reader wait."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache

from trysquare.masking.secrets import SHORTEST, any_escape, is_words, spellings_of

_END_OF_PIECE = rb"(?:\\{1,8}(?:u[0-9a-fA-F]{0,3})?|%[0-9a-fA-F]{0,3}|&#?\w{0,6})?\Z"
"""A piece may end anywhere, even inside an escape."""
_SEARCHED_START = 4
"""A pattern for a whole token takes seconds to compile, so only this many characters are searched for."""
_JWT_HEADER = re.compile(r"(?:eyJ[\w-]*\.)?")
_SETTINGS = re.compile(r'[\s",;]|://')
"""A value with one of these is a list of settings or an address, whose parts are ordinary text."""
_EVENT = b"data:"
_TEXT_FIELD = re.compile(rb'("\w+"\s*:\s*)("(?:[^"\\]++|\\.)*+")')


class StreamMask:
    """Replaces each secret, whole or cut short, however it is escaped, encoded or divided."""

    def __init__(self, replacements: Mapping[str, str]) -> None:
        self._events = _EventMask(replacements)
        self._forms: list[_Form] = []
        for secret, replacement in replacements.items():
            self._forms += _forms_of(secret, replacement)
        self._starts = _any_start(frozenset(form.text[:_SEARCHED_START] for form in self._forms))
        self._held = b""

    def feed(self, piece: bytes) -> bytes:
        """Returns what can be passed on. An end that may be the start of a secret waits for the next piece."""
        return self._masked(self._events.feed(piece)) if self._forms else piece

    def finish(self) -> bytes:
        """Returns what was still waiting."""
        return self.feed(b"\n")[:-1]  # It ends an event, and no secret goes on with it.

    def mask_text(self, text: str) -> str:
        masked = self.feed(text.encode(errors="surrogateescape")) + self.finish()
        return masked.decode(errors="surrogateescape")

    def _masked(self, piece: bytes) -> bytes:
        data, self._held = self._held + piece, b""
        passed, done = bytearray(), 0
        for found in self._starts.finditer(data):
            start = found.start()
            if start < done:
                continue
            end, replacement = max(form.quoted_at(data, start) for form in self._forms)
            if end == len(data):
                self._held = data[start:]
                return bytes(passed + data[done:start])
            if end > start:
                passed += data[done:start] + replacement
                done = end
        return bytes(passed + data[done:])


@dataclass(frozen=True)
class _Form:
    """A secret or one of its encodings. A reply quotes it if it has at least `telling` of its first characters."""

    text: str
    telling: int
    replacement: bytes

    def quoted_at(self, data: bytes, start: int) -> tuple[int, bytes]:
        """Returns where the quotation ends, which is `start` if there is none, and what replaces it."""
        plain = os.fsencode(self.text)
        if data.startswith(plain, start):  # Even if the secret holds what looks like an escape.
            return start + len(plain), self.replacement
        end = start
        for count, character in enumerate(self.text):
            found = _character(character).match(data, end)
            if not found:
                return (end if count >= self.telling else start), self.replacement
            end = found.end()
            if end == len(data):
                break
        return end, self.replacement


class _EventMask:
    """Follows each text field from one server-sent event to the next, as the agent that joins them does.

    No event is kept back, so the start of a secret passes until it is long enough to tell.
    """

    def __init__(self, replacements: Mapping[str, str]) -> None:
        self._replacements = dict(replacements)
        self._telling_starts = {secret: secret[: _telling_length(secret)] for secret in replacements}
        self._longest = max(map(len, replacements), default=0)
        self._said: dict[bytes, str] = {}
        self._unfinished = b""

    def feed(self, piece: bytes) -> bytes:
        lines, self._unfinished = (self._unfinished + piece).splitlines(keepends=True), b""
        if lines and _EVENT.startswith(lines[-1][: len(_EVENT)]) and not lines[-1].endswith((b"\r", b"\n")):
            self._unfinished = lines.pop()
        return b"".join(map(self._masked_line, lines))

    def _masked_line(self, line: bytes) -> bytes:
        return _TEXT_FIELD.sub(self._masked_field, line) if line.startswith(_EVENT) else line

    def _masked_field(self, found: re.Match[bytes]) -> bytes:
        name, quoted = found.groups()
        try:
            text = json.loads(quoted)
        except ValueError:
            return found[0]
        before = self._said.get(name, "")
        said = before + text
        self._said[name] = said[-self._longest :]
        kept, done = "", len(before)
        for start, told, end, replacement in sorted(self._quotations_in(said)):
            is_inside_this_event = len(before) <= start and end < len(said)
            if end > done and not is_inside_this_event:
                # Only the event in which the secret can first be told gets the replacement.
                kept += said[done:start] + (replacement if told > done else "")
                done = end
        if done == len(before):
            return found[0]
        return name + json.dumps(kept + said[done:]).encode()

    def _quotations_in(self, said: str) -> Iterator[tuple[int, int, int, str]]:
        """Yields where each one starts, where it can be told, where it ends, and what replaces it."""
        for secret, replacement in self._replacements.items():
            telling = self._telling_starts[secret]
            start = said.find(telling)
            while start >= 0:
                told = end = start + len(telling)
                while end < len(said) and secret.startswith(said[end], end - start):
                    end += 1
                yield start, told, end, replacement
                start = said.find(telling, end)


@lru_cache(maxsize=64)
def _telling_length(secret: str) -> int:
    """A model may well write a start that many keys share, such as `sk-ant-api03-`, or one made of words."""
    if _SETTINGS.search(secret):
        return len(secret)
    shared = _JWT_HEADER.match(secret)
    length = (shared.end() if shared else 0) + max(SHORTEST, len(secret) // 4)
    while length < len(secret) and is_words(secret[:length].removeprefix("sk-")):
        length += 1
    return min(length, len(secret))


def _forms_of(secret: str, replacement: str) -> Iterator[_Form]:
    """The second half counts by itself, since a message may quote only the end of a secret."""
    half = secret[len(secret) // 2 :]
    is_half_telling = len(half) >= SHORTEST and not is_words(half) and not _SETTINGS.search(secret)
    for part in [secret, half] if is_half_telling else [secret]:
        for spelling in spellings_of(part):
            telling = len(spelling.text) * _telling_length(part) // len(part)
            yield _Form(spelling.text, telling, replacement.encode())


@cache
def _character(character: str) -> re.Pattern[bytes]:
    return re.compile(b"(?:%s|%s)" % (_END_OF_PIECE, any_escape(character)))


@lru_cache(maxsize=64)
def _any_start(starts: frozenset[str]) -> re.Pattern[bytes]:
    """Matches before each of these texts, or before as much of one as the data still holds."""
    first_bytes, patterns = b"\\%&", []
    for start in starts:
        first_bytes += os.fsencode(start)[:1]
        patterns.append(b"".join(_character(each).pattern for each in start))
    # The first look-ahead skips most bytes at once.
    return re.compile(b"(?=[%s])(?=%s)" % (re.escape(first_bytes), b"|".join(patterns)))
