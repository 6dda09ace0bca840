"""Where a matrix's cells stop, from its recorded rule and its rows. The arithmetic is in `looks.py`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trysquare.analysis.bounds import Margin
from trysquare.analysis.gaps import Measure, MetricKind, kind_of_value
from trysquare.analysis.looks import Look, Question, Scores, Stop, StoppingRule, take_looks
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design, Ledger, Row, StopRule, StoredStop
from trysquare.archive.stops import judged_cells, rule_without_looks, scores_digest

_RunsByTask = list[list[Row]]


@dataclass(frozen=True)
class CellStop:
    """The looks at a cell, up to the one that ended it, which may be the last that was planned."""

    cell: str
    looks: tuple[Look, ...]

    @property
    def look(self) -> Look:
        """The look that the cell's verdict rests on."""
        return self.looks[-1]

    @property
    def reason(self) -> Stop:
        return self.look.stop

    @property
    def planned(self) -> int:
        """How many looks were declared."""
        return len(self.look.rule.repetitions)


def declare_rule(design: Design, ledger: Ledger) -> StopRule:
    """The rule to record before a matrix's first run."""
    rule = rule_without_looks(design, ledger)
    looks = StoppingRule.declare(rule.repetitions, len(rule.tasks))
    return rule.but(looks=list(looks.repetitions), levels=list(looks.levels))


def find_stops(ledger: Ledger, rows: Mapping[str, Row]) -> dict[str, CellStop]:
    """The stop of each cell that has reached one, under the recorded rule, whether or not that still holds."""
    stops = {}
    for cell in judged_cells(ledger):
        looks = looks_at(cell, ledger, rows)
        if looks and looks[-1].stop is not Stop.GO_ON:
            stops[cell] = CellStop(cell, looks)
    return stops


def stored_stops(ledger: Ledger, rows: Mapping[str, Row]) -> dict[str, StoredStop]:
    """The stops as the ledger keeps them."""
    return _as_stored(find_stops(ledger, rows), ledger, rows)


def _as_stored(
    found: Mapping[str, CellStop], ledger: Ledger, rows: Mapping[str, Row]
) -> dict[str, StoredStop]:
    stored = {}
    for cell, stop in found.items():
        repetitions = stop.look.repetitions
        digest = scores_digest(ledger, rows, cell, repetitions)
        stored[cell] = StoredStop(repetitions=repetitions, scores=digest)
    return stored


def with_its_stops(matrix: Matrix) -> Matrix:
    """The matrix with the stops that its scores give, which a launch that was killed may not have recorded."""
    return with_stops(matrix, find_stops(matrix.ledger, matrix.rows))


def with_stops(matrix: Matrix, found: Mapping[str, CellStop]) -> Matrix:
    """The matrix with these stops in its ledger. Nothing is written."""
    stops = _as_stored(found, matrix.ledger, matrix.rows)
    if stops == matrix.ledger.stops:
        return matrix
    current = Matrix(matrix.path, matrix.ledger.but(stops=stops), matrix.rows)
    return current.with_design(matrix.design, matrix.hypothesis) if matrix.design else current


def looks_at(cell: str, ledger: Ledger, rows: Mapping[str, Row]) -> tuple[Look, ...]:
    """Every look at a cell whose runs are all scored, up to the one that stops it."""
    rule = ledger.stop_rule
    assert rule
    own = _whole_repetitions(cell, rule, rows)
    reference = None if cell == rule.reference else _whole_repetitions(rule.reference, rule, rows)
    if reference and len(reference[0]) < (rule.reference_repetitions or 0):
        return ()

    criterion = _criterion(rule, [*own, *(reference or [])])
    question = Question(
        statistic=criterion.statistic,
        over=rule.over,
        margin=Margin(rule.margin, rule.better) if rule.margin and rule.better else None,
        marks=rule.at_least,
        against_baseline=bool(rule.reference_repetitions),
    )
    marked = {}
    for metric in rule.at_least:
        marked[metric] = _scores(own, Measure(metric, "rate", metric=metric), rule.validity)
    return take_looks(
        StoppingRule(tuple(rule.looks), tuple(rule.levels)),
        question,
        _scores(reference, criterion, rule.validity) if reference else None,
        _scores(own, criterion, rule.validity),
        marked,
    )


def _whole_repetitions(cell: str, rule: StopRule, rows: Mapping[str, Row]) -> _RunsByTask:
    """For each task, the cell's runs in order, up to the first repetition in which some task lacks its scores.

    Going on without a run that is slow, or that failed, would leave out just the runs that differ.
    """
    scored = {}
    for row in rows.values():
        if row.cell == cell and row.state == "valid":
            scored[row.task, row.repetition] = row
    whole = 0
    while all((task, whole) in scored for task in rule.tasks):
        whole += 1
    by_task = []
    for task in rule.tasks:
        by_task.append([scored[task, repetition] for repetition in range(whole)])
    return by_task


def _criterion(rule: StopRule, tasks: _RunsByTask) -> Measure:
    """A metric is a rate or a number as its earliest value is, so that no later run can change a look."""
    name = rule.criterion
    if rule.is_a_cost:
        return Measure(name, "number")
    judged = []
    for runs in tasks:
        judged += [row for row in runs if row.metrics.get(name) is not None]
    earliest = min(judged, key=lambda row: row.repetition, default=None)
    is_a_rate = earliest is None or isinstance(earliest.metrics[name], bool)
    return Measure(name, "rate" if is_a_rate else "number", metric=name)


def _scores(tasks: _RunsByTask, measure: Measure, validity: Sequence[str]) -> Scores:
    scores = []
    for runs in tasks:
        scores.append([_score(row, measure, validity) for row in runs])
    return scores


def _score(row: Row, measure: Measure, validity: Sequence[str]) -> float | None:
    """None for a run that does not count. So it is with a value of the wrong kind, which the report refuses."""
    if any(row.metrics.get(metric) is not True for metric in validity):
        return None
    kind = MetricKind.BOOLEAN if measure.unit == "rate" else MetricKind.NUMBER
    if measure.metric and kind_of_value(row.metrics.get(measure.metric)) is not kind:
        return None
    return measure.of(row)
