"""The report's plots. Marks are inline SVG placed in percent and labels are HTML, so both fit any width."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

from markupsafe import Markup

from trysquare.analysis.bounds import Bounds, Margin
from trysquare.analysis.explanation import TaskOutcome, task_outcomes
from trysquare.analysis.gaps import Gap, Measure
from trysquare.analysis.report import CellReport, Report
from trysquare.analysis.setups import CellFigure
from trysquare.render import figures
from trysquare.render.headline import late_margin
from trysquare.text import count, printable
from trysquare.usage import ESTIMATED

_NAMES = {
    "in": "Tokens in",
    "cached": "Cached tokens",
    "out": "Tokens out",
    "turns": "Turns",
    "duration": "Duration (s)",
    "price": "Price",
}
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class _Axis:
    ticks: tuple[float, ...]

    @classmethod
    def around(cls, values: Iterable[float]) -> "_Axis":
        """Round ticks that take in zero and every value."""
        every = [0.0, *values]
        low, high = min(every), max(every)
        if high - low < 1e-300:
            return cls((-1, 0, 1))
        power = 10.0 ** math.floor(math.log10((high - low) / 4))
        step = next(power * each for each in (1, 2, 5, 10) if (high - low) / (power * each) <= 4.001)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls(tuple(step * each for each in range(first, last + 1)))

    def at(self, value: float) -> str:
        return f"{100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2f}%"

    def stretch(self, kind: str, low: float, high: float) -> str:
        return f'<line class="{kind}" x1="{self.at(low)}" x2="{self.at(high)}" y1="50%" y2="50%"/>'

    def upright(self, kind: str, value: float) -> str:
        return f'<line class="{kind}" x1="{self.at(value)}" x2="{self.at(value)}" y1="0" y2="100%"/>'

    def grid(self) -> str:
        return "".join(self.upright("grid" if tick else "zero", tick) for tick in self.ticks)

    def labels(self, measure: Measure, signed: bool) -> Markup:
        texts = (f'<text x="{self.at(t)}" y="15">{_tick(t, measure, signed)}</text>' for t in self.ticks)
        return Markup(f'<div class="axis"><svg aria-hidden="true">{"".join(texts)}</svg></div>')


class DatedLevel(NamedTuple):
    """A cell in one matrix of a scenario's history, with that matrix's reference."""

    matrix: str
    level: CellFigure
    reference: str
    of_reference: CellFigure | None


def stylesheet() -> Markup:
    return Markup((files("trysquare.render") / "templates/plots.css").read_text("utf-8"))


def forest(report: Report, measure: Measure) -> Markup:
    """Each cell's gap to the reference, with its interval and the zero line.

    With a margin, the criterion also shows the margin's line, and the gaps still possible that are held to it.
    """
    gaps, margin = report.gaps_on(measure), report.margin if measure == report.criterion else None
    possible = {
        each.cell: each.bounds for each in report.comparisons if margin and isinstance(each.bounds, Bounds)
    }
    ends = [(e.value, e.low or 0, e.high or 0) for gap in gaps if (e := gap.estimate)]
    ends += [(each.low, each.high, 0) for each in possible.values()]
    axis = _Axis.around([*(value for each in ends for value in each), margin.worst_gap if margin else 0])
    caption = Markup("<b>{}</b> gap to {}{}").format(
        _name(measure), printable(report.reference), ", in points" if measure.unit == "rate" else ""
    )
    if margin:
        caption += Markup(
            ". The dashed upright line is the margin, {}. A cell is no worse if its shaded band, the gaps still "
            "possible, lies wholly to the {} of it."
        ).format(
            figures.bound(margin.worst_gap, measure.unit), "right" if margin.better == "higher" else "left"
        )
        caption += "".join(f" {printable(sentence)}" for sentence in late_margin(report))
    lines = (_gap(gap, axis, _claim(axis, margin, possible.get(gap.cell))) for gap in gaps)
    return _figure(report.matrix.cells, "forest", caption, [*lines, axis.labels(measure, signed=True)])


def dots(report: Report, measure: Measure, link: Callable[[str], str]) -> Markup:
    """Every valid run of each cell, over the cell's median and its interval."""
    runs: dict[str, dict[str, float]] = {cell.name: {} for cell in report.cells}
    for row in report.matrix.rows.values():
        if row.state == "valid" and (value := measure.of(row)) is not None:
            runs[row.cell][row.id] = value
    axis = _Axis.around(value for values in runs.values() for value in values.values())
    lines = [_runs(cell, measure, runs[cell.name], axis, link) for cell in report.cells]
    caption = Markup("<b>{}</b> by run").format(_name(measure))
    return _figure(report.matrix.cells, "dots", caption, [*lines, axis.labels(measure, signed=False)])


