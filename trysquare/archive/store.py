"""Writing a matrix, run by run, so that a stop at any moment loses no result and mixes none.

A run's files and row go first to `.pending/<id>/`, where they outlive the launch. A finished run's files
then go to `runs/`, its row beside them and to the measures, and its state to the ledger, in that order.
So the run's folder is the truth, and the measures and the ledger's states are derived from it.
"""

import shutil
import tempfile
import threading
import time
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.files import PARTIAL, read_folder, read_record, to_json, write
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Configuration, Ledger, Row, StoredStop, ToFinish
from trysquare.events import note
from trysquare.process.scratch import remove
from trysquare.scenario.arm import digest_of
from trysquare.text import count

Files = Mapping[str, bytes | None]
"""A run's files by their paths in its folder. None removes one."""

_WRITTEN_AT_ONCE_UP_TO = 200
_GIT_ATTRIBUTES = b"""\
# Patches and sessions must keep their bytes.
* -text
# Lines from two measurements of a run make no run.
runs/** merge=binary
"""


class Store:
    """The one writer of a matrix. It is used while the matrix is locked, from any thread."""

    def __init__(self, matrix: Matrix) -> None:
        self.path, self.ledger, self.rows = matrix.path, matrix.ledger, dict(matrix.rows)
        self._paths = matrix
        self._lock = threading.RLock()
        self._encoded_rows: dict[str, bytes] = {}
        self._unwritten: set[str] = set()
        """The runs that the summary files are behind on. A launch that was killed may have left some."""
        for path in (self.path / layout.PENDING).glob(f"*/{layout.DONE}"):
            self._unwritten.add(path.parent.name)
        for run, row in self.rows.items():
            if self.ledger.runs[run].state != row.state:
                self._unwritten.add(run)
        self._measures_lost = bool(self.rows) and not (self.path / layout.MEASURES).exists()
        self._written_at = 0.0
        self._published = True
        self.was_published = {path.name for path in self._published_files()}

    @property
    def matrix(self) -> Matrix:
        with self._lock:
            return Matrix(self.path, self.ledger, self.ledger.in_plan_order(self.rows))

    def begin(self, ledger: Ledger, aside: Path, vacate: Container[str] = ()) -> Path | None:
        """Starts a launch. Runs that the ledger voids, or to `vacate`, move under `aside`, and it says where."""
        self.flush()
        standing = {run: row for run, row in self.rows.items() if run not in vacate and ledger.admits(row)}
        drops_rows = len(standing) < len(self.rows)
        kept = self._keep_copies(aside) if drops_rows else None
        if drops_rows or ledger.runs.keys() != self.ledger.runs.keys():
            self.unpublish()
        self.ledger, self.rows = ledger, standing
        write(self.path / layout.LEDGER, to_json(self._derived_ledger()))
        write(self.path / ".gitattributes", _GIT_ATTRIBUTES)
        self._paths = Matrix(self.path, ledger.but(layout=self._paths.layout), self.rows)
        self._write()
        return self._tidy(aside, kept)

    def rewrite(self) -> None:
        """Writes the ledger and every row afresh, whatever their files hold."""
        write(self.path / ".gitattributes", _GIT_ATTRIBUTES)
        for run in self.rows:
            write(self._paths.run_path(run) / layout.ROW, self._row_json(run))
        self._write()

    def hold(self, row: Row, files: Files) -> None:
        """Keeps a run that is under way: a failed attempt, or a result that is not yet scored."""
        if row.id in self._unwritten:  # Its folder is about to be removed.
            self.flush()
        _write_files(self._pending(row.id), files)
        write(self._pending(row.id) / layout.HELD, to_json(row))

    def held_files(self, row: Row) -> dict[str, bytes]:
        """A held run's files, without those of a later attempt that a kill cut off from its row."""
        folder = self._pending(row.id)
        tries = read_record(folder / layout.CONFIGURATION, Configuration).tries
        own = {f"{layout.SESSIONS}/{each.session}" for each in tries[: row.attempts]}
        files = {}
        for name, data in read_folder(folder).items():
            is_later_session = name.startswith(f"{layout.SESSIONS}/") and name not in own
            is_later_patch = name == layout.PATCH and not row.is_result
            if not (is_later_session or is_later_patch or name in (layout.HELD, layout.DONE)):
                files[name] = data
        return files

    def record(self, row: Row, files: Files) -> None:
        """Makes a run's row and files durable, then brings the measures up to date if that is due."""
        self.journal(row, files)
        self.flush(when_due=True)

    def journal(self, row: Row, files: Files) -> None:
        """Makes a run's row and files durable. The measures follow at the next flush."""
        changed = row != self.rows.get(row.id)
        if changed:
            self.unpublish()
        _write_files(self._paths.run_path(row.id), files)
        if changed:
            with self._lock:
                write(self._pending(row.id) / layout.DONE, to_json(row))
                self.rows[row.id] = row
                self._encoded_rows.pop(row.id, None)
                self._unwritten.add(row.id)

    def flush(self, when_due: bool = False) -> None:
        """Writes the measures and the ledger. For a large matrix that is due once a second at most."""
        with self._lock:
            large = len(self.ledger.runs) > _WRITTEN_AT_ONCE_UP_TO
            can_wait = when_due and large and time.monotonic() - self._written_at < 0.8
            if (self._unwritten or self._measures_lost) and not can_wait:
                self._write()

    def keep_stops(self, stops: dict[str, StoredStop]) -> None:
        """Records where the looks have ended the cells, and whether the matrix is complete with that."""
        with self._lock:
            has_changed = stops != self.ledger.stops
            self.ledger = self.ledger.but(stops=stops)
            if has_changed or self.ledger.complete != self.matrix.complete:
                self._write()

    def unpublish(self) -> None:
        """Removes the synthesis, which must never outlive the rows that it was made from."""
        with self._lock:
            if self._published:
                for path in self._published_files():
                    path.unlink()
                self._published = False

    def publish(self, files: Mapping[str, bytes]) -> None:
        self._published = True
        _write_files(self.path, {**files, layout.TO_FINISH: None})

    def replace_folder(self, name: str, files: Mapping[str, bytes]) -> None:
        folder = self.path / name
        for path in list(folder.rglob("*")):
            if path.is_file() and path.relative_to(folder).as_posix() not in files:
                path.unlink()
        _write_files(folder, files)

    def write(self, files: Files) -> None:
        _write_files(self.path, files)

    def keep_to_finish(self, stopped: str = "") -> None:
        """Records that the matrix is unfinished, and why the launch stopped. `publish` removes the record."""
        self.write({layout.TO_FINISH: to_json(ToFinish(stopped=stopped))})

    def _published_files(self) -> list[Path]:
        files: list[Path] = []
        for pattern in layout.PUBLISHED:
            files += self.path.glob(pattern)
        return files

    def _pending(self, run: str) -> Path:
        return self.path / layout.PENDING / run

    def _row_json(self, run: str) -> bytes:
        return to_json({"id": run} | self.rows[run].model_dump())

    def _write(self) -> None:
        """Writes each new row to its folder, then the summary files, and only then drops the pending copies."""
        for run in self._unwritten & self.rows.keys():
            folder = self._paths.run_path(run)
            if folder.is_dir():
                write(folder / layout.ROW, self._row_json(run))
        write(self.path / layout.MEASURES, self._measures_json())
        self.ledger = self._derived_ledger()
        write(self.path / layout.LEDGER, to_json(self.ledger))
        for run in self._unwritten:
            (self._pending(run) / layout.HELD).unlink(missing_ok=True)
            remove(self._pending(run))
        self._unwritten.clear()
        self._measures_lost = False
        self._written_at = time.monotonic()

    def _measures_json(self) -> bytes:
        """The rows as an indented JSON list. Each is encoded once, since a launch writes the list after every run."""
        items = []
        for run in self.ledger.in_plan_order(self.rows):
            if run not in self._encoded_rows:
                self._encoded_rows[run] = self._row_json(run).strip().replace(b"\n", b"\n  ")
            items.append(self._encoded_rows[run])
        return b"[\n  " + b",\n  ".join(items) + b"\n]\n" if items else b"[]\n"

    def _derived_ledger(self) -> Ledger:
        runs = dict(self.ledger.runs)
        for run, row in self.rows.items():
            if (runs[run].state, runs[run].attempts) != (row.state, row.attempts):
                runs[run] = runs[run].but(state=row.state, attempts=row.attempts)
        return self.ledger.but(runs=runs, complete=self.matrix.complete)

    def _keep_copies(self, aside: Path) -> Path:
        kept = new_folder(aside, self.path.name)
        for name in (layout.LEDGER, layout.MEASURES):
            shutil.copyfile(self.path / name, kept / name)
        if (self.path / "inputs").is_dir():
            shutil.copytree(self.path / "inputs", kept / "inputs")
        return kept

    def _tidy(self, aside: Path, kept: Path | None) -> Path | None:
        """Moves out the folders of runs that have no row, and drops what a killed launch left half done."""
        held = self.matrix.held
        for path in (self.path / layout.PENDING).iterdir():
            if path.is_dir() and path.name not in held:
                remove(path)
        for path in list(self.path.rglob(f".*{PARTIAL}")):
            path.unlink()
        pattern = "runs/*/" if self._paths.layout == "blind" else "runs/*/*/"
        for path in list(self.path.glob(pattern)):
            if not path.is_dir() or path.name in self.rows:
                continue
            kept = kept or new_folder(aside, self.path.name)
            target = kept / path.relative_to(self.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, target)
            if not any(path.parent.iterdir()):
                path.parent.rmdir()
        return kept


