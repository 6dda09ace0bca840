"""A matrix for notebooks and scripts."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trysquare.analysis.build import Withheld, build_report
from trysquare.analysis.gaps import Gap
from trysquare.analysis.report import Report
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal
from trysquare.render.data import claims, gap_record, run_records
from trysquare.render.notices import matrix_notices, notices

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
    warnings: tuple[str, ...]
    withheld: str | None
    """Why the matrix has no synthesis, or None when it has one."""


def load(path: str | os.PathLike[str], *, reference: str | None = None) -> Results:
    """Reads a matrix's folder, and writes nothing. Raises `Refusal` if it is no matrix, or is damaged."""
    matrix = Matrix.open(Path(path))
    try:
        report, reason = build_report(matrix, reference), None
    except Withheld as withheld:
        report, reason = None, str(withheld)
    verdicts = tuple(_verdict(gap, report.reference) for gap in report.gaps) if report else ()
    warnings = tuple(each.text for each in (notices(report) if report else matrix_notices(matrix)))
    return Results(
        name=matrix.name,
        runs=run_records(matrix),
        verdicts=verdicts,
        claims=tuple(_claims(report)) if report else (),
        warnings=warnings,
        withheld=reason,
    )


def _claims(report: Report) -> Iterator[Claim]:
    if (margin := report.margin) is None:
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


def _verdict(gap: Gap, reference: str) -> Verdict:
    record = gap_record(gap)
    figures = {key: record[key] for key in ("gap", "low", "high", "p", "adjusted_p", "reason")}
    return Verdict(
        cell=gap.cell, reference=reference, measure=gap.measure.name, established=gap.established, **figures
    )
