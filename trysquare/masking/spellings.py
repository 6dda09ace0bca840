"""The ways in which programs spell a text: as it is, escaped for a URL, JSON, HTML or a shell, or encoded."""

import base64
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

_ESCAPE = rb"\\{1,7}"
"""JSON that quotes JSON doubles each backslash, and a session can quote three deep."""
_LINE_BREAK = rb"(?:\r?\n|%sn)?" % _ESCAPE
_NAMED = {
    "\n": [_ESCAPE + b"n"],
    "\r": [_ESCAPE + b"r"],
    "\t": [_ESCAPE + b"t"],
    " ": [rb"\+"],
    "&": [b"&amp;"],
    "<": [b"&lt;"],
    ">": [b"&gt;"],
    '"': [b"&quot;"],
    "'": [b"&apos;"],
}
_URL_SAFE = {"+": "-", "/": "_"}


@dataclass(frozen=True)
class Spelling:
    """A text, with each of its signs written in any way. Encoders disagree on which they escape."""

    text: str
    is_base64: bool = False

    def is_in(self, data: bytes) -> bool:
        return self._may_be_in(data) and bool(self._pattern.search(data))

    def replaced(self, data: bytes, by: bytes) -> bytes:
        return self._pattern.sub(by, data) if self._may_be_in(data) else data

    def _may_be_in(self, data: bytes) -> bool:
        """Far quicker than the pattern, which is then seldom even compiled."""
        return any(anchor in data for anchor in self._anchors)

    @cached_property
    def _anchors(self) -> list[bytes]:
        """Nothing escapes letters and digits. Base64 has two anchors, since a line may end inside one."""
        middle = len(self.text) // 2
        parts = [self.text[:middle], self.text[middle:]] if self.is_base64 else [self.text]
        return [max(re.findall("[A-Za-z0-9]{0,12}", part), key=len).encode() for part in parts]

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        if not self.is_base64:
            return re.compile(any_spelling(self.text))
        signs = (
            b"(?:%s|%s)" % (_sign(each), _sign(_URL_SAFE[each])) if each in _URL_SAFE else _sign(each)
            for each in self.text
        )
        return re.compile(_LINE_BREAK.join(signs) + b"(?:[A-Za-z0-9+/]{0,2}={1,2})?")


@lru_cache(maxsize=1024)
def spellings_of(secret: str) -> tuple[Spelling, ...]:
    raw = os.fsencode(secret)
    encoded = (Spelling(core, is_base64=True) for core in _in_base64(raw))
    return (Spelling(secret), Spelling(raw.hex()), Spelling(raw.hex().upper()), *encoded)


def any_spelling(text: str) -> bytes:
    """A regular expression for a text, however its signs are escaped."""
    return b"".join(map(_sign, text))


def _sign(character: str) -> bytes:
    raw = os.fsencode(character)
    return raw if raw.isalnum() else any_escape(character)


def any_escape(character: str) -> bytes:
    """A regular expression for one character, plain or escaped. Even a letter can be escaped."""
    raw, code = os.fsencode(character), ord(character)
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).encode().split()
    in_url = b"".join(b"%%(?:25)?%02x" % byte for byte in raw)
    in_json = b"".join(_ESCAPE + b"u" + unit for unit in units)
    in_html = b"&#0*%d;|&#x0*%x;" % (code, code)
    if raw.isalnum():
        plain = raw
    elif character == "\\":
        plain = rb"(?:\\{8}|\\{4}|\\{2}|\\)"
    else:
        plain = rb"\\{0,7}" + re.escape(raw)
    return b"(?:%s)" % b"|".join(
        [b"(?i:%s|%s|%s)" % (in_url, in_json, in_html), *_NAMED.get(character, ()), plain]
    )


def _in_base64(raw: bytes) -> Iterator[str]:
    """The characters that depend on these bytes alone, at each of the three places where they can start."""
    for offset, skipped in enumerate((0, 2, 3)):
        whole = (offset + len(raw)) * 4 // 3
        yield base64.b64encode(bytes(offset) + raw).decode()[skipped:whole]
