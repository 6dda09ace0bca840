"""Why a matrix was left without a synthesis. The record is removed once it has one."""

from contextlib import suppress
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.files import read_record, to_json
from trysquare.archive.records import Record
from trysquare.archive.store import Store
from trysquare.errors import Refusal


class ToFinish(Record):
    """`to-finish.json`."""

    stopped: str = ""
    """Why the last launch started no more runs."""

    @classmethod
    def of(cls, matrix: Path) -> "ToFinish":
        """It is advice only, so one that a merge broke counts as absent."""
        with suppress(Refusal):
            return read_record(matrix / layout.TO_FINISH, cls)
        return cls()


def keep_to_finish(store: Store, stopped: str = "") -> None:
    store.write({layout.TO_FINISH: to_json(ToFinish(stopped=stopped))})
