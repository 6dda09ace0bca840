"""Watching a launch from elsewhere: the launcher keeps a live file up to date, and a watcher reads it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean

from trysquare import events
from trysquare.analysis.status import Sighting, standing_of, withheld
from trysquare.archive.live import Launcher, Live, RunUnderWay, read_live, remove_live, write_live
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal
from trysquare.events import Stage
from trysquare.scenario.load import Scenario

_WRITE_EVERY = 1.0


@contextmanager
def broadcasting(matrix: Path, scenario: Scenario) -> Iterator[None]:
    """Keeps the live file of a locked matrix. It is written on a thread of its own, so that no run waits for it."""
    live = Live(
        launcher=Launcher.this_process(),
        max_cost=scenario.protocol.max_cost,
        scheduler=bool(scenario.config.scheduler),
    )
    tracker, ended = _Tracker(live), threading.Event()

    def write() -> None:
        with suppress(OSError):  # A full disk is the launch's to report.
            write_live(matrix, tracker.now())

    def keep_writing() -> None:
        while not ended.wait(_WRITE_EVERY):
            write()

    write()
    writer = threading.Thread(target=keep_writing, daemon=True)
    writer.start()
    try:
        with events.listening(tracker):
            yield
    finally:
        ended.set()
        writer.join(_WRITE_EVERY)  # It may be searching a folder that an agent has flooded.
        with suppress(OSError):
            remove_live(matrix)


class _Tracker:
    """Listens to a launch's events, and knows what is under way."""

    def __init__(self, live: Live) -> None:
        self._live = live
        self._blind = False
        self._runs: dict[str, RunUnderWay] = {}
        self._agents: dict[str, Callable[[], str]] = {}
        self._durations: list[float] = []
        self._lock = threading.Lock()

    def __call__(self, event: events.Event) -> None:
        with self._lock:
            match event:
                case events.PassStarted(runs, at_once, blind):
                    self._live, self._blind = self._live.but(waiting=runs, at_once=at_once), blind
                case events.RunStarted(run, name):
                    self._live = self._live.but(waiting=self._live.waiting - 1)
                    shown = "" if self._blind else name
                    self._runs[run] = RunUnderWay(name=shown, stage=Stage.AGENT, since=time.time())
                case events.RunAdvanced(run, stage, attempt):
                    self._runs[run] = self._runs[run].but(stage=stage, attempt=attempt)
                    self._agents.pop(run, None)
                case events.AgentStarted(run, last_action) if not self._blind:
                    self._agents[run] = last_action
                case events.RunEnded(run):
                    self._agents.pop(run, None)
                    ended = self._runs.pop(run)
                    if ended.stage is Stage.SCORING:
                        self._durations.append(time.time() - ended.since)

    def now(self) -> Live:
        with self._lock:
            live, runs, agents = self._live, dict(self._runs), dict(self._agents)
            pace = fmean(self._durations) if self._durations else None
        for run, last_action in agents.items():
            runs[run] = runs[run].but(last_action=last_action())
        return live.but(under_way=[*runs.values()], seconds_a_run=pace)


_PAUSE = 0.5
_TIME_TO_START = 3.0
"""A launch that was started at the same moment as the watcher has not said anything yet."""


def follow(path: Path) -> Iterator[Sighting]:
    """Reports on a matrix until nothing is measuring it. It takes no lock and writes nothing."""
    _let_a_launch_start(path)
    while True:
        started = time.monotonic()
        live = read_live(path)
        if live is None or not live.is_alive:
            matrix = Matrix.read(path)
            yield Sighting(
                standing_of(matrix, None, time.time()), None, was_killed=bool(live), withheld=withheld(matrix)
            )
            return
        yield _sighting(path, live)
        # A large matrix is slow to read, and the agents need the processor more.
        time.sleep(max(_PAUSE, 4 * (time.monotonic() - started)))


def _sighting(path: Path, live: Live) -> Sighting:
    try:
        return Sighting(standing_of(Matrix.read(path), live, time.time()), live)
    except Refusal:  # The launch has not written its ledger yet, or is replacing it.
        return Sighting(None, live)


def _let_a_launch_start(path: Path) -> None:
    deadline = time.monotonic() + _TIME_TO_START
    while time.monotonic() < deadline and not (path / "synthesis.md").exists():
        live = read_live(path)
        if live and live.is_alive:
            return
        time.sleep(_PAUSE / 5)
