"""Commands with a deadline and a ceiling on their output, which a stop interrupts."""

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


class Supervisor:
    """Runs the commands of one launch. Output goes to files, so none of it is held in memory."""

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self.signal = 2
        self.stopping = threading.Event()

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
        source.write_bytes(stdin)
        mark = f"{self.owner}/{uuid.uuid4().hex}"
        ours, theirs = socket.socketpair()
        started, report = time.monotonic(), None
        with ours:
            with theirs, source.open("rb") as given, out.open("wb") as stdout, err.open("wb") as stderr:
                keeper = subprocess.Popen(
                    [sys.executable, "-I", "-S", str(_KEEPER), str(theirs.fileno()), *argv],
                    cwd=cwd,
                    env={**env, OWNER: mark, "PWD": str(cwd)},
                    stdin=given,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            ours.settimeout(_TICK)
            try:
                while report is None and time.monotonic() - started < timeout and _size(out, err) <= ceiling:
                    try:
                        report = ours.recv(1000).decode()
                    except TimeoutError:
                        self.pause()
                duration = time.monotonic() - started
            finally:
                ours.close()
                if keeper.wait() != 0 or sys.platform != "linux":
                    end_marked(mark)
        if report and report.startswith("error"):
            raise Refusal(f"cannot run {argv[0]}: {report.removeprefix('error ')}")
        flooded = _size(out, err) > ceiling
        status = int(report.removeprefix("exit ")) if report else keeper.returncode
        return Finished(None if report is None or flooded else status, flooded, duration, out, err)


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
