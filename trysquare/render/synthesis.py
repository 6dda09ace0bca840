"""The synthesis of a matrix: in Markdown, in HTML, and as the last screen of a launch."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from trysquare.analysis.report import Report
from trysquare.analysis.rules import RuleReport
from trysquare.archive.files import encode, to_json
from trysquare.render import answer, data, figures, headline, plots, rules, tables
from trysquare.render.notices import notices
from trysquare.render.tables import Table, TableEntry
from trysquare.text import count, one_line, printable, slug

# What Markdown could read as markup. A star between spaces and an underscore inside a word are not.
_MARKUP = re.compile(r"[\\`|<>~{}]|&(?=#?\w+;)|\*(?=\S)|(?<=\S)\*|(?<!\w)_|_(?![^\W_])|(?<=\])[(:]")
# What GitHub would turn into a mention, a link or an emoji, whatever is escaped in it.
_ACTIVE_ON_GITHUB = r"(?:@\w|#\d|(?i:gh-)\d|://|(?i:www)\.|:[\w+-]+:)[\w/-]*"
_WITH_UNIT = {"in": "tokens in", "cached": "cached tokens", "out": "tokens out", "duration": "duration (s)"}
_RULE_WIDTH = 44
_UNCHECKED_SHOWN = 5
_QUERY_WIDTH = 60
_QUERIES_SHOWN = 10
_TEMPLATES = Environment(
    loader=PackageLoader("trysquare.render"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def published_files(report: Report) -> dict[str, bytes]:
    """The files that a complete matrix publishes, by name."""
    suffix = _suffix(report)
    return {
        "runs.csv": encode(data.runs_csv(report.matrix)),
        f"verdicts{suffix}.json": to_json(data.verdicts(report)),
        f"synthesis{suffix}.html": encode(as_html(report)),
        synthesis_name(report): encode(as_markdown(report)),
    }


def synthesis_name(report: Report) -> str:
    return f"synthesis{_suffix(report)}.md"


def _suffix(report: Report) -> str:
    """A reference other than the scenario's is a way of reading, so its files sit beside the others."""
    design = report.matrix.design
    return "" if design and design.reference == report.reference else f"_ref-{slug(report.reference)}"


def as_markdown(report: Report) -> str:
    """The content of `synthesis.md`."""
    blocks = [f"# {escape(report.title)}"]
    warnings = []
    for notice in notices(report):
        warning = f"> :warning: {escape(notice.text)}"
        if notice.kind == "simulated":  # Nobody may read a figure before this one.
            blocks.append(warning)
        else:
            warnings.append(warning)
    facts = [f"{name}: {value}" for name, value in figures.facts(report.matrix).items()]
    blocks += [
        f"**{escape(headline.finding(report))}** {escape(figures.reach(report))}",
        bullets(
            [*headline.decision_lines(report), *headline.stop_lines(report), *headline.open_questions(report)]
        ),
    ]
    other_tables = tables.tables(report)
    if report.rules:
        blocks += [*_section(other_tables.pop(0)), "## Provenance"]
    blocks.append(bullets(facts))
    hypothesis = report.matrix.hypothesis.strip()
    if hypothesis:
        fence = "```"
        while fence in hypothesis:
            fence += "`"
        blocks += ["## Hypothesis", f"{fence}text\n{printable(hypothesis)}\n{fence}"]
    cells = []
    for cell in report.cells:
        cells.append(": ".join(filter(None, [cell.name, cell.setup, cell.description])))
    blocks += ["## Cells", bullets(cells)]
    for table in other_tables:
        blocks += _section(table)
    if warnings:
        blocks += ["## Warnings", *warnings]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _section(table: Table) -> list[str]:
    return [f"## {table.title}", layout(table), *map(escape, table.notes)]


def as_html(report: Report) -> str:
    """The content of `synthesis.html`: one page with no script, which fetches nothing."""
    pages = {run: [*map(quote, paths)] for run, paths in report.matrix.session_pages.items()}
    return _TEMPLATES.get_template("synthesis.html").render(
        report=report,
        headline=headline,
        figures=figures,
        plots=plots,
        notices=notices(report),
        tables=tables.tables(report),
        pages=pages,
    )


