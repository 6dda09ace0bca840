"""The commands that messages and pages tell a person to type. All are spelled here, to work as printed."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_folders: list[Path] = []


@contextmanager
def typed_in(folder: Path) -> Iterator[None]:
    """Spells commands for a person whose shell is in this folder, and not in the process's own."""
    _folders.append(folder.resolve())
    try:
        yield
    finally:
        _folders.pop()


def command_line(*words: str | Path) -> str:
    """Quotes each word for the shell, and gives each `Path` from the folder that the command is typed in."""
    spelled = []
    for word in words:
        if isinstance(word, Path):
            spelled.append(_spell_path(word))
        else:
            spelled.append(shlex.quote(word))
    return " ".join(spelled)


def doit_command(*words: str) -> str:
    """Spells a command for a task to print. doit runs its tasks in the folder of `dodo.py`."""
    if _folders and _folders[-1] != Path.cwd():
        return command_line("doit", "-f", Path("dodo.py"), *words)
    return command_line("doit", *words)


def _spell_path(path: Path) -> str:
    path = path.resolve()
    folder = _folders[-1] if _folders else Path.cwd()
    home = Path.home().resolve()
    if not _folders and not path.is_relative_to(folder):
        return shlex.quote(str(path))
    # A page may be published, so it never spells out the way to somebody's home folder.
    if path.is_relative_to(home) and not folder.is_relative_to(home):
        return "~/" + shlex.quote(str(path.relative_to(home)))
    relative = os.path.relpath(path, folder)
    return shlex.quote(f"./{relative}" if relative.startswith("-") else relative)
