"""The commands that an agent tried to run, and that its shell did not find."""

import os
import re

from trysquare.agents.transcript import Message, Transcript
from trysquare.assay.shell import SimpleCommand, simple_commands

_NAME = r"(?P<name>[\w./+@-]+)"
_SHELL = r"[\w./+-]+: (?:eval: )?(?:line )?\d+: (?:eval: |exec: )?"
"""How a shell starts its message: with its own name or its script's, and the line."""
_COMPLAINTS = [
    re.compile(f"^{pattern}", re.MULTILINE)
    for pattern in (
        rf"(?:{_SHELL}|[\w./+-]+: ){_NAME}: command not found\s*$",  # bash, and pyenv's shims
        rf"{_SHELL}{_NAME}: not found\s*$",  # dash
        rf"(?:zsh|\(eval\)):(?:\d+:)? command not found: {_NAME}",
        rf"{_SHELL}(?P<name>[\w./+@-]*/\.?bin/[\w.+-]+): (?:No such file|cannot execute: required file)",
        rf"(?:/usr/bin/)?(?:env|make(?:\[\d+\])?|xargs): \W?{_NAME}\W?: No such file or directory",
        rf"(?:timeout|nohup): failed to run command \W{_NAME}\W: No such file",
        rf"error: Failed to spawn: `{_NAME}`",  # uv run
    )
]
_VIEWERS = {
    *("cat", "head", "tail", "nl", "sed", "awk", "grep", "rg", "diff", "sort", "uniq", "cut", "wc"),
    *("", "cd", "pwd", "ls", "find", "tree", "echo", "printf", "true"),
}
_GIT_VIEWERS = {"diff", "show", "log", "status", "grep", "blame", "ls-files"}


def commands_not_found(transcript: Transcript, stderr: bytes) -> list[str]:
    """Their names, in order. An agent whose session lists no tool calls is judged by all that it printed."""
    outputs = list(transcript.hook_errors)
    if not transcript.lists_tools:
        messages = [event for event in transcript.events if isinstance(event, Message)]
        outputs += [message.text for message in messages if message.role == "raw"]
        outputs.append(stderr.decode(errors="replace"))
    names = _complained_of("\n".join(outputs))
    for use in transcript.tool_uses:
        if use.shell is not None:
            names |= _not_found_by(use.shell, use.result)
    return sorted(names - {""})


def _not_found_by(line: str, output: str) -> set[str]:
    """Where a line only prints, a complaint about another program is the text of a file, such as an old log."""
    names = _complained_of(output)
    if names:
        commands = simple_commands(line)
        if all(map(_only_prints, commands)):
            names &= {command.name for command in commands}
    return names


def _complained_of(text: str) -> set[str]:
    return {os.path.basename(found["name"]) for pattern in _COMPLAINTS for found in pattern.finditer(text)}


def _only_prints(command: SimpleCommand) -> bool:
    if command.name == "git":
        return not _GIT_VIEWERS.isdisjoint(command.arguments[:3])
    return command.name in _VIEWERS
