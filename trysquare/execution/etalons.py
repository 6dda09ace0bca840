"""The etalons that are checked out on this machine, and each arm's starting point."""

import re
import signal
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from trysquare.agents.registry import AGENTS, known_secrets
from trysquare.errors import Refusal
from trysquare.events import caution
from trysquare.execution.machine import Machine
from trysquare.execution.workload import Workload
from trysquare.masking import Secrets
from trysquare.process.scratch import remove_in_parallel
from trysquare.scenario.arm import GIVEN, SETUP, SKILLS, Arm, Blob
from trysquare.text import one_line
from trysquare.workspace.overlay import through_links, with_agent_files
from trysquare.workspace.start import Recipe, StartingPoint, StartingPoints
from trysquare.workspace.trees import SpareSetUps, Tree, TreePool

CheckOut = Callable[[str, Path], None]
"""Puts the etalon that has this key in a new folder."""

_TO_THE_USER = re.compile(rb"^trysquare: (.+)", re.MULTILINE)


class SetupFailed(Refusal):
    pass


@dataclass(frozen=True)
class _Etalon:
    folder: Path
    """It holds the checkout and all that is made from it."""
    copies: TreePool


class Etalons:
    """Prepares the starting points of an etalon's arms, and drops them when they are done with."""

    def __init__(
        self, workload: Workload, machine: Machine, check_out: CheckOut, spares: SpareSetUps | None = None
    ) -> None:
        self.starts: dict[str, StartingPoint] = {}
        """The starting points that are prepared, by arm."""
        self._workload, self._machine = workload, machine
        self._check_out, self._spares = check_out, spares
        self._prepared: dict[str, _Etalon] = {}
        self._said_by_setup: set[bytes] = set()

    def prepare(self, etalon: str) -> None:
        """Prepares every arm at once, so that one cell's bad `setup` shows before another cell's run is paid."""
        folder = Path(tempfile.mkdtemp(prefix="e", dir=self._machine.scratch))
        checkout = folder / "checkout"
        self._check_out(etalon, checkout)
        copies = TreePool(checkout, folder / "copies")
        self._prepared[etalon] = _Etalon(folder, copies)
        by_image: dict[str, StartingPoints] = {}
        secrets = known_secrets()
        for arm in self._workload.etalons[etalon]:
            recipe = _recipe(arm, checkout)
            run_setup = partial(self._run_setup, arm)
            if not self._workload.needs_trees(arm):
                # It is only asked for its skills and its secrets, so no `setup` runs.
                self.starts[arm.key] = StartingPoint(recipe, copies, folder, run_setup, secrets)
                continue
            if recipe.image not in by_image:  # Of its arm, `run_setup` uses only the image.
                by_image[recipe.image] = StartingPoints(
                    folder / "starts", run_setup, self._spares, self._workload.only_checks
                )
            self.starts[arm.key] = by_image[recipe.image].get(recipe, secrets)

    def release(self, etalon: str) -> None:
        for arm in self._workload.etalons[etalon]:
            self.starts.pop(arm.key, None)
        prepared = self._prepared.pop(etalon, None)
        if prepared:
            remove_in_parallel(prepared.folder)

    def lend(self, arm: Arm, path: Path, keep: bool = False) -> AbstractContextManager[Tree]:
        """Lends a validator a copy to write in, since the checkout itself is the template of every tree."""
        return self._prepared[self._workload.etalon_of[arm.key]].copies.lend(path, keep)

    def secrets(self, arm: str) -> Secrets:
        """Returns this machine's secrets, less those that the arm's repository holds. A judge has no repository.

        They are read again each time, since a login may have been renewed.
        """
        start = self.starts.get(arm)
        return known_secrets() - start.public if start else known_secrets()

    def _run_setup(self, arm: Arm, program: Blob, tree: Path) -> None:
        with self._machine.job_scratch() as folder:
            argv = program.install(folder / "setup", self._machine.python_for(arm))
            done = self._machine.run_setup(arm, argv, tree, folder, self._workload.timeout)
            if done.status == 0:
                self._pass_on_cautions(done.stderr)
                return
            known_secrets().mask_logs(done.stdout, done.stderr)
            if done.status == -signal.SIGKILL and self._machine.guest_for(arm):
                # The engine failed, which says nothing of this commit. Mining would drop it for good.
                raise Refusal(f"`setup` did not run to its end, since {one_line(done.complaint())}")
            how = f"exited with {done.status}" if done.status else f"was ended after {done.duration:.0f} s"
            raise SetupFailed(f"the setup {program.origin or 'script'} {how}: {one_line(done.complaint())}")

    def _pass_on_cautions(self, log: Path) -> None:
        """Shows the lines that a `setup` addresses to the user, each once, though every tree may repeat them."""
        for line in _TO_THE_USER.findall(log.read_bytes()):
            if line not in self._said_by_setup:
                self._said_by_setup.add(line)
                text = known_secrets().mask(line).decode(errors="replace")
                caution(f"setup: {one_line(text)}")


def _recipe(arm: Arm, checkout: Path) -> Recipe:
    settings = arm.settings
    bricks = AGENTS[settings.agent].injects(arm)
    if settings.agent_files:
        injected = with_agent_files(checkout, arm, settings.agent_files, bricks)
    else:
        injected = through_links(checkout, bricks)
    return Recipe(
        checkout=checkout,
        commit=settings.commit,
        setup=arm.files.get(SETUP),
        setup_once=settings.setup_once,
        history=settings.history,
        injected=injected,
        given=arm.under(GIVEN),
        skills=arm.under(SKILLS),
        tag=settings.etalon,
        image=settings.image.id if settings.image else "",
    )
