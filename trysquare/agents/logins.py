"""What the agents share in handling the operator's keys and logins: finding them, and lending them to a call."""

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

KEY_TIMEOUT = 60
"""The seconds that a command may take to give a key."""
_FRESH_FOR = 5 * 60
_SYNC_INTERVAL = 0.2
PROXIES = (
    *("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"),
    *("ALL_PROXY", "all_proxy", "NO_PROXY", "no_proxy"),
)
"""The variables by which an agent finds its way out of a company's network."""


def json_object(path: Path) -> dict[str, Any]:
    """Reads a JSON file. It is empty if missing or damaged: the agent then has no login from it either."""
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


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


Value = TypeVar("Value")


class KeyCache(Generic[Value]):
    """Keeps what is slow to fetch and may expire, such as a key that a command prints. A launch's calls share it."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[float, Value]] = {}
        self._lock = threading.Lock()

    def get(self, call: Call, name: Hashable, fetch: Callable[[], Value]) -> Value:
        key = (call.scratch.parent, name)
        with self._lock:
            for other, (expires, _) in list(self._kept.items()):
                if expires <= time.monotonic():
                    del self._kept[other]
            if key not in self._kept:
                self._kept[key] = (time.monotonic() + _FRESH_FOR, fetch())
            return self._kept[key][1]


_printed = KeyCache[str]()


def printed_by(call: Call, argv: Sequence[str], setting: str, env: Mapping[str, str] | None = None) -> str:
    """Runs the operator's own key command, in their home folder and never in the agent's tree."""

    def fetch() -> str:
        try:
            done = subprocess.run(
                argv, cwd=Path.home(), env=env, input="", capture_output=True, text=True, timeout=KEY_TIMEOUT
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


_lock = threading.Lock()
_copies: dict["_Loan", "_SharedCopy"] = {}


@dataclass(frozen=True)
class _Loan:
    launch: Path
    login: Path
    entries: frozenset[str] | None


def lend_login(
    call: Call, login: Path, invocation: Invocation, entries: Iterable[str] | None = None
) -> tuple[Path, Invocation]:
    """Lends a login file so that its renewal reaches the operator, and gives the folder where the call finds it.

    A sandbox sees only the file's `entries`, whatever their case.
    """
    if call.confinement is Confinement.NONE:
        return login.parent, invocation
    lent = None if entries is None else frozenset(name.lower() for name in entries)
    loan = _Loan(call.scratch.parent, login, lent)
    with _lock:
        if loan not in _copies:
            _copies[loan] = _SharedCopy(loan)
        shared = _copies[loan]
        shared.sync()
    return shared.path.parent, replace(invocation, writable=[str(shared.path.parent)])


def hand_back() -> None:
    """Saves any renewed login. Call it when an agent has ended, since the copies go with the launch's folder."""
    with _lock:
        for shared in _copies.values():
            shared.sync()


class _SharedCopy:
    """The copy of a login file that sandboxed calls share, which is kept in step with the operator's.

    Agents renew a login by renaming a new file over it, which fails on a file that is mounted alone, and the
    folder around the operator's is not for a sandbox to see.
    """

    def __init__(self, loan: _Loan) -> None:
        self.loan = loan
        self.path = Path(tempfile.mkdtemp(prefix="login-", dir=loan.launch), loan.login.name)
        self.last_synced: dict[str, object] | None = None
        threading.Thread(target=self._watch, daemon=True).start()

    def sync(self) -> None:
        """Copies a change either way. When both changed, the operator's wins."""
        with suppress(OSError, ValueError):
            original = self.loan.login.resolve()
            whole = _read(original)
            theirs = self._lent_part(whole)
            if theirs != self.last_synced:
                _write(self.path, theirs)
                self.last_synced = theirs
                return
            renewed = self._lent_part(_read(self.path))
            if theirs | renewed != theirs:
                _write(original, whole | renewed)
                self.last_synced = theirs | renewed

    def _lent_part(self, login: dict[str, object]) -> dict[str, object]:
        if self.loan.entries is None:
            return login
        return {name: entry for name, entry in login.items() if name.lower() in self.loan.entries}

    def _watch(self) -> None:
        """Syncs all the time, since a renewal ends the old login at once and the run may be stopped."""
        while self.path.parent.exists():
            time.sleep(_SYNC_INTERVAL)
            with _lock:
                self.sync()
        with _lock:
            del _copies[self.loan]


def _read(path: Path) -> dict[str, object]:
    """Reads a login, but never through a link that an agent made, and never one that is half written."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        login = json.loads(file.read(limits.MIB) or b"")
    if not isinstance(login, dict):
        raise ValueError("no login")
    return login


def _write(path: Path, login: dict[str, object]) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        json.dump(login, file, indent=2)
    os.replace(file.name, path)


def passwords(addresses: Iterable[str]) -> Iterator[str]:
    for address in addresses:
        yield from re.findall(r"://[^/:@]*:([^/@]+)@", address)


def files_named(variables: Iterable[str], env: Mapping[str, str]) -> list[str]:
    """The paths in those variables, for a sandbox to show. `env` outranks the operator's environment."""
    paths = []
    for name in variables:
        path = env.get(name, os.environ.get(name, ""))
        if os.path.isabs(path):
            paths.append(path)
    return paths
