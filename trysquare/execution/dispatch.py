"""Opening the executor that a config asks for, and working through runs on it."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Protocol

from trysquare.errors import Refusal, Stopped
from trysquare.execution.context import JobContext
from trysquare.execution.executor import Executor, local_executor
from trysquare.execution.workload import ETALONS_AT_ONCE, Checkouts, Workload, gather_extensions
from trysquare.process.scratch import launch_scratch
from trysquare.process.supervisor import Supervisor, on_signals
from trysquare.scenario.config import Config
from trysquare.workspace.trees import SpareSetUps

_TICK = 0.2


class RunQueue(Protocol):
    """What a dispatcher asks for its work, from several threads. A launch's schedule is one."""

    def next_run(self) -> str | None:
        """Gives the run to start now, or None if there is no more. It may wait until it can tell."""

    def finish(self, run: str) -> str | None:
        """Hears that a run has ended, and gives its etalon if that can now be dropped."""

    def dropped(self, etalon: str) -> None:
        """Hears that an etalon is gone, so that a run may have it made again. Most queues need not."""
        return

    def close(self) -> None:
        """Hears that a thread takes no more runs. No other may go on waiting for one."""
        return


class BatchQueue(RunQueue):
    """Hands out runs in batches of etalons, so that few are checked out at once. A batch keeps the order given."""

    def __init__(self, etalon_of: Mapping[str, str]) -> None:
        self._etalon_of = etalon_of
        self._unfinished = Counter(etalon_of.values())
        batch_of = {etalon: place // ETALONS_AT_ONCE for place, etalon in enumerate(self._unfinished)}
        self._waiting = iter(sorted(etalon_of, key=lambda run: batch_of[etalon_of[run]]))
        self._lock = threading.Lock()

    def next_run(self) -> str | None:
        with self._lock:
            return next(self._waiting, None)

    def finish(self, run: str) -> str | None:
        """Gives the run's etalon if no other run needs it, unless it is one of the last few."""
        etalon = self._etalon_of[run]
        with self._lock:
            self._unfinished[etalon] -= 1
            # The last batch stays, for the work that follows: another pass, or runs after a re-scoring.
            if self._unfinished[etalon] or len(self._unfinished) <= ETALONS_AT_ONCE:
                return None
            del self._unfinished[etalon]
            return etalon


@dataclass(frozen=True)
class Dispatcher:
    """An executor, with the means to keep it busy and to stop it."""

    workload: Workload
    executor: Executor
    supervisor: Supervisor
    checkouts: Checkouts

    def work(self, arms: Mapping[str, str], handle: Callable[[str], None], at_once: int) -> None:
        """Works through a fixed list of runs. `arms` gives each run's arm."""
        queue = BatchQueue({run: self.workload.etalon_of[arm] for run, arm in arms.items()})
        self.work_from(queue, handle, min(at_once, len(arms)))

    def work_from(
        self,
        queue: RunQueue,
        handle: Callable[[str], None],
        at_once: int,
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        """Calls `handle` on each run that the queue hands out, from `at_once` threads.

        `tick` is called a few times a second. After a signal or an error no other run starts. A signal also ends
        those that are under way.
        """
        errors: list[BaseException] = []

        def loop() -> None:
            try:
                while True:
                    run = queue.next_run()
                    if not run or errors or self.supervisor.stopping.is_set():
                        break
                    handle(run)
                    done_with = queue.finish(run)
                    if done_with:
                        self.executor.release(done_with)
                        queue.dropped(done_with)
            except Stopped:
                pass
            except Exception as error:  # noqa: BLE001 (raised below, once the paid runs under way have ended)
                errors.append(error)
            finally:
                queue.close()

        with on_signals(self.supervisor.stop), ThreadPoolExecutor(max(1, at_once)) as pool:
            loops = [pool.submit(loop) for _ in range(at_once)]
            while True:
                still_working = wait(loops, timeout=_TICK).not_done
                try:
                    tick()
                except OSError as error:
                    errors.append(error)
                if not still_working:
                    break
        self.supervisor.pause()
        if errors:
            raise errors[0]


@contextmanager
def open_dispatcher(
    workload: Workload, config: Config, spares: SpareSetUps | None = None
) -> Iterator[Dispatcher]:
    with launch_scratch(config.workdir) as scratch:
        supervisor, checkouts = Supervisor(scratch.name), Checkouts(workload, config)
        gather_extensions(workload, config, scratch)
        context = JobContext(workload, scratch, supervisor, checkouts.check_out, spares=spares)
        opening = (
            _on_a_cluster(config.scheduler, context, checkouts)
            if config.scheduler
            else local_executor(context)
        )
        with opening as executor:
            yield Dispatcher(workload, executor, supervisor, checkouts)


def _on_a_cluster(
    address: str, context: JobContext, checkouts: Checkouts
) -> AbstractContextManager[Executor]:
    if not find_spec("distributed"):
        raise Refusal(
            'cluster.scheduler is set, and Dask is not installed. Install trysquare with its extra "dask".'
        )
    from trysquare.execution.cluster import Parcels, dask_executor

    return dask_executor(
        address, context.workload, Parcels(context.machine.scratch, checkouts), context.machine.supervisor
    )
