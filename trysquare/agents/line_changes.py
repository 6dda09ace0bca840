"""The lines that a call of an agent's edit tool added and removed, for a session that comes with no patch."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from trysquare.agents.transcript import ToolUse

_NUMBERED_ADDITION = re.compile(r"\n\+ *\d+ ([^\r\n]*)")
_NUMBERED_REMOVAL = re.compile(r"\n- *\d+ ([^\r\n]*)")
_FILE_IN_A_PATCH = re.compile(
    r"^\*\*\* (Add|Update|Delete) File: (.+)\n(?:\*\*\* Move to: (.+))?", re.MULTILINE
)


class LineChanges(NamedTuple):
    """The lines that a call put into a file and took out of it."""

    added: list[str]
    removed: list[str]
    is_whole: bool = False
    """It replaced all of the file, and does not show what that held."""


def line_changes(use: ToolUse) -> dict[str, LineChanges]:
    """What an edit tool did to each file, by the path as it spelled it. It is empty if the call does not show that."""
    try:
        return _line_changes(use)
    except (AttributeError, LookupError, TypeError, ValueError):
        return {}


def _line_changes(use: ToolUse) -> dict[str, LineChanges]:
    arguments = use.arguments
    if use.name == "apply_patch":
        return (
            _codex_changes(arguments["changes"])
            if "changes" in arguments
            else patch_changes(arguments["input"])
        )
    (path,) = use.writes or ()
    # The diff in a result has whole lines, where the arguments may have only a part of one.
    details = use.details if isinstance(use.details, dict) else {}
    if details.get("structuredPatch"):
        diff = []
        for hunk in details["structuredPatch"]:
            diff += hunk["lines"]
        return {path: _in_diff(diff)}
    if details.get("diff"):
        numbered = "\n" + details["diff"]
        return {path: LineChanges(_NUMBERED_ADDITION.findall(numbered), _NUMBERED_REMOVAL.findall(numbered))}
    if "content" in arguments:
        return {path: LineChanges(arguments["content"].splitlines(), [], is_whole=True)}
    changes = LineChanges([], [])
    for edit in arguments.get("edits", [arguments]):
        old, new = ("oldText", "newText") if "newText" in edit else ("old_string", "new_string")
        changes.added.extend(edit[new].splitlines())
        changes.removed.extend(edit[old].splitlines())
    return {path: changes}


def patch_changes(patch: str) -> dict[str, LineChanges]:
    """The changes in the text that Codex gives to `apply_patch`."""
    changes = {}
    parts = _FILE_IN_A_PATCH.split(patch)
    for start in range(1, len(parts), 4):
        action, path, moved_to, diff = parts[start : start + 4]
        changes[path] = LineChanges([], [], is_whole=True)
        changes[moved_to or path] = _in_diff(diff.splitlines())._replace(is_whole=action != "Update")
    return changes


def _codex_changes(files: dict[str, Any]) -> dict[str, LineChanges]:
    changes = {}
    for path, change in files.items():
        content = change["content"] if change["type"] == "add" else ""
        changes[path] = LineChanges(content.splitlines(), [], is_whole=True)
        if change["type"] == "update":
            changes[change.get("move_path") or path] = _in_diff(change["unified_diff"].splitlines())
    return changes


def _in_diff(lines: Iterable[str]) -> LineChanges:
    changes = LineChanges([], [])
    for line in lines:
        if line.startswith("+"):
            changes.added.append(line[1:].removesuffix("\r"))
        elif line.startswith("-"):
            changes.removed.append(line[1:].removesuffix("\r"))
    return changes
