"""Finding an agent's key outside a closed sandbox, which is given a stand-in for it."""

import subprocess
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from trysquare.agents.protocol import Call
from trysquare.errors import Refusal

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
