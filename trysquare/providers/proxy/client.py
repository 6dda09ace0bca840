"""The launcher's end of the proxy.

The proxy is a process of its own, so that agents are served while the launcher is busy or suspended.
"""

import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from trysquare.providers.proxy.policy import Policy, Traffic

_TIMEOUT = 120
_LOST = Traffic(failure="its process ended, or stopped answering")


@dataclass
class Service:
    """The proxy's work for one sandbox. `traffic` is known once that is over."""

    traffic: Traffic = _LOST


class Proxy:
    """Starts when it is first needed, and again if it has died."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._lock = threading.Lock()

    @contextmanager
    def serving(self, policy: Policy, path: Path) -> Iterator[Service]:
        """Listens on a new Unix socket at `path` while the block lasts, and then forgets the policy's keys."""
        service = Service()
        ours, theirs = socket.socketpair()
        with ours, ours.makefile("rb") as answer:
            with theirs, socket.socket(socket.AF_UNIX) as entrance:
                entrance.bind(str(path))
                entrance.listen()
                ours.settimeout(_TIMEOUT)
                with suppress(OSError):
                    self._hand_over(theirs, entrance)
            with suppress(OSError):
                ours.sendall(pickle.dumps(policy))
            yield service
            with suppress(OSError, EOFError):
                ours.shutdown(socket.SHUT_WR)
                service.traffic = pickle.load(answer)

    def close(self) -> None:
        if self._running:
            process, orders = self._running
            orders.close()
            process.kill()
            process.wait()
        self._running = None

    def _hand_over(self, *sockets: socket.socket) -> None:
        with self._lock:
            if not self._running or self._running[0].poll() is not None:
                self.close()
                self._running = _start()
            socket.send_fds(self._running[1], [b"+"], [each.fileno() for each in sockets])


def _start() -> tuple["subprocess.Popen[bytes]", socket.socket]:
    """It ends when its standard input closes, so even `kill -9` on the launcher leaves no proxy."""
    orders, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "trysquare.providers.proxy.server"],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    return process, orders
