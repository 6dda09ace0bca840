"""Ctrl-C, SIGTERM and SIGHUP as a request to stop, which no write is cut in half by."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """A SIGHUP that `nohup` ignores stays ignored."""
    wanted = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        wanted.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        wanted = []
    before = {each: signal.signal(each, lambda number, _: handle(number)) for each in wanted}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
