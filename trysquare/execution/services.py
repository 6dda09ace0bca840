"""A task's `services`: servers that start before a step, live in its sandbox, and end with it."""

import os
import socket
import sys
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from trysquare import limits
from trysquare.agents.registry import known_secrets
from trysquare.agents.transcript import Transcript
from trysquare.assay.activity import Activity
from trysquare.errors import Refusal
from trysquare.execution.machine import Machine
from trysquare.process.scratch import remove
from trysquare.process.supervisor import Finished
from trysquare.sandbox import relay
from trysquare.sandbox.protocol import Egress, Mounts, Sandbox, Spawn
from trysquare.scenario.arm import SERVICES, Arm

_LONGEST_START = 300
_GRACE = 2.0
"""The seconds that unconfined servers have to end. Killed outright, they would leak the machine's shared memory."""
_NO_DEADLINE = 1e9
_POLL_SECONDS = 0.05
_OUT_OF_REACH = (FileNotFoundError, NotADirectoryError, PermissionError)


class ServicesFailed(Refusal):
    """The servers did not get ready, which says nothing of the agent's work."""


@dataclass(frozen=True)
class Step:
    """Where the commands of one step run: an agent's, or those of one run of the tests."""

    sandbox: Sandbox
    env: Mapping[str, str]
    tree: Path
    mounts: Mounts
    egress: Egress | None = None
    channel: Path | None = None
    """The way into the one sandbox that holds its servers. Without any, each command has a sandbox of its own."""

    def run(self, argv: Sequence[str], spawn: Spawn[Finished]) -> Finished:
        if self.channel:
            return spawn([*self.relay(relay.WAIT), *argv], env={}, cwd=self.tree)
        return self.sandbox.run(argv, self.env, self.tree, self.mounts, spawn, self.egress)

    def relay(self, mode: str) -> list[str]:
        """Returns the words that run a command beside the servers."""
        return [sys.executable, "-I", "-S", relay.__file__, str(self.channel), mode]


