"""What a model's tokens cost, as a config gives it and as a run records it."""

from typing import Annotated

from pydantic import AfterValidator, Field, Tag

from trysquare.scenario.schema import Name
from trysquare.scenario.tables import TomlTable, by_shape
from trysquare.usage import Request

_MILLION = 1_000_000
_CHEAPEST = 0.0005
"""Below every published rate for a million input tokens, and above every rate for one."""


def _for_a_million(rate: float) -> float:
    if 0 < rate < _CHEAPEST:
        raise ValueError("rates are in USD for a million tokens, and this looks like the rate for one")
    return rate


Rate = Annotated[float, Field(ge=0), AfterValidator(_for_a_million)]


class Rates(TomlTable):
    input: Rate = Field(description="Tokens sent, other than those read from or written to a cache.")
    output: Rate = Field(description="Tokens received, thinking included.")
    cache_read: Rate | None = Field(None, description="Tokens read from a cache. By default, `input`.")
    cache_write: Rate | None = Field(None, description="Tokens written to a cache. By default, `input`.")
    cache_write_1h: Rate | None = Field(
        None, description="Tokens cached for an hour. By default, `cache_write`."
    )

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        if key[:1].isdigit():
            return 'put a model\'s name in quotes when it has a dot, as in [prices.openai."gpt-5.4"].'
        return super().explain_unknown(key)

    def price_of(self, request: Request) -> float:
        usage = request.usage
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        long_write = write if self.cache_write_1h is None else self.cache_write_1h
        charges = (
            (usage.input, self.input),
            (usage.output, self.output),
            (usage.cacheRead, read),
            (usage.cacheWrite - request.cached_for_an_hour, write),
            (request.cached_for_an_hour, long_write),
        )
        return sum(tokens / _MILLION * rate for tokens, rate in charges)


class Tier(Rates):
    above: Annotated[int, Field(gt=0)] = Field(description="The size of prompt past which it applies.")


class Tariff(Rates):
    tiers: list[Tier] = Field(
        [], description="Other rates, for the whole of a request whose prompt has more tokens than `above`."
    )

    def rates_for(self, request: Request) -> Rates:
        reached = [tier for tier in self.tiers if request.prompt_size > tier.above]
        return max(reached, key=lambda tier: tier.above) if reached else self


Prices = dict[
    Name,
    Annotated[
        Annotated[Name, Tag("<str>")] | Annotated[dict[Name, Tariff], Tag("<dict>")],
        by_shape("a table of models, or the name of the provider whose list prices it charges"),
    ],
]
"""The config's `[prices]`, by provider."""
