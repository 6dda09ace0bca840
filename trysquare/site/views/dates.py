"""When a matrix was measured. Its files' own dates do not survive a clone, so they are not used."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from trysquare.archive import layout
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal
from trysquare.site.views.excerpts import is_archived
from trysquare.workspace.history import Commit

_IN_A_NAME = re.compile(r"^(\d{4}-\d\d-\d\d)T(\d\d)-(\d\d)-(\d\d)")
_IN_A_SESSION = re.compile(rb'"timestamp": ?"(\d{4}-\d\d-\d\dT[\d:]{8})')
_HEAD = 8192


def measured_at(matrix: Matrix, history: Sequence[Commit]) -> str:
    """In ISO form: when its last attempt started, or else the day its measures were first committed, or empty."""
    started = max(_recorded(matrix), default="") or max(_in_sessions(matrix), default="")
    return started or (history[-1].date if history else "")


def _recorded(matrix: Matrix) -> Iterator[str]:
    """A launch names each attempt by its start, and that record stays if the sessions are kept out of git."""
    for run in matrix.rows:
        with suppress(Refusal):  # The run's own page tells of the damage.
            for attempt in matrix.configuration(run).tries:
                if found := _IN_A_NAME.match(attempt.session):
                    yield found.expand(r"\1T\2:\3:\4")


def _in_sessions(matrix: Matrix) -> Iterator[str]:
    for run in matrix.rows:
        for session in filter(is_archived, layout.sessions_in(matrix.run_path(run))):
            with session.open("rb") as file:
                if found := _IN_A_SESSION.search(file.read(_HEAD)):
                    yield found[1].decode()
