"""`synthesis.md`."""

import re
from collections.abc import Callable, Sequence

from trysquare.analysis.report import Report
from trysquare.render import decision, headline, prose
from trysquare.render.notices import notices
from trysquare.render.tables import Table, tables
from trysquare.text import printable

# What Markdown could read as markup. A star between spaces and an underscore inside a word are not.
_MARKUP = re.compile(r"[\\`|<>~{}]|&(?=#?\w+;)|\*(?=\S)|(?<=\S)\*|(?<!\w)_|_(?![^\W_])|(?<=\])[(:]")
# What GitHub would turn into a mention, a link or an emoji, whatever is escaped in it.
_ACTIVE_ON_GITHUB = r"(?:@\w|#\d|(?i:gh-)\d|://|(?i:www)\.|:[\w+-]+:)[\w/-]*"


def synthesis(report: Report) -> str:
    found = notices(report)
    blocks = [
        f"# {escape(report.title)}",
        *(_warning(each.text) for each in found if each.kind == "simulated"),
        f"**{escape(headline.finding(report))}** {escape(prose.reach(report))}",
        bullets([*decision.of_report(report), *headline.open_questions(report)]),
        bullets([f"{name}: {value}" for name, value in prose.facts(report.matrix).items()]),
    ]
    if hypothesis := report.matrix.hypothesis.strip():
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", hypothesis)))
        blocks += ["## Hypothesis", f"{fence}text\n{printable(hypothesis)}\n{fence}"]
    cells = (": ".join(filter(None, [cell.name, cell.setup, cell.description])) for cell in report.cells)
    blocks += ["## Cells", bullets(list(cells))]
    for table in tables(report):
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
