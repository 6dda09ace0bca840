"""The columns of figures in a matrix's list of runs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from trysquare.analysis.gaps import Unit
from trysquare.archive.records import Row
from trysquare.usage import ESTIMATED


class Column(NamedTuple):
    """With a `usual` value, the column is listed only if some run has another."""

    label: str
    unit: Unit
    read: Callable[[Row], float]
    usual: int | None = None
    estimated: Callable[[Row], float] = lambda _: 0


_COLUMNS = (
    Column("tokens in", "count", lambda row: row.usage.input),
    Column("tokens out", "count", lambda row: row.usage.output),
    Column("turns", "count", lambda row: row.usage.turns),
    Column("duration (s)", "seconds", lambda row: row.duration),
    Column("price", "price", lambda row: row.usage.cost, usual=0, estimated=lambda row: row.usage.estimated),
    Column("retries", "count", lambda row: row.usage.retries, usual=0),
    Column("attempts", "count", lambda row: row.attempts, usual=1),
    Column(
        "discarded price",
        "price",
        lambda row: row.discarded_usage.cost,
        usual=0,
        estimated=lambda row: row.discarded_usage.estimated,
    ),
)


def columns_for(rows: Sequence[Row]) -> list[Column]:
    shown = (column for column in _COLUMNS if any(column.read(row) != column.usual for row in rows))
    return [
        column._replace(label=column.label + ESTIMATED * any(map(column.estimated, rows))) for column in shown
    ]
