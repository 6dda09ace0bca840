"""What a model call consumed, meaning the same for every agent."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

ESTIMATED = " (estimated)"
"""Follows every price, or heading over prices, that an agent did not report in full."""


@dataclass(frozen=True)
class Usage:
    """Named as in the archive. `input` leaves out the tokens read from or written to a cache."""

    input: int = 0
    output: int = 0
    cacheRead: int = 0
    cacheWrite: int = 0
    turns: int = 0
    retries: int = 0
    cost: float = 0.0
    """In USD. Zero is no price, and never means free."""
    estimated: float = 0.0
    """The part of `cost` that the agent did not report, and that was worked out from its tokens."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cacheRead + other.cacheRead,
            self.cacheWrite + other.cacheWrite,
            self.turns + other.turns,
            self.retries + other.retries,
            round(self.cost + other.cost, 12),
            round(self.estimated + other.estimated, 12),
        )

    def __bool__(self) -> bool:
        return bool(self.tokens or self.turns or self.retries or self.cost)

    @property
    def cached(self) -> int:
        return self.cacheRead + self.cacheWrite

    @property
    def tokens(self) -> int:
        return self.input + self.cached + self.output

    @property
    def price_label(self) -> str:
        return ESTIMATED if self.estimated else ""

    @property
    def shows_work(self) -> bool:
        """Whether a model really answered: a billed turn, with input and output."""
        return bool(self.turns and self.output and self.input + self.cached)


@dataclass(frozen=True)
class Request:
    """One request to a model, or several that the agent reports as one. Unnamed, the model is the run's own."""

    usage: Usage
    provider: str = ""
    model: str = ""
    cached_for_an_hour: int = 0
    """The part of `usage.cacheWrite` that Anthropic keeps longer, at a higher rate."""

    @property
    def answered_by(self) -> str:
        return "/".join(filter(None, [self.provider, self.model])) or "default"

    @property
    def prompt_size(self) -> float:
        """What decides a tiered rate. For several requests it is their mean."""
        return (self.usage.input + self.usage.cached) / max(self.usage.turns, 1)


def expected(past: Sequence[Usage], runs: float = 1) -> Usage:
    """The tokens and price of that many more runs like these. One that has no price was not free."""
    priced = [usage for usage in past if usage.cost] or past
    return Usage(
        input=round(runs * fmean(usage.tokens for usage in past)),
        cost=runs * fmean(usage.cost for usage in priced),
        estimated=runs * fmean(usage.estimated for usage in priced),
    )


def spend(usage: Usage) -> str:
    """Words a usage as `12 000 tokens, $0.31`, and adds `(estimated)` if any of that price is."""
    tokens = f"{usage.tokens:,} tokens".replace(",", " ")
    return f"{tokens}, {dollars(usage.cost)}{usage.price_label}" if usage.cost else tokens


def dollars(amount: float) -> str:
    decimals = 6 if 0 < amount < 0.1 else 2
    return f"${amount:.{decimals}f}"


def priced_runs(runs: int, total: Usage) -> str:
    """Words what some runs take as `72 runs, $43.20`. With no price it gives their tokens, if those are known."""
    text = "1 run" if runs == 1 else f"{runs} runs"
    if total.cost:
        return f"{text}, {dollars(total.cost)}{total.price_label}"
    return f"{text}, {spend(total)}" if total.tokens else text
