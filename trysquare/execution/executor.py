"""Jobs, and what runs them."""

from typing import ClassVar, Protocol, TypeVar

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
