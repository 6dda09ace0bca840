"""Where paid attempts wait, in the workdir, when the archive cannot take them."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.files import read_folder, read_record, to_json, write
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.archive.store import Files, Store
from trysquare.events import note
from trysquare.process.scratch import remove
from trysquare.scenario.arm import digest_of
from trysquare.text import count


class Refuge:
    """Of one matrix, and used while that is locked."""

    def __init__(self, workdir: Path, matrix: Path) -> None:
        self._matrix = matrix
        self._folder = workdir / "unarchived" / f"{matrix.name[:150]}-{digest_of(matrix.resolve())}"

    @contextmanager
    def catching(self, row: Row, files: Files, *, scored: bool) -> Iterator[None]:
        """Keeps a run here if writing it to the archive fails. The failure goes on, and stops the launch."""
        try:
            yield
        except OSError:
            with suppress(OSError):
                remove(folder := self._folder / row.id)
                for name, data in files.items():
                    if data is not None:
                        write(folder / name, data)
                write(folder / (layout.DONE if scored else layout.HELD), to_json(row))
                note(f"{row.id}: the archive could not take it. It waits for a resume in {folder}")
            raise

    def hand_back(self) -> None:
        """Moves into the archive the runs that it still lacks."""
        if not self._folder.exists():
            return
        records = [path for name in (layout.HELD, layout.DONE) for path in self._folder.glob(f"*/{name}")]
        if matrix := Matrix.find(self._matrix):
            store, adopted = Store(matrix), 0
            for record in records:
                if _lacks(matrix, row := read_record(record, Row)):
                    files = read_folder(record.parent)
                    del files[record.name]
                    (store.record if record.name == layout.DONE else store.hold)(row, files)
                    adopted += 1
            store.flush()
            if adopted:
                note(f"Recovered {count(adopted, 'run')} that the archive had no room for earlier.")
        shutil.rmtree(self._folder)


def _lacks(matrix: Matrix, row: Row) -> bool:
    """A result that came meanwhile, from a teammate, stands."""
    if not matrix.ledger.admits(row) or row.arm_digest != matrix.ledger.cells.get(row.arm):
        return False
    recorded, held = matrix.rows.get(row.id), matrix.held.get(row.id)
    if recorded and (recorded.is_result or (recorded.attempts >= row.attempts and not row.is_result)):
        return False
    return held is None or held.attempts <= row.attempts
