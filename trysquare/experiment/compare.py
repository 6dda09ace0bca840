"""Two matrices side by side. They were not interleaved, so there is no verdict."""

from collections.abc import Iterator

from trysquare.analysis.build import counted_runs
from trysquare.analysis.gaps import Measure, samples
from trysquare.analysis.report import scores_by_cell, valid_by_cell
from trysquare.analysis.setups import setup_of
from trysquare.analysis.status import withheld
from trysquare.analysis.verdict import mean_over_tasks
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal
from trysquare.render import figures
from trysquare.render.synthesis import layout
from trysquare.render.tables import Table, TableEntry

_NEAR_ZERO_RETRIES = 0.05
_COSTS = {"input": Measure("in", "count"), "output": Measure("out", "count")}

_Column = dict[tuple[str, str], str]
"""One matrix's figures as text, by cell and by what is measured."""


def compare(a: Matrix, b: Matrix) -> Iterator[str]:
    _require_comparable(a, b)
    for label, matrix in (("A", a), ("B", b)):
        simulated = " (simulated)" if matrix.is_simulated else ""
        yield f"{label}: {matrix.path}{simulated}"

    differences = []
    setup_a, setup_b = _setup(a), _setup(b)
    for name in setup_a | setup_b:
        in_a, in_b = setup_a.get(name), setup_b.get(name)
        if in_a != in_b:
            differences.append(f"  {name}: A {in_a or 'none'}, B {in_b or 'none'}")
    yield "\nDifferences of set-up:" if differences else "\nThe set-ups are the same."
    yield from differences

    cells = list(dict.fromkeys([*a.cells, *b.cells]))
    rates = []
    for row in (*a.rows.values(), *b.rows.values()):
        for metric, value in row.metrics.items():
            if isinstance(value, bool) and metric not in rates:
                rates.append(metric)
    yield _side_by_side("metric", _scores(a, cells, rates), _scores(b, cells, rates))

    retries_a, retries_b = _retries(a), _retries(b)
    if retries_a > _NEAR_ZERO_RETRIES * len(a.rows) or retries_b > _NEAR_ZERO_RETRIES * len(b.rows):
        yield f"\nCosts are set aside: retries inflate them, and there were {retries_a} in A and {retries_b} in B."
    else:
        yield _side_by_side("median tokens", _costs(a, cells), _costs(b, cells))
        if len(a.tasks) > 1 or len(b.tasks) > 1:
            yield "As in the synthesis, each figure is the mean of the tasks' medians."
    yield "\nNo verdict, and no durations: only the cells of one matrix share the provider's load."


def _require_comparable(a: Matrix, b: Matrix) -> None:
    for matrix in (a, b):
        if matrix.complete and matrix.design is None:  # A comparison needs no verdict settings.
            continue
        reason = withheld(matrix)
        if reason:
            raise Refusal(f"{matrix.path}: {reason}")
    commits_a, commits_b = _commits(a), _commits(b)
    if commits_a != commits_b:
        one = ", ".join(commit[:12] for commit in commits_a)
        other = ", ".join(commit[:12] for commit in commits_b)
        raise Refusal(
            f"The matrices have different starting commits ({one} and {other}), so they do not compare."
        )


def _commits(matrix: Matrix) -> list[str]:
    arms = {(row.cell, row.task) for row in matrix.rows.values()}
    commits = {matrix.commit(cell, task) or "unrecorded" for cell, task in arms}
    return sorted(commits)


def _setup(matrix: Matrix) -> dict[str, str]:
    """The matrix's conditions, then each part of an arm that departs from them."""
    recorded = setup_of(matrix)
    setup = recorded.conditions | recorded.scoring
    measured = {row.arm for row in matrix.rows.values()}
    setup["cells"] = ", ".join(sorted(measured))
    for key, arm in matrix.arms.items():
        for part, value in arm.parts.items():
            if value and value != setup.get(part):
                setup[f"{key}, {part}"] = value
    return setup


def _retries(matrix: Matrix) -> int:
    return sum(row.usage.retries for row in matrix.rows.values())


def _scores(matrix: Matrix, cells: list[str], rates: list[str]) -> _Column:
    column = {}
    for cell, scores in scores_by_cell(matrix.valid, cells, rates).items():
        for metric, score in scores.items():
            column[cell, metric] = score.fraction if score.judged else "-"
    return column


def _costs(matrix: Matrix, cells: list[str]) -> _Column:
    validity = matrix.design.validity if matrix.design else []
    column = {}
    for cell, valid in valid_by_cell(matrix.valid, cells).items():
        counted = counted_runs(valid, validity)
        for name, measure in _COSTS.items():
            tokens = mean_over_tasks(samples(matrix, counted, measure), "median")
            column[cell, name] = "-" if tokens is None else figures.number(tokens, "count")
    return column


def _side_by_side(what: str, a: _Column, b: _Column) -> str:
    rows = []
    for cell, name in a:
        rows.append(
            [TableEntry(cell), TableEntry(name), TableEntry(a[cell, name]), TableEntry(b[cell, name])]
        )
    return "\n" + layout(Table("", "", ["cell", what, "A", "B"], rows), str)
