"""Reading the files in which an agent keeps the operator's logins."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from trysquare.masking import looks_secret


def json_object(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged: the agent then has no login from it either."""
    with suppress(OSError, ValueError):
        if isinstance(found := json.loads(path.read_bytes()), dict):
            return found
    return {}


def secrets_in(value: object, name: str = "") -> Iterator[str]:
    """The texts, at any depth, whose own key looks secret."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from secrets_in(each, key)
    elif isinstance(value, list):
        for each in value:
            yield from secrets_in(each, name)
    elif isinstance(value, str) and looks_secret(name) and name not in ("auth_mode", "env_key"):
        yield from (value, value.removeprefix("Bearer "))
