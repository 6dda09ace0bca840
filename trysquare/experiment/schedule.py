"""The schedule of a launch: which run is next, when to stop, and whether the matrix is complete.

Nothing here opens a file or starts a process. Rows and usage go in, and the names of runs come out.
"""

import heapq
import threading
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from trysquare.analysis.looks import Stop
from trysquare.analysis.stops import looks_at
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.archive.stops import judged_cells, runs_of_look
from trysquare.events import caution
from trysquare.execution.dispatch import BatchQueue, RunQueue
from trysquare.execution.workload import ETALONS_AT_ONCE
from trysquare.scenario.schema import ProtocolTable
from trysquare.usage import Usage, spend

_FAILURES_IN_A_ROW = 8
_MOST_PAID_ATTEMPTS = 3


def spent_on_sides(rows: Collection[Row], sides: Collection[bool]) -> Usage:
    """What already counts against the cap of some work. `sides` has True if it is on a baseline, and False on cells.

    Where one launch paid for both, they go on sharing the cap, or its resume could spend the cap again.
    """
    launches_of_baseline = {row.launched for row in rows if row.baseline}
    shares_the_cap = any(row.launched in launches_of_baseline for row in rows if not row.baseline)
    spent = Usage()
    for row in rows:
        if shares_the_cap or row.baseline in sides:
            spent += row.spent
    return spent


class Budget:
    """Counts what a matrix has spent, across launches, against the protocol's `max_cost` and `max_tokens`."""

    def __init__(self, protocol: ProtocolTable, spent: Usage, is_free: bool = False) -> None:
        """`is_free` is for a rehearsal, whose missing prices are no cause for a warning."""
        self.spent = spent
        self._protocol = protocol
        self._warns_of_no_price = not is_free
        self._lock = threading.Lock()

    @property
    def stop_reason(self) -> str | None:
        """The limit that has been reached, in words, or None while there is room."""
        spent = self.spent
        limits = (
            ("max_cost", self._protocol.max_cost, spent.cost),
            ("max_tokens", self._protocol.max_tokens, spent.tokens),
        )
        for key, limit, used in limits:
            if limit and used >= limit:
                return f"the budget is spent ({spend(spent)}; {key} = {limit}). Raise protocol.{key} to go on"
        return None

    def add(self, usage: Usage) -> None:
        with self._lock:
            self.spent += usage
            has_no_price = usage.shows_work and not usage.cost
            if self._protocol.max_cost and has_no_price and self._warns_of_no_price:
                self._warns_of_no_price = False
                otherwise = "" if self._protocol.max_tokens else ", or set max_tokens too"
                caution(
                    "a provider reports no price and its model has no known rates, so max_cost cannot count "
                    f"its runs. Give the rates in [prices] of the config{otherwise}."
                )


class Schedule(RunQueue):
    """A fixed design: it hands out every run that has no result, in passes, whatever the scores are.

    `etalon_of` has the runs to finish, in the plan's order, each with the key of its etalon. `attempts` is the
    scenario's number for each run. The threads of a launch share one schedule.
    """

    def __init__(self, etalon_of: Mapping[str, str], budget: Budget, attempts: int, passes: int) -> None:
        self.budget = budget
        self.passes = passes
        self.pass_number = 0
        self.pass_runs: list[str] = []
        self.discarded_usage = Usage()
        """What this launch has spent on attempts that gave no result."""
        self.discarded_attempts = Counter[str]()
        """How many of those were paid for, by run."""
        self.stopped: dict[str, int] = {}
        """The repetitions at which a look has ended each cell. A fixed design has no looks."""

        self._etalon_of = etalon_of
        self._attempts = attempts
        self._queue = BatchQueue({})
        self._unfinished = dict.fromkeys(etalon_of)
        self._failure: str | None = None
        self._failed_runs_in_a_row = 0
        self._failures_in_a_row = 0
        self._lock = threading.Lock()

    # Which run is next.

    def start_pass(self) -> bool:
        """Lines up the runs of the next pass, and tells whether there is such a pass. There is always a first."""
        runs = [run for run in self._unfinished if self.may_pay_for(run)]
        is_over = not runs or self.stop_reason or self.pass_number == self.passes
        if self.pass_number and is_over:
            return False
        self.pass_number += 1
        self.pass_runs = runs
        self._queue = BatchQueue({run: self._etalon_of[run] for run in runs})
        return True

    def next_run(self) -> str | None:
        """Gives the next run of this pass. A stop does not end the pass, since a paid result may await its score."""
        return self._queue.next_run()

    def finish(self, run: str) -> str | None:
        """Gives the run's etalon if it can now be dropped."""
        return self._queue.finish(run)

    # When to stop.

    @property
    def stop_reason(self) -> str | None:
        """Why no further attempt may start, or None."""
        return self.budget.stop_reason or self._failure

    @property
    def why_cut_short(self) -> str | None:
        """The reason for the stop, unless every run has its result all the same."""
        return self.stop_reason if any(map(self.needs, self._unfinished)) else None

    def needs(self, run: str) -> bool:
        """Whether a verdict may still rest on the run."""
        return True

    def may_pay_for(self, run: str) -> bool:
        """Further passes are for failures that cost nothing. They do not multiply a run's attempts."""
        return self.needs(run) and self.discarded_attempts[run] < max(self._attempts, _MOST_PAID_ATTEMPTS)

    def record_attempt(self, run: str, usage: Usage, is_result: bool, fatal: str | None = None) -> None:
        """`fatal` is an error that every other attempt would meet too, such as a rejected key."""
        self.budget.add(usage)
        with self._lock:
            self._failure = self._failure or fatal
            if usage.tokens and not is_result:
                self.discarded_usage += usage
                self.discarded_attempts[run] += 1

    def record_run(self, row: Row) -> None:
        """A run with no result is one failure, or one for each time that it was paid for."""
        with self._lock:
            if row.is_result:
                self._unfinished.pop(row.id, None)
                self._failed_runs_in_a_row = 0
                self._failures_in_a_row = 0
                return
            self._failed_runs_in_a_row += 1
            self._failures_in_a_row += max(1, self.discarded_attempts[row.id])
            if self._failures_in_a_row >= _FAILURES_IN_A_ROW and not self._failure:
                what = "were paid for and gave no result" if row.spent.tokens else "got no answer"
                self._failure = f"{self._failed_runs_in_a_row} runs in a row {what}: {row.detail}"

    # Whether the matrix is complete.

    def is_complete(self, matrix: Matrix) -> bool:
        """A matrix is complete once every planned run is valid, but for those beyond a stop."""
        return matrix.complete

    def still_needed(self, asked: Sequence[str], rows: Mapping[str, Row]) -> list[str]:
        """Gives those of the runs that were asked for whose lack makes the launch a failure."""
        return [run for run in asked if self.needs(run) and (run not in rows or rows[run].state != "valid")]


