"""Reading the files in which an agent keeps the operator's logins."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from trysquare.masking import credentials_in

_NAMES_NO_SECRET = ("auth_mode", "env_key", "env_key_instructions")
_ACCOUNT_FIELDS = ("email", "accountId", "account_id", "chatgpt_account_id", "chatgpt_user_id", "user_id")


def json_object(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged: the agent then has no login from it either."""
    with suppress(OSError, ValueError):
        if isinstance(found := json.loads(path.read_bytes()), dict):
            return found
    return {}


def secrets_in(value: object, name: str = "") -> Iterator[str]:
    """The credentials in a file's texts, at any depth."""
    if isinstance(value, dict):
        for key, each in value.items():
            if key != "env_http_headers":  # Codex's table of the variables that hold each header.
                yield from secrets_in(each, key)
    elif isinstance(value, list):
        for each in value:
            yield from secrets_in(each, name)
    elif isinstance(value, str) and name not in _NAMES_NO_SECRET:
        yield from credentials_in(name, value)


def account_in(login: object, name: str = "") -> Iterator[str]:
    """The email and ids of a login, among its fields or among the claims of its tokens."""
    if isinstance(login, dict):
        for key, each in login.items():
            yield from account_in(each, key)
    elif isinstance(login, str) and name in _ACCOUNT_FIELDS:
        yield login
    elif isinstance(login, str) and login.count(".") == 2:
        with suppress(ValueError):
            yield from account_in(json.loads(base64.urlsafe_b64decode(login.split(".")[1] + "==")))
