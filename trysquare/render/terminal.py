"""What a terminal shows of a command: its events as lines, how it ended, and a launch's state for `watch`.

Whatever they hold stays text. Every command loads this module, so it imports the archive only for types.
"""

from __future__ import annotations

import errno
import math
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

from trysquare import events
from trysquare.errors import Refusal, Stopped
from trysquare.process.supervisor import on_signals
from trysquare.text import count, first_few, one_line, printable
from trysquare.usage import Usage, spend

if TYPE_CHECKING:
    from trysquare.analysis.status import Sighting, Standing
    from trysquare.archive.live import Live, RunUnderWay
    from trysquare.archive.records import Row
    from trysquare.scenario.task import Task

_FAILURES_SHOWN = 5
_LOCK = threading.Lock()


def say(text: str, error: bool = False) -> None:
    # A terminal that has gone away must not cost a run.
    with _LOCK, suppress(OSError):
        _write_line(text, sys.stderr if error else sys.stdout)


def _write_line(text: str, stream: TextIO) -> None:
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


def status_of(work: Callable[[], object]) -> int:
    """Does the work with the terminal listening. Gives 0, or 1 after a refusal, or 128 plus a stop's signal."""
    try:
        with events.listening(TERMINAL), on_signals(_stop):
            work()
    except Refusal as refusal:
        say(str(refusal), error=True)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = " What was written is whole. Free some room, then resume." if full else ""
        say(f"{error.filename or 'trysquare'}: {error.strerror or error}.{advice}", error=True)
    except KeyboardInterrupt as stop:
        say("Stopped. Every run that finished is kept; a resume goes on from there.", error=True)
        return 128 + (stop.signal if isinstance(stop, Stopped) else 2)
    else:
        return 0
    return 1


def _stop(signal: int) -> None:
    raise Stopped(signal)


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


def check_lines(task: Task) -> Iterator[str]:
    """Says what a task's check has found."""
    check = task.check
    if not check:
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
    names = [one_line(test, 200) for test in tests]
    return f"{count(len(tests), noun)} left out: {first_few(names)}"


def run_line(row: Row, blind: bool) -> str:
    """Says how a run ended. It gives no score: watching them come in invites stopping when they look right.

    A blind run is not named at all, since its place in the order tells its cell.
    """
    name = "a run" if blind else row.name_with(row.id)
    ended_early = row.ended == "timeout" or (row.is_result and row.ended != "finished")
    ending = f" ({row.ended})" if ended_early else ""
    detail = f": {row.detail}" if row.detail else ""
    return f"{name}: {row.state}{ending}, {row.duration:.0f} s, {spend(row.usage)}{detail}"


def show_launch(sightings: Iterable[Sighting]) -> None:
    """Shows a launch as it goes: redrawn on a terminal, and as the lines that change in a pipe."""
    if sys.stdout.isatty():
        _redraw(sightings)
    else:
        _log(sightings)


def _log(sightings: Iterable[Sighting]) -> None:
    before: list[str] = []
    for sighting in sightings:
        now = list(_launch_lines(sighting, with_ages=False))
        for line in now:
            if line not in before:
                _write_line(f"{time.strftime('%H:%M:%S')} {line}", sys.stdout)
        before = now


def _redraw(sightings: Iterable[Sighting]) -> None:
    from rich import live, text

    with live.Live(auto_refresh=False) as screen:
        for sighting in sightings:
            lines = printable("\n".join(_launch_lines(sighting, with_ages=True)))
            screen.update(
                text.Text(lines, no_wrap=sighting.live is not None, overflow="ellipsis"), refresh=True
            )


def _launch_lines(sighting: Sighting, with_ages: bool) -> Iterator[str]:
    standing, live = sighting.standing, sighting.live
    if standing:
        for cell, tally in standing.cells.items():
            yield f"{cell}: {tally.done} done, {tally.to_do} to do"
        yield _spent(standing, live)
        yield from _failures(standing)
    if live and standing and live.at_once:
        yield f"time left: {_time_left(standing.seconds_left)}"
        yield from _under_way(live, standing, with_ages)
    elif live:
        yield "The runs are being prepared, or earlier ones scored again."
    elif standing:
        yield _ending(standing, sighting.was_killed)
        yield from (sighting.withheld or "").splitlines()


def _spent(standing: Standing, live: Live | None) -> str:
    budget = f"; max_cost is ${live.max_cost:g}" if live and live.max_cost else ""
    return f"spent on the attempts that have ended: {spend(standing.spent)}{budget}"


def _failures(standing: Standing) -> Iterator[str]:
    if standing.failures:
        yield f"failures: {len(standing.failures)}"
    for each in standing.failures[-_FAILURES_SHOWN:]:
        yield f"  {each.run or 'a run'} failed: {one_line(each.detail, 200)}"


def _time_left(seconds: float | None) -> str:
    if seconds is None:
        return "unknown until a run has finished"
    minutes = max(1, math.ceil(seconds / 60))
    return f"about {minutes / 60:.1f} h" if minutes >= 90 else f"about {minutes} min"


def _under_way(live: Live, standing: Standing, with_ages: bool) -> Iterator[str]:
    if standing.blind:
        stages = Counter(run.stage for run in live.under_way)
        by_stage = ", ".join(f"{runs} {stage}" for stage, runs in stages.items())
        yield f"under way: {by_stage or 'none'}"
        yield "A person will score these runs blind, so their cells and what they do are not shown."
        return
    yield f"under way: {len(live.under_way)}"
    for run in live.under_way:
        age = f", {max(0, time.time() - run.since):.0f} s" if with_ages else ""
        attempt = f", attempt {run.attempt}" if run.attempt > 1 else ""
        yield f"  {run.name}{attempt}{age}: {_doing(run, live)}"
    if live.scheduler:
        yield "What an agent does on a Dask worker cannot be seen from here, nor whether a worker has taken its run."


def _doing(run: RunUnderWay, live: Live) -> str:
    if run.stage is events.Stage.AGENT and live.scheduler:
        return "sent to the cluster"
    return run.last_action or str(run.stage)


def _ending(standing: Standing, was_killed: bool) -> str:
    if standing.complete:
        return "The matrix is finished."
    if was_killed:
        return "The command that measured it was killed, and nothing is measuring it."
    return "Nothing is measuring it."
