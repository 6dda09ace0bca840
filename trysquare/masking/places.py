"""The folders of the machine that measured, and the names that pages show in their place."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trysquare.masking.spellings import any_spelling

HOME, WORKDIR, CACHE = "$HOME", "$WORKDIR", "$CACHE"
_EVERY_MACHINE_HAS = {"/", "/tmp", "/private/tmp", "/var/tmp", "/usr/local", "/opt/homebrew"}
_START = rb"(?:(?<![\w<.~-])|(?<=\\[nt]))"
_PATH = rb"(/[^\s\"'<>:=\\`]{1,300}?)"
_SIGNS = {
    WORKDIR: [
        rb'"cwd": ?"(/[^"]{1,300}?)/(?:launches/|[^/"]+_n\d+/)',
        _START + _PATH + rb"/launches/[0-9a-f]{10}",
    ],
    CACHE: [_START + _PATH + rb"/(?:pi-coding-agent|claude-code|codex)-\d[\d.]+/node_modules"],
    HOME: [_START + rb"(/(?:home|Users)/[\w.-]*\w|/root(?=/))", rb"(?:\b|\\n)HOME=(/[^\s\"\\]+)"],
}


@dataclass(frozen=True)
class Places:
    """`names` gives, for each path, what stands for it."""

    names: Mapping[str, str]

    @classmethod
    def here(cls, others: Mapping[Path, str]) -> "Places":
        folders = {
            Path(__file__).parents[2]: "$PYTHON",
            Path(sys.base_prefix): "$PYTHON",
            Path(sys.prefix): "$PYTHON",
            Path(tempfile.gettempdir()): "$TMPDIR",
            **others,
            Path.home(): HOME,
        }
        # A path as short as `/app` says nothing of a machine, and is likely to mean something else in a run.
        return cls(
            {
                str(path): name
                for folder, name in folders.items()
                for path in (folder, folder.resolve())
                if str(path) not in _EVERY_MACHINE_HAS and (len(path.parts) > 2 or name == HOME)
            }
        )

    @classmethod
    def guessed_from(cls, data: bytes) -> "Places":
        """For a run that did not record its own."""
        return cls({path: name for path, name in _guesses(data) if path not in _EVERY_MACHINE_HAS})

    def found_in(self, data: bytes) -> "Places":
        return Places({path: self.names[path] for path, pattern in self._patterns if pattern.search(data)})

    def hide(self, data: bytes) -> bytes:
        for path, pattern in self._patterns:
            data = pattern.sub(self.names[path].replace("\\", "").encode(), data)
        return data

    def hide_text(self, text: str) -> str:
        return self.hide(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    @cached_property
    def _patterns(self) -> list[tuple[str, re.Pattern[bytes]]]:
        """Longest first, since the workdir and the cache are often in the home folder."""
        paths = sorted(self.names, key=lambda path: (-len(path), path))
        return [(path, re.compile(form)) for path in paths for form in _forms(path)]


def _forms(path: str) -> Iterator[bytes]:
    """Each starts with plain characters, which a search skips to quickly."""
    rest = any_spelling(path[1:]) + rb"(?![\w-]|\.\w)"
    if path.count("/") == 1:  # Not `</root>`, nor `src/root`.
        yield rb"/(?:(?<![\w<.~-]/)|(?<=\\[nt]/))" + rest
        return
    yield b"/" + rest
    yield b"%2[Ff]" + rest
    # Claude Code and pi name a project's folder after its path.
    for flat in sorted({re.sub("[^A-Za-z0-9]", "-", path), path.replace("/", "-")}):
        yield re.escape(os.fsencode(flat)) + b"(?=-)"


def _guesses(data: bytes) -> Iterator[tuple[str, str]]:
    for name, signs in _SIGNS.items():
        for sign in signs:
            yield from ((os.fsdecode(path), name) for path in re.findall(sign, data))
