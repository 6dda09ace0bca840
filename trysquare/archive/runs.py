"""A matrix's runs on disk: their rows, the files in their folders, and whether the two go together.

After a merge they may not. The checks read a run's small records and its patch, and never a session.
"""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from trysquare.archive import formats, layout
from trysquare.archive.files import as_record, damaged, read_json, read_record
from trysquare.archive.records import RESULTS, Configuration, FailedTest, Ledger, Row
from trysquare.errors import Refusal
from trysquare.scenario.arm import Blob

HEADER = re.compile(rb"^diff --git (.{0,8192})", re.MULTILINE)
_SAME_NAME = re.compile(rb'("?)a/(.+?)"? "?b/\2"?\r?')
_FIGURES = {"state", "metrics", "usage", "duration", "generation"}


def read_rows(matrix: Path, ledger: Ledger) -> dict[str, Row]:
    """The rows in plan order. They come from the measures, or from the runs' folders if those are lost."""
    # They are read in the reverse of the order of writing, so that a launch under way loses no row between.
    pending = _admitted(ledger, pending_rows(matrix, layout.DONE))
    measures = matrix / layout.MEASURES
    if measures.exists():
        found = _admitted(ledger, _read_measures(measures)) | pending
    else:
        found = _rows_in_folders(matrix, ledger) | pending
        is_ahead = any(_is_ahead_of(ledger, found[run]) for run in found.keys() - pending.keys())
        if is_ahead or not _accounts_for_every_run(ledger, found):
            # A part of the rows would drop paid attempts unseen, and an older ledger would misstate how the
            # runs were measured. Only `trysquare rebuild` can work those out.
            found = pending
    for run, entry in ledger.runs.items():
        if run not in found:
            if entry.state in RESULTS:
                raise damaged(measures, f"it has no row for the run {run}, which {layout.LEDGER} lists")
        elif (found[run].arm, found[run].repetition) != (entry.arm, entry.repetition):
            raise damaged(measures, f"it and {layout.LEDGER} disagree on which run {run} is")
    return ledger.in_plan_order(found)


def _admitted(ledger: Ledger, rows: list[Row]) -> dict[str, Row]:
    return {row.id: row for row in rows if ledger.admits(row)}


def _read_measures(path: Path) -> list[Row]:
    stored = read_json(path)
    if not isinstance(stored, list):
        raise damaged(path, "it is not a list of rows")
    rows = [as_record(each, Row, path) for each in stored]
    for run, times in Counter(row.id for row in rows).items():
        if times > 1:
            raise damaged(path, f"the run {run} has two rows")
    return rows


def _rows_in_folders(matrix: Path, ledger: Ledger) -> dict[str, Row]:
    """Each run's `row.json`. It gives none if the format keeps none, or if a row is in a folder not its own."""
    if not formats.has_rows_in_folders(ledger):
        return {}
    rows = {}
    for folder in layout.run_folders(matrix):
        row = read_row(folder)
        if row and ledger.admits(row):
            if row.id != folder.name or row.id in rows:
                return {}
            rows[row.id] = row
    return rows


def _is_ahead_of(ledger: Ledger, row: Row) -> bool:
    """True if the ledger knows nothing of the row's run or of its overwrite, as after a merge that kept one side's."""
    return ledger.runs[row.id].state == "missing" or row.generation > ledger.relaunches


def _accounts_for_every_run(ledger: Ledger, rows: dict[str, Row]) -> bool:
    """True if there is a row for each run that the ledger says was made, and a result where it lists one."""
    for run, entry in ledger.runs.items():
        if entry.state == "missing":
            continue
        if run not in rows or (entry.state in RESULTS and not rows[run].is_result):
            return False
    return True


def pending_rows(matrix: Path, file_name: str) -> list[Row]:
    """The rows in `.pending/` that are done, or else those that are held."""
    rows = []
    for path in (matrix / layout.PENDING).glob(f"*/{file_name}"):
        try:
            rows.append(read_record(path, Row))
        except Refusal:
            if path.exists():  # Otherwise a launch has just moved it into the measures.
                raise
    return rows


