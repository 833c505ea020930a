"""Cost estimates from the price list that ships with genai-prices. Nothing is fetched."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
from importlib.util import find_spec

from pytest_dynworkflow.model.calls import Usage

NO_PRICE_LIST = "for cost estimates, install the `prices` extra (pip install genai-prices)"


@functools.cache
def has_price_list() -> bool:
    """Return whether genai-prices is installed."""
    return find_spec("genai_prices") is not None


@functools.cache
def _listed_as(model: str) -> tuple[str, str | None] | None:
    """Return the list's model and provider for `model`, `provider/model` or `provider:model`."""
    if not has_price_list():
        return None
    import genai_prices

    provider, *rest = re.split(r"[:/]", model, maxsplit=1)
    spellings: list[tuple[str, str | None]] = []
    if rest:
        spellings.append((rest[0], provider.removesuffix("-chat")))
    spellings.append((model, None))
    for name, provider_id in spellings:
        with contextlib.suppress(LookupError):
            genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider_id)
            return name, provider_id
    return None


def has_price(model: str) -> bool:
    """Return whether the price list has this model."""
    return _listed_as(model) is not None


def with_estimate(usage: Usage, *models: str | None) -> Usage:
    """Fill in a missing cost at the price of the first listed model. Unknown stays None."""
    if usage.cost is not None or usage.input_tokens is None or usage.output_tokens is None:
        return usage
    for model in models:
        if model and (listed := _listed_as(model)):
            return _priced(usage, *listed)
    return usage


def _priced(usage: Usage, model: str, provider: str | None) -> Usage:
    import genai_prices

    try:
        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            cache_read_tokens=min(usage.cached_tokens or 0, usage.input_tokens or 0),
            output_tokens=usage.output_tokens,
        )
        price = genai_prices.calc_price(tokens, model, provider_id=provider)
    except ValueError:
        # Impossible counts from a CLI must not lose the answer that came with them.
        return usage
    return dataclasses.replace(usage, cost=float(price.total_price), estimated=True)
