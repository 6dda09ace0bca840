"""What the user reads while a command works. Whatever it is given stays text."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from trysquare.text import printable
from trysquare.usage import Usage

Advance = Callable[[Usage], None]
_LOCK = threading.Lock()


def say(text: str, error: bool = False) -> None:
    stream = sys.stderr if error else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    # A terminal that has gone away must not cost a run.
    with _LOCK, suppress(OSError):
        print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def spend(usage: Usage) -> str:
    tokens = f"{usage.tokens:,} tokens".replace(",", " ")
    return f"{tokens}, ${usage.cost:.{2 if usage.cost >= 0.1 else 6}f}" if usage.cost else tokens


@contextmanager
def progress(total: int, wanted: bool) -> Iterator[Advance]:
    """A bar under the lines that are said, on a terminal. Each call counts one run and shows the spend."""
    if not (wanted and total and sys.stdout.isatty()):
        yield lambda spent: None
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    text = TextColumn("{task.completed:.0f} done, {task.remaining:.0f} left{task.fields[spent]}")
    bar = Progress(BarColumn(), text, TimeElapsedColumn(), transient=True)
    task = bar.add_task("", total=total, spent="")
    bar.start()
    try:
        yield lambda spent: bar.update(task, advance=1, spent=f", {spend(spent)}" if spent else "")
    finally:
        with suppress(OSError):
            bar.stop()
