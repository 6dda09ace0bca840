"""When the order of events tells a person who fills a form which cell a run belongs to.

Suppose that a form is answered, and a cell is then added or measured again. Its runs are the only blanks.
"""

from collections.abc import Collection, Iterable, Sequence

from trysquare.archive.records import Row, Run

LATE_RUNS = "some cells' runs came after the others had been answered, which shows their cell"


def runs_given_away(
    rows: Iterable[Row], metrics: Collection[str], to_measure: Sequence[Run] = ()
) -> list[Run]:
    """The blanks whose cell a scorer can guess: they came late, make up most blanks, and are not of every cell."""
    answered: list[Row] = []
    blank: list[Row] = []
    for row in rows:
        if row.is_result:
            has_answers = all(metric in row.metrics or metric in row.unjudged for metric in metrics)
            (answered if has_answers else blank).append(row)
    if not answered:
        return []
    # A launch that was answered in part was shuffled with the rest, so its blanks tell nothing.
    shuffled = {row.launched for row in answered if not row.answered_late}
    late = [*(row for row in blank if row.launched not in shuffled), *to_measure]
    are_most = 2 * len(late) > len(blank) + len(to_measure)
    every_cell = {run.cell for run in (*answered, *blank, *to_measure)}
    return late if are_most and {run.cell for run in late} != every_cell else []
