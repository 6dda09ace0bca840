"""What `power` answers: it takes a design from the flags, a scenario and a pilot, and has `sizing.py` word it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

from trysquare import limits
from trysquare.analysis import power
from trysquare.analysis.bounds import Margin
from trysquare.analysis.build import build_report, report_of
from trysquare.analysis.gaps import Measure, samples, success_of
from trysquare.analysis.marks import MarkClaim
from trysquare.analysis.power import Chance, Size
from trysquare.analysis.report import Report
from trysquare.analysis.verdict import (
    CONFIDENCE,
    FEWEST_RUNS_A_TASK,
    Over,
    mean_over_tasks,
    run_count,
    runs_by_task,
)
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal
from trysquare.experiment import sizing
from trysquare.experiment.sizing import Case
from trysquare.render import figures
from trysquare.scenario.load import Scenario
from trysquare.scenario.schema import VerdictTable
from trysquare.text import count
from trysquare.usage import Usage, dollars, expected

_USUAL_REPETITIONS = 10
_LADDER = (5, 10, 20, 40)


@dataclass(frozen=True, kw_only=True)
class Query:
    """What was given to `power`. A flag comes before the scenario, and the scenario before the pilot."""

    rate: float | None = None
    effect: float | None = None
    margin: float | None = None
    mark: float | None = None
    repetitions: int | None = None
    tasks: int | None = None
    over: Over | None = None
    price: float | None = None
    budget: float | None = None
    pilot: Report | None = None
    scenario: Scenario | None = None

    @property
    def _verdict(self) -> VerdictTable | None:
        """The scenario's question, where no flag asks something else."""
        if self.margin or self.mark or self.effect is not None or not self.scenario:
            return None
        return self.scenario.verdict

    @property
    def asked_margin(self) -> float | None:
        return self._verdict.margin if self._verdict else self.margin

    @property
    def scenario_marks(self) -> dict[str, float]:
        return self._verdict.marks if self._verdict else {}

    @property
    def is_open(self) -> bool:
        """Whether it names nothing to decide, and so asks what can be decided."""
        return not (self.asked_margin or self.mark or self.scenario_marks) and self.effect is None


def pilot_of(matrix: Matrix) -> Report:
    """The report of a complete matrix, or of one that holds a whole baseline and no other result."""
    if matrix.design and _holds_only_a_baseline(matrix):
        return report_of(matrix.loaded_for_report(), matrix.design, CONFIDENCE)
    return build_report(matrix)


def _holds_only_a_baseline(matrix: Matrix) -> bool:
    ledger, valid = matrix.ledger, matrix.valid
    if ledger.baseline is None or not all(row.baseline for row in valid):
        return False
    return ledger.baseline_runs <= {row.id for row in valid}


def answer(query: Query) -> Iterator[str]:
    """Gives the lines that `power` prints."""
    _refuse_mismatches(query)
    size = _design(query)
    if query.pilot:
        simulated = " (simulated)" if query.pilot.matrix.is_simulated else ""
        yield (
            f"From {query.pilot.matrix.name}{simulated}. A small pilot's figures are rough: its gaps are often "
            "too large, and a rate of 100% is seldom the true one."
        )
    if query.budget:
        yield from _within_a_budget(query, query.budget, size)
    else:
        yield from _at_a_size(query, size)


def _refuse_mismatches(query: Query) -> None:
    if not query.scenario:
        return
    if len(query.scenario.cells) < 2 and not (query.mark or query.scenario_marks):
        raise Refusal("The scenario has one cell and no pass mark, so it decides nothing. Give --at-least.")
    criterion = query.scenario.verdict.criterion
    if query.pilot and query.pilot.design.criterion != criterion:
        raise Refusal(
            f'The pilot\'s criterion is "{query.pilot.design.criterion}", and the scenario\'s is "{criterion}". '
            "Give a pilot that has the same, or leave out --from and give --price."
        )
    if query.scenario.verdict.is_on_a_number and not (query.pilot or query.mark):
        raise Refusal(f"The size that it takes depends on how {criterion} varies. Give a pilot with --from.")


