"""The report's plots. Marks are inline SVG placed in percent and labels are HTML, so both fit any width."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

from markupsafe import Markup

from trysquare.analysis.bounds import Bounds, Margin, NoBounds
from trysquare.analysis.explanation import task_outcomes
from trysquare.analysis.gaps import Gap, Measure, Unit
from trysquare.analysis.looks import Look
from trysquare.analysis.marks import MarkClaim
from trysquare.analysis.report import CellReport, Report, TaskFigure
from trysquare.analysis.setups import CellFigure
from trysquare.analysis.stops import CellStop
from trysquare.render import figures, stops
from trysquare.render.headline import late_margin
from trysquare.render.marks import ends as ends_of_a_rate
from trysquare.render.marks import percent
from trysquare.text import Counting, count, printable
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
    """A horizontal scale, which places a value in percent of the plot's width."""

    ticks: tuple[float, ...]

    @classmethod
    def around(cls, values: Iterable[float]) -> "_Axis":
        """Round ticks that take in zero and every value."""
        every = [0.0, *values]
        low, high = min(every), max(every)
        if high - low < 1e-300:
            return cls((-1, 0, 1))
        power = 10.0 ** math.floor(math.log10((high - low) / 4))
        for multiple in (1, 2, 5, 10):
            step = power * multiple
            if (high - low) / step <= 4.001:
                break
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls(tuple(step * each for each in range(first, last + 1)))

    def at(self, value: float) -> str:
        return f"{100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2f}%"

    def stretch(self, kind: str, low: float, high: float) -> str:
        return f'<line class="{kind}" x1="{self.at(low)}" x2="{self.at(high)}" y1="50%" y2="50%"/>'

    def upright(self, kind: str, value: float) -> str:
        return f'<line class="{kind}" x1="{self.at(value)}" x2="{self.at(value)}" y1="0" y2="100%"/>'

    def grid(self) -> str:
        lines = ""
        for tick in self.ticks:
            lines += self.upright("grid" if tick else "zero", tick)
        return lines

    def labels(self, measure: Measure, signed: bool) -> Markup:
        texts = ""
        for tick in self.ticks:
            texts += f'<text x="{self.at(tick)}" y="15">{_tick(tick, measure, signed)}</text>'
        return Markup(f'<div class="axis"><svg aria-hidden="true">{texts}</svg></div>')


class DatedLevel(NamedTuple):
    """A cell in one matrix of a scenario's history, with that matrix's reference."""

    matrix: str
    level: CellFigure
    reference: str
    of_reference: CellFigure | None
    runs: Markup
    """How many runs the level rests on, as a link to them."""


class _Sighting(NamedTuple):
    """What one look saw of a gap or a rate: the figure, those still possible, and both in words."""

    look: Look
    value: float | None
    bounds: Bounds | NoBounds
    shown: str
    interval: str


def stylesheet(name: str = "plots") -> Markup:
    """The style of every plot, or the `looks` that only a matrix with `stop_early` adds to it."""
    return Markup((files("trysquare.render") / f"templates/{name}.css").read_text("utf-8"))


def forest(report: Report, measure: Measure, link_count: Callable[[str], str] = printable) -> Markup:
    """Each cell's gap to its counterpart, with its interval and the zero line.

    With a margin, the criterion also shows the margin's line, and the gaps still possible that are held to it.
    """
    gaps = [pairing.gaps[measure] for pairing in report.pairings.values()]
    margin = report.margin if measure == report.criterion else None
    ends: list[float] = []
    for gap in gaps:
        if gap.estimate:
            ends += [gap.estimate.value, gap.estimate.low or 0, gap.estimate.high or 0]
    caption = Markup("<b>{}</b> gap to {}").format(_name(measure), printable(report.reference))
    others = _other_counterparts(report)
    if others:
        caption += " or to the cell named, from which it differs in one thing"
    if measure.unit == "rate":
        caption += ", in points"

    possible: dict[str, Bounds] = {}
    if margin:
        ends.append(margin.worst_gap)
        for comparison in report.comparisons:
            if isinstance(comparison.bounds, Bounds) and comparison.cell not in others:
                possible[comparison.cell] = comparison.bounds
                ends += [comparison.bounds.low, comparison.bounds.high]
        side = "right" if margin.better == "higher" else "left"
        caption += (
            f". The dashed upright line is the margin of {figures.size(margin.amount, measure.unit)}. A cell is "
            f"no worse if its shaded band, the gaps still possible, lies wholly to the {side} of it."
        )
        for sentence in late_margin(report):
            caption += " " + link_count(sentence)

    axis = _Axis.around(ends)
    lines, names = [], list(report.matrix.cells)
    for gap in gaps:
        if gap.cell in others:  # The margin is about the reference alone.
            names.append(f"{gap.cell}, against {others[gap.cell]}")
            lines.append(_gap_line(names[-1], gap, axis, None, None))
        else:
            lines.append(_gap_line(gap.cell, gap, axis, margin, possible.get(gap.cell)))
    return _figure(names, "forest", caption, [*lines, axis.labels(measure, signed=True)])


