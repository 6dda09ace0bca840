"""Reports made straight from rows."""

from tests.archives import matrix_of, row
from trysquare.analysis.build import build_report


def runs(true, of):
    return [True] * true + [False] * (of - true)


def report_of(folder, rows, **design):
    return build_report(matrix_of(folder, rows, **design))


def two_cells(size=2):
    """The rows of `base`, then as many of `new`. Every run succeeds."""
    return [row(cell, number, ok=True) for cell in ("base", "new") for number in range(size)]


def on_tasks(successes):
    """Two runs of each cell on each task. `successes` gives, by cell and task, how many succeed."""
    rows = []
    for cell, by_task in successes.items():
        for task, true in by_task.items():
            rows += [row(cell, number, task, ok=number < true) for number in range(2)]
    return rows
