"""Format 0, which the earlier trysquare wrote, converted on reading. No other module knows its ways.

It recorded less. A matrix has no `inputs/`, and a row no `ended` and no digest, so `Row.has_run_record` is false.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from trysquare.agents.transcript import Message, Transcript
from trysquare.archive import layout
from trysquare.archive.files import read_json
from trysquare.archive.records import Row
from trysquare.errors import Refusal


def converted_ledger(stored: Any) -> Any:
    """`state.json` as today's `Ledger` reads it. That of a later format is left as it is."""
    if not isinstance(stored, dict) or stored.get("format"):
        return stored
    ledger = dict(stored)
    # It digested declarations and not content, so its digests say nothing of what ran.
    if digests := ledger.pop("cells", None):
        ledger["declaration_digests"] = digests
    # There are only two layouts, and its word for the second is not on record.
    if ledger.get("layout") not in (None, "by-cell"):
        ledger["layout"] = "blind"
    return ledger


def converted_rows(rows: dict[str, Row], folder_of: Callable[[str], Path]) -> dict[str, Row]:
    """Its rows do not say which metrics were left unjudged. Only the validators' answers do."""
    converted = dict(rows)
    for run, row in rows.items():
        if row.state == "valid" and not row.has_run_record and not row.scored_by:
            lacking = {
                name: why for name, why in _unjudged(folder_of(run)).items() if row.metrics.get(name) is None
            }
            converted[run] = row.but(unjudged=lacking | row.unjudged)
    return converted


def texts_in(session: Transcript) -> tuple[str, str]:
    """The prompt and the final response, which it kept in the session alone."""
    asked = (each.text for each in session.events if isinstance(each, Message) and each.role == "user")
    return next(asked, ""), session.response


def row_from(blank: Row, session: bytes, transcript: Transcript, attempts: int, has_patch: bool) -> Row:
    """A lost row, as far as the run's folder tells it. The session's first and last times stand for its duration."""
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
    """It counted retries in a stream that it did not keep, and a failed request as a turn."""
    return not row.has_run_record and (figure == "retries" or (figure == "turns" and excess > 0))


def sessions_left_in(workdir: Path, matrix: str, run: str) -> list[Path]:
    """Some of its matrices have their sessions in its workdir, and not in the archive."""
    return sorted((workdir / matrix / run / layout.SESSIONS).glob("*.jsonl"))


def _unjudged(folder: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in sorted((folder / layout.VALIDATION).glob("*.json")):
        with suppress(Refusal):  # The row stands without it.
            answer = read_json(path)
            if isinstance(answer, dict) and isinstance(answer.get("unjudged"), dict):
                found |= {name: str(why or "") for name, why in answer["unjudged"].items()}
    return found
