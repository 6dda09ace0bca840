"""What a launch will spend, what that can decide, and whether its cap lets it get there."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from trysquare.analysis import power
from trysquare.analysis.bounds import Margin
from trysquare.analysis.build import counted_runs
from trysquare.analysis.forecast import Forecast
from trysquare.analysis.gaps import MetricKind, kind_of
from trysquare.analysis.looks import Question
from trysquare.analysis.power import LIKELY, Size
from trysquare.analysis.verdict import FEWEST_RUNS
from trysquare.archive.records import Entry, Row
from trysquare.command_lines import command_line
from trysquare.events import caution
from trysquare.experiment import sizing
from trysquare.experiment.planning.plan import Plan
from trysquare.experiment.sizing import Case
from trysquare.scenario.arm import SCRIPTED
from trysquare.scenario.schema import COSTS
from trysquare.scenario.task import TaskName
from trysquare.text import count, first_few
from trysquare.usage import Usage, dollars, expected, priced_runs, spend

_FEWEST_TO_GO_BY = 20
"""With fewer runs of the reference, the typical case is a better guess than they are."""
_TASKS_NAMED = 10


@dataclass(frozen=True)
class Outlook:
    """The runs that a launch may pay for, with all that earlier results tell of them."""

    plan: Plan
    results: tuple[Row, ...]

    @classmethod
    def of(cls, plan: Plan) -> Self:
        results = {}
        for matrix in plan.past.sizes:
            for row in matrix.results:  # A carried result is in two matrices, and counts once.
                results[row.id, row.usage, row.duration] = row
        return cls(plan, tuple(results.values()))

    # The price of a run.

    @cached_property
    def runs(self) -> list[Entry]:
        """In the order in which they are needed: a baseline, then each repetition."""
        entries = [self.plan.ledger.runs[run] for run in self.plan.runs.to_measure]
        return sorted(entries, key=lambda entry: (not self.is_baseline(entry), entry.repetition))

    @cached_property
    def is_scripted(self) -> bool:
        return all(arm.settings.provider == SCRIPTED for arm in self.plan.arms.values())

    @cached_property
    def _past_by_arm(self) -> dict[str, list[Usage]]:
        """What each arm's runs took, or else its cell's, or else all the runs."""
        by_arm: dict[str, list[Usage]] = {}
        by_cell: dict[str, list[Usage]] = {}
        everything = []
        for row in self.results:
            by_arm.setdefault(row.arm, []).append(row.spent)
            by_cell.setdefault(row.cell, []).append(row.spent)
            everything.append(row.spent)
        past = {}
        for key, arm in self.plan.arms.items():
            past[key] = by_arm.get(key) or by_cell.get(arm.cell) or everything or [Usage()]
        return past

    @cached_property
    def one_run(self) -> dict[str, Usage]:
        """What a run of each arm is expected to take. It is empty while there is no result."""
        return {key: expected(past) for key, past in self._past_by_arm.items()}

    def cost(self, weight: Callable[[Entry], float] = lambda _: 1) -> tuple[int, Usage]:
        """The number of runs and what they take, where each run counts for its weight."""
        runs_by_arm: dict[str, float] = {}
        for entry in self.runs:
            runs_by_arm[entry.arm] = runs_by_arm.get(entry.arm, 0) + weight(entry)
        total = Usage()
        for arm, runs in runs_by_arm.items():
            total += expected(self._past_by_arm[arm], runs)
        return round(sum(runs_by_arm.values())), total

    def words(self, runs: int, total: Usage) -> str:
        """A rehearsal's usage is left out, since it tells nothing of a real model's."""
        return priced_runs(runs, Usage() if self.is_scripted else total)

    # The design, and what is known of its criterion.

    def is_baseline(self, entry: Entry) -> bool:
        return self.plan.ledger.is_baseline(entry.cell)

    @cached_property
    def size(self) -> Size:
        plan, scenario = self.plan, self.plan.scenario
        one_run = Usage() if self.is_scripted else expected(list(self.one_run.values()))
        stop_early = plan.ledger.stop_rule is not None and not plan.uncontrolled
        return sizing.size_of(plan.ledger, len(scenario.tasks), scenario.verdict.over, stop_early, one_run)

    @cached_property
    def is_a_rate(self) -> bool:
        """Until a run is scored, the criterion is taken for a rate unless the scenario shows otherwise."""
        verdict = self.plan.scenario.verdict
        if verdict.is_on_a_number:
            return False
        return kind_of(verdict.criterion, self.results) is MetricKind.BOOLEAN

    @cached_property
    def _valid_of_reference(self) -> list[Row]:
        """The reference's valid results that stand, on the tasks that are declared."""
        plan, valid = self.plan, []
        for row in plan.runs.kept.values():
            if row.state == "valid" and row.cell == plan.scenario.reference and row.arm in plan.arms:
                valid.append(row)
        return valid

    @cached_property
    def reference_runs(self) -> dict[TaskName, list[Row]]:
        """Those of them that count on a rate, by task."""
        scenario = self.plan.scenario
        by_task: dict[TaskName, list[Row]] = {task: [] for task in scenario.tasks}
        for row in counted_runs(self._valid_of_reference, scenario.verdict.validity):
            if isinstance(row.metrics.get(scenario.verdict.criterion), bool):
                by_task[row.task].append(row)
        return by_task

    @cached_property
    def cases(self) -> list[Case]:
        verdict = self.plan.scenario.verdict
        values = []
        for rows in self.reference_runs.values():
            values.append([float(row.metrics[verdict.criterion]) for row in rows])
        if self.is_scripted or sum(map(len, values)) < _FEWEST_TO_GO_BY:
            return [sizing.TYPICAL, sizing.HARDEST]
        return sizing.cases_of(values, len(self._valid_of_reference), verdict.better != "lower")

    # Where it is likely to stop.

    def stops(self, size: Size) -> Forecast | None:
        """Where a harmless cell stops, by the claim that takes the longest. None if it is fixed, or not known."""
        verdict = self.plan.scenario.verdict
        margin = Margin(verdict.margin) if verdict.margin else None
        is_about_the_gap = Question(margin=margin, marks=verdict.marks).is_about_the_gap
        if not size.stop_early or (is_about_the_gap and not self.is_a_rate):
            return None
        claims = []
        if is_about_the_gap:
            of_the_gap = self.cases[0].stops(margin, size)
            if of_the_gap is None:
                return None
            claims.append(of_the_gap)
        if verdict.marks:
            mark = max(verdict.marks.values())
            claims.append(power.forecast_of(size, sizing.supposed_rate(mark), mark=mark))
        return max(claims, key=lambda claim: claim.expected_repetitions)

    @cached_property
    def repetitions(self) -> range:
        """The repetitions that this launch may measure, a baseline's apart."""
        left = [entry.repetition for entry in self.runs if not self.is_baseline(entry)]
        return range(min(left), max(left) + 1) if left else range(0)

    @cached_property
    def takes_looks(self) -> bool:
        """Whether a look may end this launch. None can where `--only` leaves a comparison with one side."""
        plan, reference = self.plan, self.plan.scenario.reference
        launched = set(plan.request.only or plan.scenario.cells)
        has_a_cell = launched != {reference} or self.size.cells == 1
        return self.size.stop_early and plan.has_reference and has_a_cell

    @property
    def next_look(self) -> float:
        """How many whole repetitions it takes before anything can be decided."""
        looks = self.size.rule.repetitions if self.takes_looks else ()
        return next((look for look in looks if look > self.repetitions.start), math.inf)

    @cached_property
    def chances_of_reaching(self) -> list[float] | None:
        """For each repetition, the chance that a cell which has come as far as this launch will need it."""
        stops = self.stops(self.size) if self.takes_looks else None
        if stops is None or not self.repetitions:
            return None
        reaches = power.chances_of_reaching(stops, self.repetitions.stop)
        so_far = reaches[self.repetitions.start]
        return [min(1.0, reach / so_far) if so_far else 1.0 for reach in reaches.tolist()]

    @cached_property
    def _compared_cells(self) -> int:
        return max(1, len({entry.cell for entry in self.runs} - {self.plan.scenario.reference}))

    def chance_that_any_reaches(self, repetition: int) -> float:
        """The chance that some cell needs that repetition. It is 1 where there is no forecast."""
        reaches = self.chances_of_reaching
        return 1 - (1 - reaches[repetition]) ** self._compared_cells if reaches else 1

    def expected_cost(self) -> tuple[int, Usage]:
        """The runs that the looks need, and those that other workers have under way when the last one stops."""
        spared = len(self.runs) - sum(map(self._chance_of_needing, self.runs))
        under_way = (self.plan.ledger.concurrency or 1) - 1
        share_started = min(1, under_way / spared) if spared else 0
        return self.cost(lambda entry: 1 - (1 - self._chance_of_needing(entry)) * (1 - share_started))

    def _chance_of_needing(self, entry: Entry) -> float:
        if self.is_baseline(entry) or not self.chances_of_reaching:
            return 1
        if entry.cell == self.plan.scenario.reference:
            return self.chance_that_any_reaches(entry.repetition)
        return self.chances_of_reaching[entry.repetition]


