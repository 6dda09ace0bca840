"""Events as lines in a terminal. Whatever they hold stays text."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

from trysquare import events
from trysquare.text import count, first_few, one_line, printable
from trysquare.usage import Usage, spend

if TYPE_CHECKING:
    from trysquare.archive.records import Row
    from trysquare.scenario.task import Task

_LOCK = threading.Lock()


def say(text: str, error: bool = False) -> None:
    # A terminal that has gone away must not cost a run.
    with _LOCK, suppress(OSError):
        write_line(text, sys.stderr if error else sys.stdout)


def write_line(text: str, stream: TextIO) -> None:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


class Terminal:
    """The listener of the command line and of doit."""

    def __init__(self) -> None:
        self._bar: _Bar | None = None

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Note(text):
                say(text)
            case events.Caution(text):
                say(f"! {text}")
            case events.Problem(text):
                say(text, error=True)
            case events.WorkStarted(steps) if steps and sys.stdout.isatty():
                self._bar = _Bar(steps)
            case events.StepDone(spent) if self._bar:
                self._bar.advance(spent)
            case events.WorkEnded() if self._bar:
                self._bar.close()
                self._bar = None


TERMINAL = Terminal()


class _Bar:
    """A progress bar that stays under the lines that are said."""

    def __init__(self, steps: int) -> None:
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        text = TextColumn("{task.completed:.0f} done, {task.remaining:.0f} left{task.fields[spent]}")
        self._progress = Progress(BarColumn(), text, TimeElapsedColumn(), transient=True)
        self._task = self._progress.add_task("", total=steps, spent="")
        self._progress.start()

    def advance(self, spent: Usage) -> None:
        self._progress.update(self._task, advance=1, spent=f", {spend(spent)}" if spent else "")

    def close(self) -> None:
        with suppress(OSError):
            self._progress.stop()


def check_lines(task: "Task") -> Iterator[str]:
    """Says what a task's check has found."""
    if not (check := task.check):
        return
    label = "check" if task.name is None else f"check of {task.name}"
    showing = f", {len(check.show_the_fix)} showing the fix" if task.solution else ""
    yield f"{label}: {count(len(check.required), 'required test')}{showing}"
    if check.unsteady:
        yield f"! {label}: {_left_out(check.unsteady, 'unsteady test')}"
    if check.failing_hidden:
        yield (
            f"! {label}: {_left_out(check.failing_hidden, 'hidden test')}. The solution itself fails there, so "
            "part of a fix may count as solved. See that `setup` installs each package from the run's own tree."
        )
    if check.skipped_hidden:
        yield f"! {label}: {_left_out(check.skipped_hidden, 'hidden test')}. The runner skips them on the solution."
    if check.solution_only:
        yield f"{label}: {_left_out(check.solution_only, 'test')}. Only the solution's own code has them."
    for path in check.may_be_code:
        yield (
            f"! {label}: {path} may hold part of the fix, but is protected, so every run is given the solution's "
            f'version. If it is code, exempt it: protected = ["{{default}}", "!{path}"]'
        )
    if task.hidden and not check.hidden:
        yield f"! {label}: the starting commit already holds the hidden files as they are, so the agent sees them."


def _left_out(tests: Sequence[str], noun: str) -> str:
    return f"{count(len(tests), noun)} left out: {first_few([one_line(test, 200) for test in tests])}"


def run_line(row: "Row", blind: bool) -> str:
    """With no score: watching them come in invites stopping when they look right.

    A blind run is not named at all, since its place in the order tells its cell.
    """
    name = "a run" if blind else row.name_with(row.id)
    ended_early = row.ended == "timeout" or (row.is_result and row.ended != "finished")
    ending = f" ({row.ended})" if ended_early else ""
    detail = f": {row.detail}" if row.detail else ""
    return f"{name}: {row.state}{ending}, {row.duration:.0f} s, {spend(row.usage)}{detail}"
