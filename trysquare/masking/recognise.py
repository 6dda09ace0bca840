"""Telling a credential from a setting that only has a name like one's.

A setting taken for a secret is masked in patches, where it changes scores. So the value counts as well as the name.
"""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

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
