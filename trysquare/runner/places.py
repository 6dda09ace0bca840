"""Opening the place where a launch's jobs run, and working through them there."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from trysquare.console import say
from trysquare.errors import Refusal, Stopped
from trysquare.jobs.kit import Kit, Place, checkout_in
from trysquare.jobs.supplies import gather
from trysquare.jobs.workshop import workshop
from trysquare.process.sandbox import Sandbox
from trysquare.process.scratch import scratch
from trysquare.process.signals import on_signals
from trysquare.process.supervisor import Supervisor
from trysquare.scenario.arm import Arm
from trysquare.scenario.load import Scenario
from trysquare.scenario.tables import at
from trysquare.scenario.validators import Validator
from trysquare.workspace.checkout import files_of


@dataclass(frozen=True)
class Crew:
    """A place, with the means to stop what runs there."""

    place: Place
    supervisor: Supervisor
    tracked: Mapping[str, Sequence[str]]
    """The paths at each etalon's commit."""

    def work(
        self, runs: Sequence[str], job: Callable[[str], None], at_once: int, tick: Callable[[], None]
    ) -> None:
        """Calls `job` on each run, in order, from several threads. `tick` is called a few times a second.

        After a signal or an error no other job starts. The first lets none of those under way go on.
        """
        queue, errors = iter(runs), list[BaseException]()

        def loop() -> None:
            try:
                while not errors and not self.supervisor.stopping.is_set() and (run := next(queue, None)):
                    job(run)
            except Stopped:
                pass
            except Exception as error:  # noqa: BLE001 (raised below, once the paid runs under way have ended)
                errors.append(error)

        with on_signals(self.supervisor.stop), ThreadPoolExecutor(at_once) as pool:
            loops = [pool.submit(loop) for _ in range(min(at_once, len(runs)))]
            while True:
                waiting = wait(loops, timeout=0.2).not_done
                try:
                    tick()
                except OSError as error:
                    errors.append(error)
                if not waiting:
                    break
        self.supervisor.pause()
        if errors:
            raise errors[0]


def make_kit(
    scenario: Scenario,
    matrix: Path,
    arms: Iterable[Arm],
    validators: Iterable[Validator],
    *,
    measured: Collection[str] = (),
    timeout: int | None = None,
    versions: Mapping[str, str] = {},
) -> Kit:
    config, agent, isolation = scenario.config, scenario.agent, scenario.config.isolation
    private = [scenario.path.parent, matrix.parent, *(each.root for each in scenario.of_mode("script"))]
    private += [Path(each.location) for each in config.repos.values() if each.kind != "url"]
    sandbox = Sandbox(isolation.env, isolation.bind, [str(path.resolve()) for path in private])
    return Kit(
        arms={arm.key: arm for arm in arms},
        measured=frozenset(measured),
        validators={each.name: each for each in validators},
        tasks=scenario.tasks,
        verdict=scenario.verdict,
        timeout=timeout or scenario.timeout,
        versions=dict(versions) | ({agent.name: agent.version} if agent.version else {}),
        sandbox=sandbox if isolation.backend == "bwrap" else None,
        private_home=isolation.home == "private",
        bound=tuple(isolation.bind),
    )


@contextmanager
def open_crew(scenario: Scenario, kit: Kit) -> Iterator[Crew]:
    config = scenario.config
    with scratch(config.workdir) as home, ExitStack() as stack:
        supervisor = Supervisor(home.name)
        with at(scenario.path):
            gather(kit, config, home / "supplies", say)
            if config.scheduler:
                place = stack.enter_context(_cluster(config.scheduler, kit, home, supervisor))
            else:
                place = stack.enter_context(workshop(kit, home, supervisor, say))
        checkouts = {arm.settings.commit: checkout_in(home / "supplies", arm) for arm in kit.arms.values()}
        yield Crew(place, supervisor, {commit: files_of(path) for commit, path in checkouts.items()})


def _cluster(address: str, kit: Kit, home: Path, supervisor: Supervisor) -> AbstractContextManager[Place]:
    if not find_spec("distributed"):
        raise Refusal(
            'cluster.scheduler is set, and Dask is not installed. Install trysquare with its extra "dask".'
        )
    from trysquare.cluster.launcher import cluster

    return cluster(address, kit, home, supervisor)
