"""What a cell pays for one success, its failures included."""

import math
from collections.abc import Sequence

from trysquare.archive.records import Design, Row


def success_of(design: Design) -> bool:
    """The value of a boolean criterion that is wanted."""
    return design.better != "lower"


def price_of_success(rows: Sequence[Row], counted: Sequence[Row], design: Design) -> float | None:
    """The price of a cell's valid runs, over those that count and have the better value of a boolean criterion.

    A run that validity removed was paid for, and is no success. There is no figure if a run has no price.
    """
    successes = sum(row.metrics.get(design.criterion) is success_of(design) for row in counted)
    prices = [row.usage.cost for row in rows if design.criterion not in row.unjudged]
    return math.fsum(prices) / successes if successes and all(prices) else None