# The lines of the plan.


def spend_lines(outlook: Outlook) -> Iterator[str]:
    """Gives the most, what is expected where looks may stop it sooner, and the cap."""
    yield f"spend: {_most(outlook)}"
    if outlook.chances_of_reaching:
        mean = outlook.words(*outlook.expected_cost())
        yield f"expected: about {mean}, with the looks, if the change is harmless"
    yield from _cap(outlook)
    shortfall = _shortfall(outlook)
    if shortfall:
        yield f"! {shortfall}"
    yield from _never_solved(outlook)


def _most(outlook: Outlook) -> str:
    if outlook.is_scripted:
        return "nothing on the agent: the provider is scripted, and its results are simulated"
    if not outlook.results:
        return "unknown, since this experiment has no result yet"
    _, total = outlook.cost()
    about = "at most about" if outlook.takes_looks else "about"
    text = f"{about} {spend(total)}, from the {count(len(outlook.results), 'result')} of this experiment"
    if all(outlook.one_run[entry.arm].cost for entry in outlook.runs):
        return text
    if total.cost:
        return f"{text}; that leaves out the cells with no price"
    return f"{text}; the provider reports no price"


def _cap(outlook: Outlook) -> Iterator[str]:
    max_cost, spent = outlook.plan.scenario.protocol.max_cost, outlook.plan.spent_before
    if not max_cost:
        return
    line = f"cap: {dollars(max_cost)}"
    if spent.cost:
        line += f", of which {dollars(spent.cost)}{spent.price_label} is spent"
    runs = len(outlook.runs)
    if not outlook.size.one_run.cost and spent.cost < max_cost:
        line += f"; it pays for {count(runs, 'run')} at up to {dollars((max_cost - spent.cost) / runs)} each"
    yield line


