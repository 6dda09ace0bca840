"""As much of a file as a page can show."""

import mmap
import re
from dataclasses import dataclass
from pathlib import Path

from jinja2.filters import do_filesizeformat
from markupsafe import Markup, escape

from trysquare.site.output import Output
from trysquare.text import printable

BYTES = 200_000
LINES = 3_000
_KINDS = {"+": "added", "-": "removed", "@": "hunk", "[": "hunk"}
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([0-B])")


@dataclass(frozen=True)
class Excerpt:
    """`whole` is the name of the file's copy on the site, which a file that is cut always has."""

    text: str
    size: int
    cut: bool
    whole: str | None


def is_archived(path: Path) -> bool:
    """The archive holds no links, and one could point at any file of the builder's machine."""
    return path.is_file() and not path.is_symlink()


def excerpt(path: Path, output: Output, copy: str, always: bool = False) -> Excerpt | None:
    if not is_archived(path):
        return None
    size = path.stat().st_size
    if not size:
        return Excerpt("", 0, False, None)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        text, is_cut = ends_of(data, range(len(data)), BYTES, LINES)
    if copied := is_cut or always:
        output.copy(copy, path)
    return Excerpt(text, size, is_cut, copy if copied else None)


def ends_of(data: mmap.mmap, span: range, size: int, lines: int) -> tuple[str, bool]:
    """A stretch of a file, or its start and its end if it passes either limit; and whether it does."""
    start, stop = span.start, span.stop
    if len(span) <= size and data[start:stop].count(b"\n") <= lines:
        return data[start:stop].decode(errors="replace"), False
    half = min(size, len(span)) // 2
    first, last = data[start : start + half].split(b"\n"), data[stop - half : stop].split(b"\n")
    # The lines next to the cut are partial, and are dropped unless they are all there is.
    head = b"\n".join((first[:-1] or first)[: lines // 2])
    tail = b"\n".join((last[1:] if any(last[1:]) else last)[-(lines // 2) :])
    mark = f"\n[cut: {do_filesizeformat(len(span) - len(head) - len(tail))}]\n".encode()
    return (head + mark + tail).decode(errors="replace"), True


def plain_text(text: str) -> str:
    """A program's output without its colours, and with a line for each state of a progress bar."""
    return re.sub(r"\r+\n?", "\n", _TERMINAL_CODE.sub("", text)).strip("\n")


def cut(text: str, limit: int = BYTES) -> str:
    """The end is kept too, since that is where a program says how it went."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[cut: {len(text) - 2 * half} characters]\n{text[-half:]}"


def coloured(diff: str, named: bool = True) -> Markup:
    """A unified diff. Its lines keep their signs, so it reads without colour. `named` heads each file."""
    lines, in_header, in_binary = [], False, False
    for line in str(escape(printable(diff))).removesuffix("\n").split("\n"):
        if line.startswith("diff "):
            in_header, in_binary = True, False
            same = re.fullmatch(r"diff --git a/(.{1,4096}) b/\1", line)
            lines += [f'<span class="file">{same[1] if same else line}</span>'] if named else []
        elif line.startswith(("@@", "[cut")) or not in_header:
            in_header, kind = in_binary, _KINDS.get(line[:1])
            lines.append(f'<span class="{kind}">{line}</span>' if kind else f"<span>{line or ' '}</span>")
        elif not in_binary and not line.startswith(("index ", "--- ", "+++ ")):
            in_binary = line == "GIT binary patch"
            lines.append(f'<span class="hunk">{"binary content" if in_binary else line}</span>')
    return Markup(f'<pre class="diff"><code>{"".join(lines)}</code></pre>')
