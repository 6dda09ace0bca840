"""Taking turns to run tests, so that a run of them can have the machine's ports and processors to itself."""

import fcntl
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from trysquare.execution.context import JobContext

_POLL_SECONDS = 0.02


@contextmanager
def turn(context: JobContext, *, alone: bool) -> Iterator[None]:
    """Waits for a turn. The locks are files, so they also bind other launches and workers on this machine."""
    folder = context.workdir / "turns"
    folder.mkdir(exist_ok=True)
    machine = socket.gethostname()
    with (folder / f"{machine}.running").open("a+") as running:
        # Whoever waits to be alone holds the queue, so that newcomers cannot keep them waiting for ever.
        with (folder / f"{machine}.queue").open("a+") as queue:
            _lock(context, queue, fcntl.LOCK_EX)
            _lock(context, running, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


def _lock(context: JobContext, file: IO[str], kind: int) -> None:
    """It polls, since a stop could not interrupt a blocking call."""
    while True:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            context.supervisor.pause(_POLL_SECONDS)
        else:
            return
