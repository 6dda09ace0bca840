"""What runs on a worker: a local executor for each launch, with the worker's own workdir and credentials."""

import io
import tarfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from distributed import get_worker

from trysquare.errors import Stopped
from trysquare.execution.context import JobContext
from trysquare.execution.executor import Job, LocalExecutor, OnDemand, Result, local_executor
from trysquare.execution.workload import EXTENSIONS_FOLDER, Checkouts, Workload
from trysquare.process.scratch import job_scratch, launch_scratch
from trysquare.process.supervisor import Supervisor
from trysquare.scenario.config import default_workdir

# MERGED What the launcher sends to workers, which cannot reach the operator's repositories.


class Parcels:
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
    """Links stay links, except those to `follow`."""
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
class _Launch:
    supervisor: Supervisor
    stack: ExitStack
    etalons: dict[str, bytes]
    """Those that were received, and are not unpacked yet."""
    executor: LocalExecutor | None = None
    started: set[object] = field(default_factory=set)
    busy: int = 0

    def check_out(self, etalon: str, path: Path) -> None:
        unpack(self.etalons.pop(etalon), path)


# Dask calls plain functions, so what outlives a call has to live in the module.
_LAUNCHES: dict[tuple[str, str], _Launch] = {}
_CHANGED = threading.Condition()


def join(
    launch: str, workload: Workload, packed_extensions: bytes, etalons: dict[str, bytes]
) -> dict[str, str]:
    """Makes this worker ready for a launch, and gives the versions of its agents."""
    for abandoned in [key for key, each in _LAUNCHES.items() if each.supervisor.stopping.is_set()]:
        leave(*abandoned)
    worker, stack = get_worker(), ExitStack()
    scratch = stack.enter_context(launch_scratch(default_workdir()))
    state = _LAUNCHES[launch, worker.address] = _Launch(Supervisor(scratch.name), stack, dict(etalons))
    with _working(launch):
        unpack(packed_extensions, scratch / EXTENSIONS_FOLDER)
        workload = _with_validators_in(scratch / "validators", workload)
        context = JobContext(workload, scratch, state.supervisor, state.check_out, str(worker.name))
        state.executor = stack.enter_context(local_executor(context))
        return state.executor.versions


def receive(launch: str, etalon: str, parcel: bytes) -> None:
    with _working(launch) as state:
        state.etalons[etalon] = parcel


def run(launch: str, job: Job[Result]) -> Result:
    with _working(launch) as state:
        return _executor(state).run(job)


def release(launch: str, etalon: str) -> None:
    with _working(launch) as state:
        _executor(state).release(etalon)


def leave(launch: str, address: str) -> None:
    """Stops the launch's agents at once. Its trees are removed in the background, once its jobs have ended."""
    if state := _LAUNCHES.pop((launch, address), None):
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
