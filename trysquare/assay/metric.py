"""What a validator answers, and how it says that it cannot."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any


class CannotJudge(Exception):
    """The run cannot be scored. It is then invalid, never false."""


class ProbeTimeout(CannotJudge):
    """A probe did not finish in time."""


class MachineFault(CannotJudge):
    """The machine spoilt a command. The validator fails even if it catches this."""


class Metric:
    """A value with its reason. It is as true as its value."""

    __slots__ = ("judged", "reason", "value")

    def __init__(self, value: object, reason: str = "") -> None:
        self.value, self.reason, self.judged = value, reason, True

    @classmethod
    def unjudged(cls, reason: str) -> Metric:
        """No answer: the run leaves this metric's sample, and stays in the others."""
        metric = cls(None, reason)
        metric.judged = False
        return metric

    def __bool__(self) -> bool:
        return bool(self.value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Metric):
            return NotImplemented
        return (self.value, self.reason, self.judged) == (other.value, other.reason, other.judged)

    def __repr__(self) -> str:
        if self.judged:
            return f"Metric({self.value!r}, {self.reason!r})"
        return f"Metric.unjudged({self.reason!r})"


def as_json(answers: Mapping[str, object]) -> dict[str, Any]:
    """Metrics, or bare values, as the object that a validator prints."""
    metrics, reasons, unjudged = {}, {}, {}
    for name, answer in answers.items():
        metric = answer if isinstance(answer, Metric) else Metric(answer)
        if not metric.judged:
            unjudged[name] = metric.reason
            continue
        metrics[name] = metric.value
        if metric.reason:
            reasons[name] = metric.reason
    return {"metrics": metrics, "reasons": reasons, "unjudged": unjudged}
