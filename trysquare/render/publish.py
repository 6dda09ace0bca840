"""The files that a complete matrix publishes."""

from trysquare.analysis.report import Report
from trysquare.archive.files import encode, to_json
from trysquare.render import data, html, markdown
from trysquare.text import slug


def published_files(report: Report) -> dict[str, bytes]:
    suffix = _suffix(report)
    return {
        "runs.csv": encode(data.runs_csv(report.matrix)),
        f"verdicts{suffix}.json": to_json(data.verdicts(report)),
        f"synthesis{suffix}.html": encode(html.synthesis(report)),
        synthesis_name(report): encode(markdown.synthesis(report)),
    }


def synthesis_name(report: Report) -> str:
    return f"synthesis{_suffix(report)}.md"


def _suffix(report: Report) -> str:
    """A reference other than the scenario's is a way of reading, so its files sit beside the others."""
    design = report.matrix.design
    return "" if design and design.reference == report.reference else f"_ref-{slug(report.reference)}"
