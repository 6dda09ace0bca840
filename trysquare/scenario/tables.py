"""Closed, typed TOML tables whose errors name the file, the key and the fix."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import tomli
from pydantic import BaseModel, ConfigDict, Discriminator, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from trysquare.errors import Refusal, suggest
from trysquare.text import one_line, read_text

_EXPECTED = {
    "int_type": "a whole number, without quotes",
    "float_type": "a number, without quotes",
    "bool_type": "true or false, without quotes",
    "string_type": "text in quotes",
    "list_type": "a list in square brackets",
    "dict_type": "a table",
    "model_type": "a table",
}


class TomlTable(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _closed(cls, data: object) -> object:
        if isinstance(data, dict) and cls.model_config["extra"] == "forbid":
            known = cls.known_keys()
            for key in data:
                if key not in known:
                    context = {"key": key, "fix": cls.explain_unknown(key)}
                    raise PydanticCustomError("unknown_key", "{fix}", context)
        return data

    @classmethod
    def known_keys(cls) -> list[str]:
        """The keys as a file spells them. One that is a keyword of Python's has a field of another name."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        return f"unknown key. {suggest(key, cls.known_keys())}"


AnyTable = TypeVar("AnyTable", bound=TomlTable)


def by_shape(expected: str) -> Discriminator:
    """Picks a union's member by its TOML type, tagged `<str>`, `<dict>`..., so a mistake gives one error."""
    return Discriminator(
        lambda value: "<dict>" if isinstance(value, TomlTable) else f"<{type(value).__name__}>",
        custom_error_type="shape",
        custom_error_message=f"expected {expected}",
    )


def read_table(path: Path, table: type[AnyTable]) -> AnyTable:
    return parse_table(read_text(path), path, table)


def parse_table(text: str, file: object, table: type[AnyTable]) -> AnyTable:
    try:
        return table.model_validate(tomli.loads(text))
    except ValidationError as error:
        lines = [f"{file}: {_explain(each)}" for each in error.errors()[:10]]
        raise Refusal("\n".join(lines)) from None
    except tomli.TOMLDecodeError as error:
        character = error.doc[error.pos : error.pos + 1]
        raise Refusal(f"{file}: not valid TOML: {error}{_lookalike(character)}") from None
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{file}: not valid TOML: {error}") from None


@contextmanager
def at(place: object) -> Iterator[None]:
    """Starts any refusal raised inside with the file or key that it is about."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"{place}: {refusal}") from None


def _lookalike(character: str) -> str:
    """Pasted text brings no-break spaces and curly quotes, which look right on the screen."""
    if character == "`":
        return ". If that is a Markdown code fence, remove it."
    if character.isascii() or not unicodedata.name(character, ""):
        return ""
    return f". There is a {unicodedata.name(character).lower()} there."


def _explain(error: ErrorDetails) -> str:
    kind, context = error["type"], error.get("ctx", {})
    if kind == "unknown_key":
        return f"{_key([*error['loc'], context['key']])}: {context['fix']}"
    key = _key(error["loc"])
    given = one_line(json.dumps(error["input"], default=str, ensure_ascii=False), 80)
    if kind == "missing":
        return f"{key}: is missing. Add it: nothing supplies it by default."
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return f"{key}: {given} is not valid. {suggest(str(error['input']), choices)}"
    if kind == "less_than_equal":
        return f"{key}: {given} is over the limit of {context['le']}."
    if kind in _EXPECTED:
        return f"{key}: expected {_EXPECTED[kind]}, got {given}."
    message = error["msg"].removeprefix("Value error, ")
    return f"{key}: {message[0].lower()}{message[1:]}, got {given}."


def _key(location: Sequence[str | int]) -> str:
    """Spells one of pydantic's locations as a TOML key, without the tags of unions. Lists count from 1."""
    key = ""
    for part in location:
        if isinstance(part, int):
            key += f"[{part + 1}]"
        elif not re.fullmatch(r"<(str|dict|list|float|int|bool)>|\[key\]", part):
            key += f".{part}"
    return key.lstrip(".")