def last_screen(report: Report, synthesis: Path) -> str:
    """What a terminal shows once a synthesis is published. It ends with what the reader came for."""
    table = _rules_on_a_screen(report, report.rules) if report.rules else []
    if report.beside_the_rules:
        if table:
            table.append("")
        gaps = tables.criterion_first(report, tables.gap_table(report))
        table += [
            layout(gaps, str),
            f"Each cell minus {report.reference}. * established: the {figures.confidence(report)} interval "
            "excludes zero. o inconclusive, which does not mean no effect.",
        ]
    elif not report.rules:
        table = [layout(tables.criterion_first(report, tables.score_table(report)), str)]
    if report.triggers:
        table += ["", *_triggers_on_a_screen(tables.trigger_table(report.triggers))]
    stop_lines = headline.stop_lines(report)
    if stop_lines:
        table += ["", *stop_lines]
    warnings = [f"! {notice.text}" for notice in notices(report)]
    warnings.append(f"synthesis: {synthesis}")
    return "\n".join(["", *table, "", *warnings, "", answer.as_text(answer.of_report(report))])


def _rules_on_a_screen(report: Report, found: RuleReport) -> list[str]:
    """The table of rules, cut down to a terminal. The synthesis has all of it."""
    whole = tables.rule_table(report, found)
    shown = whole.rows[: len(found.rules) + _UNCHECKED_SHOWN]
    texts = Counter(one_line(row[0].text, _RULE_WIDTH) for row in shown)
    has_unjudged = any(rules.unjudged(rule) for rule in found.rules)
    rows = []
    for number, (rule, with_file, without_file, finding, unjudged, check) in enumerate(shown):
        text = one_line(rule.text, _RULE_WIDTH)
        if texts[text] > 1 and number < len(found.rules):
            text = one_line(f"{check.text}: {rule.text}", _RULE_WIDTH)
        row = [TableEntry(text), with_file, without_file, finding]
        rows.append([*row, unjudged] if has_unjudged else row)
    columns = ["rule", "with", "without", "finding", "unjudged"][: len(rows[0])]
    lines = [layout(replace(whole, columns=columns, rows=rows), str)]
    if len(shown) < len(whole.rows):
        lines.append(f"The synthesis lists {count(len(whole.rows) - len(shown), 'more rule')} with no check.")
    lines += whole.notes
    if found.sections:
        sections = tables.section_table(report, found)
        lines += ["", layout(sections, str), *sections.notes]
    return lines


def _triggers_on_a_screen(whole: Table) -> list[str]:
    """The worst few of each kind of mistake. The synthesis has all of them."""
    rows, seen = [], Counter[str]()
    for query, mistake, *rest in whole.rows:
        seen[mistake.text] += 1
        if seen[mistake.text] <= _QUERIES_SHOWN:
            rows.append([TableEntry(one_line(query.text, _QUERY_WIDTH)), mistake, *rest])
    lines = [layout(replace(whole, rows=rows), str)]
    if len(rows) < len(whole.rows):
        lines.append(f"The synthesis lists {len(whole.rows) - len(rows)} more.")
    return [*lines, *whole.notes]


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(" ".join(text.split())))


def escape_for_github(text: str) -> str:
    """Escapes text for a comment or a job summary, where a name could also notify a person or link elsewhere."""

    def inert(found: re.Match[str]) -> str:
        return f"`{found[0]}`" if found["active"] else f"\\{found[0]}"

    pattern = rf"(?P<active>(?:{_ACTIVE_ON_GITHUB})+)|{_MARKUP.pattern}|\$|^\["
    return re.sub(pattern, inert, printable(" ".join(text.split())))


def with_units(table: Table) -> Table:
    """The same table, with each cost's unit in its heading."""
    return replace(table, columns=[_WITH_UNIT.get(column, column) for column in table.columns])


def layout(table: Table, spell: Callable[[str], str] = escape) -> str:
    """A table in Markdown, with its columns lined up so that it also reads as plain text."""
    rows = [[spell(column) for column in table.columns]]
    for entries in table.rows:
        rows.append([spell(entry.text) for entry in entries])
    widths, rule = [], []
    for column in zip(*rows, strict=True):
        width = max(3, *map(len, column))
        widths.append(width)
        rule.append("-" * width)
    rows.insert(1, rule)
    lines = []
    for row in rows:
        padded = map(str.ljust, row, widths)
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)


def bullets(lines: Sequence[str], spell: Callable[[str], str] = escape) -> str:
    items = []
    for line in lines:
        # A line that starts as a heading or as another list would be read as one.
        items.append("- " + re.sub(r"^(\d*)(?=[-+*#.)]+\s)", r"\1\\", spell(line)))
    return "\n".join(items)
