"""Whether a matrix's rows and its runs' folders tell of the same runs, as they may not after a merge.

It reads each run's small records and its patch, and never a session.
"""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from trysquare.archive import layout
from trysquare.archive.files import read_record
from trysquare.archive.records import Configuration, Row
from trysquare.errors import Refusal
from trysquare.scenario.arm import Blob

if TYPE_CHECKING:
    from trysquare.archive.matrix import Matrix

_FIGURES = {"state", "metrics", "usage", "duration", "generation"}


def flaws(matrix: "Matrix") -> dict[str, str]:
    """What is wrong with each run whose row and folder do not go together."""
    results = [row for row in matrix.rows.values() if row.is_result]
    sessions = {row.id: _sessions(matrix.run_path(row.id)) for row in results}
    # A team may keep all its sessions out of git, for their size.
    keeps_sessions = any(sessions.values())
    found = {row.id: _flaw(matrix, row, sessions[row.id] if keeps_sessions else None) for row in results}
    for folder in layout.run_folders(matrix.path):
        if _is_unrecorded(matrix, folder):
            found[folder.name] = "its result is in runs/, and not in the measures"
    return {run: flaw for run, flaw in found.items() if flaw}


def patch_digest(patch: bytes) -> str:
    return Blob(patch).digest


def is_row_of(row: Row, configuration: Configuration) -> bool:
    """Whether a row tells of the attempt that a folder kept. With no record of attempts, it is taken to."""
    if not (row.has_run_record or configuration.tries):
        return True
    return any((kept.usage, kept.duration) == (row.usage, row.duration) for kept in configuration.tries[-1:])


def foreign_sessions(sessions: Collection[str], configuration: Configuration) -> set[str]:
    """No two sessions share a name, so a merge of two measurements of one run leaves those of both."""
    return set(sessions) - {each.session for each in configuration.tries} if configuration.tries else set()


def is_void(matrix: "Matrix", folder: Path) -> bool:
    """Whether a folder with no row is one that an overwrite replaced, and was stopped before it moved."""
    entry = matrix.ledger.runs.get(folder.name)
    if (folder / layout.ROW).exists():
        row = read_record(folder / layout.ROW, Row)
        return row.generation < matrix.ledger.reset.get(row.arm, 0)
    if entry is None or entry.arm not in matrix.ledger.reset:
        return False
    return not any(row.arm == entry.arm for row in matrix.rows.values())


def _sessions(folder: Path) -> set[str]:
    return {path.name for path in layout.sessions_in(folder)}


def _flaw(matrix: "Matrix", row: Row, sessions: set[str] | None) -> str | None:
    folder = matrix.run_path(row.id)
    if not folder.is_dir():
        stands_alone = not row.has_run_record and not (matrix.path / layout.RUNS).exists()
        return None if stands_alone else "its folder is missing"
    if not row.has_run_record:
        return None
    if missing := [name for name in layout.OF_A_RESULT if not (folder / name).is_file()]:
        return f"its {missing[0]} is missing"
    configuration = matrix.configuration(row.id)
    if not is_row_of(row, configuration):
        return "its row is not that of its files"
    if sessions is not None and configuration.tries[-1].session not in sessions:
        return "its session is missing"
    if foreign_sessions(sessions or (), configuration):
        return "its folder mixes two measurements"
    if row.patch_digest and row.patch_digest != patch_digest((folder / layout.PATCH).read_bytes()):
        return f"its {layout.PATCH} is not the one that was scored"
    if row.arm_digest and row.arm_digest != matrix.ledger.cells.get(row.arm):
        return "it was measured with another set-up than its cell's"
    if _has_other_figures(matrix, row):
        return f"its row differs from its {layout.ROW}"
    return None


def _has_other_figures(matrix: "Matrix", row: Row) -> bool:
    own = matrix.run_path(row.id) / layout.ROW
    if not own.exists() or (matrix.path / layout.PENDING / row.id).exists():
        return False
    return read_record(own, Row).model_dump(include=_FIGURES) != row.model_dump(include=_FIGURES)


def _is_unrecorded(matrix: "Matrix", folder: Path) -> bool:
    """Only a result has a patch. A launch that is writing or carrying it has its row elsewhere."""
    row, entry = matrix.rows.get(folder.name), matrix.ledger.runs.get(folder.name)
    if row and (row.is_result or not row.has_run_record):
        return False
    if folder.name in matrix.held or (entry and entry.carried) or not (folder / layout.PATCH).exists():
        return False
    try:
        return not is_void(matrix, folder)
    except Refusal:
        return True
