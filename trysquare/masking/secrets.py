"""Secrets: which values are one, how programs spell them, and how they are kept out of what is archived."""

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
    """True if it reads as a person's choice, such as `build-cache-v2`, rather than a generated key."""
    return bool(_WORDS.fullmatch(text))


def in_environment() -> frozenset[str]:
    """Returns the credentials in this process's variables."""
    return _in_variables(tuple(os.environ.items()))


@lru_cache(maxsize=1)
def _in_variables(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    """Every job asks, and the variables seldom change."""
    found: set[str] = set()
    for name, value in variables:
        found.update(credentials_in(name, value))
    return frozenset(found)


def credentials_in(name: str, value: str) -> Iterator[str]:
    """Yields what is secret in a variable, a header or a field of a login file.

    A setting that is taken for a secret is masked in patches, where it changes scores. So the value counts as
    well as the name.
    """
    name = _as_variable(name)
    if name.endswith("_PROXY") and "://" not in value:
        value = f"http://{value}"
    in_urls = []
    for url in _URL.finditer(value):
        for credential in _in_url(url, name):
            in_urls += [credential, unquote(credential)]
    yield from in_urls
    for key in _ISSUED_KEY.findall(value):
        if not is_words(key.removeprefix("sk-")):
            yield key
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
        for part in value.split(","):
            key = part.strip("\"' ")
            if _BARE_KEY.fullmatch(key) and not is_words(key):
                yield key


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


def _in_url(url: re.Match[str], name: str) -> list[str]:
    """Returns the credentials in a URL, as it spells them."""
    user, _, password = (url["login"] or "").partition(":")
    found = [password] if password else []
    if user and not is_words(user):  # A token in the user's place.
        found.append(user)
    for key, value in _PARAMETER.findall(url["query"]):
        is_signature = key.lower() in ("sig", "signature")
        if is_signature or (looks_secret(key) and not _is_a_setting(_as_variable(key), value)):
            found.append(value)
    # A webhook's path is its key. The long ids in an endpoint's path are public.
    if "WEBHOOK" in name or (looks_secret(name) and not _ADDRESS_NAME.search(name)):
        found += [step for step in url["path"].split("/") if _RANDOM_STEP.fullmatch(step)]
    return found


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
    """A text as programs write it: plain, or escaped for a URL, JSON, HTML or a shell.

    Each character may be written in any of these ways, since encoders disagree on which they escape.
    """

    text: str
    is_base64: bool = False

    def is_in(self, data: bytes) -> bool:
        return self._may_be_in(data) and bool(self._pattern.search(data))

    def replaced(self, data: bytes, by: bytes) -> bytes:
        return self._pattern.sub(by, data) if self._may_be_in(data) else data

    def _may_be_in(self, data: bytes) -> bool:
        """This is far quicker than the pattern, which is then seldom even compiled."""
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
        characters = []
        for each in self.text:
            if each in _URL_SAFE:
                characters.append(b"(?:%s|%s)" % (any_escape(each), any_escape(_URL_SAFE[each])))
            else:
                characters.append(any_spelling(each))
        return re.compile(_LINE_BREAK.join(characters) + b"(?:[A-Za-z0-9+/]{0,2}={1,2})?")


@lru_cache(maxsize=4096)
def spellings_of(secret: str) -> tuple[Spelling, ...]:
    """Returns a secret as it is, in hexadecimal, and in base64."""
    raw = os.fsencode(secret)
    spellings = [Spelling(secret), Spelling(raw.hex()), Spelling(raw.hex().upper())]
    # In base64 it can start at three places. Only the characters that depend on it alone are kept.
    for offset, skipped in enumerate((0, 2, 3)):
        whole = (offset + len(raw)) * 4 // 3
        encoded = base64.b64encode(bytes(offset) + raw).decode()
        spellings.append(Spelling(encoded[skipped:whole], is_base64=True))
    return tuple(spellings)


def any_spelling(text: str) -> bytes:
    """Returns a regular expression for a text, however its punctuation is escaped."""
    pattern = b""
    for character in text:
        raw = os.fsencode(character)
        pattern += raw if raw.isalnum() else any_escape(character)
    return pattern


def any_escape(character: str) -> bytes:
    """Returns a regular expression for one character, plain or escaped. Even a letter can be escaped."""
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


MASK = "MASKED-SECRET"
SHORTEST = 12
_SHORTEST_PIECE = 8
_END_OF_LOG = 2 * limits.MIB
"""More than any message or excerpt takes from the end of a log."""


def fingerprint(secret: str) -> str:
    return hashlib.sha256(os.fsencode(secret)).hexdigest()[:12]


@dataclass(frozen=True)
class Secrets:
    """A set of secret values, which it finds and masks in any spelling."""

    values: frozenset[str] = frozenset()

    @classmethod
    def of(cls, values: Iterable[str]) -> "Secrets":
        """Each line of a value counts too: a private key is often printed with other line ends."""
        kept = set()
        for value in values:
            for line in (value, *value.splitlines()):
                piece = line.strip()
                if len(piece) >= SHORTEST and not piece.startswith("-----"):
                    kept.add(piece)
        return cls(frozenset(kept))

    def __or__(self, other: "Secrets") -> "Secrets":
        return Secrets(self.values | other.values)

    def __sub__(self, other: "Secrets") -> "Secrets":
        return Secrets(self.values - other.values)

    @cached_property
    def _longest_first(self) -> list[str]:
        """In this order, a secret that holds another is masked whole."""
        return sorted(self.values, key=lambda secret: (-len(secret), secret))

    def found_in(self, data: bytes) -> "Secrets":
        found = set()
        for secret in self.values:
            for spelling in spellings_of(secret):
                if spelling.is_in(data):
                    found.add(secret)
        return Secrets(frozenset(found))

    def mask(self, data: bytes) -> bytes:
        for secret in self._longest_first:
            for spelling in spellings_of(secret):
                data = spelling.replaced(data, MASK.encode())
        return data

    def mask_text(self, text: str) -> str:
        return self.mask(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def mask_message(self, text: str) -> str:
        """Masks a secret's start or end too, which another program's cut may leave. Not for what is scored."""
        text = self.mask_text(text)
        for secret in self._longest_first:
            if "://" in secret:  # A URL's credentials are secrets of their own, and its two ends are not.
                continue
            for piece in _ends_in(text, secret):
                text = text.replace(piece, MASK)
        return text

    def mask_logs(self, *logs: Path) -> None:
        """Masks the end of a program's output in its files, so that no later cut can fall inside a secret."""
        for log in logs:
            # The program could reach the file, and may have left a link in its place.
            with suppress(OSError), open(os.open(log, os.O_RDWR | os.O_NOFOLLOW), "r+b") as file:
                start = file.seek(max(0, file.seek(0, os.SEEK_END) - _END_OF_LOG))
                end = file.read()
                masked = self.mask(end)
                if masked != end:
                    file.seek(start)
                    file.write(masked)
                    file.truncate()


def _ends_in(text: str, secret: str) -> list[str]:
    """Returns the starts and ends of a secret that a text holds, longest first. A plain word is there by chance."""
    if secret[:_SHORTEST_PIECE] not in text and secret[-_SHORTEST_PIECE:] not in text:
        return []
    pieces = []
    for size in range(len(secret), _SHORTEST_PIECE - 1, -1):
        for piece in (secret[:size], secret[-size:]):
            if piece in text and not is_words(piece):
                pieces.append(piece)
    return pieces


def masked_as_before(archived: bytes, fresh: bytes, secrets: Secrets) -> bytes:
    """Masks a file that is archived again, maybe by someone who knows other secrets. They mask only new lines."""
    if not archived:
        return secrets.mask(fresh)
    old_lines, mask = set(archived.split(b"\n")), MASK.encode()
    originals = {}  # For each masked line, a pattern for the lines that it could have been.
    for line in sorted(old_lines):
        if mask in line:
            any_secret = rb"\S+" if line.strip() == mask else b".+?"
            originals[line] = re.compile(any_secret.join(map(re.escape, line.split(mask))))

    def as_before(line: bytes) -> bytes:
        if line in old_lines:
            return line
        for masked, original in originals.items():
            if original.fullmatch(line):
                return masked
        return secrets.mask(line)

    return b"\n".join(map(as_before, fresh.split(b"\n")))


_BINARY_HUNK = rb"(?:literal|delta) \d+\n((?:[A-Za-z]\S+\n)+)\n"


def binary_content(patch: bytes) -> bytes:
    """Returns what a patch holds where no search for text would see it: git compresses binary files."""
    if b"GIT binary patch" not in patch:
        return b""
    content = []
    for hunk in re.findall(b"(?m)^" + _BINARY_HUNK, patch):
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
