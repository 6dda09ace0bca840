"""The watcher's side. It reads files, takes no lock and writes nothing."""

import time
from collections.abc import Iterator
from pathlib import Path

from trysquare.analysis.standing import Sighting, standing_of
from trysquare.analysis.withheld import withheld
from trysquare.archive.live import Live, read_live
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal

_PAUSE = 0.5
_TIME_TO_START = 3.0
"""A launch that was started at the same moment as the watcher has not said anything yet."""


def follow(path: Path) -> Iterator[Sighting]:
    """The last sighting is the first in which nothing is measuring the matrix."""
    _let_a_launch_start(path)
    while True:
        started = time.monotonic()
        live = read_live(path)
        if live is None or not live.is_alive:
            matrix = Matrix.read(path)
            yield Sighting(standing_of(matrix, None), None, was_killed=bool(live), withheld=withheld(matrix))
            return
        yield _sighting(path, live)
        # A large matrix is slow to read, and the agents need the processor more.
        time.sleep(max(_PAUSE, 4 * (time.monotonic() - started)))


def _sighting(path: Path, live: Live) -> Sighting:
    try:
        return Sighting(standing_of(Matrix.read(path), live), live)
    except Refusal:  # The launch has not written its ledger yet, or is replacing it.
        return Sighting(None, live)


def _let_a_launch_start(path: Path) -> None:
    deadline = time.monotonic() + _TIME_TO_START
    while time.monotonic() < deadline and not (path / "synthesis.md").exists():
        if (live := read_live(path)) and live.is_alive:
            return
        time.sleep(_PAUSE / 5)
