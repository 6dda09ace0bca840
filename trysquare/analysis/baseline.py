"""A baseline as the archive shows it: when each side was measured, and why the gate may not rest on it."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from trysquare.archive.commands import matrix_command, overwrite_flags, timeout_flag
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.text import count


@dataclass(frozen=True)
class Period:
    """When the first and the last launch of some runs began, in UTC."""

    start: datetime
    end: datetime

    @classmethod
    def of(cls, rows: Iterable[Row], cell: str | None = None) -> Self | None:
        """The period of all the results, or of one cell's. It is None if none has a date."""
        launches = []
        for row in rows:
            if row.is_result and row.launched and cell in (None, row.cell):
                launches.append(datetime.fromisoformat(row.launched))
        return cls(min(launches), max(launches)) if launches else None

    @property
    def days(self) -> tuple[str, str]:
        """The first day and the last, such as `2026-03-01`."""
        return self.start.date().isoformat(), self.end.date().isoformat()


def are_too_far_apart(one: datetime, other: datetime, days: int) -> bool:
    return abs(one - other) / timedelta(days=1) > days


@dataclass(frozen=True, kw_only=True)
class BaselineReport:
    """What a reader must know of the baseline that a matrix's cells are compared with."""

    cell: str
    repetitions: int
    days: int
    """How far from the baseline's start a comparison may start."""
    commit: str
    """The commit of its agent files, or empty if they come from none or from several."""
    source: str
    """The matrix that its runs were copied from, or empty."""
    runs: frozenset[str]
    measured: Period
    compared: dict[str, Period]
    """For each other cell that has results, when they were measured."""

    @classmethod
    def of(cls, matrix: Matrix) -> Self | None:
        """It is None unless the matrix has a baseline with a result."""
        record, measured = matrix.ledger.baseline, Period.of(matrix.baseline_rows)
        if record is None or measured is None:
            return None
        commits = set()
        for arm in matrix.arms.values():
            if arm.cell == record.cell and arm.settings.agent_files:
                commits.add(arm.settings.agent_files.commit or "")
        compared = {}
        for cell in matrix.cells:
            period = Period.of(matrix.results, cell)
            if period and cell != record.cell:
                compared[cell] = period
        source = ""
        for carry in matrix.ledger.carried:
            if carry.baseline:
                source = carry.source
        return cls(
            cell=record.cell,
            repetitions=record.repetitions,
            days=record.days,
            commit=commits.pop() if len(commits) == 1 else "",
            source=source,
            runs=frozenset(row.id for row in matrix.baseline_rows),
            measured=measured,
            compared=compared,
        )


def misplaced_runs(matrix: Matrix) -> str | None:
    """Why no synthesis may be published, if a cell's runs stand where a baseline's should, or the reverse.

    A launch refuses that. An edit of the reference followed by `render`, or a merge, can bring it about.
    """
    record = matrix.ledger.baseline
    cell = record.cell if record else None
    if cell and matrix.design and matrix.design.reference != cell:
        return (
            f'The baseline is "{cell}", and verdict.reference is "{matrix.design.reference}". A cell\'s runs never '
            f'become the baseline. No synthesis is published; write reference = "{cell}", then run '
            f"`{matrix_command('render', matrix.path)}`."
        )
    misplaced = [row for row in matrix.results if row.baseline != (row.cell == cell)]
    if not misplaced:
        return None
    first = misplaced[0]
    what = "as a baseline, which it is not" if first.baseline else "as a cell's, and it is the baseline"
    flags = timeout_flag(matrix.ledger) + overwrite_flags(dict.fromkeys(row.arm for row in misplaced))
    return (
        f'The run {first.id} of "{first.cell}" was measured {what}. No synthesis is published; '
        f"`{matrix_command('run', matrix.path, *flags)}` measures such runs again."
    )


def reasons_not_to_compare(matrix: Matrix, baseline: BaselineReport, cell: str) -> Iterator[tuple[str, str]]:
    """Gives each way in which the baseline does not stand for a cell, with its fix."""
    compared = baseline.compared.get(cell)
    if compared is None:
        return
    measured = baseline.measured
    older = baseline.cell if measured.start < compared.start else cell
    fix = f"Measure {older} again, with `{shlex.join(overwrite_flags([older]))}`."
    if are_too_far_apart(measured.start, compared.start, baseline.days):
        yield (
            f"The baseline was started on {measured.days[0]} and {cell} on {compared.days[0]}, more than "
            f"{count(baseline.days, 'day')} apart (protocol.baseline_days).",
            fix,
        )
    then, now = _models_that_answered(matrix, baseline.cell), _models_that_answered(matrix, cell)
    for declared, models in now.items():
        if declared in then and models.isdisjoint(then[declared]):
            yield (
                f"{' and '.join(sorted(then[declared]))} answered for the baseline, and "
                f"{' and '.join(sorted(models))} for {cell}, under the same declared model.",
                fix,
            )


def _models_that_answered(matrix: Matrix, cell: str) -> dict[tuple[str, str, str], set[str]]:
    """The models that answered a cell's runs, by the agent, the provider and the model that it declares."""
    answered: dict[tuple[str, str, str], set[str]] = {}
    for row in matrix.valid:
        if row.cell == cell and row.model_id and row.arm in matrix.arms:
            settings = matrix.arms[row.arm].settings
            answered.setdefault((settings.agent, settings.provider, settings.model), set()).add(row.model_id)
    return answered
