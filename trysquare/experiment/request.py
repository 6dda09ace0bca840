"""What a command line or a doit task asks of a launch."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from trysquare.archive.records import Row
from trysquare.events import caution
from trysquare.scenario.load import Scenario
from trysquare.scenario.schema import ProtocolTable
from trysquare.usage import Usage, spend


class Mode(Enum):
    """What becomes of the results that exist."""

    RESUME = "resume"
    EXTEND = "extend"
    OVERWRITE = "overwrite"


@dataclass(frozen=True)
class LaunchRequest:
    output: Path
    mode: Mode = Mode.RESUME
    overwrite: tuple[str, ...] = ()
    """The cells to measure again. With none, an overwrite takes all that are asked for."""
    only: tuple[str, ...] = ()
    repetitions: int | None = None
    concurrency: int | None = None
    timeout: int | None = None
    group_by_cell: bool | None = None
    passes: int = 1
    progress: bool = True
    strict: bool = True
    """Whether another timeout, sandbox or agent version is refused even with nothing left to measure."""

    @property
    def overrides(self) -> dict[str, int]:
        asked = {"repetitions": self.repetitions, "concurrency": self.concurrency, "timeout": self.timeout}
        return {name: value for name, value in asked.items() if value}

    def size(self, scenario: Scenario) -> int:
        return self.repetitions or scenario.protocol.repetitions


# MERGED When a launch starts no more attempts.


_FAILURES_IN_A_ROW = 8
_MOST_PAID_ATTEMPTS = 3


def over_budget(protocol: ProtocolTable, spent: Usage) -> str | None:
    budgets = (("max_cost", protocol.max_cost, spent.cost), ("max_tokens", protocol.max_tokens, spent.tokens))
    for key, limit, used in budgets:
        if limit and used >= limit:
            return f"the budget is spent ({spend(spent)}; {key} = {limit}). Raise protocol.{key} to go on"
    return None


@dataclass
class StopCondition:
    """Counts what the matrix has spent, across launches. Once it has a `reason`, no attempt starts."""

    protocol: ProtocolTable
    spent: Usage
    failure: str | None = None
    discarded: Usage = field(default_factory=Usage)
    """What this launch has spent on attempts that gave no result."""
    discarded_attempts: Counter[str] = field(default_factory=Counter)
    """How many of those were paid for, by run."""
    _failed_runs: int = 0
    _failures: int = 0
    _warned_of_no_price: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def reason(self) -> str | None:
        return over_budget(self.protocol, self.spent) or self.failure

    def add(self, usage: Usage) -> None:
        with self._lock:
            self.spent += usage
            has_no_price = usage.shows_work and not usage.cost
            if self.protocol.max_cost and has_no_price and not self._warned_of_no_price:
                self._warned_of_no_price = True
                otherwise = "" if self.protocol.max_tokens else ", or set max_tokens too"
                caution(
                    "a provider reports no price and its model has no known rates, so max_cost cannot count "
                    f"its runs. Give the rates in [prices] of the config{otherwise}."
                )

    def discard(self, run: str, usage: Usage) -> None:
        """Takes note of an attempt that gave no result."""
        if usage.tokens:
            with self._lock:
                self.discarded += usage
                self.discarded_attempts[run] += 1

    def may_pay_for(self, run: str, attempts: int) -> bool:
        """Further passes are for failures that cost nothing. They do not multiply a run's `attempts`."""
        return self.discarded_attempts[run] < max(attempts, _MOST_PAID_ATTEMPTS)

    def after_run(self, row: Row) -> None:
        """A run with no result is one failure, or one for each time that it was paid for."""
        with self._lock:
            if row.is_result:
                self._failed_runs = self._failures = 0
                return
            self._failed_runs += 1
            self._failures += max(1, self.discarded_attempts[row.id])
            if self._failures >= _FAILURES_IN_A_ROW and not self.failure:
                what = "were paid for and gave no result" if row.spent.tokens else "got no answer"
                self.failure = f"{self._failed_runs} runs in a row {what}: {row.detail}"
