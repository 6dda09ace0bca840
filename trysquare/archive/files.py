"""The archive's files: written whole or not at all, read as checked records, and locked for one writer."""

import json
import os
import shlex
import shutil
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from trysquare.archive import layout
from trysquare.archive.commands import matrix_command
from trysquare.errors import Refusal

AnyRecord = TypeVar("AnyRecord", bound=BaseModel)
PARTIAL = ".partial"


class Damaged(Refusal):
    """A file of a matrix cannot be read, or does not go with the others."""


def write(path: Path, data: bytes) -> None:
    """Writes a neighbour, and renames it over the target. A file that is already right is left alone."""
    with suppress(FileNotFoundError):
        if path.stat().st_size == len(data) and path.read_bytes() == data:
            return
    path.parent.mkdir(parents=True, exist_ok=True)
    neighbour = path.with_name(f".{os.getpid()}-{threading.get_ident()}{PARTIAL}")
    try:
        with neighbour.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        neighbour.replace(path)
    except BaseException:
        neighbour.unlink(missing_ok=True)
        raise


def read_folder(folder: Path) -> dict[str, bytes]:
    files = {}
    for path in folder.rglob("*"):
        if path.is_file() and path.suffix != PARTIAL:
            files[path.relative_to(folder).as_posix()] = path.read_bytes()
    return files


def encode(text: str) -> bytes:
    """A lone surrogate, which agents and file names can hold, becomes its JSON escape."""
    return text.encode(errors="backslashreplace")


def to_json(value: object) -> bytes:
    plain = value.model_dump() if isinstance(value, BaseModel) else value
    return encode(json.dumps(plain, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise Damaged(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"not valid JSON: {error}") from None


def read_record(path: Path, kind: type[AnyRecord]) -> AnyRecord:
    return as_record(read_json(path), kind, path)


def as_record(value: object, kind: type[AnyRecord], path: Path) -> AnyRecord:
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])) or "its content"
        raise damaged(path, f"{key}: {first['msg']}") from None


def damaged(path: Path, how: str) -> Damaged:
    """The error for a file or a folder of a matrix, with the command that repairs it."""
    matrix = path.parent
    for folder in (path, *path.parents):
        if layout.is_matrix(folder):
            matrix = folder
            break
    return Damaged(
        f"{path} is damaged ({how}). To repair the matrix from its runs, for free: "
        f"{matrix_command('rebuild', matrix)}"
    )


@contextmanager
def locked(matrix: Path) -> Iterator[None]:
    """Admits one writer at a time to a matrix.

    The lock ends with its process, however that ends. Folders made only to hold it are removed.
    """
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
