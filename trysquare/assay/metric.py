"""What a validator answers, and how it says that it cannot."""

from __future__ import annotations

import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class CannotJudge(Exception):
    """The run cannot be scored. It is then invalid, never false."""


class ProbeTimeout(CannotJudge):
    """A probe did not finish in time."""


class Metric:
    """A value with its reason. It is as true as its value."""

    __slots__ = ("judged", "reason", "value")

    def __init__(self, value: object, reason: str = "") -> None:
        self.value, self.reason, self.judged = value, reason, True

    @classmethod
    def unjudged(cls, reason: str) -> Metric:
        """No answer: the run leaves this metric's sample, and stays in the others."""
        metric = cls(None, reason)
        metric.judged = False
        return metric

    def __bool__(self) -> bool:
        return bool(self.value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Metric):
            return NotImplemented
        return (self.value, self.reason, self.judged) == (other.value, other.reason, other.judged)

    def __repr__(self) -> str:
        return (
            f"Metric({self.value!r}, {self.reason!r})" if self.judged else f"Metric.unjudged({self.reason!r})"
        )


# MERGED What the machine did to a command, which is never a score.


NOTE_SIZE = 1024
_FULL_BELOW = 1024 * 1024
# A shell, and the sandbox, report a signal as 128 and its number.
_KILLS = {status: each.name for each in (signal.SIGKILL, signal.SIGTERM) for status in (-each, 128 + each)}
# How a shell, make, npm, go, cargo, jest, vitest and node's runner say that a child of theirs was killed.
_KILLED_CHILD = re.compile(
    r"(?:^Killed|: line \d+: +\d+ Killed\b).*\s*\Z|^make\S*: \*\*\* .* (?:Killed(?:: 9)?|Error 137)$"
    r"|^npm (?:error|ERR!) signal SIGKILL|^signal: killed$|process didn't exit successfully: .*\(signal: 9\b"
    r"|A jest worker process .* signal=SIGKILL|^ +signal: 'SIGKILL'$"
    r"|Worker exited unexpectedly with signal SIGKILL",
    re.M,
)
_NO_ROOM = re.compile(r"no space left on device|disk quota exceeded|database or disk is full", re.I)


class MachineFault(CannotJudge):
    """The machine spoilt a command. The validator fails even if it catches this."""


@contextmanager
def reported(note: str | None) -> Iterator[None]:
    """Tells the harness of a fault, in a file that it has filled with spaces: writing over them needs no room."""
    try:
        try:
            yield
        except OSError as error:
            if not _NO_ROOM.search(str(error)):
                raise
            raise MachineFault("the disk is full") from None
    except MachineFault as fault:
        if note:
            with open(note, "r+b") as file:
                file.write(str(fault).encode(errors="replace")[:NOTE_SIZE].ljust(NOTE_SIZE))
        raise


def is_full(*folders: Path) -> bool:
    """Whether the disk of one of these folders has no room left."""
    usages = (shutil.disk_usage(folder) for folder in folders if folder.is_dir())
    return any(usage.total and usage.free < _FULL_BELOW for usage in usages)


def lacks_room(tree: Path) -> bool:
    return is_full(tree, Path(tempfile.gettempdir()))


def fault_in(status: int, output: str, tree: Path) -> str | None:
    """What the machine did to a command that ended so, if anything."""
    if status in _KILLS:
        return f"was killed by {_KILLS[status]}"
    if status and _KILLED_CHILD.search(output):
        return "lost a process to SIGKILL"
    if status and _NO_ROOM.search(output) and not _stages_a_full_disk(tree):
        return "found the disk full"
    return None


def _stages_a_full_disk(tree: Path) -> bool:
    """A project that tests how it handles a full disk prints the same words on a sound machine."""
    skipped = (f"--exclude-dir={name}" for name in (".?*", "node_modules", "site-packages", "target"))
    search = ["grep", "-rIqE", *skipped, "--exclude=*.log", "--exclude=*.xml", "ENOSPC|No space left", "."]
    return subprocess.run(search, cwd=tree, capture_output=True).returncode == 0