def new_folder(parent: Path, name: str) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{name[:150]}-", dir=parent))


def _write_files(folder: Path, files: Files) -> None:
    for name, data in files.items():
        if data is None:
            (folder / name).unlink(missing_ok=True)
        else:
            write(folder / name, data)


class Spool:
    """Where paid attempts wait, in the workdir, when the archive cannot take them.

    It belongs to one matrix, and is used while that is locked.
    """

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
                folder = self._folder / row.id
                remove(folder)
                _write_files(folder, files)
                write(folder / (layout.DONE if scored else layout.HELD), to_json(row))
                note(f"{row.id}: the archive could not take it. It waits for a resume in {folder}")
            raise

    def hand_back(self) -> None:
        """Moves into the archive the runs that it still lacks."""
        if not self._folder.exists():
            return
        records = [*self._folder.glob(f"*/{layout.HELD}"), *self._folder.glob(f"*/{layout.DONE}")]
        matrix = Matrix.find(self._matrix)
        if matrix:
            store, adopted = Store(matrix), 0
            for record in records:
                row = read_record(record, Row)
                if not _lacks(matrix, row):
                    continue
                files = read_folder(record.parent)
                del files[record.name]
                if record.name == layout.DONE:
                    store.record(row, files)
                else:
                    store.hold(row, files)
                adopted += 1
            store.flush()
            if adopted:
                note(f"Recovered {count(adopted, 'run')} that the archive had no room for earlier.")
        shutil.rmtree(self._folder)


def _lacks(matrix: Matrix, row: Row) -> bool:
    """True if the matrix still needs a spooled run. A result that came meanwhile, from a teammate, stands."""
    if not matrix.ledger.admits(row) or row.arm_digest != matrix.ledger.cells.get(row.arm):
        return False
    recorded, held = matrix.rows.get(row.id), matrix.held.get(row.id)
    if recorded and (recorded.is_result or (recorded.attempts >= row.attempts and not row.is_result)):
        return False
    return held is None or held.attempts <= row.attempts
