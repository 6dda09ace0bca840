"""The files that an archived patch names."""

import re

HEADER = re.compile(rb"^diff --git (.{0,8192})", re.MULTILINE)
_SAME_NAME = re.compile(rb'("?)a/(.+?)"? "?b/\2"?\r?')


def paths_in(patch: bytes) -> list[str]:
    return [path_in(header) for header in HEADER.findall(patch)]


def path_in(header: bytes) -> str:
    """From what follows `diff --git`. A rename keeps both of its names."""
    if not (same := _SAME_NAME.fullmatch(header)):
        return header.decode(errors="replace").removeprefix("a/").replace(" b/", " → ")
    is_quoted, name = same.groups()
    if is_quoted:  # Git spells odd bytes as C does.
        name = name.decode("unicode_escape", "replace").encode("latin-1", "replace")
    return name.decode(errors="replace")