class Services:
    """Starts the services of one launch's steps."""

    def __init__(self, machine: Machine, timeout: float) -> None:
        self.left: dict[str, set[str]] = {}
        """The paths that the script last added to a tree, by arm."""
        self._machine, self._timeout = machine, min(timeout, _LONGEST_START)
        self._lock = FileLock(machine.workdir / "turns" / f"{socket.gethostname()}.services")

    @contextmanager
    def turn(self, arm: Arm) -> Iterator[None]:
        """Waits until no other step has servers on this machine's ports. A thread that has the turn may ask again."""
        if SERVICES not in arm.files or self._machine.sandbox.network.is_closed:
            yield
            return
        while not self._take_the_lock():
            self._machine.supervisor.pause(_POLL_SECONDS)
        try:
            yield
        finally:
            self._lock.release()

    @contextmanager
    def around(self, arm: Arm, step: Step) -> Iterator[Step]:
        """Lends the step with the arm's servers ready. Then it ends them, and takes their files out of the tree."""
        if SERVICES not in arm.files:
            yield step
            return
        with self.turn(arm), self._machine.job_scratch() as channel:
            served = replace(step, channel=channel)
            at_first = _paths_in(step.tree)
            with self._holding_open(step, channel) as listener:
                self._start(arm, served, channel, listener)
                # Anyone may be meant to fill an empty folder, so what the agent writes there is its work.
                at_first |= _empty_folders(step.tree, _paths_in(step.tree, at_first) - at_first)
                left = self.left[arm.key] = _paths_in(step.tree, at_first) - at_first
                yield served
                at_last = at_first | _paths_in(step.tree, at_first)
            # A server may also save its data as it ends.
            for name in _paths_in(step.tree, at_first):
                if name in left or name not in at_last:
                    remove(step.tree / name)

    def lost_writes(self, arm: Arm, tree: Path, transcript: Transcript) -> set[str]:
        """Returns the paths that the agent wrote among its servers' files, and that were taken out with those."""
        left = self.left.get(arm.key)
        if not left:
            return set()
        lost, activity = set(), Activity(transcript)
        for call in range(1, len(activity.uses) + 1):
            for write in activity.writes_of(call):
                is_theirs = any(Path(write.name).is_relative_to(name) for name in left)
                if is_theirs and not os.path.lexists(tree / write.name) and not activity.removes(write):
                    lost.add(write.name)
        return lost

    def _take_the_lock(self) -> bool:
        with suppress(Timeout):
            self._lock.acquire(blocking=False)
            return True
        return False

    @contextmanager
    def _holding_open(self, step: Step, channel: Path) -> Iterator[Future[Finished]]:
        """Keeps one sandbox open for orders. Its keeper ends all that it holds, even if the launcher is killed."""
        shared, closing = channel / relay.SHARED, threading.Event()
        shared.mkdir()
        spawn = partial(
            self._machine.supervisor.run,
            logs=channel / "listener",
            timeout=_NO_DEADLINE,
            extension=lambda: None if closing.is_set() else 0,
            grace=0 if step.sandbox.hides_the_machine else _GRACE,
        )
        step = replace(step, mounts=replace(step.mounts, writable=[*step.mounts.writable, str(shared)]))
        with ThreadPoolExecutor(1) as thread:
            listener = thread.submit(step.run, ["sh", "-c", relay.LISTENER, "sh", str(shared)], spawn)
            listener.add_done_callback(lambda _: (channel / relay.CLOSED).touch())
            try:
                yield listener
            finally:
                closing.set()

    def _start(self, arm: Arm, step: Step, channel: Path, listener: Future[Finished]) -> None:
        spawn = partial(
            self._machine.supervisor.run,
            logs=channel / "script",
            timeout=self._timeout,
            ceiling=limits.TEST_OUTPUT,
        )
        argv = arm.files[SERVICES].install(channel / relay.SHARED / SERVICES, self._machine.python_for(arm))
        done = step.run(argv, spawn)
        if done.status == 0:
            return
        if listener.done():
            done = listener.result()
            problem = "lost its sandbox"
        elif done.flooded:
            problem = "printed too much. Have its servers log to a file"
        elif done.timed_out:
            problem = (
                f"was not ready in {self._timeout:g} s. It must start its servers in the background, "
                "and return once they answer"
            )
        elif step.sandbox.hides_the_machine:
            problem = f"exited with {done.status}. Mend it, or have [isolation] let in what it needs"
        else:
            problem = f"exited with {done.status}. Mend it, or free the ports that it needs"
        known_secrets().mask_logs(done.stdout, done.stderr)
        said = done.complaint().replace(f"{channel / relay.SHARED}/", "")
        raise ServicesFailed(f"`services` {problem}. It printed: {said or 'nothing'}")


def _empty_folders(tree: Path, names: Collection[str]) -> set[str]:
    """Returns those of these paths that are folders with no file below them, and the folders that they hold."""
    empty = set()
    for name in names:
        paths = {name, *(f"{name}/{path}" for path in _paths_in(tree / name))}
        if all(os.path.isdir(tree / path) and not os.path.islink(tree / path) for path in paths):
            empty |= paths
    return empty


def _paths_in(tree: Path, known: Collection[str] | None = None) -> set[str]:
    """Lists a tree in which servers may be writing. It follows no link, and enters only `known` folders, if given."""
    paths = set()
    folders = [] if tree.is_symlink() else [""]
    for folder in folders:  # The list grows as it is read.
        with suppress(*_OUT_OF_REACH), os.scandir(tree / folder) as entries:
            for entry in entries:
                path = folder + entry.name
                paths.add(path)
                if entry.is_dir(follow_symlinks=False) and (known is None or path in known):
                    folders.append(f"{path}/")
    return paths
