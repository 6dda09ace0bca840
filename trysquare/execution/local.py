"""The executor that runs jobs on this machine."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from trysquare.execution import preflight
from trysquare.execution.context import JobContext
from trysquare.execution.executor import Job, OnDemand, Result
from trysquare.execution.preflight import refuse_hidden_test_programs
from trysquare.execution.servers import ServerCheck


class LocalExecutor:
    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._prepared = OnDemand(self._prepare)
        self._servers = ServerCheck(context)
        self._served = OnDemand(self._check_servers)

    @property
    def versions(self) -> dict[str, str]:
        return {name: program.version for name, program in self._context.programs.items()}

    def run(self, job: Job[Result]) -> Result:
        etalon = self._context.workload.etalon_of[job.arm]
        self._prepared.get(etalon)
        self._served.get(etalon)
        return job.run(self._context)

    def release(self, etalon: str) -> None:
        self._context.release(etalon)
        self._prepared.forget(etalon)

    def check(self) -> None:
        preflight.check_isolation(self._context)
        for etalon in self._context.workload.first_batch:
            self._prepared.get(etalon)
        preflight.check_agents(self._context)
        for etalon in self._context.workload.first_batch:
            self._served.get(etalon)

    def check_later_servers(self) -> None:
        """Those that must start, on the etalons that come later, so that no launch is refused halfway."""
        workload = self._context.workload
        for etalon, arms in workload.etalons.items():
            must_start = any(
                arm.key in workload.measured and arm.key in workload.varied_servers for arm in arms
            )
            if must_start and etalon not in workload.first_batch:
                self._prepared.get(etalon)
                self._served.get(etalon)
                self.release(etalon)

    def _check_servers(self, etalon: str) -> None:
        for arm in self._context.workload.etalons[etalon]:
            self._servers.check(arm)

    def _prepare(self, etalon: str) -> None:
        self._context.prepare(etalon)
        refuse_hidden_test_programs(self._context, self._context.workload.etalons[etalon])


@contextmanager
def local_executor(context: JobContext) -> Iterator[LocalExecutor]:
    """Makes the checks that need this machine before it yields, so that a refusal costs nothing."""
    with closing(context):
        executor = LocalExecutor(context)
        executor.check()
        if not context.worker:  # A worker is sent the later etalons only when it needs them.
            executor.check_later_servers()
        yield executor
