"""What can still be read of a damaged matrix's ledger and measures: in the files, and in git."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from trysquare.archive import format0, layout
from trysquare.archive.files import AnyRecord
from trysquare.archive.integrity import is_row_of
from trysquare.archive.matrix import refuse_later_format
from trysquare.archive.records import Configuration, Design, Ledger, Row
from trysquare.workspace.versions import OTHER_SIDES, file_at, sides


class Remains:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows_at: dict[str, dict[str, list[Row]]] = {}

    @cached_property
    def ledgers(self) -> list[Ledger]:
        """Ours first. The committed one may be long outdated, so it serves only where ours is unreadable."""
        own = self._on_disk(layout.LEDGER)
        for value in _values(own):
            refuse_later_format(self.path, value)
        ours = _ledgers(own) or _ledgers(self._ledgers_in_git(["HEAD"]))
        return ours + _ledgers(self._ledgers_in_git(OTHER_SIDES))

    @cached_property
    def reset(self) -> dict[str, int]:
        """For each arm, the latest overwrite that any ledger knows of."""
        overwrites = sorted(pair for ledger in self.ledgers for pair in ledger.reset.items())
        return dict(overwrites)

    @cached_property
    def design(self) -> Design | None:
        return next(iter(records(self._on_disk(layout.DESIGN), Design)), None)

    @cached_property
    def keeps_sessions(self) -> bool:
        """A team may keep them all out of git."""
        return any(map(layout.sessions_in, layout.run_folders(self.path)))

    def awaits_overwrite(self, arm: str) -> bool:
        """Whether an arm was reset and has had no run since, so that its folders are the replaced ones."""
        entries = (entry for ledger in self.ledgers for entry in ledger.runs.values() if entry.arm == arm)
        return arm in self.reset and all(entry.state == "missing" for entry in entries)

    def journalled(self, run: str) -> list[Row]:
        """The row that a launch was about to put beside the run's files."""
        return records(self._on_disk(f"{layout.PENDING}/{run}/{layout.DONE}"), Row)

    def rows(self, run: str, revision: str | None = None) -> list[Row]:
        """Every row on record for a run, the likeliest first."""
        if revision and revision not in self._rows_at:
            self._rows_at[revision] = _by_run(self._in_git([revision], layout.MEASURES))
        return [*(self._rows_at[revision][run] if revision else ()), *self._rows[run]]

    @cached_property
    def _rows(self) -> dict[str, list[Row]]:
        return _by_run(self._on_disk(layout.MEASURES) + self._in_git(["HEAD", *OTHER_SIDES], layout.MEASURES))

    @cached_property
    def patches(self) -> set[str]:
        """The digest of each patch that was scored."""
        own = (folder / layout.ROW for folder in layout.run_folders(self.path))
        rows = records((path.read_bytes() for path in own if path.exists()), Row)
        return {row.patch_digest for row in rows if row.patch_digest}

    def _ledgers_in_git(self, revisions: Iterable[str]) -> list[bytes]:
        return self._in_git(filter(self._shares_a_run, revisions), layout.LEDGER)

    def _shares_a_run(self, revision: str) -> bool:
        """If not, it is of an earlier matrix of the same name, whose overwrites must void nothing here."""
        rows = _by_run(self._in_git([revision], layout.MEASURES))
        for folder in layout.run_folders(self.path) if rows else ():
            name = (folder / layout.CONFIGURATION).relative_to(self.path).as_posix()
            for configuration in records(self._on_disk(name), Configuration):
                if any(is_row_of(row, configuration) for row in rows[folder.name]):
                    return True
        return False

    def _on_disk(self, name: str) -> list[bytes]:
        return [(self.path / name).read_bytes()] if (self.path / name).is_file() else []

    def _in_git(self, revisions: Iterable[str], name: str) -> list[bytes]:
        return [data for revision in revisions if (data := file_at(self.path, revision, name))]


def records(files: Iterable[bytes], kind: type[AnyRecord]) -> list[AnyRecord]:
    """Those that can be read, on either side of a conflict."""
    return _valid(_values(files), kind)


def _ledgers(files: Iterable[bytes]) -> list[Ledger]:
    return _valid(map(format0.converted_ledger, _values(files)), Ledger)


def _values(files: Iterable[bytes]) -> Iterator[object]:
    for side in (side for data in files for side in sides(data)):
        with suppress(ValueError, RecursionError):
            yield json.loads(side)


def _valid(values: Iterable[object], kind: type[AnyRecord]) -> list[AnyRecord]:
    found = []
    for value in values:
        with suppress(ValueError):
            found.append(kind.model_validate(value))
    return found


def _by_run(measures: Iterable[bytes]) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for row in _valid((row for rows in _values(measures) if isinstance(rows, list) for row in rows), Row):
        found[row.id].append(row)
    return found
