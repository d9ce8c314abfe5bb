"""Works out what a request cost. An unknown price is None, which is not zero."""

from datetime import datetime
from functools import cache
from typing import Any

from rigsplit.core.experiment import ModelSpec, Price
from rigsplit.core.messages import Usage
from rigsplit.models.providers import VENDORS, base_url, is_loopback, provider_at

# genai-prices lacks these. Source: litellm 1.114, from Model Studio's international price list.
_MORE_PRICES = {
    "dashscope-intl/qwen3.8-flash": {"input": 0.15, "output": 0.47, "cached_input": 0.016},
    "dashscope-intl/qwen3.8-max": {"input": 2, "output": 6, "cached_input": 0.25},
    "dashscope-intl/qwen4-max": {"input": 1.5, "output": 4.5, "cached_input": 0.075},
}


def price_of(usage: Usage, model: ModelSpec, at: datetime | None = None) -> float | None:
    """Return what this model charges, at that time or now. One of a plugin's API has no address to look up."""
    if usage.uncounted or usage.other_rates:
        return None
    url = base_url(model) if model.api in VENDORS else ""
    if price := model.price or _own_price(url, model.model):
        if usage.cache_write_1h and price.cache_write_1h is None:
            return None
        return (
            (usage.input - usage.cached - usage.cache_write) * price.input
            + usage.cached * (price.input if price.cached_input is None else price.cached_input)
            + (usage.cache_write - usage.cache_write_1h)
            * (price.input if price.cache_write is None else price.cache_write)
            + usage.cache_write_1h * (price.cache_write_1h or 0)
            + usage.output * price.output
        ) / 1e6
    if not (listed := _listed_price(url, model.model)):
        return None
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cached,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=usage.cache_write_1h,
    )
    return float(listed.model.calc_price(counts, listed.provider, genai_request_timestamp=at).total_price)


def priced(usage: Usage, model: ModelSpec, at: datetime | None = None) -> Usage:
    """Give the usage its cost. Where that is unknown, the least that it can be still counts toward budgets."""
    if (cost := price_of(usage, model, at)) is not None:
        return usage.but(cost_usd=cost, priced_part_usd=0)
    plain = usage.but(cache_write_1h=0, uncounted=False, other_rates=False)
    return usage.but(cost_usd=None, priced_part_usd=price_of(plain, model, at) or 0)


@cache
def _own_price(url: str, model: str) -> Price | None:
    found = _MORE_PRICES.get(f"{provider_at(url)}/{model}")
    return Price.model_validate(found) if found else None


@cache
def _listed_price(url: str, model: str) -> Any:
    """Look a price up by address as well as id, since the same model costs something else on another host."""
    if not url or is_loopback(url):
        return None
    import genai_prices

    try:
        return genai_prices.calc_price(genai_prices.Usage(), model, provider_api_url=url)
    except LookupError:
        return None