def heat_map(
    report: Report,
    link: Callable[[str, str], str] | None = None,
    task_link: Callable[[str], str] | None = None,
) -> Markup:
    """The criterion by task and cell, shaded by its gap to the reference. An arrow says what the shade does."""
    unit = report.criterion.unit
    gaps = (abs(each.gap or 0) for cell in report.cells for each in cell.by_task.values())
    widest = 1 if unit == "rate" else max(gaps, default=0)

    def tile(cell: CellReport, task: str) -> Markup:
        found = cell.by_task[task]
        if found.value is None:
            return Markup("<td>-</td>")
        kind, drawn = "level", Markup("<b>{}</b>").format(figures.number(found.value, unit))
        if found.gap:
            kind, arrow = ("higher", "▲") if found.gap > 0 else ("lower", "▼")
            drawn += Markup(" <small>{} {}</small>").format(
                arrow, figures.number(found.gap, unit, signed=True)
            )
        if link:
            drawn = Markup('<a href="{}">{}</a>').format(link(cell.name, task), drawn)
        shade = 10 + 35 * abs(found.gap) / widest if found.gap else 0
        return Markup('<td class="{}" style="--shade: {:.0f}%">{}</td>').format(kind, shade, drawn)

    def heading(cell: CellReport) -> Markup:
        mark = Markup(" <small>reference</small>" if cell.name == report.reference else "")
        return Markup("<th>{}{}</th>").format(printable(cell.name), mark)

    def task_heading(outcome: TaskOutcome, task: str) -> Markup:
        name = (
            Markup('<a href="{}">{}</a>').format(task_link(task), printable(task))
            if task_link
            else printable(task)
        )
        mark = Markup(" <small>tells nothing</small>" if outcome.tells_nothing else "")
        return Markup('<th scope="row">{}{}</th>').format(name, mark)

    head = Markup().join(map(heading, report.cells))
    rows = Markup().join(
        Markup("<tr>{}{}</tr>").format(
            task_heading(outcome, outcome.task),
            Markup().join(tile(cell, outcome.task) for cell in report.cells),
        )
        for outcome in task_outcomes(report)
        if outcome.task is not None
    )
    caption = Markup("<b>{}</b> by task and cell; ▲ is above the reference and ▼ below it")
    kind = "heat"
    if better := report.design.better:
        caption += f", and {better} is better"
        kind += f" {better}-is-better"
    table = Markup('<div class="tiles" tabindex="0"><table><tr><td></td>{}</tr>{}</table></div>')
    return _figure(
        report.matrix.cells, kind, caption.format(_name(report.criterion)), [table.format(head, rows)]
    )


def over_time(measure: Measure, cells: Mapping[str, Sequence[DatedLevel]]) -> Iterator[Markup]:
    """A plot for each cell, all on one scale. No line joins two matrices, since nothing compares them."""
    every = [each for lines in cells.values() for each in lines]
    values = [level.value for each in every for level in (each.level, each.of_reference) if level]
    axis = _Axis.around([*values, 1 if measure.unit == "rate" else 0])
    for cell, lines in cells.items():
        caption = Markup("<b>{}</b> {}").format(printable(cell), _name(measure))
        parts = [*(_dated(each, measure, axis) for each in lines), axis.labels(measure, signed=False)]
        yield _figure([each.matrix for each in every], "history", caption, parts)


