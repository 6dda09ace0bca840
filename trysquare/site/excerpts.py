"""As much of a file or of a patch as a page can show."""

import mmap
import os
import re
import stat
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

from jinja2.filters import do_filesizeformat
from markupsafe import Markup, escape

from trysquare.archive.runs import HEADER, path_in
from trysquare.site.output import Output
from trysquare.text import printable

MAX_BYTES = 200_000
_MAX_LINES = 3_000
_MAX_FILES = 300
_LINE_CLASSES = {"+": "added", "-": "removed", "@": "hunk", "[": "hunk"}
_RETURNS = re.compile(r"\r\r*\n?")
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([0-B])")


@dataclass(frozen=True)
class Excerpt:
    """A file's text. `whole` is the name of its copy on the site, which a file that is cut always has."""

    text: str
    size: int
    cut: bool
    whole: str | None


@dataclass(frozen=True)
class FileExcerpt:
    """The part of a patch that changes one file."""

    name: str
    text: str
    cut: bool


@dataclass(frozen=True)
class Patch:
    """A patch file by file, so that a long file hides none of the others. `more` counts those not listed."""

    files: list[FileExcerpt]
    more: int

    @property
    def cut(self) -> bool:
        return bool(self.more) or any(file.cut for file in self.files)


@dataclass(frozen=True)
class ShownDiff:
    """A diff on a page. With no `patch`, it names no changed file, and is shown as text."""

    patch: Patch | None
    whole: Excerpt


def is_archived(path: Path) -> bool:
    """Whether the site may read a file. The archive holds no links, and one could point anywhere on the machine."""
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return False


def excerpt(path: Path, output: Output, copy: str, always: bool = False) -> Excerpt | None:
    """Reads a file, if the archive has it. If it is cut, or `always`, the site gets it whole, named `copy`."""
    if not is_archived(path):
        return None
    size = path.stat().st_size
    if not size:
        return Excerpt("", 0, False, None)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        text, is_cut = _read_span(data, range(len(data)), MAX_BYTES, _MAX_LINES)
    if not (is_cut or always):
        return Excerpt(text, size, is_cut, None)
    output.copy(copy, path)
    return Excerpt(text, size, is_cut, copy)


def shown_diff(path: Path, output: Output, copy: str) -> ShownDiff | None:
    """Reads a diff, if the archive has it. `copy` names it on the site, where it is offered whole."""
    whole = excerpt(path, output, copy, always=True)
    return ShownDiff(_read_patch(path), whole) if whole else None


def _read_patch(path: Path) -> Patch | None:
    """Returns None if there is no patch, or it names no file."""
    if not is_archived(path) or not path.stat().st_size:
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        headers = HEADER.finditer(data)
        names, starts = [], []
        for header in islice(headers, _MAX_FILES + 1):  # The one after the last tells where that ends.
            names.append(path_in(header[1]))
            starts.append(header.start())
        total = len(names) + sum(1 for _ in headers)
        spans = []
        for start, stop in islice(pairwise([*starts, len(data)]), _MAX_FILES):
            spans.append(range(start, stop))
        texts = _share_the_page(data, spans)
    files = []
    for name, span in zip(names, spans, strict=False):
        files.append(FileExcerpt(name, *texts[span]))
    return Patch(files, more=total - len(files)) if files else None


def _share_the_page(data: mmap.mmap, spans: list[range]) -> dict[range, tuple[str, bool]]:
    """Each file's text, and whether it is cut. What the short ones leave of their share goes to the long ones."""
    texts = {}
    bytes_left, lines_left = MAX_BYTES, _MAX_LINES
    for done, span in enumerate(sorted(spans, key=len)):
        waiting = len(spans) - done
        size, lines = bytes_left // waiting, lines_left // waiting
        text, is_cut = _read_span(data, span, size, lines)
        texts[span] = text, is_cut
        bytes_left -= min(len(span), size)
        lines_left -= min(text.count("\n"), lines)
    return texts


def _read_span(data: mmap.mmap, span: range, size: int, lines: int) -> tuple[str, bool]:
    """A stretch of a file, or its start and its end if it passes either limit; and whether it does."""
    start, stop = span.start, span.stop
    if len(span) <= size and data[start:stop].count(b"\n") <= lines:
        return data[start:stop].decode(errors="replace"), False
    half = min(size, len(span)) // 2
    first = data[start : start + half].split(b"\n")
    last = data[stop - half : stop].split(b"\n")
    # The lines next to the cut are partial, and are dropped unless they are all there is.
    if len(first) > 1:
        del first[-1]
    if any(last[1:]):
        del last[0]
    head = b"\n".join(first[: lines // 2])
    tail = b"\n".join(last[-(lines // 2) :])
    mark = f"\n[cut: {do_filesizeformat(len(span) - len(head) - len(tail))}]\n".encode()
    return (head + mark + tail).decode(errors="replace"), True


def plain_text(text: str) -> str:
    """A program's output without its colours, and with a line for each state of a progress bar."""
    return _RETURNS.sub("\n", _TERMINAL_CODE.sub("", text)).strip("\n")


def cut(text: str, limit: int = MAX_BYTES) -> str:
    """Shortens a text in its middle, since the end is where a program says how it went."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[cut: {len(text) - 2 * half} characters]\n{text[-half:]}"


def coloured(diff: str, named: bool = True) -> Markup:
    """A unified diff in HTML. Its lines keep their signs, so it reads without colour. `named` heads each file."""
    lines = []
    in_header = in_binary = False
    for line in str(escape(printable(diff))).removesuffix("\n").split("\n"):
        if line.startswith("diff "):
            in_header, in_binary = True, False
            if named:
                same_name = re.fullmatch(r"diff --git a/(.{1,4096}) b/\1", line)
                lines.append(f'<span class="file">{same_name[1] if same_name else line}</span>')
        elif line.startswith(("@@", "[cut")) or not in_header:
            in_header = in_binary  # What follows a cut in binary content is more of it.
            kind = _LINE_CLASSES.get(line[:1])
            lines.append(f'<span class="{kind}">{line}</span>' if kind else f"<span>{line or ' '}</span>")
        elif not in_binary and not line.startswith(("index ", "--- ", "+++ ")):
            in_binary = line == "GIT binary patch"
            lines.append(f'<span class="hunk">{"binary content" if in_binary else line}</span>')
    return Markup(f'<pre class="diff"><code>{"".join(lines)}</code></pre>')
