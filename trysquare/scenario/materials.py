"""Reads the files that a scenario points at, and splits its commands into words."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trysquare import limits
from trysquare.errors import Refusal, suggest
from trysquare.globs import matches_any
from trysquare.scenario.arm import OWN_PYTHON, Blob
from trysquare.scenario.schema import TextTable
from trysquare.text import read_text

_LIKE_A_PATH = re.compile(r"\S*[/\\]\S*|\S*\.[A-Za-z]\w{0,9}")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_NEVER_READ = {".git", "node_modules", "__pycache__", ".DS_Store"}


@dataclass
class Materials:
    """Reads files relative to a scenario, each once, and remembers which."""

    root: Path
    read: dict[tuple[Path, bool], Blob] = field(default_factory=dict)
    """By the path, and by whether it was read as text."""

    def path(self, name: str) -> Path:
        path = Path(os.path.normpath(self.root / os.path.expanduser(name)))
        if os.path.exists(path):
            return path
        beside = sorted(os.listdir(path.parent))[:12] if os.path.isdir(path.parent) else []
        if beside:
            raise Refusal(f"{path} does not exist. {suggest(path.name, beside)}")
        raise Refusal(f"{path} does not exist.")

    def text(self, value: str | TextTable) -> Blob:
        """Returns inline text, or the text of the file that the value names."""
        if isinstance(value, TextTable):
            if (value.file is None) == (value.text is None):
                raise Refusal("give exactly one of `file` and `text`.")
            if value.file:
                return self.text_file(self.path(value.file))
            return Blob((value.text or "").encode())
        if "\0" in value:
            raise Refusal("this text holds a NUL character. Remove it.")
        if _LIKE_A_PATH.fullmatch(value) or (value and os.path.isfile(self.root / value)):
            return self.text_file(self.path(value))
        if re.fullmatch(r"[\w ./-]+/[\w .-]+\.(md|txt)", value) and os.path.isdir((self.root / value).parent):
            raise Refusal(
                f'{self.root / value} does not exist. If this is the text, write {{ text = "..." }}.'
            )
        return Blob(value.encode())

    def text_file(self, path: Path) -> Blob:
        if (path, True) not in self.read:
            self.read[path, True] = Blob(read_text(path).encode(), origin=path)
        return self.read[path, True]

    def file(self, path: Path) -> Blob:
        if (path, False) not in self.read:
            try:
                if not path.is_file():
                    raise Refusal(f"{path} is not a file.")
                if path.stat().st_size > limits.INPUT:
                    raise Refusal(limits.exceeded(str(path), limits.INPUT))
                self.read[path, False] = Blob(path.read_bytes(), bool(path.stat().st_mode & 0o100), path)
            except OSError as error:
                raise Refusal(f"cannot read {path}: {error.strerror}") from None
        return self.read[path, False]

    def names_a_patch(self, solution: str) -> bool:
        """Anything else names a commit."""
        return solution.endswith((".patch", ".diff")) or os.path.isfile(self.root / solution)

    def patch(self, path: Path) -> Blob:
        """Its own lines may rightly end in CRLF. When those of its headers do, an editor or git converted them."""
        data = self.file(path).data.removeprefix(_BYTE_ORDER_MARK)
        header = re.search(rb"^(?:diff --git |\+\+\+ ).*", data, re.M)
        if not header:
            raise Refusal(f"{path} is not a patch in UTF-8. Write it with: git diff --binary --output=FILE")
        if header[0].endswith(b"\r"):
            data = data.replace(b"\r\n", b"\n")
        if not data.endswith(b"\n"):
            data += b"\n"
        return Blob(data, origin=path)

    def folder(self, path: Path, exclude: Sequence[str] = ()) -> dict[str, Blob]:
        found = {}
        for parent, folders, files in os.walk(path, followlinks=True):
            folders[:] = set(folders) - _NEVER_READ
            for name in set(files) - _NEVER_READ:
                file = Path(parent, name)
                inside = file.relative_to(path).as_posix()
                if not (exclude and matches_any(inside, exclude)):
                    found[inside] = self.file(file)
        return dict(sorted(found.items()))

    def program(self, name: str) -> Blob:
        """Reads an executable that is to run from a copy. A `.py` file gets the harness's Python, as validators do."""
        path = self.path(name)
        blob = self.file(path)
        if path.suffix == ".py":
            return Blob(OWN_PYTHON + self.text_file(path).data, executable=True, origin=path)
        if blob.data.removeprefix(_BYTE_ORDER_MARK).startswith(b"#!"):
            return Blob(self.text_file(path).data, executable=True, origin=path)
        if b"\0" not in blob.data:
            raise Refusal(f"{path} cannot be executed. Start it with a line such as #!/bin/sh.")
        return Blob(blob.data, executable=True, origin=path)


def split_command(
    command: str | list[str], for_steps: str = "Put the steps in `prepare` or a script."
) -> tuple[str, ...]:
    """Returns the words of a command that runs with no shell. `for_steps` is the advice if it needs one."""
    if isinstance(command, str):
        operator = re.search(r"[|&;<>`\n]+|\$\(", _QUOTED.sub("", command.strip()))
        if operator:
            raise Refusal(f"{operator[0]!r} needs a shell, and commands run with none. {for_steps}")
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise Refusal(f"{str(error).lower()} in {command!r}.") from None
    else:
        words = command
    if not words:
        raise Refusal("the command is empty.")
    if re.match(r"\w+=", words[0]):
        raise Refusal(f"setting a variable needs a shell. Write `env {shlex.join(words)}`.")
    return tuple(words)
