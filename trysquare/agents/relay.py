"""A login file, lent so that its renewal reaches the operator, from inside a sandbox too.

Agents renew a login by renaming a new file over it, which fails on a file that is mounted alone, and the
folder around it is not for a sandbox to see. So sandboxed calls share a copy, which is kept in step.
"""

import json
import os
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from trysquare import limits
from trysquare.agents.protocol import Call, Confinement, Invocation

_TICK = 0.2
_lock = threading.Lock()
_relays: dict["_Loan", "_Relay"] = {}


@dataclass(frozen=True)
class _Loan:
    launch: Path
    login: Path
    entries: frozenset[str] | None


def lend_login(
    call: Call, login: Path, invocation: Invocation, entries: Iterable[str] | None = None
) -> tuple[Path, Invocation]:
    """Gives the folder in which the call finds the file. A sandbox sees only its `entries`, whatever their case."""
    if call.confinement is Confinement.NONE:
        return login.parent, invocation
    loan = _Loan(call.scratch.parent, login, None if entries is None else frozenset(map(str.lower, entries)))
    with _lock:
        if not (relay := _relays.get(loan)):
            relay = _relays[loan] = _Relay(loan)
        relay.keep_in_step()
    return relay.copy.parent, replace(invocation, writable=[str(relay.copy.parent)])


def hand_back() -> None:
    """To call when an agent has ended, since the copies go with the launch's scratch folder."""
    with _lock:
        for relay in _relays.values():
            relay.keep_in_step()


class _Relay:
    def __init__(self, loan: _Loan) -> None:
        self.loan = loan
        self.copy = Path(tempfile.mkdtemp(prefix="login-", dir=loan.launch), loan.login.name)
        self.agreed: dict[str, object] | None = None
        threading.Thread(target=self._watch, daemon=True).start()

    def keep_in_step(self) -> None:
        """When both changed, the operator's wins."""
        with suppress(OSError, ValueError):
            whole = _read(original := self.loan.login.resolve())
            if (theirs := self._lent_part(whole)) != self.agreed:
                _write(self.copy, theirs)
                self.agreed = theirs
            elif (renewed := self._lent_part(_read(self.copy))) and theirs | renewed != theirs:
                _write(original, whole | renewed)
                self.agreed = theirs | renewed

    def _lent_part(self, login: dict[str, object]) -> dict[str, object]:
        entries = self.loan.entries
        return {name: entry for name, entry in login.items() if entries is None or name.lower() in entries}

    def _watch(self) -> None:
        """A renewal ends the old login at once, and the run may be stopped before its end."""
        while self.copy.parent.exists():
            time.sleep(_TICK)
            with _lock:
                self.keep_in_step()
        with _lock:
            del _relays[self.loan]


def _read(path: Path) -> dict[str, object]:
    """Never through a link that an agent made, and never a file that is half written."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        login = json.loads(file.read(limits.MIB) or b"")
    if not isinstance(login, dict):
        raise ValueError("no login")
    return login


def _write(path: Path, login: dict[str, object]) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        json.dump(login, file, indent=2)
    os.replace(file.name, path)
