"""The files that a complete matrix publishes."""

from trysquare.archive.files import encode, to_json
from trysquare.archive.matrix import Matrix
from trysquare.report import data, html, markdown
from trysquare.report.model import Report
from trysquare.text import slug


def published_files(report: Report) -> dict[str, bytes]:
    """A reference other than the scenario's is a way of reading, so its files sit beside the others."""
    design = report.matrix.design
    suffix = "" if design and design.reference == report.reference else f"_ref-{slug(report.reference)}"
    return {
        "runs.csv": encode(data.runs_csv(report.matrix)),
        f"verdicts{suffix}.json": to_json(data.verdicts(report)),
        f"synthesis{suffix}.html": encode(html.synthesis(report)),
        f"synthesis{suffix}.md": encode(markdown.synthesis(report)),
    }


def other_references(matrix: Matrix) -> list[str]:
    """The cells that the matrix has also been rendered against."""
    return [cell for cell in matrix.cells if (matrix.path / f"synthesis_ref-{slug(cell)}.md").exists()]
