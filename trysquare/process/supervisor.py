"""Commands with a deadline and a ceiling on their output, which a stop interrupts."""

import marshal
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from trysquare import limits
from trysquare.errors import Refusal, Stopped
from trysquare.process.keeper import Command

if TYPE_CHECKING:
    import psutil

_UNREADABLE = (OSError, SystemError)
"""What psutil raises on macOS, besides its own errors, for a process that it cannot read."""
OWNER = "TRYSQUARE_OWNER"
_KEEPER = Path(__file__).with_name("keeper.py")
_TICK = 0.1


@dataclass(frozen=True)
class Finished:
    """A command that is over. `status` is None if it was ended: by its deadline, or for printing too much."""

    status: int | None
    flooded: bool
    duration: float
    stdout: Path
    stderr: Path

    @property
    def timed_out(self) -> bool:
        return self.status is None and not self.flooded

    def complaint(self) -> str:
        """Returns the end of what it printed, where programs say what went wrong."""
        return (tail(self.stderr, 2000).strip() or tail(self.stdout, 500).strip()).decode(errors="replace")


def tail(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read(size)


class _Keeper:
    """The launcher's end of a `keeper.py` process."""

    def __init__(self, owner: str) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", str(_KEEPER)],
                cwd="/",
                env={**os.environ, OWNER: owner},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, order: Command | float) -> None:
        self._socket.settimeout(None)
        with suppress(ConnectionError):
            self._socket.sendall(marshal.dumps(order))
        self._socket.settimeout(_TICK)

    def report(self) -> bytes | None:
        """Returns None if the command still runs a tick later, and empty bytes if the keeper itself has died."""
        try:
            return self._socket.recv(1000)
        except TimeoutError:
            self._wake()
            return None
        except ConnectionError:
            return b""

    def dismiss(self) -> int:
        """Returns once all that it kept has ended, with the keeper's own exit status."""
        self._socket.close()
        self._wake()
        return self._process.wait()

    def _wake(self) -> None:
        """A keeper that was suspended keeps no deadline."""
        self._process.send_signal(signal.SIGCONT)


class Supervisor:
    """Runs the commands of one launch. Output goes to files, so none of it is held in memory."""

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self.signal = 2
        self.stopping = threading.Event()
        self._idle: list[_Keeper] = []

    def stop(self, signal: int = 2) -> None:
        self.signal = signal
        self.stopping.set()

    def pause(self, seconds: float = 0) -> None:
        """Waits, unless a stop is asked for, which it raises."""
        if self.stopping.wait(seconds):
            raise Stopped(self.signal)

    def run(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        logs: Path,
        timeout: float,
        stdin: bytes = b"",
        ceiling: int = limits.STREAM,
        extension: Callable[[], float | None] = lambda: 0,
        grace: float = 0,
    ) -> Finished:
        """`extension` is asked while the command runs: by how much its deadline has moved, or None to end it.

        With a `grace`, what it leaves running is asked to end, and killed only after so many seconds.
        """
        self.pause()
        logs.mkdir(parents=True, exist_ok=True)
        source, out, err = logs / "stdin", logs / "stdout", logs / "stderr"
        for path, data in ((source, stdin), (out, b""), (err, b"")):
            path.write_bytes(data)
        mark = f"{self.owner}/{uuid.uuid4().hex}"
        words, streams = [os.fsencode(word) for word in argv], [bytes(source), bytes(out), bytes(err)]
        named = {**env, OWNER: mark, "PWD": str(cwd)}
        variables = {os.fsencode(name): os.fsencode(value) for name, value in named.items()}
        keeper, report = self._free_keeper(), None
        started = time.monotonic()
        try:
            keeper.send((words, variables, bytes(cwd), streams, timeout, ceiling, grace))
            granted: float | None = 0
            while (report := keeper.report()) is None:
                self.pause()
                seconds = extension()
                if seconds != granted:
                    keeper.send(-math.inf if seconds is None else float(seconds))
                    granted = seconds
        finally:
            status = 0 if report else keeper.dismiss()
            if status or sys.platform != "linux":
                end_marked(mark, cwd if self.owner in cwd.parts else None)
        if not report:  # The keeper was killed, and the command with it.
            return Finished(status, False, time.monotonic() - started, out, err)
        self._idle.append(keeper)
        told = marshal.loads(report)
        if isinstance(told, str):
            raise Refusal(f"cannot run {argv[0]}: {told}")
        status, flooded, duration = told
        return Finished(status, flooded, duration, out, err)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().dismiss()

    def _free_keeper(self) -> _Keeper:
        """Keepers are used again, since starting one costs as much as a small validator does."""
        with suppress(IndexError):
            while True:
                keeper = self._idle.pop()
                if keeper.alive:
                    return keeper
                keeper.dismiss()
        return _Keeper(self.owner)


def end_marked(mark: str, folder: Path | None = None) -> None:
    """Ends the processes that inherited a mark: the net under a keeper that was itself killed.

    `folder` is one in which only they work. It tells those whose variables cannot be read.
    """
    import psutil

    for _ in range(20):
        marked = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, *_UNREADABLE):
                if process.pid != os.getpid() and _is_marked(process, mark, folder):
                    marked.append(process)
                    process.kill()
        if not marked:
            return
        time.sleep(0.02)


def _is_marked(process: "psutil.Process", mark: str, folder: Path | None) -> bool:
    """macOS shows no variable of a system program, such as `sh` or `sleep`."""
    import psutil

    variables = {}
    with suppress(psutil.AccessDenied, *_UNREADABLE):
        variables = process.environ()
    if variables or folder is None:
        return bool(variables.get(OWNER, "").startswith(mark))
    # One that has a terminal is the operator's own shell, opened to look at a run.
    return Path(process.cwd()).is_relative_to(folder.resolve()) and process.terminal() is None


@contextmanager
def on_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """Turns Ctrl-C, SIGTERM and SIGHUP into a call of `handle`, so that they cut no write in half.

    A SIGHUP that `nohup` ignores stays ignored.
    """
    wanted = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        wanted.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        wanted = []
    before = {}
    for each in wanted:
        before[each] = signal.signal(each, lambda number, _: handle(number))
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
