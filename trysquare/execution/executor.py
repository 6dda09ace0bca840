"""Jobs, and what runs them."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import ClassVar, Generic, Protocol, TypeVar

from trysquare.execution.context import JobContext

Result = TypeVar("Result", covariant=True)


class Job(Protocol[Result]):
    """A frozen value that can travel to a worker. It returns its files, and never writes the archive."""

    tries: ClassVar[int]
    """On how many workers it may be started, when they are lost with it."""

    @property
    def arm(self) -> str:
        """The key of the arm whose starting point it needs."""

    def run(self, context: JobContext) -> Result: ...

    def lost(self, worker: str) -> Result:
        """What stands for its result once its last try was lost."""


class Executor(Protocol):
    """Runs jobs on this machine, or on a cluster. Calls block, and come from many threads."""

    @property
    def versions(self) -> dict[str, str]:
        """The version of each agent that runs there."""

    def run(self, job: Job[Result]) -> Result:
        """Refuses, before the job starts, if its etalon's starting points cannot be made."""

    def release(self, etalon: str) -> None:
        """Drops an etalon's starting points. They are made again if another job needs them."""


# MERGED Values that are made when first asked for, once, however many threads ask.


Value = TypeVar("Value")


class OnDemand(Generic[Value]):
    def __init__(self, make: Callable[[str], Value]) -> None:
        self._make = make
        self._made: dict[str, Future[Value]] = {}
        self._lock = threading.Lock()

    def get(self, key: str) -> Value:
        """A failure is remembered too, so that each thread does not repeat it."""
        with self._lock:
            is_first = key not in self._made
            made = self._made.setdefault(key, Future())
        if is_first:
            try:
                made.set_result(self._make(key))
            except BaseException as error:  # noqa: BLE001 (raised below, in every thread that asks)
                made.set_exception(error)
        return made.result()

    def forget(self, key: str) -> None:
        with self._lock:
            self._made.pop(key, None)
