"""A launch's own folder in the workdir, and the clearing up after launches that were killed."""

import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trysquare.errors import Stopped
from trysquare.process.supervisor import end_marked

# A Unix socket's path has about 100 characters, and programs need most of them for their own names.
_LONGEST_TEMPORARY_ROOT = 12
_REMOVING_THREADS = 16


@contextmanager
def launch_scratch(workdir: Path) -> Iterator[Path]:
    """Lends a private folder, whose name marks the launch's processes. Its lock tells that it is in use."""
    launches = workdir / "launches"
    launches.mkdir(parents=True, exist_ok=True)
    for lock in launches.glob("*.lock"):
        with suppress(Timeout, PermissionError), FileLock(lock, blocking=False):
            end_marked(lock.stem, lock.with_suffix(""))
            _clear(lock)
    lock = launches / f"{uuid.uuid4().hex[:10]}.lock"
    with FileLock(lock, thread_local=False):
        lock.with_suffix("").mkdir(mode=0o700)
        patience = None
        try:
            yield lock.with_suffix("")
        except Stopped:
            patience = 0.7  # A stop must return quickly. The next launch removes what is left.
            raise
        finally:
            clearing = threading.Thread(target=_clear, args=[lock], daemon=True)
            clearing.start()
            clearing.join(patience)


@contextmanager
def job_scratch(parent: Path) -> Iterator[Path]:
    """Lends a folder for one job, under a path that is never used again and tells nothing about the job."""
    path = Path(tempfile.mkdtemp(prefix="r", dir=parent))
    try:
        yield path
    finally:
        remove(path)


@contextmanager
def private_temporary(launch: Path) -> Iterator[Path]:
    """Lends a command's `TMPDIR`, short enough for a socket. It is named after the launch, and goes with it."""
    writable = [root for root in _temporary_roots() if os.access(root, os.W_OK)]
    parent = writable[0] if writable else launch
    path = Path(tempfile.mkdtemp(prefix=f"tsq{launch.name}-", dir=parent))
    try:
        yield path
    finally:
        remove(path)


def _temporary_roots() -> list[Path]:
    roots = (tempfile.gettempdir(), "/tmp")
    return [Path(root).resolve() for root in roots if len(root) <= _LONGEST_TEMPORARY_ROOT]


def _clear(lock: Path) -> None:
    with suppress(OSError):
        remove_in_parallel(lock.with_suffix(""))
        for root in _temporary_roots():
            for left in root.glob(f"tsq{lock.stem}-*"):
                remove(left)
        lock.unlink()


def remove(path: Path) -> None:
    """Removes whatever is there, however its folders are locked and however deep they go."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        _dismantle(path)


def remove_in_parallel(root: Path) -> None:
    """Removes a folder that holds whole trees.

    Some disks take milliseconds to free each file that has reached them, and can do that for many at once.
    """
    folders = [] if root.is_symlink() else [str(root)]
    for folder in folders:  # The list grows as it is read, so each folder comes before those inside it.
        with suppress(OSError), os.scandir(folder) as entries:
            folders += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]

    def empty_folders() -> None:
        with suppress(IndexError):
            while True:
                folder = folders.pop()
                with suppress(OSError):
                    for entry in list(os.scandir(folder)):
                        if not entry.is_dir(follow_symlinks=False):
                            os.unlink(entry.path)
                    os.rmdir(folder)

    # They are daemons, so that a launch that was stopped can exit without them.
    threads = [threading.Thread(target=empty_folders, daemon=True) for _ in range(_REMOVING_THREADS)]
    for thread in threads:
        with suppress(RuntimeError):  # The machine may have no thread to spare.
            thread.start()
    for thread in threads:
        if thread.is_alive():
            thread.join()
    remove(root)  # Whatever was locked, too deep or not yet empty is left for this.


def _dismantle(root: Path) -> None:
    """Each folder is moved to the top before it is emptied, so that no path grows long."""
    root.chmod(0o700)
    folders = [root]
    while folders:
        folder = folders.pop()
        for entry in list(folder.iterdir()):
            if entry.is_symlink() or not entry.is_dir():
                entry.unlink()
            else:
                entry.chmod(0o700)
                folders.append(entry.rename(root / uuid.uuid4().hex))
        if folder != root:
            folder.rmdir()
    root.rmdir()