def _other_counterparts(report: Report) -> dict[str, str]:
    """The cells that are not drawn against the reference, each with its counterpart."""
    return {cell: each.against for cell, each in report.pairings.items() if each.against != report.reference}


def _gap_line(name: str, gap: Gap, axis: _Axis, margin: Margin | None, possible: Bounds | None) -> Markup:
    marks = axis.grid()
    if possible:
        marks += axis.stretch("band", possible.low, possible.high)
    if margin:
        marks += axis.upright("margin", margin.worst_gap)
    estimate, unit = gap.estimate, gap.measure.unit
    value, detail = "-", figures.why_no_interval(gap)
    if estimate:
        if estimate.low is not None and estimate.high is not None:
            marks += axis.stretch("span", estimate.low, estimate.high)
            detail = figures.interval_of(gap)
        marks += f'<circle cx="{axis.at(estimate.value)}" cy="50%" r="5.5"/>'
        value = f"{figures.number(estimate.value, unit, signed=True)} {figures.mark(gap)}"
    state = figures.state(gap)
    return _line(state, name, f'<svg role="img" aria-label="{state}">{marks}</svg>', value, detail)


def looks(report: Report) -> list[Markup]:
    """How each claim's interval narrowed from look to look: a plot for each cell's gap, and for each of its marks."""
    drawn = []
    for stop in report.stops.values():
        if stop.look.question.is_about_the_gap:
            drawn.append(_looks_at_the_gap(report, stop))
        for claim in report.marks_of(stop.cell):
            drawn.append(_looks_at_a_mark(claim, stop))
    return drawn


def _looks_at_the_gap(report: Report, stop: CellStop) -> Markup:
    measure, margin = report.criterion, report.margin
    sightings = []
    for look in stops.shown_looks(stop):
        shown = "-" if look.gap is None else figures.bound(look.gap, measure.unit)
        interval = figures.bounds(look.bounds, measure.unit, figures.margin_of(look))
        sightings.append(_Sighting(look, look.gap, look.bounds, shown, interval))
    caption = Markup("<b>{}</b> gap to {} on {}").format(
        printable(stop.cell), printable(report.reference), _name(measure)
    )
    caption += ", in points, look by look." if measure.unit == "rate" else ", look by look."
    if margin is None:
        caption += " It is established once its band, the gaps still possible, is clear of zero."
        return _looks_figure(stop, caption, sightings, measure, None, signed=True)
    good, bad = ("right", "left") if margin.better == "higher" else ("left", "right")
    caption += (
        f" It is no worse once its band, the gaps still possible, lies wholly to the {good} of the dashed margin of "
        f"{figures.size(margin.amount, measure.unit)}. Failing that, a band wholly {bad} of zero is worse."
    )
    return _looks_figure(stop, caption, sightings, measure, margin.worst_gap, signed=True)


def _looks_at_a_mark(claim: MarkClaim, stop: CellStop) -> Markup:
    sightings = []
    for look in stops.shown_looks(stop):
        rate, bounds = stops.rate_at(look, claim.metric)
        shown = "-" if rate is None else figures.number(rate, "rate", digits=3)
        interval = "[{}, {}]".format(*ends_of_a_rate(claim, bounds)) if isinstance(bounds, Bounds) else ""
        sightings.append(_Sighting(look, rate, bounds, shown, interval))
    caption = Markup("<b>{}</b> rate of {}, in percent, look by look.").format(
        printable(stop.cell), printable(claim.metric)
    )
    caption += (
        " It meets its mark once its band, the rates still possible, lies wholly to the right of the dashed line, "
        f"{percent(claim.mark)}."
    )
    return _looks_figure(stop, caption, sightings, Measure(claim.metric, "rate"), claim.mark, signed=False)


