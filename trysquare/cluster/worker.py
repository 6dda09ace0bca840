"""What runs on a worker: a workshop for each launch, with the worker's own workdir and credentials."""

import io
import tarfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from distributed import get_worker

from trysquare.console import say
from trysquare.errors import Stopped
from trysquare.jobs.kit import Attempt, AttemptJob, Kit, ScoreJob
from trysquare.jobs.workshop import Workshop, workshop
from trysquare.process.scratch import scratch
from trysquare.process.supervisor import Supervisor
from trysquare.scenario.config import default_workdir
from trysquare.scoring.answer import Answer


class Lost(Exception):
    """The job did not come back, or would have been run a second time."""


@dataclass
class _Launch:
    supervisor: Supervisor
    stack: ExitStack
    shop: Workshop | None = None
    started: set[object] = field(default_factory=set)
    busy: int = 0


# Dask calls plain functions, so what outlives a call has to live in the module.
_LAUNCHES: dict[tuple[str, str], _Launch] = {}
_CHANGED = threading.Condition()


def pack(supplies: Path) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        # A local extension borrows its node_modules through a link, which would lead nowhere on a worker.
        links = {f"supplies/{p.relative_to(supplies)}": p for p in supplies.glob("extensions/*/node_modules")}
        archive.add(supplies, "supplies", filter=lambda entry: None if entry.name in links else entry)
        for name, path in links.items():
            archive.add(path.resolve(), name)
    return packed.getvalue()


def unpack(supplies: bytes, home: Path) -> None:
    """Keeps modes and links as they were packed: a worker runs whatever its launcher sends."""
    with tarfile.open(fileobj=io.BytesIO(supplies)) as archive:
        # `extractall` takes no `filter` before Python 3.11.4, and Debian 12 has 3.11.2.
        archive.extraction_filter = lambda entry, _: entry
        archive.extractall(home)


def join(launch: str, kit: Kit, supplies: bytes) -> dict[str, str]:
    """Makes this worker ready for a launch, and gives the versions of its agents."""
    for abandoned in [key for key, each in _LAUNCHES.items() if each.supervisor.stopping.is_set()]:
        leave(*abandoned)
    stack = ExitStack()
    home = stack.enter_context(scratch(default_workdir()))
    state = _LAUNCHES[launch, get_worker().address] = _Launch(Supervisor(home.name), stack)
    with _working(launch):
        unpack(supplies, home)
        validators = {
            name: replace(each, root=home / "validators" / name) for name, each in kit.validators.items()
        }
        for validator in validators.values():
            for name, blob in validator.files.items():
                blob.write(validator.root / name)
        state.shop = stack.enter_context(
            workshop(replace(kit, validators=validators), home, state.supervisor, say)
        )
        return state.shop.versions


def attempt(launch: str, job: AttemptJob) -> Attempt:
    with _working(launch) as state:
        return _shop(state).attempt(job)


def score(launch: str, job: ScoreJob) -> dict[str, Answer]:
    with _working(launch) as state:
        return _shop(state).score(job)


def leave(launch: str, address: str) -> None:
    """Stops the launch's agents at once. Its trees are removed in the background, once its jobs have ended."""
    if state := _LAUNCHES.pop((launch, address), None):
        state.supervisor.stop()

        def clear() -> None:
            with _CHANGED:
                _CHANGED.wait_for(lambda: not state.busy)
            state.stack.close()

        threading.Thread(target=clear).start()


def _shop(state: _Launch) -> Workshop:
    if state.shop is None:
        raise Lost
    return state.shop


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
