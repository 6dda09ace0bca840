"""Spells values and checks as TOML that a person would write, for the scenarios that `init` makes."""

import re
from collections.abc import Sequence
from typing import Any

import tomli_w

from trysquare.text import one_line, printable


def free_name(words: str, taken: Sequence[str]) -> str:
    """Returns a name for a check, made of these words, that is not taken."""
    stem = "_".join(re.findall(r"[a-z0-9]+", words.lower())[:5])[:40]
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name


def check_table(name: str, conditions: dict[str, Any], rule: str, comment: str) -> str:
    return f"\n[validation.checks.{name}]  # {one_line(printable(comment))}\n{key_lines({'rule': rule, **conditions})}"


def key_lines(table: dict[str, Any]) -> str:
    return "".join(f"{key} = {as_toml(value)}\n" for key, value in table.items())


def as_toml(value: object) -> str:
    """Spells a value on one line, as a person would write a check. tomli-w gives each item a line."""
    if isinstance(value, dict):
        pairs = []
        for key, each in value.items():
            pairs.append(f"{key if re.fullmatch('[A-Za-z_]+', key) else as_toml(key)} = {as_toml(each)}")
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    if isinstance(value, str) and "\\" in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return tomli_w.dumps({"key": value}).removeprefix("key = ").rstrip("\n")
