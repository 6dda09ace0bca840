"""Known secrets, and how they are kept out of what is archived."""

import base64
import hashlib
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import unquote

from trysquare import limits

# MERGED Telling a credential from a setting that only has a name like one's.
# MERGED
# MERGED A setting taken for a secret is masked in patches, where it changes scores.
# MERGED So the value counts as well as the name.


_SECRET_NAME = re.compile(
    r"(^|_)(KEYS?|PAT|PASS|AUTH|DSN)($|_)|API_?KEY|TOKEN(?!IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL"
    r"|AUTHORIZATION|COOKIE|(KEY|JWT|_PWD)$"
)
_CREDENTIAL_NAME = re.compile(
    r"(TOKEN|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?|AUTHORIZATION|COOKIE|JWT|_PWD|(^|_)(PASS|PAT|AUTH)"
    r"|(API|ACCESS|SECRET|PRIVATE|AUTH|SIGNING|ENCRYPTION|MASTER|LICENSE)_?KEY)(_?\d+)?$"
)
_ADDRESS_NAME = re.compile(r"_(URL|URI|ENDPOINT|SERVER|ISSUER|AUTHORITY|AUDIENCE|SCOPES?)$")
_SETTING_NAME = re.compile(
    r"_(FILE|PATH|DIR|SOCK|HOST|DOMAIN|ADDRESS|SERVICE|REDIRECT|REGION|ARN|ALGORITHM|MODEL|VAR|VERSION|PREFIX"
    r"|(USER)?NAME|EMAIL|(CLIENT|TENANT|PROJECT|POOL)_ID|(PUBLIC|PROJECT)_KEY)$"
)
_WORD = r"[A-Z]?[a-z]{2,14}(?:[A-Z][a-z]{2,14}){0,3}|[A-Z]{2,14}|[A-Za-z]"
_WORDS = re.compile(rf"(?!sk[-_]|Bearer )(?:(?:{_WORD})?\d{{0,4}}(?:[-_./:,@~ ]|$))++")
_URL = re.compile(
    r"\b[a-z][a-z\d+.:-]{0,30}://(?:(?P<login>[^/\s]*)@)?[^/?#\s]*(?P<path>[^?#\s]*)(?P<query>\S*)", re.I
)
_PARAMETER = re.compile(r"[?&#;]([\w.-]+)=([^&#;]+)")
# A key that its issuer marks as one, whatever holds it.
_ISSUED_KEY = re.compile(r"(?<![\w/.-])(?:sk-|gh[pousr]_|github_pat_|glpat-|xox[bp]-|hf_|AIza)[\w-]{20,}")
# Connection strings, lists of headers and Java's options hold settings of their own.
_INNER_SETTING = re.compile(r"(?:^|[;,\s])(?:-D)?([\w.-]+)=((?:Bearer |Basic )?[^;,\s]+)")
_BARE_KEY = re.compile(r"[\w+/.-]+=*")
_RANDOM_STEP = re.compile(r"(?=[^/]*\d)[^/]{16,}")
_SCHEME = re.compile(r"^(Bearer|Basic|Token) +", re.IGNORECASE)


def looks_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(_as_variable(name)))


def is_words(text: str) -> bool:
    """Whether it reads as a person's choice, such as `build-cache-v2`, rather than a generated key."""
    return bool(_WORDS.fullmatch(text))


def in_environment() -> Iterator[str]:
    for name, value in os.environ.items():
        yield from credentials_in(name, value)


def credentials_in(name: str, value: str) -> Iterator[str]:
    """What is secret in a variable, a header or a field of a login file."""
    name = _as_variable(name)
    if name.endswith("_PROXY") and "://" not in value:
        value = f"http://{value}"
    in_urls = [credential for url in _URL.finditer(value) for credential in _in_url(url, name)]
    yield from in_urls
    yield from (key for key in _ISSUED_KEY.findall(value) if not is_words(key.removeprefix("sk-")))
    for inner_name, inner_value in _INNER_SETTING.findall(value):
        if looks_secret(inner_name):
            yield from credentials_in(inner_name, inner_value)
    if not looks_secret(name):
        return
    if _URL.fullmatch(value.strip()):
        if in_urls:
            yield value
    elif not _is_a_setting(name, value):
        yield from (value, _SCHEME.sub("", value))
        # An env file's quotes may have stayed on it, and one variable may list several keys.
        parts = (part.strip("\"' ") for part in value.split(","))
        yield from (part for part in parts if _BARE_KEY.fullmatch(part) and not is_words(part))


def _as_variable(name: str) -> str:
    """`accessToken` and `access-token` are both `ACCESS_TOKEN`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[-.]", "_", name).upper()


def _is_a_setting(name: str, value: str) -> bool:
    # A key in base64 can start with a slash too.
    is_path = value.startswith(("/", "~/", "./")) or value.endswith((".json", ".pem"))
    if is_path and (is_words(value) or os.path.lexists(value)):
        return True
    # People choose passwords made of words, so words are a setting only under a vaguer name: `SORT_KEY`, `AUTH_MODE`.
    may_be_words = not _CREDENTIAL_NAME.search(name) and not re.search("PASS|SECRET_KEY", name)
    return bool(_SETTING_NAME.search(name)) or (may_be_words and is_words(value))


def _in_url(url: re.Match[str], name: str) -> Iterator[str]:
    user, _, password = (url["login"] or "").partition(":")
    found = [password] if password else []
    if user and not is_words(user):  # A token in the user's place.
        found.append(user)
    found += [
        value
        for key, value in _PARAMETER.findall(url["query"])
        if key.lower() in ("sig", "signature")
        or (looks_secret(key) and not _is_a_setting(_as_variable(key), value))
    ]
    # A webhook's path is its key. The long ids in an endpoint's path are public.
    if "WEBHOOK" in name or (looks_secret(name) and not _ADDRESS_NAME.search(name)):
        found += [step for step in url["path"].split("/") if _RANDOM_STEP.fullmatch(step)]
    for credential in found:
        yield from (credential, unquote(credential))


# MERGED The ways in which programs spell a text: as it is, escaped for a URL, JSON, HTML or a shell, or encoded.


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


# MERGED What a patch holds where no search for text would see it: git compresses a binary file's content.


_BINARY_HUNK = rb"(?:literal|delta) \d+\n((?:[A-Za-z]\S+\n)+)\n"


def binary_content(patch: bytes) -> bytes:
    content = []
    for hunk in re.findall(b"(?m)^" + _BINARY_HUNK, patch) if b"GIT binary patch" in patch else ():
        with suppress(ValueError, zlib.error):
            # Each line starts with its length.
            packed = base64.b85decode(b"".join(line[1:] for line in hunk.split()))
            content.append(zlib.decompressobj().decompress(packed, 4 * limits.PATCH))
    return b"\n".join(content)


def without_old_content(patch: bytes) -> bytes:
    """Drops the hunk that would undo each binary change. Git applies a patch without it."""
    return re.sub(b"(?m)(^GIT binary patch\n%s)%s" % (_BINARY_HUNK, _BINARY_HUNK), rb"\1", patch)


def adds_a_mask(patch: bytes) -> bool:
    mask = MASK.encode()
    return bool(re.search(rb"(?m)^\+.*" + mask, patch)) or mask in binary_content(patch)
