"""Handing jobs to workers. Each is pinned to one, so that Dask cannot quietly run it again elsewhere."""

import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, InvalidStateError, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from distributed import Client, KilledWorker

from trysquare import __version__
from trysquare.errors import Refusal
from trysquare.events import caution, note
from trysquare.execution import worker
from trysquare.execution.executor import Job, Result
from trysquare.execution.worker import Parcels
from trysquare.execution.workload import Workload
from trysquare.process.supervisor import Supervisor

_CONNECT_SECONDS = 5
_TICK = 0.2


@dataclass
class _Member:
    name: str
    free: int
    joining: Future[dict[str, str]] | None = None
    refusal: str | None = None
    etalons: set[str] = field(default_factory=set)
    """Those that it holds."""
    done_with: set[str] = field(default_factory=set)
    delivering: threading.Lock = field(default_factory=threading.Lock)

    @property
    def ready(self) -> bool:
        return not (self.joining or self.refusal)


def _fetched(task: Any) -> Future[Any]:
    """A Dask task's outcome, which can be polled. Cancelling it drops the task.

    Dask fetches several results in one request, and a timeout on one of them would cancel it for all.
    """
    outcome = Future[Any]()
    outcome.add_done_callback(lambda _: task.release())

    def fetch() -> None:
        with suppress(InvalidStateError):  # It was cancelled meanwhile.
            try:
                outcome.set_result(task.result())
            except BaseException as error:  # noqa: BLE001 (raised in the thread that waits for it)
                outcome.set_exception(error)

    threading.Thread(target=fetch, daemon=True).start()
    return outcome


