"""The files and commands that a scenario points at."""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from trysquare import limits
from trysquare.errors import Refusal, suggest
from trysquare.scenario.arm import OWN_PYTHON, Blob
from trysquare.scenario.schema import TextTable
from trysquare.text import read_text

_LIKE_A_PATH = re.compile(r"\S*[/\\]\S*|\S*\.[A-Za-z]\w{0,9}")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_LITTER = {".git", "node_modules", "__pycache__", ".DS_Store"}


@dataclass
class Materials:
    """Reads files relative to a scenario, each once, and remembers which."""

    root: Path
    read: dict[tuple[Path, bool], Blob] = field(default_factory=dict)

    def path(self, name: str) -> Path:
        path = Path(os.path.normpath(self.root / os.path.expanduser(name)))
        if not os.path.exists(path):
            beside = sorted(os.listdir(path.parent))[:12] if os.path.isdir(path.parent) else []
            raise Refusal(f"{path} does not exist. {suggest(path.name, beside) if beside else ''}".strip())
        return path

    def text(self, value: str | TextTable) -> Blob:
        """Inline text, or the text of the file that the value names."""
        if isinstance(value, TextTable):
            if (value.file is None) == (value.text is None):
                raise Refusal("give exactly one of `file` and `text`.")
            return self.text_file(self.path(value.file)) if value.file else Blob((value.text or "").encode())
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
        data = self.file(path).data.removeprefix(b"\xef\xbb\xbf")
        if not (header := re.search(rb"^(?:diff --git |\+\+\+ ).*", data, re.M)):
            raise Refusal(f"{path} is not a patch in UTF-8. Write it with: git diff --binary --output=FILE")
        if header[0].endswith(b"\r"):
            data = data.replace(b"\r\n", b"\n")
        return Blob(data if data.endswith(b"\n") else data + b"\n", origin=path)

    def folder(self, path: Path) -> dict[str, Blob]:
        found = {}
        for parent, folders, files in os.walk(path, followlinks=True):
            folders[:] = set(folders) - _LITTER
            for file in (Path(parent, name) for name in set(files) - _LITTER):
                found[file.relative_to(path).as_posix()] = self.file(file)
        return dict(sorted(found.items()))

    def program(self, name: str) -> Blob:
        """An executable that runs from a copy. A `.py` file gets the harness's Python, as validators do."""
        path = self.path(name)
        blob = self.file(path)
        if path.suffix == ".py" or blob.data.removeprefix(b"\xef\xbb\xbf").startswith(b"#!"):
            script = self.text_file(path).data
            return Blob(OWN_PYTHON + script if path.suffix == ".py" else script, True, path)
        if b"\0" not in blob.data:
            raise Refusal(f"{path} cannot be executed. Start it with a line such as #!/bin/sh.")
        return Blob(blob.data, True, path)


def split_command(command: str | list[str]) -> tuple[str, ...]:
    """The words of a command that runs with no shell."""
    if isinstance(command, str) and (
        found := re.search(r"[|&;<>`\n]+|\$\(", _QUOTED.sub("", command.strip()))
    ):
        raise Refusal(
            f"{found[0]!r} needs a shell, and commands run with none. Put the steps in `prepare` or a script."
        )
    try:
        words = shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise Refusal(f"{str(error).lower()} in {command!r}.") from None
    if not words:
        raise Refusal("the command is empty.")
    if re.match(r"\w+=", words[0]):
        raise Refusal(f"setting a variable needs a shell. Write `env {shlex.join(words)}`.")
    return tuple(words)
