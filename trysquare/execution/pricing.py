"""Finding the rates that a session needs, and applying them. An audit applies the recorded ones again.

List prices come with genai-prices, and nothing is fetched. That library takes half a second to import, so it is
imported only where it is needed.
"""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from trysquare.agents.transcript import Transcript
from trysquare.archive.records import Quote
from trysquare.errors import Refusal, suggest
from trysquare.execution.outcome import other_model
from trysquare.scenario.arm import SCRIPTED, Settings
from trysquare.scenario.config import Config, Prices, Rates, Tariff, Tier
from trysquare.usage import Request, Usage

if TYPE_CHECKING:
    from genai_prices.types import MatchLogic, ModelPrice, TieredPrices

CONFIG = "config"
_SNAPSHOT = re.compile(r"[-@](\d{8}|\d{4}-\d\d-\d\d|latest)$")


def estimate(transcript: Transcript, settings: Settings, prices: Prices) -> tuple[Usage, dict[str, Quote]]:
    """Returns the session's usage with its price, and the rates that this took, by `Request.answered_by`.

    If one model has no rates, nothing is estimated: a part of the price would pass for the whole.
    """
    quotes = {}
    for request in _unpriced(transcript):
        if request.answered_by not in quotes:
            found = _quote_for(request, settings, prices)
            if found is None:
                return transcript.usage, {}
            quotes[request.answered_by] = found
    return priced(transcript, quotes), quotes


def priced(transcript: Transcript, quotes: Mapping[str, Quote]) -> Usage:
    """Returns the session's usage, with the price of the requests that have a quote."""
    charges = []
    for request in _unpriced(transcript):
        if request.answered_by in quotes:
            rates = quotes[request.answered_by].tariff.rates_for(request)
            charges.append(rates.price_of(request))
    estimated = round(math.fsum(charges), 12)
    return transcript.usage + Usage(cost=estimated, estimated=estimated)


def quote(prices: Prices, provider: str, *names: str) -> Quote | None:
    """Returns the rates of a model that goes by these names. The config's outrank the published ones."""
    by_provider = {name.lower(): entry for name, entry in prices.items()}
    configured = by_provider.get(provider.lower(), {})
    if isinstance(configured, str):
        seller = configured
    else:
        seller = provider
        tariffs = {name.lower(): tariff for name, tariff in configured.items()}
        for name in names:
            if name.lower() in tariffs:
                return Quote(provider=provider, model=name, source=CONFIG, tariff=tariffs[name.lower()])
    if seller == SCRIPTED:
        return None
    from genai_prices import __version__

    for name in names:
        tariff = _list_price(seller, name)
        if tariff:
            return Quote(provider=seller, model=name, source=f"genai-prices {__version__}", tariff=tariff)
    return None


def declared_names(settings: Settings) -> list[str]:
    """Returns the names to price a cell's model by. A deployment's own name has no price, and its alias may."""
    return [settings.model, settings.alias] if settings.alias else [settings.model]


def refuse_unknown_sellers(config: Config) -> None:
    for provider, seller in config.prices.items():
        if isinstance(seller, str):
            from genai_prices.data import providers

            known = [each.id for each in providers]
            if seller.lower() not in known:
                raise Refusal(
                    f'{config.path}: prices.{provider}: "{seller}" has no list prices. {suggest(seller, known)}'
                )


def _unpriced(transcript: Transcript) -> list[Request]:
    return [request for request in transcript.requests if request.usage.tokens and not request.usage.cost]


def _quote_for(request: Request, settings: Settings, prices: Prices) -> Quote | None:
    """A model that answers under a snapshot's name, or under its alias, has the declared one's rates."""
    provider = request.provider or settings.provider
    names = [request.model] if request.model else []
    is_own_provider = provider.lower() == settings.provider.lower()
    if is_own_provider and not other_model(request.model, settings.model, settings.alias):
        names += declared_names(settings)
    return quote(prices, provider, *names)


def _list_price(provider: str, model: str) -> Tariff | None:
    """Returns today's price for that very model at that very provider.

    The library also matches on parts of names, which would price `my-openai-box` as OpenAI, and
    `claude-opus-4-5-distill` as Opus.
    """
    from genai_prices.data import providers

    sellers = {each.id: each for each in providers}
    seller, name = sellers.get(provider.lower()), model.lower()
    # A cloud such as Azure sells most models at their maker's price, and lists only the others.
    found = seller.find_model(name, all_providers=providers) if seller else None
    if found is None:
        return None
    known = {spelling.lower() for spelling in (found.id, *_spellings(found.match))}
    if known.isdisjoint([name, _SNAPSHOT.sub("", name)]):
        return None
    return _tariff(found.get_prices(datetime.now(UTC)))


def _spellings(rule: "MatchLogic") -> list[str]:
    """Returns the names that the library's rule for a model spells out."""
    from genai_prices import types

    names = []
    match rule:
        case types.ClauseOr(clauses):
            for clause in clauses:
                names += _spellings(clause)
        case types.ClauseEquals(name) | types.ClauseStartsWith(name) | types.ClauseContains(name):
            names.append(name)
    return names


def _tariff(price: "ModelPrice") -> Tariff | None:
    """Returns None for a model that is not sold by the token alone."""
    if price.input_mtok is None or price.output_mtok is None or price.requests_kcount:
        return None
    rates, tier_starts = {}, set()
    for kind in Rates.model_fields:
        rate = getattr(price, f"{kind}_mtok")
        if rate is None:
            continue
        rates[kind] = rate
        if not isinstance(rate, Decimal):
            for tier in rate.tiers:
                tier_starts.add(tier.start)

    def rates_past(size: int) -> dict[str, float]:
        return {kind: _rate_past(size, rate) for kind, rate in rates.items()}

    tiers = []
    for start in sorted(tier_starts - {0}):
        tiers.append(Tier.model_validate(rates_past(start) | {"above": start}))
    return Tariff.model_validate(rates_past(0) | {"tiers": tiers})


def _rate_past(size: int, rate: "Decimal | TieredPrices") -> float:
    """Returns the rate for a request of more than `size` tokens."""
    if isinstance(rate, Decimal):
        return float(rate)
    for tier in reversed(rate.tiers):
        if tier.start <= size:
            return float(tier.price)
    return float(rate.base)
