"""Runs commands one after another, and after each ends everything that it started.

It holds the clock, the deadline and the ceiling on output, since a launcher may be suspended or busy.

As a subreaper it inherits every orphan, however it was detached. Its standard input is a socket to the
launcher, which sends the commands, and the seconds by which to move the deadline of the one under way. That one
is killed when the socket closes, so even `kill -9` on the launcher leaves nothing running. It runs as
`python -I -S keeper.py`, with the standard library alone.
"""

import marshal
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

Command = tuple[list[bytes], dict[bytes, bytes], bytes, list[bytes], float, int, float]
"""Its words, environment and folder, the files of its three streams, its timeout, its output's ceiling, and the
seconds that what it leaves running has between SIGTERM and SIGKILL."""

Report = tuple[int | None, bool, float]
"""Its exit status, or None if a limit ended it; whether it printed too much; and its duration."""

_LAUNCHER = 0
_TICK = 0.1
_PR_SET_CHILD_SUBREAPER = 36


class Keeper:
    def __init__(self) -> None:
        self._commands: SimpleQueue[Command | None] = SimpleQueue()
        self._child: int | None = None
        self._abandoned = False
        self._extension = 0.0

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        while command := self._commands.get():
            report = self._run(command)
            with suppress(OSError):
                os.write(_LAUNCHER, marshal.dumps(report))

    def _listen(self) -> None:
        with suppress(EOFError, OSError), open(_LAUNCHER, "rb", closefd=False) as stream:
            while True:
                order = marshal.load(stream)
                if isinstance(order, float):
                    self._extension = order
                else:
                    self._extension = 0.0
                    self._commands.put(order)
        self._abandoned = True
        self._commands.put(None)
        child = self._child  # The other thread may clear it meanwhile.
        if child:
            _kill(child)

    def _run(self, command: Command) -> Report | str:
        """Returns a report, or a text that says why the command could not start."""
        _, _, _, streams, timeout, ceiling, grace = command
        started = time.monotonic()
        try:
            self._child = child = _spawn(command)
        except (OSError, ValueError) as error:
            return str(getattr(error, "strerror", error))
        if self._abandoned:
            _kill(child)
        watchdog = _Watchdog(child, lambda: started + timeout + self._extension, streams[1:], ceiling)
        watchdog.start()
        while (ended := os.wait())[0] != child:
            pass
        duration, status = time.monotonic() - started, os.waitstatus_to_exitcode(ended[1])
        watchdog.dismissed.set()
        self._child = None
        if grace:
            _ask_orphans_to_end(grace)
        _kill(-child)
        _end_orphans()
        flooded = watchdog.sees_a_flood()
        was_ended = watchdog.has_killed and status == -signal.SIGKILL
        return None if was_ended or flooded else status, flooded, duration


class _Watchdog(threading.Thread):
    """Kills a command at its deadline, or once it has printed too much."""

    def __init__(self, child: int, deadline: Callable[[], float], outputs: list[bytes], ceiling: int) -> None:
        super().__init__(daemon=True)
        self._child, self._deadline, self._outputs, self._ceiling = child, deadline, outputs, ceiling
        self.dismissed = threading.Event()
        self.has_killed = False

    def run(self) -> None:
        while not self.dismissed.wait(min(_TICK, self._deadline() - time.monotonic())):
            if time.monotonic() >= self._deadline() or self.sees_a_flood():
                self.has_killed = True
                _kill(self._child)
                return

    def sees_a_flood(self) -> bool:
        with suppress(OSError):  # The command may have hidden the files from us.
            return sum(map(os.path.getsize, self._outputs)) > self._ceiling
        return False


def _spawn(command: Command) -> int:
    argv, env, folder, streams, *_ = command
    modes = (os.O_RDONLY, os.O_WRONLY, os.O_WRONLY)
    opens = [(os.POSIX_SPAWN_OPEN, number, path, modes[number], 0) for number, path in enumerate(streams)]
    os.environb[b"PATH"] = env.get(b"PATH", os.defpath.encode())  # Where `posix_spawnp` looks.
    os.chdir(folder)
    try:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        return os.posix_spawnp(
            argv[0], argv, env, file_actions=opens, setpgroup=0, setsigdef=ignored_by_python
        )
    finally:
        os.chdir("/")


def _ask_orphans_to_end(grace: float) -> None:
    asked: set[int] = set()
    deadline = time.monotonic() + grace
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in _children() - asked:
                    asked.add(pid)
                    _kill(pid, signal.SIGTERM)
                time.sleep(_TICK / 5)


def _end_orphans() -> None:
    """Kills children until none is left, since each one that dies hands its own children over."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in _children():
                    _kill(pid)
                os.wait()


def _children() -> set[int]:
    children = set()
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.add(int(name))
    return children


def _kill(pid: int, number: int = signal.SIGKILL) -> None:
    with suppress(OSError):
        os.kill(pid, number)


if __name__ == "__main__":
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    Keeper().serve()
    os._exit(0)
