"""Known secrets, and how they are kept out of what is archived."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote

MASK = "MASKED-SECRET"
SHORTEST = 12

_SECRET_NAME = re.compile(
    r"(^|[_-])(KEYS?|PAT|PASS|AUTH|DSN)($|[_-])|API.?KEY|TOKEN(?!IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL"
    r"|AUTHORIZATION|COOKIE",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")


def looks_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def in_environment() -> Iterator[str]:
    """The values of secret-looking variables, and the passwords of URLs in any variable."""
    for name, value in os.environ.items():
        # SSH_AUTH_SOCK and its like name where a secret is; the name itself is harmless.
        if looks_secret(name) and not (os.path.isabs(value) and os.path.lexists(value)):
            yield value
        yield from _URL_PASSWORD.findall(value)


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
    def _spellings(self) -> list[tuple[bytes, str]]:
        """Longest first, so that a secret that holds another is masked whole."""
        spellings = {(spelling, secret) for secret in self.values for spelling in _spell(secret)}
        return sorted(spellings, key=lambda pair: -len(pair[0]))

    def found_in(self, data: bytes) -> "Secrets":
        return Secrets(frozenset(secret for spelling, secret in self._spellings if spelling in data))

    def mask(self, data: bytes) -> bytes:
        for spelling, _ in self._spellings:
            data = data.replace(spelling, MASK.encode())
        return data

    def mask_text(self, text: str) -> str:
        return self.mask(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")


def _spell(secret: str) -> Iterator[bytes]:
    """A secret as it is printed, in a URL, in a JSON string, and in JSON that a session quotes."""
    raw = os.fsencode(secret)
    yield raw
    yield quote(raw, safe="").encode()
    for only_ascii in (True, False):
        once = json.dumps(secret, ensure_ascii=only_ascii)[1:-1]
        yield os.fsencode(once)
        yield os.fsencode(json.dumps(once, ensure_ascii=False)[1:-1])
