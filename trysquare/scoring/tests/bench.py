"""Trying one change after another in the same tree, since a tree often costs more than its tests."""

import fcntl
import socket
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from trysquare.execution.machine import Machine
from trysquare.process.scratch import remove
from trysquare.process.supervisor import Supervisor
from trysquare.scoring.tests.runner import TestBed, TestRun
from trysquare.scoring.tests.settings import not_installed
from trysquare.workspace.capture import was_edited
from trysquare.workspace.overlay import Entry, Overlay, forget_bytecode, lay_over, read_entries
from trysquare.workspace.trees import OUT_OF_REACH, Listing, Tree, scan


@dataclass(frozen=True)
class Patch:
    data: bytes = b""
    paths: Collection[str] = ()


@dataclass(frozen=True)
class Change:
    """What is done to a starting point before its tests run: a patch, then files laid over it."""

    overlay: Overlay
    patch: Patch = Patch()
    dependencies: Sequence[str] = ()
    """Those that it adds."""


class Bench(ExitStack):
    """Holds a tree from `lend` until it is closed."""

    def __init__(self, bed: TestBed, lend: Callable[[Path], AbstractContextManager[Tree]]) -> None:
        super().__init__()
        self.bed = bed
        self._lend = lend
        self._start = bed.context.etalons.starts[bed.arm]
        self._as_set_up: Listing | None = None
        self._undo: dict[str, Entry] = {}
        self._holds: Patch | None = None
        """The patch that the tree holds, while it holds nothing else."""

    def tree(self, patch: Patch = Patch()) -> Path:
        """The tree as `setup` left it, with this patch."""
        tree = self.bed.tree
        if self._holds == patch:
            return tree
        if self._holds != Patch():
            self._reset()
        self._undo = read_entries(tree, patch.paths)
        self._holds = patch
        if patch.data:
            self._start.apply(self._lent, patch.data)
        return tree

    def test(self, change: Change, required: Collection[str] = ()) -> TestRun:
        """If the tests fail and the change adds dependencies, they get a second run with those installed."""
        self._make(change)
        test_run = self.bed.run()
        passes = test_run.passed.issuperset(required) if required else test_run.exited_with_0
        if passes or not change.dependencies:
            return test_run
        installation = TestRun(problem="the task has no `setup`")
        if self._start.recipe.setup:
            self._make(change)
            installation = self.bed.run_setup(self._start.recipe.setup)
            self._lay(change)
            # A set-up that fails half-way may leave less than it found.
            test_run = max(self.bed.run(), test_run, key=lambda each: len(each.passed))
        failure = installation.output if installation.problem else None
        return replace(
            test_run,
            refused=(*installation.refused, *test_run.refused),
            missing_packages=not_installed(change.dependencies, test_run.everything_said, failure),
            setup_problem=installation.why,
        )

    def _make(self, change: Change) -> None:
        tree = self.tree(change.patch)
        self._undo = read_entries(tree, change.overlay) | self._undo
        self._holds = None
        self._lay(change)

    def _lay(self, change: Change) -> None:
        lay_over(self.bed.tree, change.overlay)
        forget_bytecode(self.bed.tree, self._undo)

    def _reset(self) -> None:
        """Another tree is taken only if the tests have changed one of this one's files."""
        tree = self.bed.tree
        if self._as_set_up is not None and self._tidy(self._as_set_up):
            self._as_set_up = scan(tree)
            return
        self.close()
        for leftover in tree.parent.iterdir():
            remove(leftover)
        self._lent = self.enter_context(self._lend(tree))
        self._as_set_up = self._lent.ready or scan(tree)

    def _tidy(self, listing: Listing) -> bool:
        """Undoes the last change and removes what the tests left. False if that cannot restore the tree."""
        tree = self.bed.tree
        if tree.is_symlink() or not tree.is_dir():
            return False
        now = scan(tree)
        edited = {name for name, stamp in listing.items() if was_edited(stamp, now.get(name))}
        bytecode = {name for name in edited if "/__pycache__/" in f"/{name}"}
        if edited - bytecode - self._undo.keys() - {".git/index"} or OUT_OF_REACH in now.values():
            return False
        for name in sorted(bytecode | (now.keys() - listing.keys()), reverse=True):
            remove(tree / name)
        for beside in set(tree.parent.iterdir()) - {tree}:
            remove(beside)
        lay_over(tree, self._undo)
        return True


_POLL_SECONDS = 0.02


@contextmanager
def turn(machine: Machine, *, alone: bool) -> Iterator[None]:
    """Waits for a turn to run tests. With `alone`, they have the machine's ports and processors to themselves.

    The locks are files, so they also bind other launches and workers on this machine.
    """
    folder = machine.workdir / "turns"
    folder.mkdir(exist_ok=True)
    host = socket.gethostname()
    with (folder / f"{host}.running").open("a+") as running:
        # Whoever waits to be alone holds the queue, so that newcomers cannot keep them waiting for ever.
        with (folder / f"{host}.queue").open("a+") as queue:
            _lock(machine.supervisor, queue, fcntl.LOCK_EX)
            _lock(machine.supervisor, running, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


def _lock(supervisor: Supervisor, file: IO[str], kind: int) -> None:
    """It polls, since a stop could not interrupt a blocking call."""
    while True:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            supervisor.pause(_POLL_SECONDS)
        else:
            return
