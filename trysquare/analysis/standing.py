"""How far a matrix has come. It holds no score: seeing them come in invites stopping at a lucky moment."""

import time
from collections import Counter
from dataclasses import dataclass
from statistics import fmean

from trysquare.archive.live import Live
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.usage import Usage


@dataclass(frozen=True)
class Tally:
    """How many runs of a cell are results, and how many are not yet."""

    done: int
    to_do: int


@dataclass(frozen=True)
class Failure:
    """A run that produced nothing or failed a validator. `run` is empty if it is blind."""

    run: str
    detail: str


@dataclass(frozen=True, kw_only=True)
class Standing:
    """How far a matrix has come. It holds no score: seeing them come in invites stopping at a lucky moment."""

    cells: dict[str, Tally]
    failures: tuple[Failure, ...]
    spent: Usage
    blind: bool
    complete: bool
    seconds_left: float | None


@dataclass(frozen=True)
class Sighting:
    """One look at a matrix. `standing` is None until it has a ledger, and `live` when nothing is measuring."""

    standing: Standing | None
    live: Live | None
    was_killed: bool = False
    withheld: str | None = None
    """Once nothing is measuring: why there is no synthesis, and what to do."""


def standing_of(matrix: Matrix, live: Live | None) -> Standing:
    ledger, rows = matrix.ledger, matrix.rows | matrix.held
    blind = bool(matrix.design and matrix.design.form_metrics) and matrix.layout == "blind"
    cell_of = {}
    for run, entry in ledger.runs.items():
        if entry.arm not in ledger.stale:
            cell_of[run] = entry.cell
    asked = Counter(cell_of.values())
    done = Counter(row.cell for row in matrix.results if row.id in cell_of)
    cells = {}
    for cell in matrix.cells:
        if asked[cell]:
            cells[cell] = Tally(done[cell], asked[cell] - done[cell])

    spent = Usage()
    failures = []
    for row in rows.values():
        spent += row.spent
        if row.id in cell_of and row.state in ("empty", "validator_failed"):
            failures.append(Failure("" if blind else row.name_with(row.id), row.detail))
    if blind:  # The plan's order would tell a run's cell.
        failures.sort(key=lambda failure: failure.detail)
    return Standing(
        cells=cells,
        failures=tuple(failures),
        spent=spent,
        blind=blind,
        complete=matrix.complete,
        seconds_left=seconds_left(live, [*rows.values()], time.time()) if live else None,
    )


def seconds_left(live: Live, rows: list[Row], now: float) -> float | None:
    """Estimates the time left at the pace of this launch, or until it has one, of the results from before."""
    earlier = [row.duration for row in rows if row.is_result]
    pace = live.seconds_a_run or (fmean(earlier) if earlier else None)
    if pace is None or not live.at_once:
        return None
    to_go = [max(0, pace - (now - run.since)) for run in live.under_way]
    to_go += [pace] * live.waiting
    return max([sum(to_go) / live.at_once, *to_go])
