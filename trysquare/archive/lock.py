"""One writer at a time in a matrix."""

import os
import shlex
import shutil
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trysquare.archive import layout
from trysquare.errors import Refusal


@contextmanager
def locked(matrix: Path) -> Iterator[None]:
    """The lock ends with its process, however that ends. Folders made only to hold it are removed."""
    pending = matrix / layout.PENDING
    made = [folder for folder in (matrix, *matrix.parents) if not folder.exists()]
    pending.mkdir(parents=True, exist_ok=True)
    lock = FileLock(pending / "lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        holder = "another command"
        with suppress(OSError):
            holder = (pending / "holder").read_text("utf-8", errors="replace") or holder
        raise Refusal(f"{matrix} is in use by {holder}. Wait for it to end, or stop it.") from None
    try:
        (pending / ".gitignore").write_text("*\n")
        command = shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]])
        (pending / "holder").write_bytes(
            os.fsencode(f"process {os.getpid()} on {socket.gethostname()} ({command})")
        )
        yield
    finally:
        with suppress(OSError):
            if not any(path.is_dir() for path in pending.iterdir()):
                shutil.rmtree(pending)
            for folder in made:
                folder.rmdir()
        lock.release()
