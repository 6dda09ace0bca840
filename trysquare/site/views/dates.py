"""When a matrix was measured. The archive records no date, and its files' own do not survive a clone."""

import re
from collections.abc import Sequence
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.matrix import Matrix
from trysquare.site.views.excerpts import is_archived
from trysquare.workspace.history import Commit

_TIMESTAMP = re.compile(rb'"timestamp": ?"(\d{4}-\d\d-\d\dT[\d:]{8})')
_HEAD = 8192


def measured_at(matrix: Matrix, history: Sequence[Commit]) -> str:
    """In ISO form: when its last session started, or else the day its measures were first committed, or empty."""
    sessions = (
        path for run in matrix.rows for path in (matrix.run_path(run) / layout.SESSIONS).glob("*.jsonl")
    )
    started = max(map(_start_of, filter(is_archived, sessions)), default="")
    return started or (history[-1].date if history else "")


def _start_of(session: Path) -> str:
    with session.open("rb") as file:
        found = _TIMESTAMP.search(file.read(_HEAD))
    return found[1].decode() if found else ""
