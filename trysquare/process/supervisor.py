"""Commands with a deadline and a ceiling on their output, which a stop interrupts."""

import marshal
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trysquare import limits
from trysquare.errors import Refusal, Stopped

OWNER = "TRYSQUARE_OWNER"
_KEEPER = Path(__file__).with_name("keeper.py")
_TICK = 0.1


@dataclass(frozen=True)
class Finished:
    """`status` is None when the command was ended: by its deadline, or for printing too much."""

    status: int | None
    flooded: bool
    duration: float
    stdout: Path
    stderr: Path

    @property
    def timed_out(self) -> bool:
        return self.status is None and not self.flooded

    def complaint(self) -> str:
        """The end of what it printed, where programs say what went wrong."""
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

    def send(self, argv: Sequence[str], env: Mapping[str, str], cwd: Path, streams: Sequence[Path]) -> None:
        variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        command = ([*map(os.fsencode, argv)], variables, bytes(cwd), [*map(bytes, streams)])
        self._socket.settimeout(None)
        with suppress(ConnectionError):
            self._socket.sendall(marshal.dumps(command))
        self._socket.settimeout(_TICK)

    def report(self) -> str | None:
        """None if the command still runs a tick later, and empty if the keeper itself has died."""
        try:
            return self._socket.recv(1000).decode()
        except TimeoutError:
            return None
        except ConnectionError:
            return ""

    def dismiss(self) -> int:
        """Returns once all that it kept has ended, with the keeper's own exit status."""
        self._socket.close()
        return self._process.wait()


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
    ) -> Finished:
        self.pause()
        logs.mkdir(parents=True, exist_ok=True)
        source, out, err = logs / "stdin", logs / "stdout", logs / "stderr"
        for path, data in ((source, stdin), (out, b""), (err, b"")):
            path.write_bytes(data)
        mark = f"{self.owner}/{uuid.uuid4().hex}"
        keeper, report = self._free_keeper(), None
        started = time.monotonic()
        try:
            keeper.send(argv, {**env, OWNER: mark, "PWD": str(cwd)}, cwd, [source, out, err])
            while report is None and time.monotonic() - started < timeout and _size(out, err) <= ceiling:
                if (report := keeper.report()) is None:
                    self.pause()
            duration = time.monotonic() - started
        finally:
            status = 0 if report else keeper.dismiss()
            if status or sys.platform != "linux":
                end_marked(mark)
        if report:
            self._idle.append(keeper)
            kind, _, detail = report.partition(" ")
            if kind == "error":
                raise Refusal(f"cannot run {argv[0]}: {detail}")
            status = int(detail)
        flooded = _size(out, err) > ceiling
        return Finished(None if report is None or flooded else status, flooded, duration, out, err)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().dismiss()

    def _free_keeper(self) -> _Keeper:
        """Keepers are used again, since starting one costs as much as a small validator does."""
        with suppress(IndexError):
            while not (keeper := self._idle.pop()).alive:
                keeper.dismiss()
            return keeper
        return _Keeper(self.owner)


def _size(*files: Path) -> int:
    return sum(file.stat().st_size for file in files)


def end_marked(mark: str) -> None:
    """Ends the processes that inherited a mark: the net under a keeper that was itself killed."""
    import psutil

    for _ in range(20):
        marked = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(OWNER, "").startswith(mark) and process.pid != os.getpid():
                    marked.append(process)
                    process.kill()
        if not marked:
            return
        time.sleep(0.02)
