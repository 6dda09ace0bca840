"""How many agents a launch runs at once, which follows what its provider allows."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trysquare.events import note

_TICK = 0.2


class Pace:
    """Halves the concurrency at a rate limit, and adds one for each attempt that meets none.

    Only an attempt that began after the last cut can change it, since the others tell of the earlier pace.
    """

    def __init__(self, concurrency: int) -> None:
        self.limit = self._concurrency = concurrency
        self._running: set[str] = set()
        self._since_the_cut: set[str] = set()
        self._queue: deque[str] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def slot(self, run: str, while_held_back: Callable[[], None]) -> Iterator[None]:
        """Waits for the run's turn. Runs go in the order that they came, which keeps the cells interleaved."""
        with self._changed:
            self._queue.append(run)
            try:
                while self._queue[0] != run or len(self._running) >= self.limit:
                    while_held_back()
                    self._changed.wait(_TICK)
            finally:
                self._queue.remove(run)
                self._changed.notify_all()
            self._running.add(run)
            self._since_the_cut.add(run)
        try:
            yield
        finally:
            with self._changed:
                self._running.discard(run)
                self._since_the_cut.discard(run)
                self._changed.notify_all()

    def slow_down(self, run: str) -> None:
        """Takes note that the run's attempt has met a rate limit."""
        with self._changed:
            if run not in self._since_the_cut:
                return
            self._since_the_cut.clear()
            was_at_full_pace = self.limit == self._concurrency
            self.limit = max(1, self.limit // 2)
            if was_at_full_pace:
                note(
                    f"The provider limits the rate. Runs wait for it, and go {self.limit} at a time, or fewer."
                )

    def speed_up(self, run: str) -> None:
        """Takes note that the run's attempt has gone through with no rate limit."""
        with self._changed:
            if run not in self._since_the_cut or self.limit == self._concurrency:
                return
            self.limit += 1
            if self.limit == self._concurrency:
                note(f"The rate limit has passed. Runs go {self.limit} at a time again.")