class DaskExecutor:
    def __init__(self, client: Any, workload: Workload, parcels: Parcels, supervisor: Supervisor) -> None:
        self.versions: dict[str, str] = {}
        self._client, self._workload, self._parcels, self._supervisor = client, workload, parcels, supervisor
        self._members: dict[str, _Member] = {}
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._broken: str | None = None

    def run(self, job: Job[Result]) -> Result:
        for _ in range(job.tries):
            with self._slot() as (address, member), suppress(worker.Lost):
                self._deliver(address, member, self._workload.etalon_of[job.arm])
                result: Result = self._call(address, worker.run, job)
                return result
        return job.lost(member.name)

    def release(self, etalon: str) -> None:
        """A busy worker drops it when it next has a free thread."""
        self._parcels.etalons.forget(etalon)
        with self._changed:
            for member in self._members.values():
                member.done_with.add(etalon)

    def _deliver(self, address: str, member: _Member, etalon: str) -> None:
        """Has a worker drop the etalons that are done with, and sends it this one if it lacks it."""
        with member.delivering:
            while member.done_with:
                if (finished := member.done_with.pop()) in member.etalons:
                    member.etalons.remove(finished)
                    self._call(address, worker.release, finished)
            if etalon not in member.etalons:
                self._call(address, worker.receive, etalon, self._parcels.etalons.get(etalon))
                member.etalons.add(etalon)

    def start(self) -> None:
        """Returns once one worker is ready."""
        for (
            etalon
        ) in self._workload.first_batch:  # Here, a repository's refusal is not taken for the cluster's.
            self._parcels.etalons.get(etalon)
        threading.Thread(target=self._follow_the_workers, daemon=True).start()
        with self._slot():
            pass

    def close(self) -> None:
        self._closed.set()
        launch = self._supervisor.owner
        with suppress(OSError, RuntimeError, CancelledError):
            if self._client.status == "running" and not self._broken:
                self._client.run(
                    lambda dask_worker: worker.leave(launch, dask_worker.address),
                    on_error="ignore",
                    callback_timeout=1,
                )

    @contextmanager
    def _slot(self) -> Iterator[tuple[str, _Member]]:
        """A thread on the least busy worker."""
        with self._changed:
            while not (free := {a: m for a, m in self._members.items() if m.ready and m.free}):
                refusals = [member.refusal for member in self._members.values()]
                if self._broken or (refusals and all(refusals)):
                    raise Refusal(self._broken or f"no worker can be used: {refusals[0]}")
                self._changed.wait(_TICK)
                self._supervisor.pause()
            address, member = max(free.items(), key=lambda item: item[1].free)
            member.free -= 1
        try:
            yield address, member
        finally:
            with self._changed:
                member.free += 1
                self._changed.notify()

    def _submit(self, address: str, function: Callable[..., object], *arguments: object) -> Future[Any]:
        key = f"trysquare-{function.__name__}-{uuid.uuid4().hex}"
        # One closure, so that Dask does not search the arguments for tasks of its own.
        launch = self._supervisor.owner
        return _fetched(self._client.submit(lambda: function(launch, *arguments), key=key, workers=[address]))

    def _call(self, address: str, function: Callable[..., object], *arguments: object) -> Any:
        future = self._submit(address, function, *arguments)
        try:
            while not wait([future], _TICK).done:
                self._supervisor.pause()
                if address not in self._members or self._broken:
                    raise worker.Lost
            return future.result()
        except (KilledWorker, CancelledError, worker.Lost):
            self._supervisor.pause()
        finally:
            future.cancel()
        with self._changed:  # If it is still there, it joins again.
            self._members.pop(address, None)
        raise worker.Lost

    def _follow_the_workers(self) -> None:
        waiting = False
        while not self._closed.is_set():
            try:
                present = self._client.run_on_scheduler(
                    lambda dask_scheduler: {
                        a: (str(w.name), w.nthreads) for a, w in dask_scheduler.workers.items()
                    }
                )
                for address in present.keys() - self._members.keys():
                    self._invite(address, *present[address])
            except Exception as error:  # noqa: BLE001 (whatever it is, the launch must hear of it and not wait)
                self._broken = f"the cluster's scheduler no longer answers: {error!r}"
                return
            with self._changed:
                for address in self._members.keys() - present.keys():
                    if joining := self._members.pop(address).joining:
                        joining.cancel()
                for member in self._members.values():
                    if member.joining and member.joining.done():
                        self._admit(member, member.joining)
                self._changed.notify_all()
            if not present and not waiting:
                note("Waiting for a worker to join the cluster.")
            waiting = not present
            self._closed.wait(_TICK)

    def _invite(self, address: str, name: str, threads: int) -> None:
        member = _Member(name, threads)
        # A lambda travels whole, so it runs even where trysquare is missing or is another version.
        found = self._client.run(
            lambda: __import__("trysquare").__version__, workers=[address], on_error="return"
        )
        if found.get(address) == __version__:
            etalons = {each: self._parcels.etalons.get(each) for each in self._workload.first_batch}
            member.etalons.update(etalons)
            member.joining = self._submit(
                address, worker.join, self._workload, self._parcels.extensions, etalons
            )
        else:
            has = (
                f"trysquare {found[address]}"
                if isinstance(found.get(address), str)
                else "no working trysquare"
            )
            self._refuse(member, f"it has {has}, and this machine has {__version__}")
        with self._changed:
            self._members[address] = member

    def _admit(self, member: _Member, joining: Future[dict[str, str]]) -> None:
        member.joining = None
        try:
            versions = joining.result()
        except Exception as error:  # noqa: BLE001 (any failure on that machine refuses that machine alone)
            return self._refuse(member, str(error) if isinstance(error, Refusal) else repr(error))
        for agent, version in versions.items():
            if self.versions.setdefault(agent, version) != version:
                return self._refuse(
                    member, f"it has {agent} {version}, and this matrix runs {self.versions[agent]}"
                )
        return note(f"The worker {member.name} joined.")

    def _refuse(self, member: _Member, why: str) -> None:
        member.refusal = f"the worker {member.name} is refused: {why}"
        caution(f"{member.refusal}")


@contextmanager
def dask_executor(
    address: str, workload: Workload, parcels: Parcels, supervisor: Supervisor
) -> Iterator[DaskExecutor]:
    try:
        client: Any = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Refusal(
            f"no Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`, "
            "or remove [cluster] from the config."
        ) from None
    executor = DaskExecutor(client, workload, parcels, supervisor)
    try:
        executor.start()
        yield executor
    finally:
        executor.close()
        with suppress(OSError):
            client.close(timeout=1)
