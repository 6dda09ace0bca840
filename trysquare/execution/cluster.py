"""Running jobs on a Dask cluster: first the launcher's side, then the worker's.

Each job is pinned to one worker, so that Dask cannot quietly run it again elsewhere.
"""

import io
import tarfile
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, get_worker

from trysquare import __version__
from trysquare.errors import Refusal, Stopped
from trysquare.events import caution, note
from trysquare.execution.context import JobContext
from trysquare.execution.executor import Job, LocalExecutor, OnDemand, Result, local_executor
from trysquare.execution.workload import EXTENSIONS_FOLDER, Checkouts, Workload
from trysquare.process.scratch import job_scratch, launch_scratch
from trysquare.process.supervisor import Supervisor
from trysquare.scenario.config import default_workdir

_CONNECT_SECONDS = 5
_TICK = 0.2


class Parcels:
    """What the launcher sends to workers, which cannot reach the operator's repositories."""

    def __init__(self, scratch: Path, checkouts: Checkouts) -> None:
        self._scratch, self._checkouts = scratch, checkouts
        folder = scratch / EXTENSIONS_FOLDER
        # A local extension borrows its node_modules through a link, which would lead nowhere on a worker.
        self.extensions = pack(folder, follow=list(folder.glob("*/node_modules")))
        self.etalons = OnDemand(self._pack_etalon)

    def _pack_etalon(self, etalon: str) -> bytes:
        with job_scratch(self._scratch) as folder:
            self._checkouts.check_out(etalon, folder / "checkout")
            return pack(folder / "checkout")


def pack(folder: Path, follow: Sequence[Path] = ()) -> bytes:
    """Packs a folder. Links stay links, except those to `follow`."""
    followed = {f"./{link.relative_to(folder)}": link.resolve() for link in follow}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        archive.add(folder, ".", filter=lambda entry: None if entry.name in followed else entry)
        for name, target in followed.items():
            archive.add(target, name)
    return packed.getvalue()


def unpack(parcel: bytes, folder: Path) -> None:
    """Keeps modes and links as they were packed: a worker runs whatever its launcher sends."""
    with tarfile.open(fileobj=io.BytesIO(parcel)) as archive:
        # `extractall` takes no `filter` before Python 3.11.4, and Debian 12 has 3.11.2.
        archive.extraction_filter = lambda entry, _: entry
        archive.extractall(folder)


class Lost(Exception):
    """The job did not come back, or would have been run a second time."""


