"""Two matrices side by side. They were not interleaved, so there is no verdict."""

from collections.abc import Iterator

from trysquare.analysis.build import counted_runs, score_of
from trysquare.analysis.gaps import Measure, samples
from trysquare.analysis.setups import setup_of
from trysquare.analysis.verdict import mean_over_tasks
from trysquare.analysis.withheld import withheld
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.errors import Refusal
from trysquare.render import figures
from trysquare.render.notices import is_simulated
from trysquare.render.synthesis import layout
from trysquare.render.tables import Table, TableEntry

_NEAR_ZERO_RETRIES = 0.05
_COSTS = {"input": Measure("in", "count"), "output": Measure("out", "count")}


def compare(a: Matrix, b: Matrix) -> Iterator[str]:
    for matrix in (a, b):
        # A comparison needs no verdict settings, and a matrix may have none.
        if (matrix.design or not matrix.complete) and (reason := withheld(matrix)):
            raise Refusal(f"{matrix.path}: {reason}")
    commits = [{matrix.commit(e.cell, e.task) or "unrecorded" for e in _arms(matrix)} for matrix in (a, b)]
    if commits[0] != commits[1]:
        one, other = (", ".join(sorted(commit[:12] for commit in each)) for each in commits)
        raise Refusal(
            f"The matrices have different starting commits ({one} and {other}), so they do not compare."
        )
    for label, matrix in (("A", a), ("B", b)):
        yield f"{label}: {matrix.path}{' (simulated)' * is_simulated(matrix)}"
    one_setup, other_setup = _setup(a), _setup(b)
    names = [name for name in one_setup | other_setup if one_setup.get(name) != other_setup.get(name)]
    yield "\nDifferences of set-up:" if names else "\nThe set-ups are the same."
    yield from (
        f"  {name}: A {one_setup.get(name) or 'none'}, B {other_setup.get(name) or 'none'}" for name in names
    )
    cells = list(dict.fromkeys([*a.cells, *b.cells]))
    rows = [*a.rows.values(), *b.rows.values()]
    rates = dict.fromkeys(
        name for row in rows for name, value in row.metrics.items() if isinstance(value, bool)
    )
    yield _table(
        "metric", [[cell, name, *(_rate(m, cell, name) for m in (a, b))] for cell in cells for name in rates]
    )
    retries = [sum(row.usage.retries for row in matrix.rows.values()) for matrix in (a, b)]
    if any(
        found > _NEAR_ZERO_RETRIES * len(matrix.rows) for found, matrix in zip(retries, (a, b), strict=True)
    ):
        yield f"\nCosts are set aside: retries inflate them, and there were {retries[0]} in A and {retries[1]} in B."
    else:
        yield _table(
            "median tokens",
            [[cell, key, *(_cost(m, cell, key) for m in (a, b))] for cell in cells for key in _COSTS],
        )
        if len(a.tasks) > 1 or len(b.tasks) > 1:
            yield "As in the synthesis, each figure is the mean of the tasks' medians."
    yield "\nNo verdict, and no durations: only the cells of one matrix share the provider's load."


def _arms(matrix: Matrix) -> list[Row]:
    return list({row.arm: row for row in matrix.rows.values()}.values())


def _setup(matrix: Matrix) -> dict[str, str]:
    recorded = setup_of(matrix)
    setup = recorded.conditions | recorded.scoring
    setup["cells"] = ", ".join(sorted(row.arm for row in _arms(matrix)))
    for key, arm in matrix.arms.items():
        setup |= {
            f"{key}, {part}": value for part, value in arm.parts.items() if value and value != setup.get(part)
        }
    return setup


def _valid(matrix: Matrix, cell: str) -> list[Row]:
    return [row for row in matrix.rows.values() if row.cell == cell and row.state == "valid"]


def _rate(matrix: Matrix, cell: str, metric: str) -> str:
    score = score_of(metric, _valid(matrix, cell))
    return f"{len(score.true)}/{len(score.judged)}" if score.judged else "-"


def _cost(matrix: Matrix, cell: str, key: str) -> str:
    validity = matrix.design.validity if matrix.design else []
    by_task = samples(matrix, counted_runs(_valid(matrix, cell), validity), _COSTS[key])
    level = mean_over_tasks(by_task, "median")
    return "-" if level is None else figures.number(level, "count")


def _table(what: str, rows: list[list[str]]) -> str:
    return "\n" + layout(
        Table("", "", ("cell", what, "A", "B"), tuple(tuple(map(TableEntry, row)) for row in rows)), str
    )
