"""Jobs, what runs them, and the executor that runs them on this machine."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from typing import ClassVar, Generic, Protocol, TypeVar

from trysquare.execution import preflight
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
        """Returns what stands for its result once its last try was lost."""


class Executor(Protocol):
    """Runs jobs on this machine, or on a cluster. Calls block, and come from many threads."""

    @property
    def versions(self) -> dict[str, str]:
        """The version that each agent runs at there, in the cells that name none."""

    def run(self, job: Job[Result]) -> Result:
        """Refuses, before the job starts, if its etalon's starting points cannot be made."""

    def release(self, etalon: str) -> None:
        """Drops an etalon's starting points. They are made again if another job needs them."""


Value = TypeVar("Value")


class OnDemand(Generic[Value]):
    """Makes each value when it is first asked for, once, however many threads ask."""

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


class LocalExecutor:
    """Runs jobs on this machine, and prepares each etalon when a job first needs it."""

    def __init__(self, context: JobContext) -> None:
        self._context, self._workload = context, context.workload
        self._services, self._servers = preflight.ServicesCheck(context), preflight.ServerCheck(context)
        self._prepared = OnDemand(self._prepare)
        self._servers_checked = OnDemand(self._check_servers)

    @property
    def versions(self) -> dict[str, str]:
        programs = self._context.agents.programs
        return {name: program.version for (name, own), program in programs.items() if not own}

    def run(self, job: Job[Result]) -> Result:
        etalon = self._workload.etalon_of[job.arm]
        self._prepared.get(etalon)
        self._servers_checked.get(etalon)
        return job.run(self._context)

    def release(self, etalon: str) -> None:
        self._context.etalons.release(etalon)
        self._prepared.forget(etalon)

    def check(self) -> None:
        """Refuses if this machine's sandbox or agents, or the first starting points, do not work."""
        workload, machine = self._workload, self._context.machine
        preflight.check_sandbox(workload, machine)
        for etalon in workload.first_batch:
            self._prepared.get(etalon)
        preflight.check_agents(workload, machine, self._context.agents)
        for etalon in workload.first_batch:
            self._servers_checked.get(etalon)

    def check_later_servers(self) -> None:
        """Checks the services and MCP servers that must start on later etalons, so no launch is refused halfway."""
        workload = self._workload
        must_start = workload.measured.intersection(workload.varied_servers)
        for etalon, arms in workload.etalons.items():
            is_due = any(arm.key in must_start or self._services.is_untried(arm) for arm in arms)
            if is_due and etalon not in workload.first_batch:
                self._prepared.get(etalon)
                self._servers_checked.get(etalon)
                self.release(etalon)

    def _check_servers(self, etalon: str) -> None:
        for arm in self._workload.etalons[etalon]:
            self._services.check(arm)
            self._servers.check(arm)

    def _prepare(self, etalon: str) -> None:
        self._context.etalons.prepare(etalon)
        preflight.refuse_hidden_test_programs(self._context, self._workload.etalons[etalon])


@contextmanager
def local_executor(context: JobContext) -> Iterator[LocalExecutor]:
    """Makes the checks that need this machine before it yields, so that a refusal costs nothing."""
    with closing(context):
        executor = LocalExecutor(context)
        executor.check()
        if not context.worker:  # A worker is sent the later etalons only when it needs them.
            executor.check_later_servers()
        yield executor