def _design(query: Query) -> Size:
    size = Size(_USUAL_REPETITIONS, cells=1 if query.mark else 2)
    if query.pilot:
        size = _design_of_pilot(query.pilot)
    if query.scenario:
        scenario, protocol = query.scenario, query.scenario.protocol
        size = replace(
            size,
            repetitions=protocol.repetitions,
            tasks=len(scenario.tasks),
            over=scenario.verdict.over,
            stop_early=protocol.stop_early,
            baseline=protocol.reference_repetitions or 0,
            cells=len(scenario.cells),
        )
    return replace(
        size,
        repetitions=query.repetitions or size.repetitions,
        tasks=query.tasks or size.tasks,
        over=query.over or size.over,
        one_run=Usage(cost=query.price) if query.price else size.one_run,
    )


def _design_of_pilot(report: Report) -> Size:
    matrix, design = report.matrix, report.design
    one_run = expected([row.spent for row in matrix.valid])
    size = sizing.size_of(matrix.ledger, len(matrix.tasks), design.over, design.stop_early, one_run)
    return replace(size, confidence=report.confidence)


def _at_a_size(query: Query, size: Size) -> Iterator[str]:
    pilot, margin = query.pilot, query.asked_margin
    if query.mark:
        if pilot:
            yield from _marks_of_pilot(_with_a_mark(pilot, query.mark), size)
        else:
            yield from sizing.mark_at_a_rate(query.mark, query.rate, size)
    elif margin or query.scenario_marks:
        if margin:
            yield from _margin(query, margin, size)
        if pilot and query.scenario_marks:
            yield from _marks_of_pilot(_with_marks(pilot, query.scenario_marks), size)
        else:
            yield from sizing.mark_lines(query.scenario_marks, size)
    elif _asks_the_smallest(query):
        yield from sizing.smallest_margin_lines(_cases(query), size)
        yield f"with no margin, {sizing.smallest_gap_line(size)}"
    elif pilot:
        if pilot.gaps or query.effect is not None or not pilot.marks:
            yield from _gaps_of_pilot(pilot, query.effect, size)
        if query.effect is None:
            yield from _marks_of_pilot(pilot, size)
    else:
        has_a_size = query.repetitions or query.budget or query.scenario
        sizes = [size] if has_a_size else [size.at(number) for number in _LADDER]
        yield from _gap_in_a_rate(query.rate or 0, query.effect or 0, sizes)


def _asks_the_smallest(query: Query) -> bool:
    """A pilot alone is sized for its own gaps and marks, as is one whose criterion is a number."""
    pilot = query.pilot
    if not query.is_open or pilot is None:
        return query.is_open
    is_judged_alone = bool(pilot.marks) and not pilot.comparisons
    return (
        bool(query.budget or _is_a_baseline_alone(pilot))
        and pilot.criterion.unit == "rate"
        and not is_judged_alone
    )


# What a sum of money can decide.


