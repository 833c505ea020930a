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
    return find_spec("genai_prices") is not None


@functools.cache
def _listed_as(model: str) -> tuple[str, str | None] | None:
    """The model and provider to look up, for `model`, `provider/model` or `provider:model`."""
    if not has_price_list():
        return None
    import genai_prices

    provider, *rest = re.split(r"[:/]", model, maxsplit=1)
    spellings = [(rest[0], provider.removesuffix("-chat"))] if rest else []
    for name, provider_id in (*spellings, (model, None)):
        with contextlib.suppress(LookupError):
            genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider_id)
            return name, provider_id
    return None


def has_price(model: str) -> bool:
    return _listed_as(model) is not None


def with_estimate(usage: Usage, *models: str | None) -> Usage:
    """Fill in a missing cost at the price of the first listed model. Unknown stays None."""
    if usage.cost is not None or usage.input_tokens is None or usage.output_tokens is None:
        return usage
    listed = next(filter(None, map(_listed_as, filter(None, models))), None)
    if listed is None:
        return usage
    import genai_prices

    try:
        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            cache_read_tokens=min(usage.cached_tokens or 0, usage.input_tokens),
            output_tokens=usage.output_tokens,
        )
        price = genai_prices.calc_price(tokens, listed[0], provider_id=listed[1])
    except ValueError:
        # Impossible counts from a CLI must not lose the answer that came with them.
        return usage
    return dataclasses.replace(usage, cost=float(price.total_price), estimated=True)