def read_configuration(folder: Path) -> Configuration:
    path = folder / layout.CONFIGURATION
    return read_record(path, Configuration) if path.exists() else Configuration()


def read_row(folder: Path) -> Row | None:
    path = folder / layout.ROW
    return read_record(path, Row) if path.exists() else None


def session_names(folder: Path) -> list[str]:
    return [path.name for path in layout.sessions_in(folder)]


def day_measured(folder: Path) -> str:
    """The date that starts the name of the run's last session, or an empty string."""
    latest = ""
    for path in (folder / layout.SESSIONS).glob("*"):
        day = re.match(r"\d{4}-\d\d-\d\d", path.name)
        if day:
            latest = max(latest, day[0])
    return latest


def failed_tests(folder: Path) -> list[FailedTest]:
    path = folder / layout.FAILED_TESTS
    if not path.is_file():
        return []
    return [as_record(each, FailedTest, path) for each in read_json(path)]


def patch_digest(patch: bytes) -> str:
    return Blob(patch).digest


def paths_in(patch: bytes) -> list[str]:
    """The files that a patch names."""
    return [path_in(header) for header in HEADER.findall(patch)]


def deleted_in(patch: bytes) -> list[str]:
    """The files that a patch deletes."""
    return [
        path_in(header) for header in re.findall(HEADER.pattern + rb"\ndeleted file ", patch, re.MULTILINE)
    ]


def path_in(header: bytes) -> str:
    """The file that the text after `diff --git` names. A rename keeps both of its names."""
    same = _SAME_NAME.fullmatch(header)
    if not same:
        return header.decode(errors="replace").removeprefix("a/").replace(" b/", " → ")
    is_quoted, name = same.groups()
    if is_quoted:  # Git spells odd bytes as C does.
        name = name.decode("unicode_escape", "replace").encode("latin-1", "replace")
    return name.decode(errors="replace")


def is_row_of(row: Row, configuration: Configuration) -> bool:
    """True if a row tells of the attempt that a folder kept. With no record of attempts, it is taken to."""
    if not configuration.tries:
        return not row.has_run_record
    kept = configuration.tries[-1]
    return (kept.usage, kept.duration) == (row.usage, row.duration)


def foreign_sessions(sessions: Collection[str], configuration: Configuration) -> set[str]:
    """The sessions of another measurement of the run.

    No two sessions share a name, so a merge of two measurements leaves those of both.
    """
    if not configuration.tries:
        return set()
    return set(sessions) - {attempt.session for attempt in configuration.tries}


def flaw_in(matrix: Path, ledger: Ledger, row: Row, folder: Path, keeps_sessions: bool) -> str | None:
    """What is wrong with a result, if its row and its folder do not go together."""
    if not folder.is_dir():
        needs_no_folder = not row.has_run_record and not (matrix / layout.RUNS).exists()
        return None if needs_no_folder else "its folder is missing"
    if not row.has_run_record:
        return None
    for name in layout.OF_A_RESULT:
        if not (folder / name).is_file():
            return f"its {name} is missing"
    configuration = read_configuration(folder)
    if not is_row_of(row, configuration):
        return "its row is not that of its files"
    if keeps_sessions:
        sessions = session_names(folder)
        if configuration.tries[-1].session not in sessions:
            return "its session is missing"
        if foreign_sessions(sessions, configuration):
            return "its folder mixes two measurements"
    if row.patch_digest and row.patch_digest != patch_digest((folder / layout.PATCH).read_bytes()):
        return f"its {layout.PATCH} is not the one that was scored"
    if row.arm_digest and row.arm_digest != ledger.cells.get(row.arm):
        return "it was measured with another set-up than its cell's"
    if (matrix / layout.PENDING / row.id).exists():  # A launch is about to write its row.json.
        return None
    own = read_row(folder)
    if own and own.model_dump(include=_FIGURES) != row.model_dump(include=_FIGURES):
        return f"its row differs from its {layout.ROW}"
    return None
