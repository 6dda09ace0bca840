"""Values that are made when first asked for, once, however many threads ask."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

Value = TypeVar("Value")


class OnDemand(Generic[Value]):
    def __init__(self, make: Callable[[str], Value]) -> None:
        self._make = make
        self._made: dict[str, Future[Value]] = {}
        self._lock = threading.Lock()

    def get(self, key: str) -> Value:
        """A failure is remembered too, so that each thread does not repeat it."""
        with self._lock:
            is_first = key not in self._made
            made = self._made.setdefault(key, Future())
        if is_first:
            try:
                made.set_result(self._make(key))
            except BaseException as error:  # noqa: BLE001 (raised below, in every thread that asks)
                made.set_exception(error)
        return made.result()

    def forget(self, key: str) -> None:
        with self._lock:
            self._made.pop(key, None)
