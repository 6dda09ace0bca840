"""When a launch starts no more attempts."""

import threading
from dataclasses import dataclass, field

from trysquare.archive.records import Row
from trysquare.events import caution
from trysquare.scenario.schema import ProtocolTable
from trysquare.usage import Usage, spend

_FAILURES_IN_A_ROW = 8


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
    _unanswered: int = 0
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

    def after_run(self, row: Row) -> None:
        with self._lock:
            self._unanswered = 0 if row.usage.shows_work else self._unanswered + 1
            if self._unanswered >= _FAILURES_IN_A_ROW and not self.failure:
                self.failure = f"{self._unanswered} runs in a row got no answer: {row.detail}"
