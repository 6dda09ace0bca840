"""What a model call consumed, meaning the same for every agent."""

from dataclasses import dataclass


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

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cacheRead + other.cacheRead,
            self.cacheWrite + other.cacheWrite,
            self.turns + other.turns,
            self.retries + other.retries,
            round(self.cost + other.cost, 12),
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
    def shows_work(self) -> bool:
        """Whether a model really answered: a billed turn, with input and output."""
        return bool(self.turns and self.output and self.input + self.cached)


def spend(usage: Usage) -> str:
    """`12 000 tokens, $0.31`."""
    tokens = f"{usage.tokens:,} tokens".replace(",", " ")
    decimals = 2 if usage.cost >= 0.1 else 6
    return f"{tokens}, ${usage.cost:.{decimals}f}" if usage.cost else tokens
