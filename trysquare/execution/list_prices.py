"""Providers' list prices, from the data that comes with genai-prices. Nothing is fetched."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
from genai_prices import types
from genai_prices.data import providers

from trysquare.scenario.config import Rates, Tariff, Tier

SOURCE = f"genai-prices {genai_prices.__version__}"
PROVIDERS = {provider.id: provider for provider in providers}
_SNAPSHOT = re.compile(r"[-@](\d{8}|\d{4}-\d\d-\d\d|latest)$")


def list_price(provider: str, model: str) -> Tariff | None:
    """Today's, for that very model at that very provider.

    The library also matches on parts of names, which would price `my-openai-box` as OpenAI, and
    `claude-opus-4-5-distill` as Opus.
    """
    seller, name = PROVIDERS.get(provider.lower()), model.lower()
    # A cloud such as Azure sells most models at their maker's price, and lists only the others.
    found = seller.find_model(name, all_providers=providers) if seller else None
    if found is None:
        return None
    known = {spelling.lower() for spelling in (found.id, *_spellings(found.match))}
    if known.isdisjoint([name, _SNAPSHOT.sub("", name)]):
        return None
    return _tariff(found.get_prices(datetime.now(UTC)))


def _spellings(match: types.MatchLogic) -> Iterator[str]:
    match match:
        case types.ClauseOr(clauses):
            for clause in clauses:
                yield from _spellings(clause)
        case types.ClauseEquals(name) | types.ClauseStartsWith(name) | types.ClauseContains(name):
            yield name


def _tariff(price: types.ModelPrice) -> Tariff | None:
    """None for a model that is not sold by the token alone."""
    if price.input_mtok is None or price.output_mtok is None or price.requests_kcount:
        return None
    rates = {
        kind: rate for kind in Rates.model_fields if (rate := getattr(price, f"{kind}_mtok")) is not None
    }
    tiered = [rate for rate in rates.values() if isinstance(rate, types.TieredPrices)]
    starts = sorted({tier.start for rate in tiered for tier in rate.tiers})

    def past(size: int) -> dict[str, float]:
        return {kind: _past(size, rate) for kind, rate in rates.items()}

    tiers = [Tier.model_validate(past(start) | {"above": start}) for start in starts if start]
    return Tariff.model_validate(past(0) | {"tiers": tiers})


def _past(size: int, rate: Decimal | types.TieredPrices) -> float:
    if isinstance(rate, Decimal):
        return float(rate)
    return float(next((tier.price for tier in reversed(rate.tiers) if tier.start <= size), rate.base))
