"""`synthesis.md`."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from trysquare.analysis.report import Report
from trysquare.archive.files import encode, to_json
from trysquare.render import data, decision, figures, headline, plots, tables
from trysquare.render.notices import notices
from trysquare.render.tables import Table
from trysquare.text import printable, slug

# What Markdown could read as markup. A star between spaces and an underscore inside a word are not.
_MARKUP = re.compile(r"[\\`|<>~{}]|&(?=#?\w+;)|\*(?=\S)|(?<=\S)\*|(?<!\w)_|_(?![^\W_])|(?<=\])[(:]")
# What GitHub would turn into a mention, a link or an emoji, whatever is escaped in it.
_ACTIVE_ON_GITHUB = r"(?:@\w|#\d|(?i:gh-)\d|://|(?i:www)\.|:[\w+-]+:)[\w/-]*"


def synthesis(report: Report) -> str:
    found = notices(report)
    blocks = [
        f"# {escape(report.title)}",
        *(_warning(each.text) for each in found if each.kind == "simulated"),
        f"**{escape(headline.finding(report))}** {escape(figures.reach(report))}",
        bullets([*decision.of_report(report), *headline.open_questions(report)]),
        bullets([f"{name}: {value}" for name, value in figures.facts(report.matrix).items()]),
    ]
    if hypothesis := report.matrix.hypothesis.strip():
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", hypothesis)))
        blocks += ["## Hypothesis", f"{fence}text\n{printable(hypothesis)}\n{fence}"]
    cells = (": ".join(filter(None, [cell.name, cell.setup, cell.description])) for cell in report.cells)
    blocks += ["## Cells", bullets(list(cells))]
    for table in tables.tables(report):
        blocks += [f"## {table.title}", layout(table), *map(escape, table.notes)]
    if warnings := [_warning(each.text) for each in found if each.kind != "simulated"]:
        blocks += ["## Warnings", *warnings]
    return "\n\n".join(filter(None, blocks)) + "\n"


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(" ".join(text.split())))


def escape_for_github(text: str) -> str:
    """For a comment or a job summary, where a name could also notify a person or link elsewhere."""

    def inert(found: re.Match[str]) -> str:
        return f"`{found[0]}`" if found["active"] else f"\\{found[0]}"

    pattern = rf"(?P<active>(?:{_ACTIVE_ON_GITHUB})+)|{_MARKUP.pattern}|\$|^\["
    return re.sub(pattern, inert, printable(" ".join(text.split())))


def layout(table: Table, spell: Callable[[str], str] = escape) -> str:
    rows = [[*map(spell, table.columns)], *([spell(entry.text) for entry in row] for row in table.rows)]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def bullets(lines: Sequence[str], spell: Callable[[str], str] = escape) -> str:
    return "\n".join("- " + re.sub(r"^(\d*)(?=[-+*#.)]+\s)", r"\1\\", spell(line)) for line in lines)


def _warning(text: str) -> str:
    return f"> :warning: {escape(text)}"


# MERGED `synthesis.html`: one page with no script, which fetches nothing.


_TEMPLATES = Environment(
    loader=PackageLoader("trysquare.render"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def html_synthesis(report: Report) -> str:
    pages = {run: [*map(quote, paths)] for run, paths in report.matrix.session_pages.items()}
    return _TEMPLATES.get_template("synthesis.html").render(
        report=report,
        decision=decision,
        headline=headline,
        prose=figures,
        plots=plots,
        notices=notices(report),
        tables=tables.tables(report),
        pages=pages,
    )


# MERGED The files that a complete matrix publishes.


def published_files(report: Report) -> dict[str, bytes]:
    suffix = _suffix(report)
    return {
        "runs.csv": encode(data.runs_csv(report.matrix)),
        f"verdicts{suffix}.json": to_json(data.verdicts(report)),
        f"synthesis{suffix}.html": encode(html_synthesis(report)),
        synthesis_name(report): encode(synthesis(report)),
    }


def synthesis_name(report: Report) -> str:
    return f"synthesis{_suffix(report)}.md"


def _suffix(report: Report) -> str:
    """A reference other than the scenario's is a way of reading, so its files sit beside the others."""
    design = report.matrix.design
    return "" if design and design.reference == report.reference else f"_ref-{slug(report.reference)}"


# MERGED What a terminal shows once a synthesis is published. It ends with what the reader came for.


_MARKS = "* established: the 95% interval excludes zero. o inconclusive, which does not mean no effect."


def last_screen(report: Report, synthesis: Path) -> str:
    table, finding = _table(report), headline.finding(report)
    warnings = [*(f"! {notice.text}" for notice in notices(report)), f"synthesis: {synthesis}"]
    if decisions := decision.of_report(report):  # They give each cell's gap, so no question is left to list.
        blocks = [table, [finding], warnings, decisions]
    else:
        blocks = [table, warnings, [*headline.open_questions(report), finding]]
    return "\n".join(line for block in blocks for line in ["", *block])


def _table(report: Report) -> list[str]:
    if not report.gaps:
        return [layout(tables.criterion_first(report, tables.score_table(report)), str)]
    gaps = tables.criterion_first(report, tables.gap_table(report))
    return [layout(gaps, str), f"Each cell minus {report.reference}. {_MARKS}"]