def _never_solved(outlook: Outlook) -> Iterator[str]:
    """Names the tasks on which the reference cannot lose. It takes a baseline, or a few runs, to tell."""
    plan = outlook.plan
    verdict = plan.scenario.verdict
    if not (plan.baseline or verdict.margin) or len(plan.scenario.tasks) < 2:
        return
    fewest = 1 if plan.baseline and plan.baseline.state == "standing" else FEWEST_RUNS
    wanted = verdict.better != "lower"
    tasks, runs, paid = [], 0, Usage()
    for task, rows in outlook.reference_runs.items():
        if len(rows) >= fewest and all(row.metrics[verdict.criterion] is not wanted for row in rows):
            tasks.append(str(task))
            runs += len(rows)
            paid = sum((row.spent for row in rows), paid)
    if tasks:
        to_pay = outlook.words(*outlook.cost(lambda entry: entry.task in tasks))
        yield (
            f"never solved by {plan.scenario.reference}: {first_few(tasks, _TASKS_NAMED)}, where no loss can show. "
            f"That took {outlook.words(runs, paid)}, and takes up to {to_pay} in this launch"
        )


def margin_lines(outlook: Outlook) -> Iterator[str]:
    """Says what the size can decide of the margin."""
    verdict = outlook.plan.scenario.verdict
    if verdict.margin is None:
        return
    from_a_pilot = command_line("trysquare", "power", "--from", "MATRIX", "--margin", f"{verdict.margin:g}")
    if outlook.is_a_rate:
        first, *others = sizing.margin_lines(outlook.cases, verdict.margin, outlook.size, is_brief=True)
        yield f"margin: {first}"
        yield from others
        if outlook.cases == [sizing.TYPICAL, sizing.HARDEST]:
            yield f"  For your own tasks, or for a number, see `{from_a_pilot}`"
    elif verdict.margin >= 1 and verdict.criterion not in COSTS:
        yield (
            f"margin: {verdict.margin:g} suits {verdict.criterion} only if it is a number, since a rate's margin "
            f"is a fraction. `{from_a_pilot}` sizes it from a pilot"
        )
    else:
        yield f"margin: the size that it takes depends on how {verdict.criterion} varies. See `{from_a_pilot}`"


