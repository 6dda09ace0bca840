"""`synthesis.html`: one page with no script, which fetches nothing."""

from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from trysquare.analysis.report import Report
from trysquare.render import decision, headline, plots, prose
from trysquare.render.notices import notices
from trysquare.render.tables import tables

_TEMPLATES = Environment(
    loader=PackageLoader("trysquare.render"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def synthesis(report: Report) -> str:
    pages = {run: [*map(quote, paths)] for run, paths in report.matrix.session_pages.items()}
    return _TEMPLATES.get_template("synthesis.html").render(
        report=report,
        decision=decision,
        headline=headline,
        prose=prose,
        plots=plots,
        notices=notices(report),
        tables=tables(report),
        pages=pages,
    )
