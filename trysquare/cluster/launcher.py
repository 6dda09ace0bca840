"""Handing jobs to workers. Each is pinned to one, so that Dask cannot quietly run it again elsewhere."""

import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, InvalidStateError, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker

from trysquare import __version__
from trysquare.archive import layout
from trysquare.archive.records import Try
from trysquare.cluster import worker
from trysquare.console import say
from trysquare.errors import Refusal
from trysquare.jobs.attempt import session_name
from trysquare.jobs.kit import Attempt, AttemptJob, Kit, ScoreJob
from trysquare.process.supervisor import Supervisor
from trysquare.scoring.answer import Answer

_CONNECT_SECONDS = 5
_TICK = 0.2
_SCORING_TRIES = 3


@dataclass
class _Member:
    name: str
    free: int
    joining: Future[dict[str, str]] | None = None
    refusal: str | None = None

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


class Cluster:
    def __init__(self, client: Any, kit: Kit, supplies: bytes, supervisor: Supervisor) -> None:
        self.versions: dict[str, str] = {}
        self._client, self._kit, self._supplies, self._supervisor = client, kit, supplies, supervisor
        self._members: dict[str, _Member] = {}
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._broken: str | None = None

    def attempt(self, job: AttemptJob) -> Attempt:
        """An attempt that was lost with its worker counts as one, and produced nothing."""
        with self._slot() as (address, member):
            try:
                done: Attempt = self._call(address, worker.attempt, job)
            except worker.Lost:
                lost = Try(
                    session=session_name(), ended="harness_error", detail=f"the worker {member.name} was lost"
                )
                done = Attempt(lost, {f"{layout.SESSIONS}/{lost.session}": b""})
            return replace(done, record=done.record.but(worker=member.name))

    def score(self, job: ScoreJob) -> dict[str, Answer]:
        for _ in range(_SCORING_TRIES):
            with self._slot() as (address, _), suppress(worker.Lost):
                answers: dict[str, Answer] = self._call(address, worker.score, job)
                return answers
        return {name: Answer(failure="every worker that ran it was lost") for name in job.validators}

    def start(self) -> None:
        """Returns once one worker is ready."""
        threading.Thread(target=self._keep_roll, daemon=True).start()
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

    def _call(self, address: str, function: Callable[..., object], job: object) -> Any:
        future = self._submit(address, function, job)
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

    def _keep_roll(self) -> None:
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
                say("Waiting for a worker to join the cluster.")
            waiting = not present
            self._closed.wait(_TICK)

    def _invite(self, address: str, name: str, threads: int) -> None:
        member = _Member(name, threads)
        # A lambda travels whole, so it runs even where trysquare is missing or is another version.
        found = self._client.run(
            lambda: __import__("trysquare").__version__, workers=[address], on_error="return"
        )
        if found.get(address) == __version__:
            member.joining = self._submit(address, worker.join, self._kit, self._supplies)
        else:
            has = (
                f"trysquare {found[address]}"
                if isinstance(found.get(address), str)
                else "no working trysquare"
            )
            self._refuse(member, f"it has {has}, and the launcher has {__version__}")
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
        return say(f"The worker {member.name} joined.")

    def _refuse(self, member: _Member, why: str) -> None:
        member.refusal = f"the worker {member.name} is refused: {why}"
        say(f"! {member.refusal}")


@contextmanager
def cluster(address: str, kit: Kit, home: Path, supervisor: Supervisor) -> Iterator[Cluster]:
    try:
        client: Any = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Refusal(
            f"no Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`, "
            "or remove [cluster] from the config."
        ) from None
    place = Cluster(client, kit, worker.pack(home / "supplies"), supervisor)
    try:
        place.start()
        yield place
    finally:
        place.close()
        with suppress(OSError):
            client.close(timeout=1)
