"""Made-up matrices that stop early or have a baseline."""

import shutil

from tests.site.archives import edit, make_matrix, put, rows_of
from trysquare.analysis.stops import declare_rule, with_its_stops
from trysquare.archive import layout
from trysquare.archive.matrix import Matrix

MARGIN = {"better": "higher", "margin": 0.3}
TASKS = ("a", "b", "c", "d")


def stopped_matrix(
    archive,
    succeeds,
    scenario="s",
    repetitions=12,
    tasks=TASKS,
    overrun=0,
    baseline=False,
    provider="acme",
    delivers=None,
    **design,
):
    """A matrix as a launch with `stop_early` leaves it, on the criterion `ok`.

    `succeeds` gives each cell a test of a run's number in that cell. `overrun` runs are measured beyond the stops.
    `delivers` is a test of a run's row, which gives the metric `delivered`.
    """
    cells = tuple(succeeds)
    path = make_matrix(
        archive, scenario, cells, repetitions, tasks, metrics=("ok", "delivered"), provider=provider
    )
    edit(path / layout.DESIGN, lambda stored: stored.update(design, stop_early=True))
    if baseline:
        record = {"cell": cells[0], "repetitions": repetitions, "days": 30}
        edit(path / layout.LEDGER, lambda ledger: ledger.update(baseline=record))
    matrix = Matrix.read(path)
    rule = declare_rule(matrix.design, matrix.ledger)
    edit(path / layout.LEDGER, lambda ledger: ledger.update(stop_rule=rule.model_dump()))

    rows = rows_of(path)
    for row in rows:
        number = row["repetition"] * len(tasks) + tasks.index(row["task"])
        row["metrics"]["ok"] = bool(succeeds[row["cell"]](number))
        row["metrics"]["delivered"] = delivers is None or delivers(row)
        row["usage"]["cost"] = 0.5
        ran = matrix.run_path(row["id"]) / layout.CONFIGURATION
        edit(ran, lambda stored: stored["tries"][0]["usage"].update(cost=0.5))
        row["at_least"] = rule.at_least
        if matrix.design.declared_margin:
            row["margin"] = matrix.design.declared_margin.model_dump()
        if baseline and row["cell"] == cells[0]:
            row.update(baseline=True, launched="2026-03-01T09:00:00+00:00")
        else:
            row.update(stop_rule=rule.digest, launched="2026-03-20T09:00:00+00:00")
    put(path / layout.MEASURES, rows)

    matrix = with_its_stops(Matrix.read(path))
    ledger = matrix.ledger.model_dump()
    spared = [run for run in matrix.rows if run in matrix.beyond][overrun:]
    for run in spared:
        shutil.rmtree(matrix.run_path(run))
        ledger["runs"][run]["state"] = "missing"
    put(path / layout.LEDGER, ledger)
    put(path / layout.MEASURES, [row for row in rows if row["id"] not in spared])
    return path


def always(_number):
    return True


def never(_number):
    return False


def one_in(times):
    return lambda number: number % times == 0


def all_but_one_in(times):
    return lambda number: number % times != 0
