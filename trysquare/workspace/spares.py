"""The set-ups that checking the tasks paid for, kept for the runs that follow in the same command."""

import threading
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from trysquare import limits
from trysquare.process.scratch import launch_scratch
from trysquare.workspace.relocation import Relocation


class SpareSetUps(ExitStack):
    """Holds set-up trees, by their recipe's key, until they are taken or it is closed."""

    def __init__(self, workdir: Path) -> None:
        super().__init__()
        self._workdir = workdir
        self._kept: dict[str, Relocation] = {}
        self._room = limits.SPARE_SET_UPS
        self._lock = threading.Lock()

    def keep(self, key: str, set_up: Relocation) -> Relocation:
        """Moves the tree here if there is room, and tells where it is now."""
        with self._lock:
            if set_up.size > self._room:
                return set_up
            self._room -= set_up.size
            self._kept[key] = set_up.moved_to(self._folder / key)
            return self._kept[key]

    def take(self, key: str) -> Relocation | None:
        """The caller must move the tree to a folder of its own."""
        return self._kept.pop(key, None)

    @cached_property
    def _folder(self) -> Path:
        return self.enter_context(launch_scratch(self._workdir))
