"""Known secrets, and how they are kept out of what is archived."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trysquare import limits
from trysquare.masking.recognise import is_words
from trysquare.masking.spellings import Spelling, spellings_of

MASK = "MASKED-SECRET"
SHORTEST = 12
_SHORTEST_PIECE = 8
_END_OF_LOG = 2 * limits.MIB
"""More than any message or excerpt takes from the end of a log."""


def fingerprint(secret: str) -> str:
    return hashlib.sha256(os.fsencode(secret)).hexdigest()[:12]


@dataclass(frozen=True)
class Secrets:
    values: frozenset[str] = frozenset()

    @classmethod
    def of(cls, values: Iterable[str]) -> "Secrets":
        """Each line of a value counts too: a private key is often printed with other line ends."""
        pieces = {piece.strip() for value in values for piece in (value, *value.splitlines())}
        return cls(frozenset(p for p in pieces if len(p) >= SHORTEST and not p.startswith("-----")))

    def __or__(self, other: "Secrets") -> "Secrets":
        return Secrets(self.values | other.values)

    def __sub__(self, other: "Secrets") -> "Secrets":
        return Secrets(self.values - other.values)

    @cached_property
    def _longest_first(self) -> list[str]:
        """So that a secret that holds another is masked whole."""
        return sorted(self.values, key=lambda secret: (-len(secret), secret))

    @cached_property
    def _spellings(self) -> list[tuple[Spelling, str]]:
        return [(spelling, secret) for secret in self._longest_first for spelling in spellings_of(secret)]

    def found_in(self, data: bytes) -> "Secrets":
        return Secrets(frozenset(secret for spelling, secret in self._spellings if spelling.is_in(data)))

    def mask(self, data: bytes) -> bytes:
        for spelling, _ in self._spellings:
            data = spelling.replaced(data, MASK.encode())
        return data

    def mask_text(self, text: str) -> str:
        return self.mask(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def mask_message(self, text: str) -> str:
        """Masks a secret's start or end too, which another program's cut may leave. Not for what is scored."""
        text = self.mask_text(text)
        # A URL's credentials are secrets of their own, and its two ends are not.
        for secret in (each for each in self._longest_first if "://" not in each):
            for piece in _ends_in(text, secret):
                text = text.replace(piece, MASK)
        return text

    def mask_log(self, log: Path) -> None:
        """Masks the end of a program's output in its file, so that no later cut can fall inside a secret."""
        # The program could reach the file, and may have left a link in its place.
        with suppress(OSError), open(os.open(log, os.O_RDWR | os.O_NOFOLLOW), "r+b") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _END_OF_LOG))
            if (masked := self.mask(end := file.read())) != end:
                file.seek(start)
                file.write(masked)
                file.truncate()


def _ends_in(text: str, secret: str) -> list[str]:
    """The starts and ends of a secret that a text holds, longest first. A plain word is there by chance."""
    if secret[:_SHORTEST_PIECE] not in text and secret[-_SHORTEST_PIECE:] not in text:
        return []
    sizes = range(len(secret), _SHORTEST_PIECE - 1, -1)
    ends = (end for size in sizes for end in (secret[:size], secret[-size:]))
    return [end for end in ends if end in text and not is_words(end)]


def masked_as_before(archived: bytes, fresh: bytes, secrets: Secrets) -> bytes:
    """A file archived again, maybe by someone who knows other secrets. They mask only its new lines."""
    kept, mask = set(archived.split(b"\n")), MASK.encode()
    hidden = {
        line: re.compile((rb"\S+" if line.strip() == mask else b".+?").join(map(re.escape, line.split(mask))))
        for line in sorted(kept)
        if mask in line
    }

    def as_before(line: bytes) -> bytes:
        if line in kept:
            return line
        same = (old for old, pattern in hidden.items() if pattern.fullmatch(line))
        return next(same, None) or secrets.mask(line)

    return b"\n".join(map(as_before, fresh.split(b"\n"))) if archived else secrets.mask(fresh)