def _within_a_budget(query: Query, budget: float, asked: Size) -> Iterator[str]:
    """Sizes each design so that its most runs fit the budget. A baseline is paid for once, and so is priced apart."""
    price = asked.one_run.cost
    if not price:
        raise Refusal(
            "--budget needs the price of a run. Give --price, or a pilot that has prices with --from."
        )
    runs = math.floor(round(budget / price, 6))
    yield (
        f"{dollars(budget)} pays for {count(runs, 'run')} at {dollars(price)}{asked.one_run.price_label} each, "
        f"for {count(asked.cells, 'cell')} on {count(asked.tasks, 'task')}."
    )
    fixed = replace(asked, stop_early=False, baseline=0)
    designs = {
        "A fixed design": fixed,
        "With looks, `stop_early = true`": replace(fixed, stop_early=True),
    }
    if asked.cells > 1 and not query.mark and _criterion(query) != "duration":
        name = "With looks and a baseline, which is paid for once and on top of the budget"
        designs[name] = replace(fixed, stop_early=True, baseline=1)

    for name, design in designs.items():
        yield f"\n{name}:"
        repetitions = min(min(runs, limits.RUNS) // design.runs_a_repetition, limits.REPETITIONS)
        if not repetitions:
            yield f"  nothing, since one repetition takes {sizing.runs_of(design, design.runs_a_repetition)}"
            continue
        size = replace(design, repetitions=repetitions)
        if design.baseline:
            size = size.with_a_baseline()
            # A scenario's baseline is a choice. A small pilot's would only bound what the budget can decide.
            if asked.baseline and (query.scenario or asked.baseline >= repetitions):
                size = replace(size, baseline=asked.baseline)
        for line in _at_a_size(query, size):
            yield f"  {line}"
        if size.baseline:
            yield f"  {_repaying(query, size)}"


def _criterion(query: Query) -> str | None:
    if query.scenario:
        return query.scenario.verdict.criterion
    return query.pilot.design.criterion if query.pilot else None


def _repaying(query: Query, size: Size) -> str:
    """Harmless changes on the likeliest case are supposed, against the margin that was asked or can be decided."""
    if not query.pilot or query.pilot.criterion.unit == "rate":
        case = _cases(query)[0]
        amount = sizing.smallest_margin(case, size) if query.is_open else query.asked_margin
        if amount:
            return sizing.repaying(size, partial(case.stops, Margin(amount)))
    return sizing.repaying(size, lambda _: None)


# A margin.


def _margin(query: Query, amount: float, size: Size) -> Iterator[str]:
    pilot = query.pilot
    if pilot is None or pilot.criterion.unit == "rate":
        yield from sizing.margin_lines(_cases(query), amount, size)
        return
    measure, reference = pilot.criterion, _reference_of(pilot)
    if max(runs_by_task(reference)) < FEWEST_RUNS_A_TASK:
        raise _no_spread(measure)
    # A change with no effect is as likely to look higher as lower, so either direction will do.
    chance: Chance = partial(power.chance_from_a_pilot, reference, "median", Margin(amount))
    chance = _after_losses(chance, run_count(reference) / pilot.cell(pilot.reference).valid)
    level = figures.number(mean_over_tasks(reference, "median") or 0, measure.unit)
    line = sizing.margin_line_of_a_number(chance, figures.size(amount, measure.unit), size)
    yield f"With {measure.name} at {level}, {line}."


def _cases(query: Query) -> list[Case]:
    pilot = query.pilot
    if pilot is None and query.rate is not None:
        return [Case.at(query.rate, not query.scenario or query.scenario.verdict.better != "lower")]
    if pilot is None:
        return [sizing.TYPICAL, sizing.HARDEST]
    better = query.scenario.verdict.better if query.scenario else None
    wants_true = better == "higher" if better else success_of(pilot.design)
    return sizing.cases_of(_reference_of(pilot), pilot.cell(pilot.reference).valid, wants_true)


def _reference_of(pilot: Report) -> list[list[float]]:
    reference = _values(pilot, pilot.reference)
    if not run_count(reference):
        raise Refusal("This pilot's reference has no run to size from.")
    return reference


# A gap.


def _gap_in_a_rate(baseline: float, effect: float, sizes: list[Size]) -> Iterator[str]:
    if not _is_a_rate(baseline + effect) or not effect:
        raise Refusal(
            f"A baseline of {baseline:g} with an effect of {effect:g} is not a change of rate. "
            "For 30% against 80%, give --baseline 0.3 --effect 0.5."
        )
    yield f"A true rate of {figures.number(baseline + effect, 'rate')} against {figures.number(baseline, 'rate')}:"
    exact_up_to = power.ENUMERATED_UP_TO if sizes[0].tasks == 1 else 1
    chance = partial(power.of_rates, baseline, effect)
    yield from sizing.gap_lines(chance, sizes, limits.REPETITIONS, exact_up_to)


def _gaps_of_pilot(report: Report, effect: float | None, size: Size) -> Iterator[str]:
    measure = report.criterion
    reference = _values(report, report.reference)
    baseline = mean_over_tasks(reference, measure.statistic)
    if baseline is None or not (effect or (report.gaps and not _is_a_baseline_alone(report))):
        raise Refusal(
            "This pilot has no gap to size for. It needs a reference with runs, and a cell or --effect."
        )
    measured = [report.cell(report.reference)] if _is_a_baseline_alone(report) else report.cells
    # One run of a task shows nothing of how its runs vary, so drawing from it would promise a certain verdict.
    repetitions = min(cell.valid for cell in measured) / len(report.matrix.tasks)
    shows_spread = size.over == "tasks" or repetitions >= FEWEST_RUNS_A_TASK
    by_formula = measure.unit == "rate" and (len(reference) == 1 or effect is not None or not shows_spread)
    most = limits.REPETITIONS if by_formula else sizing.MOST_SIMULATED
    exact_up_to = power.ENUMERATED_UP_TO if by_formula and size.tasks == 1 else 1

    for name, gap in _gaps_to_size(report, effect).items():
        yield f"{name}: {figures.number(gap, measure.unit, signed=True)} on {measure.name}"
        if not gap:
            yield "  The pilot shows no gap. Give --effect to size for the smallest one that matters."
            continue
        if by_formula:
            if not _is_a_rate(baseline + gap):
                raise Refusal(f"The reference's rate is {baseline:.0%}, so it cannot move by {gap:+.0%}.")
            chance: Chance = partial(power.of_rates, baseline, gap)
        elif shows_spread:
            cell = _shifted(reference, gap) if effect else _values(report, name)
            chance = partial(power.of_pilot, reference, cell, measure.statistic)
        else:
            raise _no_spread(measure)
        share_counted = _share_counted(report, report.reference)
        if not effect:
            share_counted = min(share_counted, _share_counted(report, name))
        yield from sizing.gap_lines(_after_losses(chance, share_counted), [size], most, exact_up_to)


def _gaps_to_size(report: Report, effect: float | None) -> dict[str, float]:
    if effect:
        return {"the effect asked for": effect}
    gaps = {}
    for gap in report.gaps_on(report.criterion):
        if gap.estimate:
            gaps[gap.cell] = gap.estimate.value
    return gaps


def _shifted(cell: list[list[float]], gap: float) -> list[list[float]]:
    shifted = []
    for task in cell:
        shifted.append([value + gap for value in task])
    return shifted


def _is_a_rate(value: float) -> bool:
    return -1e-9 <= value <= 1 + 1e-9


# A pass mark.


def _with_a_mark(report: Report, mark: float) -> Report:
    if report.criterion.unit != "rate":
        raise Refusal(
            f"A pass mark needs a rate, and this pilot's criterion, {report.criterion.name}, is not true or false. "
            "Give --baseline in place of --from."
        )
    return _with_marks(report, {report.design.criterion: mark})


def _with_marks(report: Report, marks: dict[str, float]) -> Report:
    for metric in marks:
        if metric not in report.design.metrics:
            raise Refusal(f'The pilot did not score "{metric}", which has a pass mark. Leave out --from.')
    return report_of(report.matrix, report.design.but(at_least=marks), report.confidence)


def _marks_of_pilot(report: Report, size: Size) -> Iterator[str]:
    """Says how likely each cell is to meet each mark, if it behaves as it did in a pilot."""
    for claim in report.marks:
        if _is_a_baseline_alone(report):  # A harmless change would do as the baseline did.
            if claim.cell != report.reference:
                continue
        elif claim.cell == report.reference and report.comparisons:
            continue
        if claim.level is None:
            yield f"{claim.cell}: no run was judged on {claim.metric}, so there is no rate to size for."
            continue
        line = sizing.mark_line(_chance_as_in(report, claim), float(claim.level.value), claim.mark, size)
        yield f"{claim.cell}: with {claim.metric} at {figures.rate(claim.level)}, {line}."


def _chance_as_in(report: Report, claim: MarkClaim) -> Chance:
    """The chance of meeting a mark, where the rates are a pilot's, and as few tasks and runs are judged."""
    rate = claim.rate
    share_of_tasks = len(rate.rates) / len(report.matrix.tasks)
    worth = replace(rate, over="runs").effective_runs(claim.mark)
    share_of_runs = worth / (share_of_tasks * report.cell(claim.cell).valid)

    @cache
    def chance(size: Size) -> float:
        tasks = max(1, round(size.tasks * share_of_tasks))
        if size.over == "tasks" or size.stop_early:  # Looks come after whole repetitions, so those are kept.
            judged = replace(size.after_losses(share_of_runs), tasks=tasks)
        else:
            judged = replace(size, repetitions=round(size.repetitions * tasks * share_of_runs), tasks=1)
        return power.chance_for_a_mark(rate.rates.tolist(), claim.mark, judged)

    return chance


# What a pilot shows.


def _is_a_baseline_alone(report: Report) -> bool:
    return report.baseline is not None and not report.baseline.compared


def _values(report: Report, cell: str) -> list[list[float]]:
    return samples(report.matrix, report.cell(cell).counted, report.criterion)


def _share_counted(report: Report, cell: str) -> float:
    return len(report.cell(cell).counted) / report.cell(cell).valid


def _after_losses(chance: Chance, share_counted: float) -> Chance:
    """The chance when only that share of the runs counts. It remembers its answers, which are slow to simulate."""
    remembered = cache(chance)
    return lambda size: remembered(size.after_losses(share_counted))


def _no_spread(measure: Measure) -> Refusal:
    return Refusal(
        f"One repetition does not show how {measure.name} varies from run to run. "
        f"Extend the pilot to at least {FEWEST_RUNS_A_TASK} repetitions."
    )
