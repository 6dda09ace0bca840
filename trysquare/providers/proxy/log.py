"""What the proxy notes about one sandbox while it serves it."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import ClientError

from trysquare.providers.proxy.policy import Traffic

_LISTED = 100
_LONGEST = 4096
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)


def is_network_error(error: BaseException) -> bool:
    """Whether an agent with no proxy would have met it too. Any other error is the proxy's own."""
    return isinstance(error, OSError | ClientError) and getattr(error, "errno", None) not in _EXHAUSTED


class TrafficLog:
    def __init__(self) -> None:
        self._refused: list[str] = []
        self._failure = ""

    def refuse(self, request: str) -> None:
        if len(self._refused) < _LISTED and request[:_LONGEST] not in self._refused:
            self._refused.append(request[:_LONGEST])

    def fail(self, error: BaseException) -> None:
        self._failure = self._failure or f"{type(error).__name__}: {error}"

    @contextmanager
    def tolerating_network_errors(self) -> Iterator[None]:
        """Lets a connection end quietly when the network breaks it."""
        try:
            yield
        except OSError as error:
            if not is_network_error(error):
                self.fail(error)

    def traffic(self) -> Traffic:
        return Traffic(self._refused, self._failure)