def _looks_figure(
    stop: CellStop,
    caption: Markup,
    sightings: Sequence[_Sighting],
    measure: Measure,
    threshold: float | None,
    signed: bool,
) -> Markup:
    """A line for each look, from the first down to the one that stopped the cell. `threshold` is a margin or a mark."""
    ends = [threshold or 0]
    for seen in sightings:
        ends.append(seen.value or 0)
        if isinstance(seen.bounds, Bounds):
            ends += [seen.bounds.low, seen.bounds.high]
    axis = _Axis.around(ends)
    lines, names = [], []
    for seen in sightings:
        marks, detail = axis.grid(), seen.interval
        if isinstance(seen.bounds, Bounds):
            marks += axis.stretch("band", seen.bounds.low, seen.bounds.high)
        else:
            detail = "no interval yet" if seen.look is not stop.look else "no interval"
        if threshold is not None:
            marks += axis.upright("margin", threshold)
        if seen.value is not None:
            marks += f'<circle cx="{axis.at(seen.value)}" cy="50%" r="4"/>'
        kind, name = "look", f"look {seen.look.number}"
        if seen.look is stop.look:
            kind, name = "look last", f"{name} of {stop.planned}"
        names.append(name)
        lines.append(_line(kind, name, f'<svg aria-hidden="true">{marks}</svg>', seen.shown, detail))
    return _figure(names, "looks", caption, [*lines, axis.labels(measure, signed)])


def dots(
    report: Report, measure: Measure, link: Callable[[str], str], link_count: Callable[[str], str] = str
) -> Markup:
    """Every valid run of each cell, over the cell's median and its interval. `link_count` is given a `Counting`."""
    runs: dict[str, dict[str, float]] = {cell.name: {} for cell in report.cells}
    values = []
    for row in report.matrix.valid:
        value = measure.of(row)
        if value is not None:
            runs[row.cell][row.id] = value
            values.append(value)
    axis = _Axis.around(values)
    lines = []
    for cell in report.cells:
        size = count(len(cell.counted), "run")
        about = Counting(size, {size: [row.id for row in cell.counted]}, cell.name)
        lines.append(_dots_line(cell, measure, runs[cell.name], axis, link, link_count(about)))
    caption = Markup("<b>{}</b> by run").format(_name(measure))
    return _figure(report.matrix.cells, "dots", caption, [*lines, axis.labels(measure, signed=False)])


def _dots_line(
    cell: CellReport,
    measure: Measure,
    runs: dict[str, float],
    axis: _Axis,
    link: Callable[[str], str],
    size: str,
) -> Markup:
    marks, median = [axis.grid()], ""
    level = cell.costs.get(measure.name)
    if level:
        if level.low is not None and level.high is not None:
            marks.append(axis.stretch("band", level.low, level.high))
        x = axis.at(level.value)
        marks.append(f'<line class="median" x1="{x}" x2="{x}" y1="10%" y2="90%"/>')
        median = figures.number(level.value, measure.unit)
    counted = {row.id for row in cell.counted}
    radius = 3.5 if len(runs) <= 60 else 2
    dot = Markup('<a href="{}"><circle{} cx="{}" cy="{:.0f}%" r="{}"><title>{}: {}</title></circle></a>')
    for number, (run, value) in enumerate(runs.items()):
        # Golden-ratio steps spread equal values apart, the same way in every build.
        height = 22 + 56 * ((0.5 + number * _GOLDEN) % 1)
        kind = Markup("" if run in counted else ' class="removed"')
        shown = figures.number(value, measure.unit)
        marks.append(dot.format(link(run), kind, axis.at(value), height, radius, run, shown))
    return _line("runs", cell.name, f"<svg>{''.join(marks)}</svg>", median, size)


