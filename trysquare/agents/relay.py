"""A login file, lent so that its renewal reaches the operator, from inside a sandbox too.

Agents renew a login by renaming a new file over it, which fails on a file that is mounted alone, and the
folder around it is not for a sandbox to see. So sandboxed calls share a copy, which is kept in step.
"""

import json
import os
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trysquare import limits
from trysquare.agents.protocol import Call, Invocation

_TICK = 0.2
# Only a call can tell whether it is in a sandbox: the operator's file is then out of its reach.
_CHOOSE = 'if [ -w "$1" ]; then ln -sfn "${1%/*}" "$3"; else ln -sfn "$2" "$3"; fi; shift 3; exec "$@"'
_lock = threading.Lock()
_relays: dict[tuple[Path, Path], "_Relay"] = {}


def login_folder(call: Call) -> Path:
    """Where a call that goes through `lending` finds the file."""
    return call.scratch / "login"


def lending(call: Call, login: Path, invocation: Invocation) -> Invocation:
    with _lock:
        if not (relay := _relays.get(key := (call.scratch.parent, login))):
            relay = _relays[key] = _Relay(*key)
        relay.keep_in_step()
    words = ["/bin/sh", "-c", _CHOOSE, "sh", str(login), str(relay.copy.parent), str(login_folder(call))]
    return replace(invocation, argv=[*words, *invocation.argv], writable=[str(relay.copy.parent)])


def hand_back() -> None:
    """To call when an agent has ended, since the copies go with the launch's scratch folder."""
    with _lock:
        for relay in _relays.values():
            relay.keep_in_step()


class _Relay:
    def __init__(self, scratch: Path, login: Path) -> None:
        self.login, self.copy = login, Path(tempfile.mkdtemp(prefix="login-", dir=scratch), login.name)
        self.agreed: bytes | None = None
        threading.Thread(target=self._watch, args=[(scratch, login)], daemon=True).start()

    def keep_in_step(self) -> None:
        """When both changed, the operator's wins."""
        with suppress(OSError, ValueError):
            if (theirs := _read(self.login.resolve())) != self.agreed:
                _write(self.copy, theirs)
                self.agreed = theirs
            elif (renewed := _read(self.copy)) != self.agreed:
                _write(self.login.resolve(), renewed)
                self.agreed = renewed

    def _watch(self, key: tuple[Path, Path]) -> None:
        """A renewal ends the old login at once, and the run may be stopped before its end."""
        while self.copy.parent.exists():
            time.sleep(_TICK)
            with _lock:
                self.keep_in_step()
        with _lock:
            del _relays[key]


def _read(path: Path) -> bytes:
    """Never through a link that an agent made, and never a file that is half written."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        data = file.read(limits.MIB) or b""
    if not json.loads(data):
        raise ValueError("no login")
    return data


def _write(path: Path, data: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(data)
    os.replace(file.name, path)
