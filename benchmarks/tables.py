"""The tables of a synthesis, against the same bootstrap in the standard library."""

import random
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.timing import Figure, faster, seconds
from tests.archives import matrix_of, row
from trysquare.analysis import verdict
from trysquare.analysis.build import build_report
from trysquare.analysis.report import Report
from trysquare.archive.matrix import Matrix
from trysquare.render.tables import tables


def figures(folder: Path) -> Iterator[Figure]:
    for cells, runs in ((6, 10), (11, 40)):
        draw = random.Random(cells)
        rows = [row(f"cell {cell}", n, ok=draw.random() < 0.5) for cell in range(cells) for n in range(runs)]
        for each in rows:
            usage = {"input": draw.randint(10**4, 10**5), "output": draw.randint(10**3, 10**4)}
            each |= {"usage": usage | {"turns": draw.randint(3, 20)}, "duration": draw.randint(30, 300)}
        matrix = matrix_of(folder / str(cells), rows)
        ours, plain = seconds(partial(_cold, matrix), times=5), seconds(partial(_plain, build_report(matrix)))
        baseline = "the same bootstrap in the standard library"
        yield f"the tables of {cells} cells x {runs}", baseline, "at least 12x faster", faster(ours, plain)


def _cold(matrix: Matrix) -> None:
    verdict._remembered_picks.cache_clear()
    verdict._remembered_draws.cache_clear()
    tables(build_report(matrix))


def _plain(report: Report) -> None:
    reference, *others = report.cells
    jobs = [([cell], measure) for cell in report.cells for measure in report.costs]
    jobs += [([reference, cell], measure) for cell in others for measure in report.measures]
    for cells, measure in jobs:
        generator = random.Random(report.design.seed)
        of = statistics.fmean if measure.statistic == "mean" else statistics.median
        samples = [[measure.of(run) or 0.0 for run in cell.counted] for cell in cells]
        drawn = (
            [of(generator.choices(each, k=len(each))) for each in samples] for _ in range(report.design.draws)
        )
        sorted(sides[-1] - sum(sides[:-1]) for sides in drawn)
