"""Replacing secrets in bytes that arrive in pieces, without making the reader wait."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache

from trysquare.masking.recognise import is_words
from trysquare.masking.secrets import SHORTEST
from trysquare.masking.spellings import any_escape, any_spelling, spellings_of

_END_OF_PIECE = rb"(?:\\{1,8}(?:u[0-9a-fA-F]{0,3})?|%[0-9a-fA-F]{0,3}|&#?\w{0,6})?\Z"
"""A piece may end anywhere, even inside an escape."""


class StreamMask:
    """Replaces each secret, however it is escaped or encoded, and wherever the pieces are cut."""

    def __init__(self, replacements: Mapping[str, str]) -> None:
        replacements = _with_halves(replacements)
        longest_first = tuple(sorted(replacements, key=len, reverse=True))
        self._pattern = _whole_or_cut(longest_first)
        self._replacements = [replacements[secret].encode() for secret in longest_first]
        self._held = b""

    def feed(self, piece: bytes) -> bytes:
        """Returns what can be passed on. An end that may be the start of a secret waits for the next piece."""
        data, self._held = self._held + piece, b""
        return self._pattern.sub(self._replace, data) if self._replacements else data

    def finish(self) -> bytes:
        """Returns what was still waiting."""
        return self.feed(b"\0")[:-1]  # No secret goes on with this byte.

    def mask_text(self, text: str) -> str:
        masked = self.feed(text.encode(errors="surrogateescape")) + self.finish()
        return masked.decode(errors="surrogateescape")

    def _replace(self, found: re.Match[bytes]) -> bytes:
        if found.end() == len(found.string):
            self._held = found[0]
            return b""
        assert found.lastindex
        return self._replacements[found.lastindex - 1]


def _with_halves(replacements: Mapping[str, str]) -> dict[str, str]:
    """A secret that is quoted cut short, or in two events of a stream, still has one of its halves whole."""
    halves = {}
    for secret, replacement in replacements.items():
        middle = len(secret) // 2
        for half in (secret[:middle], secret[middle:]):
            if len(half) >= SHORTEST and not is_words(half):
                halves[half] = replacement
    return halves | dict(replacements)


@lru_cache(maxsize=64)
def _whole_or_cut(secrets: tuple[str, ...]) -> re.Pattern[bytes]:
    """Matches a secret, or as much of one as comes before the end of the data. Each secret has a group."""
    groups, first_bytes = [], set(b"\\%&")
    for secret in secrets:
        _, *encodings = spellings_of(secret)
        forms = [[any_escape(character) for character in secret]]
        forms += [[any_spelling(character) for character in encoding.text] for encoding in encodings]
        groups.append(b"(%s)" % b"|".join(map(_up_to_the_end, forms)))
        first_bytes.update(os.fsencode(spelling.text)[0] for spelling in spellings_of(secret))
    # The look-ahead skips most bytes at once.
    return re.compile(b"(?=[%s])(?:%s)" % (re.escape(bytes(sorted(first_bytes))), b"|".join(groups)))


def _up_to_the_end(characters: list[bytes]) -> bytes:
    """Only a character that has escapes can be cut in the middle."""
    return b"".join(b"(?:%s|%s)" % (each, rb"\Z" if each.isalnum() else _END_OF_PIECE) for each in characters)