@dataclass
class _Member:
    """A worker, as the launcher knows it. `free` counts its idle threads."""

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
    """Returns a Dask task's outcome, which can be polled. Cancelling it drops the task.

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
    """Hands jobs to the workers, and follows them as they join and leave."""

    def __init__(self, client: Any, workload: Workload, parcels: Parcels, supervisor: Supervisor) -> None:
        self.versions: dict[str, str] = {}
        self._client, self._workload, self._parcels, self._supervisor = client, workload, parcels, supervisor
        self._members: dict[str, _Member] = {}
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._broken: str | None = None

    def run(self, job: Job[Result]) -> Result:
        for _ in range(job.tries):
            with self._slot() as (address, member), suppress(Lost):
                self._deliver(address, member, self._workload.etalon_of[job.arm])
                result: Result = self._call(address, _worker_run, job)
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
                finished = member.done_with.pop()
                if finished in member.etalons:
                    member.etalons.remove(finished)
                    self._call(address, _worker_release, finished)
            if etalon not in member.etalons:
                self._call(address, _worker_receive, etalon, self._parcels.etalons.get(etalon))
                member.etalons.add(etalon)

    def start(self) -> None:
        """Returns once one worker is ready."""
        # They are packed here, so that a repository's refusal is not taken for the cluster's.
        for etalon in self._workload.first_batch:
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
                    lambda dask_worker: _worker_leave(launch, dask_worker.address),
                    on_error="ignore",
                    callback_timeout=1,
                )

    @contextmanager
    def _slot(self) -> Iterator[tuple[str, _Member]]:
        """Lends a thread on the least busy worker."""
        with self._changed:
            while True:
                free = {address: each for address, each in self._members.items() if each.ready and each.free}
                if free:
                    break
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
        key = f"trysquare-{function.__name__.removeprefix('_worker_')}-{uuid.uuid4().hex}"
        # One closure, so that Dask does not search the arguments for tasks of its own.
        launch = self._supervisor.owner
        return _fetched(self._client.submit(lambda: function(launch, *arguments), key=key, workers=[address]))

    def _call(self, address: str, function: Callable[..., object], *arguments: object) -> Any:
        future = self._submit(address, function, *arguments)
        try:
            while not wait([future], _TICK).done:
                self._supervisor.pause()
                if address not in self._members or self._broken:
                    raise Lost
            return future.result()
        except (KilledWorker, CancelledError, Lost):
            self._supervisor.pause()
        finally:
            future.cancel()
        with self._changed:  # If it is still there, it joins again.
            self._members.pop(address, None)
        raise Lost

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
                    joining = self._members.pop(address).joining
                    if joining:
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
                address, _worker_join, self._workload, self._parcels.extensions, etalons
            )
        else:
            version = found.get(address)
            has = f"trysquare {version}" if isinstance(version, str) else "no working trysquare"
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
        caution(member.refusal)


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


# The rest runs on a worker. Dask calls plain functions, so what outlives a call has to live in the module.
_LAUNCHES: dict[tuple[str, str], "_Launch"] = {}
_CHANGED = threading.Condition()


@dataclass
class _Launch:
    """One launch on one worker, which runs it with its own workdir and credentials."""

    supervisor: Supervisor
    stack: ExitStack
    etalons: dict[str, bytes]
    """Those that were received, and are not unpacked yet."""
    executor: LocalExecutor | None = None
    started: set[object] = field(default_factory=set)
    busy: int = 0

    def check_out(self, etalon: str, path: Path) -> None:
        unpack(self.etalons.pop(etalon), path)


def _worker_join(
    launch: str, workload: Workload, packed_extensions: bytes, etalons: dict[str, bytes]
) -> dict[str, str]:
    """Makes this worker ready for a launch, and gives the versions of its agents."""
    for key, other in list(_LAUNCHES.items()):
        if other.supervisor.stopping.is_set():  # Its launcher has gone.
            _worker_leave(*key)
    worker, stack = get_worker(), ExitStack()
    scratch = stack.enter_context(launch_scratch(default_workdir()))
    state = _LAUNCHES[launch, worker.address] = _Launch(Supervisor(scratch.name), stack, dict(etalons))
    with _working(launch):
        unpack(packed_extensions, scratch / EXTENSIONS_FOLDER)
        workload = _with_validators_in(scratch / "validators", workload)
        context = JobContext(workload, scratch, state.supervisor, state.check_out, str(worker.name))
        state.executor = stack.enter_context(local_executor(context))
        return state.executor.versions


def _worker_receive(launch: str, etalon: str, parcel: bytes) -> None:
    with _working(launch) as state:
        state.etalons[etalon] = parcel


def _worker_run(launch: str, job: Job[Result]) -> Result:
    with _working(launch) as state:
        return _executor(state).run(job)


def _worker_release(launch: str, etalon: str) -> None:
    with _working(launch) as state:
        _executor(state).release(etalon)


def _worker_leave(launch: str, address: str) -> None:
    """Stops the launch's agents at once. Its trees are removed in the background, once its jobs have ended."""
    state = _LAUNCHES.pop((launch, address), None)
    if not state:
        return
    state.supervisor.stop()

    def clear() -> None:
        with _CHANGED:
            _CHANGED.wait_for(lambda: not state.busy)
        state.stack.close()

    threading.Thread(target=clear).start()


def _with_validators_in(folder: Path, workload: Workload) -> Workload:
    validators = {name: replace(each, root=folder / name) for name, each in workload.validators.items()}
    for validator in validators.values():
        for name, blob in validator.files.items():
            blob.write(validator.root / name)
    return replace(workload, validators=validators)


def _executor(state: _Launch) -> LocalExecutor:
    if state.executor is None:
        raise Lost
    return state.executor


@contextmanager
def _working(launch: str) -> Iterator[_Launch]:
    """Runs a task once at most, and stops the launch if the task is dropped: its launcher has gone."""
    worker, done = get_worker(), threading.Event()
    key = worker.get_current_task()
    with _CHANGED:
        state = _LAUNCHES.get((launch, worker.address))
        if state is None or key in state.started:
            raise Lost
        state.started.add(key)
        state.busy += 1

    def watch() -> None:
        while not done.wait(0.5):
            if getattr(worker.state.tasks.get(key), "state", None) in (None, "cancelled"):
                state.supervisor.stop()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield state
    except Stopped:  # It is a KeyboardInterrupt, which would end the worker.
        raise Lost from None
    finally:
        done.set()
        with _CHANGED:
            state.busy -= 1
            _CHANGED.notify_all()
