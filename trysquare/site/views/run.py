"""The sessions of a run, and what a reader must know before reading one."""

import mmap
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from jinja2.filters import do_filesizeformat
from markupsafe import Markup, escape

from trysquare.archive.records import Row, Try
from trysquare.archive.solutions import HEADER, path_in
from trysquare.render import figures
from trysquare.site.output import Output
from trysquare.text import count, one_line, printable, slug
from trysquare.usage import Usage

_ENDINGS = {
    "timeout": "timed out",
    "length": "was cut at the model's output limit",
    "provider_error": "ended on an error of the provider",
    "harness_error": "crashed or was stopped",
}


@dataclass(frozen=True)
class AttemptView:
    """The last of `total` is the one that was kept. With `judge`, it is that judge's session about the run."""

    run: Row
    number: int
    session: Path
    record: Try | None
    total: int = 1
    judge: str = ""

    @property
    def stem(self) -> str:
        """Names its page and its copy on the site."""
        if self.judge:
            return f"judge-{self.run.id}-{self.number}-{slug(self.judge)}"
        return f"session-{self.run.id}-{self.number}"

    @property
    def label(self) -> str:
        return f"judge {self.judge}" if self.judge else f"attempt {self.number}"

    @property
    def notices(self) -> list[str]:
        if self.judge:
            failure = self.run.failures.get(self.judge)
            return [f"This judge gave no verdict: {one_line(failure)}"] if failure else []
        record, is_kept = self.record, self.number == self.total
        ended = ending("This session", record.ended, record.duration, record.detail) if record else ""
        if is_kept:
            ended = ended or ending("This session", self.run.ended, self.run.duration)
            return [notice for notice in (ended, retried(self.run)) if notice]
        spent = f" It used {_spending(record.usage)}." if record else ""
        discarded = (
            f"Attempt {self.number} of {self.total} was discarded, and the run was tried again.{spent}"
        )
        return [notice for notice in (ended, discarded) if notice]


def ending(subject: str, ended: str | None, seconds: float, detail: str = "") -> str:
    """Empty for an agent that finished, and where the archive does not say."""
    if ended is None or ended == "finished":
        return ""
    how = _ENDINGS.get(ended, f"ended early ({ended.replace('_', ' ')})")
    said = f"{subject} {how} after {figures.number(seconds, 'seconds')} s"
    return f"{said}: {one_line(detail)}" if detail else f"{said}."


def retried(row: Row) -> str:
    if row.attempts < 2:
        return ""
    said = f"This run took {count(row.attempts, 'attempt')}, and only the last is scored."
    if not row.discarded_usage:
        return said
    return f"{said} Before it, {_spending(row.discarded_usage)} were spent, which its figures leave out."


def _spending(usage: Usage) -> str:
    tokens = f"{figures.number(usage.tokens, 'count')} tokens"
    return f"{tokens} and {figures.number(usage.cost, 'price')}{usage.price_label}" if usage.cost else tokens


# MERGED As much of a file as a page can show.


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


# MERGED A run's patch, file by file, so that a long file hides none of the others.


FILES = 300


@dataclass(frozen=True)
class FileExcerpt:
    name: str
    text: str
    cut: bool


@dataclass(frozen=True)
class Patch:
    """`more` counts the files past those that a page lists."""

    files: list[FileExcerpt]
    more: int

    @property
    def cut(self) -> bool:
        return bool(self.more) or any(file.cut for file in self.files)


@dataclass(frozen=True)
class ShownDiff:
    """With no `patch`, the file names no changed file, and is shown as text."""

    patch: Patch | None
    whole: Excerpt


def shown_diff(path: Path, output: Output, copy: str) -> ShownDiff | None:
    """None if the archive lacks it. `copy` names it on the site, where it is offered whole."""
    whole = excerpt(path, output, copy, always=True)
    return ShownDiff(read_patch(path), whole) if whole else None


def read_patch(path: Path) -> Patch | None:
    """None if there is no patch, or it names no file."""
    if not is_archived(path) or not path.stat().st_size:
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        headers = ((found.start(), found[1]) for found in HEADER.finditer(data))
        listed = list(islice(headers, FILES + 1))
        more = len(listed[FILES:]) + sum(1 for _ in headers)
        stops = [start for start, _ in listed[1:]] + [len(data)]
        spans = [range(start, stop) for (start, _), stop in zip(listed[:FILES], stops, strict=False)]
        texts = _share_the_page(data, spans)
    names = [path_in(header) for _, header in listed]
    files = [FileExcerpt(name, *texts[span]) for name, span in zip(names, spans, strict=False)]
    return Patch(files, more) if files else None


def _share_the_page(data: mmap.mmap, spans: list[range]) -> dict[range, tuple[str, bool]]:
    """Each file's text, and whether it is cut. What the short ones leave of their share goes to the long ones."""
    texts, size, lines = {}, BYTES, LINES
    for done, span in enumerate(sorted(spans, key=len)):
        waiting = len(spans) - done
        text, _ = texts[span] = ends_of(data, span, size // waiting, lines // waiting)
        size -= min(len(span), size // waiting)
        lines -= min(text.count("\n"), lines // waiting)
    return texts
