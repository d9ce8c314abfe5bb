"""Works out what a request cost. An unknown price is None, which is not zero."""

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


def price_of(usage: Usage, model: ModelSpec) -> float | None:
    """Return what this model charges. One of a plugin's API has no address to look a price up by."""
    url = base_url(model) if model.api in VENDORS else ""
    if price := model.price or _own_price(url, model.model):
        return (
            (usage.input - usage.cached - usage.cache_write) * price.input
            + usage.cached * (price.input if price.cached_input is None else price.cached_input)
            + usage.cache_write * (price.input if price.cache_write is None else price.cache_write)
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
    )
    return float(listed.model.calc_price(counts, listed.provider).total_price)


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
