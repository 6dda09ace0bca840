"""What a launch says of itself while it runs. The file lies beside the lock, where git ignores it."""

import os
import socket
import time
from contextlib import suppress
from pathlib import Path

import psutil

from trysquare.archive import layout
from trysquare.archive.files import to_json
from trysquare.archive.records import Record
from trysquare.events import Stage

_FILE = f"{layout.PENDING}/live.json"
_LONGEST_SILENCE = 60


class Launcher(Record):
    """`machine` tells containers apart too, since a process's number means nothing outside its own."""

    machine: str
    pid: int
    born: float

    @classmethod
    def this_process(cls) -> "Launcher":
        namespace = Path("/proc/self/ns/pid").resolve().name
        return cls(
            machine=f"{socket.gethostname()} {namespace}",
            pid=os.getpid(),
            born=psutil.Process().create_time(),
        )


class RunUnderWay(Record):
    """For a blind run, `name` and `last_action` are empty."""

    name: str = ""
    stage: Stage
    since: float
    attempt: int = 1
    last_action: str = ""


class Live(Record):
    launcher: Launcher
    written: float = 0
    max_cost: float | None = None
    scheduler: bool = False
    """Whether its agents run on a cluster, out of the launcher's sight."""
    at_once: int = 0
    """Zero until it starts on its runs."""
    waiting: int = 0
    under_way: list[RunUnderWay] = []
    seconds_a_run: float | None = None
    """The mean over the runs that it has finished, retries and scoring included."""

    @property
    def is_alive(self) -> bool:
        """Asked of the process, never of the lock: holding that for an instant could turn a launch away."""
        heard_lately = time.time() - self.written < _LONGEST_SILENCE
        if self.launcher.machine != Launcher.this_process().machine:
            return heard_lately
        with suppress(psutil.Error):
            process = psutil.Process(self.launcher.pid)
            # A number can be given to another process, and a change of the clock moves every birth.
            is_the_same = process.create_time() == self.launcher.born or heard_lately
            return is_the_same and process.status() != psutil.STATUS_ZOMBIE
        return False


def write_live(matrix: Path, live: Live) -> None:
    """Not through `files.write`: it need not be durable, and a launch clears up that function's neighbours."""
    neighbour = matrix / f"{_FILE}.next"
    neighbour.write_bytes(to_json(live.but(written=time.time())))
    neighbour.replace(matrix / _FILE)


def remove_live(matrix: Path) -> None:
    (matrix / _FILE).unlink(missing_ok=True)


def read_live(matrix: Path) -> Live | None:
    """A launch that ends by itself leaves none."""
    with suppress(OSError, ValueError):
        return Live.model_validate_json((matrix / _FILE).read_bytes())
    return None


def was_killed(matrix: Path) -> bool:
    """Whether the last launch is gone, and had no time to say why."""
    live = read_live(matrix)
    return live is not None and not live.is_alive
