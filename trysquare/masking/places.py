"""What would identify whoever measured: the folders of their machine, and their subscription's account."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trysquare.masking.secrets import Spelling, any_spelling

HOME, WORKDIR, CACHE, PROJECT = "$HOME", "$WORKDIR", "$CACHE", "$PROJECT"
_EVERY_MACHINE_HAS = {"/", "/tmp", "/private/tmp", "/var/tmp", "/usr/local", "/opt/homebrew"}
_ROOT = rb"/(?:(?<![\w<.~-]/)|(?<=\\[nt]/))"
"""A slash that starts a path, unlike those of `</root>` and `src/root`."""
_PATH = rb"(%s[^\s\"'<>:=\\`/][^\s\"'<>:=\\`]{0,200}?)" % _ROOT
_SIGNS = {
    WORKDIR: [rb'"cwd": ?"(/[^"]{1,200}?)/(?:launches/|[^/"]+_n\d+/)', _PATH + rb"/launches/[0-9a-f]{10}"],
    CACHE: [_PATH + rb"/(?:pi-coding-agent|claude-code|codex)-\d[\d.]+/node_modules"],
    HOME: [rb"(%s(?:(?:home|Users)/[\w.-]*\w|root(?=/)))" % _ROOT, rb"HOME(?<![A-Z_]HOME)=(/[^\s\"\\]+)"],
}
_CUT_SHORT = re.compile(rb"/[\w./@+-]{6,200}?(?=\.\.\.|\xe2\x80\xa6|\n\[)")


@dataclass(frozen=True)
class Places:
    """A machine's folders. `names` gives, for each path, the name that pages show in its place."""

    names: dict[str, str]
    prefix: str = "$"
    """What a name starts with where it hides a path."""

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
        names = {}
        for folder, name in folders.items():
            for path in (folder, folder.resolve()):
                # A path as short as `/app` says nothing of a machine, and may mean something else in a run.
                is_telling = len(path.parts) > 2 or name == HOME
                if is_telling and str(path) not in _EVERY_MACHINE_HAS:
                    names[str(path)] = name
        return cls(names)

    @classmethod
    def guessed_from(cls, data: bytes) -> "Places":
        """Guesses the folders of a run that did not record its own."""
        names = {}
        for name, signs in _SIGNS.items():
            for sign in signs:
                for found in re.findall(sign, data):
                    path = os.fsdecode(found)
                    if path not in _EVERY_MACHINE_HAS:
                        names[path] = name
        return cls(names)

    def found_in(self, *contents: bytes) -> "Places":
        """Returns those that some of the contents name."""
        found = set()
        for path, pattern in self._patterns:
            if path not in found and any(map(pattern.search, contents)):
                found.add(path)
        return Places({path: self.names[path] for path in sorted(found)})

    def hide(self, data: bytes) -> bytes:
        for path, pattern in self._patterns:
            data = pattern.sub(self._name(path), data)
        return _CUT_SHORT.sub(self._cut_short, data) if self.names else data

    def _name(self, path: str) -> bytes:
        """An archive may come from anyone, and the name goes into HTML and JSON as it is."""
        return re.sub(r"[^$A-Z]", "", self.names[path]).replace("$", self.prefix).encode()

    def _cut_short(self, start: re.Match[bytes]) -> bytes:
        """Returns the name of the first path that starts so, or else the text as it is."""
        for path in sorted(self.names):
            if os.fsencode(path).startswith(start[0]):
                return self._name(path)
        return start[0]

    @cached_property
    def _patterns(self) -> list[tuple[str, re.Pattern[bytes]]]:
        """The longest paths come first, since the workdir and the cache are often in the home folder."""
        patterns = []
        for path in sorted(self.names, key=lambda path: (-len(path), path)):
            for form in _forms(path):
                patterns.append((path, re.compile(form)))
        return patterns


def _forms(path: str) -> Iterator[bytes]:
    """Yields a pattern for each way to write a path. Each starts plainly, so that a search skips to it quickly."""
    rest = any_spelling(path[1:]) + rb"(?![\w-]|\.\w)"
    if path.count("/") == 1:
        yield _ROOT + rest
        return
    yield b"/" + rest
    yield b"%2[Ff]" + rest
    # Claude Code and pi name a project's folder after its path.
    for flat in sorted({re.sub("[^A-Za-z0-9]", "-", path), path.replace("/", "-")}):
        yield re.escape(os.fsencode(flat)) + rb"(?![A-Za-z0-9])"


MASK = b"MASKED-ACCOUNT"
_SHORTEST = 7
_FIELD = re.compile(
    rb'"(?:creator_(?:user|account)_id|chatgpt_(?:user|account)_id|(?:ownerA|a)ccountUuid'
    rb'|(?:ownerO|o)rganizationUuid)\\*": ?\\*"([\w|.-]+)'
)
_EMAIL = re.compile(rb"The user's email address is ([\w.+'-]+@[\w-]+(?:\.[\w-]+)+)")


def accounts_in(session: bytes) -> Iterator[str]:
    """Yields what a session says of its account, which covers a login that no file here holds.

    Claude Code and Codex write who pays for a subscription into every session.
    """
    for pattern in (_FIELD, _EMAIL):
        for found in pattern.findall(session):
            yield found.decode()


def without_accounts(data: bytes, accounts: Iterable[str]) -> bytes:
    named = {each for each in accounts if len(each) >= _SHORTEST} - {MASK.decode()}
    for account in sorted(named, key=lambda each: (-len(each), each)):
        data = Spelling(account).replaced(data, MASK)
    return data
