"""A matrix for notebooks and scripts."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trysquare.analysis.build import Withheld, build_report
from trysquare.analysis.report import Report
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal
from trysquare.render.data import claims, gap_record, marks_by_cell, run_records
from trysquare.render.headline import stop_lines
from trysquare.render.notices import matrix_notices, notices
from trysquare.render.stops import overstatement

__all__ = ["Claim", "Refusal", "Results", "Verdict", "load"]


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """One cell against the reference on one measure. A rate's gap is a fraction: 0.35 is 35 points."""

    cell: str
    reference: str
    measure: str
    gap: float | None
    low: float | None
    high: float | None
    established: bool
    p: float | None
    adjusted_p: float | None
    reason: str
    """Why there is no interval, when there is none."""


@dataclass(frozen=True, kw_only=True)
class Claim:
    """That a cell is no worse than the reference by the margin. `low` and `high` bound the gaps still possible."""

    cell: str
    reference: str
    better: str
    margin: float
    established: bool
    decision: str
    """`no worse`, `undecided`, `worse` or `refused`, as the gate says it of the archive alone."""
    gap: float | None
    low: float | None
    high: float | None
    reason: str
    """Why there are no bounds, when there are none."""
    late_margin: bool
    """Whether the margin was set or changed after results existed."""
    sentence: str
    reference_value: float | None = None
    value: float | None = None
    """The criterion in the reference and in the cell, on the tasks that the gap rests on."""


@dataclass(frozen=True, kw_only=True)
class Results:
    """A matrix as it stands."""

    name: str
    runs: list[dict[str, Any]]
    """A flat record for each run, with the columns of `runs.csv`: ready for `pandas.DataFrame`."""
    verdicts: tuple[Verdict, ...]
    """Empty while the synthesis is withheld."""
    claims: tuple[Claim, ...] = ()
    """One for each cell but the reference, if the scenario has a margin."""
    marks: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    """The claim on each pass mark, by cell and then by metric, as `verdicts.json` has it."""
    warnings: tuple[str, ...]
    withheld: str | None
    """Why the matrix has no synthesis, or None when it has one."""


def load(path: str | os.PathLike[str], *, reference: str | None = None) -> Results:
    """Reads a matrix's folder, and writes nothing. Raises `Refusal` if it is no matrix, or is damaged."""
    matrix = Matrix.open(Path(path))
    try:
        report = build_report(matrix, reference)
    except Withheld as reason:
        return Results(
            name=matrix.name,
            runs=run_records(matrix),
            verdicts=(),
            warnings=tuple(notice.text for notice in matrix_notices(matrix)),
            withheld=str(reason),
        )
    warnings = [notice.text for notice in notices(report)]
    warnings += [*stop_lines(report), *overstatement(report)]
    return Results(
        name=matrix.name,
        runs=run_records(report.matrix),
        verdicts=tuple(_verdicts(report)),
        claims=tuple(_claims(report)),
        marks=marks_by_cell(report) if report.marks else {},
        warnings=tuple(warnings),
        withheld=None,
    )


def _verdicts(report: Report) -> Iterator[Verdict]:
    for gap in report.gaps:
        record = gap_record(gap)
        yield Verdict(
            cell=gap.cell,
            reference=report.reference,
            measure=gap.measure.name,
            gap=record["gap"],
            low=record["low"],
            high=record["high"],
            established=gap.established,
            p=record["p"],
            adjusted_p=record["adjusted_p"],
            reason=record["reason"],
        )


def _claims(report: Report) -> Iterator[Claim]:
    margin = report.margin
    if margin is None:
        return
    for cell, record in claims(report).items():
        yield Claim(
            cell=cell,
            reference=report.reference,
            better=margin.better,
            margin=margin.amount,
            established=record.pop("state") == "established",
            **record,
        )
