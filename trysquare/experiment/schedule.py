"""The schedule of a launch: which run is next, when to stop, and whether the matrix is complete.

Nothing here opens a file or starts a process. Rows and usage go in, and the names of runs come out.
"""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence

from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.events import caution
from trysquare.execution.dispatch import BatchQueue
from trysquare.scenario.schema import ProtocolTable
from trysquare.usage import Usage, spend

_FAILURES_IN_A_ROW = 8
_MOST_PAID_ATTEMPTS = 3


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


class Schedule:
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
        return self.stop_reason if self._unfinished else None

    def may_pay_for(self, run: str) -> bool:
        """Further passes are for failures that cost nothing. They do not multiply a run's attempts."""
        return self.discarded_attempts[run] < max(self._attempts, _MOST_PAID_ATTEMPTS)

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
        """A fixed design is complete once every planned run is valid."""
        return matrix.complete

    def still_needed(self, asked: Sequence[str], rows: Mapping[str, Row]) -> list[str]:
        """Gives those of the runs that were asked for whose lack makes the launch a failure."""
        return [run for run in asked if run not in rows or rows[run].state != "valid"]