def repaying_lines(outlook: Outlook) -> Iterator[str]:
    """Says when the baseline repays itself, or when one would, in a scenario that gates changes."""
    size, scenario = outlook.size, outlook.plan.scenario
    if size.cells < 2:
        return
    days = count(scenario.protocol.baseline_days, "day")
    if size.baseline:
        yield f"reuse: {sizing.repaying(size, outlook.stops)}. It lasts {days}"
    elif scenario.verdict.margin and scenario.verdict.criterion != "duration":
        pinned = size.with_a_baseline()
        yield (
            f"tip: no baseline is set. If you add `reference_repetitions = {pinned.baseline}` to [protocol], "
            f"{sizing.repaying(pinned, outlook.stops)}. It would last {days}"
        )


# A cap that falls short.


def _shortfall(outlook: Outlook) -> str | None:
    """Says that a cap is likely to end the launch before its decision, and what to write instead."""
    protocol = outlook.plan.scenario.protocol
    if protocol.max_cost:
        text = _shortfall_of(outlook, "max_cost", protocol.max_cost, lambda usage: usage.cost)
        if text:
            return text
    if protocol.max_tokens:
        return _shortfall_of(outlook, "max_tokens", protocol.max_tokens, lambda usage: usage.tokens)
    return None


def _shortfall_of(outlook: Outlook, key: str, cap: float, amount: Callable[[Usage], float]) -> str | None:
    runs, spent = outlook.runs, amount(outlook.plan.spent_before)
    paid_for = _runs_within(outlook, cap - spent, amount)
    if paid_for >= len(runs):
        return None
    lacking = runs[paid_for]
    is_hopeless = lacking.repetition < outlook.next_look or outlook.is_baseline(lacking)
    chance = 0 if is_hopeless else 1 - outlook.chance_that_any_reaches(lacking.repetition)
    if chance >= LIKELY:
        return None

    _, total = outlook.cost()
    mean = amount(total) / len(runs)
    each = f"{dollars(mean)}{total.price_label}" if key == "max_cost" else f"{math.ceil(mean)} tokens"
    goal = "finish the baseline" if outlook.is_baseline(lacking) else "reach a decision"
    text = (
        f"the cap {'cannot' if is_hopeless else 'may not'} {goal}: at about {each} a run, `{key} = {cap:.12g}` "
        f"pays for about {paid_for} of the {count(len(runs), 'run')} to perform"
    )
    if not is_hopeless and outlook.chances_of_reaching:
        text += f", and a harmless change stops within them {chance:.0%} of the time"
    return f"{text}. `{key} = {sizing.cap_for(spent + amount(total))}` pays for all"


def _runs_within(outlook: Outlook, room: float, amount: Callable[[Usage], float]) -> int:
    """How many of the runs start before the room is used up. Those under way at that moment still finish."""
    if room <= 0:
        return 0
    under_way = (outlook.plan.ledger.concurrency or 1) - 1
    for finished, entry in enumerate(outlook.runs, start=1):
        room -= amount(outlook.one_run[entry.arm])
        if room <= 1e-9:
            return finished + under_way
    return len(outlook.runs)


class CapWatch:
    """Warns once, as soon as a launch's own results show that its cap falls short, unless its plan said so."""

    def __init__(self, plan: Plan) -> None:
        protocol = plan.scenario.protocol
        self._outlook = Outlook.of(plan)
        self._is_over = not (protocol.max_cost or protocol.max_tokens) or bool(_shortfall(self._outlook))
        self._results: list[Row] = []
        self._next_check = 1
        self._lock = threading.Lock()

    def record(self, row: Row) -> None:
        """It checks again each time that the results have doubled, since the first few may be cheap ones."""
        with self._lock:
            if self._is_over or not row.is_result:
                return
            self._results.append(row)
            if len(self._results) < self._next_check:
                return
            results = (*self._outlook.results, *self._results)
            if not self._has_every_model(results):
                return
            self._next_check = 2 * len(self._results)
            shortfall = _shortfall(replace(self._outlook, results=results))
            if shortfall:
                self._is_over = True
                basis = count(len(results), "result")
                caution(f"{shortfall}. That goes by {basis}. Ctrl-C keeps every run that has finished.")

    def _has_every_model(self, results: Iterable[Row]) -> bool:
        """One model's price tells nothing of another's."""
        plan = self._outlook.plan
        unknown = {(arm.settings.provider, arm.settings.model) for arm in plan.arms_to_measure}
        for row in results:
            if row.arm in plan.arms:
                settings = plan.arms[row.arm].settings
                unknown.discard((settings.provider, settings.model))
        return not unknown
