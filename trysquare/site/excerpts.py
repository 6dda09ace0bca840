"""As much of a file as a page can show."""

import re
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup, escape

from trysquare.site.output import Output
from trysquare.text import printable

BYTES = 200_000
LINES = 3_000
_KINDS = {"+": "added", "-": "removed", "@": "hunk"}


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
    with path.open("rb") as file:
        start = b"\n".join(file.read(BYTES).split(b"\n", LINES)[:LINES])
    size = path.stat().st_size
    is_cut = len(start) < size
    if copied := is_cut or (always and size > 0):
        output.copy(copy, path)
    return Excerpt(start.decode(errors="replace"), size, is_cut, copy if copied else None)


def cut(text: str, limit: int = BYTES) -> str:
    text = text.replace("\r\n", "\n").strip("\n")
    return text if len(text) <= limit else f"{text[:limit]}\n[cut: {len(text) - limit} more characters]"


def coloured(diff: str) -> Markup:
    """A unified diff. Its lines keep their signs, so it reads without colour."""
    lines, in_header, in_binary = [], False, False
    for line in str(escape(printable(diff))).removesuffix("\n").split("\n"):
        if line.startswith("diff "):
            in_header, in_binary = True, False
            same = re.fullmatch(r"diff --git a/(.{1,4096}) b/\1", line)
            lines.append(f'<span class="file">{same[1] if same else line}</span>')
        elif line.startswith("@@") or not in_header:
            in_header, kind = False, _KINDS.get(line[:1])
            lines.append(f'<span class="{kind}">{line}</span>' if kind else f"<span>{line or ' '}</span>")
        elif not in_binary and not line.startswith(("index ", "--- ", "+++ ")):
            in_binary = line == "GIT binary patch"
            lines.append(f'<span class="hunk">{"binary content" if in_binary else line}</span>')
    return Markup(f'<pre class="diff"><code>{"".join(lines)}</code></pre>')