def heat_map(
    report: Report,
    link: Callable[[str, str], str] | None = None,
    task_link: Callable[[str], str] | None = None,
) -> Markup:
    """The criterion by task and cell, shaded by its gap to the counterpart. An arrow says what the shade does."""
    unit = report.criterion.unit
    head, widest = Markup(), 0.0
    others = _other_counterparts(report)
    by_task = {}
    # The reference comes first, where it stays in view while the others scroll.
    cells = sorted(report.cells, key=lambda cell: cell.name != report.reference)
    for cell in cells:
        pairing = report.pairings.get(cell.name)
        by_task[cell.name] = pairing.by_task if pairing else cell.by_task
        mark = Markup(" <small>reference</small>" if cell.name == report.reference else "")
        if cell.name in others:
            mark = Markup(' <small class="against">against {}</small>').format(printable(others[cell.name]))
        head += Markup("<th>{}{}</th>").format(printable(cell.name), mark)
        for figure in by_task[cell.name].values():
            widest = max(widest, abs(figure.gap or 0))
    if unit == "rate":
        widest = 1

    rows = []
    for outcome in task_outcomes(report):
        task = outcome.task
        if task is None:
            continue
        name = printable(task)
        if task_link:
            name = Markup('<a href="{}">{}</a>').format(task_link(task), name)
        mark = Markup(" <small>tells nothing</small>" if outcome.tells_nothing else "")
        row = Markup('<th scope="row">{}{}</th>').format(name, mark)
        for cell in cells:
            row += _tile(by_task[cell.name][task], unit, widest, link(cell.name, task) if link else None)
        rows.append(Markup("<tr>{}</tr>").format(row))

    kind = "heat"
    caption = Markup("<b>{}</b>").format(_name(report.criterion))
    above = "the reference, or the cell that a column names," if others else "the reference"
    caption += f" by task and cell; ▲ is above {above} and ▼ below it"
    better = report.design.better
    if better:
        caption += f", and {better} is better"
        kind += f" {better}-is-better"
    table = Markup('<div class="tiles" tabindex="0"><table><tr><td></td>{}</tr>{}</table></div>')
    return _figure(report.matrix.cells, kind, caption, [table.format(head, Markup().join(rows))])


def _tile(figure: TaskFigure, unit: Unit, widest: float, url: str | None) -> Markup:
    """One cell on one task. A gap as large as `widest` has the darkest shade."""
    if figure.value is None:
        return Markup("<td>-</td>")
    kind, shade = "level", 0.0
    drawn = Markup("<b>{}</b>").format(figures.number(figure.value, unit))
    if figure.gap:
        kind, arrow = ("higher", "▲") if figure.gap > 0 else ("lower", "▼")
        shade = 10 + 35 * abs(figure.gap) / widest
        drawn += Markup(" <small>{} {}</small>").format(arrow, figures.number(figure.gap, unit, signed=True))
    if url is not None:
        drawn = Markup('<a href="{}">{}</a>').format(url, drawn)
    return Markup('<td class="{}" style="--shade: {:.0f}%">{}</td>').format(kind, shade, drawn)


def over_time(measure: Measure, cells: Mapping[str, Sequence[DatedLevel]]) -> Iterator[Markup]:
    """A plot for each cell, all on one scale. No line joins two matrices, since nothing compares them."""
    matrices = []
    values = [1.0] if measure.unit == "rate" else []
    for history in cells.values():
        for dated in history:
            matrices.append(dated.matrix)
            values.append(dated.level.value)
            if dated.of_reference:
                values.append(dated.of_reference.value)
    axis = _Axis.around(values)
    for cell, history in cells.items():
        caption = Markup("<b>{}</b> {}").format(printable(cell), _name(measure))
        lines = [_dated_line(dated, measure, axis) for dated in history]
        yield _figure(matrices, "history", caption, [*lines, axis.labels(measure, signed=False)])


def _dated_line(dated: DatedLevel, measure: Measure, axis: _Axis) -> Markup:
    value, reference = dated.level.value, dated.of_reference
    marks, detail = axis.grid(), dated.runs
    if reference:
        marks += axis.stretch("band", reference.value, value) + axis.upright("median", reference.value)
        detail += f"; {printable(dated.reference)} {figures.number(reference.value, measure.unit)}"
    svg = f'<svg aria-hidden="true">{marks}<circle cx="{axis.at(value)}" cy="50%" r="5"/></svg>'
    return _line("dated", dated.matrix, svg, figures.number(value, measure.unit), detail)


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
    size = abs(value) * 100 if measure.unit == "rate" else abs(value)
    if size >= 1e6:
        text = f"{size / 1e6:g}M"
    elif size >= 1e3:
        text = f"{size / 1e3:g}k"
    else:
        text = f"{size:g}"
    if measure.unit == "price":
        text = f"${text}"
    if value < 0:
        return f"-{text}"
    return f"+{text}" if signed and value else text
