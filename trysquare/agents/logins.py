"""Reading the files in which an agent keeps the operator's logins."""

import base64
import json
import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from trysquare import limits
from trysquare.agents.protocol import Call, Confinement, Invocation
from trysquare.errors import Refusal
from trysquare.masking import credentials_in

_NAMES_NO_SECRET = ("auth_mode", "env_key", "env_key_instructions")
_ACCOUNT_FIELDS = ("email", "accountId", "account_id", "chatgpt_account_id", "chatgpt_user_id", "user_id")


def json_object(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged: the agent then has no login from it either."""
    with suppress(OSError, ValueError):
        if isinstance(found := json.loads(path.read_bytes()), dict):
            return found
    return {}


def secrets_in(value: object, name: str = "") -> Iterator[str]:
    """The credentials in a file's texts, at any depth."""
    if isinstance(value, dict):
        for key, each in value.items():
            if key != "env_http_headers":  # Codex's table of the variables that hold each header.
                yield from secrets_in(each, key)
    elif isinstance(value, list):
        for each in value:
            yield from secrets_in(each, name)
    elif isinstance(value, str) and name not in _NAMES_NO_SECRET:
        yield from credentials_in(name, value)


def account_in(login: object, name: str = "") -> Iterator[str]:
    """The email and ids of a login, among its fields or among the claims of its tokens."""
    if isinstance(login, dict):
        for key, each in login.items():
            yield from account_in(each, key)
    elif isinstance(login, str) and name in _ACCOUNT_FIELDS:
        yield login
    elif isinstance(login, str) and login.count(".") == 2:
        with suppress(ValueError):
            yield from account_in(json.loads(base64.urlsafe_b64decode(login.split(".")[1] + "==")))


# MERGED Finding an agent's key outside a closed sandbox, which is given a stand-in for it.


Value = TypeVar("Value")

PATIENCE = 60
_FRESH_FOR = 5 * 60


class Recent(Generic[Value]):
    """What is slow to fetch and may expire, such as a key that a command prints. A launch's calls share it."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[float, Value]] = {}
        self._lock = threading.Lock()

    def get(self, call: Call, name: Hashable, fetch: Callable[[], Value]) -> Value:
        key = (call.scratch.parent, name)
        with self._lock:
            self._kept = {each: kept for each, kept in self._kept.items() if kept[0] > time.monotonic()}
            if key not in self._kept:
                self._kept[key] = (time.monotonic() + _FRESH_FOR, fetch())
            return self._kept[key][1]


_printed = Recent[str]()


def printed_by(call: Call, argv: Sequence[str], setting: str, env: Mapping[str, str] | None = None) -> str:
    """Runs the operator's own key command, in their home folder and never in the agent's tree."""

    def fetch() -> str:
        try:
            done = subprocess.run(
                argv, cwd=Path.home(), env=env, input="", capture_output=True, text=True, timeout=PATIENCE
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Refusal(f"{setting} gave no key ({type(error).__name__}). Try it in a shell.") from None
        if done.returncode or not done.stdout.strip():
            raise Refusal(f"{setting} gave no key (it exited with {done.returncode}). Try it in a shell.")
        return done.stdout.strip()

    return _printed.get(call, tuple(argv), fetch)


def unusable_login(login: str, instead: str) -> Refusal:
    return Refusal(
        f"{login} cannot be used in a closed sandbox, since the agent would have to hold it. "
        f'{instead}, or set isolation.network = "open".'
    )


# MERGED A login file, lent so that its renewal reaches the operator, from inside a sandbox too.
# MERGED
# MERGED Agents renew a login by renaming a new file over it, which fails on a file that is mounted alone, and the
# MERGED folder around it is not for a sandbox to see. So sandboxed calls share a copy, which is kept in step.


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


# MERGED The variables by which an agent finds its way out of a company's network.


PROXIES = tuple(
    spelling
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
    for spelling in (name, name.lower())
)


def passwords(addresses: Iterable[str]) -> Iterator[str]:
    for address in addresses:
        yield from re.findall(r"://[^/:@]*:([^/@]+)@", address)


def files_named(variables: Iterable[str], env: Mapping[str, str]) -> list[str]:
    """The paths in those variables, for a sandbox to show. `env` outranks the operator's environment."""
    return [path for name in variables if os.path.isabs(path := env.get(name, os.environ.get(name, "")))]
