"""What a matrix's pages leave out: the paths of the machines that measured it, and the account that paid.

Both are read from the archive, so the pages are the same whichever machine builds them.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trysquare.agents.pages import with_session_edited
from trysquare.archive import layout
from trysquare.archive.files import encode
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.masking.accounts import accounts_in, without_accounts
from trysquare.masking.places import CACHE, WORKDIR, Places
from trysquare.site.views.excerpts import is_archived
from trysquare.site.views.matrix import DAMAGE


@dataclass(frozen=True)
class Veil:
    places: Places
    accounts: frozenset[str]

    @classmethod
    def over(cls, matrix: Matrix) -> "Veil":
        recorded: dict[str, str] = {}
        guessed: dict[str, str] = {}
        accounts: set[str] = set()
        for row in matrix.rows.values():
            guessed |= _judges_places(matrix, row)
            if places := _recorded(matrix, row):
                recorded |= places
                continue
            for text in _texts(
                matrix, row
            ):  # Archived with neither its places listed nor its account masked.
                guessed |= Places.guessed_from(text).names
                accounts.update(accounts_in(text))
        return cls(Places(guessed | recorded), frozenset(accounts))

    def __call__(self, content: bytes) -> bytes:
        if not (self.places.names or self.accounts):
            return content
        return self._hide(with_session_edited(content, self._hide))

    def _hide(self, data: bytes) -> bytes:
        return self.places.hide(without_accounts(data, self.accounts))


def _recorded(matrix: Matrix, row: Row) -> dict[str, str]:
    with suppress(*DAMAGE):  # The run's own page tells of the damage.
        return matrix.configuration(row.id).places
    return {}


def _judges_places(matrix: Matrix, row: Row) -> dict[str, str]:
    """A run's record lists no folder of its judges, which may have worked later, on another machine."""
    guessed: dict[str, str] = {}
    for session in (matrix.run_path(row.id) / layout.VALIDATION).glob("*/session.jsonl"):
        if is_archived(session):
            guessed |= Places.guessed_from(session.read_bytes()).names
    return {path: name for path, name in guessed.items() if name in (WORKDIR, CACHE)}


def _texts(matrix: Matrix, row: Row) -> Iterator[bytes]:
    yield encode(row.detail)
    paths: list[Path] = [*matrix.sessions(row.id), *(matrix.run_path(row.id) / layout.VALIDATION).glob("*.*")]
    yield from (path.read_bytes() for path in paths if is_archived(path))
