"""The commands that an agent tried to run, and that its shell did not find."""

import os
import re

from trysquare.agents.transcript import Message, Transcript
from trysquare.assay.shell import simple_commands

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
_VIEWERS = {"cat", "head", "tail", "nl", "sed", "grep", "echo", "ls"}


def commands_not_found(transcript: Transcript, stderr: bytes) -> list[str]:
    """Their names, in order. An agent whose session lists no tool calls is judged by all that it printed."""
    outputs = list(transcript.hook_errors)
    for use in transcript.tool_uses:
        if use.shell is not None and not _only_prints(use.shell):
            outputs.append(use.result)
    if not transcript.lists_tools:
        messages = [event for event in transcript.events if isinstance(event, Message)]
        outputs += [message.text for message in messages if message.role == "raw"]
        outputs.append(stderr.decode(errors="replace"))
    text = "\n".join(outputs)
    names = {os.path.basename(found["name"]) for pattern in _COMPLAINTS for found in pattern.finditer(text)}
    return sorted(names - {""})


def _only_prints(line: str) -> bool:
    """Whether a complaint in its output would be the text of a file, such as an old log."""
    names = {command.name for command in simple_commands(line)} - {"", "cd"}
    return bool(names) and names <= _VIEWERS
