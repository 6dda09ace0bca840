"""A launch as `trysquare watch` shows it: redrawn on a terminal, and as the lines that change in a pipe."""

import math
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from trysquare.analysis.standing import Sighting, Standing
from trysquare.archive.live import Live, RunUnderWay
from trysquare.events import Stage
from trysquare.render.terminal import write_line
from trysquare.text import one_line, printable
from trysquare.usage import spend

_FAILURES_SHOWN = 5


def show(sightings: Iterable[Sighting]) -> None:
    (_redraw if sys.stdout.isatty() else _log)(sightings)


def _log(sightings: Iterable[Sighting]) -> None:
    before: list[str] = []
    for sighting in sightings:
        now = [*_lines(sighting, with_ages=False)]
        for line in (line for line in now if line not in before):
            write_line(f"{time.strftime('%H:%M:%S')} {line}", sys.stdout)
        before = now


def _redraw(sightings: Iterable[Sighting]) -> None:
    from rich import live, text

    with live.Live(auto_refresh=False) as screen:
        for sighting in sightings:
            lines = printable("\n".join(_lines(sighting, with_ages=True)))
            screen.update(
                text.Text(lines, no_wrap=sighting.live is not None, overflow="ellipsis"), refresh=True
            )


def _lines(sighting: Sighting, with_ages: bool) -> Iterator[str]:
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
    if failures := standing.failures:
        yield f"failures: {len(failures)}"
    for each in failures[-_FAILURES_SHOWN:]:
        yield f"  {each.run or 'a run'} failed: {one_line(each.detail, 200)}"


def _time_left(seconds: float | None) -> str:
    if seconds is None:
        return "unknown until a run has finished"
    minutes = max(1, math.ceil(seconds / 60))
    return f"about {minutes / 60:.1f} h" if minutes >= 90 else f"about {minutes} min"


def _under_way(live: Live, standing: Standing, with_ages: bool) -> Iterator[str]:
    if standing.blind:
        stages = Counter(run.stage for run in live.under_way)
        yield f"under way: {', '.join(f'{runs} {stage}' for stage, runs in stages.items()) or 'none'}"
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
    if run.stage is Stage.AGENT and live.scheduler:
        return "sent to the cluster"
    return run.last_action or str(run.stage)


def _ending(standing: Standing, was_killed: bool) -> str:
    if standing.complete:
        return "The matrix is finished."
    if was_killed:
        return "The command that measured it was killed, and nothing is measuring it."
    return "Nothing is measuring it."
