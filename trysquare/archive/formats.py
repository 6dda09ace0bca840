"""Older formats of the archive, converted on reading. No other module tests a format's number.

Format 0, which the earlier trysquare wrote, has no `inputs/`. Its rows have no `ended` and no digest, so
`Row.has_run_record` is false. Format 1 has no `row.json`, and spells some cells' folders differently.
Format 3 is format 2 with looks or a baseline. Format 4 has an arm with a version of its own, follow-ups, services or an
image. Only such matrices are written in those two.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from trysquare.agents.transcript import Message, Transcript
from trysquare.archive import layout
from trysquare.archive.files import read_json, read_record
from trysquare.archive.records import FORMAT, LATEST_FORMAT, ArmRecord, Ledger, Row
from trysquare.errors import Refusal
from trysquare.scenario.arm import SERVICES, follow_up_file
from trysquare.text import slug, slug_without_marks

_PARTS_OF_FORMAT_4 = {"version", "image", SERVICES, follow_up_file(1)}


def refuse_later_format(matrix: Path, stored_ledger: object) -> None:
    number = stored_ledger.get("format") if isinstance(stored_ledger, dict) else None
    if isinstance(number, int) and number > LATEST_FORMAT:
        raise Refusal(f"{matrix} is in format {number}, from a later trysquare. Upgrade to read it.")


def has_inputs(ledger: Ledger) -> bool:
    """True if the matrix's format keeps an `inputs/` folder."""
    return ledger.format != 0


def has_rows_in_folders(ledger: Ledger) -> bool:
    """True if every release that can write the matrix keeps its `row.json` files up to date."""
    return ledger.format >= 2


def format_of(run_folders: list[Path]) -> int:
    """The format to record for a matrix that has lost its ledger."""
    if run_folders and not any((folder / layout.ROW).exists() for folder in run_folders):
        return 1
    return FORMAT


def in_its_format(ledger: Ledger, arms: Iterable[Mapping[str, str]]) -> Ledger:
    """The ledger with a format that keeps an earlier release from reading what it does not know.

    `arms` has the parts of each arm that the matrix holds.
    """
    if any(parts.keys() & _PARTS_OF_FORMAT_4 for parts in arms):
        return ledger.but(format=4)
    return ledger.but(format=max(ledger.format, 3)) if ledger.stop_rule or ledger.baseline else ledger


def newer_format(one: Ledger, other: Ledger) -> int:
    return max(one.format, other.format)


def converted_ledger(stored: Any) -> Any:
    """`state.json` as today's `Ledger` reads it. Only format 0 needs any change."""
    if not isinstance(stored, dict) or stored.get("format"):
        return stored
    ledger = dict(stored)
    # It digested declarations and not content, so its digests say nothing of what ran.
    digests = ledger.pop("cells", None)
    if digests:
        ledger["declaration_digests"] = digests
    # There are only two layouts, and its word for the second is not on record.
    if ledger.get("layout") not in (None, "by-cell"):
        ledger["layout"] = "blind"
    return ledger


def lacks_unjudged_metrics(row: Row) -> bool:
    """True for a row of format 0, which does not say which metrics were left unjudged."""
    return row.state == "valid" and not row.has_run_record and not row.scored_by


def with_unjudged_metrics(row: Row, folder: Path) -> Row:
    """The row with the unjudged metrics that the validators' answers in its folder name."""
    unjudged = {}
    for path in sorted((folder / layout.VALIDATION).glob("*.json")):
        try:
            answer = read_json(path)
        except Refusal:  # The row stands without it.
            continue
        if isinstance(answer, dict) and isinstance(answer.get("unjudged"), dict):
            for metric, reason in answer["unjudged"].items():
                if row.metrics.get(metric) is None:
                    unjudged[metric] = str(reason or "")
    return row.but(unjudged=unjudged | row.unjudged)


def arm_folder(matrix: Path, cell: str, task: str | None) -> str:
    """An arm's folder in the matrix. One that format 1 stored under another spelling stays there."""
    usual = layout.arm_folder(cell, task)
    earlier = layout.arm_folder(cell, task, slug_without_marks)
    path = matrix / earlier / layout.ARM
    if earlier != usual and path.exists():
        record = read_record(path, ArmRecord)
        if (record.cell, record.task) == (cell, task):
            return earlier
    return usual


def respelled_cell_folders(matrix: Path, rows: Iterable[Row]) -> dict[str, Path]:
    """The folder under `runs/` of each cell that an earlier format may have spelled otherwise, found by a run."""
    any_run = {}
    for row in rows:
        if not row.has_run_record or slug(row.cell) != slug_without_marks(row.cell):
            any_run[row.cell] = row.id
    folders = {}
    for cell, run in any_run.items():
        found = list((matrix / layout.RUNS).glob(f"*/{run}"))
        if found:
            folders[cell] = found[0].parent
    return folders


def texts_in(session: Transcript) -> tuple[str, str]:
    """The prompt and the final response, which format 0 kept in the session alone."""
    for event in session.events:
        if isinstance(event, Message) and event.role == "user":
            return event.text, session.response
    return "", session.response


def row_from(blank: Row, session: bytes, transcript: Transcript, attempts: int, has_patch: bool) -> Row:
    """A lost row of format 0, as far as the run's folder tells it.

    The session's first and last times stand for its duration.
    """
    stamps = re.findall(rb'"timestamp": ?"(\d{4}-[-\d]+T[\d:.]+Z)"', session)
    times = [datetime.fromisoformat(stamp.decode()) for stamp in stamps]
    is_result = transcript.usage.shows_work and not transcript.error and has_patch
    return blank.but(
        usage=transcript.usage,
        state="unscored" if is_result else "empty",
        duration=round((max(times) - min(times)).total_seconds()) if times else 0,
        attempts=attempts or 1,
        model_id=None,
    )


def explains_excess(row: Row, figure: str, excess: float) -> bool:
    """True if format 0 explains why a row counts more than its session does.

    It counted retries in a stream that it did not keep, and a failed request as a turn.
    """
    return not row.has_run_record and (figure == "retries" or (figure == "turns" and excess > 0))


def sessions_left_in(workdir: Path, matrix: str, run: str) -> list[Path]:
    """Some matrices of format 0 have their sessions in the workdir, and not in the archive."""
    return sorted((workdir / matrix / run / layout.SESSIONS).glob("*.jsonl"))