def _dated(found: DatedLevel, measure: Measure, axis: _Axis) -> Markup:
    value, marks, detail = found.level.value, axis.grid(), count(found.level.runs, "run")
    if other := found.of_reference:
        marks += axis.stretch("band", other.value, value) + axis.upright("median", other.value)
        detail += f"; {printable(found.reference)} {figures.number(other.value, measure.unit)}"
    svg = f'<svg aria-hidden="true">{marks}<circle cx="{axis.at(value)}" cy="50%" r="5"/></svg>'
    return _line("dated", found.matrix, svg, figures.number(value, measure.unit), detail)


def _claim(axis: _Axis, margin: Margin | None, possible: Bounds | None) -> str:
    band = axis.stretch("band", possible.low, possible.high) if possible else ""
    return band + axis.upright("margin", margin.worst_gap) if margin else ""


def _gap(gap: Gap, axis: _Axis, behind: str) -> Markup:
    estimate, unit, marks = gap.estimate, gap.measure.unit, ""
    value, detail = "-", figures.why_no_interval(gap)
    if estimate:
        if estimate.low is not None and estimate.high is not None:
            marks = axis.stretch("span", estimate.low, estimate.high)
            detail = figures.interval(estimate, unit, signed=True)
        marks += f'<circle cx="{axis.at(estimate.value)}" cy="50%" r="5.5"/>'
        value = f"{figures.number(estimate.value, unit, signed=True)} {'*' if gap.established else 'o'}"
    spoken = Markup('role="img" aria-label="{}"').format(figures.state(gap))
    return _line(
        figures.state(gap), gap.cell, f"<svg {spoken}>{axis.grid()}{behind}{marks}</svg>", value, detail
    )


def _runs(
    cell: CellReport, measure: Measure, runs: dict[str, float], axis: _Axis, link: Callable[[str], str]
) -> Markup:
    level, counted, marks = cell.costs.get(measure.name), {row.id for row in cell.counted}, [axis.grid()]
    if level and level.low is not None and level.high is not None:
        marks.append(axis.stretch("band", level.low, level.high))
    if level:
        x = axis.at(level.value)
        marks.append(f'<line class="median" x1="{x}" x2="{x}" y1="10%" y2="90%"/>')
    dot = Markup('<a href="{}"><circle{} cx="{}" cy="{:.0f}%" r="{}"><title>{}: {}</title></circle></a>')
    for number, (run, value) in enumerate(runs.items()):
        # Golden-ratio steps spread equal values apart, the same way in every build.
        height = 22 + 56 * ((0.5 + number * _GOLDEN) % 1)
        kind = Markup("" if run in counted else ' class="removed"')
        size, shown = 3.5 if len(runs) <= 60 else 2, figures.number(value, measure.unit)
        marks.append(dot.format(link(run), kind, axis.at(value), height, size, run, shown))
    median = figures.number(level.value, measure.unit) if level else ""
    return _line("runs", cell.name, f"<svg>{''.join(marks)}</svg>", median, count(len(counted), "run"))


def _line(kind: str, name: str, svg: str, value: str, detail: str) -> Markup:
    return Markup(
        '<div class="line {}"><span class="name">{}</span>{}'
        '<span class="value"><b>{}</b> <small>{}</small></span></div>'
    ).format(kind, printable(name), Markup(svg), value, detail)


def _figure(labels: Iterable[str], kind: str, caption: Markup, parts: Iterable[Markup]) -> Markup:
    names = f"min({max(map(len, labels)) + 1}ch, 36%)"
    figure = Markup('<figure class="plot {}" style="--names: {}"><figcaption>{}</figcaption>\n{}\n</figure>')
    return figure.format(kind, names, caption, Markup("\n").join(parts))


def _name(measure: Measure) -> str:
    name = printable(measure.name) if measure.metric else _NAMES.get(measure.name, measure.name)
    return name + ESTIMATED * measure.estimated


def _tick(value: float, measure: Measure, signed: bool) -> str:
    size = abs(value) * (100 if measure.unit == "rate" else 1)
    scale, suffix = (1e6, "M") if size >= 1e6 else (1e3, "k") if size >= 1e3 else (1, "")
    sign = "-" if value < 0 else "+" if signed and value else ""
    return f"{sign}{'$' if measure.unit == 'price' else ''}{size / scale:g}{suffix}"
