"""Finding the rates that a session needs, and applying them. An audit applies the recorded ones again."""

import math
from collections.abc import Mapping

from trysquare.agents.transcript import Transcript
from trysquare.archive.records import Quote
from trysquare.errors import Refusal, suggest
from trysquare.execution.outcome import other_model
from trysquare.scenario.arm import SCRIPTED, Settings
from trysquare.scenario.config import Config, Prices
from trysquare.usage import Request, Usage

CONFIG = "config"


def estimate(transcript: Transcript, settings: Settings, prices: Prices) -> tuple[Usage, dict[str, Quote]]:
    """The session's usage with its price, and the rates that this took, by `Request.answered_by`.

    If one model has no rates, nothing is estimated: a part of the price would pass for the whole.
    """
    quotes = {}
    for request in _unpriced(transcript):
        if request.answered_by not in quotes:
            if (found := _quote_for(request, settings, prices)) is None:
                return transcript.usage, {}
            quotes[request.answered_by] = found
    return priced(transcript, quotes), quotes


def priced(transcript: Transcript, quotes: Mapping[str, Quote]) -> Usage:
    quoted = [request for request in _unpriced(transcript) if request.answered_by in quotes]
    charges = (quotes[each.answered_by].tariff.rates_for(each).price_of(each) for each in quoted)
    estimated = round(math.fsum(charges), 12)
    return transcript.usage + Usage(cost=estimated, estimated=estimated)


def quote(prices: Prices, provider: str, *names: str) -> Quote | None:
    """The rates of a model that goes by these names. The config's outrank the published ones."""
    configured = {name.lower(): entry for name, entry in prices.items()}.get(provider.lower(), {})
    if not isinstance(configured, str):
        tariffs = {name.lower(): tariff for name, tariff in configured.items()}
        for name in names:
            if tariff := tariffs.get(name.lower()):
                return Quote(provider=provider, model=name, source=CONFIG, tariff=tariff)
    seller = configured if isinstance(configured, str) else provider
    if seller == SCRIPTED:
        return None
    from trysquare.execution import list_prices  # It takes half a second.

    for name in names:
        if tariff := list_prices.list_price(seller, name):
            return Quote(provider=seller, model=name, source=list_prices.SOURCE, tariff=tariff)
    return None


def declared_names(settings: Settings) -> list[str]:
    """The names to price a cell's model by. A deployment's own name has no price, and its alias may."""
    return [settings.model, settings.alias] if settings.alias else [settings.model]


def refuse_unknown_sellers(config: Config) -> None:
    for provider, seller in config.prices.items():
        if isinstance(seller, str):
            from trysquare.execution.list_prices import PROVIDERS

            if seller.lower() not in PROVIDERS:
                raise Refusal(
                    f'{config.path}: prices.{provider}: "{seller}" has no list prices. {suggest(seller, PROVIDERS)}'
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
