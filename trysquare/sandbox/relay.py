"""Runs a command in a sandbox that is already open: `python -I -S relay.py FOLDER wait|overlap COMMAND...`.

The sandbox runs `LISTENER`, which needs only a POSIX shell, and the two talk through plain files in
`FOLDER/shared`. So commands share one sandbox under any backend, with no socket and no Python inside.
The relay stands for its command: it has the same folder, input, output and exit status.
"""

import os
import shlex
import shutil
import sys
import time
import zlib
from contextlib import suppress
from typing import BinaryIO

SHARED = "shared"
"""The one part of the folder that the sandbox is shown."""
CLOSED = "closed"
"""A file that appears once the sandbox has ended."""
LISTENER = """\
trap : HUP INT TERM
while :; do
  for trysquare_order in "$1"/*.order; do
    if [ -f "$trysquare_order" ]; then
      eval "$(command -p cat "$trysquare_order"; command -p rm "$trysquare_order")"
    else
      command -p sleep 0.05 2>/dev/null || command -p sleep 1
    fi
  done
done"""
WAIT, OVERLAP = "wait", "overlap"
"""With `OVERLAP`, a command that hangs holds up no other. The shell then has it ignore SIGINT and SIGQUIT."""

_KILLED = 128 + 9
_POLL_SECONDS = 0.02
_CHUNK = 1 << 16


def relay(folder: str, mode: str, command: list[str]) -> int:
    """Every file is opened before the order is given, since the command could put a link in its place."""
    stem = os.path.join(folder, SHARED, os.urandom(8).hex())
    with open(f"{stem}.in", "xb") as stdin:
        shutil.copyfileobj(sys.stdin.buffer, stdin)
    with (
        open(f"{stem}.out", "xb+", buffering=0) as stdout,
        open(f"{stem}.err", "xb+", buffering=0) as stderr,
        open(f"{stem}.status", "xb+") as status,
    ):
        _order(stem, mode, command)
        streams = [_Stream(stdout, sys.stdout.buffer), _Stream(stderr, sys.stderr.buffer)]
        said = b""
        while not said.endswith(b"\n") and not os.path.exists(os.path.join(folder, CLOSED)):
            time.sleep(_POLL_SECONDS)
            said += status.read()
            for stream in streams:
                stream.follow()
        for stream in streams:
            stream.finish()
    return int(said) if said.strip().isdigit() else _KILLED


def _order(stem: str, mode: str, command: list[str]) -> None:
    files = shlex.quote(stem)
    run = f"(cd {shlex.quote(os.getcwd())} && exec {shlex.join(command)})"
    order = f"{run} <{files}.in >{files}.out 2>{files}.err; echo $? >{files}.status"
    if mode == OVERLAP:
        order = f"({order}) &"
    with open(f"{stem}.draft", "xb") as draft:
        draft.write(os.fsencode(order))
    os.rename(f"{stem}.draft", f"{stem}.order")


class _Stream:
    """Copies a command's output as it grows."""

    def __init__(self, source: BinaryIO, target: BinaryIO) -> None:
        self._source, self._target, self._checksum = source, target, 0

    def follow(self) -> None:
        while chunk := self._source.read(_CHUNK):
            self._checksum = zlib.crc32(chunk, self._checksum)
            self._target.write(chunk)
            self._target.flush()

    def finish(self) -> None:
        """Copies it all again if it was written over, as `echo >/dev/stderr` does to a file."""
        self.follow()
        unread, checksum = self._source.tell(), 0
        self._source.seek(0)
        while chunk := self._source.read(min(unread, _CHUNK)):
            unread, checksum = unread - len(chunk), zlib.crc32(chunk, checksum)
        if checksum != self._checksum:
            with suppress(OSError):  # A pipe cannot go back.
                self._target.seek(0)
                self._target.truncate()
            self._source.seek(0)
            self.follow()


if __name__ == "__main__":
    sys.exit(relay(sys.argv[1], sys.argv[2], sys.argv[3:]))
