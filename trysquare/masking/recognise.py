"""Telling a credential from a setting that only has a name like one's.

A setting taken for a secret is masked in patches, where it changes scores. So the value counts as well as the name.
"""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

_SECRET_NAME = re.compile(
    r"(^|_)(KEYS?|PAT|PASS|AUTH|DSN)($|_)|API_?KEY|TOKEN(?!IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL"
    r"|AUTHORIZATION|COOKIE"
)
_CREDENTIAL_NAME = re.compile(
    r"(TOKEN|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?|AUTHORIZATION|COOKIE|(^|_)(PASS|PAT|AUTH)"
    r"|(API|ACCESS|SECRET|PRIVATE|AUTH|SIGNING|ENCRYPTION|MASTER|LICENSE)_?KEY)(_?\d+)?$"
)
_ADDRESS_NAME = re.compile(r"_(URL|URI|ENDPOINT|SERVER|ISSUER|AUTHORITY|AUDIENCE|SCOPES?)$")
_SETTING_NAME = re.compile(
    r"_(FILE|PATH|DIR|SOCK|HOST|DOMAIN|REGION|ALGORITHM|VAR|VERSION|(CLIENT|TENANT|PROJECT|POOL)_ID|PUBLIC_KEY)$"
)
_WORD = r"[A-Z]?[a-z]{2,14}(?:[A-Z][a-z]{2,14}){0,3}|[A-Z]{2,14}|[A-Za-z]"
_WORDS = re.compile(rf"(?!sk[-_]|Bearer )(?:(?:{_WORD})?\d{{0,4}}(?:[-_./:,@~ ]|$))++")
_URL = re.compile(
    r"\b[a-z][a-z\d+.:-]{0,30}://(?:(?P<login>[^/\s]*)@)?[^/?#\s]*(?P<path>[^?#\s]*)(?P<query>\S*)", re.I
)
_PARAMETER = re.compile(r"[?&#;]([\w.-]+)=([^&#;]+)")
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
    in_urls = [credential for url in _URL.finditer(value) for credential in _in_url(url, name)]
    yield from in_urls
    if not looks_secret(name):
        return
    if _URL.fullmatch(value.strip()):
        if in_urls:
            yield value
    elif not _is_a_setting(name, value):
        yield from (value, _SCHEME.sub("", value))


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