class _Place(NamedTuple):
    """A run's place in the order of a matrix with looks."""

    look: int
    """The index of the first look that takes it. It is -1 for a paid result, which only awaits its score."""
    batch: int
    in_plan: int
    run: str


class _Reach(NamedTuple):
    """How far a cell's runs may go, as indices of looks."""

    due: int
    """The runs of this look, and of those before it, are surely needed."""
    farthest: int
    """Those of later looks, up to this one, may turn out to be."""


class ScheduleWithLooks(Schedule):
    """A design that stops early: it hands out the runs of each cell's next look, and few of the later ones.

    `matrix` is as the launch finds it. `cells` are those that were asked for, and `paid` the runs that have a result
    and no score yet. A run that gives no result holds its look up, so it has its further passes at once.
    """

    def __init__(
        self,
        etalon_of: Mapping[str, str],
        budget: Budget,
        attempts: int,
        passes: int,
        *,
        matrix: Matrix,
        cells: Collection[str],
        paid: Collection[str],
    ) -> None:
        super().__init__(etalon_of, budget, attempts, passes=1)
        assert matrix.ledger.stop_rule
        self._ledger, self._rule, self._rows = matrix.ledger, matrix.ledger.stop_rule, dict(matrix.rows)
        self._last_look = len(self._rule.looks) - 1
        self._turns_left = dict.fromkeys(etalon_of, passes)
        self._most_ahead = (self._ledger.concurrency or 1) - 1
        """While a look waits for its slowest run, each other worker makes one for a later look, which may be wasted."""
        self._changed = threading.Condition()
        self._is_closed = False

        self._batch_of: dict[str, int] = {}
        self._place_of: dict[str, _Place] = {}
        self._waiting: dict[str, list[_Place]] = defaultdict(list)
        """A heap for each cell."""
        self._left: dict[tuple[str, int], set[str]] = defaultdict(set)
        """The runs that have not ended, by their etalon and their look."""
        for in_plan, (run, etalon) in enumerate(etalon_of.items()):
            batch = self._batch_of.setdefault(etalon, len(self._batch_of) // ETALONS_AT_ONCE)
            self._place_of[run] = _Place(-1 if run in paid else self._look_of(run), batch, in_plan, run)
            self._line_up(run)
        self._running: set[str] = set()
        self._ahead: set[str] = set()
        """The runs that were started before they were due, and that still are not."""
        self._being_dropped: set[str] = set()

        reference = self._rule.reference
        has_a_result = any(row.cell == reference for row in matrix.results)
        self._measures_no_reference = reference not in cells and not has_a_result
        """If so, it is measured elsewhere and merged later. No look can be taken, so every run is made."""
        self._reach: dict[str, _Reach] = {}
        self._awaited: dict[str, set[str]] = {}
        """For each cell that goes on, the runs that its next look still lacks."""
        for cell in judged_cells(self._ledger):
            if cell in cells:
                self._look_at(cell)

    # Which run is next.

    def next_run(self) -> str | None:
        """Waits while the runs under way may yet make another one due."""
        with self._changed:
            while not self._is_closed:
                run = self.take_run()
                if run or not (self._running or self._being_dropped):
                    return run
                self._changed.wait()
            return None

    def take_run(self) -> str | None:
        """Gives a run that may start now, without waiting. Those that are due come before the others."""
        with self._changed:
            self._ahead = set(filter(self._is_ahead, self._ahead))
            candidates = []
            for waiting in self._waiting.values():
                if waiting and self._may_start(waiting[0]):
                    candidates.append((self._is_ahead(waiting[0].run), waiting[0]))
            if not candidates:
                return None
            is_ahead, place = min(candidates)
            heapq.heappop(self._waiting[self._cell_of(place.run)])
            self._running.add(place.run)
            self._turns_left[place.run] -= 1
            if is_ahead:
                self._ahead.add(place.run)
            return place.run

    def _may_start(self, place: _Place) -> bool:
        if self._etalon_of[place.run] in self._being_dropped:
            return False
        if place.look < 0:
            return True
        if self.stop_reason or place.look > self._reach_of(self._cell_of(place.run)).farthest:
            return False
        return not self._is_ahead(place.run) or len(self._ahead) < self._most_ahead

    def _is_ahead(self, run: str) -> bool:
        reach = self._reach_of(self._cell_of(run))
        return reach.due < self._place_of[run].look <= reach.farthest

    def _reach_of(self, cell: str) -> _Reach:
        """The reference goes as far as any cell that is looked at, and with none, to the end."""
        if cell in self._reach:
            return self._reach[cell]
        due = max((reach.due for reach in self._reach.values()), default=self._last_look)
        farthest = max((reach.farthest for reach in self._reach.values()), default=self._last_look)
        return _Reach(due, farthest)

    def finish(self, run: str) -> str | None:
        """Every look needs each etalon again. The first few stay, and the others are dropped between looks."""
        with self._changed:
            self._changed.notify_all()
            self._running.remove(run)
            etalon = self._etalon_of[run]
            if run in self._unfinished and self._turns_left[run] and self.may_pay_for(run):
                self._line_up(run)
                return None
            self._turns_left[run] = 0
            self._hold_up_if_lost(run)
            of_this_look = self._left[etalon, self._place_of[run].look]
            of_this_look.remove(run)
            is_in_use = any(self._etalon_of[other] == etalon for other in self._running)
            if is_in_use or not self._batch_of[etalon] or any(map(self.needs, of_this_look)):
                return None
            self._being_dropped.add(etalon)
            return etalon

    def dropped(self, etalon: str) -> None:
        with self._changed:
            self._being_dropped.remove(etalon)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _line_up(self, run: str) -> None:
        place = self._place_of[run]
        heapq.heappush(self._waiting[self._cell_of(run)], place)
        self._left[self._etalon_of[run], place.look].add(run)

    def _cell_of(self, run: str) -> str:
        return self._ledger.runs[run].cell

    def _look_of(self, run: str) -> int:
        """The index of the first look that takes a run. Every look takes the whole of a baseline."""
        entry = self._ledger.runs[run]
        if self._rule.reference_repetitions and entry.cell == self._rule.reference:
            return 0
        return bisect_right(self._rule.looks, entry.repetition)

    # When to stop.

    def needs(self, run: str) -> bool:
        """The reference is needed until the last of the cells that were asked for stops."""
        with self._changed:
            cell = self._cell_of(run)
            if cell in self.stopped or (self.stopped and not self._awaited):
                return self._look_of(run) <= self._reach_of(cell).farthest
            return True

    def record_run(self, row: Row) -> None:
        super().record_run(row)
        with self._changed:
            self._rows[row.id] = row
            if row.state != "valid":
                return
            for cell, awaited in list(self._awaited.items()):
                awaited.discard(row.id)
                if not awaited:
                    self._look_at(cell)

    def _look_at(self, cell: str) -> None:
        """Takes the looks that the cell's scores allow, and notes its stop, or what its next look waits for."""
        looks = looks_at(cell, self._ledger, self._rows)
        if looks and looks[-1].stop is not Stop.GO_ON:
            self._awaited.pop(cell, None)
            self._reach[cell] = _Reach(looks[-1].index, looks[-1].index)
            self.stopped = self.stopped | {cell: looks[-1].repetitions}
            return
        awaited = set()
        for run in runs_of_look(self._ledger, cell, self._rule.looks[len(looks)]):
            if run not in self._rows or self._rows[run].state != "valid":
                awaited.add(run)
        self._awaited[cell] = awaited
        self._reach[cell] = _Reach(len(looks), self._last_look)
        if self._measures_no_reference:
            self._reach[cell] = _Reach(self._last_look, self._last_look)
        elif any(map(self._is_lost, awaited)):
            self._reach[cell] = _Reach(len(looks), len(looks))

    def _is_lost(self, run: str) -> bool:
        """Whether a run will not be valid in this launch: it has had its chances, or was not asked for."""
        row = self._rows.get(run)
        if row and row.is_result:
            return row.state != "valid"
        return not self._turns_left.get(run) and run not in self._running

    def _hold_up_if_lost(self, run: str) -> None:
        """No money goes into the runs past a look that cannot be taken. A resume goes on from there."""
        for cell, awaited in self._awaited.items():
            if run in awaited:
                due = self._reach[cell].due
                self._reach[cell] = _Reach(due, due)
